"""Describing a study design as text, for the table on every page and for warnings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import pandas as pd

from .._utils.formatting import format_count, format_truncated_list
from .columns import Column, format_date
from .study_design import MISSING_VALUE, NOT_IN_METADATA, RARE_CLASS, StudyDesign

MAX_SHOWN_ITEMS = 8
SUBJECT_SOURCES = {
    "parameter": "as set by subject_column",
    "name": "detected by its name",
    "data": "detected because the samples within each group are alike",
}


@dataclass(frozen=True, kw_only=True)
class DesignSummary:
    """The design of an analysis. It holds no sample-level values.

    Attributes
    ----------
    rows : dict
        A description of the samples, the subjects, each modelled column and what was left out.
    notes : tuple of str
        The warnings: samples without a value, merged spellings, detected units and confounders.
    """

    rows: dict[str, str]
    notes: tuple[str, ...]


def summarize_design(
    design: StudyDesign,
    *,
    tested_columns: Sequence[str] = (),
    earlier_exclusions: Mapping[str, pd.Index] | None = None,
) -> DesignSummary:
    """Describe `design`, with the units and confounders of its target or of `tested_columns`.

    `earlier_exclusions` has the samples that were dropped from the tables, by reason.
    """
    options = design.options
    exclusions = {**(earlier_exclusions or {}), **design.excluded}
    rows = {"Samples": f"{len(design.sample_ids):,}", "Subjects": _describe_subjects(design)}
    roles = dict.fromkeys(design.covariates, "Adjusted for") | {
        options.time_column: "Adjusted for a trend over",
        options.interaction_column: "Interaction with",
        options.target_column: "Tested",
    }
    notes = [
        f"Left out: {_describe_exclusion(reason, ids)}."
        for reason, ids in design.excluded.items()
        if reason.startswith((NOT_IN_METADATA, MISSING_VALUE, RARE_CLASS))
    ]
    for name, role in reversed(roles.items()):
        if name is not None and (name != design.subject_column or role == "Tested"):
            is_target = name == options.target_column
            reference, order = (options.reference, options.order) if is_target else (None, ())
            rows[f"{role} {name!r}"] = _describe_column(design.columns[name], reference, order)
            notes += _describe_merges(design.columns[name])
    if design.subject_source == "data":
        notes.append(
            f"Samples with the same {design.subject_column!r} are far more alike than chance, so "
            "its groups are treated as subjects. To override that, set subject_column or turn "
            "off find_subjects."
        )
    for name in filter(None, (options.target_column, options.interaction_column, *tested_columns)):
        notes += _describe_dependence(design, name)
    described = [_describe_exclusion(reason, ids) for reason, ids in exclusions.items()]
    rows["Left out"] = "; ".join(described) or "No sample"
    return DesignSummary(rows=rows, notes=tuple(notes))


def describe_scanned_columns(design: StudyDesign, names: Sequence[str]) -> dict[str, str]:
    """Return summary rows that give the types of the columns `names`."""
    columns = [design.columns[name] for name in names]
    rows = {
        "Tested as groups": format_truncated_list(
            [c.name for c in columns if not c.is_quantity], 2 * MAX_SHOWN_ITEMS
        ),
        "Tested as numbers": format_truncated_list(
            [c.name for c in columns if c.is_quantity], 2 * MAX_SHOWN_ITEMS
        ),
        "Spellings": " ".join(note for column in columns for note in _describe_merges(column)),
    }
    return {item: text for item, text in rows.items() if text}


def _describe_subjects(design: StudyDesign) -> str:
    if design.subject_codes is None or design.subject_source is None:
        return "None; the samples are taken as independent"
    source = SUBJECT_SOURCES[design.subject_source]
    text = f"{design.subject_codes.max() + 1:,} in {design.subject_column!r}, {source}"
    if blank_count := int(design.columns[str(design.subject_column)].is_missing.sum()):
        text += (
            f"; each of the {format_count(blank_count, 'sample')} without one counts as a subject"
        )
    return text


def _describe_exclusion(reason: str, sample_ids: pd.Index) -> str:
    return (
        f"{format_count(len(sample_ids), 'sample')} ({reason}), such as "
        f"{format_truncated_list(sample_ids, 2)}"
    )


def _describe_column(column: Column, reference: str | None, order: Sequence[str]) -> str:
    if stages := tuple(order) or column.stages:
        text = f"Ordered stages: {format_truncated_list(stages, MAX_SHOWN_ITEMS)}"
    elif column.type == "date":
        first, last = map(format_date, (column.values.min(), column.values.max()))
        text = f"Dates from {first} to {last}, in days"
    elif column.type == "numeric":
        text = f"Numbers from {column.values.min():.6g} to {column.values.max():.6g}"
    else:
        counts = column.labels.value_counts()
        levels = column.list_levels(reference)
        groups = [f"{level} ({counts[level]:,})" for level in levels[:MAX_SHOWN_ITEMS]]
        more = ", …" if len(levels) > MAX_SHOWN_ITEMS else ""
        text = f"{format_count(len(levels), 'group')}: {', '.join(groups)}{more}"
        text += f"; the reference is {levels[0]}"
        if column.numbers is not None and len(levels) > 2:
            text += "; to use its values as quantities, list it in numeric_columns"
    if column.missing_spellings:
        text += f"; {format_truncated_list(column.missing_spellings)} read as missing"
    return text


def _describe_merges(column: Column) -> list[str]:
    merges = [f"{old!r} as {new!r}" for old, new in column.merged_spellings.items()]
    return [f"In {column.name!r}, we read {', '.join(merges[:MAX_SHOWN_ITEMS])}."] if merges else []


def _describe_dependence(design: StudyDesign, name: str) -> list[str]:
    """Return notes on a unit that is coarser than the subjects, and on confounders of `name`."""
    is_known = ~design.columns[name].is_missing
    size = format_count(int(is_known.sum()), "sample")
    if design.subject_labels is not None:
        size += f" of {format_count(design.subject_labels[is_known].nunique(), 'subject')}"

    def count_groups(grouping: str) -> int:
        return design.columns[grouping].labels[is_known].nunique()

    notes = [
        f"{name!r} cannot be separated from {confounder!r}: the {size} lie in only "
        f"{count_groups(confounder)} groups of {confounder!r}, and {name!r} is constant within "
        "each. A difference may be due to either column."
        for confounder in design.find_confounders(name)
    ]
    unit = design.choose_unit_column(name)
    if unit not in (None, design.subject_column) and design.is_constant(name, str(unit)):
        notes.append(
            f"{name!r} is constant within each of the {count_groups(str(unit))} groups of "
            f"{unit!r}, so those groups are the units of its tests, and not the {size}."
        )
    return notes
