"""The trajectories page, recomputed from a real study."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.interpolate import CubicSpline

import q2_jointrpca as jr
from evaluation.browser import open_report
from q2_jointrpca import report

from .rendered_page import get_marks, select_choice

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
RATIO = "16S PC1 log-ratio"


@pytest.fixture(scope="module")
def study(studies, browser, tmp_path_factory):
    metadata = studies.load_metadata("sleep-apnea").drop(columns="cage_number")
    metadata.columns = ["group", "subject", "age"]
    tables = studies.subset_samples(studies.load_tables("sleep-apnea"), metadata.index)
    counts = studies.to_frames(tables)["16S"]
    model = jr.fit(tables, sample_metadata=metadata, zeros="censored")
    directory = tmp_path_factory.mktemp("report")
    report.plot_trajectories(model, directory, metadata, "age", "group")
    features = model.log_ratios().features.query("axis == 'PC1'")
    sums = features.groupby("side")["feature"].apply(lambda ids: counts[ids].sum(axis=1))
    with np.errstate(divide="ignore"):
        ratio = np.log(sums["numerator"] / sums["denominator"])
    samples = metadata.assign(ratio=ratio)[np.isfinite(ratio).reindex(metadata.index)]
    page, errors = open_report(browser, directory)
    select_choice(page, "courses", RATIO)
    yield SimpleNamespace(samples=samples, directory=directory, page=page)
    assert errors == []


def fit_spline(samples, knots, grid):
    basis = CubicSpline(knots, np.eye(len(knots)), bc_type="natural")
    coefficients = np.linalg.lstsq(basis(samples["age"]), samples["ratio"], rcond=None)[0]
    return basis(grid) @ coefficients


def test_points_are_ratios_of_raw_counts(study):
    points = pd.DataFrame(get_marks(study.page, "courses", "symbol")).set_index("id")
    assert sorted(points.index) == sorted(study.samples.index)
    points = points.loc[study.samples.index]
    np.testing.assert_allclose(points[["time", "value"]], study.samples[["age", "ratio"]], 1e-4)
    assert points["group"].to_dict() == study.samples["group"].to_dict()


@pytest.mark.parametrize("group", ["Air", "IHH"])
def test_a_curve_is_a_natural_spline_with_a_jackknife_band(study, group):
    samples = study.samples[study.samples["group"] == group]
    curves = pd.read_table(study.directory / "data" / "courses.tsv")
    curve = curves[(curves["measure"] == RATIO) & (curves["group"] == group)]
    knots = np.quantile(samples["age"].unique(), np.linspace(0, 1, 5))
    mean = fit_spline(samples, knots, curve["time"])
    subjects = samples["subject"].unique()
    refits = [fit_spline(samples[samples["subject"] != s], knots, curve["time"]) for s in subjects]
    freedom = len(subjects) - 1
    margin = stats.t.ppf(0.975, freedom) * np.sqrt(freedom * np.var(refits, axis=0))
    expected = np.column_stack((mean, mean - margin, mean + margin))
    np.testing.assert_allclose(curve[["mean", "low", "high"]], expected, atol=1e-3)
    assert "a fitted spline" in study.page.inner_text("#courses figcaption")


def test_headlines_list_the_measures_that_pass_the_correction(study):
    tests = pd.read_table(study.directory / "data" / "tests.tsv")
    findings = study.page.locator("header li").all_inner_texts()
    openings = {"group": "Differs by", "time": "Changes with", "group by time": "Takes another"}
    for term, opening in openings.items():
        rows = tests[tests["term"] == term]
        q_values = pd.Series(stats.false_discovery_control(rows["p"]), rows["measure"])
        significant = q_values[q_values < 0.05]
        (finding,) = (text for text in findings if text.startswith(opening))
        for measure, q in significant[:3].items():
            assert f"{measure} (q\u00a0=\u00a0{q:.1g})" in finding
        assert finding.count("(q") == min(len(significant), 3)
        assert (f"and {len(significant) - 3} more" in finding) == (len(significant) > 3)
    # The table's P is adjusted, so the raw means of the subjects check only its conclusion.
    means = study.samples.groupby(["group", "subject"])["ratio"].mean()
    assert stats.ttest_ind(means["Air"], means["IHH"]).pvalue < 0.01
    assert tests.set_index(["measure", "term"]).at[(RATIO, "group"), "q"] < 0.05
    assert "adjusted for sequencing depth" in study.page.inner_text("#tests figcaption")


def test_the_methods_count_the_ratios_that_are_drawn(study):
    labels = study.page.locator("#courses .menu option").all_text_contents()
    ratio_count = sum(label.endswith("log-ratio") for label in labels)
    assert f"axes and {ratio_count} of their log-ratios" in study.page.inner_text("main")
