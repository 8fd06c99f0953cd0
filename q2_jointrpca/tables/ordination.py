"""Exporting scores and loadings to scikit-bio and AnnData objects.

scikit-bio takes a second to import, so the functions that need it import it.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist

from .._utils.formatting import format_truncated_list
from .._utils.limits import DISTANCE_SAMPLES
from .table import get_modalities, is_anndata

if TYPE_CHECKING:
    from skbio import DistanceMatrix, OrdinationResults


def validate_distance_matrix_size(sample_count: int) -> None:
    DISTANCE_SAMPLES.check(
        sample_count,
        "The distance matrix",
        "Use fit, which makes none; the distances are those between its scores.",
    )


def build_distance_matrix(scores: pd.DataFrame) -> "DistanceMatrix":
    from skbio import DistanceMatrix

    validate_distance_matrix_size(len(scores))
    return DistanceMatrix(cdist(scores, scores), ids=scores.index, validate=False)


def build_ordination_results(
    method: str,
    samples: pd.DataFrame,
    features: pd.DataFrame,
    eigenvalues: np.ndarray,
    proportions: np.ndarray,
) -> "OrdinationResults":
    """Build the ordination of the scores `samples` and the loadings `features`.

    It is zero-padded to three axes, Emperor's minimum. Emperor takes its view's height from the
    range of the second axis, so a single axis is duplicated there.
    """
    from skbio import OrdinationResults

    padding = max(0, 3 - samples.shape[1])
    prefix = samples.columns[0].rstrip("0123456789")
    axes = [*samples.columns, *(f"{prefix}{index + 1}" for index in range(3 - padding, 3))]
    scores = np.pad(samples, ((0, 0), (0, padding)))
    loadings = np.pad(features, ((0, 0), (0, padding)))
    if samples.shape[1] == 1:
        scores[:, 1] = scores[:, 0]
        loadings[:, 1] = loadings[:, 0]
    # Keywords only: the positional order differs between scikit-bio 0.6 and 0.7.
    return OrdinationResults(
        short_method_name=method,
        long_method_name=method,
        eigvals=pd.Series(np.pad(eigenvalues, (0, padding)), axes),
        samples=pd.DataFrame(scores, samples.index, axes),
        features=pd.DataFrame(loadings, features.index, axes),
        proportion_explained=pd.Series(np.pad(proportions, (0, padding)), axes),
    )


def write_to_anndata(
    data: Any, key: str, scores: pd.DataFrame, loadings: Mapping[str, pd.DataFrame]
) -> None:
    """Store `scores`, and `loadings` by omic, under `key` in the AnnData or MuData `data`.

    A modality gets the loadings of the omic with its name, or else with most of its features.
    """
    modalities = get_modalities(data)
    if modalities is None and not is_anndata(data):
        raise TypeError(f"data is a {type(data).__name__}. Give an AnnData or a MuData.")
    if not data.obs_names.isin(scores.index).any():
        raise ValueError(
            "data has none of the model's samples: it has "
            f"{format_truncated_list(data.obs_names)}, and the model "
            f"{format_truncated_list(scores.index)}."
        )
    for target in [data, *(modalities or {}).values()]:
        target.obsm[f"X_{key}"] = scores.reindex(target.obs_names).to_numpy(copy=True)
    for name, target in (modalities or {"": data}).items():
        feature_ids = target.var_names
        overlaps = {omic: feature_ids.isin(frame.index).sum() for omic, frame in loadings.items()}
        omic = name if overlaps.get(name) else max(overlaps, key=overlaps.__getitem__)
        if overlaps[omic]:
            target.varm[f"{key}_loadings"] = loadings[omic].reindex(feature_ids).to_numpy(copy=True)
