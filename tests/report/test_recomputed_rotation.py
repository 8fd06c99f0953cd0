"""A rotated model's own figures, recomputed. test_recomputed_vsp.py has the shared figures."""

import numpy as np
import pandas as pd
import pytest

from .community_cases import compute_ipr, fit_case, write_summary

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


@pytest.fixture(scope="module")
def case(studies):
    return fit_case(studies, "rotation")


@pytest.fixture(scope="module")
def page(case, tmp_path_factory):
    return write_summary(case, tmp_path_factory.getbasetemp())


def get_member_loadings(case):
    """Return each feature's module, omic and loading, if that is above 1 in absolute value."""
    z = case.model.feature_factors
    modules = z.abs().idxmax(axis=1)
    members = pd.DataFrame(
        {
            "module": modules,
            "omic": {feature: omic for omic, table in case.tables.items() for feature in table},
            "loading": {feature: z.at[feature, module] for feature, module in modules.items()},
        }
    )
    return members[members["loading"].abs() > 1]


def test_module_bars_are_the_largest_loadings(case, page):
    members = get_member_loadings(case)
    assert page.read_tsv("modules").set_index("id")["module"].to_dict() == dict(members["module"])
    bars = page.get_chart_data("modules").groupby(["group", "kind"])
    for key, loadings in members.groupby(["module", "omic"])["loading"]:
        expected = loadings[loadings.abs().nlargest(8).index]
        assert bars.get_group(key)["text"].tolist() == expected.index.tolist()
        np.testing.assert_allclose(bars.get_group(key)["value"], expected, rtol=1e-4)
    assert "modelled" in page.get_caption("modules")


def test_module_bars_have_the_sign_of_the_raw_trend(case, page):
    for bar in page.get_chart_data("modules").itertuples():
        logs = np.log(case.tables[bar.kind].where(case.tables[bar.kind] > 0))
        values = (logs[bar.text] - (logs - logs.mean()).mean(axis=1)).dropna()
        predictors = case.model.sample_factors.loc[values.index].assign(intercept=1)
        slopes = pd.Series(np.linalg.lstsq(predictors, values, rcond=None)[0], predictors.columns)
        assert slopes[bar.group] * bar.value > 0


def test_mixing_caption_counts_negative_loadings(case, page):
    loadings = get_member_loadings(case)["loading"]
    sentence = f"{len(loadings)} features, {(loadings < 0).sum()} load negatively"
    assert sentence in page.get_caption("mixing-matrix")


def test_baseline_is_low_on_the_sum_of_factors_but_not_on_each(case, page):
    baseline = case.model.sample_factors[case.model.sample_clusters == "baseline"]
    assert (baseline.sum(axis=1) < 0).all()
    assert (baseline > 0).any(axis=None)
    assert "low on the factors taken together, though not always on each" in page.get_headline()


def test_minority_antibiotic_label_names_no_module(case, page):
    is_treated = case.metadata["antibiotic"] == "Yes"
    shares = is_treated.groupby(case.model.sample_clusters).mean()
    assert 2 * is_treated.mean() < shares.max() < 0.5
    assert "Yes (antibiotic)" not in page.get_headline()
    assert "Yes (antibiotic)" in set(page.get_chart_data("labels")["text"])


def test_scree_plot_and_ipr(case, page):
    fitted = case.joint_model.scores @ case.joint_model.loadings.T
    rank = case.model.n_components
    expected = np.linalg.svd(fitted, compute_uv=False)[:rank]
    np.testing.assert_allclose(page.get_chart_data("scree")["value"], expected, rtol=1e-4)
    assert "joint model" in page.get_caption("scree")
    expected_ipr = compute_ipr(fitted, rank)
    drawn = page.get_chart_data("ipr").pivot(index="x", columns="side", values="ipr")
    np.testing.assert_allclose(drawn, expected_ipr, rtol=1e-3)
    for side, highest in expected_ipr.max().items():
        assert f"about {round(1 / highest)} {side} or more" in page.get_caption("ipr")
