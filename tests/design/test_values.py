"""Irregular metadata gives the result of clean metadata, or an error with the cause."""

import io
import json

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import report
from q2_jointrpca.design.columns import parse_column
from q2_jointrpca.estimators import JointRPCA

from .support import (
    SHIFTED_FEATURES,
    assert_shifted_features_are_significant,
    label_groups,
    list_significant_features,
    run_feature_tests,
    simulate_counts,
)

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")

IS_CASE = np.arange(60) % 2 == 1
AGES = np.random.default_rng(1).integers(18, 80, 60).tolist()
TABLE = simulate_counts(IS_CASE)
RESULT_COLUMNS = ["effect", "low", "high", "p", "q"]


def parse_cells(cells, name="x"):
    return parse_column(pd.Series(cells, [f"s{n}" for n in range(len(cells))], name=name))


@pytest.mark.parametrize(
    "text",
    [
        *("NA", "N/A", "n.a.", "nan", "#N/A", " ", "not applicable", "Not Collected"),
        *("not provided", "restricted access", "missing", "missing: control sample"),
    ],
)
def test_missing_value_spelling_is_parsed_as_nan(text):
    column = parse_cells([text, *map(str, AGES)])
    assert column.type == "numeric"
    np.testing.assert_array_equal(column.values, [np.nan, *AGES])


def test_a_missing_covariate_excludes_its_sample_and_stays_a_number():
    columns = {"y": label_groups(IS_CASE), "age": ["NA", *map(str, AGES[1:])]}
    with pytest.warns(jr.JointRPCAWarning, match=r"1 sample \(no value of 'age'\)"):
        tests = run_feature_tests(TABLE, columns, covariates=["age"])
    clean_columns = {"y": label_groups(IS_CASE[1:]), "age": AGES[1:]}
    expected = run_feature_tests(TABLE[1:], clean_columns, covariates=["age"])
    pd.testing.assert_frame_equal(tests[RESULT_COLUMNS], expected[RESULT_COLUMNS])
    assert_shifted_features_are_significant(tests)
    assert json.loads(tests["design"].iloc[0])["rows"]["Samples"] == "59"

    model = jr.fit(TABLE, sample_metadata=pd.DataFrame(columns, TABLE.index), covariates=["age"])
    assert len(model.scores) == 59
    assert model.covariate_variance["age"].max() < 0.05


def test_missing_text_for_all_controls_is_not_a_group():
    severity = np.where(IS_CASE, np.linspace(1, 9, 60).astype(str), "NA")
    tests = jr.fit(TABLE).metadata_tests(pd.DataFrame({"severity": severity}, TABLE.index))
    assert set(tests.axes["n"]) == {30}
    assert tests.axes["q"].min() > 0.05


def test_none_is_a_group_and_the_reference():
    assert parse_cells(["Drug", "None"] * 5).list_levels() == ["None", "Drug"]


def test_other_text_among_numbers_is_an_error_if_modelled_and_else_untested():
    metadata = pd.DataFrame({"y": label_groups(IS_CASE), "age": [*AGES[:59], ">89"]}, TABLE.index)
    with pytest.raises(ValueError, match=r"'age' must hold numbers, but has '>89' .*'s60'"):
        jr.feature_tests(TABLE, metadata, "y", covariates=["age"])
    assert_shifted_features_are_significant(jr.feature_tests(TABLE, metadata, "y"))
    assert "'>89'" in jr.fit(TABLE).metadata_tests(metadata).why_untested["age"]


def test_case_and_spaces_do_not_split_a_group():
    labels = ["Control", "case ", " CONTROL", *label_groups(IS_CASE)[3:]]
    with pytest.warns(jr.JointRPCAWarning, match="'Control' as 'control'"):
        tests = run_feature_tests(TABLE, {"y": labels})
    expected = run_feature_tests(TABLE, {"y": label_groups(IS_CASE)})
    pd.testing.assert_frame_equal(
        tests[[*RESULT_COLUMNS, "contrast"]], expected[[*RESULT_COLUMNS, "contrast"]]
    )


@pytest.mark.parametrize("genotypes", [["AA", "Aa", "aa"], ["A/a", "a/a"], ["AaBb", "aabb"]])
def test_genotypes_stay_distinct(genotypes):
    assert set(parse_cells(genotypes * 4).values) == set(genotypes)


def test_repeated_whole_numbers_are_codes_unless_declared_numeric():
    batches = np.arange(60) // 20 + 1
    table = simulate_counts(batches == 2)
    is_case = np.where(batches == 2, np.arange(60) % 10 > 0, np.arange(60) % 10 == 0)
    columns = {"y": label_groups(is_case), "step": batches}
    assert list_significant_features(run_feature_tests(table, columns, covariates=["step"])) == []
    assert_shifted_features_are_significant(run_feature_tests(table, columns, "step"))
    as_slope = run_feature_tests(table, columns, covariates=["step"], numeric_columns=["step"])
    assert len(list_significant_features(as_slope)) >= 4  # false hits, from a slope over the codes


@pytest.mark.parametrize(
    ("reference", "other"),
    [
        ("pre", "post"),
        ("before", "after"),
        ("baseline", "aftercare"),
        ("vehicle", "drug"),
        ("sham", "lesion"),
    ],
)
def test_the_default_reference_is_the_untreated_group(reference, other):
    assert parse_cells([other, reference] * 5).list_levels() == [reference, other]


@pytest.mark.parametrize("date_format", ["%Y-%m-%d", "%Y%m%d", "%d/%m/%Y", "%m/%d/%Y"])
def test_dates_are_parsed_as_days(date_format):
    dates = pd.date_range("2023-12-20", periods=60).strftime(date_format)
    np.testing.assert_array_equal(np.diff(parse_cells(dates).values), 1)


def test_compact_dates_as_the_time_column_give_the_model_of_days():
    dates = pd.date_range("2023-12-20", periods=60).strftime("%Y%m%d").astype(int)
    metadata = pd.DataFrame({"date": dates, "day": np.arange(60)}, TABLE.index)
    by_date, by_day = (jr.fit(TABLE, sample_metadata=metadata, time_column=c) for c in metadata)
    np.testing.assert_allclose(by_date.scores, by_day.scores, atol=1e-6)


def test_a_date_with_an_ambiguous_day_and_month_is_invalid():
    assert "YYYY-MM-DD" in parse_cells([f"{day:02}/03/2024" for day in range(1, 12)]).error


def test_row_numbers_are_not_matched_to_numeric_sample_ids():
    table = TABLE.set_axis([str(number) for number in range(1, 61)])
    metadata = pd.DataFrame({"sample-id": range(1, 61), "y": label_groups(IS_CASE)})
    assert jr.feature_tests(table, metadata, "y").loc[SHIFTED_FEATURES, "effect"].min() > 0.7
    with pytest.raises(ValueError, match="index_col"):
        jr.feature_tests(table, metadata[["y"]], "y")


def test_metadata_that_r_wrote_as_csv_needs_no_index():
    lines = (f'"{s}","{y}",NA' for s, y in zip(TABLE.index, label_groups(IS_CASE), strict=True))
    metadata = pd.read_csv(io.StringIO("\n".join(['"","y","bmi"', *lines])))
    assert_shifted_features_are_significant(jr.feature_tests(TABLE, metadata, "y"))


def test_where_selects_samples_in_every_table():
    metadata = pd.DataFrame({"y": label_groups(IS_CASE), "age": AGES}, TABLE.index)
    tables = {"a": TABLE, "b": simulate_counts(IS_CASE, seed=1).add_prefix("b")}
    expected_ids = metadata.index[metadata["age"] > 30].tolist()
    prepared = jr.prepare_tables(tables, name="a", sample_metadata=metadata, where="age>30")
    assert [frame.index.tolist() for frame in prepared.to_frames().values()] == [expected_ids] * 2
    assert set(jr.feature_tests(tables, metadata, "y", where="age>30")["n"]) == {len(expected_ids)}


def test_every_page_reports_samples_missing_from_metadata(tmp_path):
    metadata = pd.DataFrame({"y": label_groups(IS_CASE)}, TABLE.index)[:44]
    report.plot_feature_tests(jr.feature_tests(TABLE, metadata, "y"), tmp_path / "tests")
    report.summarize(jr.fit(TABLE, sample_metadata=metadata), tmp_path / "model", metadata)
    for page in tmp_path.glob("*/index.html"):
        assert "16 samples (not in the metadata)" in page.read_text(encoding="utf-8")


def test_an_estimator_matches_integer_column_labels():
    frame = TABLE.set_axis(range(40), axis=1)
    estimator = JointRPCA(2).fit(frame)
    np.testing.assert_allclose(estimator.transform(frame.iloc[:, ::-1]), estimator.transform(frame))
    with pytest.raises(ValueError, match="columns that were given to fit"):
        estimator.transform(frame.rename(columns={0: 99}))
