"""Compute log-ratios of an axis's highest-loading features against its lowest-loading ones."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._utils.formatting import format_count
from ..._utils.validation import validate_integer
from ...tables.alignment import collect_sample_ids
from ...tables.collection import Tables
from ...tables.table import OmicTable
from ..fitted import FittedModel
from ..preprocessing.encoding import Encoding, OmicEncoding, flag_measured_features, match_tables

# The features per side of a default ratio, if that many reach MIN_FINITE_SHARE.
MIN_FEATURE_COUNT = 10
# The top features of a sparse table are often rare, and a sample with a zero sum has no ratio.
MIN_FINITE_SHARE = 0.9
# Below this share of finite values, a ratio mostly records which of its sums is zero.
SPARSE_FINITE_SHARE = 0.5
# An all-zero feature counts as unmeasured if the table has at least this many samples, and its
# training prevalence gives all zeros at most this probability.
MIN_UNMEASURED_SAMPLES = 10
MAX_UNMEASURED_PROBABILITY = 0.001
# Below this share of an omic's features per side, a partition is faster than a full sort.
PARTITION_SHARE = 0.02
SIDES = ("numerator", "denominator")
RATIO_SUFFIX = " log-ratio"
FEATURE_COLUMNS = ["omic", "axis", "side", "feature", "loading", "in_tables", "chosen_from"]


@dataclass(frozen=True, eq=False, kw_only=True)
class LogRatios:
    """The log-ratios of each axis and omic.

    Attributes
    ----------
    ratios : DataFrame
        Per sample, omic and axis: the log-ratio and both of its sums.
    features : DataFrame
        The columns omic, axis, side, feature, loading, in_tables and chosen_from (how many of
        the omic's features the tables measure); and axis_may_be_noise, if the axes were compared
        with permuted tables.
    notes : tuple of str
        The warnings that were issued.
    """

    ratios: pd.DataFrame
    features: pd.DataFrame
    notes: tuple[str, ...]

    def get_ratio_with_infinities(self, name: str) -> pd.Series:
        """Return the ratio `name`, infinite where one sum is zero, so that it can be ranked."""
        sums = self.ratios[[f"{name.removesuffix(RATIO_SUFFIX)} {side}" for side in SIDES]]
        return pd.Series(convert_sums_to_ratios(sums.to_numpy().T), sums.index)

    def flag_measured_samples(self) -> pd.DataFrame:
        """Return samples x ratios: whether the sample has the ratio's omic."""
        return self.ratios.iloc[:, 1::3].notna().set_axis(self.ratios.columns[::3], axis=1)


def compute_log_ratios(
    model: FittedModel, tables: Tables | None = None, n_features: int | None = None
) -> LogRatios:
    """Return the ratios of `tables` with `n_features` per side; by default, the stored ratios."""
    default_counts = get_default_feature_counts(model)
    if n_features is not None:
        validate_integer("n_features", n_features, 1)
        if tables is None and (default_counts != n_features).any():
            raise ValueError(
                f"n_features={n_features} needs tables: the model stores only the default ratios."
            )
    omic_tables = {} if tables is None else match_tables(model.encoding, tables)
    sample_ids = (
        model.sample_ids if tables is None else collect_sample_ids(list(omic_tables.values()))
    )
    columns = {}
    feature_frames = []
    notes = []
    for k, loadings in enumerate(compute_ranking_loadings(model)):
        omic = model.encoding.omics[k]
        if not omic.has_abundances or (tables is not None and omic.name not in omic_tables):
            continue
        eligible = _flag_fully_measured(omic)
        counts = default_counts[k]
        if tables is not None and n_features is not None:
            counts = np.full(model.n_components, n_features)
        model_rows = _select_rows(loadings, eligible, counts)
        if tables is None:
            rows = model_rows
            sums = model.ratio_sums[k]
        else:
            table = omic_tables[omic.name]
            eligible = _flag_measured_in_table(model, omic, table)
            if n_features is None:
                rows = _adapt_rows(omic, table, loadings, eligible, model_rows)
            else:
                rows = _select_rows(loadings, eligible, counts)
            sums = _sum_sides(omic, table, rows, sample_ids)
            if not all(map(np.array_equal, rows, model_rows)):
                notes.append(_describe_substitution(omic, eligible, model_rows))
            notes += _describe_sparse_ratios(omic, model.axis_names, sums)
        for axis, axis_sums in zip(model.axis_names, sums, strict=True):
            ratio = convert_sums_to_ratios(axis_sums)
            columns[format_ratio_name(omic.name, axis)] = np.where(np.isinf(ratio), np.nan, ratio)
            for side, side_sums in zip(SIDES, axis_sums, strict=True):
                columns[f"{omic.name} {axis} {side}"] = side_sums
        feature_frames.append(_list_features(model, k, rows, eligible.sum()))
    if not columns and tables is not None:
        raise ValueError(
            "A log-ratio needs amounts, but every omic in tables has transform 'standardize' or "
            "'none'. Use the scores instead."
        )
    feature_frames = feature_frames or [pd.DataFrame(columns=FEATURE_COLUMNS)]
    features = pd.concat(feature_frames, ignore_index=True)
    if model.spectrum is not None:
        is_noise = features["axis"].isin(model.axes_within_noise)
        features["axis_may_be_noise"] = np.where(is_noise, "yes", "no")
    ratios = pd.DataFrame(columns, sample_ids.rename("sample-id"))
    return LogRatios(ratios=ratios, features=features, notes=tuple(notes))


def compute_default_ratios(
    encoding: Encoding,
    loadings: Sequence[np.ndarray],
    tables: Mapping[str, OmicTable],
    sample_ids: pd.Index,
    training_ids: pd.Index,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the sums (omics x axes x sides x samples) and the feature counts (omics x axes).

    Only the samples in `training_ids` affect the counts.
    """
    counts = np.full((len(encoding.omics), loadings[0].shape[1]), MIN_FEATURE_COUNT)
    sums = np.full((*counts.shape, 2, len(sample_ids)), np.nan)
    for k, omic in enumerate(encoding.omics):
        if not omic.has_abundances or omic.name not in tables:
            continue
        table = tables[omic.name]
        sample_mask = table.sample_ids.isin(training_ids) & (table.sample_totals > 0)
        rows = []
        for a, ranked in enumerate(_rank_rows(loadings[k], _flag_fully_measured(omic))):
            counts[k, a] = _choose_feature_count(omic, table, ranked, sample_mask)
            rows.append(ranked[:, : counts[k, a]])
        sums[k] = _sum_sides(omic, table, rows, sample_ids)
    return sums, counts


def get_default_feature_counts(model: FittedModel) -> np.ndarray:
    """Return omics x axes: the features per side, before the cap at half of the omic's."""
    if model.ratio_feature_counts is None:
        return np.full((len(model.omics), model.n_components), MIN_FEATURE_COUNT)
    return model.ratio_feature_counts


def get_testable_ratios(model: FittedModel) -> np.ndarray:
    """Return omics x axes x samples of log-ratios, cross-fitted if there are several omics."""
    if len(model.omics) == 1:  # no other table can have influenced the feature selection
        return convert_sums_to_ratios(model.ratio_sums)
    return model.get_cross_fit().ratios


def convert_sums_to_ratios(sums: np.ndarray) -> np.ndarray:
    """Reduce `sums` (... x sides x samples); infinite where one sum is 0, NaN where both are."""
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(sums[..., 0, :]) - np.log(sums[..., 1, :])


def compute_ranking_loadings(model: FittedModel) -> list[np.ndarray]:
    """Return each omic's loadings, weighted by their top frequencies after a bootstrap."""
    loadings = [omic_fit.loadings for omic_fit in model.omic_fits]
    if model.uncertainty is None:
        return loadings
    frequencies = np.split(model.uncertainty.top_frequencies, np.cumsum([len(w) for w in loadings]))
    # The small constant lets the loading order the features that are never among the top.
    return [w * (share + 0.01) for w, share in zip(loadings, frequencies, strict=False)]


def find_extreme_rows(loadings: np.ndarray, n_features: int = MIN_FEATURE_COUNT) -> np.ndarray:
    """Return axes x (highest, lowest) x features: rows of the extreme loadings, outermost first."""
    count = min(n_features, len(loadings) // 2)
    # One total order keeps the sides disjoint under ties, and nests the result across counts.
    if 0 < count < PARTITION_SHARE * len(loadings):
        return np.array([_partition_extremes(column, count) for column in loadings.T])
    order = np.argsort(loadings.T, kind="stable")
    return np.stack((order[:, ::-1][:, :count], order[:, :count]), axis=1)


def format_ratio_name(omic: str, axis: str) -> str:
    return f"{omic} {axis}{RATIO_SUFFIX}"


def parse_axis_name(measure: str) -> str:
    """Return the axis of `measure`, which names an axis or one of its ratios."""
    return measure.removesuffix(RATIO_SUFFIX).split()[-1]


def _partition_extremes(values: np.ndarray, count: int) -> np.ndarray:
    """Return the indices of the `count` highest and lowest `values`, sorting only those."""
    low, high = np.partition(values, (count - 1, -count))[[count - 1, -count]]
    rows = np.flatnonzero((values <= low) | (values >= high))
    order = rows[np.argsort(values[rows], kind="stable")]
    return np.stack((order[::-1][:count], order[:count]))


def _flag_fully_measured(omic: OmicEncoding) -> np.ndarray:
    """Flag the features of every cohort, since a sum over other features would differ by cohort."""
    if omic.partly_measured is None:
        return np.ones(len(omic.feature_ids), dtype=bool)
    return ~omic.partly_measured


def _flag_measured_in_table(model: FittedModel, omic: OmicEncoding, table: OmicTable) -> np.ndarray:
    """Flag the features that `table` measures. A joined table has zeros for unmeasured ones."""
    is_listed = flag_measured_features(omic, table)
    if len(table.sample_ids) < MIN_UNMEASURED_SAMPLES:
        return is_listed
    is_detected = omic.feature_ids.isin(table.feature_ids[np.diff(table.magnitudes.indptr) > 0])
    prevalence = model.prevalence[model.feature_omics == omic.name].to_numpy()
    all_zero_probability = (1 - prevalence) ** len(table.sample_ids)
    return is_listed & (is_detected | (all_zero_probability > MAX_UNMEASURED_PROBABILITY))


def _rank_rows(loadings: np.ndarray, eligible: np.ndarray) -> np.ndarray:
    """Return axes x sides x features: the upper and the lower half of the `eligible` rows."""
    return np.flatnonzero(eligible)[find_extreme_rows(loadings[eligible], len(loadings))]


def _select_rows(
    loadings: np.ndarray, eligible: np.ndarray, counts: np.ndarray
) -> list[np.ndarray]:
    """Return, per axis, sides x features: the outermost `counts` of the `eligible` rows."""
    ranked = _rank_rows(loadings, eligible)
    return [rows[:, :count] for rows, count in zip(ranked, counts, strict=True)]


def _adapt_rows(
    omic: OmicEncoding,
    table: OmicTable,
    loadings: np.ndarray,
    eligible: np.ndarray,
    default_rows: Sequence[np.ndarray],
) -> list[np.ndarray]:
    """Return `default_rows`, reselected for each axis where some of them are not `eligible`."""
    adapted = []
    for rows, ranked in zip(default_rows, _rank_rows(loadings, eligible), strict=True):
        if rows.size and eligible[rows].all():
            adapted.append(rows)
            continue
        min_count = max(eligible[rows].sum() // 2, MIN_FEATURE_COUNT)
        count = _choose_feature_count(omic, table, ranked, table.sample_totals > 0, min_count)
        adapted.append(ranked[:, :count])
    return adapted


def _choose_feature_count(
    omic: OmicEncoding,
    table: OmicTable,
    ranked_rows: np.ndarray,
    sample_mask: np.ndarray,
    min_count: int = MIN_FEATURE_COUNT,
) -> int:
    """Return the smallest count per side that makes MIN_FINITE_SHARE of the ratios finite.

    `ranked_rows` is sides x features, outermost first. If no count reaches that share of the
    table's samples in `sample_mask`, return the smallest with the most finite ratios.
    """
    required_count = int(np.ceil(MIN_FINITE_SHARE * sample_mask.sum()))
    # The search widens in steps, so that it reads only a few rows of a dense table.
    limit = min_count
    while True:
        sides = [_count_rows_to_nonzero(omic, table, rows[:limit]) for rows in ranked_rows]
        counts = np.maximum(*sides)[sample_mask]
        counts = np.sort(counts[np.isfinite(counts)])[:required_count]
        if len(counts) == required_count or limit >= ranked_rows.shape[1]:
            return int(counts.max(initial=min_count))
        limit *= 4


def _count_rows_to_nonzero(omic: OmicEncoding, table: OmicTable, rows: np.ndarray) -> np.ndarray:
    """Return per sample how many of `rows` it takes to get a nonzero sum; inf if none does."""
    row_indices, sample_indices, _ = _gather_entries(omic, table, rows)
    counts = np.full(len(table.sample_ids), np.inf)
    np.minimum.at(counts, sample_indices, row_indices + 1.0)
    return counts


def _sum_sides(
    omic: OmicEncoding, table: OmicTable, rows: Sequence[np.ndarray], sample_ids: pd.Index
) -> np.ndarray:
    """Return axes x sides x samples; NaN where a sample lacks the table."""
    totals = np.empty((len(rows), len(SIDES), len(table.sample_ids)))
    for axis, side in np.ndindex(totals.shape[:2]):
        _, sample_indices, values = _gather_entries(omic, table, rows[axis][side])
        totals[axis, side] = np.bincount(sample_indices, values, len(table.sample_ids))
    columns = table.sample_ids.get_indexer(sample_ids)
    return np.where(columns >= 0, totals[..., columns], np.nan)


def _gather_entries(
    omic: OmicEncoding, table: OmicTable, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the index in `rows`, sample index and magnitude of each entry of the omic's `rows`.

    A feature that `table` lacks has no entries. scipy's row indexing costs ten times as much.
    """
    if table.feature_ids is not omic.feature_ids:
        rows = table.feature_ids.get_indexer(omic.feature_ids[rows])
    matrix = table.magnitudes
    stops = matrix.indptr[rows + 1]
    lengths = np.where(rows >= 0, stops - matrix.indptr[rows], 0)
    row_indices = np.arange(len(rows)).repeat(lengths)
    entries = np.arange(len(row_indices)) + (stops - lengths.cumsum())[row_indices]
    return row_indices, matrix.indices[entries], matrix.data[entries]


def _list_features(
    model: FittedModel, omic_index: int, rows: Sequence[np.ndarray], eligible_count: int
) -> pd.DataFrame:
    """Return the FEATURE_COLUMNS of one omic's `rows`, which has sides x features per axis."""
    sizes = np.repeat([axis_rows.shape[1] for axis_rows in rows], len(SIDES))
    axis_indices, side_indices = np.divmod(np.arange(len(sizes)).repeat(sizes), len(SIDES))
    feature_rows = np.concatenate([axis_rows.ravel() for axis_rows in rows])
    values = (
        model.omics[omic_index],
        np.array(model.axis_names, dtype=object)[axis_indices],
        np.array(SIDES, dtype=object)[side_indices],
        model.encoding.omics[omic_index].feature_ids[feature_rows],
        model.omic_fits[omic_index].loadings[feature_rows, axis_indices],
        "yes",
        eligible_count,
    )
    return pd.DataFrame(dict(zip(FEATURE_COLUMNS, values, strict=True)))


def _describe_substitution(
    omic: OmicEncoding, eligible: np.ndarray, model_rows: Sequence[np.ndarray]
) -> str:
    rows = np.unique(np.hstack(model_rows))
    return (
        f"The table of {omic.name!r} measures {eligible.sum():,} of the model's "
        f"{format_count(len(eligible), 'feature')}, and {eligible[rows].sum():,} of the "
        f"{len(rows):,} in its own ratios. These ratios take both ends of what it measures, so "
        "compare them within these samples only."
    )


def _describe_sparse_ratios(omic: OmicEncoding, axes: list[str], sums: np.ndarray) -> list[str]:
    sample_count = np.isfinite(sums[0, 0]).sum()
    finite_counts = np.isfinite(convert_sums_to_ratios(sums)).sum(axis=1)
    return [
        f"Only {count:,} of {format_count(sample_count, 'sample')} have a {axis} log-ratio of "
        f"{omic.name!r}: the others have a zero sum. Raise n_features."
        for axis, count in zip(axes, finite_counts, strict=True)
        if count < SPARSE_FINITE_SHARE * sample_count
    ]
