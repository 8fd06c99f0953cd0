"""Predicting an outcome: performance, calibration, and no leakage from test samples."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import r2_score, roc_auc_score

import q2_jointrpca as jr
from evaluation import simulate_outcomes
from q2_jointrpca import simulate
from q2_jointrpca.downstream.prediction import learner

from ..support import run_first_in_fast_tier, simulate_small_tables

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


@pytest.fixture
def small_forest(monkeypatch):
    """Fit fewer trees, on which P does not depend."""
    monkeypatch.setattr(learner, "TREES_PER_FOLD", 2)


@pytest.mark.calibration
def test_sparse_signature_unrelated_to_the_axes_is_recovered():
    tables, metadata, planted = simulate_outcomes.simulate_sparse_signature(0)
    is_ill = metadata["outcome"] == "ill"
    assert jr.fit(tables).scores.corrwith(is_ill).abs().max() < 0.25
    prediction = jr.predict_outcome(tables, metadata, "outcome")
    assert prediction.performance == pytest.approx(
        roc_auc_score(is_ill, prediction.predictions["score: ill"])
    )
    assert 0.9 < prediction.interval[0] < prediction.performance <= prediction.interval[1]
    assert prediction.p == 0.005
    assert set(prediction.signature.index[:10]) == set(planted)
    assert prediction.signature["frequency"].iloc[10:].max() < 0.6
    assert (
        prediction.performance
        > prediction.models.loc[["microbes alone", "metabolites alone"], "performance"].max()
    )
    assert (prediction.predictions["predicted"] == metadata["outcome"]).mean() > 0.9


@pytest.mark.calibration
def test_numeric_outcome_is_predicted_only_by_the_informative_omic(small_forest):
    study = simulate.generate_study(80, sizes={"a": 60})
    other = simulate.generate_study(80, sizes={"b": 60}, seed=1).tables["b"][:60]
    metadata = pd.DataFrame({"y": 1000 + 50 * study.scores[0], "age": study.scores[1]})
    prediction = jr.predict_outcome(study.tables | {"b": other}, metadata, "y", covariates="age")
    assert prediction.performance == pytest.approx(
        r2_score(metadata["y"], prediction.predictions["predicted"]),
        abs=0.005,  # scored by stratum
    )
    scores = prediction.models["performance"]
    assert scores[["all omics", "a alone", "omics and covariates"]].min() > 0.7
    assert scores[["b alone", "covariates"]].max() < 0.1
    assert prediction.models.at["b alone", "n"] == 60


@pytest.mark.parametrize("visit_count", [1, 4], ids=["shuffled", "labels of subjects"])
@pytest.mark.calibration
def test_random_labels_have_chance_performance(small_forest, visit_count):
    rng = np.random.default_rng(0)
    subjects = np.arange(64) // visit_count
    scores = rng.standard_normal((64, 12))[subjects] + rng.normal(0, 0.2, (64, 12))
    table = simulate.generate_study(scores, [0.5] * 12, {"a": 60}, reads=None).tables["a"]
    labels = (
        simulate_outcomes.draw_subject_labels(pd.Series(subjects, table.index), rng)
        for _ in range(12)
    )
    results = [jr.predict_outcome(table, metadata, "outcome", n_folds=2) for metadata in labels]
    assert np.mean([result.performance for result in results]) == pytest.approx(0.5, abs=0.1)
    assert sum(result.p < 0.05 for result in results) <= 2
    if visit_count > 1:
        metadata = simulate_outcomes.draw_subject_labels(pd.Series(subjects, table.index), rng)
        assert jr.predict_outcome(table, metadata, "outcome", find_subjects=False).performance > 0.9


def test_test_samples_do_not_affect_the_model(small_forest):
    tables, metadata, _ = simulate_outcomes.simulate_sparse_signature(0, n=60)
    metadata["split"] = ["train"] * 40 + ["test"] * 20
    changed = {omic: table.copy() for omic, table in tables.items()}
    for table in changed.values():
        table.iloc[50:] = np.random.default_rng(0).integers(1, 1000, table[50:].shape)
    relabelled = metadata.assign(outcome=[*metadata["outcome"][:40], *["ill", "well"] * 10])
    expected = jr.predict_outcome(tables, metadata, "outcome", train_test_column="split")
    actual = jr.predict_outcome(changed, relabelled, "outcome", train_test_column="split")
    assert expected.predictions.index.equals(metadata.index[40:])
    assert np.allclose(*(p.predictions["score: ill"][:10] for p in (expected, actual)), atol=1e-4)
    pd.testing.assert_frame_equal(actual.signature, expected.signature)


def test_predictive_depth_gives_a_warning(small_forest):
    table = simulate_small_tables(60)["microbes"]
    is_deep = np.arange(60) % 2 == 0
    metadata = pd.DataFrame({"batch": np.where(is_deep, "deep", "shallow")}, table.index)
    with pytest.warns(jr.JointRPCAWarning, match="Depth alone predicts 'batch'"):
        jr.predict_outcome(table.mul(np.where(is_deep, 10, 1), axis=0), metadata, "batch")


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"y": [f"id{n}" for n in range(40)]}, {}, "Two classes are needed"),
        ({"y": ["a", "b"] * 20, "subject": [0, 1] * 20}, {}, "Two classes are needed"),
        ({"y": ["a", "b"] * 4 + [None] * 32}, {}, "needs 10 samples"),
        (
            {"y": range(40), "subject": np.arange(40) // 4, "split": ["train", "test"] * 20},
            {"train_test_column": "split"},
            "10 subjects of 'subject' into both",
        ),
        ({"y": range(40)}, {"n_permutations": 10**8}, "Lower n_permutations"),
    ],
)
def test_invalid_outcome_or_options_raise(columns, options, message):
    table = simulate_small_tables()["microbes"]
    with pytest.raises(ValueError, match=message):
        jr.predict_outcome(table, pd.DataFrame(columns, table.index), "y", **options)


@pytest.mark.parametrize("scale", run_first_in_fast_tier([1e-200, 1e300]))
def test_scaling_the_outcome_scales_only_the_predictions(small_forest, scale):
    table = simulate_small_tables()["microbes"]
    noise = pd.DataFrame({"y": np.random.default_rng(0).standard_normal(40)}, table.index)
    expected, scaled = (
        jr.predict_outcome(table, metadata, "y", n_folds=2) for metadata in (noise, noise * scale)
    )
    assert expected.performance < 0.2
    pd.testing.assert_frame_equal(scaled.models, expected.models)
    pd.testing.assert_frame_equal(scaled.signature, expected.signature)
    columns = ["observed", "predicted"]
    np.testing.assert_allclose(scaled.predictions[columns] / scale, expected.predictions[columns])
