"""The Diagnostics section of a VSP model: rank, sparsity, localisation and totals."""

from itertools import combinations

import altair as alt
import numpy as np
import pandas as pd

from ...communities.fitted import FittedFactors
from ..common import charts
from ..common.elements import Choice, Element, Figure, Section
from ..common.sections import create_dropped_table, create_spectrum_figure

# A vector with a higher IPR is concentrated on fewer than about four samples or features.
HIGH_IPR = 0.25
# Another tau is advised only if it reduces the highest IPR to at most this fraction.
MAX_ADVISED_IPR_RATIO = 2 / 3
HISTOGRAM_BINS = 40
MAX_GRID_FACTORS = 10
# Enough to show the streaks in a small panel.
MAX_GRID_POINTS = 400
GRID_WIDTH = 630
# Points x factors: the figure with a selectable pair stores every factor of each point.
MAX_PAIR_VALUES = 40_000
MEMBERSHIP_LABELS = ["horizontal factor", "vertical factor", "neither"]
PAIR_CAPTION = (
    "Points are modelled loadings. Streaks that follow the axes mean that the factors are sparse, "
    "and so read as communities; a round cloud or slanted streaks mean that they do not."
)


def create_diagnostics_section(model: FittedFactors) -> Section:
    elements: list[Element] = [
        _create_scree_figure(model),
        *_create_pair_figures(model),
        _create_ipr_figure(model),
        _create_localization_figure(model),
        _create_totals_figure(model),
        create_dropped_table(model.dropped),
    ]
    return Section(title="Diagnostics", parts=elements)


def _create_scree_figure(model: FittedFactors) -> Figure:
    spectrum = model.spectrum
    if spectrum is None:
        spectrum = model.singular_values.rename("singular_value").reset_index()
    source = "joint model" if model.is_rotated_joint_model else "normalised table"
    caption = f"These are singular values of the {source}. A gap after an axis suggests that rank."
    if model.spectrum is not None:
        caption += (
            " Values near those of permuted tables, whose samples are scaled to be as noisy as "
            "the real ones, are noise."
        )
        if model.spectrum["permuted"].isna().any():
            caption += " Without centring, the first axis is the mean, and is not compared."
    return create_spectrum_figure("scree", "Scree plot", caption, spectrum)


def _create_pair_figures(model: FittedFactors) -> list[Figure]:
    if model.n_components < 2:
        return []
    sides = {
        "y": ("samples (Y)", model.sample_factors, model.sample_groups),
        "z": ("features (Z)", model.feature_factors, model.feature_groups),
    }
    figures = [_create_grid_figure(f"pairs-{key}", *side) for key, side in sides.items()]
    if model.n_components > MAX_GRID_FACTORS:
        figures += [_create_pair_figure(f"pair-{key}", *side) for key, side in sides.items()]
    return figures


def _create_grid_figure(name: str, side: str, factors: pd.DataFrame, groups: np.ndarray) -> Figure:
    leading = factors.iloc[:, :MAX_GRID_FACTORS]
    factor_count = leading.shape[1]
    rows = _sample_by_leverage(leading, MAX_GRID_POINTS)
    scaled = leading / leading.abs().max()
    size = min(240, GRID_WIDTH // (factor_count - 1))
    scale = alt.Scale(zero=True, nice=False, padding=4)
    axis = alt.Axis(values=[-1, 0, 1], format="d")
    header = alt.Header(labelExpr="'F' + (datum.value + 1)", titleFontWeight="normal")
    title = "Loading, as a share of the largest"
    # The browser forms the pairs, so that the dataset stores each loading once.
    pairs = (
        charts.create_chart(name)
        .transform_calculate(
            pair=str([list(pair) for pair in combinations(range(factor_count), 2)])
        )
        .transform_flatten(["pair"])
        .transform_calculate(a="datum.pair[0]", b="datum.pair[1]")
    )
    chart = (
        _create_pair_points(pairs, "datum.a", "datum.b", max(8, size // 8))
        .encode(
            x=alt.X("x:Q", title=None, scale=scale, axis=axis),
            y=alt.Y("y:Q", title=None, scale=scale, axis=axis),
            column=alt.Column("a:O", title=title, header=header, spacing=6),
            row=alt.Row("b:O", title=title, header=header, spacing=6),
        )
        .properties(width=size, height=size, usermeta={"embedOptions": {"renderer": "canvas"}})
    )
    scope = f"the first {factor_count} factors" if factor_count < factors.shape[1] else "factors"
    return Figure(
        name=name,
        title=f"All pairs of {scope}: {side}",
        caption=PAIR_CAPTION,
        choices=[Choice(chart=chart)],
        data={name: _build_pair_data(scaled, groups, rows)},
        download=leading.iloc[rows],
        remark=_describe_subsample(rows, factors),
    )


def _create_pair_figure(name: str, side: str, factors: pd.DataFrame, groups: np.ndarray) -> Figure:
    factor_count = factors.shape[1]
    rows = _sample_by_leverage(factors, MAX_PAIR_VALUES // factor_count)
    chart = (
        _create_pair_points(charts.create_chart(name), "a", "b", 24)
        .encode(
            x=alt.X("x:Q", axis=charts.create_dynamic_axis("'Loading on F' + (a + 1)")),
            y=alt.Y("y:Q", axis=charts.create_dynamic_axis("'Loading on F' + (b + 1)")),
        )
        .add_params(
            charts.create_menu("a", "Horizontal", range(factor_count), factors.columns),
            charts.create_menu(
                "b",
                "Vertical",
                range(factor_count),
                factors.columns,
                default_index=factor_count - 1,
            ),
        )
        .properties(width=360, height=360)
    )
    return Figure(
        name=name,
        title=f"Any pair of factors: {side}",
        caption=PAIR_CAPTION,
        choices=[Choice(chart=chart)],
        data={name: _build_pair_data(factors, groups, rows)},
        download=factors.iloc[rows],
        remark=_describe_subsample(rows, factors),
    )


def _create_pair_points(chart: alt.Chart, horizontal: str, vertical: str, size: int) -> alt.Chart:
    """Plot the two factors whose indices the expressions `horizontal` and `vertical` give."""
    colors = alt.Scale(domain=MEMBERSHIP_LABELS, range=[*charts.PALETTE[:2], charts.GREY])
    label_index = f"datum.group === {horizontal} ? 0 : datum.group === {vertical} ? 1 : 2"
    return (
        chart.transform_calculate(
            x=f"datum['f' + {horizontal}]",
            y=f"datum['f' + {vertical}]",
            member=f"{MEMBERSHIP_LABELS}[{label_index}]",
        )
        .mark_circle(size=size, opacity=0.7)
        .encode(
            color=alt.Color("member:N", title="Member of", scale=colors),
            tooltip=charts.create_tooltips(id="ID", x_Q="Horizontal", y_Q="Vertical"),
        )
    )


def _sample_by_leverage(factors: pd.DataFrame, max_count: int) -> np.ndarray:
    """Sample rows of `factors` by leverage: a uniform sample would lie mostly at the origin."""
    leverage = (factors.to_numpy() ** 2).sum(axis=1) + 1e-300
    sort_keys = np.random.default_rng(0).exponential(size=len(factors)) / leverage
    return np.sort(np.argsort(sort_keys)[:max_count])


def _build_pair_data(factors: pd.DataFrame, groups: np.ndarray, rows: np.ndarray) -> pd.DataFrame:
    data = pd.DataFrame(factors.to_numpy()[rows]).add_prefix("f")
    return data.assign(id=factors.index[rows], group=groups[rows])


def _describe_subsample(rows: np.ndarray, factors: pd.DataFrame) -> str:
    if len(rows) == len(factors):
        return ""
    return f"{len(rows):,} of {len(factors):,} are drawn, chosen by leverage; the TSV has those."


def _create_ipr_figure(model: FittedFactors) -> Figure:
    data = model.ipr.rename_axis("x").reset_index().melt("x", var_name="side", value_name="ipr")
    x = alt.X("x:O", title="Singular vector", axis=alt.Axis(labelAngle=0, labelOverlap=True))
    return Figure(
        name="ipr",
        title="Inverse participation ratio",
        caption="A singular vector with an IPR of 0.1 sits on about ten samples or features, "
        "and one with 1 sits on a single one.",
        choices=[Choice(chart=_create_ipr_chart("ipr", x, "IPR"))],
        data={"ipr": data},
        download=model.ipr,
        remark=" ".join(_describe_localization(model, side) for side in ("samples", "features")),
    )


def _create_localization_figure(model: FittedFactors) -> Figure | None:
    if model.localization is None:
        return None
    max_ipr = model.localization.groupby(["tau_factor", "side"], as_index=False)["ipr"].max()
    x = alt.X("x:O", title="tau, as a multiple of the model's", axis=alt.Axis(labelAngle=0))
    return Figure(
        name="localization",
        title="Localisation against tau",
        caption="Where a curve is lower than at 1, that tau gives factors that rest on more "
        "samples or features.",
        choices=[Choice(chart=_create_ipr_chart("localization", x, "Highest IPR of any vector"))],
        data={"localization": max_ipr.rename(columns={"tau_factor": "x"})},
        download=model.localization,
    )


def _create_ipr_chart(dataset: str, x: alt.X, y_title: str) -> alt.Chart:
    return (
        charts.create_chart(dataset)
        .mark_line(point=True)
        .encode(
            x=x,
            y=alt.Y("ipr:Q", title=y_title, scale=alt.Scale(type="log")),
            color=alt.Color("side:N", title="Side"),
            tooltip=charts.create_tooltips(side="Side", x="Position", ipr_Q="IPR"),
        )
        .properties(width=charts.WIDTH, height=220)
    )


def _describe_localization(model: FittedFactors, side: str) -> str:
    """Describe the IPR of `side`. Advise only a measured tau: a larger one can also raise it."""
    max_ipr = model.ipr[side].max()
    if max_ipr <= HIGH_IPR:
        return f"Every vector sits on about {round(1 / max_ipr):,} {side} or more."
    text = f"Vector {model.ipr[side].idxmax()} sits on about {round(1 / max_ipr)} of the {side}."
    scaling = model.scaling
    if scaling is None or scaling.tau_row is None or scaling.tau_col is None:
        return text
    if model.localization is None:
        return f"{text} To learn whether another tau would spread it, fit again with diagnose."
    ipr_by_tau = model.localization.query("side == @side").groupby("tau_factor")["ipr"].max()
    if ipr_by_tau.min() > MAX_ADVISED_IPR_RATIO * max_ipr:
        return f"{text} No tau that was tried spreads it much: check those {side} among the hubs."
    factor = ipr_by_tau.idxmin()
    return (
        f"{text} With tau_row={factor * scaling.tau_row:.3g} and "
        f"tau_col={factor * scaling.tau_col:.3g}, their highest IPR falls from {max_ipr:.2f} to "
        f"{ipr_by_tau.min():.2f}."
    )


def _create_totals_figure(model: FittedFactors) -> Figure | None:
    if model.feature_totals is None or model.sample_totals is None or not model.has_abundances:
        return None
    totals = {"features": model.feature_totals, "samples": model.sample_totals}
    bins = pd.concat(
        _compute_log_histogram(values).assign(side=side) for side, values in totals.items()
    )
    chart = (
        charts.create_chart("totals", filter_by="side")
        .mark_rect(stroke="white", strokeWidth=0.5)
        .encode(
            x=alt.X("low:Q", title="Total in the table", scale=alt.Scale(type="log")),
            x2="high:Q",
            y=alt.Y("count:Q", axis=charts.create_dynamic_axis("'Number of ' + side")),
            y2=alt.datum(0),
            color=alt.Color("side:N", title="Side"),
            tooltip=charts.create_tooltips(low_Q="From", high_Q="To", count="Number"),
        )
        .add_params(*charts.create_parameters("side"))
        .properties(width=charts.WIDTH, height=220)
    )
    return Figure(
        name="totals",
        title="Totals",
        caption="The totals are those after filtering. A long tail of rare features adds time "
        "and little else: min_feature_frequency removes them.",
        choices=[Choice(label=side, chart=chart, values={"side": side}) for side in totals],
        data={"totals": bins},
        download=bins[["side", "low", "high", "count"]],
        menu_label="Of",
    )


def _compute_log_histogram(totals: np.ndarray) -> pd.DataFrame:
    counts, edges = np.histogram(np.log10(totals).round(9), HISTOGRAM_BINS)
    return pd.DataFrame({"low": 10 ** edges[:-1], "high": 10 ** edges[1:], "count": counts})
