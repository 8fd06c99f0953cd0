"""The SVD of a sparse table that is normalised for depth and degree, and implicitly centred."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .linalg import compute_leading_eigenpairs
from .observed import compute_sample_minima, replace_data, sort_by_prevalence

# The error of a singular value is about the square of this.
SVD_TOLERANCE = 1e-6
# Samples below the common depth keep some bias, and those above it lose detail in rare features.
DEPTH_QUANTILE = 0.02
# Of the median depth. It keeps blanks and failed samples from setting the common depth.
MIN_DEPTH_FRACTION = 0.1
CHUNK_ENTRIES = 2**14  # a chunk and its intermediate results stay in cache


@dataclass(frozen=True, kw_only=True)
class CountTransform:
    function: Callable[[np.ndarray], np.ndarray]
    second_derivative: Callable[[np.ndarray], np.ndarray | float]


# Each maps 0 to 0, so the table stays sparse.
TRANSFORMS = {
    "sqrt": CountTransform(function=np.sqrt, second_derivative=lambda x: -0.25 / (x * np.sqrt(x))),
    "log1p": CountTransform(function=np.log1p, second_derivative=lambda x: -1 / (1 + x) ** 2),
    "presence": CountTransform(function=np.sign, second_derivative=lambda x: 0.0),
    "none": CountTransform(function=np.asarray, second_derivative=lambda x: 0.0),
}


def transform_at_common_depth(
    table: sparse.csr_array, transform: CountTransform, depth: float | None = None
) -> tuple[sparse.csr_array, float]:
    """Return each count's expected `transform` after rarefying to `depth`, and that depth.

    Proportions are not enough: a shallow sample misses rare features, so the root of its
    proportions is too low on average, and that bias would be a factor. A sample's minimum counts
    as one read, so counts and proportions give the same result.
    """
    read_sizes = compute_sample_minima(table, table.data)
    depths = np.ones(table.shape[0]) @ table / read_sizes
    if depth is None:
        low, median = np.quantile(depths, (DEPTH_QUANTILE, 0.5))
        depth = float(max(low, MIN_DEPTH_FRACTION * median))
    fractions = depth / depths
    expected = np.empty(table.nnz)
    for start in range(0, table.nnz, CHUNK_ENTRIES):
        chunk = slice(start, start + CHUNK_ENTRIES)
        samples = table.indices[chunk].astype(np.intp)
        counts = table.data[chunk] / read_sizes[samples]
        expected[chunk] = _compute_expected_transform(counts, fractions[samples], transform)
    return replace_data(table, expected), depth


@dataclass(frozen=True, eq=False, kw_only=True)
class Scaling:
    """L = (A - M) / (s t'), where M_ij = a_i + b_j - g, or 0 without centring."""

    row_means: np.ndarray | None  # a
    row_scales: np.ndarray  # s
    tau_row: float | None  # None without degree normalisation
    tau_col: float | None

    @classmethod
    def from_table(
        cls,
        table: sparse.csr_array,
        center: bool,
        normalize: bool,
        tau_row: float | None = None,
        tau_col: float | None = None,
    ) -> "Scaling":
        n, d = table.shape
        row_means = table @ np.ones(d) / d if center else None
        if not normalize:
            return cls(row_means=row_means, row_scales=np.ones(n), tau_row=None, tau_col=None)
        degrees = _take_absolute(table) @ np.ones(d)
        if row_means is not None:
            degrees += _sum_absolute_pairs(row_means - row_means.mean(), np.ones(n) @ table / n)
        tau_row = degrees.mean() if tau_row is None else tau_row
        tau_col = degrees.sum() / d if tau_col is None else tau_col
        return cls(
            row_means=row_means,
            row_scales=_compute_scales(degrees + tau_row),
            tau_row=float(tau_row),
            tau_col=float(tau_col),
        )

    def compute_column_scales(self, table: sparse.csr_array) -> np.ndarray:
        """Return t for the samples of `table`, which may be new."""
        n, d = table.shape
        if self.tau_col is None:
            return np.ones(d)
        degrees = np.ones(n) @ _take_absolute(table)
        if self.row_means is not None:
            column_means = np.ones(n) @ table / n
            degrees += _sum_absolute_pairs(column_means, self.row_means - self.row_means.mean())
        return _compute_scales(degrees + self.tau_col)

    def compute_residual_norms(self, table: sparse.csr_array) -> np.ndarray:
        """Return each sample's norm in A / (s t), orthogonal to the mean profile of `table`."""
        weights = self.row_scales**-2
        means = table @ np.ones(table.shape[1])
        projections = (means * weights) @ table / (np.sqrt(means**2 @ weights) + 1e-300)
        squares = weights @ replace_data(table, table.data**2) - projections**2
        return np.sqrt(np.maximum(squares, 0)) / self.compute_column_scales(table)

    def project_unscaled(self, table: sparse.csr_array, vectors: np.ndarray) -> np.ndarray:
        """Return ``diag(t) L' vectors``, where `vectors` has a row per feature."""
        weights = vectors / self.row_scales[:, None]
        if self.row_means is None:
            return table.T @ weights
        weights -= weights.mean(axis=0)
        return table.T @ weights - self.row_means @ weights


def compute_truncated_svd(
    table: sparse.csr_array,
    scaling: Scaling,
    rank: int,
    tolerance: float = SVD_TOLERANCE,
    column_scales: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return U, D and V of L, from the Gram operator of its shorter side."""
    row_scales = scaling.row_scales
    center = scaling.row_means is not None
    if column_scales is None:
        column_scales = scaling.compute_column_scales(table)
    if table.shape[0] >= table.shape[1]:
        return _compute_tall_svd(table, row_scales, column_scales, center, rank, tolerance)
    table = table.T.tocsr()
    v, values, u = _compute_tall_svd(table, column_scales, row_scales, center, rank, tolerance)
    return u, values, v


def shuffle_within_rows(table: sparse.csr_array, rng: np.random.Generator) -> sparse.csr_array:
    """Move each row's values to random columns, independently of the other rows."""
    n, d = table.shape
    shifts = rng.integers(d, size=n).repeat(np.diff(table.indptr))
    columns = ((rng.permutation(d)[table.indices] + shifts) % d).astype(table.indices.dtype)
    return sparse.csr_array((table.data, columns, table.indptr), shape=table.shape)


def _compute_tall_svd(
    table: sparse.csr_array,
    row_scales: np.ndarray,
    column_scales: np.ndarray,
    center: bool,
    rank: int,
    tolerance: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    n, d = table.shape
    # A - M = (A - 1 b') C, where C centres a vector, so the long side is never centred.
    rows = sort_by_prevalence(np.diff(table.indptr), 0)
    weights = 1 / row_scales
    ordered = table[rows]
    ordered.data = ordered.data * weights[rows].repeat(np.diff(ordered.indptr))
    transposed = ordered.T
    means = np.ones(n) @ table / n if center else np.zeros(d)
    weighted_sums = transposed @ weights[rows]
    centered_sums = weighted_sums - (weights @ weights) * means

    def center_columns(x: np.ndarray) -> np.ndarray:
        return x - x.sum(axis=0) / d if center else x

    def multiply_gram(vectors: np.ndarray) -> np.ndarray:
        x = center_columns((vectors.T / column_scales).T)
        image = transposed @ (ordered @ x)
        if center:
            image -= np.multiply.outer(centered_sums, means @ x)
            image -= np.multiply.outer(means, weighted_sums @ x)
        return (center_columns(image).T / column_scales).T

    squares, v = compute_leading_eigenpairs(multiply_gram, d, rank, tolerance)
    values = np.sqrt(squares)
    x = center_columns(v / column_scales[:, None]) / np.where(values > 0, values, np.inf)
    u = table @ x
    if center:
        u -= means @ x
    u *= weights[:, None]
    return u, values, v


def _take_absolute(table: sparse.csr_array) -> sparse.csr_array:
    return table if table.data.min(initial=0) >= 0 else replace_data(table, abs(table.data))


def _sum_absolute_pairs(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Return, for each x_i, the sum of |x_i + y_j| over j, from prefix sums."""
    ordered = np.sort(y)
    prefix = np.concatenate(([0], ordered.cumsum()))
    negative_counts = np.searchsorted(ordered, -x)
    return (len(y) - 2 * negative_counts) * x + prefix[-1] - 2 * prefix[negative_counts]


def _compute_scales(degrees: np.ndarray) -> np.ndarray:
    return np.sqrt(np.where(degrees > 0, degrees, 1))


def _compute_expected_transform(
    counts: np.ndarray, fractions: np.ndarray, transform: CountTransform
) -> np.ndarray:
    """Return P(detected) times E[transform | detected] after thinning, to second order."""
    means = counts * fractions
    # A fraction above 1 is that of a shallow sample, which keeps every read and is scaled up.
    retention = np.minimum(fractions, 1 - 1e-15)
    probabilities = -np.expm1(counts * np.log1p(-retention))
    detected_means = means / probabilities
    variances = detected_means * (1 - retention + means - detected_means)
    curvatures = transform.second_derivative(detected_means)
    return probabilities * (transform.function(detected_means) + curvatures * variances / 2)
