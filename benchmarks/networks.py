"""Network edges: replication, accuracy on planted modules, and false positives under the null."""

from functools import partial

import numpy as np
import pandas as pd

from evaluation import simulate_networks, studies
from evaluation.edge_replication import SUBJECT_COLUMNS, compute_replication, load_frames

N_SPLITS = 4
N_DRAWS = 40


def edge_replication() -> pd.DataFrame:
    """Replication of the 100 strongest cross-omic edges in the other half of the subjects."""
    rows = {}
    for name in studies.MULTI_OMIC:
        frames = load_frames(name)
        metadata = studies.load_metadata(name)
        units = (
            metadata[SUBJECT_COLUMNS[name]]
            if name in SUBJECT_COLUMNS
            else metadata.index.to_series()
        )
        codes = pd.factorize(units, use_na_sentinel=False)[0]
        halves = (
            np.random.default_rng(seed).permutation(codes.max() + 1)[codes] % 2 == 0
            for seed in range(N_SPLITS)
        )
        replications = [
            compute_replication(name, frames, pd.Series(half, metadata.index)) for half in halves
        ]
        rows[name] = pd.concat(replications).groupby(level=0).mean().stack()
        if name == "franzosa-ibd":
            is_us = metadata["train_test"] == "train"
            rows[f"{name}, US to Dutch"] = compute_replication(name, frames, is_us).stack()
    return pd.DataFrame(rows).T


def planted_edges() -> pd.DataFrame:
    """Cross-omic edges of sparse counts: the false share, and true edges against Spearman's."""
    cases = {
        "100 samples, 1,000 reads": {},
        "50 samples": {"n_samples": 50},
        "200 samples, 300 reads": {"n_samples": 200, "reads": 300},
        "10,000 reads": {"reads": 10_000},
        "eight small modules": {"n_modules": 8, "size": 5},
    }
    rows = {}
    for case, options in cases.items():
        draws = []
        for seed in range(10):
            tables, truth = simulate_networks.simulate_modules(
                np.random.default_rng(seed), **options
            )
            is_true = simulate_networks.flag_true_edges(
                simulate_networks.compute_edges(tables, None, "cross"), truth
            )
            draws.append(
                (
                    len(is_true),
                    is_true.sum(),
                    simulate_networks.count_true_spearman_edges(tables, truth),
                )
            )
        edge_count, true_count, spearman_count = np.mean(draws, axis=0)
        rows[case] = 1 - true_count / edge_count, true_count, spearman_count
    return pd.DataFrame(rows, ["false", "true", "true by Spearman at 10% false"]).T


def null_edges() -> pd.DataFrame:
    """The share of draws with any edge, where there should be none."""
    nulls = dict(simulate_networks.NULLS)
    for name in ("franzosa-ibd", "ihmp-last", "biocrust"):
        frames = load_frames(name)
        nulls[f"{name}, features shuffled"] = partial(
            simulate_networks.compute_edges_with_shuffled_features, frames
        )
        nulls[f"{name}, IDs shuffled"] = partial(
            simulate_networks.compute_edges_with_shuffled_ids, frames
        )
    rows = {}
    for case, compute_null_edges in nulls.items():
        counts = np.array(
            [len(compute_null_edges(np.random.default_rng(seed))) for seed in range(N_DRAWS)]
        )
        rows[case] = (counts > 0).mean(), counts.max()
    return pd.DataFrame(rows, ["with an edge", "most edges"]).T


BENCHMARKS = [edge_replication, planted_edges, null_edges]
