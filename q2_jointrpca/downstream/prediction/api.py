"""`predict_outcome`: fitting and scoring every model of an outcome in the same folds."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._utils.docstrings import HELP, OUTCOME_HELP, document_parameters
from ..._utils.formatting import format_count, format_truncated_list
from ..._utils.limits import OUTCOME_CLASSES, OUTCOME_SAMPLES, PERMUTED_PREDICTIONS
from ..._utils.model_warnings import emit_warnings
from ..._utils.parallel import create_thread_pool
from ..._utils.progress import show_progress
from ..._utils.validation import coerce_metadata_arguments, select_field_values, validate_integer
from ...design.study_design import RARE_CLASS, DesignOptions, flag_test_samples
from ...tables.alignment import build_feature_labels, collect_sample_ids
from ...tables.collection import Tables
from ...tables.filters import estimate_read_depths, has_varying_depth
from ...tables.stacking import flag_unmeasured_features
from ...tables.table import OmicTable, coerce_table
from ...tables.taxonomy import resolve_feature_names
from ..study import Study, parse_study, select_complete_samples
from .evaluation import (
    ALL_OMICS,
    COVARIATES,
    DEPTH,
    OMICS_AND_COVARIATES,
    SIGNATURE,
    OutcomePrediction,
    assign_stratified_folds,
    compute_overlap_weights,
    compute_performance,
    compute_performance_interval,
    compute_permutation_p_value,
    compute_strata,
    compute_stratum_means,
    draw_outcome_permutations,
    get_cohort_codes,
)
from .learner import Learner, TableFeatures, encode_table, select_signature

TRAINING_ONLY = -1  # the fold of a sample that is never tested

MIN_SAMPLE_COUNT = 10
MIN_CLASS_SIZE = 3
# With fewer subjects, the jackknife is over their samples.
MIN_SUBJECT_COUNT = 4
# Of a standardised outcome. A tree's split can depend on the last bit, which rescaling changes.
TARGET_DECIMALS = 6


@coerce_metadata_arguments
@document_parameters(HELP | OUTCOME_HELP)
def predict_outcome(
    tables: Tables,
    sample_metadata: pd.DataFrame,
    outcome_column: str,
    *,
    covariates: Sequence[str] | None = None,
    subject_column: str | None = None,
    find_subjects: bool = True,
    train_test_column: str | None = None,
    n_folds: int = 5,
    n_permutations: int = 199,
    signature_size: int = 20,
    feature_metadata: pd.DataFrame | None = None,
    name_column: str | None = None,
    random_seed: int = 0,
    numeric_columns: Sequence[str] | None = None,
    where: str | None = None,
) -> OutcomePrediction:
    """Estimate how well the omics predict a class or a number, and with which features.

    Every step, from the filters to the axes, is fitted without the test samples and without their
    subjects. Samples are compared only with those of the same stacked cohort and the same measured
    omics.

    Parameters
    ----------
    {shared}

    Returns
    -------
    OutcomePrediction
        Its `performance`, `interval`, `p`, `predictions` and `signature`; `report.plot_prediction`
        draws them.
    """
    validate_integer("n_folds", n_folds, 2)
    validate_integer("n_permutations", n_permutations, 0)
    validate_integer("signature_size", signature_size, 1)
    rng = np.random.default_rng(validate_integer("random_seed", random_seed, 0))
    options = DesignOptions(
        target_column=outcome_column,
        target_parameter="outcome_column",
        **select_field_values(DesignOptions, locals()),
    )
    input_study = parse_study(tables, sample_metadata, options)
    full_study = _exclude_untested_omics(input_study)
    is_unlabelled = full_study.design.target.is_missing & full_study.design.test_mask
    unlabelled_ids = full_study.design.sample_ids[is_unlabelled]
    labelled_study = full_study.restrict(full_study.design.take(~is_unlabelled))
    study = _exclude_rare_classes(select_complete_samples(labelled_study))
    frame, center, scale = _encode_targets(study)
    targets = frame.to_numpy()
    arrays = study.to_arrays([])
    strata = compute_strata(study)
    _validate_strata(study, targets, strata)
    prediction_count = targets.size * n_permutations * len(_list_models(study))
    PERMUTED_PREDICTIONS.check(prediction_count, "The test", "Lower n_permutations.")
    is_test = flag_test_samples(study.design)
    if is_test.any():
        _validate_split(study, is_test)
        folds = np.where(is_test, 0, TRAINING_ONLY)
        study = _exclude_unmeasured_features(study)
    elif train_test_column is None or len(unlabelled_ids):
        folds = assign_stratified_folds(targets, arrays.units, n_folds, rng)
    else:
        raise ValueError(f"Column {train_test_column!r} marks no sample of the tables as 'test'.")
    labels = build_feature_labels({t.name: t.feature_ids for t in study.tables}).rename(
        "feature-id"
    )
    names = resolve_feature_names(study.tables, labels, feature_metadata, name_column)
    orders = draw_outcome_permutations(arrays.units, arrays.times, folds, n_permutations, rng)
    validation = _CrossValidation(
        study=study,
        targets=targets,
        permuted_targets=(targets - compute_stratum_means(targets, strata))[orders.T],
        strata=strata,
        folds=folds,
        seed=random_seed,
    )
    with create_thread_pool(1, 0):
        results, means = validation.predict_folds(signature_size)
        deviations = results[ALL_OMICS].deviations
        if np.isnan(deviations).all():
            raise ValueError(
                f"outcome_column={outcome_column!r} cannot be predicted: no feature of tables is "
                "detected in two training samples."
            )
        residuals = frame - compute_stratum_means(targets, strata, ~is_test)
        signature = _build_signature(study, residuals, ~is_test, names, signature_size, rng)
        predictions = _tabulate_predictions(study, frame.columns, deviations, means, strata, folds)
        if len(unlabelled_ids):
            training = frame[~is_test]
            unlabelled = _predict_unlabelled(full_study, study, training, unlabelled_ids, rng)
            predictions = pd.concat([predictions, unlabelled])
    if study.is_numeric:
        predictions["predicted"] = center + scale * predictions["predicted"]

    models = validation.score_models(results, means)
    summary = study.summarize()
    notes = [*summary.notes, *_list_warnings(study, models, folds)]
    emit_warnings(notes)
    return OutcomePrediction(
        outcome_column=outcome_column,
        statistic="R²" if study.is_numeric else "AUC",
        models=models,
        predictions=predictions,
        signature=signature,
        subject_column=study.unit_column,
        train_test_column=train_test_column if is_test.any() else None,
        covariates=tuple(_list_covariates(study)),
        n_permutations=n_permutations,
        notes=tuple(notes),
        design=summary,
        coverage=_compute_coverage(input_study, study, folds),
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class _ModelPredictions:
    """The held-out predictions of one model, with NaN for a sample that it did not predict."""

    deviations: np.ndarray  # samples x columns, from the training mean of the sample's stratum
    permuted: np.ndarray  # predictors x samples x permutations x columns


@dataclass(frozen=True, eq=False, kw_only=True)
class _CrossValidation:
    """The targets, permutations and folds that all models share."""

    study: Study
    targets: np.ndarray  # samples x columns
    permuted_targets: np.ndarray  # samples x permutations x columns
    strata: np.ndarray
    folds: np.ndarray
    seed: int

    def predict_folds(self, signature_size: int) -> tuple[dict[str, _ModelPredictions], np.ndarray]:
        """Return each model's predictions, and the training mean of each sample's stratum."""
        sample_ids = self.study.design.sample_ids
        units = self.study.unit_codes
        models = _list_models(self.study)
        all_tables = [table for tables in models.values() for table in tables]
        means = np.zeros(self.targets.shape)
        shape = self.permuted_targets.shape
        results = {
            name: _ModelPredictions(
                deviations=np.full(self.targets.shape, np.nan),
                permuted=np.full((1 if name == SIGNATURE else 2, *shape), np.nan, np.float32),
            )
            for name in (ALL_OMICS, SIGNATURE, *models)
        }
        test_folds = np.unique(self.folds[self.folds != TRAINING_ONLY])
        with show_progress("Predicting", "model", len(test_folds) * len(models)) as advance:
            for fold in test_folds:
                is_test = self.folds == fold
                features = _encode_tables(self.study, all_tables, ~is_test)
                fold_means = compute_stratum_means(self.targets, self.strata, ~is_test)
                means[is_test] = fold_means[is_test]
                residuals = self.targets - fold_means
                for name, tables in models.items():
                    advance()
                    has_table = np.any([sample_ids.isin(t.sample_ids) for t in tables], axis=0)
                    train = np.flatnonzero(has_table & ~is_test)
                    test = np.flatnonzero(has_table & is_test)
                    if not (len(test) and any(len(features[t].rows) for t in tables)):
                        continue
                    learner = Learner({t: features[t] for t in tables}, sample_ids, train, test)
                    rng = np.random.default_rng([self.seed, fold])
                    results[name].deviations[test] = learner.predict(residuals, units, rng)
                    permuted = learner.predict_permutations(self.permuted_targets, signature_size)
                    results[name].permuted[:, test] = permuted
                    if name == ALL_OMICS:
                        deviations = learner.predict_by_signature(residuals, signature_size)
                        results[SIGNATURE].deviations[test] = deviations
                        results[SIGNATURE].permuted[:, test] = permuted[1:]
        return results, means

    def score_models(
        self, results: dict[str, _ModelPredictions], means: np.ndarray
    ) -> pd.DataFrame:
        """Return a row for each model in `results` whose test samples vary in the outcome."""
        scores = {}
        for name, result in results.items():
            rows = np.isfinite(result.deviations[:, 0])
            targets = self.targets[rows]
            if not rows.any() or not np.ptp(targets, axis=0).any():
                continue
            predictions = result.deviations[rows]
            # Not for classes: a class is rarest in training where it is commonest in the test fold.
            if self.study.is_numeric:
                predictions += means[rows]
            strata = self.strata[rows]
            units = self.study.unit_codes[rows]
            if len(np.unique(units)) < MIN_SUBJECT_COUNT:
                units = np.arange(len(units))
            has_folds = self.folds.max() > 0
            low, high = compute_performance_interval(
                targets, predictions, strata, units, is_cross_validated=has_folds, seed=self.seed
            )
            p = compute_permutation_p_value(self.permuted_targets[rows], result.permuted[:, rows])
            performance = compute_performance(targets, predictions, strata)
            scores[name] = {
                "n": len(targets),
                "performance": performance,
                "low": low,
                "high": high,
                "p": p,
            }
        return pd.DataFrame.from_dict(scores, "index").rename_axis("model")


def _exclude_untested_omics(study: Study) -> Study:
    """Drop the tables that no test sample has, since nothing learnt from them could be applied."""
    test_ids = study.design.sample_ids[study.design.test_mask]
    tables = [table for table in study.tables if table.sample_ids.isin(test_ids).any()]
    if len(tables) in (0, len(study.tables)):
        return study
    keep_mask = study.design.sample_ids.isin(collect_sample_ids(tables))
    design = study.design.take(keep_mask, "has none of the test samples' omics")
    return replace(study, tables=tables).restrict(design)


def _exclude_unmeasured_features(study: Study) -> Study:
    return replace(
        study, tables=[t.filter_ids("feature", ~flag_unmeasured_features(t)) for t in study.tables]
    )


def _exclude_rare_classes(study: Study) -> Study:
    """Drop the classes that are too small to both train and test, and validate the sample count."""
    name = study.values.name
    OUTCOME_SAMPLES.check(len(study.values), "The prediction", "Select a subset with where.")
    if not study.is_numeric:
        sizes = (
            pd.Series(study.unit_codes).groupby(study.values.to_numpy()).agg(["size", "nunique"])
        )
        rare = sizes.index[(sizes["size"] < MIN_CLASS_SIZE) | (sizes["nunique"] < 2)]
        detail = (
            f"{format_truncated_list(rare, 8)} of {name!r}, with under {MIN_CLASS_SIZE} samples "
            "or one subject"
        )
        if len(sizes) - len(rare) < 2:
            raise ValueError(f"Two classes are needed in outcome_column, not counting {detail}.")
        OUTCOME_CLASSES.check(len(sizes) - len(rare), f"Column {name!r}", "Merge some classes.")
        if len(rare):
            reason = f"{RARE_CLASS} {detail}"
            study = study.restrict(study.design.take(~study.values.isin(rare).to_numpy(), reason))
    unit_count = study.unit_codes.max() + 1
    if len(study.values) < MIN_SAMPLE_COUNT or unit_count < 2:
        raise ValueError(
            f"A prediction needs {MIN_SAMPLE_COUNT} samples of at least two subjects, and "
            f"outcome_column={name!r} has {format_count(len(study.values), 'sample')} of "
            f"{unit_count}."
        )
    return study


def _encode_targets(study: Study) -> tuple[pd.DataFrame, float, float]:
    """Return the targets, and the center and scale that give a numeric outcome its units back.

    Numbers are standardised. Classes get an indicator column each, with the reference first.
    """
    if not study.is_numeric:
        return pd.get_dummies(study.values, dtype=float)[study.design.target.list_levels()], 0, 1
    # Dividing first keeps the squares from overflowing or underflowing.
    magnitude = study.values.abs().max()
    values = study.values / magnitude
    standardised = ((values - values.mean()) / values.std()).round(TARGET_DECIMALS)
    return standardised.to_frame(), magnitude * values.mean(), magnitude * values.std()


def _validate_strata(study: Study, targets: np.ndarray, strata: np.ndarray) -> None:
    if np.allclose(compute_overlap_weights(targets / abs(targets).max(), strata), 0):
        raise ValueError(
            f"outcome_column={study.values.name!r} cannot be separated from which omics were "
            "measured: it is constant among the samples that have the same tables. Leave out the "
            "tables that only one group has."
        )


def _validate_split(study: Study, is_test: np.ndarray) -> None:
    """Raise ValueError if `is_test` splits a subject, or either side cannot serve its purpose."""
    parameter = f"train_test_column={study.design.options.train_test_column!r}"
    units = study.unit_codes
    if len(shared_units := np.intersect1d(units[is_test], units[~is_test])):
        raise ValueError(
            f"{parameter} puts {format_count(len(shared_units), 'subject')} of "
            f"{study.unit_column!r} into both training and test, which would inflate the "
            "performance. Keep each subject on one side, or turn off find_subjects if that "
            "column holds no subjects."
        )
    train_values = study.values[~is_test]
    test_values = study.values[is_test]
    for role, values in (("train", train_values), ("test", test_values)):
        if values.nunique() < 2:
            raise ValueError(
                f"outcome_column={values.name!r} does not vary among the samples marked {role!r}."
            )
    if not study.is_numeric and (new_classes := sorted({*test_values} - {*train_values})):
        raise ValueError(
            f"{parameter} leaves no training sample of class {format_truncated_list(new_classes)}."
        )


def _list_covariates(study: Study) -> list[str]:
    """Return the covariates that get a model. The cohort defines strata instead."""
    return [name for name in study.covariates if name != study.design.cohort_column]


def _list_models(study: Study) -> dict[str, list[OmicTable]]:
    """Return the tables of each model, by its name."""

    def build_table(columns: pd.DataFrame) -> OmicTable:
        unused_name = "_".join(table.name for table in study.tables) + "_"
        return replace(coerce_table(columns, unused_name), transform="standardize")

    models = {ALL_OMICS: study.tables}
    if len(study.tables) > 1:
        models |= {f"{table.name} alone": [table] for table in study.tables}
    if names := _list_covariates(study):
        matrix = study.to_arrays(names).covariates
        covariates = build_table(pd.DataFrame(matrix, study.values.index))
        models |= {COVARIATES: [covariates], OMICS_AND_COVARIATES: [*study.tables, covariates]}
    depths = pd.DataFrame({table.name: _compute_depths(table) for table in study.tables})
    depths = depths.dropna(axis=1, how="all").dropna(how="all")
    if not depths.empty:
        models[DEPTH] = [build_table(np.log(depths))]
    return models


def _compute_depths(table: OmicTable) -> pd.Series:
    if table.kind.is_compositional and has_varying_depth(table.sample_totals):
        return pd.Series(table.sample_totals, table.sample_ids)
    return estimate_read_depths(table)


def _encode_tables(
    study: Study, tables: list[OmicTable], is_training: np.ndarray
) -> dict[OmicTable, TableFeatures]:
    sample_ids = study.design.sample_ids
    cohorts = get_cohort_codes(study)
    return {
        table: encode_table(table, sample_ids.get_indexer(table.sample_ids), is_training, cohorts)
        for table in dict.fromkeys(tables)
    }


def _build_signature(
    study: Study,
    targets: pd.DataFrame,
    is_training: np.ndarray,
    names: pd.Series,
    size: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the `size` most stable features among the training samples, with their `names`."""
    features = _encode_tables(study, study.tables, is_training)
    omics = np.repeat([t.name for t in study.tables], [len(t.feature_ids) for t in study.tables])
    labels = pd.DataFrame({"omic": omics.astype(object), "annotation": names})
    labels = pd.concat(labels[omics == t.name].iloc[features[t].rows] for t in study.tables)
    ranks = np.hstack([features[table].ranks[is_training] for table in study.tables])
    units = study.unit_codes[is_training]
    return select_signature(ranks, labels, targets[is_training], units, size, rng)


def _predict_unlabelled(
    full_study: Study,
    study: Study,
    training_targets: pd.DataFrame,
    unlabelled_ids: pd.Index,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Predict `unlabelled_ids` of `full_study` from all of the training samples of `study`."""
    design = full_study.design
    keep_mask = design.sample_ids.isin(training_targets.index.append(unlabelled_ids))
    combined = _exclude_unmeasured_features(full_study.restrict(design.take(keep_mask)))
    sample_ids = combined.design.sample_ids
    is_training = sample_ids.isin(training_targets.index)
    targets = training_targets.reindex(sample_ids, fill_value=0).to_numpy()
    strata = compute_strata(combined)
    means = compute_stratum_means(targets, strata, is_training)
    features = _encode_tables(combined, combined.tables, is_training)
    test = np.flatnonzero(~is_training)
    learner = Learner(features, sample_ids, np.flatnonzero(is_training), test)
    deviations = np.full(targets.shape, np.nan)
    units = combined.design.factorize_groups(study.unit_column, sample_ids)
    deviations[test] = learner.predict(targets - means, units, rng)
    classes = training_targets.columns
    no_folds = np.full(len(sample_ids), -1)
    return _tabulate_predictions(combined, classes, deviations, means, strata, no_folds)


def _tabulate_predictions(
    study: Study,
    classes: pd.Index,
    deviations: np.ndarray,
    means: np.ndarray,
    strata: np.ndarray,
    folds: np.ndarray,
) -> pd.DataFrame:
    """Return a row per sample that has `deviations`, with `folds` and `strata` counted from 1."""
    frame = pd.DataFrame({"fold": folds + 1, "observed": study.values}).rename_axis("sample-id")
    if study.is_numeric:
        frame["predicted"] = (deviations + means)[:, 0]
    else:
        frame["predicted"] = classes[deviations.argmax(axis=1)]
        frame[[f"score: {name}" for name in classes]] = deviations
    if strata.any():
        frame["stratum"] = strata + 1
    return frame[np.isfinite(deviations[:, 0])]


def _compute_coverage(input_study: Study, study: Study, folds: np.ndarray) -> pd.DataFrame:
    """Return, per omic of `input_study`, how many features and tested samples `study` has."""
    tested_ids = study.design.sample_ids[folds != TRAINING_ONLY]
    coverage = pd.DataFrame(
        {
            "features": {t.name: len(t.feature_ids) for t in input_study.tables},
            "usable_features": {t.name: len(t.feature_ids) for t in study.tables},
            "tested_samples": {t.name: t.sample_ids.isin(tested_ids).sum() for t in study.tables},
        }
    )
    return coverage.fillna(0).astype(int).rename_axis("omic")


def _list_warnings(study: Study, models: pd.DataFrame, folds: np.ndarray) -> list[str]:
    notes = []
    subject_count = len(np.unique(study.unit_codes[folds != TRAINING_ONLY]))
    if study.unit_column and subject_count < MIN_SUBJECT_COUNT:
        notes.append(
            f"The result rests on {format_count(subject_count, 'subject')}, and its interval "
            "holds for those only."
        )
    if DEPTH in models.index and models.at[DEPTH, "low"] > (0 if study.is_numeric else 0.5):
        notes.append(
            f"Depth alone predicts {study.values.name!r} ({models.at[DEPTH, 'performance']:.2f}), "
            "and shows in every table. Only what the omics reach beyond that is surely biology."
        )
    return notes
