"""Small table files, written for one test."""

import io

import numpy as np
import openpyxl

import q2_jointrpca as jr

SAMPLES = ["g1", "g2", "g3", "k1", "k2"]
COUNTS = np.random.default_rng(1).integers(20, 900, (8, len(SAMPLES)))


def format_rows(rows, sep="\t", end="\n"):
    quoted = ([f'"{c}"' if sep in str(c) else str(c) for c in row] for row in rows)
    return "".join(sep.join(row) + end for row in quoted)


def make_table(headings, cells, samples="{}", trailing_columns=None, sep="\t"):
    """Format COUNTS between other columns, in whose `cells` {} is the row number."""
    trailing_columns = trailing_columns or {}
    header = [*headings, *map(samples.format, SAMPLES), *trailing_columns]
    rows = [
        [*(c.format(n) for c in cells), *counts, *(c.format(n) for c in trailing_columns.values())]
        for n, counts in enumerate(COUNTS, 1)
    ]
    return format_rows([header, *rows], sep)


def make_transposed_table(headings, cells, features="Otu{}", trailing_columns=None, sep="\t"):
    """Format COUNTS with samples as rows. In `cells`, {} is the sample and {n} its index."""
    trailing_columns = trailing_columns or {}
    header = [*headings, *(features.format(n + 1) for n in range(len(COUNTS))), *trailing_columns]
    rows = [
        [
            *(c.format(s, n=n) for c in cells),
            *counts,
            *(c.format(s, n=n) for c in trailing_columns.values()),
        ]
        for n, (s, counts) in enumerate(zip(SAMPLES, COUNTS.T, strict=True))
    ]
    return format_rows([header, *rows], sep)


def make_row(*cells, value=7, sep="\t"):
    return format_rows([[*cells, *[value] * len(SAMPLES)]], sep)


def make_workbook(sheets, modify_sheet=lambda sheet: None):
    book = openpyxl.Workbook()
    file = io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for cells in rows:
            sheet.append(cells)
        modify_sheet(sheet)
    book.save(file)
    return file.getvalue()


def read_content(directory, content, name="t.csv", **settings):
    (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return jr.read_tables(directory / name, **settings).tables[0]


def assert_counts(table, features=None):
    assert list(table.sample_ids) == SAMPLES
    np.testing.assert_array_equal(table.values.toarray(), COUNTS)
    if features:
        assert list(table.feature_ids) == [features.format(n + 1) for n in range(len(COUNTS))]


def get_dropped_ids(table):
    return {name for entry in table.dropped for name in entry.ids}
