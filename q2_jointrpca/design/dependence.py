"""Finding the metadata columns that group samples which are not independent."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from .columns import Column
from .groups import compute_group_means, is_constant_within
from .metadata import SUBJECT_PATTERNS, is_identifier_name, is_time_name, normalize_name

# A column with fewer repeated values is more likely a factor of the study than its unit,
MIN_UNIT_COUNT = 8
# unless it is named like an identifier. No test or resample is possible with fewer than this.
MIN_NAMED_UNIT_COUNT = 5
# "Far more alike than chance": the intraclass correlation, and its P in an F test.
MIN_INTRACLASS_CORRELATION = 0.05
MAX_P_VALUE = 1e-4
# A column that is named like an identifier is preferred if it has this fraction of the strongest
# dependence, since the strongest may be a factor, such as the surface that was sampled in a house.
MIN_IDENTIFIER_STRENGTH_RATIO = 0.5
# The similarity must remain after adjusting for this many coarser columns,
MAX_COARSER_COLUMNS = 3
# and for numbers after adjusting for a polynomial trend of this degree.
TREND_DEGREE = 3


def find_named_subject_column(columns: Mapping[str, Column]) -> str | None:
    """Return the first column that is named like a subject ID and has a repeated value."""
    for pattern, min_count in SUBJECT_PATTERNS:
        for name in sorted(name for name in columns if pattern.fullmatch(normalize_name(name))):
            labels = get_unit_labels(columns[name])
            if min_count <= labels.nunique() < labels.count():
                return name
    return None


def get_unit_labels(column: Column) -> pd.Series:
    """Return the labels of `column` as units, where 'none' means that there is no unit."""
    labels = column.labels
    return labels.mask(labels.isin(["none", "None", "NONE"]))


def factorize_units(column: Column) -> np.ndarray:
    """Return a unit code per sample. A sample without a label is a unit of its own."""
    codes = pd.factorize(get_unit_labels(column))[0]
    return pd.factorize(np.where(codes < 0, -1 - np.arange(len(codes)), codes))[0]


def is_unit_candidate(column: Column) -> bool:
    """Return whether `column` has many repeated values that are neither times nor measurements."""
    if column.type == "date" or (is_time_name(column.name) and not is_identifier_name(column.name)):
        return False
    if column.type == "numeric" and (column.values.dropna() % 1).any():
        return False
    min_count = MIN_NAMED_UNIT_COUNT if is_identifier_name(column.name) else MIN_UNIT_COUNT
    return bool((get_unit_labels(column).value_counts() > 1).sum() >= min_count)


@dataclass(frozen=True, eq=False, kw_only=True)
class DependenceSearch:
    """Compares groupings of the samples by how alike the profiles within a group are."""

    columns: Mapping[str, Column]
    # Returns samples x dimensions. It is called only if some column is a candidate.
    compute_profiles: Callable[[], np.ndarray]

    @cached_property
    def codes(self) -> dict[str, np.ndarray]:
        return {name: pd.factorize(column.labels)[0] for name, column in self.columns.items()}

    @cached_property
    def _profiles(self) -> np.ndarray:
        return self.compute_profiles()

    def find_unit_column(self, candidates: Collection[str]) -> str | None:
        """Return the member of `candidates` with the strongest dependence, if any has one."""
        sample_codes = np.arange(len(next(iter(self.codes.values()), ())))
        correlations = {name: self.measure_dependence(name, sample_codes) for name in candidates}
        strengths = {
            name: round(correlation * np.mean(self.codes[name] >= 0), 2)
            for name, correlation in sorted(correlations.items())
            if correlation
        }
        min_strength = MIN_IDENTIFIER_STRENGTH_RATIO * max(strengths.values(), default=0)
        return max(
            strengths,
            key=lambda name: (
                is_identifier_name(name) and strengths[name] >= min_strength,
                strengths[name],
                not self.columns[name].is_quantity,
            ),
            default=None,
        )

    def measure_dependence(self, name: str, unit_codes: np.ndarray) -> float:
        """Return the intraclass correlation of units within the groups of `name`.

        It is 0 unless it passes MIN_INTRACLASS_CORRELATION and MAX_P_VALUE.
        """
        rows = np.flatnonzero(get_unit_labels(self.columns[name]).notna())
        units = pd.factorize(unit_codes[rows])[0]
        profiles = compute_group_means(self._profiles[rows], units)
        rows = rows[np.unique(units, return_index=True)[1]]
        groups = pd.factorize(self.codes[name][rows])[0]
        sizes = np.bincount(groups)
        within_df = len(rows) - len(sizes)
        if within_df < MIN_NAMED_UNIT_COUNT:
            return 0.0
        means = compute_group_means(profiles, groups)
        within = ((profiles - means[groups]) ** 2).sum() / within_df
        between, between_df = self._compute_between_variance(name, rows, groups, means)
        mean_size = (len(rows) - sizes @ sizes / len(rows)) / (len(sizes) - 1)
        correlation = (between - within) / max(between + (mean_size - 1) * within, 1e-300)
        if correlation < MIN_INTRACLASS_CORRELATION:
            return 0.0
        centered = profiles - profiles.mean(axis=0)
        is_wide = len(centered) < centered.shape[1]
        gram = centered @ centered.T if is_wide else centered.T @ centered
        dimension = compute_effective_dimension(gram)
        ratio = between / max(within, 1e-300)
        p_value = fdtrc(between_df * dimension, within_df * dimension, ratio)
        return float(correlation) if p_value < MAX_P_VALUE else 0.0

    def _compute_between_variance(
        self, name: str, rows: np.ndarray, groups: np.ndarray, means: np.ndarray
    ) -> tuple[float, int]:
        """Return the mean square between groups beyond coarser columns, and its df."""
        weights = np.sqrt(np.bincount(groups))[:, None]
        first_rows = rows[np.unique(groups, return_index=True)[1]]
        max_width = len(means) // 2

        def compute_mean_square(predictors: np.ndarray) -> tuple[float, int]:
            coefficients, _, rank, _ = np.linalg.lstsq(weights * predictors, weights * means, None)
            residuals = weights * (means - predictors @ coefficients)
            return float((residuals**2).sum() / (len(means) - rank)), int(len(means) - rank)

        predictors = np.ones((len(means), 1))
        if self.columns[name].is_quantity:
            ranks = self.columns[name].values.iloc[first_rows].rank(pct=True).to_numpy()
            predictors = np.vander(ranks, TREND_DEGREE + 1)
        coarser = []
        for codes in self.codes.values():
            levels, level_codes = np.unique(codes[first_rows], return_inverse=True)
            if 1 < len(levels) <= max_width and is_constant_within(codes[rows], groups):
                coarser.append(np.eye(len(levels))[level_codes, 1:])
        coarser.sort(
            key=lambda indicators: compute_mean_square(np.hstack((predictors, indicators)))[0]
        )
        for indicators in coarser[:MAX_COARSER_COLUMNS]:
            if predictors.shape[1] + indicators.shape[1] <= max_width:
                predictors = np.hstack((predictors, indicators))
        return compute_mean_square(predictors)


def compute_effective_dimension(covariance: np.ndarray) -> float:
    """Return how many equal, independent dimensions are equivalent to `covariance` (Box)."""
    return max(float(covariance.trace() ** 2 / max((covariance**2).sum(), 1e-100)), 1.0)
