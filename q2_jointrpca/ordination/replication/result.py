"""Test whether a model's effects and loadings replicate in another cohort."""

from dataclasses import dataclass, replace
from itertools import compress

import numpy as np
import pandas as pd

from ..._utils.formatting import format_count, format_truncated_list
from ..._utils.model_warnings import emit_warnings
from ...design.columns import Column, choose_reference
from ...design.metadata import index_by_id, validate_column_exists
from ...design.study_design import DesignOptions
from ...design.summary import DesignSummary
from ...stats.association import UntestableError, compute_rank_tests
from ...stats.jackknife import choose_main_level, compute_rank_effect
from ...stats.multiple_testing import SIGNIFICANCE_LEVEL, compute_q_values
from ...tables.alignment import collect_sample_ids
from ...tables.collection import Tables
from ...tables.input_validation import validate_metadata_ids
from ..fitted import FittedModel
from ..preprocessing.encoding import match_tables
from ..results.log_ratios import SPARSE_FINITE_SHARE, compute_log_ratios, parse_axis_name
from ..results.metadata_tests import has_subjects_split_by_folds, parse_model_design
from ..results.projection import project_tables
from .cohorts import (
    Cohort,
    collect_projected_measures,
    collect_training_measures,
    create_cohort,
    exclude_repeated_subjects,
    exclude_training_samples,
    find_repeated_samples,
    fit_cohort_model,
    parse_combined_design,
    predict_substituted_ratios,
)

ORIGINAL = "original"
NEW = "new"
REPLICATES = "replicates"
REVERSED = "reversed"
UNCONFIRMED = "not confirmed"
NO_EFFECT = "no effect to replicate"
OTHER_FEATURES = "other features"
TOO_FEW_FINITE = "too few finite values"
# A ratio's features also load on other axes. So a ratio of other features substitutes for the
# model's only if the model predicts at least this share of the original effect for it.
MIN_RETAINED_EFFECT = 0.5
# Each group adds a contrast and a figure.
MAX_GROUP_COUNT = 12
SIGN_FLIP_COUNT = 199
SPLIT_SUBJECTS_NOTE = (
    "The model was fitted without knowing its subjects, so the original cohort's log-ratios may "
    "look stronger than they are. Fit it again with the metadata."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Replication:
    """The result of `JointRPCAModel.replicate`. `report.plot_replication` draws it.

    Attributes
    ----------
    column : str
        The metadata column that was tested.
    effects : DataFrame
        For each contrast and measure (an axis or a log-ratio), a row per cohort: the `effect`, as
        an AUC or Spearman's correlation, its interval from `low` to `high`, `p`, `q` and the
        `verdict`. `finite_share` is the share of the compared samples whose value is finite.
    coverage : DataFrame
        By omic: how many of the model's features the cohort measures, and their offset.
    agreement : DataFrame
        Per omic and axis: the cosine of the model's loadings and the new cohort's, and the one
        that `chance` exceeds in 5% of draws.
    loadings : DataFrame
        Both loadings of each feature.
    features : DataFrame
        The features of the new cohort's log-ratios.
    samples : DataFrame
        The new cohort's value of the column, and its measures.
    subject_columns : tuple
        The column of subjects that each cohort's tests adjusted for, or None.
    notes : tuple of str
        Warnings.
    designs : tuple of DesignSummary
        The samples, subjects and columns of the original cohort and of the new one.
    """

    column: str
    effects: pd.DataFrame
    coverage: pd.DataFrame
    agreement: pd.DataFrame
    loadings: pd.DataFrame
    features: pd.DataFrame
    samples: pd.DataFrame
    subject_columns: tuple[str | None, str | None]
    notes: tuple[str, ...]
    designs: tuple[DesignSummary, DesignSummary]


def replicate_findings(
    model: FittedModel,
    tables: Tables,
    metadata: pd.DataFrame,
    model_metadata: pd.DataFrame,
    options: DesignOptions,
    threads: int,
) -> Replication:
    """Test `options.target_column` in the model's cohort and in that of `tables` and `metadata`."""
    column = str(options.target_column)
    for name, parameter in options.list_named_columns():
        validate_column_exists(metadata, name, parameter)
    if column in (*model.settings.covariates, model.settings.time_column):
        raise ValueError(f"column {column!r} has no effect to test: the model was adjusted for it.")
    training_ids = model.sample_ids[: model.n_train]
    if not training_ids.isin(index_by_id(model_metadata, training_ids).index).any():
        raise ValueError(
            "The metadata has none of the training samples, such as "
            f"{format_truncated_list(training_ids)}, whose effects are to be replicated. Give "
            "theirs as model_metadata."
        )
    validate_column_exists(model_metadata, column, "column")

    omic_tables = match_tables(model.encoding, tables)
    new_tables = exclude_training_samples(model, omic_tables)
    for table in new_tables.tables:
        validate_metadata_ids(table, metadata)
    projection = project_tables(model, new_tables, metadata, threads)
    notes = []
    if count := len(collect_sample_ids(list(omic_tables.values()))) - len(
        collect_sample_ids(new_tables.tables)
    ):
        notes.append(f"Left out: {format_count(count, 'sample')} that the model was fitted on.")
    combined = parse_combined_design(model, model_metadata, projection.scores, metadata, options)
    if len(repeated_ids := find_repeated_samples(model, combined)):
        new_tables = exclude_repeated_subjects(new_tables, repeated_ids, combined.subject_column)
        projection = project_tables(model, new_tables, metadata, threads)
        notes.append(
            f"Left out: {format_count(len(repeated_ids), 'sample')} of subjects "
            f"({combined.subject_column!r}) that the model was fitted on."
        )

    has_amounts = any(table.kind.has_abundances for table in new_tables.tables)
    ratios = compute_log_ratios(model, new_tables) if has_amounts else None
    find_subjects = options.find_subjects and model.settings.find_subjects
    subject_column = options.subject_column or combined.subject_column
    cohort_model = fit_cohort_model(
        model, new_tables, metadata, subject_column, find_subjects, threads
    )
    # The model's cohort may have its subjects in a column of another name.
    original_subjects = options.subject_column if options.subject_column in model_metadata else None
    arguments = (find_subjects, options.numeric_columns, column)
    original = create_cohort(
        parse_model_design(model, model_metadata, original_subjects, *arguments),
        collect_training_measures(model),
        compute_log_ratios(model),
        combined.target,
    )
    new = create_cohort(
        parse_model_design(cohort_model, metadata, options.subject_column, *arguments),
        collect_projected_measures(projection.scores, ratios),
        ratios,
        combined.target,
    )

    substitutes = predict_substituted_ratios(model, cohort_model, ratios)
    contrasts, contrast_notes = _build_contrasts(original.column, new.column, options.reference)
    effects = _compare_effects(original, new, substitutes, contrasts)
    design_notes = (*original.summary.notes, *cohort_model.design_notes, *new.summary.notes)
    notes += [*contrast_notes, *(n for n in dict.fromkeys(design_notes) if n not in model.notes)]
    if has_subjects_split_by_folds(model, original.design):
        notes.append(SPLIT_SUBJECTS_NOTE)
    emit_warnings(notes)
    agreement, loadings = _compare_loadings(model, cohort_model)
    return Replication(
        column=column,
        effects=effects,
        coverage=projection.omics,
        agreement=agreement,
        loadings=loadings,
        features=pd.DataFrame() if ratios is None else ratios.features,
        samples=pd.concat([new.column.values, new.measures], axis=1).rename_axis("sample-id"),
        subject_columns=(original.subject_column, new.subject_column),
        notes=(*model.notes, *projection.notes, *notes),
        designs=(original.summary, new.summary),
    )


def _build_contrasts(
    original: Column, new: Column, reference: str | None
) -> tuple[dict[str, list[pd.Series]], list[str]]:
    """Return each contrast's predictor in both cohorts, and any notes.

    A predictor is a numeric column, or else 1 for a group, 0 for `reference` and NaN for the rest.
    """
    columns = [original.values, new.values]
    if new.is_quantity:
        if reference is not None:
            raise ValueError(
                f"column {new.name!r} is numeric and has no reference group, but "
                f"reference={reference!r}."
            )
        return {new.name: columns}, []
    original_groups, new_groups = (set(column.dropna()) for column in columns)
    shared = sorted(original_groups & new_groups)
    if not 2 <= len(shared) <= MAX_GROUP_COUNT:
        raise ValueError(
            f"Column {new.name!r} needs from 2 to {MAX_GROUP_COUNT} groups that both cohorts "
            "have, or numbers in both. The model's samples have "
            f"{format_truncated_list(sorted(original_groups), 8)}, and the new ones "
            f"{format_truncated_list(sorted(new_groups), 8)}. Spell each group alike in both."
        )
    baseline = choose_reference(shared, reference, new.name)
    contrasts = {
        f"{group} vs {baseline}": [column.map({group: 1.0, baseline: 0.0}) for column in columns]
        for group in shared
        if group != baseline
    }
    notes = []
    if unshared := sorted(original_groups ^ new_groups):
        notes.append(
            f"Only one cohort has {format_truncated_list(unshared, 8)} in {new.name!r}, so those "
            "samples were left out. If some are one group, spell them alike."
        )
    return contrasts, notes


def _compare_effects(
    original: Cohort, new: Cohort, substitutes: pd.DataFrame, contrasts: dict[str, list[pd.Series]]
) -> pd.DataFrame:
    """Return two rows for each contrast and measure that both cohorts can test.

    `substitutes` has the original cohort's fitted values of the ratios whose features differ.
    """
    is_numeric = new.column.is_quantity
    null_effect = 0 if is_numeric else 0.5
    predicted = replace(original, measures=substitutes)
    rows = []
    is_attenuated = []
    for contrast, (original_column, new_column) in contrasts.items():
        for measure in new.measures:
            original_row = _estimate_effect(original, measure, original_column, is_numeric)
            new_row = _estimate_effect(new, measure, new_column, is_numeric)
            if original_row is None or new_row is None:
                continue
            rows.append(
                {"contrast": contrast, "measure": measure, "cohort": ORIGINAL} | original_row
            )
            rows.append({"contrast": contrast, "measure": measure, "cohort": NEW} | new_row)
            observed = original_row["effect"] - null_effect
            expected = observed
            if measure in substitutes:
                row = _estimate_effect(predicted, measure, original_column, is_numeric)
                expected = 0 if row is None else row["effect"] - null_effect
            is_attenuated.append(expected * observed < MIN_RETAINED_EFFECT * observed**2)
    if not rows:
        raise ValueError(
            f"Column {new.column.name!r} cannot be tested in both cohorts: one has too few samples "
            "or subjects that differ in it, or it is confounded with the model's covariates."
        )
    effects = _add_verdicts(pd.DataFrame(rows), null_effect, np.array(is_attenuated))
    # A ratio of other features that reverses without its axis is likely due to those features.
    is_reversed = effects["verdict"] == REVERSED
    keys = list(zip(effects["contrast"], effects["measure"], strict=True))
    reversed_keys = set(compress(keys, is_reversed))
    is_artefact = [
        measure in substitutes and (contrast, parse_axis_name(measure)) not in reversed_keys
        for contrast, measure in keys
    ]
    effects.loc[is_reversed & np.array(is_artefact), "verdict"] = OTHER_FEATURES
    return effects


def _estimate_effect(
    cohort: Cohort, measure: str, column: pd.Series, is_numeric: bool
) -> dict | None:
    """Return the effect of `column` on `measure` as a row, or None if it is not testable."""
    mask = (cohort.measures[measure].notna() & column.notna()).to_numpy()
    response = cohort.measures.loc[mask, [measure]].rank()
    values = column[mask].astype(float)
    if values.nunique() < 2:
        return None
    design = cohort.design.take(np.flatnonzero(mask))
    level = choose_main_level(values.to_numpy(), design)
    try:
        tests = compute_rank_tests(
            response, values if is_numeric else values.astype(object), design
        )
    except UntestableError:
        return None
    if (test := next((row for row in tests if row["unit"] == level), None)) is None:
        return None
    effect = compute_rank_effect(
        response[measure].to_numpy(), values.to_numpy(), design, level, is_numeric=is_numeric
    )
    is_finite = np.isfinite(cohort.measures[measure])
    is_compared = cohort.measured_mask.get(measure, is_finite) & column.notna()
    estimates = np.array([effect.estimate, effect.low, effect.high])
    if not is_numeric:
        estimates = (estimates + 1) / 2
    return {
        "unit": level,
        "n": test["n"],
        "finite_share": is_finite[is_compared].mean(),
        "statistic": "Spearman" if is_numeric else "AUC",
        **dict(zip(("effect", "low", "high"), estimates, strict=True)),
        "p": test["p"],
        "p_method": test["p_method"],
    }


def _add_verdicts(
    rows: pd.DataFrame, null_effect: float, is_attenuated: np.ndarray
) -> pd.DataFrame:
    """Add `q` and `verdict`. The new cohort's q corrects only for the original's discoveries."""
    p, effect = (rows[name].to_numpy().reshape(-1, 2) for name in ("p", "effect"))
    q = np.full(p.shape, np.nan)
    q[:, 0] = compute_q_values(p[:, 0])
    is_discovery = q[:, 0] < SIGNIFICANCE_LEVEL
    is_sparse = rows["finite_share"].to_numpy().reshape(-1, 2).min(axis=1) < SPARSE_FINITE_SHARE
    is_retested = is_discovery & ~is_sparse & ~is_attenuated
    q[is_retested, 1] = compute_q_values(p[is_retested, 1])
    has_same_sign = (effect - null_effect).prod(axis=1) > 0
    verdicts = np.select(
        [~is_discovery, is_sparse, is_attenuated, q[:, 1] >= SIGNIFICANCE_LEVEL, has_same_sign],
        [NO_EFFECT, TOO_FEW_FINITE, OTHER_FEATURES, UNCONFIRMED, REPLICATES],
        REVERSED,
    )
    return rows.assign(q=q.ravel(), verdict=verdicts.repeat(2))


def _compare_loadings(
    model: FittedModel, cohort_model: FittedModel
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the agreement per omic and axis, and each feature's loadings in both models.

    Axes of nearly equal variance mix freely, so the cohort's are first rotated onto the model's.
    That gives any loadings some agreement, which loadings with random signs estimate.
    """
    targets = []
    sources = []
    features = []
    for omic, fit in zip(cohort_model.encoding.omics, cohort_model.omic_fits, strict=True):
        k = model.get_omic_index(omic.name)
        rows = model.encoding.omics[k].feature_ids.get_indexer(omic.feature_ids)
        is_fitted = (fit.counts > 1) & (model.omic_fits[k].counts[rows] > 1)
        targets.append(model.omic_fits[k].loadings[rows[is_fitted]])
        sources.append(fit.loadings[is_fitted])
        features += [(omic.name, feature) for feature in omic.feature_ids[is_fitted]]
    target = np.vstack(targets)
    source = np.vstack(sources)
    sizes = [len(loadings) for loadings in targets]
    rotated = _rotate_onto_target(source, target)
    rng = np.random.default_rng(model.settings.random_seed)
    flips = (source * rng.choice((-1, 1), (len(source), 1)) for _ in range(SIGN_FLIP_COUNT))
    null_cosines = [_compute_cosines(_rotate_onto_target(f, target), target, sizes) for f in flips]
    agreement = pd.DataFrame(
        {
            "features": np.repeat(sizes, model.n_components),
            "agreement": _compute_cosines(rotated, target, sizes).ravel(),
            "chance": np.quantile(null_cosines, 0.95, axis=0).ravel(),
        },
        pd.MultiIndex.from_product((cohort_model.omics, model.axis_names), names=("omic", "axis")),
    )
    loadings = pd.DataFrame(features, columns=["omic", "feature"])
    for a, axis in enumerate(model.axis_names):
        loadings[f"{axis} original"] = target[:, a]
        loadings[f"{axis} new"] = rotated[:, a]
    return agreement.reset_index(), loadings


def _rotate_onto_target(source: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Apply the Procrustes rotation. Unlike in scipy's, `source` may have fewer columns."""
    left, _, right = np.linalg.svd(source.T @ target, full_matrices=False)
    return source @ left @ right


def _compute_cosines(source: np.ndarray, target: np.ndarray, sizes: list[int]) -> np.ndarray:
    """Return omics x axes. `sizes` has each omic's row count."""
    products, source_squares, target_squares = (
        np.array([block.sum(axis=0) for block in np.split(terms, np.cumsum(sizes)[:-1])])
        for terms in (source * target, source**2, target**2)
    )
    return products / np.sqrt(np.maximum(source_squares * target_squares, 1e-300))
