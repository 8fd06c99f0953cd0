"""The actions that fit a Joint-RPCA model or project samples onto it."""

from typing import Any

from q2_types.distance_matrix import LSMatFormat
from q2_types.metadata import ImmutableMetadata
from q2_types.ordination import OrdinationFormat
from qiime2 import Metadata
from qiime2.plugin import Plugin

from ...ordination import api
from ...ordination.cross_validation.result import JointRPCACrossValidation
from ...ordination.model import JointRPCAModel
from ...tables.alignment import collect_sample_ids
from ...tables.collection import MultiOmicTables, coerce_single_table, coerce_tables
from ...tables.ordination import validate_distance_matrix_size
from .. import types
from ..outputs import (
    MetadataTable,
    convert_arguments,
    convert_to_frame,
    write_biplot,
    write_distances,
)
from ..parameter_types import Spec
from ..registration import JOINT_CITATIONS, register_action
from ..signatures import inherit_parameters

# QIIME 2 reads a tuple of classes as the view types of several outputs.
JOINT_RPCA_VIEWS: Any = (OrdinationFormat, LSMatFormat, JointRPCACrossValidation, JointRPCAModel)
FIT_VIEWS: Any = (OrdinationFormat, JointRPCAModel)
TRANSFORM_VIEWS: Any = (OrdinationFormat, MetadataTable)
OUTPUTS = ("biplot", "distance_matrix", "cross_validation_error", "model")


@inherit_parameters(api.joint_rpca, move_after={"n_components": "threads"})
def joint_rpca(tables: MultiOmicTables, **arguments: Any) -> JOINT_RPCA_VIEWS:
    """Ordinate samples from any number of omic tables.

    Fits one set of sample scores to all tables, with loadings for every feature. Zeros are
    values below the detection limit by default, and samples that lack an omic are kept.
    """
    validate_distance_matrix_size(len(collect_sample_ids(coerce_tables(tables).tables)))
    model = api.joint_rpca(tables, **convert_arguments(arguments))
    distances = write_distances(model.scores, model.omics)
    return write_biplot(model.biplot()), distances, model.cross_validation, model


@inherit_parameters(api.rpca, move_after={"n_components": "threads"})
def rpca(table: MultiOmicTables, **arguments: Any) -> JOINT_RPCA_VIEWS:
    """Ordinate samples from one table.

    Robust Aitchison PCA: joint-rpca for a single table.
    """
    coerce_single_table(table, "rpca")
    return joint_rpca(table, **arguments)


@inherit_parameters(api.fit, move_after={"n_components": "threads"})
def fit(tables: MultiOmicTables, **arguments: Any) -> FIT_VIEWS:
    """Fit the model alone, for large studies.

    Gives the same model as joint-rpca, without the error curve, the comparison with permuted
    tables or the distance matrix, so nothing grows with the square of the number of samples.
    """
    model = api.fit(tables, **convert_arguments(arguments))
    return write_biplot(model.biplot()), model


def transform(
    model: JointRPCAModel,
    tables: MultiOmicTables,
    sample_metadata: Metadata | None = None,
    threads: int = 1,
) -> TRANSFORM_VIEWS:
    """Place new samples on a model's axes.

    Tables are matched to the model's omics by name, or else by their feature IDs, and get the
    model's transforms. Any omic or feature may be absent. New samples need metadata only if the
    model has covariates or a time_column, or ordinates between or within subjects.
    """
    projection = model.project(tables, convert_to_frame(sample_metadata), threads)
    return write_biplot(projection.biplot()), MetadataTable(projection.diagnostics)


def register(plugin: Plugin) -> None:
    register_action(plugin, joint_rpca, OUTPUTS, citations=JOINT_CITATIONS)
    register_action(plugin, rpca, OUTPUTS, citations=JOINT_CITATIONS)
    register_action(plugin, fit, ["biplot", "model"], citations=JOINT_CITATIONS)
    specs = {
        "projected_biplot": Spec(types.Biplot, "The model's samples and the new ones."),
        "diagnostics": Spec(
            ImmutableMetadata, "Each sample's standard errors, coverage and cautions."
        ),
    }
    register_action(plugin, transform, ["projected_biplot", "diagnostics"], specs=specs)
