"""Tests in bulk: false discovery rates, and the enrichment of many labels in many groups."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import gammaln
from scipy.stats import false_discovery_control

from ..design.groups import build_indicator_matrix

# The field's conventional threshold for q.
SIGNIFICANCE_LEVEL = 0.05


def compute_q_values(p: np.ndarray, test_count: int | None = None) -> np.ndarray:
    """Return the Benjamini-Hochberg q for each of `p`. A NaN is not a test, and stays NaN.

    `test_count` also counts tests that are omitted from `p`, as if their P were 1.
    """
    q = np.full(len(p), np.nan)
    is_tested = ~np.isnan(p)
    if is_tested.any():
        scale = test_count / is_tested.sum() if test_count else 1
        q[is_tested] = false_discovery_control(np.minimum(p[is_tested] * scale, 1))
    return q


def add_q_values(tests: pd.DataFrame, test_count: int | None = None) -> pd.DataFrame:
    """Return `tests` with a column 'q' for its column 'p'."""
    p = np.empty(0) if tests.empty else tests["p"].to_numpy(dtype=float)
    return tests.assign(q=compute_q_values(p, test_count))


def compute_enrichment_tests(
    labels: sparse.csr_array, groups: sparse.csr_array, subjects: np.ndarray | None = None
) -> pd.DataFrame:
    """Test whether each label is overrepresented in each group: label, group, count and p.

    `labels` and `groups` are indicator matrices with a column per unit, and `subjects` has a code
    per unit. Only a label and a group that share a unit have a row.
    """
    overlaps = (labels @ groups.T).tocoo()
    inflation = np.ones(overlaps.nnz)
    if subjects is not None and 1 < len(np.unique(subjects)) < len(subjects):
        sizes = np.bincount(subjects)
        mean_size = float(sizes @ sizes) / len(subjects)
        label_icc = _compute_intraclass_correlations(labels, subjects, mean_size)[overlaps.row]
        group_icc = _compute_intraclass_correlations(groups, subjects, mean_size)[overlaps.col]
        # Moulton's factor: where both are constant within subjects, a subject counts about once.
        inflation += (mean_size - 1) * label_icc * group_icc
    p = _compute_hypergeometric_tail(
        overlaps.data / inflation,
        labels.sum(axis=1)[overlaps.row] / inflation,
        groups.sum(axis=1)[overlaps.col] / inflation,
        labels.shape[1] / inflation,
    )
    return pd.DataFrame(
        {"label": overlaps.row, "group": overlaps.col, "count": overlaps.data, "p": p}
    )


def _compute_intraclass_correlations(
    indicators: sparse.csr_array, subjects: np.ndarray, mean_size: float
) -> np.ndarray:
    """Return the correlation within `subjects` for each row of `indicators`."""
    sizes = np.bincount(subjects).astype(float)
    counts = indicators @ build_indicator_matrix(subjects).T
    rates = indicators.sum(axis=1) / len(subjects)
    squares = (counts**2).sum(axis=1) - 2 * rates * (counts @ sizes) + rates**2 * (sizes @ sizes)
    # Under independence. Centring removes the contribution of one subject from the squares.
    expected_squares = rates * (1 - rates) * (len(subjects) - mean_size)
    return np.clip((squares / (expected_squares + 1e-300) - 1) / (mean_size - 1), 0, 1)


def _compute_hypergeometric_tail(
    overlap: np.ndarray, label_size: np.ndarray, group_size: np.ndarray, unit_count: np.ndarray
) -> np.ndarray:
    """Return an upper bound on Fisher's one-sided P. The counts need not be integers.

    The tail's terms fall at least as fast as its first two, so a geometric series bounds it.
    """
    log_first_term = (
        _compute_log_binomial(label_size, overlap)
        + _compute_log_binomial(unit_count - label_size, group_size - overlap)
        - _compute_log_binomial(unit_count, group_size)
    )
    neither = unit_count - label_size - group_size + overlap
    ratio = (label_size - overlap) * (group_size - overlap) / ((overlap + 1) * (neither + 1))
    bound = np.exp(log_first_term) / np.maximum(1 - ratio, 1e-300)
    return np.where(overlap * unit_count > label_size * group_size, np.minimum(bound, 1), 1)


def _compute_log_binomial(n: np.ndarray, k: np.ndarray) -> np.ndarray:
    return gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1)
