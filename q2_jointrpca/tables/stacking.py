"""Stacking the samples of several cohorts into one table per omic."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import reduce

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.formatting import format_count, format_truncated_list
from .._utils.limits import TABLE_ENTRIES
from .._utils.model_warnings import emit_warnings
from .alignment import collect_sample_ids, reindex_features
from .collection import MultiOmicTables, Tables, coerce_tables, list_members
from .floors import ZeroReplacement
from .replaced_zeros import restore_zeros, revert_zeros, warn_restored_zeros
from .table import OmicTable, StackedCohort, count_stored_entries

# Features that are missing in exactly the same samples, at least this many, were not measured.
MIN_UNMEASURED_SAMPLES = 5

CohortTables = dict[str, OmicTable]  # the tables of one omic, by cohort


def stack_tables(tables: Mapping[str, Tables] | Sequence[Tables]) -> MultiOmicTables:
    """Put the samples of several cohorts into one table per omic.

    A feature that a cohort's table does not list is missing there, and not zero. The result
    records each sample's cohort, and fits, tests and predictions adjust for it.

    Parameters
    ----------
    tables : dict or list
        The tables of each cohort. Two are of one omic if they have its name, or else its features.

    Returns
    -------
    MultiOmicTables
        Every sample and feature of every cohort.
    """
    cohorts = list_members(tables)
    if len(cohorts) < 2 or isinstance(tables, MultiOmicTables):
        raise ValueError("tables must have at least two cohorts, each as a separate member.")
    omics: list[CohortTables] = []
    sample_cohorts: dict[str, str] = {}
    for index, (cohort, member) in enumerate(cohorts):
        cohort_tables = tuple(map(restore_zeros, coerce_tables(member).tables))
        label = f"cohort {index + 1}" if cohort == str(index) else cohort
        _record_cohort(sample_cohorts, cohort_tables, label)
        # Matches by name come first, so that a match by features cannot take their omic.
        for table in sorted(cohort_tables, key=lambda table: not _match_by_name(omics, table)):
            if (omic := _find_omic(omics, cohort, table)) is None:
                omics.append({cohort: table})
            else:
                omic[cohort] = table
    if all(len(omic) == 1 for omic in omics):
        examples = (
            f"{cohort!r} has {format_truncated_list(table.feature_ids)}"
            for omic in omics
            for cohort, table in omic.items()
        )
        raise ValueError(
            f"No two cohorts share a feature: {'; '.join(examples)}. Give them the same IDs with "
            "group_by in prepare-tables."
        )
    records = build_cohort_records(pd.Series(sample_cohorts))
    return coerce_tables([replace(_stack_omic(omic), cohorts=records) for omic in omics])


def build_cohort_records(labels: pd.Series) -> tuple[StackedCohort, ...]:
    """Group the sample IDs that index `labels` by cohort."""
    return tuple(
        StackedCohort(name=name, sample_ids=group.index.astype(object))
        for name, group in labels.groupby(labels, sort=False)
    )


def get_sample_cohorts(tables: Iterable[OmicTable]) -> pd.Series:
    """Return the cohort by sample ID, which is empty unless some of `tables` were stacked."""
    cohorts = (cohort for table in tables for cohort in table.cohorts)
    names = {sample_id: cohort.name for cohort in cohorts for sample_id in cohort.sample_ids}
    return pd.Series(names, dtype=object)


def flag_unmeasured_features(table: OmicTable) -> np.ndarray:
    """Flag the features that were not measured in `table`, or in one of its cohorts."""
    if table.is_positive:
        return np.zeros(len(table.feature_ids), dtype=bool)
    blanks = table.blanks
    missing_counts = np.diff(blanks.indptr)
    # A random projection hashes each pattern of missing cells.
    hashes = pd.Series(blanks @ np.random.default_rng(0).integers(2**30, size=blanks.shape[1]))
    in_block = hashes.duplicated(keep=False).to_numpy() & (missing_counts >= MIN_UNMEASURED_SAMPLES)
    return in_block | (missing_counts == blanks.shape[1])


def _record_cohort(sample_cohorts: dict[str, str], tables: Sequence[OmicTable], name: str) -> None:
    """Add `tables` to `sample_cohorts`. Members that share samples are one cohort."""
    sample_ids = collect_sample_ids(tables)
    name = next((sample_cohorts[key] for key in sample_ids if key in sample_cohorts), name)
    earlier_cohorts = get_sample_cohorts(tables).to_dict()
    for sample_id in sample_ids:
        label = f"{name}: {earlier_cohorts[sample_id]}" if sample_id in earlier_cohorts else name
        sample_cohorts.setdefault(sample_id, label)


def _match_by_name(omics: list[CohortTables], table: OmicTable) -> list[CohortTables]:
    if table.has_default_name:
        return []
    return [omic for omic in omics if any(other.name == table.name for other in omic.values())]


def _find_omic(omics: list[CohortTables], cohort: str, table: OmicTable) -> CohortTables | None:
    """Return the one of `omics` that `table` of `cohort` matches by name or features, if any."""
    candidates = [omic for omic in omics if cohort not in omic]
    name_matches = _match_by_name(candidates, table)
    candidates = name_matches or candidates
    overlaps = [table.feature_ids.isin(_collect_feature_ids(omic)).sum() for omic in candidates]
    if name_matches and not any(overlaps):
        raise ValueError(
            f"Table {table.name!r} of cohort {cohort!r} shares no feature with the others of that "
            f"name: it has {format_truncated_list(table.feature_ids)}, and they "
            f"{format_truncated_list(_collect_feature_ids(candidates[0]))}. Give them the same "
            "IDs with group_by in prepare-tables."
        )
    matches = [
        omic
        for omic, overlap in zip(candidates, overlaps, strict=True)
        if 2 * overlap > max(overlaps)
    ]
    if not matches:
        return None
    if len(matches) > 1:
        names = [_get_reference_table(omic).name for omic in matches]
        raise ValueError(
            f"The feature IDs of table {table.name!r} of cohort {cohort!r} fit the omics "
            f"{format_truncated_list(names, 9)} alike. Name it after its omic, with prepare-tables."
        )
    reference = _get_reference_table(matches[0])
    if not (name_matches or table.has_default_name or reference.has_default_name):
        name = reference.name
        emit_warnings(
            [f"By its features, table {table.name!r} of cohort {cohort!r} joins {name!r}."]
        )
    return matches[0]


def _get_reference_table(omic: CohortTables) -> OmicTable:
    """Return the table whose name and settings `omic` takes."""
    return min(omic.values(), key=lambda table: table.has_default_name)


def _collect_feature_ids(omic: CohortTables) -> pd.Index:
    return reduce(pd.Index.append, (table.feature_ids for table in omic.values())).unique()


def _stack_omic(omic: CohortTables) -> OmicTable:
    reference = _get_reference_table(omic)
    tables = list(omic.values())
    for setting in ("transform", "pseudocount", "weight"):
        if len({getattr(table, setting) for table in tables}) > 1:
            values = ", ".join(
                f"{getattr(table, setting)!r} in {cohort!r}" for cohort, table in omic.items()
            )
            raise ValueError(
                f"The {setting} of {reference.name!r} differs between cohorts: {values}. Make them "
                "equal with prepare-tables."
            )
    sample_ids = reduce(pd.Index.append, (table.sample_ids for table in tables))
    if len(duplicates := sample_ids[sample_ids.duplicated()].unique()):
        cohorts = [cohort for cohort, table in omic.items() if duplicates[0] in table.sample_ids]
        raise ValueError(
            f"The cohorts of {reference.name!r} have {format_count(len(duplicates), 'sample ID')} "
            f"in common, such as {duplicates[0]!r} in {format_truncated_list(cohorts)}. Make the "
            "IDs unique."
        )
    feature_ids = _collect_feature_ids(omic)
    missing_count = sum(
        (len(feature_ids) - len(table.feature_ids)) * len(table.sample_ids) for table in tables
    )
    TABLE_ENTRIES.check(
        count_stored_entries(tables) + missing_count,
        f"Table {reference.name!r}, with missing values for the features that a cohort lacks,",
        "Filter rare features, or sum them with group_by, in prepare-tables.",
    )
    has_explicit_transform = any(table.transform_is_stated for table in tables)
    if has_explicit_transform:
        tables = [revert_zeros(table) for table in tables]
    warn_restored_zeros(tables)
    original = None
    if any(table.original_values is not None for table in tables):
        original = _stack_values(map(revert_zeros, tables), feature_ids)
    annotations = None
    if frames := [table.annotations for table in tables if table.annotations is not None]:
        annotations = reduce(pd.DataFrame.combine_first, frames).reindex(feature_ids)
    return replace(
        reference,
        values=_stack_values(tables, feature_ids),
        original_values=original,
        zero_replacement=_merge_replacements(tables),
        feature_ids=feature_ids,
        sample_ids=sample_ids,
        transform_is_stated=has_explicit_transform,
        annotations=annotations,
        dropped=tuple(entry for table in tables for entry in table.dropped),
    )


def _merge_replacements(tables: Sequence[OmicTable]) -> ZeroReplacement | None:
    """Return the replacement with the largest share, with the share of all `tables` together."""
    replacements = [table.zero_replacement for table in tables if table.zero_replacement]
    if len(replacements) < len(tables):
        return None
    shares = [replacement.share for replacement in replacements]
    cell_counts = [len(table.feature_ids) * len(table.sample_ids) for table in tables]
    share = float(np.average(shares, weights=cell_counts))
    return replace(replacements[int(np.argmax(shares))], share=share)


def _stack_values(tables: Iterable[OmicTable], feature_ids: pd.Index) -> sparse.csr_array:
    """Concatenate the samples of `tables`, with NaN for the `feature_ids` that a table lacks."""
    blocks = []
    for table in tables:
        values, present_mask = reindex_features(table, feature_ids)
        fill_column = sparse.csr_array(np.where(present_mask, 0, np.nan)[:, None])
        blocks.append(values + fill_column @ sparse.csr_array(np.ones((1, values.shape[1]))))
    stacked = sparse.csr_array(sparse.hstack(blocks))
    stacked.sum_duplicates()
    return stacked
