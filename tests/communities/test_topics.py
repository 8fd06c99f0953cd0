from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from q2_jointrpca import example_data, report

from ..records import export_artifacts, load_record
from ..support import assert_frames_close, match_columns

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
SURVEY = example_data.simulate_survey()
TABLE = SURVEY.tables["microbes"]


def compute_max_total_variation(model, counts, beta):
    estimate = model.topics(counts).over_features
    estimate = estimate.reindex(counts.columns.astype(str), fill_value=0).to_numpy()
    order, _ = match_columns(estimate, beta.T)
    return (abs(estimate[:, order] - beta.T).sum(axis=0) / 2).max()


@pytest.mark.parametrize("seed", range(3))
def test_topics_of_simulated_lda_are_recovered(seed):
    rng = np.random.default_rng(seed)
    beta = rng.dirichlet(np.full(400, 0.1), 5)
    mixtures = rng.dirichlet(np.full(5, 0.1), 2000)
    counts = pd.DataFrame(rng.poisson(rng.gamma(0.5, 2000, (2000, 1)) * mixtures @ beta))
    model = jr.vsp(counts, 5)
    assert compute_max_total_variation(model, counts, beta) <= 0.05
    topics = model.topics(counts)
    np.testing.assert_allclose(topics.over_samples.sum(), 1)
    assert topics.clipped.stack().between(0, 0.5).all()


@pytest.mark.parametrize("options", [{"n_components": 4}, {"n_components": 3, "center": True}, {}])
@pytest.mark.parametrize("depth_spread", [0, 1])
def test_four_topics_with_a_shared_core_are_recovered(depth_spread, options):
    rng = np.random.default_rng(0)
    beta = 0.4 * rng.dirichlet(np.full(400, 0.3)) + 0.6 * rng.dirichlet(np.full(400, 0.05), 4)
    depths = rng.lognormal(np.log(3000), depth_spread, 400).astype(int)
    counts = pd.DataFrame(rng.multinomial(depths, rng.dirichlet(np.full(4, 0.3), 400) @ beta))
    model = jr.vsp(counts, **options)
    assert model.sample_clusters.nunique() == 4
    assert compute_max_total_variation(model, counts, beta) <= 0.1


def test_composition_sums_topics_by_label():
    model = jr.vsp(TABLE, 4, center=False)
    shares = model.composition(SURVEY.metadata, ["habitat"], sample_weighting="loadings")
    shares = shares.pivot_table("share", "label", "factor")
    topics = model.topics(TABLE, sample_weighting="loadings")
    np.testing.assert_allclose(
        shares, topics.over_samples.groupby(SURVEY.metadata["habitat"]).sum()
    )
    assert shares.max().min() > 0.9


@pytest.mark.parametrize("normalize_depth", [True, False])
def test_sample_topics_are_shares_of_member_feature_reads(normalize_depth, tmp_path):
    table = TABLE.mul(np.arange(len(TABLE)) % 3 + 1, axis=0)
    jr.vsp(table, 3, center=True, normalize_depth=normalize_depth).save(tmp_path)
    model = jr.VSPModel.load(tmp_path)
    values = table.div(table.sum(axis=1), axis=0) if normalize_depth else table
    sums = values.T.groupby(model.feature_clusters).sum().T
    expected = sums / sums.sum()
    topics = model.topics(table)
    assert_frames_close(topics.over_samples, expected)
    assert (topics.clipped["samples"] == 0).all()
    shares = model.composition(SURVEY.metadata, "habitat").pivot_table("share", "label", "factor")
    assert_frames_close(shares, expected.groupby(SURVEY.metadata["habitat"]).sum())


def test_loading_weighting_is_centred_counts_times_z():
    model = jr.vsp(TABLE, 4, normalize_depth=False)
    weights = (TABLE.sub(TABLE.mean(axis=1), axis=0) @ model.feature_factors).clip(lower=0)
    expected = weights / weights.sum()
    assert_frames_close(model.topics(TABLE, sample_weighting="loadings").over_samples, expected)
    with pytest.raises(ValueError, match="sample_weighting"):
        model.topics(TABLE, sample_weighting="reads")


@pytest.mark.parametrize("version", [1, 2])
def test_earlier_model_reports_no_loading_weighted_share(version, tmp_path):
    exports = export_artifacts(
        Path(__file__).parents[1] / f"format-{version}", tmp_path / "exports"
    )
    model = load_record(exports["VSPModel"])
    metadata = example_data.cohort(n_subjects=6).metadata
    report.summarize_vsp(model, tmp_path / "page", metadata)
    assert not (tmp_path / "page" / "data" / "composition.tsv").exists()
    assert "give vsp-topics the table" in (tmp_path / "page" / "index.html").read_text()
    with pytest.warns(jr.JointRPCAWarning, match="sample_weighting='loadings'"):
        shares = model.composition(metadata, "diagnosis")
    assert shares.equals(model.composition(metadata, "diagnosis", sample_weighting="loadings"))

    table = load_record(exports["MultiOmicTables"])["microbes"]
    values = table.to_frame().loc[model.sample_ids, model.feature_ids]
    if version == 2:  # Version 1 did not normalise depth.
        values = values.div(values.sum(axis=1), axis=0)
    sums = values.T.groupby(model.feature_clusters).sum().T
    assert_frames_close(model.topics(table).over_samples[sums.columns], sums / sums.sum())
