"""The entry point of the summarize page, with its findings and methods."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..._utils.docstrings import document_parameters
from ..._utils.formatting import format_count
from ..._utils.validation import coerce_metadata_arguments
from ...design.study_design import StudyDesign
from ...design.summary import describe_scanned_columns
from ...ordination.fitted import FittedModel
from ...ordination.model import JointRPCAModel
from ...ordination.results.description import describe_fit
from ...ordination.results.loadings import build_loadings_table
from ...ordination.results.metadata_tests import (
    ModelDesign,
    compute_depths,
    parse_model_design,
    run_metadata_tests,
)
from ...stats.association import MetadataTests
from ...stats.levels import TARGET_BLOCK_COUNT
from ...stats.multiple_testing import SIGNIFICANCE_LEVEL
from ...stats.permutation_tests import (
    MAX_EXACT_PERMUTATIONS,
    MAX_FLIPPED_BLOCKS,
    MAX_PERMUTED_UNITS,
    N_FLIPS,
    N_PERMUTATIONS,
)
from ..common import charts
from ..common.elements import Page, Section, quote_name, truncate_text
from ..common.html import write_page
from ..common.sections import JOINT_CITATIONS, create_design_section, create_methods_section
from .features import create_features_section
from .health import create_health_section
from .metadata import (
    create_metadata_section,
    describe_adjustment,
    format_test_label,
    rank_columns,
    rank_tests,
)
from .omics import OmicDiagnostics, create_omics_section, create_variance_figure
from .samples import SampleDataset, create_ordination_figure, format_explained_variance

# More would push the ordination off the first screen.
AXES_IN_FINDINGS = 3
MAX_LATER_ASSOCIATIONS = 3
MAX_LISTED_COLUMNS = 3


@coerce_metadata_arguments
@charts.without_schema_checks
@document_parameters()
def summarize(
    model: JointRPCAModel,
    output_dir: str | Path,
    sample_metadata: pd.DataFrame | None = None,
    feature_metadata: pd.DataFrame | None = None,
    subject_column: str | None = None,
    find_subjects: bool = True,
    name_column: str | None = None,
    numeric_columns: Sequence[str] | None = None,
) -> None:
    """Write the report on a Joint-RPCA model.

    Parameters
    ----------
    model : JointRPCAModel
        The model to report on.
    output_dir : str or Path
        The directory to which index.html and its assets are written.
    subject_column : str, optional
        The metadata column whose subjects the tests keep whole; the model's unless set.
    {shared}
    """
    fitted = model.diagnose()
    if sample_metadata is None and subject_column and subject_column not in fitted.metadata:
        raise ValueError(
            f"subject_column={subject_column!r} names a metadata column: give sample_metadata too."
        )
    study = parse_model_design(
        fitted, sample_metadata, subject_column, find_subjects, numeric_columns
    )
    loadings = build_loadings_table(fitted, feature_metadata, name_column)
    write_page(_create_page(fitted, study, loadings), output_dir)


def _create_page(model: FittedModel, study: ModelDesign, loadings: pd.DataFrame) -> Page:
    metadata = study.design.to_frame()
    summary = study.summarize()
    tests = None
    next_steps: list[str] = []
    if study.design.columns:
        tests = run_metadata_tests(model, study)
        metadata = rank_columns(metadata, tests)
        scanned = describe_scanned_columns(study.design, tests.axes["column"].unique())
        summary = replace(summary, rows=summary.rows | scanned, notes=tests.notes)
        next_steps = _suggest_next_steps(study.design, tests)
    samples = SampleDataset(model, metadata)
    design = study.to_arrays()
    omics = None if model.cross_fit is None else OmicDiagnostics.from_model(model, design)
    ordination = create_ordination_figure(samples, design, loadings)
    health, health_warnings = create_health_section(model, samples, omics)
    return Page(
        title=f"Joint-RPCA of {format_count(len(model.sample_ids), 'sample')} and "
        f"{format_count(len(model.omics), 'omic')}",
        findings=[*_list_findings(model, tests), *next_steps],
        sections=[
            Section(title="Ordination", parts=[ordination, create_variance_figure(model)]),
            create_metadata_section(model, tests),
            create_features_section(model, samples, study, loadings),
            create_omics_section(model, samples, omics),
            health,
            create_design_section(summary),
            create_methods_section(_describe_methods(model, tests), JOINT_CITATIONS),
        ],
        warnings=list(dict.fromkeys([*summary.notes, *model.notes, *health_warnings])),
    )


def _list_findings(model: FittedModel, tests: MetadataTests | None) -> list[str]:
    definitions = [_describe_zeros(model)]
    significant = None
    if tests is not None:
        if not tests.axes.empty:
            significant = rank_tests(tests).loc[lambda rows: rows["q"] < SIGNIFICANCE_LEVEL]
            if len(significant):
                definitions.append(f"R² is of the scores' ranks.{describe_adjustment(model)}")
        definitions.append(_describe_subjects(tests))
    findings = [_describe_axis(model, a, significant) for a in model.axis_names[:AXES_IN_FINDINGS]]
    if significant is not None and (later_axes := model.axis_names[AXES_IN_FINDINGS:]):
        findings.append(_describe_later_axes(later_axes, significant))
    return [*findings, " ".join(definitions)]


def _describe_axis(model: FittedModel, axis: str, significant: pd.DataFrame | None) -> str:
    """Describe `axis` and its strongest `significant` tests, which are None if none was run."""
    text = f"{axis} explains {format_explained_variance(model, axis)} of the variance"
    if axis in model.axes_within_noise:
        text += ", and may be noise"
    elif len(model.omics) > 1:
        shares = model.variance_explained[axis]
        text += f", most in {truncate_text(shares.idxmax())} ({shares.max():.1%})"
    if significant is None:
        return f"{text}."
    rows = significant[significant["axis"] == axis].drop_duplicates("column").head(2)
    if rows.empty:
        return f"{text}. No tested column clearly goes with it."
    return f"{text}. It goes with {' and '.join(map(_format_association, rows.itertuples()))}."


def _describe_later_axes(axes: list[str], significant: pd.DataFrame) -> str:
    """Describe the strongest `significant` tests of all `axes` in one sentence."""
    label = axes[0] if len(axes) == 1 else f"{axes[0]} to {axes[-1]}"
    rows = significant[significant["axis"].isin(axes)].drop_duplicates("column")
    if rows.empty:
        return f"No tested column clearly goes with {label}."
    text = "; ".join(
        f"{row.axis}{' (may be noise)' if row.axis_may_be_noise else ''} goes with "
        + _format_association(row)
        for row in rows.head(MAX_LATER_ASSOCIATIONS).itertuples()
    )
    if (omitted_count := len(rows) - MAX_LATER_ASSOCIATIONS) > 0:
        text += f"; see Metadata for {format_count(omitted_count, 'more column')}"
    return f"{text}." if len(axes) == 1 else f"Among {label}, {text}."


def _format_association(row: Any) -> str:
    """Format a `row` of `MetadataTests.axes` as its column, R² and q."""
    statistics = f"R²\u00a0=\u00a0{row.r_squared:.2f}, q\u00a0=\u00a0{row.q:.2g}"
    return f"{format_test_label(row.column, row.unit)} ({statistics})"


def _describe_zeros(model: FittedModel) -> str:
    if any(omic.censoring for omic in model.encoding.omics):
        return (
            "Zeros count as values below a detection limit: this plugin's extension of Joint-RPCA."
        )
    if all(omic.recipe.kind.observes_zeros for omic in model.encoding.omics):
        return "Zeros count as measured values, under these transforms."
    if model.settings.use_presence:
        return "Zeros count as missing values, but where they lie is used as further evidence."
    return "Zeros count as missing, as in the published model."


def _describe_subjects(tests: MetadataTests) -> str:
    if tests.subject_column is None:
        return "Tests take samples as independent; if subjects repeat, set subject_column."
    return (
        f"Tests allow for the repeated subjects in the column {quote_name(tests.subject_column)}."
    )


def _suggest_next_steps(design: StudyDesign, tests: MetadataTests) -> list[str]:
    min_q = tests.axes.groupby("column", sort=False)["q"].min()
    steps = []
    unrelated = min_q.index[min_q >= SIGNIFICANCE_LEVEL]
    # An effect that is spread over many axes can be significant on none of them alone.
    is_joint = unrelated.isin(tests.permanova["column"][tests.permanova["q"] < SIGNIFICANCE_LEVEL])
    if is_joint.any():
        steps.append(
            f"The groups of {_format_names(unrelated[is_joint])} differ on all axes together, "
            "though on no single one."
        )
    if not is_joint.all():
        steps.append(
            f"No axis goes with {_format_names(unrelated[~is_joint])}, but single features still "
            "may: ask feature-tests and predict-outcome."
        )
    elif len(min_q):
        steps.append("For single features, use feature-tests; for a signature, predict-outcome.")
    if design.subject_column and (time_column := design.order_column):
        steps.append(f"For courses over {quote_name(time_column, 30)}, use plot-trajectories.")
    return [" ".join(steps)] if steps else []


def _format_names(columns: pd.Index) -> str:
    text = ", ".join(quote_name(name, 30) for name in columns[:MAX_LISTED_COLUMNS])
    return (
        f"{text} and {len(columns) - MAX_LISTED_COLUMNS} more"
        if len(columns) > MAX_LISTED_COLUMNS
        else text
    )


def _describe_methods(model: FittedModel, tests: MetadataTests | None) -> list[str]:
    sentences = [describe_fit(model)]
    if model.uncertainty is not None:
        resample_count = len(model.uncertainty.correlation_factors)
        sentences.append(f"Intervals for loadings are from {resample_count} bootstrap resamples.")
    if model.spectrum is not None:
        signal_axis_count = model.n_components - len(model.axes_within_noise)
        sentences.append(f"Of the axes, {signal_axis_count} stood above those of permuted tables.")
    if tests is not None and len(tests.axes):
        sentences.append(_describe_test_methods(model, tests))
    return sentences


def _describe_test_methods(model: FittedModel, tests: MetadataTests) -> str:
    adjustments = {
        "the covariates": bool(model.encoding.terms),
        "which omics each sample had": not model.has_omic.all(),
        "depth where that differed": bool(np.isfinite(compute_depths(model)).any()),
    }
    text = (
        "Metadata were tested against each axis by a studentised ANOVA or regression on ranks, "
        "and groups against all axes by a studentised multivariate ANOVA of the scores. P was from "
        f"{N_PERMUTATIONS} Freedman-Lane permutations, or from all of them if there were at most "
        f"{MAX_EXACT_PERMUTATIONS:,}. Where none reached the observed statistic, and above "
        f"{MAX_PERMUTED_UNITS:,} samples or subjects, it was from a moment-matched F "
        "approximation. We corrected P by the Benjamini-Hochberg procedure, over all "
        "columns and axes."
    )
    if names := [name for name, applies in adjustments.items() if applies]:
        text += f" The tests allowed for {', and for '.join(names)}."
    if tests.subject_column is not None:
        text += (
            f" Differences between subjects ({tests.subject_column}) were tested on their means, "
            "and those within subjects by "
            f"{N_FLIPS:,} sign flips of each one's contribution, with a chi-squared approximation "
            f"beyond their resolution and above {MAX_FLIPPED_BLOCKS} subjects. Where fewer than "
            f"{TARGET_BLOCK_COUNT} subjects varied in a column, blocks of consecutive visits were "
            "flipped."
        )
    return text
