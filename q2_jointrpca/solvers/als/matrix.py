"""The solver's input: matrices in row blocks, whose cells become weights and responses.

An entry has weight 1 and a missing cell weight 0. The weight of a censored zero depends on the
fit, so it is recomputed in each iteration, one tile at a time. No dense matrix is ever held whole.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

from ..observed import Matrix, Observed, get_max_block_entries, replace_data
from .likelihood import MIN_HEIGHT, POINTS_PER_UNIT, build_lookup_tables, compute_effective_counts

# A tile stays in cache, and is large enough to outweigh the fixed cost of its numpy calls.
TILE_CELLS = 2**17
# Each tile returns a row of sums per sample, which would cost more than a thinner tile's cells.
MIN_TILE_ROWS = 128
# With more rows, tiles use single precision, which doubles their speed and moves scores by 1e-6.
MAX_FLOAT64_ROWS = 500

Index = slice | np.ndarray


class Rectangle(NamedTuple):
    """Rows whose zeros are read in `samples` only. Each zero that is read counts `stride` times."""

    rows: np.ndarray
    samples: np.ndarray
    stride: int


@dataclass(frozen=True, eq=False, kw_only=True)
class WeightedCells:
    """Least-squares terms for some rows of a block. `responses` are multiplied by `weights`."""

    rows: slice
    samples: Index
    weights: Matrix
    responses: Matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class Tile:
    """A dense rectangle of cells, which are zeros unless they are entries or masked."""

    rows: slice  # within its block
    samples: Index
    stride: int
    entry_positions: np.ndarray  # flat
    entry_values: np.ndarray | None  # None if the block holds the entries
    mask: np.ndarray | None  # False for the zeros to ignore


@dataclass(frozen=True, eq=False, kw_only=True)
class RowBlock:
    """Rows whose regressions are solved together."""

    rows: Index
    row_count: int
    cell_count: int
    entries: WeightedCells | None = None  # None if the tiles hold the entries
    tiles: Sequence[Tile] = ()


@dataclass(frozen=True, eq=False, kw_only=True)
class Zeros:
    """The censored zeros of a matrix. Each lies below its sample's limit, or is a dropout."""

    blocks: list[RowBlock]
    limits: np.ndarray  # per sample
    counts: np.ndarray  # per row
    dropout_rate: float


@dataclass(frozen=True, eq=False, kw_only=True)
class DataMatrix:
    """One of the matrices that are factorised together: a table, or its presence pattern."""

    observed: Observed  # with `zeros`, the entries are heights above their sample's limit
    is_compositional: bool  # whether each sample has a free offset
    weight: float = 1.0  # of each cell in the samples' regressions
    noise_group: int = 0  # matrices of one group share a noise variance
    zeros: Zeros | None = None  # None if it has none, or if they are missing values

    @cached_property
    def effective_counts(self) -> np.ndarray:
        """Return each row's expected sum of weights."""
        counts = self.observed.feature_counts
        if self.zeros is None:
            return counts
        return compute_effective_counts(counts, self.zeros.counts, self.zeros.dropout_rate)

    @cached_property
    def loading_weights(self) -> np.ndarray:
        """Return each row's weight in the principal axes: the root of its fraction of cells.

        The count of cells is the geometric mean of the measured and the effective count. The
        first would rank the rarest features highest; the second recovers planted loadings worse.
        """
        counts = self.observed.feature_counts
        if self.zeros is not None:
            counts = np.sqrt((counts + self.zeros.counts) * self.effective_counts)
        return np.sqrt(counts / self.observed.n_samples)

    @cached_property
    def fixed_offsets(self) -> np.ndarray:
        """Return each sample's offset for the case that it is not free."""
        return np.zeros(self.observed.n_samples) if self.zeros is None else -self.zeros.limits

    @cached_property
    def entry_blocks(self) -> list[RowBlock]:
        """Return the entries without the zeros."""
        return [
            RowBlock(
                rows=block.features,
                row_count=len(block.counts),
                cell_count=block.cost,
                entries=_wrap_entries(block.mask, block.values),
            )
            for block in self.observed.blocks
        ]

    @property
    def blocks(self) -> list[RowBlock]:
        return self.entry_blocks if self.zeros is None else self.zeros.blocks

    @property
    def dtype(self) -> type[np.floating]:
        return np.float64 if self.zeros is None else _choose_dtype(len(self.zeros.counts))

    def shift_entries(self, entries: sparse.csr_array) -> sparse.csr_array:
        """Return `entries` on the scale of `observed`."""
        return entries if self.zeros is None else compute_heights(entries, self.zeros.limits)

    def center_coefficients(self, coefficients: np.ndarray) -> np.ndarray:
        """Subtract a composition's mean row, since only differences between rows are identified."""
        if not self.is_compositional:
            return coefficients
        counts = self.effective_counts
        return coefficients - counts @ coefficients / max(counts.sum(), 1)


class Linearization:
    """The least-squares terms of `matrix` at the fit ``offsets + coefficients @ z``."""

    def __init__(
        self, matrix: DataMatrix, z: np.ndarray, offsets: np.ndarray, noise: float
    ) -> None:
        if matrix.zeros is None:
            return
        deviation = np.sqrt(noise)
        tables = build_lookup_tables(matrix.zeros.dropout_rate)
        self._weights = tables.weights.astype(matrix.dtype)
        self._responses = (deviation * tables.responses).astype(matrix.dtype)
        # Scaled so that the product with (w, 1), rounded down, is a cell's index in the tables.
        sample_factors = np.vstack((z, offsets)) * (POINTS_PER_UNIT / deviation)
        sample_factors[-1] += 0.5 - MIN_HEIGHT * POINTS_PER_UNIT
        self._sample_factors = sample_factors.astype(matrix.dtype)

    def weigh_cells(self, block: RowBlock, coefficients: np.ndarray) -> list[WeightedCells]:
        """Return the terms of `block`. `coefficients` has a row for each row of the matrix."""
        terms = [] if block.entries is None else [block.entries]
        for tile, indices in self.index_tiles(block, coefficients):
            weights = self._weights.take(indices, mode="clip")
            responses = self._responses.take(indices, mode="clip")
            if tile.entry_values is None:
                for values in (weights, responses):
                    values *= tile.stride
                    values.ravel()[tile.entry_positions] = 0
            else:
                weights.ravel()[tile.entry_positions] = 1
                responses.ravel()[tile.entry_positions] = tile.entry_values
            terms.append(
                WeightedCells(
                    rows=tile.rows, samples=tile.samples, weights=weights, responses=responses
                )
            )
        return terms

    def index_tiles(
        self, block: RowBlock, coefficients: np.ndarray
    ) -> Iterator[tuple[Tile, np.ndarray]]:
        """Yield each tile with its cells' unclipped indices in the lookup tables."""
        if not block.tiles:
            return
        row_factors = np.ones((block.row_count, len(self._sample_factors)), self._weights.dtype)
        row_factors[:, :-1] = coefficients[block.rows]
        for tile in block.tiles:
            positions = row_factors[tile.rows] @ self._sample_factors[:, tile.samples]
            if tile.mask is not None:
                positions *= tile.mask
            # Only the conversion to int32 is vectorised, so two steps take half as long as one.
            yield tile, positions.astype(np.int32).astype(np.intp)


def sum_by_row(
    terms: Iterable[WeightedCells],
    row_count: int,
    weight_factors: np.ndarray,
    response_factors: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``weights @ weight_factors`` and ``responses @ response_factors``."""
    weight_sums = np.zeros((row_count, weight_factors.shape[1]), weight_factors.dtype)
    response_sums = np.zeros((row_count, response_factors.shape[1]), response_factors.dtype)
    for cells in terms:
        weight_sums[cells.rows] += cells.weights @ weight_factors[cells.samples]
        response_sums[cells.rows] += cells.responses @ response_factors[cells.samples]
    return weight_sums, response_sums


def compute_heights(entries: sparse.csr_array, limits: np.ndarray) -> sparse.csr_array:
    return replace_data(entries, entries.data - limits.take(entries.indices))


def build_blocks(
    heights: sparse.csr_array, blanks: sparse.csr_array | None, rectangles: Iterable[Rectangle]
) -> list[RowBlock]:
    """Cut a matrix with censored zeros into blocks. Rows outside `rectangles` are missing."""
    heights = replace_data(heights, heights.data.astype(_choose_dtype(heights.shape[0])))
    entry_counts = np.diff(heights.indptr)
    blocks: list[RowBlock] = []
    subsampled: list[Rectangle] = []
    entry_count = 0
    for rectangle in rectangles:
        if rectangle.stride == 1:
            blocks += _build_dense_blocks(heights, blanks, rectangle)
            continue
        subsampled.append(rectangle)
        entry_count += entry_counts[rectangle.rows].sum()
        if entry_count >= get_max_block_entries(heights.shape[1]) / 4:
            blocks.append(_build_subsampled_block(heights, blanks, subsampled))
            subsampled = []
            entry_count = 0
    if subsampled:
        blocks.append(_build_subsampled_block(heights, blanks, subsampled))
    return blocks


def _build_dense_blocks(
    heights: sparse.csr_array, blanks: sparse.csr_array | None, rectangle: Rectangle
) -> Iterator[RowBlock]:
    """Yield blocks of one tile each, which holds the entries too."""
    rows, samples, _ = rectangle
    entries = _take_rectangle(heights, rows, samples)
    positions = compute_flat_positions(entries)
    step = max(TILE_CELLS // len(samples), MIN_TILE_ROWS)
    for start in range(0, len(rows), step):
        tile_rows = rows[start : start + step]
        span = slice(entries.indptr[start], entries.indptr[start + len(tile_rows)])
        tile = Tile(
            rows=slice(None),
            samples=_compress_index(samples),
            stride=1,
            entry_positions=positions[span] - start * len(samples),
            entry_values=entries.data[span],
            mask=_build_mask(blanks, tile_rows, samples),
        )
        yield RowBlock(
            rows=_compress_index(tile_rows),
            row_count=len(tile_rows),
            cell_count=len(tile_rows) * len(samples),
            tiles=[tile],
        )


def _build_subsampled_block(
    heights: sparse.csr_array, blanks: sparse.csr_array | None, rectangles: Sequence[Rectangle]
) -> RowBlock:
    """Return a block with sparse entries for all samples, and a tile for each rectangle."""
    all_rows = np.concatenate([rectangle.rows for rectangle in rectangles])
    entries = heights[all_rows]
    tiles = []
    start = 0
    for rows, samples, stride in rectangles:
        span = slice(start, start + len(rows))
        start = span.stop
        tiles.append(
            Tile(
                rows=span,
                samples=samples,
                stride=stride,
                entry_positions=compute_flat_positions(entries[span][:, samples]),
                entry_values=None,
                mask=_build_mask(blanks, rows, samples),
            )
        )
    return RowBlock(
        rows=all_rows,
        row_count=len(all_rows),
        cell_count=sum(len(rows) * len(samples) for rows, samples, _ in rectangles),
        entries=_wrap_entries(replace_data(entries, np.ones_like(entries.data)), entries),
        tiles=tiles,
    )


def _wrap_entries(mask: Matrix, values: Matrix) -> WeightedCells:
    return WeightedCells(rows=slice(None), samples=slice(None), weights=mask, responses=values)


def _build_mask(
    blanks: sparse.csr_array | None, rows: np.ndarray, samples: np.ndarray
) -> np.ndarray | None:
    return None if blanks is None else _take_rectangle(blanks, rows, samples).toarray() == 0


def _take_rectangle(
    matrix: sparse.csr_array, rows: np.ndarray, samples: np.ndarray
) -> sparse.csr_array:
    matrix = matrix[rows] if len(rows) < matrix.shape[0] else matrix
    return matrix[:, samples] if len(samples) < matrix.shape[1] else matrix


def compute_flat_positions(entries: sparse.csr_array) -> np.ndarray:
    row_starts = np.arange(entries.shape[0]) * entries.shape[1]
    return row_starts.repeat(np.diff(entries.indptr)) + entries.indices


def _compress_index(indices: np.ndarray) -> Index:
    """Return consecutive `indices` as a slice, which indexes without a copy."""
    is_consecutive = indices[-1] - indices[0] == len(indices) - 1
    return slice(indices[0], indices[-1] + 1) if is_consecutive else indices


def _choose_dtype(row_count: int) -> type[np.floating]:
    return np.float32 if row_count > MAX_FLOAT64_ROWS else np.float64
