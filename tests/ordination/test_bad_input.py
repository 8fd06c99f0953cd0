import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca._utils import limits
from q2_jointrpca.ordination.network import covariance
from q2_jointrpca.ordination.results import denoising
from q2_jointrpca.tables import ordination

from ..support import simulate_small_tables


def test_filters_that_leave_two_features_raise():
    tables = simulate_small_tables()
    limit = tables["microbes"].sum().nlargest(3).iloc[-1]
    with pytest.raises(
        ValueError, match=rf"'microbes' has 2 features.*min_feature_count={limit}.*Lower"
    ):
        jr.joint_rpca(tables, min_feature_count=limit)


def test_filters_that_leave_no_sample_raise():
    with pytest.raises(ValueError, match=r"'microbes' has .*0 samples.*min_sample_count=1e\+06"):
        jr.joint_rpca(simulate_small_tables(), min_sample_count=1e6)


@pytest.mark.parametrize("row_sum", [1, 100])
def test_a_count_filter_on_proportions_raises(row_sum):
    table = simulate_small_tables()["microbes"]
    with pytest.raises(ValueError, match="'taxa' holds proportions"):
        jr.joint_rpca(
            {"taxa": row_sum * table.div(table.sum(axis=1), axis=0)}, min_sample_count=500
        )


@pytest.mark.parametrize(
    ("value", "problem"), [(-1, "negative"), (np.inf, "infinite"), (-np.inf, "infinite")]
)
def test_negative_and_infinite_values_raise(value, problem):
    tables = {name: table.astype(float) for name, table in simulate_small_tables().items()}
    tables["metabolites"].loc["s07", "metabolites-03"] = value
    with pytest.raises(ValueError, match=f"'metabolites' has 1 {problem}.*'metabolites-03'.*'s07'"):
        jr.joint_rpca(tables)


def test_disjoint_sample_ids_raise():
    tables = simulate_small_tables()
    tables["metabolites"] = tables["metabolites"].add_prefix("run_", axis=0)
    with pytest.raises(ValueError, match=r"'microbes' has 's01'.*'metabolites' has 'run_s01'"):
        jr.joint_rpca(tables)


def test_tables_connected_through_a_third_are_accepted():
    a, b = simulate_small_tables().values()
    assert len(jr.fit({"a": a[:20], "b": b[20:], "link": a[10:30].add_prefix("x")}).scores) == 40


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_components": 39}, "n_components=39 is too high.*40 training samples.*'microbes'"),
        ({"n_components": 51}, "the limit is 50"),
        ({"n_components": 0}, "at least 1"),
        ({"n_components": 2.5}, "whole number"),
        ({"n_test_samples": 50}, "n_test_samples=50 leaves too few of the 40 samples"),
        ({"solver": "svd"}, "'als', 'optspace'"),
        ({"solver": "optspace", "weighting": "equal"}, "has no weighting"),
        ({"min_feature_frequency": 101}, "from 0 to 100"),
        ({"train_test_column": "split"}, "give sample_metadata"),
        ({"ordinate": "within-subjects"}, "needs a subject_column"),
        ({"threads": -1}, "threads must be"),
    ],
)
def test_invalid_settings_raise(options, message):
    with pytest.raises(ValueError, match=message):
        jr.joint_rpca(simulate_small_tables(), **options)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: pd.concat([t, t[:1]]), "repeats the sample IDs 's01'"),
        (lambda t: t.assign(group="x"), "not numbers: 'group'"),
        (lambda t: t * 0, "0 features"),
        (lambda t: t.iloc[:0], "0 samples"),
        (lambda t: pd.DataFrame(np.eye(9).repeat(3, axis=1)), "no feature that two"),
    ],
)
def test_invalid_tables_raise(change, message):
    with pytest.raises(ValueError, match=f"'bad' .*{message}"):
        jr.joint_rpca({"bad": change(simulate_small_tables()["microbes"])})


@pytest.mark.parametrize("solver", ["als", "optspace"])
def test_constant_tables_raise(solver):
    with pytest.raises(ValueError, match="do not vary"):
        jr.joint_rpca(pd.DataFrame(np.ones((9, 9))), solver=solver)


def test_a_noise_free_table_converges():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(np.exp(rng.standard_normal((20, 2)) @ rng.standard_normal((2, 30))))
    model = jr.rpca(table, 2)
    assert model.converged
    assert model.proportion_explained.sum() == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize(
    ("module", "limit", "call", "remedy"),
    [
        (ordination, "DISTANCE_SAMPLES", lambda model: model.distance_matrix(), "Use fit"),
        (denoising, "DENSE_CELLS", lambda model: model.denoise(), "fewer omics"),
        (
            covariance,
            "COVARIANCE_CELLS",
            lambda model: model.feature_covariance(),
            "feature-network",
        ),
    ],
)
def test_dense_outputs_above_their_limits_raise(monkeypatch, module, limit, call, remedy):
    monkeypatch.setattr(module, limit, limits.Limit(maximum=10, unit="cells"))
    with pytest.raises(ValueError, match=f"the limit is 10.*{remedy}"):
        call(jr.fit(simulate_small_tables()))
