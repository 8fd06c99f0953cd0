import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from evaluation.metrics import compute_subspace_error
from q2_jointrpca._utils import parallel
from q2_jointrpca.solvers import linalg, observed
from q2_jointrpca.solvers.als import fit
from q2_jointrpca.solvers.als.anderson import AndersonAccelerator
from q2_jointrpca.solvers.als.matrix import DataMatrix
from q2_jointrpca.solvers.linalg import approximate_eigenpairs
from q2_jointrpca.tables.table import build_masked_csr

from ..support import run_first_in_fast_tier
from .reference_als import fit_reference


def simulate_incomplete_tables(n=24, sizes=(20, 30), seed=0):
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((n, 2))
    tables = []
    for size in sizes:
        table = u @ rng.standard_normal((2, size)) + rng.normal(0, 0.8, (n, size))
        table += rng.normal(0, 1, size) + rng.normal(0, 1, (n, 1))
        table[rng.random(table.shape) > rng.uniform(0.3, 1, size)] = np.nan
        tables.append(table)
    return tables


def build_matrices(tables):
    entries = [build_masked_csr(table.T, ~np.isnan(table.T)) for table in tables]
    rows = [observed.sort_by_prevalence(np.diff(e.indptr), 1) for e in entries]
    return [
        DataMatrix(observed=observed.build_observed(e[r], r), is_compositional=True)
        for e, r in zip(entries, rows, strict=True)
    ]


@pytest.fixture(params=["one dense block", "sparse blocks", "both kinds"])
def layout(request, monkeypatch):
    if request.param != "one dense block":
        monkeypatch.setattr(observed, "MAX_SINGLE_BLOCK_CELLS", 0)
        monkeypatch.setattr(observed, "BLOCK_FEATURES", 7)
        monkeypatch.setattr(
            observed, "MIN_DENSE_FRACTION", 2 if request.param == "sparse blocks" else 0.6
        )


@pytest.fixture(
    scope="module", params=run_first_in_fast_tier([1, 0]), ids=["with a covariate", "plain"]
)
def problem(request):
    tables = simulate_incomplete_tables()
    design_matrix = np.column_stack((np.ones(24), np.linspace(-1.5, 1.5, 24)))[
        :, : 1 + request.param
    ]
    return tables, design_matrix, fit_reference(tables, 2, design_matrix, iterations=2500)


def test_fit_matches_the_dense_reference(problem, layout):
    tables, design_matrix, (scores, fitted) = problem
    matrices = build_matrices(tables)
    result = fit.fit_als(matrices, 2, design_matrix.T, tolerance=1e-8, max_iterations=500)
    z = np.vstack((result.scores, design_matrix.T))
    assert compute_subspace_error(result.scores.T, scores) < 1e-7
    for k, matrix in enumerate(matrices):
        actual = result.posterior.get_means(k) @ z + result.offsets[k]
        np.testing.assert_allclose(actual.T, fitted[k][:, matrix.observed.rows], atol=2e-3)


def test_the_fit_of_a_composition_ignores_a_shift_of_each_sample():
    tables = simulate_incomplete_tables()
    shifts = np.random.default_rng(0).normal(5, 3, (24, 1))
    expected, actual = (
        fit.fit_als(
            build_matrices(variant), 2, np.ones((1, 24)), tolerance=1e-8, max_iterations=500
        )
        for variant in (tables, [table + shifts for table in tables])
    )
    # Not exact, since the pseudo-moments come from the initial estimate of the noise.
    assert compute_subspace_error(actual.scores.T, expected.scores.T) < 1e-6
    np.testing.assert_allclose(actual.posterior.noise, expected.posterior.noise, rtol=1e-3)


def test_scores_are_identical_for_any_thread_count(monkeypatch):
    monkeypatch.setattr(observed, "MAX_SINGLE_BLOCK_CELLS", 0)
    monkeypatch.setattr(observed, "BLOCK_ENTRIES", 1)
    monkeypatch.setattr(fit, "BATCH_CELLS", 1)
    matrices = build_matrices(simulate_incomplete_tables(30, (200, 300)))
    results = []
    for count in (1, 2):
        with parallel.create_thread_pool(count, 10**9) as parallel_map:
            result = fit.fit_als(
                matrices,
                2,
                np.ones((1, 30)),
                tolerance=1e-4,
                max_iterations=99,
                parallel_map=parallel_map,
            )
        results.append(result.scores)
    np.testing.assert_array_equal(*results)


def iterate_with_acceleration(function, point, count):
    accelerator = AndersonAccelerator(np.ones(len(point)))
    for _ in range(count):
        image = function(point)
        if accelerator.accepts(point, image):
            point = accelerator.extrapolate(point, image)
        else:
            point = accelerator.backtrack()
    return point


def test_acceleration_leaves_a_saddle_for_the_maximum():
    def ascend(point):
        x, y = point
        return point + 0.02 * np.array([-x, y - y**3])

    result = iterate_with_acceleration(ascend, np.array([1.0, 1e-3]), 60)
    np.testing.assert_allclose(result, [0, 1], atol=1e-6)


def test_acceleration_backtracks_from_an_invalid_point():
    invalid_points = []

    def ascend(point):
        if point[0] <= 0:
            invalid_points.append(point)
            return point * np.nan
        return point - 0.01 * np.log(point / 0.1)

    result = iterate_with_acceleration(ascend, np.array([5.0]), 40)
    assert invalid_points
    np.testing.assert_allclose(result, [0.1], atol=1e-6)


@given(st.integers(1, 14), st.integers(0, 1000))
def test_stacked_inverses_match_lapack(size, seed):
    roots = np.random.default_rng(seed).standard_normal((5, size, size + 2))
    matrices = roots @ roots.transpose(0, 2, 1)
    stack = matrices.transpose(1, 2, 0).copy()
    linalg.invert_in_place(stack)
    np.testing.assert_allclose(stack.transpose(2, 0, 1), np.linalg.inv(matrices), atol=1e-8)


def test_implicit_residuals_match_dense_ones():
    rng = np.random.default_rng(0)
    table = rng.random((9, 7)) < 0.4
    coefficients = rng.standard_normal((9, 2))
    basis = np.column_stack((np.ones(7), rng.standard_normal(7)))
    table[:, 3] = False
    basis[3] = 0
    residuals = table - coefficients @ basis.T
    actual = observed.build_observed_residuals(
        build_masked_csr(table, table), np.arange(9), coefficients, basis
    )
    np.testing.assert_allclose(actual.multiply_values(np.eye(7)), residuals)
    np.testing.assert_allclose(
        actual.totals, [9 * basis[:, 0], residuals.sum(0), (residuals**2).sum(0)]
    )
    np.testing.assert_allclose(actual.blocks[0].squares, (residuals**2).sum(1))


@pytest.mark.parametrize("size", [20, 300])
def test_approximate_eigenpairs_are_close_to_lapack(size):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((size, 400))
    signal = rng.standard_normal((size, 2)) @ rng.standard_normal((2, 400))
    for matrix, tolerance in ((noise, 0.12), (noise + signal, 1e-6)):
        gram = matrix @ matrix.T
        values, _ = approximate_eigenpairs(gram.dot, size, 2)
        np.testing.assert_allclose(values, np.linalg.eigvalsh(gram)[:-3:-1], rtol=tolerance)
