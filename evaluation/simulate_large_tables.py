"""Large sparse tables for measuring time and memory, built without dense intermediates."""

import biom
import numpy as np
from scipy import sparse
from scipy.special import ndtri

from q2_jointrpca.simulate import make_sequential_ids


def simulate_large_study(
    n_samples: int, n_features: int, density: float, n_omics: int = 1, seed: int = 0
) -> dict[str, biom.Table]:
    """Simulate three factors, observed at random in a share `density` of the cells."""
    rng = np.random.default_rng(seed)
    tables = {}
    scores = rng.standard_normal((n_samples, 3))
    samples = make_sequential_ids("s", n_samples)
    per_feature = max(round(density * n_samples), 1)
    stride = n_samples // per_feature
    for omic in range(n_omics):
        columns = rng.integers(stride, size=(n_features, per_feature), dtype=np.int32)
        columns += np.arange(per_feature, dtype=np.int32) * stride
        values = np.empty(columns.shape)
        for start in range(0, n_features, 2000):
            block = columns[start : start + 2000]
            loadings = rng.standard_normal((len(block), 3)) * (1, 0.7, 0.5)
            logs = np.einsum("fsk,fk->fs", scores[block], loadings) + rng.normal(
                5, 1, (len(block), 1)
            )
            values[start : start + 2000] = np.ceil(np.exp(logs + rng.normal(0, 0.7, block.shape)))
        indptr = np.arange(n_features + 1, dtype=np.int32) * per_feature
        matrix = sparse.csr_matrix(
            (values.ravel(), columns.ravel(), indptr), (n_features, n_samples)
        )
        tables[f"omic{omic}"] = biom.Table(
            matrix, list(make_sequential_ids(f"o{omic}-", n_features)), list(samples)
        )
    return tables


def simulate_censored_study(
    n_samples: int, n_features: int, density: float
) -> dict[str, biom.Table]:
    """Simulate three factors, observed only in each feature's highest share `density` of cells."""
    rng = np.random.default_rng(0)
    scores = rng.standard_normal((3, n_samples), dtype=np.float32)
    # Drawing every cell's noise would take longer than the fits, so features share a pool of it.
    noise_pool = rng.standard_normal(100 * n_samples, dtype=np.float32)
    columns = []
    values = []
    for loadings in rng.standard_normal((n_features, 3)) * (0.5, 0.35, 0.25):
        limit = -ndtri(density) * np.sqrt(1 + loadings @ loadings)
        logs = (
            loadings.astype(np.float32) @ scores
            + noise_pool[rng.integers(99 * n_samples) :][:n_samples]
        )
        columns.append(np.flatnonzero(logs > np.float32(limit)).astype(np.int32))
        values.append(np.exp(logs[columns[-1]] - limit))
    indptr = np.cumsum([0, *map(len, columns)])
    matrix = sparse.csr_matrix(
        (np.concatenate(values), np.concatenate(columns), indptr), (n_features, n_samples)
    )
    return {
        "omic": biom.Table(
            matrix,
            list(make_sequential_ids("f", n_features)),
            list(make_sequential_ids("s", n_samples)),
        )
    }
