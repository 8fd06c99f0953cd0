"""The actions of Vintage Sparse PCA."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import biom
import pandas as pd
from q2_types.feature_table import FeatureTable, RelativeFrequency
from q2_types.metadata import ImmutableMetadata
from q2_types.ordination import OrdinationFormat
from qiime2 import Metadata
from qiime2.plugin import Plugin
from scipy import sparse

from ...communities import api
from ...communities.model import VSPModel
from ...communities.projection import project_onto_factors
from ...communities.topics import sum_topics_by_label
from ...tables.collection import MultiOmicTables
from ..outputs import MetadataTable, convert_arguments, convert_to_frame, write_biplot
from ..parameter_types import VSP_SPECS, Spec
from ..registration import VSP_CITATIONS, register_action
from ..signatures import inherit_parameters

VSP_VIEWS: Any = (VSPModel, OrdinationFormat, MetadataTable)
TOPIC_VIEWS: Any = (biom.Table, MetadataTable, MetadataTable)
OUTPUTS = ("model", "biplot", "clusters")
SPECS = VSP_SPECS | {
    "clusters": Spec(ImmutableMetadata, "The community of each sample and of each feature."),
    "factors": Spec(ImmutableMetadata, "Each sample's factors and community."),
    "labels": Spec(ImmutableMetadata, "The best labels of each factor, with scores."),
    "feature_topics": Spec(FeatureTable[RelativeFrequency], "Each topic over the features."),
    "sample_topics": Spec(ImmutableMetadata, "Each topic over the samples."),
    "composition": Spec(ImmutableMetadata, "Per topic: its labels' shares, and what was clipped."),
}


@inherit_parameters(api.vsp)
def vsp(table: MultiOmicTables, **arguments: Any) -> VSP_VIEWS:
    """Find communities in a large table.

    Vintage Sparse PCA: a truncated SVD, then varimax on both sides, so that each factor has few
    samples and few features.
    """
    model = api.vsp(table, **convert_arguments(arguments))
    clusters = pd.concat([model.sample_clusters, model.feature_clusters], axis=1)
    return model, write_biplot(model.biplot()), MetadataTable(clusters.rename_axis("id"))


def vsp_transform(model: VSPModel, table: MultiOmicTables) -> MetadataTable:
    """Place new samples on a model's factors.

    A sample's factors depend on its own values alone; a feature that the table lacks is zero.
    """
    projected = project_onto_factors(model, table)
    return MetadataTable(projected.factors.assign(community=projected.communities))


@inherit_parameters(VSPModel.best_features, move_after={"table": "model"})
def vsp_best_features(
    model: VSPModel,
    table: MultiOmicTables | None,
    columns: Sequence[str] | None,
    **arguments: Any,
) -> MetadataTable:
    """Find the labels that characterise each factor.

    Labels come from sample metadata, from taxonomy, or from the features of a table. A label
    scores high when it is common among a factor's members and rare elsewhere, and has a q value.
    If no label is beyond chance, every factor's label is blank.
    """
    labels = model.best_features(table=table, columns=columns, **convert_arguments(arguments))
    if labels.empty:  # Metadata cannot be empty
        labels = pd.DataFrame({"factor": model.factor_names}).reindex(columns=labels.columns)
    return MetadataTable(labels)


def vsp_topics(
    model: VSPModel,
    table: MultiOmicTables,
    sample_metadata: Metadata | None = None,
    columns: Sequence[str] | None = None,
    sample_weighting: str = "members",
) -> TOPIC_VIEWS:
    """Read the factors as the topics of LDA.

    Gives each community as a distribution over features and over samples and, with metadata,
    its composition by label.
    """
    topics = model.topics(table, sample_weighting=sample_weighting)
    summary = topics.clipped.add_prefix("share clipped over ")
    if sample_metadata is not None or columns:
        metadata = convert_to_frame(sample_metadata)
        shares = sum_topics_by_label(model, topics.over_samples, metadata, columns)
        shares = shares.assign(name=shares["column"] + ": " + shares["label"])
        summary = summary.join(shares.pivot_table("share", "factor", "name", aggfunc="sum"))
    features = topics.over_features
    return (
        biom.Table(sparse.csr_matrix(features), features.index.tolist(), list(features)),
        MetadataTable(topics.over_samples),
        MetadataTable(summary.rename_axis("id")),
    )


def register(plugin: Plugin) -> None:
    add_action = partial(register_action, plugin, specs=SPECS, citations=VSP_CITATIONS)
    add_action(vsp, OUTPUTS)
    add_action(vsp_transform, ["factors"])
    descriptions = {"table": "A table whose features are labels of the samples."}
    add_action(vsp_best_features, ["labels"], descriptions=descriptions)
    outputs = ["feature_topics", "sample_topics", "composition"]
    descriptions = {"table": "The counts that the model was fitted on."}
    add_action(vsp_topics, outputs, descriptions=descriptions)
