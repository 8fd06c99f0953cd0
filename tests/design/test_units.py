"""Detection of subjects, cages and confounders, and the count of independent units."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import report

from .support import (
    SHIFTED_FEATURES,
    assert_shifted_features_are_significant,
    label_groups,
    list_significant_features,
    run_feature_tests,
    simulate_counts,
)

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")

SUBJECTS = np.arange(96) // 6
LABELS = label_groups(SUBJECTS % 2)
NULL_TABLE = simulate_counts(np.zeros(96), SUBJECTS)


def predict_label(table, columns, **options):
    return jr.predict_outcome(table, pd.DataFrame(columns, table.index), "y", **options)


@pytest.mark.parametrize(
    "name", ["infant", "animal", "host", "rat", "ID", "study_id", "record_id", "source"]
)
def test_subjects_are_detected_under_any_name(name):
    tests = run_feature_tests(NULL_TABLE, {"y": LABELS, name: SUBJECTS + 101})
    expected = run_feature_tests(NULL_TABLE, {"y": LABELS, "s": SUBJECTS}, subject_column="s")
    pd.testing.assert_series_equal(tests["p"], expected["p"])
    assert list_significant_features(tests) == []


def test_find_subjects_false_treats_samples_as_independent():
    columns = {"y": LABELS, "subject": SUBJECTS}
    assert (
        len(list_significant_features(run_feature_tests(NULL_TABLE, columns, find_subjects=False)))
        > 5
    )
    metadata = pd.DataFrame(columns, NULL_TABLE.index)
    model = jr.fit(NULL_TABLE, sample_metadata=metadata, find_subjects=False)
    assert model.metadata_tests(metadata).subject_column is None


def test_a_grouping_without_dependence_is_not_the_unit():
    tests = run_feature_tests(simulate_counts(SUBJECTS % 2), {"y": LABELS, "source": SUBJECTS})
    assert set(tests["n"]) == {96}


@pytest.mark.parametrize(("name", "covariates"), [("source", None), ("Subject", ["Subject"])])
@pytest.mark.calibration
def test_a_label_of_subjects_cannot_be_predicted(name, covariates):
    prediction = predict_label(NULL_TABLE, {"y": LABELS, name: SUBJECTS}, covariates=covariates)
    assert prediction.subject_column == name
    assert prediction.p > 0.05


def test_edges_allow_for_subjects_detected_from_the_data():
    other = simulate_counts(np.zeros(96), SUBJECTS, seed=1).add_prefix("b")
    tables = {"a": NULL_TABLE, "b": other}
    metadata = pd.DataFrame({"source": SUBJECTS}, NULL_TABLE.index)
    assert len(jr.fit(tables).feature_network(tables=tables).edges) > 20
    assert len(jr.fit(tables, sample_metadata=metadata).feature_network(tables=tables).edges) <= 2


def test_many_cages_are_the_units():
    cages = SUBJECTS
    columns = {"y": LABELS, "cage": cages, "mouse_id": np.arange(96) // 2}
    tests = run_feature_tests(NULL_TABLE, columns)
    assert set(tests["n"]) == {16}
    assert list_significant_features(tests) == []


def test_few_cages_are_reported_as_a_confounder_before_the_figures(tmp_path):
    cages = SUBJECTS // 4
    table = simulate_counts(np.zeros(96), cages)
    columns = {"y": label_groups(cages % 2), "cage_number": cages + 1, "mouse_id": SUBJECTS}
    metadata = pd.DataFrame(columns, table.index)
    with pytest.warns(jr.JointRPCAWarning, match="'y' cannot be separated from 'cage_number'"):
        report.plot_feature_tests(jr.feature_tests(table, metadata, "y"), tmp_path / "tests")
    report.summarize(jr.fit(table), tmp_path / "model", metadata)
    for page in tmp_path.glob("*/index.html"):
        text_before_figures = page.read_text(encoding="utf-8").partition("<figure")[0]
        assert "96 samples of 16 subjects lie in only 4 groups" in text_before_figures


def test_an_identifier_is_preferred_to_a_factor_that_crosses_it():
    surfaces = np.arange(96) % 8
    houses = np.arange(96) // 8
    table = simulate_counts(np.zeros(96), houses) * simulate_counts(np.zeros(96), surfaces, seed=1)
    columns = {"y": label_groups(houses % 2), "site_id": houses, "surface": surfaces.astype(str)}
    assert set(run_feature_tests(table, columns)["allowed_for"]) == {"site_id"}


def test_a_treatment_by_visit_interaction_is_estimated_within_subjects():
    subjects, is_post = np.divmod(np.arange(80), 2)
    is_drug = subjects % 2
    table = simulate_counts(1.5 * is_drug * is_post + 0.5 * is_post, subjects)
    columns = {
        "subject": subjects,
        "arm": np.where(is_drug, "drug", "placebo"),
        "visit": np.where(is_post, "post", "pre"),
        "drug_post": is_drug * is_post,
    }
    from_product_column = run_feature_tests(
        table, columns, "drug_post", covariates=["arm", "visit"]
    )
    tests = run_feature_tests(table, columns, "visit", interaction_column="arm")
    assert_shifted_features_are_significant(tests)
    assert_shifted_features_are_significant(from_product_column)
    np.testing.assert_allclose(tests["effect"], from_product_column["effect"], atol=0.1)
    assert tests.loc[SHIFTED_FEATURES, "effect"].mean() == pytest.approx(1.5, abs=0.25)


@pytest.mark.calibration
def test_leave_one_out_gives_significant_p_for_strong_effect():
    is_case = np.arange(20) % 2
    table = simulate_counts(2 * is_case)
    assert predict_label(table, {"y": label_groups(is_case)}, n_folds=20).p < 0.02


def test_unlabelled_test_samples_are_predicted():
    is_case = np.arange(45) % 2
    is_test = np.arange(45) >= 30
    columns = {
        "y": np.where(is_test, None, label_groups(is_case)),
        "split": np.where(is_test, "test", "train"),
    }
    prediction = predict_label(simulate_counts(2 * is_case), columns, train_test_column="split")
    assert prediction.predictions["predicted"][-15:].tolist() == label_groups(is_case)[30:].tolist()


@pytest.mark.parametrize(
    ("name", "subject_column", "column"),
    [
        ("franzosa-ibd", None, "diagnosis"),
        ("mammalian", "HostSpecies", "diet"),
        ("88-soils", None, "ph"),
        ("qiita-10333", "house_number", "village"),
    ],
)
def test_real_findings_stay_significant(studies, name, subject_column, column):
    metadata = studies.load_metadata(name)
    model = jr.fit(studies.load_tables(name), sample_metadata=metadata)
    tests = model.metadata_tests(metadata)
    assert tests.subject_column == subject_column
    assert tests.axes.loc[tests.axes["column"] == column, "q"].min() < 0.05


@pytest.mark.parametrize(
    ("name", "subject_column"),
    [
        ("sleep-apnea", "host_subject_id"),
        ("ibd-2538", "host_subject_id"),
        ("ihmp-matched", "subject"),
    ],
)
def test_real_subjects_are_detected_in_a_renamed_column(studies, name, subject_column):
    metadata = studies.load_metadata(name).rename(columns={subject_column: "source"})
    model = jr.fit(studies.load_tables(name), sample_metadata=metadata)
    assert model.metadata_tests(metadata).subject_column == "source"


def test_exposure_in_sleep_apnea_is_confounded_with_cage(studies):
    metadata = studies.load_metadata("sleep-apnea")
    with pytest.warns(jr.JointRPCAWarning, match="'exposure_type' cannot be separated from 'cage"):
        jr.feature_tests(studies.load_tables("sleep-apnea"), metadata, "exposure_type")
