"""Read delimited text: from bytes to rows, and from cells to numbers."""

import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from .._utils.limits import TEXT_BYTES, UNZIPPED_BYTES

# A gzip stream larger than this is checked against its limit before it is held in memory.
MAX_UNCHECKED_BYTES = 2**26
BLOCK_BYTES = 2**20

# Latin-1 decodes any bytes, so Beautiful Soup never consults chardet or charset-normalizer.
ENCODINGS = ("utf-8", "windows-1252", "iso-8859-1")
# In order of preference. R's write.table uses the space.
DELIMITERS = "\t,; "

# The head is long enough to pass a title, and to distinguish text columns from numeric ones.
MAX_HEAD_ROWS = 60
# The head of a wide file has fewer rows.
MIN_HEAD_ROWS = 3
MAX_HEAD_CELLS = 200_000
MAX_SNIFFED_CHARACTERS = 200_000
# csv.Sniffer tolerates one irregular line in this many.
SNIFFER_LINES_PER_OUTLIER = 20
# Comments and titles of plain words do not match: they would favour the space as delimiter.
_TABLE_LINE = re.compile(r"(?m)^(?!#[ #]).*(?:[\t,;]|\d \d).*")
_NON_DELIMITERS = re.compile(r'"[^"]*"|"|[^\t,; "]+|(?<= ) +')

MISSING_VALUES = frozenset(
    ("", "NA", "N/A", "n/a", "na", "NaN", "nan", "NAN", "NULL", "null", "None", "#N/A", "<NA>")
)
PLAIN_NUMBER = re.compile(r"-?\d+(?:\.\d+)?(?:[eE][+-]?\d+)?")
OTHER_MARK = {".": ",", ",": "."}
_NOT_DETECTED = re.compile(r"(?i)n\.? ?d\.?|not detected|b[dq]l|blo[dq]|< ?(l?lo[dq]|m?dl|[\d.,]+)")
# The patterns below are keyed by decimal mark.
_THOUSANDS_SEPARATOR = {
    mark: re.compile(rf"[{other} \u00a0\u202f'\u2019]") for mark, other in OTHER_MARK.items()
}
_NUMBER = {
    mark: re.compile(
        rf"[+-]?(?:(?:\d+|[1-9]\d{{0,2}}(?:{separator.pattern}\d{{3}})+)(?:[{mark}]\d*)?"
        rf"|[{mark}]\d+)(?:[eE][+-]?\d+)?|[+-]?(?i:inf|infinity)"
    )
    for mark, separator in _THOUSANDS_SEPARATOR.items()
}
# Only cells that do not match this reach pandas unchanged. The float parser of pandas 2 segfaults
# on text that starts like a huge exponent, as some MD5 hashes do.
_IRREGULAR_CELL = {
    mark: re.compile(rf"(?am)^(?!(?: ?-?\d{{1,18}}(?:[{mark}]\d+)?(?:[eE][+-]?\d\d?)?|NA)$).+")
    for mark in OTHER_MARK
}
_DIGITS_TO_ZERO = str.maketrans("123456789", "0" * 9)
# Before 3.1, pandas' default converter is exact only up to 15 digits without an exponent, and
# 'round_trip' is slower. From 3.1 on, the one converter is exact.
_HAS_INEXACT_CONVERTER = tuple(map(int, pd.__version__.split(".")[:2])) < (3, 1)
MAX_EXACT_DIGITS = 15


def read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(8)


def read_bytes(path: Path) -> bytes:
    """Return the content of `path`, decompressed if it is gzipped, within the size limits."""
    if not read_signature(path).startswith(b"\x1f\x8b"):
        TEXT_BYTES.check(path.stat().st_size, path.name, "Filter it, or convert it to BIOM.")
        return path.read_bytes()
    try:
        with gzip.open(path) as file:
            if len(content := file.read(MAX_UNCHECKED_BYTES)) < MAX_UNCHECKED_BYTES:
                return content
            while file.read(BLOCK_BYTES):
                remedy = "Unzip it first, or convert it to BIOM."
                UNZIPPED_BYTES.check(file.tell(), f"{path.name}, unzipped,", remedy)
            file.seek(0)
            return file.read()
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path.name} is corrupt or truncated: {error}") from error


def decode_text(content: bytes, file_name: str) -> tuple[str, str | None]:
    """Return `content` as text with LF line endings, and the name of its encoding."""
    # No call of the standard library decodes both of Excel's encodings, UTF-16 and Windows-1252.
    from bs4 import UnicodeDammit  # imported late: only reading files needs it

    if not content:
        return "", None
    decoded = UnicodeDammit(content, user_encodings=list(ENCODINGS))
    text = decoded.unicode_markup
    if text is None or "\0" in text:
        raise ValueError(
            f"{file_name} is not plain text. Save it as BIOM, xlsx, or TSV or CSV in UTF-8."
        )
    newline_decoder = io.IncrementalNewlineDecoder(None, translate=True)
    return newline_decoder.decode(text, final=True), decoded.original_encoding


def sniff_delimiter(text: str, file_name: str) -> str:
    """Return the one of DELIMITERS that occurs most consistently in the first lines of `text`."""
    if not text or text.isspace():
        raise ValueError(f"{file_name}, line 1: the file is empty.")
    # The sample has no quotes, since csv.Sniffer would take the character beside any apostrophe.
    lines = [
        _NON_DELIMITERS.sub("", match[0])
        for index, match in enumerate(islice(_TABLE_LINE.finditer(text), MAX_HEAD_ROWS))
        if index < MIN_HEAD_ROWS or match.start() < MAX_SNIFFED_CHARACTERS
    ]
    # Repeating a data row keeps a title or R's shorter header within the tolerance. On their
    # unedited first lines, csv.Sniffer fails for 10 of our 99 test files.
    if lines:
        lines += [lines[3 * len(lines) // 4]] * (SNIFFER_LINES_PER_OUTLIER * (len(lines) // 2))
    sniffer = csv.Sniffer()
    sniffer.preferred = list(DELIMITERS)
    try:
        return sniffer.sniff("\n".join(lines), DELIMITERS).delimiter
    except csv.Error as error:
        raise ValueError(
            f"{file_name}: cannot determine the delimiter. Separate cells by tabs, commas or "
            "semicolons, and give every row the same number of cells."
        ) from error


class Row(NamedTuple):
    line: int  # the line on which the row starts, from 1
    end: int  # the offset in the text just after the row
    cells: list[str]


@dataclass(frozen=True, kw_only=True)
class DelimitedText:
    text: str
    location: str  # for messages: the file's name, and the sheet of a workbook
    delimiter: str
    encoding: str | None = None
    may_group_thousands: bool = True  # False for the numeric cells of a workbook

    def make_error(self, line: int, message: str) -> ValueError:
        return ValueError(f"{self.location}, line {line}: {message}")

    def iter_rows(self, start: int = 0) -> Iterator[Row]:
        """Yield the non-empty rows from the offset `start`."""
        end = start
        skipped_lines = self.text.count("\n", 0, start)

        def iter_lines() -> Iterator[str]:
            nonlocal end
            while (begin := end) < len(self.text):
                end = self.text.find("\n", begin) + 1 or len(self.text)
                yield self.text[begin:end]

        reader = csv.reader(iter_lines(), delimiter=self.delimiter, skipinitialspace=True)
        line = skipped_lines + 1
        try:
            for cells in reader:
                last_line = skipped_lines + reader.line_num
                # A quoted cell may span lines, but then has fewer delimiters than a row.
                if last_line > line and any(
                    "\n" in cell and cell.count(self.delimiter) >= max(len(cells) - 1, 1)
                    for cell in cells
                ):
                    raise self.make_error(
                        line, "a quotation mark opens here, and encloses the next row. Remove it."
                    )
                if any(map(str.strip, cells)):
                    yield Row(line, end, cells)
                line = last_line + 1
        except csv.Error as error:
            raise self.make_error(line, f"{error}. Is a quotation mark unmatched?") from error

    def read_head(self, extra_rows: int = 0) -> list[Row]:
        """Return the first rows, `extra_rows` more than by default, with stripped cells."""
        rows: list[Row] = []
        cell_count = 0
        for row in islice(self.iter_rows(), extra_rows + MAX_HEAD_ROWS):
            rows.append(row._replace(cells=[*map(str.strip, row.cells)]))
            cell_count += len(row.cells)
            if cell_count > MAX_HEAD_CELLS and len(rows) >= extra_rows + MIN_HEAD_ROWS:
                break
        if not rows:
            raise self.make_error(1, "the file is empty.")
        return rows

    def validate_unique_ids(self, ids: list[str], lines: list[int], remedy: str = "") -> None:
        first_lines: dict[str, int] = {}
        for identifier, line in zip(ids, lines, strict=True):
            if first_line := first_lines.get(identifier):
                reference = f" (first on line {first_line})" if first_line != line else ""
                cause = f"the ID {identifier!r} is repeated{reference}."
                raise self.make_error(line, f"{cause} {remedy or 'Merge or rename it.'}")
            first_lines[identifier] = line


def is_missing(cell: str) -> bool:
    return cell.strip() in MISSING_VALUES


def is_text(cell: str) -> bool:
    return parse_number(cell, ".") is None and parse_number(cell, ",") is None


def parse_number(cell: str, decimal: str) -> float | None:
    """Return the value of `cell`: NaN if it is missing, 0 if not detected, and None if text."""
    cell = cell.strip().replace("\u2212", "-")
    if cell in MISSING_VALUES:
        return np.nan
    if not _NUMBER[decimal].fullmatch(cell):
        return 0.0 if _NOT_DETECTED.fullmatch(cell) else None
    return float(_THOUSANDS_SEPARATOR[decimal].sub("", cell).replace(decimal, "."))


def parse_numbers(cells: str, decimal: str) -> tuple[np.ndarray, set[str]]:
    """Parse `cells`, which has one cell per line, exactly.

    Return the values, with NaN for text, and the cells that are not plain numbers. As one column,
    a wide table avoids pandas' overhead per column.
    """
    replacements: dict[str, str] = {}

    def replace_cell(match: re.Match) -> str:
        if (cell := match[0]) not in replacements:
            value = parse_number(cell, decimal)
            replacements[cell] = repr(np.nan if value is None else value).replace(".", decimal)
        return replacements[cell]

    # Checking the few distinct digit patterns is faster than checking each cell.
    patterns = set(cells.translate(_DIGITS_TO_ZERO).split("\n"))
    if any(map(_IRREGULAR_CELL[decimal].match, patterns)):
        cells = _IRREGULAR_CELL[decimal].sub(replace_cell, cells)
    needs_round_trip = _HAS_INEXACT_CONVERTER and any(
        len(numeral) > MAX_EXACT_DIGITS or "e" in numeral.lower()
        for numeral in (*patterns, *replacements.values())
    )
    column = pd.read_csv(
        io.StringIO(f"value\n{cells}\n"),
        sep="\t",
        decimal=decimal,
        skip_blank_lines=False,
        low_memory=False,
        float_precision="round_trip" if needs_round_trip else None,
    )
    return column["value"].to_numpy(np.float64), set(replacements)
