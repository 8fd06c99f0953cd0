"""Calibration of a model's intervals, tests and warnings in another cohort."""

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation import studies
from evaluation.edge_replication import SUBJECT_COLUMNS, load_frames
from evaluation.simulate_cohorts import CohortSimulator, get_new_cohort_effects

N_DRAWS = 200
# Large enough to take its AUC as the true one.
POPULATION_SIZE = 6000


def planted_cohorts() -> pd.DataFrame:
    """A second cohort with other IDs, a third of the features, and an offset on each."""
    simulator = CohortSimulator()
    rng = np.random.default_rng(0)
    tables, metadata = simulator.draw_first_cohort(rng)
    model = jr.fit(tables)
    rows = {}
    for design, options in {"60 samples": {}, "20 x 5 visits": {"n": 20, "visits": 5}}.items():
        for effect in (0, 1.2):
            population = simulator.draw_second_cohort(
                rng, **options | {"n": POPULATION_SIZE, "effect": effect}
            )
            truth = get_new_cohort_effects(model, metadata, population)["effect"]
            draws = pd.concat(
                get_new_cohort_effects(
                    model, metadata, simulator.draw_second_cohort(rng, effect=effect, **options)
                )
                for _ in range(N_DRAWS)
            )
            expected = truth[draws.index]
            rows[design, effect] = {
                "covered": ((draws["low"] <= expected) & (expected <= draws["high"])).mean(),
                "P < 0.05": (draws["p"] < 0.05).mean(),
                "PC1 replicates": (draws.loc["PC1", "verdict"] == "replicates").mean(),
            }
    return pd.DataFrame(rows).T


def placed_cohorts() -> pd.DataFrame:
    """A third of each study's subjects, projected with a subset of features, or with offsets."""
    rng = np.random.default_rng(0)
    rows = {}
    for name in ("franzosa-ibd", "ihmp-matched", "mammalian", "qiita-10333", "decomposer"):
        frames = load_frames(name)
        metadata = studies.load_metadata(name)
        units = pd.factorize(
            metadata[SUBJECT_COLUMNS[name]] if name in SUBJECT_COLUMNS else metadata.index
        )[0]
        is_new = pd.Series(rng.permutation(units.max() + 1)[units] % 3 == 0, metadata.index)
        model = jr.fit({omic: table[~is_new[table.index]] for omic, table in frames.items()})
        new_tables = {omic: table[is_new[table.index]] for omic, table in frames.items()}
        cases = {
            "as they are": new_tables,
            "60% of features": {
                omic: table.sample(frac=0.6, axis=1, random_state=0)
                for omic, table in new_tables.items()
            },
            "9% of features": {
                omic: table.sample(max(round(0.09 * table.shape[1]), 3), axis=1, random_state=0)
                for omic, table in new_tables.items()
            },
            "offsets": {
                omic: table * rng.lognormal(0, 1.5, table.shape[1])
                for omic, table in new_tables.items()
            },
        }
        reference_scores = model.transform(new_tables)
        for case, tables in cases.items():
            projection = model.project(tables)
            shifts = projection.scores - reference_scores.loc[projection.scores.index]
            errors = (
                projection.diagnostics.filter(like="standard error").loc[shifts.index].to_numpy()
            )
            rows[name, case] = {
                "offset": projection.omics["offset"].max(),
                "shift": (shifts.mean() / model.scores.std()).abs().max(),
                "within two errors": (shifts.abs() < 2 * errors).mean(axis=None),
                "flagged": "cannot be compared" in " ".join(projection.notes),
            }
    return pd.DataFrame(rows).T


def aligned_refits() -> pd.DataFrame:
    """The number of refits, of 20 on 80% of the samples, in which an axis changes sign."""
    rows = {}
    for name in ("franzosa-ibd", "ihmp-last", "mammalian", "biocrust", "88-soils"):
        frames = studies.to_frames(studies.load_complete_samples(name)[0])
        model = jr.fit(frames)
        rows[name] = {"plain": 0, "aligned": 0}
        for seed in range(20):
            samples = model.scores.sample(frac=0.8, random_state=seed).index
            subset = {omic: table.loc[samples] for omic, table in frames.items()}
            for case, reference in (("plain", None), ("aligned", model)):
                scores = jr.fit(subset, align_to=reference).scores
                rows[name][case] += scores.corrwith(model.scores).min() < 0
    return pd.DataFrame(rows).T


BENCHMARKS = [planted_cohorts, placed_cohorts, aligned_refits]
