"""Workarounds for undocumented behaviour of QIIME 2 releases."""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import yaml  # a dependency of QIIME 2
from qiime2.sdk.proxy import Proxy

from .._utils.progress import show_steps


@contextmanager
def track_steps(ctx: Any, pipeline: str, step_count: int) -> Iterator[Callable[..., Any]]:
    """Yield a function that runs an action by name within `ctx`, and shows it as a step."""
    # Under --parallel, QIIME 2 2024.5 sends each worker a copy of the pipeline's scope. When a
    # worker garbage-collects that copy, it deletes the provenance that the pipeline is still
    # writing. Workers need no scope, so it is pickled as None.
    if (scope := getattr(ctx, "_scope", None)) is not None:
        scope.__reduce_ex__ = lambda protocol: (type(None), ())

    def run_action(action: str, *inputs: Any, **parameters: Any) -> Any:
        start_step(action.replace("_", "-"))
        return ctx.get_action("jointrpca", action)(*map(_resolve_proxies, inputs), **parameters)

    with show_steps(pipeline, step_count) as start_step:
        yield run_action


def _resolve_proxies(argument: Any) -> Any:
    """If `argument` is a list, wait for the results of the proxies in it.

    QIIME 2 2024.10 would wait for them while it holds the cache's lock, which is a deadlock.
    """
    if not isinstance(argument, list):
        return argument
    return [member.result() if isinstance(member, Proxy) else member for member in argument]


def set_signature(action: Callable, signature: inspect.Signature) -> None:
    """Make QIIME 2 see `signature` as that of `action`, which it always calls with keywords."""
    action.__dict__ = _UninheritedAttributes(__signature__=signature)


class _UninheritedAttributes(dict):
    """A function's ``__dict__`` that the `decorator` package does not copy to its wrappers.

    QIIME 2 2024 uses that package to derive a wrapper without ``ctx`` or ``output_dir``, and gives
    it ``__dict__.copy()``. A copied ``__signature__`` would restore that first parameter.
    """

    def copy(self) -> dict:
        return {}


def drop_annotations(pipeline: Callable) -> None:
    """Remove the annotations of `pipeline`: no other form is valid in every release."""
    signature = inspect.signature(pipeline)
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    set_signature(pipeline, inspect.Signature(parameters))
    pipeline.__annotations__ = {}


def read_semantic_type(path: Path) -> str:
    """Return the semantic type of the artifact that contains `path`, or '' if there is none.

    QIIME 2 passes only the format to a transformer.
    """
    metadata_path = path.parent.parent / "metadata.yaml"
    if path.parent.name != "data" or not metadata_path.is_file():
        return ""
    return str(yaml.safe_load(metadata_path.read_text(encoding="utf-8"))["type"])
