"""The public Joint-RPCA model, with the documentation of its methods.

Their implementations are in results/, diagnostics/, network/ and replication/.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd

from .._utils.docstrings import HELP, TRAJECTORY_HELP, document_parameters
from .._utils.model_warnings import emit_warnings
from .._utils.validation import coerce_metadata_arguments, normalize_names, validate_integer
from ..communities.model import VSPModel
from ..communities.settings import RotationSettings
from ..design.study_design import DesignOptions
from ..stats.association import MetadataTests
from ..storage.directory import Stored, write_export_tsv
from ..tables import ordination
from ..tables.collection import Tables
from ..tables.ordination import write_to_anndata
from .diagnostics import relations, swaps
from .diagnostics.cross_fit import OmicComparison
from .fitted import FittedModel
from .network import covariance, edges
from .network.graph import MultiOmicNetwork
from .replication.result import Replication, replicate_findings
from .results import (
    bootstrap,
    denoising,
    loadings,
    log_ratios,
    metadata_tests,
    projection,
    rotation,
    trajectories,
)
from .results.metadata_tests import parse_model_design

if TYPE_CHECKING:
    from skbio import DistanceMatrix, OrdinationResults


class JointRPCAModel(FittedModel, Stored):
    """A fitted model, from `joint_rpca`, `rpca`, `fit` or `load`. docs/results.md explains it.

    Attributes
    ----------
    sample_ids : Index
        Training samples come first.
    cross_validation : JointRPCACrossValidation or None
        The errors on held-out samples, by iteration. `fit` holds none out.
    """

    STORAGE_KIND = "JointRPCAModel"

    @classmethod
    def from_fit(cls, fitted: FittedModel, pending: OmicComparison | None = None) -> JointRPCAModel:
        """Add the public methods to `fitted`. `pending` is run by `diagnose`."""
        model = cls(**{field.name: getattr(fitted, field.name) for field in fields(fitted)})
        vars(model)["_pending"] = pending
        return model

    def diagnose(self) -> JointRPCAModel:
        """Compare the omics with one another, unless that is done. Only `fit` defers it.

        The results that need the comparison call this themselves.

        Returns
        -------
        JointRPCAModel
            This model, which no longer holds its tables.
        """
        if (pending := vars(self).get("_pending")) is not None:
            vars(self).update(vars(pending.run(self)), _pending=None)
        return self

    def __getstate__(self) -> dict:
        return vars(self.diagnose())

    def __repr__(self) -> str:
        sizes = ", ".join(f"{o.name}: {len(o.feature_ids):,}" for o in self.encoding.omics)
        return (
            f"<{type(self).__name__}: {len(self.sample_ids):,} samples, {self.n_components} axes; "
            f"features of {sizes}>"
        )

    @property
    def prediction_accuracy(self) -> pd.Series:
        """Per omic, the cross-validated R^2 of predicting it from the other omics."""
        return pd.Series(self.diagnose().accuracy, self.omics, copy=True)

    @property
    def noise_axes(self) -> list[str] | None:
        """The axes that do not exceed those of permuted tables; None if `fit` did not compare."""
        return None if self.spectrum is None else self.axes_within_noise

    def biplot(self) -> OrdinationResults:
        """Return the scores and loadings in the format of scikit-bio and Emperor.

        Returns
        -------
        skbio.OrdinationResults
            Axes of zeros pad it to three.
        """
        return self.build_biplot(self.scores, self.loadings)

    def split_biplot(self) -> dict[str, OrdinationResults]:
        """Return one biplot per omic.

        Returns
        -------
        dict of skbio.OrdinationResults
            By omic: the samples that have it, and its features without an omic prefix.
        """
        return loadings.build_omic_biplots(self)

    def distance_matrix(self) -> DistanceMatrix:
        """Return the Euclidean distances between the samples' scores.

        Returns
        -------
        skbio.DistanceMatrix
            Of all samples, those that were only projected included.
        """
        return ordination.build_distance_matrix(self.scores)

    @coerce_metadata_arguments
    @document_parameters()
    def transform(
        self, tables: Tables, sample_metadata: pd.DataFrame | None = None, threads: int = 1
    ) -> pd.DataFrame:
        """Project new samples on the axes. Any omic or feature may be absent.

        Parameters
        ----------
        sample_metadata : DataFrame, optional
            Needed if the model has covariates or a `time_column`, or ordinates between or within
            subjects, unless the model has these samples.
        {shared}

        Returns
        -------
        DataFrame
            Samples x axes. `project` gives their diagnostics too.
        """
        return self.project(tables, sample_metadata, threads).scores

    @coerce_metadata_arguments
    @document_parameters()
    def project(
        self, tables: Tables, sample_metadata: pd.DataFrame | None = None, threads: int = 1
    ) -> projection.Projection:
        """Project new samples on the axes, with diagnostics of their scores' uncertainty.

        Parameters
        ----------
        sample_metadata : DataFrame, optional
            Needed if the model has covariates or a `time_column`, or ordinates between or within
            subjects, unless the model has these samples.
        {shared}

        Returns
        -------
        Projection
            Its `scores`, `diagnostics` and `biplot`.
        """
        projected = projection.project_tables(self, tables, sample_metadata, threads)
        emit_warnings(projected.notes)
        return projected

    @coerce_metadata_arguments
    @document_parameters()
    def replicate(
        self,
        tables: Tables,
        sample_metadata: pd.DataFrame,
        column: str,
        *,
        model_metadata: pd.DataFrame | None = None,
        reference: str | None = None,
        subject_column: str | None = None,
        find_subjects: bool = True,
        threads: int = 1,
        numeric_columns: Sequence[str] | None = None,
    ) -> Replication:
        """Test whether `column`'s associations with axes and log-ratios hold in another cohort.

        Samples are only compared within their cohort.

        Parameters
        ----------
        tables : dict, list, MultiOmicTables or one table
            The other cohort's, with the model's feature IDs. Any omic or feature may be absent.
        subject_column : str, optional
            The model's unless set, if the other cohort's metadata has that column too.
        {shared}

        Returns
        -------
        Replication
            Its `effects`, `coverage` and `agreement`; `report.plot_replication` draws them.
        """
        options = DesignOptions(
            target_column=column,
            numeric_columns=normalize_names(numeric_columns),
            subject_column=subject_column,
            find_subjects=find_subjects,
            reference=reference,
        )
        if model_metadata is None:
            model_metadata = sample_metadata
        return replicate_findings(
            self.diagnose(), tables, sample_metadata, model_metadata, options, threads
        )

    @coerce_metadata_arguments
    @document_parameters()
    def feature_loadings(
        self, feature_metadata: pd.DataFrame | None = None, name_column: str | None = None
    ) -> pd.DataFrame:
        """Return every feature's loadings, with their ranks and standard errors.

        The standard errors are conditional on the scores, until `bootstrap` raises them and adds
        intervals and how often each feature is among the top. An axis that may be noise has a
        column that says so, and intervals that all span 0.

        Parameters
        ----------
        {shared}

        Returns
        -------
        DataFrame
            One row per feature. Rank 1 is the highest loading within the feature's omic.
        """
        return loadings.build_loadings_table(self.diagnose(), feature_metadata, name_column)

    @document_parameters()
    def log_ratios(
        self, tables: Tables | None = None, n_features: int | None = None
    ) -> log_ratios.LogRatios:
        """Compute each axis's natural log-ratio of its summed top and summed bottom features.

        A ratio with a zero sum is missing. Omics of signed values have no ratio.

        Parameters
        ----------
        tables : dict, list, MultiOmicTables or one table, optional
            The model chooses among the features that they measure, so these may be another
            cohort's. Without them, the ratios are those of the model's samples.
        {shared}

        Returns
        -------
        LogRatios
            Its `ratios` per sample, and the `features` on each side.
        """
        ratios = log_ratios.compute_log_ratios(self.diagnose(), tables, n_features)
        emit_warnings(ratios.notes)
        return ratios

    @coerce_metadata_arguments
    @document_parameters()
    def feature_network(
        self,
        measure: str = "correlation",
        threshold: float | None = None,
        max_neighbors: int = 25,
        scope: str = "all",
        *,
        min_samples: int = 10,
        feature_metadata: pd.DataFrame | None = None,
        tables: Tables | None = None,
        sample_metadata: pd.DataFrame | None = None,
        subject_column: str | None = None,
        find_subjects: bool = True,
        name_column: str | None = None,
    ) -> MultiOmicNetwork:
        """Link each feature to its strongest partners in each omic.

        Parameters
        ----------
        tables : tables, optional
            Those of the fit. With them, every edge is tested; without, the network has only
            prevalent features, as the axes relate them.
        sample_metadata : DataFrame, optional
            It identifies the subjects, if the fit had none.
        {shared}

        Returns
        -------
        MultiOmicNetwork
            Its `nodes`, with their modules, and its `edges`, strongest first.
        """
        # This needs no `diagnose`: the edges take their depths from `tables`.
        return edges.build_feature_network(
            self,
            tables,
            parse_model_design(self, sample_metadata, subject_column, find_subjects),
            loadings.get_model_feature_names(self, feature_metadata, name_column),
            measure=measure,
            threshold=threshold,
            max_neighbors=max_neighbors,
            scope=scope,
            min_samples=min_samples,
        )

    @document_parameters()
    def feature_covariance(
        self,
        rows: str | Sequence[str] | None = None,
        columns: str | Sequence[str] | None = None,
        measure: str = "correlation",
    ) -> pd.DataFrame:
        """Compute every association between two sets of features.

        Parameters
        ----------
        rows : str or list of str, optional
            The name of an omic, or a list of features; all features unless set.
        columns : str or list of str, optional
            The same; those of `rows` unless set.
        {shared}

        Returns
        -------
        DataFrame
            Rows x columns.
        """
        return covariance.compute_feature_covariance(self, rows, columns, measure)

    @document_parameters()
    def denoise(
        self, omics: str | Sequence[str] | None = None, *, remove_covariates: bool = False
    ) -> dict[str, pd.DataFrame]:
        """Return the fitted value of every cell, on the scale of each omic's transform.

        Feature means are included, unless the fit was within subjects, and rclr tables are returned
        as clr. For a sample that lacks an omic, the values are a prediction from its other omics;
        a warning gives its accuracy. Test single features on the observed values, and never on
        these.

        Parameters
        ----------
        {shared}

        Returns
        -------
        dict of DataFrame
            By omic, with samples as rows.
        """
        return denoising.denoise_tables(self.diagnose(), omics, remove_covariates)

    @coerce_metadata_arguments
    @document_parameters()
    def bootstrap(
        self,
        tables: Tables,
        n_resamples: int = 100,
        *,
        sample_metadata: pd.DataFrame | None = None,
        group_column: str | None = None,
        random_seed: int = 0,
        threads: int = 1,
    ) -> JointRPCAModel:
        """Refit on resampled data, to estimate the uncertainty of the loadings.

        Whole groups of `group_column`, or else of the model's `subject_column`, are resampled.

        Parameters
        ----------
        tables : dict, list, MultiOmicTables or one table
            The tables that the model was fitted on.
        {shared}

        Returns
        -------
        JointRPCAModel
            The same model, whose loadings now have intervals. Its `feature_network` gives edges a
            ``support`` only without tables; with them, edges are tested and have ``q`` instead.
        """
        validate_integer("n_resamples", n_resamples, bootstrap.MIN_RESAMPLE_COUNT)
        refits = bootstrap.fit_resamples(
            self,
            tables,
            n_resamples,
            sample_metadata=sample_metadata,
            group_column=group_column,
            random_seed=random_seed,
            threads=threads,
        )
        return JointRPCAModel.from_fit(bootstrap.merge_resamples(self.diagnose(), tables, [refits]))

    def omic_scores(self) -> dict[str, pd.DataFrame]:
        """Return the samples' scores from each omic alone, with out-of-fold loadings.

        Returns
        -------
        dict of DataFrame
            By omic: samples x axes.
        """
        return swaps.get_omic_scores(self.diagnose())

    def agreement(self) -> pd.DataFrame:
        """Measure how well a sample's other omics predict its scores in each omic.

        Returns
        -------
        DataFrame
            Per sample and omic, 1 for a perfect match and 0 for the distance of a random sample.
            ``disagrees`` flags both samples of a likely pair in `swaps`, and ``suspect`` names its
            omic where there are more than two.
        """
        return swaps.compute_omic_agreement(self.diagnose())

    def swaps(self) -> swaps.Swaps:
        """Find pairs of samples whose labels were exchanged in one table.

        Returns
        -------
        Swaps
            Its `candidates`, best first, and the `power` of the search in this study.
        """
        return swaps.find_swaps(self.diagnose())

    def omic_relations(self) -> pd.DataFrame:
        """Test whether each omic is related to the others, and measure its influence on the axes.

        Returns
        -------
        DataFrame
            By omic: its shared samples, ``p`` and its ``p_method``, the `prediction_accuracy` with
            an interval, and the fraction of each axis that is lost without it.
        """
        model = self.diagnose()
        return relations.compute_omic_relations(model, parse_model_design(model).to_arrays())

    @coerce_metadata_arguments
    @document_parameters()
    def metadata_tests(
        self,
        sample_metadata: pd.DataFrame,
        subject_column: str | None = None,
        find_subjects: bool = True,
        numeric_columns: Sequence[str] | None = None,
    ) -> MetadataTests:
        """Test every column of the metadata against the axes.

        The tests adjust for covariates, subjects, depth and which omics each sample has.

        Parameters
        ----------
        subject_column : str, optional
            The model's unless set. Columns are tested separately between and within subjects.
        {shared}

        Returns
        -------
        MetadataTests
            Its `axes` (rank tests), `permanova` and `untested`.
        """
        model = self.diagnose()
        study = parse_model_design(
            model, sample_metadata, subject_column, find_subjects, numeric_columns
        )
        tests = metadata_tests.run_metadata_tests(model, study)
        emit_warnings(note for note in tests.notes if note not in model.notes)
        return tests

    @coerce_metadata_arguments
    @document_parameters()
    def log_ratio_tests(
        self,
        sample_metadata: pd.DataFrame,
        subject_column: str | None = None,
        find_subjects: bool = True,
        numeric_columns: Sequence[str] | None = None,
    ) -> pd.DataFrame:
        """Test the log-ratios between the groups of every column, as `metadata_tests` does axes.

        With several omics, other samples choose the features of each sample's ratio. Tests between
        subjects then need a model that was fitted with those subjects.

        Parameters
        ----------
        subject_column : str, optional
            The model's unless set.
        {shared}

        Returns
        -------
        DataFrame
            One row per column, omic and axis, with the ratios that are ``missing`` in each group.
        """
        model = self.diagnose()
        study = parse_model_design(
            model, sample_metadata, subject_column, find_subjects, numeric_columns
        )
        return metadata_tests.run_ratio_tests(model, study)

    @coerce_metadata_arguments
    @document_parameters(HELP | TRAJECTORY_HELP)
    def trajectories(
        self,
        sample_metadata: pd.DataFrame,
        time_column: str,
        group_column: str | None = None,
        subject_column: str | None = None,
        find_subjects: bool = True,
    ) -> trajectories.Trajectories:
        """Model each axis and log-ratio over time, and test time, group and their interaction.

        Parameters
        ----------
        {shared}

        Returns
        -------
        Trajectories
            Its `tests`, `curves` and `samples`. `report.plot_trajectories` draws them.
        """
        result = trajectories.compute_trajectories(
            self.diagnose(),
            sample_metadata,
            time_column,
            group_column,
            subject_column,
            find_subjects,
        )
        emit_warnings(result.notes)
        return result

    @document_parameters()
    def rotate(
        self, *, kaiser_normalize_u: bool = False, kaiser_normalize_v: bool = False
    ) -> VSPModel:
        """Rotate the axes into sparse modules that span the omics, by varimax on both sides.

        Parameters
        ----------
        {shared}

        Returns
        -------
        VSPModel
            The same fit as Z B Y'. A feature belongs to the module on which it loads most, with
            either sign, if that loading is above 1.
        """
        settings = RotationSettings(
            kaiser_normalize_u=kaiser_normalize_u,
            kaiser_normalize_v=kaiser_normalize_v,
            subject_column=self.settings.subject_column,
            find_subjects=self.settings.find_subjects,
        )
        return VSPModel.from_fit(rotation.rotate_model(self.diagnose(), settings))

    def write_to(self, data: Any, key: str = "jointrpca") -> None:
        """Write the scores and loadings to an AnnData or MuData, for scanpy and muon to plot.

        Parameters
        ----------
        data : AnnData or MuData
            It gets ``obsm['X_' + key]``, and each omic ``varm[key + '_loadings']``. Samples and
            features that the model lacks get NaN.
        key : str, default 'jointrpca'
            The `basis` by which to plot the scores.
        """
        write_to_anndata(data, key, self.scores, loadings.get_loadings_by_omic(self))

    def save(self, path: str | Path) -> None:
        """Write the directory that ``qiime tools export`` would give.

        Parameters
        ----------
        path : str or Path
            A new or empty directory.
        """
        Stored.save(self.diagnose(), path)

    def _write_exports(self, directory: Path) -> None:
        for name, table in loadings.build_export_tables(self.diagnose()).items():
            write_export_tsv(table, directory / name)
