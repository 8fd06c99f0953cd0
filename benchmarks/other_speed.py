"""The speed of rank selection, resampling, networks, file reading and reports."""

import shutil
import tempfile
import time
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation.browser import launch_chromium, open_report
from evaluation.simulate_large_tables import simulate_large_study
from q2_jointrpca import report, simulate

from . import peers
from .fit_speed import load_split_study
from .measure import profile_in_subprocess, time_interleaved, time_job


def refitting() -> pd.DataFrame:
    """On decomposer, in seconds and in gemelli fits."""
    tables, split = load_split_study("decomposer")
    gemelli_seconds = time_job(partial(peers.fit_gemelli, tables, split))
    model = jr.fit(tables)
    times = {
        "ranks 0 to 8, five folds, and the spectrum": time_job(partial(jr.select_rank, tables)),
        "100 resamples": time_job(partial(model.bootstrap, tables)),
    }
    return pd.DataFrame({"s": times}).assign(
        **{"gemelli fits": lambda table: table["s"] / gemelli_seconds}
    )


def _build_sparse_network_job(feature_count: int):
    tables = simulate_large_study(200, feature_count // 2, 0.2, 2)
    return partial(jr.fit(tables).feature_network, tables=tables)


def _build_dense_network_job(feature_count: int):
    sizes = dict.fromkeys("ab", feature_count // 2)
    tables = simulate.generate_study(200, sizes=sizes, reads=20 * feature_count).tables
    return partial(jr.fit(tables).feature_network, tables=tables)


def network_speed() -> pd.DataFrame:
    """The network with tables, on 200 samples: with few correlated pairs, and with many."""
    cases = {"few links": _build_sparse_network_job, "many links": _build_dense_network_job}
    return pd.DataFrame(
        {
            (case, size): profile_in_subprocess(build_job, size)
            for case, build_job in cases.items()
            for size in (10_000, 100_000)
        }
    ).T


def reading() -> pd.DataFrame:
    """Seconds to read a TSV of each shape."""
    rng = np.random.default_rng(0)
    rows = {}
    generators = {
        "sparse counts": lambda shape: rng.poisson(30, shape) * (rng.random(shape) < 0.1),
        "dense intensities": lambda shape: rng.lognormal(3, 1, shape).round(3),
    }
    with tempfile.TemporaryDirectory() as temporary_path:
        path = Path(temporary_path) / "table.tsv"
        for shape, kind in product([(20_000, 500), (100_000, 50), (50, 100_000)], generators):
            frame = pd.DataFrame(generators[kind](shape)).add_prefix("s").add_prefix("f", axis=0)
            frame.to_csv(path, sep="\t", index_label="feature-id")
            rows[str(shape), kind] = time_interleaved(
                {
                    "pandas": partial(pd.read_csv, path, sep="\t", index_col=0),
                    "ours": partial(jr.read_tables, path),
                }
            )
    return pd.DataFrame(rows).T.eval("ratio = ours / pandas")


def reports() -> pd.DataFrame:
    """Seconds to write each report, its zipped size, and seconds until every chart is drawn."""
    rows = {}
    rng = np.random.default_rng(0)
    for size, shape in (
        ("20,000 samples", (20_000, 1000, 0.05)),
        ("250,000 features", (200, 125_000, 0.05)),
    ):
        tables = simulate_large_study(*shape, n_omics=2)
        model = jr.fit(tables)
        model.feature_loadings()  # runs the diagnostics, which are excluded from the write time
        vsp_model = jr.vsp(tables["omic0"], 10)
        metadata = pd.DataFrame(
            {f"number {index}": rng.normal(size=shape[0]) for index in range(5)}, model.sample_ids
        )
        metadata = metadata.assign(
            **{f"group {index}": rng.choice(list("abcd"), shape[0]) for index in range(5)}
        )
        writers = {
            "summarize": partial(report.summarize, model, sample_metadata=metadata),
            "summarize-vsp": partial(report.summarize_vsp, vsp_model, sample_metadata=metadata),
            # Untested edges: `network_speed` times the tests, which take many minutes at this size.
            "plot-network": partial(report.plot_network, model.feature_network()),
        }
        for name, write in writers.items():
            with tempfile.TemporaryDirectory() as temporary_path, launch_chromium() as browser:
                directory = Path(temporary_path) / "report"
                write_seconds = time_job(partial(write, directory))
                zip_bytes = (
                    Path(shutil.make_archive(str(directory), "zip", directory)).stat().st_size
                )
                start = time.perf_counter()
                open_report(browser, directory)
                rows[size, name] = write_seconds, zip_bytes / 1e6, time.perf_counter() - start
    return pd.DataFrame(rows, ["write s", "MB", "draw s"]).T


BENCHMARKS = [refitting, network_speed, reading, reports]
