"""Tests of per-sample responses against predictors, allowing for the study's design and depth."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..design.columns import is_quantity
from ..design.study_design import StudyDesign
from .levels import (
    MAX_GROUPS_PER_UNIT,
    TOO_FEW_UNITS,
    Comparison,
    ConfoundedError,
    UntestableError,
    build_level_test,
)
from .multiple_testing import add_q_values
from .permutation_tests import DesignArrays, PValues

# A depth with a higher P against the predictors cannot be mistaken for them.
MAX_DEPTH_P_VALUE = 0.05
# A regression on depth leaves part of its effect, since shallow samples also differ in biology. So
# an association's R^2 must be at least this fraction of that of the predictors with depth.
MIN_R_SQUARED_RATIO = 0.1
MIN_R_SQUARED_RATIO_WITH_RICHNESS = 0.25  # where undetected features shift a sample's scores
# The method of a P that is set to 1, because depth could explain the association.
DEPTH_RULE = "depth rule"

# Run time grows with the square of the group count, and no page could show more.
MAX_GROUP_COUNT = 200
# In a group with fewer units, the distances from its median are dependent.
MIN_DISPERSION_UNIT_COUNT = 5

_RESULT = ["r_squared", "p", "p_ignoring_depth"]
_PROVENANCE = ["p_method", "p_permutation"]
AXIS_COLUMNS = ["column", "axis", "test", "unit", "n", "groups", *_RESULT, *_PROVENANCE]
PERMANOVA_COLUMNS = [
    *("column", "unit", "n", "groups", "pseudo_f", *_RESULT, "dispersion_p"),
    *("test", *_PROVENANCE, "dispersion_p_method"),
]


@dataclass(frozen=True, eq=False, kw_only=True)
class Association:
    """A test at one level. Each array has a value per response, and a last one for all of them."""

    level: str
    test_kind: str  # 'studentised' or 'sign-flip'
    n: int
    predictor_count: int
    r_squared: np.ndarray  # partial: of the variance that the covariates leave
    pseudo_f: np.ndarray
    p: np.ndarray
    p_method: np.ndarray
    p_permutation: np.ndarray
    p_ignoring_depth: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class MetadataTests:
    """Tests of metadata columns against the axes of an ordination.

    With subjects, a column may have two rows: one between them, and one within.

    In both frames, ``test`` names the statistic and ``p_method`` says how ``p`` was computed: by
    permutation, or by an approximation beyond the permutations' resolution. ``p_permutation`` is
    never approximated, so it is at least 1 / (permutations + 1), or NaN if none was drawn.

    Attributes
    ----------
    axes : DataFrame
        A rank test of each column against each axis; ``q`` corrects for all of them.
    permanova : DataFrame
        Each column of groups against all axes. ``pseudo_f`` and ``r_squared`` are PERMANOVA's, but
        ``p`` allows for unequal spreads, which ``dispersion_p`` compares.
    why_untested : dict
        For each column that has no test, the reason.
    subject_column : str or None
        The column whose samples were taken as repeats of one subject.
    notes : tuple of str
        Warnings, such as a confounder of a significant column.
    """

    axes: pd.DataFrame
    permanova: pd.DataFrame
    why_untested: dict[str, str]
    subject_column: str | None = None
    notes: tuple[str, ...] = ()

    @property
    def untested(self) -> list[str]:
        """The columns that have no test."""
        return list(self.why_untested)


def compute_associations(comparison: Comparison, design: DesignArrays) -> list[Association]:
    """Test `comparison` at each testable level of `design`. Raise UntestableError if none is."""
    results = []
    failure = UntestableError(TOO_FEW_UNITS)
    for level in design.levels:
        try:
            results.append(_compute_association(comparison, design, level))
        except UntestableError as error:
            if isinstance(error, ConfoundedError):  # the more specific reason
                failure = error
    if not results:
        raise failure
    return results


def compare_with_metadata(
    scores: pd.DataFrame, design: StudyDesign, names: Iterable[str], arrays: DesignArrays
) -> MetadataTests:
    """Test the columns `names` of `design` against `scores`, whose rows are its samples."""
    axis_rows = []
    permanova_rows = []
    why_untested = {}
    for name in names:
        column = design.columns[name]
        if column.error is not None:
            why_untested[name] = column.error
            continue
        column_arrays = arrays.select_units(design, name)
        try:
            axis_rows += compute_rank_tests(scores, column.values, column_arrays)
        except UntestableError as error:
            why_untested[name] = str(error)
            continue
        if not is_quantity(column.values):
            with suppress(UntestableError):
                permanova_rows += _compute_permanova(scores, column.values, column_arrays)
    return MetadataTests(
        axes=add_q_values(pd.DataFrame(axis_rows, columns=AXIS_COLUMNS)),
        permanova=add_q_values(pd.DataFrame(permanova_rows, columns=PERMANOVA_COLUMNS)),
        why_untested=why_untested,
    )


def compute_rank_tests(
    responses: pd.DataFrame, column: pd.Series, design: DesignArrays
) -> list[dict]:
    """Return a row per response and level: a rank test against `column`, on complete samples.

    Raise UntestableError if no level of `design` can be tested.
    """
    is_complete = _flag_complete_samples(responses, column)
    values = column[is_complete]
    is_numeric = is_quantity(values)
    group_count = values.nunique()
    max_group_count = min(MAX_GROUP_COUNT, MAX_GROUPS_PER_UNIT * len(values))
    if group_count < 2 or (not is_numeric and group_count > max_group_count):
        raise UntestableError(TOO_FEW_UNITS)
    comparison = Comparison(
        responses=responses.to_numpy()[is_complete],
        predictors=_encode_predictors(values),
        rank_responses=True,
        rank_predictors=is_numeric,
    )
    test_name = "rank regression" if is_numeric else "rank ANOVA"
    return [
        {"axis": axis, **_build_row(str(column.name), test_name, association, index)}
        for association in compute_associations(comparison, design.take(is_complete))
        for index, axis in enumerate(responses.columns)
    ]


def _compute_association(comparison: Comparison, design: DesignArrays, level: str) -> Association:
    test = build_level_test(comparison, design, level)
    predictor_count = test.regression.predictor_count
    r_squared = test.regression.compute_r_squared()
    unadjusted = test.run()
    adjusted = _adjust_for_depth(comparison, design, level, r_squared) or unadjusted
    return Association(
        level=level,
        test_kind=test.name,
        n=len(test.regression.responses),
        predictor_count=predictor_count,
        r_squared=r_squared,
        pseudo_f=r_squared / np.maximum(1 - r_squared, 1e-12) * test.residual_df / predictor_count,
        # Both tests must reject, since adjusting for depth could itself induce an association.
        p=np.maximum(unadjusted.values, adjusted.values),
        p_method=np.where(
            adjusted.values > unadjusted.values, adjusted.methods, unadjusted.methods
        ),
        p_permutation=np.maximum(unadjusted.permutation, adjusted.permutation),
        p_ignoring_depth=unadjusted.values,
    )


def _adjust_for_depth(
    comparison: Comparison, design: DesignArrays, level: str, r_squared: np.ndarray
) -> PValues | None:
    """Retest with the depths that are associated with the predictors; return None if none is."""
    depths = _impute_means(design.depths)
    if not depths.any():
        return None
    depth_comparison = replace(comparison, responses=depths, rank_responses=True)
    try:
        depth_test = build_level_test(depth_comparison, design, level)
    except UntestableError:
        return None
    is_confounder = depth_test.run(approximate=True).values[:-1] < MAX_DEPTH_P_VALUE
    if not is_confounder.any():
        return None
    covariates = [design.covariates, depths[:, is_confounder]]
    min_ratio = MIN_R_SQUARED_RATIO
    if design.richness is not None:
        covariates.append(_impute_means(design.richness)[:, is_confounder])
        min_ratio = MIN_R_SQUARED_RATIO_WITH_RICHNESS
    adjusted_design = replace(design, covariates=np.hstack(covariates))
    try:
        p_values = build_level_test(comparison, adjusted_design, level).run()
    except UntestableError:
        ones = np.ones(len(r_squared))
        return PValues(values=ones, methods=np.full(len(ones), DEPTH_RULE), permutation=ones)
    depth_r_squared = depth_test.regression.compute_r_squared()[:-1][is_confounder].max()
    exceeds_depth = r_squared[:-1] > min_ratio * depth_r_squared
    is_tested = np.append(exceeds_depth, exceeds_depth.any())
    return PValues(
        values=np.where(is_tested, p_values.values, 1),
        methods=np.where(is_tested, p_values.methods, DEPTH_RULE),
        permutation=np.where(is_tested, p_values.permutation, 1),
    )


def _compute_permanova(scores: pd.DataFrame, column: pd.Series, design: DesignArrays) -> list[dict]:
    """Return a row per level with PERMANOVA and PERMDISP of `scores` by the groups of `column`."""
    is_complete = _flag_complete_samples(scores, column)
    values = column[is_complete]
    design = design.take(is_complete)
    # Distances between scores are Euclidean, so the sums of squares need no distance matrix.
    comparison = Comparison(
        responses=scores.to_numpy()[is_complete],
        predictors=_encode_predictors(values),
        rank_responses=False,
        rank_predictors=False,
    )
    groups = pd.factorize(values)[0]
    unit_counts = pd.Series(design.units).groupby(groups).nunique().to_numpy()
    distances = _compute_distances_to_medians(comparison.responses, groups, unit_counts[groups])
    has_dispersion = (unit_counts >= MIN_DISPERSION_UNIT_COUNT).sum() > 1
    locations = compute_associations(comparison, design)
    dispersions = compute_associations(replace(comparison, responses=distances), design)
    return [
        {
            **_build_row(str(column.name), "multivariate ANOVA", location, -1),
            "dispersion_p": dispersion.p[-1] if has_dispersion else np.nan,
            "dispersion_p_method": str(dispersion.p_method[-1]) if has_dispersion else "",
        }
        for location, dispersion in zip(locations, dispersions, strict=True)
    ]


def _compute_distances_to_medians(
    scores: np.ndarray, groups: np.ndarray, unit_counts: np.ndarray
) -> np.ndarray:
    """Return PERMDISP's response, with Bessel's correction for the `unit_counts` of `groups`."""
    medians = pd.DataFrame(scores).groupby(groups).transform("median").to_numpy()
    distances = np.linalg.norm(scores - medians, axis=1)
    has_replicates = unit_counts > 1
    distances *= np.sqrt(unit_counts / np.where(has_replicates, unit_counts - 1, 1))
    mean_distance = distances[has_replicates].mean() if has_replicates.any() else 0
    return np.where(has_replicates, distances, mean_distance)[:, None]


def _flag_complete_samples(responses: pd.DataFrame, column: pd.Series) -> np.ndarray:
    return column.notna().to_numpy() & responses.notna().to_numpy().all(axis=1)


def _encode_predictors(values: pd.Series) -> np.ndarray:
    """Return numeric `values` as one column, and groups as an indicator column each."""
    if is_quantity(values):
        return values.to_numpy(dtype=float)[:, None]
    codes, levels = pd.factorize(values)
    return np.eye(len(levels))[codes]


def _impute_means(columns: np.ndarray) -> np.ndarray:
    is_missing = np.isnan(columns)
    means = np.nansum(columns, axis=0) / np.maximum((~is_missing).sum(axis=0), 1)
    return np.where(is_missing, means, columns)


def _build_row(
    column_name: str, test_name: str, association: Association, response_index: int
) -> dict:
    return {
        "column": column_name,
        "test": f"{association.test_kind} {test_name}",
        "unit": association.level,
        "n": association.n,
        "groups": association.predictor_count + 1,
        **{
            name: getattr(association, name)[response_index].item()
            for name in (*_RESULT, *_PROVENANCE, "pseudo_f")
        },
    }
