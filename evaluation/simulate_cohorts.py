"""Two cohorts with the same planted loadings, measured on different platforms."""

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from q2_jointrpca import simulate

SIZES = {"microbes": 150, "metabolites": 120}


class CohortSimulator:
    """Two cohorts, of which the second has a third of the features, with other IDs and offsets."""

    def __init__(self, seed=0):
        rng = np.random.default_rng(seed)
        self.loadings = {
            omic: rng.normal(0, (0.9, 0.6, 0.4), (size, 3)) for omic, size in SIZES.items()
        }
        self.means = {omic: rng.normal(0, 1.5, size) for omic, size in SIZES.items()}
        self.offsets = {omic: rng.normal(0, 1, size) for omic, size in SIZES.items()}

    def draw_first_cohort(self, rng, n=100, effect=1.5, prefix="a"):
        return self._draw_cohort(rng, n, effect, prefix, slice(None), 0, 1)

    def draw_second_cohort(self, rng, n=60, effect=1.2, visits=1, step=3, offset=1):
        tables, metadata = self._draw_cohort(
            rng, n, effect, "b", slice(0, None, step), offset, visits
        )
        names = pd.Index(np.concatenate([table.columns for table in tables.values()]))
        renamed_tables = {omic: table.add_prefix("peak of ") for omic, table in tables.items()}
        mapping = pd.DataFrame({"accession": names}, "peak of " + names)
        tables = jr.prepare_tables(renamed_tables, feature_metadata=mapping, group_by="accession")
        return tables, metadata

    def _draw_cohort(self, rng, subject_count, effect, prefix, feature_slice, offset, visit_count):
        subjects = np.arange(subject_count).repeat(visit_count)
        is_case = subjects % 2 == 1
        scores = rng.standard_normal((subject_count, 3))[subjects] + rng.normal(
            0, 0.2, (len(subjects), 3)
        )
        scores[:, 0] += effect * (is_case - 0.5)
        samples = simulate.make_sequential_ids(prefix, len(subjects))
        tables = {}
        for omic, size in SIZES.items():
            logs = self.means[omic] + offset * self.offsets[omic] + scores @ self.loadings[omic].T
            abundances = np.exp(rng.normal(logs, 0.7))[:, feature_slice]
            features = simulate.make_sequential_ids(omic, size)[feature_slice]
            tables[omic] = pd.DataFrame(
                simulate.draw_read_counts(abundances, 3000, rng), samples, features
            )
        metadata = pd.DataFrame(
            {
                "group": np.where(is_case, "ill", "control"),
                "severity": scores[:, 0] + rng.normal(0, 1, len(subjects)),
                "subject": [f"{prefix}-{subject}" for subject in subjects],
                "cohort": prefix,
            },
            samples,
        )
        return tables, metadata


def get_new_cohort_effects(model, model_metadata, cohort, column="group"):
    effects = model.replicate(*cohort, column, model_metadata=model_metadata).effects
    return effects[effects["cohort"] == "new"].set_index("measure")
