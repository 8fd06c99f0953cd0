"""Test whether each omic is associated with the others, using per-omic principal components."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from ...stats.association import UntestableError, compute_associations
from ...stats.levels import Comparison
from ...stats.permutation_tests import DesignArrays
from ..fitted import FittedModel

# Per side of the test. More components would lower its power, and a small study gets fewer.
MAX_TESTED_COMPONENTS = 5
SAMPLES_PER_TESTED_COMPONENT = 5
# Prevents the cost from growing with the square of the omic count.
MAX_COMPONENTS = 120


@dataclass(frozen=True, eq=False, kw_only=True)
class PairedComponents:
    """The principal components of one omic and of all the others, on their shared samples."""

    sample_indices: np.ndarray  # in the model
    omic_components: np.ndarray  # samples x components, by descending variance
    other_components: np.ndarray


def compute_omic_relations(model: FittedModel, design: DesignArrays) -> pd.DataFrame:
    """Return a row per omic: its P against the others, prediction accuracy and influence."""
    pairs = pair_components(model)
    unit_counts = np.array([len(np.unique(design.units[pair.sample_indices])) for pair in pairs])
    margins = stdtrit(np.maximum(unit_counts - 1, 1), 0.975) * model.get_cross_fit().accuracy_errors
    p_values, p_methods = zip(*(_test_relation(pair, design) for pair in pairs), strict=True)
    columns = {
        "shared samples": [len(pair.sample_indices) for pair in pairs],
        "p": p_values,
        "accuracy": model.accuracy,
        "accuracy low": model.accuracy - margins,
        "accuracy high": model.accuracy + margins,
    }
    if model.checks is not None and model.checks.influence is not None:
        for axis, influence in zip(model.axis_names, model.checks.influence.T, strict=True):
            columns[f"{axis} influence"] = influence
    return pd.DataFrame(columns | {"p_method": p_methods}, pd.Index(model.omics, name="omic"))


def pair_components(model: FittedModel) -> list[PairedComponents]:
    has_omic = model.has_omic
    omics = list(map(_normalize_samples, model.get_cross_fit().profiles, has_omic))
    pairs = []
    for k, omic in enumerate(omics):
        indices = np.flatnonzero(has_omic[k] & (has_omic.sum(axis=0) > 1))
        pair = PairedComponents(
            sample_indices=indices,
            omic_components=_compute_pca(omic[indices]),
            other_components=_compute_pca(np.hstack(omics[:k] + omics[k + 1 :])[indices]),
        )
        pairs.append(pair)
    return pairs


def _normalize_samples(scores: np.ndarray, is_measured: np.ndarray) -> np.ndarray:
    """Scale each row of `scores` to unit length and center, so that no sample or omic dominates."""
    scaled = scores / np.maximum(np.linalg.norm(scores, axis=1, keepdims=True), 1e-100)
    return np.where(is_measured[:, None], scaled - scaled[is_measured].mean(axis=0), 0)


def _compute_pca(values: np.ndarray) -> np.ndarray:
    centered = values - values.sum(axis=0) / max(len(values), 1)
    vectors, singular_values, _ = np.linalg.svd(centered, full_matrices=False)
    return (vectors * singular_values)[:, :MAX_COMPONENTS]


def _test_relation(pair: PairedComponents, design: DesignArrays) -> tuple[float, str]:
    """Return P, Bonferroni-corrected over levels, and its method; NaN if too few are shared."""
    count = min(MAX_TESTED_COMPONENTS, len(pair.sample_indices) // SAMPLES_PER_TESTED_COMPONENT)
    if not count:
        return np.nan, ""
    comparison = Comparison(
        responses=pair.omic_components[:, :count],
        predictors=pair.other_components[:, :count],
        rank_responses=False,
        rank_predictors=False,
    )
    design = replace(design, richness=None).take(pair.sample_indices)
    try:
        results = compute_associations(comparison, design)
    except UntestableError:
        return np.nan, ""
    best = min(results, key=lambda result: result.p[-1])
    return min(len(results) * best.p[-1], 1), str(best.p_method[-1])
