"""The public model of a Vintage Sparse PCA."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import Any

import pandas as pd

from .._utils.docstrings import document_parameters
from .._utils.validation import coerce_metadata_arguments, validate_choice, validate_integer
from ..storage.directory import Stored, write_export_tsv
from ..tables.collection import TableInput, coerce_single_table
from ..tables.ordination import write_to_anndata
from ..tables.taxonomy import RANKS, get_annotation_names
from . import labels, projection, topics
from .fitted import FittedFactors
from .topics import Topics


class VSPModel(FittedFactors, Stored):
    """A ~ Z B Y', from `vsp`, `JointRPCAModel.rotate` or `load`. docs/results.md explains it.

    Attributes
    ----------
    sample_ids : Index
        The samples that have factors.
    feature_ids : Index
        The features that have factors.
    spectrum : DataFrame or None
        The singular values beside those of permuted tables; needs `diagnose`.
    localization : DataFrame or None
        The IPR of each singular vector at other taus; needs `diagnose`.
    """

    STORAGE_KIND = "VSPModel"

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__}: {len(self.sample_ids):,} samples, "
            f"{len(self.feature_ids):,} features, {self.n_components} factors>"
        )

    @classmethod
    def from_fit(cls, fitted: FittedFactors) -> VSPModel:
        """Add the public methods to `fitted`."""
        return cls(**{field.name: getattr(fitted, field.name) for field in fields(fitted)})

    @document_parameters()
    def transform(self, table: TableInput) -> pd.DataFrame:
        """Project each sample of `table` independently. Absent features count as zero.

        Parameters
        ----------
        {shared}

        Returns
        -------
        DataFrame
            Samples x factors.
        """
        return projection.project_onto_factors(self, table).factors

    @document_parameters()
    def assign(self, table: TableInput) -> pd.Series:
        """Assign each sample of `table` to a community, by the rule of `sample_clusters`.

        Parameters
        ----------
        {shared}

        Returns
        -------
        Series
            The community of each sample, or NaN if it belongs to none.
        """
        return projection.project_onto_factors(self, table).communities

    @coerce_metadata_arguments
    @document_parameters()
    def best_features(
        self,
        sample_metadata: pd.DataFrame | None = None,
        columns: str | Sequence[str] | None = None,
        *,
        taxonomy: pd.DataFrame | None = None,
        taxonomic_rank: str = "genus",
        table: TableInput | None = None,
        n_best: int = 10,
        find_subjects: bool = True,
    ) -> pd.DataFrame:
        """Rank the labels that are enriched among each factor's members.

        Parameters
        ----------
        table : biom.Table, DataFrame or MultiOmicTables, optional
            A table whose features are labels of the samples.
        {shared}

        Returns
        -------
        DataFrame
            The columns factor, source, rank, label, score and q; best first, and only positive
            scores. A column or taxonomy in which no label reaches q < 0.05 gives no rows.
        """
        validate_integer("n_best", n_best, 1)
        validate_choice("taxonomic_rank", taxonomic_rank, RANKS)
        if sample_metadata is None and columns:
            raise ValueError(labels.COLUMNS_WITHOUT_METADATA)
        if sample_metadata is None and taxonomy is None and table is None:
            raise ValueError("Give a source of labels: sample_metadata, taxonomy or table.")
        frames = []
        if sample_metadata is not None:
            design = labels.parse_factor_design(self, sample_metadata, find_subjects)
            sources = labels.encode_sample_labels(self, design, columns)
            frames.append(labels.select_best_labels(self, sources, n_best))
        if taxonomy is not None:
            lineages = get_annotation_names(
                taxonomy, self.bare_feature_ids, self.feature_ids, must_match=True
            )
            sources = labels.encode_taxon_labels(self, lineages, [taxonomic_rank])
            frames.append(labels.select_best_labels(self, sources, n_best))
        if table is not None:
            label_table = coerce_single_table(table, "vsp-best-features")
            frames.append(labels.rank_table_features(self, label_table, n_best))
        nonempty_frames = [frame for frame in frames if len(frame)]
        return pd.concat(nonempty_frames or frames[:1], ignore_index=True)

    @document_parameters()
    def topics(self, table: TableInput, *, sample_weighting: str = "members") -> Topics:
        """Convert the factors to topics, as in LDA.

        Parameters
        ----------
        table : biom.Table, DataFrame or MultiOmicTables
            The counts that the model was fitted on.
        {shared}

        Returns
        -------
        Topics
            Its `over_features`, `over_samples` and `clipped`.
        """
        return topics.compute_topics(self, table, sample_weighting)

    @coerce_metadata_arguments
    @document_parameters()
    def composition(
        self,
        sample_metadata: pd.DataFrame | None,
        columns: str | Sequence[str] | None = None,
        *,
        sample_weighting: str = "members",
    ) -> pd.DataFrame:
        """Sum each community's topic over the samples by their labels in `columns`.

        A rotated model has no counts, and sums its samples' positive loadings instead.

        Parameters
        ----------
        {shared}

        Returns
        -------
        DataFrame
            The columns factor, column, label and share.
        """
        sample_topics = topics.get_sample_topics(self, sample_weighting)
        return topics.sum_topics_by_label(self, sample_topics, sample_metadata, columns)

    def write_to(self, data: Any, key: str = "vsp") -> None:
        """Write the factors and communities to `data`, for plotting with scanpy.

        Parameters
        ----------
        data : AnnData or MuData
            It gets ``obsm['X_' + key]``, ``obs[key + '_community']`` and
            ``varm[key + '_loadings']``. Samples and features that the model lacks get NaN.
        key : str, default 'vsp'
            The `basis` by which to plot the factors.
        """
        write_to_anndata(data, key, self.sample_factors, {"": self.feature_factors})
        data.obs[f"{key}_community"] = pd.Categorical(self.sample_clusters.reindex(data.obs_names))

    def _write_exports(self, directory: Path) -> None:
        tables = {
            "samples.tsv": self.sample_factors.assign(community=self.sample_clusters),
            "features.tsv": self.feature_factors.assign(community=self.feature_clusters),
            "mixing.tsv": self.mixing_matrix.rename_axis("feature factor"),
        }
        for name, table in tables.items():
            write_export_tsv(table, directory / name)
