"""The public functions that fit a Joint-RPCA model or choose its rank."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import pandas as pd

from .._utils.docstrings import document_parameters
from .._utils.limits import JOINT_RANK
from .._utils.model_warnings import emit_warnings
from .._utils.parallel import create_thread_pool
from .._utils.validation import coerce_metadata_arguments, select_field_values, validate_integer
from ..design.metadata import validate_column_exists
from ..design.summary import summarize_design
from ..tables.collection import TableInput, Tables, coerce_single_table, prepare_analysis_tables
from ..tables.input_validation import validate_inputs
from ..tables.replaced_zeros import warn_restored_zeros
from ..tables.table import count_stored_entries
from .cross_validation.holdout import assign_folds
from .cross_validation.rank import DEFAULT_MAX_COMPONENTS, cross_validate, limit_rank
from .cross_validation.result import JointRPCACrossValidation
from .fit import apply_design, fit_model
from .model import JointRPCAModel
from .preprocessing.split import split_and_encode, validate_rank
from .settings import Settings


@coerce_metadata_arguments
@document_parameters()
def joint_rpca(
    tables: Tables,
    n_components: int | str = 3,
    *,
    sample_metadata: pd.DataFrame | None = None,
    n_test_samples: int | None = None,
    threads: int = 1,
    min_sample_count: float = 0,
    min_feature_count: float = 0,
    min_feature_frequency: float = 0,
    max_iterations: int | None = None,
    tolerance: float = 0.01,
    train_test_column: str | None = None,
    solver: str = "als",
    weighting: str = "entries",
    covariates: Sequence[str] | None = None,
    adjust_for_depth: bool = False,
    subject_column: str | None = None,
    time_column: str | None = None,
    ordinate: str = "samples",
    use_presence: bool = False,
    whiten: bool = False,
    random_seed: int = 0,
    zeros: str | None = None,
    find_subjects: bool = True,
    align_to: JointRPCAModel | None = None,
    numeric_columns: Sequence[str] | None = None,
    min_components: int = 1,
) -> JointRPCAModel:
    """Fit one ordination to any number of tables, with an error curve from held-out samples.

    A sample may lack some of the tables.

    Parameters
    ----------
    sample_metadata : DataFrame, optional
        Indexed by sample ID. The settings that name a column need it.
    {shared}

    Returns
    -------
    JointRPCAModel
        Its attributes hold the scores and loadings, and its methods analyse them.
    """
    settings = Settings(**select_field_values(Settings, locals()))
    return _fit_tables(tables, settings, sample_metadata, n_test_samples, threads, align_to)


@coerce_metadata_arguments
@document_parameters()
def rpca(
    table: TableInput,
    n_components: int | str = 3,
    *,
    sample_metadata: pd.DataFrame | None = None,
    n_test_samples: int | None = None,
    threads: int = 1,
    min_sample_count: float = 0,
    min_feature_count: float = 0,
    min_feature_frequency: float = 0,
    max_iterations: int | None = None,
    tolerance: float = 0.01,
    train_test_column: str | None = None,
    solver: str = "als",
    weighting: str = "entries",
    covariates: Sequence[str] | None = None,
    adjust_for_depth: bool = False,
    subject_column: str | None = None,
    time_column: str | None = None,
    ordinate: str = "samples",
    use_presence: bool = False,
    whiten: bool = False,
    random_seed: int = 0,
    zeros: str | None = None,
    find_subjects: bool = True,
    align_to: JointRPCAModel | None = None,
    numeric_columns: Sequence[str] | None = None,
    min_components: int = 1,
) -> JointRPCAModel:
    """Fit robust Aitchison PCA, which is `joint_rpca` for one table.

    Parameters
    ----------
    sample_metadata : DataFrame, optional
        Indexed by sample ID. The settings that name a column need it.
    {shared}

    Returns
    -------
    JointRPCAModel
        Its attributes hold the scores and loadings, and its methods analyse them.
    """
    settings = Settings(**select_field_values(Settings, locals()))
    tables = coerce_single_table(table, "rpca")
    return _fit_tables(tables, settings, sample_metadata, n_test_samples, threads, align_to)


@coerce_metadata_arguments
@document_parameters()
def fit(
    tables: Tables,
    n_components: int | str = 3,
    *,
    sample_metadata: pd.DataFrame | None = None,
    threads: int = 1,
    min_sample_count: float = 0,
    min_feature_count: float = 0,
    min_feature_frequency: float = 0,
    max_iterations: int | None = None,
    tolerance: float = 0.01,
    train_test_column: str | None = None,
    solver: str = "als",
    weighting: str = "entries",
    covariates: Sequence[str] | None = None,
    adjust_for_depth: bool = False,
    subject_column: str | None = None,
    time_column: str | None = None,
    ordinate: str = "samples",
    use_presence: bool = False,
    whiten: bool = False,
    random_seed: int = 0,
    zeros: str | None = None,
    find_subjects: bool = True,
    align_to: JointRPCAModel | None = None,
    numeric_columns: Sequence[str] | None = None,
    min_components: int = 1,
) -> JointRPCAModel:
    """Run `joint_rpca` without the error curve or the comparison with permuted tables.

    The omics are compared with one another only when a result needs that, or the model is saved.

    Parameters
    ----------
    sample_metadata : DataFrame, optional
        Indexed by sample ID. The settings that name a column need it.
    {shared}

    Returns
    -------
    JointRPCAModel
        Its attributes hold the scores and loadings, and its methods analyse them.
    """
    settings = Settings(**select_field_values(Settings, locals()))
    return _fit_tables(
        tables, settings, sample_metadata, n_test_samples=0, threads=threads, align_to=align_to
    )


@coerce_metadata_arguments
@document_parameters()
def select_rank(
    tables: Tables,
    max_components: int | None = None,
    *,
    n_folds: int = 5,
    n_repeats: int = 1,
    fold: int | None = None,
    sample_metadata: pd.DataFrame | None = None,
    group_column: str | None = None,
    threads: int = 1,
    min_sample_count: float = 0,
    min_feature_count: float = 0,
    min_feature_frequency: float = 0,
    max_iterations: int | None = None,
    train_test_column: str | None = None,
    solver: str = "als",
    weighting: str = "entries",
    covariates: Sequence[str] | None = None,
    adjust_for_depth: bool = False,
    subject_column: str | None = None,
    time_column: str | None = None,
    ordinate: str = "samples",
    use_presence: bool = False,
    random_seed: int = 0,
    zeros: str | None = None,
    find_subjects: bool = True,
    numeric_columns: Sequence[str] | None = None,
) -> JointRPCACrossValidation:
    """Choose the number of axes, from the held-out error of each rank to `max_components`.

    No fold splits a group of `group_column`, or else of `subject_column`. Folds that were run
    separately, with `fold`, are combined by `JointRPCACrossValidation.merge`.

    Parameters
    ----------
    sample_metadata : DataFrame, optional
        Indexed by sample ID. The settings that name a column need it.
    {shared}

    Returns
    -------
    JointRPCACrossValidation
        The errors, the spectrum beside that of permuted tables, and the rank that each suggests.
    """
    settings = Settings(**select_field_values(Settings, locals()))
    fold_count = validate_integer("n_folds", n_folds, 2) * validate_integer(
        "n_repeats", n_repeats, 1
    )
    if fold is not None:
        validate_integer("fold", fold, 1, fold_count)
    if max_components is not None:
        validate_integer("max_components", max_components, 1)
        JOINT_RANK.check(max_components, "The model", "Lower max_components.")
    tables = prepare_analysis_tables(tables)
    validate_inputs(tables.tables)
    warn_restored_zeros(tables.tables)
    if group_column is not None:
        validate_column_exists(sample_metadata, group_column, "group_column")
    tables, settings, design = apply_design(tables, settings, sample_metadata)
    kept_whole = group_column or settings.subject_column
    with create_thread_pool(threads, count_stored_entries(tables.values())) as parallel_map:
        encoded, _ = split_and_encode(tables.tables, settings, design, parallel_map)
        max_rank = max_components or limit_rank(encoded, DEFAULT_MAX_COMPONENTS)
        validate_rank(encoded, max_rank, "max_components")
        design = design.take(design.sample_ids.isin(encoded.sample_ids), "not used in training")
        groups = design.factorize_groups(kept_whole, encoded.sample_ids)
        assignments = [assign_folds(groups, n_folds, random_seed, r) for r in range(n_repeats)]
        errors = cross_validate(encoded, max_rank, assignments, fold, parallel_map)
    summary = summarize_design(design)
    emit_warnings(summary.notes)
    return replace(errors, kept_whole=kept_whole or "", design=summary)


def _fit_tables(
    tables: Tables,
    settings: Settings,
    metadata: pd.DataFrame | None,
    n_test_samples: int | None,
    threads: int,
    align_to: JointRPCAModel | None,
) -> JointRPCAModel:
    if not isinstance(align_to, JointRPCAModel | None):
        raise TypeError(f"align_to must be a JointRPCAModel, not a {type(align_to).__name__}.")
    if n_test_samples is not None:
        validate_integer("n_test_samples", n_test_samples, 0)
    tables = prepare_analysis_tables(tables)
    validate_inputs(tables.tables)
    with create_thread_pool(threads, count_stored_entries(tables.values())) as parallel_map:
        fitted, comparison = fit_model(
            tables, settings, metadata, n_test_samples, threads, parallel_map, align_to
        )
    emit_warnings(fitted.notes)
    if comparison is not None and n_test_samples != 0:
        return JointRPCAModel.from_fit(comparison.run(fitted))
    return JointRPCAModel.from_fit(fitted, comparison)
