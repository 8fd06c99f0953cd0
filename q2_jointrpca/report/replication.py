"""The plot-replication page: a model's effects and loadings in a new cohort."""

from __future__ import annotations

from pathlib import Path

import altair as alt
import numpy as np
import pandas as pd

from .._utils.formatting import format_count, format_software_version, format_truncated_list
from ..ordination.replication.result import (
    NEW,
    NO_EFFECT,
    ORIGINAL,
    OTHER_FEATURES,
    REPLICATES,
    REVERSED,
    TOO_FEW_FINITE,
    Replication,
)
from ..stats.multiple_testing import SIGNIFICANCE_LEVEL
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
from .common.sections import (
    JOINT_CITATIONS,
    create_design_section,
    create_methods_section,
    format_feature_labels,
)


@charts.without_schema_checks
def plot_replication(replication: Replication, output_dir: str | Path) -> None:
    """Write the report on a model in another cohort.

    Parameters
    ----------
    replication : Replication
        From `JointRPCAModel.replicate`.
    output_dir : str or Path
        The directory to which index.html and its assets are written.
    """
    sections = [
        Section(
            title="Effects",
            parts=[_create_effects_figure(replication), _create_effects_table(replication)],
        ),
        Section(
            title="Loadings",
            parts=[_create_loadings_figure(replication), _create_agreement_table(replication)],
        ),
        Section(title="Coverage", parts=_create_coverage_tables(replication)),
        create_design_section(dict(zip(("Original", "New"), replication.designs, strict=True))),
        create_methods_section(_describe_methods(replication), JOINT_CITATIONS),
    ]
    page = Page(
        title=f"Replication of {quote_name(replication.column)} in "
        f"{format_count(len(replication.samples), 'new sample')}",
        findings=[
            *_describe_effects(replication),
            *_describe_coverage(replication),
            _describe_subjects(replication),
        ],
        sections=sections,
        warnings=replication.notes,
    )
    write_page(page, output_dir)


def _create_effects_figure(replication: Replication) -> Figure:
    effects = replication.effects
    is_auc = effects["statistic"].iloc[0] == "AUC"
    cohorts = [ORIGINAL, NEW]
    statistic = "AUC" if is_auc else "Spearman's correlation"
    rows = charts.create_chart("effects", filter_by="contrast").encode(
        y=alt.Y("measure:N", title=None, sort=list(effects["measure"].unique())),
        yOffset=alt.YOffset("cohort:N", sort=cohorts),
        color=charts.encode_category("cohort", "Cohort", cohorts),
        tooltip=charts.create_tooltips(
            measure="Measure",
            effect_Q=statistic,
            low_Q="From",
            high_Q="To",
            p_Q="P",
            verdict="Verdict",
        ),
    )
    title = f"{statistic} {'for' if is_auc else 'with'} {truncate_text(replication.column, 40)}"
    chart = charts.create_interval_chart(
        rows,
        "effect",
        0.5 if is_auc else 0,
        axis=alt.Axis(title=title),
        scale=alt.Scale(domain=[0 if is_auc else -1, 1]),
    )
    chart = chart.add_params(*charts.create_parameters("contrast")).properties(
        width=400, height=alt.Step(13)
    )
    auc_definition = (
        "An AUC is the chance that a sample of the first group lies above one of the second; 0.5 "
        "is no effect."
    )
    return Figure(
        name="effects",
        title="Effects in both cohorts",
        caption=f"Lines are 95% intervals. {auc_definition if is_auc else '0 is no effect.'} An "
        "effect replicates if it lies on the same side in both cohorts, beyond chance. Effects "
        "are adjusted for any covariates of the model, and repeated samples are compared between "
        "or within their subjects. A ratio with one zero sum ranks highest or lowest. With several "
        "omics, the original cohort's ratios are cross-fitted: other samples chose their features.",
        choices=[
            Choice(label=truncate_text(name), chart=chart, values={"contrast": name}, note=name)
            for name in effects["contrast"].unique()
        ],
        data={"effects": effects.drop(columns=["unit", "n", "statistic", "q"])},
        download=effects,
        menu_label="Comparison",
    )


def _create_effects_table(replication: Replication) -> Table:
    pairs = _join_cohorts(replication)
    preview = pd.DataFrame(
        {
            "Comparison": pairs["contrast"],
            "Measure": pairs["measure"],
            "Original": pairs.apply(_format_interval, axis=1, suffix="_original"),
            "Original q": pairs["q_original"],
            "New": pairs.apply(_format_interval, axis=1),
            "n": pairs["n"].map("{:,} ".format) + pairs["unit"],
            "P": pairs["p"],
            "New q": pairs["q"],
            "Verdict": pairs["verdict"],
        }
    )
    return Table(
        name="verdicts",
        title="Verdicts",
        caption="“Not confirmed” does not mean absent: see how much the new interval allows. "
        "“Other features” marks a ratio that the new cohort's features cannot stand in for, and "
        "“too few finite values” one with a zero sum in over half of a cohort's samples. The "
        "measures overlap, so they are not separate confirmations. P and q are adjusted for "
        "sequencing depth and any covariates of the model.",
        preview=preview,
        download=replication.effects,
    )


def _create_loadings_figure(replication: Replication) -> Figure:
    loadings = replication.loadings
    rows, remark = charts.subsample_rows(len(loadings), "features")
    subsample = loadings.iloc[rows]
    axes = replication.agreement["axis"].unique()
    data = pd.DataFrame(
        {
            "omic": subsample["omic"],
            "label": format_feature_labels(subsample["feature"], None),
            **{f"x{i}": subsample[f"{axis} original"] for i, axis in enumerate(axes)},
            **{f"y{i}": subsample[f"{axis} new"] for i, axis in enumerate(axes)},
        }
    )
    chart = (
        charts.create_chart("loadings", filter_by="omic")
        .transform_calculate(x="datum['x' + number]", y="datum['y' + number]")
        .mark_point(filled=True, size=25, opacity=0.6, color=charts.PALETTE[0])
        .encode(
            x=alt.X("x:Q", title="Loading in the model"),
            y=alt.Y("y:Q", title="Loading in the new cohort's own fit"),
            tooltip=charts.create_tooltips(label="Feature", x_Q="Model", y_Q="New cohort"),
        )
        .add_params(*charts.create_parameters("omic", "number"))
        .properties(width=360, height=360)
    )
    return Figure(
        name="loadings",
        title="Loadings in both cohorts",
        caption="The new cohort was fitted by itself, and its axes were turned onto the "
        "model's. Features in the upper right and lower left mark the axis in both.",
        choices=[
            Choice(
                label=f"{truncate_text(row.omic)}, {row.axis}",
                chart=chart,
                values={"omic": row.omic, "number": int(np.flatnonzero(axes == row.axis)[0])},
                note=f"Agreement {row.agreement:.2f}; chance gives up to {row.chance:.2f}",
            )
            for row in replication.agreement.itertuples()
        ],
        data={"loadings": data},
        download=loadings,
        menu_label="Omic and axis",
        remark=remark,
    )


def _create_agreement_table(replication: Replication) -> Table:
    return Table(
        name="agreement",
        title="Agreement of the loadings",
        caption="1 is a perfect match. Loadings with random signs exceed the value under "
        "“chance” in 5% of draws.",
        preview=replication.agreement,
    )


def _create_coverage_tables(replication: Replication) -> list[Element]:
    coverage = Table(
        name="coverage",
        title="What the cohort measures",
        caption="Coverage counts each of the model's features by its prevalence. The offset is "
        "how far their means lie from the model's, in residual standard deviations.",
        preview=replication.coverage.reset_index(),
    )
    samples = Table(
        name="samples",
        title="The new samples",
        caption="The TSV has all of them, with their log-ratios. A zero sum gives inf or -inf.",
        preview=replication.samples.iloc[:5, :4].reset_index(allow_duplicates=True),
        download=replication.samples,
    )
    return [coverage, _create_features_table(replication.features), samples]


def _create_features_table(features: pd.DataFrame) -> Table | None:
    if features.empty:
        return None
    sides = features.groupby(["omic", "axis", "side"], sort=False)["feature"]
    return Table(
        name="ratio-features",
        title="Features of the new cohort's log-ratios",
        caption="The model's highest and lowest among those that the cohort measures. The TSV "
        "lists all of them.",
        preview=sides.agg(
            features="size", outermost=lambda ids: format_truncated_list(list(ids))
        ).reset_index(),
        download=features,
    )


def _describe_effects(replication: Replication) -> list[str]:
    findings = []
    for contrast, pairs in _join_cohorts(replication).groupby("contrast", sort=False):
        effects = pairs[pairs["verdict"] != NO_EFFECT]
        if effects.empty:
            findings.append(
                f"{truncate_text(contrast)}: the original cohort has no effect to replicate."
            )
            continue
        verdict_counts = effects["verdict"].value_counts()
        text = (
            f"{truncate_text(contrast)}: of {format_count(len(effects), 'effect')} in the original "
            f"cohort, the new one confirms {verdict_counts.get(REPLICATES, 0)}"
        )
        if REVERSED in verdict_counts:
            text += f" and reverses {verdict_counts[REVERSED]}"
        if OTHER_FEATURES in verdict_counts:
            text += f"; it lacks the features to try {verdict_counts[OTHER_FEATURES]}"
        if TOO_FEW_FINITE in verdict_counts:
            text += (
                f"; too few samples have a finite ratio to test {verdict_counts[TOO_FEW_FINITE]}"
            )
            effects = effects[effects["verdict"] != TOO_FEW_FINITE]
        if effects.empty:
            findings.append(f"{text}.")
            continue
        # Selected in the original cohort, so that the new estimate has no selection bias.
        null_value = 0.5 if effects["statistic"].iloc[0] == "AUC" else 0
        strongest = effects.loc[(effects["effect_original"] - null_value).abs().idxmax()]
        findings.append(
            f"{text}. The strongest was {truncate_text(strongest['measure'])}: "
            f"{strongest['statistic']} {_format_interval(strongest, '_original')} there, and "
            f"{_format_interval(strongest)} here."
        )
    return findings


def _describe_coverage(replication: Replication) -> list[str]:
    feature_counts = (
        f"{row['measured']:,} of {row['model features']:,} in {truncate_text(omic)}"
        for omic, row in replication.coverage[["measured", "model features"]].iterrows()
    )
    agreement = replication.agreement
    significant_count = (agreement["agreement"] > agreement["chance"]).sum()
    return [
        f"Of the model's features, the cohort measures {' and '.join(feature_counts)}.",
        f"Its own loadings agree with the model's beyond chance for {significant_count} of "
        f"{len(agreement)} pairs of an omic and an axis.",
    ]


def _describe_subjects(replication: Replication) -> str:
    original, new = (
        "took samples as independent" if name is None else f"allowed for {quote_name(name)}"
        for name in replication.subject_columns
    )
    if original == new:
        return f"The tests {new} in both cohorts."
    return f"The tests {original} in the original cohort, and {new} in the new one."


def _describe_methods(replication: Replication) -> list[str]:
    is_auc = replication.effects["statistic"].iloc[0] == "AUC"
    return [
        f"We placed the new cohort on the Joint-RPCA axes in {format_software_version()}, and "
        "took log-ratios of each axis's highest and lowest features among those that it measured.",
        f"Within each cohort, we gave the effect of {quote_name(replication.column)} as "
        f"{'an AUC' if is_auc else 'a Spearman correlation'} with a jackknife interval, and tested "
        "it by a studentised rank test or, within subjects, by sign flips, with a moment-matched "
        "approximation beyond the resolution of the permutations, "
        "allowing for depth and any covariates of the model.",
        _describe_subjects(replication),
        f"An effect with q < {SIGNIFICANCE_LEVEL} in the original cohort replicated if it had the "
        f"same sign in the new one, and q < {SIGNIFICANCE_LEVEL} over such effects "
        "(Benjamini-Hochberg).",
    ]


def _join_cohorts(replication: Replication) -> pd.DataFrame:
    """Return a row per contrast and measure; the original cohort's columns end in '_original'."""
    effects = replication.effects
    original, new = (effects[effects["cohort"] == cohort] for cohort in (ORIGINAL, NEW))
    keys = ["contrast", "measure", "statistic", "verdict"]
    return original.merge(new, on=keys, suffixes=("_original", ""))


def _format_interval(row: pd.Series, suffix: str = "") -> str:
    effect, low, high = (row[name + suffix] for name in ("effect", "low", "high"))
    return f"{effect:.2f} ({low:.2f} to {high:.2f})"
