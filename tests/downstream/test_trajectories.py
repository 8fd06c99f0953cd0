"""Trajectories of scores and log-ratios over time."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation.simulate_visits import simulate_visits
from q2_jointrpca import example_data

from ..support import create_sample_metadata, simulate_small_tables

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


def simulate_trajectories(seed, **options):
    tables, metadata = simulate_visits(seed, **options)
    return jr.fit(tables["microbes"], sample_metadata=metadata).trajectories(metadata, "day", "arm")


def test_planted_effects_are_detected_at_irregular_visits():
    trajectories = simulate_trajectories(0, interaction=3, n_subjects=40)
    q = trajectories.tests.set_index(["measure", "term"])["q"]
    assert q["PC1"][["time", "group by time"]].max() < 0.01
    assert q["PC3"].min() > 0.05
    ranges = trajectories.curves.query("measure == 'PC1'").groupby("group")["mean"].agg(np.ptp)
    assert ranges["diet"] > 1.8 * ranges["control"]


@pytest.mark.parametrize("n_subjects", [8, 24])
@pytest.mark.calibration
def test_parallel_trajectories_have_controlled_interaction_rate(n_subjects):
    tests = pd.concat(
        simulate_trajectories(seed, n_subjects=n_subjects).tests for seed in range(15)
    )
    p = tests.query("term == 'group by time'")["p"]
    assert len(p) > 60
    assert (p < 0.05).mean() < 0.11


@pytest.mark.calibration
def test_curvature_of_a_log_ratio_gives_no_false_interaction():
    p_values = []
    for seed in range(1, 13):
        study = example_data.cohort(seed=seed)
        model = jr.fit(study.tables["microbes"], zeros="censored")
        tests = model.trajectories(study.metadata, "week", "diagnosis").tests
        p_values += list(
            tests.query("term == 'group by time' and measure == 'table1 PC3 log-ratio'")["p"]
        )
    assert len(p_values) > 8
    assert sum(np.array(p_values) < 0.05) <= 1


def test_confidence_band_is_wider_with_repeated_subjects():
    tables, metadata = simulate_visits(0)
    model = jr.fit(tables["microbes"])
    by_subject, by_sample = (
        model.trajectories(metadata, "day", find_subjects=is_enabled).curves.query(
            "measure == 'PC2'"
        )
        for is_enabled in (True, False)
    )
    assert np.allclose(by_subject["mean"], by_sample["mean"])
    assert by_subject.eval("high - low").median() > 1.15 * by_sample.eval("high - low").median()


@pytest.mark.parametrize(
    ("columns", "message"),
    [(("arm",), "must hold numbers"), (("day", "day"), "from 2 to 8 groups")],
)
def test_columns_of_the_wrong_type_raise(columns, message):
    tables, metadata = simulate_visits(0)
    with pytest.raises(ValueError, match=message):
        jr.fit(tables).trajectories(metadata, *columns)


@pytest.mark.calibration
def test_log_ratios_have_no_group_test_if_the_fit_had_no_subjects():
    tables, metadata = simulate_visits(0)
    with_subjects = jr.fit(tables, sample_metadata=metadata).trajectories(metadata, "day", "arm")
    with pytest.warns(jr.JointRPCAWarning, match="without knowing its subjects"):
        without_subjects = jr.fit(tables).trajectories(metadata, "day", "arm")
    terms = [
        result.tests.groupby("measure")["term"].agg(set)
        for result in (with_subjects, without_subjects)
    ]
    assert terms[0]["microbes PC1 log-ratio"] == {"time", "group", "group by time"}
    assert terms[1]["microbes PC1 log-ratio"] == {"time", "group by time"}
    assert terms[1]["PC1"] == terms[0]["PC1"]
    assert not with_subjects.notes


@pytest.mark.parametrize(("missing_count", "is_included"), [(10, True), (11, False)])
def test_log_ratio_is_excluded_if_missing_in_over_a_fifth_of_samples(missing_count, is_included):
    table = simulate_small_tables(50, reads=None)["microbes"]
    # The zeros go into test samples, so that they do not change which features are chosen.
    metadata = create_sample_metadata(table, day=np.arange(50), role=["test"] * 11 + ["train"] * 39)
    split = {"sample_metadata": metadata, "train_test_column": "role"}
    features = jr.fit(table, **split).log_ratios().features
    numerator_ids = features.query("axis == 'PC1' and side == 'numerator'")["feature"]
    table.loc[table.index[:missing_count], numerator_ids] = 0
    model = jr.fit(table, **split)
    assert model.log_ratios().ratios["table1 PC1 log-ratio"].isna().sum() == missing_count
    trajectories = model.trajectories(metadata, "day")
    assert ("table1 PC1 log-ratio" in trajectories.samples) == is_included
