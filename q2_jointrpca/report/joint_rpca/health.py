"""The Health check section. A check that could not have detected a fault reports NOT_RUN."""

from dataclasses import dataclass

import altair as alt
import pandas as pd

from ..._utils.formatting import format_count, format_truncated_list
from ...ordination.diagnostics.artefacts import (
    MAX_PAIRWISE_SHARED_FRACTION,
    MIN_DEPTH_SAMPLES,
    MIN_GRADIENT_SAMPLES,
    MIN_INFLUENCE_SAMPLES,
    MIN_UNEVEN_DEPTH_RATIO,
    build_depth_table,
    compute_shared_fraction,
    compute_variance_shares,
    correlate_axes_with_depths,
    find_influential_samples,
    find_similar_ids,
    find_weakly_linked_omics,
    get_max_influential_count,
    is_depth_of_sparse_omic,
)
from ...ordination.fitted import REFIT_MESSAGE, FittedModel
from ...stats.multiple_testing import SIGNIFICANCE_LEVEL
from ..common import charts
from ..common.elements import Choice, Figure, Section, Table, format_range, truncate_text
from ..common.sections import (
    RESIDUAL_SPECTRUM_CAPTION,
    create_dropped_table,
    create_spectrum_figure,
)
from ..cross_validation import create_iteration_figure
from .omics import OmicDiagnostics
from .samples import SAMPLE_DATASET, SampleDataset

OK = "ok"
WARNING = "look"
NOT_RUN = "not run"
# A fraction of the squared error. With zeros='missing', uneven depth alone gives a few percent.
MIN_HELD_OUT_GAIN = 0.05
# With less power, detecting no swap is uninformative.
MIN_SWAP_POWER = 0.5
ONE_OMIC = "The model has one omic."


@dataclass(frozen=True)
class CheckResult:
    status: str  # OK, WARNING or NOT_RUN
    detail: str


def create_health_section(
    model: FittedModel, samples: SampleDataset, omics: OmicDiagnostics | None
) -> tuple[Section, list[str]]:
    """Return the section, and the details of its warnings that `model.notes` does not have."""
    effects = correlate_axes_with_depths(model)
    checks = _run_checks(model, effects, omics)
    table = pd.DataFrame(
        [(name, check.status, check.detail) for name, check in checks.items()],
        columns=["Check", "Result", "Detail"],
    )
    validation = model.cross_validation
    elements = [
        Table(
            name="checks",
            title="Checks",
            caption="Read the rows marked 'look' before you rely on the axes.",
            preview=table,
        ),
        _create_scree_figure(model),
        None if validation is None else create_iteration_figure({"fit": validation}),
        _create_depth_figure(model, samples, effects),
        create_dropped_table(model.dropped),
    ]
    warnings = [
        check.detail
        for check in checks.values()
        if check.status == WARNING and not check.detail.startswith(model.notes)
    ]
    return Section(title="Health check", parts=elements), warnings


def _run_checks(
    model: FittedModel, effects: pd.DataFrame, omics: OmicDiagnostics | None
) -> dict[str, CheckResult]:
    untested = CheckResult(NOT_RUN, REFIT_MESSAGE if len(model.omics) > 1 else ONE_OMIC)
    return {
        "Convergence": _check_convergence(model),
        "Axes above noise": _check_noise_axes(model),
        "Held-out error": _check_held_out_error(model),
        "Samples that carry an axis": _check_influential_samples(model),
        "Depth": _check_depth(model, effects),
        "Dominant gradient": _check_gradient(model),
        "Replaced zeros": _check_replaced_zeros(model),
        "Overlap of omics": _check_overlap(model),
        "Omics are related": untested if omics is None else _check_relations(omics),
        "Agreement of omics": untested if omics is None else _check_swaps(omics),
    }


def _check_convergence(model: FittedModel) -> CheckResult:
    iterations = format_count(model.convergence.iterations, "iteration")
    if model.converged is None:
        return CheckResult(
            NOT_RUN, f"The published procedure has no stopping rule; it ran {iterations}."
        )
    if model.converged:
        return CheckResult(OK, f"Converged in {iterations}.")
    return CheckResult(WARNING, _join_warnings(model, "not-converged"))


def _check_noise_axes(model: FittedModel) -> CheckResult:
    if message := _join_warnings(model, "no-axis", "noise-axes"):
        return CheckResult(WARNING, message)
    if model.spectrum is None:
        return CheckResult(
            NOT_RUN, "analyze, joint-rpca and bootstrap compare with permuted tables."
        )
    return CheckResult(OK, "Every axis stands above those of permuted tables.")


def _check_held_out_error(model: FittedModel) -> CheckResult:
    validation = model.cross_validation
    if validation is None:
        return CheckResult(NOT_RUN, "fit holds no samples out; analyze and joint-rpca do.")
    if model.checks is None or model.checks.baseline_error is None:
        return CheckResult(NOT_RUN, "The model holds no error without axes to compare with.")
    error = validation.final_error(model.n_components)
    baseline = model.checks.baseline_error
    held_out = format_count(validation.errors["n_samples"].max(), "held-out sample")
    text = (
        f"Hidden values of {held_out} were predicted with an RMS error of {error:.3g} on the "
        f"transformed scale, against {baseline:.3g} without any axis."
    )
    if 1 - (error / baseline) ** 2 >= MIN_HELD_OUT_GAIN:
        return CheckResult(OK, text)
    return CheckResult(WARNING, f"The axes say little about new samples. {text}")


def _check_influential_samples(model: FittedModel) -> CheckResult:
    descriptions = [
        f"{share:.0%} of the variance of {axis} is in {len(samples):,} of {model.n_train:,} "
        f"samples ({format_truncated_list([truncate_text(sample) for sample in samples])})"
        for axis, (samples, share) in find_influential_samples(model).items()
    ]
    if descriptions:
        advice = (
            "Check whether they form a group; if they are blanks or spoilt, refit without them."
        )
        return CheckResult(
            WARNING, f"A few samples carry an axis: {'; '.join(descriptions[:3])}. {advice}"
        )
    if model.n_train < MIN_INFLUENCE_SAMPLES:
        return CheckResult(NOT_RUN, f"It needs {MIN_INFLUENCE_SAMPLES} samples.")
    count = get_max_influential_count(model.n_train)
    shares = model.scores.iloc[: model.n_train].apply(
        lambda scores: compute_variance_shares(scores).iloc[:count].sum()
    )
    return CheckResult(
        OK,
        f"The {count:,} most extreme of {model.n_train:,} samples hold {shares.max():.0%} of the "
        f"variance of {shares.idxmax()}, and no more of any other axis.",
    )


def _check_depth(model: FittedModel, effects: pd.DataFrame) -> CheckResult:
    if effects.empty:
        return CheckResult(NOT_RUN, "It needs a table of amounts whose depth varies.")
    flagged = effects[effects["flagged"]].sort_values("rho", key=abs, ascending=False)
    descriptions = [
        f"{r.axis} follows {truncate_text(r.depth)} (rho = {r.rho:.2f})"
        for r in flagged.head(3).itertuples()
    ]
    names = flagged["depth"].head(3).tolist()
    if model.settings.zeros == "missing":  # censored zeros allow for uneven depth in itself
        uneven = effects[effects["fold"] >= MIN_UNEVEN_DEPTH_RATIO].drop_duplicates("depth")
        sparse_rows = [r for r in uneven.itertuples() if is_depth_of_sparse_omic(model, r.depth)]
        for row in sparse_rows[:3]:
            descriptions.append(f"{truncate_text(row.depth)} varies {row.fold:,.0f}-fold")
            names.append(row.depth)
    if descriptions:
        return CheckResult(
            WARNING, f"{'; '.join(descriptions)}. {_suggest_depth_remedy(model, names)}"
        )
    if len(model.sample_ids) < MIN_DEPTH_SAMPLES:
        return CheckResult(NOT_RUN, f"It needs {MIN_DEPTH_SAMPLES} samples.")
    largest = effects["rho"].abs().max()
    return CheckResult(OK, f"No axis clearly follows depth (largest |rho| = {largest:.2f}).")


def _suggest_depth_remedy(model: FittedModel, depth_names: list[str]) -> str:
    is_sparse = any(is_depth_of_sparse_omic(model, name) for name in depth_names)
    if model.settings.zeros == "censored" or not is_sparse:
        reason = "The fit allows for detection limits" if is_sparse else "Few cells there are zero"
        text = f"{reason}, so this may be biology, dilution or a batch."
        has_totals = any(name.endswith(" total") for name in depth_names)
        if has_totals and not model.settings.adjust_for_depth:
            return f"{text} To take the totals out all the same, use adjust_for_depth."
        return text
    if any(
        not omic.recipe.kind.observes_zeros for omic in model.encoding.omics if omic.has_abundances
    ):
        solver_advice = "" if model.settings.solver == "als" else " and solver='als'"
        return (
            "With zeros missing, depth alone can make an axis: compare with a fit that uses "
            f"zeros='censored'{solver_advice}."
        )
    return "A pseudocount lets depth make an axis: compare with rclr and zeros='censored'."


def _check_gradient(model: FittedModel) -> CheckResult:
    if message := _join_warnings(model, "gradient"):
        return CheckResult(WARNING, message)
    sizes = model.has_omic_in_training.sum(axis=1)
    if sizes.max() < MIN_GRADIENT_SAMPLES:
        return CheckResult(NOT_RUN, f"It needs a table of {MIN_GRADIENT_SAMPLES} samples.")
    shared_fraction = min(
        compute_shared_fraction(fit.counts[rows], size)
        for fit, rows, size in zip(model.omic_fits, model.latent_space.rows, sizes, strict=True)
    )
    if shared_fraction <= MAX_PAIRWISE_SHARED_FRACTION:
        return CheckResult(OK, "None found.")
    return CheckResult(
        NOT_RUN,
        f"It needs a table of {MIN_GRADIENT_SAMPLES} samples in which two samples share at most "
        f"{MAX_PAIRWISE_SHARED_FRACTION:.0%} of their observed features on average. Here they "
        f"share {shared_fraction:.0%} or more.",
    )


def _check_replaced_zeros(model: FittedModel) -> CheckResult:
    if message := _join_warnings(model, "replaced-zeros"):
        return CheckResult(WARNING, message)
    if all(omic.replaced_share is None for omic in model.encoding.omics):
        return CheckResult(
            NOT_RUN, "It needs a table of amounts, and a model from after release 0.1.0."
        )
    return CheckResult(
        OK, "No table of amounts shows a pseudocount or a repeated minimum for zeros."
    )


def _check_overlap(model: FittedModel) -> CheckResult:
    if len(model.omics) < 2:
        return CheckResult(NOT_RUN, ONE_OMIC)
    faults = [
        f"Only {shared:,} of the {format_count(size, 'sample')} of {truncate_text(name)} have "
        "another omic."
        for name, (shared, size) in find_weakly_linked_omics(model).items()
    ][:3]
    if similar_ids := find_similar_ids(model):
        faults.append(
            "IDs such as "
            f"{format_truncated_list([truncate_text(name) for name in similar_ids[0]])} differ "
            "only by punctuation, and count as different samples "
            f"({format_count(len(similar_ids), 'such set')})."
        )
    if faults:
        return CheckResult(WARNING, " ".join((*faults, "Check the sample IDs of each table.")))
    complete_count = int(model.has_omic.all(axis=0).sum())
    text = f"{complete_count:,} of {format_count(len(model.sample_ids), 'sample')} have every omic."
    return CheckResult(OK, text)


def _check_relations(omics: OmicDiagnostics) -> CheckResult:
    p = omics.relations["p"]
    if unrelated := [truncate_text(name) for name in p.index[p >= SIGNIFICANCE_LEVEL]]:
        return CheckResult(
            WARNING,
            f"No relation to the other omics was found for {format_truncated_list(unrelated, 8)} "
            f"(lowest P = {p[p >= SIGNIFICANCE_LEVEL].min():.2g}). Do not read an axis as shared "
            "with them, and check their sample IDs.",
        )
    if untested := [truncate_text(name) for name in p.index[p.isna()]]:
        return CheckResult(
            NOT_RUN,
            f"Too few samples or subjects are shared by {format_truncated_list(untested, 8)}.",
        )
    text = (
        "Each omic's leading components are associated with those of the others (highest P = "
        f"{p.max():.2g}, by {omics.relations['p_method'][p.idxmax()]})."
    )
    accuracy = omics.relations["accuracy"].dropna()
    if omics.folds_split_subjects or accuracy.empty:
        return CheckResult(OK, text)
    if unpredicted := [truncate_text(name) for name in accuracy.index[accuracy <= 0]]:
        return CheckResult(
            WARNING,
            "In held-out samples, the other omics do not predict "
            f"{format_truncated_list(unpredicted, 8)} (accuracy down to {accuracy.min():.2g}), so "
            f"the axes may not be shared with them. {text}",
        )
    return CheckResult(OK, f"{text} The lowest held-out accuracy is {accuracy.min():.2g}.")


def _check_swaps(omics: OmicDiagnostics) -> CheckResult:
    candidates = omics.swaps.candidates
    power = omics.swaps.power
    if power.isna().all():
        return CheckResult(NOT_RUN, "It needs more samples with two omics.")
    power_range = format_range(power, ".0%")
    power_note = f"In this study it would find {power_range} of swaps between random samples."
    likely_swaps = [
        f"{truncate_text(pair.first)!r} with {truncate_text(pair.second)!r}"
        + (f" in {truncate_text(pair.omic)}" if pd.notna(pair.omic) else "")
        for pair in candidates[candidates["likely"]].itertuples()
    ]
    if likely_swaps:
        suffix = f"; and {len(likely_swaps) - 3} more" if len(likely_swaps) > 3 else ""
        return CheckResult(
            WARNING, f"Samples may be swapped: {'; '.join(likely_swaps[:3])}{suffix}. {power_note}"
        )
    if power.max() < MIN_SWAP_POWER:
        return CheckResult(NOT_RUN, f"The omics predict one another too poorly. {power_note}")
    return CheckResult(OK, f"No pair of samples is likely to be swapped. {power_note}")


def _join_warnings(model: FittedModel, *codes: str) -> str:
    return " ".join(warning.text for warning in model.cautions if warning.code in codes)


def _create_scree_figure(model: FittedModel) -> Figure | None:
    if model.spectrum is None or len(model.spectrum) < 2:
        return None
    return create_spectrum_figure(
        "spectrum",
        "Each axis against permuted tables",
        f"{RESIDUAL_SPECTRUM_CAPTION} To count, an axis must exceed the permuted one by more than "
        "chance or the loss of rare features could give.",
        model.spectrum,
    )


def _create_depth_figure(
    model: FittedModel, samples: SampleDataset, effects: pd.DataFrame
) -> Figure | None:
    if effects.empty:
        return None
    table = build_depth_table(model)
    fields = {name: samples.add_field(f"depth{n}", table[name]) for n, name in enumerate(table)}
    labels = ["follows depth", "does not"]
    chart = (
        charts.create_chart(SAMPLE_DATASET)
        .transform_calculate(x="datum[depth]", y="datum[axis]", verdict="verdict")
        .mark_circle(opacity=0.7, size=0.7 * samples.point_size)
        .encode(
            x=alt.X(
                "x:Q",
                scale=alt.Scale(type="log", nice=False, padding=10),
                axis=charts.create_dynamic_axis("x_title", tickCount=5, format="~s"),
            ),
            y=alt.Y("y:Q", axis=charts.create_dynamic_axis("y_title")),
            color=charts.encode_highlight("verdict", "This axis", labels),
            tooltip=charts.create_tooltips(id="Sample", x="Depth", y_Q="Score"),
        )
        .add_params(*charts.create_parameters("depth", "axis", "verdict", "x_title", "y_title"))
        .properties(width=charts.WIDTH, height=280)
    )
    choices = [
        Choice(
            label=f"{row.axis} against {truncate_text(row.depth)} (rho = {row.rho:.2f})",
            chart=chart,
            values={
                "depth": fields[row.depth],
                "axis": samples.axes[model.axis_names.index(row.axis)],
                "verdict": labels[not row.flagged],
                "x_title": truncate_text(row.depth),
                "y_title": row.axis,
            },
        )
        for row in effects.sort_values("rho", key=abs, ascending=False).itertuples()
    ]
    return Figure(
        name="depth",
        title="Each axis against depth",
        caption="A trend means that the axis partly measures how much was read or detected of "
        "each sample, unless that itself follows the biology; the strongest comes first. Rho is "
        "Spearman's correlation with the scores, and features detected counts only those that "
        "passed the filters.",
        choices=choices,
        data=samples.data,
        download=pd.concat([model.scores, table], axis=1),
        menu_label="Show",
        remark=samples.remark,
    )
