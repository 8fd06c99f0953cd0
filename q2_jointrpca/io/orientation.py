"""Determine whether the samples of a parsed table are its rows or its columns."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path

import pandas as pd

from .._utils.formatting import format_truncated_list
from .levels import is_profile
from .manifest import SAMPLES_AS_COLUMNS, SAMPLES_AS_ROWS, FileSettings, format_remedy
from .parsed_table import AxisLabels, ParsedTable
from .patterns import (
    ANNOTATION,
    CLASS_LABEL,
    COMPOUND,
    FEATURE_HEADING,
    FEATURE_ID,
    MAX_INSPECTED_IDS,
    SAMPLE_HEADING,
    SAMPLE_ID,
    SAMPLE_METADATA,
    has_many_matches,
    match_cell,
    match_heading,
)

# Numeric annotations are among this many first or last IDs.
EDGE_ID_COUNT = 8
# A study has fewer substrates than this, and a metabolome more compounds.
MIN_COMPOUND_COUNT = 30
_FEATURE_METADATA = re.compile(
    r"(?i)(molecular |chemical )?formula|adduct|inchi ?(key)?|smiles|(hmdb|kegg)( ?id)?|phylum"
    r"|(gene|protein) ?(name|symbol)s?"
)
_METADATA_OF_EITHER_AXIS = re.compile("(?i)order|id|status|site")
_POSSIBLE_SAMPLE_ID = re.compile(r"(?i)s[ _.-]?\d")


def infer_orientations(
    tables: Mapping[Path, ParsedTable],
    settings: Mapping[Path, FileSettings],
    known_sample_ids: list[pd.Index],
) -> dict[Path, str]:
    """Return each file's orientation, from its settings, its content or the IDs that it shares.

    `known_sample_ids` are those of the other files. Raise ValueError if there is no evidence.
    """
    orientations = {
        path: next(filter(None, _iter_evidence(table, settings[path])), None)
        for path, table in tables.items()
    }
    while pending := [path for path in tables if orientations[path] is None]:
        sample_ids = known_sample_ids + [
            (table.rows if orientations[path] == SAMPLES_AS_ROWS else table.columns).ids
            for path, table in tables.items()
            if orientations[path]
        ]
        for path in pending:
            other_ids = sample_ids or [
                axis.ids for p, t in tables.items() if p != path for axis in (t.rows, t.columns)
            ]
            orientations[path] = _choose_orientation(
                rows=any(tables[path].rows.ids.isin(ids).any() for ids in other_ids),
                columns=any(tables[path].columns.ids.isin(ids).any() for ids in other_ids),
            )
        if not any(orientations[path] for path in pending):
            orientations |= {path: _infer_from_weak_evidence(tables[path]) for path in pending}
        if not any(orientations[path] for path in pending):
            table = tables[pending[0]]
            remedy = format_remedy("orientation", SAMPLES_AS_COLUMNS, table.location)
            raise ValueError(
                f"{pending[0].name}: cannot tell whether the samples are its rows "
                f"({format_truncated_list(table.rows.ids)}) or its columns "
                f"({format_truncated_list(table.columns.ids)}). Set orientation to "
                f"{SAMPLES_AS_ROWS} or {SAMPLES_AS_COLUMNS}, or name its first column 'sample-id' "
                f"or 'feature-id'. If they are its columns, {remedy}"
            )
    return {path: str(orientation) for path, orientation in orientations.items()}


def _choose_orientation(*, rows: bool, columns: bool) -> str | None:
    """Return the orientation if exactly one of `rows` and `columns` seems to be the samples."""
    if rows == columns:
        return None
    return SAMPLES_AS_ROWS if rows else SAMPLES_AS_COLUMNS


def _iter_evidence(table: ParsedTable, settings: FileSettings) -> Iterator[str | None]:
    """Yield the orientation that each kind of evidence implies, or None, the strongest first."""
    rows = table.rows
    columns = table.columns
    yield settings.orientation
    yield table.layout.orientation
    if pattern := settings.sample_pattern:
        in_rows = not columns.is_selected and any(match_cell(pattern, name) for name in rows.ids)
        yield SAMPLES_AS_ROWS if in_rows else SAMPLES_AS_COLUMNS
    yield _choose_orientation(rows=is_profile(columns.ids), columns=is_profile(rows.ids))
    yield _choose_orientation(
        rows=table.corner.casefold() == "sample-id",
        columns=match_heading(FEATURE_HEADING, table.corner),
    )
    yield _choose_orientation(
        rows=has_many_matches(FEATURE_ID, columns.ids),
        columns=has_many_matches(FEATURE_ID, rows.ids),
    )
    yield _choose_orientation(
        rows=_has_feature_metadata(rows, columns), columns=_has_feature_metadata(columns, rows)
    )

    def is_sample_metadata(name: str) -> bool:
        # Compounds have a class and a group too, so those count only with a corner like 'Sample'.
        if match_heading(CLASS_LABEL, name):
            return bool(re.match(r"(?i)#?(sample|patient|subject)", table.corner))
        is_ambiguous = match_heading(_METADATA_OF_EITHER_AXIS, name)
        return match_heading(SAMPLE_METADATA, name) and not is_ambiguous

    numeric_labels = [name for name in columns.ids[:1] if match_heading(CLASS_LABEL, name)]
    yield _choose_orientation(
        rows=any(map(is_sample_metadata, [*rows.annotations, *numeric_labels])),
        columns=any(map(is_sample_metadata, columns.annotations)),
    )


def _has_feature_metadata(axis: AxisLabels, other_axis: AxisLabels) -> bool:
    """Return whether a name along `axis` is an annotation that only features have."""
    # Samples and their hosts have a weight, a mass or a length too.
    return any(
        (match_heading(ANNOTATION, name) and not re.search("weight|mass|length", name.casefold()))
        or match_heading(_FEATURE_METADATA, name)
        for name in (*other_axis.annotations, *axis.ids[:EDGE_ID_COUNT], *axis.ids[-EDGE_ID_COUNT:])
    )


def _infer_from_weak_evidence(table: ParsedTable) -> str | None:
    """Infer the orientation from names alone. IDs shared with other tables take precedence."""

    def are_compounds(ids: pd.Index) -> bool:
        return len(ids) >= MIN_COMPOUND_COUNT and has_many_matches(COMPOUND, ids)

    def match_axes(pattern: re.Pattern) -> str | None:
        return _choose_orientation(
            rows=has_many_matches(pattern, row_ids), columns=has_many_matches(pattern, column_ids)
        )

    row_ids = table.rows.ids[:MAX_INSPECTED_IDS]
    column_ids = table.columns.ids[:MAX_INSPECTED_IDS]
    if orientation := match_axes(SAMPLE_ID) or _choose_orientation(
        rows=are_compounds(column_ids), columns=are_compounds(row_ids)
    ):
        return orientation
    # A corner like 'Sample ID' names the rows, unless the columns look more like samples.
    if not match_heading(SAMPLE_HEADING, table.corner) or len(table.columns.annotations.columns):
        return None
    if match_axes(_POSSIBLE_SAMPLE_ID) == SAMPLES_AS_COLUMNS:
        return None
    are_words = row_ids.str.contains(r"\d").mean() < 0.5 < column_ids.str.contains(r"\d").mean()
    return None if are_words and len(table.rows.ids) > len(table.columns.ids) else SAMPLES_AS_ROWS
