"""Write tables to a directory from which `read_tables` restores them."""

from __future__ import annotations

import io
from pathlib import Path

import h5py
import pandas as pd

from .._utils.atomic_write import stage_directory, validate_empty_directory
from .._utils.docstrings import document_parameters
from .._utils.tsv import escape_formulas
from .._utils.validation import validate_choice
from ..tables.collection import MultiOmicTables, Tables, coerce_tables, sanitize_file_names
from ..tables.replaced_zeros import prepare_for_export
from ..tables.stacking import get_sample_cohorts
from ..tables.table import OmicTable
from .manifest import MANIFEST, SAMPLES_AS_COLUMNS

# Cells are dense only within a chunk, which takes some tens of megabytes.
CHUNK_CELLS = 2_000_000


@document_parameters()
def write_tables(tables: Tables, folder: str | Path, file_format: str = "tsv") -> None:
    """Write one file per table, its annotations and a manifest, which read back the same.

    Parameters
    ----------
    folder : str or Path
        A new or empty directory.
    file_format : str, default 'tsv'
        'tsv' or 'biom'.
    {shared}
    """
    validate_choice("file_format", file_format, ("tsv", "biom"))
    tables = coerce_tables(tables)
    validate_empty_directory(Path(folder))
    with stage_directory(Path(folder), MANIFEST) as staging_directory:
        _write_files(tables, staging_directory, file_format)


def _write_files(tables: MultiOmicTables, directory: Path, file_format: str) -> None:
    write_table = _write_tsv if file_format == "tsv" else _write_biom
    rows = []
    for table, stem in zip(
        tables.values(), sanitize_file_names(tables, taken=["manifest"]), strict=True
    ):
        file_name = f"{stem}.{file_format}"
        write_table(prepare_for_export(table), directory / file_name)
        row = {
            "file": file_name,
            "name": table.name,
            "orientation": SAMPLES_AS_COLUMNS,
            "transform": None if table.has_default_transform else table.transform,
            "pseudocount": table.pseudocount,
            "weight": table.weight,
            "level": "all",
            "decimal": ".",
            "annotation_columns": "none",
            "feature_metadata": None,
        }
        if table.annotations is not None:
            path = directory / f"{stem} features.tsv"
            escape_formulas(table.annotations).to_csv(path, sep="\t", index_label="feature-id")
            row["feature_metadata"] = path.name
        if table.cohorts:
            path = directory / f"{stem} cohorts.tsv"
            cohorts = get_sample_cohorts([table]).to_frame("cohort")
            escape_formulas(cohorts).to_csv(path, sep="\t", index_label="sample-id")
            row["cohorts"] = path.name
        rows.append(row)
    escape_formulas(pd.DataFrame(rows)).to_csv(directory / MANIFEST, sep="\t", index=False)


def _write_tsv(table: OmicTable, path: Path) -> None:
    chunk_rows = max(CHUNK_CELLS // len(table.sample_ids), 1)
    with path.open("w", encoding="utf-8", newline="") as file:
        for start in range(0, len(table.feature_ids), chunk_rows):
            rows = slice(start, start + chunk_rows)
            chunk = pd.DataFrame(
                table.values[rows].toarray(), table.feature_ids[rows], table.sample_ids
            )
            if ((chunk % 1 == 0) & (chunk.abs() < 2**53)).all(axis=None):
                chunk = chunk.astype("int64")
            escape_formulas(chunk).to_csv(
                file, sep="\t", na_rep="NA", header=start == 0, index_label="feature-id"
            )


def _write_biom(table: OmicTable, path: Path) -> None:
    # Write to memory first, since HDF5 does not report every failed write.
    buffer = io.BytesIO()
    with h5py.File(buffer, "w") as file:
        table.to_biom().to_hdf5(file, "q2-jointrpca")
    path.write_bytes(buffer.getbuffer())
