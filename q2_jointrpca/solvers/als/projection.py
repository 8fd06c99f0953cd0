"""The samples' regressions: half of each iteration, and all of a projection."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._utils.parallel import ParallelMap
from .. import linalg
from .matrix import DataMatrix, Linearization, RowBlock, WeightedCells

# Newton's method needs about ten steps from any start; this only guards against a cycle.
MAX_PROJECTION_STEPS = 100
# A step of this length leaves an error of about a tenth of it.
EXACT_TOLERANCE = 1e-5
# Enough for scores that are only compared with others, or that only give a prediction error.
COARSE_TOLERANCE = 0.05


@dataclass(frozen=True, eq=False, kw_only=True)
class Posterior:
    """The posterior of the features' coefficients in each matrix."""

    moments: tuple[np.ndarray, ...]  # rows x (packed E[w w'], then E[w])
    precisions: np.ndarray  # per matrix: its weight over its noise variance
    width: int  # p
    noise: np.ndarray | None = None  # per matrix; only censored zeros need it

    @classmethod
    def from_coefficients(
        cls, coefficients: Sequence[np.ndarray], precisions: np.ndarray
    ) -> "Posterior":
        """Build a posterior without uncertainty."""
        moments = (np.hstack((linalg.pack_outer_products(w.T).T, w)) for w in coefficients)
        return cls(moments=tuple(moments), precisions=precisions, width=coefficients[0].shape[1])

    def compute_relative_precisions(self, matrices: Sequence[DataMatrix]) -> np.ndarray:
        """Return `precisions`, scaled to a mean of 1 over all cells."""
        counts = np.array([matrix.effective_counts.sum() for matrix in matrices])
        return self.precisions * counts.sum() / (self.precisions @ counts)

    def compute_loading_weights(self, matrices: Sequence[DataMatrix]) -> list[np.ndarray]:
        """Return each row's weight in the principal axes, including that of its matrix."""
        precisions = self.compute_relative_precisions(matrices)
        return [m.loading_weights * np.sqrt(p) for m, p in zip(matrices, precisions, strict=True)]

    def compute_weighted_loadings(
        self, matrices: Sequence[DataMatrix], rank: int
    ) -> list[np.ndarray]:
        """Return rows x `rank` per matrix. Their product with the scores defines the axes."""
        return [
            matrices[k].center_coefficients(self.get_means(k)[:, :rank]) * weights[:, None]
            for k, weights in enumerate(self.compute_loading_weights(matrices))
        ]

    def round_to_working_precision(self, matrices: Sequence[DataMatrix]) -> "Posterior":
        """Return the moments in the precision of a projection, which halves a large model."""
        pairs = zip(self.moments, matrices, strict=True)
        return replace(self, moments=tuple(moments.astype(m.dtype) for moments, m in pairs))

    def get_means(self, index: int) -> np.ndarray:
        return self.moments[index][:, -self.width :]

    def compute_covariances(self, index: int, size: int) -> np.ndarray:
        """Return size x size x rows, for the first `size` coefficients."""
        means = self.get_means(index).T[:size]
        return linalg.unpack_symmetric(self.moments[index].T, size) - means[:, None] * means


def build_row_factors(moments: np.ndarray, dtype: type) -> np.ndarray:
    """Return `moments` with a column of ones, as `sum_by_sample` takes them."""
    factors = np.ones((len(moments), moments.shape[1] + 1), dtype)
    factors[:, :-1] = moments
    return factors


def sum_by_sample(
    terms: Iterable[WeightedCells], row_factors: np.ndarray, sample_count: int, width: int
) -> np.ndarray:
    """Return each sample's sums of weight x (packed w w', w, 1), then of response x (w, 1)."""
    column_count = row_factors.shape[1]
    sums = np.zeros((sample_count, column_count + width + 1), row_factors.dtype)
    for cells in terms:
        factors = row_factors[cells.rows]
        sums[cells.samples, :column_count] += cells.weights.T @ factors
        sums[cells.samples, column_count:] += cells.responses.T @ factors[:, -width - 1 :]
    return sums


class SampleEquations:
    """Each sample's normal equations in each matrix, with its offset eliminated.

    `sums` is matrices x samples x the columns of `sum_by_sample`. The last two axes of every
    attribute are matrices x samples.
    """

    def __init__(self, sums: np.ndarray, matrices: Sequence[DataMatrix], width: int) -> None:
        columns = np.ascontiguousarray(sums.transpose(2, 0, 1))
        coefficient_sums = columns[-2 * width - 2 : -width - 2]
        self.weight_sums = columns[-width - 2]
        self.response_products = columns[-width - 1 : -1]
        self.response_sums = columns[-1]
        is_compositional = np.array([[matrix.is_compositional] for matrix in matrices])
        self.has_offset = is_compositional & (self.weight_sums > 0)
        inverse_weights = self.has_offset / np.maximum(self.weight_sums, 1)
        self.base_offsets = np.where(
            self.has_offset,
            self.response_sums * inverse_weights,
            [matrix.fixed_offsets for matrix in matrices],
        )
        self.mean_coefficients = coefficient_sums * inverse_weights
        self.normal_matrices = linalg.unpack_symmetric(columns, width)
        self.normal_matrices -= coefficient_sums[:, None] * self.mean_coefficients
        self.right_sides = self.response_products - coefficient_sums * self.base_offsets

    def solve_scores(
        self, precisions: np.ndarray, design_matrix: np.ndarray, groups: np.ndarray | None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the scores' posterior means and covariances, under a standard normal prior.

        Samples with the same code in `groups` share their scores. Several rows of `precisions`
        give several results, on the axis before the samples'.
        """
        rank = len(self.right_sides) - len(design_matrix)
        pooled = precisions @ self.normal_matrices[:rank]
        normal = pooled[:, :rank]
        right = precisions @ self.right_sides[:rank] - linalg.multiply_vectors(
            pooled[:, rank:], design_matrix
        )
        if groups is not None:
            normal = _sum_within_groups(normal, groups)
            right = _sum_within_groups(right, groups)
        for axis in range(rank):
            normal[axis, axis] += 1
        linalg.invert_in_place(normal)
        return linalg.multiply_vectors(normal, right), normal

    def compute_offsets(self, z: np.ndarray) -> np.ndarray:
        """Return matrices x samples. `z` is p x samples, or p x matrices x samples."""
        return self.base_offsets - linalg.sum_products(self.mean_coefficients, z)


@dataclass(frozen=True, eq=False, kw_only=True)
class ProjectedSamples:
    z: np.ndarray  # p x projections x samples
    offsets: np.ndarray  # matrices x samples


class Projector:
    """Solves for samples' scores while the features' `posterior` is held fixed."""

    def __init__(
        self,
        posterior: Posterior,
        matrices: Sequence[DataMatrix],
        design_matrix: np.ndarray,
        groups: np.ndarray | None,
        parallel_map: ParallelMap = map,
    ) -> None:
        self._posterior = posterior
        self._matrices = matrices
        self._design_matrix = design_matrix
        self._groups = groups
        self._parallel_map = parallel_map
        self._row_factors = [
            build_row_factors(moments, matrix.dtype)
            for moments, matrix in zip(posterior.moments, matrices, strict=True)
        ]

    def project(
        self,
        tolerance: float,
        start: ProjectedSamples | None = None,
        labels: np.ndarray | None = None,
    ) -> ProjectedSamples:
        """Take Newton steps from `start` until each sample's is shorter than `tolerance`.

        Matrices with the same value in `labels` give one projection; by default, all of them do.
        `start` is a single projection. Without it, the first step ignores the zeros.
        """
        matrix_count = len(self._matrices)
        labels = np.zeros(matrix_count, dtype=int) if labels is None else labels
        selected = labels == np.arange(labels.max() + 1)[:, None]
        precisions = selected * self._posterior.precisions
        design = np.repeat(self._design_matrix[:, None], len(precisions), axis=1)
        has_zeros = np.array([matrix.zeros is not None for matrix in self._matrices])
        start_z = None if start is None else start.z[:, 0]
        sums = np.array([self._sum_cells(k, start_z, start) for k in range(matrix_count)])
        previous = start
        is_converged = np.zeros(self._design_matrix.shape[1], dtype=bool)
        for _ in range(MAX_PROJECTION_STEPS):
            equations = SampleEquations(sums, self._matrices, self._posterior.width)
            scores, _ = equations.solve_scores(precisions, self._design_matrix, self._groups)
            z = np.concatenate((scores, design))
            current = ProjectedSamples(z=z, offsets=equations.compute_offsets(z[:, labels]))
            if not has_zeros.any():
                break
            if previous is not None:
                # A converged sample stays fixed, so that its batch does not affect its result.
                current.z[..., is_converged] = previous.z[..., is_converged]
                current.offsets[:, is_converged] = previous.offsets[:, is_converged]
                offset_steps = abs(current.offsets - previous.offsets)[has_zeros].max(axis=0)
                steps = np.maximum(abs(z - previous.z).max(axis=(0, 1)), offset_steps)
                is_converged = steps < tolerance
                if self._groups is not None:
                    is_converged = _sum_within_groups(~is_converged, self._groups) == 0
                if is_converged.all():
                    break
            previous = current
            for k in np.flatnonzero(has_zeros).tolist():
                sums[k] = self._sum_cells(k, z[:, labels[k]], current)
        return current

    def _sum_cells(
        self, index: int, z: np.ndarray | None, point: ProjectedSamples | None
    ) -> np.ndarray:
        """Return `sum_by_sample` for one matrix; only of its entries if `point` is None."""
        matrix = self._matrices[index]
        posterior = self._posterior
        linearization = None
        if z is not None and point is not None and posterior.noise is not None:
            linearization = Linearization(matrix, z, point.offsets[index], posterior.noise[index])

        def sum_block(block: RowBlock) -> np.ndarray:
            terms = [block.entries] if block.entries else []
            if linearization is not None:
                terms = linearization.weigh_cells(block, posterior.get_means(index))
            factors = self._row_factors[index][block.rows]
            return sum_by_sample(terms, factors, matrix.observed.n_samples, posterior.width)

        blocks = matrix.entry_blocks if linearization is None else matrix.blocks
        # Summed in a fixed order, so that the result does not depend on the thread count.
        sums = sum(self._parallel_map(sum_block, blocks), np.zeros(1))
        if matrix.is_compositional:
            # Without an entry, a sample's offset has no lower bound, and its zeros say nothing.
            sums[matrix.observed.totals[0] == 0] = 0
        return sums


def _sum_within_groups(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    rows = values.reshape(-1, len(groups))
    return np.array([np.bincount(groups, row)[groups] for row in rows]).reshape(values.shape)
