"""Test cross-fitting, omic relations, swaps, noise axes and intervals on null and planted data."""

import pickle

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import shuffles
from evaluation.metrics import compute_interval_coverage, rescale_planted_loadings
from q2_jointrpca import simulate
from q2_jointrpca.ordination import factorization

from ..support import (
    SMALL_TABLE_SIZES,
    create_sample_metadata,
    run_first_in_fast_tier,
    simulate_small_tables,
)

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
parametrize_zeros = pytest.mark.parametrize(
    "zeros", run_first_in_fast_tier(["censored", "missing"])
)


def simulate_unrelated_omics(seed, n_samples=60):
    return {
        "a": simulate_small_tables(n_samples, seed)["microbes"],
        "b": simulate_small_tables(n_samples, seed + 100)["metabolites"],
    }


def correlate_omic_scores(model):
    first, second = model.omic_scores().values()
    return first.corrwith(second)


@parametrize_zeros
@pytest.mark.calibration
def test_unrelated_omics_do_not_agree(zeros):
    models = [jr.fit(simulate_unrelated_omics(seed), zeros=zeros) for seed in range(20)]
    assert abs(np.mean([correlate_omic_scores(model) for model in models])) < 0.12
    assert abs(np.mean([model.agreement().iloc[:, :2] for model in models])) < 0.1
    assert sum(model.omic_relations()["p"]["a"] < 0.05 for model in models) <= 3
    assert max(model.omic_relations()["accuracy low"].max() for model in models) < 0.05
    assert sum(model.agreement()["disagrees"].sum() for model in models) <= 0.01 * 20 * 60


@parametrize_zeros
def test_related_omics_agree_and_have_significant_association(zeros):
    model = jr.fit(simulate_small_tables(60), zeros=zeros)
    relations = model.omic_relations()
    assert correlate_omic_scores(model).min() > 0.7
    assert model.agreement().iloc[:, :2].mean(axis=None) > 0.8
    assert relations["p"].max() < 1e-6
    assert relations["accuracy low"].min() > 0.2


@parametrize_zeros
def test_shuffled_species_do_not_agree_with_the_metabolites(studies, zeros):
    tables = {
        n: t.to_dataframe(dense=True).T for n, t in studies.load_tables("franzosa-ibd").items()
    }
    tables["species"] = shuffles.shuffle_sample_ids(tables["species"], np.random.default_rng(0))
    assert correlate_omic_scores(jr.fit(tables, zeros=zeros)).abs().max() < 0.25


@pytest.mark.calibration
def test_subject_metadata_controls_false_relations_from_repeated_visits():
    rng = np.random.default_rng(0)
    subject = np.arange(60) // 5
    p_values = []
    for seed in range(20):
        tables = {}
        for name in "ab":
            scores = rng.standard_normal((12, 3))[subject] + rng.normal(0, 0.3, (60, 3))
            tables |= simulate.generate_study(
                scores, sizes={name: 60}, seed=seed + ord(name)
            ).tables
        metadata = create_sample_metadata(tables["a"], subject=subject)
        p_values.append(
            [jr.fit(tables, sample_metadata=m).omic_relations()["p"]["a"] for m in (None, metadata)]
        )
    naive_rate, adjusted_rate = np.mean(np.array(p_values) < 0.05, axis=0)
    assert naive_rate > 0.8
    assert adjusted_rate <= 0.15


@pytest.mark.calibration
def test_noise_omic_ratio_is_not_associated_with_another_omics_phenotype():
    p_values = []
    for seed in range(25):
        planted = simulate.generate_study(60, (1,), {"a": 60}, seed=seed)
        noise = simulate.generate_study(60, (), {"b": 600}, reads=None, seed=seed + 100).tables
        metadata = (planted.scores > 0).set_axis(["group"], axis=1)
        tests = jr.fit(planted.tables | noise, 1).log_ratio_tests(metadata)
        p_values.append(tests.set_index("omic")["p"])
    rejection_rates = (pd.DataFrame(p_values) < 0.05).mean()
    assert rejection_rates["a"] == 1
    assert rejection_rates["b"] <= 0.2


def test_influence_is_high_only_for_the_omic_with_signal():
    noise = simulate.generate_study(60, (), {"noise": 80}, reads=None, seed=9).tables
    influence = jr.joint_rpca(
        {"real": simulate_small_tables(60)["microbes"], **noise}, 2
    ).omic_relations()
    assert influence.filter(like="influence").loc["real"].min() > 0.7
    assert influence.filter(like="influence").loc["noise"].max() < 0.05


@parametrize_zeros
@pytest.mark.calibration
def test_swapped_pair_is_the_only_likely_candidate(zeros):
    tables = simulate.generate_study(60).tables
    unswapped = jr.fit(tables, zeros=zeros).swaps()
    assert not unswapped.candidates["likely"].any()
    assert unswapped.power.min() > 0.7
    tables["proteins"] = tables["proteins"].rename(index={"s03": "s40", "s40": "s03"})
    likely = jr.fit(tables, zeros=zeros).swaps().candidates.query("likely")
    assert likely.iloc[:, :3].to_numpy().tolist() == [["s03", "s40", "proteins"]]


def test_estimated_power_matches_the_detection_rate_of_swaps(studies):
    tables = {
        n: t.to_dataframe(dense=True).T for n, t in studies.load_tables("franzosa-ibd").items()
    }
    rng = np.random.default_rng(0)
    detections = []
    for _ in range(20):
        a, b = sorted(rng.choice(tables["species"].index, 2, replace=False))
        swapped = tables["species"].rename(index={a: b, b: a})
        flags = jr.fit({**tables, "species": swapped}).agreement()["disagrees"]
        detections.append(flags[[a, b]].all())
        assert flags.drop([a, b]).mean() < 0.01
    assert np.mean(detections) >= 0.6
    assert jr.fit(tables).swaps().power["species"] == pytest.approx(np.mean(detections), abs=0.2)


def test_swap_power_is_low_for_unrelated_omics():
    assert jr.fit(simulate_unrelated_omics(0)).swaps().power.max() < 0.1


@parametrize_zeros
@pytest.mark.calibration
def test_surplus_axes_are_marked_as_noise(zeros):
    tables = simulate.generate_study(80, (1, 0.7)).tables
    assert jr.joint_rpca(tables, 2, zeros=zeros).noise_axes == []
    assert jr.fit(tables, 4, zeros=zeros).noise_axes is None
    with pytest.warns(jr.JointRPCAWarning, match="PC3 to PC4 do not stand above"):
        model = jr.joint_rpca(tables, 4, zeros=zeros)
    assert model.noise_axes == ["PC3", "PC4"]
    assert list(model.feature_loadings().filter(like="noise")) == [
        "PC3 may be noise",
        "PC4 may be noise",
    ]
    assert set(model.log_ratios().features.query("axis_may_be_noise == 'yes'")["axis"]) == {
        "PC3",
        "PC4",
    }


@parametrize_zeros
def test_shuffled_features_get_no_interval_that_excludes_zero(zeros):
    table = shuffles.shuffle_features(
        simulate_small_tables(60)["microbes"], np.random.default_rng(0)
    )
    loadings = jr.fit(table, zeros=zeros).bootstrap(table, 10).feature_loadings()
    assert not (loadings["PC1 low"] * loadings["PC1 high"] > 0).any()


@parametrize_zeros
@pytest.mark.calibration
def test_intervals_cover_planted_loadings_in_a_sparse_table(zeros):
    planted = simulate.generate_study(reads=2000, seed=30)
    model = jr.fit(planted.tables, zeros=zeros)
    assert model.prevalence.mean() == pytest.approx(0.4, abs=0.05)
    truth = rescale_planted_loadings(model, planted)
    coverage = compute_interval_coverage(model.bootstrap(planted.tables, 30), truth)
    assert min(coverage.values()) >= 0.9


@pytest.mark.calibration
def test_accuracy_interval_covers_and_is_stable_across_seeds():
    tables = simulate.generate_study(1500, sizes=SMALL_TABLE_SIZES, reads=None).tables
    truth = jr.fit(tables).prediction_accuracy["microbes"]
    subsets = [{n: t[k::15] for n, t in tables.items()} for k in range(15)]
    relations = pd.DataFrame(
        [jr.fit(subset).omic_relations().loc["microbes"] for subset in subsets]
    )
    assert (
        (relations["accuracy low"] < truth) & (truth < relations["accuracy high"])
    ).mean() >= 0.8
    accuracies = [jr.joint_rpca(subsets[0], random_seed=s).prediction_accuracy for s in (0, 1)]
    # The seed selects the folds. The samples that joint_rpca holds out have no effect.
    pd.testing.assert_series_equal(
        accuracies[1], jr.fit(subsets[0], random_seed=1).prediction_accuracy
    )
    np.testing.assert_allclose(*accuracies, atol=0.01)


def test_rotated_model_keeps_the_noise_axis_warning():
    model = jr.joint_rpca(simulate_small_tables(60, strengths=(1, 0.7)))
    assert "PC3 does not stand" in " ".join(model.rotate().notes)


@pytest.mark.calibration
def test_pickled_model_includes_diagnostics_and_excludes_tables():
    tables = simulate.generate_study(600, sizes={"a": 1500, "b": 1500}, reads=None).tables
    pickled = pickle.dumps(jr.fit(tables))
    assert len(pickled) < tables["a"].to_numpy().nbytes / 2
    assert pickle.loads(pickled).prediction_accuracy.min() > 0.5


@pytest.mark.parametrize("solver", ["als", "optspace"])
@pytest.mark.parametrize(("n_samples", "n_shared"), [(4, 4), (6, 6), (12, 5), (60, 5)])
def test_diagnostics_run_on_minimal_sample_counts(n_samples, n_shared, solver):
    tables = simulate_small_tables(n_samples, reads=None)
    tables["metabolites"] = tables["metabolites"][:n_shared]
    model = jr.joint_rpca(tables, 2, solver=solver)
    assert list(model.omic_relations()["shared samples"]) == [n_shared] * 2
    assert model.swaps().power.isna().all()


def test_denoising_warns_against_tests():
    with pytest.warns(jr.JointRPCAWarning, match="run those on the observed values"):
        jr.fit(simulate_small_tables()).denoise()


@pytest.mark.parametrize("as_table", [simulate.convert_to_biom, pd.DataFrame.copy])
def test_mutating_a_table_after_the_fit_does_not_change_diagnostics(as_table):
    frames = {name: table.astype(float) for name, table in simulate_small_tables().items()}
    tables = {name: as_table(table) for name, table in frames.items()}
    model = jr.fit(tables)
    for table in tables.values():
        if isinstance(table, pd.DataFrame):
            table.iloc[:] = 1.0
        else:
            table.matrix_data.data[:] = 1
    expected = jr.fit(frames)
    pd.testing.assert_frame_equal(model.omic_relations(), expected.omic_relations())
    np.testing.assert_allclose(
        model.diagnose().cross_fit.ratios, expected.diagnose().cross_fit.ratios
    )


@pytest.mark.parametrize("function", [jr.fit, jr.joint_rpca])
def test_diagnostics_do_not_refit_the_model(function, monkeypatch, tmp_path):
    model = function(simulate_small_tables())
    monkeypatch.delattr(factorization, "fit_als")
    model.save(tmp_path)
    assert model.prediction_accuracy.min() > 0.2
    assert model.omic_relations().filter(like="influence").notna().all(axis=None)
