"""The fit at rank 0, and the principal components of its residuals, from which a fit starts."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import ndtr

from ..._utils.parallel import ParallelMap
from ..linalg import approximate_eigenpairs
from ..observed import Block, Observed, replace_data
from .likelihood import compute_expected_height
from .matrix import DataMatrix, Zeros

# The model weighs a feature's entries by about 1 / (its count + this), and so does the SVD.
HALF_WEIGHT_COUNT = 30
# Expected heights are smooth in a feature's mean, and are interpolated between this many means.
GRID_SIZE = 24
# The iterations that follow refine the result.
MATCHING_ROUNDS = 4
# Bounds the scaling of a sample with very few entries, as a fraction of the mean count.
MIN_RELATIVE_COUNT = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class CenteredMatrix:
    """A matrix less its fit at rank 0: ``observed - row_factors @ sample_factors``."""

    observed: Observed
    row_factors: np.ndarray
    sample_factors: np.ndarray
    row_weights: np.ndarray
    variance: float  # per degree of freedom
    means: np.ndarray  # per row
    offsets: np.ndarray  # per sample

    def multiply(self, vectors: np.ndarray) -> np.ndarray:
        """Return the product with `vectors`, which are samples x columns."""
        low_rank_part = self.row_factors @ (self.sample_factors @ vectors)
        return self.observed.multiply_values(vectors) - low_rank_part

    def multiply_transposed(self, vectors: np.ndarray) -> np.ndarray:
        """Return the transpose's product with `vectors`, which are rows x columns."""
        low_rank_part = self.sample_factors.T @ (self.row_factors.T @ vectors)
        return self.observed.multiply_values_transposed(vectors) - low_rank_part

    def multiply_gram(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``X' diag(row_weights) X vectors``."""
        return self.multiply_transposed(self.row_weights[:, None] * self.multiply(vectors))

    def compute_sample_squares(self) -> np.ndarray:
        """Return each sample's sum of squares."""
        values = (block.values for block in self.observed.blocks)
        squares = sum(
            (v * v if isinstance(v, np.ndarray) else replace_data(v, v.data**2)).sum(axis=0)
            for v in values
        )
        cross_products = self.observed.multiply_values_transposed(self.row_factors).T
        fitted_products = self.row_factors.T @ self.row_factors @ self.sample_factors
        return squares + (self.sample_factors * (fitted_products - 2 * cross_products)).sum(axis=0)


def compute_row_weights(matrix: DataMatrix) -> np.ndarray:
    return 1 / (matrix.effective_counts + HALF_WEIGHT_COUNT)


def center_matrix(matrix: DataMatrix) -> CenteredMatrix:
    """Remove the feature means and sample offsets from `matrix`."""
    if matrix.zeros is not None:
        return _match_moments(matrix, matrix.zeros)
    observed = matrix.observed
    sample_counts, sample_sums, sample_squares = observed.totals
    counts = observed.feature_counts
    squares = sample_squares.sum()
    means = observed.feature_sums / np.maximum(counts, 1)
    residual_sums = sample_sums - observed.multiply_mask_transposed(means)
    offsets = np.zeros(observed.n_samples)
    if matrix.is_compositional:
        offsets = residual_sums / np.maximum(sample_counts, 1)
    freedom = counts.sum() - np.count_nonzero(counts) - np.count_nonzero(offsets)
    variance = (squares - counts @ means**2 - offsets @ residual_sums) / max(freedom, 1)
    blocks = [_center_block(block, means[block.features], offsets) for block in observed.blocks]
    return CenteredMatrix(
        observed=replace(observed, blocks=blocks),
        row_factors=np.zeros((len(means), 0)),
        sample_factors=np.zeros((0, len(offsets))),
        row_weights=compute_row_weights(matrix),
        # The lower bounds keep the fit of a constant table finite.
        variance=max(variance, 1e-6 * squares / max(counts.sum(), 1), 1e-24),
        means=means,
        offsets=offsets,
    )


def compute_principal_scores(
    matrices: Sequence[CenteredMatrix],
    weights: np.ndarray,
    design_matrix: np.ndarray,
    rank: int,
    parallel_map: ParallelMap = map,
    sample_scales: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Return squared singular values and orthonormal scores, orthogonal to `design_matrix`.

    Each sample is multiplied by its value in `sample_scales`, before and after the decomposition.
    """
    basis = np.linalg.qr(design_matrix.T)[0]
    scales = 1 if sample_scales is None else sample_scales[:, None]

    def residualize(vectors: np.ndarray) -> np.ndarray:
        return vectors - basis @ (basis.T @ vectors)

    def multiply_gram(vectors: np.ndarray) -> np.ndarray:
        vectors = residualize(vectors * scales)
        images = parallel_map(lambda matrix: matrix.multiply_gram(vectors), matrices)
        return residualize(sum(map(np.multiply, weights, images))) * scales

    squares, vectors = approximate_eigenpairs(multiply_gram, len(basis), rank)
    return squares, np.linalg.qr(residualize(vectors * scales))[0]


def _center_block(block: Block, means: np.ndarray, offsets: np.ndarray) -> Block:
    values = block.values
    if isinstance(values, np.ndarray):
        return replace(block, values=(values - means[:, None] - offsets) * block.mask)
    if sparse.issparse(values):
        fitted = np.repeat(means, block.counts) + offsets.take(values.indices)
        return replace(block, values=replace_data(values, values.data - fitted))
    return block  # a presence pattern holds regression residuals, which are centred


def _match_moments(matrix: DataMatrix, zeros: Zeros) -> CenteredMatrix:
    """Match the first two moments of the heights, in which a zero counts as 0.

    A cell's expected height depends only on its row's mean plus its sample's offset, so no zero
    is read, and the expected heights of all cells have rank GRID_SIZE.
    """
    observed = matrix.observed
    counts, sample_heights, sample_squares = observed.totals
    is_measured = counts > 0
    # The fraction of the measured samples in which each feature could have been detected.
    exposures = (observed.feature_counts + zeros.counts) * (1 - zeros.dropout_rate)
    exposures = exposures / is_measured.sum()
    log_targets = np.log(np.maximum(observed.feature_sums, 1e-9) / np.maximum(exposures, 1e-9))

    offsets = np.zeros(len(counts)) if matrix.is_compositional else matrix.fixed_offsets
    deviation = np.sqrt(sample_squares.sum() / counts.sum()) / 2
    for matching_round in range(1, MATCHING_ROUNDS + 1):
        max_mean = np.exp(log_targets.max()) / is_measured.sum() - offsets[is_measured].mean()
        grid = np.linspace(-4 * deviation - offsets[is_measured].max(), max_mean, GRID_SIZE)
        x = (grid[:, None] + offsets) / deviation
        heights = deviation * compute_expected_height(x) * is_measured
        positions = np.interp(log_targets, np.log(heights.sum(axis=1)), np.arange(GRID_SIZE))
        lower = np.minimum(positions.astype(int), GRID_SIZE - 2)
        upper_exposures = exposures * (positions - lower)
        lower_exposures = exposures - upper_exposures
        if matching_round == MATCHING_ROUNDS:
            break
        grid_counts = np.bincount(lower, lower_exposures, GRID_SIZE)
        grid_counts += np.bincount(lower + 1, upper_exposures, GRID_SIZE)
        detected = ndtr(x) * is_measured
        expected_squares = grid_counts @ (heights * x * deviation + deviation**2 * detected)
        explained = grid_counts @ (heights**2).sum(axis=1)
        variance_ratio = (sample_squares.sum() - explained) / (expected_squares.sum() - explained)
        if matrix.is_compositional:
            expected = np.maximum(grid_counts @ heights, 1e-9)
            step = np.log(np.maximum(sample_heights, 1e-9) / expected) * expected
            offsets = offsets + step / np.maximum(grid_counts @ detected, 1e-9)
        deviation *= np.clip(variance_ratio, 1 / 4, 4) ** 0.5

    means = np.interp(positions, np.arange(GRID_SIZE), grid)
    shift = means.mean() if matrix.is_compositional else 0
    row_factors = np.zeros((len(means), GRID_SIZE))
    row_factors[np.arange(len(means)), lower] = lower_exposures
    row_factors[np.arange(len(means)), lower + 1] = upper_exposures
    return CenteredMatrix(
        observed=observed,
        row_factors=row_factors,
        sample_factors=heights,
        row_weights=compute_row_weights(matrix),
        variance=deviation**2,
        means=means - shift,
        offsets=np.where(is_measured, offsets + shift, 0),
    )
