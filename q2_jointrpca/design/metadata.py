"""Aligning users' metadata by ID, and recognising the role of a column from its name."""

import re
from collections.abc import Mapping
from typing import TypeVar

import pandas as pd

from .._utils.formatting import format_truncated_list

Rows = TypeVar("Rows", pd.DataFrame, pd.Series)
# The ID headers of QIIME 2 metadata, and what pandas calls the unnamed first column of R's CSV.
_ID_HEADER = re.compile(r"(?i)#?((sample|feature|otu)[ _.-]?(id|name)|sample|id)|unnamed: 0")

_ID = r"(ids?|identifier|no|nr|num|number|code|name)"
_PERSON = r"(patient|participant|individual|person|volunteer|proband|donor|mouse|subj)"
_ORGANISM = r"(host|animal|infant|child|baby|rat|pig|cow)"
# Each with the minimum count of distinct values in a subject column, in order of preference.
# Without an ID suffix, a column may instead hold a kind of subject, such as 'case' or 'yes'.
SUBJECT_PATTERNS = (
    (re.compile(rf"(host|study|anonymized)?subjects?{_ID}?|u?subjid"), 2),
    (re.compile(rf"(host|study)?({_PERSON}|{_ORGANISM}){_ID}|pid"), 2),
    (re.compile(rf"({_PERSON}|{_ORGANISM})s?"), 5),
)
_BATCH = re.compile(
    r"(seq(uencing)?|extraction|dna|pcr|library|study|collection|home)?"
    r"(batch|plate|run|lane|kit|cage|pen|tank|isolator|litter|dam|house(hold)?|farm|plot|block"
    rf"|cohort|cent(er|re)|hospital){_ID}?"
)
_ID_SUFFIX = re.compile(r"(?i:(.*[\W_])?(id|identifier|code))|.*[a-z](ID|Id)")
_TIME = re.compile(
    r"(study|collection|host|sampl(e|ing))?(time|da(y|te)|week|month|visit|hour|age$).*"
)


def index_by_id(metadata: Rows, ids: pd.Index) -> Rows:
    """Return `metadata` with a text index that holds IDs like `ids`, and not row numbers."""
    if metadata.index.name is None and metadata.index.inferred_type == "integer":
        metadata = _replace_row_numbers(metadata, ids)
    is_text = metadata.index.inferred_type == "string"
    indexed = metadata if is_text else metadata.set_axis(metadata.index.astype(str))
    if not indexed.index.is_unique:
        repeated = indexed.index[indexed.index.duplicated()].unique()
        raise ValueError(
            f"The metadata repeats the IDs {format_truncated_list(repeated)}. Keep one row for "
            "each."
        )
    return indexed


def align_metadata(metadata: Rows, ids: pd.Index, axis_name: str = "sample") -> Rows:
    """Return a row of `metadata` per ID in `ids`, with NaN if absent. At least one must match."""
    indexed = index_by_id(metadata, ids)
    if not ids.isin(indexed.index).any():
        raise ValueError(
            f"The metadata matches no {axis_name}: it has the IDs "
            f"{format_truncated_list(indexed.index)}, and the {axis_name}s are "
            f"{format_truncated_list(ids)}."
        )
    return indexed.reindex(ids)


def format_labels(values: pd.Series) -> pd.Series:
    return values.astype(object).map(format_metadata_value, na_action="ignore").astype(object)


def format_metadata_value(value: object) -> str:
    # QIIME 2 reads a column as numbers when all its labels happen to be numerals.
    return f"{value:.15g}" if isinstance(value, float) else str(value)


def validate_column_exists(
    metadata: pd.DataFrame | Mapping | None, column: str, parameter: str
) -> None:
    """Raise ValueError unless `metadata` has `column`, which is the value of `parameter`."""
    if metadata is None:
        raise ValueError(f"{parameter}={column!r} names a column: give sample_metadata too.")
    if column not in metadata:
        raise ValueError(
            f"{parameter} names the column {column!r}, which the metadata lacks. "
            f"It has {format_truncated_list(metadata.keys(), 12)}."
        )


def normalize_name(name: str) -> str:
    return re.sub("[^a-z]", "", name.casefold())


def is_subject_name(name: str) -> bool:
    return any(pattern.fullmatch(normalize_name(name)) for pattern, _ in SUBJECT_PATTERNS)


def is_batch_name(name: str) -> bool:
    """Return whether `name` denotes shared housing or processing, such as a cage or a plate."""
    return _BATCH.fullmatch(normalize_name(name)) is not None


def is_identifier_name(name: str) -> bool:
    """Return whether numbers under `name` are labels, however many there are."""
    return is_subject_name(name) or is_batch_name(name) or _ID_SUFFIX.fullmatch(name) is not None


def is_time_name(name: str) -> bool:
    return _TIME.fullmatch(normalize_name(name)) is not None


def _replace_row_numbers(metadata: Rows, ids: pd.Index) -> Rows:
    """Index `metadata` by its ID column, which pandas does not do without `index_col`."""
    row_numbers = metadata.index.astype(str)
    match_count = ids.isin(row_numbers).sum()
    is_exact: bool = match_count == len(ids) == len(row_numbers)
    names: list[str] = list(metadata.columns) if isinstance(metadata, pd.DataFrame) else []
    headers: list[str] = [name for name in names if _ID_HEADER.fullmatch(str(name))]
    for name in [*headers, *([] if is_exact else names[:1])]:
        labels = pd.Index(format_labels(metadata[name]), name=str(name))
        if labels.is_unique and ids.isin(labels).sum() >= max(match_count, 1):
            return metadata.drop(columns=name).set_axis(labels)
    is_default_index = metadata.index.equals(pd.RangeIndex(len(metadata)))
    if is_default_index and "0" not in ids and match_count < len(ids):
        raise ValueError(
            "The metadata is indexed by row number, and no ID column matches "
            f"{format_truncated_list(ids)}. Put the IDs in the index, as pd.read_csv does with "
            "index_col=0."
        )
    return metadata
