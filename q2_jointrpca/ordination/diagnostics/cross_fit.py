"""Compute out-of-fold scores, log-ratios and predictions, and each omic's influence on the axes.

A sample must not contribute to the loadings that evaluate it. Omitting it from the last regression
is not enough: it has influenced the other samples' scores, and on a weak axis that alone makes
unrelated omics agree. So each fold computes new axes, by a PCA of all omics' components.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from ..._utils.parallel import ParallelMap, create_thread_pool
from ...solvers import linalg
from ...solvers.als.initialization import (
    MIN_RELATIVE_COUNT,
    CenteredMatrix,
    center_matrix,
    compute_principal_scores,
)
from ...solvers.als.matrix import DataMatrix
from ...tables.table import OmicTable, count_stored_entries
from ..cross_validation.holdout import assign_folds, get_holdout_units
from ..factorization import ALSSolver
from ..fitted import CrossFit, FittedModel
from ..preprocessing.encoded import EncodedTables, TrainingSet
from ..results.log_ratios import compute_default_ratios, convert_sums_to_ratios

# The variation that identifies a sample extends far beyond the first few components.
COMPONENT_COUNT = 60
FOLD_COUNT = 5
# In entries. It keeps a rare feature from being overfitted.
RIDGE_PENALTY = 10
# The standard error of a ratio of sums over fewer units is itself too uncertain.
MIN_PREDICTED_UNITS = 5
# The PCA is linear and the model is not, so spanning the model's axes takes extra components.
EXTRA_COMPONENT_COUNT = 3
# Iterations of alternating least squares on the components, if some samples lack an omic.
INCOMPLETE_ITERATION_COUNT = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class OmicComparison:
    """The inputs of the comparison, which a model does not store."""

    tables: tuple[OmicTable, ...]
    training: TrainingSet
    threads: int

    def run(self, model: FittedModel) -> FittedModel:
        """Return `model` with its per-omic scores and PCA, prediction accuracy and influence."""
        with create_thread_pool(self.threads, count_stored_entries(self.tables)) as parallel_map:
            components = _compute_components(self.training, parallel_map, 2 * model.n_components)
            pca_scores = _compute_per_omic_pca(model, self.tables, components, parallel_map)
            return _cross_fit_model(model, self.training, self.tables, components, pca_scores)


@dataclass(frozen=True, eq=False, kw_only=True)
class MatrixComponents:
    centered: CenteredMatrix
    scores: np.ndarray  # samples x components; 0 for a sample that lacks the omic

    @cached_property
    def relative_counts(self) -> np.ndarray:
        """Samples x 1: the count of entries, relative to the mean.

        A linear score grows in proportion to that count, and a score of the model does not.
        """
        counts = self.centered.observed.totals[0]
        return counts[:, None] / counts[counts > 0].mean() + MIN_RELATIVE_COUNT


def _compute_components(
    training: TrainingSet, parallel_map: ParallelMap, min_count: int = 0
) -> list[MatrixComponents]:
    """Return the PCA of each matrix of `training`, without the covariates."""
    design_matrix = training.encoded.design_matrix

    def decompose_matrix(index: int) -> MatrixComponents:
        matrix = training.matrices[index]
        centered = center_matrix(matrix)
        is_measured = matrix.observed.totals[0] > 0
        free_count = min(is_measured.sum() - len(design_matrix), len(matrix.observed.rows))
        count = int(np.clip(free_count, 1, max(COMPONENT_COUNT, min_count)))
        squares, vectors = compute_principal_scores([centered], np.ones(1), design_matrix, count)
        scores = vectors * np.sqrt(squares) * is_measured[:, None]
        return MatrixComponents(centered=centered, scores=scores)

    return list(parallel_map(decompose_matrix, range(len(training.matrices))))


def _compute_per_omic_pca(
    model: FittedModel,
    tables: Sequence[OmicTable],
    training_components: Sequence[MatrixComponents],
    parallel_map: ParallelMap,
) -> tuple[np.ndarray, ...]:
    """Return each omic's component scores for all of the model's samples.

    Zeros are censored whatever the model does, since that detects four times as many swaps.
    """
    settings = replace(model.settings, zeros="censored", use_presence=False, ordinate="samples")
    if settings == model.settings and model.n_train == len(model.sample_ids):
        return tuple(c.scores[:, :COMPONENT_COUNT] for c in training_components)
    omics = tuple(replace(omic, detection_trend=None) for omic in model.encoding.omics)
    encoding = replace(model.encoding, settings=settings, omics=omics)
    measured_tables = {
        table.name: table.filter_ids("sample", table.sample_ids.isin(model.sample_ids[is_measured]))
        for table, is_measured in zip(tables, model.has_omic, strict=True)
    }
    encoded = EncodedTables.encode(encoding, measured_tables, model.metadata, parallel_map)
    components = _compute_components(
        ALSSolver().build_training_set(encoded, parallel_map), parallel_map
    )
    return tuple(
        pd.DataFrame(c.scores, encoded.sample_ids)
        .reindex(model.sample_ids, fill_value=0)
        .to_numpy()
        for c in components
    )


def _weight_components(
    model: FittedModel, encoded: EncodedTables, components: Sequence[MatrixComponents]
) -> list[np.ndarray]:
    """Return samples x components for each omic, weighted as in the model."""
    precisions = model.latent_space.posterior.precisions
    # The components' row weights divide by about the sample count, which this undoes.
    weights = precisions * model.has_omic_in_training.sum(axis=1)[encoded.encoding.matrix_omics]
    weighted = [
        np.sqrt(w) * c.scores / c.relative_counts for w, c in zip(weights, components, strict=True)
    ]
    return [
        encoded.average_within_groups(
            np.hstack([weighted[m] for m in np.flatnonzero(encoded.encoding.matrix_omics == k)])
        )
        for k in range(len(model.omics))
    ]


def _cross_fit_model(
    model: FittedModel,
    training: TrainingSet,
    tables: Sequence[OmicTable],
    components: Sequence[MatrixComponents],
    pca_scores: tuple[np.ndarray, ...],
) -> FittedModel:
    """Return `model` with out-of-fold results; NaN for a missing omic or a too small study."""
    assert model.checks is not None
    encoded = training.encoded
    omics = _weight_components(model, encoded, components)
    sample_count = model.n_train
    rank = model.n_components
    scores = model.sample_fit.scores[:sample_count]
    design = encoded.design_matrix.T
    has_omic = model.has_omic_in_training
    groups = get_holdout_units(encoded)
    fold_count = min(FOLD_COUNT, groups.max() + 1)
    folds = assign_folds(groups, fold_count, seed=model.settings.random_seed, repeat=0)
    omic_scores = model.sample_fit.omic_scores.copy()
    omic_scores[:, :sample_count] = np.nan
    squared_errors = np.full((len(omics), 2, sample_count), np.nan)
    ratios = _compute_standardized_ratios(model.ratio_sums, np.arange(sample_count))
    ratios[..., :sample_count] = np.nan
    tables_by_name = {table.name: table for table in tables}
    sample_squares = [c.centered.compute_sample_squares() for c in components[: len(omics)]]
    for fold in range(fold_count):
        is_test = folds == fold
        train = np.flatnonzero(~is_test)
        if len(train if encoded.groups is None else np.unique(groups[train])) <= rank + 1:
            continue
        axes = _find_joint_axes(omics, has_omic, train, design, rank + EXTRA_COMPONENT_COUNT)
        target = _predict_values(axes, scores, train)
        projections = [
            omic @ _fit_least_squares(axes, omic, np.flatnonzero(is_measured & ~is_test)).T
            for omic, is_measured in zip(omics, has_omic, strict=True)
        ]
        loadings = []
        for k, projection in enumerate(projections):
            measured = np.flatnonzero(has_omic[k] & ~is_test)
            centered = components[k].centered
            predicted = _predict_values(np.hstack((design[:, :1], projection)), target, measured)
            if len(measured):
                test_rows = np.flatnonzero(has_omic[k] & is_test)
                omic_scores[k, test_rows] = predicted[test_rows]
            loadings.append(_compute_loadings(training, k, centered, target, measured))
            others = np.sum(projections[:k] + projections[k + 1 :], axis=0)
            other_omics = _predict_values(others, target, measured)
            compute_gains = _compute_gains
            if _has_missing_entries(training.matrices[k]):
                compute_gains = _compute_masked_gains
            else:
                other_omics *= components[k].relative_counts
            is_predicted = is_test & has_omic[k] & (has_omic.sum(axis=0) > 1)
            for row, predictors in enumerate((np.hstack((design, other_omics)), design)):
                errors = sample_squares[k] - compute_gains(centered, predictors, measured)
                squared_errors[k, row, is_predicted] = errors[is_predicted]
        sums, _ = compute_default_ratios(
            model.encoding, loadings, tables_by_name, encoded.sample_ids, encoded.sample_ids[train]
        )
        test = np.flatnonzero(is_test)
        ratios[..., test] = _compute_standardized_ratios(sums, train)[..., test]
    accuracy, errors = np.array(
        [_compute_accuracy(errors, baseline, groups) for errors, baseline in squared_errors]
    ).T
    cross_fit = CrossFit(ratios=ratios, accuracy_errors=errors, profiles=pca_scores)
    influence = _compute_influence(model, omics, design)
    return replace(
        model,
        sample_fit=replace(model.sample_fit, omic_scores=omic_scores),
        accuracy=accuracy,
        checks=replace(model.checks, cross_fit=cross_fit, influence=influence),
    )


def _compute_influence(
    model: FittedModel, omics: list[np.ndarray], design: np.ndarray
) -> np.ndarray:
    """Return omics x axes: the fraction of an axis's variance that the other omics' PCA loses.

    It is measured on the samples that have another omic, and is NaN if those are too few.
    """
    rank = model.n_components
    model_scores = model.sample_fit.scores[: model.n_train]
    has_omic = model.has_omic_in_training
    influence = np.full((len(omics), rank), np.nan)
    for k in range(len(omics)):
        has_other_omics = np.delete(has_omic, k, axis=0)
        samples = np.flatnonzero(has_other_omics.any(axis=0))
        # With few samples, any axes would span any others.
        if len(samples) <= 2 * (rank + design.shape[1]):
            continue
        other_omics = omics[:k] + omics[k + 1 :]
        with_omic = _find_joint_axes(omics, has_omic, samples, design, rank)
        without_omic = _find_joint_axes(other_omics, has_other_omics, samples, design, rank)
        scores = _predict_values(np.hstack((design, with_omic)), model_scores, samples)
        residuals = scores - _predict_values(np.hstack((design, without_omic)), scores, samples)
        variances = np.maximum(scores[samples].var(axis=0), 1e-100)
        influence[k] = residuals[samples].var(axis=0) / variances
    return influence


def _find_joint_axes(
    omics: Sequence[np.ndarray],
    has_omic: np.ndarray,
    samples: np.ndarray,
    design: np.ndarray,
    rank: int,
) -> np.ndarray:
    """Return the leading components of `omics` among `samples`, with 0 for other samples."""
    has_omic = has_omic[:, samples]
    omics = [
        (omic - _predict_values(design, omic, samples[mask]))[samples] * mask[:, None]
        for omic, mask in zip(omics, has_omic, strict=True)
    ]
    joined = np.hstack(omics)
    rank = min(rank, *joined.shape)
    scores = linalg.approximate_eigenpairs(lambda x: joined @ (joined.T @ x), len(samples), rank)[1]
    # Zeros for a missing omic would shrink a sample's scores, so those are solved without it.
    patterns, pattern_codes = np.unique(has_omic.T, axis=0, return_inverse=True)
    for _ in range(INCOMPLETE_ITERATION_COUNT if len(patterns) > 1 else 0):
        scores *= np.sqrt(len(samples))
        loadings = [_fit_least_squares(scores, omic, has_omic[k]) for k, omic in enumerate(omics)]
        normal = np.tensordot(patterns, [w @ w.T for w in loadings], 1) + np.eye(rank)
        inverses = np.linalg.inv(normal)[pattern_codes.ravel()]
        scores = np.linalg.qr(np.einsum("nab,nb->na", inverses, joined @ np.hstack(loadings).T))[0]
    axes = np.zeros((len(design), rank))
    axes[samples] = scores
    return axes


def _fit_least_squares(
    predictors: np.ndarray, responses: np.ndarray, train: np.ndarray
) -> np.ndarray:
    return np.linalg.lstsq(predictors[train], responses[train], rcond=1e-8)[0]


def _predict_values(predictors: np.ndarray, responses: np.ndarray, train: np.ndarray) -> np.ndarray:
    """Return the least-squares predictions for all samples, from a regression on `train`."""
    return predictors @ _fit_least_squares(predictors, responses, train)


def _compute_gains(
    centered: CenteredMatrix, predictors: np.ndarray, train: np.ndarray
) -> np.ndarray:
    """Return the reduction of each sample's sum of squares by a regression fitted on `train`."""
    weights = np.zeros(predictors.shape)
    weights[train] = np.linalg.pinv(predictors[train], 1e-8).T
    coefficients = centered.multiply(weights)
    cross_products = centered.multiply_transposed(coefficients)
    fitted_products = predictors @ (coefficients.T @ coefficients)
    return np.einsum("np,np->n", predictors, 2 * cross_products - fitted_products)


def _has_missing_entries(matrix: DataMatrix) -> bool:
    counts = matrix.observed.totals[0]
    return matrix.zeros is None and bool((counts[counts > 0] < len(matrix.observed.rows)).any())


def _compute_masked_gains(
    centered: CenteredMatrix, predictors: np.ndarray, train: np.ndarray
) -> np.ndarray:
    """Return `_compute_gains` over the observed entries, from a ridge regression per feature."""
    squares = (predictors[train] ** 2).sum(axis=0) / max(len(train), 1)
    predictors = predictors / np.sqrt(np.where(squares > 0, squares, 1))
    width = predictors.shape[1]
    train_predictors = np.zeros(predictors.shape)
    train_predictors[train] = predictors[train]
    gram = centered.observed.multiply_mask(linalg.pack_outer_products(train_predictors.T).T)
    inverses = linalg.unpack_symmetric(gram.T, width) + RIDGE_PENALTY * np.eye(width)[..., None]
    linalg.invert_in_place(inverses)
    coefficients = linalg.multiply_vectors(inverses, centered.multiply(train_predictors).T)
    moments = centered.observed.multiply_mask_transposed(linalg.pack_outer_products(coefficients).T)
    fitted = linalg.multiply_vectors(linalg.unpack_symmetric(moments.T, width), predictors.T)
    cross_products = centered.multiply_transposed(coefficients.T)
    return np.einsum("np,np->n", predictors, 2 * cross_products - fitted.T)


def _compute_loadings(
    training: TrainingSet,
    index: int,
    centered: CenteredMatrix,
    scores: np.ndarray,
    train: np.ndarray,
) -> np.ndarray:
    """Return features x axes for one omic, from its shrunken regression on `scores` in `train`."""
    matrix = training.matrices[index]
    train_scores = np.zeros(scores.shape)
    train_scores[train] = scores[train] - scores[train].sum(axis=0) / max(len(train), 1)
    slopes = centered.row_weights[:, None] * centered.multiply(train_scores)
    loadings = np.zeros((training.encoded.entries[index].shape[0], scores.shape[1]))
    loadings[training.rows[index]] = (
        matrix.center_coefficients(slopes) * matrix.loading_weights[:, None]
    )
    return loadings


def _compute_standardized_ratios(sums: np.ndarray, samples: np.ndarray) -> np.ndarray:
    """Standardize by the finite ratios in `samples`, since each fold's ratio has another scale."""
    ratios = convert_sums_to_ratios(sums)
    frame = pd.DataFrame(ratios.reshape(-1, ratios.shape[-1]).T)
    finite = frame.iloc[samples].where(np.isfinite)
    scaled = (frame - finite.mean().fillna(0)) / finite.std().where(lambda sd: sd > 0, 1)
    return scaled.to_numpy(copy=True).T.reshape(ratios.shape)


def _compute_accuracy(
    errors: np.ndarray, baseline: np.ndarray, groups: np.ndarray
) -> tuple[float, float]:
    """Return R^2, and its standard error over `groups`."""
    errors, baseline = (np.bincount(groups, np.nan_to_num(x)) for x in (errors, baseline))
    errors = errors[baseline > 0]
    baseline = baseline[baseline > 0]
    if len(errors) < MIN_PREDICTED_UNITS:
        return np.nan, np.nan
    ratio = errors.sum() / baseline.sum()
    deviation = (errors - ratio * baseline).std(ddof=1)
    return 1 - ratio, deviation / np.sqrt(len(errors)) / baseline.mean()
