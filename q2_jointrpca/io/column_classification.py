"""Classify the numeric rows and columns of a parsed table as data or annotations.

Only an unambiguous name makes an annotation. The heuristics never decide: they raise an error
that asks for a setting. Each function inspects columns, so rows are classified by transposing.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from itertools import groupby, takewhile

import numpy as np
import pandas as pd

from .._utils.formatting import format_count, format_truncated_list
from ..solvers.observed import replace_data
from ..tables.prepare import add_annotations
from ..tables.table import DroppedIds, OmicTable, create_omic_table
from .levels import TOTAL, UNASSIGNED, is_profile
from .manifest import SAMPLES_AS_ROWS, FileSettings, format_remedy, join_names
from .parsed_table import ParsedTable
from .patterns import (
    ABBREVIATION,
    ANNOTATION,
    CLASS_LABEL,
    CONTROL,
    MEASURE,
    SAMPLE_METADATA,
    STATISTIC,
    extract_id,
    find_indices,
    find_words,
    match_cell,
    match_heading,
)

# Annotations precede or follow the data, so only this many IDs at each end are inspected.
EDGE_ID_COUNT = 60
MAX_INSPECTED_ROWS = 2000
# Fewer names form no pattern, and fewer values agree by chance.
MIN_SIMILAR_NAMES = 3
MIN_VALUE_COUNT = 6
# A column is an outlier if its median differs from every other sample's by this factor.
OUTLIER_FACTOR = 100
# Of several measures, an error message suggests one of these.
PREFERRED_MEASURES = {"intensity", "area", "abundance", "quantity", "reads"}


def build_table(parsed: ParsedTable, orientation: str, settings: FileSettings) -> OmicTable:
    """Convert `parsed` to a table. Raise ValueError if a row or column may not be data."""
    _validate_column_settings(parsed, settings)
    if orientation != SAMPLES_AS_ROWS:
        parsed = parsed.transpose()
    parsed = _classify_columns(parsed, settings, are_samples=False).transpose()
    if settings.sample_pattern and not parsed.columns.is_selected:
        parsed = _select_samples(parsed, settings.sample_pattern)
    parsed = _classify_columns(parsed, settings, are_samples=True)

    features = parsed.rows
    samples = parsed.columns
    annotations = features.annotations
    dropped = (
        DroppedIds(axis=samples.kind, reason="describes the features", ids=annotations.columns),
        DroppedIds(
            axis=features.kind, reason="describes the samples", ids=samples.annotations.columns
        ),
    )
    table = create_omic_table(parsed.values, features.ids, samples.ids, parsed.location)
    table = replace(table, dropped=(*parsed.dropped, *(d for d in dropped if len(d.ids))))
    if len(annotations.columns):
        table = add_annotations(table, annotations)
    if settings.level == "all":
        return table
    for column in find_indices(parsed.layout.flag_columns, annotations.columns):
        flagged = annotations.index[annotations.iloc[:, column].isin(("+", "True", "TRUE"))]
        reason = f"marked as {annotations.columns[column]}"
        table = table.filter_ids("feature", ~table.feature_ids.isin(flagged), reason)
    unassigned = table.feature_ids[find_indices(parsed.layout.unassigned_ids, table.feature_ids)]
    return table.filter_ids(
        "feature", ~table.feature_ids.isin(unassigned), "assigned to no feature"
    )


def _validate_column_settings(parsed: ParsedTable, settings: FileSettings) -> None:
    indexes = [entry.ids for entry in parsed.dropped]
    for labels in (parsed.rows, parsed.columns):
        indexes += [labels.ids, labels.annotations.columns]
    for setting in ("annotation_columns", "data_columns"):
        for name in getattr(settings, setting) or ():
            if not any(name in index for index in indexes):
                raise ValueError(f"{parsed.location}: {setting} names {name!r}, which it lacks.")


def _select_samples(parsed: ParsedTable, pattern: str) -> ParsedTable:
    matches = {name: match_cell(pattern, name) for name in parsed.columns.ids}
    if not any(matches.values()):
        raise ValueError(
            f"{parsed.location}: sample_pattern {pattern!r} matches none of "
            f"{format_truncated_list(matches, 6)}. It must match a whole name."
        )
    parsed = parsed.move_to_annotations([name for name, match in matches.items() if not match])
    ids = pd.Index([extract_id(match) for match in matches.values() if match], dtype=object)
    annotations = parsed.columns.annotations.set_axis(ids)
    columns = replace(parsed.columns, ids=ids, annotations=annotations, is_selected=True)
    return replace(parsed, columns=columns)


def _classify_columns(
    parsed: ParsedTable, settings: FileSettings, *, are_samples: bool
) -> ParsedTable:
    """Move the annotations out of the columns, which are the samples or else the features."""
    ids = parsed.columns.ids
    parsed = parsed.move_to_annotations([n for n in settings.annotation_columns or () if n in ids])
    if parsed.columns.is_selected or settings.annotation_columns == ():
        return parsed
    parsed = parsed.move_to_annotations(_find_annotations(parsed, settings, are_samples))
    if parsed.columns.ids.empty:
        raise ValueError(
            f"{parsed.location} has numbers only in the annotations {format_truncated_list(ids)}."
        )
    candidates = parsed
    if settings.level != "all" and (totals := [*filter(TOTAL.fullmatch, _get_edge_ids(parsed))]):
        candidates = parsed.filter_columns(~parsed.columns.ids.isin(totals))
    if not candidates.columns.ids.empty:
        if are_samples:
            _reject_mixed_measures(candidates, settings)
        _reject_ambiguous_columns(candidates, settings, are_samples)
    return parsed


def _get_edge_ids(parsed: ParsedTable) -> list[str]:
    ids = parsed.columns.ids
    return list(dict.fromkeys([*ids[:EDGE_ID_COUNT], *ids[-EDGE_ID_COUNT:]]))


def _find_annotations(parsed: ParsedTable, settings: FileSettings, are_samples: bool) -> list[str]:
    """Return the columns before or after the data that are empty or have unambiguous names."""
    ids = parsed.columns.ids
    separated_ids = parsed.columns.separated_ids
    edge_annotations = [name for name in _get_edge_ids(parsed) if match_heading(ANNOTATION, name)]
    has_annotations = bool(edge_annotations) or any(
        match_heading(ANNOTATION, name) for name in parsed.rows.annotations
    )

    def is_annotation(name: str) -> bool:
        if not settings.may_annotate(name):
            return False
        if match_heading(ANNOTATION, name) or (name == ids[0] and match_heading(CLASS_LABEL, name)):
            return True
        if not are_samples:
            return False
        values = parsed.values[:, [ids.get_loc(name)]].data
        if match_heading(ABBREVIATION, name):
            # The only column with fractions in a table of counts is not a sample.
            fraction_count = np.count_nonzero(values % 1)
            has_all_fractions = fraction_count == np.count_nonzero(parsed.values.data % 1)
            return bool(fraction_count and (has_all_fractions or has_annotations))
        return np.isnan(values).sum() == len(parsed.rows.ids)

    return [
        *takewhile(is_annotation, ids),
        *takewhile(is_annotation, ids[::-1]),
        *filter(is_annotation, separated_ids),
        # No sample is named 'retention time', at any index.
        *filter(settings.may_annotate, edge_annotations if are_samples else ()),
    ]


def _reject_mixed_measures(parsed: ParsedTable, settings: FileSettings) -> None:
    """Raise if each sample seems to have several columns, such as an area and a height."""
    names = list(parsed.columns.ids[:MAX_INSPECTED_ROWS])
    measures = [find_words(MEASURE, name) for name in names]
    repeated = [measure for measure, count in Counter(measures).items() if count > 1]
    examples = [names[measures.index(measure)] for measure in repeated]
    if len(examples) < 2 or all(map(settings.is_data, examples)):
        return
    measure = min(repeated, key=lambda words: (not words & PREFERRED_MEASURES, len(words)))
    pattern = _suggest_pattern(n for n in parsed.columns.ids if find_words(MEASURE, n) == measure)
    kind = parsed.columns.kind
    raise ValueError(
        f"{parsed.location}: {kind}s such as {format_truncated_list(examples, 4)} seem to hold "
        "different measures of the samples. A regular expression selects one measure, and its "
        f"group is the sample's ID; '.*' selects every {kind}. For example, "
        + format_remedy("sample_pattern", pattern, parsed.location)
    )


def _suggest_pattern(names: Iterable[str]) -> str:
    """Return a regular expression of the common prefix and suffix of `names`, around a group."""

    def find_common_prefix(sequences: list[list[str]]) -> list[str]:
        common = takewhile(lambda tokens: len(set(tokens)) == 1, zip(*sequences, strict=False))
        return [tokens[0] for tokens in common]

    tokenized = [re.findall(r"[^\W_]+|.", name) for name in names]
    prefix = find_common_prefix(tokenized)
    suffix = find_common_prefix([tokens[::-1] for tokens in tokenized])[::-1]
    return "(.+)".join(re.escape("".join(affix)).replace("\\ ", " ") for affix in (prefix, suffix))


def _reject_ambiguous_columns(
    parsed: ParsedTable, settings: FileSettings, are_samples: bool
) -> None:
    reasons = dict.fromkeys(parsed.columns.separated_ids, "separated from the others by text")
    for names, reason in _check_samples(parsed) if are_samples else _check_features(parsed):
        for name in names:
            reasons.setdefault(name, reason)
    if names := [name for name in reasons if not settings.is_data(name)]:
        unit = "sample" if are_samples else "feature"
        value = join_names([*(settings.annotation_columns or ()), *names])
        raise ValueError(
            f"{parsed.location}: {format_count(len(names), parsed.columns.kind)} may not be "
            f"{unit} data: {format_truncated_list(names, 12)}. {names[0]!r} is "
            f"{reasons[names[0]]}. List each {unit} in data_columns. To exclude the others, "
            + format_remedy("annotation_columns", value, parsed.location)
        )


def _check_samples(parsed: ParsedTable) -> Iterator[tuple[list[str], str]]:
    """Yield the columns that may not be samples, with the reason, for each heuristic."""
    names = _get_edge_ids(parsed)
    words = {name: find_words(STATISTIC, name) for name in names}
    common_words = frozenset.intersection(*words.values())
    statistics = [
        name
        for name in names
        if match_heading(ABBREVIATION, name)
        or (words[name] - common_words and not _is_numbered(name))
    ]
    yield statistics, "named like a statistic or an annotation"
    yield _find_name_outliers(names, [*map(_is_numbered, names)]), "not named like the others"
    yield _find_value_outliers(parsed), "unlike the others in value"
    yield _find_totals(parsed), "the sum or the mean of the others"


def _check_features(parsed: ParsedTable) -> Iterator[tuple[list[str], str]]:
    """Yield the columns that may not be features, with the reason, for each heuristic."""
    names = [
        n for n in _get_edge_ids(parsed) if not (TOTAL.fullmatch(n) or UNASSIGNED.fullmatch(n))
    ]
    are_file_columns = parsed.columns.kind == "column"
    has_profile_ids = is_profile(parsed.columns.ids)
    # Far down a list of genes, a name like a metadata variable's is a gene's.
    candidates = names if are_file_columns else names[:MIN_SIMILAR_NAMES] + names[-1:]
    yield [n for n in candidates if match_heading(SAMPLE_METADATA, n)], "named like sample metadata"
    if are_file_columns and names:
        if has_profile_ids:
            is_typical = [bool(re.search(r"__|[;|]", name)) for name in names]
        elif re.fullmatch("[ACGT]{30,}", names[len(names) // 2]):
            is_typical = [bool(re.fullmatch("[ACGTN]+", name)) for name in names]
        else:
            stems = [_mask_digits(name) for name in names]
            common_stem, count = Counter(stems).most_common(1)[0]
            is_typical = [stem == common_stem and 2 * count > len(names) for stem in stems]
        outliers = _find_name_outliers(names, is_typical)
        yield [n for n in outliers if not re.match("(?i)other", n)], "not named like the others"
    elif len(names) > MIN_VALUE_COUNT and all(map(str.isdecimal, names[1:-1])):
        yield [name for name in names if not name.isdecimal()], "not numbered like the others"
    if not has_profile_ids and not any("|" in name for name in names):
        yield _find_totals(parsed), "the sum or the mean of the others"


def _mask_digits(name: str) -> str:
    return re.sub(r"\d+", "#", name)


def _is_numbered(name: str) -> bool:
    """Return whether `name` has a digit other than those of log2, log10, MS1 or MS2."""
    return re.search(r"\d", re.sub(r"(?i)log ?(2|10)|\bms ?[12]\b", "", name)) is not None


def _find_name_outliers(names: list[str], is_typical: list[bool]) -> list[str]:
    """Return the `names` before and after the typical ones, if those form one long run."""
    flags = {
        name: flag
        for name, flag in zip(names, is_typical, strict=True)
        if flag or not match_heading(CONTROL, name)
    }
    run_lengths = [len(list(run)) for flag, run in groupby(flags.values()) if flag]
    if len(run_lengths) != 1 or run_lengths[0] < max(MIN_SIMILAR_NAMES, len(flags) / 4):
        return []
    return [name for name, flag in flags.items() if not flag]


def _find_value_outliers(parsed: ParsedTable) -> list[str]:
    """Return the outer columns that differ in type or in scale from all of the middle third."""
    names = _get_edge_ids(parsed)
    if len(names) <= MIN_SIMILAR_NAMES:
        return []
    matrix = parsed.values[:MAX_INSPECTED_ROWS][:, parsed.columns.ids.get_indexer(names)].toarray()
    nonzero = {n: v[np.isfinite(v) & (v != 0)] for n, v in zip(names, matrix.T, strict=True)}
    third = len(names) // 3
    middle = [nonzero[name] for name in names[third:-third] if len(nonzero[name])]
    stem_counts = Counter(map(_mask_digits, names))
    type_tests: list[Callable[[np.ndarray], bool | np.bool_]] = [
        lambda values: (values % 1 == 0).all(),
        lambda values: (np.diff(values) == 1).all(),
        lambda values: (values == values[0]).all() and len(values) > 1 and values[0] > 1,
    ]

    def is_outlier(name: str) -> bool:
        values = nonzero[name]
        is_sample_name = stem_counts[_mask_digits(name)] > 1 or match_heading(CONTROL, name)
        if is_sample_name or not middle or len(values) < MIN_VALUE_COUNT:
            return False
        if any(all(test(other) != test(values) for other in middle) for test in type_tests):
            return True
        if _is_numbered(name):  # a sample may have a far lower depth than the rest
            return False
        medians = [np.median(abs(other)) for other in middle]
        median = np.median(abs(values))
        return not min(medians) / OUTLIER_FACTOR < median < max(medians) * OUTLIER_FACTOR

    return [*takewhile(is_outlier, names[:third]), *takewhile(is_outlier, names[::-1][:third])]


def _find_totals(parsed: ParsedTable) -> list[str]:
    """Return the first or the last column if it is the sum or the mean of the others."""
    other_count = parsed.values.shape[1] - 1
    if other_count < MIN_SIMILAR_NAMES:
        return []
    values = parsed.values[:MAX_INSPECTED_ROWS]
    values = replace_data(values, np.nan_to_num(values.data))
    row_sums = values @ np.ones(other_count + 1)
    totals = []
    for index in (0, other_count):
        column = values @ (np.arange(other_count + 1) == index).astype(float)
        other_sums = row_sums - column
        is_sum = np.allclose(column, other_sums, rtol=1e-3, atol=0)
        is_mean = np.allclose(column * other_count, other_sums, rtol=1e-4, atol=0)
        if len(np.unique(column)) >= MIN_SIMILAR_NAMES and (
            is_sum or (is_mean and (column % 1).any())
        ):
            totals.append(parsed.columns.ids[index])
    return totals
