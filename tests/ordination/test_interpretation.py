"""Test loadings, log-ratios, model networks, denoising, the bootstrap and rotation."""

from itertools import combinations

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.linalg import orthogonal_procrustes
from sklearn.metrics import adjusted_rand_score

import q2_jointrpca as jr
from q2_jointrpca import simulate
from q2_jointrpca.ordination.network.covariance import select_feature_labels
from q2_jointrpca.ordination.results import bootstrap

from ..support import (
    assert_frames_close,
    compute_abs_correlation,
    create_sample_metadata,
    simulate_module_tables,
    simulate_small_tables,
)


def test_loadings_are_ranked_within_their_omic_and_annotated():
    taxonomy = pd.DataFrame({"Confidence": [0.9], "Taxon": ["k__Bacteria"]}, ["microbes-01"])
    table = jr.fit(simulate_small_tables()).feature_loadings(taxonomy)
    for _, omic in table.groupby("omic"):
        assert omic["PC2 rank"][omic["PC2"].idxmax()] == 1
        assert omic["PC2 rank"].max() == len(omic)
    assert table["annotation"].dropna().to_dict() == {"microbes-01": "k__Bacteria"}
    assert (
        table["prevalence"]["microbes-01"]
        == (simulate_small_tables()["microbes"]["microbes-01"] > 0).mean()
    )


@pytest.mark.calibration
def test_standard_errors_match_the_deviation_over_repeated_studies():
    rng = np.random.default_rng(0)
    noiseless = np.log(
        simulate.generate_study(80, (1,), {"a": 40}, reads=None, noise=0).tables["a"]
    )
    tables = [
        jr.fit(np.exp(noiseless + rng.normal(0, 0.7, noiseless.shape)), 1).feature_loadings()
        for _ in range(30)
    ]
    loadings = np.array(
        [table["PC1"] * np.sign(table["PC1"] @ tables[0]["PC1"]) for table in tables]
    )
    assert tables[0]["PC1 standard error"].mean() == pytest.approx(
        loadings.std(axis=0).mean(), rel=0.15
    )


def test_split_biplot_has_each_omics_samples_and_feature_ids():
    tables = {
        "dna": simulate_small_tables()["microbes"],
        "rna": simulate_small_tables(seed=1)["microbes"][5:],
    }
    biplots = jr.fit(tables).split_biplot()
    assert list(biplots["rna"].samples.index) == list(tables["rna"].index)
    assert set(biplots["rna"].features.index) <= set(tables["rna"].columns)


def test_log_ratio_sums_the_listed_features():
    tables = simulate_small_tables()
    model = jr.fit(tables)
    result = model.log_ratios(tables, 4)
    sides = result.features.query("omic == 'microbes' and axis == 'PC2'").groupby("side")["feature"]
    numerator, denominator = (
        tables["microbes"][sides.get_group(side)].sum(axis=1)
        for side in ("numerator", "denominator")
    )
    assert set(sides.get_group("numerator")) == set(
        model.loadings["PC2"].filter(like="microbes").nlargest(4).index
    )
    ratio = result.ratios["microbes PC2 log-ratio"].dropna()
    np.testing.assert_allclose(ratio, np.log(numerator[ratio.index] / denominator[ratio.index]))
    assert stats.pearsonr(ratio, model.scores["PC2"][ratio.index])[0] > 0.6
    pd.testing.assert_frame_equal(model.log_ratios().ratios, model.log_ratios(tables).ratios)


def test_samples_with_zero_sums_are_retained():
    table = simulate_small_tables()["microbes"]
    model = jr.fit({"m": table}, 1)
    sides = model.log_ratios().features.groupby("side")["feature"].apply(list)
    table.loc[["s01", "s03"], sides["numerator"]] = 0
    table.loc[["s02", "s03"], sides["denominator"]] = 0
    ratios = model.log_ratios({"m": table}).ratios[:3]
    assert ratios["m PC1 log-ratio"].isna().all()
    assert (ratios.iloc[:, 1:] == 0).to_numpy().tolist() == [
        [True, False],
        [False, True],
        [True, True],
    ]


@pytest.mark.calibration
def test_random_labels_give_uniform_p_values_on_held_out_samples():
    p_values = []
    for seed in range(60):
        tables = simulate_small_tables(60, seed)
        model = jr.fit({name: table[:30] for name, table in tables.items()}, 1, tolerance=0.05)
        ratio = model.log_ratios({n: t[30:] for n, t in tables.items()}).ratios.iloc[:, 0].dropna()
        labels = np.random.default_rng(seed).permutation(len(ratio)) % 2 == 0
        p_values.append(stats.mannwhitneyu(ratio[labels], ratio[~labels]).pvalue)
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_the_us_signature_replicates_in_the_dutch_cohort(studies):
    tables = studies.load_tables("franzosa-ibd")
    metadata = studies.load_metadata("franzosa-ibd")
    us_ids, dutch_ids = (
        metadata.index[metadata["train_test"] == split] for split in ("train", "test")
    )
    model = jr.fit(studies.subset_samples(tables, us_ids))
    axis = model.scores.apply(
        compute_abs_correlation, b=metadata["ibd"][model.scores.index] == "IBD"
    ).idxmax()
    ratios = model.log_ratios(studies.subset_samples(tables, dutch_ids)).ratios
    for omic in tables:
        ratio = ratios[f"{omic} {axis} log-ratio"].dropna()
        assert stats.mannwhitneyu(*(g for _, g in ratio.groupby(metadata["ibd"]))).pvalue < 0.05


@pytest.mark.parametrize("reads", [None, 2000, 300])
@pytest.mark.parametrize("seed", range(3))
def test_pure_noise_has_almost_no_edges(reads, seed):
    assert (
        len(
            jr.fit(simulate.generate_study(60, (), reads=reads, seed=seed).tables)
            .feature_network()
            .edges
        )
        <= 10
    )


@pytest.fixture(scope="module")
def planted_modules():
    tables, truth = simulate_module_tables()
    return tables, truth, jr.fit(tables)


def test_network_recovers_planted_modules_and_signs(planted_modules):
    _, truth, model = planted_modules
    network = model.feature_network()
    members = truth[truth["module"] >= 0].groupby("module").groups.values()
    expected = {frozenset(pair) for ids in members for pair in combinations(ids, 2)}
    edges = network.edges
    actual = {frozenset(pair) for pair in zip(edges["source"], edges["target"], strict=True)}
    assert len(actual & expected) >= 0.9 * max(len(actual), len(expected))
    signs = truth["sign"][edges["source"]].to_numpy() * truth["sign"][edges["target"]].to_numpy()
    assert (np.sign(edges["weight"]) == signs).all()
    assert adjusted_rand_score(truth["module"][network.nodes.index], network.nodes["module"]) == 1


def test_covariance_measures_match_their_definitions(planted_modules):
    tables, truth, model = planted_modules
    scaled = model.loadings * model.singular_values
    np.testing.assert_allclose(model.feature_covariance(measure="covariance"), scaled @ scaled.T)
    normalized = scaled.div(np.linalg.norm(scaled, axis=1), axis=0)
    np.testing.assert_allclose(
        model.feature_covariance(measure="cosine"), normalized @ normalized.T
    )
    members = list(truth.index[truth["module"] == 0])
    logs = pd.concat(
        [np.log(t).sub(np.log(t).mean(axis=1), axis=0) for t in tables.values()], axis=1
    )
    np.testing.assert_allclose(model.feature_covariance(members), logs[members].corr(), atol=0.1)
    assert model.feature_covariance("a", "b").shape == (105, 105)


def test_correlation_of_a_rarely_detected_feature_is_not_extrapolated():
    planted = simulate.generate_study(300, (1.5,), {"a": 60}, reads=None)
    table = planted.tables["a"]
    strongest = planted.loadings["a"][0].abs().nlargest(2).index
    table.loc[planted.scores[0].abs() > 0.15, strongest[0]] = 0
    logs = np.log(table.where(table > 0))
    logs = logs.sub(logs.drop(columns=strongest[0]).mean(axis=1), axis=0)
    actual = jr.fit(table, 1).feature_covariance(list(strongest)).iloc[0, 1]
    assert abs(actual) < abs(logs[strongest].corr().iloc[0, 1]) + 0.25


def test_scope_and_max_neighbors_limit_the_edges(planted_modules):
    model = planted_modules[2]
    for scope, is_cross_omic in (("cross", True), ("within", False)):
        edges = model.feature_network(scope=scope).edges
        assert set(edges["source_omic"] != edges["target_omic"]) == {is_cross_omic}
    network = model.feature_network(max_neighbors=1)
    assert len(network.edges) <= 2 * len(network.nodes)


@pytest.mark.parametrize("threshold", [0.5, 1])
def test_graphml_round_trips_special_characters(tmp_path, threshold):
    tables = {
        f"<{n}> &\"'": t.add_suffix(" \"a\" <b> & 'c'\n")
        for n, t in simulate_module_tables()[0].items()
    }
    network = jr.fit(tables).feature_network(threshold=threshold)
    network.write_graphml(tmp_path / "network.graphml")
    actual = nx.read_graphml(tmp_path / "network.graphml")
    expected = network.to_networkx()
    assert dict(actual.nodes(data="omic")) == dict(expected.nodes(data="omic"))
    assert {frozenset(e[:2]): e[2] for e in actual.edges(data="weight")} == {
        frozenset(e[:2]): e[2] for e in expected.edges(data="weight")
    }


def test_dominant_taxon_has_the_highest_denoised_value():
    table = simulate_small_tables()["microbes"]
    table["dominant"] = (1.5 * table.sum(axis=1)).astype(int)
    assert jr.fit({"m": table}).denoise()["m"].mean().idxmax() == "dominant"
    denoised = jr.fit({"m": table}, zeros="missing").denoise()["m"]
    other_maxima = table.iloc[:, :-1].max(axis=1)
    # Where another taxon is within the noise of it, either may be highest.
    assert (
        denoised.idxmax(axis=1)[table["dominant"] > np.exp(0.7) * other_maxima] == "dominant"
    ).all()


@pytest.mark.parametrize("transform", ["rclr", "log", "none"])
def test_denoising_reduces_the_error_of_noisy_data(transform):
    truth = (
        np.log(simulate.generate_study(100, sizes={"a": 200}, reads=None, noise=0).tables["a"]) + 10
    )
    if transform == "rclr":
        truth = truth.sub(truth.mean(axis=1), axis=0)
    rng = np.random.default_rng(0)
    noisy = (truth + rng.normal(0, 0.7, truth.shape)).mask(rng.random(truth.shape) < 0.3)
    table = jr.prepare_tables(noisy if transform == "none" else np.exp(noisy), "a", transform)
    assert (jr.fit(table).denoise()["a"] - truth).pow(2).mean(axis=None) ** 0.5 < 0.25


@pytest.mark.calibration
def test_bootstrap_intervals_cover_the_true_loadings():
    covered = []
    for seed in range(3):
        planted = simulate.generate_study(80, sizes={"a": 100, "b": 100}, reads=None, seed=seed)
        table = jr.fit(planted.tables).bootstrap(planted.tables, 60).feature_loadings()
        truth = np.linalg.qr(np.vstack([v - v.mean() for v in planted.loadings.values()]))[0]
        truth = truth @ orthogonal_procrustes(truth, table[["PC1", "PC2", "PC3"]])[0]
        covered.append(
            (table.filter(like=" low") <= truth).to_numpy()
            & (truth <= table.filter(like=" high")).to_numpy()
        )
    assert 0.90 <= np.mean(covered) <= 0.98


def test_edge_support_top_frequencies_and_ratios_use_the_bootstrap(planted_modules):
    tables, truth, model = planted_modules
    resampled = model.bootstrap(tables, 20)
    assert_frames_close(resampled.scores, model.scores, 0)
    edges = resampled.feature_network(threshold=0.3).edges
    assert edges["support"][edges["weight"].abs() > 0.6].min() == 1
    assert edges["support"].min() < 0.9
    frequencies = resampled.feature_loadings()["PC1 top frequency"]
    assert frequencies.sum() == pytest.approx(2 * 2 * 10)
    assert frequencies[truth["module"] < 0].max() < 0.5
    pd.testing.assert_frame_equal(
        resampled.log_ratios().ratios, resampled.log_ratios(tables).ratios
    )


def test_resampling_subjects_widens_intervals_for_repeated_samples():
    table = np.log(simulate.generate_study(20, sizes={"a": 60}, reads=None).tables["a"])
    repeats = np.exp(
        table.to_numpy().repeat(4, axis=0) + np.random.default_rng(0).normal(0, 0.1, (80, 60))
    )
    repeated = pd.DataFrame(repeats, simulate.make_sequential_ids("s", 80))
    model = jr.fit(repeated)
    metadata = create_sample_metadata(repeated, subject=np.arange(80) // 4)
    by_sample = model.bootstrap(repeated, 30).uncertainty.errors
    by_subject = model.bootstrap(repeated, 30, sample_metadata=metadata, group_column="subject")
    assert by_subject.uncertainty.errors.mean() > 1.5 * by_sample.mean()


def test_merged_batches_equal_one_bootstrap_and_other_tables_raise():
    tables = simulate_small_tables()
    model = jr.fit(tables)
    batches = [bootstrap.fit_resamples(model, tables, 5, first=first) for first in (6, 1)]
    merged = bootstrap.merge_resamples(model, tables, batches)
    np.testing.assert_array_equal(
        merged.uncertainty.errors, model.bootstrap(tables, 10).uncertainty.errors
    )
    with pytest.raises(ValueError, match="tables that the model was fitted on"):
        model.bootstrap(simulate_small_tables(seed=1), 10)


def test_rotation_recovers_cross_omic_modules(planted_modules):
    _, truth, model = planted_modules
    rotated = model.rotate()
    members = truth.index[truth["module"] >= 0]
    assert adjusted_rand_score(truth["module"][members], rotated.feature_clusters[members]) >= 0.9
    rebuilt = rotated.feature_factors @ rotated.mixing_matrix @ rotated.sample_factors.T
    np.testing.assert_allclose(rebuilt, model.loadings @ model.scores.T, atol=1e-9)


def test_feature_id_shared_by_two_omics_is_selected_in_both():
    tables = simulate_small_tables()
    tables = {name: t.rename(columns={t.sum().idxmax(): "x"}) for name, t in tables.items()}
    model = jr.fit(tables)
    other_id = tables["microbes"].sum().drop("x").idxmax()
    assert set(select_feature_labels(model, None, [other_id, "x"])) == {
        other_id,
        "microbes:x",
        "metabolites:x",
    }
    assert select_feature_labels(model, "metabolites", [other_id, "x"]) == ["metabolites:x"]
    assert select_feature_labels(model, None, ["microbes:x"]) == ["microbes:x"]
