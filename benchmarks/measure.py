"""Running benchmark jobs, and measuring their time and memory."""

import multiprocessing
import re
import time
import warnings
from collections.abc import Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pandas as pd
from threadpoolctl import threadpool_limits

SLOW_SECONDS = 5  # a job that takes longer is timed once


def time_job(job: Callable[[], object], budget: float = 1.5) -> float:
    """Return the minimum seconds of up to seven runs of `job`, stopping after `budget` seconds."""
    times: list[float] = []
    while len(times) < 7 and sum(times) < budget:
        start = time.perf_counter()
        job()
        times.append(time.perf_counter() - start)
    return min(times)


def time_interleaved(jobs: dict[str, Callable[[], object]]) -> pd.Series:
    """Return the minimum seconds of `jobs`, run in three rounds so that all see the same load."""
    min_seconds = {name: time_job(job, 0.5) for name, job in jobs.items()}
    for name in 2 * [name for name in jobs if min_seconds[name] < SLOW_SECONDS]:
        min_seconds[name] = min(min_seconds[name], time_job(jobs[name], 0.5))
    return pd.Series(min_seconds)


def _read_memory_mb(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1000


def _profile_job(build_job: Callable, arguments: tuple) -> dict[str, float]:
    job = build_job(*arguments)
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _read_memory_mb("VmRSS")
    start = time.perf_counter()
    job()
    peak = _read_memory_mb("VmHWM")
    return {"seconds": time.perf_counter() - start, "added MB": peak - before, "peak MB": peak}


def profile_in_subprocess(build_job: Callable, *arguments: object) -> dict[str, float]:
    """Measure the time and memory of the job `build_job(*arguments)`. Requires Linux."""
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        return pool.apply(_profile_job, (build_job, arguments))


def _initialize_worker() -> None:
    warnings.simplefilter("ignore")
    threadpool_limits(1)


def map_in_processes(function: Callable, *arguments: Iterable) -> list:
    """Map `function` over `arguments` in single-threaded workers. Not for jobs that are timed."""
    with ProcessPoolExecutor(initializer=_initialize_worker) as pool:
        return list(pool.map(function, *arguments))
