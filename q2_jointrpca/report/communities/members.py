"""The figures of each community's composition: heatmaps of shares, and bars of top members."""

import altair as alt
import numpy as np
import pandas as pd

from ...communities.fitted import FittedFactors
from ...communities.labels import select_best_labels
from ...communities.naming import compute_label_shares, compute_taxon_shares
from ...communities.topics import MISSING_MEMBER_SUMS, get_sample_topics, sum_topics_by_label
from ...stats.multiple_testing import SIGNIFICANCE_LEVEL
from ...tables.taxonomy import get_annotation_names
from ..common import charts
from ..common.elements import Choice, Figure, truncate_text
from ..common.sections import format_feature_labels
from .overview import CommunityNames

# As many rows as fit on a screen.
MAX_HEATMAP_LABELS = 30
# The most informative metadata columns. Public archives have over a hundred.
MAX_MENU_COLUMNS = 20
# For each kind of bar, so that a chart of two to four kinds fits on a screen.
BARS_PER_KIND = 8


def create_members_figure(model: FittedFactors, names: CommunityNames) -> Figure | None:
    if not names.columns:
        return None
    return _create_shares_figure(
        compute_label_shares(model, names.columns),
        names,
        name="members",
        title="The labels of each community's samples",
        caption="Each column splits one community's samples by their labels.",
        menu_label="Column",
    )


def create_taxa_figure(model: FittedFactors, names: CommunityNames) -> Figure | None:
    if (shares := compute_taxon_shares(model, names.ranks)) is None:
        return None
    return _create_shares_figure(
        shares,
        names,
        name="taxa",
        title="The taxa in each community",
        caption="Each column is the mean relative abundance of the taxa in one community's "
        "samples, among the features of the model.",
        menu_label="Rank",
    )


def create_topics_figure(
    model: FittedFactors, names: CommunityNames, sample_metadata: pd.DataFrame | None
) -> Figure | str | None:
    if not names.columns or model.is_rotated_joint_model:
        return None
    if model.member_sums is None:
        return MISSING_MEMBER_SUMS
    if not model.has_abundances or not model.member_sums.any():
        return None
    sample_topics = get_sample_topics(model).loc[:, model.member_sums.any(axis=0)]
    columns = [column.name for column in names.columns]
    quantity = "values" if model.common_depth is None else "relative abundances"
    return _create_shares_figure(
        sum_topics_by_label(model, sample_topics, sample_metadata, columns),
        names,
        name="composition",
        title="Where each community's features are found",
        caption=f"Each column sums the {quantity} of one community's features over all samples, "
        "members or not, and splits that sum by the samples' labels. A label with more samples "
        "tends to get more. A community without features has no column.",
        menu_label="Column",
    )


def create_labels_figure(model: FittedFactors, names: CommunityNames) -> Figure | None:
    sources = (names.columns, names.ranks[-1:])
    tested = [select_best_labels(model, categories, BARS_PER_KIND) for categories in sources]
    kinds = ("sample metadata", "taxonomy")
    significant = {
        k: t[t["q"] < SIGNIFICANCE_LEVEL] for k, t in zip(kinds, tested, strict=True) if len(t)
    }
    if not any(map(len, significant.values())):
        return None
    labels = pd.concat(significant, names=["kind"]).reset_index("kind").reset_index(drop=True)
    ordered = labels.sort_values(["kind", "score"], ascending=[True, False], kind="stable")
    top_labels = ordered.groupby(["factor", "kind"]).head(BARS_PER_KIND)
    texts = top_labels["label"] + " (" + top_labels["source"] + ")"
    rows = top_labels[["factor", "kind"]].assign(text=texts, label=texts, value=top_labels["score"])
    choices, data = _create_bars(model, names, "labels", rows, "Score", "Label", "Source")
    return Figure(
        name="best-labels",
        title="Best labels",
        caption=(
            "The score is modelled: a label scores high when it is common among the samples or "
            "features of positive loading, weighted by that loading, and rare among the rest. It "
            f"need not hold for most members. Only labels with q < {SIGNIFICANCE_LEVEL} are "
            "listed."
        ),
        choices=choices,
        data=data,
        download=labels.drop(columns="kind"),
        menu_label="Community",
    )


def create_hubs_figure(
    model: FittedFactors, names: CommunityNames, feature_metadata: pd.DataFrame | None
) -> Figure | None:
    hubs = model.hubs(BARS_PER_KIND)
    if model.is_rotated_joint_model:  # create_modules_figure draws its features
        hubs = hubs[hubs["side"] == "sample"]
    if hubs.empty:
        return None
    annotations = model.annotations if feature_metadata is None else feature_metadata
    texts = get_annotation_names(annotations, pd.Index(hubs["id"]))
    texts = texts.where((hubs["side"] == "feature").to_numpy())
    # Samples and features are on different scales, so each side is divided by its maximum.
    max_loadings = hubs.groupby(["side", "factor"])["loading"].transform("max")
    rows = hubs[["factor"]].assign(
        kind=hubs["side"],
        text=hubs["id"],
        label=format_feature_labels(hubs["id"], texts),
        value=hubs["loading"] / max_loadings,
    )
    value_title = "Loading, as a share of the largest"
    choices, data = _create_bars(model, names, "hubs", rows, value_title, "Hub", "Side")
    return Figure(
        name="hubs",
        title="Hubs",
        caption="Of each community's members, these have the largest modelled loadings, and so "
        "are the most typical.",
        choices=choices,
        data=data,
        download=hubs.assign(annotation=texts.to_numpy()),
        menu_label="Community",
    )


def create_modules_figure(
    model: FittedFactors, names: CommunityNames, feature_metadata: pd.DataFrame | None
) -> Figure | None:
    if not model.is_rotated_joint_model:
        return None
    members = _list_module_members(model, feature_metadata)
    if members.empty:
        return None
    top_members = members.groupby(["module", "omic"]).head(BARS_PER_KIND)
    rows = pd.DataFrame(
        {
            "factor": top_members["module"],
            "kind": top_members["omic"],
            "text": top_members["id"],
            "label": format_feature_labels(top_members["id"], top_members["annotation"]),
            "value": top_members["loading"],
        }
    )
    choices, data = _create_bars(model, names, "modules", rows, "Loading", "Feature", "Omic")
    return Figure(
        name="modules",
        title="Each module's members in each omic",
        caption="Loadings are modelled, after any covariates of the fit. A feature with a "
        "positive loading rises with the module's factor, relative to its omic, and one with a "
        "negative loading falls. If the fit treated zeros as missing, that holds only among the "
        "samples in which the feature was detected.",
        choices=choices,
        data=data,
        download=members,
        menu_label="Module",
        remark=f"The {BARS_PER_KIND} strongest of each omic are drawn; the TSV has all."
        if len(top_members) < len(members)
        else "",
    )


def _list_module_members(
    model: FittedFactors, feature_metadata: pd.DataFrame | None
) -> pd.DataFrame:
    """Return the features of a rotated `model` by module and omic, in descending |loading|."""
    assert model.annotations is not None
    omics = model.annotations["omic"].to_numpy()
    bare_ids = model.bare_feature_ids
    annotations = get_annotation_names(feature_metadata, bare_ids, model.feature_ids).to_numpy()
    groups = model.feature_groups
    members = pd.DataFrame(
        {
            "module": model.feature_clusters.to_numpy(),
            "omic": omics,
            "id": bare_ids,
            "annotation": np.where(
                pd.isna(annotations), model.annotations["annotation"], annotations
            ),
            "loading": model.factors.z[np.arange(len(groups)), groups],
        }
    )
    order = np.lexsort((-members["loading"].abs(), pd.factorize(omics)[0], groups))
    return members.iloc[order].dropna(subset="module")


def _create_shares_figure(
    shares: pd.DataFrame,
    names: CommunityNames,
    *,
    name: str,
    title: str,
    caption: str,
    menu_label: str,
) -> Figure:
    """Create a heatmap of `shares` for each of its metadata columns or taxonomic ranks."""
    column_groups = list(shares.groupby("column", sort=False))
    cells_by_column = {
        column: _compute_share_cells(rows, names)
        for column, rows in column_groups[:MAX_MENU_COLUMNS]
    }
    cells = pd.concat(
        [rows.assign(group=c) for c, rows in cells_by_column.items()], ignore_index=True
    )
    color = alt.Color(
        "value:Q",
        title="Share",
        legend=alt.Legend(format=".0%", values=[0, 0.1, 0.5, 1]),
        scale=alt.Scale(range=["#f7fbff", "#08488a"], domain=[0, 1], type="sqrt"),
    )
    tooltips = [
        *charts.create_tooltips(x="Community", y="Label"),
        alt.Tooltip("value:Q", title="Share", format=".1%"),
    ]
    side_length = max(rows[side].nunique() for rows in cells_by_column.values() for side in "xy")
    step = int(np.clip(440 / side_length, 15, 44))
    chart = (
        charts.create_heatmap(name, "Community", "", color, tooltips, step)
        .transform_filter("datum.group === group")
        .add_params(*charts.create_parameters("group", "column"))
    )
    chart.encoding.y["axis"]["title"] = {"expr": "column"}
    return Figure(
        name=name,
        title=title,
        caption=caption,
        choices=[
            Choice(
                label=truncate_text(c), chart=chart, values={"group": c, "column": truncate_text(c)}
            )
            for c in cells_by_column
        ],
        data={name: cells},
        download=shares,
        menu_label=menu_label,
        remark=f"The menu has the {len(cells_by_column)} most telling columns; the TSV has all."
        if len(cells_by_column) < len(column_groups)
        else "",
    )


def _compute_share_cells(shares: pd.DataFrame, names: CommunityNames) -> pd.DataFrame:
    """Return the labels with the largest `shares`, ordered diagonally, and a row for the rest."""
    matrix = shares.pivot_table("share", "label", "factor", "sum", fill_value=0, sort=False)
    top_rows = matrix.loc[matrix.max(axis=1).nlargest(MAX_HEATMAP_LABELS).index]
    top_rows = top_rows.iloc[np.argsort(top_rows.to_numpy().argmax(axis=1), kind="stable")]
    labels = list(top_rows.index)
    values = top_rows.to_numpy()
    if len(top_rows) < len(matrix):
        labels.append(charts.OTHER)
        values = np.vstack((values, matrix.drop(top_rows.index).sum()))
    return charts.melt_matrix(
        values, charts.deduplicate_labels(labels), [*map(names.format_title, matrix.columns)]
    )


def _create_bars(
    model: FittedFactors,
    names: CommunityNames,
    dataset: str,
    rows: pd.DataFrame,
    value_title: str,
    label_title: str,
    kind_title: str,
) -> tuple[list[Choice], dict[str, pd.DataFrame]]:
    """Return a figure's choices and data for `rows` of factor, kind, text, label and value."""
    color = charts.encode_category("kind", kind_title, list(rows["kind"].unique()))
    tooltips = charts.create_tooltips(text=label_title, kind=kind_title, value_Q=value_title)
    chart = (
        charts.create_bar_chart(dataset, value_title, label_title, color, tooltips)
        .add_params(*charts.create_parameters("group", "heading"))
        .properties(title=alt.Title({"expr": "heading"}, fontSize=13))
    )
    titles = {c: names.format_title(c) for c in model.community_names if c in set(rows["factor"])}
    choices = [
        Choice(label=title, chart=chart, values={"group": community, "heading": title})
        for community, title in titles.items()
    ]
    data = rows.rename(columns={"factor": "group"}).reset_index(drop=True)
    data["label"] = data.groupby("group")["label"].transform(charts.deduplicate_labels)
    return choices, {dataset: data}
