"""Draws the manual's figures: ``python -m scripts.draw_figures OUTPUT_DIRECTORY``."""

import sys
import tempfile
from functools import partial
from pathlib import Path

import q2_jointrpca as jr
from evaluation.browser import launch_chromium, open_report
from q2_jointrpca import example_data, report


def draw_figures(output_directory):
    cohort = example_data.cohort()
    survey = example_data.simulate_survey()
    second_cohort = example_data.simulate_second_cohort()
    tables = jr.prepare_tables(cohort.tables, feature_metadata=cohort.taxonomy)
    metadata = cohort.metadata
    model = jr.joint_rpca(tables, sample_metadata=metadata)
    matched_tables = jr.prepare_tables(
        second_cohort.tables, feature_metadata=second_cohort.taxonomy, group_by="accession"
    )
    replication = model.replicate(
        matched_tables, second_cohort.metadata, "diagnosis", model_metadata=metadata
    )
    tests = jr.feature_tests(tables, metadata, "diagnosis", covariates="site")
    prediction = jr.predict_outcome(tables, metadata, "diagnosis", covariates="fibre")
    pages = {
        ("ordination", "metadata-tests", "top-features", "log-ratios"): partial(
            report.summarize, model, sample_metadata=metadata
        ),
        ("strongest",): partial(report.plot_network, model.feature_network(tables=tables)),
        ("effects",): partial(report.plot_replication, replication),
        ("volcano",): partial(report.plot_feature_tests, tests),
        ("models",): partial(report.plot_prediction, prediction),
        ("mixing-matrix",): partial(
            report.plot_mixing_matrix,
            jr.vsp(survey.tables["microbes"]),
            sample_metadata=survey.metadata,
        ),
    }
    with launch_chromium() as browser:
        for figures, write_report in pages.items():
            with tempfile.TemporaryDirectory() as report_directory:
                write_report(Path(report_directory))
                page, _ = open_report(browser, Path(report_directory))
                for figure in figures:
                    page.locator(f"#{figure} .chart svg.marks").screenshot(
                        path=output_directory / f"{figure}.png"
                    )


if __name__ == "__main__":
    draw_figures(Path(sys.argv[1]))
