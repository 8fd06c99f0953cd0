"""Varimax rotation, and the Z B Y' form of an SVD that it gives."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment

CHUNK_CELLS = 20_000  # a chunk and its powers stay in cache
# R's stats::varimax stops when its criterion gains less than this fraction.
MIN_RELATIVE_GAIN = 1e-5
ANGLE_TOLERANCE = 2e-4  # of the last step, which is still taken
MAX_ITERATIONS = 1000  # as in R; it only guards against a cycle
# The criterion is a sum of fourth powers, so in a tall matrix a few rows dominate it. The rows
# that make up this fraction give a warm start.
DOMINANT_FRACTION = 0.9999


@dataclass(frozen=True, eq=False, kw_only=True)
class Factors:
    z: np.ndarray  # features x k
    b: np.ndarray
    y: np.ndarray  # samples x k
    singular_values: np.ndarray
    ipr: np.ndarray  # 2 x k: sums of fourth powers of the left and right singular vectors


def rotate_both_sides(
    u: np.ndarray, singular_values: np.ndarray, v: np.ndarray, kaiser_u: bool, kaiser_v: bool
) -> Factors:
    """Rotate `u` and `v`, so that factor f of Z has the features abundant in factor f of Y.

    `kaiser_u` and `kaiser_v` normalise the rows of that side before its rotation is computed.
    """
    left = compute_varimax_rotation(_normalize_rows(u) if kaiser_u else u)
    right = compute_varimax_rotation(_normalize_rows(v) if kaiser_v else v)
    # This order of B's columns maximises the sum of squares on its diagonal.
    b = left.T * singular_values @ right
    right = right[:, linear_sum_assignment(b * b, maximize=True)[1]]
    y = v @ right
    # Moments about zero, and not the mean: a factor that most samples have is negatively skewed.
    right *= np.where(np.einsum("ij,ij,ij->j", y, y, y) < 0, -1, 1)
    left *= np.where(np.diagonal(left.T * singular_values @ right) < 0, -1, 1)
    return Factors(
        z=u @ (left * np.sqrt(len(u))),
        b=left.T * singular_values @ right / np.sqrt(len(u) * len(v)),
        y=v @ (right * np.sqrt(len(v))),
        singular_values=singular_values,
        ipr=np.array((compute_ipr(u), compute_ipr(v))),
    )


def compute_ipr(vectors: np.ndarray) -> np.ndarray:
    """Return each column's inverse participation ratio: the sum of its fourth powers."""
    return np.sum([np.ones(len(c)) @ np.square(c * c) for c in _split_rows(vectors)], axis=0)


def compute_varimax_rotation(x: np.ndarray) -> np.ndarray:
    """Return the rotation R that maximises the variance of the squares in each column of x R.

    The SVD iteration runs for as long as in R's stats::varimax. It can cycle or stall, so planar
    rotations then refine its result.
    """
    chunks = _split_rows(x)
    scatter = x.T @ x / np.sqrt(len(x))
    if len(chunks) > 1:
        weights = np.einsum("ij,ij->i", x, x) ** 2
        ordered = np.sort(weights)
        cutoff = ordered[np.searchsorted(ordered.cumsum(), (1 - DOMINANT_FRACTION) * ordered.sum())]
        if len(dominant_rows := np.flatnonzero(weights >= cutoff)) <= len(x) / 2:
            dominant = _split_rows(x[dominant_rows])
            start = _refine_rotation(dominant, scatter, _iterate_svd(dominant, scatter))
            return _refine_rotation(chunks, scatter, start)
    return _refine_rotation(chunks, scatter, _iterate_svd(chunks, scatter))


def _normalize_rows(vectors: np.ndarray) -> np.ndarray:
    norms = np.linalg.norm(vectors, axis=1, keepdims=True)
    return vectors / np.maximum(norms, 1e-12 * norms.max())


def _split_rows(x: np.ndarray) -> list[np.ndarray]:
    row_count = max(CHUNK_CELLS // x.shape[1], 200)
    return [x[start : start + row_count] for start in range(0, len(x), row_count)]


def _iterate_svd(chunks: list[np.ndarray], scatter: np.ndarray) -> np.ndarray:
    """Return the best iterate of the standard algorithm. `scatter` is x'x / sqrt(rows)."""
    rotation = np.eye(len(scatter))
    best_rotation = rotation
    best_criterion = -np.inf
    previous_sum = 0.0
    # Single precision is twice as fast, and `_refine_rotation` restores the last digits.
    chunks = [chunk.astype(np.float32) for chunk in chunks]
    for _ in range(MAX_ITERATIONS):
        cubes = 0
        rotation32 = rotation.astype(np.float32)
        for chunk in chunks:
            w = chunk @ rotation32
            cubes += chunk.T @ (w * w * w)
        rotated_scatter = scatter @ rotation
        gradient = cubes - rotated_scatter * np.einsum("ij,ij->j", rotation, rotated_scatter)
        if (criterion := np.vdot(rotation, gradient)) > best_criterion:
            best_rotation = rotation
            best_criterion = criterion
        left, values, right = np.linalg.svd(gradient)
        rotation = left @ right
        if values.sum() < previous_sum * (1 + MIN_RELATIVE_GAIN) or not values.any():
            break
        previous_sum = values.sum()
    return best_rotation


def _refine_rotation(
    chunks: list[np.ndarray], scatter: np.ndarray, rotation: np.ndarray
) -> np.ndarray:
    """Maximise the criterion by planar rotations, starting from `rotation`."""
    criterion, angles, gains = _compute_planar_angles(chunks, scatter, rotation)
    identity = np.eye(len(rotation))
    for _ in range(MAX_ITERATIONS):
        angles = np.where(gains > 1e-14 * abs(criterion), angles, 0)
        # Rotating all planes at once is fast and usually gains; the best plane alone always gains.
        for step in (angles, angles / 2, np.where(gains == gains.max(), angles, 0)):
            skew = np.tan((step.T - step) / 2)
            candidate = rotation @ np.linalg.solve(identity - skew, identity + skew)
            if abs(angles).max() < ANGLE_TOLERANCE:
                return candidate
            evaluation = _compute_planar_angles(chunks, scatter, candidate)
            if evaluation[0] > criterion:
                break
        else:
            break
        rotation = candidate
        criterion, angles, gains = evaluation
    return rotation


def _compute_planar_angles(
    chunks: list[np.ndarray], scatter: np.ndarray, rotation: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray]:
    """Return the criterion at `rotation`, and each column pair's optimal angle and its gain."""
    cubes = 0
    squares = 0
    for chunk in chunks:
        w = chunk @ rotation
        squared = w * w
        cubes += (squared * w).T @ w
        squares += squared.T @ squared
    scatter = rotation.T @ scatter @ rotation
    fourth = np.diagonal(squares)
    second = scatter.diagonal()
    difference = second[:, None] - second
    sine = 4 * (cubes - np.transpose(cubes)) - 4 * difference * scatter
    cosine = fourth[:, None] + fourth - 6 * squares - difference**2 + 4 * scatter**2
    angles = np.arctan2(sine, cosine) / 4
    gains = (np.hypot(sine, cosine) - cosine) / 4
    return fourth.sum() - second @ second, np.triu(angles, 1), np.triu(gains, 1)
