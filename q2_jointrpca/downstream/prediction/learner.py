"""The predictor of one fold: a stacked ensemble of ridge regressions and extra trees."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import nnls
from scipy.spatial.distance import cdist

from ...ordination.fit import fit_model
from ...ordination.results.projection import project_tables
from ...ordination.settings import Settings
from ...solvers.observed import sum_arrays
from ...stats.abundance import compute_sample_minima
from ...tables.collection import MultiOmicTables
from ...tables.table import OmicTable
from .evaluation import assign_stratified_folds, compute_stratum_means

# Beyond this many training cells, only the most prevalent features are used.
MAX_CELLS = 20_000_000
BATCH_CELLS = 2**22
EPSILON = 1e-6

INNER_FOLDS = 4
MAX_AXIS_COUNT = 10
SAMPLES_PER_AXIS = 4
# The axes only define distances between samples, so a few iterations on common features suffice.
AXIS_SETTINGS = Settings(
    zeros="censored", weighting="balanced", max_iterations=8, min_feature_frequency=3
)
# Ridge penalties, as fractions of a sample's variance. They are fixed, since a small study has
# only enough data to choose the ensemble's weights.
DENSE_PENALTY = 0.1
AXES_PENALTY = 0.3
SIGNATURE_PENALTY = 0.3
# The penalty of each ridge regression on the top features, by their count.
SPARSE_PENALTIES = {10: SIGNATURE_PENALTY, 100: 1.5}
FOREST_FEATURES = 500
TREES_PER_FOLD = 25
FEATURE_FRACTION_PER_SPLIT = 0.15
# The ensemble's weights are shrunk towards equal ones, by a prior of this many subjects.
PRIOR_UNIT_COUNT = 10
# The count of random splits in stability selection.
STABILITY_SPLIT_COUNT = 50


@dataclass(frozen=True, eq=False, kw_only=True)
class TableFeatures:
    """A table as samples x features, centred, with a mean variance of 1. A missing value is 0."""

    rows: np.ndarray  # the indices of the features in the table
    values: np.ndarray  # for amounts, logarithms; for a composition, the clr
    ranks: np.ndarray
    is_training: np.ndarray

    @cached_property
    def standardized_ranks(self) -> np.ndarray:
        return self.ranks / (self.ranks[self.is_training].std(axis=0) + EPSILON)

    @cached_property
    def kernels(self) -> np.ndarray:
        """Three linear kernels. An omic's weight grows with the root of its feature count."""
        standardized = self.values / (self.values[self.is_training].std(axis=0) + EPSILON)
        kernels = np.array([x @ x.T for x in (self.ranks, self.values, standardized)])
        return kernels / max(len(self.rows), 1) ** 0.5


def encode_table(
    table: OmicTable, indices: np.ndarray, is_training: np.ndarray, cohorts: np.ndarray
) -> TableFeatures:
    """Encode `table`, whose samples are at `indices` in `is_training` and `cohorts`.

    The filter, ranks, centres and scales are learnt from the training samples only.
    """
    train_mask = is_training[indices]
    counts = table.magnitudes.sign() @ train_mask
    rows = np.argsort(-counts, kind="stable")[: MAX_CELLS // max(train_mask.sum(), 1)]
    rows = np.sort(rows[counts[rows] > 1])
    amounts = table.values[rows].toarray()
    values = amounts
    if table.kind.has_abundances:
        values = np.log(amounts + compute_sample_minima(table) / 2)
    if table.kind.is_compositional:
        values -= np.nansum(values, axis=0) / np.maximum(np.isfinite(values).sum(axis=0), 1)
        amounts /= table.sample_totals
    encoded = np.zeros((2, len(is_training), len(rows)), dtype=np.float32)
    if len(rows):
        cohorts = cohorts[indices]
        per_feature = table.transform == "standardize"
        encoded[0, indices] = _scale_rows(values, train_mask, cohorts, per_feature=per_feature).T
        ranks = _rank_rows(amounts, train_mask)
        encoded[1, indices] = _scale_rows(ranks, train_mask, cohorts, per_feature=False).T
    return TableFeatures(rows=rows, values=encoded[0], ranks=encoded[1], is_training=is_training)


class Learner:
    """Predicts the samples at the indices `test` from those at `train`.

    Its methods take the targets of all `sample_ids`, and read only those of `train`. Predictions
    are deviations from the training mean.
    """

    def __init__(
        self,
        features: Mapping[OmicTable, TableFeatures],
        sample_ids: pd.Index,
        train: np.ndarray,
        test: np.ndarray,
    ) -> None:
        self._train = train
        self._test = test
        self._ranks = np.hstack([encoded.standardized_ranks for encoded in features.values()])
        self._values = np.hstack([encoded.values for encoded in features.values()])
        kernels = sum_arrays(encoded.kernels for encoded in features.values())
        self._kernels = [(kernel, DENSE_PENALTY) for kernel in kernels]
        with suppress(ValueError):  # too few features, or omics that share no sample
            self._kernels.append((_compute_axis_kernel(features, sample_ids, train), AXES_PENALTY))

    def predict(
        self, targets: np.ndarray, units: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Predict `targets` with the ensemble, weighted in inner folds that keep `units` whole."""
        train = self._train
        if not np.ptp(units[train]):  # with one subject, the inner folds must split its samples
            units = np.arange(len(units))
        folds = assign_stratified_folds(targets[train], units[train], INNER_FOLDS, rng)
        inner_predictions = []
        inner_targets = []
        forest_predictions = []
        for fold in np.unique(folds):
            inner_train = train[folds != fold]
            inner_test = train[folds == fold]
            order = _sort_features(self._ranks[inner_train], targets[inner_train])
            predicted_rows = np.append(inner_test, self._test)
            forest = self._predict_forest(order, targets, inner_train, predicted_rows, rng)
            ridges = self._predict_ridges(order, targets, inner_train, inner_test)
            inner_predictions.append([*ridges, forest[: len(inner_test)]])
            inner_targets.append(targets[inner_test] - targets[inner_train].mean(axis=0))
            forest_predictions.append(forest[len(inner_test) :])
        weights = _fit_ensemble_weights(
            np.hstack(inner_predictions), np.vstack(inner_targets), len(np.unique(units[train]))
        )
        order = _sort_features(self._ranks[train], targets[train])
        ridges = self._predict_ridges(order, targets, train, self._test)
        return np.tensordot(weights, [*ridges, np.mean(forest_predictions, axis=0)], 1)

    def predict_by_signature(self, targets: np.ndarray, size: int) -> np.ndarray:
        """Predict `targets` by a ridge regression on the top `size` features."""
        features = _sort_features(self._ranks[self._train], targets[self._train])[:size]
        return self._predict_sparse(features, SIGNATURE_PENALTY, targets, self._train, self._test)

    def predict_permutations(self, targets: np.ndarray, size: int) -> np.ndarray:
        """Predict `targets`, samples x permutations x columns, with two cheap predictors.

        Return 2 x test samples x permutations x columns: by all features, and by the top `size`.
        """
        train = self._train
        test = self._test
        flat = targets.reshape(len(targets), -1)
        dense = sum(
            _predict_kernel_ridge(kernel, penalty, flat, train, test)
            for kernel, penalty in self._kernels
        )
        sparse = []
        size = min(size, self._ranks.shape[1])
        train_ranks = self._ranks[train]
        test_ranks = self._ranks[test]
        batch_count = 1 + flat.shape[1] * train_ranks.shape[1] // BATCH_CELLS
        for batch in np.array_split(flat[train], min(batch_count, flat.shape[1]), axis=1):
            z_scores = _compute_z_scores(train_ranks, batch)
            thresholds = np.partition(abs(z_scores).T, -size)[:, -size]
            sparse.append(test_ranks @ (z_scores * (abs(z_scores) >= thresholds)))
        return np.array([dense, np.hstack(sparse)]).reshape(2, len(test), *targets.shape[1:])

    def _predict_ridges(
        self, order: np.ndarray, targets: np.ndarray, train: np.ndarray, test: np.ndarray
    ) -> list[np.ndarray]:
        """Return the predictions of each kernel, and of the leading features in `order`."""
        return [
            _predict_kernel_ridge(kernel, penalty, targets, train, test)
            for kernel, penalty in self._kernels
        ] + [
            self._predict_sparse(order[:count], penalty, targets, train, test)
            for count, penalty in SPARSE_PENALTIES.items()
        ]

    def _predict_sparse(
        self,
        features: np.ndarray,
        penalty: float,
        targets: np.ndarray,
        train: np.ndarray,
        test: np.ndarray,
    ) -> np.ndarray:
        from sklearn.linear_model import Ridge  # slow to import

        ranks = self._ranks[:, features].astype(float)
        ridge = Ridge(penalty * len(features)).fit(ranks[train], _center_columns(targets[train]))
        return ridge.predict(ranks[test]).reshape(len(test), -1)

    def _predict_forest(
        self,
        order: np.ndarray,
        targets: np.ndarray,
        train: np.ndarray,
        test: np.ndarray,
        rng: np.random.Generator,
    ) -> np.ndarray:
        """Return the mean prediction of extra trees on the leading features in `order`."""
        from sklearn import config_context
        from sklearn.tree import ExtraTreeRegressor

        values = self._values[:, order[:FOREST_FEATURES]]
        x_train = np.asfortranarray(values[train])
        y_train = _center_columns(targets[train])
        x_test = values[test]
        state = np.random.RandomState(rng.integers(2**31))
        # Tree by tree: in a small study, scikit-learn's forest spends most of its time copying.
        tree = ExtraTreeRegressor(max_features=FEATURE_FRACTION_PER_SPLIT, random_state=state)
        with config_context(skip_parameter_validation=True):
            predictions = [
                tree.fit(x_train, y_train, check_input=False).predict(x_test, check_input=False)
                for _ in range(TREES_PER_FOLD)
            ]
        return np.mean(predictions, axis=0).reshape(len(test), -1)


def select_signature(
    ranks: np.ndarray,
    labels: pd.DataFrame,
    targets: pd.DataFrame,
    units: np.ndarray,
    size: int,
    rng: np.random.Generator,
) -> pd.DataFrame:
    """Return the `size` features that are selected most often in random halves of `units`.

    `ranks` is samples x features, and `labels` has a row per feature.
    """
    y = targets.to_numpy()
    counts = np.zeros(ranks.shape[1])
    for _ in range(STABILITY_SPLIT_COUNT):
        halves = assign_stratified_folds(y, units, 2, rng)
        for half in np.unique(halves):
            counts[_sort_features(ranks[halves == half], y[halves == half])[:size]] += 1
    correlations = _compute_z_scores(ranks, y) / np.sqrt(len(y))
    best_columns = abs(correlations).argmax(axis=1)
    if y.shape[1] == 2:  # of two classes, report the one that is not the reference
        best_columns[:] = 1
    features = labels.assign(
        frequency=counts / STABILITY_SPLIT_COUNT / (halves.max() + 1),
        correlation=correlations[np.arange(len(counts)), best_columns].astype(float),
        correlated_with=targets.columns[best_columns],
    )
    return features.iloc[np.lexsort((-features["correlation"].abs(), -counts))[:size]]


def _rank_rows(values: np.ndarray, train_mask: np.ndarray) -> np.ndarray:
    """Return twice the midrank of each of `values` among the training values of its row."""
    ranks = np.empty(values.shape)
    for out, row, reference in zip(ranks, values, np.sort(values[:, train_mask]), strict=True):
        np.add(reference.searchsorted(row, "left"), reference.searchsorted(row, "right"), out=out)
    ranks[np.isnan(values)] = np.nan
    return ranks


def _scale_rows(
    values: np.ndarray, train_mask: np.ndarray, cohorts: np.ndarray, *, per_feature: bool
) -> np.ndarray:
    """Centre each row within `cohorts`. Scale to unit variance `per_feature`, or on average."""
    centered = values - np.nanmean(values[:, train_mask], axis=1, keepdims=True)
    np.nan_to_num(centered, copy=False)
    if cohorts.any():
        centered -= compute_stratum_means(centered.T, cohorts, train_mask).T
    variances = (centered[:, train_mask] ** 2).mean(axis=1, keepdims=True)
    return centered / np.sqrt((variances if per_feature else variances.mean()) + 1e-300)


def _center_columns(targets: np.ndarray) -> np.ndarray:
    return targets - targets.mean(axis=0)


def _compute_z_scores(ranks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return features x columns of `targets`: correlations times the root of the sample count."""
    targets = _center_columns(targets) / (targets.std(axis=0) + EPSILON)
    norms = np.sqrt(len(ranks) * ranks.var(axis=0)) + EPSILON
    # With each column contiguous, selecting its top features is several times as fast.
    return (targets.T.astype(ranks.dtype) @ ranks / norms).T


def _sort_features(ranks: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Return the column indices of `ranks`, by decreasing correlation with any of `targets`."""
    return np.argsort(-abs(_compute_z_scores(ranks, targets)).max(axis=1), kind="stable")


def _compute_axis_kernel(
    tables: Collection[OmicTable], sample_ids: pd.Index, train: np.ndarray
) -> np.ndarray:
    """Return a Gaussian kernel of all `sample_ids`, on Joint-RPCA axes fitted to `train`.

    Raise ValueError if the axes cannot be fitted.
    """
    train_tables = tuple(
        t.filter_ids("sample", t.sample_ids.isin(sample_ids[train])) for t in tables
    )
    feature_count = sum(len(table.feature_ids) for table in tables)
    rank = min(MAX_AXIS_COUNT, min(len(train), feature_count) // SAMPLES_PER_AXIS)
    settings = replace(AXIS_SETTINGS, n_components=rank)
    model, _ = fit_model(MultiOmicTables(tables=train_tables), settings, None, 0, 1, map)
    frames = [model.scores]
    held_out = (t.filter_ids("sample", ~t.sample_ids.isin(sample_ids[train])) for t in tables)
    test_tables = tuple(replace(t, name_is_stated=True) for t in held_out if len(t.sample_ids))
    with suppress(ValueError):  # no test sample has a feature of the model
        frames.append(project_tables(model, MultiOmicTables(tables=test_tables), None, 1).scores)
    scores = pd.concat(frames).reindex(sample_ids, fill_value=0).to_numpy()
    distances = cdist(scores, scores, "sqeuclidean").astype(np.float32)
    bandwidth = np.median(distances[np.ix_(train, train)]) + EPSILON
    return np.exp(-distances / bandwidth)


def _predict_kernel_ridge(
    kernel: np.ndarray, penalty: float, targets: np.ndarray, train: np.ndarray, test: np.ndarray
) -> np.ndarray:
    """Predict `targets` at `test`, in the single precision of `kernel`, which `penalty` allows."""
    rows = kernel[np.append(train, test)].take(train, axis=1)
    rows -= rows[: len(train)].mean(axis=0, dtype=float).astype(rows.dtype)
    rows -= rows.mean(axis=1, keepdims=True)
    gram = rows[: len(train)]
    gram[np.diag_indices_from(gram)] += penalty * gram.diagonal().mean() + EPSILON
    factor = cho_factor(gram.T, overwrite_a=True, check_finite=False)
    y_train = _center_columns(targets[train]).astype(rows.dtype)
    return rows[len(train) :] @ cho_solve(factor, y_train, check_finite=False)


def _fit_ensemble_weights(
    predictions: np.ndarray, targets: np.ndarray, unit_count: int
) -> np.ndarray:
    """Return non-negative weights that fit `targets` by the members' held-out `predictions`."""
    count = len(predictions)
    norm = np.linalg.norm(targets) + 1e-300
    prior_weight = np.sqrt(PRIOR_UNIT_COUNT / unit_count)
    design = np.vstack((predictions.reshape(count, -1).T / norm, prior_weight * np.eye(count)))
    response = np.append(targets / norm, np.full(count, prior_weight / count))
    weights = nnls(design, response, maxiter=1000)[0] + EPSILON
    # Scores of classes are ranked across folds, so every fold must have them on one scale.
    return weights / weights.sum() if targets.shape[1] > 1 else weights
