"""The ordination figure, and the per-sample dataset that other figures share with it."""

from dataclasses import dataclass

import altair as alt
import numpy as np
import pandas as pd

from ..._utils.formatting import format_truncated_list
from ...design.columns import is_quantity
from ...ordination.fitted import FittedModel
from ...stats.permutation_tests import DesignArrays
from ..common import charts
from ..common.elements import Choice, Figure, format_range, truncate_text
from ..common.sections import format_feature_labels

SAMPLE_DATASET = "samples"
ARROW_DATASET = "arrows"
# The keys of `Column.parameters`.
COLUMN_PARAMETERS = ("field", "column", "levels", "colours")
LEVEL_EXPRESSION = (
    f"!isValid(datum.value) ? '{charts.MISSING}' "
    f": indexof(levels, datum.value) < 0 ? '{charts.OTHER}' : datum.value"
)
# Divided among the omics, each of which has at least one. More labels would overlap.
MAX_ARROWS = 6
# In standard deviations: an ellipse that holds 95% of a normal group.
ELLIPSE_RADIUS = 2.448
ELLIPSE_STEPS = 48
MIN_ELLIPSE_SAMPLES = 4


@dataclass(frozen=True, eq=False, kw_only=True)
class Column:
    """A sample attribute by which figures colour or group, stored in the dataset as `field`."""

    name: str
    field: str
    values: pd.Series

    @property
    def is_numeric(self) -> bool:
        return is_quantity(self.values)

    @property
    def parameters(self) -> dict:
        values: dict = {"field": self.field, "column": truncate_text(self.name)}
        if not self.is_numeric:
            scale = charts.create_category_scale(_list_legend_levels(self.values))
            values |= {"levels": scale.domain, "colours": scale.range}
        return values


class SampleDataset:
    """The dataset of all per-sample figures, each of which adds the fields that it needs."""

    def __init__(self, model: FittedModel, metadata: pd.DataFrame) -> None:
        self.model = model
        self.metadata = metadata
        self._rows, self.remark = charts.subsample_rows(len(model.sample_ids), "samples")
        self.roles = model.held_out.map({False: "training", True: "held out"})
        self.data = {SAMPLE_DATASET: pd.DataFrame({"id": model.sample_ids[self._rows]})}
        self.add_field("role", self.roles)
        self.axes = [
            self.add_field(f"axis{n}", model.scores[a]) for n, a in enumerate(model.axis_names)
        ]
        self.axis_titles = [
            f"{a} ({format_explained_variance(model, a)}"
            f"{', may be noise' if a in model.axes_within_noise else ''})"
            for a in model.axis_names
        ]
        attributes = list(metadata.items())
        if (missing_omics := _label_missing_omics(model)).nunique() > 1:
            attributes.append(("Omics that it lacks", missing_omics))
        self.columns = []
        for index, (name, values) in enumerate(attributes):
            if values.notna().any():
                field = self.add_field(f"column{index}", values)
                self.columns.append(Column(name=str(name), field=field, values=values))
        self.columns = self.columns or [Column(name="Role", field="role", values=self.roles)]

    def add_field(self, field: str, values: pd.Series) -> str:
        frame = self.data[SAMPLE_DATASET]
        frame[field] = values.to_numpy()[self._rows]
        if len(frame.columns) % 50 == 0:  # pandas slows down as a frame fragments
            self.data[SAMPLE_DATASET] = frame.copy()
        return field

    @property
    def point_size(self) -> int:
        return int(np.clip(12_000 / len(self._rows), 12, 70))


def create_ordination_figure(
    samples: SampleDataset, design: DesignArrays, loadings: pd.DataFrame
) -> Figure:
    model = samples.model
    rank = model.n_components
    if rank == 1:  # a single axis is plotted against the sample index
        samples.add_field("order", pd.Series(np.arange(1, len(model.sample_ids) + 1)))
    axis_indices = list(range(max(rank, 2)))
    axis_labels = [*model.axis_names, "Sample number"][: len(axis_indices)]
    spans = np.array([model.scores.min().clip(upper=0), model.scores.max().clip(lower=0)]).T
    parameters = [
        charts.create_menu("horizontal", "Horizontal", axis_indices, axis_labels),
        charts.create_menu("vertical", "Vertical", axis_indices, axis_labels, 1),
        alt.param(name="fields", value=[*samples.axes, "order"]),
        alt.param(name="titles", value=[*samples.axis_titles, "Sample number"]),
        alt.param(name="spans", value=[*spans.tolist(), [0, len(model.sample_ids)]]),
        *charts.create_parameters(*COLUMN_PARAMETERS),
    ]
    base = _create_base_chart(SAMPLE_DATASET).transform_calculate(value="datum[field]")
    data = {}
    background = []
    foreground = []
    caption = "Each point is a sample's modelled scores"
    if model.encoding.terms:
        covariates = [truncate_text(term.label) for term in model.encoding.terms]
        caption += f", adjusted for {format_truncated_list(covariates, 8)}"
    if model.settings.ordinate != "samples":
        caption += f", {model.settings.ordinate.replace('-', ' ')}"
    caption += (
        ". Samples that lie close have similar profiles across their omics; an axis's sign is "
        "arbitrary."
    )
    if rank > 1:
        data[ARROW_DATASET] = _select_arrow_loadings(model, loadings)
        foreground.append(_create_arrows(model))
        parameters += [
            _create_checkbox("ellipses", "Ellipses"),
            _create_checkbox(ARROW_DATASET, "Top features"),
        ]
        caption += (
            " An ellipse holds about 95% of its group. An arrow points to where a feature is "
            "high; lengths compare only within an omic."
        )
    if rank > 1 and design.subjects is not None:
        samples.add_field("subject", pd.Series(design.subjects))
        samples.add_field("time", pd.Series(design.times))
        background.append(_create_visit_lines(base))
        parameters.append(_create_checkbox("visits", "Link visits"))
        caption += " Visits are linked in order of time if a column gives it, or else of their IDs."
    margin = "show_ellipses ? 1.45 : 1.08" if rank > 1 else "1.08"
    parameters.append(alt.param(name="margin", expr=margin))
    points = _create_points(base, samples)
    ellipses = [_create_ellipses(base)] if rank > 1 else []
    numeric_points = color_by_value(points, is_numeric=True)
    point_layers = {
        "groups": [*ellipses, color_by_value(points, is_numeric=False)],
        "numbers": [numeric_points],
        "numbers with gaps": [_create_missing_value_points(points), numeric_points],
    }
    kinds = [_classify_column(column, samples.data[SAMPLE_DATASET]) for column in samples.columns]
    # Passed to the constructor, since add_params would copy every layer again.
    properties = {
        "params": [parameter.param for parameter in parameters],
        "width": charts.WIDTH,
        "height": 400,
        "autosize": {"type": "pad", "resize": True},
    }
    charts_by_kind = {
        kind: alt.layer(*background, *point_layers[kind], *foreground, **properties)
        for kind in set(kinds)
    }
    table = pd.concat([model.scores, samples.roles.rename("role"), samples.metadata], axis=1)
    return Figure(
        name="ordination",
        title="Samples",
        caption=caption,
        choices=[
            Choice(label=truncate_text(c.name), chart=charts_by_kind[kind], values=c.parameters)
            for c, kind in zip(samples.columns, kinds, strict=True)
        ],
        data=data | samples.data,
        download=table.rename_axis("sample-id"),
        menu_label="Colour",
        remark=samples.remark,
    )


def color_by_value(chart: alt.Chart, is_numeric: bool) -> alt.Chart:
    """Colour `chart` by its field `value`, with the scale and title from COLUMN_PARAMETERS."""
    legend = alt.Legend(title={"signal": "column"}, symbolOpacity=1)
    if is_numeric:
        color = alt.Color("value:Q", legend=legend, scale=alt.Scale(scheme="viridis"))
        # Vega would coerce a missing value to 0.
        return chart.transform_filter("isValid(datum.value)").encode(color=color)
    colors = [{"expr": f"colours[{index}]"} for index in range(len(charts.PALETTE) + 1)]
    scale = alt.Scale(domain={"expr": "levels"}, range=colors)
    return chart.transform_calculate(level=LEVEL_EXPRESSION).encode(
        color=alt.Color("level:N", legend=legend, scale=scale)
    )


def format_explained_variance(model: FittedModel, axis: str) -> str:
    """Format the fraction of variance that `axis` explains.

    For solver='optspace' it is the range over omics, because that solver's `proportion_explained`
    sums to 100% over its axes, whatever they explain.
    """
    if model.settings.solver != "optspace":
        return f"{model.proportion_explained[axis]:.1%}"
    return format_range(model.variance_explained[axis], ".1%")


def _list_legend_levels(labels: pd.Series) -> list[str]:
    """Return the most frequent `labels` that fit the palette, then OTHER and MISSING if needed."""
    counts = labels.value_counts().sort_index().sort_values(ascending=False, kind="stable")
    color_count = len(charts.PALETTE)
    levels = sorted(counts.index if len(counts) <= color_count else counts.index[: color_count - 1])
    merged = labels.where(labels.isin(levels), charts.OTHER).where(labels.notna(), charts.MISSING)
    return levels + [level for level in (charts.OTHER, charts.MISSING) if (merged == level).any()]


def _label_missing_omics(model: FittedModel) -> pd.Series:
    patterns, pattern_indices = np.unique(~model.has_omic.T, axis=0, return_inverse=True)
    names = np.array([truncate_text(omic, 24) for omic in model.omics], dtype=object)
    labels = np.array([", ".join(names[pattern]) or "none" for pattern in patterns], dtype=object)
    return pd.Series(labels[pattern_indices.ravel()], model.sample_ids)


def _classify_column(column: Column, data: pd.DataFrame) -> str:
    """Return which layers `column` needs: an empty legend would break the chart's layout."""
    if not column.is_numeric:
        return "groups"
    return "numbers with gaps" if data[column.field].isna().any() else "numbers"


def _create_checkbox(name: str, title: str) -> alt.Parameter:
    return alt.param(name=f"show_{name}", value=False, bind=alt.binding_checkbox(name=title))


def _create_base_chart(dataset: str) -> alt.Chart:
    """Plot `dataset` on the axes that the parameters `horizontal` and `vertical` select."""

    def get_options(side: str) -> dict:
        domain = {"expr": f"[spans[{side}][0] * margin, spans[{side}][1] * margin]"}
        scale = alt.Scale(domain=domain, nice=False)
        return {"axis": charts.create_dynamic_axis(f"titles[{side}]"), "scale": scale}

    return (
        charts.create_chart(dataset)
        .transform_calculate(x="datum[fields[horizontal]]", y="datum[fields[vertical]]")
        .encode(x=alt.X("x:Q", **get_options("horizontal")))
        .encode(y=alt.Y("y:Q", **get_options("vertical")))
    )


def _create_points(base: alt.Chart, samples: SampleDataset) -> alt.Chart:
    points = base.mark_point(filled=True, opacity=0.8, size=samples.point_size).encode(
        tooltip=charts.create_tooltips(id="Sample", value="Value", role="Role", x_Q="x", y_Q="y")
    )
    if not samples.model.held_out.any():
        return points
    shapes = alt.Scale(domain=["training", "held out"], range=["circle", "triangle-up"])
    return points.encode(shape=alt.Shape("role:N", title="Role", scale=shapes))


def _create_missing_value_points(points: alt.Chart) -> alt.Chart:
    return (
        points.transform_filter("!isValid(datum.value)")
        .transform_joinaggregate(n="count()")
        .transform_calculate(blank="'no value (' + datum.n + ')'")
        .encode(fill=alt.Fill("blank:N", title=None, scale=alt.Scale(range=[charts.GREY])))
    )


def _create_visit_lines(base: alt.Chart) -> alt.Chart:
    return (
        base.transform_filter("show_visits")
        .mark_line(color=charts.GREY, strokeWidth=0.8)
        .encode(detail="subject:N", order="time:Q")
    )


def _create_ellipses(base: alt.Chart) -> alt.Chart:
    """Create each group's ellipse: a circle times the Cholesky factor of its covariance."""
    circle_x, circle_y = (
        f"{ELLIPSE_RADIUS} * {function}(2 * PI * datum.step / {ELLIPSE_STEPS})"
        for function in ("cos", "sin")
    )
    slope = "(datum.xy - datum.mx * datum.my) / sqrt(datum.vx)"
    residual_sd = "sqrt(max(datum.vy - pow(datum.slope, 2), 0))"
    visible = base.transform_filter("show_ellipses && isValid(datum.value)")
    return (
        color_by_value(visible, is_numeric=False)
        .transform_filter(f"datum.level !== '{charts.OTHER}'")
        .transform_calculate(product="datum.x * datum.y")
        .transform_aggregate(
            n="count()",
            mx="mean(x)",
            my="mean(y)",
            vx="variancep(x)",
            vy="variancep(y)",
            xy="mean(product)",
            groupby=["level"],
        )
        .transform_filter(f"datum.n >= {MIN_ELLIPSE_SAMPLES} && datum.vx > 0")
        .transform_calculate(slope=slope, step=f"sequence({ELLIPSE_STEPS + 1})")
        .transform_flatten(["step"])
        .transform_calculate(
            x=f"datum.mx + sqrt(datum.vx) * {circle_x}",
            y=f"datum.my + datum.slope * {circle_x} + {residual_sd} * {circle_y}",
        )
        .mark_line(strokeWidth=1.3, clip=True)
        .encode(order="step:Q")
    )


def _select_arrow_loadings(model: FittedModel, loadings: pd.DataFrame) -> pd.DataFrame:
    """Return the `loadings` that may be among their omic's longest in a plane of two axes."""
    magnitudes = loadings[model.axis_names].abs().groupby(loadings["omic"])
    is_candidate = (magnitudes.rank(ascending=False, method="first") <= 5 * MAX_ARROWS).any(axis=1)
    candidates = loadings[is_candidate]
    labels = format_feature_labels(candidates.index, candidates.get("annotation"))
    fields = {f"axis{n}": candidates[axis] for n, axis in enumerate(model.axis_names)}
    return pd.DataFrame({"omic": candidates["omic"], "label": labels, **fields})


def _create_arrows(model: FittedModel) -> alt.LayerChart:
    limits = np.minimum(-model.scores.min(), model.scores.max()).clip(lower=1e-12).tolist()
    base = (
        _create_base_chart(ARROW_DATASET)
        .transform_filter("show_arrows")
        .transform_calculate(length="datum.x * datum.x + datum.y * datum.y")
        .transform_window(
            place="row_number()", sort=[alt.SortField("length", "descending")], groupby=["omic"]
        )
        .transform_filter(f"datum.place <= {max(MAX_ARROWS // len(model.omics), 1)}")
        .transform_calculate(
            extent=f"max(abs(datum.x) / {limits}[horizontal], abs(datum.y) / {limits}[vertical])"
        )
        .transform_joinaggregate(widest="max(extent)", groupby=["omic"])
        .transform_calculate(
            tip_x="datum.x / datum.widest",
            tip_y="datum.y / datum.widest",
            origin="0",
        )
        .transform_window(number="row_number()", sort=[alt.SortField("omic")])
        .transform_calculate(name="datum.number + '. ' + datum.label + ' (' + datum.omic + ')'")
    )
    base.encoding.x.shorthand = "tip_x:Q"
    base.encoding.y.shorthand = "tip_y:Q"
    tip_labels = base.mark_text(
        dy={"expr": "datum.y > 0 ? -9 : 11"}, fontSize=12, fontWeight="bold"
    )
    # Names are listed below the chart, because they would overlap at the tips.
    legend_labels = base.mark_text(
        x=0, y={"expr": "height + 40 + 15 * datum.number"}, align="left", fontSize=12, limit=560
    )
    legend_labels.encoding = alt.FacetedEncoding(text=alt.Text("name:N"))
    return alt.layer(
        base.mark_rule(color="#333").encode(x2="origin:Q", y2="origin:Q"),
        base.mark_point(shape="diamond", filled=True, color="#333", size=30, opacity=1),
        tip_labels.encode(text="number:N"),
        legend_labels,
    )
