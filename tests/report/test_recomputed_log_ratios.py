"""The log-ratio figure and table of the Joint-RPCA page, recomputed from a real study."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation.browser import open_report
from q2_jointrpca import report

from .rendered_page import get_marks

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
COLUMN = "exposure_type"


@pytest.fixture(scope="module")
def study(studies, tmp_path_factory):
    metadata = studies.load_metadata("sleep-apnea")[[COLUMN]]
    tables = studies.subset_samples(studies.load_tables("sleep-apnea"), metadata.index)
    model = jr.fit(tables, zeros="censored")
    directory = tmp_path_factory.mktemp("report")
    report.summarize(model, directory, metadata)
    return studies.to_frames(tables)["16S"], metadata[COLUMN], model, directory


@pytest.fixture(scope="module")
def page(browser, study):
    page, errors = open_report(browser, study[-1])
    yield page
    assert errors == []


def compute_ratio(counts, loadings):
    """Return the first ratio that is finite for 90% of the samples, and its features per side."""
    order = loadings.sort_values().index
    numerators = counts[order[::-1]].cumsum(axis=1).to_numpy()
    denominators = counts[order].cumsum(axis=1).to_numpy()
    with np.errstate(divide="ignore", invalid="ignore"):
        ratios = np.log(numerators / denominators)
    index = max(np.argmax(np.isfinite(ratios).mean(axis=0) >= 0.9), 9)
    return pd.Series(ratios[:, index], counts.index), index + 1


def test_points_are_ratios_of_raw_counts(study, page):
    counts, _, model, _ = study
    expected, feature_count = compute_ratio(counts, model.loadings["PC1"])
    points = (
        pd.DataFrame(get_marks(page, "log-ratios", "symbol")).dropna(subset="id").set_index("id")
    )
    finite = expected[np.isfinite(expected)]
    assert len(finite) >= 0.9 * len(counts)
    assert points["y"][finite.index].to_numpy() == pytest.approx(finite.to_numpy(), rel=1e-4)
    labels = expected[np.isinf(expected)].map(
        {np.inf: "denominator is 0", -np.inf: "numerator is 0"}
    )
    assert len(labels) > 0
    assert points["shown"].drop(finite.index).to_dict() == labels.to_dict()
    assert f"{feature_count} features from each end" in page.text_content("#log-ratios .chart")


def test_boxes_and_axis_labels_exclude_the_positions_of_infinite_ratios(study, page):
    counts, groups, model, _ = study
    ratio, _ = compute_ratio(counts, model.loadings["PC1"])
    finite = ratio[np.isfinite(ratio)]
    expected = finite.groupby(groups).describe()[["count", "25%", "50%", "75%"]]
    symbols = pd.DataFrame(get_marks(page, "log-ratios", "symbol"))
    boxes = symbols[symbols["id"].isna()].set_index("level").loc[expected.index]
    np.testing.assert_allclose(boxes[["count", "low", "y", "high"]], expected, atol=1e-3)
    labels = page.locator("#log-ratios .role-axis-label text").all_text_contents()
    ticks = pd.to_numeric(pd.Series(labels).str.replace("\u2212", "-"), errors="coerce").dropna()
    assert len(ticks) > 2
    assert ticks.between(finite.min() - 0.5, finite.max() + 0.5).all()
    assert "finite ratios only" in page.inner_text("#log-ratios figcaption")


def test_the_table_of_tests_counts_the_raw_zero_sums(study):
    counts, groups, model, directory = study
    tests = pd.read_table(directory / "data" / "log-ratio-tests.tsv").set_index("axis")
    assert len(tests) == 3
    for axis, row in tests.iterrows():
        ratio, _ = compute_ratio(counts, model.loadings[axis])
        by_group = (~np.isfinite(ratio)).groupby(groups)
        assert row["missing"] == "; ".join(f"{name}: {g.sum()} of {len(g)}" for name, g in by_group)
        assert row["n"] == ratio.count()
        r_squared = ratio.rank().corr(groups == "Air") ** 2
        assert row["r_squared"] == pytest.approx(r_squared, abs=1e-4)
