import numpy as np
import pandas as pd
import pytest
from scipy import stats

import q2_jointrpca as jr
from q2_jointrpca import example_data
from q2_jointrpca.communities.labels import (
    build_indicator_matrix,
    encode_sample_labels,
    parse_factor_design,
)
from q2_jointrpca.communities.naming import find_candidate_names, select_community_names
from q2_jointrpca.stats.multiple_testing import compute_enrichment_tests

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
SURVEY = example_data.simulate_survey()
TABLE = SURVEY.tables["microbes"]


def test_labels_are_matched_by_id_and_scored():
    model = jr.vsp(TABLE, 4, center=False)
    labels = model.best_features(SURVEY.metadata[::-1], ["habitat"], n_best=1)
    assert sorted(labels["label"]) == sorted(example_data.HABITATS)
    factor, label, score = labels.iloc[0][["factor", "label", "score"]]
    y = model.sample_factors[factor]
    has_label = SURVEY.metadata["habitat"] == label
    assert score == pytest.approx(
        np.sqrt(y[(y > 0) & has_label].sum() / y[y > 0].sum()) - np.sqrt(has_label[y <= 0].mean())
    )
    all_labels = model.best_features(
        SURVEY.metadata, taxonomy=SURVEY.taxonomy, taxonomic_rank="phylum", table=TABLE, n_best=3
    )
    assert set(all_labels["source"]) == {"habitat", "setting", "phylum", "feature"}
    assert all_labels["score"].min() > 0
    assert all_labels.groupby(["factor", "source"]).size().max() == 3
    features = all_labels.query("source == 'feature'")
    assert (model.feature_clusters[features["label"]].to_numpy() == features["factor"]).all()


def test_an_all_positive_factor_gets_n_best_labels_despite_ties():
    model = jr.vsp(TABLE, 1, center=False)
    assert (model.sample_factors > 0).all(axis=None)
    duplicate_features = pd.concat([TABLE.sum(axis=1)] * 4, axis=1)
    assert len(model.best_features(table=duplicate_features, n_best=2)) == 2


def name_communities(model, metadata):
    design = parse_factor_design(model, metadata, find_subjects=True)
    selected = select_community_names(
        find_candidate_names(encode_sample_labels(model, design, None))
    )
    return {model.community_names[group]: name for group, name in selected.items()}


def test_p_is_a_close_upper_bound_of_fishers():
    rng = np.random.default_rng(0)
    groups = rng.integers(4, size=120)
    labels = np.where(rng.random(120) < 0.3, groups, rng.integers(6, size=120))
    tests = compute_enrichment_tests(
        build_indicator_matrix(labels, 6), build_indicator_matrix(groups, 4)
    )
    exact = stats.hypergeom.sf(
        tests["count"] - 1,
        120,
        np.bincount(labels)[tests["label"]],
        np.bincount(groups)[tests["group"]],
    )
    assert (tests["p"] >= exact * (1 - 1e-9)).all()
    assert (exact < 0.01).any()
    np.testing.assert_allclose(tests["p"][exact < 0.01], exact[exact < 0.01], rtol=0.05)


@pytest.mark.calibration
def test_random_columns_give_no_label():
    model = jr.vsp(TABLE, 4)
    rng = np.random.default_rng(0)
    draws = [
        pd.DataFrame(rng.choice(list("abcd"), (len(TABLE), 3)), TABLE.index, list("xyz"))
        for _ in range(100)
    ]
    assert sum(not model.best_features(metadata).empty for metadata in draws) <= 7
    assert sum(bool(name_communities(model, metadata)) for metadata in draws) <= 7


@pytest.mark.calibration
def test_a_subject_level_label_counts_each_subject_once():
    model = jr.vsp(TABLE, 4)
    order = SURVEY.metadata.sort_values("habitat").index
    subjects = np.arange(len(order)) // 5
    rng = np.random.default_rng(0)
    rejection_counts = {True: 0, False: 0}
    for _ in range(60):
        diet = rng.choice(["a", "b"], subjects.max() + 1)[subjects]
        metadata = pd.DataFrame({"subject_id": subjects, "diet": diet}, order)
        for find_subjects in rejection_counts:
            labels = model.best_features(metadata, "diet", find_subjects=find_subjects)
            rejection_counts[find_subjects] += not labels.empty
    assert rejection_counts[True] <= 4
    assert rejection_counts[False] > 30
    metadata = SURVEY.metadata.assign(subject_id=pd.Series(subjects, order))
    assert model.best_features(metadata, "habitat", n_best=1)["q"].max() < 1e-4


def test_a_rotation_inherits_the_subject_column_of_its_joint_model(tmp_path):
    order = SURVEY.metadata.sort_values("habitat").index
    metadata = SURVEY.metadata.assign(cage=pd.Series(np.arange(len(order)) // 5, order))
    jr.fit(TABLE, sample_metadata=metadata, subject_column="cage").rotate().save(tmp_path)
    rotated = jr.VSPModel.load(tmp_path)
    without_subjects = jr.fit(TABLE).rotate()
    by_name = without_subjects.best_features(
        metadata.rename(columns={"cage": "subject_id"}), "habitat"
    )
    pd.testing.assert_frame_equal(rotated.best_features(metadata, "habitat"), by_name)
    with pytest.warns(jr.JointRPCAWarning, match="no column 'cage'"):
        by_sample = rotated.best_features(SURVEY.metadata, "habitat")
    assert by_sample["q"].min() < by_name["q"].min()


def test_missingness_associated_with_a_community_gives_no_label():
    random_labels = np.random.default_rng(0).choice(["a", "b"], len(TABLE))
    column = pd.Series(random_labels, TABLE.index, name="x").where(
        SURVEY.metadata["habitat"] == "lake"
    )
    assert jr.vsp(TABLE, 4).best_features(column.to_frame()).empty


@pytest.mark.parametrize("options", [{"n_components": 4}, {"n_components": 3, "center": True}])
def test_every_community_is_named_by_the_most_informative_column(options):
    model = jr.vsp(TABLE, **options)
    names = name_communities(model, SURVEY.metadata)
    assert sorted(name.labels[0] for name in names.values()) == sorted(example_data.HABITATS)
    for community, name in names.items():
        has_label = SURVEY.metadata["habitat"] == name.labels[0]
        is_member = model.sample_clusters == community
        assert name.share == has_label[is_member].mean()
        assert name.share_elsewhere == has_label[~is_member].mean()
    assert (
        "baseline" in set(model.best_features(SURVEY.metadata)["factor"])
    ) == model.settings.center


def test_a_name_can_have_two_labels_or_be_partial():
    model = jr.vsp(TABLE, 4)
    habitats = SURVEY.metadata["habitat"]
    lake = model.sample_clusters[habitats == "lake"].mode()[0]
    ordinals = habitats.groupby(habitats).cumcount()
    sides = habitats.where(habitats != "lake", np.where(ordinals % 2, "left", "right"))
    assert sorted(name_communities(model, sides.to_frame())[lake].labels) == ["left", "right"]
    algae = pd.Series(np.where((habitats == "lake") & (ordinals < 28), "Yes", "No"), TABLE.index)
    names = name_communities(model, algae.to_frame("algae"))
    assert list(names) == [lake]  # 'No' applies to all other communities, so it is not enriched
    assert names[lake].labels == ("Yes",)
    assert names[lake].is_partial


@pytest.mark.parametrize("labelled_count", [17, 25])
def test_an_enriched_label_without_a_majority_is_no_name(labelled_count):
    model = jr.vsp(TABLE, 4)
    lake_ids = SURVEY.metadata.query("habitat == 'lake'").index
    is_labelled = TABLE.index.isin(lake_ids[:labelled_count])
    metadata = pd.DataFrame({"algae": np.where(is_labelled, "Yes", "No")}, TABLE.index)
    assert name_communities(model, metadata) == {}
    assert "Yes" in set(model.best_features(metadata).query("q < 0.05")["label"])
