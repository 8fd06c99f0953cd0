"""The entry points of the summarize-vsp and plot-mixing-matrix pages, with warnings and methods."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from ..._utils.docstrings import document_parameters
from ..._utils.formatting import format_count, format_software_version
from ..._utils.validation import coerce_metadata_arguments
from ...communities.clusters import MIN_MODULE_LOADING
from ...communities.diagnostics import MAX_AUTO_FACTORS
from ...communities.fitted import FittedFactors
from ...communities.model import VSPModel
from ...communities.settings import RotationSettings, VSPSettings
from ...solvers.normalized_svd import Scaling
from ...tables.filters import describe_dropped
from ..common import charts
from ..common.elements import Element, Page, Section
from ..common.html import write_page
from ..common.sections import (
    JOINT_CITATIONS,
    VSP_CITATIONS,
    create_design_section,
    create_methods_section,
)
from . import diagnostics, members, overview
from .overview import CommunityNames

# Of the 90th to the 10th percentile. A twofold difference is enough to produce a factor.
MAX_DEPTH_RATIO = 1.5
ROTATION_METHOD = "rotated by varimax on both sides (Rohe and Zeng 2023)"
TRANSFORM_DESCRIPTIONS = {
    "sqrt": "square roots",
    "log1p": "logarithms of one plus each value",
    "presence": "presence or absence",
    "none": "the values themselves",
}


@coerce_metadata_arguments
@charts.without_schema_checks
@document_parameters()
def summarize_vsp(
    model: VSPModel,
    output_dir: str | Path,
    sample_metadata: pd.DataFrame | None = None,
    feature_metadata: pd.DataFrame | None = None,
    columns: Sequence[str] | None = None,
    find_subjects: bool = True,
) -> None:
    """Write the report on a Vintage Sparse PCA.

    Parameters
    ----------
    model : VSPModel
        From `vsp` or `rotate`.
    output_dir : str or Path
        The directory to which index.html and its assets are written.
    {shared}
    """
    names = CommunityNames.from_model(
        model, sample_metadata, feature_metadata, columns, find_subjects
    )
    communities: list[Element] = [
        overview.create_communities_table(model, names),
        members.create_modules_figure(model, names, feature_metadata),
        members.create_members_figure(model, names),
        members.create_taxa_figure(model, names),
        members.create_hubs_figure(model, names, feature_metadata),
    ]
    factors: list[Element] = [
        overview.create_mixing_figure(model, names),
        members.create_labels_figure(model, names),
        members.create_topics_figure(model, names, sample_metadata),
    ]
    kind = "module" if model.is_rotated_joint_model else "factor"
    page = Page(
        title=(
            f"Vintage Sparse PCA: {format_count(model.n_components, kind)} of "
            f"{_format_shape(model)}"
        ),
        findings=overview.list_findings(model, names),
        sections=[
            Section(title="Communities", parts=communities),
            Section(title="Factors", parts=factors),
            diagnostics.create_diagnostics_section(model),
            create_design_section(names.design),
            _create_methods(model, names),
        ],
        warnings=[*_list_warnings(model), *names.warnings],
    )
    write_page(page, output_dir)


@coerce_metadata_arguments
@charts.without_schema_checks
@document_parameters()
def plot_mixing_matrix(
    model: VSPModel,
    output_dir: str | Path,
    sample_metadata: pd.DataFrame | None = None,
    feature_metadata: pd.DataFrame | None = None,
    columns: Sequence[str] | None = None,
    find_subjects: bool = True,
) -> None:
    """Write a page with a heatmap of B, in which each factor is named by its members' labels.

    Parameters
    ----------
    model : VSPModel
        From `vsp` or `rotate`.
    output_dir : str or Path
        The directory to which index.html and its assets are written.
    {shared}
    """
    names = CommunityNames.from_model(
        model, sample_metadata, feature_metadata, columns, find_subjects
    )
    page = Page(
        title="Mixing matrix",
        findings=[overview.describe_diagonal(model)],
        sections=[
            Section(title="B", parts=[overview.create_mixing_figure(model, names)]),
            create_design_section(names.design),
        ],
        warnings=[*_list_warnings(model), *names.warnings],
    )
    write_page(page, output_dir)


def _list_warnings(model: FittedFactors) -> list[str]:
    if model.uses_argmax_membership:
        return [
            *model.notes,
            "This model was made by release 0.1.0, which could pair a group of samples with the "
            "wrong features. Make it again before you interpret it.",
        ]
    return [*model.notes, *_check_uneven_depth(model)]


def _check_uneven_depth(model: FittedFactors) -> list[str]:
    settings = model.vsp_settings
    if model.sample_totals is None or settings is None or settings.normalize_depth:
        return []
    low, high = np.quantile(model.sample_totals, (0.1, 0.9))
    if not model.has_abundances or high <= MAX_DEPTH_RATIO * low:
        return []
    return [
        f"Depth was not normalised, and the middle 80% of the samples' totals run from {low:,.6g} "
        f"to {high:,.6g}. A factor may be depth alone: fit again with normalize_depth."
    ]


def _create_methods(model: FittedFactors, names: CommunityNames) -> Section:
    if model.vsp_settings is None or model.scaling is None:
        sentences = _describe_rotation(model)
        citations: tuple[str, ...] = JOINT_CITATIONS + VSP_CITATIONS
    else:
        sentences = _describe_fit(model, model.vsp_settings, model.scaling)
        citations = VSP_CITATIONS
    return create_methods_section([*sentences, _describe_enrichment_tests(names)], citations)


def _describe_rotation(model: FittedFactors) -> list[str]:
    if model.joint_methods is None:
        return [
            f"The {model.n_components} axes of a Joint-RPCA model (Cordazzo Vargas et al. 2026; "
            f"Martino et al. 2019) of {_format_shape(model)} were {ROTATION_METHOD} in "
            "q2-jointrpca.",
            _describe_kaiser_normalization(model.rotation),
        ]
    return [
        model.joint_methods,
        f"The axes were then {ROTATION_METHOD}.",
        _describe_kaiser_normalization(model.rotation),
        "A feature was put in the module on which it loaded most, with either sign, if that "
        f"loading exceeded {MIN_MODULE_LOADING:g}, which is the loadings' root mean square.",
    ]


def _describe_fit(model: FittedFactors, settings: VSPSettings, scaling: Scaling) -> list[str]:
    steps = [
        "double-centred" if settings.center else "",
        f"degree-normalised (tau {scaling.tau_row or 0:.3g} for features and "
        f"{scaling.tau_col or 0:.3g} for samples)"
        if settings.degree_normalize
        else "",
    ]
    values = f"We took {TRANSFORM_DESCRIPTIONS[settings.transform]}"
    if model.common_depth is not None:
        values += (
            f", as expected after rarefying every sample to {model.common_depth:,.0f} reads, where "
            "a sample's least value counted as one read; shallower samples were scaled up"
        )
    is_automatic_rank = settings.n_components == "auto" and model.suggested_rank
    return [
        f"We applied Vintage Sparse PCA in {format_software_version()} to a table of "
        f"{_format_shape(model)}.",
        describe_dropped(model.account, "it"),
        f"{values}.",
        f"The table was {' and '.join(filter(None, steps))}." if any(steps) else "",
        f"Its leading singular vectors, {model.n_components} on each side, were {ROTATION_METHOD}.",
        "That rank was chosen against permuted tables"
        + (", and was the highest tried." if model.n_components == MAX_AUTO_FACTORS else ".")
        if is_automatic_rank
        else "",
        _describe_kaiser_normalization(settings),
        "The factors were returned to the table's scale."
        if settings.renormalize and settings.degree_normalize
        else "",
        "Their means were added back." if settings.recenter else "",
        "Samples were grouped by spherical k-means on their fitted profiles, starting from their "
        "largest loadings; one that resembled no group was left unassigned."
        if model.membership is not None
        else "",
    ]


def _describe_kaiser_normalization(settings: VSPSettings | RotationSettings | None) -> str:
    if settings is None:
        return ""
    sides = {"features": settings.kaiser_normalize_u, "samples": settings.kaiser_normalize_v}
    enabled_sides = [side for side, is_enabled in sides.items() if is_enabled]
    return (
        f"Kaiser normalisation was used for {' and '.join(enabled_sides)}." if enabled_sides else ""
    )


def _describe_enrichment_tests(names: CommunityNames) -> str:
    if not names.columns:
        return ""
    has_subjects = any(column.subjects is not None for column in names.columns)
    return (
        f"Labels from {format_count(len(names.columns), 'column')} of the metadata were tested for "
        "enrichment in each group by a one-sided hypergeometric test"
        + (", with counts scaled down for repeated subjects" if has_subjects else "")
        + ", and corrected by Benjamini-Hochberg within columns and by Bonferroni between them."
    )


def _format_shape(model: FittedFactors) -> str:
    sample_count = len(model.sample_ids)
    return (
        f"{format_count(sample_count, 'sample')} and "
        f"{format_count(len(model.feature_ids), 'feature')}"
    )
