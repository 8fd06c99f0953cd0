"""Find mislabelled samples by how well each sample's omics agree.

A ridge regression links each omic's principal components with the others'. The gain of a pair is
the increase in that regression's marginal likelihood if they are swapped, which has a closed form.
"""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from ..._utils.model_warnings import emit_warnings
from ..fitted import REFIT_MESSAGE, FittedModel
from .relations import PairedComponents, pair_components

# With fewer samples, the regression cannot estimate the relation of the omics.
MIN_SAMPLE_COUNT = 12
# With fewer, the regression between the omics' scores would fit any sample.
MIN_SAMPLES_PER_AXIS = 4
# Pairs are searched among this many of the samples with the largest residuals.
MAX_SEARCHED_SAMPLES = 1500
# As multiples of the mean eigenvalue. Both are large, since components are many and samples few.
RIDGE = 3
RESIDUAL_RIDGE = 2
# Most labels are correct, so the pair of this rank estimates the largest gain under the null.
# The higher ranks allow for a few true swaps.
MIN_NULL_RANK = 4
NULL_RANK_FRACTION = 0.01
# A likely pair gains this multiple of the null gain, and at least MIN_GAIN.
NULL_GAIN_FACTOR = 1.6
MIN_GAIN = 6  # a likelihood ratio of 20
# Unless this fraction of swaps would lose as much, the omics hardly predict one another, and even
# the best pair is due to chance.
MIN_LOSS_FRACTION = 0.25
MIN_LISTED_PAIRS = 10
# This estimates the power to about 0.05. A large study takes several swaps in one trial.
TRIAL_SWAP_COUNT = 80
SAMPLES_PER_TRIAL_SWAP = 100
# This many of the best pairs per sample include the disjoint pair of the null rank.
PAIRS_PER_SAMPLE = 10
CANDIDATE_COLUMNS = ["first", "second", "omic", "evidence", "likely"]


@dataclass(frozen=True, eq=False, kw_only=True)
class Swaps:
    """Pairs of samples that may be swapped.

    Attributes
    ----------
    candidates : DataFrame
        The pairs whose swap improves the fit most: ``first``, ``second``, ``omic`` (blank if there
        are only two), ``evidence`` and ``likely``, which is true if the evidence is above 1.
    power : Series
        By omic: the share of swaps of a random pair that would be called likely in this study.
    """

    candidates: pd.DataFrame
    power: pd.Series


def find_swaps(model: FittedModel) -> Swaps:
    searches = _search_omics(model)
    seed = model.settings.random_seed
    power = {name: search.estimate_power(seed) for name, search in searches.items()}
    return Swaps(
        candidates=_list_candidates(model, searches),
        power=pd.Series(power, dtype=float).reindex(model.omics).rename_axis("omic"),
    )


def find_swap_candidates(model: FittedModel) -> pd.DataFrame:
    """Return the candidates of `find_swaps`, without the cost of estimating the power."""
    return _list_candidates(model, _search_omics(model))


def get_omic_scores(model: FittedModel) -> dict[str, pd.DataFrame]:
    """Return, by omic, the out-of-fold scores from that omic alone."""
    _warn_if_not_cross_fitted(model)
    return {
        name: model.label_scores(scores, model.sample_ids).dropna()
        for name, scores in zip(model.omics, model.sample_fit.omic_scores, strict=True)
    }


def compute_omic_agreement(
    model: FittedModel, candidates: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return each sample's agreement per omic. Pass `candidates` to skip the search for swaps."""
    _warn_if_not_cross_fitted(model)
    scores = model.sample_fit.omic_scores
    values = np.full(scores.shape[:2], np.nan)
    has_scores = ~np.isnan(scores[..., 0])
    for k in range(len(scores)):
        is_shared = has_scores[k] & (has_scores.sum(axis=0) > 1)
        if is_shared.sum() >= MIN_SAMPLES_PER_AXIS * model.n_components:
            other_scores = np.nanmean(np.delete(scores, k, axis=0)[:, is_shared], axis=0)
            values[k, is_shared] = _compute_agreement(scores[k, is_shared], other_scores)
    frame = pd.DataFrame(values.T, model.scores.index, model.omics).add_suffix(" agreement")
    frame = frame.assign(disagrees=False, suspect=None)
    if model.cross_fit is not None:
        if candidates is None:
            candidates = find_swap_candidates(model)
        for pair in candidates[candidates["likely"]].itertuples():
            frame.loc[[pair.first, pair.second], "disagrees"] = True
            frame.loc[[pair.first, pair.second], "suspect"] = pair.omic
    return frame


@dataclass(frozen=True, kw_only=True)
class _SamplePair:
    first: int
    second: int
    gain: float
    omic: str | None = None


class _SwapSearch:
    """One omic's best disjoint `pairs`, and the `threshold` above which a gain is likely a swap."""

    def __init__(self, components: PairedComponents) -> None:
        self._components = components
        fits = _fit_both_directions(components.omic_components, components.other_components)
        residuals = sum(fit.compute_residual_products() for fit in fits)
        rows = np.sort(np.argsort(-residuals)[:MAX_SEARCHED_SAMPLES])
        gains = np.triu(sum(fit.compute_gains(rows) for fit in fits), 1)
        best = np.argwhere(gains > 0)[np.argsort(-gains[gains > 0])[: PAIRS_PER_SAMPLE * len(rows)]]
        indices = components.sample_indices[rows]
        self.pairs = _select_disjoint_pairs(
            [_SamplePair(first=indices[i], second=indices[j], gain=gains[i, j]) for i, j in best]
        )
        null_rank = max(MIN_NULL_RANK, int(NULL_RANK_FRACTION * len(components.sample_indices)))
        null_gain = self.pairs[null_rank - 1].gain if len(self.pairs) >= null_rank else 0
        self.threshold = max(NULL_GAIN_FACTOR * null_gain, MIN_GAIN)
        if (gains < -self.threshold).sum() < MIN_LOSS_FRACTION * len(rows) * (len(rows) - 1) / 2:
            self.threshold = max(self.threshold, NULL_GAIN_FACTOR * gains.max())

    def estimate_power(self, seed: int) -> float:
        """Refit after simulated swaps, since the regression partly fits a swap and masks it."""
        original = self._components.omic_components
        rng = np.random.default_rng(seed)
        batch_size = min(1 + len(original) // SAMPLES_PER_TRIAL_SWAP, TRIAL_SWAP_COUNT)
        gains: list[float] = []
        while len(gains) < TRIAL_SWAP_COUNT:
            rows = rng.choice(len(original), 2 * batch_size, replace=False)
            swapped = original.copy()
            swapped[rows] = original[rows[::-1]]
            fits = _fit_both_directions(swapped, self._components.other_components)
            pair_gains = sum(fit.compute_gains(rows) for fit in fits)
            gains.extend(np.fliplr(pair_gains).diagonal()[:batch_size])
        return float(np.mean(np.array(gains) > self.threshold))


class _RidgeFit:
    """A ridge regression on predictors with orthogonal columns."""

    def __init__(self, predictors: np.ndarray, responses: np.ndarray) -> None:
        squares = (predictors**2).sum(axis=0)
        # The hat matrix H is this times its transpose.
        self._hat_root = predictors / np.sqrt(squares + RIDGE * squares.mean() + 1e-100)
        self._coefficients = self._hat_root.T @ responses
        products = responses.T @ responses - self._coefficients.T @ self._coefficients
        covariance = products / len(responses)
        ridge = RESIDUAL_RIDGE * covariance.diagonal().mean() + 1e-100
        self._covariance = covariance + ridge * np.eye(len(covariance))
        self._responses = responses

    def compute_residual_products(self) -> np.ndarray:
        """Return each sample's term of the loss tr(Y' (I - H) Y precision)."""
        residuals = self._responses - self._hat_root @ self._coefficients
        return (residuals * np.linalg.solve(self._covariance, self._responses.T).T).sum(axis=1)

    def compute_gains(self, rows: np.ndarray) -> np.ndarray:
        """Return `rows` x `rows`: the decrease in the loss if the pair is swapped."""
        y = self._responses[rows]
        weighted = np.linalg.solve(self._covariance, y.T)
        root = self._hat_root[rows]
        slope = 2 * _compute_pair_products((y - root @ self._coefficients) @ weighted)
        return slope - _compute_pair_products(y @ weighted) * (
            2 - _compute_pair_products(root @ root.T)
        )


def _fit_both_directions(omic: np.ndarray, others: np.ndarray) -> tuple[_RidgeFit, _RidgeFit]:
    return _RidgeFit(others, omic), _RidgeFit(omic, others)


def _compute_pair_products(products: np.ndarray) -> np.ndarray:
    """Convert the `products` a_i . b_j to (a_i - a_j) . (b_i - b_j)."""
    diagonal = products.diagonal()
    return diagonal[:, None] + diagonal - products - products.T


def _search_omics(model: FittedModel) -> dict[str, _SwapSearch]:
    return {
        name: _SwapSearch(components)
        for name, components in zip(model.omics, pair_components(model), strict=True)
        if len(components.sample_indices) >= MIN_SAMPLE_COUNT
    }


def _list_candidates(model: FittedModel, searches: dict[str, _SwapSearch]) -> pd.DataFrame:
    pairs = [
        replace(
            pair, gain=pair.gain / search.threshold, omic=name if len(model.omics) > 2 else None
        )
        for name, search in searches.items()
        for pair in search.pairs
    ]
    ids = model.sample_ids
    rows = [
        (ids[pair.first], ids[pair.second], pair.omic, pair.gain, pair.gain > 1)
        for index, pair in enumerate(_select_disjoint_pairs(pairs))
        if index < MIN_LISTED_PAIRS or pair.gain > 1
    ]
    return pd.DataFrame(rows, columns=CANDIDATE_COLUMNS).astype({"evidence": float, "likely": bool})


def _select_disjoint_pairs(pairs: list[_SamplePair]) -> list[_SamplePair]:
    """Select greedily by gain, since a swapped sample also gains with many incorrect partners."""
    used_indices: set[int] = set()
    selected = []
    for pair in sorted(pairs, key=lambda pair: -pair.gain):
        if used_indices.isdisjoint((pair.first, pair.second)):
            used_indices.update((pair.first, pair.second))
            selected.append(pair)
    return selected


def _warn_if_not_cross_fitted(model: FittedModel) -> None:
    if len(model.omics) > 1 and model.cross_fit is None:
        emit_warnings([REFIT_MESSAGE])


def _compute_agreement(scores: np.ndarray, other_scores: np.ndarray) -> np.ndarray:
    """Return 1 minus each sample's relative leave-one-out error in predicting `scores`."""
    # A regression is needed because an omic shrinks the axes on which it has little information.
    basis = np.linalg.qr(np.column_stack((other_scores, np.ones(len(other_scores)))))[0]
    leverages = (basis**2).sum(axis=1, keepdims=True)
    residuals = (scores - basis @ (basis.T @ scores)) / np.maximum(1 - leverages, 0.01)
    # The mean squared distance from the prediction for any other sample.
    baseline = scores.var(axis=0).sum() + (scores - residuals).var(axis=0).sum() or 1
    return 1 - (residuals**2).sum(axis=1) / baseline
