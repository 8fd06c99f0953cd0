"""Tests of single features, against textbook results and on tables with known changes."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import q2_jointrpca as jr
from evaluation.simulate_spike_ins import confound_depth, rarefy_counts, spike_features
from q2_jointrpca import simulate
from q2_jointrpca.stats.abundance import thin_counts
from q2_jointrpca.stats.tobit import CensoredValues, fit_tobit

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
SUBJECTS = np.arange(120) // 4


def simulate_counts(seed, has_repeats=False):
    rng = np.random.default_rng(seed)
    logs = rng.normal(0, 1.5, 300) + rng.normal(0, 0.8, (120, 300))
    if has_repeats:
        logs += rng.normal(0, 0.8, (30, 300))[SUBJECTS]
    reads = simulate.draw_read_counts(np.exp(logs), 5000, rng)
    return pd.DataFrame(
        reads, simulate.make_sequential_ids("s", 120), simulate.make_sequential_ids("f", 300)
    )


def test_tobit_fit_maximizes_its_likelihood():
    rng = np.random.default_rng(0)
    design = np.column_stack((np.ones(400), rng.standard_normal((400, 2))))
    limits = rng.normal(0.5, 0.5, 400)
    values = rng.normal(design @ [0, 1, -0.5], 1.5)
    is_zero = values < limits

    def compute_loss(x):
        cells = stats.norm(design @ x[:3], np.exp(x[3]))
        return -np.where(is_zero, cells.logcdf(limits), cells.logpdf(values)).sum()

    cells = CensoredValues(
        values=values[None],
        weights=np.ones((1, 400)),
        probabilities=~is_zero[None] * 1.0,
        limits=limits[None],
    )
    expected = optimize.minimize(compute_loss, np.zeros(4)).x[:3]
    assert fit_tobit(cells, design).coefficients[0] == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("design", ["independent", "between", "within"])
def test_signed_values_match_scipy_t_test(design):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.standard_normal((60, 8))).add_prefix("f").add_prefix("s", axis=0)
    subjects = np.arange(60) // 2
    metadata = pd.DataFrame(
        {"group": (np.arange(60) if design == "within" else subjects) % 2}, table.index
    )
    if design != "independent":
        metadata["subject"] = subjects
    tests = jr.feature_tests(jr.prepare_tables(table, transform="none"), metadata, "group")
    group_values = [table[metadata["group"] == group].to_numpy() for group in (1, 0)]
    if design == "between":
        group_values = [values.reshape(15, 2, -1).mean(axis=1) for values in group_values]
    expected = (stats.ttest_rel if design == "within" else stats.ttest_ind)(*group_values)
    assert np.allclose(tests["effect"], group_values[0].mean(axis=0) - group_values[1].mean(axis=0))
    assert np.allclose(tests["p"], expected.pvalue, atol=0.01)
    assert np.allclose(tests["low"], expected.confidence_interval().low, atol=0.02)


DESIGNS = {
    "plain": {},
    "fourfold depth": {"depth": 4},
    "a fifth one way": {"share": 0.2, "one_way": True},
    "few cases": {"cases": 0.15},
    "between subjects": {"subjects": SUBJECTS},
    "within subjects": {"subjects": SUBJECTS, "within": True},
}


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.calibration
def test_spike_ins_are_detected_with_controlled_fdr(design):
    rates = []
    for seed in range(6):
        table = simulate_counts(seed, has_repeats="subjects" in design)
        draw = spike_features(table, np.random.default_rng(seed), **DESIGNS[design])
        rates.append(draw.compute_rates(jr.feature_tests(draw.table, draw.metadata, "group")["q"]))
    false_discovery_rate, power = np.mean(rates, axis=0)
    assert false_discovery_rate <= 0.1
    assert power > 0.45


@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.calibration
def test_false_positive_rate_is_controlled_under_the_null(design):
    tables = (simulate_counts(seed, has_repeats="subjects" in design) for seed in range(20))
    rng = np.random.default_rng(0)
    draws = (spike_features(table, rng, **DESIGNS[design] | {"share": 0}) for table in tables)
    results = [jr.feature_tests(draw.table, draw.metadata, "group") for draw in draws]
    assert sum(tests["q"].min() < 0.05 for tests in results) <= 3
    assert (pd.concat(results)["p"].dropna() < 0.05).mean() < 0.07


def test_effects_are_relative_to_the_features_that_did_not_change():
    draw = spike_features(simulate_counts(0), np.random.default_rng(0), share=0.2, one_way=True)
    tests = jr.feature_tests(draw.table, draw.metadata, "group").query("prevalence > 0.8")
    truth = draw.truth[tests.index]
    assert tests["effect"].groupby(truth).mean().tolist() == pytest.approx([0, np.log(4)], abs=0.12)
    assert ((tests["low"] < truth) & (truth < tests["high"])).mean() > 0.9


def test_effect_masked_by_structural_zeros_is_significant_where_detected():
    rng = np.random.default_rng(0)
    table = simulate_counts(0)
    is_case = np.arange(120) % 2 == 0
    table["f001"] = rng.poisson(np.where(is_case, 900, 300)) * (rng.random(120) < 0.4)
    metadata = pd.DataFrame({"group": np.where(is_case, "case", "control")}, table.index)
    row = jr.feature_tests(table, metadata, "group").loc["f001"]
    assert (row["basis"], row["contrast"]) == ("where detected", "case vs control")
    assert row["low"] < np.log(3) < row["high"]
    assert row["q"] < 1e-4


def simulate_trend(steps):
    table = simulate.generate_study(120, (0.1,), {"f": 100}, reads=None).tables["f"]
    table["f-001"] *= np.exp(0.5 * steps)
    return table


STEPS = np.arange(120) % 4
STAGES = ["well", "early", "middle", "late"]


@pytest.mark.parametrize(
    ("values", "options", "effect", "contrast"),
    [
        (STEPS * 10.0, {"numeric_columns": ["x"]}, 0.05, "per unit"),
        (STEPS * 10.0, {}, 1.5, "30 vs 0"),
        (np.array(STAGES)[STEPS], {"order": STAGES}, 0.5, "per stage from well to late"),
        (pd.Categorical.from_codes(STEPS, STAGES, True), {}, 0.5, "per stage from well to late"),
        (np.array(STAGES)[STEPS], {"reference": "well"}, 1.5, "late vs well"),
    ],
)
def test_column_type_determines_contrast_and_effect(values, options, effect, contrast):
    table = simulate_trend(STEPS)
    tests = jr.feature_tests(table, pd.DataFrame({"x": values}, table.index), "x", **options)
    assert tests.index[tests["q"] < 0.01].tolist() == ["f-001"]
    assert tests.at["f-001", "contrast"] == contrast
    assert tests.at["f-001", "low"] < effect < tests.at["f-001", "high"]


def test_adjusting_for_a_covariate_removes_its_effect():
    table = simulate_trend(STEPS)
    noise = np.random.default_rng(0).normal(0, 0.7, 120)
    metadata = pd.DataFrame({"age": STEPS, "x": STEPS + noise}, table.index)
    assert jr.feature_tests(table, metadata, "x").at["f-001", "q"] < 1e-4
    assert jr.feature_tests(table, metadata, "x", covariates="age").at["f-001", "p"] > 0.05


def test_untestable_features_have_nan_and_rare_features_have_no_row():
    table = simulate_trend(STEPS)
    metadata = pd.DataFrame({"x": np.where(STEPS > 1, "b", "a")}, table.index)
    table.loc[STEPS > 1, "f-002"] = np.nan
    table.iloc[3:, 2] = 0
    metadata.iloc[:2, 0] = [None, "not collected"]
    with pytest.warns(jr.JointRPCAWarning, match=r"Left out: 2 samples \(no value of 'x'"):
        tests = jr.feature_tests(table, metadata, "x")
    assert tests.index[tests["p"].isna()].tolist() == ["f-002"]
    assert tests.index.tolist() == table.columns.drop("f-003").tolist()
    assert set(tests["n_too_rare"]) == {1}
    assert set(tests["n"]) == {118}


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        ("a", {}, "does not vary"),
        ([*range(119), "<5"], {}, "must hold numbers, but has '<5'"),
        ([f"id{n}" for n in range(120)], {}, "has 120 groups"),
        (STEPS, {"covariates": ["collinear"]}, "cannot be told from the covariates"),
        (STEPS, {"covariates": ["x"]}, "cannot also be adjusted for"),
        (np.array(STAGES)[STEPS], {"order": STAGES[:3]}, "order lacks 'late'"),
    ],
)
def test_untestable_column_raises(values, options, message):
    table = simulate_trend(STEPS)
    metadata = pd.DataFrame({"x": values, "collinear": STEPS * 2}, table.index)
    with pytest.raises(ValueError, match=message):
        jr.feature_tests(table, metadata, "x", **options)


def test_small_group_with_larger_variance_has_controlled_false_positive_rate():
    is_case = np.arange(100) < 15
    values = np.random.default_rng(0).normal(0, np.where(is_case, 4, 1)[:, None], (100, 400))
    table = pd.DataFrame(values).add_prefix("f").add_prefix("s", axis=0)
    metadata = pd.DataFrame({"group": np.where(is_case, "case", "control")}, table.index)
    tests = jr.feature_tests(jr.prepare_tables(table, transform="none"), metadata, "group")
    assert (tests["p"] < 0.05).mean() < 0.08  # the pooled variance baseline_q gives 0.3


@pytest.mark.parametrize("min_count", [1, 2, 10])
@pytest.mark.parametrize("factor", [0.05, 0.5, 0.99])
def test_expected_thinning_is_the_sum_over_the_binomial(min_count, factor):
    totals = np.array([10, 25, 70, 400, 5000])
    thinned_counts = np.arange(min_count, 5001)[:, None]
    masses = stats.binom.pmf(thinned_counts, totals, factor)
    probabilities, logs, _ = thin_counts(totals * 1.0, np.full(5, factor), min_count)
    np.testing.assert_allclose(probabilities, masses.sum(axis=0), atol=1e-6)
    np.testing.assert_allclose(
        probabilities * logs, (masses * np.log(thinned_counts)).sum(axis=0), atol=2e-3
    )


@pytest.mark.parametrize("detected_count", [10, 20])
def test_a_feature_absent_from_one_group_has_a_finite_effect(detected_count):
    table = simulate_counts(0)
    is_case = np.arange(120) < 60
    table["f001"] = np.random.default_rng(0).poisson(40, 120) * (np.arange(120) < detected_count)
    metadata = pd.DataFrame({"group": np.where(is_case, "case", "control")}, table.index)
    row = jr.feature_tests(table, metadata, "group").loc["f001"]
    assert 0 < row["low"] < row["effect"] < row["high"] < 12
    assert (row["prevalence: case"], row["prevalence: control"]) == (detected_count / 60, 0)
    fisher = stats.fisher_exact([[detected_count, 60 - detected_count], [0, 60]]).pvalue
    assert fisher / 3 < row["p"] < 0.01


def test_each_contrast_has_its_own_q_and_an_interval_that_agrees_with_its_p():
    table = simulate_counts(0)
    groups = np.array(["control", "same", "shifted"])[np.arange(120) % 3]
    table.loc[groups == "shifted", table.columns[:30]] *= 5
    tests = jr.feature_tests(table, pd.DataFrame({"group": groups}, table.index), "group")
    for contrast, (min_count, max_count) in {
        "same vs control": (0, 1),
        "shifted vs control": (15, 35),
    }.items():
        low, high, p, q = (
            tests[f"{name}: {contrast}"].dropna() for name in ("low", "high", "p", "q")
        )
        np.testing.assert_allclose(q, stats.false_discovery_control(p))
        np.testing.assert_array_equal(low * high > 0, p < 0.05)
        assert min_count <= (q < 0.05).sum() <= max_count


def test_low_depth_group_does_not_reduce_power_of_other_contrasts():
    draw = spike_features(simulate_counts(0), np.random.default_rng(0))
    blanks = np.random.default_rng(0).binomial(simulate_counts(1)[:20].astype(int), 0.02)
    blanks = pd.DataFrame(blanks, columns=draw.table.columns).add_prefix("blank", axis=0)
    table = pd.concat([draw.table, blanks])
    metadata = draw.metadata.reindex(table.index, fill_value="blank")
    baseline_q = jr.feature_tests(draw.table, draw.metadata, "group")["q"]
    q_with_blanks = jr.feature_tests(table, metadata, "group")["q: case vs control"]
    assert draw.compute_rates(q_with_blanks)[1] > draw.compute_rates(baseline_q)[1] - 0.1


@pytest.mark.parametrize("depth_fold", [4, 20])
def test_depth_confounding_in_a_real_table_gives_few_false_positives(studies, depth_fold):
    table = studies.load_tables("decomposer")["16S"]
    is_common = (table.matrix_data > 0).sum(axis=1).A1 >= 40
    table = table.filter(table.ids("observation")[is_common], "observation", inplace=False)
    counts = table.to_dataframe(dense=True).T.iloc[::2, ::3]
    power_gains = []
    for seed in range(5):
        rng = np.random.default_rng(seed)
        draw = confound_depth(counts[counts.sum(axis=1) > 1000], rng, depth_fold)
        tables = (draw.table, rarefy_counts(draw.table, rng))
        q, rarefied_q = (jr.feature_tests(t, draw.metadata, "group")["q"] for t in tables)
        assert (q[draw.truth[q.index] == 0] < 0.05).sum() <= 10
        power_gains.append(draw.compute_rates(q)[1] - draw.compute_rates(rarefied_q)[1])
    assert np.mean(power_gains) >= 0
