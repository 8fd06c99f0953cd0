"""The features, transforms and covariate codings of a model, and matching new tables to them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse

from ..._utils.formatting import format_truncated_list
from ...design.study_design import StudyDesign
from ...design.terms import Term, learn_depth_term, learn_terms
from ...storage.serializers import validate_stored_array
from ...tables.collection import Tables, coerce_tables
from ...tables.filters import has_varying_depth, validate_not_empty
from ...tables.floors import ZeroReplacement
from ...tables.replaced_zeros import compute_replaced_share, prepare_for_model
from ...tables.stacking import flag_unmeasured_features
from ...tables.table import DroppedIds, OmicTable
from ...tables.transforms import FittedTransform
from ..settings import Settings
from .censoring import Censoring

# In a denser table, the presence pattern has too little information to justify a matrix.
MAX_PRESENCE_DENSITY = 0.5


@dataclass(frozen=True, eq=False, kw_only=True)
class OmicEncoding:
    """The preprocessing of one omic, learnt from its training table."""

    name: str
    feature_ids: pd.Index
    recipe: FittedTransform
    weight: float
    annotations: pd.DataFrame | None
    dropped: tuple[DroppedIds, ...]
    detection_trend: np.ndarray | None  # features x 2: presence on `build_detection_basis`
    censoring: Censoring | None = None  # None unless its zeros are censored
    # The fraction of its cells that appear to be replaced zeros; None if that was not checked.
    replaced_share: float | None = None
    # None if the fit took any replaced zeros as measured.
    zero_replacement: ZeroReplacement | None = None
    # Flags for the features that one of its cohorts did not measure; None if there is none.
    partly_measured: np.ndarray | None = None

    @property
    def is_compositional(self) -> bool:
        return self.recipe.kind.is_compositional

    @property
    def has_abundances(self) -> bool:
        return self.recipe.kind.has_abundances

    def validate_consistency(self) -> None:
        for array in (self.recipe.centres, self.recipe.scales, self.partly_measured):
            if array is not None:
                validate_stored_array(f"The recipe of {self.name!r}", array, len(self.feature_ids))
        if self.censoring is not None and self.censoring.strides is not None:
            validate_stored_array("strides", self.censoring.strides, len(self.feature_ids))
        if self.detection_trend is not None:
            validate_stored_array("detection_trend", self.detection_trend, len(self.feature_ids), 2)


@dataclass(frozen=True, eq=False, kw_only=True)
class Encoding:
    """The preprocessing that converts training or new tables and metadata to arrays."""

    settings: Settings
    omics: tuple[OmicEncoding, ...]
    terms: tuple[Term, ...]

    @classmethod
    def from_tables(
        cls,
        tables: Sequence[OmicTable],
        settings: Settings,
        design: StudyDesign,
        center_features: bool,
    ) -> "Encoding":
        omics = tuple(_learn_omic(table, settings, center_features) for table in tables)
        if settings.use_presence and all(omic.detection_trend is None for omic in omics):
            raise ValueError(
                "use_presence=True needs a sparse table: one under rclr or log in which fewer than "
                f"{MAX_PRESENCE_DENSITY:.0%} of the cells are non-zero. Set it to False."
            )
        # OptSpace has no covariates, and subject means include the cohort's.
        adjusts_cohort = settings.solver != "optspace" and settings.ordinate != "within-subjects"
        covariates = design.covariates if adjusts_cohort else settings.covariates
        names = [*covariates, settings.time_column]
        terms = learn_terms(design, [name for name in dict.fromkeys(names) if name])
        if settings.adjust_for_depth:
            terms += _learn_depth_terms(tables)
        return cls(settings=settings, omics=omics, terms=tuple(terms))

    @property
    def names(self) -> list[str]:
        return [omic.name for omic in self.omics]

    @property
    def matrix_omics(self) -> np.ndarray:
        """The omic of each of the solver's matrices: first the tables, then presence patterns."""
        patterns = [k for k, omic in enumerate(self.omics) if omic.detection_trend is not None]
        return np.array([*range(len(self.omics)), *patterns])

    @property
    def n_design_columns(self) -> int:
        return 1 + sum(len(term.scales) for term in self.terms)


def build_detection_basis(presence: sparse.csr_array) -> np.ndarray:
    """Return samples x 2: whether a sample has the omic, and its count of detected features.

    The count is a proxy for depth: proportions have no read count, and a rare feature's detection
    probability is proportional to it.
    """
    counts = presence.sum(axis=0)
    return np.column_stack((counts > 0, counts))


def match_tables(encoding: Encoding, tables: Tables) -> dict[str, OmicTable]:
    """Return `tables` keyed by the model's omics, matched by name or else by feature IDs."""
    matched: dict[str, OmicTable] = {}
    new_tables = coerce_tables(tables).values()
    names = {t.name for t in new_tables if t.name in encoding.names and not t.has_default_name}
    for table in new_tables:
        if table.name in names:
            candidates = [o for o in encoding.omics if o.name == table.name]
        else:
            candidates = [o for o in encoding.omics if o.name not in names]
        overlaps = np.array([table.feature_ids.isin(o.feature_ids).sum() for o in candidates])
        if not overlaps.any():
            examples = "; ".join(
                f"{o.name!r} has {format_truncated_list(o.feature_ids)}" for o in candidates
            )
            raise ValueError(
                f"Table {table.name!r} has none of the model's features: it has "
                f"{format_truncated_list(table.feature_ids)}; "
                f"{examples or 'every omic has another table'}. Use the same feature IDs, as "
                "group_by in prepare-tables gives them, and check that the table is not "
                "transposed."
            )
        matches = [
            o.name for o, n in zip(candidates, overlaps, strict=True) if 2 * n > overlaps.max()
        ]
        if len(matches) > 1:
            raise ValueError(
                f"The feature IDs of table {table.name!r} fit the omics "
                f"{format_truncated_list(matches, 9)} alike. Name it after its omic, as its key "
                "in the collection or with prepare-tables."
            )
        if matches[0] in matched:
            raise ValueError(
                f"Tables {matched[matches[0]].name!r} and {table.name!r} both hold the omic "
                f"{matches[0]!r}. Join them with stack-tables, or give them one at a time."
            )
        omic = encoding.omics[encoding.names.index(matches[0])]
        _validate_amounts(omic, table)
        matched[omic.name] = prepare_for_model(table, omic.zero_replacement)
    # One empty table among others only means that its samples lack that omic.
    if not any(table.magnitudes.nnz for table in matched.values()):
        for omic in encoding.omics:
            if omic.has_abundances and omic.name in matched:
                validate_not_empty(matched[omic.name])
    return matched


def flag_measured_features(omic: OmicEncoding, table: OmicTable | None) -> np.ndarray:
    """Flag the features of `omic` that `table` measures in all of its cohorts."""
    return omic.feature_ids.isin(
        [] if table is None else table.feature_ids[~flag_unmeasured_features(table)]
    )


def _learn_omic(table: OmicTable, settings: Settings, center_features: bool) -> OmicEncoding:
    trend = None
    if settings.use_presence and not table.kind.observes_zeros:
        detected = table.magnitudes
        if detected.nnz < MAX_PRESENCE_DENSITY * detected.shape[0] * detected.shape[1]:
            presence = detected.sign()
            trend = presence @ np.linalg.pinv(build_detection_basis(presence)).T
    is_unmeasured = flag_unmeasured_features(table)
    return OmicEncoding(
        name=table.name,
        feature_ids=table.feature_ids,
        recipe=FittedTransform.from_table(table, centre=center_features),
        weight=table.weight,
        annotations=table.annotations,
        dropped=table.dropped,
        detection_trend=trend,
        replaced_share=compute_replaced_share(table) if table.kind.has_abundances else None,
        zero_replacement=table.zero_replacement,
        partly_measured=is_unmeasured if is_unmeasured.any() else None,
    )


def _learn_depth_terms(tables: Sequence[OmicTable]) -> list[Term]:
    terms = [
        learn_depth_term(table.name, pd.Series(table.sample_totals))
        for table in tables
        if table.kind.has_abundances and has_varying_depth(table.sample_totals)
    ]
    if not terms:
        raise ValueError(
            "adjust_for_depth=True needs a table of counts whose depth varies. For proportions, "
            "put the logarithm of the read count in the metadata and name it in covariates."
        )
    return terms


def _validate_amounts(omic: OmicEncoding, table: OmicTable) -> None:
    """Raise ValueError if the transform of `omic` needs amounts and `table` has other values."""
    if not omic.has_abundances:
        return
    remedy = (
        f"The model applies its own transform of {omic.name!r}, {omic.recipe.transform!r}, which "
        "takes logarithms. Give the untransformed amounts, or refit the model on values that are "
        "scaled like this table's."
    )
    if not table.kind.has_abundances:
        raise ValueError(f"Table {table.name!r} has the transform {table.transform!r}. {remedy}")
    if not table.is_positive:
        table.reject_entries(table.values.data < 0, "negative value", remedy)
