"""A dense reference implementation of the default solver, with zeros missing.

There is no acceleration, no change of basis, no packing and no Schur complement: each sample's
scores and offsets are solved for together.
"""

import numpy as np


def fit_reference(tables, rank, design, iterations):
    """Return scores and fitted values. `tables` are samples x features, with NaN for missing."""
    n = len(design)
    n_tables = len(tables)
    p = rank + design.shape[1]
    masks = [~np.isnan(t) for t in tables]
    values = [np.nan_to_num(t) for t in tables]
    noise = np.average([_estimate_variance(t) for t in tables], weights=[m.sum() for m in masks])
    pseudo_moments = [noise * np.sqrt(m.size) * min(m.shape) / m.sum() for m in masks]
    centred = np.hstack([np.nan_to_num(t - np.nanmean(t, axis=0)) for t in tables])
    # Each sample's vector is (scores, design columns, offsets); only the design is fixed.
    free = np.r_[:rank, p : p + n_tables]
    start = np.linalg.svd(centred, full_matrices=False)[0][:, :rank] * np.sqrt(n)
    x = np.hstack((start, design, np.zeros((n, n_tables))))
    xx = x[:, :, None] * x[:, None, :]
    priors = [np.eye(p) for _ in tables]
    for _ in range(iterations):
        normal = np.zeros_like(xx)
        right = np.zeros_like(x)
        ws = []
        for k, (mask, y) in enumerate(zip(masks, values, strict=True)):
            sums = np.einsum("ij,iab->jab", mask, xx)
            covariances = np.linalg.inv(sums[:, :p, :p] / noise + np.linalg.inv(priors[k]))
            means = (
                np.einsum("jab,jb->ja", covariances, y.T @ x[:, :p] - sums[:, :p, p + k]) / noise
            )
            w = np.hstack((means, np.tile(np.eye(n_tables)[k], (len(means), 1))))
            ww = w[:, :, None] * w[:, None, :]
            ww[:, :p, :p] += covariances
            priors[k] = (ww[:, :p, :p].sum(axis=0) + pseudo_moments[k] * np.eye(p)) / len(w)
            normal += np.einsum("ij,jab->iab", mask, ww)
            right += y @ w
            ws.append(w)
        prior = np.diag([1.0] * rank + [0.0] * n_tables)
        covariances = np.linalg.inv(normal[:, free][:, :, free] / noise + prior)
        residuals = right[:, free] - np.einsum("iab,ib->ia", normal[:, free, rank:p], design)
        x[:, free] = np.einsum("iab,ib->ia", covariances, residuals) / noise
        xx = x[:, :, None] * x[:, None, :]
        xx[:, free[:, None], free] += covariances
        squares = sum((y**2).sum() for y in values) - 2 * (right * x).sum() + (normal * xx).sum()
        noise = squares / sum(mask.sum() for mask in masks)
    return x[:, :rank], [x @ w.T for w in ws]


def _estimate_variance(table):
    residuals = table - np.nanmean(table, axis=0)
    residuals -= np.nanmean(residuals, axis=1, keepdims=True)
    return np.nansum(residuals**2) / (np.isfinite(table).sum() - sum(table.shape))
