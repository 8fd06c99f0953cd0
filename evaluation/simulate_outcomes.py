"""Studies with a predictable outcome, or a random one."""

import numpy as np
import pandas as pd

from q2_jointrpca import simulate

SIZES = {"microbes": 200, "metabolites": 200}


def simulate_sparse_signature(seed, n=120, shift=1.0):
    """Simulate ten features that differ between classes, beneath three stronger factors."""
    rng = np.random.default_rng(seed)
    tables = simulate.generate_study(n, (0.6, 0.5, 0.4), SIZES, reads=None, seed=seed).tables
    is_case = rng.permutation(n) % 2 == 0
    planted = []
    for omic, table in tables.items():
        features = table.median().nlargest(60).index[-5:]
        table[features] *= np.exp(shift * np.outer(is_case, [1, -1, 1, -1, 1]))
        tables[omic] = table.assign(
            **dict(
                zip(table, simulate.draw_read_counts(table.to_numpy(), 20_000, rng).T, strict=True)
            )
        )
        planted += list(features)
    metadata = pd.DataFrame({"outcome": np.where(is_case, "ill", "well")}, table.index)
    return tables, metadata, planted


def draw_subject_labels(subjects, rng):
    """Draw a random class per subject."""
    codes = pd.factorize(subjects)[0]
    classes = np.array(["a", "b"])[rng.permutation(codes.max() + 1) % 2]
    return pd.DataFrame({"outcome": classes[codes], "subject": subjects.astype(str)})
