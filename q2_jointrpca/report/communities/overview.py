"""The overview of a VSP model: its communities' names and sizes, and its mixing matrix."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from ..._utils.formatting import format_count, format_truncated_list
from ...communities.clusters import BASELINE, UNASSIGNED
from ...communities.fitted import FittedFactors
from ...communities.labels import (
    COLUMNS_WITHOUT_METADATA,
    LabelColumn,
    encode_sample_labels,
    encode_taxon_labels,
    list_label_columns,
    parse_factor_design,
)
from ...communities.naming import (
    MIN_FULL_NAME_SHARE,
    CommunityName,
    find_candidate_names,
    select_community_names,
)
from ...design.study_design import StudyDesign
from ...design.summary import DesignSummary, summarize_design
from ...tables.taxonomy import RANKS, get_annotation_names, parse_lineage
from ..common import charts
from ..common.elements import Choice, Figure, Table, format_range, truncate_text

# Enough lineages to detect which ranks a taxonomy has.
LINEAGE_SAMPLE_SIZE = 1000
# As many labels as fit in the page's width.
MAX_HEATMAP_FACTORS = 60
# Of the sum of squares, for a mixing matrix to be described as diagonal.
MIN_DIAGONAL_FRACTION = 0.8
# The communities table has the rest.
MAX_NAMES_IN_FINDINGS = 5


@dataclass(frozen=True, eq=False, kw_only=True)
class CommunityNames:
    """The names that sample metadata and taxonomy give to a model's communities."""

    columns: list[LabelColumn]  # of the sample metadata; the most informative first
    ranks: list[LabelColumn]  # of the taxonomy, from phylum down
    sample_names: dict[str, CommunityName]  # by community
    feature_names: dict[str, CommunityName]
    warnings: list[str]
    design: DesignSummary | None

    @classmethod
    def from_model(
        cls,
        model: FittedFactors,
        sample_metadata: pd.DataFrame | None,
        feature_metadata: pd.DataFrame | None,
        columns: Sequence[str] | None,
        find_subjects: bool,
    ) -> "CommunityNames":
        design = None
        if sample_metadata is not None:
            design = parse_factor_design(model, sample_metadata, find_subjects)
        columns_by_name = {c.name: c for c in _parse_label_columns(model, design, columns)}
        candidates = find_candidate_names(list(columns_by_name.values()))
        ranks = _parse_taxonomic_ranks(model, feature_metadata)
        deepest_first = find_candidate_names(ranks)
        deepest_first = {rank.name: deepest_first[rank.name] for rank in reversed(ranks)}
        communities = model.community_names
        sample_names = select_community_names(candidates)
        summary = None
        warnings = []
        if design is not None:
            naming_columns = list(dict.fromkeys(name.column for name in sample_names.values()))
            summary = summarize_design(design, tested_columns=naming_columns)
            warnings = [
                *_check_missing_metadata(model, design),
                *summary.notes[len(design.excluded) :],
            ]
        return cls(
            columns=[columns_by_name[column] for column in candidates],
            ranks=ranks,
            sample_names={communities[g]: name for g, name in sample_names.items()},
            feature_names={
                communities[g]: name for g, name in select_community_names(deepest_first).items()
            },
            warnings=warnings,
            design=summary,
        )

    def format_title(self, community: str, by_features: bool = False) -> str:
        """Return `community` with the name of its samples, or of its features if `by_features`."""
        name = (self.feature_names if by_features else self.sample_names).get(community)
        return community if name is None else f"{community}: {_format_name(name, 30)}"


def list_findings(model: FittedFactors, names: CommunityNames) -> list[str]:
    findings = [_describe_sizes(model), _describe_names(model, names)]
    if BASELINE in model.community_names:
        findings.append(
            "The baseline has no factor: its samples are low on the factors taken together, though "
            "not always on each."
        )
    if model.n_components > 1:
        findings.append(describe_diagonal(model))
    findings.append(_describe_rank(model))
    return list(filter(None, findings))


def describe_diagonal(model: FittedFactors) -> str:
    if model.n_components == 1:
        return "With one factor, the mixing matrix is a single number."
    share = model.diagonal_share
    meaning = (
        "each group of features mainly goes with one group of samples"
        if share >= MIN_DIAGONAL_FRACTION
        else "some groups of features rise or fall in several groups of samples"
    )
    return f"{share:.0%} of the mixing matrix's sum of squares is on its diagonal: {meaning}."


def create_communities_table(model: FittedFactors, community_names: CommunityNames) -> Table:
    communities = [*model.community_names, "(none)"]
    groups = [*range(len(model.community_names)), UNASSIGNED]
    table = pd.DataFrame(
        {
            "community": communities,
            "samples": [(model.sample_groups == group).sum() for group in groups],
            "features": [(model.feature_groups == group).sum() for group in groups],
        }
    )
    caption = "A sample or feature that resembles no community is in none."
    if model.is_rotated_joint_model:
        caption += " A module's features are those of large loading, positive or negative."
    if not community_names.sample_names:
        return Table(name="communities", title="Sizes", caption=caption, preview=table)
    names = [community_names.sample_names.get(community) for community in communities]
    preview = table.assign(
        name=[name and _format_name(name) for name in names],
        members=[name and f"{name.count:,} of {name.size:,} ({name.share:.0%})" for name in names],
        others=[name and f"{name.share_elsewhere:.0%}" for name in names],
        q=[name and name.q for name in names],
    ).rename(columns={"members": "members with it", "others": "others with it"})
    download = table.assign(
        column=[name and name.column for name in names],
        label=[name and " or ".join(name.labels) for name in names],
        share=[name and name.share for name in names],
        share_elsewhere=[name and name.share_elsewhere for name in names],
        q=preview["q"],
    )
    return Table(
        name="communities",
        title="Sizes and names",
        caption=f"{caption} A name is one or two labels that most members have, and that are "
        "commoner among them than chance allows, with the column in brackets; 'partly' marks one "
        f"that holds for under {MIN_FULL_NAME_SHARE:.0%} of them. Columns that set more "
        "communities apart are preferred, so a name need not be the first of the Best labels.",
        preview=preview,
        download=download,
    )


def create_mixing_figure(model: FittedFactors, names: CommunityNames) -> Figure:
    factor_count = min(model.n_components, MAX_HEATMAP_FACTORS)
    rows = [names.format_title(factor, by_features=True) for factor in model.factor_names]
    columns = [*map(names.format_title, model.factor_names)]
    matrix = model.factors.b[:factor_count, :factor_count]
    cells = charts.melt_matrix(matrix, rows[:factor_count], columns[:factor_count])
    color = charts.encode_diverging("B", float(abs(matrix).max()))
    tooltips = charts.create_tooltips(y="Features' factor", x="Samples' factor", value_Q="B")
    step = int(np.clip(440 / factor_count, 13, 60))
    chart = charts.create_heatmap(
        "mixing", "Factor of the samples (Y)", "Factor of the features (Z)", color, tooltips, step
    )
    return Figure(
        name="mixing-matrix",
        title="Mixing matrix",
        caption=_describe_cells(model),
        choices=[Choice(chart=chart)],
        data={"mixing": cells},
        download=pd.DataFrame(model.factors.b, pd.Index(rows, name="factor"), columns),
        remark=f"The first {factor_count} factors are drawn."
        if factor_count < model.n_components
        else "",
    )


def _parse_label_columns(
    model: FittedFactors, design: StudyDesign | None, columns: Sequence[str] | None
) -> list[LabelColumn]:
    if design is not None and (columns or list_label_columns(design)):
        return encode_sample_labels(model, design, columns)
    if columns:
        raise ValueError(COLUMNS_WITHOUT_METADATA)
    return []


def _parse_taxonomic_ranks(
    model: FittedFactors, feature_metadata: pd.DataFrame | None
) -> list[LabelColumn]:
    """Return the ranks from phylum to genus that more than a quarter of the lineages have."""
    taxonomy = model.annotations if feature_metadata is None else feature_metadata
    annotations = get_annotation_names(
        taxonomy, model.bare_feature_ids, model.feature_ids, must_match=feature_metadata is not None
    )
    lineages = annotations.dropna()
    examples = [
        parse_lineage(text) for text in lineages.iloc[:: len(lineages) // LINEAGE_SAMPLE_SIZE + 1]
    ]
    rank_names = [
        RANKS[rank]
        for rank in range(RANKS.index("phylum"), RANKS.index("genus") + 1)
        if 4 * sum(rank in example for example in examples) > len(examples)
    ]
    return encode_taxon_labels(model, annotations, rank_names)


def _check_missing_metadata(model: FittedFactors, design: StudyDesign) -> list[str]:
    is_missing = ~model.sample_ids.isin(design.sample_ids)
    if not is_missing.any():
        return []
    missing_fractions = (
        pd.Series(is_missing, model.sample_ids).groupby(model.sample_clusters).mean()
    )
    affected = [name for name in model.community_names if missing_fractions.get(name, 0) > 0.5]
    text = (
        f"The metadata lacks {is_missing.sum():,} of the "
        f"{format_count(len(is_missing), 'sample')}: "
        f"{format_truncated_list(model.sample_ids[is_missing])}. Names rest on the others alone."
    )
    return [f"{text} It lacks most members of {', '.join(affected)}." if affected else text]


def _describe_cells(model: FittedFactors) -> str:
    text = (
        "B is modelled: it is the middle matrix of the fit Z B Y'. A red cell raises the fitted "
        "values of the features that load positively on its row, in the samples that load "
        "positively on its column, and a blue cell lowers them. Separate communities give a red "
        "diagonal."
    )
    member_count = (model.feature_groups != UNASSIGNED).sum()
    negative_count = member_count - (model.positive_feature_groups != UNASSIGNED).sum()
    if not model.is_rotated_joint_model or not negative_count:
        return text
    return (
        f"{text} Of the modules' {format_count(member_count, 'feature')}, {negative_count:,} load "
        "negatively: a red cell lowers those, and they do not count towards a row's name."
    )


def _describe_sizes(model: FittedFactors) -> str:
    sizes = model.community_sizes
    nonzero_sizes = sizes[sizes > 0]
    if len(nonzero_sizes) < 2:
        return "The model does not divide the samples into communities."
    size_range = format_range(nonzero_sizes, ",")
    text = f"The samples fall into {len(nonzero_sizes)} communities, of {size_range} samples each"
    if unassigned_count := int((model.sample_groups == UNASSIGNED).sum()):
        text += f"; {unassigned_count:,} {'is' if unassigned_count == 1 else 'are'} in none"
    empty = np.array(model.community_names)[sizes == 0]
    return f"{text}." + (f" No sample belongs to {', '.join(empty)}." if len(empty) else "")


def _describe_names(model: FittedFactors, names: CommunityNames) -> str:
    if not names.columns:
        return ""
    if not names.sample_names:
        return (
            "No label both holds for most of a community's samples and sets it apart from the "
            "others, so none is named."
        )
    largest = sorted(names.sample_names.items(), key=lambda item: -item[1].size)
    descriptions = [
        f"{community} is {_format_name(name)}, {name.share:.0%} of its samples against "
        f"{name.share_elsewhere:.0%} of the others"
        for community, name in largest[:MAX_NAMES_IN_FINDINGS]
    ]
    prefix = (
        f" The {len(descriptions)} largest of them:" if len(descriptions) < len(largest) else ""
    )
    return (
        f"Named by labels that most of their samples have: {len(largest)} of "
        f"{len(model.community_names)}.{prefix} {'; '.join(descriptions)}."
    )


def _describe_rank(model: FittedFactors) -> str:
    """Describe the rank test; '' if it disagrees with the rank, which `model.notes` reports."""
    if model.is_rotated_joint_model:
        return ""
    if model.spectrum is None:
        return (
            "The rank was not tested. To learn whether it is too low or too high, fit again with "
            "diagnose."
        )
    if model.suggested_rank != model.n_components:
        return ""
    bound = "at least " if model.n_components == len(model.spectrum) else ""
    return (
        f"Against permuted tables, the table supports {bound}"
        f"{format_count(model.n_components, 'factor')}."
    )


def _format_name(name: CommunityName, max_length: int = 60) -> str:
    labels = " or ".join(
        truncate_text(label, max_length // len(name.labels)) for label in name.labels
    )
    return (
        f"{'partly ' if name.is_partial else ''}{labels} "
        f"({truncate_text(name.column, max_length // 2)})"
    )
