"""The settings of a Joint-RPCA fit, which the model stores."""

from dataclasses import dataclass

from .._utils.limits import JOINT_RANK
from .._utils.validation import (
    normalize_names,
    select_field_values,
    validate_boolean_fields,
    validate_choice,
    validate_integer,
    validate_range,
)
from ..design.study_design import DesignOptions
from ..tables.filters import Filters

SOLVERS = ("als", "optspace")
WEIGHTINGS = ("entries", "noise", "equal", "balanced")
ZEROS = ("missing", "censored")
ORDINATIONS = ("samples", "between-subjects", "within-subjects")
# For n_components='auto'. Further axes are seldom interpretable.
MAX_AUTO_RANK = 10


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The validated keyword arguments of `fit`. _utils/docstrings.py describes each."""

    n_components: int | str = 3
    min_sample_count: float = 0
    min_feature_count: float = 0
    min_feature_frequency: float = 0
    max_iterations: int | None = None
    tolerance: float = 0.01
    train_test_column: str | None = None
    solver: str = "als"
    weighting: str = "entries"
    covariates: tuple[str, ...] = ()
    adjust_for_depth: bool = False
    subject_column: str | None = None
    time_column: str | None = None
    ordinate: str = "samples"
    use_presence: bool = False
    whiten: bool = False
    random_seed: int = 0
    zeros: str | None = None
    find_subjects: bool = True
    numeric_columns: tuple[str, ...] = ()
    min_components: int = 1

    def __post_init__(self) -> None:
        for name in ("covariates", "numeric_columns"):
            object.__setattr__(self, name, normalize_names(getattr(self, name)))
        if self.zeros is None:
            needs_missing = self.solver == "optspace" or self.use_presence
            object.__setattr__(self, "zeros", "missing" if needs_missing else "censored")
        validate_boolean_fields(self)
        validate_integer("min_components", self.min_components, 1, MAX_AUTO_RANK)
        if self.n_components != "auto":
            rank = validate_integer("n_components", self.n_components, 1)
            JOINT_RANK.check(rank, "The model", "Lower n_components; select-rank suggests a value.")
        if self.max_iterations is not None:
            validate_integer("max_iterations", self.max_iterations, 1)
        validate_integer("random_seed", self.random_seed, 0)
        validate_range("tolerance", self.tolerance, 1e-12, 1)
        validate_choice("solver", self.solver, SOLVERS)
        validate_choice("weighting", self.weighting, WEIGHTINGS)
        validate_choice("ordinate", self.ordinate, ORDINATIONS)
        validate_choice("zeros", self.zeros, ZEROS)
        if self.zeros == "censored" and self.use_presence:
            raise ValueError(
                "zeros='censored' already models which features are present, so use_presence=True "
                "would count that twice. Choose one of them."
            )
        if self.ordinate != "samples" and not self.subject_column:
            raise ValueError(f"ordinate={self.ordinate!r} needs a subject_column.")
        if self.ordinate == "within-subjects" and self.use_presence:
            raise ValueError(
                "use_presence=True would restore the differences between subjects that "
                "ordinate='within-subjects' removes. Choose one of them."
            )

    @property
    def extensions(self) -> list[str]:
        """The names of the enabled settings that the published model lacks."""
        enabled = {
            "weighting": self.weighting != "entries",
            "covariates": self.covariates,
            "adjust_for_depth": self.adjust_for_depth,
            "time_column": self.time_column,
            "ordinate": self.ordinate != "samples",
            "use_presence": self.use_presence,
            "censored zeros": self.zeros == "censored",
        }
        return [name for name, is_enabled in enabled.items() if is_enabled]

    @property
    def filters(self) -> Filters:
        return Filters(
            min_sample_count=self.min_sample_count,
            min_feature_count=self.min_feature_count,
            min_feature_frequency=self.min_feature_frequency,
        )

    @property
    def design_options(self) -> DesignOptions:
        return DesignOptions(**select_field_values(DesignOptions, vars(self)))
