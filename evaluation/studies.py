"""The real studies that tests and benchmarks read. They are not part of the project."""

import os
from functools import cache
from pathlib import Path

import biom
import pandas as pd

ROOT = Path(os.environ.get("JOINTRPCA_STUDIES", Path(__file__).parents[2] / "shared"))
STUDY_DIRECTORY = ROOT / "data" / "sets"
MULTI_OMIC = (
    "biocrust",
    "decomposer",
    "franzosa-ibd",
    "ihmp",
    "ihmp-last",
    "ihmp-matched",
    "mammalian",
    "qiita-10333",
)
SINGLE_TABLE = ("88-soils", "emp-2k", "ibd-2538", "moving-pictures", "sleep-apnea")
NAMES = MULTI_OMIC + SINGLE_TABLE

Study = dict[str, biom.Table]


@cache
def load_tables(name: str) -> Study:
    return {
        path.stem: biom.load_table(path) for path in sorted((STUDY_DIRECTORY / name).glob("*.biom"))
    }


def _read_tsv(name: str, file: str) -> pd.DataFrame:
    frame = pd.read_csv(STUDY_DIRECTORY / name / file, sep="\t", converters={0: str})
    return frame.set_index(frame.columns[0])


def load_metadata(name: str) -> pd.DataFrame:
    return _read_tsv(name, "metadata.tsv")


def load_taxonomy(name: str) -> pd.DataFrame:
    return _read_tsv(name, "taxonomy.tsv")


def subset_samples(study: Study, samples: pd.Index, prevalence: float = 0) -> Study:
    """Keep `samples`, and the features whose prevalence in them exceeds `prevalence`."""
    subsets = {}
    for name, table in study.items():
        table = table.filter(samples.intersection(table.ids()), inplace=False)
        share = (table.matrix_data > 0).sum(axis=1).A1 / table.shape[1]
        subsets[name] = table.filter(table.ids("observation")[share > prevalence], "observation")
    return subsets


def load_complete_samples(name: str, prevalence: float = 0) -> tuple[Study, pd.DataFrame]:
    """Load the samples that every table and the metadata have, since gemelli keeps no others."""
    metadata = load_metadata(name)
    samples = metadata.index
    for table in subset_samples(load_tables(name), samples, prevalence).values():
        samples = samples.intersection(table.ids()[table.sum("sample") > 0])
    tables = subset_samples(load_tables(name), samples, prevalence)
    return tables, metadata.loc[samples.sort_values()]


def load_emp_three_phyla() -> biom.Table:
    """Load the 8,263 features of the Earth Microbiome Project analysis."""
    table = load_tables("emp-2k")["16S"]
    ids = table.ids("observation")
    phyla = "p__Proteobacteria|p__Bacteroidetes|p__Firmicutes"
    is_in_phyla = load_taxonomy("emp-2k")["Taxon"].loc[ids].str.contains(phyla).to_numpy()
    is_prevalent = (table.matrix_data > 0).sum(axis=1).A1 >= 10
    return table.filter(ids[is_in_phyla & is_prevalent], "observation", inplace=False)


def to_frames(tables: Study) -> dict[str, pd.DataFrame]:
    return {name: table.to_dataframe(dense=True).T for name, table in tables.items()}
