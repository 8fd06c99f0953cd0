"""The visualizers of models, cross-validations and networks."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from qiime2 import Metadata
from qiime2.plugin import Collection, Plugin

from ...communities.model import VSPModel
from ...ordination.cross_validation.result import JointRPCACrossValidation
from ...ordination.model import JointRPCAModel
from ...ordination.network.graph import MultiOmicNetwork
from ...tables.collection import MultiOmicTables
from .. import types
from ..outputs import convert_arguments
from ..parameter_types import VSP_SPECS, Spec
from ..registration import VSP_CITATIONS, register_action
from ..signatures import inherit_parameters


def import_report() -> Any:
    """Import the report package on first use: it is slow, and every qiime command loads this file.

    For the same reason, visualizers cannot inherit the parameters of its functions.
    """
    return import_module("q2_jointrpca.report")


def summarize(
    output_dir: str,
    model: JointRPCAModel,
    sample_metadata: Metadata | None = None,
    feature_metadata: Metadata | None = None,
    subject_column: str | None = None,
    find_subjects: bool = True,
    name_column: str | None = None,
    numeric_columns: Sequence[str] | None = None,
) -> None:
    """Report on a Joint-RPCA model.

    The ordination, variance explained, tests against the metadata, top features, log-ratios, a
    health check and a methods paragraph.
    """
    import_report().summarize(**convert_arguments(locals()))


def plot_cv(output_dir: str, cross_validation_error: JointRPCACrossValidation) -> None:
    """Plot held-out error against rank and iteration.

    Several runs, given as name:file, are drawn in one chart.
    """
    collection: Any = cross_validation_error  # a dict: the annotation is its members' view type
    runs = {
        f"run {index + 1}" if name == str(index) else name: run
        for index, (name, run) in enumerate(collection.items())
    }
    import_report().plot_cv(runs, output_dir)


def plot_network(
    output_dir: str,
    network: MultiOmicNetwork,
    feature_metadata: Metadata | None = None,
    name_column: str | None = None,
) -> None:
    """Explore a feature network.

    A search for any feature's partners, and figures of the cross-omic edges and the modules.
    """
    import_report().plot_network(**convert_arguments(locals()))


@inherit_parameters(JointRPCAModel.replicate)
def replicate(
    output_dir: str, model: JointRPCAModel, tables: MultiOmicTables, **arguments: Any
) -> None:
    """Test whether a model's findings hold in another cohort.

    The effect of a metadata column on each axis and log-ratio, within each cohort; how much of the
    model the cohort covers; and how well its own loadings agree.
    """
    replication = model.replicate(tables, **convert_arguments(arguments))
    import_report().plot_replication(replication, output_dir)


def plot_mixing_matrix(
    output_dir: str,
    model: VSPModel,
    sample_metadata: Metadata | None = None,
    feature_metadata: Metadata | None = None,
    columns: Sequence[str] | None = None,
    find_subjects: bool = True,
) -> None:
    """Plot how the factors of features and of samples go together.

    A heatmap of B, with each factor named by its best label.
    """
    import_report().plot_mixing_matrix(**convert_arguments(locals()))


def summarize_vsp(
    output_dir: str,
    model: VSPModel,
    sample_metadata: Metadata | None = None,
    feature_metadata: Metadata | None = None,
    columns: Sequence[str] | None = None,
    find_subjects: bool = True,
) -> None:
    """Report on a Vintage Sparse PCA.

    Each community's composition, labels and hubs, the mixing matrix, and the scree, pair and
    IPR plots.
    """
    import_report().summarize_vsp(**convert_arguments(locals()))


def register(plugin: Plugin) -> None:
    register_action(plugin, summarize)
    runs = Spec(Collection[types.JointRPCACrossValidation], "Results of joint-rpca or select-rank.")
    register_action(plugin, plot_cv, specs={"cross_validation_error": runs})
    register_action(plugin, plot_network)
    descriptions = {"tables": "The other cohort's tables, with the model's feature IDs."}
    register_action(plugin, replicate, descriptions=descriptions)
    register_action(plugin, plot_mixing_matrix, specs=VSP_SPECS, citations=VSP_CITATIONS)
    register_action(plugin, summarize_vsp, specs=VSP_SPECS, citations=VSP_CITATIONS)
