"""Compute the model's associations between features, as inner products of low-rank factors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..._utils.formatting import format_truncated_list
from ..._utils.limits import COVARIANCE_CELLS
from ..._utils.validation import validate_choice
from ..axes import OmicFit
from ..fitted import FittedModel

MEASURES = ("correlation", "covariance", "cosine")


def compute_factors(model: FittedModel, measure: str) -> np.ndarray:
    """Return features x axes, whose rows have `measure` as their inner product."""
    validate_choice("measure", measure, MEASURES)
    singular_values = model.latent_space.axes.singular_values
    if measure == "correlation":
        return compute_correlation_factors(
            model.omic_fits, singular_values / np.sqrt(model.n_train)
        )
    scaled = model.loadings.to_numpy() * singular_values
    if measure == "covariance":
        return scaled
    norms = np.linalg.norm(scaled, axis=1, keepdims=True)
    return scaled / np.where(norms > 0, norms, 1)


def compute_correlation_factors(
    omic_fits: Sequence[OmicFit], score_deviations: np.ndarray
) -> np.ndarray:
    """Return each feature's fitted slopes, divided by its total standard deviation.

    A sparse feature's fit would be extrapolated to samples that never detect it, so its explained
    share is capped at its R^2 on the observed entries.
    """
    rank = len(score_deviations)
    slopes = np.vstack([fit.coefficients[:, :rank] for fit in omic_fits]) * score_deviations
    residual_variances = np.concatenate([fit.residual_variances for fit in omic_fits])
    r_squared = np.concatenate([fit.r_squared for fit in omic_fits])
    fitted_variances = np.maximum((slopes**2).sum(axis=1), 1e-300)
    shares = np.minimum(fitted_variances / (fitted_variances + residual_variances), r_squared)
    return slopes * np.sqrt(shares / fitted_variances)[:, None]


def compute_feature_covariance(
    model: FittedModel,
    rows: str | Sequence[str] | None,
    columns: str | Sequence[str] | None,
    measure: str,
) -> pd.DataFrame:
    """Return `measure` for `rows` x `columns`, each an omic's name or a list of features."""
    row_indices = _get_feature_indices(model, rows)
    column_indices = row_indices if columns is None else _get_feature_indices(model, columns)
    cell_count = len(row_indices) * len(column_indices)
    COVARIANCE_CELLS.check(
        cell_count, "The block", "Choose fewer features, or use feature-network."
    )
    factors = compute_factors(model, measure)
    block = factors[row_indices] @ factors[column_indices].T
    if measure == "correlation":
        block[row_indices[:, None] == column_indices] = (
            1  # the residual variance is on the diagonal
        )
    labels = model.feature_ids
    return pd.DataFrame(block, labels[row_indices], labels[column_indices].rename(None))


def select_feature_labels(
    model: FittedModel, omic: str | None, ids: Sequence[str] | None
) -> list[str]:
    """Return the labels of the features in `omic` and in `ids`; None does not filter.

    An ID that several omics have names the feature of each, unless it is written omic:ID.
    """
    indices = _get_feature_indices(model, omic)
    labels = model.feature_ids[indices]
    if ids is not None:
        labels = labels[labels.isin(ids) | model.bare_feature_ids[indices].isin(ids)]
        if labels.empty:
            raise ValueError(
                f"None of {format_truncated_list(ids)} is a feature of "
                f"{repr(omic) if omic else 'the model'}."
            )
    return labels.tolist()


def _get_feature_indices(model: FittedModel, selection: str | Sequence[str] | None) -> np.ndarray:
    if selection is None:
        return np.arange(len(model.feature_ids))
    if isinstance(selection, str):
        return np.flatnonzero(model.feature_omics == model.omics[model.get_omic_index(selection)])
    names = pd.Index(list(dict.fromkeys(selection)), dtype=object)
    indices = model.feature_ids.get_indexer(names)
    if (indices < 0).any():
        raise ValueError(
            f"The model has no feature {format_truncated_list(names[indices < 0])}. Its features "
            f"are such as {format_truncated_list(model.feature_ids)}; an ID that two omics have "
            "is written omic:ID."
        )
    return indices
