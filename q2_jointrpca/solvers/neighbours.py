"""The largest inner products between two sets of vectors, computed in blocks."""

import numpy as np

# A block of products is 8 MB in single precision. Smaller blocks need more updates of the bounds.
QUERY_BLOCK = 1024
TARGET_BLOCK = 2048
MIN_THRESHOLD = 1e-30
# With this many, few of a row's strongest cells share a group.
GROUPS_PER_PARTNER = 3
# More candidates in a block than this indicate ties, which only a full partition separates.
MAX_CANDIDATES_PER_PARTNER = 3


def find_partner_pairs(
    left: np.ndarray, right: np.ndarray, max_count: int, threshold: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return the unique pairs in which either vector is among the other's `max_count` strongest.

    If `left` is `right`, the lower index of each pair comes first.
    """
    rows, columns = find_strongest_pairs(left, right, max_count, threshold, include_reverse=True)
    if left is right:
        rows, columns = np.minimum(rows, columns), np.maximum(rows, columns)
    keys = np.sort(rows * len(right) + columns)
    return np.divmod(keys[np.diff(keys, prepend=-1) > 0], len(right))


def find_strongest_pairs(
    queries: np.ndarray,
    targets: np.ndarray,
    max_count: int,
    threshold: float,
    include_reverse: bool = False,
) -> tuple[np.ndarray, np.ndarray]:
    """Find up to `max_count` targets per query whose absolute product reaches `threshold`.

    Vectors are rows. If the two sets are one object, no vector is paired with itself. Otherwise,
    `include_reverse` adds each target's strongest queries, from the same blocks of products.
    """
    is_within = queries is targets
    left = _Candidates(queries, min(max_count, len(targets)), threshold)
    right = left if is_within else _Candidates(targets, min(max_count, len(queries)), threshold)
    for start in range(0, len(queries), QUERY_BLOCK):
        rows = slice(start, start + QUERY_BLOCK)
        for first in range(start if is_within else 0, len(targets), TARGET_BLOCK):
            columns = slice(first, first + TARGET_BLOCK)
            updates_left = left.can_improve(rows, right.lengths[first])
            updates_right = (is_within or include_reverse) and right.can_improve(
                columns, left.lengths[start]
            )
            if not (updates_left or updates_right):
                continue
            strengths = left.vectors[rows] @ right.vectors[columns].T
            np.abs(strengths, out=strengths)
            # The columns that are also rows of this block are covered by the update of the rows.
            overlap = max(rows.stop - first, 0) if is_within else 0
            if overlap:
                np.fill_diagonal(strengths[first - start :], 0)
            if updates_left:
                left.add_block(strengths, start, first)
            if updates_right and overlap < strengths.shape[1]:
                right.add_block(strengths[:, overlap:].T, first + overlap, start)
    sources, ends = left.select_pairs()
    if include_reverse and not is_within:
        reverse_ends, reverse_sources = right.select_pairs()
        sources = np.append(sources, reverse_sources)
        ends = np.append(ends, reverse_ends)
    return left.order[sources], right.order[ends]


class _Candidates:
    """The candidates for each vector's `count` strongest partners."""

    def __init__(self, vectors: np.ndarray, count: int, threshold: float) -> None:
        lengths = np.linalg.norm(vectors, axis=1)
        # Longest first, so that blocks of short vectors can be skipped.
        self.order = np.argsort(-lengths, kind="stable")
        self.lengths = lengths[self.order]
        self.vectors = vectors[self.order]
        self._count = max(count, 1)
        # The strengths of `count` candidates per vector. Column 0 has the minimum: a lower bound.
        thresholds = np.full(
            (len(vectors), self._count), max(threshold, MIN_THRESHOLD), vectors.dtype
        )
        self._bounds = np.nextafter(thresholds, 0)
        no_indices = np.zeros(0, dtype=np.int32)
        self._candidates = [(no_indices, no_indices, lengths[:0])]

    def can_improve(self, rows: slice, partner_length: float) -> bool:
        """Return whether a partner of `partner_length` could exceed the bound of any of `rows`."""
        return bool((self.lengths[rows] * partner_length > self._bounds[rows, 0]).any())

    def add_block(self, strengths: np.ndarray, first_row: int, first_column: int) -> None:
        """Raise the bounds of the rows of `strengths`, and keep the cells that reach them."""
        count = self._count
        row_count, column_count = strengths.shape
        bounds = self._bounds[first_row : first_row + row_count]
        cutoffs = np.nextafter(bounds[:, 0], np.inf)  # a tie with an earlier block adds nothing
        # Group maxima are distinct cells, so they bound the strongest ones from below, and are far
        # cheaper than a partition of the whole row.
        group_count = min(GROUPS_PER_PARTNER * count, column_count)
        width = column_count // group_count * group_count
        maxima = strengths[:, :width].reshape(row_count, -1, group_count).max(axis=1)
        bounds[:] = np.partition(np.hstack((bounds, maxima)), -count)[:, -count:]
        is_candidate = strengths >= np.maximum(cutoffs, bounds[:, 0])[:, None]
        if np.count_nonzero(is_candidate) > MAX_CANDIDATES_PER_PARTNER * count * row_count:
            np.put_along_axis(is_candidate, strengths.argpartition(-count)[:, :-count], False, 1)
        # Scanning in memory order avoids a transposed copy.
        if is_candidate.flags.c_contiguous:
            rows, columns = np.divmod(np.flatnonzero(is_candidate), column_count)
        else:
            columns, rows = np.divmod(np.flatnonzero(is_candidate.T), row_count)
        indices = (first_row + rows).astype(np.int32), (first_column + columns).astype(np.int32)
        self._candidates.append((*indices, strengths[rows, columns]))

    def select_pairs(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the indices of the vectors and of their strongest partners, in length order."""
        rows, columns, strengths = map(np.concatenate, zip(*self._candidates, strict=True))
        selected = np.flatnonzero(strengths >= self._bounds[:, 0][rows])
        selected = selected[np.argsort(-strengths[selected])]
        rows = rows.astype(np.min_scalar_type(len(self.order)))  # 16 bits allow a radix sort
        selected = selected[np.argsort(rows[selected], kind="stable")]
        sizes = np.bincount(rows[selected])
        ranks = np.arange(len(selected)) - np.repeat(sizes.cumsum() - sizes, sizes)
        selected = selected[ranks < self._count]
        return rows[selected], columns[selected]
