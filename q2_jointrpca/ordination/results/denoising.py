"""Reconstruct complete tables from a model's fitted values."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from ..._utils.formatting import format_count, format_truncated_list
from ..._utils.limits import DENSE_CELLS
from ..._utils.model_warnings import emit_warnings
from ..._utils.validation import normalize_names, validate_boolean
from ...tables.collection import MultiOmicTables
from ...tables.prepare import add_annotations
from ...tables.table import coerce_table
from ..fitted import FittedModel

USAGE_ANNOTATION = "fitted, not observed: do not test"
USAGE_WARNING = (
    "Denoised values are for pictures and predictions. Every feature in them follows the same few "
    "axes, so tests of single features give false discoveries: run those on the observed values."
)


def denoise_tables(
    model: FittedModel, omics: str | Sequence[str] | None, remove_covariates: bool
) -> dict[str, pd.DataFrame]:
    """Return samples x features of fitted values for each of `omics`; by default for all."""
    validate_boolean("remove_covariates", remove_covariates)
    omic_indices = [model.get_omic_index(name) for name in normalize_names(omics) or model.omics]
    feature_count = sum(len(model.encoding.omics[k].feature_ids) for k in omic_indices)
    DENSE_CELLS.check(
        feature_count * len(model.sample_ids),
        "The denoised tables",
        "Choose fewer omics, or fit again without the rare features.",
    )
    predictors = np.hstack((model.sample_fit.scores, model.design_matrix.T))
    if remove_covariates:
        predictors[:, model.n_components + 1 :] = 0
    tables = {}
    for k in omic_indices:
        omic = model.encoding.omics[k]
        coefficients = model.omic_fits[k].coefficients
        if omic.is_compositional:
            coefficients = coefficients - coefficients.mean(axis=0)
        values = predictors @ coefficients.T
        if model.settings.ordinate != "within-subjects":
            values += omic.recipe.removed_means
        tables[omic.name] = pd.DataFrame(values, model.sample_ids, omic.feature_ids)
    emit_warnings([USAGE_WARNING])
    emit_warnings(
        _describe_prediction(model, k) for k in omic_indices if not model.has_omic[k].all()
    )
    return tables


def annotate_denoised_tables(
    model: FittedModel, denoised: dict[str, pd.DataFrame]
) -> MultiOmicTables:
    """Mark the `denoised` frames as transformed, and annotate them with their accuracy."""
    tables = []
    for name, values in denoised.items():
        k = model.get_omic_index(name)
        annotations = model.encoding.omics[k].annotations
        table = replace(coerce_table(values, name), transform="none", annotations=annotations)
        columns = {"use": USAGE_ANNOTATION}
        if not model.has_omic[k].all():
            accuracy = "not measured" if np.isnan(model.accuracy[k]) else f"{model.accuracy[k]:.3f}"
            columns["held-out R2 of this omic where predicted"] = accuracy
        tables.append(add_annotations(table, pd.DataFrame(columns, table.feature_ids)))
    return MultiOmicTables(tables=tuple(tables))


def _describe_prediction(model: FittedModel, omic_index: int) -> str:
    predicted_ids = model.sample_ids[~model.has_omic[omic_index]]
    text = (
        f"Omic {model.omics[omic_index]!r} is predicted from the other omics for "
        f"{format_count(len(predicted_ids), 'sample')}: {format_truncated_list(predicted_ids)}."
    )
    if np.isnan(accuracy := model.accuracy[omic_index]):
        return f"{text} Its accuracy could not be measured."
    text += f" On held-out samples, such a prediction had an R-squared of {accuracy:.2f}"
    if model.cross_fit is not None:
        text += f" (standard error {model.cross_fit.accuracy_errors[omic_index]:.2f})"
    return f"{text}."
