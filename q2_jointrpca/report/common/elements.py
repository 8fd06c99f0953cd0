"""The elements of a page. Their text is plain: `write_page` escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True)
class Choice:
    """An entry of a figure's menu: a chart, and values for its parameters."""

    chart: Any  # an Altair chart over named datasets
    label: str = ""  # unused if the figure has a single choice
    values: dict[str, Any] = field(default_factory=dict)
    note: str = ""  # rendered inside the chart, and so exported with it


@dataclass(frozen=True, eq=False, kw_only=True)
class Figure:
    name: str  # of its anchor and files; never user input
    title: str
    caption: str
    choices: Sequence[Choice]
    data: dict[str, pd.DataFrame]  # by dataset name; field names are never user input
    download: pd.DataFrame  # written as TSV, with the user's labels and every row
    menu_label: str = ""
    remark: str = ""


@dataclass(frozen=True, eq=False, kw_only=True)
class Table:
    name: str
    title: str
    caption: str
    preview: pd.DataFrame  # rendered in the page
    download: pd.DataFrame | None = None  # written as TSV; defaults to `preview`


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureSearch:
    """A search box that lists the neighbours of each matching feature."""

    name: str
    title: str
    caption: str
    features: pd.DataFrame  # label, omic, degree and the text to search
    pairs: pd.DataFrame  # source and target index `features`; other columns are displayed
    download: pd.DataFrame


# A string is a paragraph. None is an element that does not apply, and is skipped.
Element = Figure | Table | FeatureSearch | str | None


@dataclass(frozen=True, eq=False, kw_only=True)
class Section:
    title: str
    parts: Sequence[Element]


@dataclass(frozen=True, eq=False, kw_only=True)
class Page:
    title: str
    findings: Sequence[str]
    sections: Sequence[Section]
    warnings: Sequence[str] = ()


def truncate_text(text: object, max_length: int = 60) -> str:
    """Collapse the whitespace of `text`, and truncate it to `max_length` characters."""
    label = " ".join(str(text).split())
    return label if len(label) <= max_length else label[: max_length - 1] + "…"


def quote_name(name: object, max_length: int = 60) -> str:
    return f"“{truncate_text(name, max_length)}”"


def format_range(values: pd.Series, format_spec: str) -> str:
    """Format `values` as 'minimum to maximum', or as one value if both format alike."""
    return " to ".join(dict.fromkeys(format(v, format_spec) for v in (values.min(), values.max())))
