"""The design of a study: its samples, typed columns, subjects, cohorts and confounders."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from .._utils.formatting import format_count, format_truncated_list
from .._utils.validation import normalize_names, validate_boolean
from .columns import Column, ExpectedType, parse_column
from .dependence import (
    MIN_NAMED_UNIT_COUNT,
    MIN_UNIT_COUNT,
    DependenceSearch,
    factorize_units,
    find_named_subject_column,
    get_unit_labels,
    is_unit_candidate,
)
from .groups import is_constant_within
from .metadata import (
    align_metadata,
    index_by_id,
    is_batch_name,
    is_time_name,
    validate_column_exists,
)
from .selection import evaluate_where

SubjectSource = Literal["parameter", "name", "data"]
COHORT_COLUMN = "stacked cohort"
# Reasons for excluding a sample.
NOT_IN_METADATA = "not in the metadata"
MISSING_VALUE = "no value of"
RARE_CLASS = "in the class"
# A column that groups fewer of the tested samples than this is not called a confounder.
MIN_CONFOUNDER_COVERAGE = 0.9


@dataclass(frozen=True, kw_only=True)
class DesignOptions:
    """The parameters that give metadata columns their roles."""

    target_column: str | None = None  # the tested or predicted column
    target_parameter: str = "column"  # the name of its parameter, for error messages
    interaction_column: str | None = None
    covariates: Collection[str] = ()
    numeric_columns: Collection[str] = ()
    subject_column: str | None = None
    find_subjects: bool = True
    time_column: str | None = None
    train_test_column: str | None = None
    where: str | None = None
    reference: str | None = None  # the reference level of the target
    order: Sequence[str] = ()  # the stages of the target

    def __post_init__(self) -> None:
        validate_boolean("find_subjects", self.find_subjects)
        for name in ("covariates", "numeric_columns", "order"):
            object.__setattr__(self, name, normalize_names(getattr(self, name)))

    def list_named_columns(self) -> list[tuple[str, str]]:
        """Return each column that the options name, with the parameter that names it."""
        pairs = [
            (self.target_column, self.target_parameter),
            (self.interaction_column, "interaction_column"),
            *((name, "covariates") for name in self.covariates),
            (self.time_column, "time_column"),
            (self.subject_column, "subject_column"),
            (self.train_test_column, "train_test_column"),
            *((name, "numeric_columns") for name in self.numeric_columns),
        ]
        return [(name, parameter) for name, parameter in pairs if name is not None]

    @property
    def modelled_columns(self) -> list[str]:
        """The columns in which every sample needs a value."""
        names = (self.target_column, self.interaction_column, *self.covariates, self.time_column)
        return [name for name in dict.fromkeys(names) if name is not None]


@dataclass(frozen=True, eq=False, kw_only=True)
class StudyDesign:
    """The parsed metadata of the samples in an analysis."""

    options: DesignOptions
    sample_ids: pd.Index
    columns: dict[str, Column]
    profiles: Callable[[pd.Index], np.ndarray]  # returns samples x dimensions for the given IDs
    subject_column: str | None = None
    subject_source: SubjectSource | None = None
    cohort_column: str | None = None  # set if the samples come from several stacked cohorts
    excluded: dict[str, pd.Index] = field(default_factory=dict)  # sample IDs by reason

    def take(self, keep_mask: np.ndarray, reason: str | None = None) -> "StudyDesign":
        """Keep the samples of `keep_mask`. With `reason`, record the others as excluded."""
        if keep_mask.all():
            return self
        rows = np.flatnonzero(keep_mask)
        excluded = self.excluded | ({reason: self.sample_ids[~keep_mask]} if reason else {})
        return replace(
            self,
            sample_ids=self.sample_ids[rows],
            columns={name: column.take(rows) for name, column in self.columns.items()},
            excluded=excluded,
        )

    def to_frame(self, names: Collection[str] | None = None) -> pd.DataFrame:
        """Return the values of the columns `names`, with labels for an invalid column."""
        columns = (self.columns[name] for name in (self.columns if names is None else names))
        values = {c.name: c.labels if c.type == "invalid" else c.values for c in columns}
        return pd.DataFrame(values, self.sample_ids)

    def to_model_frame(self) -> pd.DataFrame:
        """Return the columns that a fitted model keeps: modelled ones, cohorts and subjects."""
        frame = self.to_frame([*self.options.modelled_columns, *filter(None, [self.cohort_column])])
        if self.subject_column is not None:
            frame[self.subject_column] = self.subject_labels
        return frame

    @property
    def target(self) -> Column:
        return self.columns[str(self.options.target_column)]

    @property
    def test_mask(self) -> np.ndarray:
        """The samples that `train_test_column` marks as 'test', without validating the others."""
        if self.options.train_test_column is None:
            return np.zeros(len(self.sample_ids), dtype=bool)
        labels = self.columns[self.options.train_test_column].labels
        return (labels.fillna("").str.casefold() == "test").to_numpy()

    def get_unit_codes(self, unit_column: str | None) -> np.ndarray | None:
        return None if unit_column is None else factorize_units(self.columns[unit_column])

    def factorize_groups(self, name: str | None, sample_ids: pd.Index) -> np.ndarray:
        """Return a code for each of `sample_ids`: its group in `name`, or else itself."""
        if name is None:
            return np.arange(len(sample_ids))
        return factorize_units(self.columns[name].take(self.sample_ids.get_indexer(sample_ids)))

    @cached_property
    def subject_codes(self) -> np.ndarray | None:
        return self.get_unit_codes(self.subject_column)

    @property
    def subject_labels(self) -> pd.Series | None:
        """Each sample's subject. A sample with a blank subject gets a label of its own."""
        if self.subject_column is None:
            return None
        labels = get_unit_labels(self.columns[self.subject_column])
        return labels.where(labels.notna(), "sample " + self.sample_ids.to_series())

    @property
    def resampling_column(self) -> str | None:
        """The subject column, unless it was detected and has too few subjects to resample."""
        if self.subject_codes is None or self.subject_source == "parameter":
            return self.subject_column
        return self.subject_column if self.subject_codes.max() + 1 >= MIN_NAMED_UNIT_COUNT else None

    @cached_property
    def order_column(self) -> str | None:
        """The column that orders a subject's samples: `time_column`, or the finest time."""
        times = {
            name: column.numbers.nunique()
            for name, column in sorted(self.columns.items())
            if column.numbers is not None and (is_time_name(name) or column.type == "date")
        }
        return self.options.time_column or max(times, key=times.__getitem__, default=None)

    @property
    def covariates(self) -> list[str]:
        """The covariates, with the cohort unless one of them, or the target, is nested in it."""
        covariates = list(self.options.covariates)
        if self.cohort_column is None or self.columns[self.cohort_column].labels.nunique() < 2:
            return covariates
        target = self.options.target_column
        if target is not None and self.is_constant(target, self.cohort_column):
            return covariates
        # Subjects are units rather than fixed effects, so they do not stand in for the cohort.
        fixed_effects = (name for name in covariates if name != self.subject_column)
        if any(self._determines(name, self.cohort_column) for name in fixed_effects):
            return covariates
        return [*covariates, self.cohort_column]

    def choose_unit_column(self, tested_column: str) -> str | None:
        """Return the column whose groups are independent in a test of `tested_column`.

        That is the subject column, or a coarser grouping such as cages in which `tested_column`
        is constant.
        """
        # An interaction with a column that was assigned by cage also has the cages as its units.
        factors = [tested_column, *filter(None, [self.options.interaction_column])]
        clusters = [
            name
            for name in self._cluster_columns
            for factor in factors
            if self.is_constant(factor, name) and not self._determines(factor, name)
        ]
        subject_column = self.subject_column
        if subject_column and self.is_constant(tested_column, subject_column):
            clusters = [name for name in clusters if self.is_constant(name, subject_column)]
        if clusters:
            return min(clusters, key=self._count_levels)
        if subject_column and self.subject_source == "data":
            return None if self._determines(tested_column, subject_column) else subject_column
        return subject_column

    def find_confounders(self, tested_column: str) -> list[str]:
        """Return the groupings, too coarse to be the unit, in which `tested_column` is constant."""
        tested_codes = self._search.codes[tested_column]
        unit_codes = self.get_unit_codes(self.choose_unit_column(tested_column))
        confounders = []
        for name, column in self.columns.items():
            if name == tested_column or column.type != "categorical":
                continue
            codes = self._search.codes[name]
            is_known = (codes >= 0) & (tested_codes >= 0)
            if is_known.sum() < MIN_CONFOUNDER_COVERAGE * (tested_codes >= 0).sum():
                continue
            first_rows = np.unique(codes[is_known], return_index=True)[1]
            if not 1 < len(first_rows) < min(MIN_UNIT_COUNT, int(is_known.sum()) // 2 + 1):
                continue
            if not is_constant_within(tested_codes, codes):
                continue
            if unit_codes is not None and is_constant_within(unit_codes, codes):
                continue
            # Without replicates, a column with another name is a recoding or a subtype.
            group_counts = np.unique(tested_codes[is_known][first_rows], return_counts=True)[1]
            if group_counts.min() > 1 or is_batch_name(name) or name == self.cohort_column:
                confounders.append(name)
        return confounders

    def detect_subjects(self, searched_columns: Collection[str] = ()) -> "StudyDesign":
        """Find the subject column by name, or else from the data, skipping `searched_columns`."""
        options = self.options
        if options.subject_column is not None:
            return replace(self, subject_column=options.subject_column, subject_source="parameter")
        if not options.find_subjects:
            return self
        if (name := find_named_subject_column(self._list_unreserved_columns())) is not None:
            return replace(self, subject_column=name, subject_source="name")
        candidates = {
            name
            for name, column in self._list_eligible_columns().items()
            if name not in searched_columns and is_unit_candidate(column)
        }
        covariates = candidates & set(options.covariates)
        # A batch among the covariates is adjusted for, which leaves no dependence within it.
        for names in (candidates - covariates, {n for n in covariates if not is_batch_name(n)}):
            if (name := self._search.find_unit_column(names)) is not None:
                columns = self.columns | {name: replace(self.columns[name], type="categorical")}
                return replace(self, columns=columns, subject_column=name, subject_source="data")
        return self

    def _list_unreserved_columns(self) -> dict[str, Column]:
        """Return the columns that have no role which excludes being the unit."""
        options = self.options
        reserved = {
            *(options.target_column, options.interaction_column, options.time_column),
            *(options.train_test_column, self.cohort_column, *options.numeric_columns),
        }
        return {name: column for name, column in self.columns.items() if name not in reserved}

    def _list_eligible_columns(self) -> dict[str, Column]:
        """Return the unreserved columns that are not a recoding or a coarsening of the target."""
        target = self.options.target_column
        return {
            name: column
            for name, column in self._list_unreserved_columns().items()
            if target is None or not self._determines(target, name)
        }

    @cached_property
    def _cluster_columns(self) -> list[str]:
        """The further groupings that are named like batches, or show dependence.

        They hold whole subjects. Only subjects that were detected from the data may be crossed,
        as surfaces are by houses.
        """
        if not self.options.find_subjects:
            return []
        samples = np.arange(len(self.sample_ids))
        subjects = samples if self.subject_codes is None else self.subject_codes
        clusters = []
        for name, column in self._list_eligible_columns().items():
            is_nested = is_constant_within(self._search.codes[name], subjects)
            units = subjects if is_nested else samples
            if not is_nested and (
                self.subject_source != "data" or self.is_constant(str(self.subject_column), name)
            ):
                continue
            if (
                MIN_UNIT_COUNT <= self._count_levels(name) <= units.max()
                and is_unit_candidate(column)
                and (
                    is_batch_name(name)
                    or (self.subject_column and self._search.measure_dependence(name, units))
                )
            ):
                clusters.append(name)
        return clusters

    @cached_property
    def _search(self) -> DependenceSearch:
        return DependenceSearch(
            columns=self.columns, compute_profiles=lambda: self.profiles(self.sample_ids)
        )

    def _count_levels(self, name: str) -> int:
        return int(self._search.codes[name].max(initial=-1)) + 1

    def is_constant(self, name: str, grouping: str) -> bool:
        """Return whether the column `name` is constant within each group of `grouping`."""
        return is_constant_within(self._search.codes[name], self._search.codes[grouping])

    def _determines(self, name: str, other: str) -> bool:
        """Return whether each group of `name` lies within one group of `other`."""
        is_grouping = name == other or not self.columns[name].is_quantity
        return is_grouping and self.is_constant(other, name)


def parse_design(
    metadata: pd.DataFrame | None,
    sample_ids: pd.Index,
    options: DesignOptions,
    profiles: Callable[[pd.Index], np.ndarray],
    cohorts: pd.Series | None = None,
    expected_types: Mapping[str, ExpectedType] | None = None,
) -> StudyDesign:
    """Parse every column of `metadata` for `sample_ids`, without excluding any sample.

    `cohorts` has each sample's cohort if the tables were stacked.
    """
    for name, parameter in options.list_named_columns():
        validate_column_exists(metadata, name, parameter)
    types: dict[str, ExpectedType] = dict.fromkeys(options.numeric_columns, "quantity")
    if options.time_column is not None:
        types[options.time_column] = "quantity"
    if options.subject_column is not None:
        types[options.subject_column] = "categorical"
    if options.target_column is not None and options.order:
        types[options.target_column] = "categorical"
    types |= expected_types or {}
    rows = {} if metadata is None else align_metadata(metadata, sample_ids)
    columns = {str(name): parse_column(cells, types.get(name)) for name, cells in rows.items()}
    design = StudyDesign(options=options, sample_ids=sample_ids, columns=columns, profiles=profiles)
    for name in (*options.modelled_columns, *options.numeric_columns):
        if (error := columns[name].error) is not None:
            raise ValueError(error)
    return design if cohorts is None else _add_cohorts(design, cohorts.reindex(sample_ids))


def select_samples(
    metadata: pd.DataFrame | None, sample_ids: pd.Index, where: str | None
) -> tuple[pd.Index, dict[str, pd.Index]]:
    """Return the samples that `metadata` lists and `where` selects, and the others by reason."""
    if metadata is None:
        if where:
            raise ValueError(f"where={where!r} needs metadata: give sample_metadata too.")
        return sample_ids, {}
    metadata = index_by_id(metadata, sample_ids)
    rows = align_metadata(metadata, sample_ids)
    is_listed = sample_ids.isin(metadata.index)
    excluded = {NOT_IN_METADATA: sample_ids[~is_listed]}
    sample_ids = sample_ids[is_listed]
    if where:
        columns = {str(name): parse_column(cells) for name, cells in rows[is_listed].items()}
        is_selected = evaluate_where(columns, sample_ids.rename(metadata.index.name), where)
        excluded[f"not where {where}"] = sample_ids[~is_selected]
        sample_ids = sample_ids[is_selected]
    return sample_ids, {reason: ids for reason, ids in excluded.items() if len(ids)}


def exclude_incomplete_samples(design: StudyDesign, names: Collection[str]) -> StudyDesign:
    """Exclude the samples that lack a value in any of the columns `names`."""
    for name in names:
        is_missing = design.columns[name].is_missing
        if is_missing.all():
            raise ValueError(
                f"Column {name!r} has no value for any of the "
                f"{format_count(len(is_missing), 'sample')} that remain, such as "
                f"{format_truncated_list(design.sample_ids)}."
            )
        design = design.take(~is_missing, f"{MISSING_VALUE} {name!r}")
    return design


def flag_test_samples(design: StudyDesign) -> np.ndarray:
    """Validate that `train_test_column` gives every sample a role, and return `test_mask`."""
    name = design.options.train_test_column
    if name is None:
        return design.test_mask
    labels = design.columns[name].labels.fillna("")
    if len(invalid := labels[~labels.str.casefold().isin(["train", "test"])]):
        values = format_truncated_list(sorted(set(invalid) - {""})) or "a blank"
        raise ValueError(
            f"Column {name!r} must hold 'train' or 'test', but has {values} for "
            f"{format_count(len(invalid), 'sample')}: {format_truncated_list(invalid.index)}."
        )
    if design.test_mask.all():
        raise ValueError(f"Column {name!r} marks no sample of the tables as 'train'.")
    return design.test_mask


def _add_cohorts(design: StudyDesign, cohorts: pd.Series) -> StudyDesign:
    if cohorts.nunique() < 2:
        return design
    name = COHORT_COLUMN
    column = Column(name=name, type="categorical", labels=cohorts.fillna("other").rename(name))
    return replace(design, columns=design.columns | {name: column}, cohort_column=name)
