"""Fit and test the trajectories of a model's axes and log-ratios over time, by group."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._utils.formatting import format_truncated_list
from ...design.columns import format_date
from ...design.metadata import validate_column_exists
from ...design.study_design import StudyDesign, exclude_incomplete_samples
from ...design.summary import DesignSummary
from ...design.terms import learn_time_term
from ...stats.longitudinal import INTERACTION, TIME, compute_longitudinal_tests, fit_curve_with_band
from ...stats.multiple_testing import compute_q_values
from ...stats.permutation_tests import BETWEEN, DesignArrays, rank_times
from ..fitted import FittedModel
from .log_ratios import compute_log_ratios, format_ratio_name, get_testable_ratios, parse_axis_name
from .metadata_tests import has_subjects_split_by_folds, parse_model_design

# A linear and a curved term. More knots would lower the power to detect either.
TESTED_KNOT_COUNT = 3
# A curve has one knot per this many samples, and from two to five knots.
SAMPLES_PER_KNOT = 15
GRID_POINT_COUNT = 40
# More colours cannot be distinguished in a chart.
MAX_GROUP_COUNT = 8
# A ratio with more missing values would represent only the samples that detect both its sides.
MAX_MISSING_SHARE = 0.2
DEFAULT_GROUP = "all samples"
TEST_COLUMNS = ["measure", "term", "unit", "n", "r_squared", "p", "p_method"]
SPLIT_SUBJECTS_NOTE = (
    "The model was fitted without knowing its subjects, so its log-ratios are not tested between "
    "them. Fit it again with subject_column."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class Trajectories:
    """Each axis and log-ratio over time.

    Attributes
    ----------
    tests : DataFrame
        Per measure and `term` (time, group, or group by time): `p`, and `q` within the term.
    curves : DataFrame
        Per measure, group and time: the `mean`, and its 95% band from `low` to `high`.
    samples : DataFrame
        Each sample's time, group, subject and measures.
    notes : tuple of str
        What was excluded, and why.
    design : DesignSummary
        The samples, subjects and columns that were used.
    subject_column : str or None
        The column whose samples were taken as repeats of one subject.
    """

    tests: pd.DataFrame
    curves: pd.DataFrame
    samples: pd.DataFrame
    notes: tuple[str, ...]
    design: DesignSummary
    subject_column: str | None


def compute_trajectories(
    model: FittedModel,
    metadata: pd.DataFrame,
    time_column: str,
    group_column: str | None,
    subject_column: str | None,
    find_subjects: bool,
) -> Trajectories:
    """Fit a curve over `time_column` for each measure and each group of `group_column`."""
    if model.settings.ordinate == "between-subjects":
        raise ValueError(
            "Trajectories need per-sample scores, but the model has ordinate='between-subjects'. "
            "Refit with ordinate='samples'."
        )
    validate_column_exists(metadata, time_column, "time_column")
    if group_column is not None:
        validate_column_exists(metadata, group_column, "group_column")
    model_design = parse_model_design(
        model, metadata, subject_column, find_subjects, [time_column], group_column
    )
    arrays = model_design.to_arrays()
    if group_column is not None:
        arrays = arrays.select_units(model_design.design, group_column)
    complete = exclude_incomplete_samples(
        model_design.design, [*filter(None, (time_column, group_column))]
    )
    samples = _create_sample_frame(complete, time_column, group_column)
    summary = replace(model_design, design=complete).summarize()
    notes = list(summary.notes)
    if complete.columns[time_column].has_dates:
        start = format_date(samples["time"].min())
        notes.append(f"{time_column!r} is given in days since {start}.")
        samples["time"] -= samples["time"].min()
    rows = model.sample_ids.get_indexer(samples.index)
    design = arrays.take(rows)
    design = replace(design, times=rank_times(samples["time"], design.times))
    plotted, tested, sparse_names = _collect_measures(model, rows)
    if sparse_names:
        notes.append(
            f"Too many samples have a zero sum in {format_truncated_list(sparse_names, 6)}: these "
            "are left out."
        )
    is_adjusted = time_column in model_design.adjusted_columns
    if is_adjusted:
        notes.append(
            f"The fit took out {time_column!r}, so the course that all share is not tested."
        )

    tests, untested_reasons = _test_measures(tested, samples, design, time_column, is_adjusted)
    # A subject's other samples have selected the features of its ratios.
    is_circular = (tests["unit"] == BETWEEN) & ~tests["measure"].isin(model.axis_names)
    if has_subjects_split_by_folds(model, arrays) and is_circular.any():
        tests = tests[~is_circular].reset_index(drop=True)
        notes.append(SPLIT_SUBJECTS_NOTE)
    tests["q"] = tests.groupby("term")["p"].transform(lambda p: compute_q_values(p.to_numpy()))
    for term, reason in untested_reasons.items():
        notes.append(f"Not tested for some or all measures: {term} ({reason}).")
    return Trajectories(
        tests=tests,
        curves=_fit_curves(samples, plotted, design.units),
        samples=samples.join(plotted).rename_axis("sample-id"),
        notes=tuple(notes),
        design=summary,
        subject_column=model_design.design.subject_column,
    )


def _create_sample_frame(
    design: StudyDesign, time_column: str, group_column: str | None
) -> pd.DataFrame:
    samples = pd.DataFrame({"time": design.columns[time_column].values, "group": DEFAULT_GROUP})
    if samples["time"].nunique() < 2:
        raise ValueError(f"time_column {time_column!r} has fewer than 2 distinct values.")
    if group_column is not None:
        samples["group"] = design.columns[group_column].labels
        if not 1 < samples["group"].nunique() <= MAX_GROUP_COUNT:
            raise ValueError(
                f"group_column {group_column!r} needs from 2 to {MAX_GROUP_COUNT} groups, but has "
                f"{format_truncated_list(samples['group'].unique())}."
            )
    if design.subject_labels is not None:
        samples["subject"] = design.subject_labels
    return samples


def _collect_measures(
    model: FittedModel, rows: np.ndarray
) -> tuple[pd.DataFrame, pd.DataFrame, list[str]]:
    """Return the measures of `rows` to plot and to test, and the names of too sparse ratios."""
    plotted = model.scores.iloc[rows].copy()
    tested = plotted.copy()
    ratios = compute_log_ratios(model).ratios.iloc[rows]
    sparse_names: list[str] = []
    if len(model.omics) > 1 and model.cross_fit is None:  # a model of release 0.1.0
        return plotted, tested, sparse_names
    for k, omic_ratios in enumerate(get_testable_ratios(model)):
        is_measured = model.has_omic[k, rows]
        if not is_measured.any():
            continue
        for axis, ratio in zip(model.axis_names, omic_ratios[:, rows], strict=True):
            name = format_ratio_name(model.omics[k], axis)
            if name not in ratios or axis in model.axes_within_noise:
                continue
            if np.mean(~np.isfinite(ratio[is_measured])) > MAX_MISSING_SHARE:
                sparse_names.append(name)
            else:
                plotted[name] = ratios[name]
                tested[name] = ratio
    return plotted, tested, sparse_names


def _test_measures(
    measures: pd.DataFrame,
    samples: pd.DataFrame,
    design: DesignArrays,
    time_column: str,
    is_time_adjusted: bool,
) -> tuple[pd.DataFrame, dict[str, str]]:
    """Return a row per measure and term, and the reason for each term that was not testable."""
    times = samples["time"]
    flexible = learn_time_term(time_column, times).encode(times)
    stiff = learn_time_term(time_column, times, TESTED_KNOT_COUNT).encode(times)
    groups = pd.get_dummies(samples["group"], drop_first=True).to_numpy(dtype=float)
    records = []
    untested_reasons: dict[str, str] = {}
    for measure, values in measures.items():
        rows = np.flatnonzero(np.isfinite(values))
        response = values.to_numpy()[rows, None]
        results, reasons = compute_longitudinal_tests(
            response, groups[rows], flexible[rows], stiff[rows], design.take(rows)
        )
        if is_time_adjusted:
            results.pop(TIME, None)
            reasons.pop(TIME, None)
        untested_reasons |= reasons
        for term, result in results.items():
            statistics = result.r_squared[0], result.p[0], result.p_method[0]
            records.append((measure, term, result.level, result.n, *statistics))
    tests = pd.DataFrame(records, columns=TEST_COLUMNS)
    # A ratio of sums is nonlinear, so parallel trajectories can give it an interaction. Its P is
    # therefore at least that of its axis.
    is_interaction = tests["term"] == INTERACTION
    interactions = tests[is_interaction].set_index("measure")
    axes = tests["measure"].map(parse_axis_name)
    is_replaced = is_interaction & (axes.map(interactions["p"]) > tests["p"])
    for column in ("p", "p_method"):
        tests[column] = tests[column].mask(is_replaced, axes.map(interactions[column]))
    return tests, untested_reasons


def _fit_curves(samples: pd.DataFrame, measures: pd.DataFrame, units: np.ndarray) -> pd.DataFrame:
    curves = []
    for measure, values in measures.items():
        for group in sorted(set(samples["group"])):
            rows = (values.notna() & (samples["group"] == group)).to_numpy()
            times = samples["time"][rows]
            if times.nunique() < 2:
                continue
            knot_count = int(np.clip(len(times) // SAMPLES_PER_KNOT, 2, 5))
            spline = learn_time_term("time", times, knot_count)
            grid = pd.Series(np.linspace(times.min(), times.max(), GRID_POINT_COUNT))
            mean, half_width = fit_curve_with_band(
                values.to_numpy()[rows], spline.encode(times), spline.encode(grid), units[rows]
            )
            band = {"time": grid, "mean": mean, "low": mean - half_width, "high": mean + half_width}
            curves.append(pd.DataFrame({"measure": measure, "group": group, **band}))
    if not curves:
        raise ValueError("A trajectory needs 2 values of time_column, but no group has that many.")
    return pd.concat(curves, ignore_index=True)
