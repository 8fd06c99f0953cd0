"""The iteration of the default solver. docs/methods.md states the model and the updates."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..._utils.parallel import ParallelMap
from .. import linalg
from ..linalg import flag_group_constants, map_eigenvalues
from .anderson import AndersonAccelerator
from .initialization import MIN_RELATIVE_COUNT, center_matrix, compute_principal_scores
from .matrix import DataMatrix, Linearization, RowBlock, sum_by_row
from .projection import Posterior, SampleEquations, build_row_factors, sum_by_sample

# Blocks are solved in batches of about this size, since each numpy call has a fixed cost.
BATCH_CELLS = 2**19
BATCH_MATRIX_ELEMENTS = 2**18
# The fraction of a matrix's variance that the prior first assigns to each axis.
INITIAL_AXIS_FRACTION = 1 / 8
# As a fraction of a matrix's variance. Noise-free input would otherwise have infinite precision.
MIN_NOISE_FRACTION = 1e-6
# With zeros, the noise update is not a bound, and far from the solution it can be negative.
MAX_NOISE_DECREASE = 2
# Bounds MacKay's update where the data are uninformative, as for a constant covariate.
MIN_DETERMINED_FRACTION = 0.02
# In the norm of a step, scores count by their root mean square, and other parameters less.
OFFSET_WEIGHT = 0.3
VARIANCE_WEIGHT = 0.03
# With up to this many samples, the tolerance is a step in radians. The default of 0.01 then leaves
# an axis about 7% of its sampling error from its limit.
REFERENCE_SAMPLE_COUNT = 50
# More samples do not tighten the tolerance further, since no plot or test would change.
MAX_SAMPLE_COUNT = 1000
# The logarithm of the ratio of singular values from which an axis's step counts in full.
SEPARATED_GAP = 0.1
# Tied axes cannot be separated, but their span must still converge.
MIN_GAP_WEIGHT = 0.25
# A fit that takes longer crosses plateaus, where short steps understate the remaining distance.
PLATEAU_ITERATIONS = 8
MAX_PLATEAU_FACTOR = 2
# Without zeros the scores converge at once, while the noise that shrinks the loadings still falls.
NOISE_CHANGE_WEIGHT = 2

Batch = list[tuple[int, RowBlock]]  # each block with the index of its matrix


@dataclass(frozen=True, eq=False, kw_only=True)
class ALSResult:
    posterior: Posterior
    scores: np.ndarray  # r x samples, in the basis of `posterior`
    offsets: np.ndarray  # matrices x samples
    residual_variances: np.ndarray  # per matrix
    iterations: int
    change: float  # in the last iteration; the fit converged if it is below the tolerance


@dataclass(frozen=True, eq=False, kw_only=True)
class _State:
    """The input of one iteration."""

    scores: np.ndarray  # r x samples
    covariances: np.ndarray  # of the scores: packed x samples
    offsets: np.ndarray  # matrices x samples
    offset_covariances: np.ndarray  # with the scores: r x matrices x samples
    log_priors: np.ndarray  # logarithms of the precisions of w, so that mixtures stay definite
    log_noise: np.ndarray  # per matrix
    coefficients: np.ndarray  # E[w] of the rows that have zeros, at which those are linearised

    def to_vector(self) -> np.ndarray:
        return np.concatenate([array.ravel() for array in vars(self).values()])

    def with_vector(self, vector: np.ndarray) -> "_State":
        """Return a state of the same shapes, whose arrays are views of `vector`."""
        arrays = {}
        start = 0
        for name, array in vars(self).items():
            arrays[name] = vector[start : start + array.size].reshape(array.shape)
            start += array.size
        return _State(**arrays)


def fit_als(
    matrices: Sequence[DataMatrix],
    rank: int,
    design_matrix: np.ndarray,
    *,
    groups: np.ndarray | None = None,
    tolerance: float,
    max_iterations: int,
    callback: Callable[[Posterior], None] = lambda posterior: None,
    parallel_map: ParallelMap = map,
    initial_scores: np.ndarray | None = None,
) -> ALSResult:
    """Iterate until `compute_change` is below `tolerance`.

    `design_matrix` is columns x samples, with ones first. Samples with the same code in `groups`
    share their scores. `callback` receives the posterior of each accepted iteration.
    """
    problem = _Problem(matrices, rank, design_matrix, groups, parallel_map, initial_scores)
    state = problem.initial_state
    accelerator = AndersonAccelerator(_build_norm_weights(state))
    point = state.to_vector()
    iterations = 0
    while iterations < max_iterations:
        try:
            with np.errstate(all="ignore"):
                posterior, equations = problem.update_features(state)
                scores, covariances = equations.solve_scores(
                    posterior.precisions, design_matrix, groups
                )
                z = np.concatenate((scores, design_matrix))
                squares = problem.compute_squared_errors(posterior, equations, z, covariances)
                next_state = problem.update_priors(
                    state, posterior, equations, z, covariances, squares
                )
                image = next_state.to_vector()
        except np.linalg.LinAlgError:
            image = point * np.nan
        if not accelerator.accepts(point, image):
            point = accelerator.backtrack()
            state = state.with_vector(point)
            continue
        if not np.isfinite(image).all():
            raise FloatingPointError("The fit overflowed. Rescale the tables' values.")
        iterations += 1
        callback(posterior)
        change = problem.compute_change(state, next_state, posterior, scores)
        change *= np.clip(iterations / PLATEAU_ITERATIONS, 1, MAX_PLATEAU_FACTOR)
        if change < tolerance:
            break
        point = accelerator.extrapolate(point, image)
        state = state.with_vector(point)
    return ALSResult(
        posterior=posterior,
        scores=scores,
        offsets=equations.compute_offsets(z),
        residual_variances=squares / problem.entry_counts,
        iterations=iterations,
        change=float(change),
    )


class _Problem:
    """The constants of a fit, and the steps of one iteration."""

    def __init__(
        self,
        matrices: Sequence[DataMatrix],
        rank: int,
        design_matrix: np.ndarray,
        groups: np.ndarray | None,
        parallel_map: ParallelMap,
        initial_scores: np.ndarray | None,
    ) -> None:
        self._matrices = matrices
        self._rank = rank
        self._log_lengths = np.zeros(rank)  # of the axes, in the previous iteration
        self._width = rank + len(design_matrix)
        self._design_matrix = design_matrix
        self._design_basis = np.linalg.qr(design_matrix.T)[0]
        self._parallel_map = parallel_map
        self._batches = _build_batches(matrices, self._width)
        self._weights = np.array([matrix.weight for matrix in matrices])
        self._is_compositional = np.array([matrix.is_compositional for matrix in matrices])
        self._has_zeros = np.array([matrix.zeros is not None for matrix in matrices])
        row_counts = np.array([len(matrix.observed.rows) for matrix in matrices])
        self._coefficient_ends = np.cumsum(row_counts * self._has_zeros)
        # At least 1, since a fold or a resample may leave a matrix empty.
        self._row_counts = np.maximum(row_counts, 1)
        self.entry_counts = np.maximum([m.observed.totals[0].sum() for m in matrices], 1)
        effective_counts = np.maximum([m.effective_counts.sum() for m in matrices], 1)

        # A group's scores have one prior, and only its constant columns can be regressed out.
        sample_count = design_matrix.shape[1]
        self._prior_shares = np.ones(sample_count)
        if groups is not None:
            self._prior_shares /= np.bincount(groups)[groups]
        self._removable = rank + np.flatnonzero(flag_group_constants(design_matrix, groups))

        centered = list(parallel_map(center_matrix, matrices))
        variances = np.array([matrix.variance for matrix in centered])
        noise_groups = np.array([matrix.noise_group for matrix in matrices])
        pooled_weights = (noise_groups[:, None] == noise_groups) * self._weights
        self._noise_pooling = pooled_weights / (pooled_weights @ self.entry_counts)[:, None]
        self._min_squares = MIN_NOISE_FRACTION * variances * self.entry_counts
        noise = self._noise_pooling @ (variances * self.entry_counts)
        # Added to the second moments of w: twice the least value that keeps an axis of pure noise
        # from shrinking to 0, and negligible beside a real axis.
        self.pseudo_moments = noise * np.sqrt(self._row_counts * sample_count)
        self.pseudo_moments *= np.minimum(self._row_counts, sample_count) / effective_counts

        if initial_scores is None:
            # A sample's regression divides by its cell count. This power starts nearest to that.
            precisions = self._weights / noise
            counts = np.array([matrix.observed.totals[0] for matrix in matrices])
            sizes = (precisions * effective_counts / self.entry_counts) @ counts
            scales = (sizes / sizes.mean() + MIN_RELATIVE_COUNT) ** (-1 / 3)
            _, vectors = compute_principal_scores(
                centered, precisions, design_matrix, rank, parallel_map, scales
            )
            initial_scores = vectors.T * np.sqrt(sample_count)
        prior_variances = np.outer(variances * INITIAL_AXIS_FRACTION, np.ones(self._width))
        prior_variances[:, rank] += [m.means @ m.means for m in centered] / self._row_counts
        means = [
            m.means[: len(m.means) * used]
            for m, used in zip(centered, self._has_zeros, strict=True)
        ]
        self.initial_state = _State(
            scores=initial_scores,
            covariances=np.zeros((linalg.get_packed_size(rank), sample_count)),
            offsets=np.array([matrix.offsets for matrix in centered]),
            offset_covariances=np.zeros((rank, len(matrices), sample_count)),
            log_priors=-np.log(prior_variances)[:, :, None] * np.eye(self._width),
            log_noise=np.log(noise),
            coefficients=np.outer(np.concatenate(means), np.eye(self._width)[rank]),
        )

    def update_features(self, state: _State) -> tuple[Posterior, SampleEquations]:
        """Solve each feature's ridge regression, and build the samples' equations in the same pass.

        Both use the same weights and responses, while a block is still in cache.
        """
        matrices = self._matrices
        width = self._width
        noise = np.exp(state.log_noise)
        z = np.concatenate((state.scores, self._design_matrix))
        sample_count = z.shape[1]
        coefficients = np.split(state.coefficients, self._coefficient_ends[:-1])
        priors = linalg.pack_symmetric(
            map_eigenvalues(np.exp, state.log_priors).transpose(1, 2, 0)
        ).T
        # Per sample: packed E[z z'], then E[a z].
        score_moments = linalg.pack_outer_products(z)
        score_moments[: len(state.covariances)] += state.covariances
        offset_moments = z[:, None] * state.offsets
        offset_moments[: self._rank] += state.offset_covariances
        linearizations = []
        factors = []
        for k, matrix in enumerate(matrices):
            linearizations.append(Linearization(matrix, z, state.offsets[k], noise[k]))
            sample_moments = np.concatenate((score_moments, offset_moments[:, k]))
            factors.append(
                [(f.T / noise[k]).astype(matrix.dtype, order="C") for f in (sample_moments, z)]
            )
        moments = tuple(
            np.empty((len(m.observed.rows), len(score_moments) + width)) for m in matrices
        )

        def process_batch(batch: Batch) -> list[tuple[int, np.ndarray]]:
            ends = np.cumsum([block.row_count for _, block in batch])
            systems = np.empty((len(score_moments) + width, ends[-1]))
            views = np.split(systems, ends[:-1], axis=1)
            terms = [linearizations[k].weigh_cells(block, coefficients[k]) for k, block in batch]
            for (k, block), cells, system in zip(batch, terms, views, strict=True):
                weight_sums, response_sums = sum_by_row(cells, block.row_count, *factors[k])
                np.add(weight_sums.T[:-width], priors[k, :, None], out=system[:-width])
                np.subtract(response_sums.T, weight_sums.T[-width:], out=system[-width:])
            _solve_systems(systems, width)
            sums = []
            for (k, block), cells, solution in zip(batch, terms, views, strict=True):
                moments[k][block.rows] = solution.T
                row_factors = build_row_factors(solution.T, matrices[k].dtype)
                sums.append((k, sum_by_sample(cells, row_factors, sample_count, width)))
            return sums

        # Summed in a fixed order, so that the result does not depend on the thread count.
        totals = np.zeros((len(matrices), sample_count, len(score_moments) + 2 * width + 2))
        for batch_sums in self._parallel_map(process_batch, self._batches):
            for k, block_sums in batch_sums:
                totals[k] += block_sums
        posterior = Posterior(
            moments=moments, precisions=self._weights / noise, width=width, noise=noise
        )
        return posterior, SampleEquations(totals, matrices, width)

    def compute_squared_errors(
        self,
        posterior: Posterior,
        equations: SampleEquations,
        z: np.ndarray,
        covariances: np.ndarray,
    ) -> np.ndarray:
        """Return each matrix's expected sum of squared errors, from which its noise follows."""
        assert posterior.noise is not None
        rank = self._rank
        normal = equations.normal_matrices
        base = equations.base_offsets
        slopes = np.einsum("pqkn,qn->pkn", normal, z) - 2 * equations.right_sides
        squares = np.einsum("pkn,pn->k", slopes, z)
        squares += (base * (equations.weight_sums * base - 2 * equations.response_sums)).sum(axis=1)
        squares += [matrix.observed.totals[2].sum() for matrix in self._matrices]
        squares += np.einsum("ijkn,ijn->k", normal[:rank, :rank], covariances)
        squares += posterior.noise * equations.has_offset.sum(axis=1) + self._min_squares
        offsets = equations.compute_offsets(z)
        for k in np.flatnonzero(self._has_zeros).tolist():
            # A zero contributes its slope times its fitted height, and not a squared error. The
            # difference is the sum over the zeros of response times fit.
            observed = self._matrices[k].observed
            entry_products = observed.multiply_values_transposed(posterior.get_means(k)).T
            squares[k] += np.vdot(equations.response_products[:, k] - entry_products, z)
            squares[k] += (equations.response_sums[k] - observed.totals[1]) @ offsets[k]
            previous = posterior.noise[k] * self.entry_counts[k]
            squares[k] = max(squares[k], previous / MAX_NOISE_DECREASE)
        return squares

    def update_priors(
        self,
        state: _State,
        posterior: Posterior,
        equations: SampleEquations,
        z: np.ndarray,
        covariances: np.ndarray,
        squares: np.ndarray,
    ) -> _State:
        """Return the next state, with updated priors and noise, in the whitened basis.

        The mean w of a composition moves into its offsets. Neither change alters a fitted value.
        """
        rank = self._rank
        width = self._width
        means = [posterior.get_means(k) for k in range(len(self._matrices))]
        sizes = self._row_counts[:, None, None]
        moment_sums = np.array([np.ones(len(rows)) @ rows for rows in posterior.moments])
        shifts = moment_sums[:, -width:] * (self._is_compositional / self._row_counts)[:, None]
        mean_squares = np.array([w.T @ w for w in means]) / sizes
        signals = mean_squares - shifts[:, None] * shifts[..., None]
        signals += self.pseudo_moments[:, None, None] * np.eye(width) / sizes
        spreads = linalg.unpack_symmetric(moment_sums.T, width).T / sizes - mean_squares
        priors = _update_precisions(state.log_priors, signals, spreads)

        z_moments = (z * self._prior_shares) @ z.T + priors.T @ (
            self._weights * self.pseudo_moments
        )
        z_moments[:rank, :rank] += covariances @ self._prior_shares
        basis = self._compute_whitening_basis(z_moments)
        mixing = basis[:rank, :rank]
        mean_w = equations.mean_coefficients - shifts.T[:, :, None] * equations.has_offset
        mixed_covariances = np.tensordot(mixing, covariances, 1)
        centered = [means[k] - shifts[k] for k in np.flatnonzero(self._has_zeros)]
        return _State(
            scores=basis[:rank] @ z,
            covariances=linalg.pack_symmetric(mixing @ mixed_covariances),
            offsets=equations.base_offsets - linalg.sum_products(mean_w, z),
            offset_covariances=-np.einsum("ijn,jkn->ikn", mixed_covariances, mean_w[:rank]),
            log_priors=map_eigenvalues(np.log, basis @ priors @ basis.T),
            log_noise=np.log(self._noise_pooling @ squares),
            coefficients=np.vstack([np.zeros((0, width)), *centered]) @ np.linalg.inv(basis),
        )

    def _compute_whitening_basis(self, z_moments: np.ndarray) -> np.ndarray:
        """Return the matrix that regresses the design out of the scores, and whitens them.

        The priors favour this basis, and plain iterations would approach it slowly.
        """
        rank = self._rank
        basis = np.eye(self._width)
        cross = z_moments[self._removable]
        slopes = np.linalg.solve(cross[:, self._removable], cross[:, :rank])
        basis[:rank, self._removable] = -slopes.T
        covariance = basis[:rank] @ z_moments[:, :rank] / self._prior_shares.sum()
        basis[:rank] = map_eigenvalues(lambda values: values**-0.5, covariance) @ basis[:rank]
        return basis

    def compute_change(
        self, state: _State, next_state: _State, posterior: Posterior, scores: np.ndarray
    ) -> float:
        """Return the largest step of an axis relative to its sampling error, or of a log scale.

        An axis's distance from its limit is about its step divided by its spectral gap, and its
        sampling error 1 / sqrt(samples) divided by the same gap. So their ratio needs no gap.
        """
        noise_change = NOISE_CHANGE_WEIGHT * abs(next_state.log_noise - state.log_noise).max()
        if not self._rank:
            return noise_change
        loadings = np.vstack(posterior.compute_weighted_loadings(self._matrices, self._rank))
        basis = self._design_basis
        span, triangle = np.linalg.qr(scores.T - basis @ (basis.T @ scores.T))
        variances, rotation = np.linalg.eigh(triangle @ (loadings.T @ loadings) @ triangle.T)
        previous_span = np.linalg.qr(np.hstack((basis, state.scores.T)))[0]
        axes = span @ rotation
        steps = np.linalg.norm(axes - previous_span @ (previous_span.T @ axes), axis=0)
        sample_count = np.clip(len(axes), REFERENCE_SAMPLE_COUNT, MAX_SAMPLE_COUNT)
        steps *= np.sqrt(sample_count / REFERENCE_SAMPLE_COUNT)
        # The data cannot separate an axis from a close neighbour, so its error is larger.
        log_lengths = np.log(np.maximum(variances, 1e-300)) / 2
        gaps = np.diff(log_lengths, prepend=-np.inf, append=np.inf)
        steps *= np.clip(np.minimum(gaps[:-1], gaps[1:]) / SEPARATED_GAP, MIN_GAP_WEIGHT, 1)
        steps = np.maximum(steps, abs(log_lengths - self._log_lengths))
        self._log_lengths = log_lengths
        # The scores of an axis that the data do not support shrink to 0, and have no direction.
        steps *= np.linalg.norm(triangle.T @ rotation, axis=0) / np.sqrt(len(axes))
        return max(steps.max(), noise_change)


def _solve_systems(systems: np.ndarray, width: int) -> None:
    """Replace each column's packed normal matrix and right side by packed E[w w'] and E[w]."""
    covariances = linalg.unpack_symmetric(systems, width)
    linalg.invert_in_place(covariances)
    systems[-width:] = linalg.multiply_vectors(covariances, systems[-width:])
    systems[:-width] = linalg.pack_outer_products(systems[-width:], covariances)


def _update_precisions(
    log_precisions: np.ndarray, signals: np.ndarray, spreads: np.ndarray
) -> np.ndarray:
    """Return MacKay's update of each matrix's prior precision of w.

    The EM update of the covariance is ``signals + spreads``: the mean square of E[w] plus the mean
    posterior covariance. In a sparse table the second term mostly repeats the old prior, so EM is
    slow. This update has the same fixed points, and divides `signals` by the determined fraction.
    """
    roots = map_eigenvalues(lambda logs: np.exp(logs / 2), log_precisions)
    identity = np.eye(roots.shape[1])
    # After an extrapolation a posterior can be wider than its prior, and a fraction negative.
    fractions = identity - roots @ spreads @ roots
    determined = map_eigenvalues(
        lambda f: np.sqrt(np.maximum(f, 0) + MIN_DETERMINED_FRACTION), fractions
    )
    determined = determined @ roots
    scaled_signals = roots @ signals @ roots + MIN_DETERMINED_FRACTION * identity
    return determined.swapaxes(1, 2) @ np.linalg.solve(scaled_signals, determined)


def _build_batches(matrices: Sequence[DataMatrix], width: int) -> list[Batch]:
    batches: list[Batch] = []
    load = np.inf
    for index, matrix in enumerate(matrices):
        for block in matrix.blocks:
            element_count = block.row_count * width**2
            size = max(block.cell_count / BATCH_CELLS, element_count / BATCH_MATRIX_ELEMENTS)
            if load + size > 1:
                batches.append([])
                load = 0
            batches[-1].append((index, block))
            load += size
    return batches


def _build_norm_weights(state: _State) -> np.ndarray:
    """Return weights for the elements of a state's vector, without the coefficients at its end."""
    vector = np.full(len(state.to_vector()), state.offsets.shape[1] ** -0.5)
    weights = state.with_vector(vector)
    weights.offsets[:] *= OFFSET_WEIGHT
    weights.log_priors[:] = VARIANCE_WEIGHT
    weights.log_noise[:] = VARIANCE_WEIGHT
    return vector[: len(vector) - state.coefficients.size]
