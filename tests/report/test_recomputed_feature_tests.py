"""The numbers on the feature-tests page, recomputed from the raw tables of real studies."""

import numpy as np
import pytest
from scipy import stats

import q2_jointrpca as jr
from q2_jointrpca import report

from .written_page import read_page

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")


def test_a_page_of_intensities_gives_their_geometric_means_and_t_tests(studies, tmp_path):
    table = studies.to_frames(studies.load_tables("franzosa-ibd"))["metabolites"]
    table = table.loc[:, (table > 0).all()]
    metadata = studies.load_metadata("franzosa-ibd").query("diagnosis != 'UC'")
    tests = jr.feature_tests(jr.prepare_tables(table, transform="log"), metadata, "diagnosis")
    report.plot_feature_tests(tests, tmp_path)
    page = read_page(tmp_path)

    logs = np.log(table.loc[metadata.index, tests.index])
    cases, controls = (logs[metadata["diagnosis"] == group] for group in ("CD", "Control"))
    effects = cases.mean() - controls.mean()
    # The variance is the larger of the pooled one and the sandwich, which is Welch's.
    t = np.min([abs(stats.ttest_ind(cases, controls, equal_var=e)[0]) for e in (True, False)], 0)
    freedom = len(logs) - 2
    significant_count = (stats.false_discovery_control(2 * stats.t.sf(t, freedom)) < 0.05).sum()
    volcano = page.get_chart_data("volcano").sort_values("effect")
    np.testing.assert_allclose(volcano["effect"], np.sort(effects), rtol=2e-3, atol=1e-4)
    np.testing.assert_allclose(
        volcano["height"], -np.log10(2 * stats.t.sf(t, freedom))[effects.argsort()], rtol=0.1
    )
    top = page.read_tsv("top-effects").set_index("feature-id")
    reach = stats.t.ppf(0.975, freedom) * abs(effects) / t
    np.testing.assert_allclose(top["low"], (effects - reach)[top.index], atol=0.01)

    is_significant = tests["q"] < 0.05
    assert is_significant.sum() == pytest.approx(significant_count, abs=1)
    higher, lower = ((sign * effects[is_significant] > 0).sum() for sign in (1, -1))
    assert (
        f"of {len(effects)} features tested, {higher} are higher and {lower} lower"
        in page.get_headline()
    )
    assert f"{np.exp(effects.iloc[t.argmax()]):.3g} times as much" in page.get_headline()


def test_the_headline_gives_the_raw_prevalences_of_an_absent_feature(studies, tmp_path):
    table = studies.to_frames(studies.load_tables("sleep-apnea"))["16S"]
    metadata = studies.load_metadata("sleep-apnea")
    tests = jr.feature_tests(table, metadata, "exposure_type")
    report.plot_feature_tests(tests, tmp_path)
    shares = (table.loc[metadata.index, tests.index] > 0).groupby(metadata["exposure_type"]).mean()
    np.testing.assert_allclose(tests[["prevalence: Air", "prevalence: IHH"]], shares.T)
    best = shares[tests["p"].idxmin()]
    expected = f"detected in {best['IHH']:.0%} of IHH and {best['Air']:.0%} of Air samples"
    assert expected in read_page(tmp_path).get_headline()
    assert tests["effect"].abs().max() < np.log(1000)


@pytest.mark.parametrize(
    ("name", "column"),
    [("sleep-apnea", "exposure_type"), ("franzosa-ibd", "diagnosis"), ("88-soils", "ph")],
)
def test_no_significant_effect_has_an_interval_across_zero(studies, name, column):
    tests = jr.feature_tests(studies.load_tables(name), studies.load_metadata(name), column)
    significant = tests[tests["q"] < 0.05]
    assert len(significant) > 10
    assert (significant["low"] * significant["high"] > 0).all()
