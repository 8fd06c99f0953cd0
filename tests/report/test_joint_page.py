"""The page of a Joint-RPCA model, checked against the model."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation.browser import open_report
from q2_jointrpca import report, simulate

from ..support import create_sample_metadata, simulate_small_tables
from .rendered_page import export_svg, get_marks, select_choice

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
LONG_NAME = "a compound whose name is far too long to be shown whole beside a bar"


@pytest.fixture(scope="module")
def study():
    """Return a study whose first omic sorts last by name, and is missing in ten samples."""
    tables = simulate_small_tables(60, reads=300)
    tables = {"taxa": tables["microbes"][10:], "acids": tables["metabolites"]}
    scores = jr.fit(tables).scores
    metadata = create_sample_metadata(
        scores,
        subject=[f"p{n % 20}" for n in range(60)],
        week=np.arange(60)[::-1] // 20,
        group=np.where(scores["PC1"] > 0, "high", "low"),
        level=scores["PC2"].where(np.arange(60) < 45),
    )
    model = jr.joint_rpca(
        tables, sample_metadata=metadata, min_feature_frequency=10, zeros="missing"
    )
    return tables, metadata, model.bootstrap(tables, 20)


@pytest.fixture(scope="module")
def directory(study, tmp_path_factory):
    _, metadata, model = study
    names = pd.DataFrame({"known": "TRUE", "what": LONG_NAME}, model.feature_ids)
    directory = tmp_path_factory.mktemp("report")
    report.summarize(model, directory, metadata, names)
    return directory


@pytest.fixture
def page(browser, directory):
    page, console_errors = open_report(browser, directory)
    yield page
    assert console_errors == []


def ensure_choice(page, figure, label):
    if page.input_value(f"#{figure} .menu") != label:
        select_choice(page, figure, label)


def test_point_positions_match_scores(chromium, directory, study):
    page, errors = open_report(chromium, directory)
    assert errors == []
    points = pd.DataFrame(get_marks(page, "ordination", "symbol")).set_index("id")
    scores = study[2].scores.loc[points.index]
    assert len(points) == 60
    assert points["at_x"].corr(scores["PC1"]) > 0.99999
    assert points["at_y"].corr(scores["PC2"]) < -0.99999


def test_missing_numeric_values_are_counted_and_not_plotted_as_zero(page):
    ensure_choice(page, "ordination", "level")
    assert "no value (15)" in page.locator("#ordination .chart").text_content()
    ensure_choice(page, "log-ratios", "level")
    assert "Left out: 15 samples without a value" in page.locator("#log-ratios").text_content()
    assert max(point["id"] for point in get_marks(page, "log-ratios", "symbol")) == "s45"


def test_ellipses_visit_lines_and_arrows_match_the_model(page, study):
    _, metadata, model = study
    ensure_choice(page, "ordination", "group")
    for checkbox in page.locator("#ordination input[type=checkbox]").all():
        checkbox.check()
    page.wait_for_selector("#ordination .mark-rule.role-mark > *", state="attached")
    lines = page.eval_on_selector_all(
        "#ordination .role-mark.mark-line > *",
        "paths => paths.map(path => path.__data__.mark.items.map(item => item.datum))",
    )
    visits = [[point["id"] for point in line] for line in lines if "id" in line[0]]
    assert len(visits) == 20
    assert all(metadata.loc[ids, "week"].tolist() == [0, 1, 2] for ids in visits)
    ellipses = [pd.DataFrame(line) for line in lines if "step" in line[0]]
    assert len(ellipses) == 2
    for ellipse in ellipses:
        group = model.scores.loc[metadata["group"] == ellipse["level"][0], ["PC1", "PC2"]]
        offsets = ellipse[["x", "y"]].to_numpy() - group.mean().to_numpy()
        distances = np.sum(offsets @ np.linalg.inv(group.cov(ddof=0)) * offsets, axis=1)
        np.testing.assert_allclose(distances, 5.99, rtol=0.01)  # 95% of a chi-square
    lengths = np.hypot(model.loadings["PC1"], model.loadings["PC2"])
    longest = lengths.groupby(model.feature_omics).nlargest(3).index.get_level_values(1)
    arrows = {a["label"].split(" · ")[1]: a for a in get_marks(page, "ordination", "rule")}
    assert arrows.keys() == set(longest)
    names = page.locator("#ordination .role-mark text", has_text=LONG_NAME[:20])
    chart = page.locator("#ordination .chart").bounding_box()
    assert names.count() == 6
    assert all(n.bounding_box()["y"] < chart["y"] + chart["height"] for n in names.all())
    for feature, arrow in arrows.items():
        slope = model.loadings.at[feature, "PC2"] / model.loadings.at[feature, "PC1"]
        assert arrow["tip_y"] / arrow["tip_x"] == pytest.approx(slope, rel=1e-3)


def test_top_features_match_log_ratio_features(directory, study):
    tables, _, model = study
    top = pd.read_csv(directory / "data" / "top-features.tsv", sep="\t")
    sides = model.log_ratios(tables).features.query("axis not in @model.noise_axes")
    keys = ["omic", "axis", "feature"]
    assert sorted(top[keys].to_numpy().tolist()) == sorted(sides[keys].to_numpy().tolist())


def test_caption_links_top_features_to_ratios_only_if_they_match(directory, tmp_path):
    assert "make up the axis" in (directory / "index.html").read_text(encoding="utf-8")
    table = simulate_small_tables(60)["microbes"]
    stacked = jr.stack_tables({"whole": table[:30], "half": table.iloc[30:, ::2]})
    for tables in (stacked, jr.prepare_tables(table, "signed", "standardize")):
        report.summarize(jr.fit(tables), tmp_path)
        assert "make up the axis" not in (tmp_path / "index.html").read_text(encoding="utf-8")


def test_a_fit_that_uses_presence_is_not_called_the_published_model(tmp_path):
    report.summarize(
        jr.fit(simulate_small_tables(reads=300)["microbes"], use_presence=True), tmp_path
    )
    header = (tmp_path / "index.html").read_text(encoding="utf-8").partition("<main>")[0]
    assert "further evidence" in header
    assert "published model" not in header


def test_a_zero_sum_is_drawn_beyond_every_ratio(page, study):
    ensure_choice(page, "log-ratios", "group")
    ratios = study[2].log_ratios(study[0]).ratios
    points = (
        pd.DataFrame(get_marks(page, "log-ratios", "symbol")).dropna(subset="id").set_index("id")
    )
    is_zero = (ratios["taxa PC1 numerator"] == 0) & (ratios["taxa PC1 denominator"] > 0)
    assert set(points.index[points["kind"] == "numerator is 0"]) == set(ratios.index[is_zero])
    assert is_zero.any()
    assert points["y"][is_zero].max() < ratios["taxa PC1 log-ratio"].min()


def test_exported_svg_has_titles_legend_and_untruncated_labels(page):
    select_choice(page, "top-features", "PC2, acids")
    name, lines = export_svg(page, "top-features")
    assert name == "top-features-PC2-acids.svg"
    assert {"Loading on PC2", "acids", "positive end"} <= set(lines)
    assert sum(line.startswith(f"{LONG_NAME} · ") for line in lines) == 20


def test_menu_matches_chart_after_back_navigation(page, directory):
    select_choice(page, "top-features", "PC2, acids")
    page.goto((directory / "report.css").as_uri())
    page.go_back()
    page.wait_for_selector("body[data-drawn]")
    bar = get_marks(page, "top-features", "rect")[0]
    assert page.input_value("#top-features .menu") == f"{bar['axis']}, {bar['omic']}"


def test_an_omic_has_one_colour(page):
    omic_marks = get_marks(page, "variance", "rect") + get_marks(
        page, "error-by-iteration", "symbol"
    )
    assert len({(mark["omic"], mark["fill"]) for mark in omic_marks}) == 3  # and one for all omics


def test_legends_stay_in_view_on_a_narrow_page(page):
    page.set_viewport_size({"width": 768, "height": 900})
    page.reload()
    page.wait_for_selector("body[data-drawn]")
    boxes = [legend.bounding_box() for legend in page.locator(".role-legend").all()]
    assert max(box["x"] + box["width"] for box in boxes) <= 768


def test_missing_omics_are_listed_and_available_as_a_colour(page, directory):
    table = pd.read_csv(directory / "data" / "omics-of-samples.tsv", sep="\t", index_col=0)
    assert list(table.index[table["taxa"] == "no"].sort_values()) == [
        f"s{n:02}" for n in range(1, 11)
    ]
    select_choice(page, "ordination", "Omics that it lacks")
    assert sum(point["level"] == "taxa" for point in get_marks(page, "ordination", "symbol")) == 10


def test_the_methods_describe_every_filter(tmp_path):
    tables = simulate_small_tables(60, reads=300)
    prepared = jr.prepare_tables(tables["microbes"][5:], "microbes", min_feature_frequency=20)
    rare_count = int(((tables["microbes"][5:] > 0).mean().between(0, 0.2, "right")).sum())
    report.summarize(jr.fit([prepared, tables["metabolites"]]), tmp_path)
    methods = (tmp_path / "index.html").read_text(encoding="utf-8").partition("<h2>Methods")[2]
    assert f"{rare_count} features found in at most 20% of the samples" in methods
    assert "55 had microbes" in methods
    assert "min_" not in methods


def test_optspace_reports_the_range_of_variance_explained(tmp_path):
    model = jr.fit(simulate_small_tables(), solver="optspace")
    report.summarize(model, tmp_path)
    shares = model.variance_explained["PC1"]
    html = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert f"PC1 explains {shares.min():.1%} to {shares.max():.1%} of" in html


def test_advised_depth_adjustment_clears_the_depth_warning(tmp_path):
    table = simulate.generate_study(60, (1,), {"acids": 80}, reads=None).tables["acids"]
    table = table.mul(np.exp(jr.fit(table, 1).scores["PC1"].rank() / 5), axis=0)

    def run_depth_check(**settings):
        report.summarize(jr.fit(table, 1, **settings), tmp_path)
        return pd.read_csv(tmp_path / "data" / "checks.tsv", sep="\t", index_col=0).loc["Depth"]

    assert "adjust_for_depth" in run_depth_check()["Detail"]
    assert not any(word in run_depth_check()["Detail"] for word in ("censored", "equencing"))
    assert run_depth_check(adjust_for_depth=True)["Result"] == "ok"


def test_plot_cv_reports_runs_folds_and_spectrum_threshold(browser, study, tmp_path):
    tables, metadata, _ = study
    runs = {
        "by subject": jr.select_rank(tables, 4, sample_metadata=metadata, n_folds=2),
        "by sample": jr.select_rank(tables, 4, n_folds=3),
    }
    report.plot_cv(runs, tmp_path)
    page, console_errors = open_report(browser, tmp_path)
    findings = page.inner_text(".findings")
    assert "2 sets of 30 samples, keeping the groups of “subject” whole" in findings
    assert "3 sets of 20 samples, taken as independent" in findings
    texts = {mark["text"]: mark["rank"] for mark in get_marks(page, "error-by-rank", "text")}
    assert texts == {f"suggested for {name}": run.suggested_rank for name, run in runs.items()}
    assert min(point["rank"] for point in get_marks(page, "error-by-rank", "symbol")) == 0
    values = pd.DataFrame(get_marks(page, "spectrum-1", "symbol")).pivot_table(
        "value", "axis", "series"
    )
    is_above = values["observed"] > values["needed to count"]
    assert is_above.tolist() == runs["by subject"].spectrum["above"].tolist()
    assert console_errors == []


def test_name_column_selects_the_annotation_and_loadings_keep_all_columns(study):
    model = study[2]
    feature_metadata = pd.DataFrame(
        {"known": "TRUE", "what": "urea", "kegg": "C00086"}, model.feature_ids
    )
    loadings = model.feature_loadings(feature_metadata)
    assert loadings.filter(like="annotation").iloc[0].tolist() == ["urea", "TRUE", "urea", "C00086"]
    assert set(model.feature_loadings(feature_metadata, "kegg")["annotation"]) == {"C00086"}
    with pytest.raises(ValueError, match=r"name_column is 'hmdb'.*'known', 'what', 'kegg'"):
        model.feature_loadings(feature_metadata, "hmdb")


def test_rank_one_biplot_has_a_second_axis_of_equal_range():
    model = jr.fit(simulate_small_tables(), 1)
    biplot = model.biplot()
    assert biplot.samples["PC1"].equals(model.scores["PC1"])
    assert np.ptp(biplot.samples["PC2"]) == np.ptp(model.scores["PC1"])
    assert biplot.proportion_explained["PC2"] == 0
