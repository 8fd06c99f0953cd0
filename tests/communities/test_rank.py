"""Selection of the number of factors."""

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import example_data

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
SURVEY = example_data.simulate_survey()
TABLE = SURVEY.tables["microbes"]


def simulate_one_community(seed, depth_spread, overdispersed):
    rng = np.random.default_rng(seed)
    profile = rng.lognormal(0, 2, 600)
    means = rng.lognormal(np.log(5000), depth_spread, (200, 1)) * profile / profile.sum()
    return pd.DataFrame(
        rng.poisson(means * (rng.gamma(0.5, 2, means.shape) if overdispersed else 1))
    )


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.calibration
def test_the_rank_is_recovered_from_overdispersed_counts(seed):
    table = example_data.simulate_survey(seed=seed).tables["microbes"]
    rng = np.random.default_rng(seed)
    model = jr.vsp(table, 6, diagnose=True)
    assert model.suggested_rank == jr.vsp(table).n_components == 4
    assert jr.vsp(table, center=True).n_components == 3
    max_ipr = model.localization.query("side == 'features'").groupby("tau_factor")["ipr"].max()
    assert max_ipr[1.0] == pytest.approx(model.ipr["features"].max(), rel=0.5)
    for noise in (
        table.apply(rng.permutation),
        pd.DataFrame(rng.negative_binomial(0.1, 0.01, (200, 500))),
    ):
        assert jr.vsp(noise, 5, diagnose=True).suggested_rank == 0


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("overdispersed", [False, True])
@pytest.mark.parametrize("depth_spread", [0, 1])
@pytest.mark.calibration
def test_depth_and_noise_give_rank_zero(depth_spread, overdispersed, center):
    for seed in range(2):
        model = jr.vsp(simulate_one_community(seed, depth_spread, overdispersed), center=center)
        assert model.suggested_rank == 0
        assert "no separate communities" in model.notes[0]


@pytest.mark.parametrize("community_count", [2, 3, 5])
def test_the_rank_is_recovered_when_one_feature_dominates_each_community(community_count):
    rng = np.random.default_rng(0)
    profiles = 0.15 * rng.dirichlet(np.full(100, 0.1), community_count) + 0.85 * np.eye(
        community_count, 100
    )
    counts = rng.poisson(
        3000 * profiles[np.arange(200) % community_count] * rng.gamma(1, 1, (200, 100))
    )
    assert jr.vsp(pd.DataFrame(counts)).suggested_rank == community_count
    assert jr.vsp(pd.DataFrame(counts), center=True).suggested_rank == community_count - 1


def test_the_first_axis_of_signed_values_is_tested_too():
    rng = np.random.default_rng(0)
    noise = pd.DataFrame(rng.normal(size=(100, 80)))
    signal = np.outer(np.arange(100) % 2 - 0.5, rng.normal(size=80))
    assert jr.vsp(noise, transform="none").suggested_rank == 0
    assert jr.vsp(noise + signal, transform="none").suggested_rank == 1


@pytest.mark.parametrize(("rank", "expected_phrase"), [(2, "too low"), (7, "too high")])
def test_a_wrong_rank_warns_with_the_supported_rank(rank, expected_phrase):
    (note,) = jr.vsp(TABLE, rank, diagnose=True).notes
    assert expected_phrase in note
    assert note.endswith("n_components=4.")
    assert jr.vsp(TABLE, 4, diagnose=True).notes == ()
