"""The plot-prediction page: how well the omics predict an outcome, and by which features."""

from __future__ import annotations

from pathlib import Path

import altair as alt
import numpy as np
import pandas as pd

from .._utils.formatting import format_count, format_software_version
from ..downstream.prediction.evaluation import (
    ALL_OMICS,
    COVARIATES,
    OMICS_AND_COVARIATES,
    SIGNATURE,
    OutcomePrediction,
    compute_overlap_weights,
)
from ..downstream.prediction.learner import STABILITY_SPLIT_COUNT
from ..stats.multiple_testing import SIGNIFICANCE_LEVEL
from .common import charts
from .common.elements import Choice, Figure, Page, Section, Table, quote_name, truncate_text
from .common.html import write_page
from .common.sections import (
    JOINT_CITATIONS,
    create_design_section,
    create_methods_section,
    format_feature_labels,
)

SCORE_PREFIX = "score: "
SQUARE_CHART_PIXELS = 340
STRATA_WEIGHTING = (
    " Samples are weighted so that each class is equally common in every cohort and every set of "
    "measured omics."
)
NO_SIGNATURE = "No signature is shown: with P so high, its features may be those of chance."


@charts.without_schema_checks
def plot_prediction(prediction: OutcomePrediction, output_dir: str | Path) -> None:
    """Write the report on the prediction of an outcome.

    Parameters
    ----------
    prediction : OutcomePrediction
        From `predict_outcome`.
    output_dir : str or Path
        The directory to which index.html and its assets are written.
    """
    table = Table(
        name="performance",
        title="Performance",
        caption="P is the chance of predicting so well if the data had nothing to do with the "
        "outcome. That of omics and covariates does not say that the omics add anything.",
        preview=_label_models(prediction)
        .rename(columns={"performance": prediction.statistic})
        .reset_index(),
    )
    create_main_figure = _create_roc_figure if prediction.statistic == "AUC" else _create_fit_figure
    signature = _create_signature_figure(prediction) if _has_signature(prediction) else NO_SIGNATURE
    page = Page(
        title=f"Predicting {quote_name(prediction.outcome_column)}",
        findings=_list_findings(prediction),
        sections=[
            Section(
                title="Performance",
                parts=[create_main_figure(prediction), _create_models_figure(prediction), table],
            ),
            Section(title="Features", parts=[signature]),
            create_design_section(prediction.design),
            create_methods_section(_describe_methods(prediction), JOINT_CITATIONS),
        ],
        warnings=prediction.notes,
    )
    write_page(page, output_dir)


def _create_roc_figure(prediction: OutcomePrediction) -> Figure:
    from sklearn.metrics import auc, roc_curve  # slow to import

    samples = prediction.predictions.dropna(subset="observed")
    classes = [name.removeprefix(SCORE_PREFIX) for name in samples if name.startswith(SCORE_PREFIX)]
    classes = [name for name in classes if (samples["observed"] == name).any()]
    strata = samples.get("stratum", pd.Series(0, samples.index)).to_numpy(dtype=int)
    curves = []
    for name in classes[1:] if len(classes) == 2 else classes:
        is_member = (samples["observed"] == name).to_numpy(dtype=float)
        weights = compute_overlap_weights(is_member[:, None], strata)[:, 0]
        if not weights.any():  # no stratum has both this class and another
            continue
        fpr, tpr, _ = roc_curve(is_member, samples[SCORE_PREFIX + name], sample_weight=weights)
        label = f"{truncate_text(name, 30)} (AUC {auc(fpr, tpr):.2f})"
        curves.append(pd.DataFrame({"label": label, "false": fpr, "true": tpr}))
    data = pd.concat(curves, ignore_index=True).assign(step=lambda frame: frame.index)
    scale = alt.Scale(domain=[0, 1])
    lines = (
        charts.create_chart("roc")
        .mark_line()
        .encode(
            x=alt.X("false:Q", title="False positive rate", scale=scale),
            y=alt.Y("true:Q", title="True positive rate", scale=scale),
            order="step:Q",
            color=alt.Color(
                "label:N",
                legend=alt.Legend(title=truncate_text(prediction.outcome_column, 30)),
                scale=charts.create_category_scale(data["label"].unique()),
            ),
        )
    )
    chart = alt.layer(_create_diagonal("roc", 0, 1), lines).properties(
        width=SQUARE_CHART_PIXELS, height=SQUARE_CHART_PIXELS
    )
    return Figure(
        name="roc",
        title="ROC curve",
        caption="Each class is set against the rest. The further its curve lies above the "
        "diagonal, the better it is told apart. No sample had a part in the model that scored it."
        + (STRATA_WEIGHTING if "stratum" in samples else ""),
        choices=[Choice(chart=chart)],
        data={"roc": data},
        download=prediction.predictions,
    )


def _create_fit_figure(prediction: OutcomePrediction) -> Figure:
    samples = prediction.predictions.dropna(subset="observed")
    rows, remark = charts.subsample_rows(len(samples), "samples")
    data = samples[["observed", "predicted"]].iloc[rows].rename_axis("id").reset_index()
    values = data[["observed", "predicted"]].to_numpy()
    scale = alt.Scale(domain=[values.min(), values.max()], padding=8, zero=False)
    name = truncate_text(prediction.outcome_column, 40)
    points = (
        charts.create_chart("fit")
        .mark_point(filled=True, size=35, opacity=0.6, color=charts.PALETTE[0])
        .encode(
            x=alt.X("observed:Q", axis=alt.Axis(title=f"Observed {name}"), scale=scale),
            y=alt.Y("predicted:Q", axis=alt.Axis(title=f"Predicted {name}"), scale=scale),
            tooltip=charts.create_tooltips(
                id="Sample", observed_Q="Observed", predicted_Q="Predicted"
            ),
        )
    )
    chart = alt.layer(_create_diagonal("fit", values.min(), values.max()), points)
    return Figure(
        name="fit",
        title="Predicted against observed",
        caption="No sample had a part in the model that predicted it. Perfect predictions "
        "would lie on the line.",
        choices=[
            Choice(chart=chart.properties(width=SQUARE_CHART_PIXELS, height=SQUARE_CHART_PIXELS))
        ],
        data={"fit": data},
        download=prediction.predictions,
        remark=remark,
    )


def _create_diagonal(dataset: str, low: float, high: float) -> alt.Chart:
    line = charts.create_reference_line(dataset, strokeDash=[4, 4])
    return line.encode(x=alt.datum(low), y=alt.datum(low), x2=alt.datum(high), y2=alt.datum(high))


def _create_models_figure(prediction: OutcomePrediction) -> Figure:
    is_auc = prediction.statistic == "AUC"
    models = _label_models(prediction)
    data = models.reset_index().assign(model=charts.deduplicate_labels(models.index))
    rows = charts.create_chart("models").encode(
        y=alt.Y("model:N", title=None, sort=list(data["model"])),
        color=alt.value(charts.PALETTE[0]),
        tooltip=charts.create_tooltips(
            model="Model", performance_Q=prediction.statistic, p_Q="P", n="Samples"
        ),
    )
    x_min = max(min(models["low"].min(), 0.4 if is_auc else 0), -1)
    chart = charts.create_interval_chart(
        rows,
        "performance",
        0.5 if is_auc else 0,
        axis=alt.Axis(
            title=f"{prediction.statistic} for {truncate_text(prediction.outcome_column, 40)}"
        ),
        scale=alt.Scale(domain=[x_min, 1], clamp=True),
    )
    return Figure(
        name="models",
        title="Performance of each model",
        caption="Lines are 95% intervals, and the grey line is chance. Models whose intervals "
        "overlap are not ranked. Each is tried on the samples that have its data.",
        choices=[Choice(chart=chart.properties(width=400, height=alt.Step(24)))],
        data={"models": data},
        download=prediction.models,
    )


def _create_signature_figure(prediction: OutcomePrediction) -> Figure:
    signature = prediction.signature
    labels = format_feature_labels(signature.index, signature["annotation"])
    directions = np.where(signature["correlation"] > 0, "higher", "lower")
    preposition = " in " if prediction.statistic == "AUC" else " with "
    data = signature[["omic", "frequency", "correlation"]].assign(
        label=charts.deduplicate_labels(labels),
        way=directions.astype(object)
        + preposition
        + signature["correlated_with"].map(lambda n: truncate_text(n, 30)),
    )
    base = charts.create_chart("signature").encode(
        x=alt.X(
            "frequency:Q", title="Share of halves that chose it", scale=alt.Scale(domain=[0, 1])
        ),
        y=alt.Y("label:N", title=None, sort=list(data["label"]), axis=alt.Axis(maxExtent=300)),
        tooltip=charts.create_tooltips(
            label="Feature", way="Direction", correlation_Q="Rank correlation"
        ),
    )
    legend = alt.Legend(orient="bottom")
    color = charts.encode_category("omic", "Omic", sorted(set(data["omic"])), legend=legend)
    chart = alt.layer(
        base.mark_bar().encode(color=color),
        base.mark_text(align="left", dx=4).encode(text="way:N"),
    )
    return Figure(
        name="signature",
        title="The signature",
        caption=(
            f"Each of {2 * STABILITY_SPLIT_COUNT} random halves of the study chose the features "
            "that follow the outcome most closely. One that under half of them chose may not "
            "come up again. Correlations are Spearman's, of relative abundances in a "
            "compositional table, over the training samples; they are adjusted for any cohorts "
            "and sets of measured omics."
        ),
        choices=[Choice(chart=chart.properties(width=300, height=alt.Step(19)))],
        data={"signature": data},
        download=signature,
    )


def _label_models(prediction: OutcomePrediction) -> pd.DataFrame:
    """Return `prediction.models`; rename ALL_OMICS unless it used all of several omics."""
    coverage = prediction.coverage
    if coverage is None:
        return prediction.models
    omics = coverage.index[(coverage["tested_samples"] > 0) & (coverage["usable_features"] > 0)]
    if len(omics) == len(coverage) > 1:
        return prediction.models
    return prediction.models.rename({ALL_OMICS: f"{' and '.join(omics)} only"})


def _has_signature(prediction: OutcomePrediction) -> bool:
    return not (prediction.models.loc[[ALL_OMICS, SIGNATURE], "p"] >= SIGNIFICANCE_LEVEL).all()


def _list_findings(prediction: OutcomePrediction) -> list[str]:
    models = prediction.models
    result = _format_performance(prediction, ALL_OMICS)
    if prediction.n_permutations:
        is_minimum_p = prediction.p <= 1.5 / (prediction.n_permutations + 1)
        result += f", P\u00a0{'≤' if is_minimum_p else '='}\u00a0{prediction.p:.2g}"
    is_above_chance = prediction.performance > (0.5 if prediction.statistic == "AUC" else 0)
    is_significant = prediction.p < SIGNIFICANCE_LEVEL and is_above_chance
    minimum_p = 1 / (prediction.n_permutations + 1)
    if minimum_p >= SIGNIFICANCE_LEVEL:
        findings = [f"The omics give {result}. To tell that from chance, raise n_permutations."]
    elif is_significant:
        findings = [f"The omics predict it: {result}."]
    else:
        findings = [f"The omics are not shown to predict it better than chance: {result}."]
    findings += _describe_coverage(prediction)
    if is_significant:
        findings += _compare_omics(prediction)
    if {COVARIATES, OMICS_AND_COVARIATES} <= set(models.index):
        findings.append(
            f"The covariates ({', '.join(map(truncate_text, prediction.covariates))}) alone give "
            f"{_format_performance(prediction, COVARIATES)}, and with the omics "
            f"{_format_performance(prediction, OMICS_AND_COVARIATES)}."
        )
    if _has_signature(prediction):
        size = format_count(len(prediction.signature), "feature")
        findings.append(
            f"A signature of {size} gives {_format_performance(prediction, SIGNATURE)}."
        )
    return [*findings, _describe_design(prediction)]


def _describe_coverage(prediction: OutcomePrediction) -> list[str]:
    """Return a sentence for each omic of which features or tested samples are missing."""
    if prediction.coverage is None:
        return []
    sample_count = prediction.predictions["observed"].count()
    sentences = []
    for row in prediction.coverage.itertuples():
        omic = quote_name(row.Index)
        if not row.tested_samples:
            sentences.append(f"No tested sample has {omic}, so it has no part in this result.")
            continue
        if row.usable_features < row.features:
            sentences.append(
                f"Of {omic}, it uses only the {row.usable_features:,} of "
                f"{format_count(row.features, 'feature')} that every cohort measured."
            )
        if row.tested_samples < sample_count:
            sentences.append(
                f"Only {row.tested_samples:,} of the {sample_count:,} tested samples have {omic}."
            )
    return sentences


def _compare_omics(prediction: OutcomePrediction) -> list[str]:
    """Name a best omic only if its interval lies above that of every other."""
    single_omics = prediction.models[prediction.models.index.str.endswith(" alone")]
    if len(single_omics) < 2:
        return []
    best_model = single_omics["performance"].idxmax()
    result = _format_performance(prediction, best_model)
    if (single_omics.drop(best_model)["high"] < single_omics.at[best_model, "low"]).all():
        return [f"Of the omics, {truncate_text(best_model)} does best: {result}."]
    return [
        f"No single omic is clearly best: {truncate_text(best_model)} has the highest estimate, "
        f"{result}, but its interval overlaps another's."
    ]


def _describe_design(prediction: OutcomePrediction) -> str:
    samples = prediction.predictions.dropna(subset="observed")
    validation = f"in {samples['fold'].nunique()} folds"
    if prediction.train_test_column:
        validation = (
            "after learning from the training samples of "
            f"{quote_name(prediction.train_test_column)}"
        )
    subjects = "taken as independent"
    if prediction.subject_column:
        subjects = f"with each subject of {quote_name(prediction.subject_column)} kept whole"
    text = f"We predicted {format_count(len(samples), 'sample')} {validation}, {subjects}."
    if "stratum" in samples:
        text += " Their cohort and which omics were measured add nothing to the performance."
    if unlabelled_count := len(prediction.predictions) - len(samples):
        text += (
            f" The TSV also predicts {format_count(unlabelled_count, 'unlabelled test sample')}."
        )
    return text


def _describe_methods(prediction: OutcomePrediction) -> list[str]:
    return [
        f"The predictor, in {format_software_version()}, was a weighted mean of ridge regressions "
        "on all features, on the strongest ones and on the Joint-RPCA axes, and of randomised "
        "trees.",
        "Filters, scales, axes, features and weights were learnt from training samples only.",
        _describe_design(prediction),
        "Intervals were from a jackknife over samples or subjects.",
        f"P was from {prediction.n_permutations:,} permutations of the outcome, for each of which "
        "the linear predictors were learnt again."
        if prediction.n_permutations
        else "",
    ]


def _format_performance(prediction: OutcomePrediction, model: str) -> str:
    row = prediction.models.loc[model]
    return (
        f"{prediction.statistic} {row['performance']:.2f} ({row['low']:.2f} to {row['high']:.2f})"
    )
