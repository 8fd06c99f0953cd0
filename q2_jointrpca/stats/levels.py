"""Building the permutation test for one level of a study: samples, subjects or within subjects."""

from dataclasses import dataclass

import numpy as np

from ..design.groups import (
    center_within_groups,
    compute_group_means,
    compute_time_quantiles,
    factorize_labels,
)
from .permutation_tests import (
    TOLERANCE,
    WITHIN,
    DesignArrays,
    FreedmanLaneTest,
    PartialRegression,
    SignFlipTest,
)

# With fewer, no permutation of the units is rare enough to be significant.
MIN_UNIT_COUNT = 5
# A column with a group for nearly every unit is an ID.
MAX_GROUPS_PER_UNIT = 0.75
# Ten signs can give a P of 0.002. Fewer subjects are split into time blocks.
TARGET_BLOCK_COUNT = 10
MAX_BLOCKS_PER_SUBJECT = 12

TOO_FEW_UNITS = "too few values or subjects, or too many groups"
CONFOUNDED = "it cannot be told from the covariates, or from which omics a sample has"


class UntestableError(ValueError):
    """The data allow no test. The message is the reason, as a clause for a report."""


class ConfoundedError(UntestableError):
    """The predictors are a linear function of the nuisance columns."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Comparison:
    """Responses and predictors, each with one row per sample and no missing values."""

    responses: np.ndarray
    predictors: np.ndarray  # numbers, or an indicator column per group
    rank_responses: bool
    rank_predictors: bool


def build_level_test(
    comparison: Comparison, design: DesignArrays, level: str
) -> FreedmanLaneTest | SignFlipTest:
    """Build the test of `comparison` at `level`. Raise UntestableError if there is none."""
    if level != WITHIN:
        return _build_freedman_lane_test(comparison, design)
    predictors = _rank_columns(comparison.predictors, comparison.rank_predictors)
    blocks = design.units
    if design.splits_subjects:
        blocks = split_into_time_blocks(predictors, blocks, design.times)
    # A block in which the predictors are constant has no information on their effect,
    is_informative = _flag_varying_groups(predictors, blocks)[blocks]
    if len(np.unique(blocks[is_informative])) < MIN_UNIT_COUNT:
        raise UntestableError(TOO_FEW_UNITS)
    try:
        return _build_sign_flip_test(comparison, design, predictors, blocks, is_informative)
    except ConfoundedError:
        # unless it identifies a covariate's effect, as untreated subjects do that of the visit.
        all_rows = np.ones_like(is_informative)
        return _build_sign_flip_test(comparison, design, predictors, blocks, all_rows)


def split_into_time_blocks(
    predictors: np.ndarray, subjects: np.ndarray, times: np.ndarray
) -> np.ndarray:
    """Return block codes: `subjects`, split by `times` if `predictors` vary within too few.

    Centring each block removes a drift that carries over from one block to the next.
    """
    quantiles = compute_time_quantiles(times, subjects)
    best_blocks = subjects
    best_count = _flag_varying_groups(predictors, subjects).sum()
    for split_count in range(2, MAX_BLOCKS_PER_SUBJECT + 1):
        if not 0 < best_count < TARGET_BLOCK_COUNT:
            break
        blocks = factorize_labels(subjects * split_count + (quantiles * split_count).astype(int))
        if (count := _flag_varying_groups(predictors, blocks).sum()) > best_count:
            best_blocks = blocks
            best_count = count
    return best_blocks


def factorize_patterns(measured: np.ndarray) -> np.ndarray:
    """Return a code per set of `measured` omics. Sets with under MIN_UNIT_COUNT rows share one."""
    codes = factorize_labels(measured)
    return factorize_labels(np.where(np.bincount(codes)[codes] < MIN_UNIT_COUNT, -1, codes))


def _build_freedman_lane_test(comparison: Comparison, design: DesignArrays) -> FreedmanLaneTest:
    """Build the test of the unit means of `comparison`."""
    units = design.units
    predictors = compute_group_means(comparison.predictors, units)
    predictors = _rank_columns(predictors, comparison.rank_predictors)
    if len(predictors) < MIN_UNIT_COUNT or not np.ptp(predictors, axis=0).any():
        raise UntestableError(TOO_FEW_UNITS)
    responses = compute_group_means(comparison.responses, units)
    responses = _rank_columns(responses, comparison.rank_responses)
    strata = factorize_patterns(compute_group_means(design.measured, units) > 0)
    nuisance = _encode_nuisance(compute_group_means(design.covariates, units), strata, comparison)
    regression = PartialRegression(responses, predictors, nuisance)
    if not regression.predictor_count:
        raise ConfoundedError(CONFOUNDED)
    max_group_count = MAX_GROUPS_PER_UNIT * len(responses)
    if regression.predictor_count + 1 > max_group_count or regression.residual_df < 2:
        raise UntestableError(TOO_FEW_UNITS)
    return FreedmanLaneTest(regression, strata, design.random_seed)


def _build_sign_flip_test(
    comparison: Comparison,
    design: DesignArrays,
    predictors: np.ndarray,
    blocks: np.ndarray,
    rows: np.ndarray,
) -> SignFlipTest:
    """Build the test within `blocks`, on the samples of the mask `rows`."""
    blocks = factorize_labels(blocks[rows])
    responses = _rank_columns(comparison.responses, comparison.rank_responses)
    strata = factorize_patterns(design.measured[rows])
    nuisance = _encode_nuisance(design.covariates[rows], strata, comparison)
    regression = PartialRegression(
        center_within_groups(responses[rows], blocks),
        center_within_groups(predictors[rows], blocks),
        center_within_groups(nuisance, blocks),
    )
    if not regression.predictor_count:
        raise ConfoundedError(CONFOUNDED)
    test = SignFlipTest(regression, blocks, design.random_seed)
    if regression.predictor_count > 3 * test.residual_df:
        raise UntestableError(TOO_FEW_UNITS)
    return test


def _encode_nuisance(
    covariates: np.ndarray, strata: np.ndarray, comparison: Comparison
) -> np.ndarray:
    # A ranked column is linear in the ranks of a covariate, and only roughly in its values.
    ranks = _rank_columns(covariates, comparison.rank_responses or comparison.rank_predictors)
    return np.hstack((np.eye(strata.max() + 1)[strata], covariates, ranks))


def _rank_columns(columns: np.ndarray, is_enabled: bool) -> np.ndarray:
    """Return the midranks of each of `columns` if `is_enabled`, and else `columns`."""
    if not is_enabled:
        return columns
    ranks = np.empty(columns.shape)
    for index, column in enumerate(columns.T):
        ordered = np.sort(column)
        ranks[:, index] = ordered.searchsorted(column) + ordered.searchsorted(column, "right") + 1
    return ranks / 2


def _flag_varying_groups(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return np.bincount(groups, abs(center_within_groups(columns, groups)).sum(axis=1)) > TOLERANCE
