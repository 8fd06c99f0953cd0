"""Censored against missing zeros: on planted factors, and on thinned or masked real tables."""

import numpy as np
import pandas as pd
from scipy.linalg import subspace_angles

import q2_jointrpca as jr
from evaluation import simulate_depth, studies
from evaluation.metrics import (
    compute_loading_correlation,
    compute_r_squared,
    compute_subspace_error,
)
from q2_jointrpca import simulate

from . import peers

N_SEEDS = 10
N_REPEATS = 5
METHODS = {
    "censored": peers.fit_joint_rpca,
    "missing": peers.fit_missing_zeros,
    "PCA on the clr": peers.fit_clr_pca,
}
# Tables of read counts, each with a column that has a real effect.
COUNT_TABLES = {
    "88-soils": ("16S", "ph"),
    "decomposer": ("16S", "climate"),
    "ibd-2538": ("16S", "ibd"),
    "mammalian": ("16S", "diet"),
    "moving-pictures": ("16S", "BodySite"),
    "qiita-10333": ("16S", "env_biome"),
    "sleep-apnea": ("16S", "exposure_type"),
}
DENSE_TABLES = {"franzosa-ibd": "metabolites", "ihmp": "metabolomics", "decomposer": "gene_module"}


def _fit_methods(tables: dict[str, pd.DataFrame], rank: int = 3) -> dict[str, peers.Result]:
    study = {name: simulate.convert_to_biom(table) for name, table in tables.items()}
    split = pd.DataFrame({"split": "train"}, next(iter(tables.values())).index)
    return {name: method(study, split, rank) for name, method in METHODS.items()}


def planted_truth() -> pd.DataFrame:
    """Mean squared sine of the angles to the planted scores, and correlation of the loadings."""
    rows = {}
    for case, simulate_case in simulate_depth.CASES.items():
        for seed in range(N_SEEDS):
            planted = simulate_case(seed)
            for method, result in _fit_methods(planted.tables).items():
                scores = result.scores.loc[planted.scores.index]
                rows[case, seed, "error", method] = compute_subspace_error(scores, planted.scores)
                rows[case, seed, "loadings", method] = compute_loading_correlation(
                    result.loadings, planted
                )
    return (
        pd.Series(rows)
        .groupby(level=[0, 2, 3], sort=False)
        .mean()
        .unstack([1, 2])
        .sort_index(axis=1)
    )


def thinning() -> pd.DataFrame:
    """Half of each table's samples keep a tenth of their reads: at random, or by a real group."""
    rows = {}
    for name, (omic, column) in COUNT_TABLES.items():
        table = studies.to_frames(studies.load_complete_samples(name, 0.02)[0])[omic].round()
        values = studies.load_metadata(name)[column].loc[table.index]
        is_numeric = pd.api.types.is_numeric_dtype(values)
        group = (values > values.median() if is_numeric else values == values.mode()[0]).to_numpy()
        full_results = _fit_methods({omic: table}, 5)
        for seed in range(N_REPEATS):
            rng = np.random.default_rng(seed)
            half = rng.permutation(len(table)) % 2 == 0
            for selection, is_thinned in (("at random", half), ("by group", group)):
                for method, result in _fit_methods(
                    {omic: simulate_depth.thin_samples(table, is_thinned, rng)}, 5
                ).items():
                    after = result.scores
                    before = full_results[method].scores.loc[after.index]
                    indicator = pd.Series(is_thinned, table.index)[after.index]
                    rows[name, seed, selection, "R2 before", method] = compute_r_squared(
                        indicator, before
                    )
                    rows[name, seed, selection, "R2 after", method] = compute_r_squared(
                        indicator, after
                    )
                    rows[name, seed, selection, "span error", method] = compute_subspace_error(
                        after, before
                    )
    table = pd.Series(rows).groupby(level=[0, 2, 3, 4]).mean().unstack(0)
    return table.assign(mean=table.mean(axis=1))


def lost_at_random() -> pd.DataFrame:
    """80% of a dense table's cells become zero: cosines of the angles to the original axes."""
    rows = {}
    for name, omic in DENSE_TABLES.items():
        full_table = studies.load_tables(name)[omic].to_dataframe(dense=True).T
        masked_table = simulate_depth.drop_random_cells(full_table, 0.8, np.random.default_rng(0))
        before = jr.fit(full_table, zeros="censored").scores
        for zeros in ("censored", "missing"):
            after = jr.fit(masked_table, zeros=zeros).scores
            angles = subspace_angles(before.loc[after.index], after)
            rows[name, zeros] = np.cos(angles)[::-1]
    return pd.DataFrame(rows).T


BENCHMARKS = [planted_truth, thinning, lost_at_random]
