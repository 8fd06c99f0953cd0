"""Permutations of a table that remove a real association."""

import pandas as pd


def shuffle_sample_ids(table, rng, fixed_share=0.0):
    """Permute the sample IDs of `table`, except for a random `fixed_share` of them."""
    ids = table.index.to_numpy().copy()
    indices = rng.permutation(len(ids))[int(fixed_share * len(ids)) :]
    ids[indices] = rng.permutation(ids[indices])
    return table.set_axis(ids)


def shuffle_features(table, rng):
    return pd.DataFrame(rng.permuted(table.to_numpy(), axis=0), table.index, table.columns)
