"""The published Joint-RPCA procedure, step for step. docs/methods.md states it."""

from collections.abc import Callable, Sequence

import numpy as np

from .linalg import (
    Axes,
    compute_leading_eigenpairs,
    compute_principal_axes,
    multiply_vectors,
    pack_outer_products,
    unpack_symmetric,
)
from .observed import Observed, sum_arrays

# Both values are those of the published procedure, and its result depends on them.
INITIAL_STEP = 0.1
MAX_HALVINGS = 20


def fit_optspace(
    tables: Sequence[Observed],
    rank: int,
    iterations: int,
    callback: Callable[[list[np.ndarray]], None],
) -> tuple[np.ndarray, Axes, list[np.ndarray]]:
    """Return U, the axes that map it to scores, and each table's rows of the unit loadings.

    `callback` receives each table's feature factors after each iteration.
    """
    entry_count = sum(table.totals[0].sum() for table in tables)
    scale = np.sqrt(rank * entry_count / sum(table.totals[2].sum() for table in tables))
    u, vs = _initialize_factors(tables, rank)
    s = scale * _solve_core_matrix(tables, u, vs)
    for _ in range(iterations):
        steps = [_take_gradient_step(t, u, s, v) for t, v in zip(tables, vs, strict=True)]
        us, vs = zip(*steps, strict=True)
        u = np.mean(us, axis=0)
        stacked = np.hstack(us)
        eigenvalues = np.linalg.eigvalsh(stacked.T @ stacked)[-rank:]
        s = np.diag(eigenvalues / np.linalg.norm(eigenvalues))
        vs = [v @ s for v in vs]
        callback(vs)
    v = np.vstack(vs) @ s / scale
    axes, loadings = compute_principal_axes(u, v - v.mean(axis=0))
    return u, axes, np.split(loadings, np.cumsum([len(v) for v in vs[:-1]], dtype=int))


def compute_calibrated_scores(
    projections: np.ndarray,
    is_used: np.ndarray,
    train_projections: np.ndarray,
    train_scores: np.ndarray,
) -> np.ndarray:
    """Return the scores of new samples, on the scale of `train_scores`.

    A projection is a table's values times fixed directions (tables x samples x q). The procedure's
    scores are not their projections, so the training samples give the affine map between the
    two, separately for each combination of tables in `is_used` (tables x samples).
    """
    scores = np.zeros((projections.shape[1], train_scores.shape[1]))
    for tables in np.unique(is_used, axis=1).T:
        samples = (is_used == tables[:, None]).all(axis=0)
        combined = train_projections[tables].sum(axis=0)
        centre = combined.mean(axis=0)
        mapping = np.linalg.lstsq(combined - centre, train_scores, rcond=None)[0]
        scores[samples] = (projections[tables].sum(axis=0)[samples] - centre) @ mapping
    return scores


def _initialize_factors(
    tables: Sequence[Observed], rank: int
) -> tuple[np.ndarray, list[np.ndarray]]:
    blocks = [block for table in tables for block in table.blocks]
    sample_count = tables[0].n_samples
    feature_count = sum(len(table.rows) for table in tables)
    squares, vectors = compute_leading_eigenpairs(
        lambda x: sum_arrays(b.values_t @ (b.values @ x) for b in blocks), sample_count, rank, 1e-12
    )
    # The procedure stores its axes in ascending order, and its result depends on that.
    squares = squares[::-1]
    vectors = vectors[:, ::-1]
    vs = [table.multiply_values(vectors) * np.sqrt(feature_count / squares) for table in tables]
    return vectors * np.sqrt(sample_count), vs


def _compute_masked_gram(table: Observed, factors: np.ndarray) -> np.ndarray:
    """Return q x q x samples: each sample's sum of f f' over its observed features."""
    sums = table.multiply_mask_transposed(pack_outer_products(factors.T).T)
    return unpack_symmetric(sums.T, factors.shape[1])


def _solve_core_matrix(
    tables: Sequence[Observed], u: np.ndarray, vs: list[np.ndarray]
) -> np.ndarray:
    """Return the S that minimises the squared error of U S V' on the entries."""
    rank = u.shape[1]
    pairs = list(zip(tables, vs, strict=True))
    grams = sum(_compute_masked_gram(table, v) for table, v in pairs)
    normal = np.einsum("na,nc,bdn->abcd", u, u, grams, optimize=True).reshape(rank**2, rank**2)
    right = u.T @ np.sum([table.multiply_values_transposed(v) for table, v in pairs], axis=0)
    return np.linalg.lstsq(normal, right.ravel(), rcond=None)[0].reshape(rank, rank)


def _take_gradient_step(
    table: Observed, u: np.ndarray, s: np.ndarray, v: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return `u` and `v` after one projected gradient step with a backtracking line search."""
    rank = len(s)
    us = u @ s
    feature_grams = unpack_symmetric(table.multiply_mask(pack_outer_products(us.T).T).T, rank)
    b = multiply_vectors(feature_grams, v.T).T - table.multiply_values(us)
    dv = b - v @ (v.T @ b) / len(v)

    factors = np.hstack((v, dv))
    gram = _compute_masked_gram(table, factors)
    cross = table.multiply_values_transposed(factors)
    a = (multiply_vectors(gram[:rank, :rank], us.T).T - cross[:, :rank]) @ s.T
    du = a - u @ (u.T @ a) / len(u)

    # The fit at step t is (z0 + t z1 + t^2 z2) . (v, dv), so no trial reads the table.
    zeros = np.zeros_like(us)
    dus = du @ s
    z0 = np.hstack((us, zeros))
    z1 = -np.hstack((dus, us))
    z2 = np.hstack((zeros, dus))
    slope = multiply_vectors(gram, z0.T).T - cross
    squared_gradient = (du**2).sum() + (dv**2).sum()
    t = INITIAL_STEP
    for _ in range(MAX_HALVINGS):
        dz = t * z1 + t**2 * z2
        cost_change = (dz * (slope + 0.5 * multiply_vectors(gram, dz.T).T)).sum()
        if cost_change <= -0.5 * t * squared_gradient:
            break
        t /= 2
    return u - t * du, v - t * dv
