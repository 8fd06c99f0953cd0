"""The plot-network page: each feature's neighbours, the strongest edges and the modules."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import altair as alt
import numpy as np
import pandas as pd

from .._utils.docstrings import document_parameters
from .._utils.formatting import format_count, format_software_version
from .._utils.validation import coerce_metadata_arguments, validate_choice
from ..ordination.network.graph import MultiOmicNetwork, compute_edge_ranks
from ..stats.multiple_testing import SIGNIFICANCE_LEVEL
from ..tables.taxonomy import get_annotation_names
from .common import charts
from .common.elements import (
    Choice,
    Element,
    FeatureSearch,
    Figure,
    Page,
    Section,
    Table,
    quote_name,
    truncate_text,
)
from .common.html import write_page
from .common.sections import (
    JOINT_CITATIONS,
    create_design_section,
    create_methods_section,
    format_feature_labels,
)

MAX_MODULES = 12
HUB_COUNT = 3
# A few megabytes. The artifact has every edge.
MAX_SEARCH_EDGES = 100_000
# Writing and zipping every edge again took half of the page's time.
MAX_DOWNLOAD_EDGES = 2000
UNTESTED_WARNING = (
    "These edges come from the model's axes alone, and were not tested. Give feature-network the "
    "tables to get edges that the data support, each with its q."
)


# The statistics that an edge may have.
EDGE_HEADINGS = {
    "weight": "Weight",
    "observed": "Adjusted r",
    "n_samples": "Samples",
    "q": "q",
    "through_axes": "Through the axes",
    "support": "Support",
}
# An edge whose `through_axes` is lower is reported as beyond the axes.
MIN_AXIS_FRACTION = 0.5
# As many as a one-page figure can label.
MAX_DIAGRAM_EDGES = 30
# Without a limit, a few features and their near duplicates would fill a diagram.
MAX_NODE_DEGREE = 3
MAX_MODULE_NODES = 20
# Every pair of five omics.
MAX_OMIC_PAIRS = 10
# Per side: as many labels as fit beside the cells.
MAX_HEATMAP_FEATURES = 25
# Every pair of five omics. With more, the page would grow with the square of their number.
MAX_HEATMAPS = 15
ROW_PIXELS = 18
SIGNS = ["positive", "negative"]
ROUTES = ["through the axes", "beyond the axes"]

# The nodes, with id, x, y and is_left; and the edges, with x, y, x2 and y2.
Layout = tuple[pd.DataFrame, pd.DataFrame]


@coerce_metadata_arguments
@charts.without_schema_checks
@document_parameters()
def plot_network(
    network: MultiOmicNetwork,
    output_dir: str | Path,
    feature_metadata: pd.DataFrame | None = None,
    name_column: str | None = None,
) -> None:
    """Write a page on which to explore a network.

    Parameters
    ----------
    network : MultiOmicNetwork
        From `JointRPCAModel.feature_network`.
    output_dir : str or Path
        The directory to which index.html and its assets are written.
    {shared}
    """
    graph = LabeledNetwork.from_network(network, feature_metadata, name_column)
    findings = [_describe_empty_network(graph)]
    sections = []
    if len(network.edges):
        findings = _list_findings(graph)
        modules = sorted(map(int, graph.nodes["module"].unique()))[:MAX_MODULES]
        members = graph.nodes[graph.nodes["module"].isin(modules)]
        module_elements: list[Element] = [
            _create_sizes_figure(graph, members),
            _create_module_figure(graph, modules),
            _create_modules_table(graph, members),
        ]
        sections = [
            Section(title="Partners", parts=[_create_feature_search(graph)]),
            Section(
                title="Edges",
                parts=[_create_strongest_figure(graph), _create_heatmap_figure(graph)],
            ),
            Section(title="Modules", parts=module_elements),
        ]
    sections.append(create_design_section(network.design))
    if graph.is_tested:
        sections.append(create_methods_section(_describe_methods(network), JOINT_CITATIONS))
    warnings = [] if graph.is_tested else [UNTESTED_WARNING]
    warnings += network.design.notes if network.design else ()
    page = Page(title="Feature network", findings=findings, sections=sections, warnings=warnings)
    write_page(page, output_dir)


@dataclass(frozen=True, eq=False, kw_only=True)
class LabeledNetwork:
    """A network with the labels and colours that every figure of its page uses."""

    network: MultiOmicNetwork
    nodes: pd.DataFrame  # with a label for each
    edges: pd.DataFrame  # with is_cross, and source_row and target_row as indices into `nodes`

    @classmethod
    def from_network(
        cls, network: MultiOmicNetwork, metadata: pd.DataFrame | None, name_column: str | None
    ) -> LabeledNetwork:
        nodes = network.nodes.fillna({"annotation": ""})
        if name_column is not None:
            if metadata is None:
                raise ValueError(f"name_column={name_column!r} requires feature_metadata.")
            validate_choice("name_column", name_column, list(metadata))
        if metadata is not None:
            annotations = get_annotation_names(
                metadata, pd.Index(nodes["feature"]), nodes.index, column=name_column
            )
            nodes["annotation"] = np.where(annotations.isna(), nodes["annotation"], annotations)
        nodes["label"] = format_feature_labels(nodes["feature"], nodes["annotation"])
        is_cross = network.edges["source_omic"] != network.edges["target_omic"]
        edges = network.edges.assign(
            is_cross=is_cross,
            source_row=nodes.index.get_indexer(network.edges["source"]),
            target_row=nodes.index.get_indexer(network.edges["target"]),
        )
        return cls(network=network, nodes=nodes, edges=edges)

    @property
    def is_tested(self) -> bool:
        return "q" in self.edges

    @property
    def edge_headings(self) -> dict[str, str]:
        return {name: heading for name, heading in EDGE_HEADINGS.items() if name in self.edges}

    @property
    def weight_caption(self) -> str:
        """Describe what an edge's weight is, for every figure that shows one."""
        if self.is_tested:
            return (
                "The weight is an adjusted correlation of ranks, less what chance may have added; "
                "its sign can differ from that of the raw values' correlation."
            )
        return f"The weight is a modelled {self.network.measure}, from the axes alone."

    def encode_omic(self, legend_columns: int = 3) -> alt.Color:
        """Colour each omic as in the model's report."""
        omics = self.network.omics or list(self.nodes["omic"].unique())
        legend = alt.Legend(orient="bottom", columns=legend_columns)
        return charts.encode_category("omic", "Omic", omics, legend=legend)

    def annotate_edges(self, edges: pd.DataFrame) -> pd.DataFrame:
        """Return `edges` with the annotations of their endpoints, for a download."""
        names = {f"{e}_name": edges[e].map(self.nodes["annotation"]) for e in ("source", "target")}
        return edges[list(self.network.edges)].assign(**names)


def _list_findings(graph: LabeledNetwork) -> list[str]:
    nodes = graph.nodes
    edges = graph.edges
    cross_edges = edges[edges["is_cross"]]
    text = f"The network has {format_count(len(edges), 'edge')} with {_describe_threshold(graph)}"
    findings = [
        f"{text}, among {format_count(len(nodes), 'feature')} in "
        f"{format_count(nodes['module'].nunique(), 'module')}."
    ]
    if len(graph.network.omics or nodes["omic"].unique()) > 1:
        findings[0] += f" Edges between omics: {len(cross_edges):,}."
    scope = " between omics" if len(cross_edges) else ""
    candidates = cross_edges if len(cross_edges) else edges
    findings.append(f"The strongest{scope} joins {_describe_edge(graph, candidates.iloc[0])}.")
    if not graph.is_tested:
        return [*findings, "An edge means that two features follow the same axes, and no more."]
    residual_edges = candidates[candidates["through_axes"] < MIN_AXIS_FRACTION]
    if len(residual_edges) and residual_edges.index[0] != candidates.index[0]:
        findings.append(
            f"The strongest{scope} beyond the axes joins "
            f"{_describe_edge(graph, residual_edges.iloc[0])}."
        )
    return [
        *findings,
        "An edge means that two features vary together, not that they interact. "
        + _describe_covariates(graph.network),
    ]


def _describe_empty_network(graph: LabeledNetwork) -> str:
    text = f"No pair of features that was compared has {_describe_threshold(graph)}."
    if graph.is_tested:
        return f"{text} With few samples or subjects, even strong links cannot be told from chance."
    return f"{text} A lower threshold would show weaker ones."


def _describe_threshold(graph: LabeledNetwork) -> str:
    network = graph.network
    if graph.is_tested:
        return (
            f"q below {SIGNIFICANCE_LEVEL} and an absolute weight of at least {network.threshold:g}"
        )
    return f"an absolute modelled {network.measure} of at least {network.threshold:g}"


def _describe_edge(graph: LabeledNetwork, edge: pd.Series) -> str:
    endpoints = graph.nodes.loc[edge[["source", "target"]]]
    pair = " and ".join(
        f"{truncate_text(e.label, 80)} ({truncate_text(e.omic)})" for e in endpoints.itertuples()
    )
    if not graph.is_tested:
        return f"{pair}: modelled {graph.network.measure} {edge['weight']:.3g}"
    q = "q\u00a0<\u00a01e-300" if edge["q"] < 1e-300 else f"q\u00a0=\u00a0{edge['q']:.1g}"
    observed = f"adjusted r\u00a0=\u00a0{edge['observed']:.2f} in {edge['n_samples']:,} samples"
    return f"{pair}: weight {edge['weight']:.2f}, {observed}, {q}"


def _describe_covariates(network: MultiOmicNetwork) -> str:
    if not network.allowed_for:
        return "The tests took samples as independent, and allowed for no covariate."
    return f"The tests allowed for {', '.join(quote_name(n) for n in network.allowed_for)}."


def _describe_methods(network: MultiOmicNetwork) -> list[str]:
    return [
        f"We related features in {format_software_version()} by the partial correlation of their "
        "normal scores, with zeros ranked as values below the detection limit.",
        "In compositional tables, a pair had to hold relative both to the sample's total and to "
        "its typical feature, and where there were zeros, given depth.",
        _describe_covariates(network),
        "Each feature's strongest partners were tested, with Benjamini-Hochberg correction for all "
        "pairs between two omics, weighted towards features that followed the Joint-RPCA axes.",
        f"We kept edges with q < {SIGNIFICANCE_LEVEL} and an absolute shrunken correlation of at "
        f"least {network.threshold:g}, and found modules by the Louvain method.",
    ]


def _create_feature_search(graph: LabeledNetwork) -> FeatureSearch:
    nodes = graph.nodes
    edges = graph.edges
    ranks = np.zeros(len(edges), dtype=int)
    for rows in edges.groupby("is_cross").indices.values():
        ranks[rows] = compute_edge_ranks(edges[["source_row", "target_row"]].to_numpy()[rows])
    # Every feature keeps its strongest neighbours, both within and between omics.
    rank_limit = max(
        np.searchsorted(np.bincount(ranks).cumsum(), MAX_SEARCH_EDGES, side="right"), 1
    )
    included = edges[ranks < rank_limit].sort_values("is_cross", ascending=False, kind="stable")
    pairs = included[list(graph.edge_headings)].rename(columns=graph.edge_headings)
    text = nodes.index.to_series() + " " + nodes["annotation"] + " " + nodes["label"]
    caption = (
        "Type any part of a name. Partners in other omics come first, and the strongest first."
        f" {graph.weight_caption}"
    )
    if graph.is_tested:
        caption += (
            " Adjusted r is that correlation whole (observed in the TSV). It is free of any "
            "covariates, and of the differences between or within subjects if the fit removed "
            "them. In a compositional table, values are relative to their sample, and zeros are "
            "allowed for by depth. An edge that runs little through the axes is a link of these "
            "two features, and not the study's main trend."
        )
    if len(included) < len(edges):
        caption += f" Of {len(edges):,} edges, {len(included):,} are here; the artifact has all."
    if len(edges) > MAX_DOWNLOAD_EDGES:
        caption += (
            f" The TSV has the strongest {MAX_DOWNLOAD_EDGES:,} edges. For all of them, run qiime "
            "tools export on the network and open edges.tsv, or use network.edges in Python."
        )
    return FeatureSearch(
        name="graph",
        title="What goes with this feature?",
        caption=caption,
        features=nodes[["label", "omic", "degree"]].assign(text=text.str.lower()),
        pairs=pairs.assign(source=included["source_row"], target=included["target_row"]),
        download=graph.annotate_edges(edges.head(MAX_DOWNLOAD_EDGES)),
    )


def _create_sizes_figure(graph: LabeledNetwork, nodes: pd.DataFrame) -> Figure:
    sizes = nodes.groupby(["module", "omic"]).size().rename("features").reset_index()
    labels = {
        module: f"{module}: {_list_hubs(members)[0]}" for module, members in nodes.groupby("module")
    }
    chart = (
        charts.create_chart("module-sizes")
        .mark_bar()
        .encode(
            x=alt.X("features:Q", title="Features"),
            y=alt.Y("label:N", title="Module", sort=None, axis=alt.Axis(maxExtent=300)),
            color=graph.encode_omic(),
            tooltip=charts.create_tooltips(label="Module", omic="Omic", features="Features"),
        )
        .properties(width=420, height=alt.Step(22))
    )
    module_count = graph.nodes["module"].nunique()
    note = f"The largest {len(labels)} of {module_count:,}" if module_count > len(labels) else ""
    return Figure(
        name="module-sizes",
        title="Modules by omic",
        caption="A module is a set of features that their strongest edges link densely; it may "
        "still have more edges to other modules than inside. Each is named for the most connected "
        "feature of its commonest omic.",
        choices=[Choice(chart=chart, note=note)],
        data={"module-sizes": sizes.assign(label=sizes["module"].map(labels))},
        download=sizes,
    )


def _create_modules_table(graph: LabeledNetwork, nodes: pd.DataFrame) -> Table:
    rows = [
        (module, len(members), "; ".join(map(truncate_text, _list_hubs(members))))
        for module, members in nodes.groupby("module")
    ]
    return Table(
        name="modules",
        title="The largest modules",
        caption="The TSV gives every feature's module.",
        preview=pd.DataFrame(
            rows, columns=["Module", "Features", "Most connected of its commonest omic"]
        ),
        download=graph.nodes[["omic", "module", "degree", "annotation"]],
    )


def _list_hubs(members: pd.DataFrame) -> list[str]:
    """Return the labels of `members` of highest degree, starting with the most frequent omic."""
    omic_sizes = members["omic"].map(members["omic"].value_counts())
    order = np.lexsort((-members["degree"], -omic_sizes))
    return members["label"].iloc[order[:HUB_COUNT]].tolist()


def _create_strongest_figure(graph: LabeledNetwork) -> Figure:
    is_cross = graph.edges["is_cross"]
    edges = graph.edges[is_cross] if is_cross.any() else graph.edges
    subsets = {"All edges": edges}
    if graph.is_tested and (is_residual := edges["through_axes"] < MIN_AXIS_FRACTION).any():
        subsets["Edges beyond the axes"] = edges[is_residual]
    by_omics = edges.groupby(["source_omic", "target_omic"])
    if by_omics.ngroups > 1:
        for pair in by_omics.size().nlargest(MAX_OMIC_PAIRS).index:
            subsets[" and ".join(dict.fromkeys(pair))] = by_omics.get_group(pair)
    layouts = {
        label: _compute_bipartite_layout(_select_strongest_edges(edges))
        for label, edges in subsets.items()
    }
    notes = {
        label: (
            f"The strongest {len(layout_edges):,} of {format_count(len(subsets[label]), 'edge')}, "
            f"with at most {MAX_NODE_DEGREE} for a feature"
        )
        for label, (_, layout_edges) in layouts.items()
    }
    title = "The strongest edges" + (" between omics" if is_cross.any() else "")
    return _create_diagram_figure(graph, "strongest", title, "Show", layouts, notes)


def _create_module_figure(graph: LabeledNetwork, modules: list[int]) -> Figure:
    layouts = {}
    notes = {}
    endpoint_rows = graph.edges[["source_row", "target_row"]].to_numpy().T
    endpoint_modules = graph.nodes["module"].to_numpy()[endpoint_rows]
    for module in modules:
        members = graph.nodes[graph.nodes["module"] == module]
        label = f"Module {module}"
        edges = graph.edges[(endpoint_modules[0] == module) & (endpoint_modules[1] == module)]
        layouts[label] = _compute_circular_layout(_select_central_nodes(members, edges), edges)
        notes[label] = (
            f"{len(layouts[label][0])} central features of {len(members):,}, each with its "
            f"{MAX_NODE_DEGREE} strongest edges among them"
        )
    return _create_diagram_figure(graph, "module", "Inside a module", "Module", layouts, notes)


def _create_heatmap_figure(graph: LabeledNetwork) -> Figure:
    network = graph.network
    edges = network.edges[["source", "target", "weight"]]
    blocks = []
    by_omics = network.edges.groupby(["source_omic", "target_omic"]).indices
    pairs: list[tuple[str, str]] = []
    ranked_pairs = sorted(by_omics, key=lambda pair: (pair[0] == pair[1], -len(by_omics[pair])))
    for row_omic, column_omic in ranked_pairs[:MAX_HEATMAPS]:
        block = edges.iloc[by_omics[row_omic, column_omic]]
        if row_omic == column_omic:
            block = pd.concat(
                [block, block.rename(columns={"source": "target", "target": "source"})]
            )
        blocks.append(_compute_heatmap_cells(block, graph.nodes).assign(group=len(pairs)))
        pairs.append((truncate_text(row_omic), truncate_text(column_omic)))
    cells = pd.concat(blocks, ignore_index=True)
    limit = cells["value"].abs().max() if network.measure == "covariance" else 1
    tooltips = charts.create_tooltips(source="Row", target="Column", value_Q="Weight")
    color = charts.encode_diverging("Weight", float(limit))
    chart = (
        charts.create_heatmap("cells", "", "", color, tooltips, step=17)
        .transform_filter("datum.group === group")
        .add_params(*charts.create_parameters("group", "x_title", "y_title"))
    )
    for axis in "xy":
        channel = getattr(chart.encoding, axis)
        channel["axis"]["title"] = {"expr": f"{axis}_title"}
        channel["sort"] = alt.EncodingSortField(f"{axis}_order", op="min")
    return Figure(
        name="heatmap",
        title="The most connected features",
        caption="Red pairs rise together and blue ones move in opposite directions; a blank "
        f"cell has no edge in the network. {graph.weight_caption}",
        choices=[
            Choice(
                label=f"{row_omic} and {column_omic}",
                chart=chart,
                values={"group": index, "y_title": row_omic, "x_title": column_omic},
            )
            for index, (row_omic, column_omic) in enumerate(pairs)
        ],
        data={"cells": cells},
        download=cells[["source", "target", "value"]].rename(columns={"value": "weight"}),
        menu_label="Omics",
        remark=f"Up to {MAX_HEATMAP_FEATURES} features of each omic are drawn"
        + (f", for {len(pairs)} pairs of omics." if len(by_omics) > len(pairs) else "."),
    )


def _select_strongest_edges(edges: pd.DataFrame) -> pd.DataFrame:
    """Select the first `edges` that keep every node's degree within MAX_NODE_DEGREE."""
    degrees: Counter[str] = Counter()
    selected_rows = []
    for row, *endpoints in edges[["source", "target"]].itertuples():
        if all(degrees[node] < MAX_NODE_DEGREE for node in endpoints):
            degrees.update(endpoints)
            selected_rows.append(row)
            if len(selected_rows) == MAX_DIAGRAM_EDGES:
                break
    return edges.loc[selected_rows]


def _select_central_nodes(members: pd.DataFrame, edges: pd.DataFrame) -> pd.DataFrame:
    """Select `members` greedily by total weight to those selected, from the highest degree."""
    sources, targets = (members.index.get_indexer(edges[end]) for end in ("source", "target"))
    rows = np.concatenate((sources, targets))
    neighbours = np.concatenate((targets, sources))
    strengths = np.tile(abs(edges["weight"].to_numpy()), 2)
    omics = pd.factorize(members["omic"])[0]
    connectivity = np.zeros(len(members))
    selected = [int(members["degree"].argmax())]
    while len(selected) < min(MAX_MODULE_NODES, len(members)):
        is_incident = rows == selected[-1]
        connectivity[neighbours[is_incident]] += strengths[is_incident]
        connectivity[selected] = -np.inf
        # Penalise an omic that already has many nodes.
        omic_counts = np.bincount(omics[selected], minlength=omics.max() + 1)
        selected.append(int((connectivity / (1 + omic_counts[omics]) ** 2).argmax()))
    return members.iloc[selected].sort_values(["omic", "label"])


def _compute_bipartite_layout(edges: pd.DataFrame) -> Layout:
    """Lay `edges` out in two columns, with the barycentre heuristic to reduce crossings."""
    positions = pd.Series(pd.factorize(edges["source"])[0], edges.index)
    heights = {}
    for endpoint in ("target", "source") * 5:
        heights[endpoint] = (
            positions.groupby(edges[endpoint], sort=False).mean().rank(method="first")
        )
        positions = edges[endpoint].map(heights[endpoint])
    points = [
        pd.DataFrame({"id": y.index, "x": x, "y": (y - 0.5).to_numpy() / len(y), "is_left": not x})
        for x, y in enumerate((heights["source"], heights["target"]))
    ]
    return pd.concat(points), _add_coordinates(edges, *points)


def _compute_circular_layout(members: pd.DataFrame, edges: pd.DataFrame) -> Layout:
    left_count = (len(members) + 1) // 2
    y = np.concatenate([(np.arange(n) + 0.5) / n for n in (left_count, len(members) - left_count)])
    is_left = np.arange(len(members)) < left_count
    x = 0.5 + np.where(is_left, -1, 1) * np.sqrt(y * (1 - y))
    points = pd.DataFrame({"id": members.index, "x": x, "y": y, "is_left": is_left})
    edges = edges[edges["source"].isin(members.index) & edges["target"].isin(members.index)]
    edges = edges[compute_edge_ranks(edges[["source", "target"]].to_numpy()) < MAX_NODE_DEGREE]
    return points, _add_coordinates(edges, points, points)


def _add_coordinates(
    edges: pd.DataFrame, sources: pd.DataFrame, targets: pd.DataFrame
) -> pd.DataFrame:
    start = sources.set_index("id").loc[edges["source"], ["x", "y"]].to_numpy().T
    end = targets.set_index("id").loc[edges["target"], ["x", "y"]].to_numpy().T
    return edges.assign(x=start[0], y=start[1], x2=end[0], y2=end[1])


def _create_diagram_figure(
    graph: LabeledNetwork,
    name: str,
    title: str,
    menu_label: str,
    layouts: dict[str, Layout],
    notes: dict[str, str],
) -> Figure:
    points, links = (
        pd.concat([frame.assign(group=label) for label, frame in zip(layouts, frames, strict=True)])
        for frames in zip(*layouts.values(), strict=True)
    )
    points = points.join(graph.nodes[["label", "omic"]], on="id")
    links = links.assign(sign=np.where(links["weight"] > 0, *SIGNS), strength=abs(links["weight"]))
    if graph.is_tested:
        links["route"] = np.where(links["through_axes"] >= MIN_AXIS_FRACTION, *ROUTES)
    row_count = points.groupby(["group", "is_left"]).size().max()
    chart = _create_diagram(graph, name).properties(
        width=260, height=max(int(row_count) * ROW_PIXELS, 320)
    )
    caption = (
        "Orange pairs rise together and blue ones move apart; a thicker line is a stronger edge."
        f" {graph.weight_caption}"
    )
    if graph.is_tested:
        caption += " A dashed edge runs mostly beyond the axes."
    return Figure(
        name=name,
        title=title,
        caption=caption,
        choices=[
            Choice(
                label=truncate_text(label, 80),
                chart=chart,
                values={"group": label},
                note=notes[label],
            )
            for label in layouts
        ],
        data={
            f"{name}-points": points,
            f"{name}-links": links.drop(columns=["source_row", "target_row"]),
        },
        download=graph.annotate_edges(links).assign(drawn_in=links["group"]),
        menu_label=menu_label,
    )


def _create_diagram(graph: LabeledNetwork, name: str) -> alt.LayerChart:
    position = {
        "x": alt.X("x:Q", axis=None, scale=alt.Scale(domain=[0, 1])),
        "y": alt.Y("y:Q", axis=None, scale=alt.Scale(domain=[1, 0])),
    }
    links, points = (
        charts.create_chart(f"{name}-{suffix}", filter_by="group").encode(**position)
        for suffix in ("links", "points")
    )
    create_legend = partial(
        alt.Legend, orient="bottom", direction="vertical", symbolType="stroke", symbolSize=500
    )
    legend = create_legend(symbolStrokeWidth=2.5)
    statistics = {f"{column}_Q": heading for column, heading in graph.edge_headings.items()}
    lines = links.mark_rule(opacity=0.75).encode(
        x2="x2:Q",
        y2="y2:Q",
        stroke=alt.Stroke(
            "sign:N",
            title=graph.network.measure.capitalize(),
            scale=alt.Scale(domain=SIGNS, range=["#e0916f", "#6f9fd0"]),
            legend=legend,
        ),
        strokeWidth=alt.StrokeWidth(
            "strength:Q",
            title="Weight",
            scale=alt.Scale(zero=True, range=[0, 3]),
            legend=create_legend(tickCount=3),
        ),
        tooltip=charts.create_tooltips(source="From", target="To", **statistics),
    )
    if graph.is_tested:
        dashes = alt.Scale(domain=ROUTES, range=[[1, 0], [5, 3]])
        lines = lines.encode(
            strokeDash=alt.StrokeDash("route:N", title="Mostly", scale=dashes, legend=legend)
        )
    dots = points.mark_circle(size=90, opacity=1).encode(
        color=graph.encode_omic(legend_columns=1),  # it shares a row with three other legends
        tooltip=charts.create_tooltips(id="Feature", label="Name", omic="Omic"),
    )
    labels = points.mark_text(
        align={"expr": "datum.is_left ? 'right' : 'left'"},
        dx={"expr": "datum.is_left ? -9 : 9"},
        fontSize=12,
        limit=280,
    ).encode(text="label:N")
    return alt.layer(lines, dots, labels).add_params(*charts.create_parameters("group"))


def _compute_heatmap_cells(block: pd.DataFrame, nodes: pd.DataFrame) -> pd.DataFrame:
    for endpoint in ("source", "target"):
        strengths = block["weight"].abs().groupby(block[endpoint].to_numpy()).sum()
        block = block[block[endpoint].isin(strengths.nlargest(MAX_HEATMAP_FEATURES).index)]
    matrix = block.pivot_table("weight", "source", "target", fill_value=0)
    # The leading singular vectors order the features by similarity.
    left, _, right = np.linalg.svd(matrix.to_numpy())
    cells = block[["source", "target"]].assign(value=block["weight"])
    for axis, endpoint, ids, order in (
        ("y", "source", matrix.index, left[:, 0]),
        ("x", "target", matrix.columns, right[0]),
    ):
        labels = charts.deduplicate_labels(nodes["label"][ids].tolist())
        cells[axis] = cells[endpoint].map(dict(zip(ids, labels, strict=True)))
        cells[f"{axis}_order"] = cells[endpoint].map(dict(zip(ids, order, strict=True)))
    return cells
