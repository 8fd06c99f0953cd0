"""Comparisons and small inputs that several test modules use."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import linear_sum_assignment

from q2_jointrpca import simulate

SMALL_TABLE_SIZES = {"microbes": 80, "metabolites": 60}
# With censored zeros, a projection is iterative, and reproduces training scores to this precision.
PROJECTION_TOLERANCE = 1e-4


def simulate_small_tables(n_samples=40, seed=0, **options):
    return simulate.generate_study(n_samples, sizes=SMALL_TABLE_SIZES, seed=seed, **options).tables


def compute_abs_correlation(a, b):
    return abs(np.corrcoef(np.asarray(a, dtype=float), np.asarray(b, dtype=float))[0, 1])


def match_columns(estimate, truth):
    """Return the column order of `estimate` that best matches `truth`, and the correlations."""
    rank = np.shape(truth)[1]
    correlations = np.corrcoef(np.transpose(truth), np.transpose(estimate))[:rank, rank:]
    rows, columns = linear_sum_assignment(abs(correlations), maximize=True)
    return columns, correlations[rows, columns]


def assert_frames_close(actual, expected, tolerance=1e-7):
    """Assert equality up to row order, within `tolerance` of the largest `expected` value."""
    assert sorted(actual.index) == sorted(expected.index)
    difference = (actual.loc[expected.index] - expected).abs().to_numpy().max()
    assert difference <= tolerance * expected.abs().to_numpy().max()


def create_sample_metadata(table, **columns):
    return pd.DataFrame(columns, table.index)


def simulate_module_tables(n_samples=150, size=15, seed=0):
    """Simulate two omics with three modules, loading with either sign, and unrelated features."""
    rng = np.random.default_rng(seed)
    scores = rng.standard_normal((n_samples, 3))
    tables = {}
    truth = {}
    for omic in ("a", "b"):
        members = np.concatenate((np.arange(3).repeat(size), np.full(60, -1)))
        signs = rng.choice([-1, 1], len(members)) * (members >= 0)
        logs = scores[:, members] * signs * rng.uniform(0.9, 1.3, len(members))
        logs += rng.normal(0, 0.6, logs.shape) + rng.normal(0, 1, len(members))
        features = simulate.make_sequential_ids(omic, len(members))
        tables[omic] = pd.DataFrame(
            np.exp(logs), simulate.make_sequential_ids("s", n_samples), features
        )
        truth[omic] = pd.DataFrame({"module": members, "sign": signs}, features)
    return tables, pd.concat(truth.values())


def run_first_in_fast_tier(values):
    """Return `values` as parameters, with all but the first in the calibration tier."""
    first, *others = values
    rows = (value if isinstance(value, tuple) else (value,) for value in others)
    return [first, *(pytest.param(*row, marks=pytest.mark.calibration) for row in rows)]
