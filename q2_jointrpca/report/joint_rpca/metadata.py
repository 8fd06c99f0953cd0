"""The Metadata section: tests of the axes against the sample metadata."""

import altair as alt
import numpy as np
import pandas as pd

from ..._utils.formatting import format_truncated_list
from ...design.study_design import COHORT_COLUMN
from ...ordination.fitted import FittedModel
from ...stats.association import MetadataTests
from ...stats.multiple_testing import SIGNIFICANCE_LEVEL, add_q_values
from ...stats.permutation_tests import BETWEEN, WITHIN
from ..common import charts
from ..common.elements import Choice, Element, Figure, Section, Table, truncate_text

# More rows are hard to read. The TSV has all.
MAX_HEATMAP_ROWS = 40
UNIT_SUFFIXES = {BETWEEN: " between subjects", WITHIN: " within subjects"}
HEADINGS = {"pseudo_f": "pseudo-F", "r_squared": "R²", "dispersion_p": "spread p"}
# For the caption of every table that has a p_method.
P_METHOD_CAPTION = (
    "Where no permutation reaches the observed statistic, or the study is too large to permute, "
    "p is from an approximation, as p_method says."
)


def create_metadata_section(model: FittedModel, tests: MetadataTests | None) -> Section:
    if tests is None:
        return Section(title="Metadata", parts=[])
    adjustment = describe_adjustment(model)
    if tests.subject_column is not None:
        adjustment += " Between subjects, R² is of their means; within, of deviations from those."
    multivariate_tests = tests.permanova.sort_values("pseudo_f", ascending=False)
    effect_columns = ["column", "unit", "n", "groups", "pseudo_f", "r_squared"]
    permanova = Table(
        name="permanova",
        title="Groups compared on all axes",
        caption="A larger pseudo-F means that the groups' centres lie further apart, relative to "
        "their spread. Pseudo-F and R² are PERMANOVA's, on the scores, but p is not: it is from a "
        "studentised multivariate ANOVA, or a sign-flip test within subjects, which lets the "
        f"spreads differ. Spread p tests whether they do. {P_METHOD_CAPTION} The TSV also has the "
        f"permutation P alone.{adjustment}",
        preview=multivariate_tests[[*effect_columns, "p", "q", "p_method", "dispersion_p"]].rename(
            columns=HEADINGS
        ),
        download=multivariate_tests.rename(columns=HEADINGS),
    )
    elements: list[Element] = [
        _create_tests_figure(tests, adjustment) if len(tests.axes) else None,
        permanova if len(tests.permanova) else None,
        _describe_depth_confounding(tests),
        _describe_untested_columns(tests),
    ]
    return Section(title="Metadata", parts=elements)


def rank_tests(tests: MetadataTests) -> pd.DataFrame:
    """Sort `tests.axes`: significant first, then by R² adjusted for the number of levels."""
    axes = tests.axes
    level_counts = axes["groups"].astype(float)
    adjusted = 1 - (1 - axes["r_squared"]) * (axes["n"] - 1) / (axes["n"] - level_counts).clip(
        lower=1
    )
    # Of two columns that explain about as much, the simpler is the better description.
    priority = adjusted.clip(lower=0) / np.log2(level_counts) ** 0.25
    priority[axes["q"] < SIGNIFICANCE_LEVEL] += 1
    return axes.loc[priority.sort_values(ascending=False, kind="stable").index]


def rank_columns(metadata: pd.DataFrame, tests: MetadataTests) -> pd.DataFrame:
    """Order the columns of `metadata` by `rank_tests`, starting with the strongest on PC1."""
    ranked = rank_tests(tests)
    first_axis = ranked[(ranked["axis"] == "PC1") & (ranked["q"] < SIGNIFICANCE_LEVEL)]
    order = dict.fromkeys([*first_axis["column"][:1], *ranked["column"], *map(str, metadata)])
    return metadata.rename(columns=str)[list(order)]


def format_test_label(column: str, unit: str) -> str:
    return truncate_text(column) + UNIT_SUFFIXES.get(unit, "")


def describe_adjustment(model: FittedModel) -> str:
    """Return a sentence, with a leading space, on what R² is adjusted for; '' if nothing."""
    applies = {
        "the covariates": bool(model.encoding.terms) or COHORT_COLUMN in model.metadata,
        "which omics each sample has": not model.has_omic.all(),
    }
    names = [name for name, is_adjusted in applies.items() if is_adjusted]
    return f" R² is adjusted for {' and '.join(names)}." if names else ""


def _create_tests_figure(tests: MetadataTests, adjustment: str) -> Figure:
    columns = pd.MultiIndex.from_frame(rank_tests(tests)[["column", "unit"]]).unique()
    top_columns = columns[:MAX_HEATMAP_ROWS]
    labels = pd.Series(
        charts.deduplicate_labels([format_test_label(*pair) for pair in top_columns]),
        top_columns,
        name="y",
    )
    rows = labels.reset_index().merge(tests.axes)
    suffixes = np.where(rows["axis_may_be_noise"], " (noise?)", "")
    data = rows.assign(x=rows["axis"] + suffixes, value=rows["r_squared"])
    color = alt.Color(
        "value:Q", title="R² of ranks", scale=alt.Scale(range=["#f7fbff", "#3d94c9"], domain=[0, 1])
    )
    tooltips = charts.create_tooltips(
        column="Column",
        x="Axis",
        test="Test",
        p_method="P from",
        unit="Unit",
        n="n",
        value_Q="R²",
        q_Q="q",
    )
    cells = charts.create_heatmap("tests", "Axis", "Metadata column", color, tooltips, step=26)
    cell_labels = (
        cells.transform_calculate(
            text=f"format(datum.value, '.2f') + (datum.q < {SIGNIFICANCE_LEVEL} ? ' *' : '')"
        )
        .mark_text()
        .encode(text="text:N", color=alt.value("black"))
    )
    layers = [layer.properties(width=alt.Step(64)) for layer in (cells, cell_labels)]
    for layer in layers:
        layer.encoding.x["axis"] = charts.create_component_axis()
    return Figure(
        name="metadata-tests",
        title="Which columns go with which axes",
        caption=(
            "A darker cell means that the column accounts for more of the order of samples along "
            f"the axis; a star marks q < {SIGNIFICANCE_LEVEL} after correcting for all these "
            f"tests.{adjustment}"
        ),
        choices=[Choice(chart=alt.layer(*layers))],
        data={"tests": data},
        download=tests.axes,
        remark=f"The strongest {len(top_columns)} columns are drawn."
        if len(top_columns) < len(columns)
        else "",
    )


def _describe_depth_confounding(tests: MetadataTests) -> str | None:
    axes = tests.axes
    is_significant_unadjusted = (
        add_q_values(axes.assign(p=axes["p_ignoring_depth"]))["q"] < SIGNIFICANCE_LEVEL
    )
    confounded = axes[is_significant_unadjusted & (axes["p"] >= SIGNIFICANCE_LEVEL)]
    if confounded.empty:
        return None
    pairs = [
        f"{format_test_label(row.column, row.unit)} on {row.axis}"
        for row in confounded.itertuples()
    ]
    return (
        "Depth differs too, and could explain the difference, for "
        f"{format_truncated_list(pairs, 8)}."
    )


def _describe_untested_columns(tests: MetadataTests) -> str | None:
    by_reason: dict[str, list[str]] = {}
    for column, reason in tests.why_untested.items():
        by_reason.setdefault(reason, []).append(truncate_text(column))
    sentences = [
        f"Not tested: {format_truncated_list(names, 8)} ({reason.rstrip('.')})."
        for reason, names in by_reason.items()
    ]
    return " ".join(sentences) or None
