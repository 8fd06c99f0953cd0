"""Aligning tables to common sample IDs, and to a model's feature IDs."""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.formatting import format_truncated_list
from .table import OmicTable


def collect_sample_ids(tables: Sequence[OmicTable]) -> pd.Index:
    """Return the sample IDs of `tables`, sorted so that no result depends on the input order."""
    sample_ids = set().union(*(table.sample_ids.tolist() for table in tables))
    return pd.Index(sorted(sample_ids), dtype=object)


def validate_sample_overlap(tables: Sequence[OmicTable]) -> None:
    """Raise ValueError unless shared samples connect all `tables`, directly or transitively."""
    connected_ids = set(tables[0].sample_ids.tolist())
    disconnected = list(tables[1:])
    while adjacent := [
        table for table in disconnected if not connected_ids.isdisjoint(table.sample_ids.tolist())
    ]:
        connected_ids.update(*(table.sample_ids.tolist() for table in adjacent))
        disconnected = [table for table in disconnected if table not in adjacent]
    if not disconnected:
        return
    connected = [table for table in tables if table not in disconnected]
    for left, right in product(connected, disconnected):
        if left.feature_ids.isin(right.feature_ids).any():
            raise ValueError(
                f"No sample of {right.name!r} is in {left.name!r}, but they share features. If "
                "they are cohorts of one omic, join them with stack-tables. If not, use the same "
                f"sample IDs in both: they have {format_truncated_list(right.sample_ids)}, and "
                f"{format_truncated_list(left.sample_ids)}."
            )
    examples = "; ".join(
        f"{table.name!r} has {format_truncated_list(table.sample_ids)}" for table in tables
    )
    raise ValueError(
        f"No sample of {format_truncated_list([table.name for table in disconnected], 9)} is in "
        f"{format_truncated_list([table.name for table in connected], 9)}: {examples}. Use the "
        "same sample IDs in every table, and check that none has samples and features swapped."
    )


def reindex_samples(
    entries: sparse.csr_array, target_indices: np.ndarray, sample_count: int
) -> sparse.csr_array:
    """Move column i of `entries` to ``target_indices[i]`` of `sample_count` columns."""
    columns = entries.indices
    if not np.array_equal(target_indices, np.arange(len(target_indices))):
        columns = target_indices.astype(columns.dtype)[columns]
    shape = (entries.shape[0], sample_count)
    return sparse.csr_array((entries.data, columns, entries.indptr), shape)


def reindex_features(
    table: OmicTable, feature_ids: pd.Index
) -> tuple[sparse.csr_array, np.ndarray]:
    """Return a row of values for each of `feature_ids`, and a mask of those that `table` has."""
    if table.feature_ids is feature_ids:
        return table.values, np.ones(len(feature_ids), dtype=bool)
    rows = table.feature_ids.get_indexer(feature_ids)
    present_mask = rows >= 0
    values = table.values[rows[present_mask]]
    indptr = values.indptr[np.concatenate(([0], present_mask.cumsum()))]
    shape = (len(rows), values.shape[1])
    return sparse.csr_array((values.data, values.indices, indptr), shape), present_mask


def build_feature_labels(ids_by_omic: dict[str, pd.Index]) -> pd.Index:
    """Concatenate the IDs of `ids_by_omic`, with ``omic:ID`` for an ID that two omics have.

    Other IDs stay unqualified, so that a taxonomy still matches them.
    """
    first, *others = ids_by_omic.values()
    labels = first.append(others)
    sizes = [len(ids) for ids in ids_by_omic.values()]
    omics = np.repeat(np.array(list(ids_by_omic), dtype=object), sizes)
    # This repeats only if an ID already equals another's qualified label.
    while (duplicate_mask := labels.duplicated(keep=False)).any():
        qualified = labels.to_numpy().copy()
        qualified[duplicate_mask] = omics[duplicate_mask] + ":" + qualified[duplicate_mask]
        labels = pd.Index(qualified, dtype=object)
    return labels
