"""Test network edges, both tested on the tables and implied by the model."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import q2_jointrpca as jr
from evaluation import edge_replication, simulate_networks
from q2_jointrpca.stats.multiple_testing import compute_q_values

from ..support import create_sample_metadata

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
TABLES, TRUTH = simulate_networks.simulate_modules(np.random.default_rng(0), reads=10_000)


@pytest.mark.parametrize("null", simulate_networks.NULLS)
@pytest.mark.calibration
def test_null_data_have_no_edge_in_nine_of_ten_draws(null):
    counts = [len(simulate_networks.NULLS[null](np.random.default_rng(seed))) for seed in range(10)]
    assert np.count_nonzero(counts) <= 1


def test_unadjusted_batches_and_subjects_create_false_edges(monkeypatch):
    compute_edges = simulate_networks.compute_edges
    monkeypatch.setattr(
        simulate_networks,
        "compute_edges",
        lambda tables, *_, **__: compute_edges(tables, scope="cross"),
    )
    for simulate_null in (
        simulate_networks.simulate_batch_effect,
        simulate_networks.simulate_repeated_subjects,
    ):
        assert len(simulate_null(np.random.default_rng(0))) > 100


@pytest.mark.calibration
def test_network_has_more_true_edges_than_spearman_and_few_false_ones():
    counts = []
    for seed in range(4):
        tables, truth = simulate_networks.simulate_modules(np.random.default_rng(seed))
        is_true = simulate_networks.flag_true_edges(
            simulate_networks.compute_edges(tables, scope="cross"), truth
        )
        counts.append(
            (
                len(is_true),
                is_true.sum(),
                simulate_networks.count_true_spearman_edges(tables, truth),
            )
        )
    n_edges, n_true, n_by_spearman = np.sum(counts, axis=0)
    assert n_true >= 0.9 * n_edges
    assert n_true > n_by_spearman


def test_isolated_pair_is_an_edge_with_low_through_axes():
    edges = simulate_networks.compute_edges(TABLES, scope="cross")
    edges = edges[simulate_networks.flag_true_edges(edges, TRUTH)]
    is_isolated_pair = TRUTH[edges["source"]].to_numpy() >= 3
    assert is_isolated_pair.sum() >= 8
    assert edges["through_axes"][is_isolated_pair].median() < 0.15
    assert edges["through_axes"][~is_isolated_pair].median() > 0.8


def test_observed_is_the_partial_correlation_of_normal_scores():
    rng = np.random.default_rng(0)
    age = rng.standard_normal(80)
    signal = rng.standard_normal((80, 1)) + age[:, None]
    frames = {n: pd.DataFrame(signal + rng.standard_normal((80, 5))).add_prefix(n) for n in "ab"}
    tables = [jr.prepare_tables(frame, name, "none") for name, frame in frames.items()]
    edges = simulate_networks.compute_edges(
        tables, create_sample_metadata(frames["a"], age=age), covariates=["age"]
    )
    scores = stats.norm.ppf(pd.concat(frames.values(), axis=1).rank() / 81)
    design_matrix = np.column_stack((np.ones(80), age))
    residuals = scores - design_matrix @ np.linalg.lstsq(design_matrix, scores, rcond=None)[0]
    expected = pd.DataFrame(residuals, columns=[*frames["a"], *frames["b"]]).corr().stack()
    assert len(edges) > 30
    pairs = list(zip(edges["source"], edges["target"], strict=True))
    np.testing.assert_allclose(edges["observed"], expected[pairs], atol=1e-5)
    assert (edges["weight"].abs() <= edges["observed"].abs() + 1e-9).all()


def test_q_matches_benjamini_hochberg():
    p = np.random.default_rng(0).random(50) ** 3
    expected = stats.false_discovery_control(np.append(p, np.ones(150)))[:50]
    np.testing.assert_allclose(compute_q_values(p, 200), expected)


def test_mutually_exclusive_features_have_a_negative_edge():
    tables = simulate_networks.sample_counts(
        simulate_networks.draw_noise(np.random.default_rng(0), 100), np.random.default_rng(1)
    )
    is_present = np.arange(100) % 3 == 0
    tables["a"]["one"] = 30 * is_present
    tables["b"]["other"] = 30 * ~is_present
    edge = simulate_networks.compute_edges(tables).iloc[0]
    assert (edge["source"], edge["target"]) == ("one", "other")
    assert edge["observed"] < -0.6


def test_ties_in_rarefied_counts_create_no_edges():
    rng = np.random.default_rng(0)
    assert simulate_networks.compute_edges(
        simulate_networks.sample_counts(simulate_networks.draw_noise(rng, 400), rng, 300, 0),
        scope="cross",
    ).empty


def test_n_samples_counts_samples_that_measure_both_features():
    incomplete = TABLES["b"][20:].astype(float)
    incomplete.iloc[:10, :12] = np.nan
    edges = simulate_networks.compute_edges({"a": TABLES["a"], "b": incomplete})
    is_incomplete = edges["target"].isin(incomplete.columns[:12]) | edges["source"].isin(
        incomplete.columns[:12]
    )
    expected = np.where(edges["target_omic"] == "a", 100, np.where(is_incomplete, 70, 80))
    assert set(expected) == {70, 80, 100}
    np.testing.assert_array_equal(edges["n_samples"], expected)


def test_edges_are_invariant_to_table_order_and_network_size():
    model = jr.fit(TABLES)
    default_edges = model.feature_network(tables=TABLES).edges.set_index(["source", "target"])
    reversed_tables = {name: table.iloc[::-1, ::-1] for name, table in reversed(TABLES.items())}
    limited_edges = model.feature_network(
        max_neighbors=2, scope="cross", tables=reversed_tables
    ).edges
    limited_edges = limited_edges.set_index(["source", "target"])
    assert 20 < len(limited_edges) < len(default_edges) / 3
    pd.testing.assert_frame_equal(limited_edges, default_edges.loc[limited_edges.index], rtol=1e-3)


@pytest.mark.parametrize("ordinate", ["within-subjects", "between-subjects"])
def test_edges_are_tested_at_the_ordinated_level(ordinate):
    rng = np.random.default_rng(0)
    subjects = np.arange(200) // 4
    logs = simulate_networks.draw_noise(rng, 200)
    between = rng.standard_normal(50)[subjects]
    within = rng.standard_normal((50, 4))
    for values in logs.values():
        values[:, 0] = 2 + 0.3 * values[:, 0] + between
        values[:, 1] = 2 + 0.3 * values[:, 1] + (within - within.mean(axis=1)[:, None]).ravel()
    tables = simulate_networks.sample_counts(logs, rng, 100_000)
    metadata = create_sample_metadata(tables["a"], subject=subjects)
    edges = simulate_networks.compute_edges(
        tables, metadata, "cross", subject_column="subject", ordinate=ordinate
    )
    assert edges["source"].tolist() == ["a002" if ordinate == "within-subjects" else "a001"]


def test_held_out_samples_are_excluded():
    metadata = create_sample_metadata(TABLES["a"], split=["train"] * 80 + ["test"] * 20)
    assert set(
        simulate_networks.compute_edges(TABLES, metadata, train_test_column="split")["n_samples"]
    ) == {80}


def test_tables_with_unknown_samples_or_a_model_only_measure_raise():
    model = jr.fit(TABLES)
    with pytest.raises(ValueError, match="none of the model's samples"):
        model.feature_network(tables=TABLES["a"].add_prefix("new ", axis=0))
    with pytest.raises(ValueError, match="'cosine' comes from the model alone"):
        model.feature_network("cosine", tables=TABLES)


def test_model_edges_require_prevalent_features_and_shared_samples():
    tables, _ = simulate_networks.simulate_modules(np.random.default_rng(0), reads=300)
    model = jr.fit(tables)
    assert model.feature_network(threshold=0.1).nodes["prevalence"].min() > 0.5
    assert model.feature_network("covariance").nodes["prevalence"].min() < 0.5
    low_overlap_tables = TABLES | {
        "b": TABLES["b"].rename(index=lambda s: s if s < "s006" else f"other {s}")
    }
    assert jr.fit(low_overlap_tables).feature_network(threshold=0.1, scope="cross").edges.empty
    assert len(jr.fit(TABLES).feature_network(threshold=0.1, scope="cross").edges) > 100


def test_real_edges_replicate_and_shuffled_tables_have_none(studies):
    frames = edge_replication.load_frames("franzosa-ibd")
    is_us = studies.load_metadata("franzosa-ibd")["train_test"] == "train"
    replication = edge_replication.compute_replication("franzosa-ibd", frames, is_us)
    assert replication.loc["ours", "same sign"] >= max(
        0.95, replication.loc["Spearman", "same sign"]
    )
    for compute_null_edges in (
        simulate_networks.compute_edges_with_shuffled_ids,
        simulate_networks.compute_edges_with_shuffled_features,
    ):
        assert compute_null_edges(frames, np.random.default_rng(0)).empty
