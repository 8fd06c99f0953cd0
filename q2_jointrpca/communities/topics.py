"""Each community as a distribution over features, and over samples."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.formatting import format_count, format_truncated_list
from .._utils.model_warnings import emit_warnings
from .._utils.validation import validate_choice
from ..tables.collection import TableInput, coerce_single_table
from ..tables.table import OmicTable
from .clusters import encode_one_hot
from .fitted import FittedFactors
from .labels import parse_factor_design, select_labels
from .naming import UNLABELLED
from .projection import align_to_model

# Members whose mixture weight is above this quantile represent the unmixed community.
PURITY_QUANTILE = 0.97
SAMPLE_WEIGHTINGS = ("members", "loadings")
MISSING_MEMBER_SUMS = (
    "Models from before release 0.3.0 do not record where each community's features are found: "
    "fit again, or give vsp-topics the table."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Topics:
    """Each community as a distribution.

    Attributes
    ----------
    over_features : DataFrame
        Features x communities, with samples as the documents. Each column sums to 1.
    over_samples : DataFrame
        Samples x communities: each sample's share of the reads of the community's features. Each
        column sums to 1, or is 0 if the community has no features.
    clipped : DataFrame
        Per community and side, the share of the weight that was negative.
    """

    over_features: pd.DataFrame
    over_samples: pd.DataFrame
    clipped: pd.DataFrame


def compute_topics(model: FittedFactors, table: TableInput, sample_weighting: str) -> Topics:
    """Estimate topics from the untransformed counts in `table`: square roots would flatten them."""
    validate_choice("sample_weighting", sample_weighting, SAMPLE_WEIGHTINGS)
    if model.vsp_settings is None:
        raise ValueError("Topics need a model of counts, and this is a rotated Joint-RPCA model.")
    counts = align_to_model(model, model.vsp_settings, coerce_single_table(table, "vsp-topics"))
    indices = counts.sample_ids.get_indexer(model.sample_ids)
    if not (missing_ids := model.sample_ids[indices < 0]).empty:
        raise ValueError(
            f"Table {counts.name!r} lacks {format_count(len(missing_ids), 'sample')} of the "
            f"model: {format_truncated_list(missing_ids)}. Give the table that it was fitted on."
        )
    counts = replace(counts, values=counts.values[:, indices], sample_ids=model.sample_ids)
    if (is_empty := counts.sample_totals == 0).any():
        raise ValueError(
            f"Table {counts.name!r} has none of the model's features in "
            f"{format_truncated_list(model.sample_ids[is_empty])}. Give the table that it was "
            "fitted on."
        )
    names = model.community_names
    feature_weights = _compute_feature_weights(counts, model.sample_groups, len(names))
    if sample_weighting == "members":
        sample_weights = sum_member_features(model, counts)
    else:
        factor_weights = compute_sample_weights(counts, model.factors.z, model.common_depth)
        sample_weights = model.extend_to_communities(factor_weights)
    over_features, clipped_features = _clip_and_normalize(feature_weights)
    over_samples, clipped_samples = _clip_and_normalize(sample_weights)
    return Topics(
        over_features=pd.DataFrame(over_features, model.feature_ids.rename("feature-id"), names),
        over_samples=pd.DataFrame(over_samples, model.sample_ids.rename("sample-id"), names),
        clipped=pd.DataFrame({"features": clipped_features, "samples": clipped_samples}, names),
    )


def get_sample_topics(model: FittedFactors, sample_weighting: str = "members") -> pd.DataFrame:
    """Return the stored topics over samples. Without `member_sums`, weight by the loadings."""
    validate_choice("sample_weighting", sample_weighting, SAMPLE_WEIGHTINGS)
    weights = model.extend_to_communities(model.sample_weights)
    if sample_weighting == "members" and model.member_sums is not None:
        weights = model.member_sums
    elif sample_weighting == "members" and not model.is_rotated_joint_model:
        consequence = "These shares use sample_weighting='loadings', and can be inaccurate."
        emit_warnings([f"{MISSING_MEMBER_SUMS} {consequence}"])
    return pd.DataFrame(_clip_and_normalize(weights)[0], model.sample_ids, model.community_names)


def sum_topics_by_label(
    model: FittedFactors,
    sample_topics: pd.DataFrame,
    sample_metadata: pd.DataFrame | None,
    columns: Sequence[str] | None,
) -> pd.DataFrame:
    """Sum `sample_topics` by label. Return the columns factor, column, label and share."""
    if sample_metadata is None:
        raise ValueError("A composition sums topics by metadata columns: give sample_metadata.")
    design = parse_factor_design(model, sample_metadata, find_subjects=False)
    sums = {}
    for name, labels in select_labels(design, columns).items():
        sample_labels = labels.reindex(model.sample_ids).fillna(UNLABELLED).to_numpy()
        sums[name] = sample_topics.groupby(sample_labels).sum().stack()
    shares = pd.concat(sums, names=["column", "label", "factor"]).rename("share").reset_index()
    return shares[["factor", "column", "label", "share"]]


def compute_sample_weights(
    table: OmicTable, z: np.ndarray, common_depth: float | None
) -> np.ndarray:
    """Return samples x factors, with features as the documents: `table`, centred over them, @ `z`.

    The values of `table` are taken as proportions unless `common_depth` is None.
    """
    weights = table.values.T @ (z - np.ones(len(z)) @ z / len(z))
    return weights if common_depth is None else weights / table.sample_totals[:, None]


def sum_member_features(model: FittedFactors, table: OmicTable) -> np.ndarray:
    """Return samples x communities: the sum of each community's features in `table`.

    The values are proportions if `model` normalised depth, and counts otherwise.
    """
    sums = table.values.T @ encode_one_hot(model.feature_groups, len(model.community_names))
    return sums if model.common_depth is None else sums / table.sample_totals[:, None]


def _compute_feature_weights(table: OmicTable, groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return features x communities: the proportions that a regression predicts for pure samples.

    A community's mean would include some of the others, and centring removes shared features.
    """
    proportions = table.values @ sparse.diags_array(1 / table.sample_totals)
    # Up to the median depth, a sample is weighted by its reads: a very shallow one is mostly noise.
    depth_weights = np.minimum(table.sample_totals / np.median(table.sample_totals), 1)[:, None]
    members = encode_one_hot(groups, group_count) * depth_weights
    means = proportions @ (members / (members.sum(axis=0) + 1e-300))
    # The variance of a proportion grows with its mean.
    weighted = means / (abs(proportions).mean(axis=1)[:, None] + 1e-300)
    mixtures = proportions.T @ weighted @ np.linalg.pinv(means.T @ weighted, hermitian=True)
    vertices = np.zeros((group_count, group_count))
    for group in np.flatnonzero(members.any(axis=0)):
        order = np.argsort(mixtures[:, group])
        weights = members[order, group]
        weights[weights.cumsum() < PURITY_QUANTILE * weights.sum()] = 0
        vertices[group] = weights @ mixtures[order] / weights.sum()
    root_weights = np.sqrt(depth_weights)
    return proportions @ (root_weights * (vertices @ np.linalg.pinv(root_weights * mixtures)).T)


def _clip_and_normalize(weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the positive `weights` with unit column sums, and each column's clipped share."""
    positive = np.maximum(weights, 0)
    totals = positive.sum(axis=0)
    return positive / (totals + 1e-300), 1 - totals / (abs(weights).sum(axis=0) + 1e-300)
