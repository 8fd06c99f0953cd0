"""Detecting the values that replaced zeros in a dense features x samples matrix."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

# Fewer replaced cells hardly change a result, and may be ties by chance.
MIN_SHARE = 0.02
MIN_CELL_COUNT = 20
# A smaller batch may list only the features that it contains, so its single reads resemble a floor.
MIN_SAMPLE_COUNT = 6
# Rounded values repeat at both ends of their range, and replaced zeros only at the lower end.
MIN_RATIO_TO_MAXIMA = 5
# Rounded values and counts are about as frequent at their minimum as at the next value.
MIN_RATIO_TO_NEXT = 1.5
MIN_Z_SCORE = 3
# The minimum of one feature is a floor, whatever its size, if it is this many times as frequent.
DOMINANT_RATIO = 5
# Counts that predict this many zeros have none with a probability of about exp(-10).
MIN_EXPECTED_ZEROS = 10
# Values that were equal before a table was scaled and written as text differ by less than this.
RELATIVE_TOLERANCE = 1e-6
# Multiples of a floor up to this are still integers after rounding to four significant digits.
MAX_MULTIPLE = 40
MULTIPLE_TOLERANCE = 0.05

ReplacementKind = Literal["none", "pseudocount", "table-floor", "sample-floor", "feature-floor"]


@dataclass(frozen=True, eq=False, kw_only=True)
class ZeroReplacement:
    """How a table's zeros had been replaced. The kind 'none' records that they had not."""

    kind: ReplacementKind = "none"
    share: float = 0.0  # of the measured cells
    floor: float | None = None  # None unless all cells share one
    feature_floors: pd.DataFrame | None = None  # the column 'floor', by feature ID

    @property
    def description(self) -> str:
        if self.kind == "sample-floor":
            return "a floor for each sample"
        if self.kind == "feature-floor":
            return "a floor for each feature"
        noun = "a pseudocount" if self.kind == "pseudocount" else "a floor"
        return noun if self.floor is None else f"{noun} of {self.floor:g}"


@dataclass(frozen=True, eq=False, kw_only=True)
class _Ties:
    """Per column: its two lowest distinct values, and the cell counts of those and its maximum."""

    minimum: np.ndarray
    next_value: np.ndarray  # infinite in a constant column
    minimum_count: np.ndarray
    next_count: np.ndarray
    maximum_count: np.ndarray

    def count_floor_cells(
        self, column_mask: np.ndarray, cell_count: int, *, are_counts: bool = False
    ) -> int:
        """Count the tied minima in `column_mask`. Return 0 if chance or rounding explains them."""
        column_mask = column_mask & np.isfinite(self.next_value)
        at_minimum, at_next, at_maximum = (
            int(counts[column_mask & (counts > 1)].sum())
            for counts in (self.minimum_count, self.next_count, self.maximum_count)
        )
        if at_minimum < max(
            MIN_CELL_COUNT, MIN_SHARE * cell_count, MIN_RATIO_TO_MAXIMA * at_maximum
        ):
            return 0
        z_score = (at_minimum - at_next) / np.sqrt(at_minimum + at_next)
        if at_minimum > MIN_RATIO_TO_NEXT * at_next and z_score > MIN_Z_SCORE:
            return at_minimum
        # Chao's lower bound on the zeros that real counts with so many ones and twos would have.
        expected_zeros = at_minimum**2 / (2 * max(at_next, 1))
        lacks_zeros = 2 * at_minimum > at_next and expected_zeros > MIN_EXPECTED_ZEROS
        return at_minimum if are_counts and lacks_zeros else 0


def detect_replacement(cells: np.ndarray, feature_ids: pd.Index) -> ZeroReplacement:
    """Detect a pseudocount or a floor in `cells`, which are all positive. `share` is left at 0."""
    if cells.shape[1] < MIN_SAMPLE_COUNT or not _has_tied_minima(cells):
        return ZeroReplacement()
    floor = float(cells.min())
    by_feature = _count_ties(cells.T)
    by_sample = _count_ties(cells)
    # One floor for the whole table also ties the minima of its rows and columns, so only
    # higher minima are evidence of separate floors.
    feature_cell_count = 0
    if by_feature.count_floor_cells(np.ones(len(cells), dtype=bool), cells.size):
        feature_cell_count = by_feature.count_floor_cells(~_is_close(by_feature.minimum, floor), 0)
    higher_mask = ~_is_close(by_sample.minimum, floor)
    has_wide_range = bool(cells.max() > MAX_MULTIPLE * floor)
    pseudocount_cell_count = by_sample.count_floor_cells(
        higher_mask & (_compute_divisors(cells) == 1), cells.size, are_counts=has_wide_range
    )
    sample_cell_count = by_sample.count_floor_cells(higher_mask, cells.size)
    if feature_cell_count > max(sample_cell_count, pseudocount_cell_count):
        floors = pd.DataFrame({"floor": by_feature.minimum}, feature_ids)
        return ZeroReplacement(
            kind="feature-floor", feature_floors=floors[_flag_floored_features(by_feature)]
        )
    if 2 * pseudocount_cell_count > sample_cell_count:
        return ZeroReplacement(kind="pseudocount")
    if sample_cell_count:
        return ZeroReplacement(kind="sample-floor")

    flattened = cells.reshape(-1, 1)
    are_counts = bool(_compute_divisors(flattened)[0] == 1)
    if not _count_ties(flattened).count_floor_cells(
        np.array([True]), cells.size, are_counts=are_counts and has_wide_range
    ):
        return ZeroReplacement()
    is_added = are_counts or _is_added_constant(cells, floor)
    return ZeroReplacement(kind="pseudocount" if is_added else "table-floor", floor=floor)


def undo_replacement(
    cells: np.ndarray, feature_ids: pd.Index, replacement: ZeroReplacement
) -> np.ndarray:
    """Return `cells` with 0 for each floor. A pseudocount is subtracted from the other cells."""
    if replacement.feature_floors is not None:
        floors = replacement.feature_floors["floor"].reindex(feature_ids).to_numpy()[:, None]
    elif replacement.floor is not None:
        if cells.min() < replacement.floor * (1 - RELATIVE_TOLERANCE):
            return cells
        floors = np.array(replacement.floor)
    elif replacement.kind == "pseudocount":
        # In a sample that had no zeros, the minimum is a count and does not divide the others.
        ties = _count_ties(cells)
        divisors = _compute_divisors(cells)
        had_zeros = (divisors == 1) | ((divisors >= 0) & (ties.minimum_count > 1))
        floors = np.where(had_zeros, ties.minimum, 0)
    elif replacement.kind == "sample-floor":
        ties = _count_ties(cells)
        floors = np.where(ties.minimum_count > 1, ties.minimum, 0)
    else:
        return cells
    detected = cells - floors if replacement.kind == "pseudocount" else cells
    return np.where(_is_close(cells, floors), 0, detected)


def _is_close(values: np.ndarray, reference: np.ndarray | float) -> np.ndarray:
    return (values >= reference * (1 - RELATIVE_TOLERANCE)) & (
        values <= reference * (1 + RELATIVE_TOLERANCE)
    )


def _has_tied_minima(cells: np.ndarray) -> bool:
    """Return whether enough minima of `cells` are tied. Two passes rule out most tables."""
    for axis in (0, 1):
        counts = (cells <= cells.min(axis, keepdims=True) * (1 + RELATIVE_TOLERANCE)).sum(axis)
        if counts[counts > 1].sum() >= MIN_SHARE * cells.size:
            return True
    return False


def _count_ties(cells: np.ndarray) -> _Ties:
    minimum = cells.min(axis=0)
    minimum_mask = _is_close(cells, minimum)
    next_value = cells.min(axis=0, where=~minimum_mask, initial=np.inf)
    return _Ties(
        minimum=minimum,
        next_value=next_value,
        minimum_count=minimum_mask.sum(axis=0),
        next_count=_is_close(cells, next_value).sum(axis=0),
        maximum_count=_is_close(cells, cells.max(axis=0)).sum(axis=0),
    )


def _compute_divisors(cells: np.ndarray) -> np.ndarray:
    """Return, per column, the greatest common divisor of the small multiples of its minimum.

    It is 1 for counts plus a pseudocount of 1 or 1/2, at any scale, and 2 if 1/2 replaced only the
    zeros. It is 0 if there is no small multiple, and -1 if the multiples are not integers.
    """
    multiples = cells / cells.min(axis=0)
    multiples[(multiples > MAX_MULTIPLE) | _is_close(multiples, 1)] = 0
    integers = multiples.round()
    are_integers = (abs(multiples - integers) < MULTIPLE_TOLERANCE).all(axis=0)
    return np.where(are_integers, np.gcd.reduce(integers.astype(np.int8), axis=0), -1)


def _is_added_constant(cells: np.ndarray, floor: float) -> bool:
    """Return whether `floor` was added to every cell, rather than substituted for the zeros."""
    if floor == 1:
        return True
    shifted = cells - floor
    if floor < 1 and np.allclose(shifted, shifted.round(), rtol=0, atol=floor * 1e-3):
        return True
    # Proportions sum to 1 or 100 again, with an error far below the total that was added.
    totals = shifted.sum(axis=0)
    return any(abs(totals - scale).max() < 0.01 * floor * len(cells) for scale in (1, 100))


def _flag_floored_features(ties: _Ties) -> np.ndarray:
    """Flag the features whose minimum is a floor.

    If most floors are one fraction of the next value, as after half-minimum imputation, that
    fraction also identifies a floor in a single cell. A constant feature has only its floor.
    """
    fractions = ties.minimum / ties.next_value
    is_tied = ties.minimum_count > 1
    is_evidence = is_tied & (fractions > 0)
    fraction = np.median(fractions[is_evidence])
    has_fraction = np.isclose(fractions, fraction, rtol=1e-3)
    if has_fraction[is_evidence].mean() > 0.5 and fraction < 0.9:
        is_dominant = ties.minimum_count > DOMINANT_RATIO * ties.next_count
        return has_fraction | (is_tied & ((fractions < fraction) | is_dominant))
    return is_tied & (ties.minimum_count > ties.next_count)
