import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import phenotypes
from evaluation.metrics import compute_pseudo_f
from q2_jointrpca import simulate

from ..support import (
    PROJECTION_TOLERANCE,
    SMALL_TABLE_SIZES,
    assert_frames_close,
    compute_abs_correlation,
    create_sample_metadata,
    run_first_in_fast_tier,
    simulate_small_tables,
)

SIGNS = np.array([-1.0, 1.0])


def simulate_effects(strengths, seed=0, **effects):
    planted = simulate.generate_study(np.column_stack(list(effects.values())), strengths, seed=seed)
    return planted.tables, create_sample_metadata(planted.scores, **effects)


def test_equal_weighting_finds_signal_in_a_small_omic():
    planted = simulate.generate_study(60, (0.5,), {"small": 50}, reads=None)
    wide = simulate.generate_study(60, (), {"wide": 5000}, reads=None, noise=1.5, seed=1)
    tables = {**wide.tables, **planted.tables}
    assert jr.fit(tables).proportion_explained.max() < 0.03
    model = jr.fit(tables, weighting="equal")
    assert compute_abs_correlation(model.scores["PC1"], planted.scores[0]) > 0.95
    assert model.variance_explained["PC1"]["small"] > 10 * model.variance_explained["PC1"]["wide"]


def test_noise_weighting_ignores_units():
    counts, other = simulate_small_tables(reads=None).values()
    fits = [
        jr.fit(
            [counts, jr.prepare_tables(np.log(other) * unit, transform="none")],
            weighting="noise",
            tolerance=1e-6,
        )
        for unit in (1, 1000)
    ]
    assert fits[0].scores.corrwith(fits[1].scores).abs().min() > 0.9999


def test_a_tables_weight_decides_between_two_signals():
    first, second = (
        simulate.generate_study(60, (1,), {n: 80}, reads=None, seed=s) for s, n in enumerate("ab")
    )
    for upweighted, other in ((first, second), (second, first)):
        model = jr.fit(
            [jr.prepare_tables(upweighted.tables, weight=5), jr.prepare_tables(other.tables)], 2
        )
        assert compute_abs_correlation(model.scores["PC1"], upweighted.scores[0]) > 0.95


def test_adjusting_for_batch_puts_disease_first():
    tables, metadata = simulate_effects(
        (1.5, 0.4), batch=SIGNS[np.arange(80) % 2], disease=SIGNS[np.arange(80) // 40]
    )
    metadata["batch"] = metadata["batch"].map({-1: "first", 1: "second"})
    assert compute_abs_correlation(jr.fit(tables).scores["PC1"], metadata["disease"]) < 0.3
    model = jr.joint_rpca(tables, sample_metadata=metadata, covariates=["batch"])
    assert compute_abs_correlation(model.scores["PC1"], metadata["disease"]) > 0.95
    assert (model.covariate_variance["batch"] > model.variance_explained["PC1"]).all()
    one = {name: table[:1] for name, table in tables.items()}
    assert_frames_close(model.transform(one, metadata), model.scores[:1], PROJECTION_TOLERANCE)


def test_coefficients_are_per_unit_of_the_covariate():
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 80, 200)
    group = np.arange(200) % 2
    planted = simulate.generate_study(
        np.column_stack((age, group, rng.standard_normal(200))),
        (0.05, 1, 1),
        SMALL_TABLE_SIZES,
        reads=None,
    )
    metadata = create_sample_metadata(planted.scores, age=age, group=np.array(["a", "b"])[group])
    coefficients = jr.fit(
        planted.tables, 1, sample_metadata=metadata, covariates=["age", "group"]
    ).covariate_coefficients
    truth = pd.concat(v - v.mean() for v in planted.loadings.values())
    for column, true_column in (("age", 0), ("group: b vs a", 1)):
        assert np.polyfit(truth[true_column], coefficients[column], 1)[0] == pytest.approx(
            1, abs=0.05
        )


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["a"] * 40, "'a' for every training sample"),
        (["a", "b"] * 19 + ["c", "c"], "level 'c', which no training sample has"),
        ([1.0] * 39 + [np.inf], "must hold numbers, but has 'inf'"),
    ],
)
def test_invalid_covariates_raise(values, message):
    metadata = create_sample_metadata(
        simulate_small_tables()["microbes"], site=values, split=["train"] * 38 + ["test"] * 2
    )
    with pytest.raises(ValueError, match=message):
        jr.fit(
            simulate_small_tables(),
            sample_metadata=metadata,
            covariates=["site"],
            train_test_column="split",
        )


def test_adjusting_decomposer_removes_facility_and_preserves_time(studies):
    tables = studies.load_tables("decomposer")
    metadata = studies.load_metadata("decomposer")
    plain = jr.fit(tables).scores
    adjusted = jr.fit(tables, sample_metadata=metadata, covariates=["facility"]).scores
    assert compute_pseudo_f(adjusted, metadata["facility"]) <= 0.1 * compute_pseudo_f(
        plain, metadata["facility"]
    )
    before, after = (
        s.corrwith(metadata["add_0c"], method="spearman").abs().max() for s in (plain, adjusted)
    )
    assert after >= max(0.9 * before, 0.5)


def test_adjusting_for_depth_removes_its_axis():
    table = simulate.generate_study(100, (), {"a": 400}).tables["a"]
    rng = np.random.default_rng(0)
    table.iloc[:50] = rng.binomial(table.iloc[:50], 0.1)
    depth = np.log(table.sum(axis=1))
    assert compute_abs_correlation(jr.fit(table, 1, zeros="missing").scores["PC1"], depth) > 0.8
    model = jr.fit(table, 1, adjust_for_depth=True, zeros="missing")
    assert compute_abs_correlation(model.scores["PC1"], depth) < 0.15
    assert_frames_close(model.transform(table[:2]), model.scores[:2], 1e-9)


@pytest.fixture(scope="module")
def longitudinal():
    subject = np.arange(120) // 6
    week = np.arange(120) % 6 * 2.0
    trend = np.sin(week / 2)
    flare = SIGNS[np.random.default_rng(0).integers(2, size=120)]
    tables, metadata = simulate_effects(
        (1.5, 0.5, 0.35), trend=trend / trend.std(), group=SIGNS[subject % 2], flare=flare
    )
    return tables, metadata.assign(subject=subject, week=week)


@pytest.mark.parametrize(
    ("ordinate", "expected_effect"),
    run_first_in_fast_tier(
        [("samples", "group"), ("between-subjects", "group"), ("within-subjects", "flare")]
    ),
)
@pytest.mark.calibration
def test_a_time_trend_is_regressed_out(longitudinal, ordinate, expected_effect):
    tables, metadata = longitudinal
    assert compute_abs_correlation(jr.fit(tables).scores["PC1"], metadata["trend"]) > 0.95
    model = jr.joint_rpca(
        tables,
        2,
        sample_metadata=metadata,
        subject_column="subject",
        time_column="week",
        ordinate=ordinate,
    )
    effect = metadata[expected_effect]
    by_subject = model.scores.groupby(metadata["subject"])
    if ordinate == "within-subjects":
        effect = effect - effect.groupby(metadata["subject"]).transform("mean")
    assert compute_abs_correlation(model.scores["PC1"], effect) > 0.9
    assert (by_subject.std().max(axis=None) < 1e-9) == (ordinate == "between-subjects")
    one_subject = {name: table[:6] for name, table in tables.items()}
    assert_frames_close(
        model.transform(one_subject, metadata), model.scores[:6], PROJECTION_TOLERANCE
    )
    assert np.isfinite(model.bootstrap(tables, 10).uncertainty.errors).all()


def test_presence_finds_groups_that_abundances_cannot():
    rng = np.random.default_rng(0)
    group = np.arange(60) % 2
    probabilities = np.where(np.arange(300) % 2 == group[:, None], 0.4, 0.15) * rng.uniform(
        0.4, 1.6, (60, 1)
    )
    table = pd.DataFrame(
        rng.lognormal(3, 1, probabilities.shape)
        * (rng.random(probabilities.shape) < probabilities),
        simulate.make_sequential_ids("s", 60),
    )
    assert compute_abs_correlation(jr.fit(table, 1, zeros="missing").scores["PC1"], group) < 0.5
    model = jr.joint_rpca(table, 2, use_presence=True)
    assert compute_abs_correlation(model.scores["PC1"], group) > 0.9
    assert model.scores.apply(compute_abs_correlation, b=(table > 0).sum(axis=1)).max() < 0.2
    assert_frames_close(model.transform(table[:1]), model.scores[:1], 1e-9)


def test_presence_separates_villages(studies):
    tables = studies.load_tables("qiita-10333")
    labels = studies.load_metadata("qiita-10333")["village"]
    aucs = [
        phenotypes.compute_held_out_auc(
            jr.fit(
                tables, sample_metadata=split, train_test_column="split", use_presence=True
            ).scores,
            labels,
            split,
        )
        for split in phenotypes.draw_splits(labels, 5)
    ]
    assert np.mean(aucs) >= 0.95


@pytest.mark.parametrize("omics", [2, 3])
@pytest.mark.parametrize("seed", range(3))
def test_swapped_samples_are_flagged(seed, omics):
    rng = np.random.default_rng(seed)
    tables, _ = simulate_effects(
        (1, 0.7, 0.5),
        seed,
        group=SIGNS[np.arange(80) % 2],
        a=rng.normal(size=80),
        b=rng.normal(size=80),
    )
    tables = dict(list(tables.items())[:omics])
    assert not jr.fit(tables).agreement()["disagrees"].any()
    tables["microbes"] = tables["microbes"].rename(index={"s01": "s02", "s02": "s01"})
    model = jr.fit(tables)
    flagged = model.agreement().query("disagrees")
    assert list(flagged.index) == ["s01", "s02"]
    assert omics == 2 or set(flagged["suspect"]) == {"microbes"}
    assert model.omic_scores()["microbes"].corrwith(model.scores).min() > 0.85


def test_prediction_accuracy_matches_the_error_on_a_missing_omic():
    tables = simulate.generate_study(200, reads=None).tables
    model = jr.joint_rpca({**tables, "proteins": tables["proteins"][60:]}, n_test_samples=40)
    with pytest.warns(
        jr.JointRPCAWarning, match=r"'proteins' is predicted.*60 samples.*R-squared of 0\.[78]"
    ):
        predicted = model.denoise()["proteins"][:60]
    logs = np.log(tables["proteins"])
    clr = logs.sub(logs.mean(axis=1), axis=0)
    r_squared = (
        1 - ((clr[:60] - predicted) ** 2).sum().sum() / ((clr[:60] - clr.mean()) ** 2).sum().sum()
    )
    assert model.prediction_accuracy["proteins"] == pytest.approx(r_squared, abs=0.07)
