"""The sections, tables, figures and labels that several pages share."""

import re
from collections.abc import Iterable, Mapping, Sequence
from importlib.resources import files

import altair as alt
import pandas as pd

from ...design.summary import DesignSummary
from ...tables.table import RESTORED_CELLS
from ...tables.taxonomy import format_lineage
from . import charts
from .elements import Choice, Figure, Section, Table, truncate_text

# Only a sequence is longer than these. A chart may truncate further, but its export does not.
MAX_NAME_LENGTH = 120
MAX_ID_LENGTH = 24
# Long enough to search for a hash by.
ID_PREFIX_LENGTH = 9

JOINT_CITATIONS = ("cordazzovargas2026", "martino2019")
VSP_CITATIONS = ("rohe2023",)

SERIES_LABELS = {"singular_value": "observed", "permuted": "permuted", "needed": "needed to count"}
RESIDUAL_SPECTRUM_CAPTION = (
    "Each point is the length, along its axis, of the residuals that the earlier axes leave in the "
    "transformed tables, with features weighted as in the fit."
)


def create_design_section(
    summaries: DesignSummary | Mapping[str, DesignSummary | None] | None,
) -> Section:
    """Return a table with a column per summary. A result of release 0.2.0 has no summary."""
    by_name = summaries if isinstance(summaries, Mapping) else {"": summaries}
    columns = {name: pd.Series(s.rows) for name, s in by_name.items() if s is not None}
    if not columns:
        return Section(title="Design", parts=[])
    frame = pd.concat(columns, axis=1).fillna("")
    frame.columns = list(columns) if len(columns) > 1 else ["Description"]
    table = Table(
        name="design",
        title="Samples, subjects and columns",
        caption="This is how the metadata was read. A number after a group counts its samples.",
        preview=frame.rename_axis("Item").reset_index(allow_duplicates=True),
    )
    return Section(title="Design", parts=[table])


def create_methods_section(sentences: list[str], citation_keys: tuple[str, ...]) -> Section:
    """Join the non-empty `sentences`, and list the references of `citation_keys`."""
    return Section(
        title="Methods",
        parts=[" ".join(filter(None, sentences)), *map(_format_reference, citation_keys)],
    )


def create_dropped_table(dropped: pd.DataFrame) -> Table | str:
    if dropped.empty:
        return "No sample or feature was left out."
    keys = [key for key in dropped if key != "id"]
    groups = dropped.groupby(keys, sort=False)["id"]
    summary = groups.agg(
        count="size", examples=lambda ids: ", ".join(truncate_text(i, 24) for i in ids[:3])
    )
    caption = "Each row counts what was left out for one reason; the TSV lists every ID."
    if (dropped["axis"] == RESTORED_CELLS).any():
        caption += (
            f" A row of '{RESTORED_CELLS}' counts the features in which replaced zeros were"
            " treated as not detected; those features were kept."
        )
    return Table(
        name="dropped",
        title="What was left out",
        caption=caption,
        preview=summary.reset_index(),
        download=dropped,
    )


def create_spectrum_figure(name: str, title: str, caption: str, spectrum: pd.DataFrame) -> Figure:
    """Create a scree plot of `spectrum`, with the values of permuted tables if it has them."""
    columns = [column for column in SERIES_LABELS if column in spectrum]
    data = spectrum.melt("axis", columns, "series").replace({"series": SERIES_LABELS})
    colors = charts.create_category_scale([SERIES_LABELS[column] for column in columns])
    chart = (
        charts.create_chart(name)
        .mark_line(point=True)
        .encode(
            x=charts.encode_integer_x("axis", "Axis"),
            y=alt.Y("value:Q", title="Singular value"),
            color=alt.Color("series:N", title="Value", scale=colors),
            tooltip=charts.create_tooltips(axis="Axis", series="Value", value_Q="Singular value"),
        )
        .properties(width=charts.WIDTH, height=260)
    )
    note = ""
    if "above" in spectrum and "needed" in spectrum and not spectrum["above"].all():
        note = f"Axis {spectrum['axis'].iloc[-1]} falls short of what is needed to count"
    return Figure(
        name=name,
        title=title,
        caption=caption,
        choices=[Choice(chart=chart, note=note)],
        data={name: data},
        download=spectrum,
    )


def format_feature_labels(identifiers: Sequence[str], annotations: Iterable | None) -> list[str]:
    if annotations is None:
        annotations = [None] * len(identifiers)
    return [*map(_format_feature_label, identifiers, annotations)]


def _format_feature_label(identifier: str, annotation: object) -> str:
    """Return `annotation`, with enough of `identifier` to distinguish features of the same name."""
    if not isinstance(annotation, str) or annotation in ("", identifier):
        return truncate_text(format_lineage(identifier), MAX_NAME_LENGTH)
    short_id = (
        identifier
        if len(identifier) <= MAX_ID_LENGTH
        else truncate_text(identifier, ID_PREFIX_LENGTH)
    )
    return f"{truncate_text(format_lineage(annotation), MAX_NAME_LENGTH)} · {short_id}"


def _format_reference(citation_key: str) -> str:
    bibtex = (files("q2_jointrpca") / "citations.bib").read_text(encoding="utf-8")
    entry = bibtex.split(f"{{{citation_key},")[1].split("\n}")[0]
    fields = dict(re.findall(r"(\w+) = \{(.*)\}", entry))
    surnames = [author.split(",")[0] for author in fields["author"].split(" and ")]
    is_abbreviated = len(surnames) > 2 or "others" in surnames
    authors = f"{surnames[0]} et al." if is_abbreviated else " and ".join(surnames)
    return (
        f"{authors} ({fields['year']}). {fields['title']}. {fields['journal']} "
        f"{fields['volume']}:{fields['pages'].replace('--', '-')}. doi:{fields['doi']}"
    )
