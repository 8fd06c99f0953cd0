"""The plot-trajectories page: a model's axes and log-ratios over time."""

from __future__ import annotations

from pathlib import Path

import altair as alt
import pandas as pd

from .._utils.docstrings import HELP, TRAJECTORY_HELP, document_parameters
from .._utils.formatting import format_software_version
from .._utils.validation import coerce_metadata_arguments
from ..ordination.model import JointRPCAModel
from ..ordination.results.log_ratios import RATIO_SUFFIX
from ..ordination.results.trajectories import Trajectories, compute_trajectories
from ..stats.longitudinal import GROUP, INTERACTION, TIME
from ..stats.multiple_testing import SIGNIFICANCE_LEVEL
from .common import charts
from .common.elements import Choice, Figure, Page, Section, Table, quote_name, truncate_text
from .common.html import write_page
from .common.sections import JOINT_CITATIONS, create_design_section, create_methods_section

MAX_MEASURES_PER_FINDING = 3


@coerce_metadata_arguments
@charts.without_schema_checks
@document_parameters(HELP | TRAJECTORY_HELP)
def plot_trajectories(
    model: JointRPCAModel,
    output_dir: str | Path,
    sample_metadata: pd.DataFrame,
    time_column: str,
    group_column: str | None = None,
    subject_column: str | None = None,
    find_subjects: bool = True,
) -> None:
    """Write the report on a model's axes and log-ratios over time.

    Parameters
    ----------
    model : JointRPCAModel
        The model to report on.
    output_dir : str or Path
        The directory to which index.html and its assets are written.
    {shared}
    """
    fitted = model.diagnose()
    result = compute_trajectories(
        fitted, sample_metadata, time_column, group_column, subject_column, find_subjects
    )
    subject_note = "The tests take samples as independent."
    if result.subject_column:
        subject_note = (
            f"The tests allow for the repeated subjects in {quote_name(result.subject_column)}."
        )
    tests = Table(
        name="tests",
        title="Tests",
        caption="“Group by time” asks whether the groups' courses differ in slope or bend. If "
        "they do, “time” and “group” are averages over unlike courses. q is within each term. "
        "R² and P are adjusted for sequencing depth and any covariates of the model. A log-ratio's "
        "“group by time” P is the larger of its own and its axis's.",
        preview=result.tests.sort_values("p", kind="stable").rename(columns={"r_squared": "R²"}),
    )
    page = Page(
        title=f"Courses over {quote_name(time_column)}",
        findings=[*_list_findings(result.tests, time_column, group_column), subject_note],
        sections=[
            Section(
                title="Courses",
                parts=[_create_trajectory_figure(result, time_column, group_column), tests],
            ),
            create_design_section(result.design),
            create_methods_section([*_describe_methods(result), subject_note], JOINT_CITATIONS),
        ],
        warnings=list(dict.fromkeys([*fitted.notes, *result.notes])),
    )
    write_page(page, output_dir)


def _create_trajectory_figure(
    result: Trajectories, time_column: str, group_column: str | None
) -> Figure:
    samples = result.samples
    measures = list(result.curves["measure"].unique())
    rows, remark = charts.subsample_rows(len(samples), "samples")
    fields = {name: f"measure{index}" for index, name in enumerate(measures)}
    data = samples.iloc[rows].rename(columns=fields).rename_axis("id").reset_index()
    data = data[[c for c in ("id", "time", "group", "subject", *fields.values()) if c in data]]
    group_scale = charts.create_category_scale(sorted(set(samples["group"])))
    legend = (
        alt.Legend(title=truncate_text(group_column, 30), symbolOpacity=1) if group_column else None
    )
    x = alt.X(
        "time:Q", axis=alt.Axis(title=truncate_text(time_column)), scale=alt.Scale(zero=False)
    )
    color = alt.Color("group:N", scale=group_scale, legend=legend)

    def encode_y(field: str) -> alt.Y:
        axis = charts.create_dynamic_axis("measure")
        return alt.Y(f"{field}:Q", axis=axis, scale=alt.Scale(zero=False))

    points = (
        charts.create_chart("samples")
        .transform_calculate(value="datum[field]")
        .transform_filter("isValid(datum.value)")
        .encode(x=x, y=encode_y("value"), color=color)
    )
    curves = charts.create_chart("curves", filter_by="measure").encode(x=x, color=color)
    layers = [
        points.mark_point(filled=True, size=14, opacity=0.4).encode(
            tooltip=charts.create_tooltips(
                id="Sample", group="Group", time_Q="Time", value_Q="Value"
            )
        ),
        curves.mark_area(opacity=0.2).encode(y=encode_y("low"), y2="high:Q"),
        curves.mark_line(strokeWidth=3).encode(y=encode_y("mean")),
    ]
    if "subject" in data:
        layers.insert(0, points.mark_line(strokeWidth=0.7, opacity=0.25).encode(detail="subject:N"))
    chart = alt.layer(*layers).add_params(*charts.create_parameters("field", "measure"))
    chart = chart.properties(width=charts.WIDTH, height=340)
    tests = result.tests
    main_term = INTERACTION if group_column else TIME
    significant_measures = set(
        tests["measure"][(tests["term"] == main_term) & (tests["q"] < SIGNIFICANCE_LEVEL)]
    )
    measures.sort(key=lambda name: name not in significant_measures)
    caption = (
        "A thick line is a fitted spline, with its 95% band. Axes are the model's scores, adjusted "
        "for any covariates of the fit."
    )
    if _count_ratios(result):
        caption += (
            " Log-ratios are unadjusted, and leave out samples with a zero sum. With several "
            "omics, their tests use cross-fitted ratios, whose features other samples chose."
        )
    if "subject" in data:
        caption += " A thin line is one subject."
    if group_column:
        caption += " Groups can differ though their bands overlap: see the tests."
    return Figure(
        name="courses",
        title="Each measure over time",
        caption=caption,
        choices=[
            Choice(
                label=truncate_text(name),
                chart=chart,
                values={"field": fields[name], "measure": name},
                note="; ".join(
                    f"{r.term}: q = {r.q:.2g}" for r in tests[tests["measure"] == name].itertuples()
                ),
            )
            for name in measures
        ],
        data={"samples": data, "curves": result.curves},
        download=result.curves,
        menu_label="Measure",
        remark=remark,
    )


def _list_findings(tests: pd.DataFrame, time_column: str, group_column: str | None) -> list[str]:
    prefixes = {
        INTERACTION: f"Takes another course by {quote_name(group_column)}",
        TIME: f"Changes with {quote_name(time_column)}",
        GROUP: f"Differs by {quote_name(group_column)}",
    }
    findings = []
    for term, prefix in prefixes.items():
        rows = tests[tests["term"] == term].sort_values("p", kind="stable")
        significant = rows[rows["q"] < SIGNIFICANCE_LEVEL]
        labels = [
            f"{truncate_text(r.measure)} (q\u00a0=\u00a0{r.q:.1g})"
            for r in significant.itertuples()
        ]
        text = (
            ", ".join(labels[:MAX_MEASURES_PER_FINDING]) or f"none of {len(rows)} measures clearly"
        )
        if len(labels) > MAX_MEASURES_PER_FINDING:
            text += f" and {len(labels) - MAX_MEASURES_PER_FINDING} more"
        if len(rows):
            findings.append(f"{prefix}: {text}.")
    return findings


def _describe_methods(result: Trajectories) -> list[str]:
    tests = result.tests
    measures = "the Joint-RPCA axes"
    if ratio_count := _count_ratios(result):
        measures += f" and {ratio_count} of their log-ratios"
    terms = {TIME: "time", INTERACTION: "the interaction of time with the groups"}
    tested = [description for term, description in terms.items() if (tests["term"] == term).any()]
    return [
        f"We followed {measures} over time in {format_software_version()}, as "
        "natural splines with jackknife bands.",
        f"We tested {' and '.join(tested)} on a spline with up to three knots, by studentised "
        "permutations or, within subjects, sign flips, with a moment-matched approximation beyond "
        "their resolution and in large studies, allowing for depth and any covariates."
        if tested
        else "",
    ]


def _count_ratios(result: Trajectories) -> int:
    return sum(name.endswith(RATIO_SUFFIX) for name in result.curves["measure"].unique())
