import numpy as np
import pandas as pd
import pytest

import q2_jointrpca as jr
from evaluation import communities

from ..support import assert_frames_close

pytestmark = [
    pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning"),
    pytest.mark.usefixtures("studies"),
]


def test_clusters_match_known_labels():
    assert (
        np.mean([communities.compute_agreement(case, "VSP") for case in communities.LABELLED_CASES])
        >= 0.66
    )


@pytest.mark.parametrize("rank", [2, 20, 30])
@pytest.mark.parametrize("study", ["emp-2k", "ibd-2538", "sleep-apnea"])
def test_top_features_are_enriched_among_the_members(study, rank):
    counts = communities.load_counts(study, "16S", 3)
    totals = communities.count_depleted_features(counts, jr.vsp(counts.to_table(), rank))
    assert totals["hubs"] >= 5 * rank
    assert totals["hubs, wrong"] == 0


def test_thinning_creates_a_factor_only_without_normalize_depth():
    counts = communities.load_counts("decomposer", "16S", 5)

    def count_rejections(fold, **settings):
        p_values = [
            communities.compute_depth_factor_p(counts, 3, fold, seed, **settings)
            for seed in range(10)
        ]
        return sum(np.less(p_values, 0.05))

    assert count_rejections(2) + count_rejections(10) <= 3
    assert count_rejections(10, normalize_depth=False) >= 9


@pytest.mark.parametrize("study", ["moving-pictures", "ibd-2538", "mammalian"])
def test_a_shuffled_study_has_no_community(study):
    counts = communities.load_counts(study, "16S", 3)
    assert jr.vsp(counts.to_table()).suggested_rank >= 3
    shuffled = np.random.default_rng(0).permuted(counts.values.toarray(), axis=0)
    assert jr.vsp(pd.DataFrame(shuffled)).suggested_rank == 0


def test_a_rotation_has_a_nearly_diagonal_mixing_matrix(studies):
    assert jr.fit(studies.load_tables("franzosa-ibd")).rotate().diagonal_share > 0.8


def test_emp_composition_matches_member_feature_reads(studies):
    table = studies.load_tables("emp-2k")["16S"]
    metadata = studies.load_metadata("emp-2k")
    model = jr.vsp(table, 20)
    counts = table.matrix_data.tocsr()
    feature_clusters = model.feature_clusters.reindex(table.ids("observation")).to_numpy()
    reads = pd.DataFrame(
        {name: counts[feature_clusters == name].sum(axis=0).A1 for name in model.factor_names},
        table.ids(),
    )
    expected = reads / reads.sum()  # The table is rarefied.
    assert_frames_close(model.topics(table).over_samples, expected)
    shares = model.composition(metadata, "empo_3").pivot_table("share", "label", "factor")
    assert_frames_close(shares, expected.groupby(metadata["empo_3"]).sum())
    assert shares.loc["Plant corpus", shares.loc["Animal proximal gut"].idxmax()] < 0.001


def test_emp_large_river_share_under_each_weighting(studies):
    model = jr.vsp(studies.load_emp_three_phyla(), 20, center=True, normalize_depth=False)
    metadata = studies.load_metadata("emp-2k")
    for sample_weighting, expected in (("loadings", 0.88), ("members", 0.83)):
        shares = model.composition(metadata, "env_biome", sample_weighting=sample_weighting)
        river_shares = shares.query("label == 'Large river biome'")["share"]
        assert river_shares.max() == pytest.approx(expected, abs=0.01)
