"""Choosing held-out samples, and measuring their errors in each iteration of a fit."""

from dataclasses import replace

import numpy as np
import pandas as pd

from ..._utils.formatting import format_count
from ..._utils.parallel import ParallelMap
from ...solvers.als.matrix import DataMatrix, RowBlock
from ...solvers.als.projection import COARSE_TOLERANCE, Posterior, ProjectedSamples, Projector
from ...solvers.als.residuals import ScoredCells
from ...solvers.observed import select_entries
from ..factorization import SOLVERS, StoppingRule
from ..preprocessing.encoded import EncodedTables, TrainingSet
from .result import ALL_OMICS, STATISTICS, JointRPCACrossValidation

# The other four fifths determine a sample's scores nearly as well as all of its cells.
HIDDEN_FRACTION = 0.2
MAX_HIDDEN_KEY = np.uint32(HIDDEN_FRACTION * 2**32)
DEFAULT_TEST_SAMPLES = 10  # as in gemelli
# A fit to a subsample of this size has nearly the loadings of a fit to all samples.
MIN_SUBSAMPLE_SAMPLES = 1000
MIN_SUBSAMPLE_SUBJECTS = 200
# Errors converge long before the axes do, so a fit that only gives errors stops here.
CURVE_TOLERANCE = 0.05


class HoldOut:
    """The errors of the samples in `test`, under fits to `training`.

    There are two tasks: reconstruction of all cells from all cells, and prediction of hidden cells
    from the visible ones.
    """

    def __init__(self, training: TrainingSet, test: EncodedTables) -> None:
        self._training = training
        self._test = test
        sample_keys = hash_samples(test.sample_ids, test.settings.random_seed)
        matrices = test.build_matrices(training.rows)
        visible_matrices = list(matrices)  # a hidden entry's value is hidden; its presence is not
        all_cells = []
        hidden_cells = []
        for k, rows in enumerate(training.rows):
            matrix = matrices[k]
            row_keys = hash_features(test.encoding.omics[k].feature_ids[rows])
            entries = matrix.shift_entries(test.entries[k][rows])
            keys = row_keys.repeat(np.diff(entries.indptr)) * sample_keys[entries.indices]
            is_hidden = keys < MAX_HIDDEN_KEY
            all_cells.append(ScoredCells(entries=entries, matrix=matrix))
            hidden = _mask_zeros(matrix, row_keys, sample_keys, keep_hidden=True)
            hidden_cells.append(
                ScoredCells(entries=select_entries(entries, is_hidden), matrix=hidden)
            )
            visible = test.build_matrix(k, rows, select_entries(entries, ~is_hidden))
            visible_matrices[k] = _mask_zeros(visible, row_keys, sample_keys, keep_hidden=False)
        self._tasks = [(matrices, all_cells), (visible_matrices, hidden_cells)]
        self._projections: list[ProjectedSamples | None] = [None, None]  # each task's warm start
        # Both are tasks x omics x samples; there is one array of squared errors per iteration.
        self._cell_counts = np.array([[c.count_cells() for c in cells] for _, cells in self._tasks])
        self._squared_errors: list[np.ndarray] = []

    @classmethod
    def from_indices(
        cls, encoded: EncodedTables, train: np.ndarray, test: np.ndarray, parallel_map: ParallelMap
    ) -> "HoldOut":
        training = SOLVERS[encoded.settings.solver].build_training_set(
            encoded.take(train), parallel_map
        )
        return cls(training, encoded.take(test))

    def compute_errors(self, rank: int, parallel_map: ParallelMap, fold: int = 1) -> pd.DataFrame:
        """Fit `rank` axes to CURVE_TOLERANCE, and return the errors of each iteration."""
        settings = self._test.settings
        stopping = StoppingRule(tolerance=CURVE_TOLERANCE, max_iterations=settings.max_iterations)
        SOLVERS[settings.solver].factorize(
            self._training, rank, stopping, callback=self.record_errors, parallel_map=parallel_map
        )
        return self.pop_errors(rank, fold)

    def compute_baseline_error(self, parallel_map: ParallelMap) -> float | None:
        """Return the prediction error at rank 0, or None if it is not positive."""
        error = JointRPCACrossValidation(errors=self.compute_errors(0, parallel_map)).final_error(0)
        return error if error > 0 else None

    def record_errors(self, posterior: Posterior) -> None:
        """Project the test samples on one iteration's `posterior`, and store their errors."""
        squares = []
        for task, (matrices, cells) in enumerate(self._tasks):
            start = self._projections[task]
            if start is not None and len(start.z) != posterior.width:
                start = None
            projector = Projector(posterior, matrices, self._test.design_matrix, self._test.groups)
            projected = projector.project(COARSE_TOLERANCE, start)
            self._projections[task] = projected
            squares.append(
                [c.compute_squared_errors(posterior, k, projected) for k, c in enumerate(cells)]
            )
        self._squared_errors.append(np.array(squares))

    def pop_errors(self, rank: int, fold: int = 1) -> pd.DataFrame:
        """Return the recorded errors as in `JointRPCACrossValidation.errors`, and clear them."""
        squares = _prepend_omic_total(np.array(self._squared_errors))
        self._squared_errors = []
        counts = _prepend_omic_total(self._cell_counts)
        sample_counts = (counts > 0).sum(axis=-1)
        with np.errstate(invalid="ignore", divide="ignore"):
            rms = np.where(counts > 0, np.sqrt(squares / counts), 0)
            means = rms.sum(axis=-1) / sample_counts
            deviations = np.where(counts > 0, rms - means[..., None], 0)
            sds = np.sqrt((deviations**2).sum(axis=-1) / sample_counts)
        statistics = (values[:, task].ravel() for task in (0, 1) for values in (means, sds))
        omics = [ALL_OMICS, *self._test.encoding.names]
        iteration_count = len(squares)
        return pd.DataFrame(
            {
                "rank": rank,
                "fold": fold,
                "omic": omics * iteration_count,
                "iteration": np.arange(1, iteration_count + 1).repeat(len(omics)),
                "n_samples": np.tile(sample_counts[0], iteration_count),
                **dict(zip(STATISTICS, statistics, strict=True)),
            }
        )


def choose_test_samples(
    encoded: EncodedTables, n_test_samples: int | None, rank: int
) -> np.ndarray:
    """Flag random samples. Prefer those with every omic and, if possible, split no subject."""
    sample_count = len(encoded.sample_ids)
    max_count = sample_count - max(rank + 1, 2)
    if n_test_samples is None:
        n_test_samples = max(1, min(DEFAULT_TEST_SAMPLES, sample_count // 4, max_count))
    elif n_test_samples > max_count:
        raise ValueError(
            f"n_test_samples={n_test_samples} leaves too few of the "
            f"{format_count(sample_count, 'sample')} to train on. Hold out at most {max_count}; a "
            "quarter or less is usual."
        )
    units = get_holdout_units(encoded)
    if n_test_samples + np.bincount(units).max() > max_count:
        units = np.arange(sample_count)
    sizes = np.bincount(units)
    mean_omic_counts = np.bincount(units, (encoded.depths > 0).sum(axis=0)) / sizes
    tie_breakers = np.random.default_rng(encoded.settings.random_seed).random(len(sizes))
    order = np.lexsort((tie_breakers, -mean_omic_counts))
    unit_count = np.searchsorted(sizes[order].cumsum(), n_test_samples) + 1
    return np.isin(units, order[:unit_count])


def get_holdout_units(encoded: EncodedTables) -> np.ndarray:
    """Return a code per sample for the unit that is held out whole: its subject, or itself."""
    return np.arange(len(encoded.sample_ids)) if encoded.subjects is None else encoded.subjects


def subsample_by_subject(encoded: EncodedTables, samples: np.ndarray) -> np.ndarray:
    """Return the indices `samples` or, if there are many, a random subset of whole subjects."""
    if len(samples) <= MIN_SUBSAMPLE_SAMPLES:
        return samples
    groups = get_holdout_units(encoded)[samples]
    sizes = np.bincount(groups)
    order = np.random.default_rng(encoded.settings.random_seed).permutation(np.flatnonzero(sizes))
    group_count = np.searchsorted(sizes[order].cumsum(), MIN_SUBSAMPLE_SAMPLES) + 1
    return samples[np.isin(groups, order[: max(group_count, MIN_SUBSAMPLE_SUBJECTS)])]


def assign_folds(groups: np.ndarray, n_folds: int, seed: int, repeat: int) -> np.ndarray:
    """Return each sample's fold. In random order, each of `groups` joins the smallest fold."""
    # scikit-learn's GroupKFold takes a seed only from 1.6, and QIIME 2 2024 has 1.4. Without one,
    # every repeat would have the same folds.
    sizes = np.bincount(groups)
    if n_folds > len(sizes):
        raise ValueError(f"n_folds={n_folds} is more than the {len(sizes)} samples or groups.")
    folds = np.empty(len(sizes), dtype=int)
    fold_sizes = np.zeros(n_folds)
    for group in np.random.default_rng([seed, repeat]).permutation(len(sizes)):
        folds[group] = fold_sizes.argmin()
        fold_sizes[folds[group]] += sizes[group]
    return folds[groups]


def hash_features(ids: pd.Index) -> np.ndarray:
    """Return an odd key per ID. Its product with a sample's key is a random number for the cell.

    The number then depends on neither the order of the input nor the other cells.
    """
    return pd.util.hash_array(ids.to_numpy(), categorize=False).astype(np.uint32) | np.uint32(1)


def hash_samples(ids: pd.Index, seed: int) -> np.ndarray:
    keys = pd.util.hash_array(ids.to_numpy(), categorize=False) + np.uint64(seed % 2**64)
    return pd.util.hash_array(keys).astype(np.uint32) | np.uint32(1)


def _mask_zeros(
    matrix: DataMatrix, row_keys: np.ndarray, sample_keys: np.ndarray, *, keep_hidden: bool
) -> DataMatrix:
    """Return `matrix` with only its hidden zeros, or only its visible ones."""
    if matrix.zeros is None:
        return matrix

    def mask_block(block: RowBlock) -> RowBlock:
        tiles = []
        for tile in block.tiles:
            keys = np.multiply.outer(row_keys[block.rows][tile.rows], sample_keys[tile.samples])
            mask = (keys < MAX_HIDDEN_KEY) == keep_hidden
            tiles.append(replace(tile, mask=mask if tile.mask is None else mask & tile.mask))
        return replace(block, tiles=tiles)

    blocks = [mask_block(block) for block in matrix.zeros.blocks]
    return replace(matrix, zeros=replace(matrix.zeros, blocks=blocks))


def _prepend_omic_total(by_omic: np.ndarray) -> np.ndarray:
    return np.concatenate((by_omic.sum(axis=-2, keepdims=True), by_omic), axis=-2)
