"""Detect technical causes of axes: outlying samples, depth, low overlap and long gradients."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import betaln, hyp2f1

from ..._utils.model_warnings import ModelWarning
from ..._utils.parallel import ParallelMap
from ...solvers.linalg import compute_leading_eigenpairs
from ...solvers.observed import Observed, sum_arrays
from ...tables.filters import has_varying_depth
from ...tables.input_validation import build_control_warnings
from ...tables.replaced_zeros import build_zero_warnings
from ..factorization import Convergence
from ..fitted import FittedModel
from ..preprocessing.encoded import TrainingSet

# Influential samples are at most this fraction of all samples, or this count in a small study.
MAX_INFLUENTIAL_FRACTION = 0.1
MAX_INFLUENTIAL_COUNT = 3
# They hold more of the axis's variance than all the other samples do.
MIN_VARIANCE_SHARE = 0.5
# The probability that any equally large subset of normal scores holds such a share.
MAX_INFLUENTIAL_PROBABILITY = 0.001
# Among fewer samples, even one extreme outlier can occur by chance.
MIN_INFLUENCE_SAMPLES = 10

# Below this, depth explains under a tenth of the variance of the ranks on an axis.
MIN_DEPTH_CORRELATION = 0.3
# A small study exceeds that by chance, and every axis is compared with every table's depth.
MIN_DEPTH_Z_SCORE = 3
# With fewer samples, MIN_DEPTH_Z_SCORE requires a correlation above 0.75.
MIN_DEPTH_SAMPLES = 16
# The ratio of the 90th to the 10th percentile of depth.
MIN_UNEVEN_DEPTH_RATIO = 10
# In a denser table, detection limits affect too few cells to create an axis.
MAX_SPARSE_DENSITY = 0.8

# With fewer shared samples, or under half of the possible count, an omic's axes are weakly linked.
MIN_SHARED_SAMPLES = 10

# Fewer points always have gaps, and always lie near some parabola.
MIN_GRADIENT_SAMPLES = 25
# If a typical pair shares more features, so do any two ends, and the SVD is skipped.
MAX_PAIRWISE_SHARED_FRACTION = 0.6
# In an arch, a parabola in the first axis explains most of the second.
MIN_PARABOLA_R_SQUARED = 0.5
# In a ring, the radii have half the coefficient of variation of a Gaussian's, which is 0.52.
MAX_RING_VARIATION = 0.25
# With clusters, the three widest gaps cover about half of the arch, or more.
MAX_GAP_FRACTION = 0.45
# Feature turnover is nearly complete once the ends share under a quarter of their features.
MAX_END_SHARED_FRACTION = 0.25
# The samples at each end: about four in the smallest study.
END_FRACTION = 0.15
# A few hundred features per sample show a gradient, so a larger table's features are subsampled.
BASE_GRADIENT_ENTRIES = 1_000_000
GRADIENT_ENTRIES_PER_SAMPLE = 200


def collect_fit_warnings(
    training: TrainingSet, convergence: Convergence, parallel_map: ParallelMap
) -> tuple[ModelWarning, ...]:
    """Return the warnings that a fit to `training` stores in its model."""
    warnings = build_control_warnings(training.encoded.sample_ids)
    if convergence.converged is False:
        values = {"iterations": convergence.iterations}
        warnings.append(ModelWarning(code="not-converged", values=values))
    tables = [matrix.observed for matrix in training.matrices[: len(training.rows)]]
    if _has_dominant_gradient(tables, parallel_map):
        warnings.append(ModelWarning(code="gradient"))
    for omic in training.encoded.encoding.omics:
        warnings += build_zero_warnings(omic.name, omic.replaced_share, omic.zero_replacement)
    return tuple(warnings)


def find_influential_samples(model: FittedModel) -> dict[str, tuple[list[str], float]]:
    """Return, by axis, any few samples (such as blanks) that dominate it, and their share."""
    n = model.n_train
    sizes = np.arange(1, get_max_influential_count(n) + 1)
    log_subset_counts = -np.log(n + 1) - betaln(n - sizes + 1, sizes + 1)
    influential = {}
    for axis, scores in model.scores.iloc[:n].items():
        shares = compute_variance_shares(scores).iloc[: len(sizes)]
        cumulative = shares.cumsum().to_numpy()
        remainders = np.clip(1 - cumulative, 1e-300, 1 - MIN_VARIANCE_SHARE)
        log_tails = _compute_log_beta_cdf((n - 1 - sizes) / 2, sizes / 2, remainders)
        is_unlikely = log_tails + log_subset_counts < np.log(MAX_INFLUENTIAL_PROBABILITY)
        dominates = is_unlikely & (cumulative > MIN_VARIANCE_SHARE)
        if dominates.any():
            # Include the samples that are at least half as extreme as the last required one.
            count = int((shares > shares.iloc[dominates.argmax()] / 4).sum())
            influential[axis] = list(shares.index[:count]), float(cumulative[count - 1])
    return influential


def get_max_influential_count(sample_count: int) -> int:
    count = max(MAX_INFLUENTIAL_COUNT, round(MAX_INFLUENTIAL_FRACTION * sample_count))
    return min(count, sample_count // 4)


def compute_variance_shares(scores: pd.Series) -> pd.Series:
    """Return each sample's share of the sum of squares of `scores`, in descending order."""
    squares = (scores - scores.mean()).pow(2).sort_values(ascending=False, kind="stable")
    return squares / (squares.sum() or 1)


def build_depth_table(model: FittedModel) -> pd.DataFrame:
    """Return samples x omics: totals or, if those do not vary, counts of detected features."""
    columns = {}
    for omic, totals, counts in zip(
        model.encoding.omics, model.sample_fit.depths, model.sample_fit.counts, strict=True
    ):
        if omic.has_abundances and has_varying_depth(totals[counts > 0]):
            columns[f"{omic.name} total"] = np.where(counts > 0, totals, np.nan)
        elif omic.has_abundances and np.ptp(counts[counts > 0]):
            columns[f"{omic.name} features detected"] = np.where(counts > 0, counts, np.nan)
    return pd.DataFrame(columns, model.scores.index)


def is_depth_of_sparse_omic(model: FittedModel, depth_column: str) -> bool:
    """Return whether the omic of `depth_column` has a density below MAX_SPARSE_DENSITY."""
    suffix = " total" if depth_column.endswith(" total") else " features detected"
    is_in_omic = model.feature_omics == depth_column.removesuffix(suffix)
    return bool(model.prevalence[is_in_omic].mean() < MAX_SPARSE_DENSITY)


def correlate_axes_with_depths(model: FittedModel) -> pd.DataFrame:
    """Return Spearman's rho of each axis with each depth: depth, axis, rho, flagged, fold."""
    rows = []
    scores = model.scores
    for name, column in build_depth_table(model).items():
        depth = column.dropna()
        fold = depth.quantile(0.9) / depth.quantile(0.1)
        cutoff = max(MIN_DEPTH_CORRELATION, MIN_DEPTH_Z_SCORE / np.sqrt(len(depth)))
        with np.errstate(invalid="ignore"):  # an axis may be constant
            correlations = scores.loc[depth.index].rank().corrwith(depth.rank()).fillna(0)
        rows += [(name, axis, rho, abs(rho) > cutoff, fold) for axis, rho in correlations.items()]
    return pd.DataFrame(rows, columns=["depth", "axis", "rho", "flagged", "fold"])


def find_weakly_linked_omics(model: FittedModel) -> dict[str, tuple[int, int]]:
    """Return the shared and the total sample count of each omic that shares too few samples."""
    omic_counts = model.has_omic.sum(axis=0)
    counts = {}
    for name, mask in zip(model.omics, model.has_omic, strict=True):
        shared_count = int((mask & (omic_counts > 1)).sum())
        possible_count = min(mask.sum(), (omic_counts > mask).sum())
        if shared_count < max(possible_count / 2, min(MIN_SHARED_SAMPLES, len(mask))):
            counts[name] = shared_count, int(mask.sum())
    return counts


def find_similar_ids(model: FittedModel) -> list[list[str]]:
    """Return groups of IDs that differ only by case or punctuation, and have no omic in common."""
    keys = model.sample_ids.str.casefold().str.replace(r"[\W_]+", "_", regex=True).str.strip("_")
    is_duplicate = keys.duplicated(keep=False)
    has_omic = pd.DataFrame(model.has_omic.T, model.sample_ids)[is_duplicate]
    groups = has_omic.groupby(keys[is_duplicate].to_numpy())
    return [list(group.index) for _, group in groups if group.sum().max() == 1]


def compute_shared_fraction(feature_counts: np.ndarray, n_samples: int) -> float:
    """Return the probability that a feature of one sample is in another; 1 for few `n_samples`."""
    counts = feature_counts.astype(float)
    return counts @ counts / (counts.sum() * n_samples) if n_samples >= MIN_GRADIENT_SAMPLES else 1


def _compute_log_beta_cdf(a: np.ndarray, b: np.ndarray, x: np.ndarray) -> np.ndarray:
    """Return log(betainc(a, b, x)). betainc itself underflows for thousands of samples."""
    series = hyp2f1(a + b, 1, a + 1, x)
    return a * np.log(x) + b * np.log1p(-x) + np.log(series / a) - betaln(a, b)


def _has_dominant_gradient(tables: Sequence[Observed], parallel_map: ParallelMap) -> bool:
    """Return whether one gradient, such as soil pH, dominates the table with the least sharing.

    A gradient bends the first two axes of the presence pattern into an arch, but so do a few
    clusters or one strong factor. So also require no gaps, and ends that share few features.
    """
    fractions = [
        compute_shared_fraction(table.feature_counts, int(np.count_nonzero(table.totals[0])))
        for table in tables
    ]
    if min(fractions) > MAX_PAIRWISE_SHARED_FRACTION:
        return False
    table = tables[fractions.index(min(fractions))]
    is_measured = table.totals[0] > 0
    first, second = _compute_presence_axes(table, is_measured, parallel_map)[is_measured].T
    angles = np.arctan2(second, first)
    sorted_angles = np.sort(angles)
    gaps = np.diff(sorted_angles, append=sorted_angles[0] + 2 * np.pi)
    # The widest gap is the arch's opening; the next three would be those between clusters.
    inner_gaps = np.sort(gaps)[:-1]
    if not _is_arch(first, second) or inner_gaps[-3:].sum() >= MAX_GAP_FRACTION * inner_gaps.sum():
        return False
    positions = (angles - sorted_angles[(gaps.argmax() + 1) % len(gaps)]) % (2 * np.pi)
    low, high = np.quantile(positions, (END_FRACTION, 1 - END_FRACTION))
    end_masks = np.zeros((len(is_measured), 2))
    end_masks[is_measured] = np.column_stack((positions <= low, positions >= high))
    prevalences = table.multiply_mask(end_masks / end_masks.sum(axis=0))
    return prevalences.min(axis=1).sum() / prevalences.sum(axis=0).min() < MAX_END_SHARED_FRACTION


def _compute_presence_axes(
    table: Observed, is_measured: np.ndarray, parallel_map: ParallelMap
) -> np.ndarray:
    """Return samples x 2: the leading principal components of the presence pattern of `table`."""
    # Samples are scaled to unit length, so that depth does not become an axis.
    scales = is_measured / np.sqrt(np.maximum(table.totals[0], 1))
    mean = is_measured / np.sqrt(is_measured.sum())
    max_entries = BASE_GRADIENT_ENTRIES + GRADIENT_ENTRIES_PER_SAMPLE * len(mean)
    blocks = table.blocks[:: 1 + int(table.totals[0].sum() // max_entries)]

    def multiply_gram(vectors: np.ndarray) -> np.ndarray:
        scaled = (scales * (vectors - np.multiply.outer(mean, mean @ vectors)).T).T
        image = (
            scales * sum_arrays(parallel_map(lambda b: b.mask_t @ (b.mask @ scaled), blocks)).T
        ).T
        return image - np.multiply.outer(mean, mean @ image)

    return compute_leading_eigenpairs(multiply_gram, len(is_measured), 2, 0.05)[1]


def _is_arch(first: np.ndarray, second: np.ndarray) -> bool:
    """Accept a parabola, or most of a ring, since a very long gradient curls its ends inwards."""
    powers = np.vander(first, 3)
    fitted = powers @ np.linalg.lstsq(powers, second, rcond=None)[0]
    radii = np.hypot(first, second)
    is_ring = radii.std() < MAX_RING_VARIATION * radii.mean()
    return is_ring or fitted @ fitted > MIN_PARABOLA_R_SQUARED
