"""Find a table's header row, and the layout of the program that wrote the table."""

import re
from collections import Counter
from dataclasses import dataclass, replace
from itertools import filterfalse

from .delimited import PLAIN_NUMBER, DelimitedText, Row
from .manifest import format_remedy
from .patterns import find_indices, match_cell
from .vendor_formats import GENERIC_LAYOUT, LAYOUTS, Layout

# A program's fixed headings are among this many first or last columns.
MAX_INSPECTED_HEADINGS = 300
# Metabolon and LEfSe have a row above the header for each sample metadata variable.
MAX_METADATA_ROWS = 40


@dataclass(frozen=True, eq=False, kw_only=True)
class Header:
    source: DelimitedText
    layout: Layout
    line: int
    end: int  # the offset in the text just after the header
    names: list[str]
    rows_above: list[Row]
    rows_below: list[Row]  # the first few, padded to the header's width

    def get_cells(self, column: int) -> list[str]:
        return [row.cells[column] for row in self.rows_below]

    def make_error(self, message: str) -> ValueError:
        return self.source.make_error(self.line, message)

    def format_remedy(self, setting: str, value: str) -> str:
        return format_remedy(setting, value, self.source.location)


def find_header(source: DelimitedText, header_row: int | None) -> Header:
    """Return the header on line `header_row`, or else a known program's, or the first full row."""
    source, layouts = _extract_section(source)
    rows = source.read_head(header_row or 0)
    if header_row is None:
        default_index = _find_first_full_row(source, rows)
        candidates = range(min(default_index + MAX_METADATA_ROWS + 1, len(rows)))
    else:
        lines = [row.line for row in rows]
        if header_row not in lines:
            raise source.make_error(header_row, "header_row names this line, which is empty.")
        default_index = lines.index(header_row)
        candidates = range(default_index, default_index + 1)
    matches = ((i, layout) for i in candidates for layout in _match_layouts(layouts, rows, i))
    index, layout = next(matches, (default_index, GENERIC_LAYOUT))
    line, end, cells = rows[index]
    if layout.remedy:
        raise source.make_error(
            line, f"this file of {layout.program} is not a table of samples. {layout.remedy}"
        )
    below = rows[index + 1 :]
    if not below:
        raise source.make_error(line, "there is a header, but no values under it.")
    names = _pad_names(cells, below)
    return Header(
        source=source,
        layout=layout,
        line=line,
        end=end,
        names=names,
        rows_above=rows[:index],
        rows_below=[r._replace(cells=r.cells + [""] * (len(names) - len(r.cells))) for r in below],
    )


def _extract_section(source: DelimitedText) -> tuple[DelimitedText, list[Layout]]:
    """Return the section of `source` that holds the table, and the layouts that it may have."""
    for layout in LAYOUTS:
        if layout.section and source.text.startswith("#"):
            opening, closing = layout.section
            if match := re.search(
                rf"(?s)\n{opening}[^\n]*(?P<table>.*?)(\n{closing}|\Z)", source.text
            ):
                # Empty lines replace the preamble, so that line numbers stay correct.
                text = "\n" * source.text.count("\n", 0, match.start("table")) + match["table"]
                return replace(source, text=text, delimiter="\t"), [layout]
    return source, [layout for layout in LAYOUTS if not layout.section]


def _match_layouts(layouts: list[Layout], rows: list[Row], index: int) -> list[Layout]:
    """Return the `layouts` whose header could be `rows[index]`."""
    cells = rows[index].cells
    if len(cells) < 2:
        return []
    edge_cells = {*cells[:MAX_INSPECTED_HEADINGS], *cells[-MAX_INSPECTED_HEADINGS:]}
    headings = [*filterfalse(PLAIN_NUMBER.fullmatch, edge_cells)]
    return [
        layout
        for layout in layouts
        if match_cell(layout.corner, cells[0])
        and all(find_indices(pattern, headings) for pattern in layout.headings)
        and (not layout.is_below_class_row or (index > 0 and _is_class_row(rows[0].cells, cells)))
    ]


def _is_class_row(labels: list[str], names: list[str]) -> bool:
    is_full = len(labels) == len(names) and all(labels[: len(labels) // 2 + 1])
    return is_full and len(set(labels)) < len(set(names))


def _find_first_full_row(source: DelimitedText, rows: list[Row]) -> int:
    """Return the index of the first row over half as wide as the widest. Titles are narrower."""
    # R fills the empty rows above a header with NA.
    widths = [0 if set(r.cells) == {"NA"} else len(r.cells) - r.cells.count("") for r in rows]
    if max(widths) < 2:
        raise source.make_error(
            rows[0].line, "there is one column. Separate cells by tabs, commas or semicolons."
        )
    return next(index for index, width in enumerate(widths) if 2 * width > max(widths))


def _pad_names(names: list[str], rows: list[Row]) -> list[str]:
    """Pad or trim `names` to the most common width of `rows`."""
    width = Counter(len(row.cells) for row in rows).most_common(1)[0][0]
    if width == len(names) + 1 and any(row.cells[-1] for row in rows if len(row.cells) == width):
        names = ["", *names]  # R's write.table gives the IDs no heading
    names = names + [""] * (width - len(names))
    while len(names) > width and not names[-1]:
        names.pop()
    return names
