"""Every phenotype of every study, scored on projected samples in folds grouped by subject."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedGroupKFold

from evaluation import phenotypes, simulate_depth, studies
from evaluation.metrics import compute_r_squared
from q2_jointrpca import simulate

from . import peers
from .measure import map_in_processes

N_FOLDS = 5
# gemelli and MOFA+ would take hours at rank 10 on larger tables.
MAX_SAMPLES = 500
MAX_FEATURES = 1000
RANKS = (3, 10)
MIN_CLASS_SIZE = 5
METHODS = {
    "censored": peers.fit_joint_rpca,
    "missing": peers.fit_missing_zeros,
    "gemelli": peers.fit_gemelli,
    "MOFA+": peers.fit_mofa,
    "clr": peers.fit_clr_pca,
    "Hellinger": peers.fit_hellinger_pca,
    "ranks": peers.fit_rank_pca,
}
# These have a 16S table of read counts.
COUNT_STUDIES = ("88-soils", "decomposer", "ibd-2538", "mammalian", "qiita-10333", "sleep-apnea")


@dataclass(frozen=True, kw_only=True)
class Phenotypes:
    columns: tuple[str, ...]
    subject: str | None = None


PHENOTYPES = {
    "88-soils": Phenotypes(columns=("ph",)),
    "biocrust": Phenotypes(columns=("hours",)),
    "decomposer": Phenotypes(columns=("facility", "add_0c_group", "season"), subject="subjects"),
    "emp-2k": Phenotypes(columns=("empo_2",), subject="study_id"),
    "franzosa-ibd": Phenotypes(columns=("diagnosis", "ibd", "fecal_calprotectin")),
    "ibd-2538": Phenotypes(columns=("ibd", "surgery_and_ibd"), subject="host_subject_id"),
    "ihmp": Phenotypes(columns=("ibd", "antibiotics"), subject="subject"),
    "ihmp-last": Phenotypes(columns=("ibd",)),
    "ihmp-matched": Phenotypes(columns=("ibd",), subject="subject"),
    "mammalian": Phenotypes(columns=("diet", "digestive_strategy"), subject="HostSpecies"),
    "moving-pictures": Phenotypes(columns=("BodySite",)),
    "qiita-10333": Phenotypes(columns=("village", "room"), subject="house_number"),
    "sleep-apnea": Phenotypes(columns=("exposure_type",), subject="host_subject_id"),
}


def _to_classes(values: pd.Series) -> pd.Series:
    values = values.dropna()
    if pd.api.types.is_numeric_dtype(values):
        values = values > values.median()
    return values[values.map(values.value_counts()) >= MIN_CLASS_SIZE].astype(str)


def _split_folds(labels: pd.Series, subjects: pd.Series, seed: int) -> list[pd.DataFrame]:
    splitter = StratifiedGroupKFold(N_FOLDS, shuffle=True, random_state=seed)
    indices = np.arange(len(labels))
    return [
        pd.DataFrame({"split": np.where(np.isin(indices, test), "test", "train")}, labels.index)
        for _, test in splitter.split(indices, labels, subjects)
    ]


def _compute_pooled_auc(
    folds: list[tuple[pd.DataFrame, pd.DataFrame]], labels: pd.Series, linear: bool
) -> float:
    """Return the AUC of the pooled predictions of `folds`, averaged over the classes."""
    probabilities = pd.concat(
        phenotypes.predict_class_probabilities(
            scores, labels, split.loc[labels.index], linear=linear
        )
        for scores, split in folds
    ).fillna(0)
    return np.mean(
        [
            roc_auc_score(labels[probabilities.index] == label, probabilities[label])
            for label in probabilities
        ]
    )


def _load_reduced_study(name: str) -> tuple[studies.Study, pd.DataFrame]:
    """Load up to MAX_SAMPLES complete samples, and each table's most prevalent features."""
    tables, metadata = studies.load_complete_samples(name)
    metadata = metadata.sample(min(len(metadata), MAX_SAMPLES), random_state=0).sort_index()
    reduced_tables = {}
    for omic, table in studies.subset_samples(tables, metadata.index).items():
        if table.shape[0] <= max(RANKS):
            continue  # gemelli rejects a table with so few features
        prevalence = pd.Series((table.matrix_data > 0).sum(axis=1).A1, table.ids("observation"))
        table = table.filter(prevalence.nlargest(MAX_FEATURES).index, "observation")
        metadata = metadata[metadata.index.isin(table.ids()[table.sum("sample") > 0])]
        reduced_tables[omic] = table
    return studies.subset_samples(reduced_tables, metadata.index), metadata


def _compute_study_aucs(name: str) -> pd.Series:
    """Return the AUCs of the study `name` by phenotype, rank, classifier and method."""
    study_phenotypes = PHENOTYPES[name]
    tables, metadata = _load_reduced_study(name)
    strata = _to_classes(metadata[study_phenotypes.columns[0]])
    metadata = metadata.loc[strata.index]
    tables = studies.subset_samples(tables, strata.index)
    subjects = (
        metadata[study_phenotypes.subject].astype(str) if study_phenotypes.subject else strata.index
    )
    splits = _split_folds(strata, subjects, seed=0)
    rows = {}
    for rank, (method, fit) in product(RANKS, METHODS.items()):
        # MOFA+ cannot project, so it is fitted once, to all samples.
        shared_fit = fit(tables, splits[0], rank) if method == "MOFA+" else None
        # A sample that shares no feature with the training ones is scored at the centre.
        folds = [
            (
                (shared_fit or fit(tables, split, rank)).scores.reindex(split.index, fill_value=0),
                split,
            )
            for split in splits
        ]
        for column, classifier in product(study_phenotypes.columns, ("logistic", "neighbours")):
            auc = _compute_pooled_auc(
                folds, _to_classes(metadata[column]), linear=classifier == "logistic"
            )
            rows[name, column, rank, classifier, method] = auc
    print(name, flush=True)
    return pd.Series(rows).rename_axis(["study", "column", "rank", "classifier", "method"])


def _compute_depth_r_squared(name: str) -> pd.Series:
    """Thin a random half of the samples tenfold, and return that indicator's R^2 on the axes."""
    table = studies.to_frames(_load_reduced_study(name)[0])["16S"].round()
    rng = np.random.default_rng(0)
    is_thinned = pd.Series(rng.permutation(len(table)) % 2 == 0, table.index)
    thinned = simulate_depth.thin_samples(table, is_thinned.to_numpy(), rng)
    tables = studies.subset_samples(
        {"16S": simulate.convert_to_biom(thinned)}, thinned.index[thinned.any(axis=1)]
    )
    samples = tables["16S"].ids()
    # gemelli needs test samples.
    split = pd.DataFrame({"split": ["test"] * 2 + ["train"] * (len(samples) - 2)}, samples)
    rows = {}
    for rank, (method, fit) in product(RANKS, METHODS.items()):
        scores = fit(tables, split, rank).scores
        rows[name, rank, method] = compute_r_squared(is_thinned[scores.index], scores)
    return pd.Series(rows).rename_axis(["study", "rank", "method"])


def _map_studies(job: Callable[[str], pd.Series], names: Iterable[str]) -> pd.Series:
    # decomposer is submitted first, because it is large.
    return pd.concat(map_in_processes(job, sorted(names, key=lambda name: name != "decomposer")))


@cache
def _compute_all_aucs() -> pd.Series:
    return _map_studies(_compute_study_aucs, PHENOTYPES)


def each_phenotype() -> pd.DataFrame:
    """The AUC of projected samples, in five folds grouped by subject."""
    return (
        _compute_all_aucs()
        .groupby(["rank", "classifier", "study", "column", "method"])
        .mean()
        .unstack()
    )


def ordinations() -> pd.DataFrame:
    """The mean AUC, the standard error of its difference from ours, and the R^2 of depth."""
    by_study = (
        _compute_all_aucs().groupby(["rank", "classifier", "study", "method"]).mean().unstack()
    )
    differences = by_study.sub(by_study["censored"], axis=0)
    summaries = {
        "AUC": by_study.groupby(["rank", "classifier"]).mean(),
        "SE": differences.groupby(["rank", "classifier"]).sem(),
    }
    depth = (
        _map_studies(_compute_depth_r_squared, COUNT_STUDIES)
        .groupby(["rank", "method"])
        .mean()
        .unstack()
    )
    summaries["depth"] = depth.assign(classifier="").set_index("classifier", append=True)
    return pd.concat(summaries)[list(METHODS)]


BENCHMARKS = [each_phenotype, ordinations]
