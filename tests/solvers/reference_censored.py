"""A dense reference implementation of the censored model, with scipy's normal distribution.

It has no lookup tables, tiles, acceleration or change of basis, and each sample's scores and
offsets are solved for together.
"""

import numpy as np
from scipy.stats import norm


def compute_zero_log_probability(x, dropout_rate):
    """Return log P(zero). `x` is the fitted height above the limit, in standard deviations."""
    return np.log(dropout_rate + (1 - dropout_rate) * norm.cdf(-x))


def fit_reference(heights, rank, design, pseudo_moments, iterations):
    """Return the scores, and each table's fitted heights and noise.

    `heights` are samples x features above the limits: 0 for a zero, and NaN for a blank.
    """
    n = len(design)
    n_tables = len(heights)
    p = rank + design.shape[1]
    filled = np.hstack([np.nan_to_num(h) for h in heights])
    filled -= filled.mean(axis=0) + filled.mean(axis=1, keepdims=True) - filled.mean()
    start = np.linalg.svd(filled, full_matrices=False)[0][:, :rank] * np.sqrt(n)
    # Each sample's vector is (scores, design columns, offsets); only the design is fixed.
    free = np.r_[:rank, p : p + n_tables]
    x = np.hstack((start, design, np.zeros((n, n_tables))))
    xx = x[:, :, None] * x[:, None, :]
    ws = [np.tile(np.eye(p + n_tables)[p + k], (h.shape[1], 1)) for k, h in enumerate(heights)]
    priors = [np.eye(p) for _ in heights]
    noise = np.ones(n_tables)

    def linearize_table(k):
        """Return each cell's weight, and its weight times its working response."""
        fitted = x @ ws[k].T
        s = np.sqrt(noise[k])
        is_zero = heights[k] == 0
        ratio = np.exp(norm.logpdf(fitted / s) - norm.logcdf(-fitted / s))
        weights = np.where(is_zero, ratio * (ratio - fitted / s), heights[k] > 0)
        return weights, np.where(is_zero, weights * fitted - s * ratio, np.nan_to_num(heights[k]))

    for _ in range(iterations):
        normal = np.zeros_like(xx)
        right = np.zeros_like(x)
        moments = []
        for k in range(n_tables):
            weights, values = linearize_table(k)
            sums = np.einsum("ij,iab->jab", weights, xx) / noise[k]
            covariances = np.linalg.inv(sums[:, :p, :p] + np.linalg.inv(priors[k]))
            targets = values.T @ x[:, :p] / noise[k] - sums[:, :p, p + k]
            ws[k][:, :p] = np.einsum("jab,jb->ja", covariances, targets)
            ww = ws[k][:, :, None] * ws[k][:, None, :]
            ww[:, :p, :p] += covariances
            priors[k] = (ww[:, :p, :p].sum(axis=0) + pseudo_moments[k] * np.eye(p)) / len(ww)
            weights, values = linearize_table(k)
            normal += np.einsum("ij,jab->iab", weights, ww) / noise[k]
            right += values @ ws[k] / noise[k]
            moments.append(ww)
        covariances = np.linalg.inv(
            normal[:, free][:, :, free] + np.diag([1] * rank + [0] * n_tables)
        )
        residuals = right[:, free] - np.einsum("iab,ib->ia", normal[:, free, rank:p], design)
        x[:, free] = np.einsum("iab,ib->ia", covariances, residuals)
        xx = x[:, :, None] * x[:, None, :]
        xx[:, free[:, None], free] += covariances
        for k, h in enumerate(heights):
            fitted = x @ ws[k].T
            (weights, values) = linearize_table(k)
            leverages = weights * (np.einsum("iab,jab->ij", xx, moments[k]) - fitted**2)
            slopes = values - weights * fitted
            squares = np.where(h > 0, slopes**2, -slopes * fitted).sum() + leverages.sum()
            noise[k] += (squares / (h > 0).sum() - noise[k]) / 4
    return x[:, :rank], [x @ w.T for w in ws], noise
