"""Fitting a Vintage Sparse PCA to a table."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from scipy import sparse

from .._utils.docstrings import HELP, VSP_HELP, document_parameters
from .._utils.formatting import format_count
from .._utils.limits import DENSE_CELLS
from .._utils.model_warnings import ModelWarning, emit_warnings
from .._utils.parallel import create_thread_pool
from .._utils.validation import select_field_values
from ..solvers.normalized_svd import Scaling, compute_truncated_svd
from ..solvers.varimax import Factors, rotate_both_sides
from ..tables.collection import TableInput, coerce_single_table
from ..tables.filters import filter_table
from ..tables.input_validation import build_control_warnings
from ..tables.replaced_zeros import build_table_warnings, prepare_for_analysis, revert_zeros
from ..tables.table import OmicTable
from .clusters import Membership, append_baseline, compute_profiles
from .diagnostics import MAX_AUTO_FACTORS, check_rank, compute_localization, compute_spectrum
from .model import VSPModel
from .settings import VSPSettings
from .topics import compute_sample_weights, sum_member_features


@document_parameters(HELP | VSP_HELP)
def vsp(
    table: TableInput,
    n_components: int | str = "auto",
    *,
    transform: str = "sqrt",
    center: bool | None = None,
    degree_normalize: bool = True,
    renormalize: bool = True,
    recenter: bool = False,
    tau_row: float | None = None,
    tau_col: float | None = None,
    kaiser_normalize_u: bool = False,
    kaiser_normalize_v: bool = False,
    min_sample_count: float = 0,
    min_feature_count: float = 0,
    min_feature_frequency: float = 0,
    diagnose: bool = False,
    random_seed: int = 0,
    normalize_depth: bool = True,
) -> VSPModel:
    """Find communities: a truncated SVD, then varimax on both sides, so that A ~ Z B Y'.

    Parameters
    ----------
    {shared}

    Returns
    -------
    VSPModel
        Its attributes hold the factors, and its methods name them and project new samples.
    """
    settings = VSPSettings(**select_field_values(VSPSettings, locals()))
    model = _fit_model(coerce_single_table(table, "vsp"), settings)
    emit_warnings(model.notes)
    return model


def _fit_model(table: OmicTable, settings: VSPSettings) -> VSPModel:
    table = revert_zeros(table) if settings.transform == "none" else prepare_for_analysis(table)
    settings.validate_values(table)
    filtered = filter_table(table, settings.filters, min_features=2)
    max_rank = min(filtered.values.shape) - (1 if settings.center else 0)
    rank = _resolve_rank(filtered, settings, max_rank)
    values, depth = settings.transform_table(filtered)
    spectrum = None
    localization = None
    with create_thread_pool(1, 0):
        if settings.n_components == "auto":
            spectrum = compute_spectrum(values, settings, rank)
            rank = max(int(spectrum["above"].sum()), 1)
        elif settings.diagnose:
            spectrum = compute_spectrum(values, settings, min(max_rank, rank + max(5, rank // 2)))
        if settings.diagnose and settings.degree_normalize:
            localization = compute_localization(values, settings, rank)
        cautions = check_rank(spectrum, settings, rank)
        if empty_count := len(table.sample_ids) - len(filtered.sample_ids):
            cautions.append(ModelWarning(code="empty-samples", values={"n_samples": empty_count}))
        scaling = settings.compute_scaling(values)
        factors, factor_means = factorize(values, scaling, settings, rank)
        model = VSPModel(
            vsp_settings=settings,
            rotation=None,
            feature_ids=filtered.feature_ids,
            sample_ids=filtered.sample_ids,
            factors=factors,
            scaling=scaling,
            sample_weights=compute_sample_weights(filtered, factors.z, depth),
            annotations=filtered.annotations,
            account=filtered.dropped,
            zero_replacement=filtered.zero_replacement,
            cautions=(
                *cautions,
                *build_table_warnings(table),
                *build_control_warnings(filtered.sample_ids),
            ),
            factor_means=factor_means,
            spectrum=spectrum,
            localization=localization,
            common_depth=depth,
            feature_totals=filtered.magnitudes @ np.ones(len(filtered.sample_ids)),
            sample_totals=filtered.sample_totals,
        )
        seeds = factors.y
        if settings.center:
            seeds = append_baseline(seeds - seeds.mean(axis=0))
        profiles = compute_profiles(values, scaling, model.compute_feature_basis())
        model = replace(model, membership=Membership.from_profiles(filtered, profiles, seeds))
        return replace(model, member_sums=sum_member_features(model, filtered))


def factorize(
    values: sparse.csr_array, scaling: Scaling, settings: VSPSettings, rank: int
) -> tuple[Factors, np.ndarray | None]:
    """Return the factors of the transformed `values`, and the means that `recenter` added."""
    column_scales = scaling.compute_column_scales(values)
    u, singular_values, v = compute_truncated_svd(
        values, scaling, rank, column_scales=column_scales
    )
    scale = abs(values.data).max() / scaling.row_scales.max() / column_scales.max()
    numerical_rank = int((singular_values > 1e-6 * max(singular_values[0], scale)).sum())
    if numerical_rank < rank:
        description = "centred table" if settings.center else "table"
        raise ValueError(
            f"n_components={rank} is too high: the {description} has rank {numerical_rank}, "
            "because samples or features are linearly dependent. Lower n_components."
        )
    factors = rotate_both_sides(
        u, singular_values, v, settings.kaiser_normalize_u, settings.kaiser_normalize_v
    )
    z = factors.z
    b = factors.b
    y = factors.y
    if settings.renormalize and settings.degree_normalize:
        z *= scaling.row_scales[:, None]
        y *= column_scales[:, None]
    if not settings.recenter or scaling.row_means is None:
        return factors, None
    grand_mean = scaling.row_means.mean()
    z_means = np.linalg.lstsq(y @ b.T, values.mean(axis=0) - grand_mean, rcond=None)[0]
    y_means = np.linalg.lstsq(z @ b, scaling.row_means - grand_mean, rcond=None)[0]
    return replace(factors, z=z + z_means, y=y + y_means), np.array((z_means, y_means))


def _resolve_rank(table: OmicTable, settings: VSPSettings, max_rank: int) -> int:
    """Return the validated n_components, or the highest rank to test if it is 'auto'."""
    if settings.n_components == "auto":
        rank = max(1, min(MAX_AUTO_FACTORS, max_rank))
    else:
        rank = int(settings.n_components)
    if rank > max_rank:
        raise ValueError(
            f"n_components={rank} is too high: table {table.name!r} has "
            f"{format_count(len(table.feature_ids), 'feature')} and "
            f"{format_count(len(table.sample_ids), 'sample')}, which allow at most {max_rank}. "
            "Lower n_components, or relax the filters."
        )
    cell_count = rank * sum(table.values.shape)
    DENSE_CELLS.check(cell_count, "The factors", "Lower n_components, or filter rare features.")
    return rank
