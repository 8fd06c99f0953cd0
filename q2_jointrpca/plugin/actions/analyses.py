"""The pipelines that run a whole analysis, from tables to a report."""

from collections.abc import Sequence
from typing import Any

from q2_types.metadata import ImmutableMetadata
from qiime2 import Metadata
from qiime2.plugin import Plugin, Visualization

from ...communities import api as communities_api
from ...ordination import api as ordination_api
from ..parameter_types import Spec
from ..registration import JOINT_CITATIONS, VSP_CITATIONS, register_action
from ..signatures import inherit_parameters
from ..workarounds import track_steps
from . import ordination, vsp

# QIIME 2 validates metadata cell by cell, and most features of a larger model have no loading.
OMIT_UNFITTED_ABOVE = 50_000


@inherit_parameters(
    ordination_api.joint_rpca,
    move_after={
        "feature_metadata": "sample_metadata",
        "n_components": "threads",
        "name_column": "find_subjects",
        "where": "numeric_columns",
    },
)
def analyze(
    ctx: Any,
    tables: Any,
    sample_metadata: Metadata | None,
    feature_metadata: Metadata | None = None,
    name_column: str | None = None,
    where: str | None = None,
    n_components: int | str = "auto",
    min_components: int = 3,
    **arguments: Any,
) -> tuple:
    """From omic tables to a report, in one command.

    Runs joint-rpca, feature-loadings, feature-network, summarize and plot-network. Unlike
    joint-rpca, it keeps up to ten axes that stand above noise, and at least three.
    """
    arguments |= {"n_components": n_components, "min_components": min_components}
    annotations = {"feature_metadata": feature_metadata, "name_column": name_column}
    with track_steps(ctx, "analyze", 6 if where else 5) as run_action:
        if where:
            (subset,) = run_action(
                "prepare_tables", tables, sample_metadata=sample_metadata, where=where
            )
            tables = [subset]
        biplot, distances, errors, model = run_action(
            "joint_rpca", tables, sample_metadata, **arguments
        )
        (loadings,) = run_action(
            "feature_loadings", model, omit_unfitted_above=OMIT_UNFITTED_ABOVE, **annotations
        )
        (network,) = run_action(
            "feature_network", model, tables=tables, sample_metadata=sample_metadata, **annotations
        )
        (report,) = run_action("summarize", model, sample_metadata, **annotations)
        (network_report,) = run_action("plot_network", network)
    return biplot, distances, errors, model, loadings, network, report, network_report


@inherit_parameters(
    communities_api.vsp,
    move_after={"table": "ctx", "diagnose": "columns", "find_subjects": "normalize_depth"},
)
def analyze_vsp(
    ctx: Any,
    table: Any,
    sample_metadata: Metadata | None = None,
    feature_metadata: Metadata | None = None,
    columns: Sequence[str] | None = None,
    diagnose: bool = True,
    find_subjects: bool = True,
    **arguments: Any,
) -> tuple:
    """From a table to a report on its communities, in one command.

    Runs vsp, with its diagnostics, and summarize-vsp.
    """
    with track_steps(ctx, "analyze-vsp", 2) as run_action:
        model, biplot, clusters = run_action("vsp", table, diagnose=diagnose, **arguments)
        (report,) = run_action(
            "summarize_vsp", model, sample_metadata, feature_metadata, columns, find_subjects
        )
    return model, biplot, clusters, report


def register(plugin: Plugin) -> None:
    specs = {
        "loadings": Spec(
            ImmutableMetadata,
            f"The features' loadings. A model of more than {OMIT_UNFITTED_ABOVE:,} features omits "
            "those that were not fitted; feature-loadings lists all.",
        ),
        "network_report": Spec(Visualization, "The network, to explore."),
    }
    outputs = [*ordination.OUTPUTS, "loadings", "network", "report", "network_report"]
    register_action(plugin, analyze, outputs, specs=specs, citations=JOINT_CITATIONS)
    outputs = [*vsp.OUTPUTS, "report"]
    register_action(plugin, analyze_vsp, outputs, specs=vsp.SPECS, citations=VSP_CITATIONS)
