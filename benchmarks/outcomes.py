"""Outcome prediction: against the baselines, under the null, and on planted signatures."""

import time

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation import simulate_outcomes

from .outcome_cases import CASES, load_case, score_baselines

# Gives other folds than those in which the ensemble's members were selected.
SEED = 1
N_DRAWS = 100
POPULATION_SIZE = 1000


def predictions() -> pd.DataFrame:
    """AUC or R^2, in the same folds."""
    rows = {}
    for name, column in CASES:
        study = load_case(name, column)
        start = time.perf_counter()
        result = jr.predict_outcome(study.tables, study.metadata, "outcome", random_seed=SEED)
        seconds = time.perf_counter() - start
        held_out = result.predictions
        tables = {omic: table.loc[held_out.index] for omic, table in study.tables.items()}
        baseline_scores = score_baselines(tables, held_out["observed"], held_out["fold"].to_numpy())
        margin = result.performance - max(baseline_scores.values())
        rows[name, column] = {
            "ours": result.performance,
            **baseline_scores,
            "lead": margin,
            "p": result.p,
            "seconds": seconds,
        }
        print(name, column, rows[name, column], flush=True)
    table = pd.DataFrame(rows).T
    table.loc[("mean", ""), :] = table.mean()
    return table


def null_predictions() -> pd.DataFrame:
    """Random labels on real tables: of samples, or of whole subjects."""
    rows = {}
    for name, column in (("franzosa-ibd", "ibd"), ("sleep-apnea", "age"), ("ihmp-matched", "ibd")):
        study = load_case(name, column)
        table = min(study.tables.values(), key=lambda table: table.shape[1])
        subjects = study.metadata.get("subject", table.index.to_series())
        draws = []
        for seed in range(N_DRAWS):
            labels = simulate_outcomes.draw_subject_labels(subjects, np.random.default_rng(seed))
            result = jr.predict_outcome(table, labels, "outcome", random_seed=seed)
            low, high = result.interval
            draws.append((result.performance, result.p < 0.05, low <= 0.5 <= high))
        rows[name] = np.mean(draws, axis=0)
    return pd.DataFrame(rows, ["AUC", "P < 0.05", "interval holds 0.5"]).T


def planted_predictions() -> pd.DataFrame:
    """Ten features independent of the axes. The true AUC is a fold's, on 1,000 new samples."""
    draws = []
    for seed in range(20):
        tables, metadata, planted = simulate_outcomes.simulate_sparse_signature(
            seed, 100 + POPULATION_SIZE, shift=0.7
        )
        metadata["part"] = ["train"] * 100 + ["test"] * POPULATION_SIZE
        reference = jr.predict_outcome(
            tables, metadata[20:], "outcome", train_test_column="part", n_permutations=0
        )
        result = jr.predict_outcome(tables, metadata[:100], "outcome")
        is_covered = result.interval[0] <= reference.performance <= result.interval[1]
        recovered_count = result.signature.index.isin(planted).sum()
        draws.append(
            (
                result.performance,
                reference.performance,
                is_covered,
                result.p < 0.05,
                recovered_count,
            )
        )
    columns = ["AUC", "true AUC", "covered", "P < 0.05", "planted in the signature"]
    return pd.DataFrame(draws, columns=columns).mean().to_frame("mean")


BENCHMARKS = [predictions, null_predictions, planted_predictions]
