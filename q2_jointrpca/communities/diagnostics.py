"""Diagnostics of a Vintage Sparse PCA: the supported rank, and localisation."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.model_warnings import ModelWarning
from ..solvers.normalized_svd import Scaling, compute_truncated_svd, shuffle_within_rows
from ..solvers.varimax import compute_ipr
from .settings import VSPSettings

# The rank test's run time grows with this, and a report of more factors is hard to read.
MAX_AUTO_FACTORS = 30
# A large table's permuted spectra hardly differ, and each costs an SVD.
PERMUTATION_COUNT_RANGE = (3, 19)
PERMUTED_ENTRY_BUDGET = 200_000
# A margin for the variance that so few permutations do not show.
MIN_NULL_RATIO = 1.05
# An extra margin per unit of the features' IPR. Where one feature is by chance a large
# proportion of a sample, all others are smaller, and permutation removes that dependence.
CLOSURE_MARGIN = 0.3
# An axis that exceeds its threshold by this ratio counts even after an axis that failed.
STRONG_AXIS_RATIO = 1.25
# A vector with a higher IPR is concentrated on one sample.
ONE_SAMPLE_IPR = 0.5
# Localisation changes with the logarithm of tau.
TAU_FACTORS = (0.01, 0.1, 1.0, 10.0, 100.0)
# Sufficient for a comparison with a margin of 5%, and for a chart.
SVD_TOLERANCE = 0.01


def compute_spectrum(values: sparse.csr_array, settings: VSPSettings, rank: int) -> pd.DataFrame:
    """Compare the first `rank` singular values with those of tables with permuted features.

    Permutation preserves each feature's distribution, however overdispersed.
    """
    scaling = settings.compute_scaling(values)
    u, observed, v = compute_truncated_svd(values, scaling, rank, SVD_TOLERANCE)
    is_nonnegative = values.data.min() >= 0
    # Without centring, the first axis of abundances is their mean, which is not tested.
    start = 1 if is_nonnegative and not settings.center else 0
    null = np.full(rank, np.nan)
    if start < rank:
        center = bool(is_nonnegative or settings.center)
        null[start:] = _compute_null_spectrum(values, scaling, settings, rank - start, center)
    thresholds = (MIN_NULL_RATIO + CLOSURE_MARGIN * compute_ipr(u)) * null
    is_above = observed > thresholds
    # The axis of a single outlier is in the permuted tables too, and must not end the count.
    is_skipped = np.isnan(null) | (compute_ipr(v) > ONE_SAMPLE_IPR)
    is_strong = (observed > STRONG_AXIS_RATIO * thresholds) & (compute_ipr(v) < ONE_SAMPLE_IPR / 2)
    is_above &= np.logical_and.accumulate(is_above | is_skipped) | is_strong
    is_above = np.logical_or.accumulate(is_above[::-1])[::-1]
    if is_nonnegative and settings.center and is_above.sum() == 1:
        # Centring only subtracts, so it leaves one axis where samples are multiples of the mean.
        uncentred = replace(settings, center=False, recenter=False)
        is_above &= compute_spectrum(values, uncentred, 2)["above"].any()
    axes = np.arange(1, rank + 1)
    return pd.DataFrame(
        {"axis": axes, "singular_value": observed, "permuted": null, "above": is_above}
    )


def check_rank(
    spectrum: pd.DataFrame | None, settings: VSPSettings, rank: int
) -> list[ModelWarning]:
    """Return a warning if `spectrum` does not support exactly `rank` factors."""
    if spectrum is None:
        return []
    supported = int(spectrum["above"].sum())
    if not supported:
        return [ModelWarning(code="no-community")]
    if supported < rank:
        return [ModelWarning(code="rank-too-high", values={"rank": rank, "supported": supported})]
    if supported > rank:
        values = {"rank": rank, "supported": supported, "or_more": supported == len(spectrum)}
        return [ModelWarning(code="rank-too-low", values=values)]
    if settings.n_components == "auto" and rank == MAX_AUTO_FACTORS:
        return [ModelWarning(code="rank-at-limit", values={"rank": rank})]
    return []


def compute_localization(
    values: sparse.csr_array, settings: VSPSettings, rank: int
) -> pd.DataFrame:
    """Return the IPR of each singular vector, with both taus multiplied by each of TAU_FACTORS."""
    model_scaling = settings.compute_scaling(values)
    rows = []
    for factor in TAU_FACTORS:
        tau_row = factor * (model_scaling.tau_row or 0)
        tau_col = factor * (model_scaling.tau_col or 0)
        scaling = replace(settings, tau_row=tau_row, tau_col=tau_col).compute_scaling(values)
        u, _, v = compute_truncated_svd(values, scaling, rank, SVD_TOLERANCE)
        for side, vectors in (("features", u), ("samples", v)):
            rows += [
                (factor, side, axis, value) for axis, value in enumerate(compute_ipr(vectors), 1)
            ]
    return pd.DataFrame(rows, columns=["tau_factor", "side", "axis", "ipr"])


def _compute_null_spectrum(
    values: sparse.csr_array, scaling: Scaling, settings: VSPSettings, rank: int, center: bool
) -> np.ndarray:
    """Return the maximum of each of `rank` singular values over permutations of `values`.

    Each sample is rescaled to its observed noise level, so that shallow samples form no factor.
    """
    rng = np.random.default_rng(settings.random_seed)
    noise = scaling.compute_residual_norms(values)
    spectra = []
    for _ in range(np.clip(PERMUTED_ENTRY_BUDGET // values.nnz, *PERMUTATION_COUNT_RANGE)):
        permuted = shuffle_within_rows(values, rng)
        null_scaling = settings.compute_scaling(permuted)
        null_noise = null_scaling.compute_residual_norms(permuted)
        ratios = np.divide(null_noise, noise, out=np.ones(len(noise)), where=null_noise * noise > 0)
        column_scales = null_scaling.compute_column_scales(permuted) * ratios
        if center:
            null_scaling = replace(null_scaling, row_means=permuted.mean(axis=1))
        spectra.append(
            compute_truncated_svd(permuted, null_scaling, rank, SVD_TOLERANCE, column_scales)[1]
        )
    return np.max(spectra, axis=0)
