"""List the table files of a directory, with their settings from manifest.tsv or the caller."""

import csv
import io
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from .._utils.atomic_write import is_interrupted
from .._utils.formatting import format_truncated_list
from .._utils.tsv import unescape_formula
from .._utils.validation import validate_choice, validate_integer
from ..tables.table import TRANSFORMS
from ..tables.taxonomy import RANKS
from .delimited import decode_text, read_bytes

MANIFEST = "manifest.tsv"
SAMPLES_AS_ROWS = "samples-as-rows"
SAMPLES_AS_COLUMNS = "samples-as-columns"
SETTING_CHOICES = {
    "orientation": (SAMPLES_AS_ROWS, SAMPLES_AS_COLUMNS),
    "transform": TRANSFORMS,
    "level": (*RANKS, "unstratified", "stratified", "all"),
    "decimal": (".", ","),
}
# The settings that name another file of the directory.
COMPANION_SETTINGS = ("feature_metadata", "cohorts")
IGNORED_COLUMNS = ("note", "notes", "comment", "comments", "description")
TABLE_SUFFIX = re.compile(r"(?i)\.(?:biom|tsv|csv|txt|tab|shared|xlsx|xlsm|h5ad|h5mu)(?:\.gz)?$")
NON_TABLE_NAME = re.compile(r"(?i)metadata|^readme|^taxonomy\.")


@dataclass(frozen=True, kw_only=True)
class FileSettings:
    """One file's settings. docs/input.md explains each as the manifest column of that name."""

    name: str | None = None
    orientation: str | None = None
    transform: str | None = None
    pseudocount: float = 1.0
    weight: float = 1.0
    level: str | None = None
    sheet: str | None = None
    decimal: str | None = None
    annotation_columns: tuple[str, ...] | None = None
    feature_metadata: str | None = None  # a file in the table's directory
    cohorts: str | None = None  # a file in the table's directory, with each sample's cohort
    header_row: int | None = None
    id_column: str | None = None
    sample_pattern: str | None = None
    data_columns: tuple[str, ...] | None = None

    def is_data(self, name: str) -> bool:
        return name in (self.data_columns or ())

    def may_annotate(self, name: str) -> bool:
        """Return whether a numeric row or column may become an annotation by its `name` alone."""
        return self.annotation_columns != () and not self.is_data(name)


def parse_settings(raw_settings: Mapping[str, Any]) -> FileSettings:
    for key in raw_settings:
        validate_choice("A setting of a table file", key, [f.name for f in fields(FileSettings)])
    return FileSettings(
        **{k: _parse_setting(k, value) for k, value in raw_settings.items() if value is not None}
    )


def list_table_files(directory: Path) -> tuple[dict[Path, dict[str, str]], list[str]]:
    """Return the manifest row of each table in `directory`, and warnings about skipped files."""
    if is_interrupted(directory):
        raise ValueError(f"Writing {directory} was interrupted. Write it again.")
    # Names that start with '~$' are Excel's lock files.
    paths = {
        path.name: path
        for path in sorted(directory.iterdir())
        if path.is_file() and not path.name.startswith((".", "~$"))
    }
    rows = _read_manifest(directory, paths)
    companions = {
        MANIFEST,
        *(row.get(key, "").casefold() for row in rows.values() for key in COMPANION_SETTINGS),
    }
    unlisted = [name for name in paths if name not in rows and name.casefold() not in companions]
    skipped = [n for n in unlisted if NON_TABLE_NAME.search(n) or not TABLE_SUFFIX.search(n)]
    rows |= {name: {} for name in unlisted if name not in skipped}
    if not rows:
        raise ValueError(f"{directory} holds no table: no BIOM, TSV, CSV or xlsx file.")
    message = (
        f"Not read as tables: {format_truncated_list(skipped, 9)}. To read one, list it in "
        f"{MANIFEST}."
    )
    return {paths[name]: row for name, row in rows.items()}, [message] if skipped else []


def format_remedy(setting: str, value: str, location: str) -> str:
    """Return the end of an error message: how to set `setting` for the file at `location`."""
    file_name = location.partition(", sheet ")[0]
    return (
        f"pass {setting}={value!r} to read_tables, or import a directory with this {MANIFEST}:\n"
        f"file\t{setting}\n{file_name}\t{value}"
    )


def join_names(names: Iterable[str]) -> str:
    """Join `names` into one manifest cell."""
    return ", ".join(name.replace(",", "\\,") for name in names)


def _parse_setting(key: str, value: Any) -> Any:
    if key in SETTING_CHOICES:
        value = str(value).casefold().replace("_", "-").replace(" ", "-")
        value = "domain" if value == "kingdom" else value
        validate_choice(key, value, SETTING_CHOICES[key])
    elif key in ("pseudocount", "weight") and isinstance(value, str):
        try:
            return float(value.replace(",", "."))
        except ValueError:
            raise ValueError(f"{key} must be a number, not {value!r}.") from None
    elif key in ("annotation_columns", "data_columns"):
        if not isinstance(value, str):
            return tuple(value)
        names = (name.strip().replace("\\,", ",") for name in re.split(r"(?<!\\),", value))
        return () if value.casefold() == "none" else tuple(filter(None, names))
    elif key == "header_row":
        return validate_integer(key, int(value) if str(value).isdecimal() else value, 1)
    elif key == "id_column":
        return str(value)
    elif key == "sample_pattern":
        try:
            re.compile(value)
        except re.error as error:
            raise ValueError(f"{key} {value!r} is not a regular expression: {error}.") from None
    return value


def _read_manifest(directory: Path, paths: Mapping[str, Path]) -> dict[str, dict[str, str]]:
    """Return the non-empty cells of each manifest row, by file name."""
    manifest = next((path for name, path in paths.items() if name.casefold() == MANIFEST), None)
    if manifest is None:
        for name in paths:
            if re.match(r"(?i)manifest\.(csv|txt|tsv|xls)", name):
                raise ValueError(f"Save {name} with tabs between its columns, as {MANIFEST}.")
        return {}
    text, _ = decode_text(read_bytes(manifest), MANIFEST)
    reader = csv.reader(io.StringIO(text), delimiter="\t")
    header: list[str] = []
    rows: dict[str, dict[str, str]] = {}
    for cells in ([str(unescape_formula(cell.strip())) for cell in row] for row in reader):
        if not any(cells) or cells[0].startswith("#"):
            continue
        try:
            if not header:
                header = [cell.casefold().replace("-", "_").replace(" ", "_") for cell in cells]
                if "file" not in header:
                    raise ValueError("it needs a column 'file', and tabs between its columns.")
                if duplicates := [key for key in header if key and header.count(key) > 1]:
                    raise ValueError(f"the column {duplicates[0]!r} is repeated.")
                continue
            if any(cells[len(header) :]):
                raise ValueError(f"there are {len(cells)} cells, but {len(header)} columns.")
            pairs = zip(header, cells, strict=False)
            row = {key: cell for key, cell in pairs if cell and key not in IGNORED_COLUMNS}
            name = row.pop("file", "")
            for file_name in (name, *(row.get(key, name) for key in COMPANION_SETTINGS)):
                if file_name not in paths:
                    raise ValueError(
                        f"{directory.name} has no file {file_name!r}; it has "
                        f"{format_truncated_list(paths, 9)}."
                    )
            if name in rows:
                raise ValueError(f"{name!r} is listed twice.")
            parse_settings(row)  # validate here, where the line is known
            rows[name] = row
        except ValueError as error:
            raise ValueError(f"{MANIFEST}, line {reader.line_num}: {error}") from None
    return rows
