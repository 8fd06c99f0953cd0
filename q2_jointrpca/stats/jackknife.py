"""The grouped jackknife, and rank effect sizes with its intervals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit
from scipy.stats import rankdata

from ..design.groups import center_within_groups, factorize_labels
from .permutation_tests import BETWEEN, TOLERANCE, WITHIN, DesignArrays

# The jackknife leaves out single units, or in a larger study this many groups of them.
MAX_REPLICATE_COUNT = 100


@dataclass(frozen=True, kw_only=True)
class Effect:
    """Spearman's correlation, or for two groups Somers' D (2 AUC - 1), with its 95% interval."""

    estimate: float
    low: float
    high: float


def compute_jackknife_error(
    statistic: Callable[[np.ndarray], float], units: np.ndarray, max_replicates: int, seed: int
) -> tuple[float, float]:
    """Return the standard error of `statistic`, and the t quantile of its 95% interval.

    `statistic` takes a mask of samples. Each replicate leaves out a random group of `units`.
    The error is NaN if every replicate is.
    """
    unit_count = int(units.max()) + 1
    replicate_count = min(unit_count, max_replicates)
    groups = np.random.default_rng(seed).permutation(unit_count)[units] % replicate_count
    replicates = np.array([statistic(groups != group) for group in range(replicate_count)])
    variance = np.nan if np.isnan(replicates).all() else np.nanvar(replicates)
    df = replicate_count - 1
    return np.sqrt(df * variance), stdtrit(df, 0.975)


def choose_main_level(column: np.ndarray, design: DesignArrays) -> str:
    """Return the level of `design` that has most of the variance of `column`."""
    if len(design.levels) == 1:
        return design.levels[0]
    frame = pd.DataFrame(column)
    within = frame - frame.groupby(design.units).transform("mean")
    return WITHIN if within.var().sum() > frame.var().sum() / 2 else BETWEEN


def compute_rank_effect(
    response: np.ndarray, column: np.ndarray, design: DesignArrays, level: str, *, is_numeric: bool
) -> Effect:
    """Return the effect of `column` on `response` at `level`, adjusted for the covariates.

    Unless `is_numeric`, `column` holds 0 and 1. The scale is comparable between cohorts.
    """
    units = design.units
    values = np.column_stack((rankdata(response), column, design.covariates))
    if level != WITHIN:
        values = pd.DataFrame(values).groupby(units).mean().to_numpy()
        units = np.arange(len(values))

    def estimate_effect(rows: np.ndarray) -> float:
        subjects = factorize_labels(units[rows]) if level == WITHIN else None
        return _compute_partial_effect(values[rows], subjects, is_numeric)

    estimate = estimate_effect(np.arange(len(units)))
    error, quantile = compute_jackknife_error(
        estimate_effect, units, MAX_REPLICATE_COUNT, design.random_seed
    )
    # On Fisher's scale the interval stays within bounds. Shrinking keeps a perfect effect finite.
    shrunk = estimate * len(values) / (len(values) + 1)
    # Groups that do not overlap never vary under the jackknife, however small they are.
    min_error = 1 / np.sqrt(len(values))
    if not is_numeric:
        min_error /= np.sqrt(3 * values[:, 1].var() + TOLERANCE) * (1 - shrunk**2) ** 0.25
    half_width = quantile * max(error / (1 - shrunk**2), min_error)
    low, high = np.tanh(np.arctanh(shrunk) + np.array([-half_width, half_width]))
    return Effect(estimate=estimate, low=min(low, estimate), high=max(high, estimate))


def _compute_partial_effect(
    values: np.ndarray, subjects: np.ndarray | None, is_numeric: bool
) -> float:
    """Return the effect in `values`, whose columns are the response, predictor and covariates."""
    values = values.astype(float)
    ranked_count = 2 if is_numeric else 1
    values[:, :ranked_count] = rankdata(values[:, :ranked_count], axis=0) / len(values)
    if subjects is None:
        values -= values.mean(axis=0)
    else:
        values = center_within_groups(values, subjects)
    variables = values[:, :2]
    covariates = values[:, 2:]
    y, x = (variables - covariates @ np.linalg.lstsq(covariates, variables, rcond=None)[0]).T
    # The mean ranks of two groups differ by AUC - 1/2.
    scale = np.sqrt((x @ x) * (y @ y)) if is_numeric else x @ x / 2
    return float(np.clip(x @ y / max(scale, TOLERANCE), -1, 1))
