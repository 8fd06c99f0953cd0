"""Test a model's scores and log-ratios against the sample metadata."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from itertools import chain

import numpy as np
import pandas as pd

from ..._utils.formatting import format_count
from ..._utils.validation import normalize_names
from ...design.columns import ExpectedType
from ...design.metadata import align_metadata, index_by_id, is_identifier_name
from ...design.study_design import (
    COHORT_COLUMN,
    NOT_IN_METADATA,
    DesignOptions,
    StudyDesign,
    parse_design,
)
from ...design.summary import DesignSummary, summarize_design
from ...design.terms import encode_covariates
from ...stats.association import (
    MetadataTests,
    UntestableError,
    compare_with_metadata,
    compute_rank_tests,
)
from ...stats.multiple_testing import SIGNIFICANCE_LEVEL, add_q_values
from ...stats.permutation_tests import BETWEEN, WITHIN, DesignArrays
from ...tables.design import collect_exclusions
from ...tables.filters import has_varying_depth
from ..fitted import FittedModel
from .log_ratios import get_testable_ratios

TESTABLE_LEVELS = {
    "samples": (BETWEEN, WITHIN),
    "between-subjects": (BETWEEN,),
    "within-subjects": (WITHIN,),
}
ADJUSTED_REASON = "the fit was adjusted for it"
RATIO_TEST_COLUMNS = [
    *("column", "omic", "axis", "unit", "n", "r_squared"),
    *("p", "p_ignoring_depth", "missing", "test", "p_method"),
]


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelDesign:
    """A model with the design of its samples."""

    model: FittedModel
    design: StudyDesign
    unlisted_ids: pd.Index  # the model's samples that the metadata lacks

    @property
    def adjusted_columns(self) -> list[str]:
        return [*self.design.covariates, *filter(None, [self.design.options.time_column])]

    @property
    def testable_columns(self) -> list[str]:
        """The columns other than adjusted ones and subject IDs. A detected grouping may be one."""
        design = self.design
        excluded = set(self.adjusted_columns)
        subject = design.subject_column
        if subject and (design.subject_source != "data" or is_identifier_name(subject)):
            excluded.add(subject)
        return [name for name in design.columns if name not in excluded]

    def to_arrays(self) -> DesignArrays:
        model = self.model
        design = self.design
        covariates = model.design_matrix[1:].T
        has_cohort_term = any(term.kind == "cohort" for term in model.encoding.terms)
        if COHORT_COLUMN in design.covariates and not has_cohort_term:
            covariates = np.hstack((covariates, encode_covariates(design, [COHORT_COLUMN])))
        richness = None
        if any(omic.has_abundances and not omic.censoring for omic in model.encoding.omics):
            richness = np.log(np.where(model.has_omic, model.sample_fit.counts, np.nan).T)
        is_fit_subject = design.subject_column == model.settings.subject_column
        return replace(
            DesignArrays.from_design(design, design.subject_column),
            covariates=covariates,
            depths=np.log(compute_depths(model).T),
            measured=model.has_omic.T,
            richness=richness,
            random_seed=model.settings.random_seed,
            subject_levels=TESTABLE_LEVELS[
                model.settings.ordinate if is_fit_subject else "samples"
            ],
        )

    def summarize(self, tested_columns: Collection[str] = ()) -> DesignSummary:
        exclusions = (entry for omic in self.model.encoding.omics for entry in omic.dropped)
        summary = summarize_design(
            self.design,
            tested_columns=list(tested_columns),
            earlier_exclusions=collect_exclusions(exclusions, self.model.sample_ids),
        )
        if self.unlisted_ids.empty:
            return summary
        note = (
            f"Left out of the metadata tests: {format_count(len(self.unlisted_ids), 'sample')}"
            f" of the model ({NOT_IN_METADATA}), such as {self.unlisted_ids[0]!r}."
        )
        return replace(summary, notes=(note, *summary.notes))


def parse_model_design(
    model: FittedModel,
    metadata: pd.DataFrame | None = None,
    subject_column: str | None = None,
    find_subjects: bool = True,
    numeric_columns: Collection[str] | None = None,
    target_column: str | None = None,
) -> ModelDesign:
    """Parse `metadata` for the model's samples. `subject_column` defaults to the model's."""
    settings = model.settings
    frame = model.metadata
    cohorts = frame.get(COHORT_COLUMN)
    unlisted_ids = model.sample_ids[:0]
    if metadata is not None:
        unlisted_ids = model.sample_ids.difference(index_by_id(metadata, model.sample_ids).index)
        rows = align_metadata(metadata, model.sample_ids).rename(columns=str)
        stored_columns = (
            name for name in frame if name not in rows or name == settings.subject_column
        )
        frame = rows.assign(**{name: frame[name] for name in stored_columns})
    inherits_subjects = subject_column is None and (find_subjects or settings.ordinate != "samples")
    declared_numeric = (name for name in settings.numeric_columns if name in frame)
    options = DesignOptions(
        target_column=target_column,
        covariates=settings.covariates,
        numeric_columns=(*normalize_names(numeric_columns), *declared_numeric),
        subject_column=settings.subject_column if inherits_subjects else subject_column,
        find_subjects=find_subjects and settings.find_subjects,
        time_column=settings.time_column,
    )
    types: dict[str, ExpectedType] = {
        term.name: term.expected_type for term in model.encoding.terms if term.kind != "depth"
    }
    design = parse_design(
        frame,
        model.sample_ids,
        options,
        lambda ids: model.scores.loc[ids].to_numpy(),
        cohorts,
        types,
    )
    design = design.detect_subjects(model.searched_columns)
    if inherits_subjects and settings.subject_column:
        design = replace(design, subject_source=model.subject_source or "parameter")
    return ModelDesign(model=model, design=design, unlisted_ids=unlisted_ids)


def has_subjects_split_by_folds(model: FittedModel, arrays: DesignArrays) -> bool:
    """Return whether the model's cross-fit folds split a subject of `arrays`."""
    if arrays.subjects is None or len(model.omics) == 1:
        return False
    column = model.settings.subject_column
    return column is None or model.metadata[column].groupby(arrays.subjects).nunique().max() > 1


def compute_depths(model: FittedModel) -> np.ndarray:
    """Return omics x samples: totals where they vary, else reads behind proportions, or NaN."""
    has_omic = model.has_omic
    depths = np.full(has_omic.shape, np.nan) if model.checks is None else model.checks.reads.copy()
    for k, omic in enumerate(model.encoding.omics):
        totals = model.sample_fit.depths[k, has_omic[k]]
        if omic.has_abundances and has_varying_depth(totals):
            depths[k, has_omic[k]] = totals
    return depths


def run_metadata_tests(model: FittedModel, model_design: ModelDesign) -> MetadataTests:
    """Test the model's scores against each testable column of `model_design`."""
    design = model_design.design
    tests = compare_with_metadata(
        model.scores, design, model_design.testable_columns, model_design.to_arrays()
    )
    is_significant = tests.axes["q"] < SIGNIFICANCE_LEVEL
    return replace(
        tests,
        axes=tests.axes.assign(axis_may_be_noise=tests.axes["axis"].isin(model.axes_within_noise)),
        why_untested=dict.fromkeys(model_design.adjusted_columns, ADJUSTED_REASON)
        | tests.why_untested,
        subject_column=design.subject_column,
        notes=model_design.summarize(tests.axes["column"][is_significant].unique()).notes,
    )


def run_ratio_tests(model: FittedModel, model_design: ModelDesign) -> pd.DataFrame:
    """Test the log-ratios against each categorical column. Infinite ratios rank as extremes."""
    ratios = get_testable_ratios(model)
    design = model_design.design
    model_arrays = model_design.to_arrays()
    groupings = []
    for name in model_design.testable_columns:
        if design.columns[name].type == "categorical":
            arrays = model_arrays.select_units(design, name)
            # A unit's other samples have then selected its features.
            if has_subjects_split_by_folds(model, arrays):
                arrays = replace(arrays, subject_levels=(WITHIN,))
            column = design.columns[name].values
            codes, groups = pd.factorize(column, sort=True)
            groupings.append((column, arrays, codes, groups))
    rows: dict[tuple[int, int], list[dict]] = {}
    # Ratios that are missing in the same samples share one regression and its permutations.
    batches: dict[bytes, list[tuple[int, int]]] = {}
    for k, omic in enumerate(model.encoding.omics):
        for a, axis in enumerate(model.axis_names):
            if omic.has_abundances and axis not in model.axes_within_noise:
                rows[k, a] = []
                batches.setdefault(np.isnan(ratios[k, a]).tobytes(), []).append((k, a))
    for batch in batches.values():
        values = np.column_stack([ratios[key] for key in batch])
        ranks = pd.DataFrame(values, model.sample_ids).rank()
        for column, arrays, codes, groups in groupings:
            try:
                tests = compute_rank_tests(ranks, column, arrays)
            except UntestableError:
                continue
            for row in tests:
                k, a = batch[row["axis"]]
                has_omic = model.has_omic[k]
                missing = _describe_missing(ratios[k, a, has_omic], codes[has_omic], groups)
                labels = {"omic": model.omics[k], "axis": model.axis_names[a]}
                rows[k, a].append({**row, **labels, "missing": missing})
    return add_q_values(
        pd.DataFrame(chain.from_iterable(rows.values()), columns=RATIO_TEST_COLUMNS)
    )


def _describe_missing(ratio: np.ndarray, codes: np.ndarray, groups: pd.Index) -> str:
    """Count the non-finite values of `ratio` per group. `codes` index `groups`; -1 is no group."""
    has_group = codes >= 0
    sizes = np.bincount(codes[has_group], minlength=len(groups))
    counts = np.bincount(codes[has_group & ~np.isfinite(ratio)], minlength=len(groups))
    if not counts.any():
        return "none"
    return "; ".join(
        f"{group}: {count:,} of {size:,}"
        for group, count, size in zip(groups, counts.tolist(), sizes.tolist(), strict=True)
        if size
    )
