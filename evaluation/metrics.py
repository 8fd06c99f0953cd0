"""Metrics that compare a fit with a known truth."""

import numpy as np
import pandas as pd
from scipy.linalg import orthogonal_procrustes, subspace_angles
from scipy.spatial.distance import cdist
from skbio import DistanceMatrix
from skbio.stats.distance import permanova


def compute_subspace_error(estimate, truth):
    """Return the mean squared sine of the principal angles."""
    estimate = np.asarray(estimate) - np.asarray(estimate).mean(axis=0)
    truth = np.asarray(truth) - np.asarray(truth).mean(axis=0)
    return np.mean(np.sin(subspace_angles(estimate, truth)) ** 2)


def compute_pseudo_f(scores, groups):
    distances = DistanceMatrix(cdist(scores, scores), list(scores.index))
    return permanova(distances, groups[scores.index].tolist(), permutations=0)["test statistic"]


def compute_r_squared(values, scores):
    """Return the R^2 of regressing `values` on all columns of `scores`."""
    values = np.asarray(values, dtype=float)
    scores = np.asarray(scores, dtype=float)
    values = values - values.mean()
    scores = scores - scores.mean(axis=0)
    fitted = scores @ np.linalg.lstsq(scores, values, rcond=None)[0]
    return fitted @ fitted / (values @ values)


def compute_loading_correlation(loadings, planted):
    """Return the mean correlation with the planted loadings after a Procrustes rotation."""
    loadings = loadings[loadings.any(axis=1)]
    truth = pd.concat(v - v.mean() for v in planted.loadings.values()).loc[loadings.index]
    truth = (truth / np.linalg.norm(truth, axis=0)).to_numpy()
    estimate = loadings.to_numpy() @ orthogonal_procrustes(loadings, truth)[0]
    return np.mean([np.corrcoef(a, b)[0, 1] for a, b in zip(estimate.T, truth.T, strict=True)])


def rescale_planted_loadings(model, planted):
    """Centre, shrink and normalise the planted loadings as `model` does its own."""
    loadings = model.loadings.to_numpy()
    slopes = np.vstack([fit.coefficients[:, : model.n_components] for fit in model.omic_fits])
    slopes = slopes * (loadings * slopes).sum(axis=0) / (slopes**2).sum(axis=0)
    weights = np.linalg.norm(loadings, axis=1) / np.maximum(np.linalg.norm(slopes, axis=1), 1e-100)
    truth = pd.concat(planted.loadings.values()).loc[model.feature_ids]
    for _, prevalence in model.prevalence.groupby(model.feature_omics):
        truth.loc[prevalence.index] -= np.average(
            truth.loc[prevalence.index], axis=0, weights=prevalence
        )
    return np.linalg.qr(truth.to_numpy() * weights[:, None])[0]


def compute_interval_coverage(model, truth):
    """Return the share of loading intervals that contain `truth`, rotated onto `model`."""
    table = model.feature_loadings()
    loadings = model.loadings.to_numpy()
    truth = np.asarray(truth) @ orthogonal_procrustes(truth, loadings)[0]
    low, high = (table.filter(regex=f" {bound}$").to_numpy() for bound in ("low", "high"))
    has_interval = ~np.isnan(low)
    is_top = has_interval & ((-abs(loadings)).argsort(axis=0).argsort(axis=0) < 20)
    is_covered = (low <= truth) & (truth <= high)
    return {
        "all": is_covered[has_interval].mean(),
        "top 20": is_covered[is_top].mean(),
        "top 20 that exclude 0": (low * high > 0)[is_top].mean(),
    }


def flag_separated_axes(singular_values):
    """Flag the axes whose singular value differs by 10% or more from both neighbours'."""
    gaps = -np.diff(np.log(singular_values), prepend=np.inf, append=-np.inf)
    return np.minimum(gaps[:-1], gaps[1:]) >= np.log(1.1)
