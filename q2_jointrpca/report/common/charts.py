"""The chart theme, and the chart forms and encodings that pages share.

Field names are never user input. Users' labels are data values, because Vega parses dots and
brackets in a field name as a path. A title with user input goes on the axis or legend, not on the
channel: Vega-Lite interpolates a channel's title into an expression without escaping backslashes.
"""

from collections.abc import Sequence
from typing import Any

import altair as alt
import numpy as np
import pandas as pd
from altair.utils.schemapi import debug_mode

from ..._utils.parallel import ReferenceCountedContext
from .elements import truncate_text

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
PALETTE = ["#0072B2", "#D55E00", "#009E73", "#E69F00", "#CC79A7", "#56B4E9", "#3b3b3b", "#F0E442"]
GREY = "#b4b9c0"
OTHER = "(other)"
MISSING = "(missing)"
# More points overlap, and slow the page.
MAX_POINTS = 4000
# In characters. The theme's limits truncate labels further on the page.
MAX_LABEL_LENGTH = 150
# In pixels; it leaves room for a legend in the page's column.
WIDTH = 560
THEME = {
    "font": "Helvetica, Arial, sans-serif",
    "view": {"stroke": None},
    "axis": {
        "labelFontSize": 12,
        "titleFontSize": 13,
        "titleFontWeight": "normal",
        "gridColor": "#eef0f3",
        "labelLimit": 260,
        "titleLimit": 420,
    },
    "legend": {"labelFontSize": 12, "titleFontSize": 12, "labelLimit": 200, "titleLimit": 200},
    "header": {"labelFontSize": 12, "labelLimit": 200},
    "range": {"category": PALETTE, "heatmap": {"scheme": "blues"}, "ramp": {"scheme": "viridis"}},
}

# Decorates each entry point. Vega-Lite accepts expressions for more properties than its schema
# does, and validating every chart object would take most of a report's time.
without_schema_checks = ReferenceCountedContext(lambda: debug_mode(False))


def create_chart(dataset: str, filter_by: str | None = None) -> alt.Chart:
    """Chart `dataset`, or only its rows whose field `filter_by` equals that parameter."""
    chart = alt.Chart(alt.NamedData(dataset))
    return chart.transform_filter(f"datum.{filter_by} === {filter_by}") if filter_by else chart


def create_heatmap(
    dataset: str,
    x_title: str,
    y_title: str,
    color: alt.Color,
    tooltips: list[alt.Tooltip],
    step: int = 22,
) -> alt.Chart:
    """Create a heatmap of the fields x, y and value, with rows and columns in data order."""
    return (
        create_chart(dataset)
        .mark_rect(stroke="white", strokeWidth=0.5)
        .encode(
            x=alt.X("x:N", title=x_title, sort=None, axis=alt.Axis(labelLimit=330, maxExtent=340)),
            y=alt.Y("y:N", title=y_title, sort=None, axis=alt.Axis(labelLimit=330, maxExtent=340)),
            color=color,
            tooltip=tooltips,
        )
        .properties(width=alt.Step(step), height=alt.Step(step))
    )


def create_bar_chart(
    dataset: str, x_title: str, y_title: str, color: alt.Color, tooltips: list
) -> alt.Chart:
    """Create bars of the fields label and value, filtered by the parameter `group`."""
    return (
        create_chart(dataset, filter_by="group")
        .mark_bar()
        .encode(
            x=alt.X("value:Q", title=x_title),
            y=alt.Y("label:N", title=y_title, sort=None, axis=alt.Axis(maxExtent=300)),
            color=color,
            tooltip=tooltips,
        )
        .properties(width=420, height=alt.Step(19))
    )


def create_interval_chart(
    base: alt.Chart, field: str, null_value: float, **x_options: Any
) -> alt.LayerChart:
    """Create a forest plot of `field`, low and high in `base`, with a line at `null_value`."""
    return alt.layer(
        create_reference_line(base.data.name).encode(x=alt.datum(null_value)),
        base.mark_rule().encode(x=alt.X("low:Q", **x_options), x2="high:Q"),
        base.mark_point(filled=True, size=55, opacity=1).encode(x=alt.X(f"{field}:Q", **x_options)),
    )


def create_reference_line(dataset: str, **mark_options: Any) -> alt.Chart:
    """Create a grey rule. `dataset` is aggregated to one row, so that the rule is drawn once."""
    single_row = create_chart(dataset).transform_aggregate(n="count()")
    return single_row.mark_rule(color=GREY, **mark_options)


def create_parameters(*names: str) -> list[alt.Parameter]:
    """Create a parameter for each of `names`, to be set by `Choice.values`."""
    return [alt.param(name=name, value="") for name in names]


def create_menu(
    name: str, title: str, options: Sequence, labels: Sequence, default_index: int = 0
) -> alt.Parameter:
    """Create the parameter `name`, bound to a drop-down list of `options`."""
    short_labels = [truncate_text(label) for label in labels]
    binding = alt.binding_select(options=list(options), labels=short_labels, name=title)
    return alt.param(name=name, value=options[default_index], bind=binding)


def create_dynamic_axis(title_expression: str, **properties: Any) -> alt.Axis:
    return alt.Axis(title={"signal": title_expression}, **properties)


def create_component_axis(**properties: Any) -> alt.Axis:
    """Return an axis that puts a label's '(noise?)' on a second line, so that ten labels fit."""
    label_expression = (
        "indexof(datum.label, ' (noise?)') < 0 ? datum.label : split(datum.label, ' ')"
    )
    return alt.Axis(labelAngle=0, labelExpr=label_expression, **properties)


def create_tooltips(**titles: str) -> list[alt.Tooltip]:
    """Create tooltips from `titles`: ``field_Q="Title"`` for a number, else ``field="Title"``."""
    return [
        alt.Tooltip(f"{field[:-2]}:Q", title=title, format=".3~g")
        if field.endswith("_Q")
        else alt.Tooltip(f"{field}:N", title=title)
        for field, title in titles.items()
    ]


def create_category_scale(levels: Sequence[str]) -> alt.Scale:
    """Map `levels` to PALETTE. OTHER, MISSING and levels beyond the palette are grey."""
    palette = iter(PALETTE)
    colors = [GREY if level in (OTHER, MISSING) else next(palette, GREY) for level in levels]
    return alt.Scale(domain=list(levels), range=colors)


def encode_category(field: str, title: str, levels: Sequence[str], **options: Any) -> alt.Color:
    return alt.Color(f"{field}:N", title=title, scale=create_category_scale(levels), **options)


def encode_highlight(field: str, title: str, levels: Sequence[str]) -> alt.Color:
    """Colour the first of two `levels` orange, and the second blue."""
    return alt.Color(
        f"{field}:N", title=title, scale=alt.Scale(domain=levels, range=PALETTE[1::-1])
    )


def encode_diverging(title: str, limit: float) -> alt.Color:
    scale = alt.Scale(scheme="redblue", reverse=True, domain=[-limit, limit])
    return alt.Color("value:Q", title=title, scale=scale)


def encode_integer_x(field: str, title: str) -> alt.X:
    axis = alt.Axis(tickMinStep=1, labelExpr="datum.value % 1 ? '' : datum.value", grid=False)
    scale = alt.Scale(zero=False, nice=False, padding=12)
    return alt.X(f"{field}:Q", title=title, axis=axis, scale=scale)


def melt_matrix(values: np.ndarray, rows: Sequence[str], columns: Sequence[str]) -> pd.DataFrame:
    """Return the cells of `values` as the fields y, x and value, labelled `rows` and `columns`."""
    cells = pd.MultiIndex.from_product([rows, columns], names=["y", "x"]).to_frame(index=False)
    return cells.assign(value=values.ravel())


def subsample_rows(
    row_count: int, plural_noun: str, max_count: int = MAX_POINTS
) -> tuple[np.ndarray, str]:
    """Return at most `max_count` row indices, and a remark if they are a random subset."""
    if row_count <= max_count:
        return np.arange(row_count), ""
    rows = np.sort(np.random.default_rng(0).choice(row_count, max_count, replace=False))
    return (
        rows,
        f"A random {max_count:,} of the {row_count:,} {plural_noun} are drawn; the TSV has all.",
    )


def deduplicate_labels(labels: Sequence[str]) -> list[str]:
    """Truncate `labels` and number the duplicates, which a chart would otherwise merge."""
    series = pd.Series([truncate_text(label, MAX_LABEL_LENGTH) for label in labels], dtype=object)
    occurrences = series.groupby(series.to_numpy()).cumcount()
    return [
        label if n == 0 else f"{label} ({n + 1})"
        for label, n in zip(series, occurrences, strict=True)
    ]
