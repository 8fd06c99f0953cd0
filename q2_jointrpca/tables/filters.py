"""Filtering samples and features by their totals, and interpreting those totals."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import asdict, dataclass

import numpy as np
import pandas as pd

from .._utils.formatting import format_count
from .._utils.validation import validate_range
from .table import RESTORED_CELLS, DroppedIds, OmicTable

# Regular-expression templates for a methods section, by the pattern of a recorded reason.
REASON_TEMPLATES = {
    "min_(?:sample|feature)_count=(.+)": r"with a total of at most \1",
    "min_feature_frequency=(.+)": r"found in at most \1% of the samples",
    "empty": "without any value",
    "not in the metadata": "without metadata",
    "no value of (.+)": r"without a value of \1",
    "not where (.+)": r"that did not satisfy \1",
}


@dataclass(frozen=True, kw_only=True)
class Filters:
    """Exclusive thresholds: as in gemelli, only what is strictly above one is kept."""

    min_sample_count: float = 0
    min_feature_count: float = 0
    min_feature_frequency: float = 0  # percent of the table's samples

    def __post_init__(self) -> None:
        validate_range("min_sample_count", self.min_sample_count, 0)
        validate_range("min_feature_count", self.min_feature_count, 0)
        validate_range("min_feature_frequency", self.min_feature_frequency, 0, 100)

    def __str__(self) -> str:
        return ", ".join(f"{name}={value:g}" for name, value in asdict(self).items() if value)


def filter_for_transform(table: OmicTable, filters: Filters) -> OmicTable:
    """Apply `filters` to `table`, with the requirements of its transform."""
    return filter_table(
        table,
        filters,
        # A composition of two features is a single ratio, and leaves nothing to ordinate.
        min_features=3 if table.kind.is_compositional else 1,
        zeros_are_values=not table.kind.has_abundances,
    )


def filter_table(
    table: OmicTable, filters: Filters, *, min_features: int = 1, zeros_are_values: bool = False
) -> OmicTable:
    """Apply `filters` to features, then to samples, then drop the features that became empty.

    With `zeros_are_values`, a sample of zeros is a measurement and not an empty sample.
    """
    validate_not_empty(table)
    _validate_min_sample_count(table, filters.min_sample_count)
    filtered = _drop_empty_features(table)
    if threshold := filters.min_feature_count:
        keep_mask = filtered.magnitudes.sum(axis=1) > threshold
        filtered = filtered.filter_ids("feature", keep_mask, f"min_feature_count={threshold:g}")
    if threshold := filters.min_feature_frequency:
        keep_mask = np.diff(filtered.magnitudes.indptr) / len(filtered.sample_ids) > threshold / 100
        filtered = filtered.filter_ids("feature", keep_mask, f"min_feature_frequency={threshold:g}")
    filtered = filter_samples(filtered, filters.min_sample_count, zeros_are_values=zeros_are_values)
    filtered = _drop_empty_features(filtered)

    feature_count, sample_count = filtered.values.shape
    if feature_count < min_features or not sample_count:
        cause = f"after the filters ({filters})" if str(filters) else "that are not empty"
        remedy = "Lower the filters" if str(filters) else "Check the table"
        raise ValueError(
            f"Table {table.name!r} has {format_count(feature_count, 'feature')} and "
            f"{format_count(sample_count, 'sample')} {cause}, of {len(table.feature_ids):,} and "
            f"{len(table.sample_ids):,}; it needs at least "
            f"{format_count(min_features, 'feature')}. {remedy}, or leave it out."
        )
    return filtered


def filter_samples(
    table: OmicTable, threshold: float, *, zeros_are_values: bool = False
) -> OmicTable:
    """Keep the samples whose total is above `threshold`; if that is 0, drop the empty ones."""
    totals = table.sample_totals
    if threshold:
        return table.filter_ids("sample", totals > threshold, f"min_sample_count={threshold:g}")
    if zeros_are_values:
        missing_columns = table.values.indices[np.isnan(table.values.data)]
        missing_counts = np.bincount(missing_columns, minlength=len(totals))
        return table.filter_ids("sample", missing_counts < len(table.feature_ids), "empty")
    return table.filter_ids("sample", totals > 0, "empty")


def validate_not_empty(table: OmicTable) -> None:
    """Raise ValueError if `table` has cells, and all of them are 0 or missing."""
    feature_count, sample_count = table.values.shape
    if feature_count * sample_count and not table.magnitudes.nnz:
        content = "0" if not table.values.nnz else "missing"
        if 0 < table.values.nnz < feature_count * sample_count:
            content = "0 or missing"
        raise ValueError(
            f"Table {table.name!r} is empty: every value of its "
            f"{format_count(feature_count, 'feature')} in {format_count(sample_count, 'sample')} "
            f"is {content}. Check how the table was made, or leave it out."
        )


def describe_dropped(dropped: Iterable[DroppedIds], table_label: str) -> str:
    """Describe `dropped` for a methods section, or return ''. `table_label` names its table."""
    counts: Counter[tuple[str, str]] = Counter()
    sentences = []
    for entry in dropped:
        if entry.axis == RESTORED_CELLS:
            sentences.append(f"In {table_label}, {entry.reason} were treated as not detected.")
        if entry.axis in ("sample", "feature"):
            counts[entry.axis, entry.reason] += len(entry.ids)
    clauses = [
        f"{format_count(count, axis)} {_format_reason(reason)}"
        for (axis, reason), count in counts.items()
        if count
    ]
    if clauses:
        sentences.append(f"From {table_label} we had left out {'; '.join(clauses)}.")
    return " ".join(dict.fromkeys(sentences))


def are_proportions(totals: np.ndarray) -> bool:
    """Return whether the sample `totals` are 1 or 100, or less if a remainder was omitted."""
    totals = totals[totals > 0]
    return len(totals) > 0 and any(
        totals.max() <= 1.01 * scale and np.median(totals) >= min_fraction * scale
        for scale, min_fraction in ((1, 0), (100, 0.9))
    )


def has_varying_depth(totals: np.ndarray) -> bool:
    """Return whether the sample `totals` are read depths: neither proportions nor rarefied."""
    return totals.max() > 1.05 * totals.min() and not are_proportions(totals)


def estimate_read_depths(table: OmicTable) -> pd.Series:
    """Estimate the read depths of a normalised `table`, taking each minimum as a single read.

    Return NaN unless the samples' minima are tied, as low counts are.
    """
    depths = pd.Series(np.nan, table.sample_ids)
    totals = table.sample_totals
    if not table.kind.has_abundances or has_varying_depth(totals[totals > 0]):
        return depths
    values = table.magnitudes
    minima = np.full(len(totals), np.inf)
    np.minimum.at(minima, values.indices, values.data)
    tie_counts = np.bincount(values.indices, values.data == minima[values.indices], len(totals))
    estimates = (totals / minima)[totals > 0]
    if np.median(tie_counts) > 1 and has_varying_depth(estimates):
        depths[totals > 0] = estimates
    return depths


def _drop_empty_features(table: OmicTable) -> OmicTable:
    return table.filter_ids("feature", np.diff(table.magnitudes.indptr) > 0, "empty")


def _validate_min_sample_count(table: OmicTable, threshold: float) -> None:
    if not threshold:
        return
    totals = table.sample_totals
    if are_proportions(totals) and threshold >= np.median(totals):
        raise ValueError(
            f"Table {table.name!r} holds proportions (its samples sum to at most "
            f"{totals.max():.3g}), so min_sample_count={threshold:g} would remove its samples. "
            "Leave that filter at 0, and filter each count table separately with prepare-tables."
        )


def _format_reason(reason: str) -> str:
    for pattern, template in REASON_TEMPLATES.items():
        if match := re.fullmatch(pattern, reason, re.DOTALL):
            return match.expand(template)
    return f"({reason})"
