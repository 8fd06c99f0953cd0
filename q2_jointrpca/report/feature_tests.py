"""The plot-feature-tests page: the effects and tests of single features."""

from __future__ import annotations

import json
from itertools import permutations
from pathlib import Path

import altair as alt
import numpy as np
import pandas as pd

from .._utils.formatting import format_count, format_software_version, format_truncated_list
from ..design.summary import DesignSummary
from ..downstream.differential_abundance import GROUP_PREVALENCE, WHERE_DETECTED
from ..stats.multiple_testing import SIGNIFICANCE_LEVEL
from ..stats.permutation_tests import BETWEEN, WITHIN
from .common import charts
from .common.elements import (
    Choice,
    Element,
    Figure,
    Page,
    Section,
    Table,
    quote_name,
    truncate_text,
)
from .common.html import write_page
from .common.sections import create_design_section, create_methods_section, format_feature_labels

TOP_FEATURE_COUNT = 25
REQUIRED_COLUMNS = [
    "omic",
    "effect",
    "low",
    "high",
    "p",
    "q",
    "contrast",
    "basis",
    "scale",
    "unit",
    "column",
    "allowed_for",
    "n_too_rare",
]
UNIT_LABELS = {BETWEEN: "between subjects", WITHIN: "within subjects"}
EFFECT_TITLES = {
    "relative log fold change": "ln fold change, relative to the typical feature",
    "log fold change": "ln fold change",
}
VERDICT_COLORS = {
    "higher": charts.PALETTE[1],
    "lower": charts.PALETTE[0],
    "not significant": charts.GREY,
}
VERDICT_ENCODING = alt.Color(
    "verdict:N",
    title=f"At q < {SIGNIFICANCE_LEVEL}",
    scale=alt.Scale(domain=list(VERDICT_COLORS), range=list(VERDICT_COLORS.values())),
)
TOOLTIPS = charts.create_tooltips(
    label="Feature", contrast="Comparison", effect_Q="Effect", q_Q="q"
)


@charts.without_schema_checks
def plot_feature_tests(tests: pd.DataFrame, output_dir: str | Path) -> None:
    """Write the report on tests of single features.

    Parameters
    ----------
    tests : DataFrame
        From `feature_tests`.
    output_dir : str or Path
        The directory to which index.html and its assets are written.
    """
    if missing_columns := [name for name in REQUIRED_COLUMNS if name not in tests]:
        raise ValueError(
            f"tests lacks {format_truncated_list(missing_columns)}. Pass a result of feature-tests."
        )
    summary = None
    if "design" in tests:  # a table of release 0.2.0 has none
        summary = DesignSummary(**json.loads(tests["design"].iloc[0]))
        tests = tests.drop(columns="design")
    tested = tests.dropna(subset="q").sort_values("p", kind="stable")
    tested = tested.assign(
        label=format_feature_labels(tested.index, tested.get("annotation")),
        verdict=np.select(
            [tested["q"] >= SIGNIFICANCE_LEVEL, tested["effect"] > 0],
            ["not significant", "higher"],
            "lower",
        ),
    )
    sections = [create_design_section(summary)]
    if len(tested):
        elements: list[Element] = [
            _create_top_effects_figure(tested, tests),
            _create_volcano_figure(tested, tests),
            _create_tests_table(tested, tests),
        ]
        sections = [
            Section(title="Features", parts=elements),
            *sections,
            create_methods_section(_describe_methods(tested), ()),
        ]
    page = Page(
        title=f"Features against {_describe_target(tests)}",
        findings=_list_findings(tested, tests),
        sections=sections,
        warnings=summary.notes if summary else (),
    )
    write_page(page, output_dir)


def _create_top_effects_figure(tested: pd.DataFrame, tests: pd.DataFrame) -> Figure:
    top = tested.groupby("omic").head(TOP_FEATURE_COUNT).sort_values("effect", ascending=False)
    labels = top["label"]
    if top["contrast"].nunique() > 1:
        labels = labels + " (" + top["contrast"].map(lambda name: truncate_text(name, 30)) + ")"
    data = top[["omic", "contrast", "effect", "low", "high", "q", "verdict"]].assign(
        label=charts.deduplicate_labels(labels), place=np.arange(len(top))
    )
    y = alt.Y(
        "label:N",
        title=None,
        sort=alt.EncodingSortField("place", op="min"),
        axis=alt.Axis(labelLimit=330, maxExtent=340),
    )
    rows = charts.create_chart("top", filter_by="omic").encode(
        y=y, color=VERDICT_ENCODING, tooltip=TOOLTIPS
    )
    chart = charts.create_interval_chart(
        rows, "effect", 0, axis=charts.create_dynamic_axis("title")
    )
    return Figure(
        name="top-effects",
        title="The clearest effects",
        caption=f"The {TOP_FEATURE_COUNT} features of each omic with the lowest P, with 95% "
        "intervals. The effects are a model's estimates, adjusted as the Design table says. A "
        "logarithm of 0.69 is twice as much, and one of 2.3 ten times.",
        choices=_create_omic_choices(tested, chart.properties(width=340, height=alt.Step(18))),
        data={"top": data},
        download=tests.loc[top.index],
        menu_label="Omic",
    )


def _create_volcano_figure(tested: pd.DataFrame, tests: pd.DataFrame) -> Figure:
    # The features of lowest P are always drawn; the rest are subsampled.
    ranks = tested.groupby("omic").cumcount().to_numpy()
    max_count = charts.MAX_POINTS // 2
    high_p_rows = np.flatnonzero(ranks >= max_count)
    subsample, remark = charts.subsample_rows(len(high_p_rows), "features of higher P", max_count)
    points = tested.iloc[np.append(high_p_rows[subsample], np.flatnonzero(ranks < max_count)[::-1])]
    data = points[["omic", "label", "contrast", "effect", "q", "verdict"]].assign(
        height=-np.log10(points["p"].clip(lower=1e-300))
    )
    chart = (
        charts.create_chart("volcano", filter_by="omic")
        .mark_point(filled=True, size=28, opacity=0.7)
        .encode(
            x=alt.X("effect:Q", axis=charts.create_dynamic_axis("title")),
            y=alt.Y("height:Q", title="\u2212log10 P"),
            color=VERDICT_ENCODING,
            tooltip=TOOLTIPS,
        )
        .properties(width=480, height=340)
    )
    return Figure(
        name="volcano",
        title="Volcano plot",
        caption="Each point is a feature, at its modelled effect. The higher it lies, the "
        "surer that effect is.",
        choices=_create_omic_choices(tested, chart),
        data={"volcano": data},
        download=tests,
        menu_label="Omic",
        remark=remark,
    )


def _create_omic_choices(tested: pd.DataFrame, chart: alt.Chart) -> list[Choice]:
    chart = chart.add_params(*charts.create_parameters("omic", "title"))
    return [
        Choice(
            label=truncate_text(omic),
            chart=chart,
            values={"omic": omic, "title": EFFECT_TITLES.get(rows["scale"].iloc[0], "Difference")},
            note=truncate_text(f"{rows['column'].iloc[0]}: {_format_contrasts(rows)}", 90),
        )
        for omic, rows in tested.groupby("omic")
    ]


def _create_tests_table(tested: pd.DataFrame, tests: pd.DataFrame) -> Table:
    top = tested.head(TOP_FEATURE_COUNT)
    preview = top[["label", "omic", "contrast", "effect", "low", "high", "q", "basis"]]
    if (prevalences := top.apply(_format_prevalences, axis=1)).any():
        preview = preview.assign(**{"detected in": prevalences})
    return Table(
        name="tests",
        title="The tests",
        caption="The basis is “where detected” if the samples that have the feature show its "
        "change more clearly than all samples do; the effect is then among those. The TSV has all.",
        preview=preview.rename(columns={"label": "feature"}),
        download=tests,
    )


def _list_findings(tested: pd.DataFrame, tests: pd.DataFrame) -> list[str]:
    findings = []
    for omic, row_count in tests.groupby("omic", sort=False).size().items():
        rows = tested[tested["omic"] == omic]
        if rows.empty:
            findings.append(f"{truncate_text(omic)}: no feature could be tested.")
            continue
        counts = rows["verdict"].value_counts()
        prefix = f"{truncate_text(omic)}: of {format_count(len(rows), 'feature')} tested"
        if skipped_count := row_count - len(rows) + int(rows["n_too_rare"].iloc[0]):
            prefix += f" ({skipped_count:,} skipped as too rare)"
        top_row = rows.iloc[0]
        if top_row["q"] >= SIGNIFICANCE_LEVEL:
            findings.append(f"{prefix}, none has q < {SIGNIFICANCE_LEVEL}.")
            continue
        prevalences = _format_prevalences(top_row)
        detection = f" It was detected in {prevalences} samples." if prevalences else ""
        findings.append(
            f"{prefix}, {counts.get('higher', 0):,} are higher and {counts.get('lower', 0):,} "
            f"lower ({_format_contrasts(rows)}). The clearest is "
            f"{truncate_text(top_row['label'], 80)}: {_format_effect(top_row)}.{detection}"
        )
    return [*findings, _describe_design(tested)] if len(tested) else findings


def _describe_target(tests: pd.DataFrame) -> str:
    column = f"{quote_name(tests['column'].iloc[0])}"
    if "interaction_column" not in tests:
        return column
    return f"the interaction of {column} with {quote_name(tests['interaction_column'].iloc[0])}"


def _describe_design(tested: pd.DataFrame) -> str:
    levels = [UNIT_LABELS[unit] for unit in tested["unit"].unique() if unit in UNIT_LABELS]
    text = (
        f"The tests are {' or '.join(levels)}"
        if levels
        else "The tests take samples as independent"
    )
    allowed_for = tested["allowed_for"].iloc[0]
    return (
        f"{text}, and allow for {allowed_for if isinstance(allowed_for, str) else 'no covariate'}."
    )


def _describe_methods(tested: pd.DataFrame) -> list[str]:
    is_relative = tested["scale"].str.startswith("relative").any()
    return [
        f"We tested each feature against {_describe_target(tested)} in "
        f"{format_software_version()}.",
        "Amounts were tested on a log scale, both with zeros censored at the detection limit and "
        "among the samples in which the feature was detected, with a correction for the two. "
        "P was from a score test, effects had a weak normal prior, and intervals were test-based."
        if (tested["scale"] != "difference").any()
        else "",
        "Effects in compositions were relative to the modal effect. Where depth followed the "
        "column, the deeper samples were thinned in expectation."
        if is_relative
        else "",
        _describe_design(tested),
        "Variances were the larger of the pooled and the sandwich estimate, and q was by "
        "Benjamini-Hochberg within each omic.",
    ]


def _format_effect(row: pd.Series) -> str:
    values = row[["effect", "low", "high"]].to_numpy(dtype=float)
    is_fold_change = row["scale"] != "difference"
    effect, low, high = (
        f"{float(f'{value:.3g}'):,g}" for value in (np.exp(values) if is_fold_change else values)
    )
    text = f"{effect} times as much" if is_fold_change else f"a difference of {effect}"
    if row["basis"] == WHERE_DETECTED:
        text += " where it is detected"
    if "interaction_column" in row:
        text = (
            f"a ratio of fold changes of {effect}"
            if is_fold_change
            else f"{text} between the effects"
        )
    return (
        f"{text} ({low} to {high}), {truncate_text(row['contrast'], 60)}, "
        f"q\u00a0=\u00a0{row['q']:.1g}"
    )


def _format_contrasts(rows: pd.DataFrame) -> str:
    return " or ".join(truncate_text(name, 60) for name in sorted(set(rows["contrast"])))


def _format_prevalences(row: pd.Series) -> str:
    """Return the prevalences in the two groups of the row's contrast, or '' if it has no groups."""
    groups = {
        name.removeprefix(GROUP_PREVALENCE): prevalence
        for name, prevalence in row.dropna().items()
        if name.startswith(GROUP_PREVALENCE)
    }
    for pair in permutations(groups, 2):
        if " vs ".join(pair) == row["contrast"]:
            return " and ".join(f"{groups[name]:.0%} of {truncate_text(name, 30)}" for name in pair)
    return ""
