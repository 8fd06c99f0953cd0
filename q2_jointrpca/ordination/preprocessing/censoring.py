"""The censored zeros of a table: detection limits, the dropout rate, and subsampling of zeros."""

import itertools
import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ...solvers.als.matrix import Rectangle, Zeros, build_blocks
from ...solvers.observed import compute_sample_minima, replace_data

# If a sample's minimum repeats, it is a count, and the limit lies this many steps below it; a step
# is the difference to the next value. Single reads then have a limit of a quarter, since sampling
# also detects what is expected less than once. Otherwise, the minimum is the limit. With half of
# the minimum as the limit, depth became an axis in both kinds of table.
STEPS_BELOW_MINIMUM = 2
MAX_STEP = np.log(2)  # from one read to two
# Logarithms that differ by less than this are equal.
TIE_TOLERANCE = 1e-6

# A feature is abundant if its values lie this many standard deviations above the limits. It is
# censored in about one sample of a thousand, so its zeros are dropouts or true absences.
MIN_ABUNDANT_Z_SCORE = 3
# In natural logarithms. Counts near the limit repeat, which understates their deviation.
MIN_DEVIATION = 1
# The median of fewer abundant features does not represent the table.
MIN_ABUNDANT_FEATURES = 5
# The rate's weight rises from 0 to 1 between these, since shallow samples give a few percent.
LOW_RATES = (0.02, 0.04)
# It falls to 0 between these, since features that are mostly zero are usually truly absent.
HIGH_RATES = (0.55, 0.7)
# The exception is features that occur independently. This bounds the excess variance of their
# pairwise co-occurrence counts, relative to the squared mean. Habitats and hosts give over 5.
MAX_OVERDISPERSION = 0.25
MIN_PAIRED_FEATURES = 20
MAX_PAIRED_FEATURES = 200
# Rarer features would seldom co-occur even within one habitat.
MIN_DETECTIONS = 8

# Up to this many cells, every zero is read, in under a tenth of a second per iteration.
MAX_EXACT_CELLS = 2**24
# In a larger table, at least this many of a feature's cells are read per entry, which adds at
# most a tenth to the variance of the estimates from its presence.
MIN_CELLS_PER_ENTRY = 10
# At least this many are read in all, so that they include each kind of sample.
MIN_FEATURE_CELLS = 200
# At least this many of a sample's cells are read, so that no group of features dominates.
MIN_SAMPLE_CELLS = 2048
# Features that share their samples. Changing it would change the projections of stored models.
MAX_GROUP_SIZE = 128


@dataclass(frozen=True, eq=False, kw_only=True)
class ZeroCells:
    """A cell of a listed feature in a measured sample is a zero, unless it is an entry or blank."""

    limits: np.ndarray  # per sample, on the scale of the entries; NaN if it is not measured
    is_listed: np.ndarray  # per feature
    blanks: sparse.csr_array | None

    @property
    def is_measured(self) -> np.ndarray:
        return ~np.isnan(self.limits)

    def take(self, samples: np.ndarray) -> "ZeroCells":
        blanks = None if self.blanks is None else self.blanks[:, samples]
        return ZeroCells(limits=self.limits[samples], is_listed=self.is_listed, blanks=blanks)

    def count_zeros(self, entries: sparse.csr_array) -> np.ndarray:
        """Return each feature's count of zeros."""
        counts = self.is_measured.sum() - np.diff(entries.indptr)
        if self.blanks is not None:
            counts -= (self.blanks @ self.is_measured).astype(int)
        return np.where(self.is_listed, counts, 0)


@dataclass(frozen=True, eq=False, kw_only=True)
class Censoring:
    """The parameters of an omic's zeros, estimated from its training table."""

    dropout_rate: float
    # Per feature: its zeros are read in one of this many samples. None if every zero is read.
    strides: np.ndarray | None


def estimate_detection_limits(entries: sparse.csr_array) -> np.ndarray:
    """Return each sample's limit on the scale of `entries`; NaN if it has no entry."""
    minima = compute_sample_minima(entries, entries.data)
    is_above = entries.data > minima.take(entries.indices) + TIE_TOLERANCE
    next_values = compute_sample_minima(entries, np.where(is_above, entries.data, np.inf))
    steps = np.fmin(next_values - minima, MAX_STEP)
    is_repeated = np.bincount(entries.indices[~is_above], minlength=len(minima)) > 1
    return np.where(is_repeated, minima - STEPS_BELOW_MINIMUM * steps, minima)


def learn_censoring(entries: sparse.csr_array, cells: ZeroCells) -> Censoring:
    return Censoring(
        dropout_rate=_estimate_dropout_rate(entries, cells),
        strides=_choose_strides(np.diff(entries.indptr), int(cells.is_measured.sum())),
    )


def build_zeros(
    entries: sparse.csr_array,
    heights: sparse.csr_array,
    cells: ZeroCells,
    censoring: Censoring,
    feature_ids: pd.Index,
    rows: np.ndarray,
    seed: int,
) -> Zeros:
    """Return the zeros of `rows`. `entries` has all features, and `heights` only `rows`."""
    rectangles: Iterable[Rectangle]
    if censoring.strides is None:
        listed_rows = np.flatnonzero(cells.is_listed[rows])
        rectangles = [Rectangle(listed_rows, np.flatnonzero(cells.is_measured), 1)]
    else:
        rectangles = _subsample_zeros(entries, cells, censoring.strides, feature_ids, rows, seed)
    blanks = None if cells.blanks is None else cells.blanks[rows]
    return Zeros(
        blocks=build_blocks(heights, blanks, rectangles),
        limits=np.nan_to_num(cells.limits),
        counts=cells.count_zeros(entries)[rows],
        dropout_rate=censoring.dropout_rate,
    )


def _estimate_dropout_rate(entries: sparse.csr_array, cells: ZeroCells) -> float:
    """Estimate the fraction of values that are lost at random, from the zeros of abundant features.

    Dropouts affect all of those features and true absences only a few, so their median is used.
    """
    abundant = _find_abundant_features(entries, cells.limits)
    if len(abundant) < MIN_ABUNDANT_FEATURES:
        return 0.0
    zero_counts = cells.count_zeros(entries)[abundant]
    rate = np.median(zero_counts / (zero_counts + np.diff(entries.indptr)[abundant]))
    is_random = rate > HIGH_RATES[0] and _are_independent(
        entries[abundant[:MAX_PAIRED_FEATURES]], 1 - rate, int(cells.is_measured.sum())
    )
    weight = 1 if is_random else np.interp(rate, (*LOW_RATES, *HIGH_RATES), (0, 1, 1, 0))
    return round(float(rate * weight), 4)


def _find_abundant_features(entries: sparse.csr_array, limits: np.ndarray) -> np.ndarray:
    """Return the rows above MIN_ABUNDANT_Z_SCORE, in descending order of their z-scores."""
    counts = np.diff(entries.indptr)
    heights = entries.data - limits.take(entries.indices)
    ones = np.ones(entries.shape[1])
    means = replace_data(entries, heights) @ ones / np.maximum(counts, 1)
    variances = replace_data(entries, heights**2) @ ones / np.maximum(counts, 1) - means**2
    pooled_variance = max(np.average(variances, weights=counts), MIN_DEVIATION**2)
    z_scores = means / np.sqrt(np.maximum(variances, pooled_variance))
    rows = np.flatnonzero((counts > 1) & (z_scores > MIN_ABUNDANT_Z_SCORE))
    return rows[np.argsort(-z_scores[rows], kind="stable")]


def _are_independent(entries: sparse.csr_array, prevalence: float, sample_count: int) -> bool:
    """Return whether the rows' co-occurrence counts match independent detection at `prevalence`."""
    feature_count = entries.shape[0]
    if feature_count < MIN_PAIRED_FEATURES or prevalence * sample_count < MIN_DETECTIONS:
        return False
    presence = replace_data(entries, np.ones(entries.nnz))
    counts = (presence @ presence.T).toarray()[np.triu_indices(feature_count, 1)]
    expected = sample_count * prevalence**2
    excess_variance = np.mean((counts - expected) ** 2) - expected * (1 - prevalence**2)
    return bool(abs(excess_variance) < MAX_OVERDISPERSION * expected**2)


def _choose_strides(entry_counts: np.ndarray, sample_count: int) -> np.ndarray | None:
    """Return a power of two per feature that makes its cells proportional to its entries."""
    cell_budget = max(MAX_EXACT_CELLS, MIN_SAMPLE_CELLS * sample_count)
    min_cells = max(cell_budget / max(int((entry_counts > 1).sum()), 1), MIN_FEATURE_CELLS)
    max_strides = sample_count / np.maximum(MIN_CELLS_PER_ENTRY * entry_counts, min_cells)
    strides = 2 ** np.log2(np.maximum(max_strides, 1)).astype(int)
    return strides if strides.max() > 1 else None


def _subsample_zeros(
    entries: sparse.csr_array,
    cells: ZeroCells,
    strides: np.ndarray,
    feature_ids: pd.Index,
    rows: np.ndarray,
    seed: int,
) -> Iterator[Rectangle]:
    """Yield small groups of `rows`, each with its own random subset of the samples.

    Where its zeros are not read, a feature appears never to be absent. If many features shared
    their samples, that would be a strong axis. No group depends on which features are listed.
    """
    feature_keys = pd.util.hash_array(feature_ids.to_numpy(), categorize=False)
    samples = np.flatnonzero(cells.is_measured)
    # A sample's key is a hash of its detected features, so that it depends on no other sample.
    presence = replace_data(entries, np.ones(entries.nnz, dtype=np.int8))
    key_sums = (feature_keys >> np.uint64(32)).astype(np.int64) @ presence
    sample_keys = key_sums[samples] ^ (seed % 2**63)
    is_listed = cells.is_listed[rows]
    row_strides = strides[rows]
    for stride in np.unique(row_strides).tolist():
        indices = np.flatnonzero(row_strides == stride)
        shuffled_indices = indices[np.argsort(feature_keys[rows[indices]])]
        for group, is_read in _assign_samples(shuffled_indices, sample_keys, stride):
            if len(listed_rows := np.sort(group[is_listed[group]])):
                yield Rectangle(listed_rows, samples[is_read], stride)


def _assign_samples(
    rows: np.ndarray, sample_keys: np.ndarray, stride: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Split `rows` into groups, and yield each with a mask of one in `stride` samples."""
    if stride == 1:
        yield rows, np.ones(len(sample_keys), dtype=bool)
        return
    # Each sample has its own start and step, modulo the group count. Since that count is prime,
    # the sample visits each position once, and so is read in one of `stride` groups.
    group_count = _find_next_prime(math.ceil(len(rows) / MAX_GROUP_SIZE))
    keys = pd.util.hash_array(sample_keys + stride)
    positions = keys / 2.0**64 * group_count
    steps = 1.0 + keys % np.uint64(group_count - 1)
    for group in np.array_split(rows, group_count):
        yield group, positions < group_count / stride
        positions += steps
        positions -= group_count * (positions >= group_count)


def _find_next_prime(minimum: int) -> int:
    candidates = itertools.count(max(minimum, 2))
    return next(n for n in candidates if all(n % d for d in range(2, math.isqrt(n) + 1)))
