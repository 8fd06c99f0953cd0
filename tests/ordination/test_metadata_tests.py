"""Test how the study design affects the metadata tests of scores and log-ratios."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import simulate_depth
from q2_jointrpca import simulate

from ..support import (
    SMALL_TABLE_SIZES,
    assert_frames_close,
    create_sample_metadata,
    simulate_small_tables,
)

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
parametrize_zeros = pytest.mark.parametrize("zeros", ["missing", "censored"])
SUBJECT = np.arange(160) // 8
VISIT = np.arange(160) % 2


@pytest.fixture(scope="module")
def repeated_study():
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((20, 3))[SUBJECT] + rng.normal(0, 0.2, (160, 3))
    scores[:, 0] += 0.4 * VISIT
    tables = simulate.generate_study(scores, sizes=SMALL_TABLE_SIZES, reads=None).tables
    random_labels = {f"label {n}": rng.permutation(["a", "b"] * 10)[SUBJECT] for n in range(20)}
    return tables, create_sample_metadata(
        tables["microbes"], subject=SUBJECT, visit=VISIT, **random_labels
    )


@pytest.mark.calibration
def test_subject_detection_controls_false_positives_from_repeated_samples(repeated_study):
    tables, metadata = repeated_study
    model = jr.fit(tables)
    naive_p, adjusted_p = (
        model.metadata_tests(metadata, find_subjects=find_subjects).permanova.set_index("column")[
            "p"
        ]
        for find_subjects in (False, True)
    )
    assert (naive_p.drop("visit") < 0.05).mean() > 0.5
    assert (adjusted_p.drop("visit") < 0.05).mean() <= 0.15
    assert adjusted_p["visit"] < 0.01


@pytest.mark.parametrize(
    ("name", "n_subjects", "is_detected"),
    [
        ("host_subject_id", 20, True),
        ("Subject", 2, True),
        ("Participant ID", 20, True),
        ("mouse", 20, True),
        ("patient", 2, False),
        ("subject", 160, False),
        ("subject_age", 20, False),
        ("plate", 20, False),
    ],
)
def test_subject_column_is_detected_by_name_and_cardinality(
    repeated_study, name, n_subjects, is_detected
):
    model = jr.fit(repeated_study[0]["microbes"])
    metadata = create_sample_metadata(
        model.scores, **{name: [f"S{n % n_subjects}" for n in range(160)]}
    )
    assert model.metadata_tests(metadata).subject_column == (name if is_detected else None)


def test_detected_subject_column_can_be_overridden_or_disabled(repeated_study):
    tables, metadata = repeated_study
    metadata = metadata.iloc[:, :2].assign(cage=SUBJECT // 2)
    with_subjects = jr.fit(tables, sample_metadata=metadata)
    assert with_subjects.settings.subject_column == "subject"
    assert with_subjects.metadata_tests(metadata, "cage").subject_column == "cage"
    assert with_subjects.metadata_tests(metadata, find_subjects=False).subject_column is None
    without_subjects = jr.fit(tables, sample_metadata=metadata, find_subjects=False)
    assert without_subjects.metadata_tests(metadata).subject_column is None
    assert_frames_close(with_subjects.scores, without_subjects.scores, 0)
    assert_frames_close(with_subjects.transform(tables), with_subjects.scores)


def test_each_sample_with_a_missing_subject_is_a_separate_unit(repeated_study):
    tables, metadata = repeated_study
    labels = metadata["subject"].astype(object)
    labels.iloc[:4] = [None, "not applicable", "not applicable", " "]
    metadata = metadata[["label 0"]].assign(subject=labels)
    model = jr.fit(tables, sample_metadata=metadata)
    assert set(model.metadata_tests(metadata).axes["n"]) == {20 + 4}


def test_detected_subjects_are_resampled_as_groups(repeated_study):
    tables, metadata = repeated_study
    model = jr.fit(tables["microbes"], 1)
    detected, specified = (
        model.bootstrap(tables["microbes"], 10, sample_metadata=metadata, group_column=column)
        for column in (None, "subject")
    )
    pd.testing.assert_frame_equal(detected.feature_loadings(), specified.feature_loadings())


@pytest.mark.parametrize(
    ("ordinate", "unit", "untested"),
    [
        ("between-subjects", "subjects", "visit"),
        ("within-subjects", "samples, within subjects", "label 0"),
    ],
)
def test_only_the_ordinated_level_is_tested(repeated_study, ordinate, unit, untested):
    tables, metadata = repeated_study
    model = jr.fit(tables, sample_metadata=metadata, subject_column="subject", ordinate=ordinate)
    tests = model.metadata_tests(metadata.iloc[:, :3])
    assert set(tests.axes["unit"]) == {unit}
    assert tests.untested == [untested]


@parametrize_zeros
def test_adjusted_scores_have_zero_mean_in_each_covariate_group(studies, zeros):
    tables = studies.load_tables("mammalian")
    metadata = studies.load_metadata("mammalian")
    tables = {"16S": tables["16S"], "scfa": tables["scfa"]}
    model = jr.fit(tables, sample_metadata=metadata, covariates=["diet"], zeros=zeros)
    assert model.scores.groupby(metadata["diet"]).mean().abs().max(axis=None) < 1e-9
    assert_frames_close(model.transform(tables), model.scores, 1e-3)
    assert "adjusted" in model.metadata_tests(metadata).why_untested["diet"]


@parametrize_zeros
def test_surplus_axis_is_uncorrelated_with_the_covariate(zeros):
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((60, 2))
    tables = simulate.generate_study(scores, (2, 0.5), SMALL_TABLE_SIZES).tables
    metadata = create_sample_metadata(tables["microbes"], age=scores[:, 0])
    model = jr.fit(tables, sample_metadata=metadata, covariates=["age"], zeros=zeros)
    assert model.scores.corrwith(metadata["age"]).abs().max() < 1e-9


@parametrize_zeros
@pytest.mark.parametrize("as_proportions", [False, True])
@pytest.mark.calibration
def test_depth_thinning_is_not_significant(zeros, as_proportions):
    rng = np.random.default_rng(0)
    frames = []
    for seed in range(15):
        table = simulate.generate_study(60, (0.5,), {"a": 300}, reads=3000, seed=seed).tables["a"]
        is_thinned = rng.permutation(60) % 2 == 0
        table = simulate_depth.thin_samples(table, is_thinned, rng)
        model = jr.fit(
            table.div(table.sum(axis=1), axis=0) if as_proportions else table, zeros=zeros
        )
        frames.append(model.metadata_tests(create_sample_metadata(table, thinned=is_thinned)).axes)
    tests = pd.concat(frames)
    assert (tests["p"] < 0.05).mean() < 0.12
    assert zeros == "censored" or (tests["p_ignoring_depth"] < 0.05).mean() > 0.25


def test_antibiotics_are_significant_within_ihmp_subjects(studies):
    metadata = studies.load_metadata("ihmp")
    axes = (
        jr.fit(studies.load_tables("ihmp"), 10)
        .metadata_tests(metadata[["subject", "week", "antibiotics"]])
        .axes
    )
    within = axes.query("column == 'antibiotics' and unit == 'samples, within subjects'")
    assert within["p"].min() < 0.001
    assert within["q"].min() < 0.05


@parametrize_zeros
def test_ibd_is_significant_for_axes_and_log_ratios(studies, zeros):
    model = jr.fit(studies.load_tables("franzosa-ibd"), zeros=zeros)
    metadata = studies.load_metadata("franzosa-ibd")
    assert model.metadata_tests(metadata).axes.query("column == 'ibd'")["q"].min() < 1e-10
    ratios = model.log_ratio_tests(metadata).query("column == 'ibd' and axis == 'PC1'")
    assert len(ratios) == 2
    assert ratios["q"].max() < 1e-5


def test_missing_ratios_are_counted_per_group():
    table = simulate_small_tables(reads=150)["microbes"]
    model = jr.fit({"m": table}, 1)
    groups = pd.Series(np.where(model.scores["PC1"] > 0, "high", "low"), table.index)
    missing_by_group = model.log_ratios().ratios["m PC1 log-ratio"].isna().groupby(groups)
    assert missing_by_group.sum().sum() > 0
    (row,) = model.log_ratio_tests(groups.to_frame("side")).itertuples()
    assert row.missing == "; ".join(
        f"{name}: {g.sum()} of {len(g)}" for name, g in missing_by_group
    )
    sums = model.log_ratios().ratios.iloc[:, 1:]
    assert row.n == sums.any(axis=1).sum() > 40 - missing_by_group.sum().sum()


def test_ratios_are_tested_between_subjects_only_if_folds_group_by_subject(repeated_study):
    tables, metadata = repeated_study
    without_subjects, with_subjects = (
        set(
            jr.fit(tables, sample_metadata=fit_metadata).log_ratio_tests(metadata.iloc[:, :3])[
                "column"
            ]
        )
        for fit_metadata in (None, metadata)
    )
    assert without_subjects == {"visit"}
    assert with_subjects == {"visit", "label 0"}


def test_tests_use_subjects_that_are_too_few_to_hold_out():
    rng = np.random.default_rng(0)
    subjects = np.arange(8).repeat(8)
    samples = simulate.make_sequential_ids("s", 64)
    tables = {}
    for omic in ("a", "b"):
        logs = rng.normal(0, 1, (8, 40))[subjects] + rng.normal(0, 0.5, (64, 40))
        tables[omic] = pd.DataFrame(np.exp(logs), samples, simulate.make_sequential_ids(omic, 40))
    metadata = pd.DataFrame({"subject": subjects, "arm": subjects % 2}, samples)
    model = jr.fit(tables, sample_metadata=metadata)
    assert model.omic_relations()["p"].min() > 0.01
    assert model.metadata_tests(metadata[["arm"]]).subject_column == "subject"
