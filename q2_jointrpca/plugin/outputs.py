"""Conversion between Python objects and QIIME 2's metadata, ordinations and distance matrices.

The writers replace those of scikit-bio and QIIME 2, which can take longer than the fit. CPU seconds
with scikit-bio 0.6.0 and QIIME 2 2024.5 (0.7.4 and 2026.4 are similar):

    a biplot of 250,000 features                 0.4 instead of 3.1
    the distances of 2,000 samples               0.4 instead of 5.5
    metadata of 50,000 x 12, with validation     3.2 instead of 11.6
"""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from q2_types.distance_matrix import LSMatFormat
from q2_types.metadata import ImmutableMetadataDirectoryFormat
from q2_types.ordination import OrdinationFormat
from qiime2 import Metadata
from qiime2.metadata.base import is_id_header
from qiime2.plugin import ValidationError
from scipy.spatial.distance import cdist
from skbio import OrdinationResults

from .._utils.formatting import format_truncated_list
from .._utils.model_warnings import emit_warnings
from .._utils.tsv import format_floats, round_significant, write_rows

# With many samples, compressing the matrix dominates the run time, in proportion to its digits.
DISTANCE_DIGITS = 10
# The text of this many distances, about a megabyte, fits in the CPU cache.
DISTANCE_CHUNK_CELLS = 2**16
_SEPARATORS = re.compile(r"[\t\r\n]")
_ID_REMEDY = "Rename them, or use fit, which makes no distance matrix."


@dataclass(frozen=True, eq=False)
class MetadataTable:
    """The view type of a table that an action returns as ImmutableMetadata.

    QIIME 2 validates that type by loading it, cell by cell. With a transformer straight to the
    directory format it does so once; from `Metadata` it does so three times.
    """

    table: pd.DataFrame


def convert_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return an action's `arguments` for the Python API, with each Metadata as a DataFrame."""
    return {
        name: convert_to_frame(value) if isinstance(value, Metadata) else value
        for name, value in arguments.items()
    }


def convert_to_frame(metadata: Metadata | None) -> pd.DataFrame | None:
    """Return `metadata` as a frame, with numerals that were declared categorical as categories."""
    if metadata is None:
        return None
    table = metadata.to_dataframe()
    # QIIME 2 infers a numeric type for any other column that holds only numerals.
    categorical = [name for name, column in table.items() if _has_only_numerals(column)]
    return table.astype(dict.fromkeys(categorical, "category"))


def convert_to_metadata(table: pd.DataFrame) -> Metadata:
    return Metadata(_sanitize_metadata(table))


def write_metadata(view: MetadataTable) -> ImmutableMetadataDirectoryFormat:
    table = _sanitize_metadata(view.table)
    output = ImmutableMetadataDirectoryFormat()
    text_columns = table.select_dtypes(exclude="number")
    header_rows = [[table.index.name, *map(str, table.columns)]]
    # R would read this row as data, so it is written only if QIIME 2 would infer a wrong type.
    if any(_parses_as_numeric(column) for _, column in text_columns.items()):
        column_types = ["categorical" if name in text_columns else "numeric" for name in table]
        header_rows.append(["#q2:types", *column_types])
    is_infinite = np.isinf(table.select_dtypes("number")).any()
    if is_infinite.any():
        columns = format_truncated_list(is_infinite.index[is_infinite])
        raise ValueError(f"QIIME 2 metadata cannot hold an infinite value, as in {columns}.")
    write_rows(output.path / "metadata.tsv", header_rows, table.reset_index(allow_duplicates=True))
    return output


def write_biplot(biplot: OrdinationResults) -> OrdinationFormat:
    output = OrdinationFormat()
    with output.open() as file:
        vectors = {"Eigvals": biplot.eigvals, "Proportion explained": biplot.proportion_explained}
        for title, vector in vectors.items():
            file.write(
                f"{title}\t{len(vector)}\n" + "\t".join(format_floats(vector.values)) + "\n\n"
            )
        for title, frame in (("Species", biplot.features), ("Site", biplot.samples)):
            file.write(f"{title}\t{frame.shape[0]}\t{frame.shape[1]}\n")
            file.write(_format_labelled_rows(frame.index, frame.to_numpy()) + "\n")
        file.write("Biplot\t0\t0\n\nSite constraints\t0\t0\n")
    return output


def write_distances(scores: pd.DataFrame, table_names: Collection[str]) -> LSMatFormat:
    """Write the Euclidean distances between the rows of `scores`. Errors list `table_names`.

    Rows are written in chunks, so the whole matrix is never in memory.
    """
    scores = _reorder_for_header(scores, table_names)
    output = LSMatFormat()
    points = scores.to_numpy()
    chunk_rows = 1 + DISTANCE_CHUNK_CELLS // len(scores)
    with output.open() as file:
        file.write("\t".join(("", *scores.index)) + "\n")
        for start in range(0, len(points), chunk_rows):
            rows = slice(start, start + chunk_rows)
            distances = round_significant(cdist(points[rows], points), DISTANCE_DIGITS)
            file.write(_format_labelled_rows(scores.index[rows], distances))
    try:
        output.validate("min")
    except ValidationError as error:  # scikit-bio infers the delimiter from the line of IDs
        invalid_ids = scores.index[scores.index.str.contains("[,'\"]")]
        if invalid_ids.empty:
            raise
        raise ValueError(
            "QIIME 2 cannot read a distance matrix with the commas or quotes of these sample "
            f"IDs: {format_truncated_list(invalid_ids)} (from "
            f"{format_truncated_list(table_names)}). {_ID_REMEDY}"
        ) from error
    return output


def _has_only_numerals(column: pd.Series) -> bool:
    if column.dtype.kind == "f":
        return False
    texts = column.dropna().unique()
    return len(texts) > 0 and all(text.lstrip("-").replace(".", "", 1).isdigit() for text in texts)


def _parses_as_numeric(column: pd.Series) -> bool:
    return bool(pd.to_numeric(column.dropna().drop_duplicates(), errors="coerce").notna().all())


def _sanitize_metadata(table: pd.DataFrame) -> pd.DataFrame:
    """Return `table` as Metadata accepts it: only text and numbers, and no column named 'id'.

    A named index gives the IDs; otherwise the rows are numbered from 1.
    """
    if table.index.name is None:
        table = table.set_axis(pd.RangeIndex(1, len(table) + 1).astype(str).rename("id"))
    table = table.set_axis(_escape_ids(table.index))
    flags = table.select_dtypes(bool).columns
    table = table.assign(**{name: table[name].map({True: "yes", False: "no"}) for name in flags})
    text_columns = table.select_dtypes(exclude="number").columns
    table = table.assign(**{name: _convert_to_text(table[name]) for name in text_columns})
    return table.rename(columns=lambda name: f"{name} (column)" if is_id_header(name) else name)


def _escape_ids(ids: pd.Index) -> pd.Index:
    """Prefix '_' to the `ids` that QIIME 2 would read as a comment or as a header."""
    ids = ids.str.strip()  # as QIIME 2 does before it looks for '#'
    invalid = np.array([i.startswith("#") or is_id_header(i) for i in ids.tolist()], dtype=bool)
    if not invalid.any():
        return ids
    emit_warnings(
        [
            f"QIIME 2 metadata cannot have the IDs {format_truncated_list(ids[invalid])}; they "
            "now start with '_'."
        ]
    )
    return ids.where(~invalid, "_" + ids)


def _convert_to_text(column: pd.Series) -> pd.Series:
    """Return `column` as stripped strings, with NaN for empty ones; as floats if all are NaN."""
    stripped = column.map(lambda cell: str(cell).strip(), na_action="ignore").astype(object)
    text = stripped.where(stripped.notna() & (stripped != ""))
    return text if text.notna().any() else text.astype(float)


def _reorder_for_header(scores: pd.DataFrame, table_names: Collection[str]) -> pd.DataFrame:
    """Move the first row of `scores` whose ID does not start with '#' to index 0.

    scikit-bio skips a distance matrix's header as a comment if its first ID starts with '#'.
    """
    valid_indices = np.flatnonzero(~scores.index.str.lstrip().str.startswith("#"))
    if valid_indices.size == 0:
        raise ValueError(
            "QIIME 2 cannot read a distance matrix whose sample IDs all start with '#': "
            f"{format_truncated_list(scores.index)} (from {format_truncated_list(table_names)}). "
            f"{_ID_REMEDY}"
        )
    first_index = valid_indices[0]
    return scores.iloc[np.r_[first_index, :first_index, first_index + 1 : len(scores)]]


def _format_labelled_rows(ids: pd.Index, values: np.ndarray) -> str:
    """Return one tab-separated line per row of `values`, starting with its entry of `ids`."""
    names = ids.tolist()
    if _SEPARATORS.search("".join(names)):
        raise ValueError(
            "QIIME 2's ordinations and distance matrices cannot hold an ID with a tab or a line "
            f"break. Rename {format_truncated_list(list(filter(_SEPARATORS.search, names)))}."
        )
    return "".join(map("{}\t{}\n".format, names, format_floats(values)))
