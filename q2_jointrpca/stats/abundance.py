"""Differential abundance in one table, allowing for zeros, compositionality and depth."""

from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np
from scipy.special import binom, stdtrit

from .._utils.progress import show_progress
from ..tables.filters import estimate_read_depths, has_varying_depth
from ..tables.table import OmicTable
from .levels import split_into_time_blocks
from .multiple_testing import SIGNIFICANCE_LEVEL
from .permutation_tests import WITHIN, DesignArrays
from .tobit import (
    CensoredValues,
    Clusters,
    Slopes,
    TobitFit,
    compute_inverse_mills_ratio,
    compute_slopes,
    dot_rows,
    fit_tobit,
)

# A chunk of this size stays in cache.
CHUNK_CELLS = 2**16
# A zero is censored at this fraction of the smallest detectable value.
CENSORING_FRACTION = 0.5

# Size factors are estimated from reference features, which most samples have.
MIN_REFERENCE_PREVALENCE = 0.5
MIN_REFERENCE_COUNT = 3
MAX_REFERENCE_COUNT = 300  # more add no precision
SIZE_FACTOR_ITERATIONS = 6
# The prior precision of a log size factor around the log total of its sample.
PRIOR_PRECISION = 0.3

# The typical feature's effect is a mode, whose kernel has a bandwidth of this many standard errors.
MODE_BANDWIDTH = 1.5
MODE_ITERATIONS = 30
# The initial mode uses only values above this quantile of the detection limits. That attenuates
# any shift, so it takes several iterations.
LIMIT_QUANTILE = 0.9
INITIAL_ITERATIONS = 3
# It is then refined at equal depths, without the features that have a lower P than this
MAX_CHANGED_P_VALUE = 0.02
# and a larger effect per standard deviation than this, which is twofold between equal groups.
MIN_CHANGED_EFFECT = np.log(2) / 2
# A value responds to a shift from this multiple of its detection limit.
MIN_LIMIT_MULTIPLE = 2.5
REFINEMENT_ITERATIONS = 2
MAX_SHIFT_RATIO = 0.75
# Features are correlated, so the refined mode varies more than their errors imply. Its variance
# is also at least that of the initial mode, to which each iteration may add the same error.
REFINED_VARIANCE_FACTOR = 2

# Samples are thinned to this quantile of the expected depths, so that outliers do not decide it.
TARGET_DEPTH_QUANTILE = 0.05
# Contrasts whose target log depths differ by less than this share one thinning.
TARGET_DEPTH_STEP = np.log(2)
# Denoisers report no count below 2 to 10. Integers that start higher are intensities.
MAX_MIN_COUNT = 10
# Above this expected count, zeros are negligible and a Taylor series gives the mean logarithm.
MAX_EXACT_COUNT = 40
# Nodes of the trapezoid rule, in steps of 1 in log t, for log k = ∫ (exp(-t) - exp(-kt)) / t dt.
QUADRATURE_NODES = np.exp(np.arange(-13, 4))

# Per cell: the probability of detection, and the mean and variance of the logarithm given that.
Moments = tuple[np.ndarray, np.ndarray, np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class FeatureEffects:
    """Features x tested columns. Effects are per unit of each column."""

    effect: np.ndarray
    low: np.ndarray
    high: np.ndarray
    p: np.ndarray  # NaN if there is no test
    is_where_detected: np.ndarray


class AbundanceTest:
    """A test of the features of `table` against `columns`, at one `level` of `design`.

    `table` has the samples of `design` in the same order, and no empty sample.
    """

    def __init__(
        self, table: OmicTable, columns: np.ndarray, design: DesignArrays, level: str
    ) -> None:
        sample_count, tested_count = columns.shape
        self._table = table
        self._tested_count = tested_count
        self._scales = columns.std(axis=0)
        self._tested = (columns - columns.mean(axis=0)) / self._scales
        units = design.units
        if level == WITHIN:
            units = split_into_time_blocks(self._tested, units, design.times)
            self._weights = np.ones(sample_count)
        else:  # each subject counts once, however many samples it has
            self._weights = 1 / np.bincount(units)[units]
        self._clusters = Clusters(units, has_fixed_effects=level == WITHIN)
        self._null_design = np.column_stack((np.ones(sample_count), design.covariates))
        self._full_design = np.hstack((self._null_design, self._tested))
        # Pairs of each sample's depth factor, and a mask of the columns tested at those depths.
        self._unthinned = [(np.ones(sample_count), np.ones(tested_count, dtype=bool))]
        self._thinnings = self._unthinned
        self._offsets = np.zeros(sample_count)  # log size factors
        self._offset_variance = np.zeros(tested_count)
        if table.kind.has_abundances:
            self._limits = compute_detection_limits(table)
            self._thinning_model = ThinningModel(table, self._limits)
        if table.kind.is_compositional:
            self._offsets = np.log(estimate_size_factors(table, self._limits))
            self._center_offsets(_select_prevalent_features(table, min_prevalence=0))

    def run(self, rows: np.ndarray) -> FeatureEffects:
        """Test the features at the indices `rows`."""
        chunk_count = min(1 + len(rows) * len(self._weights) // CHUNK_CELLS, len(rows))
        results = []
        with show_progress(f"Testing {self._table.name}", "batch", chunk_count) as advance:
            for chunk in np.array_split(rows, chunk_count):
                effects = self._test_features(chunk, self._thinnings[0][0])
                for factors, column_mask in self._thinnings[1:]:
                    thinned_effects = self._test_features(chunk, factors)
                    effects = _select_fields(column_mask, thinned_effects, effects)
                results.append(vars(effects))
                advance()
        return FeatureEffects(**{key: np.vstack([r[key] for r in results]) for key in results[0]})

    def _center_offsets(self, rows: np.ndarray) -> None:
        """Shift the offsets until the modal effect among the features `rows` is 0."""
        # The initial mode is from values that any sample could have shown, so a group that lacks
        # many features cannot move it. The noise of shallow samples biases it a little.
        for _ in range(INITIAL_ITERATIONS):
            cells = self._read_cells(rows, np.ones(len(self._weights)))
            threshold = np.quantile(np.log(self._limits) - self._offsets, LIMIT_QUANTILE)
            cells = replace(cells, weights=cells.weights * (cells.values >= threshold), limits=None)
            slopes = self._compute_slopes(fit_tobit(cells, self._null_design))
            shift, initial_variance = _estimate_mode(slopes)
            self._offsets += self._tested @ shift
        # At equal depths there is no such bias. Features that clearly change are excluded.
        previous_shift = np.zeros(self._tested_count)
        for _ in range(REFINEMENT_ITERATIONS):
            for factors, column_mask in self._equalize_depths():
                cells = self._read_cells(rows, factors)
                overall, detected, _ = self._compute_score_tests(cells)
                is_changed = overall.p < np.minimum(MAX_CHANGED_P_VALUE, np.median(overall.p, 0))
                is_changed &= abs(overall.estimates) > MIN_CHANGED_EFFECT
                variances = detected.variances / _compute_sensitivities(cells) ** 2
                variances[is_changed] = np.inf
                slopes = _select_fields(column_mask, replace(detected, variances=variances), slopes)
            shift, variance = _estimate_mode(slopes)
            # Detected values show only part of a shift, so the series is summed (Aitken).
            ratios = shift / np.where(previous_shift, previous_shift, np.inf)
            self._offsets += self._tested @ (shift / (1 - ratios.clip(0, MAX_SHIFT_RATIO)))
            previous_shift = shift
        self._offset_variance = np.maximum(
            REFINED_VARIANCE_FACTOR * variance, INITIAL_ITERATIONS**2 * initial_variance
        )
        self._thinnings = self._equalize_depths()

    def _equalize_depths(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the thinnings after which depth is independent of the tested columns.

        Depth is the log ratio of the size factor to the detection limit. It is not a covariate:
        that would shrink the errors of features that depend on it, but not their chance imbalance.
        """
        depths = self._offsets - np.log(self._limits)
        if depths.std() < 1e-6:
            return self._unthinned
        cells = CensoredValues(values=depths[None], weights=self._weights[None])
        expected = self._tested @ self._estimate_effects(cells)[0]
        # A contrast is thinned only as far as its influential samples require.
        influences = abs(np.linalg.pinv(self._full_design)[-self._tested_count :])
        targets = _compute_quantiles(expected[:, None], influences.T, TARGET_DEPTH_QUANTILE)
        targets = (targets - (targets - targets.min()) % TARGET_DEPTH_STEP).round(9)
        return [
            (np.exp(np.minimum(target - expected, 0).round(6)), targets == target)
            for target in np.unique(targets)
        ]

    def _read_cells(self, rows: np.ndarray, factors: np.ndarray) -> CensoredValues:
        """Return the features `rows`. Amounts are thinned by `factors`, logged and normalised."""
        values = self._table.values[rows].toarray()
        weights = ~np.isnan(values) * self._weights
        if not self._table.kind.has_abundances:
            return CensoredValues(values=np.nan_to_num(values), weights=weights)
        probabilities, logs, variances = self._thinning_model.thin_values(values, factors)
        # An instrument has a limit for each feature, and a sequencing run one for each sample.
        minima = np.where(probabilities > 0, logs, np.inf).min(axis=1, keepdims=True)
        limits = np.maximum(np.where(minima < np.inf, minima, 0), np.log(self._limits))
        offsets = self._offsets + np.log(factors)
        return CensoredValues(
            values=logs - offsets,
            weights=weights,
            probabilities=probabilities,
            variances=variances,
            limits=np.log(CENSORING_FRACTION) + limits - offsets,
        )

    def _compute_slopes(self, fit: TobitFit) -> Slopes:
        slopes = compute_slopes(fit, self._full_design, self._tested_count, self._clusters)
        return replace(slopes, variances=slopes.variances + self._offset_variance)

    def _estimate_effects(self, cells: CensoredValues) -> np.ndarray:
        """Return the posterior modes. Within subjects, a last step removes the subject means."""
        fit = fit_tobit(cells, self._full_design)
        estimates = fit.coefficients[:, -self._tested_count :]
        step = self._compute_slopes(fit).estimates
        # With zeros, a step that ignores the subjects would only undo the prior.
        prior_step = step
        if self._clusters.has_fixed_effects:
            samples = Clusters(np.arange(len(self._weights)), has_fixed_effects=False)
            prior_step = compute_slopes(
                fit, self._full_design, self._tested_count, samples
            ).estimates
        return estimates + step - fit.has_zeros[:, None] * prior_step

    def _compute_score_tests(self, cells: CensoredValues) -> tuple[Slopes, Slopes, np.ndarray]:
        """Return the score tests on all samples and where detected, and their effective count.

        Where a feature is truly absent from many samples, their zeros mask a change in the rest.
        """
        overall = fit_tobit(cells, self._null_design)
        detected = fit_tobit(replace(cells, limits=None), self._null_design)
        test_counts = _compute_effective_test_counts(overall.residuals, detected.residuals)
        return self._compute_slopes(overall), self._compute_slopes(detected), test_counts

    def _test_features(self, rows: np.ndarray, factors: np.ndarray) -> FeatureEffects:
        cells = self._read_cells(rows, factors)
        overall, detected, test_counts = self._compute_score_tests(cells)
        has_zeros = ((cells.weights > 0) & (cells.probabilities < 0.5)).any(axis=1, keepdims=True)
        is_detected = (detected.p < overall.p) & has_zeros
        score = _select_fields(is_detected, detected, overall)

        estimates = self._estimate_effects(cells)
        effect = np.where(
            is_detected | (estimates * score.estimates <= 0), score.estimates, estimates
        )
        # The interval is test-based (Miettinen), so it excludes 0 exactly if P is significant.
        errors = np.sqrt(score.variances)
        errors = np.where(
            abs(score.estimates) > errors,
            errors * effect / np.where(score.estimates == 0, 1, score.estimates),
            np.maximum(errors, abs(effect)),
        )
        half_width = errors * stdtrit(score.df, 1 - SIGNIFICANCE_LEVEL / 2 / test_counts)
        effect = np.where(np.isfinite(half_width), effect, np.nan)
        return FeatureEffects(
            effect=effect / self._scales,
            low=(effect - half_width) / self._scales,
            high=(effect + half_width) / self._scales,
            p=np.where(np.isfinite(half_width), np.minimum(score.p * test_counts, 1), np.nan),
            is_where_detected=is_detected,
        )


class ThinningModel:
    """The expected values of `table` at a lower depth: binomial for counts, else censored."""

    def __init__(self, table: OmicTable, limits: np.ndarray) -> None:
        self._limits = limits
        self._read_sizes: np.ndarray | None = None  # the value of one read; None for intensities
        self._min_count = 1  # lower counts are reported as zeros
        values = table.magnitudes.data
        if values.min() <= MAX_MIN_COUNT and not (values % 1).any():
            self._read_sizes = np.ones(len(limits))
            self._min_count = int(values.min())
        elif estimate_read_depths(table).notna().all():
            self._read_sizes = limits

    def thin_values(self, values: np.ndarray, factors: np.ndarray) -> Moments:
        """Thin `values`, features x samples, by `factors`. A zero or a NaN is never detected."""
        is_positive = values > 0
        probabilities = is_positive.astype(float)
        logs = np.log(np.where(is_positive, values * factors, 1))
        variances = np.zeros(values.shape)
        if self._read_sizes is None:
            multiples = np.where(is_positive, values / self._limits, np.inf)
            probabilities *= multiples * factors >= multiples.min(axis=1, keepdims=True)
            return probabilities, logs, variances
        cells = np.nonzero(is_positive & (factors < 1))
        read_sizes = self._read_sizes[cells[1]]
        probabilities[cells], log_counts, variances[cells] = thin_counts(
            values[cells] / read_sizes, factors[cells[1]], self._min_count
        )
        logs[cells] = log_counts + np.log(read_sizes)
        return probabilities, logs, variances


def thin_counts(counts: np.ndarray, factors: np.ndarray, min_count: int) -> Moments:
    """Return the moments of K ~ Binomial(counts, factors), which is detected from `min_count`."""
    means = counts * factors
    probabilities = np.ones(len(counts))
    logs = np.log(means) - (1 - factors) / (2 * means)
    is_small = means < MAX_EXACT_COUNT
    n = counts[is_small]
    p = factors[is_small]
    zero_probability = np.exp(n * np.log1p(-p))
    detected = 1 - zero_probability
    log_sum = np.zeros(len(n))
    for t in QUADRATURE_NODES:
        generating_function = np.exp(n * np.log1p(p * np.expm1(-t)))
        log_sum += np.exp(-t) * detected - (generating_function - zero_probability)
    for k in range(1, min_count):
        mass = binom(n, k) * p**k * (1 - p) ** (n - k)
        detected -= mass
        log_sum -= mass * np.log(k)
    probabilities[is_small] = np.maximum(detected, 0)
    # Where detection is very improbable, the quotient is rounding error.
    mean_logs = np.where(detected > 1e-3, log_sum / np.maximum(detected, 1e-3), 0)
    logs[is_small] = mean_logs.clip(np.log(min_count), np.log(np.maximum(n, min_count)))
    # The variance is that of a log-normal with the mean and the variance of a positive K.
    positive_probabilities = -np.expm1(counts * np.log1p(-factors))
    variances = np.log(positive_probabilities * (1 + (1 - factors) / means)).clip(min=0)
    return probabilities, logs, variances


def compute_sample_minima(table: OmicTable) -> np.ndarray:
    """Return the smallest non-zero magnitude in each sample of `table`."""
    cells = table.magnitudes.tocoo()
    minima = np.full(len(table.sample_ids), np.inf)
    np.minimum.at(minima, cells.col, cells.data)
    return minima


def compute_detection_limits(table: OmicTable) -> np.ndarray:
    """Return the smallest detectable value in each sample of `table`."""
    minima = compute_sample_minima(table)
    # Proportions retain their depth only in their smallest value.
    return np.full_like(minima, minima.min()) if has_varying_depth(table.sample_totals) else minima


def estimate_size_factors(table: OmicTable, limits: np.ndarray) -> np.ndarray:
    """Return each sample's size factor, which unlike its total is robust to a few blooms.

    It is a geometric mean of the reference features, weighted by their precision, in which zeros
    are censored at the detection `limits`.
    """
    rows = _select_reference_features(table)
    if not len(rows):
        return table.sample_totals
    values = table.values[rows].toarray()
    is_zero = values == 0
    prevalence = np.mean(values > 0, axis=1, keepdims=True)
    bounds = np.log(np.where(is_zero, limits / 2, values) / table.sample_totals)
    logs = bounds
    zero_variances = np.zeros(logs.shape)
    offsets = np.zeros(len(table.sample_ids))
    for _ in range(SIZE_FACTOR_ITERATIONS):
        means = np.nanmean(logs - offsets, axis=1, keepdims=True)
        squares = (logs - offsets - means) ** 2 + zero_variances
        variances = np.nanmean(squares, axis=1, keepdims=True) + 1e-9
        weights = np.isfinite(logs) * prevalence**2 / (variances + np.median(variances))
        precisions = weights.sum(axis=0) + PRIOR_PRECISION
        offsets = np.nansum(weights * (logs - means), axis=0) / precisions
        z = (bounds - offsets - means) / np.sqrt(variances)
        hazards = compute_inverse_mills_ratio(z)
        logs = np.where(is_zero, offsets + means - np.sqrt(variances) * hazards, bounds)
        zero_variances = is_zero * variances * (1 - hazards * (hazards + z)).clip(0, 1)
    return table.sample_totals * np.exp(offsets)


def compute_closure_factors(table: OmicTable) -> np.ndarray:
    """Return a factor per feature. Closure gives a pair a correlation of minus their product.

    That is 1 / (k - 1) against k reference features, and more for large fractions of the total.
    """
    fractions = table.magnitudes @ (1 / table.sample_totals) / len(table.sample_ids)
    reference_count = len(_select_reference_features(table))
    fractions = fractions.clip(1 / reference_count if reference_count else 0, 0.5)
    return np.sqrt(fractions / (1 - fractions))


def _select_prevalent_features(table: OmicTable, min_prevalence: float) -> np.ndarray:
    """Return the rows of up to MAX_REFERENCE_COUNT features that exceed `min_prevalence`."""
    counts = np.diff(table.magnitudes.indptr)
    rows = np.argsort(-counts, kind="stable")[:MAX_REFERENCE_COUNT]
    return rows[counts[rows] > min_prevalence * len(table.sample_ids)]


def _select_reference_features(table: OmicTable) -> np.ndarray:
    rows = _select_prevalent_features(table, MIN_REFERENCE_PREVALENCE)
    return rows if len(rows) >= MIN_REFERENCE_COUNT else rows[:0]


Record = TypeVar("Record", Slopes, FeatureEffects)


def _select_fields(mask: np.ndarray, if_true: Record, if_false: Record) -> Record:
    """Return the fields of `if_true` where `mask` is set, and those of `if_false` elsewhere."""
    fields = {k: np.where(mask, v, vars(if_false)[k]) for k, v in vars(if_true).items()}
    return type(if_true)(**fields)


def _compute_sensitivities(cells: CensoredValues) -> np.ndarray:
    """Return each feature's fraction of detected values that are high enough to show a shift.

    A feature that is only ever detected as one read has the same values at any abundance.
    """
    weights = cells.weights * cells.probabilities
    min_margin = np.log(MIN_LIMIT_MULTIPLE / CENSORING_FRACTION)
    is_sensitive = cells.values - np.asarray(cells.limits) > min_margin
    fractions = (weights * is_sensitive).sum(axis=1) / (weights.sum(axis=1) + 1e-9)
    return np.maximum(fractions, 1e-6)[:, None]


def _estimate_mode(slopes: Slopes) -> tuple[np.ndarray, np.ndarray]:
    """Return the mode of `slopes` and its variance. It is robust to many shifts of one sign."""
    precisions = 1 / slopes.variances
    mode = _compute_quantiles(slopes.estimates, np.sqrt(precisions), 0.5)
    for _ in range(MODE_ITERATIONS):
        distances = (slopes.estimates - mode) ** 2 * precisions / MODE_BANDWIDTH**2
        weights = precisions * np.exp(-distances / 2)
        weight_sums = weights.sum(axis=0) + 1e-9
        mode = (weights * slopes.estimates).sum(axis=0) / weight_sums
    return mode, 1 / weight_sums


def _compute_quantiles(values: np.ndarray, weights: np.ndarray, quantile: float) -> np.ndarray:
    """Return a weighted `quantile` of each column. A single column of `values` is broadcast."""
    values = np.broadcast_to(values, weights.shape)
    order = values.argsort(axis=0)
    cumulative = np.take_along_axis(weights, order, 0).cumsum(axis=0)
    indices = (cumulative < quantile * cumulative[-1]).sum(axis=0, keepdims=True)
    return np.take_along_axis(values, np.take_along_axis(order, indices, 0), 0)[0]


def _compute_effective_test_counts(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return how many independent tests two equal, from 1 if their residuals are the same to 2."""
    norms = np.maximum(dot_rows(left, left) * dot_rows(right, right), 1e-300)
    unexplained = np.maximum(1 - dot_rows(left, right) ** 2 / norms, 0)
    # The factor bounds the chance that the larger of two correlated normals passes P = 0.001.
    return 1 + np.minimum(1.25 * np.sqrt(unexplained), 1)[:, None]
