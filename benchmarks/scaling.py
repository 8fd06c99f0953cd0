"""How time and memory scale with the input size and the thread count."""

import tempfile
import tracemalloc
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation import studies
from evaluation.simulate_large_tables import simulate_censored_study, simulate_large_study
from q2_jointrpca import report, simulate

from .measure import profile_in_subprocess, time_interleaved, time_job


def _build_fit_job(zeros: str, simulate_study: Callable, *shape: float):
    return partial(jr.fit, simulate_study(*shape), zeros=zeros)


def growth() -> pd.DataFrame:
    """`fit` on one thread. The peak includes the input table."""
    shapes = {
        "5 million entries": (16_000, 62_500, 0.005),
        "50 million entries": (50_000, 200_000, 0.005),
    }
    # Each model is also run on the zero mechanism that it does not assume.
    simulators = {"at random": simulate_large_study, "below a limit": simulate_censored_study}
    rows = {
        (name, zero_mechanism, zeros): profile_in_subprocess(
            _build_fit_job, zeros, simulate_study, *shape
        )
        for name, shape in shapes.items()
        for zero_mechanism, simulate_study in simulators.items()
        for zeros in ("missing", "censored")
    }
    return pd.DataFrame(rows).T


def _time_thread_counts(fit: Callable) -> pd.Series:
    return time_interleaved({"one": fit, "two": partial(fit, threads=2)})


def threads() -> pd.DataFrame:
    """Seconds on one thread and on two, and the machine's gain on a job with no serial part."""
    cases = {
        name: partial(studies.load_tables, name)
        for name in ("franzosa-ibd", "mammalian", "decomposer")
    }
    cases["1.5 million entries"] = partial(simulate_large_study, 1000, 5000, 0.1, 3)
    cases["20 million entries"] = partial(simulate_large_study, 10_000, 100_000, 0.02)
    rows = {}
    for name, load_study in cases.items():
        fit = partial(jr.fit, load_study())
        rows[name] = _time_thread_counts(fit)
        if name in studies.MULTI_OMIC:
            rows[f"{name}, zeros missing"] = _time_thread_counts(partial(fit, zeros="missing"))
    matrix = simulate_large_study(10_000, 2000, 0.02)["omic0"].matrix_data
    factors = [np.ones((10_000, 14))] * 200
    with ThreadPoolExecutor(2) as pool:
        rows["sparse products alone"] = time_interleaved(
            {
                name: lambda run=run: list(run(matrix.dot, factors))
                for name, run in (("one", map), ("two", pool.map))
            }
        )
    return pd.DataFrame(rows).T.eval("gain = one / two")


def _build_action_jobs(
    sample_count: int, feature_count: int, output_directory: str
) -> dict[str, Callable]:
    sizes = dict.fromkeys("ab", feature_count // 2)
    planted = simulate.generate_study(sample_count, sizes=sizes, reads=feature_count)
    tables = jr.prepare_tables(planted.tables)
    metadata = pd.DataFrame(
        {"group": np.where(planted.scores[0] > 0, "x", "y")}, planted.scores.index
    )
    model = jr.joint_rpca(tables)
    return {
        "fit": partial(jr.fit, tables),
        "joint-rpca": partial(jr.joint_rpca, tables),
        "transform": partial(model.project, tables),
        "select-rank": partial(jr.select_rank, tables, 3),
        "bootstrap": partial(model.bootstrap, tables, 10),
        "feature-network": partial(model.feature_network, tables=tables),
        "summarize": partial(report.summarize, model, output_directory, metadata),
        "feature-tests": partial(jr.feature_tests, tables, metadata, "group"),
        "predict-outcome": partial(jr.predict_outcome, tables["a"], metadata, "group"),
        "vsp": partial(jr.vsp, tables["a"], 5),
    }


def tenfold() -> pd.DataFrame:
    """Time and traced memory at ten times the samples or features, over those at 200 x 2,000."""
    shapes = {"base": (200, 2000), "samples": (2000, 2000), "features": (200, 20_000)}
    rows: dict[str, dict] = {}
    with tempfile.TemporaryDirectory() as output_directory:
        for shape, sizes in shapes.items():
            for name, job in _build_action_jobs(*sizes, output_directory).items():
                row = rows.setdefault(name, {})
                row["time", shape] = time_job(job, 0.5)
                tracemalloc.start()
                job()
                row["memory", shape] = tracemalloc.get_traced_memory()[1]
                tracemalloc.stop()
    table = pd.DataFrame(rows).T.sort_index(axis=1)
    ratios = table.div(table.xs("base", axis=1, level=1), level=0, axis=1)
    return ratios.drop(columns="base", level=1)


BENCHMARKS = [growth, tenfold, threads]
