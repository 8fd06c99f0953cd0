"""The pages on single features, an outcome and time, checked against their results."""

import numpy as np
import pytest

import q2_jointrpca as jr
from evaluation import simulate_outcomes
from evaluation.browser import open_report
from evaluation.simulate_visits import simulate_visits
from q2_jointrpca import report

from .rendered_page import export_svg, get_marks, select_choice

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
TABLES, METADATA, PLANTED = simulate_outcomes.simulate_sparse_signature(0, n=80)
METADATA = METADATA.replace({"ill": "<b>ill", "well": "control"})


def test_volcano_and_top_effects_match_the_tests(browser, tmp_path):
    tests = jr.feature_tests(TABLES, METADATA, "outcome")
    report.plot_feature_tests(tests, tmp_path)
    page, console_errors = open_report(browser, tmp_path)
    rows = tests.query("omic == 'microbes'").dropna(subset="q")
    signs = np.sign(rows.query("q < 0.05")["effect"]).value_counts()
    assert f"{signs[1]} are higher and {signs[-1]} lower (<b>ill vs control)" in page.inner_text(
        "header"
    )
    select_choice(page, "volcano", "microbes")
    points = {point["label"]: point for point in get_marks(page, "volcano", "symbol")}
    assert points.keys() == set(rows.index)
    assert [points[f]["height"] for f in rows.index] == pytest.approx(
        -np.log10(rows["p"]), abs=1e-3
    )
    select_choice(page, "top-effects", "microbes")
    plotted = sorted(get_marks(page, "top-effects", "symbol"), key=lambda point: point["at_y"])
    assert [p["label"] for p in plotted] == list(
        rows.nsmallest(25, "p").sort_values("effect").index[::-1]
    )
    assert "ln fold change, relative to the typical feature" in export_svg(page, "top-effects")[1]
    assert console_errors == []


def test_the_page_counts_the_features_that_were_too_rare(tmp_path):
    table = TABLES["microbes"]
    is_rare = (table > 0).sum() < 20
    tests = jr.feature_tests(table, METADATA, "outcome", min_samples=20)
    report.plot_feature_tests(tests, tmp_path)
    assert is_rare.any()
    sentence = f"of {(~is_rare).sum()} features tested ({is_rare.sum()} skipped as too rare)"
    assert sentence in (tmp_path / "index.html").read_text()


def test_missing_required_column_raises(tmp_path):
    tests = jr.feature_tests(TABLES["microbes"], METADATA, "outcome")
    with pytest.raises(ValueError, match="lacks 'allowed_for'"):
        report.plot_feature_tests(tests.drop(columns="allowed_for"), tmp_path)


@pytest.mark.parametrize("outcome", ["outcome", "noise"])
def test_prediction_page_matches_the_prediction(browser, tmp_path, outcome):
    metadata = METADATA.assign(noise=np.random.default_rng(1).standard_normal(80))
    prediction = jr.predict_outcome(TABLES["microbes"], metadata, outcome, n_folds=3)
    report.plot_prediction(prediction, tmp_path)
    page, console_errors = open_report(browser, tmp_path)
    if outcome == "noise":
        assert "are not shown to predict it" in page.inner_text("header")
        assert "No signature is shown" in page.inner_text("main")
        plotted = [point["predicted"] for point in get_marks(page, "fit", "symbol")]
        assert plotted == pytest.approx(prediction.predictions["predicted"].tolist(), rel=1e-3)
    else:
        assert f"The omics predict it: AUC {prediction.performance:.2f}" in page.inner_text(
            "header"
        )
        assert f"(AUC {prediction.performance:.2f})" in " ".join(export_svg(page, "roc")[1])
        assert [bar["label"] for bar in get_marks(page, "signature", "rect")] == list(
            prediction.signature.index
        )
    assert console_errors == []


@pytest.mark.parametrize("n_permutations", [0, 19])
def test_too_few_permutations_give_no_significance_claim(tmp_path, n_permutations):
    prediction = jr.predict_outcome(
        TABLES["microbes"], METADATA, "outcome", n_folds=2, n_permutations=n_permutations
    )
    report.plot_prediction(prediction, tmp_path)
    html = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "raise n_permutations" in html
    assert "predict it" not in html


def test_every_subject_has_a_line_and_every_group_a_band(browser, tmp_path):
    tables, metadata = simulate_visits(0, interaction=3)
    model = jr.fit(tables, sample_metadata=metadata)
    report.plot_trajectories(model, tmp_path, metadata, "day", "arm")
    page, console_errors = open_report(browser, tmp_path)
    assert "Takes another course by “arm”: " in page.inner_text("header")
    points = {point["id"]: point["value"] for point in get_marks(page, "courses", "symbol")}
    assert points == pytest.approx(model.scores["PC1"].to_dict(), rel=1e-3)
    assert len(get_marks(page, "courses", "line")) == 24 + 2
    assert len(get_marks(page, "courses", "area")) == 2
    assert console_errors == []


def test_trajectory_methods_name_only_the_tested_terms(tmp_path):
    tables, metadata = simulate_visits(0)
    table = tables["microbes"]
    report.plot_trajectories(jr.fit(table), tmp_path, metadata, "day", find_subjects=False)
    html = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "We tested time on a spline" in html
    assert "one subject" not in html
    adjusted = jr.fit(table, sample_metadata=metadata, covariates=["day"])
    report.plot_trajectories(adjusted, tmp_path, metadata, "day", "arm")
    html = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert "We tested the interaction of time with the groups on a spline" in html


def test_summary_suggests_follow_up_actions(tmp_path):
    report.summarize(jr.fit(TABLES), tmp_path / "a", METADATA)
    assert "No axis goes with “outcome”, but single" in (tmp_path / "a/index.html").read_text()
    tables, metadata = simulate_visits(0)
    report.summarize(jr.fit(tables["microbes"]), tmp_path / "b", metadata)
    assert "over “day”, use plot-trajectories" in (tmp_path / "b/index.html").read_text()


def test_the_headline_gives_a_fold_change_and_escapes_the_group_name(tmp_path):
    tests = jr.feature_tests(TABLES["microbes"], METADATA, "outcome")
    report.plot_feature_tests(tests, tmp_path)
    html = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert f"{np.exp(tests['effect'][tests['p'].idxmin()]):.3g} times as much" in html
    assert "&lt;b&gt;ill vs control" in html
    assert "<b>ill" not in html
