"""Write a page as HTML that needs no network and no server."""

import json
import re
from importlib.resources import files
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
import pandas as pd

from ..._utils.atomic_write import stage_directory
from ..._utils.formatting import format_truncated_list
from ..._utils.tsv import escape_formulas, write_rows
from .charts import THEME
from .elements import FeatureSearch, Figure, Page, Table

ASSETS = files(__package__) / "assets"
# About two screens. The TSV has every row.
MAX_TABLE_ROWS = 60
LINKED_FILES = ("figures.js", "vega.js", "report.js", "report.css")
# Concatenated into report.js.
BUNDLED_SCRIPTS = ("report.js", "saving.js", "finder.js")


def write_page(page: Page, output_dir: str | Path) -> None:
    """Write index.html to `output_dir`, with its scripts and a TSV for every figure and table."""
    directory = Path(output_dir)
    previous_files = _list_report_files(directory)
    with stage_directory(directory, "index.html", previous_files) as staging_directory:
        _write_files(page, staging_directory)
        paths = staging_directory.rglob("*.*")
        new_files = {p.relative_to(staging_directory).as_posix() for p in paths} - previous_files
        if conflicts := sorted(name for name in new_files if (directory / name).exists()):
            raise FileExistsError(
                f"output_dir {directory} contains {format_truncated_list(conflicts)}, which no "
                "report wrote and this one would overwrite. Choose another output_dir."
            )


def _list_report_files(directory: Path) -> set[str]:
    """Return the relative paths of the files of a report that `directory` already contains."""
    index_path = directory / "index.html"
    html = index_path.read_bytes() if index_path.is_file() else b""
    if not all(f'"{name}"'.encode() in html for name in LINKED_FILES):
        return set()
    tables = re.findall(rb'<a href="(data/[\w-]+\.tsv)" download>', html)
    return {index_path.name, *LINKED_FILES, *map(bytes.decode, tables)}


def _write_files(page: Page, directory: Path) -> None:
    (directory / "data").mkdir()
    sections = [(s.title, [e for e in s.parts if e is not None]) for s in page.sections]
    elements = [e for _, contents in sections for e in contents if not isinstance(e, str)]
    for element in elements:
        download = element.download
        if isinstance(element, Table) and download is None:
            download = element.preview
        _write_tsv(download, directory / "data" / f"{element.name}.tsv")

    figures = [element for element in elements if isinstance(element, Figure)]
    datasets = {name: frame for figure in figures for name, frame in figure.data.items()}
    report = {
        "theme": THEME,
        "figures": {figure.name: _serialize_figure(figure) for figure in figures},
        "finders": {
            e.name: {"features": _serialize_frame(e.features), "pairs": _serialize_frame(e.pairs)}
            for e in elements
            if isinstance(e, FeatureSearch)
        },
        "datasets": {name: _serialize_frame(frame) for name, frame in datasets.items()},
    }
    # A script file rather than JSON: a file:// page may not fetch, and unlike an inline script a
    # file cannot be terminated by a tag in user input.
    texts = {
        "figures.js": f"window.REPORT = {json.dumps(report, separators=(',', ':'))};\n",
        "report.js": "\n".join(map(_read_asset, BUNDLED_SCRIPTS)),
        "report.css": _read_asset("report.css"),
        "index.html": _load_template().render(page=page, sections=[s for s in sections if s[1]]),
    }
    for name, text in texts.items():
        (directory / name).write_text(text, encoding="utf-8")
    (directory / "vega.js").write_bytes((ASSETS / "vega.js").read_bytes())  # built by setup.py


def _write_tsv(table: pd.DataFrame, path: Path) -> None:
    """Write `table` to `path`, escaping text that a spreadsheet would evaluate as a formula."""
    if table.index.name is not None:
        table = table.reset_index(allow_duplicates=True)
    table = escape_formulas(table)
    write_rows(path, [list(map(str, table.columns))], table, float_format="%.6g")


def _serialize_figure(figure: Figure) -> dict[str, Any]:
    charts = list({id(choice.chart): choice.chart for choice in figure.choices}.values())
    spec_indices = {id(chart): index for index, chart in enumerate(charts)}
    specs = [chart.to_dict(validate=False) for chart in charts]
    return {
        "specs": [
            {k: v for k, v in spec.items() if k not in ("$schema", "config")} for spec in specs
        ],
        "choices": [
            {
                "spec": spec_indices[id(c.chart)],
                "values": c.values,
                "label": c.label,
                "note": c.note,
            }
            for c in figure.choices
        ],
        "data": list(figure.data),
    }


def _serialize_frame(frame: pd.DataFrame) -> dict[str, list]:
    """Return the columns of `frame` to five significant digits: far smaller than a list of rows."""
    columns = {}
    for name, column in frame.items():
        if column.dtype.kind == "f":
            # One format operation for the column is four times as fast as one for each value.
            text = "%.5g " * len(column) % tuple(column.tolist())
            rounded = np.array(text.split(), dtype=float)
            values = np.where(np.isfinite(rounded), rounded.astype(object), np.array(None)).tolist()
        else:
            values = column.astype(object).where(column.notna(), None).tolist()
        columns[str(name)] = values
    return columns


def _format_cell(value: object) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.3g}"
    return "" if value is None else str(value)


def _load_template() -> jinja2.Template:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["cell"] = _format_cell
    environment.tests["figure"] = lambda element: isinstance(element, Figure)
    environment.tests["search"] = lambda element: isinstance(element, FeatureSearch)
    return environment.from_string(_read_asset("page.html"), {"max_rows": MAX_TABLE_ROWS})


def _read_asset(name: str) -> str:
    return (ASSETS / name).read_text(encoding="utf-8")
