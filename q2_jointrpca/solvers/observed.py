"""The observed entries of a table, in row blocks, and operations on sparse entries.

Both solvers read the entries only through ``mask @ factors`` and ``values @ factors``.
"""

from collections.abc import Iterable, Iterator
from copy import copy
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import aslinearoperator

from .._utils.parallel import ParallelMap

# Above this fraction of observed cells, BLAS is faster than the sparse product.
MIN_DENSE_FRACTION = 0.25
# Up to this many cells, a second block costs more in calls than it saves in arithmetic.
MAX_SINGLE_BLOCK_CELLS = 30_000
# The systems of this many features stay in cache; the cap on entries gives threads their tasks.
BLOCK_FEATURES = 8192
BLOCK_ENTRIES = 2**18

Matrix = Any  # an ndarray, a sparse array or a LinearOperator: all have ``@`` and ``.T``


@dataclass(frozen=True, eq=False, kw_only=True)
class Block:
    """Consecutive features (rows). Unobserved cells are 0 in both `values` and `mask`."""

    features: slice
    values: Matrix
    mask: Matrix
    counts: np.ndarray  # per feature: the count of its entries
    sums: np.ndarray  # per feature: their sum
    squares: np.ndarray  # per feature: their sum of squares
    totals: np.ndarray  # 3 x samples: the count, sum and sum of squares of the entries
    cost: int  # of one product, in entries

    # Transposing a sparse array copies nothing, but costs as much as a small product.
    @cached_property
    def values_t(self) -> Matrix:
        return self.values.T

    @cached_property
    def mask_t(self) -> Matrix:
        return self.mask.T


@dataclass(frozen=True, eq=False, kw_only=True)
class Observed:
    """The `rows` of a features x samples table. Feature factors follow the order of `rows`."""

    blocks: list[Block]
    rows: np.ndarray

    @cached_property
    def totals(self) -> np.ndarray:
        return np.sum([block.totals for block in self.blocks], axis=0)

    @cached_property
    def feature_counts(self) -> np.ndarray:
        return np.concatenate([block.counts for block in self.blocks])

    @cached_property
    def feature_sums(self) -> np.ndarray:
        return np.concatenate([block.sums for block in self.blocks])

    @cached_property
    def feature_squares(self) -> np.ndarray:
        return np.concatenate([block.squares for block in self.blocks])

    @property
    def n_samples(self) -> int:
        return self.totals.shape[1]

    def multiply_mask(self, sample_factors: np.ndarray) -> np.ndarray:
        return np.concatenate([block.mask @ sample_factors for block in self.blocks])

    def multiply_values(self, sample_factors: np.ndarray) -> np.ndarray:
        return np.concatenate([block.values @ sample_factors for block in self.blocks])

    def multiply_mask_transposed(self, feature_factors: np.ndarray) -> np.ndarray:
        return sum_arrays(block.mask_t @ feature_factors[block.features] for block in self.blocks)

    def multiply_values_transposed(self, feature_factors: np.ndarray) -> np.ndarray:
        return sum_arrays(block.values_t @ feature_factors[block.features] for block in self.blocks)


def build_observed(
    entries: sparse.csr_array, rows: np.ndarray, parallel_map: ParallelMap = map
) -> Observed:
    """Split `entries`, which stores the observed cells in `rows` of a table, into blocks."""
    sample_count = entries.shape[1]
    counts = np.diff(entries.indptr)
    layout = list(_partition_rows(counts, sample_count))
    ones = np.ones(max(counts[span].sum() for span, _ in layout))

    def build_block(block_layout: tuple[slice, bool]) -> Block:
        span, is_dense = block_layout
        values = _slice_rows(entries, span)
        mask = replace_data(values, ones[: values.nnz])
        if is_dense:
            values = values.toarray()
            mask = mask.toarray()
            squares = values * values
        else:
            squares = replace_data(values, values.data**2)
        row_ones = np.ones(values.shape[0])
        return Block(
            features=span,
            values=values,
            mask=mask,
            counts=counts[span],
            sums=values @ np.ones(sample_count),
            squares=squares @ np.ones(sample_count),
            totals=np.array([matrix.T @ row_ones for matrix in (mask, values, squares)]),
            cost=counts[span].sum(),
        )

    return Observed(blocks=list(parallel_map(build_block, layout)), rows=rows)


def build_observed_residuals(
    table: sparse.csr_array, rows: np.ndarray, coefficients: np.ndarray, basis: np.ndarray
) -> Observed:
    """Represent every cell of ``table - coefficients @ basis.T`` in `rows`, without a dense copy.

    The first column of `basis` is 1 for a measured sample. Other samples have a row of zeros.
    """
    measured = basis[:, 0]
    blocks = []
    for span, _ in _partition_rows(np.diff(table.indptr)[rows], table.shape[1]):
        x = table[rows[span]]
        w = coefficients[rows[span]]
        row_ones = np.ones(len(w))
        squared = replace_data(x, x.data**2)
        totals = (
            measured * len(w),
            x.T @ row_ones - basis @ w.sum(axis=0),
            squared.T @ row_ones + (basis * (basis @ (w.T @ w) - 2 * (x.T @ w))).sum(axis=1),
        )
        fitted_squares = (w * (w @ (basis.T @ basis) - 2 * (x @ basis))).sum(axis=1)
        values = aslinearoperator(x) - aslinearoperator(w) @ aslinearoperator(basis.T)
        blocks.append(
            Block(
                features=span,
                values=values,
                mask=aslinearoperator(row_ones[:, None]) @ aslinearoperator(basis[:, :1].T),
                counts=row_ones * measured.sum(),
                sums=values @ measured,
                squares=squared @ measured + fitted_squares,
                totals=np.array(totals),
                cost=x.nnz,
            )
        )
    return Observed(blocks=blocks, rows=rows)


def sort_by_prevalence(counts: np.ndarray, min_count: int) -> np.ndarray:
    """Return the indices of the rows with at least `min_count` entries, in ascending `counts`.

    The prevalent rows can then be stored dense, and rows of equal length make the sparse
    product's branches predictable.
    """
    order = np.argsort(counts.astype(np.min_scalar_type(counts.max())), kind="stable")
    return order[np.count_nonzero(counts < min_count) :]


def replace_data(pattern: sparse.csr_array, data: np.ndarray) -> sparse.csr_array:
    """Return a matrix with the sparsity structure of `pattern` and the values `data`.

    The index arrays are shared, and may be unsorted: use products and `data`, never `abs`,
    `power` or the like, which would sort them in place.
    """
    matrix = copy(pattern)  # the constructor's checks cost as much as a small product
    matrix.data = data
    return matrix


def select_entries(entries: sparse.csr_array, keep_mask: np.ndarray) -> sparse.csr_array:
    """Return the entries in `keep_mask`. Unlike scipy's methods, this keeps explicit zeros."""
    indptr = np.concatenate(([0], keep_mask.cumsum()))[entries.indptr].astype(entries.indptr.dtype)
    arrays = (entries.data[keep_mask], entries.indices[keep_mask], indptr)
    return sparse.csr_array(arrays, entries.shape)


def predict_entries(
    entries: sparse.csr_array, coefficients: np.ndarray, z: np.ndarray, offsets: np.ndarray
) -> np.ndarray:
    """Evaluate ``offsets + coefficients @ z`` at each stored entry."""
    fitted = offsets.take(entries.indices)
    counts = np.diff(entries.indptr)
    for w, column in zip(coefficients.T, z, strict=True):
        fitted += w.repeat(counts) * column.take(entries.indices)
    return fitted


def compute_sample_minima(entries: sparse.csr_array, values: np.ndarray) -> np.ndarray:
    """Return each sample's minimum of `values`, one per entry; NaN if none is finite."""
    minima = np.full(entries.shape[1], np.inf)
    np.minimum.at(minima, entries.indices, values)
    return np.where(minima < np.inf, minima, np.nan)


def sum_arrays(terms: Iterable[Any]) -> np.ndarray:
    """Sum `terms`, which must hold at least one array."""
    return reduce(np.add, terms)


def get_max_block_entries(sample_count: int) -> int:
    """Return a size with many entries per sample, since a block also returns a row per sample."""
    return max(BLOCK_ENTRIES, 40 * sample_count)


def _slice_rows(matrix: sparse.csr_array, rows: slice) -> sparse.csr_array:
    """Return consecutive rows, which share their data with `matrix`."""
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    span = slice(indptr[0], indptr[-1])
    shape = (len(indptr) - 1, matrix.shape[1])
    return sparse.csr_array((matrix.data[span], matrix.indices[span], indptr - indptr[0]), shape)


def _partition_rows(counts: np.ndarray, sample_count: int) -> Iterator[tuple[slice, bool]]:
    """Yield each block's rows, and whether it is dense. `counts` must be roughly ascending."""
    if len(counts) * sample_count <= MAX_SINGLE_BLOCK_CELLS:
        yield slice(0, len(counts)), True
        return
    # The dense rows are the suffix whose entries most exceed MIN_DENSE_FRACTION of its cells.
    excess = counts - MIN_DENSE_FRACTION * sample_count
    first_dense = int(np.concatenate(([0], excess.cumsum())).argmin())
    if first_dense * sample_count <= MAX_SINGLE_BLOCK_CELLS / 2:
        first_dense = 0
    elif counts[first_dense:].sum() <= MAX_SINGLE_BLOCK_CELLS / 8:
        first_dense = len(counts)
    row_loads = np.maximum(counts / get_max_block_entries(sample_count), 1 / BLOCK_FEATURES)
    for start, end, is_dense in ((0, first_dense, False), (first_dense, len(counts), True)):
        if start < end:
            loads = row_loads[start:end].cumsum()
            block_count = np.ceil(loads[-1])
            cuts = np.searchsorted(loads, np.arange(1, block_count) * loads[-1] / block_count)
            for first, last in pairwise((start, *(start + cuts).tolist(), end)):
                yield slice(first, last), is_dense
