"""Tests of single features, on real tables in which known features were changed."""

from dataclasses import replace
from functools import partial
from itertools import product

import numpy as np
import pandas as pd
from scipy.stats import ttest_ind

import q2_jointrpca as jr
from evaluation import studies
from evaluation.simulate_spike_ins import SpikedStudy, confound_depth, rarefy_counts, spike_features
from q2_jointrpca.stats.multiple_testing import compute_q_values

from .measure import time_interleaved
from .peers import apply_clr

N_DRAWS = 10
MAX_SAMPLES = 200
MAX_FEATURES = 1000
SUBJECT_COLUMN_BY_TABLE = {
    ("decomposer", "16S"): "subjects",
    ("franzosa-ibd", "metabolites"): None,
    ("franzosa-ibd", "species"): None,
    ("ibd-2538", "16S"): "host_subject_id",
    ("ihmp", "proteomics"): "subject",
    ("sleep-apnea", "16S"): "host_subject_id",
}
DEPTH_DRAW_COUNT = 20
COUNT_TABLES = (
    ("decomposer", "16S"),
    ("decomposer", "18S"),
    ("ibd-2538", "16S"),
    ("mammalian", "16S"),
    ("qiita-10333", "16S"),
    ("sleep-apnea", "16S"),
)
DESIGNS = {
    "thinned": {},
    "scaled": {"thin": False},
    "a fifth, one way": {"share": 0.2, "one_way": True},
    "15% cases": {"cases": 0.15},
    "fourfold depth": {"depth": 4},
    "between subjects": {"within": False},
    "within subjects": {"within": True},
}


def _run_feature_tests(draw: SpikedStudy) -> pd.Series:
    return jr.feature_tests(draw.table, draw.metadata, "group")["q"]


def _select_prevalent_features(draw: SpikedStudy) -> pd.Index:
    return draw.table.columns[(draw.table > 0).sum() >= 10]


def _run_clr_t_test(draw: SpikedStudy) -> pd.Series:
    values = pd.DataFrame(apply_clr(draw.table.to_numpy()), draw.table.index, draw.table.columns)
    values = values[_select_prevalent_features(draw)]
    groups = [group for _, group in values.groupby(draw.metadata["group"])]
    p = ttest_ind(*groups).pvalue
    return pd.Series(compute_q_values(np.nan_to_num(p, nan=1)), values.columns)


def _run_ancombc(draw: SpikedStudy) -> pd.Series:
    from skbio.stats.composition import ancombc

    table = draw.table[_select_prevalent_features(draw)]
    pseudocount = table[table > 0].min(axis=None) / 2 if (table % 1).any(axis=None) else 1
    output = ancombc(table + pseudocount, draw.metadata, "group")
    p = getattr(output, "result", output)["pvalue"].to_numpy()[1::2]
    return pd.Series(compute_q_values(np.nan_to_num(p, nan=1)), table.columns)


def _run_ancombc2(draw: SpikedStudy) -> pd.Series:
    from skbio.stats.composition import ancombc2

    table = draw.table[_select_prevalent_features(draw)]
    output = ancombc2(table, draw.metadata, "group")
    p = getattr(output, "result", output)["pvalue"].to_numpy()[1::2]
    return pd.Series(compute_q_values(np.nan_to_num(p, nan=1)), table.columns)


def _sample_table(full_table: pd.DataFrame, seed: int) -> pd.DataFrame:
    table = full_table.sample(min(len(full_table), MAX_SAMPLES), random_state=seed)
    table = table.loc[:, (table > 0).sum() >= 10]
    return table.sample(min(table.shape[1], MAX_FEATURES), axis=1, random_state=seed)


def _load_table(name: str, omic: str) -> pd.DataFrame:
    """Load the samples that have metadata and more than a tenth of the median depth."""
    tables = {omic: studies.load_tables(name)[omic]}
    tables = studies.subset_samples(tables, studies.load_metadata(name).index)
    table = studies.to_frames(tables)[omic]
    totals = table.sum(axis=1)
    return table[totals > totals.median() / 10]


def spiked_features() -> pd.DataFrame:
    """A tenth of the features change fourfold: false discoveries and power at q < 0.05."""
    methods = {"ours": _run_feature_tests, "clr": _run_clr_t_test, "ANCOM-BC": _run_ancombc}
    rows = []
    for (name, omic), subject in SUBJECT_COLUMN_BY_TABLE.items():
        full_table = _load_table(name, omic)
        is_counts = not (full_table % 1).any(axis=None)
        for seed in range(N_DRAWS):
            table = _sample_table(full_table, seed)
            for design, options in DESIGNS.items():
                if "within" in options:
                    if subject is None:
                        continue
                    options = options | {
                        "subjects": studies.load_metadata(name)[subject][table.index]
                    }
                if not is_counts and {"depth", "thin"} & {*options}:
                    continue
                draw = spike_features(table, np.random.default_rng(seed), **options)
                for method, test in methods.items():
                    rows.append((design, f"{name} {omic}", method, *draw.compute_rates(test(draw))))
    draws = pd.DataFrame(rows, columns=["design", "table", "method", "false", "power"])
    return draws.pivot_table(["false", "power"], ["design", "table"], "method")


def depth_confounding() -> pd.DataFrame:
    """Cases are shallower, and 30 features are cut tenfold in the controls: hits at q < 0.05."""
    rows = []
    for name, omic in COUNT_TABLES:
        full_table = _load_table(name, omic)
        full_table = full_table.loc[:, (full_table > 0).sum() >= 10]
        for seed, fold in product(range(100, 100 + DEPTH_DRAW_COUNT), (4, 20)):
            rng = np.random.default_rng(seed)
            draw = confound_depth(_sample_table(full_table, seed), rng, fold)
            q_by_method = {
                "ours": _run_feature_tests(draw),
                "ours, counts + 1": _run_feature_tests(replace(draw, table=draw.table + 1)),
                "ours, rarefied": _run_feature_tests(
                    replace(draw, table=rarefy_counts(draw.table, rng))
                ),
                "ANCOM-BC2": _run_ancombc2(draw),
            }
            for method, q in q_by_method.items():
                is_true = draw.truth[q.index[q < 0.05]] != 0
                rows.append((method, fold, f"{name} {omic}", (~is_true).sum(), is_true.sum()))
    draws = pd.DataFrame(rows, columns=["method", "fold", "table", "false", "true"])
    draws["share"] = draws["false"] / (draws["false"] + draws["true"]).clip(lower=1)
    draws["excess"] = draws["false"] - draws["true"] / 10
    return draws.groupby(["method", "fold", "table"]).agg(
        false_share=("share", "mean"), worst_excess=("excess", "max"), true_hits=("true", "mean")
    )


def feature_speed() -> pd.DataFrame:
    """Seconds for a whole table."""
    rows = {}
    for name, omic in SUBJECT_COLUMN_BY_TABLE:
        draw = spike_features(_load_table(name, omic), np.random.default_rng(0))
        jobs = {"ours": partial(_run_feature_tests, draw), "ANCOM-BC": partial(_run_ancombc, draw)}
        rows[name, omic] = time_interleaved(jobs)
    return pd.DataFrame(rows).T


BENCHMARKS = [spiked_features, depth_confounding, feature_speed]
