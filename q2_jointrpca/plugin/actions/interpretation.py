"""The actions that derive loadings, log-ratios, networks and tables from a Joint-RPCA model."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import pandas as pd
from q2_types.metadata import ImmutableMetadata
from q2_types.ordination import OrdinationFormat
from qiime2 import Metadata
from qiime2.plugin import Collection, Plugin

from ..._utils.tsv import round_floats
from ...communities.model import VSPModel
from ...ordination.model import JointRPCAModel
from ...ordination.network.covariance import select_feature_labels
from ...ordination.network.graph import MultiOmicNetwork
from ...ordination.results.denoising import annotate_denoised_tables
from ...tables.collection import MultiOmicTables, sanitize_file_names
from .. import types
from ..outputs import MetadataTable, convert_arguments, convert_to_frame, write_biplot
from ..parameter_types import POSITIVE_INT, VSP_SPECS, Spec
from ..registration import VSP_CITATIONS, register_action
from ..signatures import inherit_parameters

LOG_RATIO_VIEWS: Any = (MetadataTable, MetadataTable)
ROTATION_VIEWS: Any = (VSPModel, OrdinationFormat)


def feature_loadings(
    model: JointRPCAModel,
    feature_metadata: Metadata | None = None,
    name_column: str | None = None,
    omit_unfitted_above: int | None = None,
) -> MetadataTable:
    """List every feature's loadings.

    Per omic and axis: the loading, its rank and its standard error, with the feature's
    prevalence, annotations and any covariate coefficients. A bootstrapped model adds intervals.
    """
    table = model.feature_loadings(convert_to_frame(feature_metadata), name_column)
    if omit_unfitted_above is not None and len(table) > omit_unfitted_above:
        table = table[table[model.axis_names].to_numpy().any(axis=1)]
    return MetadataTable(round_floats(table))


def sample_scores(model: JointRPCAModel) -> MetadataTable:
    """List every sample's scores, jointly and from each omic alone.

    An omic's scores come from loadings that were fitted without the sample. Also how well its
    omics agree, and whether it is likely to be swapped with another.
    """
    omic_scores = [scores.add_prefix(f"{omic} ") for omic, scores in model.omic_scores().items()]
    columns = [model.scores, model.held_out.rename("held out"), *omic_scores, model.agreement()]
    return MetadataTable(pd.concat(columns, axis=1).rename_axis("sample-id"))


def split_biplot(model: JointRPCAModel) -> OrdinationFormat:
    """Make one biplot per omic.

    Each has that omic's samples and its features under their own IDs, as Emperor and Qurro need.
    """
    biplots = model.split_biplot()
    return dict(zip(sanitize_file_names(biplots), map(write_biplot, biplots.values()), strict=True))


def log_ratios(
    model: JointRPCAModel, tables: MultiOmicTables, n_features: int | None = None
) -> LOG_RATIO_VIEWS:
    """Set the top features of each axis against the bottom ones.

    The model chooses among the features that the tables measure, so these may be another
    cohort's. A sample with a zero sum stays, with a missing ratio.
    """
    result = model.log_ratios(tables, n_features)
    return MetadataTable(result.ratios), MetadataTable(result.features)


@inherit_parameters(JointRPCAModel.feature_network)
def feature_network(
    model: JointRPCAModel, tables: MultiOmicTables | None, **arguments: Any
) -> MultiOmicNetwork:
    """Link the features that vary together, within and across omics.

    Keeps each feature's strongest partners, and finds modules. Give the tables: each edge is then
    tested, allowing for depth, closure, covariates and subjects. That needs the default measure.
    """
    return model.feature_network(tables=tables, **convert_arguments(arguments))


def feature_covariance(
    model: JointRPCAModel,
    row_omic: str | None = None,
    column_omic: str | None = None,
    features: Metadata | None = None,
    measure: str = "correlation",
) -> MetadataTable:
    """Give every association between two sets of features.

    The dense block for a pair of omics, for chosen features, or both.
    """
    feature_ids = None if features is None else features.ids
    rows = select_feature_labels(model, row_omic, feature_ids)
    columns = select_feature_labels(model, column_omic or row_omic, feature_ids)
    return MetadataTable(model.feature_covariance(rows, columns, measure))


def denoise(
    model: JointRPCAModel, omics: Sequence[str] | None = None, remove_covariates: bool = False
) -> MultiOmicTables:
    """Complete the tables from the model.

    Values are on the scale of each omic's transform, feature means included. An omic that a
    sample lacks is predicted from its others; the annotations state the held-out accuracy.
    Test single features on the observed values, and never on these.
    """
    return annotate_denoised_tables(
        model.diagnose(), model.denoise(omics, remove_covariates=remove_covariates)
    )


def rotate(
    model: JointRPCAModel, kaiser_normalize_u: bool = False, kaiser_normalize_v: bool = False
) -> ROTATION_VIEWS:
    """Turn the axes into sparse modules that span the omics.

    Varimax on both sides. The result works with plot-mixing-matrix, vsp-best-features and
    summarize-vsp.
    """
    modules = model.rotate(
        kaiser_normalize_u=kaiser_normalize_u, kaiser_normalize_v=kaiser_normalize_v
    )
    return modules, write_biplot(modules.biplot())


def register(plugin: Plugin) -> None:
    specs = {
        "omit_unfitted_above": Spec(
            POSITIVE_INT,
            "If the model has more features than this, omit those that were not fitted, "
            "such as features seen in one sample. Their loadings are all 0. "
            "By default, none is omitted.",
        ),
        "loadings": Spec(ImmutableMetadata, "One row per feature."),
        "scores": Spec(ImmutableMetadata, "One row per sample."),
        "biplots": Spec(Collection[types.Biplot], "One biplot per omic."),
        "denoised_tables": Spec(types.MultiOmicTables, "The completed tables."),
        # The command line cannot distinguish an output from an input of the same name.
        "rotated_model": VSP_SPECS["model"],
        "biplot": VSP_SPECS["biplot"],
        "covariance": Spec(ImmutableMetadata, "Features by features."),
    }
    add_action = partial(register_action, plugin, specs=specs)
    add_action(feature_loadings, ["loadings"])
    add_action(sample_scores, ["scores"])
    add_action(split_biplot, ["biplots"])
    descriptions = {"tables": "The tables of the fit, against which edges are tested."}
    add_action(feature_network, ["network"], descriptions=descriptions)
    add_action(denoise, ["denoised_tables"])
    add_action(rotate, ["rotated_model", "biplot"], citations=VSP_CITATIONS)
    add_action(feature_covariance, ["covariance"])
    ratio_specs = {
        "log_ratios": Spec(
            ImmutableMetadata, "Per sample, omic and axis: the ratio and both sums."
        ),
        "features": Spec(ImmutableMetadata, "The features on each side of each ratio."),
    }
    add_action(log_ratios, ["log_ratios", "features"], specs=ratio_specs)
