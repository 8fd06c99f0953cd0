"""Held-out error by rank, fold, omic and iteration, and the rank that it suggests."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from ...design.summary import DesignSummary
from ...storage.directory import Stored
from ...storage.serializers import validate_stored

ALL_OMICS = "(all)"
KEYS = ["rank", "fold", "omic", "iteration"]
ERRORS = ["reconstruction", "prediction"]
STATISTICS = [f"{error}_{statistic}" for error in ERRORS for statistic in ("mean", "sd")]
# A higher rank is suggested only if it predicts better by this many standard errors over folds.
MIN_STANDARD_ERRORS = 2
# With zeros missing, the loss of low values is itself predictable, which gains up to a tenth of
# the remaining error. An axis that fails the sign-flip test must gain more.
MAX_ARTEFACT_GAIN = 0.15


def pool_folds(errors: pd.DataFrame, error: str, keys: list[str]) -> pd.DataFrame:
    """Return the mean and sd of `error` over the samples of all folds, grouped by `keys`.

    Folds are weighted by their sample counts, which differ if they keep subjects whole.
    """
    means = errors[f"{error}_mean"]
    weights = errors["n_samples"].where(means.notna())
    moments = pd.DataFrame(
        {"count": 1, "mean": means, "square": means**2 + errors[f"{error}_sd"] ** 2}
    )
    sums = moments.mul(weights, axis=0).groupby([errors[key] for key in keys], sort=False).sum()
    pooled_means = sums["mean"] / sums["count"]
    variances = (sums["square"] / sums["count"] - pooled_means**2).clip(lower=0)
    return pd.DataFrame({"mean": pooled_means, "sd": np.sqrt(variances)})


@dataclass(frozen=True, eq=False, kw_only=True)
class JointRPCACrossValidation(Stored):
    """The mean and standard deviation, over held-out samples, of each sample's RMS error.

    ``reconstruction`` is the published diagnostic: a sample reconstructed from its projection. It
    can only fall with rank. ``prediction`` is for entries that were hidden from the projection.

    Attributes
    ----------
    errors : DataFrame
        One row per rank, fold, omic and iteration.
    spectrum : DataFrame or None
        The columns axis, singular_value, permuted, above, and the value needed for that.
    kept_whole : str or None
        The metadata column whose groups no fold split; '' for none, and None if that is unknown.
    design : DesignSummary or None
        The samples, subjects and columns that were used. None in a result of release 0.2.0.
    """

    STORAGE_KIND = "JointRPCACrossValidation"

    errors: pd.DataFrame
    spectrum: pd.DataFrame | None = None
    kept_whole: str | None = None
    design: DesignSummary | None = None

    def validate_consistency(self) -> None:
        expected = [*KEYS, "n_samples", *STATISTICS]
        validate_stored(
            list(self.errors) == expected, f"errors has {list(self.errors)}, not {expected}."
        )
        validate_stored(not self.errors.duplicated(KEYS).any(), "errors repeats a row.")
        validate_stored(
            not (self.errors[STATISTICS] < 0).any(axis=None), "errors has negative values."
        )

    @classmethod
    def merge(cls, parts: Sequence["JointRPCACrossValidation"]) -> "JointRPCACrossValidation":
        """Merge the results of folds that were run separately.

        Parameters
        ----------
        parts : list of JointRPCACrossValidation
            Results of `select_rank`, each with a different `fold`.

        Returns
        -------
        JointRPCACrossValidation
            The same result as one run of all those folds.
        """
        errors = pd.concat([result.errors for result in parts], ignore_index=True)
        if len(repeated := errors["fold"][errors.duplicated(KEYS)]):
            raise ValueError(f"parts has two results for fold={repeated.iloc[0]}. Pass it once.")
        spectra = (result.spectrum for result in parts if result.spectrum is not None)
        ordered = errors.sort_values(["rank", "fold"], kind="stable", ignore_index=True)
        return cls(
            errors=ordered,
            spectrum=next(spectra, None),
            kept_whole=parts[0].kept_whole,
            design=parts[0].design,
        )

    @property
    def final_errors(self) -> pd.DataFrame:
        """The rows of `errors` for the last iteration of each fit."""
        last = self.errors.groupby(["rank", "fold"])["iteration"].transform("max")
        return self.errors[self.errors["iteration"] == last]

    def final_error(self, rank: int) -> float:
        """Return the error on hidden cells, pooled over all omics and folds.

        Parameters
        ----------
        rank : int
            A rank that was fitted.

        Returns
        -------
        float
            The mean of the held-out samples' RMS errors.
        """
        final = self.final_errors
        folds = final[(final["omic"] == ALL_OMICS) & (final["rank"] == rank)]
        return float(pool_folds(folds, "prediction", ["rank"])["mean"].mean())

    @cached_property
    def suggested_rank(self) -> int | None:
        """The lowest rank that no higher one improves on; None if only one was fitted."""
        pooled = self.final_errors.query("omic == @ALL_OMICS")
        errors = pooled.pivot(index="fold", columns="rank", values="prediction_mean")
        log_errors = 2 * np.log(errors.dropna(axis=1, how="all").clip(lower=1e-100))
        if log_errors.shape[1] < 2:
            return None
        if self.spectrum_rank is not None:
            penalized_rank = (
                log_errors.mean() + MAX_ARTEFACT_GAIN * log_errors.columns.to_numpy()
            ).idxmin()
            log_errors = log_errors.loc[:, : max(self.spectrum_rank, penalized_rank)]
        for rank in log_errors.columns:
            gains = log_errors.loc[:, rank:].rsub(log_errors[rank], axis=0)
            if not (gains.mean() > MIN_STANDARD_ERRORS * gains.sem().fillna(0)).any():
                break
        return int(rank)

    @property
    def spectrum_rank(self) -> int | None:
        """The count of singular values that exceed those of permuted tables."""
        return None if self.spectrum is None else int(self.spectrum["above"].sum())

    def to_frame(self) -> pd.DataFrame:
        """Return the errors, with the suggested ranks.

        Returns
        -------
        DataFrame
            `errors`, with the columns suggested_rank and spectrum_rank.
        """
        ranks = {"suggested_rank": self.suggested_rank, "spectrum_rank": self.spectrum_rank}
        return self.errors.assign(**{k: np.nan if v is None else v for k, v in ranks.items()})
