"""Naming features from their annotations, and taxa from lineages in any notation."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Protocol

import pandas as pd

from .._utils.formatting import format_truncated_list
from ..design.metadata import align_metadata, index_by_id

PREFERRED_COLUMNS = (
    *("taxon", "taxonomy", "annotation", "name", "metabolite name", "compound name"),
    *("biochemical", "metabolite", "description", "compound"),
)
# Matches words, but not booleans or accessions.
_NAME = re.compile(r"(?is)(?!(true|false|yes|no)$|[a-z]+[:_]?\d{4,}$).*[^\W\d_]{3}")
RANKS = ("domain", "phylum", "class", "order", "family", "genus", "species", "strain")
GENUS = RANKS.index("genus")
SPECIES = RANKS.index("species")
# The rank of a clade between those of RANKS: a kingdom under a domain, or Kraken's 'x__'.
NO_RANK = -1
_RANK_LETTERS = {"sk": 0, "d": 0, "k": 0, "p": 1, "c": 2, "o": 3, "f": 4, "g": 5, "s": 6, "t": 7}
_PREFIXED_NAME = re.compile(r"(sk|[dkpcofgst])__(.*)", re.DOTALL)
# Substitutions, applied in order, that give the notation of QIIME 2 and MetaPhlAn.
_SUBSTITUTIONS = (
    (r"\(\d+(\.\d+)?\)|[\"']", ""),  # confidences and quotes
    (r"^\[(.*[;|].*)\]$", r"\1"),  # brackets around a whole lineage
    (r"(^|,)([dkpcofgs]):", r";\2__"),  # SINTAX
    (r"[.,_ ](?=[kpcofgst]__)", ";"),  # R's make.names, and other separators
    (r"\bD_\d+__", ""),  # SILVA up to release 132
    (r"^(;|(?i:root|cellular organisms)\s*[;|])\s*", ""),
)
_HAS_RANKS = re.compile(r"[;|]|^(sk|[dkpcofgst])__")
_PLACEHOLDER = re.compile(
    r"(?i)\b(unclassified|uncultured|unassigned|unidentified|unknown|noname|metagenome"
    r"|incertae sedis|ambiguous taxa)\b|^(na|nan|none|other)$| (sp|spp|bacterium)$"
)
_BINOMIAL = re.compile(r"((?:Candidatus )?\[?[A-Z][a-z]{2,}\]?(?: [A-Z])?)( [a-z].*)?")
_ABOVE_GENUS = re.compile(r"(aceae|ales|^Bacteria|^Archaea)\]?$|^\w+ bacterium\b")

# The index in RANKS and the name of each ancestor, the nearest first.
Ancestors = tuple[tuple[int, str], ...]


class Annotated(Protocol):
    @property
    def feature_ids(self) -> pd.Index: ...

    @property
    def annotations(self) -> pd.DataFrame | None: ...


def resolve_feature_names(
    omics: Sequence[Annotated],
    labels: pd.Index,
    feature_metadata: pd.DataFrame | None,
    name_column: str | None,
) -> pd.Series:
    """Return a name or NaN for each of `labels`, from `feature_metadata` or else from `omics`."""
    if name_column is not None:
        sources = (feature_metadata, *(omic.annotations for omic in omics))
        columns = [column for source in sources if source is not None for column in source]
        if name_column not in columns:
            raise ValueError(
                f"name_column is {name_column!r}, but the features' annotations have "
                f"{format_truncated_list(columns, 12) if columns else 'no column'}."
            )
    names_by_id = pd.concat(
        get_annotation_names(omic.annotations, omic.feature_ids, column=name_column)
        for omic in omics
    )
    names = names_by_id.set_axis(labels)
    if feature_metadata is not None:
        metadata_names = get_annotation_names(
            feature_metadata, names_by_id.index, labels, must_match=True, column=name_column
        ).set_axis(labels)
        if name_column is None or name_column in feature_metadata:
            names = metadata_names.where(metadata_names.notna(), names)
        else:
            names = names.where(names.notna(), metadata_names)
    return names.rename("annotation")


def get_annotation_names(
    annotations: pd.DataFrame | None,
    ids: pd.Index,
    labels: pd.Index | None = None,
    *,
    must_match: bool = False,
    column: str | None = None,
) -> pd.Series:
    """Return a name or NaN for each of `ids`; from `column`, if `annotations` has it."""
    if annotations is None or annotations.columns.empty:
        return pd.Series(index=ids, dtype=object)
    annotations = index_by_id(annotations, ids)
    names = annotations[column] if column in annotations else _select_name_column(annotations)
    rows = align_annotations(names.to_frame(), ids, labels, must_match=must_match)
    return rows.iloc[:, 0].map(str, na_action="ignore").astype(object)


def align_annotations(
    annotations: pd.DataFrame,
    ids: pd.Index,
    labels: pd.Index | None = None,
    *,
    must_match: bool = False,
) -> pd.DataFrame:
    """Reindex `annotations` by each feature's entry in `labels`, or else in `ids`.

    With `must_match`, raise ValueError if no feature has a row.
    """
    annotations = index_by_id(annotations, ids)
    keys = ids if labels is None else labels.where(labels.isin(annotations.index), ids)
    return align_metadata(annotations, keys, "feature") if must_match else annotations.reindex(keys)


def parse_lineage(text: str) -> dict[int, str]:
    """Return the names in `text` by index in RANKS. Without prefixes, the first is the domain."""
    return {rank: name for rank, name in _parse_clades(text) if rank != NO_RANK}


def get_terminal_rank(text: str) -> int:
    """Return the index in RANKS of the last named clade of the lineage `text`, or NO_RANK."""
    clades = _parse_clades(text)
    return clades[-1][0] if clades else NO_RANK


def format_lineage(text: str) -> str:
    """Return the deepest name of the lineage `text`, with its rank if that is above genus.

    Strains are ignored, and text that is not a lineage is returned unchanged.
    """
    names = parse_lineage(text) if _PREFIXED_NAME.match(text) else {}
    rank = max((rank for rank in names if rank <= SPECIES), default=None)
    if rank is None:
        return text
    name = names[rank]
    if rank == SPECIES and name[0].islower() and GENUS in names:
        name = f"{names[GENUS]} {name}"
    name = name.replace("_", " ")
    return name if rank >= GENUS else f"{name} ({RANKS[rank]})"


def name_taxa(texts: Iterable[str], rank: str) -> dict[str, str]:
    """Map each lineage in `texts` that has a taxon at `rank` to a name that identifies the taxon.

    Taxa of one name under different parents get the parent's too: 'Clostridium (Lachnospiraceae)'.
    """
    rank_index = RANKS.index(rank)
    by_name: dict[str, dict[str, Ancestors]] = defaultdict(dict)
    for text in texts:
        names = _parse_names(text)
        if rank_index in names:
            if rank_index == SPECIES and GENUS in names:
                names[GENUS] = _remove_brackets(names[GENUS])
            higher_ranks = (item for item in names.items() if item[0] < rank_index)
            by_name[names[rank_index]][text] = tuple(sorted(higher_ranks, reverse=True))
    labels = {}
    for name, ancestors_by_text in by_name.items():
        parents = _resolve_parents(set(ancestors_by_text.values()))
        is_homonym = len(set(parents.values())) > 1
        for text, ancestors in ancestors_by_text.items():
            parent = parents[ancestors]
            labels[text] = f"{name} ({parent})" if is_homonym and parent else name
    return labels


def _select_name_column(annotations: pd.DataFrame) -> pd.Series:
    """Return the first of PREFERRED_COLUMNS, or else the column with the most distinct names."""
    columns = {
        re.sub(r"[\W_]+", " ", str(column)).casefold(): column
        for column in annotations.columns[::-1]
    }
    for name in PREFERRED_COLUMNS:
        if name in columns:
            return annotations[columns[name]]

    def count_names(column: str) -> int:
        return sum(bool(_NAME.match(str(cell))) for cell in annotations[column].dropna().unique())

    return annotations[max(annotations.columns, key=count_names)]


def _parse_clades(text: str) -> list[tuple[int, str]]:
    """Return the rank and name of each named clade in `text`."""
    clades = []
    has_domain = False
    for index, token in enumerate(re.split(r"\s*[;|]\s*", text.strip())):
        match = _PREFIXED_NAME.fullmatch(token)
        rank, name = (_RANK_LETTERS[match[1]], match[2]) if match else (index, token)
        if not name.strip("_ "):
            continue
        if token.startswith("x__") or (rank == 0 and has_domain):
            rank = NO_RANK
        has_domain = has_domain or (rank == 0 and match is not None)
        clades.append((rank, name))
    return clades


def _resolve_parents(lineages: set[Ancestors]) -> dict[Ancestors, str]:
    """Return the nearest named ancestor of each lineage.

    One that lacks the nearest ranks takes the parent of more complete lineages, if that is unique.
    """
    parents: dict[Ancestors, str] = {}
    for ancestors in sorted(lineages, reverse=True):
        nearest_rank, nearest_name = ancestors[0] if ancestors else (-1, "")
        candidates = {
            parent
            for other, parent in parents.items()
            if other[0][0] > nearest_rank and (not ancestors or ancestors[0] in other)
        }
        parents[ancestors] = candidates.pop() if len(candidates) == 1 else nearest_name
    return parents


def _parse_names(text: str) -> dict[int, str]:
    """Return the normalised names in `text` by index in RANKS, without placeholders."""
    for pattern, replacement in _SUBSTITUTIONS:
        text = re.sub(pattern, replacement, text.strip())
    names = (
        parse_lineage(text)
        if _HAS_RANKS.search(text)
        else _parse_binomial(_normalize_separators(text))
    )
    names = {rank: _normalize_separators(name) for rank, name in names.items()}
    if SPECIES in names:
        genus = names.setdefault(GENUS, _parse_binomial(names[SPECIES]).get(GENUS, ""))
        if names[SPECIES][:1].islower():
            names[SPECIES] = f"{genus} {names[SPECIES]}" if genus else ""
        # Brackets mark a genus that differs from the one without them, but a binomial is unique.
        names[SPECIES] = _remove_brackets(names[SPECIES])
    return {
        rank: name
        for rank, name in names.items()
        if name and not _PLACEHOLDER.search(_remove_brackets(name))
    }


def _remove_brackets(name: str) -> str:
    return name.replace("[", "").replace("]", "")


def _normalize_separators(name: str) -> str:
    return " ".join(re.sub(r"[_.]", " ", name).split())


def _parse_binomial(name: str) -> dict[int, str]:
    """Return the genus and species in `name`, where present, by index in RANKS."""
    match = _BINOMIAL.fullmatch(name)
    if match is None:
        return {}
    names = {SPECIES: name} if match[2] else {}
    is_genus = not (_ABOVE_GENUS.search(match[1]) or _ABOVE_GENUS.search(name))
    return names | {GENUS: match[1]} if is_genus else names
