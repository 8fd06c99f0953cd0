"""Real or simulated tables in which known features differ between two groups."""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True, eq=False, kw_only=True)
class SpikedStudy:
    table: pd.DataFrame
    metadata: pd.DataFrame  # group, and subject if they repeat
    truth: pd.Series  # the logarithm of each feature's ratio of 'case' to 'control'

    def compute_rates(self, q):
        """Return the false discovery proportion and the power at q < 0.05."""
        is_significant = (q < 0.05).reindex(self.truth.index, fill_value=False)
        is_true = self.truth != 0
        false_share = (is_significant & ~is_true).sum() / max(is_significant.sum(), 1)
        return false_share, is_significant[is_true].mean()


def spike_features(
    table,
    rng,
    *,
    share=0.1,
    fold=4,
    one_way=False,
    depth=1,
    subjects=None,
    within=False,
    cases=0.5,
    thin=True,
):
    """Change `share` of the features by `fold`: by binomial thinning if `thin`, else by scaling."""
    units = pd.factorize(table.index if subjects is None or within else subjects)[0]
    is_case = (rng.permutation(units.max() + 1) < cases * (units.max() + 1))[units, None]
    signs = np.ones(table.shape[1]) if one_way else rng.choice([-1, 1], table.shape[1])
    truth = signs * np.log(fold) * (rng.random(table.shape[1]) < share)
    changes = np.where(is_case, truth, -truth)
    factors = np.exp(np.minimum(changes, 0) if thin else np.maximum(changes, 0))
    values = table.to_numpy()
    if (values % 1).any():
        values = values * factors
    else:
        values = values.astype(int) * np.maximum(factors, 1).round().astype(int)
        values = rng.binomial(values, np.minimum(factors, 1) / np.where(is_case, depth, 1))
    metadata = pd.DataFrame({"group": np.where(is_case[:, 0], "case", "control")}, table.index)
    if subjects is not None:
        metadata["subject"] = np.asarray(subjects, dtype=str)
    is_nonempty = values.any(axis=1)
    return SpikedStudy(
        table=pd.DataFrame(values, table.index, table.columns)[is_nonempty],
        metadata=metadata[is_nonempty],
        truth=pd.Series(truth, table.columns),
    )


def confound_depth(table, rng, depth_fold, spike_count=30, spike_fold=10):
    """Thin the cases by `depth_fold`, and cut prevalent features by `spike_fold` in the controls.

    The features are drawn from the most prevalent `4 * spike_count`.
    """
    is_case = rng.permutation(len(table)) % 2 == 1
    prevalent = (table > 0).sum().nlargest(4 * spike_count).index
    is_spiked = table.columns.isin(rng.choice(prevalent, spike_count, replace=False))
    factors = np.where(is_case[:, None], 1 / depth_fold, np.where(is_spiked, 1 / spike_fold, 1))
    counts = pd.DataFrame(rng.binomial(table.astype(int), factors), table.index, table.columns)
    metadata = pd.DataFrame({"group": np.where(is_case, "case", "control")}, table.index)
    is_nonempty = counts.any(axis=1)
    return SpikedStudy(
        table=counts[is_nonempty],
        metadata=metadata[is_nonempty],
        truth=pd.Series(is_spiked * np.log(spike_fold), table.columns),
    )


def rarefy_counts(table, rng, quantile=0.05):
    """Subsample to this quantile of the depths, and drop the shallower samples."""
    totals = table.sum(axis=1)
    depth = int(totals.quantile(quantile))
    deep = table[totals >= depth]
    rows = [rng.multivariate_hypergeometric(row, depth) for row in deep.to_numpy()]
    return pd.DataFrame(rows, deep.index, deep.columns)
