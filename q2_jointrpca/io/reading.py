"""Read one table file, or a directory of them."""

from __future__ import annotations

import io
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pandas as pd

from .._utils.docstrings import document_parameters
from .._utils.formatting import format_count, format_truncated_list
from .._utils.model_warnings import emit_warnings
from .._utils.tsv import unescape_formulas
from .._utils.validation import select_field_values
from ..tables.collection import MultiOmicTables
from ..tables.prepare import add_annotations
from ..tables.replaced_zeros import restore_zeros, warn_restored_zeros
from ..tables.stacking import build_cohort_records
from ..tables.table import DroppedIds, OmicTable
from .binary_formats import HDF5_SIGNATURE, JSON_SIGNATURES, is_anndata, read_anndata, read_biom
from .column_classification import build_table
from .columns import are_row_numbers
from .delimited import DelimitedText, decode_text, read_bytes, read_signature, sniff_delimiter
from .excel import XLSX_SIGNATURE, read_sheet
from .levels import select_level
from .manifest import (
    SAMPLES_AS_ROWS,
    TABLE_SUFFIX,
    FileSettings,
    format_remedy,
    list_table_files,
    parse_settings,
)
from .orientation import infer_orientations
from .parsed_table import ParsedTable, parse_table
from .patterns import ROW_NUMBER_HEADING, match_heading


@document_parameters()
def read_tables(
    path: str | Path,
    *,
    name: str | None = None,
    orientation: str | None = None,
    transform: str | None = None,
    pseudocount: float = 1.0,
    weight: float = 1.0,
    level: str | None = None,
    sheet: str | None = None,
    decimal: str | None = None,
    annotation_columns: str | Sequence[str] | None = None,
    feature_metadata: str | None = None,
    header_row: int | None = None,
    id_column: str | int | None = None,
    sample_pattern: str | None = None,
    data_columns: str | Sequence[str] | None = None,
) -> MultiOmicTables:
    """Read BIOM, TSV, CSV (each also gzipped), xlsx, h5ad or h5mu: one file, or a directory.

    The keywords are the columns of the directory's optional manifest.tsv. They apply to every
    file, unless the manifest overrides them.

    Parameters
    ----------
    path : str or Path
        A file or a directory.
    name : str, optional
        The omic's name; the file's unless set.
    orientation : str, optional
        'samples-as-rows' or 'samples-as-columns'; needed where the file does not show it.
    level : str, optional
        Which rows of a MetaPhlAn or HUMAnN table to keep: a rank from 'domain' to 'strain',
        'unstratified', 'stratified' or 'all'. Species, or unstratified rows, unless set.
    sheet : str, optional
        The sheet of a workbook; the only one with numbers unless set.
    decimal : str, optional
        '.' or ','; inferred from the cells unless set.
    annotation_columns : str or list of str, optional
        Further columns or rows of numbers that are not data; or 'none', if all of them are data.
    feature_metadata : str, optional
        The name of a TSV of annotations in the table's directory.
    header_row : int, optional
        The line of the header, counted from 1.
    id_column : str or int, optional
        The column that has the rows' IDs: its heading, or its number counted from 1.
    sample_pattern : str, optional
        A regular expression that matches the whole name of each sample. Its group is the ID.
    data_columns : str or list of str, optional
        Columns or rows that are data, though they might seem not to be.
    {shared}

    Returns
    -------
    MultiOmicTables
        Unless a file is a plain table, a warning says how it was read. `dropped` lists the rest.
    """
    defaults = select_field_values(FileSettings, locals())
    path = Path(path)
    files, messages = list_table_files(path) if path.is_dir() else ({path: {}}, [])
    settings = {file: parse_settings(defaults | row) for file, row in files.items()}
    modalities = {file: read_anndata(file) for file in files if is_anndata(file)}
    contents = {file: _read_file(file, settings[file]) for file in files if file not in modalities}
    orientations = infer_orientations(
        {file: content for file, content in contents.items() if isinstance(content, ParsedTable)},
        settings,
        [content.sample_ids for content in contents.values() if isinstance(content, OmicTable)]
        + [table.sample_ids for by_name in modalities.values() for table in by_name.values()],
    )
    tables = []
    for file, file_settings in settings.items():
        if file in modalities:
            for modality, table in modalities[file].items():
                modality_settings = replace(file_settings, name=modality or file_settings.name)
                tables.append(_apply_settings(table, file, modality_settings))
            continue
        content = contents[file]
        if isinstance(content, ParsedTable):
            if len(files) > 1 and orientations[file] == SAMPLES_AS_ROWS:
                _reject_row_number_ids(content, file_settings)
            table = build_table(content, orientations[file], file_settings)
        else:
            table = content
        tables.append(_apply_settings(table, file, file_settings))
        messages += _describe_import(file, content, tables[-1])
    emit_warnings(messages)
    tables = [restore_zeros(table) for table in tables]
    warn_restored_zeros(tables)
    return MultiOmicTables(tables=tuple(tables))


def _read_file(path: Path, settings: FileSettings) -> ParsedTable | OmicTable:
    """Read `path` in the format that its signature shows: Galaxy and browsers rename files."""
    if read_signature(path).startswith(HDF5_SIGNATURE):
        return read_biom(path, path.name)
    content = read_bytes(path)
    if content.startswith((HDF5_SIGNATURE, *JSON_SIGNATURES)):
        return read_biom(content, path.name)
    if content.startswith(XLSX_SIGNATURE):
        source, other_sheets = read_sheet(content, path.name, settings.sheet)
        parsed = parse_table(source, settings)
        if not other_sheets:
            return parsed
        ids = pd.Index(other_sheets, dtype=object)
        unread = DroppedIds(axis="sheet", reason="not the table", ids=ids)
        return replace(parsed, dropped=(unread, *parsed.dropped))
    text, encoding = decode_text(content, path.name)
    del content  # as large as the text
    delimiter = sniff_delimiter(text, path.name)
    source = DelimitedText(text=text, location=path.name, delimiter=delimiter, encoding=encoding)
    return parse_table(source, settings)


def _reject_row_number_ids(parsed: ParsedTable, settings: FileSettings) -> None:
    ids = parsed.rows.ids
    is_range = ids[0] in ("0", "1") and are_row_numbers(ids) and int(ids[-1]) <= len(ids)
    if settings.id_column is None and match_heading(ROW_NUMBER_HEADING, parsed.corner) and is_range:
        remedy = format_remedy("id_column", "1", parsed.location)
        raise ValueError(
            f"{parsed.location}: its sample IDs, {format_truncated_list(ids)}, seem to be row "
            f"numbers, which would pair the tables by row. If they are the IDs, {remedy}"
        )


def _apply_settings(table: OmicTable, path: Path, settings: FileSettings) -> OmicTable:
    # Galaxy stores every upload as dataset_<number>.dat, which is not a useful name.
    default_name = "table" if path.match("dataset_*.dat") else TABLE_SUFFIX.sub("", path.name)
    table = replace(
        table,
        name=settings.name or default_name,
        name_is_stated=settings.name is not None,
        transform=settings.transform or "rclr",  # type: ignore[arg-type]
        transform_is_stated=settings.transform is not None,
        pseudocount=settings.pseudocount,
        weight=settings.weight,
    )
    if settings.cohorts:
        cohorts = _read_companion_file(path.parent / settings.cohorts)
        if "cohort" not in cohorts:
            raise ValueError(f"{settings.cohorts} must have sample IDs and a column 'cohort'.")
        table = replace(table, cohorts=build_cohort_records(cohorts["cohort"]))
    if settings.feature_metadata:
        annotations = _read_companion_file(path.parent / settings.feature_metadata)
        table = add_annotations(table, annotations)
    return select_level(table, settings.level)


def _read_companion_file(path: Path) -> pd.DataFrame:
    text, _ = decode_text(read_bytes(path), path.name)
    frame = pd.read_csv(
        io.StringIO(text), sep="\t", dtype=object, keep_default_na=False, na_values=[""]
    )
    return unescape_formulas(frame.set_index(frame.columns[0]))


def _describe_import(path: Path, content: ParsedTable | OmicTable, table: OmicTable) -> list[str]:
    """Return a warning that says how `content` became `table`, or none for a plain table."""
    details = [
        f"left out {format_count(len(d.ids), d.axis)} ({d.reason}): {format_truncated_list(d.ids)}"
        for d in table.dropped
    ]
    origin = ""
    if isinstance(content, ParsedTable):
        if content.layout.program:
            origin = f", from {content.layout.program}"
        if (encoding := content.encoding) and not encoding.startswith("utf"):
            details.append(f"it is not UTF-8, and was taken as {encoding}, so check its accents")
    if not origin and not details:
        return []
    return [f"{path.name}{origin}: read {'; '.join([table.summary, *details])}."]
