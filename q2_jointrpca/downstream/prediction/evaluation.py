"""Evaluating predictions: strata, folds and permutations of whole subjects, and their scores."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from ...design.groups import compute_time_quantiles, factorize_labels, permute_within_groups
from ...design.summary import DesignSummary
from ...stats.jackknife import compute_jackknife_error
from ...stats.levels import factorize_patterns
from ...storage.directory import Stored
from ...storage.serializers import validate_stored
from ..study import Study

# The names of the models.
ALL_OMICS = "all omics"
SIGNATURE = "signature"
COVARIATES = "covariates"
OMICS_AND_COVARIATES = "omics and covariates"
DEPTH = "depth"

# The jackknife leaves out single subjects, or in a larger study this many groups of them.
MAX_REPLICATE_COUNT = 50
# It measures only the variation of the test samples. Each of them also trained the other folds,
# which widens the interval by this factor.
CROSS_VALIDATION_INFLATION = 1.3


@dataclass(frozen=True, eq=False, kw_only=True)
class OutcomePrediction(Stored):
    """How well the omics predict an outcome in held-out samples.

    Attributes
    ----------
    outcome_column : str
        The metadata column that was predicted.
    statistic : str
        'AUC' for classes, each against the rest and averaged; 'R²' for numbers.
    models : DataFrame
        The `performance`, its interval from `low` to `high`, and `p`: for all omics, each omic
        alone, the signature, and any covariates or depth.
    predictions : DataFrame
        Per sample: its `fold`, what was `observed` and `predicted`, and a score for each class.
        An unlabelled test sample has fold 0. `stratum` numbers the sets of samples that have the
        same cohort and omics, if there are several.
    signature : DataFrame
        The features that were selected most often, with the `frequency` of that and their rank
        `correlation` with the outcome.
    subject_column : str or None
        The column whose subjects were kept whole.
    train_test_column : str or None
        The column that named the test samples; None if every sample was tested, in folds.
    covariates : tuple of str
        The columns of the covariates' model.
    n_permutations : int
        The count of permutations behind `p`.
    notes : tuple of str
        Warnings.
    design : DesignSummary or None
        The samples, subjects and columns that were used. None in a result of release 0.2.0.
    coverage : DataFrame or None
        Per omic: its `features`, the `usable_features` that every cohort measured, and the
        `tested_samples` that have it. None in a result of release 0.2.0.
    """

    STORAGE_KIND = "OutcomePrediction"

    outcome_column: str
    statistic: str
    models: pd.DataFrame
    predictions: pd.DataFrame
    signature: pd.DataFrame
    subject_column: str | None
    train_test_column: str | None
    covariates: tuple[str, ...]
    n_permutations: int
    notes: tuple[str, ...]
    design: DesignSummary | None = None
    coverage: pd.DataFrame | None = None

    def validate_consistency(self) -> None:
        validate_stored(ALL_OMICS in self.models.index, "The model of all omics is missing.")
        validate_stored(self.predictions.index.is_unique, "A sample is listed twice.")
        validate_stored(
            {"fold", "observed", "predicted"} <= set(self.predictions), "A column is missing."
        )

    @property
    def performance(self) -> float:
        """The AUC or R² of all omics together."""
        return float(self.models.at[ALL_OMICS, "performance"])

    @property
    def interval(self) -> tuple[float, float]:
        """The 95% interval of `performance`."""
        return float(self.models.at[ALL_OMICS, "low"]), float(self.models.at[ALL_OMICS, "high"])

    @property
    def p(self) -> float:
        """The permutation P for the hypothesis that the omics predict no better than chance."""
        return float(self.models.at[ALL_OMICS, "p"])


def get_cohort_codes(study: Study) -> np.ndarray:
    """Return each sample's cohort, or zeros unless the outcome varies within stacked cohorts."""
    design = study.design
    cohort = design.cohort_column
    if cohort is None or design.is_constant(design.target.name, cohort):
        return np.zeros(len(design.sample_ids), dtype=int)
    return pd.factorize(design.columns[cohort].labels)[0]


def compute_strata(study: Study) -> np.ndarray:
    """Return a code per sample for its cohort and its set of measured omics."""
    measured = np.column_stack([study.design.sample_ids.isin(t.sample_ids) for t in study.tables])
    return factorize_labels(
        np.column_stack((get_cohort_codes(study), factorize_patterns(measured)))
    )


def compute_stratum_means(
    targets: np.ndarray, strata: np.ndarray, is_training: np.ndarray | None = None
) -> np.ndarray:
    """Return each sample's mean of `targets` over the training samples of its stratum.

    A stratum without training samples gets the mean of all of them.
    """
    rows = slice(None) if is_training is None else is_training
    members = np.eye(strata.max() + 1)[strata[rows]]
    counts = members.sum(axis=0)[:, None]
    means = members.T @ targets[rows] / np.maximum(counts, 1)
    return np.where(counts > 0, means, targets[rows].mean(axis=0))[strata]


def compute_overlap_weights(targets: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """Return samples x classes: weights under which each class is equally common in all strata."""
    return abs(targets - compute_stratum_means(targets, strata))


def assign_stratified_folds(
    targets: np.ndarray, units: np.ndarray, n_folds: int, rng: np.random.Generator
) -> np.ndarray:
    """Return each sample's fold. Consecutive `units` in order of `targets` get distinct folds."""
    is_numeric = targets.shape[1] == 1
    means = pd.DataFrame(targets).groupby(units).mean()
    keys = means.to_numpy()[:, 0] if is_numeric else means.to_numpy().argmax(axis=1)
    order = np.lexsort((rng.random(len(keys)), keys))
    folds = np.tile(np.arange(min(n_folds, len(keys))), (len(keys) // n_folds + 1, 1))
    if is_numeric:  # classes are already shuffled, and a fixed order spreads each over the folds
        folds = rng.permuted(folds, axis=1)
    return pd.Series(folds.ravel()[: len(keys)], means.index[order])[units].to_numpy()


def draw_outcome_permutations(
    units: np.ndarray, times: np.ndarray, folds: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the identity and `count` random rows: the sample whose outcome each sample gets.

    Each of `units` gets another's whole series with a random cyclic shift, so that neither subject
    effects nor drift appear to predict. The source is in the same fold, since `folds` are
    stratified.
    """
    order = np.lexsort((times, units))
    sizes = np.bincount(units)
    starts = np.cumsum(sizes) - sizes
    # Folds of one unit are not stratified, so their units may be exchanged with one another.
    unit_folds = factorize_labels(folds[order[starts]])
    blocks = np.where(np.bincount(unit_folds)[unit_folds] == 1, -1, unit_folds)
    sources = permute_within_groups(blocks, count, rng)[:, units]
    shifts = rng.random((count, len(sizes)))[:, units]
    quantiles = (compute_time_quantiles(times, units) + shifts) % 1
    indices = order[starts[sources] + (quantiles * sizes[sources]).astype(int)]
    return np.vstack((np.arange(len(units)), indices))


def compute_performance(targets: np.ndarray, predictions: np.ndarray, strata: np.ndarray) -> float:
    """Return R^2 for one column of `targets`, or else the mean one-against-rest AUC of the classes.

    Differences between `strata` do not count: R^2 is of the variance within them, and the AUC
    weights the samples so that each class is equally common in all of them.
    """
    weights = compute_overlap_weights(targets, strata)
    if targets.shape[1] == 1:
        # r2_score returns 0 for a jackknife replicate with constant targets. That would narrow the
        # interval of an outcome whose variance is all in one subject.
        return float(1 - ((targets - predictions) ** 2).mean() / max((weights**2).mean(), 1e-300))
    aucs = []
    # roc_auc_score takes over ten times as long, and the jackknife makes thousands of calls.
    for is_positive, scores, class_weights in zip(targets.T, predictions.T, weights.T, strict=True):
        ranks = np.unique(scores, return_inverse=True)[1]
        positives = np.bincount(ranks, class_weights * is_positive)
        negatives = np.bincount(ranks, class_weights * (1 - is_positive))
        if pair_weight := positives.sum() * negatives.sum():
            aucs.append(positives @ (negatives.cumsum() - negatives / 2) / pair_weight)
    return float(np.mean(aucs)) if aucs else np.nan


def compute_performance_interval(
    targets: np.ndarray,
    predictions: np.ndarray,
    strata: np.ndarray,
    units: np.ndarray,
    *,
    is_cross_validated: bool,
    seed: int,
) -> tuple[float, float]:
    """Return the 95% interval of `compute_performance`, from a jackknife over `units`."""

    def score_samples(rows: np.ndarray) -> float:
        return compute_performance(targets[rows], predictions[rows], strata[rows])

    units = factorize_labels(units)
    error, quantile = compute_jackknife_error(score_samples, units, MAX_REPLICATE_COUNT, seed)
    if np.isnan(error):
        return np.nan, np.nan
    estimate = compute_performance(targets, predictions, strata)
    inflation = CROSS_VALIDATION_INFLATION if is_cross_validated else 1
    quantiles = np.array([-1, 1]) * quantile * inflation
    if targets.shape[1] == 1:
        log_error = min(error / max(1 - estimate, 1e-12), 3)
        low, high = 1 - (1 - estimate) * np.exp(-quantiles * log_error)
    else:
        unit_count = units.max() + 1
        shrunk = (estimate * unit_count + 0.5) / (unit_count + 1)
        variance = shrunk * (1 - shrunk)
        # Classes that do not overlap never vary under the jackknife, however few their units are.
        min_error = np.sqrt(4 / (3 * unit_count)) / (4 * variance) ** 0.25
        low, high = expit(logit(shrunk) + quantiles * max(error / variance, min_error))
    return min(low, estimate), max(high, estimate)


def compute_permutation_p_value(targets: np.ndarray, predictions: np.ndarray) -> float:
    """Return the permutation P of the largest standardised correlation among the predictors.

    `targets` is samples x permutations x columns, with the identity first, and `predictions` has
    one such array per predictor.
    """
    if targets.shape[1] == 1:
        return np.nan
    targets = targets - targets.mean(axis=0)
    norms = np.sqrt((predictions**2).sum(axis=(1, 3)) * (targets**2).sum(axis=(0, 2)))
    correlations = np.einsum("mioc,ioc->mo", predictions, targets) / (norms + 1e-300)
    deviations = correlations.std(axis=1, keepdims=True) + 1e-6
    maxima = ((correlations - correlations.mean(axis=1, keepdims=True)) / deviations).max(axis=0)
    return float(np.mean(maxima >= maxima[0] - 1e-3))
