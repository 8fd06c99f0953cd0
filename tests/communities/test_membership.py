import numpy as np
import pandas as pd
import pytest
from scipy import sparse, stats

import q2_jointrpca as jr
from q2_jointrpca import example_data
from q2_jointrpca.solvers.normalized_svd import TRANSFORMS, transform_at_common_depth

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
SURVEY = example_data.simulate_survey()
TABLE = SURVEY.tables["microbes"]


@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("rank", [2, 3, 4, 6, 10])
def test_sample_hubs_are_members_and_feature_hubs_are_enriched(rank, center):
    model = jr.vsp(TABLE, rank, center=center)
    assert (model.mixing_matrix.to_numpy().diagonal() > 0).all()
    proportions = TABLE.div(TABLE.sum(axis=1), axis=0)
    for (side, community), hubs in model.hubs().groupby(["side", "factor"]):
        is_member = model.sample_clusters == community
        if side == "sample":
            assert is_member[hubs["id"]].all()
        else:
            top = proportions[hubs["id"]]
            assert (top[is_member].mean() > top[~is_member].mean()).all()


def test_centring_leaves_one_community_as_the_baseline():
    model = jr.vsp(TABLE, 3, center=True)
    counts = pd.crosstab(model.sample_clusters, SURVEY.metadata["habitat"])
    assert list(counts.index) == ["F1", "F2", "F3", "baseline"]
    assert counts.max().min() >= 48
    assert (model.feature_clusters == "baseline").sum() > 100


def test_outlier_samples_and_ubiquitous_features_are_unassigned():
    table = TABLE.assign(ubiquitous=(TABLE.sum(axis=1) // 20), exclusive=0)
    table.loc["outlier", :] = 0
    table.loc["outlier", [TABLE.columns[0], "exclusive"]] = [1, 2000]
    model = jr.vsp(table, 4, min_feature_frequency=0, tau_row=1e4)
    assert model.sample_clusters.index[model.sample_clusters.isna()].tolist() == ["outlier"]
    assert pd.isna(model.feature_clusters["ubiquitous"])


@pytest.mark.parametrize("transform", ["sqrt", "log1p", "presence", "none"])
def test_the_common_depth_gives_the_mean_of_rarefactions(transform):
    counts = np.array([1, 2, 5, 20, 100, 872.0])
    actual, _ = transform_at_common_depth(
        sparse.csr_array(counts[:, None]), TRANSFORMS[transform], 200
    )
    rarefied_counts = np.arange(1000)[:, None]
    expected = TRANSFORMS[transform].function(rarefied_counts.ravel()) @ stats.binom.pmf(
        rarefied_counts, counts, 0.2
    )
    np.testing.assert_allclose(actual.data, expected, rtol=0.01)


def test_counts_and_proportions_give_the_same_factors():
    proportions = TABLE.div(TABLE.sum(axis=1), axis=0)
    np.testing.assert_allclose(
        jr.vsp(proportions, 4).sample_factors, jr.vsp(TABLE, 4).sample_factors, atol=1e-5
    )


def test_a_rotation_pairs_sample_factors_with_feature_factors():
    model = jr.fit(example_data.cohort().tables)
    rotated = model.rotate()
    reconstruction = rotated.sample_factors @ rotated.mixing_matrix.T @ rotated.feature_factors.T
    np.testing.assert_allclose(reconstruction, model.scores @ model.loadings.T, atol=1e-8)
    for module, loadings in rotated.feature_factors.items():
        assert (
            reconstruction[loadings.nlargest(10).index]
            .corrwith(rotated.sample_factors[module])
            .min()
            > 0
        )
