"""The time of a converged fit, from tables in memory to the ordination, against other tools."""

from functools import partial

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation import studies
from evaluation.simulate_large_tables import simulate_large_study

from . import peers
from .measure import profile_in_subprocess, time_interleaved, time_job

SIMULATED = "simulated 1,000 x 15,000"


def load_split_study(name: str) -> tuple[studies.Study, pd.DataFrame]:
    """Return the unfiltered study `name`, and a split that holds out every tenth sample."""
    tables = (
        simulate_large_study(1000, 5000, 0.1, 3)
        if name == SIMULATED
        else studies.load_complete_samples(name)[0]
    )
    samples = sorted(next(iter(tables.values())).ids())
    roles = np.where(np.arange(len(samples)) % 10 == 9, "test", "train")
    return tables, pd.DataFrame({"split": roles}, samples)


def against_gemelli() -> pd.DataFrame:
    """gemelli's seconds for five iterations, and how many times faster we converge."""
    rows = {}
    for name in (*studies.MULTI_OMIC, SIMULATED):
        tables, split = load_split_study(name)
        options = {"sample_metadata": split, "train_test_column": "split"}
        jobs = {
            "gemelli s": partial(peers.fit_gemelli, tables, split),
            "fit": partial(jr.fit, tables, **options),
            "joint_rpca": partial(jr.joint_rpca, tables, **options),
            "missing zeros": partial(jr.fit, tables, zeros="missing", **options),
            "optspace": partial(jr.fit, tables, solver="optspace", **options),
        }
        times = time_interleaved(jobs)
        rows[name] = pd.concat((times[:1], times["gemelli s"] / times[1:]))
    table = pd.DataFrame(rows).T
    table.loc["geometric mean, real"] = np.exp(np.log(table.drop(SIMULATED)).mean())
    return table


def _fit_covariance(tables: studies.Study, omic: str) -> pd.DataFrame:
    return jr.fit(tables).feature_covariance(omic, "metabolites")


def against_mofa_and_mmvec() -> pd.DataFrame:
    """Their seconds, and how many times faster our fit is on the same tables."""
    rows = {}
    for name in ("biocrust", "franzosa-ibd", "ihmp-matched", "mammalian"):
        tables, split = load_split_study(name)
        peer_seconds = time_job(partial(peers.fit_mofa, tables, split))
        rows["MOFA+", name] = peer_seconds, peer_seconds / time_job(partial(jr.fit, tables))
    for name, microbes in (("biocrust", "microbes"), ("franzosa-ibd", "species")):
        tables, split = load_split_study(name)
        pair = (
            studies.to_frames(tables)[omic].loc[split.index] for omic in (microbes, "metabolites")
        )
        peer_seconds = time_job(partial(peers.fit_mmvec, *pair))
        our_seconds = time_job(partial(_fit_covariance, tables, microbes))
        rows["MMvec", name] = peer_seconds, peer_seconds / our_seconds
    return pd.DataFrame(rows, ["their s", "times faster"]).T


def _build_fit_job(method: str, name: str):
    import gemelli.rpca  # noqa: F401  (loaded first, so that it is not counted)

    return partial(
        peers.fit_gemelli if method == "gemelli" else peers.fit_joint_rpca, *load_split_study(name)
    )


def memory() -> pd.DataFrame:
    """Peak MB above the interpreter's own and the input tables."""
    rows = {
        name: {
            method: profile_in_subprocess(_build_fit_job, method, name)["added MB"]
            for method in ("gemelli", "default")
        }
        for name in ("decomposer", "qiita-10333")
    }
    return pd.DataFrame(rows).T.eval("share = default / gemelli")


def options() -> pd.DataFrame:
    """The time of a fit with each option, as a multiple of the default fit's."""
    rows = {}
    for name, covariates, subject, time in (
        ("decomposer", ["facility", "add_0c"], "subjects", "add_0c"),
        ("ihmp-matched", ["diagnosis", "week"], "subject", "week"),
    ):
        tables, metadata = studies.load_complete_samples(name)
        variants = {
            "three covariate columns": {"covariates": covariates},
            "adjust_for_depth": {"adjust_for_depth": True},
            "time_column": {"time_column": time},
            "between-subjects": {"subject_column": subject, "ordinate": "between-subjects"},
            "within-subjects": {"subject_column": subject, "ordinate": "within-subjects"},
            "weighting=noise": {"weighting": "noise"},
            "weighting=equal": {"weighting": "equal"},
            "use_presence": {"use_presence": True},
            "rank 10": {"n_components": 10},
            "rank 30": {"n_components": 30},
        }
        fit = partial(jr.fit, tables, sample_metadata=metadata)
        times = time_interleaved(
            {"": fit} | {key: partial(fit, **settings) for key, settings in variants.items()}
        )
        rows[name] = times[1:] / times[""]
    return pd.DataFrame(rows)


BENCHMARKS = [against_gemelli, against_mofa_and_mmvec, memory, options]
