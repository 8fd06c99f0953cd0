"""The package's warnings: their category, how they are emitted, and those that models store."""

import sys
import warnings
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

from .formatting import format_count, format_truncated_list

ROOT_PACKAGE = __name__.partition(".")[0]


class JointRPCAWarning(UserWarning):
    """A condition that may affect a result's validity. The result stores the same message."""


_category: type[JointRPCAWarning] = JointRPCAWarning


def emit_warnings(messages: Iterable[str]) -> None:
    """Emit each of `messages`, attributed to the innermost frame outside this package."""
    frame = sys._getframe()
    stack_level = 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == ROOT_PACKAGE:
        frame = frame.f_back
        stack_level += 1
    for message in messages:
        warnings.warn(message, _category, stacklevel=stack_level)


def add_warning_base_class(category: type[Warning]) -> None:
    """Make later warnings instances of `category` too, for an interface that shows no others."""
    global _category
    _category = type(JointRPCAWarning.__name__, (JointRPCAWarning, category), {})


@dataclass(frozen=True, kw_only=True)
class ModelWarning:
    """A warning that a model stores: a key of MESSAGE_FORMATTERS, and that function's arguments."""

    code: str
    values: dict[str, Any] = field(default_factory=dict)

    @property
    def text(self) -> str:
        if self.code not in MESSAGE_FORMATTERS:
            return f"A later release of q2-jointrpca warns of {self.code!r}. Upgrade to read it."
        return MESSAGE_FORMATTERS[self.code](**self.values)


def format_warnings(model_warnings: Iterable[ModelWarning]) -> tuple[str, ...]:
    return tuple(warning.text for warning in model_warnings)


def _describe_replaced_zeros(omic: str, share: float, replacement: str | None = None) -> str:
    if replacement is None:
        return (
            f"Table {omic!r} has no zeros, and {share:.0%} of its cells repeat a minimum: its "
            "zeros seem to have been replaced by a pseudocount or a floor. They were taken as "
            "measured, so results may follow depth. To treat them as not detected, run the "
            "analysis on the table with its zeros, or without a stated transform."
        )
    return (
        f"Table {omic!r} has no zeros: they seem to have been replaced with {replacement}, in "
        f"{share:.0%} of its cells. Those cells are treated as not detected"
        f"{', and the pseudocount is subtracted' if 'pseudocount' in replacement else ''}. If they "
        "are measurements, state the table's transform with prepare-tables or in the manifest."
    )


# Codes and parameter names are stored, so they never change. The messages may.
MESSAGE_FORMATTERS: dict[str, Callable[..., str]] = {
    "not-converged": lambda iterations: (
        f"The fit did not converge in {iterations} iterations, so its axes may still change. "
        "Raise max_iterations, or lower n_components."
    ),
    "no-axis": lambda: (
        "No axis stands above those of permuted tables. One was fitted, and it is probably noise."
    ),
    "noise-axes": lambda first, last: (
        (f"PC{first} does" if first == last else f"PC{first} to PC{last} do")
        + " not stand above permuted tables, and may be noise."
    ),
    "gradient": lambda: (
        "One gradient dominates these samples: features replace one another along it, so its two "
        "ends share few of them. Such data are not of low rank, and later axes may only bend the "
        "first. Analyse narrower ranges of the gradient separately, or check against a method "
        "such as UniFrac."
    ),
    "replaced-zeros": _describe_replaced_zeros,
    "controls": lambda samples: (
        f"By name, {format_count(len(samples), 'sample')} may be blanks or quality controls: "
        f"{format_truncated_list(samples, 10)}. Such samples can make an axis or a factor of "
        "their own. To leave them out, give sample_metadata and where to prepare-tables."
    ),
    "unlike-axes": lambda axes: (
        f"The model of align_to has no close match for {', '.join(axes)}. Do not take axes of one "
        "name for the same pattern there."
    ),
    "new-levels": lambda column, levels: (
        f"No training sample has {format_truncated_list(levels)} in the covariate {column!r}. The "
        "samples of each such level were centred on their own mean, so compare them with one "
        "another only."
    ),
    "design": lambda text: text,
    "no-community": lambda: (
        "No factor stands above those of permuted tables, so the table shows no separate "
        "communities. Do not interpret the factors; for gradients, try rpca."
    ),
    "rank-too-high": lambda rank, supported: (
        f"The rank is too high: of {rank} factors, permuted tables support {supported}. The others "
        f"may split a community or follow single samples. Fit again with n_components={supported}."
    ),
    "rank-too-low": lambda rank, supported, or_more: (
        f"The rank is too low: the model has {format_count(rank, 'factor')}, and the table "
        f"supports {'at least ' if or_more else ''}{supported}. Some communities are merged or "
        f"missed. Fit again with n_components={supported}{' or more' if or_more else ''}."
    ),
    "rank-at-limit": lambda rank: (
        f"n_components='auto' stops at {rank}, and the table may support more. For finer "
        "communities, give a higher n_components, with diagnose."
    ),
    # Only models of release 0.1.0 have the next two.
    "no-factor": lambda: "No factor stands above those of permuted tables: this may be noise.",
    "more-factors": lambda rank: f"n_components='auto' stops at {rank}; the table supports more.",
    "empty-samples": lambda n_samples: (
        f"{format_count(n_samples, 'sample')} with too few counts, or none, got no factors."
    ),
    "text": lambda text: text,
}
