"""Simulated studies with uneven depth, dropouts or overdispersion."""

from dataclasses import replace

import numpy as np
import pandas as pd

from q2_jointrpca import simulate

STRENGTHS = np.array([1, 0.7, 0.5])


def _resample_counts(planted, draw_counts):
    tables = {
        name: pd.DataFrame(
            draw_counts(table.to_numpy() / table.to_numpy().sum(axis=1, keepdims=True)),
            table.index,
            table.columns,
        )
        for name, table in planted.tables.items()
    }
    return replace(planted, tables=tables)


def simulate_uneven_depth(seed, strengths=0.4 * STRENGTHS, n_samples=90):
    """Simulate weak loadings and a log depth with a standard deviation of 1.5."""
    rng = np.random.default_rng([seed, 1])

    def draw_counts(proportions):
        depths = np.maximum(3000 * rng.lognormal(0, 1.5, len(proportions)), 20).astype(int)
        return rng.multinomial(depths, proportions)

    return _resample_counts(
        simulate.generate_study(n_samples, strengths, reads=None, seed=seed), draw_counts
    )


def drop_random_cells(table, rate, rng):
    return table * (rng.random(table.shape) > rate)


def simulate_dropouts(seed, rate=0.3, reads=100_000):
    rng = np.random.default_rng([seed, 2])
    planted = simulate.generate_study(90, reads=reads, seed=seed)
    tables = {name: drop_random_cells(table, rate, rng) for name, table in planted.tables.items()}
    return replace(planted, tables=tables)


def simulate_heavy_tails(seed):
    """Simulate negative binomial counts with per-feature dispersion and Student's t noise."""
    rng = np.random.default_rng([seed, 3])

    def draw_counts(proportions):
        sizes = rng.lognormal(0, 1, proportions.shape[1])
        means = 3000 * rng.lognormal(0, 1, (len(proportions), 1)) * proportions
        means *= np.exp(0.5 * np.clip(rng.standard_t(3, proportions.shape), -16, 16))
        return rng.negative_binomial(sizes, sizes / (sizes + means))

    return _resample_counts(
        simulate.generate_study(90, reads=None, noise=0, seed=seed), draw_counts
    )


CASES = {
    "90 samples, 3,000 reads": lambda seed: simulate.generate_study(90, reads=3000, seed=seed),
    "24 samples": lambda seed: simulate.generate_study(24, reads=3000, seed=seed),
    "300 reads": lambda seed: simulate.generate_study(90, reads=300, seed=seed),
    "weak loadings, uneven depth": simulate_uneven_depth,
    "30% of a deep table lost": simulate_dropouts,
    "30% of a shallow table lost": lambda seed: simulate_dropouts(seed, reads=3000),
    "negative binomial, heavy tails": simulate_heavy_tails,
}


def thin_samples(table, is_thinned, rng, share=0.1):
    """Keep each read of the `is_thinned` samples with probability `share`."""
    counts = table.to_numpy().astype(int)
    counts[is_thinned] = rng.binomial(counts[is_thinned], share)
    return pd.DataFrame(counts, table.index, table.columns)
