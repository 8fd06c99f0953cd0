"""Tables and metadata as arrays under an `Encoding`, and the solver's matrices of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from scipy import sparse

from ..._utils.model_warnings import ModelWarning
from ..._utils.parallel import ParallelMap
from ...solvers.als.matrix import DataMatrix, compute_heights
from ...solvers.observed import (
    build_observed,
    build_observed_residuals,
    replace_data,
    sort_by_prevalence,
)
from ...tables.alignment import collect_sample_ids, reindex_features, reindex_samples
from ...tables.table import OmicTable
from ...tables.transforms import validate_transform_input
from ..settings import Settings
from .censoring import ZeroCells, build_zeros, estimate_detection_limits, learn_censoring
from .encoding import Encoding, OmicEncoding, build_detection_basis
from .within_subjects import impute_zeros, subtract_subject_means

# In a typical study, every sample has one of this many most prevalent features of an omic.
PREVALENT_FEATURE_COUNT = 32


@dataclass(frozen=True, eq=False, kw_only=True)
class EncodedTables:
    """The transformed values of all of the model's features, and the coded covariates."""

    encoding: Encoding
    sample_ids: pd.Index
    entries: tuple[sparse.csr_array, ...]  # per omic, features x samples: the observed entries
    zero_cells: tuple[ZeroCells | None, ...]  # per omic; None unless its zeros are censored
    depths: np.ndarray  # omics x samples: totals before the transform; 0 for a missing omic
    design_matrix: np.ndarray  # columns x samples
    subjects: np.ndarray | None  # a code per sample
    # Per omic, the non-zero cells; None unless `entries` includes imputed zeros.
    detected: tuple[sparse.csr_array, ...] | None = None
    # By covariate: each sample's level if no training sample has it, and otherwise NaN.
    new_levels: dict[str, pd.Series] = field(default_factory=dict)

    @classmethod
    def encode(
        cls,
        encoding: Encoding,
        tables: Mapping[str, OmicTable],
        metadata: pd.DataFrame,
        parallel_map: ParallelMap = map,
    ) -> "EncodedTables":
        """Encode `tables`, which may lack any omic or feature. `metadata` has parsed values."""
        settings = encoding.settings
        sample_ids = collect_sample_ids(list(tables.values()))
        encoded_omics = (
            _encode_table(omic, tables.get(omic.name), sample_ids, settings, parallel_map)
            for omic in encoding.omics
        )
        entries, zero_cells, depths = zip(*encoded_omics, strict=True)
        # Censoring is estimated once, from the first tables to be encoded: the training tables.
        omics = list(encoding.omics)
        for k, cells in enumerate(zero_cells):
            if cells and not omics[k].censoring:
                omics[k] = replace(omics[k], censoring=learn_censoring(entries[k], cells))
        metadata = metadata.reindex(sample_ids)
        design_columns = [np.ones((len(sample_ids), 1))]
        new_levels = {}
        for term in encoding.terms:
            is_depth = term.kind == "depth"
            values = depths[encoding.names.index(term.name)] if is_depth else metadata[term.name]
            design_columns.append(term.encode(pd.Series(values)))
            if (
                term.kind == "categorical"
                and (levels := term.find_new_levels(values)).notna().any()
            ):
                new_levels[term.name] = levels
        subject_column = settings.subject_column
        encoded = cls(
            encoding=replace(encoding, omics=tuple(omics)),
            sample_ids=sample_ids,
            entries=entries,
            zero_cells=zero_cells,
            depths=np.array(depths),
            design_matrix=np.hstack(design_columns).T,
            subjects=pd.factorize(metadata[subject_column])[0] if subject_column else None,
            new_levels=new_levels,
        )
        return encoded._center_subjects() if settings.ordinate == "within-subjects" else encoded

    @property
    def settings(self) -> Settings:
        return self.encoding.settings

    @property
    def cautions(self) -> tuple[ModelWarning, ...]:
        return tuple(
            ModelWarning(
                code="new-levels", values={"column": name, "levels": sorted({*new.dropna()})}
            )
            for name, new in self.new_levels.items()
        )

    @property
    def groups(self) -> np.ndarray | None:
        """A code per sample, equal for samples that share their scores; None if none do."""
        return self.subjects if self.settings.ordinate == "between-subjects" else None

    def take(self, samples: np.ndarray) -> "EncodedTables":
        """Return the samples at the indices `samples`, which may repeat."""
        return EncodedTables(
            encoding=self.encoding,
            sample_ids=self.sample_ids[samples],
            entries=tuple(entries[:, samples] for entries in self.entries),
            zero_cells=tuple(cells and cells.take(samples) for cells in self.zero_cells),
            detected=self.detected and tuple(cells[:, samples] for cells in self.detected),
            depths=self.depths[:, samples],
            design_matrix=self.design_matrix[:, samples],
            subjects=None if self.subjects is None else pd.factorize(self.subjects[samples])[0],
            new_levels={name: new.iloc[samples] for name, new in self.new_levels.items()},
        )

    def average_within_groups(self, values: np.ndarray) -> np.ndarray:
        """Replace each row of samples x columns by the mean of its group, if there are groups."""
        if self.groups is None:
            return values
        return pd.DataFrame(values).groupby(self.groups).transform("mean").to_numpy()

    def has_entries(self, rows: Sequence[np.ndarray]) -> np.ndarray:
        """Flag the samples with an entry in `rows`, which are in ascending order of prevalence."""
        has_entry = np.zeros(len(self.sample_ids), dtype=bool)
        for entries, omic_rows in zip(self.entries, rows, strict=True):
            for row in omic_rows[-PREVALENT_FEATURE_COUNT:]:
                has_entry[entries.indices[entries.indptr[row] : entries.indptr[row + 1]]] = True
        for entries, omic_rows in zip(self.entries, rows, strict=True):
            if not has_entry.all():
                has_entry[entries[omic_rows].indices] = True
        return has_entry

    def select_prevalent_rows(self, min_entries: int) -> tuple[np.ndarray, ...]:
        """Return each omic's features with at least `min_entries` entries, rarest first."""
        return tuple(sort_by_prevalence(np.diff(e.indptr), min_entries) for e in self.entries)

    def to_training_set(
        self, rows: tuple[np.ndarray, ...], parallel_map: ParallelMap = map
    ) -> "TrainingSet":
        return TrainingSet(
            encoded=self, rows=rows, matrices=self.build_matrices(rows, parallel_map)
        )

    def build_matrices(
        self, rows: Sequence[np.ndarray], parallel_map: ParallelMap = map
    ) -> list[DataMatrix]:
        """Return a matrix of `rows` for each omic, followed by any presence patterns."""
        matrices = []
        for k, omic_rows in enumerate(rows):
            entries = self.entries[k][omic_rows]
            if (cells := self._get_zero_cells(k, omic_rows)) is not None:
                entries = compute_heights(entries, cells.limits)
            matrices.append(self.build_matrix(k, omic_rows, entries, parallel_map))
        weights = self._compute_weights(matrices)
        matrices = [replace(m, weight=w) for m, w in zip(matrices, weights, strict=True)]
        for k, omic in enumerate(self.encoding.omics):
            if omic.detection_trend is not None:
                presence = replace_data(self.entries[k], np.ones(self.entries[k].nnz))
                basis = build_detection_basis(presence)
                pattern = build_observed_residuals(presence, rows[k], omic.detection_trend, basis)
                matrices.append(
                    DataMatrix(
                        observed=pattern,
                        is_compositional=False,
                        weight=weights[k],
                        noise_group=-1 - k,
                    )
                )
        return matrices

    def build_matrix(
        self,
        index: int,
        rows: np.ndarray,
        entries: sparse.csr_array,
        parallel_map: ParallelMap = map,
    ) -> DataMatrix:
        """Return one omic's matrix. `entries` holds its `rows`, as heights if it has zeros."""
        omic = self.encoding.omics[index]
        zeros = None
        if (cells := self._get_zero_cells(index, rows)) is not None and omic.censoring:
            seed = self.settings.random_seed
            zeros = build_zeros(
                self.entries[index], entries, cells, omic.censoring, omic.feature_ids, rows, seed
            )
        return DataMatrix(
            observed=build_observed(entries, rows, parallel_map),
            is_compositional=omic.is_compositional,
            noise_group=0 if self.settings.weighting == "entries" else index,
            zeros=zeros,
        )

    def _get_zero_cells(self, index: int, rows: np.ndarray) -> ZeroCells | None:
        """Return None unless `rows` of the omic have a censored zero."""
        cells = self.zero_cells[index]
        return cells if cells and cells.count_zeros(self.entries[index])[rows].any() else None

    def _compute_weights(self, matrices: Sequence[DataMatrix]) -> np.ndarray:
        """Return the weight of a cell in each omic."""
        weights = np.array([omic.weight for omic in self.encoding.omics], dtype=float)
        if self.settings.weighting not in ("equal", "balanced"):
            return weights
        counts = [
            entries.nnz if matrix.zeros is None else matrix.effective_counts.sum()
            for entries, matrix in zip(self.entries, matrices, strict=True)
        ]
        sizes = np.maximum(counts, 1)
        # An omic's total weight is proportional to the root of its size, or constant.
        totals = np.sqrt(sizes) if self.settings.weighting == "balanced" else np.ones(len(sizes))
        return weights * (totals * (sizes.sum() / totals.sum()) / sizes)

    def _center_subjects(self) -> "EncodedTables":
        """Subtract each subject's means from the entries and from the covariates."""
        subjects = self.subjects
        assert subjects is not None
        means = pd.DataFrame(self.design_matrix.T).groupby(subjects).transform("mean").to_numpy().T
        centered = []
        for k, omic in enumerate(self.encoding.omics):
            entries = self.entries[k]
            if (cells := self.zero_cells[k]) and omic.censoring:
                rate = omic.censoring.dropout_rate
                entries = impute_zeros(entries, cells, subjects, omic.is_compositional, rate)
            centered.append(subtract_subject_means(entries, subjects))
        return replace(
            self,
            entries=tuple(centered),
            zero_cells=(None,) * len(centered),
            detected=self.entries if any(self.zero_cells) else None,
            design_matrix=np.vstack((self.design_matrix[:1], (self.design_matrix - means)[1:])),
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class TrainingSet:
    """The input of a solver."""

    encoded: EncodedTables
    rows: tuple[np.ndarray, ...]  # per omic, the features to fit
    matrices: list[DataMatrix]  # those rows of each omic, then any presence patterns


def _encode_table(
    omic: OmicEncoding,
    table: OmicTable | None,
    sample_ids: pd.Index,
    settings: Settings,
    parallel_map: ParallelMap,
) -> tuple[sparse.csr_array, ZeroCells | None, np.ndarray]:
    """Return the entries, censored zeros and depths of `table`, aligned to `sample_ids`."""
    depths = np.zeros(len(sample_ids))
    if table is None:
        return sparse.csr_array((len(omic.feature_ids), len(sample_ids))), None, depths
    validate_transform_input(table, omic.recipe.transform)
    values, is_listed = reindex_features(table, omic.feature_ids)
    indices = sample_ids.get_indexer(table.sample_ids)
    if values is not table.values:  # a sample's depth is its total over the model's features
        table = replace(table, values=values, feature_ids=omic.feature_ids)
    depths[indices] = table.sample_totals
    entries = omic.recipe.apply(values, is_listed, omic.name, parallel_map)
    entries = reindex_samples(entries, indices, len(sample_ids))
    if settings.zeros == "missing" or omic.recipe.kind.observes_zeros:
        return entries, None, depths
    blanks = None if table.is_positive else reindex_samples(table.blanks, indices, len(sample_ids))
    cells = ZeroCells(limits=estimate_detection_limits(entries), is_listed=is_listed, blanks=blanks)
    return entries, cells, depths
