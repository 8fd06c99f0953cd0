from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import q2_jointrpca as jr
from evaluation.metrics import compute_subspace_error
from q2_jointrpca import simulate
from q2_jointrpca._utils import parallel
from q2_jointrpca.ordination.factorization import ALSSolver
from q2_jointrpca.ordination.fit import apply_design
from q2_jointrpca.ordination.preprocessing.split import split_and_encode
from q2_jointrpca.ordination.settings import Settings
from q2_jointrpca.solvers.als import fit
from q2_jointrpca.solvers.als import matrix as data_matrix
from q2_jointrpca.solvers.als.matrix import Linearization
from q2_jointrpca.tables.collection import coerce_tables

from .reference_censored import compute_zero_log_probability, fit_reference

SAMPLE_COUNT = 30


def compute_limit(sample):
    minimum = sample[sample > 0].min()
    if (sample == minimum).sum() == 1:
        return minimum
    return minimum / min(sample[sample > minimum].min() / minimum, 2) ** 2


def build_training(tables, settings):
    tables, settings, design = apply_design(coerce_tables(tables), settings, None)
    encoded, _ = split_and_encode(tables.tables, settings, design)
    return ALSSolver().build_training_set(encoded)


@pytest.fixture(scope="module")
def study():
    """Return a training set, and its heights: samples x rows, 0 for a zero, NaN for a blank."""
    tables = simulate.generate_study(SAMPLE_COUNT, (1.2, 0.8), {"a": 25, "b": 35}, reads=150).tables
    tables["b"] = tables["b"].mask(np.random.default_rng(0).random((SAMPLE_COUNT, 35)) < 0.1)
    training = build_training(tables, Settings(zeros="censored", weighting="noise"))
    heights = []
    for omic, rows in zip(training.encoded.encoding.omics, training.rows, strict=True):
        table = tables[omic.name]
        limits = table.apply(compute_limit, axis=1)
        above = np.log(table.div(limits, axis=0).clip(lower=1 + 1e-12)).mask(table == 0, 0)
        heights.append(above[omic.feature_ids[rows]].to_numpy())
    return training, heights


@pytest.mark.parametrize("n_columns", [1, 2], ids=["plain", "with a covariate"])
@pytest.mark.calibration
def test_fit_matches_the_dense_reference(study, n_columns, monkeypatch):
    monkeypatch.setattr(data_matrix, "TILE_CELLS", 1)
    monkeypatch.setattr(data_matrix, "MIN_TILE_ROWS", 7)
    training, heights = study
    matrices = training.matrices
    design = np.vstack((np.ones(SAMPLE_COUNT), np.linspace(-1.5, 1.5, SAMPLE_COUNT)))[:n_columns]
    pseudo_moments = fit._Problem(matrices, 2, design, None, map, None).pseudo_moments
    scores, fitted, noise = fit_reference(heights, 2, design.T, pseudo_moments, 1500)
    result = fit.fit_als(matrices, 2, design, tolerance=1e-4, max_iterations=200)
    z = np.vstack((result.scores, design))
    assert compute_subspace_error(result.scores.T, scores) < 1e-6
    np.testing.assert_allclose(result.posterior.noise, noise, rtol=1e-3)
    for k, expected in enumerate(fitted):
        actual = result.posterior.get_means(k) @ z + result.offsets[k]
        np.testing.assert_allclose(actual.T, expected, atol=1e-2)


@pytest.mark.parametrize("dropout_rate", [0, 0.2])
def test_weights_and_responses_give_the_numerical_gradient(study, dropout_rate):
    training, heights = study
    matrix = training.matrices[1]
    matrix = replace(matrix, zeros=replace(matrix.zeros, dropout_rate=dropout_rate))
    heights = heights[1].T
    rng = np.random.default_rng(0)
    deviation = 1.3
    w = rng.standard_normal((len(heights), 3))
    z = rng.standard_normal((3, SAMPLE_COUNT))

    def compute_log_likelihoods(fitted):
        zero_terms = compute_zero_log_probability(fitted / deviation, dropout_rate)
        entry_terms = stats.norm.logpdf(heights, fitted, deviation)
        return np.nan_to_num(np.where(heights == 0, zero_terms, entry_terms))

    expected = (
        compute_log_likelihoods(w @ z + 1e-5) - compute_log_likelihoods(w @ z - 1e-5)
    ) / 2e-5
    (block,) = matrix.blocks
    (cells,) = Linearization(matrix, z, np.zeros(SAMPLE_COUNT), deviation**2).weigh_cells(block, w)
    actual = (cells.responses - cells.weights * (w @ z)) / deviation**2
    # With dropouts, a weight is not always the curvature, so the grid's spacing shows.
    np.testing.assert_allclose(actual, expected, atol=1e-3 if dropout_rate else 1e-5)


def test_rank_zero_matches_scipys_censored_normal():
    rng = np.random.default_rng(0)
    logs = rng.normal(np.linspace(-2, 3, 12), 1.5, (3000, 12))
    # A constant feature gives every sample the same limit, of 1.
    table = pd.DataFrame(np.where(logs > 0, np.exp(logs), 0)).assign(constant=1.0)
    settings = Settings(zeros="censored")
    training = build_training(jr.prepare_tables(table, transform="log"), settings)
    rows = (np.array([row for row in training.rows[0] if row < 12]),)
    (matrix,) = training.encoded.build_matrices(rows)
    limit = matrix.zeros.limits[0]
    posterior = fit.fit_als(
        [matrix], 0, np.ones((1, 3000)), tolerance=1e-4, max_iterations=99
    ).posterior
    columns = (stats.CensoredData.left_censored(np.maximum(c, 0), c <= 0) for c in logs.T[rows[0]])
    expected = [stats.norm.fit(column, fscale=np.sqrt(posterior.noise[0]))[0] for column in columns]
    np.testing.assert_allclose(posterior.get_means(0)[:, 0] - limit, expected, atol=0.01)
    assert np.sqrt(posterior.noise[0]) == pytest.approx(1.5, rel=0.02)


def test_scores_are_identical_for_any_thread_count(study, monkeypatch):
    monkeypatch.setattr(data_matrix, "TILE_CELLS", 1)
    monkeypatch.setattr(data_matrix, "MIN_TILE_ROWS", 3)
    monkeypatch.setattr(fit, "BATCH_CELLS", 1)
    training = study[0]
    results = []
    for count in (1, 2):
        with parallel.create_thread_pool(count, 10**9) as parallel_map:
            matrices = training.encoded.build_matrices(training.rows, parallel_map)
            options = {"tolerance": 1e-3, "max_iterations": 99, "parallel_map": parallel_map}
            results.append(fit.fit_als(matrices, 2, np.ones((1, SAMPLE_COUNT)), **options).scores)
    np.testing.assert_array_equal(*results)


def test_zeros_of_a_sample_without_entries_do_not_move_its_projection():
    tables = simulate.generate_study(40, sizes={"a": 60, "b": 60}, reads=300).tables
    tables["b"] = tables["b"].assign(singleton=np.eye(40)[0])
    model = jr.fit(tables)
    only_singleton = tables["b"][:1] * (tables["b"].columns == "singleton")
    expected = model.transform({"a": tables["a"][:1]})
    actual = model.transform({"a": tables["a"][:1], "b": only_singleton})
    np.testing.assert_allclose(actual, expected, atol=1e-3)
