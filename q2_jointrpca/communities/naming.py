"""Describing each community by the labels of its members: a name, and label shares."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb

import numpy as np
import pandas as pd
from scipy import sparse

from ..stats.multiple_testing import SIGNIFICANCE_LEVEL
from .fitted import FittedFactors
from .labels import LabelColumn

# A label in a name must apply to this share of the members,
MIN_LABEL_SHARE = 0.2
# and be this many times as frequent there as elsewhere: not 99% 'No' where 90% of all are.
MIN_SHARE_RATIO = 1.5
# A name's labels together must apply to more than this share: not 'Yes' where most have 'No'.
MAJORITY_SHARE = 0.5
# A name that applies to a smaller share of the members is marked as partial.
MIN_FULL_NAME_SHARE = 0.6

UNLABELLED = "(no label)"
UNCLASSIFIED = "(unclassified)"


@dataclass(frozen=True, kw_only=True)
class CommunityName:
    """One label of a column, or two, as for a community of both left and right palms."""

    column: str
    labels: tuple[str, ...]
    count: int  # members that have one of the labels
    size: int  # members that the column's source lists
    share_elsewhere: float
    q: float

    @property
    def share(self) -> float:
        return self.count / self.size

    @property
    def is_partial(self) -> bool:
        return self.share < MIN_FULL_NAME_SHARE

    @property
    def contrast(self) -> float:
        return self.share - self.share_elsewhere

    @property
    def is_enriched(self) -> bool:
        return self.share >= MIN_SHARE_RATIO * self.share_elsewhere


def find_candidate_names(columns: Sequence[LabelColumn]) -> dict[str, dict[int, CommunityName]]:
    """Return each column's names by community index, with the most informative column first."""
    candidates = {column.name: _name_communities(column, len(columns)) for column in columns}
    scores = {
        column: sum(name.contrast * name.size for name in names.values())
        for column, names in candidates.items()
    }
    order = sorted(scores, key=lambda column: (-scores[column], column))
    return {column: candidates[column] for column in order}


def select_community_names(
    candidates: dict[str, dict[int, CommunityName]],
) -> dict[int, CommunityName]:
    """Select each community's first full name in `candidates`, so that most share a column."""
    selected = {}
    for group in sorted(set().union(*candidates.values())):
        options = [names[group] for names in candidates.values() if group in names]
        best = max(options, key=lambda name: name.contrast)
        selected[group] = next((name for name in options if not name.is_partial), best)
    return selected


def compute_label_shares(model: FittedFactors, columns: Sequence[LabelColumn]) -> pd.DataFrame:
    """Return the share of each community's samples that has each label of `columns`."""
    frames = [
        _tabulate_shares(model, column, column.is_member.T, model.community_sizes, UNLABELLED)
        for column in columns
    ]
    return pd.concat(frames, ignore_index=True)


def compute_taxon_shares(model: FittedFactors, ranks: Sequence[LabelColumn]) -> pd.DataFrame | None:
    """Return each taxon's mean relative abundance per community; None without abundances."""
    if not ranks or model.membership is None or not model.has_abundances:
        return None
    abundances = model.membership.amounts[:, : len(model.community_names)]
    totals = abundances.sum(axis=0)
    frames = [_tabulate_shares(model, rank, abundances, totals, UNCLASSIFIED) for rank in ranks]
    return pd.concat(frames, ignore_index=True)


def _name_communities(column: LabelColumn, column_count: int) -> dict[int, CommunityName]:
    """Return the significant name with the highest contrast for each community that has one."""
    tests = column.test_labels(column_count)
    sizes = column.is_member.sum(axis=1)
    totals = column.has_label.sum(axis=1)
    unit_count = column.has_label.shape[1]
    pair_test_count = comb(len(column.labels), 2) * len(sizes) * column_count

    def build_name(group: int, labels: np.ndarray, count: float, q: float) -> CommunityName:
        return CommunityName(
            column=column.name,
            labels=tuple(column.labels[labels]),
            count=int(count),
            size=int(sizes[group]),
            share_elsewhere=(totals[labels].sum() - count) / max(unit_count - sizes[group], 1),
            q=q,
        )

    names = {}
    is_frequent = tests["count"] >= MIN_LABEL_SHARE * sizes[tests["group"]]
    for group, rows in tests[is_frequent & (tests["p"] < 1)].groupby("group"):
        labels, counts, q = (rows[field].to_numpy() for field in ("label", "count", "q"))
        options = [build_name(group, labels[[i]], counts[i], q[i]) for i in range(len(rows))]
        enriched = np.flatnonzero([option.is_enriched for option in options])
        if len(enriched) > 1:
            pair = enriched[np.argsort(-counts[enriched], kind="stable")[:2]]
            has_either = sparse.csr_array(column.has_label[labels[pair]].sum(axis=0)[None])
            pair_p = column.test_indicators(has_either).set_index("group")["p"][group]
            pair_q = min(pair_p * pair_test_count, 1)
            options.append(build_name(group, labels[pair], counts[pair].sum(), pair_q))
        eligible = [
            option
            for option in options
            if option.share > MAJORITY_SHARE
            and option.is_enriched
            and option.q < SIGNIFICANCE_LEVEL
        ]
        if eligible:
            names[group] = max(eligible, key=lambda option: option.contrast)
    return names


def _tabulate_shares(
    model: FittedFactors,
    column: LabelColumn,
    weights: sparse.sparray,
    totals: np.ndarray,
    remainder_label: str,
) -> pd.DataFrame:
    """Sum `weights` (units x communities) by label, as shares of each community's `totals`."""
    sums = (column.has_label @ weights).toarray()
    shares = np.vstack((sums, totals - sums.sum(axis=0))) / (totals + 1e-300)
    groups, labels = np.nonzero(shares.T > 1e-12)
    return pd.DataFrame(
        {
            "factor": np.array(model.community_names)[groups],
            "column": column.name,
            "label": np.array([*column.labels, remainder_label], dtype=object)[labels],
            "share": shares[labels, groups],
        }
    )
