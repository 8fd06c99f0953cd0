"""Validating and normalising the arguments of public functions."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import fields
from functools import wraps
from math import inf
from numbers import Integral, Real
from typing import Any, TypeVar, cast

import pandas as pd

from .formatting import (
    format_truncated_list,
)

Function = TypeVar("Function", bound=Callable)

METADATA_PARAMETERS = ("sample_metadata", "model_metadata", "feature_metadata", "taxonomy")


def validate_choice(parameter: str, value: object, choices: Collection[str]) -> None:
    if value not in choices:
        raise ValueError(
            f"{parameter} must be one of {format_truncated_list(choices, len(choices))}, not "
            f"{value!r}."
        )


def validate_boolean(parameter: str, value: object) -> None:
    """Reject a `value` that is not a boolean. Any string, even 'False', would be truthy."""
    if value not in (True, False):
        raise ValueError(f"{parameter} must be True or False, not {value!r}.")


def validate_boolean_fields(settings: Any) -> None:
    """Validate every field of the dataclass instance `settings` that is annotated as bool."""
    for field in fields(settings):
        if field.type is bool:
            validate_boolean(field.name, getattr(settings, field.name))


def validate_number(parameter: str, value: object) -> None:
    if not isinstance(value, Real):
        raise ValueError(f"{parameter} must be a number, not {value!r}.")


def validate_range(parameter: str, value: float, minimum: float, maximum: float = inf) -> None:
    """Reject a `value` outside the closed interval from `minimum` to `maximum`."""
    validate_number(parameter, value)
    if not minimum <= value <= maximum:
        expected = f"at least {minimum:,}" if maximum == inf else f"from {minimum:,} to {maximum:,}"
        raise ValueError(f"{parameter} must be {expected}, not {value!r}.")


def validate_integer(parameter: str, value: object, minimum: int, maximum: float = inf) -> int:
    """Return `value` as an int, if it is an integer from `minimum` to `maximum`."""
    if isinstance(value, bool) or not isinstance(value, Integral):
        raise ValueError(f"{parameter} must be a whole number, not {value!r}.")
    validate_range(parameter, int(value), minimum, maximum)
    return int(value)


def select_field_values(record_type: type, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Select the `arguments`, usually ``locals()``, that name fields of `record_type`."""
    names = (field.name for field in fields(record_type))
    return {name: arguments[name] for name in names if name in arguments}


def normalize_names(names: str | Iterable[str] | None) -> tuple[str, ...]:
    """Return `names` as a tuple without duplicates. A string is one name, not an iterable."""
    if names is None:
        return ()
    return (names,) if isinstance(names, str) else tuple(dict.fromkeys(names))


def coerce_metadata_arguments(function: Function) -> Function:
    """Convert the METADATA_PARAMETERS of `function` to DataFrames with unique columns, or None."""
    signature = inspect.signature(function)

    @wraps(function)
    def call_with_frames(*args: Any, **kwargs: Any) -> Any:
        # Excess arguments are passed on, so that `function` raises the usual TypeError.
        names = [*signature.parameters, *[""] * len(args)]
        return function(
            *map(_coerce_argument, names, args),
            **{name: _coerce_argument(name, value) for name, value in kwargs.items()},
        )

    return cast(Function, call_with_frames)


def _coerce_argument(parameter: str, value: Any) -> Any:
    if parameter not in METADATA_PARAMETERS or value is None:
        return value
    if isinstance(value, pd.Series):
        return value.to_frame("label" if value.name is None else value.name)
    if not isinstance(value, pd.DataFrame):
        raise TypeError(
            f"{parameter} is a {type(value).__name__}. Give a DataFrame, indexed by ID."
        )
    if not value.columns.is_unique:
        duplicate = value.columns[value.columns.duplicated()][0]
        raise ValueError(f"{parameter} has the column {duplicate!r} twice. Rename or remove one.")
    return value
