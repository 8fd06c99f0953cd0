import copy
import os
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from skbio.stats.distance import permanova

import q2_jointrpca as jr
from evaluation.metrics import compute_pseudo_f, compute_subspace_error, flag_separated_axes
from evaluation.simulate_large_tables import simulate_large_study
from evaluation.studies import NAMES
from q2_jointrpca import simulate
from q2_jointrpca._utils import progress

from ..support import (
    PROJECTION_TOLERANCE,
    assert_frames_close,
    compute_abs_correlation,
    simulate_small_tables,
)


@pytest.mark.parametrize(("n_samples", "max_error"), [(100, 0.03), (24, 0.10)])
@pytest.mark.calibration
def test_recovers_planted_scores(n_samples, max_error):
    planted = [simulate.generate_study(n_samples, seed=seed) for seed in range(10)]
    assert (
        np.mean([compute_subspace_error(jr.fit(p.tables).scores, p.scores) for p in planted])
        <= max_error
    )


def test_separates_ibd(studies):
    distances = jr.joint_rpca(studies.load_tables("franzosa-ibd")).distance_matrix()
    assert (
        permanova(distances, studies.load_metadata("franzosa-ibd"), "ibd", 0)["test statistic"]
        >= 35
    )


@pytest.mark.filterwarnings("ignore:One gradient")
@pytest.mark.parametrize("zeros", ["censored", "missing"])
@pytest.mark.parametrize("name", [name for name in NAMES if name != "emp-2k"])
def test_separated_axes_are_those_of_a_tighter_fit(studies, name, zeros):
    tables = studies.load_tables(name)
    model = jr.fit(tables, zeros=zeros)
    tighter = jr.fit(tables, zeros=zeros, tolerance=model.settings.tolerance / 20)
    assert model.converged
    assert tighter.converged
    # Only a fit with a further axis shows the last one's lower neighbour.
    is_separated = flag_separated_axes(tighter.singular_values)
    is_separated[-1] &= flag_separated_axes(jr.fit(tables, 4, zeros=zeros).singular_values)[-1]
    assert (model.scores.corrwith(tighter.scores).abs()[is_separated] >= 0.99).all()
    assert_frames_close(model.transform(tables), model.scores, 1e-4)


def test_a_small_study_has_three_real_axes(studies):
    samples = studies.load_metadata("qiita-10333").index[::6][:36]
    tables = studies.subset_samples(studies.load_tables("qiita-10333"), samples, 0.05)
    del tables["ITS"]
    model = jr.joint_rpca(tables, zeros="missing")
    assert model.proportion_explained.min() > 0.3 * model.proportion_explained.max()
    assert (
        model.scores.corrwith(jr.fit(tables, zeros="missing", tolerance=1e-6).scores).min() >= 0.99
    )


@pytest.mark.parametrize(("noise", "rtol"), [(0.7, 0.01), (1.5, 0.02)])
@pytest.mark.parametrize("n_samples", [12, 24, 100])
@pytest.mark.calibration
def test_a_table_without_zeros_does_not_stop_early(n_samples, noise, rtol):
    for seed in range(5):
        tables = simulate_small_tables(n_samples, seed, reads=None, noise=noise)
        limit = jr.fit(tables, tolerance=1e-8, max_iterations=5000).singular_values
        np.testing.assert_allclose(jr.fit(tables).singular_values, limit, rtol=rtol)


@pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
@pytest.mark.parametrize("noise", [0, 0.05])
@pytest.mark.calibration
def test_extrapolation_is_stable_on_nearly_noise_free_tables(noise):
    for seed in range(15):
        planted = simulate.generate_study(
            10, (2.0,), {"a": 20, "b": 80}, reads=None, noise=noise, seed=seed
        )
        model = jr.joint_rpca(planted.tables)
        assert compute_abs_correlation(model.scores["PC1"], planted.scores[0]) > 0.999


def test_non_convergence_warns():
    with pytest.warns(jr.JointRPCAWarning, match="did not converge in 2 iterations"):
        model = jr.joint_rpca(simulate_small_tables(), max_iterations=2)
    assert model.converged is False
    assert "did not converge" in model.notes[0]


@pytest.mark.parametrize("n_samples", [5, 10])
def test_tiny_studies_fit_with_defaults(n_samples):
    model = jr.joint_rpca(simulate_small_tables(n_samples))
    assert model.converged
    assert model.scores.shape == (n_samples, 3)
    assert np.isfinite(model.cross_validation.errors["prediction_mean"]).all()


def test_the_maximum_rank_holds_out_one_sample():
    assert (
        jr.joint_rpca(simulate_small_tables(12), 10).cross_validation.errors["n_samples"].max() == 1
    )


@pytest.mark.calibration
def test_a_wide_sparse_table_is_never_made_dense():
    feature_count = 40_000
    sample_count = 2000
    tables = simulate_large_study(sample_count, feature_count, 0.002)
    tracemalloc.start()
    model = jr.joint_rpca(tables, tolerance=0.5, zeros="missing")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(model.scores) == sample_count
    assert peak < feature_count * sample_count  # the size of a dense boolean mask


@pytest.mark.parametrize("zeros", ["censored", "missing"])
@pytest.mark.parametrize("seed", range(25))
def test_fit_is_invariant_to_order_and_depth(seed, zeros):
    rng = np.random.default_rng(seed)
    tables = simulate_small_tables(20, seed % 5)
    expected = jr.joint_rpca(tables, zeros=zeros)
    shuffled = {
        name: table.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
        * rng.lognormal(0, 2, (len(table), 1))
        for name, table in reversed(tables.items())
    }
    actual = jr.joint_rpca(shuffled, zeros=zeros)
    assert_frames_close(actual.scores, expected.scores)
    assert_frames_close(actual.loadings, expected.loadings)
    errors = [
        m.cross_validation.errors.set_index(["omic", "iteration"]) for m in (actual, expected)
    ]
    assert_frames_close(*errors)


@pytest.mark.calibration
def test_fit_is_invariant_to_the_hash_seed():
    code = (
        "import q2_jointrpca as jr; from q2_jointrpca.simulate import generate_study;"
        "m = jr.joint_rpca(generate_study(20).tables);"
        "print(m.scores.to_csv(), m.cross_validation.errors.to_csv())"
    )
    outputs = {
        subprocess.check_output(
            [sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed}
        )
        for seed in "12"
    }
    assert len(outputs) == 1


def test_every_form_of_table_gives_the_same_fit():
    tables = simulate_small_tables()
    expected = jr.fit(tables).scores
    as_biom = [simulate.convert_to_biom(t).sort_order(t.index[::-1]) for t in tables.values()]
    assert_frames_close(jr.fit(as_biom).scores, expected)
    as_sparse = {name: t.astype(pd.SparseDtype(int, 0)) for name, t in tables.items()}
    assert_frames_close(jr.fit(as_sparse).scores, expected)
    with_blanks = {name: t.mask(t == 0) for name, t in tables.items()}
    assert_frames_close(jr.fit(with_blanks).scores, jr.fit(tables, zeros="missing").scores)
    assert_frames_close(jr.joint_rpca(tables, random_seed=7).scores, expected, 0)


def test_equal_counts_are_observed_zeros():
    table = simulate_small_tables()["microbes"]
    table.iloc[0] = (table.iloc[0] > 0) * 7
    nearly_equal = table * np.random.default_rng(0).uniform(1, 1 + 1e-9, table.shape)
    model = jr.rpca(table)
    usable = (table > 0).sum() > 1
    assert model.sample_fit.counts[0, 0] == (table.iloc[0][usable] > 0).sum()
    assert_frames_close(model.scores, jr.rpca(nearly_equal).scores, 1e-5)


def test_an_id_in_two_tables_is_kept_twice():
    tables = simulate_small_tables()
    for name, table in tables.items():
        tables[name] = table.rename(columns={table.sum().idxmax(): "shared"})
    model = jr.joint_rpca(tables)
    assert {"microbes:shared", "metabolites:shared", "microbes-01"} <= set(model.loadings.index)
    assert_frames_close(model.transform(tables), model.scores, PROJECTION_TOLERANCE)


def test_samples_that_lack_an_omic_have_accurate_scores():
    planted = simulate.generate_study(90)
    tables = {**planted.tables, "proteins": planted.tables["proteins"][30:]}
    model = jr.joint_rpca(tables)
    assert compute_subspace_error(model.scores[:30], planted.scores[:30]) < 0.05
    assert model.overlap.loc["proteins"].tolist() == [60, 60, 60]
    assert model.overlap.loc["microbes", "metabolites"] == 90


@pytest.mark.parametrize("strengths", [(1, 0.7, 0.5), (0, 0, 0)], ids=["planted", "noise"])
def test_fit_without_zeros_matches_pca_of_the_clr(strengths):
    table = simulate.generate_study(30, strengths, {"a": 60}, reads=None).tables["a"]
    clr = np.log(table).sub(np.log(table).mean(axis=1), axis=0)
    u, s, vt = np.linalg.svd(clr - clr.mean(), full_matrices=False)
    model = jr.rpca(table, tolerance=1e-7)
    assert compute_subspace_error(model.scores, u[:, :3]) < (1e-3 if any(strengths) else 0.02)
    if any(strengths):  # the axes of noise are tied, so only their span is defined
        for axis in range(3):
            assert compute_abs_correlation(model.scores.iloc[:, axis], u[:, axis]) > 0.9995
            assert compute_abs_correlation(model.loadings.iloc[:, axis], vt[axis]) > 0.9995
        excess = (s**2 / (s**2).sum())[:3] - model.proportion_explained
        assert excess.between(0, 0.03).all()  # PCA's proportions include fitted noise


def test_variance_explained_is_of_the_observed_entries():
    table = simulate_small_tables()["microbes"]
    table = table.loc[:, (table > 0).sum() > 1]
    model = jr.rpca(table, zeros="missing")
    is_detected = table > 0
    fitted = model.denoise()["table1"]
    logs = np.log(table.where(is_detected))
    logs = logs.sub((logs - fitted).mean(axis=1), axis=0)
    effects = model.omic_fits[0].coefficients
    for index, axis in enumerate(model.axis_names):
        component = pd.DataFrame(np.outer(model.scores[axis], effects[:, index])).where(
            is_detected.to_numpy()
        )
        proportion = ((component - component.mean()) ** 2).sum().sum() / (
            (logs - logs.mean()) ** 2
        ).sum().sum()
        assert model.proportion_explained[axis] == pytest.approx(proportion, rel=0.02)


@pytest.mark.parametrize("rank", [1, 2])
def test_low_rank_biplots_are_padded_to_three_axes(rank):
    model = jr.joint_rpca(simulate_small_tables(), rank)
    assert model.scores.shape[1] == model.loadings.shape[1] == rank
    assert model.biplot().samples.shape[1] == 3
    assert not model.biplot().samples["PC3"].any()
    assert not model.biplot().proportion_explained.iloc[rank:].any()
    assert model.biplot().samples["PC2"].equals(model.scores.iloc[:, -1])


def test_a_loading_has_the_sign_of_its_group():
    table = simulate.generate_study(40, (0,), {"a": 30}, reads=None).tables["a"]
    table.iloc[:20, 0] *= 50
    model = jr.rpca(table, 1)
    assert model.loadings["PC1"].abs().idxmax() == table.columns[0]
    assert model.loadings.iloc[0, 0] * model.scores["PC1"][:20].mean() > 0


def test_proportions_explained_do_not_depend_on_the_rank():
    tables = simulate.generate_study().tables
    three, six = (jr.fit(tables, rank).proportion_explained for rank in (3, 6))
    assert six["PC1"] == pytest.approx(three["PC1"], rel=0.1)
    assert six.is_monotonic_decreasing
    assert six.sum() < 0.9
    assert jr.fit(simulate.generate_study(strengths=()).tables).proportion_explained.max() < 0.04


def test_input_tables_are_not_mutated():
    frame, other = simulate_small_tables().values()
    tables = [frame, simulate.convert_to_biom(other).sort_order(other.index[::-1])]
    before = copy.deepcopy(tables)
    jr.joint_rpca(tables, "auto", min_feature_count=5).log_ratios(tables)
    assert len(tables) == 2
    pd.testing.assert_frame_equal(tables[0], before[0])
    assert tables[1] == before[1]


def test_distances_are_those_of_the_biplot_and_whiten_gives_unit_axes():
    model = jr.joint_rpca(simulate_small_tables())
    whitened = jr.joint_rpca(simulate_small_tables(), whiten=True)
    samples = model.biplot().samples
    assert model.distance_matrix()["s01", "s02"] == pytest.approx(
        np.linalg.norm(samples.iloc[0] - samples.iloc[1])
    )
    np.testing.assert_allclose(whitened.scores.T @ whitened.scores, np.eye(3), atol=1e-10)
    assert_frames_close(whitened.scores * model.singular_values, model.scores)


@pytest.mark.parametrize(("shift", "low", "high"), [(0, 0, 4), (1.5, 20, np.inf)])
def test_distances_separate_planted_groups_and_not_arbitrary_ones(shift, low, high):
    groups = np.arange(40) % 2
    scores = np.random.default_rng(0).standard_normal((40, 3))
    scores[:, 0] += 2 * shift * groups
    model = jr.fit(simulate_small_tables(scores))
    assert low < compute_pseudo_f(model.scores, pd.Series(groups, model.sample_ids)) < high


def test_filter_thresholds_are_exclusive_and_dropped_ids_are_recorded():
    table = simulate_small_tables()["microbes"]
    limit = table.sum().sort_values().iloc[20]
    model = jr.rpca(table, min_feature_count=limit)
    assert set(model.loadings.index) == set(table.columns[table.sum() > limit])
    assert set(model.dropped["id"]) == set(table.columns[table.sum() <= limit])
    assert f"min_feature_count={limit}" in set(model.dropped["reason"])
    frequent = jr.rpca(table, min_feature_frequency=50).loadings.index
    assert set(frequent) == set(table.columns[(table > 0).sum() > 20])
    depth = table.sum(axis=1).sort_values().iloc[4]
    assert len(jr.rpca(table, min_sample_count=depth).scores) == 35


def test_long_fits_show_progress_on_a_terminal(monkeypatch, capsys):
    monkeypatch.setattr(progress, "DELAY_SECONDS", 0)
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    jr.fit(simulate_small_tables())
    assert "Fitting" in capsys.readouterr().err


def test_importing_needs_no_qiime2_and_loads_no_charts():
    code = "import sys, q2_jointrpca; print({'qiime2', 'altair', 'skbio'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
