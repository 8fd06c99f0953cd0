"""OmicTable, one labelled table with its settings, and its conversion from other types."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, TypeAlias

import biom
import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.formatting import format_count, format_truncated_list
from .._utils.limits import DENSE_CELLS, TABLE_ENTRIES
from .._utils.validation import validate_choice, validate_number
from ..design.metadata import format_metadata_value
from ..storage.serializers import validate_stored
from .floors import ZeroReplacement

Transform = Literal["rclr", "clr", "log", "standardize", "none"]
Axis = Literal["sample", "feature"]

# The `axis` of a record that lists the features in which replaced zeros were restored.
RESTORED_CELLS = "feature cells"
# No measurement is larger, and sums of squares would overflow.
MAX_VALUE = 1e100


@dataclass(frozen=True, kw_only=True)
class TransformKind:
    # The transform takes logarithms, so the values are non-negative and can be summed.
    has_abundances: bool
    # Only ratios within a sample are meaningful.
    is_compositional: bool
    # A zero is an observed value, so the result is dense.
    observes_zeros: bool


TRANSFORMS = {
    "rclr": TransformKind(has_abundances=True, is_compositional=True, observes_zeros=False),
    "clr": TransformKind(has_abundances=True, is_compositional=True, observes_zeros=True),
    "log": TransformKind(has_abundances=True, is_compositional=False, observes_zeros=False),
    "standardize": TransformKind(has_abundances=False, is_compositional=False, observes_zeros=True),
    "none": TransformKind(has_abundances=False, is_compositional=False, observes_zeros=True),
}


@dataclass(frozen=True, eq=False, kw_only=True)
class DroppedIds:
    """IDs that were removed from a table for one reason."""

    axis: str  # an Axis; RESTORED_CELLS; or a row, column or sheet of a file that was neither
    reason: str
    ids: pd.Index


@dataclass(frozen=True, eq=False, kw_only=True)
class StackedCohort:
    name: str
    sample_ids: pd.Index  # as stacked; the table may have dropped some since


@dataclass(frozen=True, eq=False, kw_only=True)
class OmicTable:
    """Values of features (rows) in samples (columns).

    A cell that is not stored is zero, a stored NaN is missing, and no zero is stored.
    The arrays may be shared with the caller's table, so nothing writes to them.
    """

    values: sparse.csr_array
    feature_ids: pd.Index
    sample_ids: pd.Index
    name: str = "table"
    # A user-specified name takes precedence over a collection key, which Galaxy generates.
    name_is_stated: bool = False
    transform: Transform = "rclr"
    transform_is_stated: bool = False
    pseudocount: float = 1.0
    weight: float = 1.0
    annotations: pd.DataFrame | None = None  # text, with a row for each feature, in order
    dropped: tuple[DroppedIds, ...] = ()
    cohorts: tuple[StackedCohort, ...] = ()  # set by stack_tables
    # None until restore_zeros has checked the table, or if a user-specified transform overrides it.
    zero_replacement: ZeroReplacement | None = None
    # The values before their zeros were restored, for exports and for such an override.
    original_values: sparse.csr_array | None = None

    def __post_init__(self) -> None:
        validate_choice(f"The transform of table {self.name!r}", self.transform, TRANSFORMS)
        for setting, value in (("weight", self.weight), ("pseudocount", self.pseudocount)):
            validate_number(f"The {setting} of table {self.name!r}", value)
            if not 0 < value < np.inf:
                raise ValueError(
                    f"The {setting} of table {self.name!r} must be above 0, not {value!r}."
                )
        TABLE_ENTRIES.check(self.values.nnz, f"Table {self.name!r}", "Filter rare features first.")

    @property
    def kind(self) -> TransformKind:
        return TRANSFORMS[self.transform]

    @property
    def has_default_transform(self) -> bool:
        return self.transform == "rclr" and not self.transform_is_stated

    @property
    def has_restored_zeros(self) -> bool:
        return self.zero_replacement is not None and self.zero_replacement.kind != "none"

    @property
    def summary(self) -> str:
        return (
            f"{format_count(len(self.sample_ids), 'sample')} "
            f"({format_truncated_list(self.sample_ids)}) and "
            f"{format_count(len(self.feature_ids), 'feature')}"
        )

    @property
    def has_default_name(self) -> bool:
        """Whether the name was generated from the table's index in a list, such as 'table2'."""
        return not self.name_is_stated and re.fullmatch(r"table\d*", self.name) is not None

    @cached_property
    def is_positive(self) -> bool:
        """Whether no cell is negative or missing."""
        return bool(self.values.data.min(initial=1) > 0)

    @cached_property
    def magnitudes(self) -> sparse.csr_array:
        """Absolute values, with missing cells as zeros."""
        return self.values if self.is_positive else abs(drop_missing(self.values))

    @property
    def blanks(self) -> sparse.csr_array:
        """An indicator matrix, with 1 for each missing cell."""
        blanks = self.values.copy()
        blanks.data = np.isnan(blanks.data).astype(float)
        blanks.eliminate_zeros()
        return blanks

    @cached_property
    def sample_totals(self) -> np.ndarray:
        return self.magnitudes.T @ np.ones(len(self.feature_ids))

    def validate_consistency(self) -> None:
        """Raise StorageError if the loaded fields are inconsistent."""
        shape = (len(self.feature_ids), len(self.sample_ids))
        validate_stored(
            self.values.shape == shape, f"{self.name!r} has {self.values.shape}, not {shape}."
        )
        if self.original_values is not None:
            validate_stored(self.original_values.shape == shape, f"original_values is not {shape}.")
        if self.annotations is not None:
            is_aligned = self.annotations.index.equals(self.feature_ids)
            validate_stored(is_aligned, "The index of annotations differs from feature_ids.")
        validate_stored(self.feature_ids.is_unique, f"{self.name!r} repeats feature IDs.")
        validate_stored(self.sample_ids.is_unique, f"{self.name!r} repeats sample IDs.")
        validate_stored(not np.isinf(self.values.data).any(), f"{self.name!r} has infinite values.")

    def get_ids(self, axis: Axis) -> pd.Index:
        return self.sample_ids if axis == "sample" else self.feature_ids

    def filter_ids(
        self, axis: Axis, keep_mask: np.ndarray, reason: str | None = None
    ) -> "OmicTable":
        """Filter `axis` by `keep_mask`. With a `reason`, record the other IDs in `dropped`."""
        if keep_mask.all():
            return self
        ids = self.get_ids(axis)
        dropped = self.dropped
        if reason:
            dropped += (DroppedIds(axis=axis, reason=reason, ids=ids[~keep_mask]),)
        index = (slice(None), keep_mask) if axis == "sample" else keep_mask
        original = None if self.original_values is None else self.original_values[index]
        table = replace(self, values=self.values[index], original_values=original, dropped=dropped)
        if axis == "sample":
            return replace(table, sample_ids=ids[keep_mask])
        annotations = None if self.annotations is None else self.annotations[keep_mask]
        return replace(table, feature_ids=ids[keep_mask], annotations=annotations)

    def reject_entries(self, invalid_mask: np.ndarray, description: str, remedy: str) -> None:
        """Raise a ValueError that locates the first stored entry in `invalid_mask`, if any."""
        if invalid_mask.any():
            index = int(invalid_mask.argmax())
            row = np.searchsorted(self.values.indptr, index, side="right") - 1
            raise ValueError(
                f"Table {self.name!r} has {format_count(int(invalid_mask.sum()), description)}, "
                f"such as {self.values.data[index]:g} for feature {self.feature_ids[row]!r} in "
                f"sample {self.sample_ids[self.values.indices[index]]!r}. {remedy}"
            )

    def to_biom(self) -> biom.Table:
        values = sparse.csr_matrix(self.values, copy=True)
        return biom.Table(values, self.feature_ids.tolist(), self.sample_ids.tolist())

    def to_frame(self) -> pd.DataFrame:
        """Return a dense copy with samples as rows."""
        cell_count = len(self.sample_ids) * len(self.feature_ids)
        DENSE_CELLS.check(cell_count, f"A dense copy of table {self.name!r}", "Use BIOM instead.")
        return pd.DataFrame(self.values.T.toarray(), self.sample_ids, self.feature_ids)


TableLike: TypeAlias = OmicTable | biom.Table | pd.DataFrame


def coerce_table(table: TableLike, name: str = "table") -> OmicTable:
    """Wrap a BIOM table, an AnnData or a samples x features DataFrame, and call it `name`."""
    if isinstance(table, OmicTable):
        return table
    if isinstance(table, biom.Table):
        return create_omic_table(table.matrix_data, table.ids("observation"), table.ids(), name)
    if isinstance(table, pd.DataFrame):
        return create_omic_table(_extract_values(table, name).T, table.columns, table.index, name)
    if is_anndata(table):
        return create_annotated_table(table.X, table.obs_names, table.var, name)
    raise TypeError(
        f"Table {name!r} is a {type(table).__name__}. Give a biom.Table, a DataFrame with "
        "samples as rows, an AnnData, or what read_tables returns."
    )


def create_omic_table(
    matrix: np.ndarray | sparse.sparray | sparse.spmatrix,
    feature_ids: pd.Index | np.ndarray | list[str],
    sample_ids: pd.Index | np.ndarray | list[str],
    name: str = "table",
) -> OmicTable:
    """Create a table from a features x samples `matrix`, and validate its IDs and values."""
    is_dense = isinstance(matrix, np.ndarray)
    values = build_masked_csr(matrix, matrix != 0) if is_dense else _canonicalize(matrix)
    table = OmicTable(
        values=values,
        feature_ids=_coerce_ids(feature_ids, "feature", name),
        sample_ids=_coerce_ids(sample_ids, "sample", name),
        name=name,
    )
    table.reject_entries(np.isinf(values.data), "infinite value", "Correct it or leave it blank.")
    overflow_mask = abs(values.data) > MAX_VALUE
    table.reject_entries(overflow_mask, "impossibly large value", "Correct it, or change its unit.")
    return table


def create_annotated_table(
    matrix: Any, sample_ids: pd.Index, features: pd.DataFrame, name: str
) -> OmicTable:
    """Create a table from an AnnData's X (`matrix`), obs_names and var (`features`).

    A sparse `matrix` stays sparse. The columns of `features` become annotations.
    """
    if matrix is None:
        raise ValueError(f"The AnnData {name!r} has no X. Put its counts there.")
    if hasattr(matrix, "to_memory"):  # a file-backed sparse matrix
        matrix = matrix.to_memory()
    matrix = matrix if sparse.issparse(matrix) else np.asarray(matrix, dtype=float)
    table = create_omic_table(matrix.T, features.index, sample_ids, name)
    if features.columns.empty:
        return table
    annotations = (
        features.astype(object).map(format_metadata_value, na_action="ignore").astype(object)
    )
    return replace(table, annotations=annotations.set_axis(table.feature_ids).rename(columns=str))


def is_anndata(data: object) -> bool:
    """Recognise an AnnData by duck typing, so that anndata is not a dependency."""
    return all(hasattr(type(data), name) for name in ("X", "obs_names", "var_names"))


def get_modalities(data: Any) -> Mapping[str, Any] | None:
    """Return the modalities of `data` if it is a MuData, and otherwise None."""
    return getattr(data, "mod", None) if hasattr(type(data), "obs_names") else None


def count_stored_entries(tables: Iterable[OmicTable]) -> int:
    return sum(table.values.nnz for table in tables)


def build_dropped_frame(
    dropped_by_table: Iterable[tuple[str, Iterable[DroppedIds]]],
) -> pd.DataFrame:
    """Return one row per dropped ID, from pairs of a table's name and its `dropped` records."""
    rows = [
        (name, entry.axis, identifier, entry.reason)
        for name, dropped in dropped_by_table
        for entry in dropped
        for identifier in entry.ids
    ]
    return pd.DataFrame(rows, columns=["table", "axis", "id", "reason"])


def build_masked_csr(matrix: np.ndarray, mask: np.ndarray) -> sparse.csr_array:
    """Convert the cells of `matrix` in `mask` to CSR. Unlike scipy, this can store zeros."""
    index_type = np.int32 if mask.size < 2**31 else np.int64
    indptr = np.concatenate([[0], mask.sum(axis=1).cumsum()]).astype(index_type)
    columns = np.broadcast_to(np.arange(matrix.shape[1], dtype=index_type), matrix.shape)
    data = matrix[mask].astype(np.float64, copy=False)
    return sparse.csr_array((data, columns[mask], indptr), shape=matrix.shape)


def drop_missing(values: sparse.csr_array) -> sparse.csr_array:
    """Return `values` without its NaN entries. It is copied only if it has any."""
    if not np.isnan(values.data.sum()):
        return values
    values = values.copy()
    np.nan_to_num(values.data, copy=False)
    values.eliminate_zeros()
    return values


def _canonicalize(matrix: sparse.sparray | sparse.spmatrix) -> sparse.csr_array:
    values = sparse.csr_array(matrix, dtype=np.float64)
    # scipy sorts a matrix in place when it needs to, which would corrupt any that shares its
    # indices, the caller's included.
    if not (values.has_canonical_format and values.data.all()):
        values = values.copy()
        values.sum_duplicates()
        values.eliminate_zeros()
    return values


def _extract_values(frame: pd.DataFrame, name: str) -> np.ndarray | sparse.spmatrix:
    dtypes = set(frame.dtypes)
    if dtypes and all(
        isinstance(dtype, pd.SparseDtype) and dtype.fill_value == 0 for dtype in dtypes
    ):
        return frame.sparse.to_coo()
    try:
        return frame.to_numpy(dtype=np.float64, na_value=np.nan)
    except (TypeError, ValueError) as error:
        text_mask = [not pd.api.types.is_numeric_dtype(dtype) for dtype in frame.dtypes]
        raise ValueError(
            f"Table {name!r} has columns that are not numbers: "
            f"{format_truncated_list(frame.columns[text_mask])}. Samples are rows and features "
            "are columns; put the sample IDs in the index."
        ) from error


def _coerce_ids(ids: pd.Index | np.ndarray | list[str], axis: Axis, name: str) -> pd.Index:
    index = pd.Index(ids, dtype=object).rename(None)
    if index.inferred_type != "string":
        index = pd.Index([str(identifier) for identifier in index], dtype=object)
    if not index.is_unique:
        raise ValueError(
            f"Table {name!r} repeats the {axis} IDs "
            f"{format_truncated_list(index[index.duplicated()].unique())}. Merge or rename them."
        )
    return index
