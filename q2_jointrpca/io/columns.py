"""Assign each column of a delimited table its role: IDs, values or annotations."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import filterfalse, takewhile

from .._utils.formatting import format_count, format_truncated_list
from .delimited import PLAIN_NUMBER, Row, is_missing, is_text, parse_number
from .header import Header
from .manifest import SAMPLES_AS_ROWS, FileSettings, join_names
from .patterns import (
    ANNOTATION,
    CLASS_LABEL,
    FEATURE_HEADING,
    ROW_NUMBER_HEADING,
    SAMPLE_HEADING,
    extract_id,
    find_indices,
    match_cell,
    match_heading,
)
from .vendor_formats import GENERIC_LAYOUT

# Only this many first and last columns are inspected for IDs and annotations.
EDGE_COLUMN_COUNT = 100
# A column with more distinct texts is not a sample with unusual markers of missing values.
MAX_MISSING_MARKERS = 2


@dataclass(frozen=True, eq=False, kw_only=True)
class ColumnRoles:
    """The zero-based indices of a table's columns, by role."""

    id_column: int | None  # None if the rows are identified by their numbers
    value_columns: dict[int, str]  # each with its ID
    text_columns: list[int]
    unused_columns: list[int]  # such as a sample's other measures
    is_selected: bool  # by a pattern, so that no value column is ambiguous
    leading_rows: list[Row]  # below the header; they annotate the columns


def assign_columns(header: Header, settings: FileSettings) -> ColumnRoles:
    names = header.names
    id_column = _find_id_column(header, settings.id_column)
    columns = [c for c in range(len(names)) if c != id_column]
    selected = _select_value_columns(header, settings, columns)
    annotations = _find_declared_annotations(header, settings)
    if id_column and _is_row_number_column(header, 0):
        annotations.add(0)
    ids = selected or _strip_affixes(
        header, [c for c in columns if names[c] and c not in annotations]
    )
    ids = {c: name for c, name in ids.items() if c not in annotations}
    leading_rows = _find_leading_rows(header, settings, id_column, list(ids))
    if not selected:
        text_columns = _find_text_columns(header.rows_below[len(leading_rows) :], ids)
        ids = {c: name for c, name in ids.items() if c not in text_columns}
    remaining = [c for c in columns if names[c] and c not in ids]
    if len(ids) < (2 if len(remaining) > 1 and not selected else 1):
        raise header.make_error(
            f"only {format_count(len(ids), 'column')} of numbers, beside the text in "
            f"{format_truncated_list([names[c] for c in remaining])}. Is this metadata, and not a "
            "table? If it is in long form, with a row for each sample and feature, pivot it to a "
            "column per sample."
        )
    if settings.header_row is None and id_column is not None and header.layout is GENERIC_LAYOUT:
        _reject_numeric_header(header, names[id_column], ids.values())
    if not _are_unique(ids.values()):
        remedy = ""
        if leading_rows:
            remedy = "Rename it. If the next row has the IDs, "
            remedy += header.format_remedy("header_row", str(leading_rows[0].line))
        elif header.rows_above:
            remedy = "If the header takes two rows, join them into one."
        header.source.validate_unique_ids(list(ids.values()), [header.line] * len(ids), remedy)
    unused = _find_other_measures(header, ids, remaining)
    return ColumnRoles(
        id_column=id_column,
        value_columns=ids,
        text_columns=[c for c in remaining if c not in unused],
        unused_columns=sorted(unused),
        is_selected=bool(selected),
        leading_rows=leading_rows,
    )


def are_row_numbers(cells: Sequence[str]) -> bool:
    """Return whether `cells` are increasing integers. Filtering may have left gaps."""
    if not all(cell.isdecimal() and str(int(cell)) == cell for cell in cells):
        return False
    return sorted(set(map(int, cells))) == [*map(int, cells)]


def is_text_column(cells: list[str]) -> bool:
    """Return whether `cells` are clearly text. In any other column, a text cell is an error."""
    non_missing = [*filterfalse(is_missing, cells)]
    texts = [*filter(is_text, non_missing)]
    if not any(re.search(r"\d", cell) and not is_text(cell) for cell in non_missing):
        return bool(texts)
    return 2 * len(texts) > len(non_missing) and len(set(texts)) > MAX_MISSING_MARKERS


def _find_id_column(header: Header, id_column: str | None) -> int | None:
    """Return the index of the column of row IDs, or None if a known program wrote no IDs."""
    names = header.names
    if id_column is not None:
        if id_column in names:
            return names.index(id_column)
        if id_column.isdecimal() and 1 <= int(id_column) <= len(names):
            return int(id_column) - 1
        raise header.make_error(
            f"id_column names {id_column!r}, but the header has {format_truncated_list(names, 9)}."
        )
    if header.layout.id_columns:
        matches = (c for pattern in header.layout.id_columns for c in find_indices(pattern, names))
        return next((c for c in matches if any(header.get_cells(c))), None)
    edge_columns = _get_edge_columns(range(len(names)))
    first, *others = [c for c in edge_columns if names[c] or any(header.get_cells(c))]
    cells = header.get_cells(first)
    if _is_id_heading(names[first]) or (any(map(is_text, cells)) and _are_unique(cells)):
        return first
    for column in others:
        if _is_id_heading(names[column]):
            is_usable = _are_unique(header.get_cells(column)) or not _are_unique(cells)
            return column if is_usable else first
    if others and _is_row_number_column(header, first):
        next_cells = header.get_cells(others[0])
        if all(map(is_text, next_cells)) and _are_unique(next_cells):
            return others[0]
    if not others or any(map(is_text, cells)) or match_heading(ANNOTATION, names[first]):
        return first

    # Numbers in the first column may be IDs, or a sample's values.
    last_cells = header.get_cells(others[-1])
    ends_in_text = all(map(is_text, last_cells))
    has_sample_name = not match_heading(ROW_NUMBER_HEADING, names[first]) and all(
        re.search(r"\D.*\d.?$", names[c]) for c in (first, others[0])
    )
    if has_sample_name and ends_in_text and _are_unique(last_cells):
        return others[-1]
    has_fractions = any(re.fullmatch(r"-?\d*[.,]\d+", cell) for cell in cells)
    if has_sample_name or (has_fractions and ends_in_text):
        candidate = names[others[-1] if ends_in_text else first]
        raise header.make_error(
            f"the first column, {names[first]!r}, seems to hold values. Add a column of IDs. If "
            f"{candidate!r} has them, {header.format_remedy('id_column', candidate)}"
        )
    return first


def _get_edge_columns(columns: Sequence[int]) -> list[int]:
    return sorted({*columns[:EDGE_COLUMN_COUNT], *columns[-EDGE_COLUMN_COUNT:]})


def _is_id_heading(name: str) -> bool:
    return not match_heading(ANNOTATION, name) and (
        match_heading(SAMPLE_HEADING, name) or match_heading(FEATURE_HEADING, name)
    )


def _is_row_number_column(header: Header, column: int) -> bool:
    has_heading = match_heading(ROW_NUMBER_HEADING, header.names[column])
    return has_heading and are_row_numbers(header.get_cells(column))


def _are_unique(cells: Collection[str]) -> bool:
    return len(set(cells)) == len(cells)


def _reject_numeric_header(header: Header, corner: str, ids: Collection[str]) -> None:
    """Raise if the header is a data row. If samples are numbered, `corner` is not an ID."""
    if all(map(PLAIN_NUMBER.fullmatch, ids)):
        corner_is_id = re.search(r"\d|_.*_", corner) and not _is_id_heading(corner)
        if corner_is_id or (len(ids) > 2 and len(set(ids)) <= len(ids) / 2):
            remedy = header.format_remedy("header_row", str(header.line))
            raise header.make_error(
                "it seems to hold values, so the file has no header. Add one that names the "
                f"samples. If this is the header, {remedy}"
            )


def _select_value_columns(
    header: Header, settings: FileSettings, columns: list[int]
) -> dict[int, str]:
    """Return the IDs of the `columns` that a pattern or a row above the header selects."""
    layout = header.layout
    patterns = layout.value_columns
    if settings.sample_pattern and SAMPLES_AS_ROWS not in (
        settings.orientation,
        layout.orientation,
    ):
        patterns = (settings.sample_pattern,)
    for pattern in patterns:
        ids = {c: extract_id(m) for c in columns if (m := match_cell(pattern, header.names[c]))}
        if ids:
            id_set = set(ids.values())
            return {
                column: name
                for column, name in ids.items()
                if sum(f"{channel} {name}" in id_set for channel in layout.channels) < 2
            }
    for _, _, cells in header.rows_above:
        for start in find_indices(layout.block_title, cells):
            end = next((c for c in range(start + 1, len(cells)) if cells[c]), len(cells))
            return {c: header.names[c] for c in range(start, end)}
    for key in layout.sample_id_rows:
        for _, _, cells in header.rows_above:
            if key_columns := find_indices(key, cells):
                ids = {c: cells[c] for c in columns if key_columns[0] < c < len(cells) and cells[c]}
                if _are_unique(ids.values()):
                    return ids
    return {}


def _find_declared_annotations(header: Header, settings: FileSettings) -> set[int]:
    """Return the annotation columns that `settings` or the program's layout declares."""
    names = header.names
    layout = header.layout
    columns = {*find_indices(layout.annotations, names), *_find_statistic_columns(header)}
    user_specified = set(settings.annotation_columns or ())
    columns.update(c for c, name in enumerate(names) if name in user_specified)
    columns.update(range(max(find_indices(layout.last_annotation, names), default=-1) + 1))
    for total in find_indices(layout.total_column, names):
        columns.update(
            takewhile(partial(_is_subtotal, header, total), range(total + 1, len(names)))
        )
    return {c for c in columns if c >= len(names) or not settings.is_data(names[c])}


def _find_statistic_columns(header: Header) -> set[int]:
    marker = header.layout.statistic_marker
    return {c for row in header.rows_above for c in find_indices(marker, row.cells)}


def _is_subtotal(header: Header, total_column: int, column: int) -> bool:
    pairs = zip(header.get_cells(column), header.get_cells(total_column), strict=True)
    return all(c.isdecimal() and int(c) <= (parse_number(total, ".") or 0) for c, total in pairs)


def _strip_affixes(header: Header, columns: list[int]) -> dict[int, str]:
    """Return the headings of `columns`, without the layout's affixes if they stay unique."""
    names = {c: header.names[c] for c in columns}
    if header.layout.affixes is None:
        return names
    affixes = re.compile(header.layout.affixes, re.IGNORECASE)
    stripped = {c: affixes.sub("", name) or name for c, name in names.items()}
    return stripped if _are_unique(stripped.values()) else names


def _find_leading_rows(
    header: Header, settings: FileSettings, id_column: int | None, columns: list[int]
) -> list[Row]:
    """Return the rows directly below the header that annotate `columns`."""

    def is_annotation(row: Row) -> bool:
        name = "" if id_column is None else row.cells[id_column]
        if name in (settings.annotation_columns or ()):
            return True
        if match_heading(CLASS_LABEL, name) and settings.may_annotate(name):
            return True
        cells = [*filterfalse(is_missing, (row.cells[c] for c in _get_edge_columns(columns)))]
        return bool(cells) and all(map(is_text, cells))

    rows = header.rows_below
    flags = [is_annotation(row) for row in rows]
    # If every row is text, the error concerns the columns, and not the rows.
    if all(flags):
        return []
    leading_count = flags.index(False)
    later = [index for index in range(leading_count, len(rows)) if flags[index]]
    if id_column is not None and later and sum(flags) > 1 and not flags[-1]:
        enclosed = [rows[index] for index in range(later[-1]) if not flags[index]]
        names = [row.cells[id_column] for row in enclosed]
        value = join_names([*(settings.annotation_columns or ()), *names])
        raise header.source.make_error(
            enclosed[0].line,
            f"{format_truncated_list(names, 9)} lie among rows of text. If they also annotate the "
            "columns, " + header.format_remedy("annotation_columns", value),
        )
    return rows[:leading_count]


def _find_text_columns(rows: list[Row], columns: Collection[int]) -> set[int]:
    cells = {cell for row in rows for cell in row.cells}
    texts = set(filter(is_text, filterfalse(PLAIN_NUMBER.fullmatch, cells)))
    candidates = {c for row in rows for c, cell in enumerate(row.cells) if cell in texts}
    return {c for c in candidates if c in columns and is_text_column([r.cells[c] for r in rows])}


def _find_other_measures(header: Header, ids: dict[int, str], columns: list[int]) -> set[int]:
    """Return the non-value `columns` that belong to samples, and so annotate no feature."""
    statistics = _find_statistic_columns(header)
    stems = {name for c, name in ids.items() if name != header.names[c]}
    if not stems or not columns:
        return statistics
    any_stem = re.compile(rf"(?<![^\W_])({'|'.join(map(re.escape, stems))})(?![^\W_])")
    return statistics | {c for c in columns if any_stem.search(header.names[c])}
