"""Vintage Sparse PCA at rank 20, against R's vsp if that is installed."""

import math
import shutil
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import biom
import pandas as pd
from scipy import io

import q2_jointrpca as jr
from evaluation import studies

from .measure import profile_in_subprocess, time_job

R_PROGRAM = """
suppressMessages({library(Matrix); library(vsp)})
counts <- as(readMM(commandArgs(TRUE)[1]), "CsparseMatrix")
center <- as.logical(commandArgs(TRUE)[2])
fit <- function() vsp(sqrt(counts), rank = 20, center = center, renormalize = TRUE)
invisible(vsp(abs(rsparsematrix(99, 50, 0.3)), rank = 2, center = TRUE))  # loads its methods
times <- c()
while (length(times) < 7 && sum(times) < 5) times <- c(times, system.time(fit())[["elapsed"]])
cat(min(times))
"""
R_TIMEOUT_SECONDS = 130  # includes ten for R to start and read the table
TABLE_LOADERS = {
    "8,263 features": studies.load_emp_three_phyla,
    "155,002 features": lambda: studies.load_tables("emp-2k")["16S"],
}


def _time_r_vsp(table: biom.Table, center: bool) -> float:
    """Return R's seconds: NaN if R or its package vsp is absent, and infinity on a timeout."""
    if not shutil.which("Rscript"):
        return math.nan
    with tempfile.TemporaryDirectory() as directory:
        program_path = Path(directory) / "time.R"
        counts_path = Path(directory) / "counts.mtx"
        program_path.write_text(R_PROGRAM)
        io.mmwrite(counts_path, table.matrix_data)
        command = ["Rscript", program_path, counts_path, str(center)]
        try:
            return float(subprocess.check_output(command, timeout=R_TIMEOUT_SECONDS))
        except subprocess.TimeoutExpired:
            return math.inf
        except subprocess.CalledProcessError:
            return math.nan


def _build_fit_job(name: str):
    return partial(jr.vsp, TABLE_LOADERS[name](), 20, center=True, normalize_depth=False)


def against_r() -> pd.DataFrame:
    """Seconds from counts in memory to the factors, and the MB that the centred fit adds."""
    rows = {}
    for name, load_table in TABLE_LOADERS.items():
        table = load_table()
        added_mb = profile_in_subprocess(_build_fit_job, name)["added MB"]
        for center in (True, False):
            r_seconds = _time_r_vsp(table, center)
            our_seconds = time_job(partial(jr.vsp, table, 20, center=center, normalize_depth=False))
            rows[name, "centred" if center else "uncentred"] = (
                r_seconds,
                our_seconds,
                r_seconds / our_seconds,
                added_mb,
            )
    return pd.DataFrame(rows, ["R s", "our s", "times faster", "added MB"]).T


BENCHMARKS = [against_r]
