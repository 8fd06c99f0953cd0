"""Centring of each feature within subjects, for ``ordinate='within-subjects'``."""

import numpy as np
import pandas as pd
from scipy import sparse

from ..._utils.limits import DENSE_CELLS
from ...solvers.als.likelihood import build_lookup_tables, find_grid_indices
from ...solvers.als.matrix import compute_flat_positions
from ...solvers.observed import replace_data, select_entries
from .censoring import ZeroCells

# A fixed count, and no stopping rule, so that a subject's result depends on no other subject.
IMPUTATION_ITERATIONS = 12


def subtract_subject_means(entries: sparse.csr_array, subjects: np.ndarray) -> sparse.csr_array:
    """Centre each feature within `subjects`, and drop an entry that is its subject's only one."""
    rows = np.repeat(np.arange(entries.shape[0]), np.diff(entries.indptr))
    pairs = pd.factorize(rows * (subjects.max() + 1) + subjects[entries.indices])[0]
    counts = np.bincount(pairs)
    deviations = entries.data - (np.bincount(pairs, entries.data) / counts)[pairs]
    return select_entries(replace_data(entries, deviations), counts[pairs] > 1)


def impute_zeros(
    entries: sparse.csr_array,
    cells: ZeroCells,
    subjects: np.ndarray,
    is_compositional: bool,
    dropout_rate: float,
) -> sparse.csr_array:
    """Add to `entries` the expected value of each zero whose feature is detected in its subject.

    The expectation is under the censored model with a mean for each subject and feature. For a
    feature that is never detected in a subject, that mean has no lower bound.
    """
    if not cells.count_zeros(entries).any():
        return entries
    rows, samples, values = _find_informative_cells(entries, cells, subjects)
    is_zero = np.isnan(values)
    limits = cells.limits[samples]
    cell_subjects = subjects[samples]
    pairs = pd.factorize(rows * (subjects.max() + 1) + cell_subjects)[0]
    degrees_of_freedom = np.bincount(cell_subjects, 1 - 1 / np.bincount(pairs)[pairs])
    lookup = build_lookup_tables(dropout_rate)
    heights = np.where(is_zero, 0, values - limits)
    fitted = (np.bincount(pairs, heights) / np.bincount(pairs))[pairs]
    deviation = np.ones(len(fitted))

    def linearize_fit() -> tuple[np.ndarray, np.ndarray]:
        indices = find_grid_indices(fitted / deviation)
        residuals = np.where(is_zero, deviation * lookup.slopes[indices], heights - fitted)
        return residuals, np.where(is_zero, lookup.weights[indices], 1)

    for _ in range(IMPUTATION_ITERATIONS):
        for units in (samples, pairs) if is_compositional else (pairs,):
            residuals, weights = linearize_fit()
            fitted += np.bincount(units, residuals)[units] / np.bincount(units, weights)[units]
        residuals, weights = linearize_fit()
        squares = np.bincount(cell_subjects, residuals**2 + (1 - weights) * deviation**2)
        variances = np.maximum(squares, 1e-12) / np.maximum(degrees_of_freedom, 1)
        deviation = np.sqrt(variances)[cell_subjects]
    expected = np.where(is_zero, limits + fitted + linearize_fit()[0], values)
    indptr = np.searchsorted(rows, np.arange(entries.shape[0] + 1))
    return sparse.csr_array((expected, samples, indptr), entries.shape)


def _find_informative_cells(
    entries: sparse.csr_array, cells: ZeroCells, subjects: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the rows (ascending), samples and values of the cells; NaN is the value of a zero."""
    sample_count = entries.shape[1]
    measured = np.flatnonzero(cells.is_measured)
    membership = sparse.csr_array(
        (np.ones(len(measured)), (measured, subjects[measured])), (sample_count, subjects.max() + 1)
    )
    detections = replace_data(entries, np.ones(entries.nnz)) @ membership
    DENSE_CELLS.check(
        int(membership.sum(axis=0)[detections.indices].sum()),
        "The table, with the zeros of the features that are detected in each subject,",
        "Filter rare features, or use zeros='missing'.",
    )
    pattern = detections @ membership.T
    if cells.blanks is not None:
        pattern = pattern - pattern.multiply(cells.blanks)
    positions = np.sort(compute_flat_positions(pattern.tocsr()))
    values = np.full(len(positions), np.nan)
    values[np.searchsorted(positions, compute_flat_positions(entries))] = entries.data
    rows, samples = np.divmod(positions, sample_count)
    return rows, samples, values
