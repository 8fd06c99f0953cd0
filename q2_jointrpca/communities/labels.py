"""Scoring and testing the labels that characterise each community, after R's bff."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy import sparse

from .._utils.formatting import format_truncated_list
from .._utils.model_warnings import emit_warnings
from .._utils.validation import normalize_names
from ..design.metadata import validate_column_exists
from ..design.study_design import DesignOptions, StudyDesign, parse_design, select_samples
from ..solvers.observed import replace_data
from ..stats.multiple_testing import SIGNIFICANCE_LEVEL, add_q_values, compute_enrichment_tests
from ..tables.table import OmicTable
from ..tables.taxonomy import name_taxa
from .fitted import FittedFactors

COLUMNS_WITHOUT_METADATA = "columns names columns of the sample metadata: give sample_metadata too."
RESULT_COLUMNS = ["factor", "source", "rank", "label", "score", "q"]


@dataclass(frozen=True, eq=False, kw_only=True)
class LabelColumn:
    """A metadata column or taxonomic rank, over the samples or features (units) that it lists."""

    name: str
    labels: pd.Index
    has_label: sparse.csr_array  # labels x units
    is_member: sparse.csr_array  # communities x units
    loadings: np.ndarray  # units x communities
    subjects: np.ndarray | None = None

    @classmethod
    def from_values(
        cls,
        name: str,
        values: pd.Series,
        groups: np.ndarray,
        loadings: np.ndarray,
        subjects: np.ndarray | None = None,
    ) -> "LabelColumn":
        """Encode each unit's label in `values` and its community index in `groups`."""
        codes, labels = pd.factorize(values, sort=True)
        return cls(
            name=name,
            labels=labels,
            has_label=build_indicator_matrix(codes, len(labels)),
            is_member=build_indicator_matrix(groups, loadings.shape[1]),
            loadings=loadings,
            subjects=subjects,
        )

    def test_labels(self, column_count: int) -> pd.DataFrame:
        """Return label, group, count, p and q. `column_count` columns share the error rate."""
        test_count = len(self.labels) * self.is_member.shape[0] * column_count
        return add_q_values(self.test_indicators(self.has_label), test_count)

    def test_indicators(self, has_label: sparse.csr_array) -> pd.DataFrame:
        """Test each row of `has_label` for enrichment in each community."""
        # Missingness often correlates with the communities, and is no evidence about a label.
        labelled = np.flatnonzero(self.has_label.sum(axis=0))
        subjects = None if self.subjects is None else self.subjects[labelled]
        return compute_enrichment_tests(
            has_label[:, labelled], self.is_member[:, labelled], subjects
        )


def parse_factor_design(
    model: FittedFactors, metadata: pd.DataFrame, find_subjects: bool = True
) -> StudyDesign:
    """Parse `metadata` for the samples of `model` that it lists."""
    subject_column = None
    if model.rotation is not None and find_subjects:
        subject_column = model.rotation.subject_column
        find_subjects = model.rotation.find_subjects
    options = DesignOptions(
        subject_column=subject_column if subject_column in metadata else None,
        find_subjects=find_subjects,
    )
    sample_ids, excluded = select_samples(metadata, model.sample_ids, None)
    factors = model.sample_factors
    design = parse_design(metadata, sample_ids, options, lambda ids: factors.loc[ids].to_numpy())
    design = replace(design, excluded=excluded).detect_subjects()
    if subject_column is not None and design.subject_column is None:
        message = (
            f"The metadata has no column {subject_column!r} of the joint model's subjects, "
            "so labels are tested as if the samples were independent. Add that column."
        )
        emit_warnings([message])
    return design


def list_label_columns(design: StudyDesign) -> list[str]:
    """Return the categorical columns in which some value repeats."""
    return [
        name
        for name, column in design.columns.items()
        if column.type == "categorical" and 1 < column.labels.nunique() < column.labels.count()
    ]


def select_labels(design: StudyDesign, columns: Sequence[str] | None) -> dict[str, pd.Series]:
    """Return the labels of `columns`, which default to `list_label_columns`."""
    names = normalize_names(columns) or list_label_columns(design)
    if not names:
        raise ValueError(
            "sample_metadata has no categorical column: it has "
            f"{format_truncated_list(design.columns, 12)}. List a column in columns to use its "
            "values as labels."
        )
    for name in names:
        validate_column_exists(design.columns, name, "columns")
    return {name: design.columns[name].labels for name in names}


def encode_sample_labels(
    model: FittedFactors, design: StudyDesign, columns: Sequence[str] | None
) -> list[LabelColumn]:
    """Encode the metadata `columns` over the samples of `design`."""
    rows = model.sample_ids.get_indexer(design.sample_ids)
    groups = model.sample_groups[rows]
    loadings = model.extend_to_communities(model.factors.y)[rows]
    label_columns = []
    for name, labels in select_labels(design, columns).items():
        # A community specific to one subject is a result, so that column is tested by sample.
        unit_column = None if name == design.subject_column else design.choose_unit_column(name)
        units = design.get_unit_codes(unit_column)
        label_columns.append(LabelColumn.from_values(name, labels, groups, loadings, units))
    return label_columns


def encode_taxon_labels(
    model: FittedFactors, lineages: pd.Series, ranks: Sequence[str]
) -> list[LabelColumn]:
    """Encode the taxa at `ranks`. `lineages` has a lineage or NaN for each feature of `model`."""
    groups = model.positive_feature_groups
    loadings = model.extend_to_communities(model.factors.z)
    codes, unique_lineages = pd.factorize(lineages)
    label_columns = []
    for rank in ranks:
        names = name_taxa(unique_lineages, rank)
        taxa = np.array([*map(names.get, unique_lineages), None])
        if pd.isna(taxa).all():
            raise ValueError(
                f"The taxonomy names no {rank}: its lineages include "
                f"{format_truncated_list(unique_lineages, 2)}. Choose a higher taxonomic_rank."
            )
        label_columns.append(
            LabelColumn.from_values(rank, pd.Series(taxa[codes]), groups, loadings)
        )
    return label_columns


def select_best_labels(
    model: FittedFactors, sources: Sequence[LabelColumn], n_best: int
) -> pd.DataFrame:
    """Return each community's `n_best` labels from each source that has a significant label."""
    rows = []
    for source in sources:
        tests = source.test_labels(len(sources))
        if (tests["q"] < SIGNIFICANCE_LEVEL).any():
            scores = _score_labels(source.loadings, source.has_label)
            rows += _list_top_labels(model, source.name, source.labels, scores, tests, n_best)
    return pd.DataFrame(rows, columns=RESULT_COLUMNS)


def rank_table_features(model: FittedFactors, table: OmicTable, n_best: int) -> pd.DataFrame:
    """Return each community's `n_best` features of `table`, scored as labels of the samples."""
    table.reject_entries(table.values.data < 0, "negative value", "Labels must be non-negative.")
    shared = table.filter_ids("sample", table.sample_ids.isin(model.sample_ids))
    if shared.sample_ids.empty:
        raise ValueError(
            f"Table {table.name!r} has none of the model's samples: it has "
            f"{format_truncated_list(table.sample_ids)}, and the model has "
            f"{format_truncated_list(model.sample_ids)}."
        )
    indices = model.sample_ids.get_indexer(shared.sample_ids)
    abundances = shared.magnitudes
    scores = _score_labels(model.extend_to_communities(model.factors.y)[indices], abundances)
    means = abundances.mean(axis=1).repeat(np.diff(abundances.indptr))
    is_above_mean = replace_data(abundances, (abundances.data > means).astype(float))
    is_member = build_indicator_matrix(model.sample_groups[indices], scores.shape[1])
    tests = add_q_values(compute_enrichment_tests(is_above_mean, is_member), scores.size)
    rows = _list_top_labels(model, "feature", shared.feature_ids, scores, tests, n_best)
    return pd.DataFrame(rows, columns=RESULT_COLUMNS)


def build_indicator_matrix(codes: np.ndarray, code_count: int) -> sparse.csr_array:
    """Return a sparse matrix of codes x units, with a zero column for each negative code."""
    units = np.flatnonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(units)), (codes[units], units)), (code_count, len(codes)))


def _score_labels(loadings: np.ndarray, labels: sparse.sparray) -> np.ndarray:
    """Return labels x factors, from `loadings` (units x factors) and `labels` (labels x units).

    A score is the square root of the label's mean, weighted by the positive loadings, minus the
    square root of its mean over the other units. If all loadings are positive, that is all units.
    """
    weights = np.maximum(loadings, 0)
    is_outside = (weights == 0) | weights.all(axis=0)
    inside = labels @ (weights / (weights.sum(axis=0) + 1e-300))
    outside = labels @ (is_outside / (is_outside.sum(axis=0) + 1e-300))
    return np.sqrt(inside) - np.sqrt(outside)


def _list_top_labels(
    model: FittedFactors,
    source: str,
    labels: pd.Index,
    scores: np.ndarray,
    tests: pd.DataFrame,
    n_best: int,
) -> list[tuple]:
    """Return rows of RESULT_COLUMNS for each community's `n_best` positive `scores`."""
    q = np.ones(scores.shape)
    q[tests["label"], tests["group"]] = tests["q"]
    rows = []
    for group, community in enumerate(model.community_names):
        group_scores = pd.Series(scores[:, group])
        top_scores = group_scores[group_scores > 1e-12].nlargest(n_best)
        for rank, (index, score) in enumerate(top_scores.items(), 1):
            rows.append((community, source, rank, labels[index], score, q[index, group]))
    return rows
