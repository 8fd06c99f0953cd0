"""The plot-cv page: held-out error against rank and against iteration."""

from collections.abc import Mapping
from pathlib import Path

import altair as alt
import numpy as np
import pandas as pd

from .._utils.formatting import format_count
from ..ordination.cross_validation.result import ALL_OMICS, JointRPCACrossValidation, pool_folds
from .common import charts
from .common.elements import Choice, Figure, Page, Section, format_range, quote_name, truncate_text
from .common.html import write_page
from .common.sections import (
    RESIDUAL_SPECTRUM_CAPTION,
    create_design_section,
    create_spectrum_figure,
)

Runs = Mapping[str, JointRPCACrossValidation]
ERROR_LABELS = {"prediction": "Hidden entries, predicted", "reconstruction": "All entries, rebuilt"}
ERROR_DEFINITION = (
    "A point is the mean of the held-out samples' RMS errors, on the scale of the transformed "
    "tables, and a band is one standard deviation over those samples."
)


@charts.without_schema_checks
def plot_cv(runs: JointRPCACrossValidation | Runs, output_dir: str | Path) -> None:
    """Write a page of held-out error against rank and iteration.

    Parameters
    ----------
    runs : JointRPCACrossValidation or dict
        One result, or several by name, which are then drawn together.
    output_dir : str or Path
        The directory to which index.html and its assets are written.
    """
    runs_by_name = runs if isinstance(runs, Mapping) else {"run": runs}
    spectra = [
        create_spectrum_figure(
            f"spectrum-{index}",
            "Singular values" + (f" of {truncate_text(name)}" if len(runs_by_name) > 1 else ""),
            f"{RESIDUAL_SPECTRUM_CAPTION} An axis counts while it stands well above them permuted.",
            run.spectrum,
        )
        for index, (name, run) in enumerate(runs_by_name.items(), 1)
        if run.spectrum is not None
    ]
    findings = [
        (f"{truncate_text(name)}: " if len(runs_by_name) > 1 else "")
        + f"{_describe_rank(run)} {_describe_folds(run)}"
        for name, run in runs_by_name.items()
    ]
    sections = [
        Section(title="Choosing the rank", parts=[_create_rank_figure(runs_by_name), *spectra]),
        Section(title="Convergence", parts=[create_iteration_figure(runs_by_name)]),
        create_design_section({name: run.design for name, run in runs_by_name.items()}),
    ]
    write_page(Page(title="Cross-validation", findings=findings, sections=sections), output_dir)


def create_iteration_figure(runs: Runs) -> Figure:
    curves = _pool_errors({name: _pad_folds(run.errors) for name, run in runs.items()})
    ranks = sorted(map(int, curves["rank"].unique()))
    suggested_rank = next(iter(runs.values())).suggested_rank
    if len(ranks) == 1:
        parameters = charts.create_parameters("rank")
        fixed_values = {"rank": ranks[0]}
    else:
        default_index = ranks.index(suggested_rank) if suggested_rank else -1
        parameters = [charts.create_menu("rank", "Rank", ranks, ranks, default_index)]
        fixed_values = {}
    chart = _create_error_chart("by-iteration", curves, "iteration", "Iteration").add_params(
        *charts.create_parameters("error"), *parameters
    )
    all_errors = pd.concat(
        {name: run.to_frame() for name, run in runs.items()}, names=["run", None]
    )
    return Figure(
        name="error-by-iteration",
        title="Held-out error against iteration",
        caption="The curves should level off; one that climbs means that the fit is following "
        f"noise. {ERROR_DEFINITION}",
        choices=[
            Choice(label=label, chart=chart, values={"error": error, **fixed_values})
            for error, label in ERROR_LABELS.items()
        ],
        data={"by-iteration": curves},
        download=all_errors.droplevel(1),
        menu_label="Error",
    )


def _create_rank_figure(runs: Runs) -> Figure | None:
    curves = _pool_errors(
        {name: run.final_errors.assign(iteration=0) for name, run in runs.items()}
    )
    if curves["rank"].nunique() < 2:
        return None
    chart = _create_error_chart("by-rank", curves, "rank", "Rank (0: feature means alone)")
    data = {"by-rank": curves}
    ranks = {
        name: run.suggested_rank for name, run in runs.items() if run.suggested_rank is not None
    }
    if ranks:
        suggested = pd.DataFrame({"run": list(ranks), "rank": list(ranks.values())})
        data["suggested"] = suggested.assign(
            text=[
                f"suggested for {truncate_text(n, 30)}" if len(runs) > 1 else "suggested"
                for n in ranks
            ],
            height=-8 - 14 * np.arange(len(ranks)),
        )
        mark = charts.create_chart("suggested").encode(
            x="rank:Q", tooltip=charts.create_tooltips(run="Run", rank="Suggested rank")
        )
        chart += mark.mark_rule(strokeDash=[4, 4], color="#555")
        chart += mark.mark_text(y={"expr": "datum.height"}, fontSize=12).encode(text="text:N")
    chart = chart.add_params(*charts.create_parameters("error"))
    return Figure(
        name="error-by-rank",
        title="Held-out error against rank",
        caption="Rank 0 is the baseline, without any axis. Choose the rank where the error on "
        "hidden entries levels off; the rebuilding error can only fall with rank. "
        f"{ERROR_DEFINITION}",
        choices=[
            Choice(label=label, chart=chart, values={"error": error})
            for error, label in ERROR_LABELS.items()
        ],
        data=data,
        download=curves.drop(columns="iteration"),
        menu_label="Error",
    )


def _create_error_chart(
    dataset: str, curves: pd.DataFrame, x_field: str, x_title: str
) -> alt.LayerChart:
    omics = sorted(curves["omic"].unique(), key=lambda omic: omic != ALL_OMICS)
    colors = alt.Scale(
        domain=omics, range=["#000000", *charts.create_category_scale(omics[1:]).range]
    )
    base = (
        charts.create_chart(dataset)
        .transform_filter(
            "datum.error === error" + (" && datum.rank === rank" if x_field != "rank" else "")
        )
        .transform_calculate(low="max(datum.mean - datum.sd, 0)", high="datum.mean + datum.sd")
        .encode(
            x=charts.encode_integer_x(x_field, x_title),
            color=alt.Color(
                "omic:N", title="Omic", scale=colors, legend=alt.Legend(symbolOpacity=1)
            ),
            detail="run:N",
        )
    )
    y_options = {"title": "Root mean squared error", "scale": alt.Scale(zero=False)}
    lines = base.mark_line().encode(y=alt.Y("mean:Q", **y_options))
    if curves["run"].nunique() > 1:
        lines = lines.encode(strokeDash=alt.StrokeDash("run:N", title="Run"))
    tooltips = charts.create_tooltips(
        run="Run", omic="Omic", **{x_field: x_title}, mean_Q="Mean", sd_Q="SD"
    )
    return alt.layer(
        base.mark_area(opacity=0.1).encode(y=alt.Y("low:Q", **y_options), y2="high:Q"),
        lines,
        base.mark_circle(size=40, opacity=1).encode(
            y=alt.Y("mean:Q", **y_options), tooltip=tooltips
        ),
    ).properties(width=charts.WIDTH, height=300)


def _pool_errors(errors: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the mean and standard deviation of `errors` over the held-out samples of all folds."""
    keys = ["rank", "iteration", "omic"]
    frames = [
        pool_folds(frame, error, keys).assign(run=name, error=error).dropna().reset_index()
        for name, frame in errors.items()
        for error in ERROR_LABELS
    ]
    return pd.concat(frames)[["run", "error", "rank", "iteration", "omic", "mean", "sd"]]


def _pad_folds(errors: pd.DataFrame) -> pd.DataFrame:
    """Repeat the last `errors` of a fold that stopped early, so that every mean has all folds."""
    fold_last = errors.groupby(["rank", "fold"])["iteration"].transform("max")
    rank_last = errors.groupby("rank")["iteration"].transform("max")
    pad_counts = (rank_last - fold_last).where(errors["iteration"] == fold_last, 0)
    padded = errors.loc[errors.index.repeat(pad_counts + 1)]
    offsets = padded.groupby(level=0).cumcount()
    return padded.assign(iteration=padded["iteration"] + offsets).reset_index(drop=True)


def _describe_rank(run: JointRPCACrossValidation) -> str:
    highest_rank = run.errors["rank"].max()
    if (rank := run.suggested_rank) is None:
        return (
            f"At rank {highest_rank}, hidden entries of held-out samples are predicted with an "
            f"error of {run.final_error(highest_rank):.3g}. Run select-rank to compare ranks."
        )
    if rank == 0:
        text = (
            "Cross-validation suggests rank 0: no axis clearly predicts better than the feature "
            "means, so do not interpret the axes of a fit."
        )
    elif rank == highest_rank:
        text = (
            f"Cross-validation suggests rank {rank}, the highest that was tried, so the best rank "
            "may be higher: raise max_components."
        )
    else:
        text = f"Cross-validation suggests rank {rank}: fit with n_components={rank}."
    return text + _describe_spectrum(run, highest_rank)


def _describe_spectrum(run: JointRPCACrossValidation, highest_rank: int) -> str:
    if run.spectrum_rank is None:
        return ""
    if run.spectrum_rank == highest_rank:
        return (
            f" The test of singular values also stopped at max_components={highest_rank} with no "
            "axis rejected, so it gives only a lower bound."
        )
    return (
        f" The test of singular values gives rank {run.spectrum_rank}; the suggested rank exceeds "
        "that only for a large fall in error."
    )


def _describe_folds(run: JointRPCACrossValidation) -> str:
    sizes = run.errors.groupby("fold")["n_samples"].max()
    size_range = format_range(sizes, ",")
    text = f"Cross-validation held out {format_count(len(sizes), 'set')} of {size_range} samples"
    if run.kept_whole:
        return f"{text}, keeping the groups of {quote_name(run.kept_whole)} whole."
    return f"{text}." if run.kept_whole is None else f"{text}, taken as independent."
