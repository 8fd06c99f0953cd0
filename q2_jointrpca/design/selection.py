"""Selecting samples with an SQLite WHERE clause, as QIIME 2's own filters do."""

import re
import sqlite3
from collections.abc import Mapping
from contextlib import closing

import numpy as np
import pandas as pd

from .._utils.formatting import format_truncated_list
from .columns import Column, format_date


def evaluate_where(columns: Mapping[str, Column], sample_ids: pd.Index, where: str) -> np.ndarray:
    """Return a mask of the samples that satisfy `where`.

    The clause sees parsed values, so that one 'NA' does not make SQLite compare numbers as text.
    """
    for column in columns.values():
        _validate_comparisons(column, where)
    frame = pd.DataFrame({name: _to_sql_values(c) for name, c in columns.items()}, sample_ids)
    sql_types = {name: _choose_sql_type(column) for name, column in columns.items()}
    with closing(sqlite3.connect(":memory:")) as database:
        try:
            id_header = sample_ids.name or "sample-id"
            frame.to_sql("metadata", database, index_label=id_header, dtype=sql_types)
            rows = database.execute(f"SELECT * FROM metadata WHERE {where}").fetchall()
        except (sqlite3.Error, sqlite3.Warning, pd.errors.DatabaseError) as error:
            raise ValueError(
                f"where={where!r} cannot be used: {error}. Put columns in brackets and text in "
                "single quotes, as in [site]='gut'. The metadata has "
                f"{format_truncated_list(columns, 12)}."
            ) from error
    is_selected = sample_ids.isin([row[0] for row in rows])
    if not is_selected.any():
        raise ValueError(f"No sample of the tables satisfies where={where!r}.")
    return is_selected


def _to_sql_values(column: Column) -> pd.Series:
    """Return the labels of `column`, with day-first and month-first dates in ISO format."""
    if not column.has_dates or column.numbers is None:
        return column.labels
    is_year_first = column.labels.str.match(r"\d{4}", na=True)
    return column.labels.where(is_year_first, column.numbers.map(format_date, na_action="ignore"))


def _choose_sql_type(column: Column) -> str:
    if column.numbers is not None or column.type == "invalid":
        return "NUMERIC"  # SQLite keeps a date with separators as text
    labels = column.labels.dropna().unique().tolist()
    is_case_sensitive = len({label.casefold() for label in labels}) < len(labels)
    return "TEXT" if is_case_sensitive else "TEXT COLLATE NOCASE"


def _validate_comparisons(column: Column, where: str) -> None:
    """Reject an inequality on a column with cells such as '<15', which SQLite sorts last."""
    if column.error is None:
        return
    name = rf"""(?<!\w){re.escape(column.name)}(?!\w)[\]"`]?"""
    if re.search(rf"(?i){name}\s*(<(?!>)|>|(not )?between)|(<|(?<!<)>)=?\s*\W?{name}", where):
        raise ValueError(f"where={where!r} cannot be used. {column.error}")
