"""Names of columns and groups that Vega could parse as an expression."""

import numpy as np
import pytest

import q2_jointrpca as jr
from evaluation import simulate_outcomes
from evaluation.browser import open_report
from evaluation.simulate_cohorts import CohortSimulator
from evaluation.simulate_visits import simulate_visits
from q2_jointrpca import example_data, report

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
COLUMN = r"used\unused 5\" tube"
GROUP = r"a\x \" + b"


def write_trajectories(directory, column, group):
    tables, metadata = simulate_visits(0)
    metadata = metadata.replace({"diet": group}).rename(columns={"day": column, "arm": group})
    report.plot_trajectories(jr.fit(tables["microbes"]), directory, metadata, column, group)


def simulate_classes(column, group):
    tables, metadata, _ = simulate_outcomes.simulate_sparse_signature(0, n=40, shift=2)
    table = tables["microbes"].add_suffix(group)
    return table, metadata.replace({"ill": group}).rename(columns={"outcome": column})


def write_feature_tests(directory, column, group):
    report.plot_feature_tests(jr.feature_tests(*simulate_classes(column, group), column), directory)


def write_classification(directory, column, group):
    report.plot_prediction(
        jr.predict_outcome(*simulate_classes(column, group), column, n_folds=2), directory
    )


def write_regression(directory, column, group):
    table, metadata = simulate_classes(column, group)
    metadata[column] = np.arange(len(metadata))
    report.plot_prediction(jr.predict_outcome(table, metadata, column, n_folds=2), directory)


def write_replication(directory, column, group):
    rng = np.random.default_rng(0)
    tables, model_metadata = CohortSimulator().draw_first_cohort(rng)
    new_tables, new_metadata = CohortSimulator().draw_second_cohort(rng, n=100)
    model_metadata, new_metadata = (
        m.replace({"ill": group}).rename(columns={"group": column})
        for m in (model_metadata, new_metadata)
    )
    replication = jr.fit(tables).replicate(
        new_tables, new_metadata, column, model_metadata=model_metadata
    )
    report.plot_replication(replication, directory)


def get_titles(page):
    return page.locator(".role-axis-title, .role-legend-title, .role-title").all_text_contents()


@pytest.mark.parametrize(
    "write",
    [
        write_trajectories,
        write_feature_tests,
        write_classification,
        write_regression,
        write_replication,
    ],
)
def test_name_with_backslashes_is_rendered_verbatim(browser, tmp_path, write):
    write(tmp_path, COLUMN, GROUP)
    page, console_errors = open_report(browser, tmp_path)
    assert any(COLUMN in title for title in get_titles(page))
    assert console_errors == []


@pytest.mark.parametrize(
    ("write", "column"),
    [
        (write_trajectories, "constructor"),
        (write_trajectories, "if"),
        (write_classification, "constructor"),
    ],
)
def test_javascript_reserved_column_name_is_rendered(browser, tmp_path, write, column):
    write(tmp_path, column, "valueOf")
    page, console_errors = open_report(browser, tmp_path)
    assert column in get_titles(page)
    assert console_errors == []


def test_javascript_reserved_omic_and_group_names_are_rendered(browser, tmp_path):
    example = example_data.cohort(n_subjects=12)
    names = ["constructor", "toString", "__proto__"]
    tables = dict(zip(names, example.tables.values(), strict=True))
    groups = example.metadata["diagnosis"]
    metadata = groups.replace({groups.iloc[0]: "valueOf"}).to_frame()
    report.summarize(jr.fit(tables), tmp_path, metadata)
    page, console_errors = open_report(browser, tmp_path)
    labels = page.locator(".role-axis-label text, .role-legend-label text").all_text_contents()
    assert {*names, "valueOf"} <= set(labels)
    assert console_errors == []
