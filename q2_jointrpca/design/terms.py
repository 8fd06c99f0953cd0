"""Metadata columns, time and sequencing depth, encoded as columns of a design matrix."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.interpolate import CubicSpline

from .._utils.formatting import format_truncated_list
from .._utils.limits import COVARIATE_COLUMNS
from .columns import Column, ExpectedType, format_date
from .metadata import format_labels
from .study_design import StudyDesign

# Enough for a rise, a fall and a plateau. Each further knot is a column of every regression.
TIME_KNOTS = 5
# A new level's effect is the mean of its samples. With fewer, that would absorb their signal.
MIN_NEW_LEVEL_SIZE = 10
COLUMN_LIMIT_HINT = (
    "Merge rare levels; for subjects, use subject_column with ordinate='within-subjects'."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Term:
    """One covariate. Its columns are centred and scaled as they were in training."""

    name: str  # a metadata column; for kind 'depth', an omic
    kind: str  # 'numeric', 'categorical', 'cohort', 'time' or 'depth'
    levels: tuple[str, ...] = ()  # the first is the reference
    knots: tuple[float, ...] = ()
    centres: tuple[float, ...] = ()
    scales: tuple[float, ...] = ()
    has_dates: bool = False  # its values are then days

    @property
    def expected_type(self) -> ExpectedType:
        """The type as which the column must be parsed for new samples."""
        if self.levels:
            return "categorical"
        return "quantity" if self.has_dates else "numeric"

    @property
    def label(self) -> str:
        return f"log depth of {self.name}" if self.kind == "depth" else self.name

    @property
    def column_labels(self) -> list[str]:
        if self.levels:
            return [f"{self.name}: {level} vs {self.levels[0]}" for level in self.levels[1:]]
        if self.kind == "time":
            first, *others = (format_date(k) if self.has_dates else f"{k:g}" for k in self.knots)
            return [f"{self.name}: {knot} vs {first}" for knot in others]
        return [self.label]

    def encode_unscaled(self, values: pd.Series) -> np.ndarray:
        """Return samples x columns for `values`, before centring and scaling."""
        if self.levels:
            labels = format_labels(values)
            indicators = labels.to_numpy()[:, None] == np.array(self.levels[1:])
            return np.where(labels.isin(self.levels).to_numpy()[:, None], indicators, np.nan)
        numbers = values.to_numpy(dtype=float)
        if self.kind == "depth":
            return np.log(np.where(numbers > 0, numbers, np.nan))[:, None]
        if self.kind == "numeric":
            return numbers[:, None]
        # A natural spline through the knots; beyond them, the trend is constant.
        spline = CubicSpline(self.knots, np.eye(len(self.knots))[:, 1:], bc_type="natural")
        return spline(np.clip(numbers, self.knots[0], self.knots[-1]))

    def encode(self, values: pd.Series) -> np.ndarray:
        """Return samples x columns for `values`. A new level or a missing depth gets the mean."""
        return np.nan_to_num((self.encode_unscaled(values) - self.centres) / self.scales)

    def find_new_levels(self, values: pd.Series) -> pd.Series:
        """Return the level of each of `values` if no training sample had it, and else NaN."""
        labels = format_labels(values)
        unknown_levels = labels.where(~labels.isin(self.levels))
        for level, count in unknown_levels.value_counts().items():
            if count < MIN_NEW_LEVEL_SIZE:
                raise ValueError(
                    f"Covariate {self.name!r} has the level {level!r}, which no training sample "
                    f"has ({format_truncated_list(self.levels, 8)}), so its effect is unknown. "
                    f"Check its spelling. A new level needs {MIN_NEW_LEVEL_SIZE} samples; this "
                    f"one has {count}."
                )
        return unknown_levels


def learn_terms(design: StudyDesign, names: Sequence[str]) -> list[Term]:
    """Learn the encoding of the columns `names` from the samples of `design`."""
    terms = [_learn_term(design, design.columns[name]) for name in names]
    COVARIATE_COLUMNS.check(sum(len(t.scales) for t in terms), "The covariates", COLUMN_LIMIT_HINT)
    return terms


def encode_covariates(design: StudyDesign, names: Sequence[str]) -> np.ndarray:
    """Return samples x design columns for the columns `names`, centred and scaled."""
    blocks = [term.encode(design.columns[term.name].values) for term in learn_terms(design, names)]
    return np.hstack([np.zeros((len(design.sample_ids), 0)), *blocks])


def learn_depth_term(omic: str, depths: pd.Series) -> Term:
    return _learn_scaling(Term(name=omic, kind="depth"), depths)


def learn_time_term(name: str, values: pd.Series, n_knots: int = TIME_KNOTS) -> Term:
    """Learn a natural spline with up to `n_knots` knots. `values` needs two distinct times."""
    times = np.unique(values.to_numpy(dtype=float))
    knots = np.quantile(times, np.linspace(0, 1, min(n_knots, len(times))))
    return _learn_scaling(Term(name=name, kind="time", knots=tuple(knots)), values)


def _learn_term(design: StudyDesign, column: Column) -> Term:
    name, values = column.name, column.values
    if values.nunique() < 2:
        raise ValueError(
            f"Column {name!r} is {column.labels.iloc[0]!r} for every training sample, so there is "
            "nothing to adjust for. Leave it out."
        )
    if name == design.options.time_column:
        return replace(learn_time_term(name, values), has_dates=column.has_dates)
    if column.is_quantity:
        return _learn_scaling(Term(name=name, kind="numeric", has_dates=column.has_dates), values)
    levels = tuple(column.list_levels())
    COVARIATE_COLUMNS.check(len(levels) - 1, f"Covariate {name!r}", COLUMN_LIMIT_HINT)
    kind = "cohort" if name == design.cohort_column else "categorical"
    return _learn_scaling(Term(name=name, kind=kind, levels=levels), values)


def _learn_scaling(term: Term, values: pd.Series) -> Term:
    columns = term.encode_unscaled(values)
    return replace(term, centres=tuple(np.nanmean(columns, 0)), scales=tuple(np.nanstd(columns, 0)))
