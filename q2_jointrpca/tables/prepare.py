"""The public functions that configure, annotate, group, filter and transform tables."""

from __future__ import annotations

import re
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.docstrings import document_parameters
from .._utils.formatting import format_count, format_truncated_list
from .._utils.limits import DENSE_CELLS
from .._utils.model_warnings import emit_warnings
from .._utils.validation import coerce_metadata_arguments
from ..design.metadata import align_metadata, format_metadata_value, index_by_id
from ..design.study_design import DesignOptions
from .collection import MultiOmicTables, Tables, coerce_tables, prepare_analysis_tables
from .design import exclude_samples, parse_table_design
from .filters import Filters, filter_for_transform
from .input_validation import validate_inputs
from .replaced_zeros import restore_zeros, revert_zeros, warn_restored_zeros
from .table import OmicTable, Transform, build_masked_csr, drop_missing
from .taxonomy import RANKS, get_annotation_names, name_taxa
from .transforms import FittedTransform, validate_transform_input

_MISSING_ACCESSION = re.compile(r"(?i)|-+|n/?a|nan|none|null|unknown")
# HMDB lengthened its accessions from five digits to seven, and both are in use.
_HMDB = re.compile(r"(?i)HMDB:?(\d{5,7})\*?")
_KEGG = re.compile(r"(?i)(?:cpd|ko|kegg):([A-Z]\d{5})")


@coerce_metadata_arguments
@document_parameters()
def prepare_tables(
    tables: Tables,
    name: str | None = None,
    transform: Transform | None = None,
    *,
    pseudocount: float | None = None,
    weight: float | None = None,
    min_sample_count: float = 0,
    min_feature_count: float = 0,
    min_feature_frequency: float = 0,
    feature_metadata: pd.DataFrame | None = None,
    sample_metadata: pd.DataFrame | None = None,
    where: str | None = None,
    group_by: str | None = None,
) -> MultiOmicTables:
    """Set a table's name, transform, filters, weight and annotations.

    Grouping and then the filters are applied now, and the rest is recorded for the fit. A setting
    that is not given stays as it is. With several tables and no name, all of them are prepared.

    Parameters
    ----------
    sample_metadata : DataFrame, optional
        Keep only the samples that it lists, and that satisfy `where`, in every table.
    {shared}

    Returns
    -------
    MultiOmicTables
        All the tables, whether prepared or passed through.
    """
    collection = coerce_tables(tables)
    if name is not None and not name.strip():
        raise ValueError("name is blank. Give a name, or leave it out.")
    if name is not None and len(collection) > 1 and name not in collection:
        raise ValueError(
            f"With several tables, name selects the one to prepare, but none is called {name!r}: "
            f"they are {', '.join(map(repr, collection))}. To rename a table, give it alone."
        )
    filters = Filters(
        min_sample_count=min_sample_count,
        min_feature_count=min_feature_count,
        min_feature_frequency=min_feature_frequency,
    )
    settings = {"name": name, "transform": transform, "pseudocount": pseudocount, "weight": weight}
    overrides: dict = {key: value for key, value in settings.items() if value is not None}
    if name is not None:
        overrides["name_is_stated"] = True
    if transform is not None:
        overrides["transform_is_stated"] = True

    def is_selected(table: OmicTable) -> bool:
        return len(collection) == 1 or name in (None, table.name)

    # Replaced zeros are detected in the whole table, before any sample or feature is dropped.
    results = [
        restore_zeros(replace(table, **overrides) if is_selected(table) else table)
        for table in collection.tables
    ]
    if sample_metadata is not None or where:
        design = parse_table_design(results, sample_metadata, DesignOptions(where=where))
        results = [exclude_samples(table, design.excluded) for table in results]
    selected = [table for table in results if is_selected(table)]
    warn_restored_zeros(selected)
    if feature_metadata is not None:
        first_ids, *other_ids = (table.feature_ids for table in selected)
        align_metadata(
            feature_metadata, first_ids.append(other_ids), "feature"
        )  # raises if none match
    for index, table in enumerate(results):
        if not is_selected(table):
            continue
        validate_transform_input(table, table.transform)
        if feature_metadata is not None:
            table = add_annotations(table, feature_metadata)
        if group_by is not None:
            table = _group_features(table, group_by)
        results[index] = filter_for_transform(table, filters) if str(filters) else table
    return MultiOmicTables(tables=tuple(results))


@document_parameters()
def apply_transforms(tables: Tables) -> MultiOmicTables:
    """Apply each table's transform, such as the rclr.

    Parameters
    ----------
    {shared}

    Returns
    -------
    MultiOmicTables
        With the transform 'none'. Under 'rclr' and 'log', a zero has no value and is missing.
    """
    omic_tables = prepare_analysis_tables(tables).tables
    validate_inputs(omic_tables)
    warn_restored_zeros(omic_tables)
    return MultiOmicTables(tables=tuple(map(_transform_table, omic_tables)))


def add_annotations(table: OmicTable, annotations: pd.DataFrame) -> OmicTable:
    """Add the matching rows of `annotations` to `table`, as text. New columns replace old ones."""
    rows = index_by_id(annotations, table.feature_ids).reindex(table.feature_ids)
    if not rows.notna().any(axis=None):
        return table
    rows = rows.rename(columns=str).map(format_metadata_value, na_action="ignore").astype(object)
    if table.annotations is not None:
        rows = table.annotations.drop(columns=rows.columns, errors="ignore").join(rows)
    return replace(table, annotations=rows)


def _transform_table(table: OmicTable) -> OmicTable:
    validate_transform_input(table, table.transform)
    feature_count, sample_count = table.values.shape
    DENSE_CELLS.check(
        feature_count * sample_count, f"Table {table.name!r}", "Filter rare features first."
    )
    transform = FittedTransform.from_table(table, centre=False)
    entries = transform.apply(table.values, np.ones(feature_count, dtype=bool), table.name).tocoo()
    cells = np.full(entries.shape, np.nan)
    cells[entries.row, entries.col] = entries.data
    values = build_masked_csr(cells, cells != 0)
    return replace(
        table, values=values, transform="none", transform_is_stated=True, zero_replacement=None
    )


def _group_features(table: OmicTable, group_by: str) -> OmicTable:
    """Aggregate the features of `table` by the taxonomic rank or annotation `group_by`."""
    is_rank = group_by.casefold() in RANKS
    keys = _get_taxa(table, group_by.casefold()) if is_rank else _get_accessions(table, group_by)
    is_mapped = keys.notna().to_numpy()
    if not is_mapped.all():
        share = table.magnitudes.sum(axis=1)[~is_mapped].sum() / max(table.magnitudes.sum(), 1e-300)
        share_text = f", with {share:.1%} of its total" if table.kind.has_abundances else ""
        message = (
            f"Table {table.name!r} has no {group_by} for {(~is_mapped).sum():,} of its "
            f"{format_count(len(keys), 'feature')}{share_text}, which were left out: "
            f"{format_truncated_list(table.feature_ids[~is_mapped])}."
        )
        emit_warnings([message])
    table = table.filter_ids("feature", is_mapped, f"no {group_by}")
    keys = keys[is_mapped]
    if table.cohorts:
        is_comparable = _flag_comparable_features(table, keys, group_by)
        table = table.filter_ids(
            "feature", is_comparable, f"not in every cohort that has its {group_by}"
        )
        keys = keys[is_comparable]
    codes, names = pd.factorize(keys, sort=True)
    feature_ids = pd.Index(names, dtype=object)
    annotations = None
    if table.annotations is not None and not is_rank:
        by_group = table.annotations.drop(columns=group_by).groupby(codes)
        consensus = by_group.first().where(by_group.nunique() == 1).dropna(axis=1, how="all")
        annotations = consensus.set_axis(feature_ids) if consensus.size else None
    original = None if table.original_values is None else _aggregate(revert_zeros(table), codes)
    return replace(
        table,
        values=_aggregate(table, codes),
        original_values=original,
        feature_ids=feature_ids,
        annotations=annotations,
    )


def _flag_comparable_features(table: OmicTable, keys: pd.Series, group_by: str) -> np.ndarray:
    """Flag the features that are measured in every cohort that measures any of their group.

    A sum of those has the same terms in each cohort. Warn about the other features.
    """
    blanks = table.blanks
    sample_masks = (table.sample_ids.isin(cohort.sample_ids) for cohort in table.cohorts)
    measured = pd.DataFrame([blanks @ mask < mask.sum() for mask in sample_masks]).T
    is_comparable = (measured == measured.groupby(keys.to_numpy()).transform("any")).all(axis=1)
    if not is_comparable.all():
        message = (
            f"In table {table.name!r}, {(~is_comparable).sum():,} of "
            f"{format_count(len(keys), 'feature')} are missing from a cohort that has others of "
            f"the same {group_by}: {format_truncated_list(table.feature_ids[~is_comparable])}."
        )
        remedy = "If they were not detected there, apply group_by before stack-tables."
        if not is_comparable.any():
            raise ValueError(f"{message} No sum is comparable between the cohorts. {remedy}")
        emit_warnings([f"{message} They were left out, so that the sums are comparable. {remedy}"])
    return is_comparable.to_numpy()


def _aggregate(table: OmicTable, codes: np.ndarray) -> sparse.csr_array:
    """Sum the rows of `table` by `codes`, or average them if the values are signed.

    A result is missing only if all its terms are.
    """
    indicator = sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
    sizes = np.bincount(codes)
    sums = (indicator @ drop_missing(table.values)).tocoo()
    missing_counts = indicator @ table.blanks
    if not table.kind.has_abundances:
        sums.data /= np.maximum(sizes[sums.row] - np.ravel(missing_counts[sums.row, sums.col]), 1)
    missing = missing_counts.tocoo()
    missing.data = np.where(missing.data == sizes[missing.row], np.nan, 0)
    values = sparse.csr_array(sums + missing)
    values.sum_duplicates()
    values.eliminate_zeros()
    return values


def _get_taxa(table: OmicTable, rank: str) -> pd.Series:
    """Return each feature's taxon at `rank`, from rank columns, else a lineage, else its ID."""
    ids = table.feature_ids
    for lineages in (
        _join_rank_columns(table),
        get_annotation_names(table.annotations, ids),
        ids.to_series(),
    ):
        taxa = lineages.map(name_taxa(lineages.dropna().unique(), rank))
        if taxa.notna().any():
            return taxa
    raise ValueError(
        f"No feature of table {table.name!r} has a {rank}, in its annotations or in its IDs, such "
        f"as {format_truncated_list(ids)}. Give a taxonomy as feature_metadata; with several "
        "tables, give the name of the one to group."
    )


def _join_rank_columns(table: OmicTable) -> pd.Series:
    """Build lineages from annotations with a column per rank, as in DADA2 and phyloseq."""
    annotations = pd.DataFrame() if table.annotations is None else table.annotations
    text = pd.Series("", table.feature_ids, dtype=object)
    columns = {str(name).casefold(): column for name, column in annotations.items()}
    for rank in (RANKS[0], "kingdom", *RANKS[1:-1]):
        if rank in columns:
            names = columns[rank].fillna("").str.replace(r"^\w__", "", regex=True)
            text += f"{rank[0]}__" + names + ";"
    return text.where(text != "")


def _get_accessions(table: OmicTable, column: str) -> pd.Series:
    if table.annotations is not None and column in table.annotations:
        keys = table.annotations[column].map(_normalize_accession, na_action="ignore")
        if keys.notna().any():
            return keys
    annotations = pd.DataFrame() if table.annotations is None else table.annotations
    columns = annotations.dropna(axis=1, how="all").columns
    raise ValueError(
        f"group_by={column!r} is neither a rank ({', '.join(RANKS)}) nor an annotation of table "
        f"{table.name!r}, which has {format_truncated_list(columns, 9) or 'none'}. Give it in "
        "feature_metadata; with several tables, give the name of the one to group."
    )


def _normalize_accession(text: str) -> str | None:
    text = text.strip()
    if hmdb := _HMDB.fullmatch(text):
        return f"HMDB{int(hmdb[1]):07}"
    if kegg := _KEGG.fullmatch(text):
        return kegg[1]
    return None if _MISSING_ACCESSION.fullmatch(text) else text
