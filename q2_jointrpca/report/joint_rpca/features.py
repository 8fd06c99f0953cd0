"""The Features section: each axis's top features, and their log-ratios against the metadata."""

import altair as alt
import numpy as np
import pandas as pd

from ..._utils.formatting import format_count
from ...ordination.fitted import FittedModel
from ...ordination.results.log_ratios import (
    MIN_FEATURE_COUNT,
    compute_log_ratios,
    compute_ranking_loadings,
    find_extreme_rows,
    format_ratio_name,
    get_default_feature_counts,
)
from ...ordination.results.metadata_tests import ModelDesign, run_ratio_tests
from ..common import charts
from ..common.elements import Choice, Element, Figure, Section, Table, truncate_text
from ..common.sections import format_feature_labels
from .metadata import HEADINGS, P_METHOD_CAPTION
from .samples import (
    COLUMN_PARAMETERS,
    LEVEL_EXPRESSION,
    SAMPLE_DATASET,
    Column,
    SampleDataset,
    color_by_value,
)

SIGN_LABELS = ["positive end", "negative end"]
# More rows are hard to read. The TSV has all.
MAX_RATIO_TEST_ROWS = 15
RATIO_SHAPES = {
    "measured": "circle",
    "denominator is 0": "triangle-up",
    "numerator is 0": "triangle-down",
}
# An infinite ratio is drawn beyond the finite ones by this fraction of their range, plus 1.
INFINITY_MARGIN = 0.1
KIND_EXPRESSION = (
    "datum.y > spans[ratio][1] + 0.5 ? 'denominator is 0' "
    ": datum.y < spans[ratio][0] - 0.5 ? 'numerator is 0' : 'measured'"
)
# The axis has no labels where the infinite ratios are drawn.
AXIS_LABEL_EXPRESSION = (
    "inrange(datum.value, [spans[ratio][0] - 0.5, spans[ratio][1] + 0.5]) ? datum.label : ''"
)


def create_features_section(
    model: FittedModel, samples: SampleDataset, study: ModelDesign, loadings: pd.DataFrame
) -> Section:
    elements: list[Element] = []
    if len(model.axes_within_noise) < model.n_components:
        elements += [_create_top_features_figure(model, loadings), _create_ratios_figure(samples)]
        if len(model.omics) == 1 or model.cross_fit is not None:
            elements.append(_create_ratio_tests_table(run_ratio_tests(model, study)))
    if model.axes_within_noise:
        elements.append(
            f"No features are listed for {', '.join(model.axes_within_noise)}, which may be noise."
        )
    return Section(title="Features", parts=elements)


def _create_top_features_figure(model: FittedModel, loadings: pd.DataFrame) -> Figure:
    top = _select_top_features(model, loadings)
    data = top.assign(
        group=top.groupby(["axis", "omic"], sort=False).ngroup(),
        end=np.where(top["value"] >= 0, *SIGN_LABELS),
        annotation=top["annotation"].astype(object).where(top["annotation"].notna(), ""),
    )
    tooltips = charts.create_tooltips(
        feature="Feature", annotation="Annotation", value_Q="Loading", prevalence_Q="Prevalence"
    )
    if model.uncertainty is not None:
        tooltips += charts.create_tooltips(top_frequency_Q="Share of resamples among the top")
    color = charts.encode_highlight("end", "Higher towards the", SIGN_LABELS)
    bars = charts.create_bar_chart("top-features", "Loading", "Feature", color, tooltips)
    bars.encoding.x["axis"] = charts.create_dynamic_axis("x_title")
    bars.encoding.y["axis"]["title"] = {"signal": "y_title"}
    intervals = bars.mark_rule().encode(x="low:Q", x2="high:Q", color=alt.value("black"))
    layers = [bars] if model.uncertainty is None else [bars, intervals]
    chart = alt.layer(*layers).add_params(*charts.create_parameters("group", "x_title", "y_title"))
    groups = data.drop_duplicates("group").sort_values(
        "axis", key=lambda a: a.map(model.axis_names.index), kind="stable"
    )
    interval_note = "bootstrap says how sure they are"
    if model.uncertainty is not None:
        is_legacy = model.uncertainty.means is None
        interval_note = f"lines are {'rough' if is_legacy else '95%'} intervals from the bootstrap"
    return Figure(
        name="top-features",
        title="Top features",
        caption="These features have the most extreme loadings. A loading is a modelled slope "
        "along the axis, relative to the rest of its omic and scaled down for rare features; "
        f"{interval_note}. {_describe_ratio_features(model)}",
        choices=[
            Choice(
                label=f"{g.axis}, {truncate_text(g.omic)}",
                chart=chart,
                values={
                    "group": int(g.group),
                    "x_title": f"Loading on {g.axis}",
                    "y_title": truncate_text(g.omic),
                },
            )
            for g in groups.itertuples()
        ],
        data={"top-features": data},
        download=top.rename(columns={"value": "loading"}),
        menu_label="Axis and omic",
    )


def _select_top_features(model: FittedModel, loadings: pd.DataFrame) -> pd.DataFrame:
    """Return the highest and lowest `loadings` of each omic, on every axis that is not noise."""
    frames = []
    for omic, ranking in zip(model.omics, compute_ranking_loadings(model), strict=True):
        omic_loadings = loadings[loadings["omic"] == omic]
        for axis, (highest, lowest) in zip(
            model.axis_names, find_extreme_rows(ranking), strict=True
        ):
            if axis in model.axes_within_noise:
                continue
            rows = omic_loadings.iloc[[*highest, *lowest[::-1]] or slice(None)]
            rows = rows.sort_values(axis, ascending=False)
            annotations = rows.get("annotation", pd.Series(np.nan, rows.index))
            top = {
                "omic": omic,
                "axis": axis,
                "label": charts.deduplicate_labels(format_feature_labels(rows.index, annotations)),
                "annotation": annotations,
                "value": rows[axis],
                "low": rows.get(f"{axis} low", np.nan),
                "high": rows.get(f"{axis} high", np.nan),
                "prevalence": rows["prevalence"],
                "top_frequency": rows.get(f"{axis} top frequency", np.nan),
            }
            frames.append(pd.DataFrame(top).rename_axis("feature").reset_index())
    return pd.concat(frames, ignore_index=True)


def _describe_ratio_features(model: FittedModel) -> str:
    abundance_omics = [omic for omic in model.encoding.omics if omic.has_abundances]
    if not abundance_omics:
        return ""
    if any(omic.partly_measured is not None for omic in abundance_omics):
        return "The log-ratios pass over those that some cohort did not measure."
    if (get_default_feature_counts(model) > MIN_FEATURE_COUNT).any():
        return "The axis's log-ratio starts with them, and takes more where they are too rare."
    if len(abundance_omics) < len(model.omics):
        return "In an omic of amounts, they make up the axis's log-ratio."
    return "They make up the axis's log-ratio."


def _create_ratios_figure(samples: SampleDataset) -> Figure | None:
    result = compute_log_ratios(samples.model)
    ratios = result.ratios
    noise_suffixes = tuple(f" {axis} log-ratio" for axis in samples.model.axes_within_noise)
    names = [
        name
        for name in ratios.columns[::3]
        if ratios[name].notna().any() and not name.endswith(noise_suffixes)
    ]
    if not names:
        return None
    extended_ratios = {
        name: result.get_ratio_with_infinities(name).reset_index(drop=True) for name in names
    }
    fields = [
        samples.add_field(f"ratio{n}", _clip_infinities(extended_ratios[name]))
        for n, name in enumerate(names)
    ]
    spans = [[ratios[name].min(), ratios[name].max()] for name in names]
    samples.add_field("jitter", pd.Series(np.random.default_rng(0).uniform(-0.3, 0.3, len(ratios))))
    side_sizes = result.features.groupby(["omic", "axis"]).size() // 2
    feature_counts = {format_ratio_name(*key): size for key, size in side_sizes.items()}
    titles = [_format_title(name, extended_ratios[name], feature_counts[name]) for name in names]
    axis = charts.create_dynamic_axis("titles[ratio]", labelExpr=AXIS_LABEL_EXPRESSION)
    base = (
        charts.create_chart(SAMPLE_DATASET)
        .transform_calculate(y="datum[fields[ratio]]", value="datum[field]")
        .transform_filter("isValid(datum.y)")
        .transform_calculate(kind=KIND_EXPRESSION)
        .encode(y=alt.Y("y:Q", axis=axis, scale=alt.Scale(zero=False)))
    )
    parameters = (
        charts.create_menu("ratio", "Ratio", list(range(len(names))), names),
        alt.param(name="fields", value=fields),
        alt.param(name="titles", value=titles),
        alt.param(name="spans", value=spans),
        *charts.create_parameters(*COLUMN_PARAMETERS),
    )
    size = 0.7 * samples.point_size
    box_plot, scatter_plot = (
        create_plot(base, size).add_params(*parameters).properties(width=charts.WIDTH, height=320)
        for create_plot in (_create_box_plot, _create_scatter_plot)
    )
    return Figure(
        name="log-ratios",
        title="Log-ratios by group",
        caption="Each ratio sets an omic's highest features on an axis against its lowest, "
        "in the raw table and without adjustment. A sample with one zero sum has no finite ratio, "
        "and is drawn off the scale as a triangle. Boxes show the median and quartiles of the "
        "finite ratios only.",
        choices=[
            Choice(
                label=truncate_text(c.name),
                chart=scatter_plot if c.is_numeric else box_plot,
                values=c.parameters,
                note=_describe_missing_values(c),
            )
            for c in samples.columns
        ],
        data=samples.data,
        download=ratios,
        menu_label="Group by",
        remark=samples.remark,
    )


def _create_ratio_tests_table(tests: pd.DataFrame) -> Table | None:
    if tests.empty:
        return None
    preview = tests.sort_values("p", kind="stable").drop(columns=["p_ignoring_depth", "test"])
    preview["missing"] = [truncate_text(text, 120) for text in preview.pop("missing")]
    return Table(
        name="log-ratio-tests",
        title="Log-ratios tested between groups",
        caption="These are rank tests, like those of the axes. With several omics, other "
        "samples chose the features of each tested ratio, so it differs a little from the one "
        "drawn. A ratio with a zero sum is counted as missing, but still ranks highest or lowest "
        f"unless both sums are zero. {P_METHOD_CAPTION} The TSV has every test.",
        preview=preview.head(MAX_RATIO_TEST_ROWS).rename(columns=HEADINGS),
        download=tests,
    )


def _clip_infinities(ratio: pd.Series) -> pd.Series:
    finite = ratio[np.isfinite(ratio)]
    margin = 1 + INFINITY_MARGIN * np.ptp(finite)
    return ratio.clip(finite.min() - margin, finite.max() + margin)


def _format_title(name: str, ratio: pd.Series, feature_count: int) -> list[str]:
    """Return the lines of the axis title."""
    lines = [truncate_text(name, 70), f"{format_count(feature_count, 'feature')} from each end"]
    if missing_count := int(ratio.isna().sum()):
        lines.append(f"({format_count(missing_count, 'sample')} without a ratio left out)")
    return lines


def _describe_missing_values(column: Column) -> str:
    missing_count = int(column.values.isna().sum()) if column.is_numeric else 0
    return (
        f"Left out: {format_count(missing_count, 'sample')} without a value"
        if missing_count
        else ""
    )


def _create_ratio_points(base: alt.Chart, size: float) -> alt.Chart:
    shapes = alt.Scale(domain=list(RATIO_SHAPES), range=list(RATIO_SHAPES.values()))
    return (
        base.transform_calculate(
            shown="datum.kind === 'measured' ? format(datum.y, '.3~g') : datum.kind"
        )
        .mark_point(filled=True, opacity=0.7, size=size)
        .encode(
            shape=alt.Shape("kind:N", title="Ratio", scale=shapes),
            # The default text for screen readers would give the position of a triangle.
            description="shown:N",
            tooltip=charts.create_tooltips(id="Sample", value="Value", shown="Log-ratio"),
        )
    )


def _create_scatter_plot(base: alt.Chart, size: float) -> alt.Chart:
    x = alt.X("value:Q", axis=charts.create_dynamic_axis("column"), scale=alt.Scale(zero=False))
    return color_by_value(_create_ratio_points(base, size).encode(x=x), is_numeric=True)


def _create_box_plot(base: alt.Chart, size: float) -> alt.LayerChart:
    x = alt.X(
        "level:N",
        axis=charts.create_dynamic_axis("column", labelAngle=-25, labelLimit=140),
        scale=alt.Scale(domain={"expr": "levels"}),
    )
    grouped = base.transform_calculate(level=LEVEL_EXPRESSION).encode(x=x)
    quartiles = grouped.transform_filter("datum.kind === 'measured'").transform_aggregate(
        y="median(y)", low="q1(y)", high="q3(y)", count="count()", groupby=["level"]
    )
    offsets = alt.XOffset("jitter:Q", scale=alt.Scale(domain=[-0.6, 0.6]))
    return alt.layer(
        quartiles.mark_rule(color="#e6e9ed", strokeWidth=44).encode(
            y=alt.Y("low:Q", scale=alt.Scale(zero=False)), y2="high:Q"
        ),
        color_by_value(
            _create_ratio_points(grouped, size).encode(xOffset=offsets), is_numeric=False
        ),
        quartiles.mark_point(shape="stroke", size=1900, color="black", opacity=1).encode(
            tooltip=charts.create_tooltips(
                level="Group",
                count="Finite ratios",
                y_Q="Median",
                low_Q="First quartile",
                high_Q="Third quartile",
            )
        ),
    )
