"""Build a network of the strongest associations between features. See docs/statistics.md."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from ..._utils.formatting import format_truncated_list
from ..._utils.limits import DENSE_CELLS, NETWORK_EDGES
from ..._utils.validation import validate_choice, validate_integer, validate_range
from ...solvers.neighbours import find_partner_pairs
from ...solvers.observed import sum_arrays
from ...stats.correlation import NormalScores, compute_normal_scores, find_strongest_correlations
from ...stats.multiple_testing import SIGNIFICANCE_LEVEL, compute_q_values
from ...stats.permutation_tests import DesignArrays
from ...tables.collection import Tables
from ...tables.table import OmicTable
from ...tables.transforms import validate_transform_input
from ..fitted import FittedModel
from ..preprocessing.encoding import match_tables
from ..results.metadata_tests import ModelDesign
from .covariance import MEASURES, compute_factors
from .graph import MultiOmicNetwork, compute_edge_ranks

SCOPES = ("all", "cross", "within")
DEFAULT_THRESHOLDS = {"correlation": 0.5, "covariance": 0.0, "cosine": 0.9}
# In a large study, residual effects of depth or closure could make a weaker edge significant.
TESTED_THRESHOLD = 0.15
# Two features above this prevalence must co-occur in some samples.
MIN_PREVALENCE = 0.5
# With fewer shared samples, the axes do not link two omics.
MIN_SHARED_SAMPLES = 15
# At least this many neighbors are tested, so that q does not depend on max_neighbors.
MIN_TESTED_NEIGHBORS = 25
# Modules use only each feature's strongest edges, which is fast and loses little.
MODULE_NEIGHBOR_COUNT = 4
TESTED_COLUMNS = ["source", "target", "weight", "observed", "n_samples", "q", "through_axes"]


def build_feature_network(
    model: FittedModel,
    tables: Tables | None,
    model_design: ModelDesign,
    annotations: pd.Series,
    *,
    measure: str,
    threshold: float | None,
    max_neighbors: int,
    scope: str,
    min_samples: int,
) -> MultiOmicNetwork:
    """Build the network from edges tested on `tables` or, if that is None, from the axes alone."""
    validate_choice("measure", measure, MEASURES)
    validate_choice("scope", scope, SCOPES)
    validate_integer("max_neighbors", max_neighbors, 1)
    if threshold is None:
        threshold = DEFAULT_THRESHOLDS[measure] if tables is None else TESTED_THRESHOLD
    validate_range("threshold", threshold, 0, np.inf if measure == "covariance" else 1)
    if scope == "cross" and len(model.omics) == 1:
        raise ValueError("scope='cross' needs two omics, and the model has one. Use 'all'.")
    min_sample_count = min(validate_integer("min_samples", min_samples, 0), model.n_train / 2)
    criteria = (threshold, max_neighbors, scope, min_sample_count)
    adjusted_columns = None
    if tables is None:
        edges = _find_model_edges(model, measure, *criteria)
    elif measure == "correlation":
        omic_tables = match_tables(model.encoding, tables)
        edges = _find_tested_edges(model, omic_tables, model_design.to_arrays(), *criteria)
        names = [*model_design.adjusted_columns, model_design.design.subject_column]
        adjusted_columns = [name for name in dict.fromkeys(names) if name]
    else:
        raise ValueError(f"measure={measure!r} comes from the model alone. Omit tables.")

    edges = edges.iloc[np.lexsort((edges["target"], edges["source"], -edges["weight"].abs()))]
    endpoints = edges[["source", "target"]].to_numpy()
    sources, targets = endpoints.T
    labels = model.feature_ids.to_numpy()
    omics = model.feature_omics.to_numpy()
    weights = edges["weight"].abs().to_numpy()
    edges = edges.reset_index(drop=True).assign(source=labels[sources], target=labels[targets])
    edges.insert(3, "source_omic", omics[sources])
    edges.insert(4, "target_omic", omics[targets])
    node_columns = {
        "omic": omics,
        "feature": model.bare_feature_ids.to_numpy(),
        "annotation": annotations,
        "module": _find_modules(len(labels), endpoints, weights, model.settings.random_seed),
        "degree": np.bincount(endpoints.ravel(), minlength=len(labels)),
        "prevalence": model.prevalence,
    }
    nodes = pd.DataFrame(node_columns, model.feature_ids.rename("id"))
    return MultiOmicNetwork(
        nodes=nodes[nodes["degree"] > 0],
        edges=edges,
        measure=measure,
        threshold=float(threshold),
        omics=model.omics,
        allowed_for=adjusted_columns,
        design=model_design.summarize(),
    )


def _list_omic_pairs(sizes: Sequence[int], scope: str, max_neighbors: int) -> list[tuple[int, int]]:
    """Return the omic index pairs in `scope`. `sizes` has each omic's count of usable features."""
    pairs = [
        (a, b)
        for a, b in combinations_with_replacement(range(len(sizes)), 2)
        if sizes[a] and sizes[b] and (scope == "all" or (a == b) == (scope == "within"))
    ]
    directed_pairs = {*pairs, *(pair[::-1] for pair in pairs)}
    edge_count = sum(sizes[a] * min(max_neighbors, sizes[b]) for a, b in directed_pairs)
    NETWORK_EDGES.check(edge_count, "The network", "Lower max_neighbors, or raise min_samples.")
    return pairs


def _find_model_edges(
    model: FittedModel,
    measure: str,
    threshold: float,
    max_neighbors: int,
    scope: str,
    min_samples: float,
) -> pd.DataFrame:
    """Return the edges implied by the axes. `source` and `target` index the model's features."""
    factors = compute_factors(model, measure)
    is_usable = np.concatenate([fit.counts for fit in model.omic_fits]) >= min_samples
    has_omic = model.has_omic_in_training.astype(int)
    is_linked = np.ones((len(has_omic), len(has_omic)), dtype=bool)
    if measure == "correlation":  # the other measures stay as published
        is_usable &= model.prevalence.to_numpy() > MIN_PREVALENCE
        is_linked = has_omic @ has_omic.T >= MIN_SHARED_SAMPLES
    omics = model.feature_omics.to_numpy()
    indices = [np.flatnonzero(is_usable & (omics == name)) for name in model.omics]
    omic_factors = [factors[rows] for rows in indices]
    endpoints = [np.zeros((2, 0), dtype=int)]
    for a, b in _list_omic_pairs([*map(len, indices)], scope, max_neighbors):
        if is_linked[a, b]:
            rows, columns = find_partner_pairs(
                omic_factors[a], omic_factors[b], max_neighbors, threshold
            )
            endpoints.append(np.array((indices[a][rows], indices[b][columns])))
    sources, targets = np.hstack(endpoints)

    def compute_weights(vectors: np.ndarray) -> np.ndarray:
        return sum_arrays(column[sources] * column[targets] for column in vectors.T)

    weights = compute_weights(factors)
    edges = pd.DataFrame({"source": sources, "target": targets, "weight": weights})
    if model.uncertainty is not None:
        cutoff = threshold if measure == "correlation" else 0
        resamples = model.uncertainty.correlation_factors
        refits = (compute_weights(vectors.astype(np.float32)) for vectors in resamples)
        support_counts = sum(refit * np.sign(weights) > cutoff for refit in refits)
        edges["support"] = support_counts / len(resamples)
    return edges


@dataclass(frozen=True, eq=False, kw_only=True)
class _RankedOmic:
    feature_indices: np.ndarray  # in the model
    sample_indices: np.ndarray  # in the model
    scores: NormalScores


def _find_tested_edges(
    model: FittedModel,
    tables: dict[str, OmicTable],
    design: DesignArrays,
    threshold: float,
    max_neighbors: int,
    scope: str,
    min_samples: float,
) -> pd.DataFrame:
    """Return the significant edges. `source` and `target` index the model's features."""
    omics = [_rank_omic(model, n, tables[n], min_samples) for n in model.omics if n in tables]
    tested_count = max(max_neighbors, MIN_TESTED_NEIGHBORS)
    omic_pairs = _list_omic_pairs([len(o.feature_indices) for o in omics], scope, tested_count)
    within_count = sum(a == b for a, b in omic_pairs)
    frames = []
    for a, b in omic_pairs:
        shared, left_indices, right_indices = np.intersect1d(
            omics[a].sample_indices, omics[b].sample_indices, return_indices=True
        )
        left = omics[a].scores.take(left_indices)
        right = left if a == b else omics[b].scores.take(right_indices)
        axes = model.sample_fit.scores[shared]
        result = find_strongest_correlations(
            left, right, design.take(shared), axes, tested_count, min_samples
        )
        if result is None:
            continue
        pairs, pair_count = result
        search_count = within_count if a == b else len(omic_pairs) - within_count
        # Weights from the axes count only once the unweighted tests show that some pair is real.
        p = pairs["p"].to_numpy()
        global_q = compute_q_values(p, pair_count).min(initial=1) * search_count
        pairs["q"] = np.maximum(
            compute_q_values(p / pairs["prior_weight"].to_numpy(), pair_count), global_q
        )
        pairs["source"] = omics[a].feature_indices[pairs["row"]]
        pairs["target"] = omics[b].feature_indices[pairs["column"]]
        is_edge = (pairs["q"] < SIGNIFICANCE_LEVEL) & (pairs["weight"].abs() >= threshold)
        edges = pairs.loc[is_edge, TESTED_COLUMNS]
        edges = edges.sort_values("weight", key=abs, ascending=False, kind="stable")
        frames.append(
            edges[compute_edge_ranks(edges[["source", "target"]].to_numpy()) < max_neighbors]
        )
    if not frames:
        integer_types = dict.fromkeys(("source", "target", "n_samples"), int)
        return pd.DataFrame(columns=TESTED_COLUMNS, dtype=float).astype(integer_types)
    return pd.concat(frames)


def _rank_omic(model: FittedModel, name: str, table: OmicTable, min_samples: float) -> _RankedOmic:
    """Return the normal scores of the model's samples and features in `table`."""
    omic = model.encoding.omics[model.get_omic_index(name)]
    validate_transform_input(table, omic.recipe.transform)
    # The test samples of train_test_column stay held out.
    sample_ids = model.sample_ids[: model.n_train if model.settings.train_test_column else None]
    sample_mask = table.sample_ids.isin(sample_ids)
    if omic.has_abundances:
        sample_mask &= table.sample_totals > 0
    if not sample_mask.any():
        raise ValueError(
            f"Table {name!r} has none of the model's samples: it has "
            f"{format_truncated_list(table.sample_ids)}, and the model has "
            f"{format_truncated_list(sample_ids)}. Give the tables that the model was fitted on."
        )
    table = replace(table.filter_ids("sample", sample_mask), transform=omic.recipe.transform)
    rows = table.feature_ids.get_indexer(omic.feature_ids)
    feature_mask = rows >= 0
    if omic.has_abundances:
        feature_mask &= np.diff(table.values.indptr)[rows] >= min_samples
    cell_count = feature_mask.sum() * len(table.sample_ids)
    DENSE_CELLS.check(cell_count, f"Table {name!r}", "Raise min_samples.")
    return _RankedOmic(
        feature_indices=np.flatnonzero(model.feature_omics == name)[feature_mask],
        sample_indices=model.sample_ids.get_indexer(table.sample_ids),
        scores=compute_normal_scores(table, rows[feature_mask]),
    )


def _find_modules(
    feature_count: int, endpoints: np.ndarray, weights: np.ndarray, seed: int
) -> np.ndarray:
    """Return each feature's Louvain community, from 1 for the largest; 0 if it has no edge.

    `endpoints` is edges x 2, sorted by descending absolute `weights`.
    """
    import networkx as nx  # slow to import, and only networks need it

    ranks = compute_edge_ranks(endpoints)
    # Louvain's slow first pass mostly joins a feature to its strongest neighbor, so start there.
    is_first = ranks == 0
    shape = (feature_count, feature_count)
    nearest = sparse.csr_matrix((weights[is_first], tuple(endpoints[is_first].T)), shape)
    group_count, groups = connected_components(nearest, directed=False)
    is_strong = ranks < MODULE_NEIGHBOR_COUNT
    group_pairs = tuple(np.sort(groups[endpoints[is_strong]]).T)
    links = sparse.csr_matrix((weights[is_strong], group_pairs), (group_count, group_count)).tocoo()
    graph = nx.Graph()
    graph.add_weighted_edges_from(
        zip(links.row.tolist(), links.col.tolist(), links.data.tolist(), strict=True)
    )
    modules = np.zeros(group_count, dtype=int)
    if len(graph):
        sizes = np.bincount(groups)
        communities = map(list, nx.community.louvain_communities(graph, threshold=1e-4, seed=seed))
        for label, members in enumerate(sorted(communities, key=lambda c: -sizes[c].sum()), 1):
            modules[members] = label
    return modules[groups]
