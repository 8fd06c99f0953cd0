"""Replication of network edges between two halves of a real study."""

from itertools import combinations

import numpy as np
import pandas as pd

from . import simulate_networks, studies

TOP_EDGE_COUNT = 100
SUBJECT_COLUMNS = {
    "decomposer": "subjects",
    "ihmp": "subject",
    "ihmp-matched": "subject",
    "qiita-10333": "house_number",
}
# Spearman's matrix of all pairs must fit into memory.
MIN_PREVALENCE = {"qiita-10333": 0.05, "decomposer": 0.03, "mammalian": 0.1}


def load_frames(name: str) -> dict[str, pd.DataFrame]:
    study = studies.subset_samples(
        studies.load_tables(name), studies.load_metadata(name).index, MIN_PREVALENCE.get(name, 0)
    )
    frames = studies.to_frames(study)
    return {
        omic: table[table.sum(axis=1) > 0].add_prefix(f"{omic} ") for omic, table in frames.items()
    }


def compute_replication(
    name: str, frames: dict[str, pd.DataFrame], is_first: pd.Series
) -> pd.DataFrame:
    """Score the strongest cross-omic edges of the `is_first` samples by Spearman in the rest."""
    first, second = (
        {omic: table[is_first[table.index] == half] for omic, table in frames.items()}
        for half in (True, False)
    )
    metadata = None
    if name in SUBJECT_COLUMNS:
        metadata = (
            studies.load_metadata(name)[[SUBJECT_COLUMNS[name]]]
            .set_axis(["subject"], axis=1)
            .astype(str)
        )
    edges = simulate_networks.compute_edges(first, metadata, "cross")
    min_sample_count = min(10, is_first.sum() / 2)
    prevalent = {
        omic: table.loc[:, (table > 0).sum() >= min_sample_count] for omic, table in first.items()
    }
    pairs = list(combinations(frames, 2))
    spearman_edges = pd.concat(
        simulate_networks.select_strongest_pairs(
            simulate_networks.compute_spearman(prevalent[a], prevalent[b]), TOP_EDGE_COUNT
        )
        for a, b in pairs
    ).sort_values("weight", key=abs, ascending=False)
    omics = {feature: omic for omic, table in frames.items() for feature in table}
    proportions = {omic: table.div(table.sum(axis=1), axis=0) for omic, table in second.items()}
    rows = {}
    for method, method_edges in (("ours", edges), ("Spearman", spearman_edges)):
        top = method_edges.head(TOP_EDGE_COUNT)
        correlations = [
            proportions[omics[a]][a].corr(proportions[omics[b]][b], "spearman")
            for a, b in zip(top["source"], top["target"], strict=True)
        ]
        signed = np.sign(top["weight"]) * np.nan_to_num(correlations)
        rows[method] = {"same sign": (signed > 0).mean(), "rho": signed.mean()}
    return pd.DataFrame(rows).T.assign(edges=[len(edges), np.nan])
