"""The study design of a set of tables, and the tables restricted to its samples."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd

from .._utils.formatting import format_truncated_list
from ..design.columns import ExpectedType
from ..design.study_design import DesignOptions, StudyDesign, parse_design, select_samples
from .alignment import collect_sample_ids
from .input_validation import validate_metadata_ids
from .stacking import get_sample_cohorts
from .table import DroppedIds, OmicTable

# Per table. The mean similarity of samples changes little with further, rarer features.
PROFILE_FEATURE_COUNT = 200


def parse_table_design(
    tables: Sequence[OmicTable],
    metadata: pd.DataFrame | None,
    options: DesignOptions,
    expected_types: Mapping[str, ExpectedType] | None = None,
) -> StudyDesign:
    """Parse `metadata` for the samples of `tables` that it lists and `options.where` selects."""
    if metadata is not None:
        for table in tables:
            validate_metadata_ids(table, metadata)
    sample_ids, excluded = select_samples(metadata, collect_sample_ids(tables), options.where)
    profiles = partial(compute_sample_profiles, tables)
    design = parse_design(
        metadata, sample_ids, options, profiles, get_sample_cohorts(tables), expected_types
    )
    return replace(design, excluded=excluded)


def exclude_samples(table: OmicTable, excluded: Mapping[str, pd.Index]) -> OmicTable:
    """Drop the samples of `excluded` from `table`, and record each reason in `table.dropped`."""
    for reason, sample_ids in excluded.items():
        keep_mask = ~table.sample_ids.isin(sample_ids)
        if not keep_mask.any():
            raise ValueError(
                f"No sample of table {table.name!r} remains ({reason}): it had "
                f"{format_truncated_list(table.sample_ids)}. Check its IDs, or leave the table out."
            )
        table = table.filter_ids("sample", keep_mask, reason)
    return table


def collect_exclusions(dropped: Iterable[DroppedIds], sample_ids: pd.Index) -> dict[str, pd.Index]:
    """Group the `dropped` samples that are not in `sample_ids` by their first reason."""
    reasons: dict[str, str] = {}
    for entry in dropped:
        if entry.axis == "sample":
            for sample_id in entry.ids.difference(sample_ids):
                reasons.setdefault(sample_id, entry.reason)
    by_sample = pd.Series(reasons, dtype=object)
    return {reason: group.index for reason, group in by_sample.groupby(by_sample, sort=False)}


def compute_sample_profiles(tables: Sequence[OmicTable], sample_ids: pd.Index) -> np.ndarray:
    """Return samples x features: standardised ranks of each table's most prevalent features."""
    profiles = []
    for table in tables:
        has_values = (table.sample_totals > 0) | (not table.kind.has_abundances)
        table = table.filter_ids("sample", table.sample_ids.isin(sample_ids) & has_values)
        # Totals break ties, so that the order of the features does not matter.
        order = np.lexsort((table.magnitudes.sum(axis=1), np.diff(table.magnitudes.indptr)))
        values = table.values[order[-PROFILE_FEATURE_COUNT:]].toarray()
        if table.kind.is_compositional:
            values /= table.sample_totals
        ranks = pd.DataFrame(values.T, table.sample_ids).rank()
        standardised = (ranks - ranks.mean()) / ranks.std()
        profiles.append(standardised.reindex(sample_ids).fillna(0).to_numpy())
    return np.hstack(profiles)
