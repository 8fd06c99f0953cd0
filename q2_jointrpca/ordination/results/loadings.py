"""Tabulate a model's loadings, with their ranks, intervals and annotations."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy.special import ndtri, stdtrit

from ..._utils.tsv import round_floats
from ...solvers.als.likelihood import compute_density
from ...tables.taxonomy import align_annotations, resolve_feature_names
from ..fitted import FittedModel, Uncertainty

if TYPE_CHECKING:
    from skbio import OrdinationResults

# For a model of release 0.1.0, which did not store its counts of resamples and groups.
DEFAULT_DEGREES_OF_FREEDOM = 99


def build_loadings_table(
    model: FittedModel, feature_metadata: pd.DataFrame | None, name_column: str | None
) -> pd.DataFrame:
    """Return a row per feature: loadings, ranks within its omic, uncertainty and annotations."""
    loadings = model.loadings
    omics = model.feature_omics
    uncertainty = model.uncertainty
    errors = model.loading_errors
    if uncertainty is not None:
        errors = np.maximum(errors, uncertainty.errors)
        low, high = _compute_intervals(model, uncertainty, errors)
    ranks = loadings.groupby(omics.to_numpy()).rank(ascending=False, method="min").astype(int)
    columns = {"omic": omics, "prevalence": model.prevalence}
    if (names := get_model_feature_names(model, feature_metadata, name_column)).notna().any():
        columns["annotation"] = names
    for index, axis in enumerate(model.axis_names):
        columns[axis] = loadings[axis]
        columns[f"{axis} rank"] = ranks[axis]
        columns[f"{axis} standard error"] = errors[:, index]
        if axis in model.axes_within_noise:
            columns[f"{axis} may be noise"] = "yes"
        if uncertainty is not None:
            columns[f"{axis} low"] = low[:, index]
            columns[f"{axis} high"] = high[:, index]
            columns[f"{axis} top frequency"] = uncertainty.top_frequencies[:, index]
    coefficients = model.covariate_coefficients.add_prefix("coefficient of ")
    frames = [pd.DataFrame(columns, model.feature_ids), coefficients]
    if (annotations := _collect_annotations(model, feature_metadata)).shape[1] > 1:
        frames.append(annotations)
    return pd.concat(frames, axis=1)


def get_model_feature_names(
    model: FittedModel, feature_metadata: pd.DataFrame | None, name_column: str | None
) -> pd.Series:
    """Return each feature's display name, from `feature_metadata` or the model's annotations."""
    return resolve_feature_names(
        model.encoding.omics, model.feature_ids, feature_metadata, name_column
    )


def get_loadings_by_omic(model: FittedModel) -> dict[str, pd.DataFrame]:
    """Return each omic's loadings, indexed by the feature IDs of its table."""
    return {
        omic.name: pd.DataFrame(omic_fit.loadings, omic.feature_ids, model.axis_names)
        for omic, omic_fit in zip(model.encoding.omics, model.omic_fits, strict=True)
    }


def build_omic_biplots(model: FittedModel) -> dict[str, "OrdinationResults"]:
    """Return a biplot per omic, of its features and the samples that have it."""
    return {
        name: model.build_biplot(model.scores[mask], loadings)
        for (name, loadings), mask in zip(
            get_loadings_by_omic(model).items(), model.has_omic, strict=True
        )
    }


def build_export_tables(model: FittedModel) -> dict[str, pd.DataFrame]:
    """Return the tables that are saved with `model` for other programs, by file name."""
    features = {
        "omic": model.feature_omics,
        "annotation": get_model_feature_names(model, None, None),
        "prevalence": model.prevalence,
    }
    axes = {"singular value": model.singular_values, "proportion": model.proportion_explained}
    omic_proportions = model.variance_explained.T.add_prefix("proportion in ")
    return {
        "scores.tsv": model.scores.assign(held_out=model.held_out),
        "loadings.tsv": round_floats(model.loadings.assign(**features)),
        "axes.tsv": pd.DataFrame(axes).join(omic_proportions).rename_axis("axis"),
    }


def _compute_intervals(
    model: FittedModel, uncertainty: Uncertainty, errors: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the lower and upper 95% bounds, features x axes; NaN for a feature of one sample.

    A loading plus and minus two `errors` undercovers for three reasons, all worst at the top of a
    ranking. Shrinkage biases every refit in the same direction. Scaling an axis to unit length
    inflates the other loadings by what the uncertain ones lost. And with zeros='missing', the slope
    of a rare feature is attenuated. The interval therefore also spans the bias-corrected value.
    """
    loadings = model.loadings.to_numpy()
    margins = stdtrit(uncertainty.freedom or DEFAULT_DEGREES_OF_FREEDOM, 0.975) * errors
    attenuation = _compute_attenuation(model)[:, None]
    expected_squares = (loadings**2 + np.nan_to_num(model.loading_errors) ** 2) / attenuation**2
    scales = 1 / (attenuation * np.sqrt(np.maximum(expected_squares.sum(axis=0), 1e-100)))
    # The refits' mean regresses towards 0 to the extent that a loading is due to chance.
    corrected = scales * (loadings if uncertainty.means is None else uncertainty.means)
    corrected_margins = margins * np.maximum(scales, 1)
    low = np.minimum(loadings - margins, corrected - corrected_margins)
    high = np.maximum(loadings + margins, corrected + corrected_margins)
    # A noise axis would not recur in another study, so even the signs on it are unknown.
    is_noise = np.isin(model.axis_names, model.axes_within_noise)
    half_width = np.maximum(high, -low)
    return np.where(is_noise, -half_width, low), np.where(is_noise, half_width, high)


def _compute_attenuation(model: FittedModel) -> np.ndarray:
    """Return the factor on each feature's slope if only its highest values are observed."""
    drops_zeros = [
        model.settings.zeros == "missing" and not omic.recipe.kind.observes_zeros
        for omic in model.encoding.omics
    ]
    sizes = [len(omic.feature_ids) for omic in model.encoding.omics]
    prevalence = np.clip(model.prevalence.to_numpy(), 1e-6, 1 - 1e-12)
    cutoff = ndtri(prevalence)
    hazard = compute_density(cutoff) / prevalence
    return np.where(np.repeat(drops_zeros, sizes), 1 - cutoff * hazard - hazard**2, 1)


def _collect_annotations(model: FittedModel, feature_metadata: pd.DataFrame | None) -> pd.DataFrame:
    """Return the model's annotation columns, overridden by the values in `feature_metadata`."""
    frames = (
        pd.DataFrame(index=omic.feature_ids) if omic.annotations is None else omic.annotations
        for omic in model.encoding.omics
    )
    columns = dict(pd.concat(frames).set_axis(model.feature_ids).items())
    if feature_metadata is not None:
        overrides = align_annotations(feature_metadata, model.bare_feature_ids, model.feature_ids)
        for name, values in overrides.set_axis(model.feature_ids).items():
            columns[name] = values.where(values.notna(), columns.get(name))
    return pd.DataFrame(columns, model.feature_ids).add_prefix("annotation: ")
