"""Small studies whose first five features have a specified log fold change."""

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from q2_jointrpca import simulate

SHIFTED_FEATURES = ["f-001", "f-002", "f-003", "f-004", "f-005"]


def simulate_counts(shifts, groups=None, seed=0, prefix="s", feature_count=40):
    """Return samples x features. Samples with the same code in `groups` share an offset."""
    rng = np.random.default_rng(seed)
    sample_count = len(shifts)
    logs = rng.normal(5, 0.4, (sample_count, feature_count)) + np.linspace(1, 0, feature_count)
    logs[:, :5] += np.asarray(shifts, dtype=float)[:, None]
    if groups is not None:
        logs += rng.normal(0, 0.7, (max(groups) + 1, feature_count))[groups]
    features = [f"f-{index + 1:03}" for index in range(feature_count)]
    return pd.DataFrame(
        rng.poisson(np.exp(logs)), simulate.make_sequential_ids(prefix, sample_count), features
    )


def run_feature_tests(table, columns, column="y", **options):
    return jr.feature_tests(table, pd.DataFrame(columns, table.index), column, **options)


def list_significant_features(tests):
    return tests.index[tests["q"] < 0.05].tolist()


def label_groups(is_case):
    return np.where(is_case, "case", "control")


def assert_shifted_features_are_significant(tests):
    """With five true hits, q < 0.05 admits one false hit in about a quarter of the draws."""
    hits = list_significant_features(tests)
    assert hits[:5] == SHIFTED_FEATURES
    assert len(hits) <= 6
