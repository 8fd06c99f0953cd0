"""Project new samples onto a model's axes, and assess whether their scores are comparable."""

from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import ndtri

from ..._utils.formatting import format_count, format_truncated_list
from ..._utils.model_warnings import format_warnings
from ..._utils.parallel import create_thread_pool
from ...design.columns import respell_labels
from ...design.study_design import COHORT_COLUMN, DesignOptions, exclude_incomplete_samples
from ...design.summary import summarize_design
from ...solvers.observed import replace_data
from ...tables.alignment import collect_sample_ids
from ...tables.collection import Tables
from ...tables.design import parse_table_design
from ...tables.stacking import get_sample_cohorts
from ...tables.table import OmicTable, count_stored_entries
from ..factorization import project_samples
from ..fitted import FittedModel
from ..preprocessing.encoded import EncodedTables
from ..preprocessing.encoding import flag_measured_features, match_tables

if TYPE_CHECKING:
    from skbio import OrdinationResults

# Of an omic's features, weighted by prevalence, or of the count detected in a training sample.
MIN_COVERAGE = 0.5
# Above this share of an axis's standard deviation, noise and the prior dominate a score.
MAX_RELATIVE_ERROR = 0.5
# Fewer observations cannot separate a cohort's offset from its samples' variation.
MIN_OFFSET_COUNT = 10
# In residual standard deviations. docs/benchmarks.md has the offsets of real cohorts.
MAX_OFFSET = 0.6


@dataclass(frozen=True, eq=False, kw_only=True)
class Projection:
    """New samples on a model's axes.

    Attributes
    ----------
    scores : DataFrame
        Samples x axes, for the samples that could be projected.
    diagnostics : DataFrame
        For every sample: the standard errors of its scores, whether they are `comparable` with
        those of the training samples and why not, and how much of each omic the model could use.
    omics : DataFrame
        For each omic in the tables: the model's features that it measures, their `coverage` by
        prevalence, and their `offset` from the model in residual standard deviations.
    notes : tuple of str
        The warnings that were issued.
    """

    scores: pd.DataFrame
    diagnostics: pd.DataFrame
    omics: pd.DataFrame
    notes: tuple[str, ...]
    _model: FittedModel = field(repr=False)

    def biplot(self) -> "OrdinationResults":
        """Return a biplot of the model's samples and the new ones.

        Returns
        -------
        skbio.OrdinationResults
            An ID that both have gets its new scores.
        """
        model_scores = self._model.scores.drop(self.scores.index, errors="ignore")
        return self._model.build_biplot(
            pd.concat([model_scores, self.scores]), self._model.loadings
        )


def project_tables(
    model: FittedModel, tables: Tables, sample_metadata: pd.DataFrame | None, threads: int
) -> Projection:
    """Project the samples of `tables`, with any covariates taken from `sample_metadata`."""
    omic_tables = match_tables(model.encoding, tables)
    encoding = model.encoding
    if encoding.settings.ordinate == "samples":  # then subjects do not affect the scores
        encoding = replace(encoding, settings=replace(encoding.settings, subject_column=None))
    with create_thread_pool(threads, count_stored_entries(omic_tables.values())) as parallel_map:
        covariates, notes = _parse_covariates(model, omic_tables, sample_metadata)
        omic_tables = {
            name: table.filter_ids("sample", keep_mask)
            for name, table in omic_tables.items()
            if (keep_mask := table.sample_ids.isin(covariates.index)).any()
        }
        encoded = EncodedTables.encode(encoding, omic_tables, covariates, parallel_map)
        matrices = encoded.build_matrices(model.latent_space.rows, parallel_map)
        sample_fit = project_samples(
            model.latent_space, encoded, matrices, parallel_map, each_omic=False
        )
    is_projected = sample_fit.counts.any(axis=0)
    notes += format_warnings(encoded.cautions)
    if len(failed_ids := encoded.sample_ids[~is_projected]):
        is_within = model.settings.ordinate == "within-subjects"
        cause = "another sample of their subject" if is_within else "any of the model's features"
        notes.append(
            f"{format_count(len(failed_ids), 'sample')} cannot be placed, for lack of {cause}: "
            f"{format_truncated_list(failed_ids)}."
        )
        if not is_projected.any():
            raise ValueError(notes[-1])
    masks = [flag_measured_features(omic, omic_tables.get(omic.name)) for omic in encoding.omics]
    errors, offsets = _compute_errors_and_offsets(model, encoded, sample_fit.scores)
    omic_columns = {
        "samples": (sample_fit.counts > 0).sum(axis=1),
        "model features": [len(mask) for mask in masks],
        "measured": [mask.sum() for mask in masks],
        "coverage": [np.average(m, weights=model.omic_fits[k].counts) for k, m in enumerate(masks)],
        "offset": offsets,
    }
    omics = pd.DataFrame(omic_columns, pd.Index(model.omics, name="omic"))
    if problems := _list_comparability_problems(model, encoded, errors, omics):
        notes.append(
            "The places of these samples cannot be compared with those of the training samples: "
            f"{'; '.join(problems)}. Compare them with one another, as replicate does."
        )
    return Projection(
        _model=model,
        scores=model.label_scores(sample_fit.scores, encoded.sample_ids)[is_projected],
        diagnostics=_build_diagnostics(
            model, omic_tables, encoded, sample_fit.counts, omics["coverage"], errors, problems
        ),
        omics=omics.loc[[name in omic_tables for name in model.omics]],
        notes=tuple(notes),
    )


def _parse_covariates(
    model: FittedModel, tables: dict[str, OmicTable], metadata: pd.DataFrame | None
) -> tuple[pd.DataFrame, list[str]]:
    """Return the model's columns for the samples of `tables` that have them, and any notes."""
    settings = model.settings
    sample_ids = collect_sample_ids(list(tables.values()))
    options = DesignOptions(
        covariates=settings.covariates,
        time_column=settings.time_column,
        subject_column=None if settings.ordinate == "samples" else settings.subject_column,
        find_subjects=False,
    )
    names = [name for name, _ in options.list_named_columns()]
    notes: list[str] = []
    if metadata is None or not names:
        if names and len(new_ids := sample_ids.difference(model.sample_ids)):
            raise ValueError(
                f"The model uses {format_truncated_list(names, 9)} from the metadata, and has no "
                f"values for {format_count(len(new_ids), 'new sample')}: "
                f"{format_truncated_list(new_ids)}. Give sample_metadata."
            )
        frame = model.metadata.reindex(sample_ids)
    else:
        terms = [term for term in model.encoding.terms if term.name in names]
        types = {term.name: term.expected_type for term in terms}
        design = parse_table_design(list(tables.values()), metadata, options, types)
        design = exclude_incomplete_samples(design, options.modelled_columns).detect_subjects()
        frame = design.to_model_frame()
        notes += summarize_design(design).notes
        for term in terms:
            if term.levels:
                frame[term.name] = respell_labels(frame[term.name], term.levels)
    if COHORT_COLUMN in model.metadata:  # a sample of an unknown cohort gets the average effect
        cohorts = model.metadata[COHORT_COLUMN].combine_first(get_sample_cohorts(tables.values()))
        frame[COHORT_COLUMN] = cohorts.reindex(frame.index)
    return frame, notes


def _compute_score_deviations(model: FittedModel) -> np.ndarray:
    return model.sample_fit.scores[: model.n_train].std(axis=0) + 1e-9


def _compute_errors_and_offsets(
    model: FittedModel, encoded: EncodedTables, scores: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the standard errors of `scores` (samples x axes), and each omic's offset or NaN.

    The errors are sandwich estimates over features: how far other features would move a sample.
    """
    rank = model.n_components
    deviations = _compute_score_deviations(model)
    predictors = np.vstack((scores.T, encoded.design_matrix))
    information = np.tile(np.eye(rank), (len(scores), 1, 1))
    scatter = information.copy()
    offsets = np.full(len(model.omics), np.nan)
    precisions = model.latent_space.posterior.precisions
    for k, (entries, fit) in enumerate(zip(encoded.entries, model.omic_fits, strict=True)):
        if not entries.nnz:
            continue
        is_compositional = model.encoding.omics[k].is_compositional
        residuals = _compute_residuals(entries, fit.coefficients, predictors, is_compositional)
        mask = replace_data(entries, np.ones(entries.nnz))
        entry_counts = np.maximum(mask.sum(axis=0), 1)
        # The fit absorbs this share of the residual variance; the model's variances replace it.
        leverages = np.minimum((rank + 1) / entry_counts, 1)[entries.indices]
        variances = fit.residual_variances.repeat(np.diff(entries.indptr))
        squares = replace_data(entries, residuals.data**2 + leverages * variances)
        slopes = fit.coefficients[:, :rank] * deviations
        centers = mask.T @ slopes / entry_counts[:, None] * is_compositional
        information += precisions[k] * _sum_outer_products(mask, slopes, centers)
        scatter += precisions[k] ** 2 * _sum_outer_products(squares, slopes, centers)
        offsets[k] = _compute_offset(model, k, residuals)
    inverse = np.linalg.inv(information)
    return np.sqrt(np.einsum("nab,nbc,nca->na", inverse, scatter, inverse)) * deviations, offsets


def _compute_residuals(
    entries: sparse.csr_array,
    coefficients: np.ndarray,
    predictors: np.ndarray,
    is_compositional: bool,
) -> sparse.csr_array:
    row_lengths = np.diff(entries.indptr)
    values = entries.data.copy()
    for coefficient, predictor in zip(coefficients.T, predictors, strict=True):
        values -= coefficient.repeat(row_lengths) * predictor[entries.indices]
    if is_compositional:
        entry_counts = np.maximum(np.bincount(entries.indices), 1)
        values -= (np.bincount(entries.indices, values) / entry_counts)[entries.indices]
    return replace_data(entries, values)


def _sum_outer_products(
    weights: sparse.csr_array, slopes: np.ndarray, centers: np.ndarray
) -> np.ndarray:
    """Return per sample the weighted sum of (slope - center)(slope - center)' over features."""
    uncentered = np.stack([weights.T @ (slopes * column[:, None]) for column in slopes.T], axis=1)
    half = weights.T @ slopes - weights.sum(axis=0)[:, None] * centers / 2
    cross_terms = half[:, :, None] * centers[:, None]
    return uncentered - cross_terms - cross_terms.transpose(0, 2, 1)


def _compute_offset(model: FittedModel, omic_index: int, residuals: sparse.csr_array) -> float:
    """Return the root mean square of the features' mean `residuals`, net of sampling variance."""
    fit = model.omic_fits[omic_index]
    counts = np.diff(residuals.indptr)
    rows = np.flatnonzero((counts >= MIN_OFFSET_COUNT) & (fit.counts >= MIN_OFFSET_COUNT))
    if len(rows) < MIN_OFFSET_COUNT:
        return np.nan
    counts = counts[rows]
    deviations = np.sqrt(fit.residual_variances[rows]) + 1e-9
    sums = residuals.sum(axis=1)[rows]
    squares = replace_data(residuals, residuals.data**2).sum(axis=1)[rows] - sums**2 / counts
    # Detected values vary less than the model's, which extend below the detection limit.
    deviations *= np.sqrt(np.clip((squares / deviations**2).sum() / (counts - 1).sum(), 1e-9, 1))
    means = sums / counts / deviations
    if model.encoding.omics[omic_index].censoring:  # a rare feature is detected only where high
        prevalence = fit.counts[rows] / (model.has_omic_in_training[omic_index].sum() + 1)
        expected = np.exp(-(ndtri(prevalence) ** 2) / 2) / prevalence
        trend = np.column_stack((expected, 1 / deviations))
        means = means - trend @ np.linalg.lstsq(trend, means, rcond=None)[0]
    variances = 1 / counts + 1 / fit.counts[rows]
    return float(np.sqrt(max(np.average(means**2 - variances, weights=1 / variances), 0)))


def _list_comparability_problems(
    model: FittedModel, encoded: EncodedTables, errors: np.ndarray, omics: pd.DataFrame
) -> list[str]:
    """Return the reasons why no sample's scores are comparable with the training samples'."""
    problems = []
    is_projected = np.zeros(len(errors), dtype=bool)
    for k, entries in enumerate(encoded.detected or encoded.entries):
        if not entries.nnz:
            continue
        name = model.omics[k]
        counts = np.bincount(entries.indices, minlength=len(errors))
        is_projected |= counts > 0
        training_counts = model.sample_fit.counts[k, : model.n_train]
        # A table of a few samples lists few features, even if each sample has the usual count.
        share = np.median(counts[counts > 0]) / np.median(training_counts[training_counts > 0])
        if max(coverage := omics.at[name, "coverage"], share) < MIN_COVERAGE:
            problems.append(f"they cover only {coverage:.0%} of the omic {name!r}")
        if (offset := omics.at[name, "offset"]) > MAX_OFFSET:
            problems.append(
                f"they lie off the model in {name!r}, whose features are shifted by "
                f"{offset:.1f} standard deviations, as another platform or population would do"
            )
    relative_errors = np.median(errors[is_projected], axis=0) / _compute_score_deviations(model)
    if len(axes := np.array(model.axis_names)[relative_errors > MAX_RELATIVE_ERROR]):
        problems.append(f"their features say little of {format_truncated_list(axes)}")
    return problems


def _build_diagnostics(
    model: FittedModel,
    tables: dict[str, OmicTable],
    encoded: EncodedTables,
    counts: np.ndarray,
    coverage: pd.Series,
    errors: np.ndarray,
    problems: list[str],
) -> pd.DataFrame:
    """Return a row per sample. `counts` is omics x samples; `problems` apply to every sample."""
    is_projected = counts.any(axis=0)
    columns = {
        "placed": np.where(is_projected, "yes", "no"),
        "in_model": np.where(encoded.sample_ids.isin(model.sample_ids), "yes", "no"),
        "omics": (counts > 0).sum(axis=0),
    }
    for omic, used_counts in zip(model.encoding.omics, counts, strict=True):
        unknown_counts = np.zeros(len(used_counts))
        if (table := tables.get(omic.name)) is not None:
            indices = encoded.sample_ids.get_indexer(table.sample_ids)
            is_unknown = ~table.feature_ids.isin(omic.feature_ids)
            unknown_counts[indices] = is_unknown @ table.magnitudes.sign()
        columns[f"{omic.name} features used"] = used_counts
        columns[f"{omic.name} features not in model"] = unknown_counts.astype(int)
        columns[f"{omic.name} coverage"] = np.where(used_counts > 0, coverage[omic.name], 0.0)
    for axis, axis_errors in model.label_scores(errors, encoded.sample_ids).items():
        columns[f"{axis} standard error"] = np.where(is_projected, axis_errors, np.nan)
    sample_problems: list[list[str]] = [[] for _ in encoded.sample_ids]
    for name, levels in encoded.new_levels.items():
        for index in np.flatnonzero(levels.notna()):
            sample_problems[index].append(f"their {name} is new")
    reasons = np.array(["; ".join(texts + problems) for texts in sample_problems], dtype=object)
    columns["comparable"] = np.where(is_projected & (reasons == ""), "yes", "no")
    if reasons.any():
        columns["why not"] = reasons
    return pd.DataFrame(columns, encoded.sample_ids.rename("sample-id"))
