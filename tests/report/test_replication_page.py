"""The page of a replication, checked against its result."""

import numpy as np
import pytest

import q2_jointrpca as jr
from evaluation.browser import open_report
from evaluation.simulate_cohorts import CohortSimulator
from q2_jointrpca import report

from .rendered_page import export_svg, get_marks, select_choice

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
NAMES = {"ill": "<b>ill", "control": "control"}


def test_charts_and_findings_match_the_replication(browser, tmp_path):
    rng = np.random.default_rng(0)
    tables, model_metadata = CohortSimulator().draw_first_cohort(rng)
    new_tables, metadata = CohortSimulator().draw_second_cohort(rng, n=100)
    replication = jr.fit(tables).replicate(
        new_tables, metadata.replace(NAMES), "group", model_metadata=model_metadata.replace(NAMES)
    )
    report.plot_replication(replication, tmp_path)
    page, console_errors = open_report(browser, tmp_path)

    effects = replication.effects.set_index(["measure", "cohort"])
    points = get_marks(page, "effects", "symbol")
    assert len(points) == len(effects)
    for point in points:
        expected = effects.loc[(point["measure"], point["cohort"]), "effect"]
        assert point["at_x"] == pytest.approx(400 * expected, abs=0.1)
    confirmed_count = (effects["verdict"] == "replicates").sum() // 2
    assert "<b>ill vs control: of" in page.inner_text("header")
    assert f"the new one confirms {confirmed_count};" in page.inner_text("header")
    assert "50 of 150 in microbes" in page.inner_text("header")

    select_choice(page, "loadings", "metabolites, PC2")
    y_values = [point["y"] for point in get_marks(page, "loadings", "symbol")]
    loadings = replication.loadings.query("omic == 'metabolites'")
    assert y_values == pytest.approx(loadings["PC2 new"].tolist(), rel=1e-3)
    assert "metabolites, PC2" in " ".join(export_svg(page, "loadings")[1])
    assert console_errors == []
