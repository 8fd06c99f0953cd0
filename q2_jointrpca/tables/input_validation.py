"""Detecting likely input mistakes: misspelt IDs, log-transformed values and control samples."""

import re
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from .._utils.formatting import format_count
from .._utils.model_warnings import ModelWarning
from ..design.metadata import index_by_id
from .filters import validate_not_empty
from .table import OmicTable

# The base-2 logarithm of any intensity is lower.
MAX_LOGARITHM = 64
# Abundances have a long upper tail. Logarithms have a lower ratio of 99th percentile to median.
MAX_TAIL_RATIO = 3
# A feature's logarithms have a lower coefficient of variation.
MAX_VARIATION = 0.35
# The logarithms of counts up to this are distinct, even when rounded to two decimals.
MAX_SMALL_COUNT = 10
ROUNDING_TOLERANCE = 0.0051
MAX_INSPECTED_ENTRIES = 100_000

_CONTROL = re.compile(
    r"(?i)(?<![a-z])(blanks?|blk|ntc|(p|pooled.?)?qc"
    r"|[a-z]qc(?!\d+[a-z])"  # such as TQC12, but not the start of a longer code, such as AQC4cm
    r"|(neg|pos)([ia]tive)?.?(control|ctrl)|mock.?community)(?![a-z])"
)


def validate_inputs(tables: Sequence[OmicTable]) -> None:
    """Raise ValueError if `tables` have misspelt sample IDs, no values, or apparent logarithms."""
    for left, right in combinations(tables, 2):
        _validate_id_spelling(left, right.sample_ids, f"table {right.name!r}")
    for table in tables:
        validate_not_empty(table)
        if table.has_default_transform and _is_log_transformed(table):
            raise ValueError(
                f"The values of table {table.name!r}, from {np.nanmin(table.values.data):.3g} to "
                f"{np.nanmax(table.values.data):.3g}, look like logarithms, and the default rclr "
                "transform would take logarithms again. Set its transform with prepare-tables or "
                "in the manifest: 'none' for logarithms, or 'rclr' for abundances."
            )


def validate_metadata_ids(table: OmicTable, metadata: pd.DataFrame) -> None:
    """Raise ValueError if sample IDs of `table` and `metadata` differ only in case or spaces."""
    _validate_id_spelling(table, index_by_id(metadata, table.sample_ids).index, "the metadata")


def build_control_warnings(sample_ids: pd.Index) -> list[ModelWarning]:
    """Report the `sample_ids` named like blanks or quality controls, which can dominate an axis."""
    control_ids = [sample_id for sample_id in sample_ids.tolist() if _CONTROL.search(sample_id)]
    if not control_ids or 2 * len(control_ids) > len(sample_ids):
        return []
    return [ModelWarning(code="controls", values={"samples": control_ids})]


def _validate_id_spelling(table: OmicTable, other_ids: pd.Index, other_source: str) -> None:
    """Reject unmatched IDs of `table` and `other_ids` that differ only in case or spaces."""
    sample_ids = table.sample_ids
    if sample_ids.equals(other_ids):
        return
    unmatched = {_normalize_id(other): other for other in other_ids[~other_ids.isin(sample_ids)]}
    pairs = [
        (sample_id, unmatched[key])
        for sample_id in sample_ids[~sample_ids.isin(other_ids)]
        if (key := _normalize_id(sample_id)) in unmatched
    ]
    if pairs:
        raise ValueError(
            f"{format_count(len(pairs), 'sample ID')} would match only if case or spaces were "
            f"ignored, such as {pairs[0][0]!r} in table {table.name!r} and {pairs[0][1]!r} in "
            f"{other_source}. Use the same spelling, or distinct IDs if the samples differ."
        )


def _normalize_id(sample_id: str) -> str:
    return "".join(sample_id.casefold().split())


def _is_log_transformed(table: OmicTable) -> bool:
    row_count = np.searchsorted(table.values.indptr, MAX_INSPECTED_ENTRIES)
    values = table.values[:row_count] if row_count < len(table.feature_ids) else table.values
    data = values.data[np.isfinite(values.data)]
    if not (len(data) and 0 < data.min() <= data.max() < MAX_LOGARITHM and (data % 1).any()):
        return False
    # Exponentiating log(count + 1) gives integers.
    for base in (2, np.e, 10):
        logs = data[data < np.emath.logn(base, MAX_SMALL_COUNT)]
        counts = (base**logs).round()
        errors = abs(np.emath.logn(base, counts) - logs)
        if len(np.unique(counts)) > 3 and errors.max() < ROUNDING_TOLERANCE:
            return True
    median, upper_quantile = np.quantile(data, (0.5, 0.99))
    totals = table.sample_totals
    has_constant_sum = np.ptp(totals) < 1e-3 * totals.max()
    if median < 2 or upper_quantile > MAX_TAIL_RATIO * median or has_constant_sum:
        return False
    by_feature = pd.Series(values.data).groupby(values.tocoo().row)
    return bool((by_feature.std() / by_feature.mean()).median() < MAX_VARIATION)
