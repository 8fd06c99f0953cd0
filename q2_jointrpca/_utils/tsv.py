"""Writing TSV in bulk, with text escaped so that spreadsheets do not run it as a formula."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import orjson
import pandas as pd

_QUOTED_CHARACTERS = '\t\r\n"'
# The text of this many cells, a few megabytes, is in memory at once.
CHUNK_CELLS = 2**17
# For tables with a row per feature: compressing their text takes time linear in its digits.
LOADING_DIGITS = 9

# Leading apostrophes match too, so that escaping is invertible.
_FORMULA = re.compile(r"'*\s*(?!-\d+(\.\d+)?$)[=+\-@]")
_FORMULA_PREFIX = re.compile(r"\0['\s=+\-@]")


def write_rows(
    path: Path,
    header_rows: Sequence[Sequence[str]],
    table: pd.DataFrame,
    float_format: str | None = None,
) -> None:
    """Write `header_rows` and the values of `table` in the csv module's excel-tab dialect.

    The index is not written, and missing values are blank. Without a `float_format`, floats are
    exact. Formatting by column is several times as fast as `DataFrame.to_csv`.
    """
    columns = [_convert_column(column) for _, column in table.items()]
    chunk_rows = 1 + CHUNK_CELLS // max(len(columns), 1)
    with path.open("w", encoding="utf-8", newline="") as file:
        file.writelines("\t".join(_quote_cells(list(row))) + "\r\n" for row in header_rows)
        for start in range(0, len(table), chunk_rows):
            cells = [
                _format_column(column[start : start + chunk_rows], float_format)
                for column in columns
            ]
            # Readers skip an empty line, so a row of one blank cell is quoted.
            lines = [line or '""' for line in map("\t".join, zip(*cells, strict=True))]
            file.write("\r\n".join(lines) + "\r\n")


def format_floats(values: np.ndarray) -> list[str]:
    """Format each of `values` as the shortest string that round-trips, and NaN as ''.

    A matrix gives one tab-separated string per row. orjson is ten times as fast as `repr`.
    """
    if np.isinf(values).any():  # JSON has no infinity
        raise ValueError("values must be finite or NaN, but some are infinite.")
    if not len(values):
        return []
    text = orjson.dumps(np.ascontiguousarray(values), option=orjson.OPT_SERIALIZE_NUMPY).decode()
    if np.isnan(values).any():
        text = text.replace("null", "")
    if values.ndim == 1:
        return text[1:-1].split(",")
    return text[2:-2].replace(",", "\t").split("]\t[")


def round_significant(values: np.ndarray, digits: int) -> np.ndarray:
    """Round `values` to `digits` significant digits, or one more."""
    # The binary exponent is fast to compute, and at worst leaves one extra digit.
    decimals = digits - np.floor((np.frexp(values)[1] - 1) * np.log10(2)).astype(int) - 1
    scales = (10.0 ** np.arange(301)).take(decimals, mode="clip")
    return np.rint(values * scales) / scales


def round_floats(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` with its float columns rounded to LOADING_DIGITS significant digits."""
    rounded = table.copy(deep=False)
    for index, (_, column) in enumerate(table.items()):
        if column.dtype == np.float64:
            rounded.isetitem(index, round_significant(column.to_numpy(), LOADING_DIGITS))
    return rounded


def escape_formula(cell: object) -> object:
    """Prefix `cell` with an apostrophe if a spreadsheet would evaluate it."""
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def unescape_formula(cell: object) -> object:
    """Invert `escape_formula`."""
    is_escaped = isinstance(cell, str) and cell.startswith("'") and _FORMULA.match(cell)
    return str(cell)[1:] if is_escaped else cell


def escape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    return _map_text(frame, escape_formula)


def unescape_formulas(frame: pd.DataFrame) -> pd.DataFrame:
    return _map_text(frame, unescape_formula)


def _convert_column(column: pd.Series) -> np.ndarray:
    """Return `column` as a numeric array, or as objects for dates and extension types."""
    is_number = isinstance(column.dtype, np.dtype) and column.dtype.kind in "iuf"
    return (column if is_number else column.astype(object)).to_numpy()


def _format_column(values: np.ndarray, float_format: str | None) -> list[str]:
    if values.dtype.kind == "f" and float_format is not None:
        text = f"{float_format} " * len(values) % tuple(values.tolist())
        return text.replace("nan", "").split(" ")[:-1]
    if values.dtype.kind in "iuf" and not np.isinf(values).any():
        return format_floats(values)
    cells = values.astype(object)
    cells[pd.isna(values)] = ""
    return _quote_cells(list(map(str, cells.tolist())))


def _quote_cells(cells: list[str]) -> list[str]:
    if not _needs_quotes("".join(cells)):
        return cells
    return ['"' + cell.replace('"', '""') + '"' if _needs_quotes(cell) else cell for cell in cells]


def _needs_quotes(text: str) -> bool:
    return any(character in text for character in _QUOTED_CHARACTERS)


def _map_text(frame: pd.DataFrame, function: Callable[[object], object]) -> pd.DataFrame:
    """Apply `function` to the text cells, the index and the column names of `frame`."""
    result = frame.copy(deep=False)
    for index, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O" and _may_contain_formula(column := frame.iloc[:, index]):
            result.isetitem(index, column.astype(object).map(function).to_numpy())
    if _may_contain_formula(frame.index):
        result.index = frame.index.map(function)
    if _may_contain_formula(frame.columns):
        result.columns = frame.columns.map(function)
    result.index = result.index.rename(function(frame.index.name))
    return result


def _may_contain_formula(cells: pd.Series | pd.Index) -> bool:
    # One search of the joined cells is far faster than a match of each.
    return cells.dtype.kind == "O" and bool(
        _FORMULA_PREFIX.search("\0".join(["", *map(str, cells.tolist())]))
    )
