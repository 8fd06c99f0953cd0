"""The transformers between formats and Python objects."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import biom
import networkx as nx
import pandas as pd
from q2_types.feature_table import BIOMV210Format
from qiime2 import Metadata
from qiime2.plugin import Plugin, ValidationError
from skbio import OrdinationResults

from ..io.binary_formats import read_hdf5
from ..io.reading import read_tables
from ..io.writing import write_tables
from ..storage.directory import Stored
from ..tables.collection import MultiOmicTables, coerce_single_table, coerce_tables
from ..tables.replaced_zeros import prepare_for_export
from . import formats
from .outputs import convert_to_metadata, write_metadata
from .workarounds import read_semantic_type

TABLES_FORMAT = formats.MultiOmicTablesDirectoryFormat
# For each stored format, the additional view types and their conversions from its record.
VIEWS: dict[Any, dict[type, Callable]] = {
    TABLES_FORMAT: {
        dict: MultiOmicTables.to_frames,
        pd.DataFrame: lambda tables: prepare_for_export(
            coerce_single_table(tables, "A DataFrame")
        ).to_frame(),
        biom.Table: lambda tables: prepare_for_export(
            coerce_single_table(tables, "A BIOM table")
        ).to_biom(),
    },
    formats.JointRPCAModelDirectoryFormat: {
        OrdinationResults: lambda model: model.biplot(),
        pd.DataFrame: lambda model: model.scores,
        Metadata: lambda model: convert_to_metadata(model.scores),
    },
    formats.JointRPCACrossValidationDirectoryFormat: {
        pd.DataFrame: lambda errors: errors.to_frame(),
        Metadata: lambda errors: convert_to_metadata(errors.to_frame()),
    },
    formats.MultiOmicNetworkDirectoryFormat: {
        pd.DataFrame: lambda network: network.edges,
        nx.Graph: lambda network: network.to_networkx(),
    },
    formats.OutcomePredictionDirectoryFormat: {
        pd.DataFrame: lambda prediction: prediction.predictions,
        Metadata: lambda prediction: convert_to_metadata(prediction.predictions),
    },
    formats.VSPModelDirectoryFormat: {
        pd.DataFrame: lambda model: model.sample_factors,
        Metadata: lambda model: convert_to_metadata(model.sample_factors),
    },
}


def register(plugin: Plugin) -> None:
    def register_chain(source: type, target: type, *steps: Callable) -> None:
        def apply_steps(value: Any) -> Any:
            for step in steps:
                value = step(value)
            return value

        apply_steps.__annotations__ = {"value": source, "return": target}
        plugin.register_transformer(apply_steps)

    for stored_format in formats.STORED_FORMATS:
        record = stored_format.record
        register_chain(record, stored_format, partial(_save_record, stored_format))
        register_chain(stored_format, record, _get_path, record.load)
        for view, convert in VIEWS.get(stored_format, {}).items():
            register_chain(stored_format, view, _get_path, record.load, convert)
    plugin.register_transformer(write_metadata)
    save_tables = partial(_save_record, TABLES_FORMAT)
    register_chain(dict, TABLES_FORMAT, coerce_tables, save_tables)
    register_chain(BIOMV210Format, MultiOmicTables, _get_path, _read_feature_table)
    for source in (*formats.FILE_FORMATS, *formats.DIRECTORY_FORMATS):
        register_chain(source, TABLES_FORMAT, _import_tables, save_tables)
    for target in formats.DIRECTORY_FORMATS:
        export = partial(_export_tables, target)
        register_chain(TABLES_FORMAT, target, _get_path, MultiOmicTables.load, export)


def _get_path(source: Any) -> Path:
    # QIIME 2's Path subclass owns its files, and deletes them with any path derived from it.
    return Path(str(source))


def _read_feature_table(path: Path) -> MultiOmicTables:
    table = read_hdf5(path)
    if read_semantic_type(path).startswith("FeatureTable[Unconstrained"):  # signed, such as logs
        table = replace(table, transform="none")
    return MultiOmicTables(tables=(table,))


def _save_record(stored_format: Any, record: Stored) -> Any:
    directory = stored_format()
    record.save(_get_path(directory))
    return directory


def _export_tables(directory_format: Any, tables: MultiOmicTables) -> Any:
    directory = directory_format()
    write_tables(tables, _get_path(directory), formats.DIRECTORY_FORMATS[directory_format])
    return directory


def _import_tables(source: Any) -> MultiOmicTables:
    try:
        tables = read_tables(_get_path(source), orientation=getattr(source, "orientation", None))
    except ValueError as error:  # the command line shows a ValidationError without a traceback
        raise ValidationError(str(error)) from error
    # Users cannot see inside an artifact, so this is their check of how the files were parsed.
    for name, table in tables.items():
        print(f"Table {name!r} has {table.summary}.")
    return tables
