"""The actions that derive tables from other tables."""

from typing import Any

import biom
from q2_types.feature_table import FeatureTable, Frequency
from qiime2.plugin import Plugin

from ...tables import prepare, stacking
from ...tables.collection import MultiOmicTables, coerce_tables
from .. import types
from ..outputs import convert_arguments
from ..parameter_types import Spec
from ..registration import register_action
from ..signatures import inherit_parameters


@inherit_parameters(prepare.prepare_tables, move_after={"feature_metadata": "weight"})
def prepare_tables(tables: MultiOmicTables, **arguments: Any) -> MultiOmicTables:
    """Give a table its own name, transform, filters, weight and annotations.

    Grouping and then the filters are applied now. The rest travels with the table and is remembered
    by any model that is fitted to it. A setting that is not given stays as it is.
    """
    return prepare.prepare_tables(tables, **convert_arguments(arguments))


def stack_tables(tables: MultiOmicTables) -> MultiOmicTables:
    """Put the samples of several cohorts into one table per omic.

    A feature that a cohort's table does not list is missing there, and not zero. The result
    records each sample's cohort, and fits, tests and predictions adjust for it.
    """
    return stacking.stack_tables(tables)


def extract_table(
    tables: MultiOmicTables, name: str | None = None, blanks_as_zeros: bool = False
) -> biom.Table:
    """Take one omic out as a feature table.

    For q2-feature-table, Qurro and other plugins. The values are those before any transform.
    """
    return coerce_tables(tables).to_biom(name, blanks_as_zeros=blanks_as_zeros)


def apply_transforms(tables: MultiOmicTables) -> MultiOmicTables:
    """Give each table's values after its transform, such as the rclr.

    Under 'rclr' and 'log', a zero has no value and is missing. To get TSV, export the result as
    MultiOmicFilesDirectoryFormat.
    """
    return prepare.apply_transforms(tables)


def register(plugin: Plugin) -> None:
    specs = {
        "prepared_tables": Spec(types.MultiOmicTables, "The tables, with their settings."),
        "stacked_tables": Spec(types.MultiOmicTables, "The tables of all cohorts."),
        "table": Spec(FeatureTable[Frequency], "The omic's values."),
        "transformed_tables": Spec(types.MultiOmicTables, "The transformed values."),
    }
    descriptions = {
        "sample_metadata": "Keep only the samples that it lists, and that satisfy where."
    }
    register_action(
        plugin, prepare_tables, ["prepared_tables"], specs=specs, descriptions=descriptions
    )
    descriptions = {
        "tables": "The tables of each cohort, as name:file or without names. Two are of one omic "
        "if they have its name, or else its features."
    }
    register_action(
        plugin, stack_tables, ["stacked_tables"], specs=specs, descriptions=descriptions
    )
    descriptions = {"name": "The omic; needed if there are several."}
    register_action(plugin, extract_table, ["table"], specs=specs, descriptions=descriptions)
    register_action(plugin, apply_transforms, ["transformed_tables"], specs=specs)
