"""A VSP fit and a rotated joint model of real studies, with dense reference computations."""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from tempfile import mkdtemp

import numpy as np
import pandas as pd
from scipy import stats

import q2_jointrpca as jr
from q2_jointrpca import report

from .written_page import read_page


@dataclass(frozen=True, eq=False, kw_only=True)
class Case:
    model: jr.VSPModel
    tables: dict[str, pd.DataFrame]  # raw, with samples as rows
    metadata: pd.DataFrame  # the categorical columns, as text
    taxonomy: pd.DataFrame | None = None
    joint_model: jr.JointRPCAModel | None = None


@cache
def fit_case(studies, kind):
    """Fit `kind`: 'vsp', 'centred' (a VSP fit with a baseline) or 'rotation'."""
    name = "franzosa-ibd" if kind == "rotation" else "moving-pictures"
    tables = studies.to_frames(studies.load_tables(name))
    metadata = studies.load_metadata(name).select_dtypes(exclude="number")
    if kind != "rotation":
        settings = {"diagnose": True} if kind == "vsp" else {"n_components": 2, "center": True}
        model = jr.vsp(tables["16S"], **settings)
        return Case(
            model=model, tables=tables, metadata=metadata, taxonomy=studies.load_taxonomy(name)
        )
    joint_model = jr.fit(tables, zeros="missing")
    return Case(
        model=joint_model.rotate(), tables=tables, metadata=metadata, joint_model=joint_model
    )


@cache
def write_summary(case, parent_directory):
    """Treat samples as independent, so that P is that of Fisher's exact test."""
    directory = Path(mkdtemp(prefix="summary", dir=parent_directory))
    report.summarize_vsp(case.model, directory, case.metadata, case.taxonomy, find_subjects=False)
    return read_page(directory)


def compute_proportions(table):
    return table.div(table.sum(axis=1), axis=0)


def compute_rarefied_roots(counts):
    """Return the exact mean of each count's square root after thinning, and the common depth."""
    counts = counts.div(counts[counts > 0].min(axis=1), axis=0)
    reads = counts.sum(axis=1).to_numpy()
    depth = max(np.quantile(reads, 0.02), np.median(reads) / 10)
    values = counts.to_numpy()
    roots = np.sqrt(values * (depth / reads)[:, None])
    for row in np.flatnonzero(reads > depth):
        distinct_counts, indices = np.unique(values[row].round(), return_inverse=True)
        thinned_counts = np.arange(distinct_counts[-1] + 1)
        probabilities = stats.binom.pmf(
            thinned_counts, distinct_counts[:, None], depth / reads[row]
        )
        roots[row] = (probabilities @ np.sqrt(thinned_counts))[indices]
    return pd.DataFrame(roots, counts.index, counts.columns), depth


@cache
def compute_vsp_input(studies):
    return compute_rarefied_roots(fit_case(studies, "vsp").tables["16S"])


def compute_degree_scales(values, tau_factor=1):
    """Return samples x features: the divisors of the regularised degree normalisation."""
    sample_degrees = np.sum(np.asarray(values), axis=1)
    feature_degrees = np.sum(np.asarray(values), axis=0)
    return np.sqrt(
        np.outer(
            sample_degrees + tau_factor * sample_degrees.mean(),
            feature_degrees + tau_factor * feature_degrees.mean(),
        )
    )


def compute_ipr(matrix, rank):
    """Return axes x sides: the inverse participation ratios of `matrix`, samples x features."""
    left, _, right = np.linalg.svd(matrix, full_matrices=False)
    sides = {"features": (right[:rank] ** 4).sum(axis=1), "samples": (left[:, :rank] ** 4).sum(0)}
    return pd.DataFrame(sides, range(1, rank + 1))


def get_taxa(case, rank):
    """Return each feature's taxon. A genus that several families have also gets its family."""
    taxa, families = (
        case.taxonomy["Taxon"]
        .str.extract(rf"\b{letter}__([^;]+)")[0]
        .reindex(case.model.feature_ids)
        for letter in (rank[0], "f")
    )
    if rank == "genus":
        is_homonym = families.groupby(taxa).transform("nunique") > 1
        taxa = taxa.mask(is_homonym, taxa + " (" + families + ")")
    return taxa.str.replace("[_.]", " ", regex=True)


def strip_names(titles):
    """Return the community of each title, such as 'F3' for 'F3: tongue (BodySite)'."""
    return titles.str.split(":").str[0]
