import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from scipy.stats import ortho_group
from sklearn.metrics import adjusted_rand_score

import q2_jointrpca as jr
from q2_jointrpca import example_data, simulate
from q2_jointrpca.solvers.varimax import compute_varimax_rotation
from q2_jointrpca.tables.table import create_omic_table

from ..support import assert_frames_close

SURVEY = example_data.simulate_survey()
TABLE = SURVEY.tables["microbes"]
UNTRANSFORMED_OPTIONS = {"transform": "none", "center": True, "normalize_depth": False}


def reconstruct_table(model):
    return (model.feature_factors @ model.mixing_matrix @ model.sample_factors.T).T


def test_four_planted_blocks_are_recovered():
    model = jr.vsp(TABLE, 4, center=False)
    b = model.mixing_matrix.to_numpy()
    assert (2 * b.diagonal() > abs(b).sum(axis=1)).all()
    assert adjusted_rand_score(SURVEY.metadata["habitat"], model.sample_clusters) > 0.95
    planted_blocks = model.feature_ids.str[4:].astype(int) % 4
    assert adjusted_rand_score(planted_blocks, model.feature_clusters) > 0.9
    hubs = model.hubs(3).query("side == 'sample'")
    assert (model.sample_clusters[hubs["id"]].to_numpy() == hubs["factor"]).all()


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"center": True},
        {"normalize_depth": False},
        {"degree_normalize": False},
        {"renormalize": False},
        {"recenter": True},
        {"tau_col": 0, "transform": "log1p"},
    ],
    ids=str,
)
def test_projecting_training_samples_returns_their_factors(options):
    model = jr.vsp(TABLE, 3, **options)
    assert_frames_close(model.transform(TABLE), model.sample_factors, 1e-6)
    single_sample = TABLE[:1].loc[:, TABLE.iloc[0] > 0]
    assert_frames_close(model.transform(single_sample), model.sample_factors[:1], 1e-6)
    assert model.assign(TABLE).equals(model.sample_clusters)


@pytest.mark.parametrize("shape", [(30, 90), (90, 30)])
def test_the_implicit_svd_matches_a_dense_one(shape):
    a = np.random.default_rng(0).poisson(1, shape).astype(float)
    m = a.mean(axis=1, keepdims=True) + a.mean(axis=0) - a.mean()
    p, q = ((a + abs(m)).sum(axis=axis) for axis in (1, 0))
    normalised = (a - m) / np.sqrt(np.outer(p + 3, q + q.mean()))
    u, d, vt = np.linalg.svd(normalised)
    model = jr.vsp(pd.DataFrame(a.T), 4, tau_row=3, renormalize=False, **UNTRANSFORMED_OPTIONS)
    np.testing.assert_allclose(model.singular_values, d[:4], rtol=1e-9)
    np.testing.assert_allclose(reconstruct_table(model).T, u[:, :4] * d[:4] @ vt[:4], atol=1e-7)
    np.testing.assert_allclose(model.ipr["features"], (u[:, :4] ** 4).sum(axis=0), rtol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_varimax_does_not_cycle_on_two_equal_groups(seed):
    groups = np.eye(2)[np.arange(100) % 2] / np.sqrt(50)
    x = groups @ ortho_group.rvs(2, random_state=seed)
    np.testing.assert_allclose(np.sort(abs(x @ compute_varimax_rotation(x)))[:, 0], 0, atol=1e-6)


def test_no_planar_rotation_improves_on_varimax():
    x = np.linalg.qr(
        np.random.default_rng(0).standard_t(3, (3000, 6)) @ ortho_group.rvs(6, random_state=0)
    )[0]
    w = x @ compute_varimax_rotation(x)
    for a in range(6):
        for b in range(a):
            rotated_pairs = (
                w[:, [a, b]] @ [[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]]
                for angle in (0, 1e-3, -1e-3, *np.linspace(0.1, 1.5, 15))
            )
            assert np.argmax([(pair**2).var(axis=0).sum() for pair in rotated_pairs]) == 0


@pytest.mark.parametrize("degree_normalize", [False, True])
def test_recenter_reconstructs_an_exact_product(degree_normalize):
    rng = np.random.default_rng(0)
    exact = pd.DataFrame(
        rng.gamma(0.3, 1, (40, 3)) @ np.diag([3, 2, 1]) @ rng.gamma(0.3, 1, (3, 60))
    )
    model = jr.vsp(
        exact, 3, recenter=True, degree_normalize=degree_normalize, **UNTRANSFORMED_OPTIONS
    )
    np.testing.assert_allclose(reconstruct_table(model), exact, atol=1e-7)


@pytest.mark.parametrize("side", "uv")
def test_kaiser_changes_the_rotation_and_not_the_fit(side):
    plain = jr.vsp(TABLE, 5)
    kaiser = jr.vsp(TABLE, 5, **{f"kaiser_normalize_{side}": True})
    np.testing.assert_allclose(reconstruct_table(kaiser), reconstruct_table(plain), atol=1e-8)
    assert not np.allclose(kaiser.mixing_matrix, plain.mixing_matrix)


def test_factors_are_invariant_to_row_and_column_order():
    shuffled = TABLE.sample(frac=1, random_state=0).sample(frac=1, axis=1, random_state=0)
    expected = jr.vsp(TABLE, 3)
    actual = jr.vsp(shuffled, 3)
    assert_frames_close(actual.sample_factors, expected.sample_factors, 1e-4)
    assert_frames_close(actual.feature_factors, expected.feature_factors, 1e-4)


def test_empty_samples_are_dropped_and_reported():
    table = TABLE.copy()
    table.iloc[0] = 0
    with pytest.warns(jr.JointRPCAWarning, match="1 sample"):
        model = jr.vsp(table, 3)
    assert table.index[0] not in model.sample_ids
    assert model.dropped.query("axis == 'sample'")["id"].tolist() == [table.index[0]]


def test_many_singletons_and_an_empty_row_stay_sparse():
    feature_count = 100_000
    sample_count = 3000
    singletons = sparse.csr_array(
        (
            np.ones(feature_count - 1),
            (np.arange(1, feature_count), np.arange(1, feature_count) % sample_count),
        ),
        (feature_count, sample_count),
    )
    common = sparse.csr_array(np.tile(TABLE.T, 15))
    table = create_omic_table(
        sparse.vstack([singletons, common]),
        simulate.make_sequential_ids("f", feature_count + 600),
        simulate.make_sequential_ids("s", sample_count),
    )
    tracemalloc.start()
    model = jr.vsp(table, 4)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.isfinite(model.feature_factors).all(axis=None)
    assert peak_bytes < feature_count * sample_count * 8 / 20


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jr.vsp(TABLE, 200, center=True), "too high.*at most 199"),
        (lambda: jr.vsp(TABLE, 501), "the limit is 500"),
        (lambda: jr.vsp(pd.DataFrame(np.tile(TABLE[:3], (20, 1))), 4), "has rank 3"),
        (lambda: jr.vsp(TABLE, 3, tau_row=-1), "tau_row must be at least 0"),
        (lambda: jr.vsp(TABLE - 1, 3), "negative value.*sqrt"),
        (lambda: jr.vsp(TABLE.mask(TABLE == 1), 3), "missing value"),
        (lambda: jr.vsp(TABLE, 3, recenter=True, center=False), "requires center=True"),
        (
            lambda: jr.vsp(TABLE, 3).best_features(SURVEY.metadata.rename(index=str.upper)),
            "matches no sample",
        ),
        (
            lambda: jr.vsp(TABLE, 3).best_features(SURVEY.metadata, ["biome"]),
            "'biome', which the metadata lacks",
        ),
        (lambda: jr.vsp(TABLE, 3).transform(TABLE.T), "none of the model's features"),
        (lambda: jr.fit(TABLE).rotate().transform(TABLE), "rotated Joint-RPCA"),
    ],
)
def test_invalid_input_raises_value_error(call, message):
    with pytest.raises(ValueError, match=message):
        call()
