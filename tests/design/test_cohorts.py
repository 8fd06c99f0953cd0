"""Neither a cohort nor the set of measured omics is mistaken for an effect."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca.tables.stacking import get_sample_cohorts

from .support import (
    assert_shifted_features_are_significant,
    label_groups,
    list_significant_features,
    simulate_counts,
)

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


def stack_cohorts(effect, seed=0):
    """Return two stacked cohorts with separate offsets and 20% and 80% cases, and metadata."""
    is_case = {"a": np.arange(50) < 10, "b": np.arange(50) < 40}
    cohorts = {
        name: simulate_counts(effect * cases, np.zeros(50, int), 2 * seed + (name == "b"), name)
        for name, cases in is_case.items()
    }
    labels = label_groups(np.concatenate([*is_case.values()]))
    metadata = pd.DataFrame({"y": labels}, pd.concat(cohorts.values()).index)
    return jr.stack_tables(cohorts), metadata


@pytest.mark.parametrize("seed", range(5))
def test_cohort_imbalance_gives_no_false_positives(seed):
    tables, metadata = stack_cohorts(0, seed)
    assert len(list_significant_features(jr.feature_tests(tables, metadata, "y"))) <= 1
    assert jr.fit(tables).metadata_tests(metadata).axes["q"].min() > 0.01
    assert jr.predict_outcome(tables, metadata, "y").interval[0] < 0.5
    (without_cohorts,) = tables.to_frames().values()
    assert len(list_significant_features(jr.feature_tests(without_cohorts, metadata, "y"))) > 10


@pytest.mark.calibration
def test_effect_within_cohorts_is_detected():
    tables, metadata = stack_cohorts(1.2)
    assert_shifted_features_are_significant(jr.feature_tests(tables, metadata, "y"))
    assert jr.predict_outcome(tables, metadata, "y").performance > 0.9


@pytest.mark.parametrize("file_format", ["tsv", "biom", None])
def test_cohorts_round_trip_through_saving_and_export(tmp_path, file_format):
    tables, _ = stack_cohorts(0)
    if file_format is None:
        tables.save(tmp_path / "tables")
        loaded = jr.MultiOmicTables.load(tmp_path / "tables")
    else:
        jr.write_tables(tables, tmp_path / "tables", file_format)
        loaded = jr.read_tables(tmp_path / "tables")
    assert get_sample_cohorts(loaded.tables).tolist() == ["a"] * 50 + ["b"] * 50


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.calibration
def test_missing_omic_pattern_does_not_inflate_performance(seed):
    is_case = np.arange(100) % 2 == 1
    is_measured = np.random.default_rng(seed).random(100) < np.where(is_case, 0.9, 0.3)
    first, second = (simulate_counts(np.zeros(100), seed=2 * seed + n) for n in range(2))
    tables = {"a": first, "b": second[is_measured].add_prefix("b")}
    metadata = pd.DataFrame({"y": label_groups(is_case)}, first.index)
    prediction = jr.predict_outcome(tables, metadata, "y")
    assert prediction.interval[0] < 0.5
    assert prediction.performance < 0.65


def test_replicate_counts_only_new_subjects():
    subjects = np.concatenate((np.arange(30), np.arange(50)))
    table = simulate_counts(1.5 * (subjects % 2), subjects)
    metadata = pd.DataFrame({"y": label_groups(subjects % 2), "subject": subjects}, table.index)
    model = jr.fit(table[:30], 2)
    with pytest.warns(jr.JointRPCAWarning, match="30 samples"):
        replication = model.replicate(table[30:], metadata, "y", model_metadata=metadata)
    expected = model.replicate(table[60:], metadata, "y", model_metadata=metadata)
    pd.testing.assert_series_equal(replication.effects["effect"], expected.effects["effect"])
    with pytest.raises(ValueError, match="model's own subjects in 'subject'"):
        model.replicate(table[30:60], metadata, "y", model_metadata=metadata)
