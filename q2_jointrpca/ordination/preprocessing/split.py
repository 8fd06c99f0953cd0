"""Splitting tables into training and test samples, and validating the training samples."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from ..._utils.formatting import format_count
from ..._utils.limits import POSTERIOR_NUMBERS
from ..._utils.parallel import ParallelMap
from ...design.study_design import StudyDesign, flag_test_samples
from ...solvers.linalg import get_packed_size
from ...tables.alignment import collect_sample_ids, validate_sample_overlap
from ...tables.filters import Filters, filter_for_transform, filter_samples
from ...tables.table import OmicTable
from ...tables.transforms import validate_transform_input
from ..settings import Settings
from .encoded import EncodedTables, TrainingSet
from .encoding import Encoding

TableSplit = tuple[list[OmicTable], list[OmicTable]]  # the training tables, and the test tables


@dataclass(frozen=True, kw_only=True)
class EncodingRules:
    """The preprocessing that differs between solvers."""

    split_tables: Callable[[Sequence[OmicTable], set[str], Filters], TableSplit]
    center_features: bool
    min_feature_entries: int  # a feature with fewer entries is not fitted


def split_and_encode(
    tables: Sequence[OmicTable],
    settings: Settings,
    design: StudyDesign,
    parallel_map: ParallelMap = map,
) -> tuple[EncodedTables, EncodedTables | None]:
    """Return the training samples, and the test samples if there are any.

    With solver='optspace', the test samples include those that lack an omic.
    """
    rules = ENCODING_RULES[settings.solver]
    if settings.solver == "optspace":
        _validate_optspace(tables, settings)
    for table in tables:
        validate_transform_input(table, table.transform)
    validate_sample_overlap(tables)
    test_ids = set(design.sample_ids[flag_test_samples(design)])
    train_tables, test_tables = rules.split_tables(tables, test_ids, settings.filters)
    validate_sample_overlap(train_tables)
    metadata = design.to_model_frame()
    train_design = design.take(design.sample_ids.isin(collect_sample_ids(train_tables)))
    encoding = Encoding.from_tables(train_tables, settings, train_design, rules.center_features)
    train_by_name = {table.name: table for table in train_tables}
    train = EncodedTables.encode(encoding, train_by_name, metadata, parallel_map)
    rows = train.select_prevalent_rows(rules.min_feature_entries)
    _validate_shared_features(encoding, rows)
    train = _drop_empty_samples(train, rows, train_tables)
    test_by_name = {table.name: table for table in test_tables if len(table.sample_ids)}
    if not test_by_name:
        return train, None
    test = EncodedTables.encode(train.encoding, test_by_name, metadata, parallel_map)
    test = _drop_empty_samples(test, rows, list(test_by_name.values()))
    # This encoding lists the dropped samples of both sets.
    return replace(train, encoding=test.encoding), test if len(test.sample_ids) else None


def count_free_dimensions(encoded: EncodedTables) -> tuple[int, int]:
    """Return the dimensions that the axes can span, among the samples and among the features."""
    unit_count = len(encoded.sample_ids)
    design_count = len(encoded.design_matrix)
    if encoded.groups is not None:
        unit_count = int(encoded.groups.max()) + 1
        design_count = 1
    elif encoded.settings.ordinate == "within-subjects" and encoded.subjects is not None:
        unit_count -= int(encoded.subjects.max())
    # A composition has one dimension fewer than features, since only their ratios are identified.
    composition_count = sum(omic.is_compositional for omic in encoded.encoding.omics)
    feature_count = sum(len(omic.feature_ids) for omic in encoded.encoding.omics)
    return unit_count - design_count, feature_count - composition_count


def get_max_rank(encoded: EncodedTables) -> int:
    """Return the highest rank that leaves residuals from which to estimate the noise."""
    return min(count_free_dimensions(encoded)) - 1


def validate_rank(encoded: EncodedTables, rank: int, parameter: str = "n_components") -> None:
    """Raise ValueError if `rank`, the value of `parameter`, is too high for the data or memory."""
    omics = encoded.encoding.omics
    max_rank = get_max_rank(encoded)
    if rank > max_rank:
        sizes = ", ".join(
            f"{o.name!r} has {format_count(len(o.feature_ids), 'feature')}" for o in omics
        )
        column_count = len(encoded.design_matrix) - 1
        raise ValueError(
            f"{parameter}={rank} is too high: the data allow at most {max(max_rank, 0)}. There are "
            f"{format_count(len(encoded.sample_ids), 'training sample')}"
            + (f" and {format_count(column_count, 'covariate column')}" if column_count else "")
            + f"; table {sizes}. Lower {parameter}, or relax the filters."
        )
    row_count = sum(
        len(omics[k].feature_ids) + 8 * len(encoded.sample_ids)
        for k in encoded.encoding.matrix_omics
    )
    POSTERIOR_NUMBERS.check(
        row_count * get_packed_size(rank + len(encoded.design_matrix) + 1),
        "The model",
        f"Lower {parameter}, use fewer covariates, or filter rare features.",
    )


def validate_variance(training: TrainingSet) -> None:
    """Raise ValueError if every feature of an omic is constant, up to rounding error."""
    for omic, matrix in zip(training.encoded.encoding.omics, training.matrices, strict=False):
        observed = matrix.observed
        squares = observed.totals[2].sum()
        mean_squares = observed.feature_sums**2 @ (1 / np.maximum(observed.feature_counts, 1))
        if squares - mean_squares <= 1e-12 * squares + 1e-20:
            raise ValueError(
                f"The features of table {omic.name!r} do not vary between samples after the "
                f"{omic.recipe.transform} transform. Omit the table; for a table of presence and "
                "absence, use the transform 'none'."
            )


def _validate_optspace(tables: Sequence[OmicTable], settings: Settings) -> None:
    """Raise ValueError for any setting that the published procedure would have to ignore."""
    if extensions := settings.extensions:
        raise ValueError(f"solver='optspace' has no {' or '.join(extensions)}. Use solver='als'.")
    for table in tables:
        if table.weight != 1:
            raise ValueError(
                f"solver='optspace' has no weights, but table {table.name!r} has "
                f"weight={table.weight:g}. Use solver='als'."
            )


def _validate_shared_features(encoding: Encoding, rows: tuple[np.ndarray, ...]) -> None:
    is_within = encoding.settings.ordinate == "within-subjects"
    samples = "samples of one subject" if is_within else "training samples"
    for omic, omic_rows in zip(encoding.omics, rows, strict=True):
        if len(omic_rows) < (2 if omic.is_compositional else 1):
            raise ValueError(
                f"Table {omic.name!r} has {'one' if len(omic_rows) else 'no'} feature that two "
                f"{samples} share, so it cannot compare them. Check its IDs, or omit the table."
            )


def _drop_empty_samples(
    encoded: EncodedTables, rows: tuple[np.ndarray, ...], tables: list[OmicTable]
) -> EncodedTables:
    """Drop the samples without an entry in `rows`, and record them in the encoding."""
    if (keep_mask := encoded.has_entries(rows)).all():
        return encoded
    encoding = encoded.encoding
    keep_ids = encoded.sample_ids[keep_mask]
    is_within = encoding.settings.ordinate == "within-subjects"
    reason = f"shares no feature with {'its subject' if is_within else 'the training samples'}"
    dropped = {
        t.name: replace(t, dropped=())
        .filter_ids("sample", t.sample_ids.isin(keep_ids), reason)
        .dropped
        for t in tables
    }
    omics = tuple(replace(o, dropped=o.dropped + dropped.get(o.name, ())) for o in encoding.omics)
    return replace(encoded, encoding=replace(encoding, omics=omics)).take(np.flatnonzero(keep_mask))


def _split_then_filter(
    tables: Sequence[OmicTable], test_ids: set[str], filters: Filters
) -> TableSplit:
    """Filter the features on the training samples alone, so that `test_ids` influence nothing."""
    if not test_ids:
        return [_filter_table(table, filters) for table in tables], []
    train_tables = []
    test_tables = []
    for table in tables:
        is_test = _flag_samples(table, test_ids)
        if is_test.all():
            raise ValueError(
                f"train_test_column marks every sample of table {table.name!r} as a test sample. "
                "Omit the table."
            )
        test = filter_samples(
            replace(table, dropped=()).filter_ids("sample", is_test),
            filters.min_sample_count if table.kind.has_abundances else 0,
            zeros_are_values=not table.kind.has_abundances,
        )
        train = _filter_table(table.filter_ids("sample", ~is_test), filters)
        train_tables.append(replace(train, dropped=train.dropped + test.dropped))
        test_tables.append(test)
    return train_tables, test_tables


def _filter_then_split(
    tables: Sequence[OmicTable], test_ids: set[str], filters: Filters
) -> TableSplit:
    """Follow gemelli: filter, keep the samples of every table, filter again, and then split."""
    tables = [_filter_table(table, filters) for table in tables]
    shared_ids = _intersect_samples(tables)
    shared = [
        _filter_table(t.filter_ids("sample", _flag_samples(t, shared_ids)), filters) for t in tables
    ]
    train_ids = _intersect_samples(shared) - test_ids
    test_tables = []
    for table, refiltered in zip(tables, shared, strict=True):
        dropped_ids = {i for d in refiltered.dropped if d.axis == "sample" for i in d.ids}
        test_tables.append(
            table.filter_ids("sample", ~_flag_samples(table, train_ids | dropped_ids))
        )
    return [
        table.filter_ids("sample", _flag_samples(table, train_ids)) for table in shared
    ], test_tables


def _flag_samples(table: OmicTable, sample_ids: set[str]) -> np.ndarray:
    return np.array([sample in sample_ids for sample in table.sample_ids.tolist()], dtype=bool)


def _filter_table(table: OmicTable, filters: Filters) -> OmicTable:
    """Apply `filters` to amounts. Signed values have no counts, and lose only what is empty."""
    return filter_for_transform(table, filters if table.kind.has_abundances else Filters())


def _intersect_samples(tables: Sequence[OmicTable]) -> set[str]:
    shared_ids = set.intersection(*(set(table.sample_ids.tolist()) for table in tables))
    if not shared_ids:
        raise ValueError(
            "solver='optspace' trains on the samples that every table has, and there are none. "
            "Use solver='als', which keeps samples that lack an omic."
        )
    return shared_ids


ENCODING_RULES = {
    # A feature with one entry has no variance, and so no information about the axes.
    "als": EncodingRules(
        split_tables=_split_then_filter, center_features=True, min_feature_entries=2
    ),
    "optspace": EncodingRules(
        split_tables=_filter_then_split, center_features=False, min_feature_entries=0
    ),
}
