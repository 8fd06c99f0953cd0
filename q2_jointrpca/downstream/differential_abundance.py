"""Testing every feature of every omic against a metadata column."""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np
import pandas as pd

from .._utils.docstrings import FEATURE_TEST_HELP, HELP, document_parameters
from .._utils.formatting import format_truncated_list
from .._utils.model_warnings import emit_warnings
from .._utils.parallel import create_thread_pool
from .._utils.validation import coerce_metadata_arguments, select_field_values, validate_integer
from ..design.columns import Column, find_level
from ..design.study_design import DesignOptions
from ..stats.abundance import AbundanceTest, FeatureEffects
from ..stats.jackknife import choose_main_level
from ..stats.levels import Comparison, UntestableError, build_level_test
from ..stats.multiple_testing import compute_q_values
from ..stats.permutation_tests import DesignArrays
from ..tables.alignment import build_feature_labels
from ..tables.collection import Tables
from ..tables.table import OmicTable
from ..tables.taxonomy import resolve_feature_names
from .study import Study, parse_study, select_complete_samples

# Each group adds a column to every feature's regression, and to the result.
MAX_GROUP_COUNT = 20
ALL_SAMPLES = "all samples"
WHERE_DETECTED = "where detected"
GROUP_PREVALENCE = "prevalence: "  # followed by the name of the group


@coerce_metadata_arguments
@document_parameters(HELP | FEATURE_TEST_HELP)
def feature_tests(
    tables: Tables,
    sample_metadata: pd.DataFrame,
    column: str,
    *,
    reference: str | None = None,
    order: Sequence[str] | None = None,
    covariates: Sequence[str] | None = None,
    subject_column: str | None = None,
    find_subjects: bool = True,
    min_samples: int = 10,
    feature_metadata: pd.DataFrame | None = None,
    name_column: str | None = None,
    numeric_columns: Sequence[str] | None = None,
    where: str | None = None,
    interaction_column: str | None = None,
) -> pd.DataFrame:
    """Test each feature against a column of groups, numbers or ordered stages.

    The tests are of the observed values, with zeros as values below the detection limit. They
    allow for depth, for covariates and for repeated subjects.

    Parameters
    ----------
    {shared}

    Returns
    -------
    DataFrame
        By feature: the `effect` with its interval from `low` to `high`, `p`, and `q` within the
        omic. For amounts, an effect is a natural logarithm of a fold change, and in a composition
        it is relative to the typical feature. With several groups, it is that of the most
        significant `contrast`, and `p` allows for all; each contrast also has its own columns.
        `prevalence` is the share of samples in which the feature was detected, overall and in
        each group. Features that are too rare to test have no row; `n_too_rare` counts those of
        each omic. `design` describes the samples, subjects and columns that were used, as JSON.
    """
    validate_integer("min_samples", min_samples, 0)
    options = DesignOptions(target_column=column, **select_field_values(DesignOptions, locals()))
    study = select_complete_samples(parse_study(tables, sample_metadata, options))
    contrasts, arrays = _encode_model(study)
    target = study.design.target
    frames = {}
    notes = []
    with create_thread_pool(1, 0):
        for table in study.tables:
            try:
                frames[table] = _test_table(table, arrays, contrasts, target, min_samples)
            except UntestableError as error:
                frames[table] = pd.DataFrame({"omic": table.name}, table.feature_ids)
                notes.append(f"Table {table.name!r} cannot be tested against {column!r}: {error}.")
    if len(notes) == len(frames):
        raise ValueError(" ".join(notes))
    summary = study.summarize()
    summary = replace(summary, notes=(*summary.notes, *notes))
    emit_warnings(summary.notes)
    labels = build_feature_labels({t.name: t.feature_ids for t in study.tables}).rename(
        "feature-id"
    )
    has_row = np.concatenate([t.feature_ids.isin(frame.index) for t, frame in frames.items()])
    tests = pd.concat(frames.values()).set_axis(labels[has_row])
    names = resolve_feature_names(study.tables, labels, feature_metadata, name_column)[has_row]
    if names.notna().any():
        tests.insert(1, "annotation", names)
    allowed_for = [*study.covariates, *filter(None, [study.unit_column])]
    leading = ["omic", "annotation", "effect", "low", "high", "p", "q"]
    tests = tests[[c for c in leading if c in tests] + [c for c in tests if c not in leading]]
    return tests.assign(
        column=column,
        **({} if interaction_column is None else {"interaction_column": interaction_column}),
        allowed_for=", ".join(allowed_for) or None,
        design=json.dumps(asdict(summary), ensure_ascii=False),
    )


def _encode_model(study: Study) -> tuple[pd.DataFrame, DesignArrays]:
    """Return the tested columns as samples x contrasts, and the design that they are tested in."""
    design = study.design
    options = design.options
    contrasts = _encode_contrasts(design.target, options.reference, options.order)
    if options.interaction_column is None:
        return contrasts, study.to_arrays(study.covariates)
    modifiers = _encode_contrasts(design.columns[options.interaction_column], None, ())
    # Centred factors make the product vary within every subject, the untreated ones too.
    products = {
        f"({name}) by ({modifier_name})": (values - values.mean()) * (modifier - modifier.mean())
        for name, values in contrasts.items()
        for modifier_name, modifier in modifiers.items()
    }
    if not 0 < len(products) < MAX_GROUP_COUNT:
        raise ValueError(
            f"interaction_column={options.interaction_column!r} gives {len(products):,} contrasts "
            f"with {design.target.name!r}; it must give from 1 to {MAX_GROUP_COUNT - 1}."
        )
    main_effects = pd.concat([contrasts, modifiers], axis=1)
    main_effects = (main_effects - main_effects.mean()) / main_effects.std(ddof=0)
    arrays = study.to_arrays([n for n in study.covariates if n != options.interaction_column])
    covariates = np.hstack((arrays.covariates, main_effects))
    return pd.DataFrame(products), replace(arrays, covariates=covariates)


def _encode_contrasts(column: Column, reference: str | None, order: Sequence[str]) -> pd.DataFrame:
    """Return samples x contrasts: a quantity, a trend over stages, or groups against one."""
    stages = tuple(order) or column.stages
    if reference is not None and (stages or column.is_quantity):
        raise ValueError(
            f"reference={reference!r} cannot be used: column {column.name!r} holds numbers or "
            "stages, which have no reference group."
        )
    if column.is_quantity:
        return column.values.to_frame("per day" if column.has_dates else "per unit")
    levels = column.list_levels(reference)
    if stages:
        steps = column.labels.map({find_level(s, levels): step for step, s in enumerate(stages)})
        if steps.isna().any():
            raise ValueError(
                f"order lacks {format_truncated_list(column.labels[steps.isna()].unique())} of "
                f"column {column.name!r}. List every stage, or leave those samples out with where."
            )
        return steps.astype(float).to_frame(f"per stage from {stages[0]} to {stages[-1]}")
    if len(levels) > MAX_GROUP_COUNT:
        raise ValueError(
            f"Column {column.name!r} has {len(levels):,} groups, such as "
            f"{format_truncated_list(levels)}; the limit is {MAX_GROUP_COUNT}. Merge some, or "
            "choose among them with where."
        )
    indicators = {f"{level} vs {levels[0]}": column.labels == level for level in levels[1:]}
    return pd.DataFrame(indicators, dtype=float)


def _test_table(
    table: OmicTable,
    arrays: DesignArrays,
    contrasts: pd.DataFrame,
    target: Column,
    min_samples: int,
) -> pd.DataFrame:
    """Test the features of `table` against `contrasts`. Raise UntestableError if none can be."""
    samples = contrasts.index.get_indexer(table.sample_ids)
    design = arrays.take(samples)
    contrasts = contrasts.iloc[samples]
    if contrasts.shape[1] > 1 and (contrasts.sum(axis=1) == 1).all():
        raise UntestableError("it has no sample of the reference group")
    contrasts = contrasts.loc[:, contrasts.nunique() > 1]
    if contrasts.empty:
        raise UntestableError("its samples do not differ in that")
    columns = contrasts.to_numpy()
    level = choose_main_level(columns, design)
    # Building this test validates the design; it is never run.
    comparison = Comparison(
        responses=columns, predictors=columns, rank_responses=False, rank_predictors=False
    )
    unit_count = len(build_level_test(comparison, design, level).regression.responses)
    measured_counts = len(samples) - np.diff(table.blanks.indptr)
    detected_counts = measured_counts
    if table.kind.has_abundances:
        detected_counts = np.diff(table.magnitudes.indptr)
    rows = np.flatnonzero(detected_counts >= max(min(min_samples, len(samples) / 4), 2))
    if not len(rows):
        raise UntestableError("no feature is seen in min_samples samples")
    effects = AbundanceTest(table, columns, design, level).run(rows)
    tests = _tabulate_effects(effects, contrasts.columns).set_axis(table.feature_ids[rows])
    scale = "log fold change" if table.kind.has_abundances else "difference"
    # Rare features get no blank rows: QIIME 2 would check those of a wide table for minutes.
    return tests.assign(
        omic=table.name,
        prevalence=detected_counts[rows] / measured_counts[rows],
        **_compute_group_prevalences(table, rows, target.take(samples)),
        scale=f"relative {scale}" if table.kind.is_compositional else scale,
        unit=level,
        n=unit_count,
        n_too_rare=len(table.feature_ids) - len(rows),
    )


def _compute_group_prevalences(
    table: OmicTable, rows: np.ndarray, target: Column
) -> dict[str, np.ndarray]:
    """Return a result column per group: the prevalences among its measured samples."""
    if target.is_quantity or not table.kind.has_abundances:
        return {}
    levels = target.list_levels()
    members = (target.labels.to_numpy()[:, None] == np.array(levels, dtype=object)).astype(float)
    measured_counts = members.sum(axis=0) - (table.blanks[rows] != 0) @ members
    detected_counts = (table.magnitudes[rows] > 0) @ members
    prevalences = detected_counts / np.where(measured_counts, measured_counts, np.nan)
    return {f"{GROUP_PREVALENCE}{level}": prevalences[:, i] for i, level in enumerate(levels)}


def _tabulate_effects(effects: FeatureEffects, contrasts: pd.Index) -> pd.DataFrame:
    """Return a row per feature for its most significant contrast, with columns for the others."""
    best = np.arange(len(effects.p)), np.nan_to_num(effects.p, nan=2).argmin(axis=1)
    is_tested = ~np.isnan(effects.p[best])
    # Simes' test that no contrast has an effect.
    sorted_p = np.sort(np.nan_to_num(effects.p, nan=1), axis=1)
    p = (sorted_p * len(contrasts) / np.arange(1, len(contrasts) + 1)).min(axis=1)
    tests = pd.DataFrame(
        {
            **{name: getattr(effects, name)[best] for name in ("effect", "low", "high")},
            "p": p,
            "q": compute_q_values(np.where(is_tested, p, np.nan)),
            "contrast": contrasts[best[1]],
            "basis": np.where(effects.is_where_detected[best], WHERE_DETECTED, ALL_SAMPLES),
        }
    )
    if len(contrasts) > 1:
        for index, contrast in enumerate(contrasts):
            for name in ("effect", "low", "high", "p"):
                tests[f"{name}: {contrast}"] = getattr(effects, name)[:, index]
            tests[f"q: {contrast}"] = compute_q_values(effects.p[:, index])
    return tests.where(pd.Series(is_tested), axis=0)
