"""Choosing the rank: by cross-validation, and by a sign-flip test of the singular values."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from ..._utils.parallel import ParallelMap
from ..._utils.progress import show_progress
from ...solvers.als.residuals import Residuals
from ...solvers.linalg import approximate_eigenpairs, flag_group_constants
from ..factorization import SOLVERS, ALSSolver, Factorization, StoppingRule
from ..preprocessing.encoded import EncodedTables, TrainingSet
from ..preprocessing.split import count_free_dimensions, get_max_rank
from .holdout import CURVE_TOLERANCE, HoldOut, hash_features, hash_samples, subsample_by_subject
from .result import JointRPCACrossValidation

# A margin for the variation between draws of the signs.
MIN_RATIO = 1.25
# As a multiple of the median. A sample with a larger sum of squares would decide the null alone.
MAX_SAMPLE_SQUARES = 2
# Shallow samples lose rare features, which alone adds an axis with about 1% of the variance.
MIN_VARIANCE_FRACTION = 0.015
# With censored zeros, depth adds no axis, but subsampling the zeros adds one of up to 0.3%.
MIN_CENSORED_VARIANCE_FRACTION = 0.005
# Each rank needs a separate fit, and few studies can interpret more axes.
DEFAULT_MAX_COMPONENTS = 8


def limit_rank(encoded: EncodedTables, rank: int) -> int:
    """Return `rank`, lowered to what `encoded` can support in a search for the best rank."""
    return max(1, min(rank, get_max_rank(encoded), len(encoded.sample_ids) // 2))


def cross_validate(
    encoded: EncodedTables,
    max_rank: int,
    assignments: Sequence[np.ndarray],
    fold: int | None,
    parallel_map: ParallelMap,
) -> JointRPCACrossValidation:
    """Measure ranks 0 to `max_rank` in every fold, or only in `fold`, which counts from 1.

    `assignments` has a result of `assign_folds` for each repeat. Fold 1 includes the spectrum.
    """
    test_masks = [codes == code for codes in assignments for code in np.unique(codes)]
    folds = range(1, len(test_masks) + 1) if fold is None else [fold]
    results = []
    with show_progress("Cross-validating", "fold", len(folds)) as advance:
        for fold_id in folds:
            errors = _compute_fold_errors(
                encoded, test_masks[fold_id - 1], max_rank, fold_id, parallel_map
            )
            spectrum = None
            if fold_id == 1:
                training = SOLVERS[encoded.settings.solver].build_training_set(
                    encoded, parallel_map
                )
                spectrum = compute_spectrum(training, max_rank, parallel_map)
            results.append(JointRPCACrossValidation(errors=errors, spectrum=spectrum))
            advance()
    return JointRPCACrossValidation.merge(results)


def compute_spectrum(
    training: TrainingSet,
    rank: int,
    parallel_map: ParallelMap = map,
    factorization: Factorization | None = None,
) -> pd.DataFrame:
    """Compare up to `rank` axes with noise, and stop at the first that is not above it.

    `factorization` is the default solver's fit to `training` at `rank`, if one exists.
    A large study is first tested on a subsample; only a weak axis needs all of the samples.
    """
    encoded = training.encoded
    samples = subsample_by_subject(encoded, np.arange(len(encoded.sample_ids)))
    if len(samples) < len(encoded.sample_ids):
        subsample = ALSSolver().build_training_set(encoded.take(samples), parallel_map)
        spectrum = _test_axes(subsample, _fit_coarsely(subsample, rank, parallel_map), parallel_map)
        if spectrum["above"].all():
            return spectrum
    if encoded.settings.solver != "als":  # only the default solver's residuals are noise
        training = ALSSolver().build_training_set(encoded, parallel_map)
        factorization = None
    factorization = factorization or _fit_coarsely(training, rank, parallel_map)
    return _test_axes(training, factorization, parallel_map)


def _compute_fold_errors(
    encoded: EncodedTables, is_test: np.ndarray, max_rank: int, fold: int, parallel_map: ParallelMap
) -> pd.DataFrame:
    train = np.flatnonzero(~is_test)
    if max_rank >= len(train):
        raise ValueError(
            f"Fold {fold} leaves {len(train)} samples to train on, too few for "
            f"max_components={max_rank}. Lower it, or raise n_folds."
        )
    hold_out = HoldOut.from_indices(encoded, train, np.flatnonzero(is_test), parallel_map)
    frames = [hold_out.compute_errors(rank, parallel_map, fold) for rank in range(max_rank + 1)]
    return pd.concat(frames, ignore_index=True)


def _fit_coarsely(training: TrainingSet, rank: int, parallel_map: ParallelMap) -> Factorization:
    stopping = StoppingRule(tolerance=CURVE_TOLERANCE)
    return ALSSolver().factorize(training, rank, stopping, parallel_map=parallel_map)


def _test_axes(
    training: TrainingSet, factorization: Factorization, parallel_map: ParallelMap
) -> pd.DataFrame:
    """Test each axis on the residuals of earlier axes, since strong axes would inflate the null.

    Signs are flipped, and values not shuffled, because a cell's variance depends on its sample.
    """
    encoded = training.encoded
    omic_count = len(training.rows)
    weights = factorization.posterior.compute_relative_precisions(training.matrices)[:omic_count]
    fractions = [
        MIN_VARIANCE_FRACTION if matrix.zeros is None else MIN_CENSORED_VARIANCE_FRACTION
        for matrix in training.matrices[:omic_count]
    ]
    axes = factorization.axes.with_singular_values(np.ones(factorization.u.shape[1]))
    scores = axes.compute_scores(factorization.u, encoded.design_matrix)
    z = np.vstack((scores.T, encoded.design_matrix))
    noise = factorization.posterior.noise
    assert noise is not None

    def build_residuals(k: int) -> Residuals:
        coefficients, offsets = factorization.center_matrix(training, k)
        coefficients = axes.convert_coefficients(coefficients)
        return Residuals(training.matrices[k], coefficients, z, offsets, noise[k], scores.shape[1])

    omics = list(parallel_map(build_residuals, range(omic_count)))
    squares = weights @ [omic.compute_sample_squares() for omic in omics]
    squares = encoded.average_within_groups(squares[:, None]) + 1e-300
    scales = np.sqrt(np.minimum(MAX_SAMPLE_SQUARES * np.median(squares) / squares, 1))
    directions = scales**2 * scores / np.maximum(np.linalg.norm(scales * scores, axis=0), 1e-300)
    observed_squares = weights @ [omic.compute_axis_squares(directions) for omic in omics]

    sample_keys = _hash_units(encoded)
    for omic, encoding, rows in zip(omics, encoded.encoding.omics, training.rows, strict=True):
        omic.flip_signs(hash_features(encoding.feature_ids[rows]), sample_keys)
    design_matrix = encoded.design_matrix[
        flag_group_constants(encoded.design_matrix, encoded.groups)
    ]
    basis = np.linalg.qr(design_matrix.T)[0]

    def residualize(vectors: np.ndarray) -> np.ndarray:
        vectors = encoded.average_within_groups(vectors)
        return vectors - basis @ (basis.T @ vectors)

    def multiply_gram(vectors: np.ndarray) -> np.ndarray:
        vectors = scales * residualize(vectors)
        images = parallel_map(lambda omic: omic.multiply_gram(vectors), omics)
        return residualize(scales * sum(map(np.multiply, weights, images)))

    results = []
    for axis, observed in enumerate(observed_squares):
        null = approximate_eigenpairs(multiply_gram, len(basis), 1)[0][0]
        null *= _compute_concentration(encoded, axis)
        squares = (weights * fractions) @ [omic.compute_sample_squares() for omic in omics]
        min_excess = squares @ scales[:, 0] ** 2
        required = max(MIN_RATIO * null, null + min_excess)
        results.append((axis + 1, observed**0.5, null**0.5, observed > required, required**0.5))
        if observed <= required:
            break
        list(parallel_map(Residuals.subtract_axis, omics, [axis] * omic_count))
    return pd.DataFrame(results, columns=["axis", "singular_value", "permuted", "above", "needed"])


def _hash_units(encoded: EncodedTables) -> np.ndarray:
    """Return a key per sample. A subject's samples share one if they share their scores.

    Visits repeat what is particular to a subject, which a sign per visit would average away.
    """
    ids = encoded.sample_ids
    if encoded.groups is not None:
        ids = pd.Index(ids.to_series().groupby(encoded.groups).transform("min"))
    return hash_samples(ids, encoded.settings.random_seed)


def _compute_concentration(encoded: EncodedTables, removed_axis_count: int) -> float:
    """Return the factor by which removed dimensions raise the top eigenvalue of pure noise.

    Residuals lie in the dimensions that the fit left, whereas random signs spread them over all.
    """
    unit_count = len(encoded.sample_ids) if encoded.groups is None else encoded.groups.max() + 1
    free_counts = np.array(count_free_dimensions(encoded))
    remaining = np.maximum(free_counts - removed_axis_count, 1) ** -0.5
    return float(remaining.sum() / (unit_count**-0.5 + free_counts[1] ** -0.5)) ** 2
