"""Restoring the zeros of a table in which a pseudocount or a floor had replaced them."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from .._utils.model_warnings import ModelWarning, emit_warnings, format_warnings
from .floors import ZeroReplacement, detect_replacement, undo_replacement
from .table import RESTORED_CELLS, DroppedIds, OmicTable, build_masked_csr


def restore_zeros(table: OmicTable) -> OmicTable:
    """Detect replaced zeros and set them to 0, unless `table` has been checked already.

    A user-specified transform overrides the detection, and reverts to the original values.
    """
    if not table.has_default_transform:
        return revert_zeros(table)
    return _undo_table_replacement(table, None) if table.zero_replacement is None else table


def revert_zeros(table: OmicTable) -> OmicTable:
    """Return `table` as it was before `restore_zeros`, if it still has its original values."""
    if table.original_values is None:
        return table if table.has_restored_zeros else replace(table, zero_replacement=None)
    return replace(
        table,
        values=table.original_values,
        original_values=None,
        zero_replacement=None,
        dropped=tuple(entry for entry in table.dropped if entry.axis != RESTORED_CELLS),
    )


def prepare_for_analysis(table: OmicTable) -> OmicTable:
    """Restore the zeros of `table` irreversibly, so that an analysis may reshape its values."""
    return replace(restore_zeros(table), original_values=None)


def prepare_for_model(table: OmicTable, trained: ZeroReplacement | None) -> OmicTable:
    """Treat the zeros of `table` like those of the training table, whose record is `trained`.

    The record identifies the floors of a batch that is too small to detect them. None means that
    the model took its values as measured.
    """
    if trained is None:
        return revert_zeros(table)
    restored = restore_zeros(table)
    if table.has_default_transform and trained.share:
        original = revert_zeros(restored)
        if not original.has_restored_zeros:
            as_trained = _undo_table_replacement(original, trained)
            restored = min(as_trained, restored, key=lambda candidate: candidate.values.nnz)
    if restored.has_restored_zeros and not (trained.share or table.has_restored_zeros):
        warn_restored_zeros([restored])
    return replace(restored, original_values=None)


def prepare_for_export(table: OmicTable) -> OmicTable:
    """Return the original values of `table`, if importing those restores the same zeros.

    After grouping, stacking or filtering they may not, and `table` is returned with its zeros.
    """
    if table.original_values is None:
        return table
    original = revert_zeros(table)
    reimported = restore_zeros(original).values
    is_reproduced = reimported.nnz == table.values.nnz and np.allclose(
        reimported.data, table.values.data, atol=0, equal_nan=True
    )
    return original if is_reproduced else table


def compute_replaced_share(table: OmicTable) -> float:
    """Return the share of cells that are replaced zeros, whether or not they were restored."""
    replacement = table.zero_replacement or _undo_table_replacement(table, None).zero_replacement
    return replacement.share if replacement else 0.0


def build_zero_warnings(
    name: str, share: float | None, replacement: ZeroReplacement | None
) -> list[ModelWarning]:
    """Describe the replaced zeros of table `name`. `replacement` is None if they were kept."""
    if not share:
        return []
    values = {"omic": name, "share": share}
    if replacement is not None:
        values["replacement"] = replacement.description
    return [ModelWarning(code="replaced-zeros", values=values)]


def build_table_warnings(table: OmicTable) -> list[ModelWarning]:
    share = compute_replaced_share(table) if table.kind.has_abundances else None
    return build_zero_warnings(table.name, share, table.zero_replacement)


def warn_restored_zeros(tables: Iterable[OmicTable]) -> None:
    for table in tables:
        if table.has_restored_zeros:
            emit_warnings(format_warnings(build_table_warnings(table)))


def _undo_table_replacement(table: OmicTable, replacement: ZeroReplacement | None) -> OmicTable:
    """Undo `replacement` in `table`; if it is None, detect it first."""
    unchanged = replace(table, zero_replacement=ZeroReplacement())
    feature_count, sample_count = table.values.shape
    if not 0 < feature_count * sample_count == table.values.nnz:
        return unchanged
    cells = table.values.toarray()
    measured_mask = ~np.isnan(cells).all(axis=0)
    measured = cells if measured_mask.all() else cells[:, measured_mask]
    # NaN fails this test too: in a table with blank cells, those are what its zeros became.
    if not (measured.size and measured.min() > 0):
        return unchanged
    replacement = replacement or detect_replacement(measured, table.feature_ids)
    restored = undo_replacement(measured, table.feature_ids, replacement)
    if restored is measured:
        return unchanged
    zero_mask = restored == 0
    cells[:, measured_mask] = restored
    entry = DroppedIds(
        axis=RESTORED_CELLS,
        reason=f"zeros that were replaced with {replacement.description}",
        ids=table.feature_ids[zero_mask.any(axis=1)],
    )
    return replace(
        table,
        values=build_masked_csr(cells, cells != 0),
        original_values=table.values,
        zero_replacement=replace(replacement, share=float(zero_mask.mean())),
        dropped=(*table.dropped, entry),
    )
