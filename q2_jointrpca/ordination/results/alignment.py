"""Give a fit's axes the order and signs of a reference model's axes."""

from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from ..._utils.formatting import format_truncated_list
from ..._utils.model_warnings import ModelWarning
from ..axes import ExplainedAxes, OmicFit
from ..fitted import FittedModel
from ..preprocessing.encoding import Encoding

# Below this cosine, an axis shares less than half of its variance with the matched axis.
MIN_COSINE = 0.7
MIN_SHARED_COUNT = 3


def align_axes(
    explained: ExplainedAxes, encoding: Encoding, scores: pd.DataFrame, reference: FittedModel
) -> tuple[ExplainedAxes, tuple[ModelWarning, ...]]:
    """Return `explained` aligned to `reference`, and a warning for axes without a close match.

    Match the shared features' loadings or, if those are too few, the shared samples' `scores`.
    """
    source, target = _get_shared_loadings(explained, encoding, reference)
    if len(source) < MIN_SHARED_COUNT:
        sample_ids = scores.index.intersection(reference.sample_ids)
        if len(sample_ids) < MIN_SHARED_COUNT:
            raise ValueError(
                "The model of align_to shares no features or samples with the tables: it has "
                f"{format_truncated_list(reference.feature_ids)}, and they have "
                f"{format_truncated_list(encoding.omics[0].feature_ids)}. "
                "Give both the same IDs with group_by in prepare-tables."
            )
        frames = scores.loc[sample_ids], reference.scores.loc[sample_ids]
        source, target = ((frame - frame.mean()).to_numpy() for frame in frames)
    order, cosines = _match_axes(source, target)
    signs = np.where(cosines < 0, -1, 1)
    axes = explained.axes.permute_axes(order)
    reordered_axes = ExplainedAxes(
        axes=replace(axes, mixing=axes.mixing * signs),
        proportions=explained.proportions[order],
        omic_fits=tuple(_reorder_fit(fit, order, signs) for fit in explained.omic_fits),
    )
    if unmatched := [f"PC{index + 1}" for index in np.flatnonzero(abs(cosines) < MIN_COSINE)]:
        return reordered_axes, (ModelWarning(code="unlike-axes", values={"axes": unmatched}),)
    return reordered_axes, ()


def _get_shared_loadings(
    explained: ExplainedAxes, encoding: Encoding, reference: FittedModel
) -> tuple[np.ndarray, np.ndarray]:
    """Pair each omic with the reference omic of its name, or else with the most shared features."""
    source = []
    target = []
    for omic, fit in zip(encoding.omics, explained.omic_fits, strict=True):
        rows = [o.feature_ids.get_indexer(omic.feature_ids) for o in reference.encoding.omics]
        priorities = [
            ((indices >= 0).any() and name == omic.name, (indices >= 0).sum())
            for indices, name in zip(rows, reference.omics, strict=True)
        ]
        best = priorities.index(max(priorities))
        is_shared = rows[best] >= 0
        source.append(fit.loadings[is_shared])
        target.append(reference.omic_fits[best].loadings[rows[best][is_shared]])
    return np.vstack(source), np.vstack(target)


def _match_axes(source: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the order of `source`'s columns, and their cosines with `target`'s; NaN if surplus."""
    norms = np.outer(np.linalg.norm(target, axis=0), np.linalg.norm(source, axis=0))
    cosines = target.T @ source / np.maximum(norms, 1e-300)
    target_axes, order = linear_sum_assignment(abs(cosines), maximize=True)
    surplus = np.setdiff1d(np.arange(source.shape[1]), order)
    padding = np.full(len(surplus), np.nan)
    return np.append(order, surplus), np.append(cosines[target_axes, order], padding)


def _reorder_fit(fit: OmicFit, order: np.ndarray, signs: np.ndarray) -> OmicFit:
    rank = len(order)
    return replace(
        fit,
        loadings=fit.loadings[:, order] * signs,
        loading_errors=fit.loading_errors[:, order],
        coefficients=np.hstack((fit.coefficients[:, order] * signs, fit.coefficients[:, rank:])),
        shares=np.append(fit.shares[order], fit.shares[rank:]),
    )
