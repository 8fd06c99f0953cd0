"""Scoring VSP's communities against known labels, member abundances and simulated depth."""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.cluster import KMeans
from sklearn.decomposition import NMF, LatentDirichletAllocation
from sklearn.metrics import adjusted_mutual_info_score
from sklearn.preprocessing import normalize

import q2_jointrpca as jr
from q2_jointrpca.tables.table import create_omic_table

from . import studies


@dataclass(frozen=True)
class Case:
    study: str
    label: str
    rank: int
    min_sample_count: int  # per feature
    table: str = "16S"


LABELLED_CASES = (
    Case("emp-2k", "empo_3", 20, 10),
    Case("moving-pictures", "BodySite", 3, 1),
    Case("mammalian", "HostOrder", 6, 2),
    Case("qiita-10333", "village", 5, 5),
    Case("ibd-2538", "host_subject_id", 20, 3),
    Case("decomposer", "facility", 3, 5),
)


@dataclass(frozen=True)
class Counts:
    values: sparse.csr_array  # samples x features
    sample_ids: pd.Index
    feature_ids: pd.Index

    def to_table(self):
        return create_omic_table(self.values.T.tocsr(), self.feature_ids, self.sample_ids)


@cache
def load_counts(study: str, table: str = "16S", min_sample_count: int = 1) -> Counts:
    """Load the samples with metadata, and the features in at least `min_sample_count` of them."""
    full_table = studies.load_tables(study)[table]
    has_metadata = pd.Index(full_table.ids()).isin(studies.load_metadata(study).index)
    values = sparse.csr_array(full_table.matrix_data.T)[has_metadata]
    is_prevalent = (values > 0).sum(axis=0) >= min_sample_count
    values = values[:, is_prevalent]
    is_nonempty = values.sum(axis=1) > 0
    return Counts(
        values[is_nonempty],
        pd.Index(full_table.ids()[has_metadata][is_nonempty]),
        pd.Index(full_table.ids("observation")[is_prevalent]),
    )


def _apply_hellinger(counts: Counts) -> sparse.csr_array:
    return normalize(counts.values, "l1").sqrt()


def _cluster_by_vsp(counts: Counts, rank: int, **settings) -> np.ndarray:
    # The unassigned samples count as one more cluster.
    return jr.vsp(counts.to_table(), rank, **settings).sample_clusters.fillna("").to_numpy()


def _cluster_by_k_means(counts: Counts, rank: int) -> np.ndarray:
    return KMeans(rank, n_init=10, random_state=0).fit_predict(_apply_hellinger(counts))


def _cluster_by_nmf(counts: Counts, rank: int) -> np.ndarray:
    model = NMF(rank, init="nndsvda", random_state=0)
    weights = model.fit_transform(_apply_hellinger(counts))
    return (weights * np.linalg.norm(model.components_, axis=1)).argmax(axis=1)


def _cluster_by_lda(counts: Counts, rank: int) -> np.ndarray:
    return (
        LatentDirichletAllocation(rank, random_state=0).fit_transform(counts.values).argmax(axis=1)
    )


METHODS = {
    "VSP": _cluster_by_vsp,
    "centred": partial(_cluster_by_vsp, center=True),
    "raw depth": partial(_cluster_by_vsp, normalize_depth=False),
    "k-means": _cluster_by_k_means,
    "NMF": _cluster_by_nmf,
    "LDA": _cluster_by_lda,
}


def compute_agreement(case: Case, method: str) -> float:
    counts = load_counts(case.study, case.table, case.min_sample_count)
    truth = studies.load_metadata(case.study).loc[counts.sample_ids, case.label].astype(str)
    return adjusted_mutual_info_score(truth, METHODS[method](counts, case.rank))


def count_depleted_features(counts: Counts, model: jr.VSPModel) -> dict[str, int]:
    """Count the top features of `model` that are not enriched in their community."""
    proportions = normalize(counts.values, "l1").tocsc()
    clusters = model.sample_clusters.reindex(counts.sample_ids).to_numpy()
    hubs = model.hubs(10).query("side == 'feature'")
    totals = dict.fromkeys(("communities", "hubs", "hubs, wrong", "ten loadings, wrong"), 0)
    for factor in set(model.factor_names) & set(clusters):
        is_member = clusters == factor
        contrast = is_member / is_member.sum() - ~is_member / (~is_member).sum()
        excesses = pd.Series(contrast @ proportions, counts.feature_ids)
        hub_excesses = excesses[hubs.loc[hubs["factor"] == factor, "id"]]
        totals["communities"] += 1
        totals["hubs"] += len(hub_excesses)
        totals["hubs, wrong"] += (hub_excesses <= 0).sum()
        largest = model.feature_factors[factor].nlargest(10).index
        totals["ten loadings, wrong"] += excesses[largest].sum() <= 0
    return totals


def thin_counts(
    counts: Counts, is_thinned: np.ndarray, fold: float, rng: np.random.Generator
) -> Counts:
    values = counts.values.copy()
    keep_probabilities = np.where(is_thinned, 1 / fold, 1).repeat(np.diff(values.indptr))
    values.data = rng.binomial(values.data.astype(int), keep_probabilities).astype(float)
    values.eliminate_zeros()
    return Counts(values, counts.sample_ids, counts.feature_ids)


def compute_depth_factor_p(counts: Counts, rank: int, fold: float, seed: int, **settings) -> float:
    """Thin a random half by `fold`, and return the permutation P of the most correlated factor."""
    rng = np.random.default_rng(seed)
    is_thinned = pd.Series(rng.permutation(len(counts.sample_ids)) % 2 == 0, counts.sample_ids)
    table = thin_counts(counts, is_thinned.to_numpy(), fold, rng).to_table()
    factors = jr.vsp(table, rank, **settings).sample_factors
    standardized = ((factors - factors.mean()) / factors.std()).to_numpy()
    permutations = rng.permuted(np.tile(is_thinned[factors.index], (1000, 1)), axis=1)
    null_statistics = abs(permutations @ standardized).max(axis=1)
    return (
        null_statistics >= abs(is_thinned[factors.index].to_numpy() @ standardized).max()
    ).mean()
