"""The likelihood of a censored zero, as the weight and response of a least-squares term.

Let x be the fitted height above the detection limit, in standard deviations, and pi the dropout
rate. A zero has the probability pi + (1 - pi) Phi(-x). Its logarithm is locally quadratic, so the
zero acts as an entry with a weight below 1. The terms are tabulated on a grid of x.
"""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from scipy.special import ndtr

# Below this height, a zero has probability 1 to nine digits, and weight 0.
MIN_HEIGHT = -6
# Above this height, the last quadratic term is extrapolated.
MAX_HEIGHT = 10
# Slopes are then accurate to about 1e-6, and the tables stay in cache.
POINTS_PER_UNIT = 512
GRID = np.arange(MIN_HEIGHT * POINTS_PER_UNIT, MAX_HEIGHT * POINTS_PER_UNIT) / POINTS_PER_UNIT
# Where a zero may or may not be a dropout, the log-likelihood is not concave. The weight is then
# at least this fraction of the weight that it has in expectation over the two cases.
MIN_CURVATURE_FRACTION = 0.25


@dataclass(frozen=True, eq=False, kw_only=True)
class LookupTables:
    """Values on GRID, for a standard deviation of 1. Index 0 holds 0, for cells to ignore."""

    weights: np.ndarray
    responses: np.ndarray  # the weight times the working response
    slopes: np.ndarray  # of the log-likelihood
    squared_errors: np.ndarray  # of the expected height, times the probability of no dropout


def compute_density(x: np.ndarray) -> np.ndarray:
    """Return the standard normal density."""
    return np.exp(-x * x / 2) / np.sqrt(2 * np.pi)


def compute_expected_height(x: np.ndarray) -> np.ndarray:
    """Return the mean of max(x + e, 0) for a standard normal e."""
    return x * ndtr(x) + compute_density(x)


@lru_cache(maxsize=32)
def build_lookup_tables(dropout_rate: float) -> LookupTables:
    censored_probability = (1 - dropout_rate) * _PROBABILITY_BELOW
    responsibility = censored_probability / (dropout_rate + censored_probability)
    slopes = -responsibility * _HAZARD
    weights = responsibility * _HAZARD * (_HAZARD - GRID)
    curvatures = weights - responsibility * (1 - responsibility) * _HAZARD**2
    weights = np.maximum(curvatures, MIN_CURVATURE_FRACTION * weights)
    tables = LookupTables(
        weights=weights,
        responses=slopes + weights * GRID,
        slopes=slopes,
        squared_errors=responsibility * compute_expected_height(GRID) ** 2,
    )
    for table in vars(tables).values():
        table[0] = 0
    return tables


def compute_effective_counts(
    entry_counts: np.ndarray, zero_counts: np.ndarray, dropout_rate: float
) -> np.ndarray:
    """Return each feature's expected sum of weights, if its prevalence holds in every sample."""
    retained_counts = np.maximum((entry_counts + zero_counts) * (1 - dropout_rate), entry_counts)
    prevalences = entry_counts / np.maximum(retained_counts, 1)
    return retained_counts * np.interp(prevalences, *_EXPECTED_WEIGHT_BY_PREVALENCE)


def find_grid_indices(x: np.ndarray) -> np.ndarray:
    return np.clip(np.rint((x - MIN_HEIGHT) * POINTS_PER_UNIT), 0, len(GRID) - 1).astype(np.intp)


def _tabulate_expected_weights() -> tuple[np.ndarray, np.ndarray]:
    x = np.linspace(MIN_HEIGHT, -MIN_HEIGHT, 200)
    density = compute_density(x)
    return ndtr(x), ndtr(x) - x * density + density**2 / ndtr(-x)


_PROBABILITY_BELOW = ndtr(-GRID)
_HAZARD = compute_density(GRID) / _PROBABILITY_BELOW
_EXPECTED_WEIGHT_BY_PREVALENCE = _tabulate_expected_weights()
