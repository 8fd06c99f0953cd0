"""Subjects with irregular visits and individual trajectories."""

import numpy as np
import pandas as pd

from q2_jointrpca import simulate

SIZES = {"microbes": 80, "metabolites": 60}


def simulate_visits(seed, *, interaction=0.0, n_subjects=24, treated_share=0.5, max_visits=7):
    """Simulate two arms that differ in mean and in visit times, around a curved trend."""
    rng = np.random.default_rng(seed)
    subjects = np.arange(n_subjects).repeat(
        rng.integers(min(2, max_visits), max_visits + 1, n_subjects)
    )
    is_treated = subjects < treated_share * n_subjects
    times = rng.beta(np.where(is_treated, 1.4, 1), 1.2)
    scores = rng.normal(0, 0.3, (len(times), 3)) + rng.normal(0, 0.6, (n_subjects, 3))[subjects]
    scores += rng.normal(0, 0.5, (n_subjects, 3))[subjects] * times[:, None]
    scores[:, 0] += 2 * np.sqrt(times) + is_treated * (1 + interaction * (times - 0.5))
    tables = simulate.generate_study(scores, sizes=SIZES, reads=20_000, seed=seed).tables
    metadata = pd.DataFrame(
        {"subject": subjects, "day": 300 * times, "arm": np.where(is_treated, "diet", "control")},
        tables["microbes"].index,
    )
    return tables, metadata
