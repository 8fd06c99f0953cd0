"""Assigning samples and features to communities."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from ..solvers.normalized_svd import Scaling
from ..solvers.observed import replace_data
from ..tables.table import OmicTable

UNASSIGNED = -1
# The community that centring leaves without a factor: the sum of its loadings is low.
BASELINE = "baseline"

MAX_ITERATIONS = 100  # only guards against a cycle
# The weight of a factor's initial samples in its centroid, which might drift to other features.
ANCHOR_WEIGHT = 0.3
# A member's similarity to its centroid is at least this fraction of that of well-fitted samples.
MIN_RELATIVE_SIMILARITY = 0.15
WELL_FITTED_QUANTILE = 0.75
# Between a sample's fitted profile and its centroid. An even mixture of three has 0.58.
MIN_COSINE = 0.6
# A member feature is at least this many times as abundant in its community as elsewhere.
MIN_ENRICHMENT = 1.5
# A rotated loading's root mean square is 1, so a module's members load more than average.
MIN_MODULE_LOADING = 1.0
# A sample of a rotation that is closer to the mean than this on every module is unassigned.
MIN_SAMPLE_LOADING = 0.25


@dataclass(frozen=True, eq=False, kw_only=True)
class Centroids:
    """The centroids of spherical k-means on the samples' fitted profiles."""

    directions: np.ndarray  # communities x coordinates; unit length, or 0 for an empty community
    least_resemblance: float  # the minimum inner product of a member with its centroid

    @classmethod
    def from_seeds(cls, profiles: np.ndarray, seeds: np.ndarray) -> "Centroids":
        """Cluster `profiles`, starting from each sample's largest entry of `seeds`.

        The largest loading alone misassigns the samples that no factor fits well.
        """
        unit_profiles = _normalize_rows(profiles)
        group_count = seeds.shape[1]
        groups = seeds.argmax(axis=1)
        seed_weights = encode_one_hot(groups, group_count) * np.maximum(seeds, 0) ** 2
        anchors = _normalize_rows(seed_weights.T @ unit_profiles)
        for _ in range(MAX_ITERATIONS):
            means = _normalize_rows(encode_one_hot(groups, group_count).T @ unit_profiles)
            directions = _normalize_rows(means + ANCHOR_WEIGHT * anchors)
            similarities = profiles @ directions.T
            if np.array_equal(nearest := similarities.argmax(axis=1), groups):
                break
            groups = nearest
        reference = float(np.quantile(similarities.max(axis=1), WELL_FITTED_QUANTILE))
        return cls(directions=directions, least_resemblance=MIN_RELATIVE_SIMILARITY * reference)

    def assign_samples(self, profiles: np.ndarray) -> np.ndarray:
        """Return each profile's nearest centroid, or UNASSIGNED for an outlier or a mixture."""
        norms = np.linalg.norm(profiles, axis=1)
        thresholds = np.maximum(self.least_resemblance, MIN_COSINE * norms)
        return assign_by_argmax(profiles @ self.directions.T, thresholds)


@dataclass(frozen=True, eq=False, kw_only=True)
class Membership:
    """The communities of the fitted samples. They are indexed as the factors, then the baseline."""

    centres: Centroids
    of_samples: np.ndarray  # each sample's community index, or UNASSIGNED
    # Summed proportions: features x communities, with a last column for unassigned samples.
    amounts: sparse.csr_array

    @classmethod
    def from_profiles(
        cls, table: OmicTable, profiles: np.ndarray, seeds: np.ndarray
    ) -> "Membership":
        centroids = Centroids.from_seeds(profiles, seeds)
        groups = centroids.assign_samples(profiles)
        column_count = len(centroids.directions) + 1
        weights = 1 / table.sample_totals if table.is_positive else np.ones(len(groups))
        indices = (np.arange(len(groups)), groups % column_count)
        group_weights = sparse.csr_array((weights, indices), (len(groups), column_count))
        return cls(centres=centroids, of_samples=groups, amounts=table.values @ group_weights)

    def assign_features(self, loadings: np.ndarray) -> np.ndarray:
        """Assign each feature by its largest loading among the communities it is enriched in."""
        sums = self.amounts.toarray()
        sizes = encode_one_hot(self.of_samples, len(self.centres.directions)).sum(axis=0)
        outside_sizes = len(self.of_samples) - sizes
        inside = sums[:, :-1] / np.maximum(sizes, 1)
        outside = (sums.sum(axis=1, keepdims=True) - sums[:, :-1]) / np.maximum(outside_sizes, 1)
        is_enriched = (inside - outside > (MIN_ENRICHMENT - 1) * abs(outside)) & (sizes > 0)
        return assign_by_argmax(np.where(is_enriched[:, : loadings.shape[1]], loadings, 0), 0)


def compute_profiles(values: sparse.csr_array, scaling: Scaling, basis: np.ndarray) -> np.ndarray:
    """Project each sample, scaled to unit length, onto `basis`. Return samples x coordinates.

    With centring, the mean profile is an extra coordinate, so that k factors give k + 1 groups.
    """
    weights = 1 / scaling.row_scales
    coordinates = values.T @ (basis * weights[:, None])
    if scaling.row_means is not None:
        mean = scaling.row_means * weights
        residual = mean - basis @ (mean @ basis)
        if (norm := np.linalg.norm(residual)) > 1e-9 * np.linalg.norm(mean):
            coordinates = np.column_stack((coordinates, values.T @ (residual * weights / norm)))
    squared_norms = weights**2 @ replace_data(values, values.data**2)
    return coordinates / np.sqrt(squared_norms)[:, None]


def assign_by_argmax(scores: np.ndarray, threshold: float | np.ndarray) -> np.ndarray:
    """Return each row's argmax, or UNASSIGNED if its maximum does not exceed `threshold`."""
    return np.where(scores.max(axis=1) > threshold, scores.argmax(axis=1), UNASSIGNED)


def append_baseline(loadings: np.ndarray) -> np.ndarray:
    """Append a column to `loadings` for the direction opposite to all the factors."""
    return np.column_stack((loadings, -loadings.sum(axis=1) / np.sqrt(loadings.shape[1])))


def encode_one_hot(groups: np.ndarray, group_count: int) -> np.ndarray:
    """Return a dense matrix of units x groups, with a zero row for each unassigned unit."""
    return (groups[:, None] == np.arange(group_count)).astype(float)


def _normalize_rows(rows: np.ndarray) -> np.ndarray:
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-300)
