"""The per-table transforms, fitted on training samples and applied to any samples."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._utils.limits import DENSE_CELLS
from .filters import are_proportions
from .table import TRANSFORMS, OmicTable, Transform, TransformKind, build_masked_csr, drop_missing

# A thread's temporaries for this many entries stay in cache.
CHUNK_ENTRIES = 2**17


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedTransform:
    """A transformed value is ``(logarithm or value - centre) / scale``, per feature."""

    transform: Transform
    pseudocount: float
    centres: np.ndarray | None = None
    scales: np.ndarray | None = None

    @classmethod
    def from_table(cls, table: OmicTable, *, centre: bool = True) -> "FittedTransform":
        """Fit the transform of `table`. Without `centre`, only 'standardize' centres features."""
        transform = table.transform
        centres = None
        scales = None
        if transform == "clr":
            _validate_pseudocount(table)
        if transform == "standardize" or (transform == "none" and centre):
            values = _densify(table.values, table.name)
            centres = np.nanmean(values, axis=1)
            if transform == "standardize":
                scales = np.nanstd(values, axis=1)
                scales[scales <= 1e-12 * abs(centres)] = 1
        elif transform == "log" and centre:
            centres = np.full(len(table.feature_ids), np.nanmean(np.log(table.values.data)))
        return cls(
            transform=transform, pseudocount=table.pseudocount, centres=centres, scales=scales
        )

    def apply(
        self,
        values: sparse.csr_array,
        present_mask: np.ndarray,
        name: str,
        parallel_map: Callable = map,
    ) -> sparse.csr_array:
        """Transform the `values` of table `name`, storing every observed entry, even if it is 0.

        `present_mask` flags the features that the table has. The others are zero counts in an
        abundance table, and missing otherwise.
        """
        if self.kind.observes_zeros:
            cells = _densify(values, name)
            if self.transform == "clr":
                cells[:, ~np.nan_to_num(cells).any(axis=0)] = np.nan
                cells = np.log(cells + self.pseudocount)
            else:
                cells[~present_mask] = np.nan
            entries = build_masked_csr(cells, ~np.isnan(cells))
            data = entries.data
        else:
            entries = drop_missing(values)
            data = np.empty(entries.nnz)
            chunks = _split_entries(entries)
            list(parallel_map(lambda chunk: np.log(entries.data[chunk], out=data[chunk]), chunks))
        if self.kind.is_compositional:
            _centre_samples(data, entries, parallel_map)
        if self.centres is not None:
            data -= np.repeat(self.centres, np.diff(entries.indptr))
        if self.scales is not None:
            data /= np.repeat(self.scales, np.diff(entries.indptr))
        return sparse.csr_array((data, entries.indices, entries.indptr), shape=entries.shape)

    @property
    def kind(self) -> TransformKind:
        return TRANSFORMS[self.transform]

    @property
    def removed_means(self) -> np.ndarray | float:
        """The centres subtracted only for the solver. Adding them gives the named transform."""
        return 0.0 if self.centres is None or self.scales is not None else self.centres


def validate_transform_input(table: OmicTable, transform: str) -> None:
    """Raise ValueError if `table` has negative values and `transform` takes logarithms."""
    if TRANSFORMS[transform].has_abundances and not table.is_positive:
        table.reject_entries(
            table.values.data < 0,
            "negative value",
            f"The {transform} transform takes logarithms. If the table is already scaled, give it "
            "the transform 'none' or 'standardize' with prepare-tables or in the manifest.",
        )


def _split_entries(entries: sparse.csr_array) -> list[slice]:
    step = max(CHUNK_ENTRIES, 10 * entries.shape[1])
    return [slice(start, start + step) for start in range(0, entries.nnz, step)]


def _centre_samples(data: np.ndarray, entries: sparse.csr_array, parallel_map: Callable) -> None:
    """Subtract each sample's mean in place from `data`, which has the structure of `entries`."""
    sample_count = entries.shape[1]

    def count_and_sum(chunk: slice) -> np.ndarray:
        columns = entries.indices[chunk].astype(np.intp)
        return np.array(
            [np.bincount(columns, weights, sample_count) for weights in (None, data[chunk])]
        )

    def subtract_means(chunk: slice) -> None:
        data[chunk] -= means.take(entries.indices[chunk])

    chunks = _split_entries(entries)
    counts, sums = sum(parallel_map(count_and_sum, chunks), np.zeros((2, sample_count)))
    means = sums / np.maximum(counts, 1)
    list(parallel_map(subtract_means, chunks))


def _densify(values: sparse.csr_array, name: str) -> np.ndarray:
    DENSE_CELLS.check(
        values.shape[0] * values.shape[1],
        f"Table {name!r}, under a transform that keeps zeros,",
        "Use rclr or log, which stay sparse, or filter rare features.",
    )
    return values.toarray()


def _validate_pseudocount(table: OmicTable) -> None:
    median = np.nanmedian(table.values.data)
    if table.pseudocount > median and are_proportions(table.sample_totals):
        raise ValueError(
            f"Table {table.name!r} holds proportions, and pseudocount={table.pseudocount:g} "
            f"exceeds its median value of {median:.2g}. Set a pseudocount near its minimum, "
            f"{np.nanmin(table.values.data):.2g}, or use rclr, which needs none."
        )
