"""Censored zeros, the default: recovery of planted structure, and invariances."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import simulate_depth
from evaluation.metrics import (
    compute_loading_correlation,
    compute_r_squared,
    compute_subspace_error,
)
from evaluation.simulate_large_tables import simulate_large_study
from q2_jointrpca import simulate
from q2_jointrpca.ordination.preprocessing import censoring

from ..support import assert_frames_close, compute_abs_correlation, simulate_small_tables


@pytest.mark.parametrize(
    ("case", "max_error"),
    [
        ("weak loadings, uneven depth", 0.06),
        ("24 samples", 0.02),
        ("30% of a deep table lost", 0.03),
        ("negative binomial, heavy tails", 0.03),
    ],
)
@pytest.mark.calibration
def test_recovers_planted_scores(case, max_error):
    planted = [simulate_depth.CASES[case](seed) for seed in range(5)]
    assert (
        np.mean([compute_subspace_error(jr.fit(p.tables).scores, p.scores) for p in planted])
        < max_error
    )


@pytest.mark.calibration
def test_recovers_planted_loadings_from_few_reads():
    all_correlations = []
    common_correlations = []
    for planted in map(simulate_depth.CASES["300 reads"], range(5)):
        model = jr.fit(planted.tables)
        all_correlations.append(compute_loading_correlation(model.loadings, planted))
        common_correlations.append(
            compute_loading_correlation(model.loadings[model.prevalence > 0.05], planted)
        )
    assert np.mean(all_correlations) >= 0.84
    assert np.mean(common_correlations) >= 0.88


@pytest.mark.parametrize("rate", [0, 0.1, 0.3, 0.6, 0.8])
@pytest.mark.calibration
def test_recovers_the_planted_dropout_rate(rate):
    for omic in jr.fit(simulate_depth.simulate_dropouts(0, rate).tables).encoding.omics:
        assert omic.censoring.dropout_rate == pytest.approx(rate, abs=0.025)


def test_absent_taxa_give_no_dropout_rate(studies):
    for name in ("mammalian", "moving-pictures", "ibd-2538"):
        (omic,) = jr.fit(studies.load_tables(name)["16S"], 1, tolerance=0.5).encoding.omics
        assert omic.censoring.dropout_rate == 0


def test_habitat_specific_features_give_no_dropout_rate():
    table = simulate.generate_study(150, (), {"a": 400}, reads=100_000).tables["a"]
    habitats = np.arange(150)[:, None] % 5 == np.arange(400) % 5
    by_habitat, at_random = (
        jr.fit(table * mask, 1, tolerance=0.5).encoding.omics[0].censoring.dropout_rate
        for mask in (habitats, np.random.default_rng(0).permuted(habitats, axis=0))
    )
    assert by_habitat == 0
    assert at_random == pytest.approx(0.8, abs=0.01)


@pytest.mark.parametrize(
    ("name", "omic"),
    [("franzosa-ibd", "metabolites"), ("ihmp", "metabolomics"), ("decomposer", "gene_module")],
)
def test_real_axes_are_robust_to_random_dropouts(studies, name, omic):
    complete = studies.load_tables(name)[omic].to_dataframe(dense=True).T
    with_dropouts = simulate_depth.drop_random_cells(complete, 0.8, np.random.default_rng(0))
    scores = jr.fit(with_dropouts).scores
    # Zeros that are all taken to lie below the limit give an error of over 0.8.
    assert compute_subspace_error(scores, jr.fit(complete).scores.loc[scores.index]) < 0.5


def simulate_intensities(seed):
    """Return unstructured values with a hard limit, and very unequal sample totals."""
    table = simulate.generate_study(90, (), {"a": 400}, reads=None, seed=seed).tables["a"]
    table *= np.random.default_rng(seed).lognormal(0, 1.5, (90, 1))
    return table.where(table > 2, 0)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("kind", ["counts", "intensities"])
@pytest.mark.calibration
def test_depth_alone_gives_no_significant_axis(kind, seed):
    table = (
        simulate_depth.simulate_uneven_depth(seed, ()).tables["microbes"]
        if kind == "counts"
        else simulate_intensities(seed)
    )
    missing = jr.fit(table, zeros="missing")
    assert compute_r_squared(np.log(table.sum(axis=1))[missing.sample_ids], missing.scores) > 0.7
    assert jr.fit(table).proportion_explained.max() < min(
        0.015, missing.proportion_explained.max() / 3
    )
    with pytest.warns(jr.JointRPCAWarning, match="probably noise"):
        jr.fit(table, "auto")


@pytest.mark.filterwarnings("ignore:One gradient")
@pytest.mark.parametrize("name", ["88-soils", "ibd-2538", "moving-pictures"])
def test_real_axes_are_robust_to_thinning_half_of_the_samples(studies, name):
    table = studies.load_complete_samples(name, 0.02)[0]["16S"].to_dataframe(dense=True).T
    rng = np.random.default_rng(0)
    half = rng.permutation(len(table)) % 2 == 0
    before = jr.fit(table, 2).scores.loc[table.index]
    # The shallowest sample may keep too few entries to be fitted.
    after = jr.fit(simulate_depth.thin_samples(table, half, rng), 2).scores
    before = before.loc[after.index]
    half = half[table.index.get_indexer(after.index)]
    assert compute_r_squared(half, after) < compute_r_squared(half, before) + 0.04
    assert compute_subspace_error(after, before) < 0.1


def test_thinning_a_group_neither_hides_nor_creates_an_effect():
    rng = np.random.default_rng(0)
    group = np.arange(80) % 2 == 0
    for effect in (0, 1):
        scores = np.column_stack((rng.standard_normal((80, 2)), effect * np.where(group, 1, -1)))
        table = simulate.generate_study(scores, (1, 0.7, 0.4), {"a": 400}, reads=5000).tables["a"]
        r_squared = compute_r_squared(
            group, jr.fit(simulate_depth.thin_samples(table, group, rng), 2 + effect).scores
        )
        assert r_squared > 0.85 if effect else r_squared < 0.15


def test_finds_groups_that_differ_in_presence_alone():
    rng = np.random.default_rng(0)
    group = np.arange(60) % 2
    probabilities = np.where(np.arange(300) % 2 == group[:, None], 0.4, 0.15)
    table = pd.DataFrame(
        rng.lognormal(3, 1, probabilities.shape) * (rng.random(probabilities.shape) < probabilities)
    )
    table.index = simulate.make_sequential_ids("s", 60)
    assert compute_abs_correlation(jr.fit(table, 1, zeros="missing").scores["PC1"], group) < 0.5
    assert compute_abs_correlation(jr.fit(table, 1).scores["PC1"], group) > 0.9


@pytest.mark.parametrize("weighting", ["entries", "balanced"])
@pytest.mark.parametrize("blanks", [False, True], ids=["full", "with blanks"])
@pytest.mark.calibration
def test_censored_equals_missing_without_zeros(weighting, blanks):
    tables = simulate_small_tables(reads=None)
    if blanks:
        tables = {name: t.mask(simulate_small_tables()[name] == 0) for name, t in tables.items()}
    missing, censored = (
        jr.joint_rpca(tables, zeros=z, weighting=weighting) for z in ("missing", "censored")
    )
    assert_frames_close(censored.scores, missing.scores, 1e-12)
    assert_frames_close(censored.loadings, missing.loadings, 1e-12)
    assert_frames_close(censored.denoise()["microbes"], missing.denoise()["microbes"], 1e-12)
    pd.testing.assert_frame_equal(censored.cross_validation.errors, missing.cross_validation.errors)


def test_balanced_weighting_recovers_the_signal_of_a_small_omic():
    planted = simulate.generate_study(60, (0.5,), {"small": 50}, reads=20_000)
    wide = simulate.generate_study(60, (), {"wide": 5000}, reads=100_000, noise=1.5, seed=1)
    model = jr.fit({**wide.tables, **planted.tables}, weighting="balanced")
    assert compute_abs_correlation(model.scores["PC1"], planted.scores[0]) > 0.9


@pytest.mark.parametrize("zeros", ["missing", "censored"])
@pytest.mark.parametrize("weighting", ["entries", "balanced"])
@pytest.mark.parametrize("size", [3, 4, 6])
@pytest.mark.calibration
def test_a_tiny_noise_omic_does_not_degrade_the_scores(size, zeros, weighting):
    planted = simulate.generate_study(60, (0.6, 0.5, 0.4), {"wide": 3000}, reads=20_000)
    tiny = simulate.generate_study(60, (), {"tiny": size}, reads=None, seed=1)
    model = jr.fit({**planted.tables, **tiny.tables}, zeros=zeros, weighting=weighting)
    alone = jr.fit(planted.tables, zeros=zeros)
    errors = [compute_subspace_error(fitted.scores, planted.scores) for fitted in (model, alone)]
    assert errors[0] < errors[1] + 0.01


@pytest.fixture
def subsampled_zeros(monkeypatch):
    monkeypatch.setattr(censoring, "MAX_EXACT_CELLS", 0)
    monkeypatch.setattr(censoring, "MIN_FEATURE_CELLS", 60)


@pytest.mark.calibration
def test_subsampling_zeros_creates_no_axis(subsampled_zeros):
    table = simulate.generate_study(600, (), {"a": 12_000}, reads=1000).tables["a"]
    with pytest.warns(jr.JointRPCAWarning, match="probably noise"):
        model = jr.fit(table, "auto")
    assert model.encoding.omics[0].censoring.strides.max() >= 4
    assert model.proportion_explained.max() < 0.005


@pytest.mark.calibration
def test_subsampling_zeros_barely_increases_the_error(request):
    planted = simulate.generate_study(600, sizes={"a": 12_000}, reads=1000)
    table = planted.tables["a"]
    exact = jr.fit(table)
    request.getfixturevalue("subsampled_zeros")
    model = jr.joint_rpca(table, "auto")
    assert np.median(model.encoding.omics[0].censoring.strides) >= 2
    assert model.n_components == 3
    assert compute_subspace_error(model.scores, planted.scores) < 1.15 * compute_subspace_error(
        exact.scores, planted.scores
    )
    renamed = table[7:8].rename(index=str.upper).iloc[:, ::-1]
    assert_frames_close(model.transform(renamed).rename(index=str.lower), model.scores[7:8], 1e-5)


@pytest.mark.calibration
def test_peak_memory_is_below_one_byte_per_cell():
    tables = simulate_large_study(10_000, 20_000, 0.001)
    tracemalloc.start()
    jr.fit(tables, tolerance=0.5)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 10_000 * 20_000  # under a byte for each cell
