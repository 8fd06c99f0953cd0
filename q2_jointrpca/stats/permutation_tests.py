"""Permutation tests of whether predictors explain responses beyond the nuisance columns.

Each test gives a P value per response, and a last one for all responses together.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, product

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtrc, fdtrc, gammaln

from ..design.dependence import compute_effective_dimension
from ..design.groups import build_indicator_matrix, factorize_labels, permute_within_groups
from ..design.study_design import StudyDesign

# The levels at which a study is tested.
SAMPLES = "samples"
BETWEEN = "subjects"
WITHIN = "samples, within subjects"

EXACT = "exact permutation"
PERMUTATION = "permutation"

# Enough to enumerate every order of seven units, or two groups of seven.
MAX_EXACT_PERMUTATIONS = 5040
# The field's convention.
N_PERMUTATIONS = 999
# Sign flips cost little, and their approximation is coarser.
N_FLIPS = 9999
# With more, the approximation is as good as permuting, and far faster.
MAX_PERMUTED_UNITS = 1000
MAX_FLIPPED_BLOCKS = 300
# A batch of permuted responses of this size stays in cache.
BATCH_CELLS = 2**16
# A residual is rounding error below this fraction of its column's norm.
TOLERANCE = 1e-7


@dataclass(frozen=True, eq=False, kw_only=True)
class DesignArrays:
    """The numeric form of a study design. Every array has one row per sample."""

    covariates: np.ndarray  # samples x columns, without an intercept
    depths: np.ndarray  # samples x tables: logarithms; NaN where a sample lacks the table
    measured: np.ndarray  # samples x omics: whether the sample has the omic
    times: np.ndarray  # sort keys for a subject's samples
    subjects: np.ndarray | None = None  # group codes
    # A fit may have removed one of the two, and it is then not tested.
    subject_levels: tuple[str, ...] = (BETWEEN, WITHIN)
    # Like `depths`, the log count of detected features. It is set only if the responses come from
    # a model in which undetected features shift a sample's scores.
    richness: np.ndarray | None = None
    # Whether a within-subject test may split subjects into time blocks, if they are few.
    splits_subjects: bool = True
    random_seed: int = 0  # for permutations, sign flips and jackknife partitions

    @classmethod
    def from_sample_count(cls, sample_count: int) -> "DesignArrays":
        """Return the design of `sample_count` independent samples without covariates."""
        empty = np.zeros((sample_count, 0))
        measured = np.ones((sample_count, 1), dtype=bool)
        return cls(covariates=empty, depths=empty, measured=measured, times=np.arange(sample_count))

    @classmethod
    def from_design(cls, design: StudyDesign, unit_column: str | None) -> "DesignArrays":
        """Return the units of `unit_column` and the time order of `design`, without covariates."""
        times = design.sample_ids.argsort().argsort()
        if design.order_column is not None:
            times = rank_times(np.asarray(design.columns[design.order_column].numbers), times)
        subjects = design.get_unit_codes(unit_column)
        return replace(cls.from_sample_count(len(times)), times=times, subjects=subjects)

    @property
    def levels(self) -> tuple[str, ...]:
        return (SAMPLES,) if self.subjects is None else self.subject_levels

    @property
    def units(self) -> np.ndarray:
        """The code of each sample's independent unit: its subject, or else the sample itself."""
        return np.arange(len(self.times)) if self.subjects is None else self.subjects

    def select_units(self, design: StudyDesign, tested_column: str) -> "DesignArrays":
        """Return these arrays with the units of a test of `tested_column`."""
        unit_column = design.choose_unit_column(tested_column)
        if unit_column == design.subject_column:
            return self
        return replace(self, subjects=design.get_unit_codes(unit_column))

    def take(self, rows: np.ndarray) -> "DesignArrays":
        return replace(
            self,
            covariates=self.covariates[rows],
            depths=self.depths[rows],
            richness=None if self.richness is None else self.richness[rows],
            measured=self.measured[rows],
            times=self.times[rows],
            subjects=None if self.subjects is None else factorize_labels(self.subjects[rows]),
        )


def rank_times(times: ArrayLike, tie_breakers: np.ndarray) -> np.ndarray:
    """Return the rank of each of `times`, from 0. Equal times are ordered by `tie_breakers`."""
    return np.lexsort((tie_breakers, np.asarray(times, dtype=float))).argsort()


@dataclass(frozen=True, eq=False, kw_only=True)
class PValues:
    """Parallel arrays of P values and their provenance."""

    values: np.ndarray
    methods: np.ndarray  # how each value was computed: EXACT, PERMUTATION or an approximation
    permutation: np.ndarray  # from the permutations alone; NaN if none was drawn


class PartialRegression:
    """Responses and predictors, with the nuisance columns projected out of both.

    The attributes `nuisance` and `predictors` are orthonormal bases.
    """

    def __init__(self, responses: np.ndarray, predictors: np.ndarray, nuisance: np.ndarray) -> None:
        basis = compute_orthonormal_basis(_normalize_columns(nuisance))
        predictors = _normalize_columns(predictors)
        residuals = responses - basis @ (basis.T @ responses)
        varies = np.linalg.norm(residuals, axis=0) > TOLERANCE * np.linalg.norm(responses, axis=0)
        self.nuisance = basis
        self.predictors = compute_orthonormal_basis(predictors - basis @ (basis.T @ predictors))
        self.responses = residuals * varies
        self.predictor_count: int = self.predictors.shape[1]
        self.residual_df: int = len(responses) - basis.shape[1] - self.predictor_count

    def compute_r_squared(self) -> np.ndarray:
        explained = _append_total(((self.predictors.T @ self.responses) ** 2).sum(axis=0))
        return np.minimum(_divide(explained, _append_total((self.responses**2).sum(axis=0))), 1)


class FreedmanLaneTest:
    """A test of independent units, whose residuals are permuted within strata.

    The explained sum of squares is divided by the residuals of the units that contribute to it,
    and not by the mean residual, so that a larger variance is not mistaken for a shift.
    """

    name = "studentised"  # the prefix of a reported test's name

    def __init__(self, regression: PartialRegression, strata: np.ndarray, seed: int) -> None:
        self.regression = regression
        self.residual_df = regression.residual_df
        self._seed = seed
        self._strata = strata
        self._basis = np.hstack((regression.predictors, regression.nuisance))
        self._weights = (regression.predictors**2).sum(axis=1)
        self._leverages = (self._basis**2).sum(axis=1)
        # A fit absorbs part of each unit's error. The mean residual substitutes for that part.
        self._residual_weights = self._weights + self._weights @ self._leverages / self.residual_df

    def run(self, approximate: bool = False) -> PValues:
        """Compute the P values. With `approximate`, draw no random permutations."""
        responses = self.regression.responses
        draw_count = 0 if approximate or len(responses) > MAX_PERMUTED_UNITS else N_PERMUTATIONS
        # Rows of the hat matrix are equal for units that are equivalent in the design.
        # The random vector only hashes those rows, so no result depends on its seed.
        hashes = self._basis @ (self._basis.T @ np.random.default_rng(0).random(len(responses)))
        classes = factorize_labels(np.column_stack((self._strata, hashes.round(10) + 0.0)))
        orders, log_count = _generate_permutations(self._strata, classes, draw_count, self._seed)
        batch_count = min(1 + len(orders) * responses.size // BATCH_CELLS, len(orders))
        batches = (responses.take(rows.T, axis=0) for rows in np.array_split(orders, batch_count))
        ratios = np.vstack([self._compute_f_ratios(batch) for batch in batches])
        # On the arctangent's scale, a perfect fit does not depend on rounding.
        return _compute_p_values(
            np.arctan(ratios), log_count, self._approximate_p_values(ratios[0]), "F approximation"
        )

    def _compute_f_ratios(self, responses: np.ndarray) -> np.ndarray:
        """Return the statistics of `responses`, which is units x permutations x responses."""
        flat = responses.reshape(len(responses), -1)
        coefficients = self._basis.T @ flat
        explained = (coefficients[: self.regression.predictor_count] ** 2).sum(axis=0)
        residuals = self._basis @ coefficients
        residuals -= flat
        expected = self._residual_weights @ np.square(residuals, out=residuals)
        shape = responses.shape[1:]
        return _divide(
            _append_total(explained.reshape(shape)), _append_total(expected.reshape(shape))
        )

    def _approximate_p_values(self, ratios: np.ndarray) -> np.ndarray:
        """Return the tails of `ratios` in an F distribution with matched moments (Box)."""
        predictors = self.regression.predictors
        responses = self.regression.responses
        residuals = responses - predictors @ (predictors.T @ responses)
        squares = _append_total(residuals**2)
        variances = squares + np.outer(self._leverages, squares.mean(axis=0))
        numerator_df = np.array(
            [compute_effective_dimension(predictors.T * v @ predictors) for v in variances.T]
        )
        weights = self._residual_weights
        denominator_df = self._weights.sum() ** 2 / (weights**2 @ (1 - self._leverages))
        dimensions = np.ones(len(ratios))
        dimensions[-1] = compute_effective_dimension(residuals.T * weights @ residuals)
        return fdtrc(numerator_df * dimensions, denominator_df * dimensions, ratios)


class SignFlipTest:
    """A test that gives each block's score a random sign, so its samples may be dependent."""

    name = "sign-flip"

    def __init__(self, regression: PartialRegression, blocks: np.ndarray, seed: int) -> None:
        self.regression = regression
        self.residual_df = regression.residual_df - int(blocks.max()) - 1
        self._seed = seed
        indicators = build_indicator_matrix(blocks)
        # Blocks x predictors x responses.
        self._scores = np.stack(
            [indicators @ (regression.predictors * y[:, None]) for y in regression.responses.T], -1
        )
        # Blocks x (predictors x nuisance columns).
        self._overlaps = np.hstack(
            [indicators @ (regression.nuisance * x[:, None]) for x in regression.predictors.T]
        )

    def run(self, approximate: bool = False) -> PValues:
        """Compute the P values. With `approximate`, draw no random signs."""
        scores = self._scores
        draw_count = 0 if approximate or len(scores) > MAX_FLIPPED_BLOCKS else N_FLIPS
        signs, log_count = _generate_signs(len(scores), draw_count, self._seed)
        sums = np.tensordot(signs, scores, 1)
        statistics = _append_total(np.einsum("fpr,fpr->fr", sums, sums))
        # Flipped predictors overlap the nuisance, which was projected out of the responses.
        overlap = np.einsum("fa,fa->f", signs @ (self._overlaps @ self._overlaps.T), signs)
        statistics /= np.maximum(1 - overlap / scores.shape[1], TOLERANCE)[:, None]
        # Sums with random signs have lighter tails than normal ones, so this is conservative.
        by_response = [*scores.transpose(2, 0, 1), scores.reshape(len(scores), -1)]
        df = np.array([compute_effective_dimension(matrix.T @ matrix) for matrix in by_response])
        ratios = _divide(statistics[0], _append_total((scores**2).sum(axis=(0, 1))))
        tails = chdtrc(df, df * ratios)
        return _compute_p_values(statistics, log_count, tails, "chi-squared approximation")


def compute_orthonormal_basis(columns: np.ndarray, tolerance: float = TOLERANCE) -> np.ndarray:
    """Return the left singular vectors of `columns` whose singular value exceeds `tolerance`."""
    # The threshold of scipy.linalg.orth is relative. It would return a basis for columns that are
    # only rounding error, so a predictor that equals a covariate would be tested.
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    return vectors[:, singular_values > tolerance]


def _compute_p_values(
    statistics: np.ndarray, log_count: float, approximations: np.ndarray, approximation_name: str
) -> PValues:
    """Return a P per column of `statistics`, which has a row per permutation, the identity first.

    `log_count` is the logarithm of the number of distinct permutations. Where no random one
    reaches the observed statistic, a lower value of `approximations` replaces the empirical P.
    Without that, no P could pass a correction for many tests.
    """
    extreme_counts = (statistics >= statistics[0] * (1 - 1e-9)).sum(axis=0)
    empirical = extreme_counts / len(statistics)
    if _is_enumerable(log_count):
        methods = np.full(len(empirical), EXACT)
        return PValues(values=empirical, methods=methods, permutation=empirical)
    minimum = max(np.exp(-log_count), np.finfo(float).tiny)
    is_permuted = len(statistics) > 1
    is_empirical = is_permuted & ((extreme_counts > 1) | (approximations >= empirical))
    return PValues(
        values=np.where(is_empirical, empirical, np.clip(approximations, minimum, empirical)),
        methods=np.where(is_empirical, PERMUTATION, approximation_name),
        permutation=np.where(is_permuted, empirical, np.nan),
    )


def _is_enumerable(log_count: float) -> bool:
    return bool(log_count < np.log(MAX_EXACT_PERMUTATIONS + 0.5))


# A report's hundreds of tests have few distinct sizes, and drawing took a third of their time.
@lru_cache(maxsize=4)
def _generate_signs(block_count: int, draw_count: int, seed: int) -> tuple[np.ndarray, float]:
    """Return read-only rows of signs, the identity first, and the log count of distinct ones."""
    # Flipping every sign changes no statistic, so the enumeration fixes the first sign.
    log_count = (block_count - 1) * np.log(2)
    if _is_enumerable(log_count):
        rows = np.array([(1, *signs) for signs in product((1, -1), repeat=block_count - 1)])
    else:
        rows = np.random.default_rng(seed).choice((1, -1), (draw_count + 1, block_count))
        rows[0] = 1
    rows = rows.astype(float)
    rows.flags.writeable = False
    return rows, log_count


def _generate_permutations(
    strata: np.ndarray, classes: np.ndarray, draw_count: int, seed: int
) -> tuple[np.ndarray, float]:
    """Return permutations within `strata`, the identity first, and the log count of distinct ones.

    Units with the same code in `classes` are equivalent. Each class lies within one stratum.
    """
    log_count = gammaln(np.bincount(strata) + 1).sum() - gammaln(np.bincount(classes) + 1).sum()
    if not _is_enumerable(log_count):
        return _draw_permutations(tuple(strata.tolist()), draw_count, seed), log_count
    partitions = []
    for stratum in np.unique(strata):
        units = np.flatnonzero(strata == stratum)
        units = units[np.argsort(classes[units], kind="stable")]
        class_sizes = np.unique(classes[units], return_counts=True)[1]
        partitions.append(_enumerate_partitions(units.tolist(), class_sizes.tolist()))
    rows = np.array([sum(by_stratum, ()) for by_stratum in product(*partitions)])
    return rows[:, np.argsort(rows[0])], log_count


@lru_cache(maxsize=4)
def _draw_permutations(strata: tuple[int, ...], count: int, seed: int) -> np.ndarray:
    """Return the identity and `count` random permutations within `strata`, as read-only rows."""
    drawn = permute_within_groups(np.array(strata), count, np.random.default_rng(seed))
    rows = np.vstack((np.arange(len(strata)), drawn))
    rows.flags.writeable = False
    return rows


def _enumerate_partitions(units: list[int], sizes: list[int]) -> Iterator[tuple[int, ...]]:
    """Yield every partition of `units` into consecutive groups of `sizes`, the identity first."""
    if len(sizes) == 1:
        yield tuple(units)
        return
    for first in combinations(units, sizes[0]):
        remaining = [unit for unit in units if unit not in first]
        yield from (first + rest for rest in _enumerate_partitions(remaining, sizes[1:]))


def _normalize_columns(columns: np.ndarray) -> np.ndarray:
    """Return the non-zero `columns` with unit norm."""
    norms = np.linalg.norm(columns, axis=0)
    return columns[:, norms > TOLERANCE] / norms[norms > TOLERANCE]


def _append_total(values: np.ndarray) -> np.ndarray:
    return np.concatenate((values, values.sum(axis=-1, keepdims=True)), axis=-1)


def _divide(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    return numerator / np.maximum(denominator, 1e-100)
