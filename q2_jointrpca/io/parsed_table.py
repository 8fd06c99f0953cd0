"""Parse delimited text into IDs, values and annotations, before its orientation is known."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import compress, islice, repeat
from operator import itemgetter

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.formatting import format_count
from .._utils.limits import TABLE_ENTRIES
from .._utils.tsv import unescape_formula
from ..design.metadata import format_metadata_value
from ..tables.table import DroppedIds, build_masked_csr
from .columns import ColumnRoles, are_row_numbers, assign_columns, is_text_column
from .delimited import (
    MISSING_VALUES,
    OTHER_MARK,
    DelimitedText,
    Row,
    is_missing,
    is_text,
    parse_number,
    parse_numbers,
)
from .header import Header, find_header
from .manifest import FileSettings, join_names
from .patterns import ABBREVIATION, ANNOTATION, find_indices, match_heading
from .vendor_formats import Layout

# Cells are dense only within a chunk, which fits in the CPU cache.
CHUNK_CHARACTERS = 2**18
CHUNK_CELLS = 2**16


@dataclass(frozen=True, eq=False, kw_only=True)
class AxisLabels:
    """The labels of a parsed table's rows, or of its columns."""

    kind: str  # 'row' or 'column'
    ids: pd.Index
    annotations: pd.DataFrame  # text, by ID
    separated_ids: tuple[str, ...] = ()  # separated from most values by text columns
    is_selected: bool = False  # by a pattern


@dataclass(frozen=True, eq=False, kw_only=True)
class ParsedTable:
    location: str  # as in DelimitedText
    encoding: str | None
    layout: Layout
    corner: str  # the heading of the row IDs
    rows: AxisLabels
    columns: AxisLabels
    values: sparse.csr_array | sparse.csc_array
    dropped: tuple[DroppedIds, ...]  # what is neither values nor annotations

    def transpose(self) -> "ParsedTable":
        return replace(self, rows=self.columns, columns=self.rows, values=self.values.T)

    def filter_columns(self, keep_mask: np.ndarray) -> "ParsedTable":
        ids = self.columns.ids[keep_mask]
        columns = replace(
            self.columns,
            ids=ids,
            annotations=self.columns.annotations[keep_mask],
            separated_ids=tuple(name for name in self.columns.separated_ids if name in ids),
        )
        return replace(self, columns=columns, values=self.values[:, keep_mask])

    def move_to_annotations(self, names: list[str]) -> "ParsedTable":
        """Return a copy in which the value columns `names` are annotations of the rows."""
        if not names:
            return self
        mask = self.columns.ids.isin(names)
        frame = pd.DataFrame(self.values[:, mask].toarray(), self.rows.ids, self.columns.ids[mask])
        labels = frame.map(format_metadata_value, na_action="ignore").astype(object)
        rows = replace(self.rows, annotations=pd.concat([self.rows.annotations, labels], axis=1))
        return replace(self, rows=rows).filter_columns(~mask)


@dataclass(frozen=True, eq=False, kw_only=True)
class _Body:
    """The rows below a header and its leading rows."""

    roles: ColumnRoles
    values: sparse.csr_array
    texts: dict[int, list[str]]  # by column, including the IDs
    has_text: bool  # in a value column
    has_other_mark: bool  # a value has a point if the decimal mark is a comma, or the reverse
    trailing_rows: Sequence[Row] = ()  # they hold only text


def parse_table(source: DelimitedText, settings: FileSettings) -> ParsedTable:
    header = find_header(source, settings.header_row)
    body = _read_body(header, assign_columns(header, settings), settings.decimal)
    roles = body.roles
    names = header.names
    annotations: dict[str, list[str]] = {}
    for column, cells in body.texts.items():
        name = names[column]
        if column == roles.id_column or not (name or any(cells)):
            continue
        is_identified = name or (column == 0 and are_row_numbers(cells))
        if not is_identified and any(cell and not is_text(cell) for cell in cells):
            raise header.make_error(f"column {column + 1} has values, but no ID.")
        if not name or name in annotations:
            name = f"{name} (column {column + 1})".strip()
        annotations[name] = cells
    keep_mask = _find_nonempty_rows(body)
    row_ids = _make_index(_get_row_ids(header, body, keep_mask))
    column_ids = _make_index(list(roles.value_columns.values()))
    row_annotations = {
        k: np.array(cells, dtype=object)[keep_mask] for k, cells in annotations.items()
    }
    column_annotations = {
        _get_row_name(row, roles.id_column): [row.cells[c].strip() for c in roles.value_columns]
        for row in (*roles.leading_rows, *body.trailing_rows)
    }
    dropped_ids = {
        ("row", "above the header"): [_get_row_name(row, None) for row in header.rows_above],
        ("column", "another measure of a sample"): [names[c] for c in roles.unused_columns],
    }
    return ParsedTable(
        location=source.location,
        encoding=source.encoding,
        layout=header.layout,
        corner="" if roles.id_column is None else names[roles.id_column],
        rows=AxisLabels(kind="row", ids=row_ids, annotations=_make_frame(row_annotations, row_ids)),
        columns=AxisLabels(
            kind="column",
            ids=column_ids,
            annotations=_make_frame(column_annotations, column_ids),
            separated_ids=_find_separated_ids(body),
            is_selected=roles.is_selected,
        ),
        values=body.values if keep_mask.all() else body.values[keep_mask],
        dropped=tuple(
            DroppedIds(axis=axis, reason=reason, ids=pd.Index(ids, dtype=object))
            for (axis, reason), ids in dropped_ids.items()
            if ids
        ),
    )


def _read_body(header: Header, roles: ColumnRoles, specified_decimal: str | None) -> _Body:
    """Parse the body, and again if its cells contradict the roles or the decimal mark."""
    source = header.source
    decimal = specified_decimal or _get_default_decimal(header, roles)
    body = _parse_body(header, roles, decimal)
    may_group = decimal == "." and source.may_group_thousands
    is_ambiguous = not specified_decimal and (
        body.has_other_mark or (may_group and _may_be_grouped_counts(body.values.data, source.text))
    )
    if not body.has_text and not is_ambiguous:
        return body
    rows = list(source.iter_rows(_get_body_offset(header, roles)))
    trailing_rows: list[Row] = []
    if body.has_text:
        while len(rows) > 1 and _is_text_row(rows[-1], roles):
            trailing_rows.insert(0, rows.pop())
        roles = _reassign_text_columns(rows, roles)
    marks = [decimal] if specified_decimal else [decimal, OTHER_MARK[decimal]]
    resolved_decimal = _resolve_decimal(header, roles, rows, marks)
    if resolved_decimal == decimal and not body.has_text:
        return body
    if trailing_rows:
        header = replace(header, source=replace(source, text=source.text[: rows[-1].end]))
    return replace(_parse_body(header, roles, resolved_decimal), trailing_rows=trailing_rows)


def _get_body_offset(header: Header, roles: ColumnRoles) -> int:
    return roles.leading_rows[-1].end if roles.leading_rows else header.end


def _get_default_decimal(header: Header, roles: ColumnRoles) -> str:
    columns = list(islice(roles.value_columns, 100))
    cells = {row.cells[c] for row in header.rows_below for c in columns}
    needs_comma = any("," in c and parse_number(c, ".") is None and not is_text(c) for c in cells)
    return "," if needs_comma or header.source.delimiter == ";" else "."


def _may_be_grouped_counts(values: np.ndarray, text: str) -> bool:
    """Return whether the non-zero `values` could be counts like 754 and 1.431, read as decimals."""
    if (values >= 1000).any() or (values < 1).any():
        return False
    fractions = values % 1
    if not (fractions > 0).any():
        return re.search(r"\.000(?!\d)", text) is not None
    # Of true decimals with three digits, only one in a thousand is an integer.
    return bool((fractions > 0).sum() < 20 * (fractions == 0).sum())


def _parse_body(header: Header, roles: ColumnRoles, decimal: str) -> _Body:
    value_columns = list(roles.value_columns)
    excluded = {*value_columns, *roles.unused_columns}
    texts: dict[int, list[str]] = {c: [] for c in range(len(header.names)) if c not in excluded}
    has_text = False
    has_other_mark = False
    blocks = []
    entry_count = 0
    start = _get_body_offset(header, roles)
    for value_cells, text_cells in _iter_chunks(header, start, value_columns, list(texts)):
        values, irregular_cells = parse_numbers(value_cells, decimal)
        has_text |= any(parse_number(cell, decimal) is None for cell in irregular_cells)
        has_other_mark |= OTHER_MARK[decimal] in value_cells
        values = values.reshape(-1, len(value_columns))
        blocks.append(build_masked_csr(values, values != 0))
        entry_count += blocks[-1].nnz
        TABLE_ENTRIES.check(entry_count, header.source.location, "Filter it first.")
        for column, cells in zip(texts, text_cells, strict=True):
            texts[column] += map(str.strip, cells)
    matrix = sparse.csr_array(sparse.vstack(blocks, format="csr"))
    return _Body(
        roles=roles, values=matrix, texts=texts, has_text=has_text, has_other_mark=has_other_mark
    )


def _iter_chunks(
    header: Header, start: int, value_columns: list[int], text_columns: list[int]
) -> Iterator[tuple[str, list[tuple[str, ...]]]]:
    """Yield each chunk's value cells, one per line in row-major order, and its text columns."""
    text = header.source.text
    delimiter = header.source.delimiter
    width = len(header.names)
    left_count = value_columns[0]
    right_count = width - 1 - value_columns[-1]
    cell_pattern = rf'("[^"\n]*"|[^"\n{delimiter}]*)'
    left_pattern = (cell_pattern + delimiter) * left_count
    right_pattern = (delimiter + cell_pattern) * right_count
    is_contiguous = 0 < len(text_columns) == left_count + right_count == width - len(value_columns)
    # While lines are regular, their values are sliced out as one string. With csv.reader alone,
    # a table of 4,000 x 250 counts takes 1.4 times as long to read.
    while is_contiguous and start < len(text):
        end = text.find("\n", start + CHUNK_CHARACTERS) + 1 or len(text)
        lines = text[start:end].rstrip("\n")
        matches = re.findall(f"(?m)^{left_pattern}(.*){right_pattern}$", lines)
        if len(matches) != lines.count("\n") + 1:
            break
        groups = [tuple(map(itemgetter(i), matches)) for i in range(len(text_columns) + 1)]
        value_rows = groups.pop(left_count)
        value_cells = delimiter.join(value_rows).replace(delimiter, "\n")
        delimiter_counts = set(map(str.count, value_rows, repeat(delimiter)))
        if '"' in value_cells or delimiter_counts != {len(value_columns) - 1}:
            break
        if '"' in lines:
            groups = [tuple(map(str.strip, cells, repeat('"'))) for cells in groups]
        yield value_cells, groups
        start = end
    rows = _iter_complete_rows(header, start)
    while batch := list(islice(rows, 1 + CHUNK_CELLS // width)):
        # A quoted cell may contain a newline, but never NUL. CR is whitespace too.
        value_cells = "\0".join([cells[c] for cells in batch for c in value_columns])
        groups = [tuple(cells[c] for cells in batch) for c in text_columns]
        yield value_cells.replace("\n", "\r").replace("\0", "\n"), groups


def _iter_complete_rows(header: Header, start: int) -> Iterator[list[str]]:
    width = len(header.names)
    for line, _, cells in header.source.iter_rows(start):
        if len(cells) < width or any(map(str.strip, cells[width:])):
            raise header.source.make_error(
                line,
                f"row {cells[0]!r} has {format_count(len(cells), 'cell')}, but the header has "
                f"{width}. Write NA or 0 where there is no value.",
            )
        yield cells


def _is_text_row(row: Row, roles: ColumnRoles) -> bool:
    cells = [cell for c in roles.value_columns if not is_missing(cell := row.cells[c])]
    return len(cells) >= min(2, len(roles.value_columns)) and all(map(is_text, cells))


def _reassign_text_columns(rows: list[Row], roles: ColumnRoles) -> ColumnRoles:
    """Reassign the value columns that are blank in the head, but hold text in later `rows`."""
    if roles.is_selected:
        return roles
    columns = [c for c in roles.value_columns if is_text_column([row.cells[c] for row in rows])]
    ids = {c: name for c, name in roles.value_columns.items() if c not in columns}
    if not ids:
        return roles
    return replace(roles, value_columns=ids, text_columns=sorted(roles.text_columns + columns))


def _resolve_decimal(header: Header, roles: ColumnRoles, rows: list[Row], marks: list[str]) -> str:
    """Return the one of `marks` under which every value cell of `rows` is a number."""
    seen: set[str] = set()
    ambiguity: ValueError | None = None
    for line, _, cells in rows:
        for column in roles.value_columns:
            if (cell := cells[column]) in seen:
                continue
            seen.add(cell)
            values = {m: value for m in marks if (value := parse_number(cell, m)) is not None}
            name = header.names[column]
            subject = f"{cell.strip()!r} in column {name!r}"
            if not values:
                remedy = header.format_remedy("annotation_columns", join_names([name]))
                raise header.source.make_error(
                    line,
                    f"{subject} is not a number. Write a number, NA or nothing. If the column "
                    f"annotates the rows, {remedy}"
                    if is_text(cell)
                    else f"{subject} does not have the decimal mark of the other cells.",
                )
            marks = list(values)
            if ambiguity is None and len(set(values.values())) > 1 and not is_missing(cell):
                first, second = values.values()
                ambiguity = header.source.make_error(
                    line,
                    f"{subject} may be {first:.15g} or {second:.15g}. Set the decimal mark in the "
                    "manifest's column 'decimal', or save the file without thousands separators.",
                )
    if len(marks) > 1 and ambiguity is not None:
        raise ambiguity
    return marks[0]


def _find_nonempty_rows(body: _Body) -> np.ndarray:
    """Return a mask that is False for the rows that consist only of delimiters."""
    id_column = body.roles.id_column
    if not body.texts or (id_column is not None and "" not in body.texts[id_column]):
        return np.ones(body.values.shape[0], dtype=bool)
    missing = body.values.copy()
    missing.data = np.isnan(missing.data).astype(float)
    has_text = np.array([any(cells) for cells in zip(*body.texts.values(), strict=True)])
    return has_text | (missing.sum(axis=1) < missing.shape[1])


def _get_row_ids(header: Header, body: _Body, keep_mask: np.ndarray) -> list[str]:
    roles = body.roles
    if roles.id_column is None:
        return [str(index + 1) for index in range(keep_mask.sum())]
    ids = body.texts[roles.id_column]
    if header.layout.disambiguator is not None:
        for column in find_indices(header.layout.disambiguator, header.names):
            ids = _deduplicate_ids(ids, body.texts[column])
        ids = _deduplicate_ids(ids, [f"row {index + 1}" for index in range(len(ids))])
    ids = list(compress(ids, keep_mask.tolist()))
    if len(set(ids) - {""}) < len(ids):
        # Only the slower row iterator has the line numbers for the message.
        rows = list(header.source.iter_rows(_get_body_offset(header, roles)))
        ids = [row.cells[roles.id_column].strip() for row in rows]
        if "" in ids:
            raise header.source.make_error(
                rows[ids.index("")].line, "the row has values, but no ID."
            )
        remedy = _suggest_duplicate_remedy(header, body)
        header.source.validate_unique_ids(ids, [row.line for row in rows], remedy)
    return ids


def _deduplicate_ids(ids: list[str], suffixes: list[str]) -> list[str]:
    counts = Counter(ids)
    return [
        f"{name or 'unknown'} ({suffix})" if suffix and (counts[name] > 1 or not name) else name
        for name, suffix in zip(ids, suffixes, strict=True)
    ]


def _suggest_duplicate_remedy(header: Header, body: _Body) -> str:
    for column in body.roles.text_columns:
        if len(set(body.texts[column]) - {""}) == len(body.texts[column]):
            remedy = header.format_remedy("id_column", header.names[column])
            return f"Merge or rename it. If the IDs are in another column, {remedy}"
    if body.roles.text_columns and len(body.roles.value_columns) == 1:
        return "If the table is in long form, pivot it to a column per sample."
    return ""


def _make_index(ids: list[str]) -> pd.Index:
    return pd.Index([*map(unescape_formula, ids)] if "'" in "".join(ids) else ids, dtype=object)


def _get_row_name(row: Row, id_column: int | None) -> str:
    cells = [cell.strip() for cell in row.cells]
    return (id_column is not None and cells[id_column]) or next(filter(None, cells))[:80]


def _make_frame(annotations: dict, ids: pd.Index) -> pd.DataFrame:
    """Return `annotations` as a frame, with decimal points in the numeric ones."""
    frame = pd.DataFrame(annotations, ids, dtype=object)
    for name in frame.columns:
        if match_heading(ANNOTATION, name) or match_heading(ABBREVIATION, name):
            frame[name] = frame[name].replace(r"^(-?\d+),(\d+)$", r"\1.\2", regex=True)
    return frame.mask(frame.isin(list(MISSING_VALUES)))


def _find_separated_ids(body: _Body) -> tuple[str, ...]:
    """Return the IDs of the value columns outside the longest run between text columns."""
    ids = body.roles.value_columns
    boundaries = [c for c in body.roles.text_columns if any(body.texts[c])]
    runs = np.searchsorted(boundaries, list(ids))
    run_lengths = np.bincount(runs)
    longest_run = len(run_lengths) - 1 - run_lengths[::-1].argmax()
    return tuple(compress(ids.values(), (runs != longest_run).tolist()))
