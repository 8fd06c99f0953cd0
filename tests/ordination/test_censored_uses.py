"""Projection, extensions and analyses of a model with censored zeros."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import simulate_depth
from evaluation.metrics import compute_subspace_error
from q2_jointrpca import report, simulate

from ..support import (
    assert_frames_close,
    compute_abs_correlation,
    create_sample_metadata,
    simulate_small_tables,
)

SIGNS = np.array([-1.0, 1.0])


def take_samples(tables, samples):
    return {name: table[samples] for name, table in tables.items()}


@pytest.mark.parametrize("transform", ["rclr", "log"])
def test_projection_does_not_depend_on_the_batch(transform, tmp_path):
    tables = simulate_small_tables(60, reads=300)
    jr.fit(jr.prepare_tables(take_samples(tables, slice(40)), transform=transform)).save(tmp_path)
    model = jr.JointRPCAModel.load(tmp_path)
    batch_scores = model.transform(tables)
    # One table has a dropout rate, whose lookup tables are accurate to four digits.
    assert_frames_close(batch_scores[:40], model.scores, 1e-4)
    for sample in (0, 50):
        alone = slice(sample, sample + 1)
        assert_frames_close(model.transform(take_samples(tables, alone)), batch_scores[alone], 1e-5)


def test_test_samples_do_not_affect_the_fit():
    tables = simulate_small_tables(reads=300)
    metadata = create_sample_metadata(tables["microbes"], split=["train"] * 30 + ["test"] * 10)
    model = jr.joint_rpca(tables, sample_metadata=metadata, train_test_column="split")
    alone = jr.fit(take_samples(tables, slice(30)))
    assert_frames_close(model.loadings, alone.loadings, 0)
    assert_frames_close(model.scores, alone.transform(tables), 1e-5)


def test_a_blank_cell_and_an_unlisted_feature_are_missing_and_not_zero():
    planted = simulate.generate_study(120, sizes={"a": 300})
    table = planted.tables["a"]
    model = jr.fit(table[:80])
    cohort = table[80:]
    removed_ids = model.loadings["PC1"].nlargest(60).index
    complete = model.transform(cohort)
    unlisted = model.transform(cohort.drop(columns=removed_ids))
    assert_frames_close(
        model.transform(cohort.assign(**dict.fromkeys(removed_ids, np.nan))), unlisted, 1e-6
    )
    zeroed = model.transform(cohort.assign(**dict.fromkeys(removed_ids, 0)))
    shifts = [
        (actual - complete)["PC1"].mean() / complete["PC1"].std() for actual in (unlisted, zeroed)
    ]
    assert abs(shifts[0]) < 0.15
    assert shifts[1] < -0.7


@pytest.mark.calibration
def test_an_omic_that_a_sample_lacks_is_missing_and_is_predicted():
    planted = simulate.generate_study(150)
    tables = {**planted.tables, "proteins": planted.tables["proteins"][50:]}
    model = jr.joint_rpca(tables, n_test_samples=30)
    assert compute_subspace_error(model.scores[:50], planted.scores[:50]) < 0.02
    assert model.omic_scores()["proteins"].corrwith(model.scores).min() > 0.95
    assert model.prediction_accuracy.min() > 0.35
    unrelated = {**tables, "proteins": simulate.generate_study(150, seed=1).tables["proteins"]}
    assert jr.joint_rpca(unrelated, n_test_samples=30).prediction_accuracy["proteins"] < 0.1


@pytest.mark.calibration
def test_swapped_samples_are_flagged():
    scores = np.random.default_rng(0).standard_normal((80, 3))
    scores[:, 0] = SIGNS[np.arange(80) % 2]
    tables = simulate.generate_study(scores).tables
    assert not jr.fit(tables).agreement()["disagrees"].any()
    tables["microbes"] = tables["microbes"].rename(index={"s01": "s02", "s02": "s01"})
    assert list(jr.fit(tables).agreement().query("disagrees").index) == ["s01", "s02"]


@pytest.mark.parametrize(
    ("ordinate", "expected_effect"),
    [("samples", "group"), ("between-subjects", "group"), ("within-subjects", "flare")],
)
@pytest.mark.calibration
def test_each_ordinate_mode_recovers_its_effect_under_a_time_trend(ordinate, expected_effect):
    rng = np.random.default_rng(0)
    subject = np.arange(120) // 6
    week = np.arange(120) % 6 * 2.0
    effects = {
        "trend": 1.4 * np.sin(week / 2),
        "group": SIGNS[subject % 2],
        "flare": rng.choice(SIGNS, 120),
    }
    tables = simulate.generate_study(
        np.column_stack(list(effects.values())), (1.5, 0.5, 0.35)
    ).tables
    metadata = create_sample_metadata(tables["microbes"], subject=subject, week=week, **effects)
    options = {"subject_column": "subject", "time_column": "week", "ordinate": ordinate}
    model = jr.joint_rpca(tables, 2, sample_metadata=metadata, **options)
    effect = metadata[expected_effect]
    if ordinate == "within-subjects":
        effect = effect - effect.groupby(subject).transform("mean")
    assert compute_abs_correlation(model.scores["PC1"], effect) > 0.9
    detected = (tables["microbes"] > 0).mean()
    np.testing.assert_allclose(
        model.prevalence[detected.index[detected > 0]], detected[detected > 0]
    )
    assert_frames_close(
        model.transform(take_samples(tables, slice(6)), metadata), model.scores[:6], 1e-5
    )
    assert np.isfinite(model.bootstrap(tables, 10).feature_loadings()["PC1 low"]).any()


def test_within_subjects_depth_does_not_hide_an_effect():
    rng = np.random.default_rng(0)
    subject = np.arange(120) // 6
    flare = rng.choice(SIGNS, 120)
    shallow = rng.random(120) < 0.5
    tables = simulate.generate_study(
        np.column_stack((rng.normal(size=20)[subject], flare)), (1, 0.3)
    ).tables
    tables = {
        name: simulate_depth.thin_samples(table, shallow, rng) for name, table in tables.items()
    }
    metadata = create_sample_metadata(tables["microbes"], subject=subject, flare=flare)
    change = flare - metadata.groupby("subject")["flare"].transform("mean")
    options = {
        "sample_metadata": metadata,
        "subject_column": "subject",
        "ordinate": "within-subjects",
    }
    assert (
        compute_abs_correlation(jr.fit(tables, 1, **options, zeros="missing").scores["PC1"], change)
        < 0.5
    )
    assert compute_abs_correlation(jr.fit(tables, 1, **options).scores["PC1"], change) > 0.9


def test_censoring_halves_the_shrinkage_of_covariate_coefficients():
    rng = np.random.default_rng(0)
    scores = np.column_stack((np.arange(200) % 2, rng.standard_normal(200)))
    planted = simulate.generate_study(scores, (1, 1), {"a": 200}, reads=1000)
    metadata = create_sample_metadata(
        planted.scores, batch=np.array(["x", "y"])[np.arange(200) % 2]
    )
    slopes = {}
    for zeros in ("missing", "censored"):
        model = jr.fit(
            planted.tables, 1, sample_metadata=metadata, covariates=["batch"], zeros=zeros
        )
        actual = model.covariate_coefficients["batch: y vs x"][model.prevalence > 0.1]
        slopes[zeros] = np.polyfit(planted.loadings["a"][0][actual.index], actual, 1)[0]
    assert abs(1 - slopes["censored"]) < 0.5 * abs(1 - slopes["missing"])


@pytest.mark.parametrize("strengths", [(), (1, 0.7), (1, 0.85, 0.7, 0.6, 0.5)], ids=len)
@pytest.mark.parametrize("depth", ["even", "uneven"])
@pytest.mark.calibration
def test_finds_planted_ranks(strengths, depth):
    for seed in range(2):
        if depth == "even":
            planted = simulate.generate_study(100, strengths, seed=seed)
        else:
            planted = simulate_depth.simulate_uneven_depth(seed, strengths)
        result = jr.select_rank(planted.tables, 6, n_folds=3)
        assert (result.suggested_rank, result.spectrum_rank) == (len(strengths),) * 2


@pytest.mark.calibration
def test_the_rank_is_found_despite_dropouts():
    result = jr.select_rank(simulate_depth.simulate_dropouts(0).tables, 5, n_folds=3)
    assert (result.suggested_rank, result.spectrum_rank) == (3, 3)


def test_denoising_recovers_censored_values():
    truth = np.log(simulate.generate_study(100, sizes={"a": 200}, reads=None, noise=0).tables["a"])
    rng = np.random.default_rng(0)
    noisy = np.exp(truth + rng.normal(0, 0.7, truth.shape))
    table = pd.DataFrame(
        simulate.draw_read_counts(noisy.to_numpy(), 3000, rng), truth.index, truth.columns
    )
    errors = {}
    for zeros in ("missing", "censored"):
        denoised = jr.fit({"a": table}, zeros=zeros).denoise()["a"]
        residuals = denoised - truth[denoised.columns]
        errors[zeros] = residuals.sub(residuals.mean(axis=1), axis=0).pow(2).mean(axis=None) ** 0.5
    assert errors["censored"] < 0.5 * errors["missing"]


@pytest.mark.parametrize("reads", [2000, 300])
@pytest.mark.calibration
def test_pure_noise_has_almost_no_edges(reads):
    for seed in range(3):
        model = jr.fit(simulate.generate_study(60, (), reads=reads, seed=seed).tables)
        assert len(model.feature_network().edges) <= 10


def test_bootstrap_errors_match_the_posterior_and_rotation_preserves_the_fit():
    tables = simulate_small_tables(80, reads=500)
    model = jr.fit(tables)
    table = model.bootstrap(tables, 20).feature_loadings().dropna()
    ratio = table["PC1 standard error"] / model.feature_loadings()["PC1 standard error"]
    assert 0.7 < ratio.median() < 1.6
    rotated = model.rotate()
    rebuilt = rotated.feature_factors @ rotated.mixing_matrix @ rotated.sample_factors.T
    np.testing.assert_allclose(rebuilt, model.loadings @ model.scores.T, atol=1e-9)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"zeros": "zero"}, "zeros must be one of 'missing', 'censored'"),
        ({"zeros": "censored", "solver": "optspace"}, "has no censored zeros"),
        ({"zeros": "censored", "use_presence": True}, "count that twice"),
    ],
)
def test_invalid_settings_raise(options, message):
    with pytest.raises(ValueError, match=message):
        jr.fit(simulate_small_tables(), **options)


def impute_half_minimum(table):
    return table.where(table > 0, table.where(table > 0).min() / 2, axis=1).dropna(axis=1)


@pytest.mark.parametrize(
    "replace_zeros",
    [
        lambda table: table + 1,
        lambda table: (table + 0.5).div((table + 0.5).sum(axis=1), axis=0),
        lambda table: table.div(table.sum(axis=1), axis=0).replace(0, 1e-6),
        lambda table: impute_half_minimum(
            table * np.random.default_rng(0).lognormal(size=table.shape)
        ),
    ],
    ids=["pseudocount", "then proportions", "constant", "half of each feature's minimum"],
)
def test_replaced_zeros_are_recognised(replace_zeros, tmp_path):
    with pytest.warns(jr.JointRPCAWarning, match="'taxa' has no zeros.*seem to have been replaced"):
        model = jr.fit({"taxa": replace_zeros(simulate_small_tables()["microbes"])})
    report.summarize(model, tmp_path)
    assert read_checks(tmp_path).loc["Replaced zeros", "Result"] == "look"


def test_tables_without_replaced_zeros_give_no_warning(tmp_path):
    rounded = pd.DataFrame(np.random.default_rng(0).integers(100, 120, (40, 30)))
    counts = simulate_small_tables()["microbes"]
    for table in (
        counts,
        counts.mask(counts == 0),
        simulate_small_tables(reads=None)["microbes"],
        rounded,
    ):
        model = jr.fit(table)
        assert not model.notes
    report.summarize(model, tmp_path)
    assert read_checks(tmp_path).loc["Replaced zeros", "Result"] == "ok"


def read_checks(directory):
    return pd.read_csv(directory / "data" / "checks.tsv", sep="\t", index_col=0)


@pytest.mark.calibration
def test_the_report_names_the_zero_model_and_the_remedy_for_depth(tmp_path):
    tables = simulate_depth.simulate_uneven_depth(0).tables
    pages = {}
    for zeros in ("missing", "censored"):
        report.summarize(jr.fit(tables, zeros=zeros), tmp_path / zeros)
        pages[zeros] = (tmp_path / zeros / "index.html").read_text(encoding="utf-8")
    assert "zeros='censored'" in read_checks(tmp_path / "missing").loc["Depth", "Detail"]
    assert read_checks(tmp_path / "censored").loc["Depth", "Result"] == "ok"
    assert "samples by Joint-RPCA (Cordazzo" in pages["missing"]
    assert "treated as censored" not in pages["missing"]
    assert "samples by Joint-RPCA" not in pages["censored"]
    assert "its own extension" in pages["censored"]
    assert "treated as missing" not in pages["censored"]
