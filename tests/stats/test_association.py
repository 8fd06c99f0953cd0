"""Association tests on simulated scores: against scipy and scikit-bio, and on null designs."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.spatial.distance import cdist
from skbio import DistanceMatrix
from skbio.stats.distance import permanova

from evaluation.designs import compare_columns
from q2_jointrpca.stats.association import UntestableError, compute_associations
from q2_jointrpca.stats.levels import Comparison
from q2_jointrpca.stats.multiple_testing import compute_q_values
from q2_jointrpca.stats.permutation_tests import BETWEEN, WITHIN, DesignArrays

DRAW_COUNT = 200
# Three standard errors above 5%, for 200 draws.
MAX_FALSE_POSITIVE_RATE = 0.095


def run_column_tests(scores, column, **arrays):
    scores = pd.DataFrame(scores).add_prefix("axis ")
    arrays = replace(DesignArrays.from_sample_count(len(scores)), **arrays)
    return compare_columns(scores, pd.DataFrame({"x": column}), arrays)


def test_large_samples_match_scipy_and_scikit_bio():
    rng = np.random.default_rng(1)
    scores = rng.standard_normal((90, 3))
    groups = rng.choice(list("abc"), 90)
    ages = rng.integers(18, size=90)
    tests = run_column_tests(scores, groups)
    kruskal = stats.kruskal(*(scores[groups == name] for name in "abc"))
    np.testing.assert_allclose(tests.axes["r_squared"] * 89, kruskal.statistic)
    np.testing.assert_allclose(tests.axes["p"], kruskal.pvalue, atol=0.05)
    np.testing.assert_allclose(tests.axes["q"], stats.false_discovery_control(tests.axes["p"]))
    expected = permanova(DistanceMatrix(cdist(scores, scores)), groups, permutations=9999)
    assert tests.permanova["pseudo_f"][0] == pytest.approx(expected["test statistic"])
    assert tests.permanova["p"][0] == pytest.approx(expected["p-value"], abs=0.05)
    spearman = stats.spearmanr(ages, scores[:, 0])
    first = run_column_tests(scores, ages).axes.iloc[0]
    assert first["r_squared"] == pytest.approx(spearman.statistic**2)
    assert first["p"] == pytest.approx(spearman.pvalue, abs=0.05)


def test_strong_effect_has_p_below_permutation_resolution():
    groups = np.arange(200) % 2
    scores = np.random.default_rng(0).standard_normal(200) + 0.7 * groups
    samples = scores[groups == 0], scores[groups == 1]
    lower_bound = stats.brunnermunzel(*samples).pvalue
    upper_bound = stats.kruskal(*samples).pvalue
    assert lower_bound < run_column_tests(scores, groups).axes["p"][0] < upper_bound < 1e-5


@pytest.mark.parametrize(
    ("sample_count", "shift", "method"),
    [
        (10, 9, "exact permutation"),
        (60, 0, "permutation"),
        (60, 9, "F approximation"),
        (1002, 0, "F approximation"),
    ],
)
def test_p_method_names_the_source_of_p(sample_count, shift, method):
    groups = np.arange(sample_count) % 2
    scores = np.random.default_rng(0).standard_normal(sample_count) + shift * groups
    tests = run_column_tests(scores, groups)
    assert tests.axes["test"][0] == "studentised rank ANOVA"
    assert tests.permanova["test"][0] == "studentised multivariate ANOVA"
    for row in (tests.axes.iloc[0], tests.permanova.iloc[0]):
        assert row["p_method"] == method
        if "permutation" in method:
            assert row["p"] == row["p_permutation"] >= 1 / 1000
        elif sample_count > 1000:
            assert np.isnan(row["p_permutation"])
        else:
            assert row["p"] < row["p_permutation"] == 1 / 1000


def test_within_subject_p_is_named_for_sign_flips():
    visits = np.arange(120) % 2
    scores = visits + np.random.default_rng(0).normal(0, 0.1, 120)
    (row,) = run_column_tests(scores, visits, subjects=np.arange(120) // 2).axes.itertuples()
    assert (row.test, row.p_method) == ("sign-flip rank ANOVA", "chi-squared approximation")
    assert row.p < row.p_permutation == 1 / 10_000


def test_p_of_one_from_the_depth_rule_is_named():
    groups = np.arange(120) % 2
    noise, depths = np.random.default_rng(0).standard_normal((2, 120))
    (row,) = run_column_tests(
        noise, groups, depths=(depths + 5 * groups)[:, None]
    ).axes.itertuples()
    assert (row.p, row.p_permutation, row.p_method) == (1, 1, "depth rule")


@pytest.mark.parametrize("size", [3, 4, 6])
@pytest.mark.parametrize("shift", [0.5, 100])
def test_small_groups_get_the_exact_p(size, shift):
    groups = np.arange(2 * size) % 2
    scores = np.random.default_rng(size).standard_normal(2 * size) + shift * groups
    exact = stats.mannwhitneyu(scores[groups == 0], scores[groups == 1], method="exact").pvalue
    assert run_column_tests(scores, groups).axes["p"][0] == pytest.approx(exact)


def test_perfect_rank_correlation_of_five_samples_has_exact_p():
    assert run_column_tests(np.arange(5.0), np.arange(5) ** 2).axes["p"][0] == pytest.approx(
        2 / 120
    )


def test_binary_column_is_categorical_as_numbers_or_text():
    scores = np.random.default_rng(0).standard_normal((30, 2))
    from_numbers = run_column_tests(scores, [0, 1] * 15)
    from_text = run_column_tests(scores, ["no", "yes"] * 15)
    assert len(from_numbers.permanova) == 1
    pd.testing.assert_frame_equal(from_numbers.permanova, from_text.permanova)
    pd.testing.assert_frame_equal(from_numbers.axes, from_text.axes)


SUBJECTS = np.arange(120) // 6
IS_FIFTH = np.arange(120) % 5 == 0


def draw_random_walks(rng, subject_count=20):
    return rng.standard_normal((subject_count, 120 // subject_count)).cumsum(axis=1).ravel()


def simulate_correlated_covariate(rng, effect):
    covariate, independent = rng.standard_normal((2, 120))
    scores = covariate + rng.standard_normal(120) + effect * independent
    return run_column_tests(
        scores, 0.8 * covariate + 0.6 * independent > 0, covariates=covariate[:, None]
    )


def simulate_subject_label(rng, effect):
    labels = rng.permutation(20)[SUBJECTS] % 2
    scores = rng.standard_normal(20)[SUBJECTS] + rng.normal(0, 0.3, 120) + 2 * effect * labels
    return run_column_tests(scores, labels, subjects=SUBJECTS)


def simulate_random_walk(rng, effect, subject_count=20):
    column = draw_random_walks(rng, subject_count)
    subjects = np.arange(120) * subject_count // 120
    scores = draw_random_walks(rng, subject_count) + effect * column
    return run_column_tests(scores, column, subjects=subjects, subject_levels=(WITHIN,))


def simulate_three_long_series(rng, effect):
    return simulate_random_walk(rng, effect, 3)


def simulate_step_change(rng, effect):
    is_late = np.arange(120) % 6 >= rng.integers(1, 6, 20)[SUBJECTS]
    scores = draw_random_walks(rng) + 2 * effect * is_late
    return run_column_tests(scores, is_late, subjects=SUBJECTS, subject_levels=(WITHIN,))


def simulate_unequal_variances(rng, effect):
    return run_column_tests(
        rng.standard_normal(120) * (1 + IS_FIFTH) + 2 * effect * IS_FIFTH, IS_FIFTH
    )


def simulate_missing_omic(rng, effect):
    column = IS_FIFTH ^ (rng.random(120) < 0.2)
    scores = rng.standard_normal(120) * (1 + IS_FIFTH) + IS_FIFTH + effect * column
    return run_column_tests(
        scores, column, measured=np.column_stack((np.ones(120, bool), ~IS_FIFTH))
    )


def simulate_depth_confounding(rng, effect):
    column = np.arange(120) % 2
    depths = rng.standard_normal(120) - column
    scores = depths + rng.standard_normal(120) + effect * -column
    return run_column_tests(scores, column, depths=depths[:, None])


@pytest.mark.parametrize(
    "simulate_tests",
    [
        simulate_correlated_covariate,
        simulate_subject_label,
        simulate_random_walk,
        simulate_three_long_series,
        simulate_step_change,
        simulate_unequal_variances,
        simulate_missing_omic,
        simulate_depth_confounding,
    ],
)
@pytest.mark.calibration
def test_false_positive_rate_is_controlled_and_power_is_high(simulate_tests):
    rng = np.random.default_rng(0)
    null_results = [simulate_tests(rng, 0) for _ in range(DRAW_COUNT)]
    assert np.mean([tests.axes["p"][0] < 0.05 for tests in null_results]) <= MAX_FALSE_POSITIVE_RATE
    assert (
        sum((tests.permanova["p"] < 0.05).sum() for tests in null_results)
        <= MAX_FALSE_POSITIVE_RATE * DRAW_COUNT
    )
    assert np.mean([simulate_tests(rng, 1).axes["p"][0] < 0.05 for _ in range(20)]) >= 0.8


@pytest.mark.calibration
def test_permdisp_detects_dispersion_but_not_location():
    rng = np.random.default_rng(0)

    def compute_dispersion_p(spread, shift):
        scores = rng.standard_normal((120, 3)) * np.where(IS_FIFTH, spread, 1)[:, None]
        return run_column_tests(scores + shift * IS_FIFTH[:, None], IS_FIFTH).permanova[
            "dispersion_p"
        ][0]

    assert compute_dispersion_p(2, 0) < 0.01
    assert np.mean([compute_dispersion_p(1, 3) < 0.05 for _ in range(100)]) <= 0.11


def test_subject_label_with_one_altered_value_is_tested_between_subjects():
    labels = SUBJECTS % 2
    scores = np.random.default_rng(0).standard_normal(20)[SUBJECTS] + 2 * labels
    altered = np.where(np.arange(120) == 7, 1 - labels, labels)
    for column in (labels, altered):
        (row,) = run_column_tests(scores, column, subjects=SUBJECTS).axes.itertuples()
        assert (row.unit, row.n) == (BETWEEN, 20)
        assert row.p < 0.005


def test_within_subject_r_squared_excludes_between_subject_variance():
    rng = np.random.default_rng(0)
    visit = np.arange(120) % 2
    scores = 10 * rng.standard_normal(20)[SUBJECTS] + visit + rng.normal(0, 0.1, 120)
    (row,) = run_column_tests(scores, visit, subjects=SUBJECTS).axes.itertuples()
    assert row.unit == WITHIN
    assert row.r_squared > 0.6
    assert row.p < 0.001


@pytest.mark.parametrize(
    "column", [["x"] * 20, [f"id {n}" for n in range(20)], [np.nan] * 20, [1, 2, 3] + [np.inf] * 17]
)
def test_uninformative_column_is_listed_as_untested(column):
    assert run_column_tests(np.arange(20.0), column).untested == ["x"]


def test_column_confounded_with_measured_omics_is_untested():
    measured = np.column_stack((np.ones(120, bool), ~IS_FIFTH))
    tests = run_column_tests(np.arange(120.0), IS_FIFTH, measured=measured)
    assert "which omics" in tests.why_untested["x"]


def test_a_difference_that_depth_explains_is_not_significant():
    (row,) = simulate_depth_confounding(np.random.default_rng(1), 0).axes.itertuples()
    assert row.p_ignoring_depth < 0.01
    assert row.p > 0.05


@pytest.mark.parametrize(("sample_count", "reason"), [(4, "too few"), (20, "the covariates")])
def test_untestable_comparison_raises_with_its_reason(sample_count, reason):
    responses, predictors = np.random.default_rng(0).standard_normal((2, sample_count, 1))
    comparison = Comparison(
        responses=responses, predictors=predictors, rank_responses=False, rank_predictors=False
    )
    design = replace(DesignArrays.from_sample_count(sample_count), covariates=predictors)
    with pytest.raises(UntestableError, match=reason):
        compute_associations(comparison, design)


def test_nan_p_is_not_counted_as_a_test_and_weighted_p_may_exceed_one():
    np.testing.assert_allclose(compute_q_values(np.array([0.01, np.nan, 1.5])), [0.02, np.nan, 1])
