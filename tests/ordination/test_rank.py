import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import simulate
from q2_jointrpca.ordination.cross_validation import rank

from ..support import create_sample_metadata, simulate_small_tables


@pytest.mark.parametrize("strengths", [(), (1, 0.7), (1, 0.85, 0.7, 0.6, 0.5)], ids=len)
@pytest.mark.calibration
def test_finds_planted_ranks(strengths):
    tables = (simulate.generate_study(100, strengths, seed=seed).tables for seed in range(10))
    results = [jr.select_rank(study_tables, 7) for study_tables in tables]
    assert sum(result.suggested_rank == len(strengths) for result in results) >= 9
    assert sum(result.spectrum_rank == len(strengths) for result in results) >= 9


@pytest.mark.parametrize(("zeros", "reads"), [("missing", None), ("censored", 2000)])
@pytest.mark.calibration
def test_a_strong_axis_does_not_mask_weak_ones(zeros, reads):
    for seed in range(3):
        tables = simulate.generate_study(
            100, (2, 0.5, 0.5, 0.5, 0.5), reads=reads, seed=seed
        ).tables
        assert jr.select_rank(tables, 6, zeros=zeros).suggested_rank == 5


def test_prediction_error_selects_the_rank_and_reconstruction_error_decreases():
    result = jr.select_rank(simulate.generate_study(60, (1,), reads=None).tables, 5)
    final = result.final_errors.query("omic == '(all)'").groupby("rank").mean(numeric_only=True)
    assert final["reconstruction_mean"].is_monotonic_decreasing
    assert final["prediction_mean"][1] <= final["prediction_mean"][5]
    assert (result.to_frame()["suggested_rank"] == 1).all()


def test_auto_uses_the_spectrum():
    assert jr.fit(simulate.generate_study(100, (1, 0.7)).tables, "auto").n_components == 2
    with pytest.warns(jr.JointRPCAWarning, match="probably noise"):
        assert jr.fit(simulate.generate_study(100, ()).tables, "auto").n_components == 1


def test_no_fold_splits_a_subject(monkeypatch):
    tables = simulate_small_tables(60)
    held_out = []
    compute_errors = rank._compute_fold_errors
    metadata = create_sample_metadata(tables["microbes"], subject=np.arange(60) % 20)

    def record_fold(study, is_test, *rest):
        held_out.append(metadata["subject"][study.sample_ids[is_test]].value_counts())
        return compute_errors(study, is_test, *rest)

    monkeypatch.setattr(rank, "_compute_fold_errors", record_fold)
    jr.select_rank(tables, 2, n_repeats=2, sample_metadata=metadata, group_column="subject")
    assert [counts.tolist() for counts in held_out] == [[3] * 4] * 10
    assert set(held_out[0].index) != set(held_out[5].index)


def test_merged_folds_equal_a_single_run():
    folds = [jr.select_rank(simulate_small_tables(), 3, n_folds=3, fold=fold) for fold in (3, 1, 2)]
    merged = jr.JointRPCACrossValidation.merge(folds)
    pd.testing.assert_frame_equal(
        merged.to_frame(), jr.select_rank(simulate_small_tables(), 3, n_folds=3).to_frame()
    )


def test_the_published_solver_can_be_cross_validated():
    errors = jr.select_rank(simulate_small_tables(), 2, solver="optspace").final_errors
    assert errors["prediction_mean"].between(0.3, 4).all()


@pytest.mark.parametrize("width", [0.05, 0.12])
@pytest.mark.parametrize("seed", range(3))
def test_a_niche_gradient_warns(width, seed):
    rng = np.random.default_rng(seed)
    distances = rng.random((80, 1)) - rng.uniform(-0.1, 1.1, 500)
    logs = rng.normal(0, 1, 500) - distances**2 / (2 * width**2) + rng.normal(0, 0.5, (80, 500))
    with pytest.warns(jr.JointRPCAWarning, match="One gradient"):
        model = jr.rpca(pd.DataFrame(simulate.draw_read_counts(np.exp(logs), 2000, rng)))
    assert "One gradient" in " ".join(model.notes)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("n_clusters", [0, 2, 3, 4, 6])
@pytest.mark.calibration
def test_clusters_and_gaussian_factors_give_no_gradient_warning(n_clusters, seed):
    if n_clusters:
        planted = simulate.generate_study(
            4 * np.eye(n_clusters)[np.arange(90) % n_clusters], [1] * n_clusters, seed=seed
        )
    else:
        planted = simulate.generate_study(seed=seed)
    assert "One gradient" not in " ".join(jr.fit(planted.tables, tolerance=0.1).notes)


def test_soil_ph_gives_a_gradient_warning_and_body_sites_do_not(studies):
    with pytest.warns(jr.JointRPCAWarning, match="One gradient"):
        jr.fit(studies.load_tables("88-soils"))
    assert not jr.fit(studies.load_tables("moving-pictures")).notes


@pytest.mark.parametrize("zeros", ["missing", "censored"])
@pytest.mark.parametrize("strengths", [(), (1, 0.7)], ids=len)
def test_one_small_study_has_its_planted_rank(strengths, zeros):
    result = jr.select_rank(
        simulate_small_tables(60, strengths=strengths), 3, n_folds=2, zeros=zeros
    )
    assert (result.suggested_rank, result.spectrum_rank) == (len(strengths),) * 2


@pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
@pytest.mark.parametrize(("planted_rank", "expected_rank"), [(0, 3), (5, 5), (12, 10)])
def test_auto_keeps_between_min_components_and_ten_axes(planted_rank, expected_rank):
    tables = simulate.generate_study(100, [0.6] * planted_rank, reads=20_000).tables
    model = jr.fit(tables, "auto", min_components=3)
    assert model.n_components == expected_rank
    assert model.noise_axes == model.axis_names[planted_rank:]


def test_min_components_is_capped_at_the_maximum_rank():
    with pytest.warns(jr.JointRPCAWarning, match="noise"):
        assert (
            jr.fit(simulate_small_tables(4, strengths=()), "auto", min_components=3).n_components
            == 2
        )
