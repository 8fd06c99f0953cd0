"""Prepare the tables, measures and design of the two cohorts of a replication."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._utils.formatting import format_count, format_truncated_list
from ..._utils.parallel import create_thread_pool
from ...design.columns import Column, parse_column
from ...design.metadata import align_metadata
from ...design.study_design import DesignOptions, StudyDesign, parse_design
from ...design.summary import DesignSummary
from ...stats.permutation_tests import DesignArrays
from ...tables.alignment import collect_sample_ids
from ...tables.collection import MultiOmicTables
from ...tables.filters import estimate_read_depths
from ...tables.table import OmicTable, count_stored_entries
from ..fit import fit_model
from ..fitted import Checks, FittedModel
from ..results.log_ratios import (
    RATIO_SUFFIX,
    LogRatios,
    compute_log_ratios,
    convert_sums_to_ratios,
    format_ratio_name,
    get_testable_ratios,
)
from ..results.metadata_tests import ModelDesign

MIN_SAMPLE_COUNT = 10
# Caps the rank of the fit to the new cohort.
MIN_SAMPLES_PER_AXIS = 3
# Bounds the memory of fitted values: a ratio of a sparse table can have thousands of features.
FEATURE_BATCH_SIZE = 1000


@dataclass(frozen=True, eq=False, kw_only=True)
class Cohort:
    """One cohort's data. Each array has one row per sample."""

    measures: pd.DataFrame  # the axes, and then the log-ratios; infinite for one zero sum
    measured_mask: pd.DataFrame  # per log-ratio: whether the sample has its omic
    column: Column
    design: DesignArrays
    subject_column: str | None
    summary: DesignSummary


def create_cohort(
    model_design: ModelDesign, measures: pd.DataFrame, ratios: LogRatios | None, target: Column
) -> Cohort:
    """Return the cohort of the samples in `measures`. `target` is parsed over both cohorts."""
    design = model_design.design
    keep_mask = design.sample_ids.isin(measures.index)
    sample_ids = design.sample_ids[keep_mask]
    arrays = model_design.to_arrays().select_units(design, target.name)
    column = target.take(target.labels.index.get_indexer(sample_ids))
    subset = design.take(keep_mask)
    subset = replace(subset, columns=subset.columns | {target.name: column})
    measured_mask = pd.DataFrame() if ratios is None else ratios.flag_measured_samples()
    return Cohort(
        measures=measures.loc[sample_ids],
        measured_mask=measured_mask.reindex(sample_ids, fill_value=False),
        column=column,
        design=arrays.take(np.flatnonzero(keep_mask)),
        subject_column=design.choose_unit_column(target.name),
        summary=replace(model_design, design=subset).summarize(),
    )


def exclude_training_samples(model: FittedModel, tables: dict[str, OmicTable]) -> MultiOmicTables:
    """Return `tables` without the training samples, with the model's names and transforms."""
    new_tables = []
    for omic in model.encoding.omics:
        if (table := tables.get(omic.name)) is None:
            continue
        table = table.filter_ids(
            "sample", ~table.sample_ids.isin(model.sample_ids[: model.n_train])
        )
        if len(table.sample_ids) < MIN_SAMPLE_COUNT:
            raise ValueError(
                f"Table {table.name!r} has {format_count(len(table.sample_ids), 'sample')} that "
                f"the model was not fitted on, and a replication needs {MIN_SAMPLE_COUNT}. Give "
                "another cohort's tables, with distinct sample IDs."
            )
        table = replace(
            table,
            name=omic.name,
            name_is_stated=True,
            transform=omic.recipe.transform,
            pseudocount=omic.recipe.pseudocount,
            weight=omic.weight,
        )
        new_tables.append(table)
    return MultiOmicTables(tables=tuple(new_tables))


def parse_combined_design(
    model: FittedModel,
    model_metadata: pd.DataFrame,
    new_scores: pd.DataFrame,
    new_metadata: pd.DataFrame,
    options: DesignOptions,
) -> StudyDesign:
    """Parse the columns that both cohorts have, so that they get the same types and subjects."""
    scores = pd.concat([model.scores.iloc[: model.n_train], new_scores])
    original = align_metadata(model_metadata, scores.index[: model.n_train])
    subject_column = model.settings.subject_column
    if subject_column is not None:
        original[subject_column] = model.metadata[subject_column]
    new = align_metadata(new_metadata, new_scores.index)
    frame = pd.concat([original.astype(object), new.astype(object)], join="inner")
    subject_column = options.subject_column or (subject_column if options.find_subjects else None)
    options = replace(options, subject_column=subject_column if subject_column in frame else None)
    design = parse_design(frame, scores.index, options, lambda ids: scores.loc[ids].to_numpy())
    return design.detect_subjects()


def find_repeated_samples(model: FittedModel, combined: StudyDesign) -> pd.Index:
    """Return the new samples of `combined` whose subject also has a training sample."""
    if (subjects := combined.subject_labels) is None:
        return combined.sample_ids[:0]
    new_subjects = subjects.iloc[model.n_train :]
    return new_subjects.index[new_subjects.isin(subjects.iloc[: model.n_train])]


def exclude_repeated_subjects(
    tables: MultiOmicTables, repeated_ids: pd.Index, subject_column: str | None
) -> MultiOmicTables:
    remaining = [t.filter_ids("sample", ~t.sample_ids.isin(repeated_ids)) for t in tables.tables]
    if (count := min(len(table.sample_ids) for table in remaining)) < MIN_SAMPLE_COUNT:
        raise ValueError(
            f"{format_count(len(repeated_ids), 'sample')}, such as "
            f"{format_truncated_list(repeated_ids)}, come from the model's own subjects in "
            f"{subject_column!r}. That leaves {count}, and a replication needs {MIN_SAMPLE_COUNT} "
            "of other subjects. If these are other subjects, give them distinct IDs; if that "
            "column holds no subjects, turn off find_subjects."
        )
    return MultiOmicTables(tables=tuple(remaining))


def fit_cohort_model(
    model: FittedModel,
    tables: MultiOmicTables,
    metadata: pd.DataFrame,
    subject_column: str | None,
    find_subjects: bool,
    threads: int,
) -> FittedModel:
    """Fit `tables` alone with the settings of `model`, on the features that both have."""
    model_ids = {omic.name: omic.feature_ids for omic in model.encoding.omics}
    shared = [t.filter_ids("feature", t.feature_ids.isin(model_ids[t.name])) for t in tables.tables]
    sample_ids = collect_sample_ids(shared)
    rows = align_metadata(metadata, sample_ids)
    settings = model.settings
    terms = [term for term in model.encoding.terms if term.kind not in ("depth", "cohort")]
    varying_columns = [
        t.name for t in terms if parse_column(rows[t.name], "categorical").labels.nunique() > 1
    ]
    feature_count = sum(len(table.feature_ids) for table in shared)
    max_rank = min(len(sample_ids) // MIN_SAMPLES_PER_AXIS, feature_count // 2)
    if settings.ordinate != "samples":
        subject_column = settings.subject_column
    settings = replace(
        settings,
        n_components=max(min(model.n_components, max_rank), 1),
        min_sample_count=0,
        min_feature_count=0,
        min_feature_frequency=0,
        train_test_column=None,
        covariates=tuple(name for name in settings.covariates if name in varying_columns),
        numeric_columns=tuple(term.name for term in terms if term.kind == "numeric"),
        time_column=settings.time_column if settings.time_column in varying_columns else None,
        adjust_for_depth=False,  # the tests adjust for it, and the cohort may have proportions
        subject_column=subject_column,
        find_subjects=find_subjects,
    )
    with create_thread_pool(threads, count_stored_entries(shared)) as parallel_map:
        cohort_model, _ = fit_model(
            MultiOmicTables(tables=tuple(shared)), settings, metadata, 0, threads, parallel_map
        )
    reads = [estimate_read_depths(t).reindex(cohort_model.sample_ids) for t in tables.tables]
    return replace(cohort_model, checks=Checks(reads=np.array(reads)))


def collect_training_measures(model: FittedModel) -> pd.DataFrame:
    """Return the scores and the testable log-ratios of the training samples."""
    ratios = {
        format_ratio_name(omic.name, axis): ratio
        for omic, omic_ratios in zip(model.encoding.omics, get_testable_ratios(model), strict=True)
        for axis, ratio in zip(model.axis_names, omic_ratios, strict=True)
        if omic.has_abundances
    }
    return model.scores.assign(**ratios).iloc[: model.n_train]


def collect_projected_measures(scores: pd.DataFrame, ratios: LogRatios | None) -> pd.DataFrame:
    if ratios is None:
        return scores
    names = [name for name in ratios.ratios if name.endswith(RATIO_SUFFIX)]
    return scores.assign(**{name: ratios.get_ratio_with_infinities(name) for name in names})


def predict_substituted_ratios(
    model: FittedModel, cohort_model: FittedModel, ratios: LogRatios | None
) -> pd.DataFrame:
    """Return the training samples' fitted values of the `ratios` that have other features.

    Abundant features dominate a sum, so each feature gets its intercept from `cohort_model`.
    """
    if ratios is None:
        return pd.DataFrame()
    default_features = (
        compute_log_ratios(model).features.groupby(["omic", "axis"])["feature"].agg(set)
    )
    predicted = {}
    for (name, axis), features in ratios.features.groupby(["omic", "axis"])["feature"]:
        if set(features) == default_features.get((name, axis)):
            continue
        slopes = _get_coefficients(model, name).loc[features].to_numpy()[:, : model.n_components]
        intercepts = _get_coefficients(cohort_model, name)[cohort_model.n_components]
        intercepts = intercepts.reindex(features).fillna(-np.inf).to_numpy()
        sums = np.zeros((2, len(model.sample_ids)))
        for side, indices in enumerate(np.arange(len(slopes)).reshape(2, -1)):
            for batch in np.array_split(indices, 1 + len(indices) // FEATURE_BATCH_SIZE):
                logs = slopes[batch] @ model.sample_fit.scores.T
                sums[side] += np.exp(logs + intercepts[batch, None]).sum(axis=0)
        predicted[format_ratio_name(name, axis)] = convert_sums_to_ratios(sums)
    return pd.DataFrame(predicted, model.sample_ids).iloc[: model.n_train]


def _get_coefficients(model: FittedModel, omic: str) -> pd.DataFrame:
    k = model.get_omic_index(omic)
    return pd.DataFrame(model.omic_fits[k].coefficients, model.encoding.omics[k].feature_ids)
