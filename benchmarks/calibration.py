"""Calibration of P values, flags and intervals, on permuted and spiked real studies."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation import shuffles, studies
from evaluation.metrics import compute_interval_coverage, rescale_planted_loadings
from q2_jointrpca import simulate
from q2_jointrpca.ordination.diagnostics.swaps import find_swap_candidates, find_swaps

from .measure import map_in_processes
from .null_designs import DESIGNS, MODELS, compute_rejection_rates, fit_study, load_study_frames

N_DRAWS = 400
# Each is a bootstrap, and gives hundreds of intervals.
N_COVERAGE_DRAWS = 20
PLANTED_AXES = {
    "none": (),
    "two": (1, 0.7),
    "five": (1, 0.85, 0.7, 0.6, 0.5),
    "five, one much the strongest": (2, 0.5, 0.5, 0.5, 0.5),
}


def _tabulate_cases(measure: Callable[..., dict], cases: Iterable[tuple]) -> pd.DataFrame:
    cases = list(cases)
    rows = map_in_processes(measure, *zip(*cases, strict=True))
    return pd.DataFrame(rows, pd.MultiIndex.from_tuples(cases))


def _measure_design(design: str, zeros: str) -> dict:
    false_positive_rates = compute_rejection_rates(design, zeros, N_DRAWS, is_null=True)
    return false_positive_rates | compute_rejection_rates(design, zeros, N_DRAWS, is_null=False)


def metadata_calibration() -> pd.DataFrame:
    """False positives at a nominal 5%, and power, for each design."""
    return _tabulate_cases(_measure_design, product(DESIGNS, MODELS))


def _measure_shuffled_omic(fixed_share: float, zeros: str) -> dict:
    tables = load_study_frames("franzosa-ibd")
    metadata = studies.load_metadata("franzosa-ibd")[["diagnosis"]]
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(N_DRAWS):
        species = shuffles.shuffle_sample_ids(tables["species"], rng, fixed_share)
        model = jr.fit({**tables, "species": species}, **MODELS[zeros])
        first, second = model.omic_scores().values()
        ratios = model.log_ratio_tests(metadata).query("omic == 'species'")
        rows.append(
            {
                "related": model.omic_relations()["p"]["species"] < 0.05,
                "correlation of scores": first.corrwith(second).mean(),
                "log-ratio differs": (ratios["p"] < 0.05).mean(),
                "accuracy": model.prediction_accuracy.max(),
                "samples flagged": model.agreement()["disagrees"].mean(),
            }
        )
    return pd.DataFrame(rows).mean().to_dict()


def shuffled_omic() -> pd.DataFrame:
    """franzosa-ibd, in which none, or 30%, of the species' samples keep their IDs."""
    return _tabulate_cases(_measure_shuffled_omic, product((0, 0.3), MODELS))


def _measure_swap_detection(name: str, omic: str) -> dict:
    """Swap two rows of the omic's profile, which equals swapping two samples in its table."""
    model = fit_study(name, "missing").diagnose()
    omic_index = model.get_omic_index(omic)
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(N_DRAWS):
        pair = rng.choice(len(model.sample_ids), 2, replace=False)
        profiles = [profile.copy() for profile in model.cross_fit.profiles]
        profiles[omic_index][pair] = profiles[omic_index][pair[::-1]]
        checks = replace(model.checks, cross_fit=replace(model.cross_fit, profiles=profiles))
        candidates = find_swap_candidates(replace(model, checks=checks))
        is_swapped = candidates[["first", "second"]].isin(list(model.sample_ids[pair]))
        rows.append(
            {
                "first candidate": is_swapped.all(axis=1)[:1].any(),
                "called likely": candidates["likely"][is_swapped.all(axis=1)].any(),
                "untouched flagged": (~is_swapped[candidates["likely"]]).sum().sum()
                / len(model.sample_ids),
            }
        )
    return pd.DataFrame(rows).mean().to_dict() | {"stated power": find_swaps(model).power[omic]}


def swapped_pair() -> pd.DataFrame:
    """One random pair of samples is swapped in one table."""
    names = ("franzosa-ibd", "mammalian", "ihmp-matched", "ihmp-last")
    return _tabulate_cases(
        _measure_swap_detection,
        [(name, omic) for name in names for omic in studies.load_tables(name)],
    )


def _measure_axis_detection(name: str, omic: str, zeros: str) -> dict:
    rng = np.random.default_rng(0)
    rows = []
    for _ in range(N_DRAWS):
        table = load_study_frames(name)[omic].sample(60, random_state=rng)
        tables = {"shuffled": shuffles.shuffle_features(table, rng), "whole": table}
        rows.append(
            {
                case: not jr.rpca(values, 1, **MODELS[zeros]).noise_axes
                for case, values in tables.items()
            }
        )
    return pd.DataFrame(rows).mean().to_dict()


def axes_above_noise() -> pd.DataFrame:
    """How often PC1 of 60 samples exceeds the permutation null, with features shuffled or not."""
    tables = (("franzosa-ibd", "species"), ("ihmp-last", "metabolomics"), ("sleep-apnea", "16S"))
    return _tabulate_cases(
        _measure_axis_detection, [(*table, zeros) for table in tables for zeros in MODELS]
    )


def _measure_coverage(case: str, zeros: str) -> dict:
    rows = []
    for seed in range(N_COVERAGE_DRAWS):
        if case.startswith("planted"):
            planted = simulate.generate_study(reads=2000 if "40%" in case else None, seed=seed)
            tables = planted.tables
            model = jr.fit(tables, zeros=zeros)
            truth = rescale_planted_loadings(model, planted)
        else:
            full_table = load_study_frames("ihmp")[case]
            tables = full_table[full_table.any(axis=1)].sample(100, random_state=seed)
            model = jr.fit(tables, zeros=zeros)
            truth = jr.fit(full_table, zeros=zeros).loadings.reindex(
                model.feature_ids, fill_value=0
            )
        rows.append(compute_interval_coverage(model.bootstrap(tables, 50), truth))
    return pd.DataFrame(rows).mean().to_dict()


def coverage() -> pd.DataFrame:
    """Coverage of 95% intervals from 100 samples: of planted loadings, or those of all ihmp."""
    cases = ("planted, no zeros", "planted, 40% dense", "metagenomics", "metabolomics")
    return _tabulate_cases(_measure_coverage, product(cases, MODELS))


def _measure_rank_selection(case: str, reads: int | None, zeros: str) -> dict:
    strengths = PLANTED_AXES[case]
    datasets = (
        simulate.generate_study(100, strengths, reads=reads, seed=seed).tables for seed in range(10)
    )
    ranks = np.array([jr.select_rank(tables, zeros=zeros).suggested_rank for tables in datasets])
    return {"right": (ranks == len(strengths)).sum(), "too low": (ranks < len(strengths)).sum()}


def planted_rank() -> pd.DataFrame:
    """The number of seeds, of ten, in which select-rank suggests the planted rank."""
    return _tabulate_cases(_measure_rank_selection, product(PLANTED_AXES, (2000, None), MODELS))


BENCHMARKS = [
    metadata_calibration,
    shuffled_omic,
    swapped_pair,
    axes_above_noise,
    coverage,
    planted_rank,
]
