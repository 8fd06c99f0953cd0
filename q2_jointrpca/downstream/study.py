"""Tables and their design, restricted to the samples that have the tested column."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._utils.formatting import format_truncated_list
from .._utils.model_warnings import emit_warnings, format_warnings
from ..design.study_design import DesignOptions, StudyDesign, exclude_incomplete_samples
from ..design.summary import DesignSummary, summarize_design
from ..design.terms import encode_covariates
from ..stats.permutation_tests import DesignArrays
from ..tables.collection import Tables, prepare_analysis_tables
from ..tables.design import collect_exclusions, exclude_samples, parse_table_design
from ..tables.filters import filter_samples
from ..tables.input_validation import validate_inputs
from ..tables.replaced_zeros import build_table_warnings
from ..tables.table import OmicTable
from ..tables.transforms import validate_transform_input


@dataclass(frozen=True, eq=False, kw_only=True)
class Study:
    tables: list[OmicTable]  # each has a subset of the design's samples, in its order
    design: StudyDesign

    @property
    def values(self) -> pd.Series:
        """The target column: floats for a quantity and text for groups."""
        return self.design.target.values

    @property
    def is_numeric(self) -> bool:
        return self.design.target.is_quantity

    @property
    def unit_column(self) -> str | None:
        return self.design.choose_unit_column(self.design.target.name)

    @property
    def unit_codes(self) -> np.ndarray:
        """A code per sample for its group in `unit_column`, or else for itself."""
        return self.design.factorize_groups(self.unit_column, self.design.sample_ids)

    @property
    def covariates(self) -> list[str]:
        """The design's covariates, except those that are its subjects or units."""
        units = (self.design.subject_column, self.unit_column)
        return [name for name in self.design.covariates if name not in units]

    def to_arrays(self, covariates: list[str]) -> DesignArrays:
        arrays = DesignArrays.from_design(self.design, self.unit_column)
        return replace(arrays, covariates=encode_covariates(self.design, covariates))

    def summarize(self) -> DesignSummary:
        dropped = (entry for table in self.tables for entry in table.dropped)
        exclusions = collect_exclusions(dropped, self.design.sample_ids)
        return summarize_design(self.design, earlier_exclusions=exclusions)

    def restrict(self, design: StudyDesign) -> "Study":
        """Return the study on the samples of `design`, which are a subset of its samples."""
        tables = (exclude_samples(table, design.excluded) for table in self.tables)
        return Study(tables=[_order_samples(t, design.sample_ids) for t in tables], design=design)


def parse_study(tables: Tables, metadata: pd.DataFrame, options: DesignOptions) -> Study:
    """Validate `tables` and parse `metadata`. Samples with missing values are still included."""
    if options.target_column in (
        *options.covariates,
        options.subject_column,
        options.interaction_column,
    ):
        raise ValueError(
            f"{options.target_parameter}={options.target_column!r} cannot also be adjusted for. "
            "Remove it from covariates, subject_column and interaction_column."
        )
    omics = prepare_analysis_tables(tables).tables
    validate_inputs(omics)
    for table in omics:
        validate_transform_input(table, table.transform)
        emit_warnings(format_warnings(build_table_warnings(table)))
    filtered = [filter_samples(t, 0, zeros_are_values=not t.kind.has_abundances) for t in omics]
    design = parse_table_design(filtered, metadata, options)
    return Study(tables=filtered, design=design).restrict(design)


def select_complete_samples(study: Study) -> Study:
    """Keep the samples that have every modelled column, and detect their subjects."""
    design = exclude_incomplete_samples(study.design, study.design.options.modelled_columns)
    target = design.target
    if target.labels.nunique() < 2:
        raise ValueError(
            f"Column {target.name!r} does not vary among the samples of the tables: it has "
            f"{format_truncated_list(target.labels.unique())}."
        )
    return study.restrict(design.detect_subjects())


def _order_samples(table: OmicTable, sample_ids: pd.Index) -> OmicTable:
    ordered_ids = sample_ids[sample_ids.isin(table.sample_ids)]
    if np.array_equal(ordered_ids, table.sample_ids):
        return table
    values = table.values[:, table.sample_ids.get_indexer(ordered_ids)]
    values.sort_indices()
    return replace(table, values=values, sample_ids=ordered_ids)
