"""Select one level of a table that counts the same reads at several ranks or strata."""

import re
from typing import get_args

import numpy as np
import pandas as pd
from scipy import sparse

from ..tables.table import Axis, OmicTable
from ..tables.taxonomy import RANKS, get_terminal_rank
from .patterns import LINEAGE, MAX_INSPECTED_IDS

STRATUM = re.compile(r"\|(?:[a-z]__|unclassified$)")
# HUMAnN's rows that are not genes or pathways. They may have strata.
UNMAPPED = re.compile(r"(?:UNMAPPED|UNINTEGRATED|UNGROUPED|READS_UNMAPPED)(?:\|.*|$)")
# The unassigned reads of MetaPhlAn, mOTUs, Kraken and QIIME 2; of HTSeq; and of STAR.
UNASSIGNED = re.compile(
    rf"(?=[UuRN_natm])(?:{UNMAPPED.pattern}|UNKNOWN|(?i:unclassified|unassigned|unmapped)(?:;_*)*"
    r"|_{0,2}(?:no_feature|ambiguous|too_low_aQual|not_aligned|alignment_not_unique)"
    r"|N_(?:unmapped|multimapping|noFeature|ambiguous)|mOTUv[\d.]+_unassigned)"
)
TOTAL = re.compile("(?i:totals?|sum|grand total)")
# Profiles are rounded, so clades sum to their parent only within this tolerance.
ROUNDING_TOLERANCE = 0.01


def select_level(table: OmicTable, level: str | None) -> OmicTable:
    """Keep the features at `level`, without totals and unassigned reads.

    The default is species for lineages, and the unstratified rows otherwise.
    """
    if level == "all":
        return table
    for axis in get_args(Axis):
        table = table.filter_ids(
            axis, ~_match_ids(TOTAL, table.get_ids(axis)), "a total of the others"
        )
    is_unassigned = _match_ids(UNASSIGNED, table.feature_ids)
    table = table.filter_ids("feature", ~is_unassigned, "reads that were not assigned")
    first_ids = table.feature_ids[:MAX_INSPECTED_IDS]
    # Strata are one level below their total, and the clades of LEfSe are nested deeper.
    has_lineages = any(
        LINEAGE.match(i) or (i.count("|") > 1 and i.split("|")[0] in first_ids) for i in first_ids
    )
    has_level = level is None or (level in RANKS) == has_lineages
    if has_level and has_lineages:
        table = _select_rank(table, level)
    elif has_level and (level is not None or is_profile(first_ids)):
        table = _select_stratum(table, level)
    if not has_level or table.feature_ids.empty:
        detail = f"at the level {level!r}" if level else "but totals and unassigned reads"
        raise ValueError(f"Table {table.name!r} has no features {detail}.")
    return table


def is_profile(ids: pd.Index) -> bool:
    """Return whether `ids` are features of MetaPhlAn, HUMAnN or a collapsed QIIME 2 table."""
    first_ids = ids[:MAX_INSPECTED_IDS]
    return any(LINEAGE.match(i) or STRATUM.search(i) or UNMAPPED.match(i) for i in first_ids)


def _match_ids(pattern: re.Pattern, ids: pd.Index) -> np.ndarray:
    """Return a mask of the `ids` that match. One search is far faster than a match per ID."""
    matches = re.findall(f"(?m)\n({pattern.pattern})$", "\n" + "\n".join(ids.tolist()))
    return ids.isin(matches) if matches else np.zeros(len(ids), dtype=bool)


def _select_rank(table: OmicTable, level: str | None) -> OmicTable:
    # Unless every clade is listed, a short lineage holds the reads classified no further.
    if level is None and not _lists_every_clade(table):
        return table
    ranks = np.array([get_terminal_rank(i) for i in table.feature_ids])
    level = level or RANKS[min(int(ranks.max()), RANKS.index("species"))]
    return table.filter_ids("feature", ranks == RANKS.index(level), f"not at the level {level}")


def _lists_every_clade(table: OmicTable) -> bool:
    ids = table.feature_ids
    if any(i.rpartition("|")[0] in ids for i in ids):
        return True
    # Both kinds of table use ';', so test the values: a clade is at least its children's sum.
    children = np.flatnonzero(ids.str.contains(";"))
    parents = ids.get_indexer([i.rpartition(";")[0] for i in ids[children]])
    if not len(children) or (parents < 0).any():
        return False
    tree = sparse.csr_array((np.ones(len(children)), (parents, children)), (len(ids), len(ids)))
    excess = tree @ table.magnitudes - (1 + ROUNDING_TOLERANCE) * table.magnitudes
    return excess.max() <= ROUNDING_TOLERANCE


def _select_stratum(table: OmicTable, level: str | None) -> OmicTable:
    is_stratum = np.array([bool(STRATUM.search(i)) for i in table.feature_ids], dtype=bool)
    if level == "stratified" or (level is None and is_stratum.all()):
        return table.filter_ids("feature", is_stratum, "a total of stratified rows")
    return table.filter_ids("feature", ~is_stratum, "a stratum of an unstratified row")
