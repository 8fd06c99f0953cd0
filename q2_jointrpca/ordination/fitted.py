"""The stored data of a Joint-RPCA model, and their labelled views."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._utils.model_warnings import ModelWarning, format_warnings
from .._utils.validation import validate_choice
from ..design.study_design import SubjectSource
from ..storage.serializers import validate_stored, validate_stored_array
from ..tables import ordination
from ..tables.alignment import build_feature_labels
from ..tables.table import build_dropped_frame
from .axes import OmicFit
from .cross_validation.result import JointRPCACrossValidation
from .factorization import Convergence, LatentSpace, SampleFit
from .preprocessing.encoding import Encoding
from .settings import Settings

if TYPE_CHECKING:
    from skbio import OrdinationResults


REFIT_MESSAGE = (
    "Release 0.1.0 let each sample shape the loadings that judged it, which makes unrelated omics "
    "seem to agree. Fit the model again."
)


@dataclass(frozen=True, eq=False, kw_only=True)
class CrossFit:
    """The out-of-fold results of a model with several omics, for all of its samples."""

    # Omics x axes x samples: standardised log-ratios, of features that other samples chose.
    ratios: np.ndarray
    accuracy_errors: np.ndarray  # per omic: the standard error of its prediction accuracy
    # Per omic, samples x components: the PCA of that table alone.
    profiles: tuple[np.ndarray, ...]


@dataclass(frozen=True, eq=False, kw_only=True)
class Checks:
    """The stored inputs of diagnostics. A field is None if it was not computed."""

    reads: np.ndarray  # omics x samples: the depth behind proportions of counts, or else NaN
    cross_fit: CrossFit | None = None
    spectrum: pd.DataFrame | None = None  # as in a cross-validation, up to the model's rank
    baseline_error: float | None = None  # on the held-out samples, without any axis
    influence: np.ndarray | None = None  # omics x axes: the fraction lost without the omic


@dataclass(frozen=True, eq=False, kw_only=True)
class Uncertainty:
    """The bootstrap statistics of the features of all omics, in order."""

    errors: np.ndarray  # features x r
    top_frequencies: np.ndarray  # features x r
    correlation_factors: np.ndarray  # resamples x features x r
    means: np.ndarray | None = None  # features x r, over the refits
    freedom: int | None = None  # degrees of freedom of `errors`: min(resamples, groups) - 1


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedModel:
    """The stored data of a `JointRPCAModel` and its labelled views, without the analyses."""

    encoding: Encoding
    sample_ids: pd.Index  # training samples first
    n_train: int
    sample_fit: SampleFit
    metadata: pd.DataFrame  # the parsed values of the modelled columns, subjects and cohorts
    design_matrix: np.ndarray  # columns x samples
    latent_space: LatentSpace
    omic_fits: tuple[OmicFit, ...]
    proportions: np.ndarray
    convergence: Convergence
    cautions: tuple[ModelWarning, ...]
    ratio_sums: np.ndarray  # omics x r x 2 x samples: the sums of the default log-ratios
    cross_validation: JointRPCACrossValidation | None
    accuracy: np.ndarray  # per omic: held-out R^2 of predicting it from the others, or NaN
    uncertainty: Uncertainty | None
    checks: Checks | None = None  # None in a model of release 0.1.0
    subject_source: SubjectSource | None = None  # how settings.subject_column was chosen
    searched_columns: tuple[str, ...] = ()  # the columns that the fit examined for dependence
    # Omics x r: the features per side of `ratio_sums`. None before release 0.3.0, which took 10.
    ratio_feature_counts: np.ndarray | None = None

    def validate_consistency(self) -> None:
        """Raise StorageError if the shapes of the stored arrays disagree."""
        n = len(self.sample_ids)
        r = self.n_components
        k = len(self.encoding.omics)
        width = r + self.encoding.n_design_columns
        matrix_omics = self.encoding.matrix_omics
        posterior = self.latent_space.posterior
        validate_stored(self.sample_ids.is_unique, "sample_ids has duplicates.")
        validate_stored(0 < self.n_train <= n, f"n_train is {self.n_train}; expected 1 to {n}.")
        validate_stored_array("scores", self.sample_fit.scores, n, r)
        validate_stored_array("omic_scores", self.sample_fit.omic_scores, k, n, r, finite=False)
        validate_stored_array("counts", self.sample_fit.counts, k, n)
        validate_stored_array("depths", self.sample_fit.depths, k, n)
        validate_stored_array("known", self.design_matrix, self.encoding.n_design_columns, n)
        validate_stored_array("mixing", self.latent_space.axes.mixing, r, r)
        if (slopes := self.latent_space.axes.slopes) is not None:
            validate_stored_array("slopes", slopes, self.encoding.n_design_columns - 1, r)
        validate_stored_array("precisions", posterior.precisions, len(matrix_omics))
        validate_stored_array("ratio_sums", self.ratio_sums, k, r, 2, n, finite=False)
        if self.ratio_feature_counts is not None:
            validate_stored_array("ratio_feature_counts", self.ratio_feature_counts, k, r)
        sizes = [len(omic.feature_ids) for omic in self.encoding.omics]
        for size, fit in zip(sizes, self.omic_fits, strict=True):
            validate_stored_array("loadings", fit.loadings, size, r)
            validate_stored_array("loading_errors", fit.loading_errors, size, r, finite=False)
            validate_stored_array("coefficients", fit.coefficients, size, width)
            validate_stored_array("counts", fit.counts, size)
            validate_stored_array("residual_variances", fit.residual_variances, size)
            validate_stored_array("r_squared", fit.r_squared, size)
        for index, moments in zip(matrix_omics, posterior.moments, strict=True):
            rows = self.latent_space.rows[index]
            validate_stored(
                ((rows >= 0) & (rows < sizes[index])).all(), "rows has indices out of range."
            )
            validate_stored_array("moments", moments, len(rows), width * (width + 3) // 2)
        if self.uncertainty is not None:
            validate_stored_array("errors", self.uncertainty.errors, sum(sizes), r)
        if self.checks is not None:
            validate_stored_array("reads", self.checks.reads, k, n, finite=False)
        if self.cross_fit is not None:
            validate_stored_array("ratios", self.cross_fit.ratios, k, r, n, finite=False)
            lengths = [len(profile) for profile in self.cross_fit.profiles]
            validate_stored(lengths == [n] * k, f"profiles have {lengths} rows; expected {n} each.")

    @property
    def settings(self) -> Settings:
        """The parameters of the fit, as attributes."""
        return self.encoding.settings

    @property
    def omics(self) -> list[str]:
        """The names of the omics."""
        return self.encoding.names

    def get_omic_index(self, name: str) -> int:
        """Return the index of the omic `name`. Raise ValueError if the model has no such omic."""
        validate_choice("The omic", name, self.omics)
        return self.omics.index(name)

    @property
    def converged(self) -> bool | None:
        """Whether the fit met its tolerance; None for OptSpace, which has no stopping rule."""
        return self.convergence.converged

    @property
    def notes(self) -> tuple[str, ...]:
        """The messages of the warnings from the fit and its diagnostics."""
        return format_warnings(self.cautions)

    @property
    def design_notes(self) -> tuple[str, ...]:
        """The `notes` about the study design."""
        return format_warnings(caution for caution in self.cautions if caution.code == "design")

    @property
    def cross_fit(self) -> CrossFit | None:
        """The out-of-fold results; None for one omic, or if they were not computed."""
        return None if self.checks is None else self.checks.cross_fit

    def get_cross_fit(self) -> CrossFit:
        """Return `cross_fit`. Raise ValueError if it is None."""
        if self.cross_fit is None:
            single_omic = f"This needs several omics, but the model has only {self.omics[0]!r}."
            raise ValueError(REFIT_MESSAGE if len(self.omics) > 1 else single_omic)
        return self.cross_fit

    @property
    def spectrum(self) -> pd.DataFrame | None:
        """The singular values beside those of permuted tables; None if they were not compared."""
        return None if self.checks is None else self.checks.spectrum

    def with_spectrum(self, spectrum: pd.DataFrame) -> "FittedModel":
        """Return the model with `spectrum`, and a warning of the axes that are not above noise."""
        checks = self.checks or Checks(reads=np.full(self.sample_fit.depths.shape, np.nan))
        model = replace(self, checks=replace(checks, spectrum=spectrum))
        axes = [model.axis_names.index(axis) + 1 for axis in model.axes_within_noise]
        runs = np.split(axes, np.flatnonzero(np.diff(axes) > 1) + 1) if axes else []
        cautions = [
            ModelWarning(code="noise-axes", values={"first": int(run[0]), "last": int(run[-1])})
            for run in runs
        ]
        if len(axes) == 1 == model.n_components and self.settings.n_components == "auto":
            cautions = [ModelWarning(code="no-axis")]
        return replace(model, cautions=(*model.cautions, *cautions))

    @property
    def axes_within_noise(self) -> list[str]:
        """The axes that do not exceed those of permuted tables; empty if none were compared."""
        if self.spectrum is None:
            return []
        # After align_to, the weakest axes need not be the last.
        order = np.argsort(-self.latent_space.axes.singular_values, kind="stable")
        return [self.axis_names[a] for a in sorted(order[self.spectrum["above"].sum() :])]

    @property
    def n_components(self) -> int:
        """The number of axes."""
        return len(self.latent_space.axes.singular_values)

    @property
    def axis_names(self) -> list[str]:
        """The names PC1, PC2 and so on."""
        return [f"PC{index + 1}" for index in range(self.n_components)]

    @property
    def singular_values(self) -> pd.Series:
        """The norm of each axis's scores."""
        return pd.Series(self.latent_space.axes.singular_values, self.axis_names, copy=True)

    @property
    def scores(self) -> pd.DataFrame:
        """Samples x axes: U S, or U with `whiten`. Test samples are projected."""
        return self.label_scores(self.sample_fit.scores, self.sample_ids)

    def label_scores(self, scores: np.ndarray, sample_ids: pd.Index) -> pd.DataFrame:
        """Label `scores` by `sample_ids` and axis, and whiten them if the settings say so."""
        norms = self.latent_space.axes.singular_values
        scale = np.where(norms > 0, norms, 1) if self.settings.whiten else 1
        return pd.DataFrame(scores / scale, sample_ids.rename("sample-id"), self.axis_names)

    @property
    def held_out(self) -> pd.Series:
        """Whether each sample was only projected, and not used in training."""
        return pd.Series(np.arange(len(self.sample_ids)) >= self.n_train, self.sample_ids)

    @property
    def has_omic(self) -> np.ndarray:
        """Omics x samples: whether the sample has an entry in the omic."""
        return self.sample_fit.counts > 0

    @property
    def has_omic_in_training(self) -> np.ndarray:
        """The columns of `has_omic` for the training samples."""
        return self.has_omic[:, : self.n_train]

    @cached_property
    def feature_ids(self) -> pd.Index:
        """The label of every feature: its ID, or ``omic:ID`` where two omics have that ID."""
        labels = build_feature_labels({omic.name: omic.feature_ids for omic in self.encoding.omics})
        return labels.rename("feature-id")

    @property
    def bare_feature_ids(self) -> pd.Index:
        """The feature IDs without an omic prefix, which may repeat between omics."""
        return pd.Index(np.concatenate([omic.feature_ids for omic in self.encoding.omics]))

    @property
    def feature_omics(self) -> pd.Series:
        """The omic of each feature."""
        sizes = [len(omic.feature_ids) for omic in self.encoding.omics]
        return pd.Series(np.repeat(np.array(self.omics, dtype=object), sizes), self.feature_ids)

    @property
    def loadings(self) -> pd.DataFrame:
        """Features x axes, for all omics; each column has unit length."""
        stacked = np.vstack([fit.loadings for fit in self.omic_fits])
        return pd.DataFrame(stacked, self.feature_ids, self.axis_names)

    @property
    def loading_errors(self) -> np.ndarray:
        """Features x axes: standard errors conditional on the scores, unlike `uncertainty`."""
        return np.vstack([fit.loading_errors for fit in self.omic_fits])

    @property
    def prevalence(self) -> pd.Series:
        """The fraction of its omic's training samples in which each feature is observed."""
        sample_counts = self.has_omic_in_training.sum(axis=1)
        fractions = [fit.counts / n for fit, n in zip(self.omic_fits, sample_counts, strict=True)]
        return pd.Series(np.concatenate(fractions), self.feature_ids)

    @property
    def variance_explained(self) -> pd.DataFrame:
        """Omics x axes: fractions of each omic's observed, centred variance."""
        return self._tabulate_variance().iloc[:, : self.n_components]

    @property
    def covariate_variance(self) -> pd.DataFrame:
        """Omics x covariates: fractions of each omic's observed, centred variance."""
        return self._tabulate_variance().iloc[:, self.n_components :]

    def _tabulate_variance(self) -> pd.DataFrame:
        shares = [fit.shares for fit in self.omic_fits]
        columns = [*self.axis_names, *(term.label for term in self.encoding.terms)]
        return pd.DataFrame(shares, pd.Index(self.omics, name="omic"), columns)

    @property
    def proportion_explained(self) -> pd.Series:
        """Per axis, the fraction of the variance of all omics, each weighted as in the fit."""
        return pd.Series(self.proportions, self.axis_names, copy=True)

    @property
    def covariate_coefficients(self) -> pd.DataFrame:
        """Features x covariate columns: per unit of a number, or against the first level."""
        terms = self.encoding.terms
        stacked = np.vstack([fit.coefficients for fit in self.omic_fits])
        per_unit = stacked[:, self.n_components + 1 :] / [s for term in terms for s in term.scales]
        return pd.DataFrame(per_unit, self.feature_ids, [c for t in terms for c in t.column_labels])

    @property
    def overlap(self) -> pd.DataFrame:
        """Omics x omics: the count of samples that have both."""
        measured = self.has_omic.astype(int)
        return pd.DataFrame(measured @ measured.T, self.omics, self.omics)

    @property
    def dropped(self) -> pd.DataFrame:
        """Every sample and feature that was excluded: table, axis, id, reason."""
        return build_dropped_frame((omic.name, omic.dropped) for omic in self.encoding.omics)

    def build_biplot(self, scores: pd.DataFrame, loadings: pd.DataFrame) -> "OrdinationResults":
        """Return a biplot of `scores` and `loadings` with the eigenvalues of this model."""
        singular_values = self.latent_space.axes.singular_values
        return ordination.build_ordination_results(
            "Joint-RPCA", scores, loadings, singular_values, self.proportions
        )
