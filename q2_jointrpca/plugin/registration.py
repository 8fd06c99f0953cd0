"""Registers an action from its signature and its docstring."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from importlib.resources import files
from typing import Any

from qiime2.core.type import is_semantic_type
from qiime2.plugin import Citations, Plugin

from .._utils.docstrings import HELP
from .examples import EXAMPLES
from .parameter_types import ARTIFACT_SPECS, Spec, get_qiime_type
from .workarounds import drop_annotations

CITATIONS = Citations.load(str(files("q2_jointrpca") / "citations.bib"))
JOINT_CITATIONS = [CITATIONS["martino2019"]]
VSP_CITATIONS = [CITATIONS["rohe2023"]]


def register_action(
    plugin: Plugin,
    action: Callable,
    outputs: Sequence[str] = (),
    *,
    specs: Mapping[str, Spec] | None = None,
    descriptions: Mapping[str, str] | None = None,
    citations: Sequence[Any] = (),
) -> None:
    """Register `action`: a visualizer if it has no `outputs`, and a pipeline if it takes ``ctx``.

    The first line of its docstring is its title, and the rest its description. `specs` adds to or
    overrides the shared types and help texts, and `descriptions` overrides only help texts.
    """
    specs = {**ARTIFACT_SPECS, **(specs or {})}
    signature = inspect.signature(action)
    inputs: dict[str, Spec] = {}
    parameters: dict[str, Spec] = {}
    for name, parameter in signature.parameters.items():
        if name in ("ctx", "output_dir"):
            continue
        spec = specs.get(name) or Spec(get_qiime_type(parameter), HELP[name])
        if descriptions and name in descriptions:
            spec = Spec(spec.qiime_type, descriptions[name])
        (inputs if is_semantic_type(spec.qiime_type) else parameters)[name] = spec

    title, _, description = inspect.cleandoc(action.__doc__ or "").partition("\n\n")
    example = EXAMPLES[action.__name__]
    options: dict[str, Any] = {
        "function": action,
        "name": title.rstrip("."),
        "description": " ".join(description.split()),
        "citations": list(citations),
        "examples": {example.title: example},
        "inputs": {name: spec.qiime_type for name, spec in inputs.items()},
        "input_descriptions": {name: spec.description for name, spec in inputs.items()},
        "parameters": {name: spec.qiime_type for name, spec in parameters.items()},
        "parameter_descriptions": {name: spec.description for name, spec in parameters.items()},
    }
    if not outputs:
        plugin.visualizers.register_function(**options)
        return
    options["outputs"] = [(name, specs[name].qiime_type) for name in outputs]
    options["output_descriptions"] = {name: specs[name].description for name in outputs}
    if "ctx" in signature.parameters:
        drop_annotations(action)
        plugin.pipelines.register_function(**options)
    else:
        plugin.methods.register_function(**options)
