"""The simulated studies of the demo, the tutorials and the usage examples.

``python -m q2_jointrpca.example_data OUTPUT_DIRECTORY`` writes them as files.
"""

import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from . import simulate

HABITATS = ("lake", "river", "soil", "gut")
FEATURE_COUNTS = {"microbes": 200, "metabolites": 150, "proteins": 100}


@dataclass(frozen=True, eq=False, kw_only=True)
class Example:
    """A simulated study: its tables by omic, its sample metadata and its feature metadata."""

    tables: dict[str, pd.DataFrame]  # samples are rows
    metadata: pd.DataFrame
    taxonomy: pd.DataFrame


def cohort(n_subjects: int = 40, seed: int = 0) -> Example:
    """Simulate three visits per subject, with effects of disease, time and diet.

    Every eighth sample lacks proteins.

    Parameters
    ----------
    n_subjects : int, default 40
        The number of subjects. Every second one has the disease.
    seed : int, default 0
        The seed of the simulation.

    Returns
    -------
    Example
        Its `tables` by name, with samples as rows, its `metadata` and its `taxonomy`.
    """
    return _simulate_cohort(n_subjects, seed)[0]


def simulate_second_cohort(n_subjects: int = 40, seed: int = 0) -> Example:
    """Simulate a replication of `cohort`: other subjects, one visit each, another laboratory.

    It measured a third of the microbes and metabolites, each with an offset and under another ID.

    Parameters
    ----------
    n_subjects : int, default 40
        The number of subjects of the first cohort; this one has twice as many.
    seed : int, default 0
        The seed of the simulation.

    Returns
    -------
    Example
        Its `taxonomy` has each feature's ID in the first cohort, as ``accession``.
    """
    rng = np.random.default_rng([seed, 2])
    truth = _simulate_cohort(n_subjects, seed)[1]
    sample_count = 2 * n_subjects
    has_disease = np.arange(sample_count) % 2 == 0
    scores = rng.standard_normal((sample_count, 3))
    scores[:, 0] += np.where(has_disease, 0.7, -0.7)
    samples = simulate.make_sequential_ids("patient-", sample_count).rename("sample-id")
    tables = {}
    accessions: dict[str, str] = {}
    for omic, prefix in (("microbes", "otu-"), ("metabolites", "peak-")):
        loadings = truth.loadings[omic].iloc[::3]
        log_means = np.log1p(truth.tables[omic][loadings.index]).mean().to_numpy()
        log_means = log_means + rng.normal(0, 1, len(log_means))
        baseline = rng.normal(log_means, 0.7, (sample_count, len(log_means)))
        abundances = np.exp(scores @ loadings.to_numpy().T + baseline)
        features = simulate.make_sequential_ids(prefix, len(log_means))
        tables[omic] = pd.DataFrame(
            simulate.draw_read_counts(abundances, 5000, rng), samples, features
        )
        accessions |= dict(zip(features, loadings.index, strict=True))
    return Example(
        tables=tables,
        metadata=pd.DataFrame({"diagnosis": np.where(has_disease, "disease", "control")}, samples),
        taxonomy=pd.DataFrame({"accession": accessions}).rename_axis("Feature ID"),
    )


def simulate_survey(n_samples: int = 200, n_features: int = 600, seed: int = 0) -> Example:
    """Simulate four habitats, each dominated by one community.

    Parameters
    ----------
    n_samples : int, default 200
        The number of sites, a quarter in each habitat.
    n_features : int, default 600
        The number of taxa, a quarter in each community.
    seed : int, default 0
        The seed of the simulation.

    Returns
    -------
    Example
        Its `tables` by name, with samples as rows, its `metadata` and its `taxonomy`.
    """
    rng = np.random.default_rng(seed)
    habitats = np.arange(n_samples) % 4
    feature_habitats = np.arange(n_features) % 4
    mixtures = np.eye(4)[habitats] + rng.gamma(0.15, 0.3, (n_samples, 4))
    communities = (np.eye(4)[:, feature_habitats] + 0.002) * rng.lognormal(0, 1.2, n_features)
    abundances = mixtures @ communities * rng.gamma(2, 0.5, (n_samples, n_features))
    samples = simulate.make_sequential_ids("site-", n_samples).rename("sample-id")
    features = simulate.make_sequential_ids("asv-", n_features)
    table = pd.DataFrame(simulate.draw_read_counts(abundances, 1500, rng), samples, features)
    metadata = pd.DataFrame(
        {
            "habitat": np.array(HABITATS)[habitats],
            "setting": np.where(habitats < 2, "water", np.where(habitats == 2, "land", "host")),
        },
        samples,
    )
    taxonomy = _make_taxonomy(features, 3 * feature_habitats + rng.integers(3, size=n_features))
    return Example(tables={"microbes": table}, metadata=metadata, taxonomy=taxonomy)


def write_examples(output_directory: Path) -> None:
    """Write each example study as TSV files, to a subdirectory of `output_directory`."""
    examples = {
        "cohort": cohort(),
        "second-cohort": simulate_second_cohort(),
        "survey": simulate_survey(),
    }
    for name, example in examples.items():
        directory = output_directory / name
        (directory / "tables").mkdir(parents=True, exist_ok=True)
        for omic, table in example.tables.items():
            table.T.to_csv(directory / "tables" / f"{omic}.tsv", sep="\t", index_label="feature-id")
        example.metadata.to_csv(directory / "metadata.tsv", sep="\t")
        example.taxonomy.to_csv(directory / "taxonomy.tsv", sep="\t")


def _simulate_cohort(n_subjects: int, seed: int) -> tuple[Example, simulate.SimulatedStudy]:
    rng = np.random.default_rng(seed)
    subjects = np.arange(n_subjects).repeat(3)
    weeks = np.tile([0, 4, 8], n_subjects)
    has_disease = subjects % 2 == 0
    fibre = rng.normal(0, 1, n_subjects)[subjects]
    effects = np.column_stack((np.where(has_disease, 1, -1), (weeks - 4) / 3.5, fibre))
    scores = effects + rng.normal(0, 0.35, effects.shape)
    truth = simulate.generate_study(
        scores, (0.9, 0.65, 0.5), FEATURE_COUNTS, reads=20_000, seed=seed
    )
    tables = dict(truth.tables)
    metadata = pd.DataFrame(
        {
            "subject": [f"subject-{index + 1:02}" for index in subjects],
            "diagnosis": np.where(has_disease, "disease", "control"),
            "week": weeks,
            "fibre": (25 + 6 * fibre).round(1),
            "site": np.where(subjects % 4 < 2, "north", "south"),
            "split": np.where(subjects < 0.8 * n_subjects, "train", "test"),
        },
        tables["microbes"].index.rename("sample-id"),
    )
    tables["proteins"] = tables["proteins"][np.arange(len(weeks)) % 8 != 7]
    families = rng.integers(12, size=FEATURE_COUNTS["microbes"])
    taxonomy = _make_taxonomy(tables["microbes"].columns, families)
    return Example(tables=tables, metadata=metadata, taxonomy=taxonomy), truth


def _make_taxonomy(features: pd.Index, families: np.ndarray) -> pd.DataFrame:
    """Return fictitious lineages, so that no simulated effect is attributed to a real taxon."""
    lineages = [
        f"k__Bacteria; p__Phylum_{family // 3 + 1}; c__; o__; f__Family_{family + 1}; "
        f"g__Genus_{family + 1}{'ABCD'[index // 4 % 4]}; s__"
        for index, family in enumerate(families)
    ]
    return pd.DataFrame({"Taxon": lineages}, features.rename("Feature ID"))


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m q2_jointrpca.example_data OUTPUT_DIRECTORY")
    write_examples(Path(sys.argv[1]))
