"""Residuals of a fit: for the sign-flip test, the variance partition and held-out errors."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..._utils.parallel import ParallelMap
from .. import linalg
from ..observed import Matrix, predict_entries, replace_data
from .initialization import compute_row_weights
from .likelihood import build_lookup_tables, compute_expected_height
from .matrix import DataMatrix, Index, Linearization, RowBlock, Tile, WeightedCells, sum_by_row
from .projection import Posterior, ProjectedSamples


@dataclass(eq=False, kw_only=True)
class _Block:
    rows: Index
    terms: list[WeightedCells]
    loadings: np.ndarray  # rows x axes
    row_weights: np.ndarray


class Residuals:
    """The weighted residuals of `matrix`, at first without any axis.

    The fit is ``offsets + coefficients @ z``. The first `rank` rows of z are the axes.
    """

    def __init__(
        self,
        matrix: DataMatrix,
        coefficients: np.ndarray,
        z: np.ndarray,
        offsets: np.ndarray,
        noise: float,
        rank: int,
    ) -> None:
        dtype = matrix.dtype
        linearization = Linearization(matrix, z, offsets, noise)
        row_weights = compute_row_weights(matrix).astype(dtype)
        self._z = z[:rank].astype(dtype)
        design = np.vstack((z[rank:], offsets)).astype(dtype)
        self._blocks = []
        for block in matrix.blocks:
            w = coefficients[block.rows].astype(dtype)
            terms = linearization.weigh_cells(block, coefficients)
            design_coefficients = np.column_stack((w[:, rank:], np.ones(len(w), dtype)))
            self._blocks.append(
                _Block(
                    rows=block.rows,
                    terms=[_subtract_fit(cells, design_coefficients, design) for cells in terms],
                    loadings=w[:, :rank],
                    row_weights=row_weights[block.rows],
                )
            )

    def compute_sample_squares(self) -> np.ndarray:
        squares = np.zeros(self._z.shape[1])
        for block in self._blocks:
            for cells in block.terms:
                values = cells.responses
                values = (
                    replace_data(values, values.data**2) if sparse.issparse(values) else values**2
                )
                squares[cells.samples] += values.T @ block.row_weights[cells.rows]
        return squares

    def compute_axis_squares(self, directions: np.ndarray) -> np.ndarray:
        """Return, for each axis, the squared length along its column of `directions`.

        The earlier axes are subtracted first.
        """
        rank = directions.shape[1]
        directions = directions.astype(self._z.dtype, order="C")
        earlier, later = np.triu_indices(rank, 1)
        factors = np.ascontiguousarray(self._z.T[:, earlier] * directions[:, later])
        squares = np.zeros(rank)
        for block in self._blocks:
            sums, projections = sum_by_row(block.terms, len(block.loadings), factors, directions)
            earlier_parts = block.loadings[:, earlier] * sums
            squares += block.row_weights @ (projections - earlier_parts @ np.eye(rank)[later]) ** 2
        return squares

    def flip_signs(self, row_keys: np.ndarray, sample_keys: np.ndarray) -> None:
        """Give each cell the sign of the product of its two odd uint32 keys, read as an int32."""
        for block in self._blocks:
            keys = row_keys[block.rows]
            block.terms = [_flip_signs(cells, keys, sample_keys) for cells in block.terms]

    def subtract_axis(self, axis: int) -> None:
        for block in self._blocks:
            w = block.loadings[:, [axis]]
            block.terms = [_subtract_fit(cells, w, self._z[[axis]]) for cells in block.terms]

    def multiply_gram(self, vectors: np.ndarray) -> np.ndarray:
        """Return ``X' diag(row weights) X vectors``."""
        image = np.zeros(vectors.shape)
        vectors = vectors.astype(self._z.dtype, order="C")
        for block in self._blocks:
            products = np.zeros((len(block.loadings), vectors.shape[1]), vectors.dtype)
            for cells in block.terms:
                products[cells.rows] += cells.responses @ vectors[cells.samples]
            products *= block.row_weights[:, None]
            for cells in block.terms:
                image[cells.samples] += cells.responses.T @ products[cells.rows]
        return image


def _subtract_fit(cells: WeightedCells, w: np.ndarray, z: np.ndarray) -> WeightedCells:
    """Return `cells` with the weighted fit ``w @ z`` subtracted from the responses."""
    w = w[cells.rows]
    z = z[:, cells.samples]
    if sparse.issparse(cells.weights):
        fitted = predict_entries(cells.weights, w, z, np.zeros(z.shape[1], z.dtype))
        responses = replace_data(cells.weights, cells.responses.data - cells.weights.data * fitted)
    else:
        responses = w @ z if len(z) > 1 else w * z  # BLAS is slow for an outer product
        responses *= cells.weights
        np.subtract(cells.responses, responses, out=responses)
    return WeightedCells(**vars(cells) | {"responses": responses})


def _flip_signs(
    cells: WeightedCells, row_keys: np.ndarray, sample_keys: np.ndarray
) -> WeightedCells:
    row_keys = row_keys[cells.rows]
    sample_keys = sample_keys[cells.samples]
    weights = cells.weights
    if sparse.issparse(weights):
        keys = row_keys.repeat(np.diff(weights.indptr)) * sample_keys[weights.indices]
    else:
        keys = np.multiply.outer(row_keys, sample_keys)
    signs = ((keys.view(np.int32) >> 31) | 1).astype(weights.dtype)

    def flip(values: Matrix) -> Matrix:
        return (
            replace_data(values, values.data * signs) if sparse.issparse(values) else values * signs
        )

    return WeightedCells(
        rows=cells.rows,
        samples=cells.samples,
        weights=flip(weights),
        responses=flip(cells.responses),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class VariancePartition:
    """Weighted sums of squares, about each row's own mean."""

    totals: np.ndarray  # per row
    fitted: np.ndarray  # per column of z, and pair of columns: cross-products of the fitted parts
    residual: np.ndarray  # per row


def partition_variance(
    matrix: DataMatrix,
    coefficients: np.ndarray,
    z: np.ndarray,
    offsets: np.ndarray,
    noise: float,
    rank: int,
    parallel_map: ParallelMap = map,
) -> VariancePartition:
    """Partition the variance for the fit ``offsets + coefficients @ z``, where z[rank] is 1."""
    # The offsets are one more column, whose coefficient is 1.
    extended = np.vstack((z, offsets))
    factors = [
        f.T.astype(matrix.dtype, order="C")
        for f in (linalg.pack_outer_products(extended), extended)
    ]
    linearization = Linearization(matrix, z, offsets, noise)
    entry_squares = matrix.observed.feature_squares
    totals = np.zeros(len(coefficients))
    residual = np.zeros(len(coefficients))

    def partition_block(block: RowBlock) -> np.ndarray:
        terms = linearization.weigh_cells(block, coefficients)
        weight_sums, response_sums = sum_by_row(terms, block.row_count, *factors)
        squares = (
            np.zeros(block.row_count) if block.entries is None else entry_squares[block.rows].copy()
        )
        for cells in terms[block.entries is not None :]:
            working_responses = cells.responses / np.maximum(cells.weights, np.float32(1e-30))
            squares[cells.rows] += np.einsum("jn,jn->j", cells.responses, working_responses)
        gram = linalg.unpack_symmetric(weight_sums.T.astype(float, order="C"), len(extended))
        cross = response_sums.T.astype(float, order="C")
        w = np.ones_like(cross)
        w[:-1] = coefficients[block.rows].T
        residual[block.rows] = squares + linalg.sum_products(
            w, linalg.multiply_vectors(gram, w) - 2 * cross
        )
        counts = np.maximum(gram[rank, rank], 1)
        sums = cross[rank] - gram[rank, -1]
        totals[block.rows] = squares + gram[-1, -1] - 2 * cross[-1] - sums**2 / counts
        fitted_sums = w * gram[rank]
        gram *= w
        return np.einsum("ijm,im->ij", gram, w) - (fitted_sums / counts) @ fitted_sums.T

    fitted = np.sum(list(parallel_map(partition_block, matrix.blocks)), axis=0)
    return VariancePartition(
        totals=np.maximum(totals, 0), fitted=fitted[:-1, :-1], residual=np.maximum(residual, 0)
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class ScoredCells:
    """The cells of held-out samples on which a fit's squared errors are measured.

    With censored zeros, a cell's height above the limit, which is 0 for a zero, is compared with
    its expected height. An axis then gains by predicting presence as well as abundance.
    """

    entries: sparse.csr_array  # rows x samples, on the scale of `matrix`
    matrix: DataMatrix  # for its zeros; masked ones are not scored

    def count_cells(self) -> np.ndarray:
        """Return the count for each sample."""
        counts = np.bincount(self.entries.indices, minlength=self.entries.shape[1]).astype(float)
        for block in self.matrix.blocks:
            for tile in block.tiles:
                shape = (len(range(block.row_count)[tile.rows]), len(counts[tile.samples]))
                cells = np.ones(shape) if tile.mask is None else tile.mask.astype(float)
                _add_zeros(counts, tile, cells)
        return counts

    def compute_squared_errors(
        self, posterior: Posterior, index: int, projected: ProjectedSamples
    ) -> np.ndarray:
        """Return each sample's sum, under the matrix of `posterior` at `index`."""
        means = posterior.get_means(index)
        z = projected.z[:, 0]
        offsets = projected.offsets[index]
        predicted = predict_entries(self.entries, means, z, offsets)
        squares = np.zeros(len(offsets))
        if (zeros := self.matrix.zeros) is not None and posterior.noise is not None:
            noise = posterior.noise[index]
            predicted = np.sqrt(noise) * compute_expected_height(predicted / np.sqrt(noise))
            table = noise * build_lookup_tables(zeros.dropout_rate).squared_errors
            linearization = Linearization(self.matrix, z, offsets, noise)
            for block in zeros.blocks:
                for tile, indices in linearization.index_tiles(block, means):
                    _add_zeros(squares, tile, table.take(indices, mode="clip"))
        errors = self.entries.data - predicted
        return squares + np.bincount(self.entries.indices, errors**2, len(offsets))


def _add_zeros(sample_sums: np.ndarray, tile: Tile, cells: np.ndarray) -> None:
    cells.ravel()[tile.entry_positions] = 0
    sample_sums[tile.samples] += tile.stride * (np.ones(len(cells)) @ cells)
