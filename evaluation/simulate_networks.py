"""Simulated studies with known edges, and the Spearman baseline."""

import numpy as np
import pandas as pd

import q2_jointrpca as jr
from evaluation.shuffles import shuffle_features, shuffle_sample_ids
from q2_jointrpca import simulate

SIZES = {"a": 150, "b": 120}


def compute_edges(tables, metadata=None, scope="all", **settings):
    model = jr.fit(tables, sample_metadata=metadata, **settings)
    return model.feature_network(scope=scope, tables=tables).edges


def sample_counts(logs, rng, reads=3000, spread=0.5):
    """Draw multinomial counts from `logs`, which maps each omic to samples x features."""
    tables = {}
    for name, values in logs.items():
        abundances = np.exp(values + rng.normal(0, 1.5, values.shape[1]))
        depths = np.maximum(reads * rng.lognormal(0, 1, len(values)) ** spread, 20).astype(int)
        counts = rng.multinomial(depths, abundances / abundances.sum(axis=1, keepdims=True))
        ids = (
            simulate.make_sequential_ids("s", len(values)),
            simulate.make_sequential_ids(name, values.shape[1]),
        )
        tables[name] = pd.DataFrame(counts, *ids)
    return tables


def draw_noise(rng, n_samples=60):
    return {name: rng.standard_normal((n_samples, size)) for name, size in SIZES.items()}


def _draw_unrelated_omics(rng, n_samples=60):
    """Draw log abundances in which each omic has independent strong factors."""
    return {
        name: values + rng.standard_normal((n_samples, 2)) @ rng.normal(0, 0.8, (2, SIZES[name]))
        for name, values in draw_noise(rng, n_samples).items()
    }


def simulate_few_shared_samples(rng, n_shared):
    a, b = sample_counts(_draw_unrelated_omics(rng, 60), rng).values()
    b.index = [*b.index[:n_shared], *("other " + b.index[n_shared:])]
    return compute_edges({"a": a, "b": b}, scope="cross")


def simulate_shared_depth(rng, as_proportions=False):
    """Return the edges of omics that share only their depths, which span a hundredfold."""
    keep_probabilities = np.exp(rng.normal(0, 1.2, (150, 1))) / 30
    deep_tables = sample_counts(
        {k: 0.7 * logs for k, logs in draw_noise(rng, 150).items()}, rng, 10_000, 0
    )
    tables = {
        k: table * 0 + rng.binomial(table, keep_probabilities.clip(0.002, 1))
        for k, table in deep_tables.items()
    }
    if as_proportions:
        tables = {name: table.div(table.sum(axis=1), axis=0) for name, table in tables.items()}
    return compute_edges(tables)


def simulate_batch_effect(rng):
    batch = np.arange(90) % 3
    logs = {k: v + rng.normal(0, 1.5, (3, SIZES[k]))[batch] for k, v in draw_noise(rng, 90).items()}
    metadata = pd.DataFrame(
        {"batch": [f"run {n}" for n in batch]}, simulate.make_sequential_ids("s", 90)
    )
    return compute_edges(sample_counts(logs, rng), metadata, covariates=["batch"])


def simulate_repeated_subjects(rng, n_subjects=10, n_visits=5, walk=0.0):
    subjects = np.arange(n_subjects).repeat(n_visits)
    logs = {}
    for name, levels in _draw_unrelated_omics(rng, n_subjects).items():
        steps = rng.standard_normal((2, n_subjects, n_visits, SIZES[name]))
        visits = 0.5 * steps[0] + walk * steps[1].cumsum(axis=1)
        logs[name] = levels[subjects] + visits.reshape(len(subjects), -1)
    ids = simulate.make_sequential_ids("s", len(subjects))
    metadata = pd.DataFrame({"subject": [f"p{n}" for n in subjects]}, ids)
    return compute_edges(sample_counts(logs, rng), metadata, "cross")


def simulate_closure(rng, reads=20_000):
    """Return the edges of omics in which three abundant features bloom independently."""
    logs = {name: 0.5 * values for name, values in draw_noise(rng, 150).items()}
    for values in logs.values():
        values[:, :3] = 4 + 2 * rng.standard_normal((150, 3))
    return compute_edges(sample_counts(logs, rng, reads))


def simulate_shared_bloom(rng, reads=3000):
    """Return the false edges when one feature per omic blooms in the same samples."""
    logs = {name: 0.7 * values for name, values in draw_noise(rng, 150).items()}
    bloom = 5 + 2 * rng.standard_normal(150)
    for values in logs.values():
        values[:, 0] = bloom
    return compute_edges(sample_counts(logs, rng, reads)).query(
        "source != 'a001' or target != 'b001'"
    )


NULLS = {
    "noise": lambda rng: compute_edges(sample_counts(draw_noise(rng), rng)),
    "sparse noise": lambda rng: compute_edges(sample_counts(draw_noise(rng, 300), rng, 60)),
    "unrelated omics": lambda rng: compute_edges(
        sample_counts(_draw_unrelated_omics(rng), rng), scope="cross"
    ),
    "2 shared samples": lambda rng: simulate_few_shared_samples(rng, 2),
    "5 shared samples": lambda rng: simulate_few_shared_samples(rng, 5),
    "15 shared samples": lambda rng: simulate_few_shared_samples(rng, 15),
    "depth": simulate_shared_depth,
    "depth, as proportions": lambda rng: simulate_shared_depth(rng, as_proportions=True),
    "a batch": simulate_batch_effect,
    "10 subjects x 5 visits": simulate_repeated_subjects,
    "8 subjects x 30 visits that drift": lambda rng: simulate_repeated_subjects(rng, 8, 30, 0.5),
    "closure": simulate_closure,
    "closure, shallow": lambda rng: simulate_closure(rng, 1000),
    "closure, by a bloom in both omics": simulate_shared_bloom,
}


def compute_edges_with_shuffled_features(tables, rng):
    return compute_edges({name: shuffle_features(t, rng) for name, t in tables.items()})


def compute_edges_with_shuffled_ids(tables, rng):
    return compute_edges(
        {name: shuffle_sample_ids(t, rng) for name, t in tables.items()}, scope="cross"
    )


def simulate_modules(rng, n_samples=100, n_modules=3, size=12, reads=1000):
    """Return tables with modules and ten isolated pairs, and each feature's module (-1: none)."""
    module_indices = np.concatenate((np.arange(n_modules).repeat(size), n_modules + np.arange(10)))
    factors = rng.standard_normal((n_samples, module_indices.max() + 1))
    logs = draw_noise(rng, n_samples)
    truth = []
    for name, values in logs.items():
        strengths = np.where(
            module_indices < n_modules, rng.uniform(0.6, 1.4, len(module_indices)), 1.5
        )
        signs = rng.choice([-1, 1], len(module_indices))
        values[:, : len(module_indices)] += factors[:, module_indices] * strengths * signs
        ids = simulate.make_sequential_ids(name, SIZES[name])
        truth.append(
            pd.Series(module_indices, ids[: len(module_indices)]).reindex(ids, fill_value=-1)
        )
    return sample_counts(logs, rng, reads, spread=1), pd.concat(truth)


def flag_true_edges(edges, truth):
    sources, targets = (truth[edges[end]].to_numpy() for end in ("source", "target"))
    return (sources == targets) & (sources >= 0)


def compute_spearman(first, second):
    """Correlate the proportions of `first` (rows) and `second` (columns) over shared samples."""
    shared = first.index.intersection(second.index)
    ranks = [t.loc[shared].div(t.loc[shared].sum(axis=1), axis=0).rank() for t in (first, second)]
    left, right = (((r - r.mean()) / r.std(ddof=0)).fillna(0) for r in ranks)
    return left.T @ right / len(shared)


def select_strongest_pairs(correlations, count):
    values = correlations.to_numpy().ravel()
    top = np.argpartition(-abs(values), min(count, len(values)) - 1)[:count]
    rows, columns = np.divmod(top[np.argsort(-abs(values[top]))], correlations.shape[1])
    ends = {"source": correlations.index[rows], "target": correlations.columns[columns]}
    return pd.DataFrame(ends).assign(weight=correlations.to_numpy()[rows, columns])


def count_true_spearman_edges(tables, truth, false_share=0.1):
    """Count true edges at the best threshold whose false share is at most `false_share`."""
    is_true = flag_true_edges(
        select_strongest_pairs(compute_spearman(*tables.values()), 10_000), truth
    )
    true_counts = is_true.cumsum()
    return true_counts[true_counts >= (1 - false_share) * np.arange(1, len(true_counts) + 1)].max(
        initial=0
    )
