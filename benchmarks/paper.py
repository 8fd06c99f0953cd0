"""The benchmarks of the Joint-RPCA paper, for both of our solvers and the other tools."""

from itertools import combinations

import numpy as np
import pandas as pd
from scipy import stats
from sklearn.ensemble import RandomForestRegressor

import q2_jointrpca as jr
from evaluation import phenotypes, studies
from evaluation.metrics import compute_pseudo_f
from q2_jointrpca import simulate

from . import peers

METHODS_WITH_LOADINGS = ("als", "optspace", "gemelli", "MOFA+")
# These ignore the split, so one fit serves every split.
METHODS_WITHOUT_SPLIT = ("MOFA+", "PCoA, Bray-Curtis", "PCoA, Aitchison")


def compute_top_overlap(results: list[peers.Result], labels: pd.Series, count: int) -> float:
    """Return the mean pairwise overlap of the `count` extreme features on the `labels` axis."""
    top_sets = []
    for result in results:
        scores = result.scores.loc[labels.index]
        axis = (scores.groupby(labels).transform("mean").var() / scores.var()).idxmax()
        # Both ends count, since an axis's sign is arbitrary.
        ranked = result.loadings[axis].sort_values().index
        top_sets.append({*ranked[: count // 2], *ranked[-count // 2 :]})
    return float(np.mean([len(a & b) / count for a, b in combinations(top_sets, 2)]))


def _move_to_front(tables: studies.Study, name: str) -> studies.Study:
    return {name: tables[name], **tables}


def _fit_splits(
    method: str, tables: studies.Study, splits: list[pd.DataFrame]
) -> list[peers.Result]:
    if method in METHODS_WITHOUT_SPLIT:
        return [peers.METHODS[method](tables, splits[0])] * len(splits)
    return [peers.METHODS[method](tables, split) for split in splits]


def sparsity() -> pd.DataFrame:
    """ihmp-last with its metagenomes thinned: held-out AUC, and pseudo-F, for IBD."""
    tables, labels = phenotypes.load_labelled_samples("ihmp-last")
    splits = phenotypes.draw_splits(labels)
    rng = np.random.default_rng(0)
    rows = {}
    proportions = studies.to_frames(tables)["metagenomics"].pipe(
        lambda table: table.div(table.sum(axis=1), axis=0)
    )
    for reads in (64_000, 16_000, 4000, 1000, 250):
        counts = pd.DataFrame(
            rng.multinomial(reads, proportions), proportions.index, proportions.columns
        )
        thinned = _move_to_front(tables, "metagenomics") | {
            "metagenomics": simulate.convert_to_biom(counts)
        }
        for method in peers.METHODS:
            scores = [result.scores for result in _fit_splits(method, thinned, splits)]
            aucs = map(phenotypes.compute_held_out_auc, scores, [labels] * len(splits), splits)
            rows["AUC", reads, method] = np.mean(list(aucs))
            rows["pseudo-F", reads, method] = np.mean(
                [compute_pseudo_f(split_scores, labels) for split_scores in scores]
            )
    return pd.Series(rows).unstack(level=[0, 1]).sort_index(axis=1, ascending=[True, False])


def stability() -> pd.DataFrame:
    """Overlap between splits of the 5 highest and 5 lowest metabolites on the IBD axis."""
    rows = {}
    for name, omic in (("ihmp-last", "metabolomics"), ("franzosa-ibd", "metabolites")):
        tables, labels = phenotypes.load_labelled_samples(name)
        for method in METHODS_WITH_LOADINGS:
            results = []
            for split in phenotypes.draw_splits(labels):
                fit_split = split[split["split"] == "train"] if method == "MOFA+" else split
                result = peers.METHODS[method](tables, fit_split)
                metabolites = result.loadings[
                    result.loadings.index.isin(tables[omic].ids("observation"))
                ]
                results.append(
                    peers.Result(scores=result.scores.reindex(labels.index), loadings=metabolites)
                )
            rows[method, name] = compute_top_overlap(results, labels, 10)
    return pd.Series(rows).unstack()


def spike() -> pd.DataFrame:
    """Held-out AUC after adding Poisson(1) to some features per omic in half of 50 samples."""
    rng = np.random.default_rng(0)
    samples = simulate.make_sequential_ids("s", 50)
    rows = {}
    labels = pd.Series(np.arange(50) % 2, samples).astype(str)
    splits = phenotypes.draw_splits(labels)
    for spike_count in (5, 20, 60):
        tables = {}
        for size in (100, 150, 200):
            counts = rng.poisson(50_000, (50, size)) * (rng.random((50, size)) < 0.13)
            counts[1::2, :spike_count] += rng.poisson(1, (25, spike_count))
            features = simulate.make_sequential_ids(f"f{size}-", size)
            tables[str(size)] = simulate.convert_to_biom(pd.DataFrame(counts, samples, features))
        for method in peers.METHODS:
            pairs = zip(_fit_splits(method, tables, splits), splits, strict=True)
            rows[method, spike_count] = np.mean(
                [
                    phenotypes.compute_held_out_auc(result.scores, labels, split)
                    for result, split in pairs
                ]
            )
    return pd.Series(rows).unstack()


def biocrust() -> pd.DataFrame:
    """How many of Microcoleus's 13 known products are among its top metabolites."""
    tables, metadata = studies.load_complete_samples("biocrust")
    frames = studies.to_frames(tables)
    microbe = "rplo 1 (Cyanobacteria)"
    metabolites = frames["metabolites"].loc[metadata.index]
    options = {"sample_metadata": metadata, "train_test_column": "train_test"}
    models = {
        "als": jr.fit(tables, zeros="missing", **options),
        "optspace": jr.fit(tables, solver="optspace", max_iterations=10, **options),
    }
    scores = {
        method: model.feature_covariance([microbe], "metabolites", "covariance").iloc[0]
        for method, model in models.items()
    }
    from gemelli.rpca import feature_covariance_table, joint_rpca

    ordination = joint_rpca(list(tables.values()), max_iterations=10, **options)[0]
    scores["gemelli"] = feature_covariance_table(ordination)[microbe][metabolites.columns]
    weights = peers.fit_mofa(tables, metadata).loadings
    scores["MOFA+"] = weights.loc[metabolites.columns] @ weights.loc[microbe]
    scores["MMvec"] = peers.fit_mmvec(frames["microbes"].loc[metadata.index], metabolites).loc[
        microbe
    ]
    scores["mean abundance alone"] = np.log(metabolites.where(metabolites > 0)).mean()
    known_products = (
        (studies.STUDY_DIRECTORY / "biocrust" / "true-positives.txt").read_text().splitlines()
    )
    hit_counts = {
        f"top {count}": {
            method: values.nlargest(count).index.isin(known_products).sum()
            for method, values in scores.items()
        }
        for count in (10, 20, 40)
    }
    return pd.DataFrame(hit_counts)


def decomposition() -> pd.DataFrame:
    """Median absolute error in degree days: a random forest on 3 axes, one donor left out."""
    tables, metadata = studies.load_complete_samples("decomposer")
    rows = {}
    for method in peers.METHODS:
        errors = []
        for _, facility in metadata.groupby("facility"):
            facility_tables = studies.subset_samples(_move_to_front(tables, "16S"), facility.index)
            test_masks = [facility["subjects"] == donor for donor in facility["subjects"].unique()]
            splits = [
                pd.DataFrame({"split": is_test.map({True: "test", False: "train"})})
                for is_test in test_masks
            ]
            for is_test, result in zip(
                test_masks, _fit_splits(method, facility_tables, splits), strict=True
            ):
                scores = result.scores.loc[facility.index].to_numpy()
                days = facility["add_0c"]
                forest = RandomForestRegressor(random_state=0).fit(scores[~is_test], days[~is_test])
                errors.extend(abs(forest.predict(scores[is_test]) - days[is_test]))
        rows[method] = np.median(errors)
    return pd.DataFrame({"degree days": rows})


def replication() -> pd.DataFrame:
    """franzosa-ibd, trained on the US cohort and tested on the Dutch one."""
    tables, metadata = studies.load_complete_samples("franzosa-ibd")
    split = metadata[["train_test"]].set_axis(["split"], axis=1)
    us_ids = split.index[split["split"] == "train"]
    dutch_ids = split.index[split["split"] == "test"]
    frames = studies.to_frames(tables)
    has_ibd = metadata["ibd"] == "IBD"
    rows = {}
    for method in METHODS_WITH_LOADINGS:
        result = peers.METHODS[method](tables, split.loc[us_ids] if method == "MOFA+" else split)
        axis = result.scores.loc[us_ids].corrwith(has_ibd[us_ids]).abs().idxmax()
        for omic, frame in frames.items():
            ranked = result.loadings[axis].reindex(frame.columns).dropna().sort_values().index
            sums = [frame.loc[dutch_ids, ids].sum(axis=1) for ids in (ranked[-10:], ranked[:10])]
            ratio = (sums[0] / sums[1]).where((sums[0] > 0) & (sums[1] > 0)).dropna()
            groups = [group for _, group in ratio.groupby(has_ibd)]
            rows[method, f"P, {omic}"] = (
                stats.mannwhitneyu(*groups).pvalue if len(groups) == 2 else np.nan
            )
            rows[method, f"n, {omic}"] = len(ratio)
    return pd.Series(rows).unstack()


BENCHMARKS = [
    sparsity,
    stability,
    spike,
    biocrust,
    decomposition,
    replication,
]
