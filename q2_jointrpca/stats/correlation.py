"""Rank correlations of features, with P values that allow for the design, depth and zeros."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc, ndtr, ndtri

from ..design.groups import build_indicator_matrix
from ..solvers.neighbours import find_partner_pairs
from ..tables.table import OmicTable
from .abundance import compute_closure_factors, compute_detection_limits, estimate_size_factors
from .permutation_tests import BETWEEN, WITHIN, DesignArrays, compute_orthonormal_basis
from .tobit import dot_rows

# With a lower fraction of zeros, depth has almost no effect.
MIN_ZERO_FRACTION = 0.01
# A zero ranks just under a value at the detection limit.
CENSORING_FRACTION = 0.99
# The polynomial of each depth that is adjusted for gains a degree for every so many samples.
SAMPLES_PER_DEGREE = 50
MAX_DEGREE = 3
# A feature that retains less of its norm than this is a function of the covariates.
MIN_RESIDUAL_NORM = 1e-3

# With fewer degrees of freedom there is no test.
MIN_DF = 6
# In standard errors: the correlation that chance alone may give.
NOISE_THRESHOLD = 2
# A feature is associated with the axes below this P.
MAX_AXIS_P_VALUE = 0.01
# The largest weight that a pair of such features gets in the false discovery rate.
MAX_PRIOR_WEIGHT = 6
# Blooms add noise to proportions, so a pair need retain only this fraction of its strength in them.
PROPORTION_ATTENUATION = 0.8

# Chunks of these sizes stay in cache. Cells are dense in double precision only within a chunk.
SCORE_CHUNK_CELLS = 2**16
PRODUCT_CHUNK_CELLS = 2**17
CHUNK_PAIRS = 4096

# The indices of each pair's left and right feature.
PairIndices = tuple[np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class NormalScores:
    """A table as the normal scores of each feature's ranks, in which a zero is a low value."""

    # Normalisations x features x samples; 0 for a missing value. A composition is scored twice:
    # divided by its totals, and by its size factors if it has any.
    scores: np.ndarray
    is_measured: np.ndarray  # features x samples
    is_detected: np.ndarray  # measured, and not a zero that means 'not detected'
    depths: np.ndarray  # samples x 1, as normal scores; or x 0, where depth does not matter
    closure: np.ndarray  # per feature; see compute_closure_factors

    def take(self, samples: np.ndarray) -> "NormalScores":
        if np.array_equal(samples, np.arange(len(self.depths))):
            return self
        return replace(
            self,
            scores=self.scores.take(samples, axis=-1),
            is_measured=self.is_measured.take(samples, axis=-1),
            is_detected=self.is_detected.take(samples, axis=-1),
            depths=self.depths[samples],
        )


def compute_normal_scores(table: OmicTable, rows: np.ndarray) -> NormalScores:
    """Return the normal scores of the features `rows`. `table` must have no empty sample."""
    shape = (len(rows), len(table.sample_ids))
    divisors = []
    if is_compositional := table.kind.is_compositional:
        limits = compute_detection_limits(table)
        divisors = [table.sample_totals]
        size_factors = estimate_size_factors(table, limits)
        if not np.array_equal(size_factors, table.sample_totals):  # a very sparse table has none
            divisors.append(size_factors)
    scores = np.empty((max(len(divisors), 1), *shape), dtype=np.float32)
    is_measured = np.empty(shape, dtype=bool)
    is_detected = np.empty(shape, dtype=bool)
    chunk_size = max(SCORE_CHUNK_CELLS // shape[1], 1)
    for start in range(0, len(rows), chunk_size):
        chunk = slice(start, start + chunk_size)
        values = table.values[rows[chunk]].toarray()
        is_measured[chunk] = ~np.isnan(values)
        is_detected[chunk] = values > 0 if table.kind.has_abundances else is_measured[chunk]
        if is_compositional:
            bounds = np.where(values == 0, CENSORING_FRACTION * limits, values)
            scores[:, chunk] = [_score_censored(bounds / d, is_detected[chunk]) for d in divisors]
        else:
            scores[0, chunk] = _score_ranks(values)
    depths = np.zeros((shape[1], 0))
    closure = np.zeros(len(rows))
    if is_compositional:
        closure = compute_closure_factors(table)[rows]
        if is_detected.sum() < (1 - MIN_ZERO_FRACTION) * is_measured.sum():
            depths = _score_ranks((table.sample_totals / limits)[None]).T
    return NormalScores(
        scores=scores,
        is_measured=is_measured,
        is_detected=is_detected,
        depths=depths,
        closure=closure,
    )


def find_strongest_correlations(
    left_scores: NormalScores,
    right_scores: NormalScores,
    design: DesignArrays,
    axes: np.ndarray,
    max_neighbors: int,
    min_samples: float,
) -> tuple[pd.DataFrame, int] | None:
    """Return each feature's `max_neighbors` strongest pairs, and the count of searched pairs.

    All arguments have the same samples. Only features that are detected in `min_samples` are
    searched. For the pairs within one table, pass it twice. Return None if no pair is testable.
    """
    if len(axes) <= MIN_DF:
        return None
    test = _CorrelationTest(design, np.hstack((left_scores.depths, right_scores.depths)))
    if test.residual_df < MIN_DF:
        return None
    is_same_table = left_scores is right_scores
    axis_basis = _compute_basis(test.residualize(axes.T).vectors)
    left = _Candidates(left_scores, test, axis_basis, min_samples)
    right = left if is_same_table else _Candidates(right_scores, test, axis_basis, min_samples)
    left_count = len(left.rows)
    right_count = len(right.rows)
    if not left_count or not right_count:
        return None
    noise = NOISE_THRESHOLD / len(axes) ** 0.5
    indices = find_partner_pairs(left.vectors, right.vectors, max_neighbors, noise)
    rows = left.rows[indices[0]]
    columns = right.rows[indices[1]]

    closure = left_scores.closure[rows] * right_scores.closure[columns] * is_same_table
    pairs = _test_pairs(test, left, right, indices, closure)

    sign = np.sign(pairs["observed"])
    explained = sign * _dot_pairs(left.axis_correlations, right.axis_correlations, indices)
    # Of a pair's strength beyond the axes, as much as chance could give is not counted.
    max_shrinkage = NOISE_THRESHOLD / np.sqrt(pairs["effective_size"].clip(lower=1))
    shrinkage = (pairs["strength"] - explained).clip(0, max_shrinkage)
    is_expected = left.is_on_axes[indices[0]] & right.is_on_axes[indices[1]] & (explained > 0)
    expected_fraction = max(
        left.is_on_axes.mean() * right.is_on_axes.mean(), 1 / (2 * MAX_PRIOR_WEIGHT - 1)
    )
    pairs = pairs.assign(
        row=rows,
        column=columns,
        weight=sign * (pairs["strength"] - shrinkage).clip(lower=0),
        n_samples=_count_shared_samples(left_scores, right_scores, rows, columns),
        through_axes=(explained / pairs["observed"].abs()).clip(0, 1),
        prior_weight=(1 + is_expected / expected_fraction) / 2,  # the pair's weight in the FDR
    )
    return pairs, left_count * (left_count - 1) // 2 if is_same_table else left_count * right_count


@dataclass(frozen=True, eq=False, kw_only=True)
class _Residuals:
    """Features with covariates and depth projected out. Each array has a row per feature."""

    vectors: np.ndarray  # x samples, of unit norm: their dot products are correlations
    depth_coefficients: np.ndarray  # x depth columns, on the same scale
    between_fraction: np.ndarray  # of the variance, between subjects
    autocorrelation: np.ndarray  # at lag 1, of a subject's deviations from its mean


class _CorrelationTest:
    """Partial correlations of features that were measured in the samples of `design`."""

    def __init__(self, design: DesignArrays, depths: np.ndarray) -> None:
        units = design.units
        self._units = units
        self._levels = design.levels
        self._sizes = np.bincount(units)
        self._indicators = build_indicator_matrix(units, np.float32)
        self._has_repeats = len(self._sizes) < len(units)
        order = np.lexsort((design.times, units))
        is_same_unit = np.diff(units[order]) == 0
        self._earlier = order[:-1][is_same_unit]
        self._later = order[1:][is_same_unit]

        # The sample count, less what the fit removed with one level of the subjects.
        self._total_df = len(units)
        if self._levels == (BETWEEN,):
            self._total_df = len(self._sizes)
        elif self._levels == (WITHIN,):
            self._total_df -= len(self._sizes)
        degree = np.clip(self._total_df // SAMPLES_PER_DEGREE, 1, MAX_DEGREE)
        powers = np.hstack([depths**power for power in range(1, degree + 1)])
        covariates = np.column_stack((np.ones(len(units)), design.covariates))
        self._covariates = _compute_basis(self._project_on_levels(covariates.T))
        self._depths = _compute_basis(self._remove_covariates(powers.T))
        self.residual_df = self._total_df - self._covariates.shape[1] - self._depths.shape[1]

    def residualize(self, scores: np.ndarray) -> _Residuals:
        """Project covariates and depth out of `scores`, which is features x samples."""
        vectors = self._remove_covariates(scores.astype(np.float32, copy=False))
        depth_coefficients = vectors @ self._depths
        vectors -= depth_coefficients @ self._depths.T
        norms = np.sqrt(dot_rows(vectors, vectors))
        norms[norms <= MIN_RESIDUAL_NORM * np.sqrt(dot_rows(scores, scores))] = np.inf
        vectors /= norms[:, None]
        between_fraction = np.ones(len(vectors))
        autocorrelation = np.zeros(len(vectors))
        if self._has_repeats:
            deviations = vectors - self._compute_subject_means(vectors)
            within = dot_rows(deviations, deviations)
            between_fraction = np.clip(1 - within, 0, 1)
            lagged = dot_rows(deviations.take(self._earlier, 1), deviations.take(self._later, 1))
            # Deviations from a subject's mean correlate negatively, even for independent values.
            bias = np.mean(1 / self._sizes[self._units[self._later]])
            autocorrelation = np.clip(lagged / np.maximum(within, 1e-9) + bias, 0, 0.95)
        return _Residuals(
            vectors=vectors,
            depth_coefficients=depth_coefficients / norms[:, None],
            between_fraction=between_fraction,
            autocorrelation=autocorrelation,
        )

    def correlate_pairs(
        self, left: _Residuals, right: _Residuals, indices: PairIndices, closure: np.ndarray
    ) -> pd.DataFrame:
        """Return each pair's `observed` correlation, `strength` and `effective_size` in samples.

        The strength is the magnitude that neither depth nor `closure` can explain.
        """
        rows, columns = indices
        r = np.empty(len(rows))
        squares = np.empty(len(rows))
        chunk_size = max(PRODUCT_CHUNK_CELLS // len(self._units), 1)
        for start in range(0, len(rows), chunk_size):
            chunk = slice(start, start + chunk_size)
            products = left.vectors.take(rows[chunk], axis=0)
            products *= right.vectors.take(columns[chunk], axis=0)
            if self._has_repeats:
                products = (self._indicators @ products.T).T
            r[chunk] = products.sum(axis=1)
            squares[chunk] = dot_rows(products, products)

        between_df = self._sizes.sum() ** 2 / (self._sizes**2).sum()  # lower if visits are uneven
        a = left.between_fraction[rows]
        b = right.between_fraction[columns]
        rho = left.autocorrelation[rows] * right.autocorrelation[columns]
        within_df = max(self._sizes.sum() - len(self._sizes), 1) * (1 - rho) / (1 + rho)
        variance = a * b / between_df + (1 - a) * (1 - b) / within_df
        variance = np.maximum(variance, 1 / self._total_df)
        # A correlation that depends on a few samples or subjects varies more than a normal one.
        expected_squares = (1 + r**2) * variance + r**2 / between_df
        precision = 1 / (variance * np.maximum(squares / expected_squares, 1))
        effective_size = precision * self.residual_df / self._total_df

        r = r.clip(-1, 1)
        # Adjusting for depth may weaken a pair but never strengthen it: a bloom raises a total.
        depth_term = _dot_pairs(left.depth_coefficients, right.depth_coefficients, indices)
        strength = (abs(r) + np.minimum(np.sign(r) * depth_term, 0) - (r < 0) * closure).clip(min=0)
        return pd.DataFrame({"observed": r, "strength": strength, "effective_size": effective_size})

    def _compute_subject_means(self, rows: np.ndarray) -> np.ndarray:
        """Return each sample's subject mean of `rows`, preserving single precision."""
        means = (self._indicators @ rows.T).T / self._sizes.astype(np.float32)
        return means.take(self._units, axis=1)

    def _project_on_levels(self, rows: np.ndarray) -> np.ndarray:
        """Return the component of `rows` at the levels that the fit retained."""
        if self._levels == (BETWEEN,):
            return self._compute_subject_means(rows)
        return rows - self._compute_subject_means(rows) if self._levels == (WITHIN,) else rows

    def _remove_covariates(self, rows: np.ndarray) -> np.ndarray:
        rows = self._project_on_levels(rows)
        return rows - (rows @ self._covariates) @ self._covariates.T


class _Candidates:
    """The features of one table that are detected in `min_samples`, prepared for the search."""

    def __init__(
        self, table: NormalScores, test: _CorrelationTest, axes: np.ndarray, min_samples: float
    ) -> None:
        self.rows = np.flatnonzero(table.is_detected.sum(axis=1) >= min_samples)
        self.residuals = [test.residualize(scores[self.rows]) for scores in table.scores]
        self.vectors = self.residuals[0].vectors + self.residuals[-1].vectors
        self.vectors /= np.linalg.norm(self.vectors, axis=1, keepdims=True) + 1e-9
        self.axis_correlations = self.vectors @ axes
        statistics = test.residual_df * (self.axis_correlations**2).sum(axis=1)
        self.is_on_axes = chdtrc(max(axes.shape[1], 1), statistics) < MAX_AXIS_P_VALUE


def _test_pairs(
    test: _CorrelationTest,
    left: _Candidates,
    right: _Candidates,
    indices: PairIndices,
    closure: np.ndarray,
) -> pd.DataFrame:
    """Return each pair's weaker correlation of the two normalisations, with a two-sided `p`.

    A correlation that holds under only one normalisation is an artifact of that normalisation.
    """
    by_total = test.correlate_pairs(left.residuals[0], right.residuals[0], indices, closure)
    by_factor = by_total
    if len(left.residuals) + len(right.residuals) > 2:
        by_factor = test.correlate_pairs(left.residuals[-1], right.residuals[-1], indices, closure)
    pairs = by_total.where(by_total["strength"] < by_factor["strength"], by_factor)
    has_same_sign = by_total["observed"] * by_factor["observed"] > 0
    r = np.minimum(by_factor["strength"], by_total["strength"] / PROPORTION_ATTENUATION)
    n = by_factor["effective_size"]
    # Student's t. The shrinkage bounds P, since few samples can have equal ranks by chance.
    unexplained = 1 - (r * has_same_sign) ** 2 * (1 - 1 / np.maximum(n, 1))
    pairs["p"] = 2 * ndtr(-np.sqrt(-np.maximum(n - 1.5, 0) * np.log(unexplained)))
    return pairs


def _score_ranks(values: np.ndarray) -> np.ndarray:
    """Return the normal scores within each row of `values`."""
    ranks = pd.DataFrame(values.T).rank().to_numpy().T
    counts = (~np.isnan(values)).sum(axis=1, keepdims=True)
    return np.nan_to_num(ndtri(ranks / (counts + 1)))


def _score_censored(bounds: np.ndarray, is_detected: np.ndarray) -> np.ndarray:
    """Return Kaplan-Meier normal scores within each row of `bounds`.

    An undetected value gets the mean score of the distribution under its bound.
    """
    order = np.argsort(-bounds, axis=1)  # missing values come last
    order += np.arange(0, bounds.size, bounds.shape[1])[:, None]  # flat indices are faster
    is_event = is_detected.take(order)
    is_missing = np.isnan(bounds)
    at_risk = np.maximum((~is_missing).sum(axis=1, keepdims=True) - np.arange(bounds.shape[1]), 1)
    # The estimate changes only at detected values, so the zeros after one share its quantile.
    is_step = is_event.copy()
    is_step[:, 0] = True
    step_indices = np.flatnonzero(is_step)
    cdf = np.cumprod(1 - is_event / (at_risk + 1), axis=1).take(step_indices)
    z = ndtri(cdf.clip(max=1 - 1e-9))
    tail_means = -np.exp(-(z**2) / 2) / (np.sqrt(2 * np.pi) * cdf)
    sorted_scores = np.repeat(tail_means, np.diff(step_indices, append=bounds.size))
    sorted_scores[step_indices] = np.where(is_event.take(step_indices), z, tail_means)
    scores = np.empty(bounds.size)
    scores[order.ravel()] = _average_ties(sorted_scores, bounds.take(order))
    return np.where(is_missing, 0, scores.reshape(bounds.shape))


def _average_ties(scores: np.ndarray, sorted_bounds: np.ndarray) -> np.ndarray:
    """Average the flat `scores` over the ties in each row of `sorted_bounds`.

    Rarefied counts tie. Left in the order of the samples, their scores would correlate.
    """
    is_start = np.ones(sorted_bounds.shape, dtype=bool)
    is_start[:, 1:] = sorted_bounds[:, 1:] != sorted_bounds[:, :-1]
    runs = is_start.cumsum() - 1
    return (np.bincount(runs, scores) / np.bincount(runs))[runs]


def _compute_basis(rows: np.ndarray) -> np.ndarray:
    """Return orthonormal columns that span `rows`, in single precision."""
    return compute_orthonormal_basis(rows.T, MIN_RESIDUAL_NORM).astype(np.float32)


def _dot_pairs(left: np.ndarray, right: np.ndarray, indices: PairIndices) -> np.ndarray:
    return dot_rows(left.take(indices[0], axis=0), right.take(indices[1], axis=0))


def _count_shared_samples(
    left: NormalScores, right: NormalScores, rows: np.ndarray, columns: np.ndarray
) -> np.ndarray:
    """Return, per pair of `rows` and `columns`, how many samples measured both features."""
    counts = np.full(len(rows), left.is_measured.shape[1])
    if not (left.is_measured.all() and right.is_measured.all()):
        for start in range(0, len(rows), CHUNK_PAIRS):
            chunk = slice(start, start + CHUNK_PAIRS)
            is_shared = left.is_measured[rows[chunk]] & right.is_measured[columns[chunk]]
            counts[chunk] = np.count_nonzero(is_shared, axis=1)
    return counts
