"""Size limits above which a job is rejected before it starts. See docs/limits.md."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Limit:
    maximum: int
    unit: str

    def check(self, size: int, subject: str, remedy: str) -> None:
        """Raise a ValueError that names `subject` and `remedy` if `size` exceeds the limit."""
        if size > self.maximum:
            raise ValueError(
                f"{subject} would have {size:,} {self.unit}; the limit is {self.maximum:,}. "
                f"{remedy}"
            )


JOINT_RANK = Limit(maximum=50, unit="components")
COVARIATE_COLUMNS = Limit(maximum=50, unit="columns")
POSTERIOR_NUMBERS = Limit(maximum=1_000_000_000, unit="numbers in its posterior")
VSP_RANK = Limit(maximum=500, unit="components")
TABLE_ENTRIES = Limit(maximum=500_000_000, unit="non-zero entries")
TEXT_BYTES = Limit(maximum=4_000_000_000, unit="bytes")
UNZIPPED_BYTES = Limit(maximum=1_000_000_000, unit="bytes or more")
DISTANCE_SAMPLES = Limit(maximum=25_000, unit="samples")
COVARIANCE_CELLS = Limit(maximum=25_000_000, unit="cells")
NETWORK_EDGES = Limit(maximum=50_000_000, unit="candidate edges")
OUTCOME_SAMPLES = Limit(maximum=5_000, unit="samples")
OUTCOME_CLASSES = Limit(maximum=50, unit="classes")
PERMUTED_PREDICTIONS = Limit(maximum=200_000_000, unit="permuted predictions")
DENSE_CELLS = Limit(maximum=200_000_000, unit="cells")
