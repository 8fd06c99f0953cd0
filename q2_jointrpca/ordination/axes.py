"""The final axes of a factorisation, and the variance that they explain in each omic."""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.special import ndtri

from .._utils.parallel import ParallelMap
from ..solvers.als.residuals import VariancePartition, partition_variance
from ..solvers.linalg import Axes
from .factorization import Factorization
from .preprocessing.encoded import TrainingSet

# A feature's residual variance is shrunk towards its omic's with this weight, in samples.
PRIOR_SAMPLE_COUNT = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class OmicFit:
    loadings: np.ndarray  # features x r
    loading_errors: np.ndarray  # the posterior's standard errors; NaN for a feature seen once
    coefficients: np.ndarray  # features x p: the change in a value per unit of each column
    counts: np.ndarray  # per feature: the training samples in which it is detected
    residual_variances: np.ndarray  # per feature
    r_squared: np.ndarray  # per feature: adjusted, over the samples in which it is detected
    shares: np.ndarray  # of the omic's variance: per axis, then per covariate


@dataclass(frozen=True, eq=False, kw_only=True)
class ExplainedAxes:
    axes: Axes
    proportions: np.ndarray
    omic_fits: tuple[OmicFit, ...]


def compute_explained_axes(
    training: TrainingSet, factorization: Factorization, parallel_map: ParallelMap = map
) -> ExplainedAxes:
    """Scale and sort the axes by their explained variance, and summarise each omic's fit."""
    axes = factorization.axes
    noise = factorization.posterior.noise
    assert noise is not None
    rank = factorization.u.shape[1]
    design_matrix = training.encoded.design_matrix
    z = np.vstack((axes.compute_scores(factorization.u, design_matrix).T, design_matrix))
    partitions = []
    for k, matrix in enumerate(training.matrices):
        coefficients, offsets = factorization.center_matrix(training, k)
        coefficients = axes.convert_coefficients(coefficients)
        partitions.append(
            partition_variance(matrix, coefficients, z, offsets, noise[k], rank, parallel_map)
        )
    if training.encoded.settings.solver == "optspace":  # as published: the proportions sum to 1
        order = np.arange(rank)
        proportions = axes.singular_values**2 / (axes.singular_values**2).sum()
    else:
        weights = factorization.posterior.compute_relative_precisions(training.matrices)
        variances = (weights @ [p.fitted.diagonal()[:rank] for p in partitions]).clip(min=0)
        order = np.argsort(-variances, kind="stable")
        proportions = variances[order] / (weights @ [p.totals.sum() for p in partitions] or 1)
        axes = axes.with_singular_values(np.sqrt(variances)).permute_axes(order)
    omic_fits = tuple(
        _build_omic_fit(training, factorization, k, axes, order, partitions[k])
        for k in range(len(training.rows))
    )
    return ExplainedAxes(axes=axes, proportions=proportions, omic_fits=omic_fits)


def _build_omic_fit(
    training: TrainingSet,
    factorization: Factorization,
    index: int,
    axes: Axes,
    order: np.ndarray,
    variance: VariancePartition,
) -> OmicFit:
    """Summarise all features of the omic at `index`, including those that were not fitted.

    `axes` are the final axes, and `order` has their indices in `factorization`.
    """
    encoded = training.encoded
    matrix = training.matrices[index]
    rows = training.rows[index]
    is_singleton = np.diff(encoded.entries[index].indptr) == 1
    feature_count = len(is_singleton)
    rank = len(order)
    width = factorization.posterior.width

    fitted_coefficients, offsets = factorization.center_matrix(training, index)
    coefficients = np.zeros((feature_count, width))
    coefficients[is_singleton, rank] = _estimate_singleton_means(
        training, index, offsets - matrix.fixed_offsets, factorization.residual_variances[index]
    )
    coefficients[rows] = axes.convert_coefficients(fitted_coefficients)

    loadings = np.zeros((feature_count, rank))
    loadings[rows] = factorization.loadings[index][:, order]
    loading_errors = np.full((feature_count, rank), np.nan)
    loading_errors[rows] = _compute_loading_errors(training, factorization, index, order)

    counts = matrix.effective_counts
    variances = np.full(feature_count, factorization.residual_variances[index])
    degrees_of_freedom = np.maximum(counts - width, 0) + PRIOR_SAMPLE_COUNT
    variances[rows] = (
        variance.residual + PRIOR_SAMPLE_COUNT * variances[rows]
    ) / degrees_of_freedom

    adjusted_residual = variance.residual * (counts - 1) / np.maximum(counts - width, 1)
    adjusted_r_squared = np.maximum(1 - adjusted_residual / np.maximum(variance.totals, 1e-300), 0)
    r_squared = np.zeros(feature_count)
    r_squared[rows] = np.where(counts > width, adjusted_r_squared, 0)

    term_bounds = np.cumsum([rank + 1, *(len(term.scales) for term in encoded.encoding.terms)])
    by_term = [variance.fitted[start:end, start:end].sum() for start, end in pairwise(term_bounds)]
    explained = np.concatenate((variance.fitted.diagonal()[order], by_term))
    return OmicFit(
        loadings=loadings,
        loading_errors=loading_errors,
        coefficients=coefficients,
        counts=np.diff((encoded.detected or encoded.entries)[index].indptr),
        residual_variances=variances,
        r_squared=r_squared,
        shares=np.maximum(explained, 0) / (variance.totals.sum() or 1),
    )


def _estimate_singleton_means(
    training: TrainingSet, index: int, offsets: np.ndarray, noise: float
) -> np.ndarray:
    """Return rough means for the features with one entry, which the solver does not fit."""
    entries = training.encoded.entries[index]
    is_singleton = np.diff(entries.indptr) == 1
    positions = entries.indptr[:-1][is_singleton]
    values = entries.data[positions] - offsets[entries.indices[positions]]
    cells = training.encoded.zero_cells[index]
    if cells is None:
        return values
    # With censored zeros, use the mean at which one detection is expected.
    limits = (cells.limits - offsets)[cells.is_measured]
    deviation = np.sqrt(noise + limits.var())
    zero_counts = cells.count_zeros(entries)[is_singleton]
    censored_means = limits.mean() + deviation * ndtri(1 / (zero_counts + 1.0))
    return np.where(zero_counts > 0, censored_means, values)


def _compute_loading_errors(
    training: TrainingSet, factorization: Factorization, index: int, order: np.ndarray
) -> np.ndarray:
    posterior = factorization.posterior
    rank = len(order)
    unmixing = factorization.axes.unmixing[:, order]
    pairs = (unmixing[:, None] * unmixing).reshape(rank**2, rank)
    variances = posterior.compute_covariances(index, rank).reshape(rank**2, -1).T @ pairs
    weights = posterior.compute_loading_weights(training.matrices)[index]
    return np.sqrt(np.maximum(variances, 0)) * weights[:, None]
