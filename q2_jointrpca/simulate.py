"""Simulation of studies with known scores and loadings, for the example data and the tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import biom
import numpy as np
import pandas as pd

OMIC_SIZES = {"microbes": 300, "metabolites": 500, "proteins": 200}


@dataclass(frozen=True, eq=False, kw_only=True)
class SimulatedStudy:
    """Simulated tables, with the scores and loadings that generated them."""

    tables: dict[str, pd.DataFrame]  # samples are rows
    scores: pd.DataFrame
    loadings: dict[str, pd.DataFrame]


def generate_study(
    scores: int | np.ndarray = 100,
    strengths: Sequence[float] = (1.0, 0.7, 0.5),
    sizes: Mapping[str, int] = OMIC_SIZES,
    *,
    reads: int | None = 2000,
    noise: float = 0.7,
    seed: int = 0,
) -> SimulatedStudy:
    """Simulate tables whose log abundance is feature mean + scores @ loadings.T + noise.

    `scores` is a samples x factors array, or a number of samples to draw them for. `strengths`
    are the loadings' standard deviations. Counts are multinomial at log-normal depths around
    `reads`; with None, the tables hold the abundances themselves and have no zeros.
    """
    rng = np.random.default_rng(seed)
    u = rng.standard_normal((scores, len(strengths))) if isinstance(scores, int) else scores
    samples = make_sequential_ids("s", len(u))
    tables = {}
    loadings = {}
    for name, size in sizes.items():
        v = rng.standard_normal((size, len(strengths))) * strengths
        abundances = np.exp(rng.normal(0, 2, size) + u @ v.T + rng.normal(0, noise, (len(u), size)))
        values = abundances if reads is None else draw_read_counts(abundances, reads, rng)
        features = make_sequential_ids(f"{name}-", size)
        tables[name] = pd.DataFrame(values, samples, features)
        loadings[name] = pd.DataFrame(v, features)
    return SimulatedStudy(tables=tables, scores=pd.DataFrame(u, samples), loadings=loadings)


def draw_read_counts(abundances: np.ndarray, reads: int, rng: np.random.Generator) -> np.ndarray:
    """Draw multinomial counts for each row of `abundances`, at log-normal depths around `reads`."""
    depths = (reads * rng.lognormal(0, 0.5, len(abundances))).astype(int)
    return rng.multinomial(depths, abundances / abundances.sum(axis=1, keepdims=True))


def convert_to_biom(frame: pd.DataFrame) -> biom.Table:
    """Convert `frame`, whose rows are samples, to a BIOM table."""
    return biom.Table(frame.to_numpy().T, list(frame.columns), list(frame.index))


def make_sequential_ids(prefix: str, count: int) -> pd.Index:
    """Return `count` IDs: `prefix` and a zero-padded integer, from 1."""
    return pd.Index([f"{prefix}{index:0{len(str(count))}}" for index in range(1, count + 1)])
