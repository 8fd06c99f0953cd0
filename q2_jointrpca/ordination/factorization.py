"""Factorising a training set with either solver, and projecting samples on the result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from .._utils.parallel import ParallelMap
from ..solvers.als.fit import fit_als
from ..solvers.als.matrix import DataMatrix
from ..solvers.als.projection import (
    COARSE_TOLERANCE,
    EXACT_TOLERANCE,
    Posterior,
    ProjectedSamples,
    Projector,
)
from ..solvers.linalg import Axes, compute_adjusted_axes
from ..solvers.optspace import compute_calibrated_scores, fit_optspace
from .preprocessing.encoded import EncodedTables, TrainingSet
from .preprocessing.split import ENCODING_RULES

# Real studies converge in under 30 iterations, and in hundreds at a far lower tolerance.
ALS_ITERATIONS = 1000
OPTSPACE_ITERATIONS = 5  # as in gemelli
# At this precision the scores' prior is negligible, and a projection is ordinary least squares.
LEAST_SQUARES_PRECISION = 1e6


@dataclass(frozen=True, kw_only=True)
class StoppingRule:
    tolerance: float
    max_iterations: int | None = None  # None for the solver's default
    exact_scores: bool = False  # whether the scores must equal those of a projection


@dataclass(frozen=True, kw_only=True)
class Convergence:
    iterations: int
    converged: bool | None  # None for OptSpace, which has no stopping rule
    change: float | None  # in the last iteration, on the scale of the tolerance


@dataclass(frozen=True, eq=False, kw_only=True)
class Factorization:
    """The result of either solver."""

    u: np.ndarray  # samples x r, in the basis of the posterior
    posterior: Posterior
    offsets: np.ndarray  # matrices x samples
    residual_variances: np.ndarray  # per matrix
    convergence: Convergence
    axes: Axes
    loadings: list[np.ndarray]  # per omic, for the rows of its matrix

    def center_matrix(self, training: TrainingSet, index: int) -> tuple[np.ndarray, np.ndarray]:
        """Return a matrix's coefficients and offsets, with a composition's mean row at 0."""
        means = self.posterior.get_means(index)
        coefficients = training.matrices[index].center_coefficients(means)
        shift = (means[:1] - coefficients[:1]).sum(axis=0)  # 0 for a matrix without rows
        z = np.vstack((self.u.T, training.encoded.design_matrix))
        return coefficients, self.offsets[index] + shift @ z


class ALSSolver:
    """The default solver."""

    rules = ENCODING_RULES["als"]

    def build_training_set(
        self, encoded: EncodedTables, parallel_map: ParallelMap = map
    ) -> TrainingSet:
        return encoded.to_training_set(
            encoded.select_prevalent_rows(self.rules.min_feature_entries), parallel_map
        )

    def factorize(
        self,
        training: TrainingSet,
        rank: int,
        stopping: StoppingRule,
        *,
        callback: Callable[[Posterior], None] = lambda posterior: None,
        parallel_map: ParallelMap = map,
        start: np.ndarray | None = None,
    ) -> Factorization:
        """Fit `rank` axes, calling `callback` after each iteration.

        `start` holds initial scores, r x samples.
        """
        matrices = training.matrices
        design_matrix = training.encoded.design_matrix
        groups = training.encoded.groups
        result = fit_als(
            matrices,
            rank,
            design_matrix,
            groups=groups,
            tolerance=stopping.tolerance,
            max_iterations=stopping.max_iterations or ALS_ITERATIONS,
            callback=callback,
            parallel_map=parallel_map,
            initial_scores=start,
        )
        posterior = result.posterior
        z = np.vstack((result.scores, design_matrix))
        projected = ProjectedSamples(z=z[:, None], offsets=result.offsets)
        if stopping.exact_scores and any(matrix.zeros for matrix in matrices):
            # The last iteration took one Newton step, whereas a projection converges.
            projector = Projector(posterior, matrices, design_matrix, groups, parallel_map)
            projected = projector.project(EXACT_TOLERANCE, projected)
        u = projected.z[:rank, 0].T
        weighted = posterior.compute_weighted_loadings(matrices, rank)
        axes, vectors = compute_adjusted_axes(u, np.vstack(weighted), design_matrix, groups)
        loadings = np.split(vectors, np.cumsum([len(rows) for rows in weighted]))
        return Factorization(
            u=u,
            posterior=posterior,
            offsets=projected.offsets,
            residual_variances=result.residual_variances,
            convergence=Convergence(
                iterations=result.iterations,
                converged=result.change < stopping.tolerance,
                change=result.change,
            ),
            axes=axes,
            loadings=loadings[: len(training.rows)],
        )


class OptSpaceSolver(ALSSolver):
    """The published procedure. It ignores `start`, and uses ALS for the feature means and noise."""

    rules = ENCODING_RULES["optspace"]

    def factorize(
        self,
        training: TrainingSet,
        rank: int,
        stopping: StoppingRule,
        *,
        callback: Callable[[Posterior], None] = lambda posterior: None,
        parallel_map: ParallelMap = map,
        start: np.ndarray | None = None,
    ) -> Factorization:
        iterations = stopping.max_iterations or OPTSPACE_ITERATIONS
        if not rank:  # the baseline of feature means, which OptSpace cannot fit
            stopping = replace(stopping, max_iterations=iterations)
            return super().factorize(
                training, 0, stopping, callback=callback, parallel_map=parallel_map
            )
        u, axes, loadings = fit_optspace(
            [matrix.observed for matrix in training.matrices],
            rank,
            iterations,
            lambda factors: callback(_build_least_squares_posterior(factors)),
        )
        # One regression on the scores, which is half of an ALS iteration, gives means and noise.
        scales = axes.singular_values / np.sqrt(len(u))
        design_matrix = training.encoded.design_matrix
        whitened = axes.compute_scores(u, design_matrix) / scales
        result = fit_als(
            training.matrices,
            rank,
            design_matrix,
            tolerance=0,
            max_iterations=1,
            initial_scores=whitened.T,
        )
        return Factorization(
            u=whitened,
            posterior=result.posterior,
            offsets=result.offsets,
            residual_variances=result.residual_variances,
            convergence=Convergence(iterations=iterations, converged=None, change=None),
            axes=replace(axes, centre=np.zeros(rank), mixing=np.diag(scales)),
            loadings=loadings,
        )


SOLVERS = {"als": ALSSolver(), "optspace": OptSpaceSolver()}


@dataclass(frozen=True, eq=False, kw_only=True)
class Calibration:
    """The data that map OptSpace's projections to scores. ALS needs none."""

    directions: tuple[np.ndarray, ...]  # per omic: its values times OptSpace's U
    projections: np.ndarray  # omics x training samples x (r + 1)
    scores: np.ndarray

    @classmethod
    def from_scores(cls, matrices: Sequence[DataMatrix], scores: np.ndarray) -> "Calibration":
        # The constant column replaces the axis that the final centring removed.
        u = np.column_stack((scores / np.linalg.norm(scores, axis=0), np.ones(len(scores))))
        directions = tuple(matrix.observed.multiply_values(u) for matrix in matrices)
        projections = _project_values(matrices, directions)
        return cls(directions=directions, projections=projections, scores=scores)


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentSpace:
    """The part of a fit that a model stores in order to project samples."""

    rows: tuple[np.ndarray, ...]  # per omic: the features that the posterior describes
    posterior: Posterior
    axes: Axes
    calibration: Calibration | None


@dataclass(frozen=True, eq=False, kw_only=True)
class SampleFit:
    scores: np.ndarray  # samples x r
    omic_scores: np.ndarray  # omics x samples x r; NaN where a sample lacks the omic
    counts: np.ndarray  # omics x samples: observed features
    depths: np.ndarray  # omics x samples


def project_samples(
    space: LatentSpace,
    encoded: EncodedTables,
    matrices: Sequence[DataMatrix],
    parallel_map: ParallelMap,
    *,
    each_omic: bool,
) -> SampleFit:
    """Project `encoded` from all omics and, with `each_omic`, from each omic alone."""
    omic_count = len(encoded.entries)
    counts = count_observed_features(encoded, matrices)
    subsets = np.ones((1, omic_count), dtype=bool)  # projections x omics
    if each_omic:
        subsets = np.vstack((subsets, np.eye(omic_count, dtype=bool)))
    if (calibration := space.calibration) is None:
        scores = _project_als(space, encoded, matrices, each_omic, parallel_map)
    else:
        projections = _project_values(matrices, calibration.directions)
        scores = np.array(
            [
                compute_calibrated_scores(
                    projections, (counts > 0) & omics, calibration.projections, calibration.scores
                )
                for omics in subsets[:, :, None]
            ]
        )
    for levels in encoded.new_levels.values():
        _center_new_levels(scores, subsets @ (counts > 0), levels)
    omic_scores = scores[1:] if each_omic else np.full(scores.shape, np.nan)
    return SampleFit(
        scores=scores[0],
        omic_scores=np.where(counts[:, :, None] > 0, omic_scores, np.nan),
        counts=counts,
        depths=encoded.depths,
    )


def count_observed_features(encoded: EncodedTables, matrices: Sequence[DataMatrix]) -> np.ndarray:
    """Return omics x samples. Imputed zeros do not count."""
    counts = np.array([matrix.observed.totals[0] for matrix in matrices[: len(encoded.entries)]])
    if encoded.detected is not None:
        detected = [np.bincount(d.indices, minlength=d.shape[1]) for d in encoded.detected]
        counts = np.where(counts > 0, detected, 0)
    return counts.astype(int)


def _project_als(
    space: LatentSpace,
    encoded: EncodedTables,
    matrices: Sequence[DataMatrix],
    each_omic: bool,
    parallel_map: ParallelMap,
) -> np.ndarray:
    """Return projections x samples x r: from all omics, then with `each_omic` from each one."""
    design_matrix = encoded.design_matrix
    projector = Projector(space.posterior, matrices, design_matrix, encoded.groups, parallel_map)
    joint = projector.project(EXACT_TOLERANCE)
    z = joint.z
    if each_omic:
        separate = joint
        if len(encoded.entries) > 1:
            separate = projector.project(COARSE_TOLERANCE, joint, encoded.encoding.matrix_omics)
        z = np.concatenate((z, separate.z), axis=1)
    rank = len(space.axes.centre)
    return space.axes.compute_scores(z[:rank].transpose(1, 2, 0), design_matrix)


def _project_values(matrices: Sequence[DataMatrix], directions: Sequence[np.ndarray]) -> np.ndarray:
    pairs = zip(matrices, directions, strict=True)
    return np.array([matrix.observed.multiply_values_transposed(d) for matrix, d in pairs])


def _build_least_squares_posterior(factors: list[np.ndarray]) -> Posterior:
    """Return a posterior that projects on the span of `factors`, whose scale is arbitrary."""
    basis = np.linalg.qr(np.vstack(factors))[0]
    coefficients = np.column_stack((basis, np.zeros(len(basis))))  # the feature means are 0
    by_omic = np.split(coefficients, np.cumsum([len(v) for v in factors[:-1]], dtype=int))
    return Posterior.from_coefficients(by_omic, np.full(len(factors), LEAST_SQUARES_PRECISION))


def _center_new_levels(scores: np.ndarray, is_projected: np.ndarray, levels: pd.Series) -> None:
    """Give each of `levels` a mean score of 0 in place, as the adjustment does for known levels."""
    for level in levels.dropna().unique():
        for subset_scores, mask in zip(scores, is_projected, strict=True):
            if (rows := mask & (levels == level).to_numpy()).any():
                subset_scores[rows] -= subset_scores[rows].mean(axis=0)
