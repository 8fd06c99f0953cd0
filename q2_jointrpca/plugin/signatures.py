"""Derives an action's signature from the function of the Python API that it wraps."""

import inspect
from collections.abc import Callable, Collection, Mapping
from functools import reduce
from operator import or_
from types import NoneType, UnionType
from typing import Any, Literal, TypeVar, Union, get_args, get_origin

from .workarounds import set_signature

Function = TypeVar("Function", bound=Callable)


def inherit_parameters(
    api_function: Callable,
    *,
    exclude: Collection[str] = (),
    move_after: Mapping[str, str] | None = None,
) -> Callable[[Function], Function]:
    """Replace an action's ``**arguments`` by the parameters of `api_function`, except `exclude`.

    The action declares only the parameters that its body reads or that differ from the API's. A
    declared annotation replaces the API's, as does a declared default. Parameters that the API
    lacks come first, and the others follow in the API's order.

    `move_after` maps a parameter to its predecessor, and is applied in order. It preserves the
    released order, on which positional calls through the Artifact API depend.
    """

    def decorate(action: Function) -> Function:
        signature = inspect.signature(action)
        declared = {n: p for n, p in signature.parameters.items() if p.kind != p.VAR_KEYWORD}
        inherited = inspect.signature(api_function, eval_str=True).parameters
        names = [name for name in declared if name not in inherited]
        names += [name for name in inherited if name not in ("self", *exclude)]
        for name, predecessor in (move_after or {}).items():
            names.remove(name)
            names.insert(names.index(predecessor) + 1, name)

        parameters = []
        for name in names:
            parameter = declared.get(name) or inherited[name]
            if parameter.default is parameter.empty and name in inherited:
                parameter = parameter.replace(default=inherited[name].default)
            # QIIME 2 reads an input's annotation as its view type, which cannot be a union.
            view_type = strip_optional(parameter.annotation)
            if get_origin(view_type) is Literal:  # QIIME 2 2026 needs a class
                view_type = str
            parameters.append(
                parameter.replace(kind=parameter.POSITIONAL_OR_KEYWORD, annotation=view_type)
            )
        set_signature(action, signature.replace(parameters=parameters))
        return action

    return decorate


def strip_optional(annotation: Any) -> Any:
    """Return `annotation` without ``| None``."""
    if get_origin(annotation) not in (Union, UnionType):
        return annotation
    return reduce(or_, [member for member in get_args(annotation) if member is not NoneType])
