"""VSP's communities: agreement with known labels, hub enrichment, and sensitivity to depth."""

from functools import partial

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation import studies
from evaluation.communities import (
    LABELLED_CASES,
    METHODS,
    Case,
    compute_agreement,
    compute_depth_factor_p,
    count_depleted_features,
    load_counts,
)

from .measure import time_job

RANKS = (2, 3, 5, 10, 20, 30)


def known_communities() -> pd.DataFrame:
    """Adjusted mutual information of each method's clusters with a known label."""
    rows = {}
    for case in LABELLED_CASES:
        counts = load_counts(case.study, case.table, case.min_sample_count)
        vsp_seconds = time_job(partial(METHODS["VSP"], counts, case.rank))
        nmf_seconds = time_job(partial(METHODS["NMF"], counts, case.rank))
        rows[case.study] = {method: compute_agreement(case, method) for method in METHODS}
        rows[case.study]["times faster than NMF"] = nmf_seconds / vsp_seconds
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    return table


def top_features() -> pd.DataFrame:
    """Hubs, and sums of the top ten loadings, depleted in their community, at ranks 2 to 30."""
    rows = {}
    for study in studies.NAMES:
        for table in studies.load_tables(study):
            counts = load_counts(study, table)
            for rank in (r for r in RANKS if 2 * r <= min(counts.values.shape)):
                rows[study, table, rank] = count_depleted_features(
                    counts, jr.vsp(counts.to_table(), rank)
                )
    totals = pd.DataFrame(rows).T.groupby(level=0).sum()
    totals.loc["all"] = totals.sum()
    return totals


def depth_factors() -> pd.DataFrame:
    """The share of 40 draws in which a factor correlates with the thinned half, at P < 0.05."""
    variants = {
        "2-fold": (2, {}),
        "10-fold": (10, {}),
        "10-fold, centred": (10, {"center": True}),
        "2-fold, raw depth": (2, {"normalize_depth": False}),
    }
    rows = {}
    for case in (*LABELLED_CASES, Case("88-soils", "", 3, 1), Case("sleep-apnea", "", 5, 1)):
        counts = load_counts(case.study, case.table, case.min_sample_count)
        rows[case.study] = {
            name: np.mean(
                [
                    compute_depth_factor_p(counts, case.rank, fold, seed, **settings) < 0.05
                    for seed in range(40)
                ]
            )
            for name, (fold, settings) in variants.items()
        }
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    return table


BENCHMARKS = [known_communities, top_features, depth_factors]
