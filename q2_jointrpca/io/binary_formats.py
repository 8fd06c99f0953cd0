"""Read the formats that store a matrix with its orientation: BIOM, AnnData and MuData."""

import io
import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.limits import DENSE_CELLS, TABLE_ENTRIES
from ..tables.prepare import add_annotations
from ..tables.table import OmicTable, create_annotated_table, create_omic_table

HDF5_SIGNATURE = b"\x89HDF"
JSON_SIGNATURES = (b'{"', b"{\n", b"{ ", b"{\r")
# No compression exceeds this ratio. A dataset that seems to was never written.
MAX_COMPRESSION_RATIO = 2000


def is_anndata(path: Path) -> bool:
    """Return whether `path` is an AnnData (h5ad) or MuData (h5mu) file."""
    try:
        with h5py.File(path) as file:
            return "obs" in file and "var" in file
    except OSError:  # not HDF5, or corrupt, which read_biom reports
        return False


def read_anndata(path: Path) -> dict[str | None, OmicTable]:
    """Read X and its labels for each modality. The key of an AnnData's only table is None."""
    try:
        from anndata.io import read_elem
    except ImportError as error:
        raise ValueError(
            f"{path.name} is an AnnData or MuData file. To read it, install anndata 0.11 or later."
        ) from error
    tables = {}
    with h5py.File(path) as file:
        for name, group in file.get("mod", {None: file}).items():
            location = path.name if name is None else f"{name} of {path.name}"
            matrix = group.get("X")
            if isinstance(matrix, h5py.Group):
                TABLE_ENTRIES.check(matrix["data"].size, location, "Filter it first.")
            elif matrix is not None:
                DENSE_CELLS.check(matrix.size, location, "Store X as a sparse matrix.")
            values = None if matrix is None else read_elem(matrix)
            sample_ids = read_elem(group["obs"]).index
            tables[name] = create_annotated_table(
                values, sample_ids, read_elem(group["var"]), location
            )
    return tables


def read_biom(source: Path | bytes, name: str) -> OmicTable:
    """Read `source`: the path of an HDF5 file, or the content of an HDF5 or JSON file."""
    try:
        if isinstance(source, Path):
            return read_hdf5(source, name)
        if source.startswith(HDF5_SIGNATURE):
            return read_hdf5(io.BytesIO(source), name)
        return _read_json(json.loads(source), name)
    except (OSError, KeyError, IndexError, ValueError, TypeError) as error:
        raise ValueError(f"{name} cannot be read as BIOM: {error}") from error


def read_hdf5(source: Path | io.BytesIO, name: str = "table") -> OmicTable:
    """Read BIOM from the datasets of `source`: biom-format 2.1.15 fails on non-ASCII IDs."""
    with h5py.File(source) as file:
        datasets = [file[f"observation/matrix/{key}"] for key in ("data", "indices", "indptr")]
        TABLE_ENTRIES.check(datasets[0].size, name, "Filter it first.")
        arrays = tuple(map(_read_dataset, datasets))
        feature_ids = _read_dataset(file["observation/ids"])
        sample_ids = _read_dataset(file["sample/ids"])
        group = file["observation/metadata"]
        keys = list(group) if isinstance(group, h5py.Group) else []
        metadata = {key: _read_dataset(group[key]).tolist() for key in keys}
    matrix = sparse.csr_array(arrays, shape=(len(feature_ids), len(sample_ids)))
    matrix.check_format(full_check=True)
    return _add_metadata(create_omic_table(matrix, feature_ids, sample_ids, name), metadata)


def _read_dataset(dataset: h5py.Dataset) -> np.ndarray:
    if dataset.nbytes > MAX_COMPRESSION_RATIO * dataset.file.id.get_filesize():
        raise ValueError(f"{dataset.name} declares {dataset.size:,} values, which the file lacks.")
    return dataset.asstr("utf-8")[:] if h5py.check_string_dtype(dataset.dtype) else dataset[:]


def _read_json(document: dict, name: str) -> OmicTable:
    feature_ids = [_unwrap_scalar(row["id"]) for row in document["rows"]]
    sample_ids = [_unwrap_scalar(column["id"]) for column in document["columns"]]
    shape = (len(feature_ids), len(sample_ids))
    data = np.array(document["data"], dtype=np.float64)
    if _unwrap_scalar(document["matrix_type"]) == "dense":
        matrix = data.reshape(shape)
    else:
        rows, columns, values = data.reshape(-1, 3).T
        matrix = sparse.csr_array((values, (rows.astype(int), columns.astype(int))), shape)
    # R's biomformat writes a lineage without its key.
    entries = [row.get("metadata") or {} for row in document["rows"]]
    metadata = [entry if isinstance(entry, dict) else {"taxonomy": entry} for entry in entries]
    return _add_metadata(create_omic_table(matrix, feature_ids, sample_ids, name), metadata)


def _unwrap_scalar(value: object) -> str:
    """Return `value` as text. R's biomformat writes every scalar as a list of one."""
    return str(value[0] if isinstance(value, list) else value)


def _join_ranks(names: list) -> str:
    """Join a lineage. An empty rank keeps its position, except in the padding at the end."""
    return "; ".join(str(name or "") for name in names).rstrip("; ")


def _add_metadata(table: OmicTable, metadata: dict | list) -> OmicTable:
    if not metadata:
        return table
    annotations = pd.DataFrame(metadata, table.feature_ids).map(
        lambda value: _join_ranks(value) if isinstance(value, list) else value
    )
    return add_annotations(table, annotations.mask(annotations == ""))
