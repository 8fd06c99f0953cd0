"""Models of repeated samples from subjects."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import simulate

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
ZERO_MODELS = pytest.mark.parametrize("zeros", ["missing", "censored"])


def simulate_visits(seed, n_subjects=30, strengths=(), trend=0):
    """Simulate four visits per subject. Only the planted axes and a time trend are shared."""
    rng = np.random.default_rng(seed)
    n_features = 200
    loadings = rng.normal(0, strengths, (n_features, len(strengths)))
    logs = rng.normal(size=(n_subjects, len(strengths))) @ loadings.T
    logs += rng.normal(size=logs.shape) + rng.normal(0, 1.5, n_features)
    subjects, times = np.divmod(np.arange(4 * n_subjects), 4)
    logs = logs[subjects] + np.outer(times - 1.5, rng.normal(0, trend, n_features))
    logs += rng.normal(0, 0.5, logs.shape)
    samples = simulate.make_sequential_ids("s", len(logs))
    counts = simulate.draw_read_counts(np.exp(logs), 2000, rng)
    table = pd.DataFrame(counts, samples, simulate.make_sequential_ids("f", n_features))
    return table, pd.DataFrame({"who": subjects}, samples)


def fit_between_subjects(table, metadata, zeros, n_components=3):
    return jr.rpca(
        table,
        n_components=n_components,
        sample_metadata=metadata,
        subject_column="who",
        ordinate="between-subjects",
        zeros=zeros,
    )


@ZERO_MODELS
@pytest.mark.parametrize("study", [{}, {"n_subjects": 4}, {"trend": 0.7}], ids=str)
@pytest.mark.calibration
def test_independent_subjects_have_no_significant_axis(zeros, study):
    models = [fit_between_subjects(*simulate_visits(seed, **study), zeros, 1) for seed in range(10)]
    assert sum(model.noise_axes == ["PC1"] for model in models) >= 9


@ZERO_MODELS
@pytest.mark.calibration
def test_recovers_the_planted_rank_between_subjects(zeros):
    for seed in range(3):
        model = fit_between_subjects(*simulate_visits(seed, strengths=(1, 0.7)), zeros)
        assert model.noise_axes == ["PC3"]


@ZERO_MODELS
def test_the_between_subjects_spectrum_is_invariant_to_sample_order(zeros):
    table, metadata = simulate_visits(0)
    forward, backward = (
        fit_between_subjects(rows, metadata, zeros, 1).diagnose() for rows in (table, table[::-1])
    )
    pd.testing.assert_frame_equal(forward.spectrum, backward.spectrum, rtol=0.01)


@pytest.mark.parametrize(("n_test_samples", "kept_whole"), [(4, "who"), (10, "")])
def test_kept_whole_is_empty_if_the_hold_out_splits_a_subject(n_test_samples, kept_whole):
    table, metadata = simulate_visits(0, n_subjects=4)
    model = jr.rpca(
        table, sample_metadata=metadata, subject_column="who", n_test_samples=n_test_samples
    )
    assert model.cross_validation.kept_whole == kept_whole
