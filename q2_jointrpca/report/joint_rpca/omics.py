"""The figures and tables that compare omics: variance, relations, overlap, swaps, agreement."""

from dataclasses import dataclass

import altair as alt
import numpy as np
import pandas as pd

from ...ordination.diagnostics.relations import compute_omic_relations
from ...ordination.diagnostics.swaps import Swaps, compute_omic_agreement, find_swaps
from ...ordination.fitted import FittedModel
from ...ordination.results.metadata_tests import has_subjects_split_by_folds
from ...stats.permutation_tests import DesignArrays
from ..common import charts
from ..common.elements import Choice, Element, Figure, Section, Table, truncate_text
from .metadata import P_METHOD_CAPTION
from .samples import SAMPLE_DATASET, SampleDataset

SPLIT_SUBJECTS_NOTE = (
    "The fit did not know these subjects, so its folds did not keep them whole. Fit with "
    "subject_column to get each omic's accuracy, each sample's agreement, and tests of log-ratios "
    "between subjects."
)
INFLUENCE_SUFFIX = " influence"
COLUMN_CAPTIONS = {
    "p": "P tests its own leading principal components against theirs, by a studentised "
    f"multivariate regression, or by sign flips within subjects. {P_METHOD_CAPTION}",
    "accuracy": "Accuracy is the R² of predicting its values from them in held-out samples; low "
    "and high lie about two standard errors to each side.",
}


@dataclass(frozen=True, eq=False, kw_only=True)
class OmicDiagnostics:
    """What the Omics section and the health check both need of a model with a `cross_fit`."""

    relations: pd.DataFrame
    swaps: Swaps
    folds_split_subjects: bool

    @classmethod
    def from_model(cls, model: FittedModel, design: DesignArrays) -> "OmicDiagnostics":
        return cls(
            relations=compute_omic_relations(model, design),
            swaps=find_swaps(model),
            folds_split_subjects=has_subjects_split_by_folds(model, design),
        )


def create_omics_section(
    model: FittedModel, samples: SampleDataset, diagnostics: OmicDiagnostics | None
) -> Section:
    overlap: list[Element] = [_create_overlap_figure(model), _create_patterns_table(model)]
    if diagnostics is None:
        return Section(title="Omics", parts=overlap)
    relations = diagnostics.relations
    if diagnostics.folds_split_subjects:
        relations = relations.loc[:, ~relations.columns.str.startswith("accuracy")]
        agreement: Element = SPLIT_SUBJECTS_NOTE
    else:
        values = compute_omic_agreement(model, diagnostics.swaps.candidates)
        agreement = _create_agreement_figure(model, samples, values)
    elements: list[Element] = [
        _create_relations_table(relations),
        _create_influence_table(relations),
        *overlap,
    ]
    return Section(
        title="Omics", parts=[*elements, _create_swaps_table(diagnostics.swaps), agreement]
    )


def create_variance_figure(model: FittedModel) -> Figure:
    shares = pd.concat([model.variance_explained, model.covariate_variance], axis=1)
    names = [f"{name} (noise?)" if name in model.axes_within_noise else name for name in shares]
    data = charts.melt_matrix(shares.to_numpy(), model.omics, charts.deduplicate_labels(names))
    data.columns = ["omic", "axis", "share"]
    title = "Axis" + (" or covariate" if model.encoding.terms else "")
    chart = (
        charts.create_chart("variance")
        .mark_bar()
        .encode(
            x=alt.X(
                "axis:N", title=title, sort=None, axis=charts.create_component_axis(labelLimit=110)
            ),
            xOffset=alt.XOffset("omic:N", sort=None),
            y=alt.Y("share:Q", title="Share of the omic's variance", axis=alt.Axis(format=".0%")),
            color=charts.encode_category("omic", "Omic", model.omics),
            tooltip=[
                *charts.create_tooltips(omic="Omic", axis=title),
                alt.Tooltip("share:Q", title="Share", format=".1%"),
            ],
        )
        .properties(width=max(charts.WIDTH, 8 * len(data)), height=240)
    )
    is_censored = any(omic.censoring for omic in model.encoding.omics)
    zeros_note = ", with zeros at values that the model infers" if is_censored else ""
    return Figure(
        name="variance",
        title="Variance explained",
        caption="A bar is the modelled share of the transformed table's variance about its "
        f"feature means{zeros_note}; shrinkage keeps it below a least-squares R². An axis with one "
        "tall bar belongs to that omic. One with several is shared, if those omics are related "
        "(see Omics). The shares do not add up to 100%, and even noise "
        f"gives an axis about {1 / model.n_train:.1%} or more.",
        choices=[Choice(chart=chart)],
        data={"variance": data},
        download=shares,
    )


def _create_relations_table(relations: pd.DataFrame) -> Table:
    preview = relations.drop(columns=relations.filter(like=INFLUENCE_SUFFIX).columns)
    preview = preview.round(2).assign(p=relations["p"]).reset_index()
    return Table(
        name="omic-relations",
        title="Is each omic related to the others?",
        caption=" ".join(text for column, text in COLUMN_CAPTIONS.items() if column in relations),
        preview=preview,
        download=relations,
    )


def _create_influence_table(relations: pd.DataFrame) -> Table | None:
    """Return the influence columns of `relations` with a row per axis, so that ten axes fit."""
    influence = relations.filter(like=INFLUENCE_SUFFIX).T
    if influence.empty:
        return None
    influence.index = influence.index.str.removesuffix(INFLUENCE_SUFFIX).rename("axis")
    return Table(
        name="omic-influence",
        title="How much each axis depends on each omic",
        caption="Influence is the share of an axis that is lost without the omic: near 0, "
        "the other omics give that axis too.",
        preview=influence.round(2).reset_index(allow_duplicates=True),
        download=influence,
    )


def _create_overlap_figure(model: FittedModel) -> Figure | None:
    if len(model.omics) < 2:
        return None
    labels = charts.deduplicate_labels(model.omics)
    data = charts.melt_matrix(model.overlap.to_numpy(), labels, labels)
    color = alt.Color(
        "value:Q",
        title="Samples",
        scale=alt.Scale(range=["#ffffff", "#7db8dc"], interpolate="rgb", zero=True),
    )
    cells = charts.create_heatmap(
        "overlap",
        "Omic",
        "Omic",
        color,
        charts.create_tooltips(y="Omic", x="With", value="Samples"),
        step=48,
    )
    counts = cells.mark_text().encode(
        text=alt.Text("value:Q", format=","), color=alt.value("black")
    )
    return Figure(
        name="overlap",
        title="Samples that omics share",
        caption="Each cell counts the samples that have both omics; two omics with few in "
        "common are linked only weakly.",
        choices=[Choice(chart=cells + counts)],
        data={"overlap": data},
        download=model.overlap.rename_axis("omic"),
    )


def _create_patterns_table(model: FittedModel) -> Table | None:
    has_omic = pd.DataFrame(model.has_omic.T, model.scores.index, model.omics)
    if has_omic.all(axis=None):
        return None
    counts = has_omic.value_counts()
    patterns = counts.index.to_frame(index=False).map({True: "yes", False: ""}.get)
    patterns.columns = [truncate_text(omic, 24) for omic in model.omics]
    return Table(
        name="omics-of-samples",
        title="Which omics the samples have",
        caption="A sample is placed by the omics that it has. The TSV lists every sample, and "
        "the ordination can be coloured by this.",
        preview=pd.concat([pd.Series(counts.to_numpy(), name="Samples"), patterns], axis=1),
        download=has_omic.map({True: "yes", False: "no"}.get),
    )


def _create_swaps_table(swaps: Swaps) -> Table | None:
    if swaps.power.isna().all() or swaps.candidates.empty:
        return None
    preview = swaps.candidates.assign(likely=np.where(swaps.candidates["likely"], "yes", "no"))
    return Table(
        name="swaps",
        title="Pairs that would fit better if swapped",
        caption="Every study has some such pairs by chance; only one whose evidence is above 1 "
        "stands out from those.",
        preview=preview.dropna(axis=1, how="all"),
    )


def _create_agreement_figure(
    model: FittedModel, samples: SampleDataset, agreement: pd.DataFrame
) -> Figure | None:
    values = agreement.iloc[:, : len(model.omics)]
    if values.isna().all(axis=None):
        return None
    labels = ["in a likely swap", "other"]
    samples.add_field("agreement", values.min(axis=1))
    samples.add_field("verdict", pd.Series(np.where(agreement["disagrees"], *labels)))
    samples.add_field("suspect", agreement["suspect"].fillna(""))
    chart = (
        charts.create_chart(SAMPLE_DATASET)
        .mark_circle(opacity=0.7, size=0.7 * samples.point_size)
        .encode(
            x=alt.X(f"{samples.axes[0]}:Q", title=samples.axis_titles[0]),
            y=alt.Y("agreement:Q", title="Agreement of the worst omic"),
            color=charts.encode_highlight("verdict", "Sample", labels),
            tooltip=charts.create_tooltips(
                id="Sample", agreement_Q="Agreement", suspect="Suspect omic"
            ),
        )
        .properties(width=charts.WIDTH, height=240)
    )
    return Figure(
        name="agreement",
        title="Do a sample's omics agree?",
        caption="At 1, an omic alone places the sample where its other omics do, by loadings "
        "that were fitted without it; at 0 it is as far off as a random sample. Extreme samples "
        "also lie low, so the colour comes from the search for swaps.",
        choices=[Choice(chart=chart)],
        data=samples.data,
        download=agreement,
        remark=samples.remark,
    )
