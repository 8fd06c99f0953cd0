"""The settings of a Vintage Sparse PCA, and the preprocessing that they specify."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from .._utils.limits import VSP_RANK
from .._utils.validation import (
    validate_boolean,
    validate_boolean_fields,
    validate_choice,
    validate_integer,
    validate_range,
)
from ..solvers.normalized_svd import TRANSFORMS, Scaling, transform_at_common_depth
from ..solvers.observed import replace_data
from ..tables.filters import Filters
from ..tables.table import OmicTable


@dataclass(frozen=True, kw_only=True)
class VSPSettings:
    """The parameters of `vsp`, which documents each field."""

    n_components: int | str = "auto"
    transform: str = "sqrt"
    center: bool | None = None
    degree_normalize: bool = True
    renormalize: bool = True
    recenter: bool = False
    tau_row: float | None = None
    tau_col: float | None = None
    kaiser_normalize_u: bool = False
    kaiser_normalize_v: bool = False
    min_sample_count: float = 0
    min_feature_count: float = 0
    min_feature_frequency: float = 0
    diagnose: bool = False
    random_seed: int = 0
    normalize_depth: bool = True

    def __post_init__(self) -> None:
        validate_boolean_fields(self)
        if self.center is None:
            object.__setattr__(self, "center", self.recenter)
        validate_boolean("center", self.center)
        if self.n_components != "auto":
            rank = validate_integer("n_components", self.n_components, 1)
            VSP_RANK.check(rank, "The model", "Lower n_components.")
        validate_choice("transform", self.transform, TRANSFORMS)
        validate_integer("random_seed", self.random_seed, 0)
        for name, tau in (("tau_row", self.tau_row), ("tau_col", self.tau_col)):
            validate_range(name, tau or 0, 0)
        if self.recenter and not self.center:
            raise ValueError("recenter=True restores the means, so it requires center=True.")
        if self.recenter and self.degree_normalize and not self.renormalize:
            raise ValueError("recenter=True with degree_normalize=True requires renormalize=True.")

    @property
    def filters(self) -> Filters:
        return Filters(
            min_sample_count=self.min_sample_count,
            min_feature_count=self.min_feature_count,
            min_feature_frequency=self.min_feature_frequency,
        )

    def validate_values(self, table: OmicTable) -> None:
        """Raise ValueError if `table` has missing values, or negative ones to be transformed."""
        data = table.values.data
        if not table.is_positive:
            table.reject_entries(
                np.isnan(data),
                "missing value",
                "VSP needs every cell: write 0 for 'not detected', or use rpca and rotate.",
            )
            if self.transform != "none":
                remedy = f"The {self.transform} transform is for counts; use transform='none'."
                table.reject_entries(data < 0, "negative value", remedy)

    def transform_table(
        self, table: OmicTable, depth: float | None = None
    ) -> tuple[sparse.csr_array, float | None]:
        """Return the values to factorize, and their common depth, or None if not normalised."""
        transform = TRANSFORMS[self.transform]
        # Signed values are not abundances, and have no depth.
        if self.normalize_depth and table.is_positive:
            return transform_at_common_depth(table.values, transform, depth)
        return replace_data(table.values, transform.function(table.values.data)), None

    def compute_scaling(self, values: sparse.csr_array) -> Scaling:
        return Scaling.from_table(
            values, bool(self.center), self.degree_normalize, self.tau_row, self.tau_col
        )


@dataclass(frozen=True, kw_only=True)
class RotationSettings:
    """The parameters of the varimax rotation of a Joint-RPCA model."""

    kaiser_normalize_u: bool
    kaiser_normalize_v: bool
    subject_column: str | None = None  # the joint model's, for the tests of labels
    find_subjects: bool = True

    def __post_init__(self) -> None:
        validate_boolean_fields(self)
