"""Projecting new samples onto the factors of a Vintage Sparse PCA."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._utils.formatting import format_count, format_truncated_list
from .._utils.model_warnings import emit_warnings
from ..tables.alignment import reindex_features
from ..tables.collection import TableInput, coerce_single_table
from ..tables.replaced_zeros import prepare_for_model
from ..tables.table import OmicTable
from .clusters import compute_profiles
from .fitted import FittedFactors
from .settings import VSPSettings


@dataclass(frozen=True, eq=False, kw_only=True)
class VSPProjection:
    factors: pd.DataFrame  # samples x factors
    communities: pd.Series


def project_onto_factors(model: FittedFactors, table: TableInput) -> VSPProjection:
    """Return the factors and community of each sample of `table` that has features of `model`."""
    settings = model.vsp_settings
    scaling = model.scaling
    if settings is None or scaling is None:
        raise ValueError(
            "This model is a rotated Joint-RPCA model. Project new samples with that model's "
            "transform, or include them in the fit as test samples."
        )
    aligned = align_to_model(model, settings, coerce_single_table(table, "vsp-transform"))
    nonempty = aligned.filter_ids("sample", aligned.sample_totals > 0)
    if not (empty_ids := aligned.sample_ids.difference(nonempty.sample_ids)).empty:
        message = (
            f"{format_count(len(empty_ids), 'sample')} with none of the model's features "
            f"got no factors: {format_truncated_list(empty_ids)}."
        )
        emit_warnings([message])
    settings = replace(settings, normalize_depth=model.common_depth is not None)
    values, _ = settings.transform_table(nonempty, model.common_depth)
    basis = model.compute_feature_basis()
    projected = scaling.project_unscaled(values, basis) / np.sqrt(len(basis))
    y = np.linalg.solve(model.factors.b, projected.T).T
    if not settings.renormalize:
        y /= scaling.compute_column_scales(values)[:, None]
    if model.factor_means is not None:
        y += model.factor_means[1]
    if model.membership is None:
        groups = y.argmax(axis=1)
    else:
        groups = model.membership.centres.assign_samples(compute_profiles(values, scaling, basis))
    return VSPProjection(
        factors=pd.DataFrame(y, nonempty.sample_ids.rename("sample-id"), model.factor_names),
        communities=model.decode_groups(groups, nonempty.sample_ids, "sample"),
    )


def align_to_model(model: FittedFactors, settings: VSPSettings, table: OmicTable) -> OmicTable:
    """Validate `table` and reindex it to the features of `model`, with zeros for absent ones."""
    table = prepare_for_model(table, model.zero_replacement)
    settings.validate_values(table)
    if model.common_depth is not None:
        remedy = "The model was fitted to non-negative values with normalize_depth=True."
        table.reject_entries(table.values.data < 0, "negative value", remedy)
    values, is_present = reindex_features(table, model.feature_ids)
    if not is_present.any():
        raise ValueError(
            f"Table {table.name!r} has none of the model's features: it has "
            f"{format_truncated_list(table.feature_ids)}, and the model has "
            f"{format_truncated_list(model.feature_ids)}."
        )
    return replace(table, values=values, feature_ids=model.feature_ids)
