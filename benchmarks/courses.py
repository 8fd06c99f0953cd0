"""Tests of group by time: on planted trajectories, and on real ones with random groups."""

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation import studies
from evaluation.edge_replication import load_frames
from evaluation.simulate_visits import simulate_visits

N_DRAWS = 100
SUBJECT_AND_TIME_COLUMNS = {
    "decomposer": ("subjects", "add_0c"),
    "ihmp": ("subject", "week"),
    "sleep-apnea": ("host_subject_id", "age"),
}


def _test_interaction(model: jr.JointRPCAModel, metadata: pd.DataFrame) -> pd.Series:
    tests = model.trajectories(metadata, "day", "arm").tests
    return tests[tests["term"] == "group by time"].set_index("measure")["p"]


def course_tests() -> pd.DataFrame:
    """The share of tests with P < 0.05: of every measure without an effect, and of PC1 with one."""
    designs = {
        "24 subjects": {},
        "8 subjects": {"n_subjects": 8},
        "5 of 30 treated": {"n_subjects": 30, "treated_share": 1 / 6},
        "100 seen once": {"n_subjects": 100, "max_visits": 1},
    }
    rows = {}
    for design, options in designs.items():
        draws_by_effect: dict[float, list] = {0: [], 2: []}
        for effect, draws in draws_by_effect.items():
            for seed in range(N_DRAWS):
                tables, metadata = simulate_visits(seed, interaction=effect, **options)
                model = jr.fit(tables["microbes"], sample_metadata=metadata)
                draws.append(_test_interaction(model, metadata) < 0.05)
        rows[design] = (
            pd.concat(draws_by_effect[0]).mean(),
            pd.concat(draws_by_effect[2])["PC1"].mean(),
        )
    for name, (subject, time) in SUBJECT_AND_TIME_COLUMNS.items():
        metadata = studies.load_metadata(name)[[subject, time]].set_axis(["subject", "day"], axis=1)
        model = jr.fit(next(iter(load_frames(name).values())), sample_metadata=metadata)
        codes = pd.factorize(metadata["subject"])[0]
        arms = (
            np.random.default_rng(seed).permutation(codes.max() + 1)[codes] % 2
            for seed in range(N_DRAWS)
        )
        draws = [_test_interaction(model, metadata.assign(arm=arm)) < 0.05 for arm in arms]
        rows[name] = pd.concat(draws).mean(), np.nan
    return pd.DataFrame(rows, ["false positives", "power"]).T


BENCHMARKS = [course_tests]
