"""Tobit regression of many features at once, in which a zero is a value below a detection limit."""

from dataclasses import dataclass

import numpy as np
from scipy.special import erfcx, ndtr, ndtri, stdtr

from ..design.groups import build_indicator_matrix

MAX_ITERATIONS = 30
# In standard deviations. After such a step, the error of Newton's method is about its square.
STEP_TOLERANCE = 0.03
# A weak normal prior on the log fold change over two standard deviations of a column, which is the
# distance between two equal groups. It applies to features that have zeros, since a group with
# only zeros would have an infinite effect.
PRIOR_DEVIATION = 2.5
# This only keeps the system solvable if a column is constant among a feature's samples.
RIDGE = 1e-8
# A feature whose zeros have less total weight is fitted as if it had none.
MIN_ZERO_COUNT = 1e-3
# Relative to the magnitude of the values. A smaller deviation is rounding error.
MIN_DEVIATION = 1e-6
# With fewer degrees of freedom there is no test.
MIN_DF = 2
EPSILON = 1e-12


@dataclass(frozen=True, eq=False, kw_only=True)
class CensoredValues:
    """Features x samples. A thinned cell is detected with some probability, and else a zero."""

    values: np.ndarray  # the mean of each cell if it is detected
    weights: np.ndarray  # 0 for a missing value
    probabilities: np.ndarray | float = 1.0
    variances: np.ndarray | float = 0.0  # of `values`, from thinning
    limits: np.ndarray | None = None  # without them, a zero is a missing value


@dataclass(frozen=True, eq=False, kw_only=True)
class TobitFit:
    """A fit, with the working weights and residuals of its least-squares approximation."""

    coefficients: np.ndarray  # features x columns
    weights: np.ndarray  # features x samples
    residuals: np.ndarray  # features x samples, times the weights
    # Per feature, what a random thinning would add to the sum of squared residuals.
    thinning_variances: np.ndarray
    has_zeros: np.ndarray  # per feature


@dataclass(frozen=True, eq=False, kw_only=True)
class Slopes:
    """Features x tested columns."""

    estimates: np.ndarray
    variances: np.ndarray  # infinite if there is no test
    df: np.ndarray

    @property
    def p(self) -> np.ndarray:
        return 2 * stdtr(self.df, -abs(self.estimates) / np.sqrt(self.variances))


class Clusters:
    """The independent units of a test: samples, subjects, or time blocks of a subject."""

    def __init__(self, codes: np.ndarray, *, has_fixed_effects: bool) -> None:
        self.has_fixed_effects = has_fixed_effects
        self._codes = codes
        self._indicators = build_indicator_matrix(codes)

    def compute_sums(self, cells: np.ndarray) -> np.ndarray:
        """Return features x clusters from `cells`, which is features x samples."""
        if self._indicators.shape[0] == len(self._codes):
            return cells
        return (self._indicators @ cells.T).T

    def compute_means(self, weighted_cells: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return features x samples: the weighted mean of each sample's cluster."""
        means = self.compute_sums(weighted_cells) / (self.compute_sums(weights) + EPSILON)
        return means[:, self._codes]


def fit_tobit(cells: CensoredValues, design: np.ndarray) -> TobitFit:
    """Regress each feature of `cells` on `design`: ones, then columns of about unit variance.

    The parameters are the coefficients divided by the standard deviation, and its inverse. In
    those, the log-likelihood is concave (Olsen), so Newton's method needs no line search.
    """
    p = design.shape[1]
    counts = cells.weights * cells.probabilities
    zero_counts = (cells.weights - counts) * (cells.limits is not None)
    detected_totals = counts.sum(axis=1) + RIDGE
    totals = detected_totals + zero_counts.sum(axis=1)
    limits = cells.values if cells.limits is None else cells.limits
    means = (dot_rows(counts, cells.values) + dot_rows(zero_counts, limits)) / totals
    values = cells.values - means[:, None]
    limits = limits - means[:, None]
    squares = dot_rows(counts, values**2) + dot_rows(zero_counts, limits**2)
    scales = np.sqrt(squares / totals) + MIN_DEVIATION * (abs(means) + MIN_DEVIATION)
    values /= scales[:, None]
    limits /= scales[:, None]
    has_zeros = totals - detected_totals > MIN_ZERO_COUNT
    # The detected values' term of the Hessian is the same in every step.
    moments = _compute_moments(counts, values, design)
    prior_scales = has_zeros * (2 * scales / PRIOR_DEVIATION) ** 2

    parameters = np.zeros((len(values), p + 1))
    parameters[:, 0] = ndtri((detected_totals / totals).clip(0.01, 0.5))
    parameters[:, p] = np.sqrt(detected_totals / totals)
    active = np.arange(len(values))
    for _ in range(MAX_ITERATIONS):
        theta = parameters[active]
        y = limits[active]
        zero_scores, weights = _compute_zero_terms(theta, y, zero_counts[active], design)
        precisions = np.zeros(theta.shape)
        precisions[:, 1:p] = prior_scales[active, None] / theta[:, p:] ** 2
        gradient = -np.einsum("fab,fb->fa", moments[active], theta) - precisions * theta
        gradient[:, :p] -= zero_scores @ design
        gradient[:, p] += detected_totals[active] / theta[:, p] + dot_rows(zero_scores, y)
        precisions[:, p] = detected_totals[active] / theta[:, p] ** 2
        hessian = moments[active] + _compute_moments(weights, y, design)
        hessian += (precisions + RIDGE)[:, None] * np.eye(p + 1)
        step = np.linalg.solve(hessian, gradient[..., None])[..., 0]
        # The damping keeps the inverse standard deviation positive.
        parameters[active] += step / np.maximum(-2 * step[:, p:] / theta[:, p:], 1)
        # Without zeros, the residuals of one step are all that `compute_slopes` needs to be exact.
        active = active[(abs(step).max(axis=1) > STEP_TOLERANCE) & has_zeros[active]]
        if not len(active):
            break
    zero_scores, _ = _compute_zero_terms(parameters, limits, zero_counts, design)
    # Expected information. The observed one depends on the detections, and makes a P too small.
    weights = counts + zero_counts
    z = _standardize_values(limits, parameters, design)[has_zeros]
    hazards = compute_inverse_mills_ratio(z)
    weights[has_zeros] *= 1 + ndtr(z) * (hazards * (hazards + z) - 1)
    deviations = (scales / parameters[:, p])[:, None]
    errors = _standardize_values(values, parameters, design) * deviations
    residuals = counts * errors - zero_scores * deviations
    # A cell's residual would be weights * errors if it were detected; `residuals` is the mean.
    differences = cells.weights * errors - residuals
    odds = cells.probabilities / np.maximum(1 - cells.probabilities, RIDGE)
    thinning_variances = odds * differences**2 + counts * cells.weights * cells.variances
    coefficients = parameters[:, :p] * deviations
    coefficients[:, 0] += means
    return TobitFit(
        coefficients=coefficients,
        weights=weights,
        residuals=residuals,
        thinning_variances=thinning_variances.sum(axis=1),
        has_zeros=has_zeros,
    )


def compute_slopes(
    fit: TobitFit, design: np.ndarray, tested_count: int, clusters: Clusters
) -> Slopes:
    """Take one weighted least-squares step from `fit`, for the last `tested_count` columns.

    From a fit without those columns of `design`, that is a score test. Each variance is the larger
    of two. The pooled one is too small where a small group has the larger variance; the sandwich
    is too small where a small group has only zeros.
    """
    is_within = clusters.has_fixed_effects
    weights = fit.weights
    residuals = fit.residuals
    cluster_weights = clusters.compute_sums(weights)
    information = _compute_gram_matrices(weights, design)
    if is_within:
        residuals = residuals - weights * clusters.compute_means(residuals, weights)
        sums = np.stack([clusters.compute_sums(weights * column) for column in design.T], axis=1)
        information -= sums / (cluster_weights[:, None] + EPSILON) @ sums.transpose(0, 2, 1)
    inverse = np.linalg.inv(information)

    def predict_values(coefficients: np.ndarray) -> np.ndarray:
        values = coefficients @ design.T
        return values - clusters.compute_means(weights * values, weights) if is_within else values

    estimates = np.einsum("fab,fb->fa", inverse, residuals @ design)
    residuals = residuals - weights * predict_values(estimates)
    cluster_counts = (cluster_weights > 0).sum(axis=1)
    ranks = np.einsum("fab,fba->f", inverse, information - RIDGE * np.eye(design.shape[1])).round()
    if is_within:
        sample_counts = (weights > 0).sum(axis=1)
        residual_df = sample_counts - cluster_counts - ranks
        squares = dot_rows(residuals, residuals) + fit.thinning_variances
        dispersion = squares / (weights.sum(axis=1) + EPSILON) * sample_counts
    else:
        residual_df = cluster_counts - ranks
        squares = (clusters.compute_sums(residuals) ** 2).sum(axis=1) + fit.thinning_variances
        dispersion = squares / (cluster_weights.sum(axis=1) + EPSILON) * cluster_counts
    dispersion /= np.maximum(residual_df, 1)

    # A fit absorbs part of each cluster's error: its leverage in the tested column and the others.
    other_leverages = 0 if is_within else ((ranks - 1) / np.maximum(cluster_counts, 1))[:, None]
    variances = []
    dfs = []
    for column in range(-tested_count, 0):
        influence = predict_values(inverse[:, column])
        leverages = clusters.compute_sums(weights * influence**2)
        leverage_sums = leverages.sum(axis=1, keepdims=True)
        leverages /= leverage_sums + EPSILON
        correction = 1 - np.minimum(leverages + other_leverages, 0.75)
        sandwich = (clusters.compute_sums(influence * residuals) ** 2 / correction).sum(axis=1)
        pooled = dispersion * inverse[:, column, column]
        effective_count = 1 / ((leverages**2).sum(axis=1) + EPSILON)
        is_identified = leverage_sums[:, 0] > inverse[:, column, column] / 2  # not only by RIDGE
        is_tested = is_identified & (np.minimum(residual_df, effective_count) >= MIN_DF)
        variances.append(np.where(is_tested, np.maximum(sandwich, pooled) + EPSILON**2, np.inf))
        dfs.append(np.minimum(residual_df, effective_count - int(is_within)).clip(min=1))
    return Slopes(
        estimates=estimates[:, -tested_count:],
        variances=np.transpose(variances),
        df=np.transpose(dfs),
    )


def compute_inverse_mills_ratio(z: np.ndarray) -> np.ndarray:
    """Return pdf(z) / cdf(z), which is -E[Z | Z < z] for a standard normal Z."""
    return np.sqrt(2 / np.pi) / erfcx(-z / np.sqrt(2))


def dot_rows(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return the dot product of each row of `left` with the same row of `right`."""
    return np.einsum("ij,ij->i", left, right)


def _standardize_values(
    values: np.ndarray, parameters: np.ndarray, design: np.ndarray
) -> np.ndarray:
    return parameters[:, -1:] * values - parameters[:, :-1] @ design.T


def _compute_gram_matrices(weights: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return X'WX + RIDGE I for each row of `weights`, where X is `design`."""
    p = design.shape[1]
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    return (weights @ products).reshape(-1, p, p) + RIDGE * np.eye(p)


def _compute_moments(weights: np.ndarray, values: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return A'WA for each row of `weights`, where A is `design` beside the negated `values`."""
    p = design.shape[1]
    moments = np.empty((len(values), p + 1, p + 1))
    moments[:, :p, :p] = _compute_gram_matrices(weights, design)
    weighted = weights * values
    moments[:, p, :p] = moments[:, :p, p] = -weighted @ design
    moments[:, p, p] = dot_rows(weighted, values)
    return moments


def _compute_zero_terms(
    parameters: np.ndarray, limits: np.ndarray, zero_counts: np.ndarray, design: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the negated first and second derivatives of each zero's log-likelihood in its mean."""
    is_zero = zero_counts > 0
    z = _standardize_values(limits, parameters, design)[is_zero]
    hazards = compute_inverse_mills_ratio(z)
    scores = zero_counts.copy()
    scores[is_zero] *= hazards
    weights = zero_counts.copy()
    weights[is_zero] *= hazards * (hazards + z)
    return scores, weights
