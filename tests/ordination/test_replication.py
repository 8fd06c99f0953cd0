"""Test projection, log-ratios and effects in another cohort, and aligned refits."""

import numpy as np
import pandas as pd
import pytest
from scipy.stats import mannwhitneyu, spearmanr

import q2_jointrpca as jr
from evaluation.simulate_cohorts import CohortSimulator, get_new_cohort_effects
from q2_jointrpca import simulate
from q2_jointrpca.stats.jackknife import compute_rank_effect
from q2_jointrpca.stats.permutation_tests import SAMPLES, DesignArrays

from ..support import (
    assert_frames_close,
    compute_abs_correlation,
    run_first_in_fast_tier,
    simulate_module_tables,
    simulate_small_tables,
)

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
PLATFORMS = CohortSimulator()
TABLES, METADATA = PLATFORMS.draw_first_cohort(np.random.default_rng(0))


@pytest.fixture(scope="module")
def model():
    return jr.fit(TABLES, zeros="censored")


def draw_second_cohort(seed=0, **options):
    return PLATFORMS.draw_second_cohort(np.random.default_rng([1, seed]), **options)


def test_planted_effect_replicates_and_equals_the_auc_of_projected_scores(model):
    tables, metadata = draw_second_cohort(n=100)
    effects = get_new_cohort_effects(model, METADATA, (tables, metadata))
    assert set(effects.filter(like="PC1", axis=0)["verdict"]) == {"replicates"}
    assert effects.loc["PC3", "verdict"] == "no effect to replicate"
    scores = model.transform(tables)["PC1"]
    is_ill = metadata["group"] == "ill"
    auc = mannwhitneyu(scores[is_ill], scores[~is_ill]).statistic / 50**2
    assert effects.loc["PC1", "effect"] == pytest.approx(auc)


def test_numeric_column_replicates_as_spearman_correlation(model):
    tables, metadata = draw_second_cohort()
    row = get_new_cohort_effects(model, METADATA, (tables, metadata), "severity").loc["PC1"]
    rho = spearmanr(model.transform(tables)["PC1"], metadata["severity"]).statistic
    assert row["effect"] == pytest.approx(rho)
    assert row["verdict"] == "replicates"


@pytest.mark.calibration
def test_ratio_of_other_features_has_no_reversed_verdict():
    model = jr.fit(TABLES)
    verdicts = pd.concat(
        get_new_cohort_effects(model, METADATA, draw_second_cohort(s, n=100)) for s in range(3)
    )["verdict"]
    assert "other features" in set(verdicts)
    assert "reversed" not in set(verdicts)


def test_opposite_effect_has_the_reversed_verdict(model):
    effects = get_new_cohort_effects(model, METADATA, draw_second_cohort(effect=-1.5))
    assert effects.loc["PC1", "verdict"] == "reversed"


@pytest.mark.parametrize("options", [{}, {"n": 16, "visits": 6}], ids=["samples", "subjects"])
@pytest.mark.calibration
def test_null_effect_has_a_controlled_false_positive_rate(model, options):
    p_values = [
        get_new_cohort_effects(model, METADATA, draw_second_cohort(s, effect=0, **options))["p"]
        for s in range(12)
    ]
    assert (pd.concat(p_values) < 0.05).mean() <= 0.12


@pytest.mark.parametrize("n_blank", run_first_in_fast_tier([2, 0]))
@pytest.mark.calibration
def test_models_subject_column_applies_to_the_new_cohort(n_blank):
    model_metadata = METADATA.rename(columns={"subject": "cage"})
    model = jr.fit(TABLES, sample_metadata=model_metadata, subject_column="cage")
    tables, metadata = draw_second_cohort(n=16, visits=6)
    metadata = metadata.rename(columns={"subject": "cage"})
    metadata.loc[metadata.index[:n_blank], "cage"] = None
    result = model.replicate(tables, metadata, "group", model_metadata=model_metadata)
    assert result.subject_columns == ("cage", "cage")
    assert result.effects.query("cohort == 'new'")["n"].max() == 16 + n_blank
    without_subjects = model.replicate(
        tables, metadata, "group", model_metadata=model_metadata, find_subjects=False
    )
    assert without_subjects.subject_columns == (None, None)


@pytest.mark.parametrize("auc_of_shift", [(0, 0.5), (1, 0.7602), (2.5, 0.9615)])
@pytest.mark.calibration
def test_auc_interval_has_nominal_coverage(auc_of_shift):
    shift, auc = auc_of_shift
    rng = np.random.default_rng(0)
    groups = (np.arange(36) < 12).astype(float)
    design = DesignArrays.from_sample_count(36)
    draws = (rng.normal(shift * groups) for _ in range(150))
    effects = [compute_rank_effect(y, groups, design, SAMPLES, is_numeric=False) for y in draws]
    assert 0.92 <= np.mean([effect.low <= 2 * auc - 1 <= effect.high for effect in effects]) < 1


@pytest.mark.calibration
def test_loadings_agree_only_for_shared_planted_factors(model):
    related, unrelated = (
        model.replicate(*cohort, "group", model_metadata=METADATA).agreement
        for cohort in (
            draw_second_cohort(),
            CohortSimulator(seed=5).draw_second_cohort(np.random.default_rng(0)),
        )
    )
    assert related["agreement"].min() > 0.8
    assert (unrelated["agreement"] > unrelated["chance"]).sum() <= 1


def test_training_samples_are_excluded_from_replication(model):
    with pytest.raises(ValueError, match="0 samples that the model was not fitted on"):
        model.replicate(TABLES, METADATA, "group")
    tables, metadata = draw_second_cohort()
    combined_metadata = pd.concat([METADATA, metadata])
    result = model.replicate(jr.stack_tables([TABLES, tables]), combined_metadata, "group")
    assert sorted(result.samples.index) == sorted(metadata.index)
    assert "Left out: 100 samples" in " ".join(result.notes)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"model_metadata": None}, "Give theirs as model_metadata"),
        ({"column": "cohort"}, "groups that both cohorts have"),
        ({"column": "grup"}, "which the metadata lacks"),
        ({"reference": "well"}, "is not a group of"),
        ({"column": "severity", "reference": "0"}, "no reference group"),
    ],
)
def test_invalid_replicate_arguments_raise(model, overrides, message):
    with pytest.raises(ValueError, match=message):
        model.replicate(
            *draw_second_cohort(), **{"column": "group", "model_metadata": METADATA} | overrides
        )


@pytest.mark.parametrize("unmeasured", ["absent", "zeros", "blank"])
def test_ratios_use_only_features_that_the_cohort_measures(model, unmeasured):
    table = draw_second_cohort()[0].to_frames()["microbes"]
    fill = {"zeros": 0, "blank": np.nan}.get(unmeasured)
    input_table = (
        table
        if fill is None
        else table.reindex(columns=TABLES["microbes"].columns, fill_value=fill)
    )
    with pytest.warns(jr.JointRPCAWarning, match=r"measures 5\d of the model's 150 features"):
        result = model.log_ratios({"microbes": input_table})
    ranked_ids = model.loadings.loc[table.columns, "PC1"].sort_values().index
    expected = np.log(table[ranked_ids[-10:]].sum(axis=1) / table[ranked_ids[:10]].sum(axis=1))
    ratios = result.ratios["microbes PC1 log-ratio"]
    assert np.allclose(ratios, expected.where(np.isfinite), equal_nan=True)
    assert ratios.count() > 50


def test_ratios_of_stacked_cohorts_use_only_shared_features():
    tables, metadata = draw_second_cohort()
    stacked = jr.stack_tables([TABLES, tables])
    model = jr.fit(stacked, sample_metadata=pd.concat([METADATA, metadata]), covariates="cohort")
    result = model.log_ratios()
    assert set(result.features["feature"]) <= {f for t in tables.values() for f in t.feature_ids}
    pd.testing.assert_frame_equal(result.ratios, model.log_ratios(stacked).ratios)


@pytest.mark.parametrize("zeros", ["missing", "censored"])
def test_shifted_or_low_coverage_cohort_is_flagged_as_not_comparable(zeros):
    model = jr.fit(TABLES, zeros=zeros)
    comparable = model.project(draw_second_cohort(step=1, offset=0)[0])
    assert not comparable.notes
    assert set(comparable.diagnostics["comparable"]) == {"yes"}
    shifted = model.project(draw_second_cohort(step=1)[0])
    assert "lie off the model in 'microbes'" in shifted.notes[0]
    assert "cover only" not in shifted.notes[0]
    with pytest.warns(jr.JointRPCAWarning, match="cover only 10% of the omic 'microbes'"):
        low_coverage = model.project(draw_second_cohort(step=10, offset=0)[0])
    assert set(low_coverage.diagnostics["comparable"]) == {"no"}
    assert low_coverage.diagnostics["why not"].str.contains("cover only").all()


@pytest.mark.parametrize("step", [1, 8])
def test_standard_errors_match_the_errors_of_projected_scores(step):
    study = simulate.generate_study(500, reads=None)
    model = jr.fit({omic: table[:300] for omic, table in study.tables.items()})
    truth = study.scores.assign(one=1)
    expected = truth[300:] @ np.linalg.lstsq(truth[:300], model.scores, rcond=None)[0]
    projection = model.project({omic: t.iloc[300:, ::step] for omic, t in study.tables.items()})
    errors = projection.diagnostics.filter(like="standard error").to_numpy()
    assert np.std((projection.scores.to_numpy() - expected.to_numpy()) / errors) == pytest.approx(
        1, 0.2
    )


@pytest.mark.calibration
def test_model_adjusted_for_cohort_projects_a_new_cohort():
    rng = np.random.default_rng(2)
    other_tables, other_metadata = PLATFORMS.draw_first_cohort(rng, prefix="c")
    model_metadata = pd.concat([METADATA, other_metadata])
    model = jr.fit(
        jr.stack_tables([TABLES, other_tables]), sample_metadata=model_metadata, covariates="cohort"
    )
    tables, metadata = draw_second_cohort()
    with pytest.warns(jr.JointRPCAWarning, match="No training sample has 'b' in the covariate"):
        projection = model.project(tables, metadata)
    assert np.allclose(projection.scores.mean(), 0)
    assert compute_abs_correlation(projection.scores["PC1"], metadata["severity"]) > 0.6
    assert set(projection.diagnostics["comparable"]) == {"no"}
    assert (
        get_new_cohort_effects(model, model_metadata, (tables, metadata)).loc["PC1", "verdict"]
        == "replicates"
    )
    with pytest.raises(ValueError, match="Check its spelling"):
        model.project(tables, metadata.assign(cohort=["a"] * (len(metadata) - 1) + ["aa"]))


@pytest.mark.parametrize("solver", ["als", "optspace"])
@pytest.mark.calibration
def test_aligned_refits_keep_the_signs_of_the_reference(solver):
    tables = simulate_module_tables(80)[0]
    model = jr.fit(tables, solver=solver)
    min_correlations = {None: 1, model: 1}
    for seed in range(20):
        subset = {omic: t.sample(frac=0.8, random_state=seed) for omic, t in tables.items()}
        for reference in min_correlations:
            scores = jr.fit(subset, solver=solver, align_to=reference).scores
            min_correlations[reference] = min(
                min_correlations[reference], scores.corrwith(model.scores).min()
            )
    assert min_correlations[model] > 0
    assert min_correlations[None] < 0


@pytest.mark.calibration
def test_alignment_only_permutes_axes_and_flips_signs():
    tables = simulate_small_tables(60, strengths=(1, 0.7))
    unaligned = jr.joint_rpca(tables, zeros="censored")
    reversed_scores = pd.DataFrame(
        unaligned.scores.to_numpy()[:, ::-1] / unaligned.scores.std().to_numpy()[::-1]
    )
    # Another omic of the same samples, whose strongest axis is the weakest here.
    reference_tables = simulate.generate_study(
        reversed_scores.to_numpy(), (1.5, 0.9, 0.5), {"x": 200}, reads=None
    ).tables
    reference = jr.fit(reference_tables)
    model = jr.joint_rpca(tables, zeros="censored", align_to=reference)
    signs = np.sign(
        model.scores.corrwith(unaligned.scores.iloc[:, ::-1].set_axis(model.axis_names, axis=1))
    )
    assert model.scores.corrwith(reference.scores).min() > 0.9
    for name in ("scores", "loadings"):
        assert np.allclose(getattr(model, name) * signs, getattr(unaligned, name).iloc[:, ::-1])
    assert np.allclose(model.variance_explained, unaligned.variance_explained.iloc[:, ::-1])
    assert (unaligned.noise_axes, model.noise_axes) == (["PC3"], ["PC1"])
    assert "PC1 does not stand" in " ".join(model.notes)
    assert_frames_close(model.transform(tables), model.scores, 1e-4)
    assert_frames_close(model.denoise()["microbes"], unaligned.denoise()["microbes"])


def test_aligning_to_an_unrelated_model_warns_or_raises(model):
    unrelated = CohortSimulator(seed=5).draw_first_cohort(np.random.default_rng(0))[0]
    assert "no close match for PC1, PC2, PC3" in " ".join(jr.fit(unrelated, align_to=model).notes)
    with pytest.raises(ValueError, match="shares no features or samples"):
        jr.fit(simulate_small_tables(), align_to=model)
