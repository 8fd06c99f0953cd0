"""The compared methods, with one signature: tables and a split in, scores and loadings out."""

import contextlib
import io
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from scipy.spatial.distance import pdist, squareform

import q2_jointrpca as jr
from evaluation import studies
from evaluation.studies import Study


@dataclass(frozen=True, kw_only=True)
class Result:
    scores: pd.DataFrame
    loadings: pd.DataFrame | None = None


def fit_joint_rpca(tables: Study, split: pd.DataFrame, rank: int = 3, **settings: object) -> Result:
    model = jr.fit(tables, rank, sample_metadata=split, train_test_column="split", **settings)
    return Result(scores=model.scores, loadings=model.loadings)


def fit_missing_zeros(tables: Study, split: pd.DataFrame, rank: int = 3) -> Result:
    return fit_joint_rpca(tables, split, rank, zeros="missing")


def fit_optspace(tables: Study, split: pd.DataFrame, rank: int = 3) -> Result:
    return fit_joint_rpca(tables, split, rank, solver="optspace", whiten=True)


def fit_gemelli(tables: Study, split: pd.DataFrame, rank: int = 3) -> Result:
    """Run gemelli with a train/test column, its fastest path. It mutates its list of tables."""
    from gemelli.rpca import joint_rpca

    options = {"sample_metadata": split, "train_test_column": "split", "n_components": rank}
    ordination = joint_rpca(list(tables.values()), **options)[0]
    return Result(scores=ordination.samples, loadings=ordination.features)


def fit_mofa(tables: Study, split: pd.DataFrame, rank: int = 3) -> Result:
    """Run MOFA+ with its defaults on rclr values. It cannot project, so it fits all samples."""
    from mofapy2.run.entry_point import entry_point

    views = [
        np.log(table.loc[split.index].where(lambda view: view > 0))
        for table in studies.to_frames(tables).values()
    ]
    views = [view.sub(view.mean(axis=1), axis=0).loc[:, view.count() > 1] for view in views]
    with contextlib.redirect_stdout(io.StringIO()):
        model = entry_point()
        model.set_data_options()
        model.set_data_matrix(
            [[view.to_numpy()] for view in views], likelihoods=["gaussian"] * len(views)
        )
        model.set_model_options(factors=rank)
        model.set_train_options(seed=0, quiet=True)
        model.build()
        model.run()
    nodes = model.model.getExpectations()
    loadings = [
        pd.DataFrame(weights["E"], view.columns)
        for weights, view in zip(nodes["W"], views, strict=True)
    ]
    return Result(scores=pd.DataFrame(nodes["Z"]["E"], split.index), loadings=pd.concat(loadings))


def fit_single_table_rpca(tables: Study, split: pd.DataFrame, rank: int = 3) -> Result:
    """Run gemelli on the first of `tables`, which callers make the microbial one."""
    name, table = next(iter(tables.items()))
    return fit_gemelli({name: table}, split.loc[split.index.isin(table.ids())], rank)


def _run_pcoa(distances: np.ndarray, ids: pd.Index, rank: int) -> Result:
    from skbio import DistanceMatrix
    from skbio.stats.ordination import pcoa

    return Result(scores=pcoa(DistanceMatrix(squareform(distances), ids)).samples.iloc[:, :rank])


def fit_bray_curtis_pcoa(tables: Study, split: pd.DataFrame, rank: int = 3) -> Result:
    table = next(iter(studies.to_frames(tables).values()))
    return _run_pcoa(pdist(table.div(table.sum(axis=1), axis=0), "braycurtis"), table.index, rank)


def fit_aitchison_pcoa(tables: Study, split: pd.DataFrame, rank: int = 3) -> Result:
    table = next(iter(studies.to_frames(tables).values()))
    logs = np.log(table + table[table > 0].min(axis=None))
    return _run_pcoa(pdist(logs.sub(logs.mean(axis=1), axis=0)), table.index, rank)


def _fit_pca(transform: Callable, tables: Study, split: pd.DataFrame, rank: int = 3) -> Result:
    """Run PCA on the concatenated `tables`, each after `transform(values, is_train)`."""
    from sklearn.decomposition import PCA

    is_train = (split["split"] == "train").to_numpy()
    blocks = []
    for table in studies.to_frames(tables).values():
        table = table.loc[split.index]
        table = table.loc[:, table[is_train].any()]
        blocks.append(
            pd.DataFrame(transform(table.to_numpy(), is_train), split.index, table.columns)
        )
    concatenated = pd.concat(blocks, axis=1)
    pca = PCA(rank, random_state=0).fit(concatenated[is_train].to_numpy())
    return Result(
        scores=pd.DataFrame(pca.transform(concatenated.to_numpy()), split.index),
        loadings=pd.DataFrame(pca.components_.T, concatenated.columns),
    )


def apply_clr(values: np.ndarray, is_train: np.ndarray | None = None) -> np.ndarray:
    """Apply the clr, with half of each sample's smallest positive value as its pseudocount."""
    minima = np.where(values > 0, values, np.inf).min(axis=1, keepdims=True)
    logs = np.log(values + np.where(np.isfinite(minima), minima / 2, 1))
    return logs - logs.mean(axis=1, keepdims=True)


def _apply_hellinger(values: np.ndarray, is_train: np.ndarray) -> np.ndarray:
    return np.sqrt(values / (values.sum(axis=1, keepdims=True) + 1e-300))


def _rank_proportions(values: np.ndarray, is_train: np.ndarray) -> np.ndarray:
    """Rank each feature's proportions among those of the training samples."""
    proportions = _apply_hellinger(values, is_train).T
    pairs = zip(np.sort(proportions[:, is_train]), proportions, strict=True)
    rank_sums = [
        reference.searchsorted(query) + reference.searchsorted(query, "right")
        for reference, query in pairs
    ]
    return np.transpose(rank_sums) / 2


fit_clr_pca = partial(_fit_pca, apply_clr)
fit_hellinger_pca = partial(_fit_pca, _apply_hellinger)
fit_rank_pca = partial(_fit_pca, _rank_proportions)


def fit_mmvec(microbes: pd.DataFrame, metabolites: pd.DataFrame) -> pd.DataFrame:
    """Run scikit-bio's MMvec with its defaults. Return log odds of microbes x metabolites."""
    from skbio.stats.ordination import mmvec

    return mmvec(microbes, metabolites, seed=0).ranks


METHODS = {
    "als": fit_missing_zeros,
    "optspace": fit_optspace,
    "gemelli": fit_gemelli,
    "MOFA+": fit_mofa,
    "RPCA, one table": fit_single_table_rpca,
    "PCoA, Bray-Curtis": fit_bray_curtis_pcoa,
    "PCoA, Aitchison": fit_aitchison_pcoa,
}
