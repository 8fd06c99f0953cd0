"""Parsing one metadata column: its missing values, spellings, type and reference level."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd

from .._utils.formatting import format_truncated_list
from .metadata import format_metadata_value, is_identifier_name

ColumnType = Literal["numeric", "date", "categorical", "invalid"]
# 'quantity' is a number or a date, whichever the column holds.
ExpectedType = Literal["numeric", "quantity", "categorical"]

# Whole numbers or dates are codes if there are at most this many, each repeated this often on
# average. As groups they cost few degrees of freedom, whereas a slope over batch codes is wrong.
MAX_CODE_COUNT = 12
MIN_CODE_REPEATS = 3

# The spellings of R, pandas, SAS, SQL and Excel, and the INSDC missing value terms.
# 'None' and 'ND' are absent, since they often name a group (no treatment, normal diet).
_MISSING = re.compile(
    r"(?i)|n[./]?a\.?|<na>|nan|nat|null|[.?]|#(n/a|value!|div/0!|null!|num!|ref!)"
    r"|unknown|unspecified|no[ _]data|restricted[ _]access|missing([ _](data|value)| ?:.*)?"
    r"|not[ _](applicable|collected|provided|available|recorded|reported|measured)"
)
_DASH = re.compile("[-\u2013\u2014]+")
_GENOTYPE = re.compile(r"(?i)(([a-z])/?\2[ ;]*)+")
# Includes bounds, decimal commas and percentages, which are meant as numbers but are not parsed.
_NUMBER_LIKE = re.compile(r"(?i)[<>≤≥~]?=? ?[-+]?([.,]?\d[\d.,]*(e[-+]?\d+)?|inf) ?[%+]?")
_WHOLE_DECIMAL = re.compile(r"(-?\d+)\.0")
_DATE_LIKE = re.compile(r"(\d{4}([-/.])\d\d?\2\d\d?|\d\d?([-/.])\d\d?\3(\d\d){1,2})([ T]\d.*)?")
_COMPACT_DATE = re.compile(r"(19|20)\d\d[01]\d[0-3]\d")
EPOCH = pd.Timestamp("1970-01-01", tz="UTC")

# In order of preference.
_REFERENCE_PATTERNS = (
    re.compile(
        r"(?i)(healthy.?)?(controls?|ctrl|ctr)|healthy|hc|normal|no|none|non.+|false|0|negative"
        r"|placebo|untreated|wt|wild.?type|baseline"
    ),
    re.compile(r"(?i)(pre|before)([ _-].*|treat.*|op.*)?|(vehicle|sham|mock)([ _-].*)?|veh|saline"),
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Column:
    """A parsed metadata column. Each series is indexed by sample ID, with NaN where missing."""

    name: str
    type: ColumnType
    labels: pd.Series  # text, with one spelling per group
    numbers: pd.Series | None = None  # also set for codes; a date is in days since EPOCH
    has_dates: bool = False
    error: str | None = None  # why the type is 'invalid'
    stages: tuple[str, ...] = ()  # the categories of an ordered pandas Categorical
    missing_spellings: tuple[str, ...] = ()
    merged_spellings: dict[str, str] = field(default_factory=dict)

    @property
    def is_quantity(self) -> bool:
        return self.type in ("numeric", "date")

    @property
    def is_missing(self) -> np.ndarray:
        return self.labels.isna().to_numpy()

    @property
    def values(self) -> pd.Series:
        """Floats for a quantity and text for groups. Raises ValueError if the type is invalid."""
        if self.error is not None:
            raise ValueError(self.error)
        return self.labels if self.numbers is None or not self.is_quantity else self.numbers

    def take(self, rows: np.ndarray) -> "Column":
        numbers = None if self.numbers is None else self.numbers.iloc[rows]
        return replace(self, labels=self.labels.iloc[rows], numbers=numbers)

    def list_levels(self, reference: str | None = None) -> list[str]:
        """Return the groups in sorted order, with the reference level first."""
        keys = self.labels if self.numbers is None else self.numbers
        levels = list(keys.groupby(self.labels).first().sort_values().index)
        first = choose_reference(levels, reference, self.name)
        return [first, *(level for level in levels if level != first)]


def is_quantity(values: pd.Series) -> bool:
    """Return whether `values`, from `Column.values`, are numbers rather than groups."""
    return values.dtype.kind == "f"


def parse_column(cells: pd.Series, expected_type: ExpectedType | None = None) -> Column:
    """Parse `cells`, and infer their type unless `expected_type` is given."""
    name = str(cells.name)
    codes, distinct_cells = pd.factorize(cells)
    spellings = [_normalize_text(cell) for cell in distinct_cells]
    has_plus_sign = any("+" in text and not _NUMBER_LIKE.fullmatch(text) for text in spellings)
    missing = {
        text
        for text in spellings
        if _MISSING.fullmatch(text) or (_DASH.fullmatch(text) and not has_plus_sign)
    }
    texts = np.array([*(np.nan if text in missing else text for text in spellings), np.nan], object)
    labels = pd.Series(texts[codes], cells.index, dtype=object, name=name)
    merged_spellings = _find_case_variants(labels)
    if merged_spellings:
        labels = labels.where(~labels.isin(merged_spellings), labels.map(merged_spellings))
    column = Column(
        name=name,
        type="categorical",
        labels=labels,
        missing_spellings=tuple(sorted(missing - {""})),
        merged_spellings=merged_spellings,
    )
    if isinstance(cells.dtype, pd.CategoricalDtype) and expected_type in (None, "categorical"):
        categories = map(_normalize_text, cells.cat.categories) if cells.cat.ordered else ()
        return replace(column, stages=tuple(categories))
    return column if expected_type == "categorical" else _infer_type(column, expected_type)


def find_level(label: object, levels: Collection[str]) -> str | None:
    """Return the member of `levels` that `label` spells, ignoring case and extra spaces."""
    if label in levels:
        return str(label)
    key = _compute_group_key(_normalize_text(label))
    matches = [level for level in levels if _compute_group_key(_normalize_text(level)) == key]
    return matches[0] if len(matches) == 1 else None


def respell_labels(labels: pd.Series, levels: Collection[str]) -> pd.Series:
    """Return `labels` with each spelled as in `levels`, where one of those matches."""
    spellings = {label: find_level(label, levels) or label for label in labels.dropna().unique()}
    return labels.map(spellings).astype(object)


def choose_reference(levels: list[str], reference: str | None, column_name: str) -> str:
    """Return `reference`, or else a level that is named like a control, or else the first."""
    if reference is None:
        controls = (
            name for regex in _REFERENCE_PATTERNS for name in levels if regex.fullmatch(name)
        )
        return next(controls, levels[0])
    if (level := find_level(reference, levels)) is None:
        raise ValueError(
            f"reference={reference!r} is not a group of {column_name!r}: "
            f"{format_truncated_list(levels, 12)}."
        )
    return level


def format_date(days: float) -> str:
    return (EPOCH + pd.Timedelta(days=days)).strftime("%Y-%m-%d")


def _normalize_text(cell: object) -> str:
    text = " ".join(format_metadata_value(cell).split())
    return match[1] if (match := _WHOLE_DECIMAL.fullmatch(text)) else text


def _compute_group_key(text: str) -> str:
    return text if _GENOTYPE.fullmatch(text) else text.casefold()


def _find_case_variants(labels: pd.Series) -> dict[str, str]:
    """Map each label to the most frequent spelling of its group, where the two differ."""
    counts = labels.value_counts()
    if len({label.casefold() for label in counts.index.tolist()}) == len(counts):
        return {}
    if len(counts) == 2 and len(counts.index[0]) == 1:  # two alleles, such as 'A' and 'a'
        return {}
    spelling_by_key: dict[str, str] = {}
    spellings = {
        label: spelling_by_key.setdefault(_compute_group_key(label), label)
        for label in counts.sort_index().sort_values(ascending=False, kind="stable").index
    }
    return {label: spelling for label, spelling in spellings.items() if label != spelling}


def _infer_type(column: Column, expected_type: ExpectedType | None) -> Column:
    counts = column.labels.value_counts(sort=False)
    texts = pd.Series(counts.index, counts.index, dtype=object)
    if texts.empty:
        return column
    is_date = expected_type != "numeric" and _has_dates(texts)
    has_numbers = np.mean([bool(_NUMBER_LIKE.fullmatch(text)) for text in texts.tolist()]) > 0.5
    if not (is_date or has_numbers or expected_type):
        return column

    numbers = _parse_dates(texts) if is_date else pd.to_numeric(texts, errors="coerce")
    numbers = numbers.astype(float)
    is_parsed = np.isfinite(numbers)
    is_discrete = is_date or (numbers[is_parsed] % 1 == 0).all()
    are_codes = expected_type is None and (
        is_identifier_name(column.name) or (is_discrete and _are_few_and_repeated(counts))
    )
    if is_parsed.all():
        column = replace(
            column, numbers=column.labels.map(numbers).astype(float), has_dates=is_date
        )
        if are_codes or (expected_type is None and len(counts) <= 2):
            return column
        return replace(column, type="date" if is_date else "numeric")
    # Among codes, a repeated word such as 'placebo' is a group; a bound or a lone '2?' is not.
    are_groups = all(
        count > 1 and not _NUMBER_LIKE.fullmatch(text) for text, count in counts[~is_parsed].items()
    )
    if are_codes and (is_identifier_name(column.name) or are_groups):
        return column
    return replace(
        column, type="invalid", error=_describe_invalid_cells(column, texts[~is_parsed], is_date)
    )


def _are_few_and_repeated(counts: pd.Series) -> bool:
    return len(counts) <= MAX_CODE_COUNT and counts.mean() >= MIN_CODE_REPEATS


def _has_dates(texts: pd.Series) -> bool:
    if all(_COMPACT_DATE.fullmatch(text) for text in texts.tolist()):
        return bool(_parse_dates(texts).notna().all())
    return bool(np.mean([bool(_DATE_LIKE.fullmatch(text)) for text in texts.tolist()]) > 0.5)


def _parse_dates(texts: pd.Series) -> pd.Series:
    """Return days since EPOCH, with NaN for text that is no date or is an ambiguous one."""
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True)
    if dates.isna().all():
        slashed = texts.str.replace(r"[-.]", "/", regex=True)
        formats = ("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y")
        parsed_dates = (
            pd.to_datetime(slashed, format=f, errors="coerce", utc=True) for f in formats
        )
        complete = [parsed for parsed in parsed_dates if parsed.notna().all()]
        if complete:
            dates = complete[0].where(complete[0] == complete[-1])
    return (dates - EPOCH) / pd.Timedelta(days=1)


def _describe_invalid_cells(column: Column, invalid_texts: pd.Series, is_date: bool) -> str:
    cells = column.labels[column.labels.isin(invalid_texts)]
    location = f"{format_truncated_list(cells.unique())} (first in sample {cells.index[0]!r})"
    if is_date:
        return (
            f"Column {column.name!r} holds dates, but cannot be read unambiguously at {location}. "
            "Write dates as YYYY-MM-DD, or leave the cells blank."
        )
    return (
        f"Column {column.name!r} must hold numbers, but has {location}. Replace those cells with "
        "numbers that use a decimal point, or leave them blank. If its values are groups, declare "
        "the column categorical."
    )
