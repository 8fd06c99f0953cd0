"""Array operations on groups of samples. A group code is an integer from 0, without gaps."""

import numpy as np
from scipy import sparse


def factorize_labels(labels: np.ndarray) -> np.ndarray:
    """Return a group code per element of `labels`, or per row of a matrix, in sorted order."""
    # np.unique(axis=0) gives the same, but its structured sort is ten times as slow.
    keys = labels[None] if labels.ndim == 1 else labels.T
    order = np.lexsort(keys[::-1])
    sorted_keys = keys[:, order]
    codes = np.zeros(len(labels), dtype=int)
    codes[order[1:]] = (sorted_keys[:, 1:] != sorted_keys[:, :-1]).any(axis=0).cumsum()
    return codes


def build_indicator_matrix(groups: np.ndarray, dtype: type = float) -> sparse.csr_array:
    """Return groups x samples, with 1 where the sample is in the group."""
    return sparse.csr_array((np.ones(len(groups), dtype), (groups, np.arange(len(groups)))))


def compute_group_means(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return groups x columns. The mean of equal `values` is exact, so that ties stay ties."""
    first = values[np.unique(groups, return_index=True)[1]].astype(float)
    if len(first) == len(groups):
        return first
    cells = groups[:, None] * values.shape[1] + np.arange(values.shape[1])
    sums = np.bincount(cells.ravel(), (values - first[groups]).ravel()).reshape(first.shape)
    return first + sums / np.bincount(groups)[:, None]


def center_within_groups(values: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return values - compute_group_means(values, groups)[groups]


def is_constant_within(codes: np.ndarray, groups: np.ndarray) -> bool:
    """Return whether `codes` has one value per group. Negative codes are missing and ignored."""
    is_known = (codes >= 0) & (groups >= 0)
    representatives = np.zeros(groups.max(initial=0) + 1, dtype=codes.dtype)
    representatives[groups[is_known]] = codes[is_known]
    return bool((representatives[groups[is_known]] == codes[is_known]).all())


def compute_time_quantiles(times: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return each sample's quantile among the `times` of its group, strictly from 0 to 1."""
    sizes = np.bincount(groups)
    visit_indices = np.lexsort((times, groups)).argsort() - (sizes.cumsum() - sizes)[groups]
    return (visit_indices + 0.5) / sizes[groups]


def permute_within_groups(groups: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Return `count` rows of indices, each a random permutation that preserves `groups`."""
    indices = np.empty((count, len(groups)), dtype=int)
    for group in np.unique(groups):
        members = np.flatnonzero(groups == group)
        indices[:, members] = rng.permuted(np.tile(members, (count, 1)), axis=1)
    return indices
