"""Test the feature count of default log-ratios, and ratios with few finite values."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import q2_jointrpca as jr
from evaluation.simulate_cohorts import CohortSimulator, get_new_cohort_effects
from q2_jointrpca import report

from ..records import export_artifacts, load_record
from ..support import create_sample_metadata, simulate_small_tables

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
RATIO_NAME = "m PC1 log-ratio"


@pytest.fixture(scope="module")
def table():
    return simulate_small_tables(60, reads=40)["microbes"]


@pytest.fixture(scope="module")
def model(table):
    return jr.fit({"m": table}, 1, zeros="censored")


def test_the_default_is_the_smallest_count_that_covers_nine_samples_in_ten(model, table):
    default = model.log_ratios()
    count = len(default.features) // 2
    assert count > 10
    assert default.ratios[RATIO_NAME].count() >= 54
    assert model.log_ratios({"m": table}, count - 1).ratios[RATIO_NAME].count() < 54
    pd.testing.assert_frame_equal(model.log_ratios({"m": table}, count).ratios, default.ratios)


def test_a_saved_model_applies_the_same_ratio_to_any_batch(model, table, tmp_path):
    model.save(tmp_path)
    batch = jr.JointRPCAModel.load(tmp_path).log_ratios({"m": table[:3]})
    pd.testing.assert_frame_equal(batch.ratios, model.log_ratios().ratios[:3])


def test_feature_count_is_reselected_for_a_cohort_with_other_features(model, table):
    result = model.log_ratios({"m": table.iloc[:, ::2]})
    assert set(result.features["feature"]) <= set(table.columns[::2])
    all_features = model.log_ratios({"m": table.iloc[:, ::2]}, 20).ratios[RATIO_NAME]
    assert result.ratios[RATIO_NAME].count() >= min(54, all_features.count())


def test_a_model_of_an_earlier_release_lists_the_features_of_its_stored_sums(tmp_path):
    exports = export_artifacts(Path(__file__).parents[1] / "format-2", tmp_path)
    header = json.loads((exports["model-censored"] / "header.json").read_text())
    assert "ratio_feature_counts" not in header["record"]
    model = load_record(exports["model-censored"])
    stored = model.log_ratios()
    assert stored.features.groupby(["omic", "axis", "side"]).size().max() == 10
    recomputed = model.log_ratios(load_record(exports["MultiOmicTables"]), 10).ratios
    pd.testing.assert_frame_equal(stored.ratios, recomputed)


def test_replicate_gives_no_verdict_on_a_mostly_infinite_ratio():
    rng = np.random.default_rng(0)
    tables, metadata = CohortSimulator().draw_first_cohort(rng, n=60)
    new_tables, new_metadata = CohortSimulator().draw_first_cohort(rng, n=42, prefix="b")
    model = jr.fit({"m": tables["microbes"]}, 1)
    sides = model.log_ratios().features.groupby("side")["feature"].apply(list)
    table = new_tables["microbes"] + 0
    is_high = model.transform({"m": table})["PC1"] > 0
    table.loc[is_high[4:].index[is_high[4:]], sides["denominator"]] = 0
    table.loc[is_high[4:].index[~is_high[4:]], sides["numerator"]] = 0
    effects = get_new_cohort_effects(model, metadata, ({"m": table}, new_metadata))
    assert effects.at[RATIO_NAME, "p"] < 0.05
    assert effects.at[RATIO_NAME, "finite_share"] == pytest.approx(4 / 42)
    assert effects.at[RATIO_NAME, "verdict"] == "too few finite values"


@pytest.mark.parametrize("shift", [0, -1], ids=["positive", "signed"])
def test_replicate_error_names_the_models_transform(model, table, shift):
    logarithms = np.log1p(table.add_prefix("new ", axis=0)) + shift
    metadata = create_sample_metadata(pd.concat([table, logarithms]), group=["a", "b"] * 60)
    with pytest.raises(ValueError, match=r"its own transform of 'm', 'rclr'.*or refit the model"):
        model.replicate(jr.prepare_tables(logarithms, "m", "none"), metadata, "group")


def test_trajectory_methods_text_omits_excluded_ratios(tmp_path):
    counts = simulate_small_tables(reads=None)["microbes"]
    metadata = create_sample_metadata(
        counts, day=np.arange(40), role=["test"] * 12 + ["train"] * 28
    )
    options = {"sample_metadata": metadata, "train_test_column": "role"}
    features = jr.fit(counts, 1, **options).log_ratios().features
    counts.loc[counts.index[:12], features["feature"]] = 0
    report.plot_trajectories(jr.fit(counts, 1, **options), tmp_path, metadata, "day")
    html = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "these are left out" in html
    assert "We followed the Joint-RPCA axes over time" in html


@pytest.mark.parametrize("zeros", ["missing", "censored"])
@pytest.mark.parametrize(
    ("name", "omic", "column"),
    [
        ("franzosa-ibd", "species", "ibd"),
        ("sleep-apnea", "16S", "exposure_type"),
        ("ihmp", "metagenomics", "ibd"),
    ],
)
def test_real_ratios_are_finite_and_separate_the_groups(studies, name, omic, column, zeros):
    groups = studies.load_metadata(name)[column].dropna()
    tables = studies.subset_samples({omic: studies.load_tables(name)[omic]}, groups.index)
    model = jr.fit(tables, zeros=zeros)
    default = model.log_ratios().ratios
    assert default.filter(like="log-ratio").count().min() >= 0.9 * len(default)

    def compute_auc(values):
        ranks = values.dropna().rank()
        auc = roc_auc_score(groups[ranks.index], ranks)
        return max(auc, 1 - auc)

    prefix = f"{omic} {model.scores.apply(compute_auc).idxmax()}"
    default_auc, top_ten_auc = (
        compute_auc(ratios[f"{prefix} numerator"] / ratios[f"{prefix} denominator"])
        for ratios in (default, model.log_ratios(tables, 10).ratios)
    )
    assert default_auc > max(top_ten_auc - 0.05, 0.55)
