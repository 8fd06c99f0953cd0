"""Responses over time: tests of time, group and their interaction, and curves with bands."""

from dataclasses import replace

import numpy as np
from scipy.special import stdtrit

from ..design.groups import factorize_labels
from .association import Association, compute_associations
from .jackknife import choose_main_level
from .levels import Comparison, UntestableError
from .permutation_tests import DesignArrays

TIME = "time"
GROUP = "group"
INTERACTION = "group by time"
# A band from fewer units is itself too uncertain to draw.
MIN_BAND_UNIT_COUNT = 4


def compute_longitudinal_tests(
    responses: np.ndarray,
    groups: np.ndarray,
    nuisance_spline: np.ndarray,
    tested_spline: np.ndarray,
    design: DesignArrays,
) -> tuple[dict[str, Association], dict[str, str]]:
    """Return the association of each testable term, and for each other term the reason.

    `groups` has an indicator column for each group but the first. Both splines are bases of time:
    `nuisance_spline` is adjusted for, and `tested_spline`, which has fewer knots, is tested.
    """
    centered = groups - groups.mean(axis=0)  # so that the products vary within every subject
    products = (centered[:, :, None] * tested_spline[:, None]).reshape(len(groups), -1)
    terms = {TIME: (tested_spline, groups)}
    if groups.size:
        terms[GROUP] = groups, nuisance_spline
        terms[INTERACTION] = products, np.hstack((groups, nuisance_spline, tested_spline))
    results = {}
    why_untested = {}
    for term, (predictors, nuisance) in terms.items():
        term_design = replace(
            design,
            covariates=np.hstack((design.covariates, nuisance)),
            subject_levels=(choose_main_level(groups if term == GROUP else tested_spline, design),),
            # Each subject has its own trajectory, so only whole subjects replicate a group's.
            splits_subjects=term != INTERACTION,
        )
        comparison = Comparison(
            responses=responses, predictors=predictors, rank_responses=False, rank_predictors=False
        )
        try:
            results[term] = compute_associations(comparison, term_design)[0]
        except UntestableError as error:
            why_untested[term] = str(error)
    return results, why_untested


def fit_curve_with_band(
    responses: np.ndarray, basis: np.ndarray, grid_basis: np.ndarray, units: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Regress `responses` on `basis`. Return the fit at `grid_basis` and its 95% half-width.

    The half-width is from a leave-one-out jackknife over `units`, in closed form.
    """
    units = factorize_labels(units)
    unit_count = units.max() + 1
    x = np.column_stack((np.ones(len(basis)), basis))
    grid = np.column_stack((np.ones(len(grid_basis)), grid_basis))
    grams = np.zeros((unit_count, x.shape[1], x.shape[1]))
    sums = np.zeros((unit_count, x.shape[1]))
    np.add.at(grams, units, x[:, :, None] * x[:, None])
    np.add.at(sums, units, x * responses[:, None])
    fitted = grid @ np.linalg.pinv(grams.sum(axis=0)) @ sums.sum(axis=0)
    if unit_count < MIN_BAND_UNIT_COUNT:
        return fitted, np.full(len(grid), np.nan)
    replicates = np.linalg.pinv(grams.sum(axis=0) - grams) @ (sums.sum(axis=0) - sums)[..., None]
    errors = np.sqrt((unit_count - 1) * (replicates[..., 0] @ grid.T).var(axis=0))
    return fitted, stdtrit(unit_count - 1, 0.975) * errors
