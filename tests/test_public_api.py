"""The public API is documented, and its defaults equal those of the settings."""

import inspect
import re
from dataclasses import fields

import pytest

import q2_jointrpca as jr
from q2_jointrpca import report
from q2_jointrpca.communities.fitted import FittedFactors
from q2_jointrpca.communities.settings import VSPSettings
from q2_jointrpca.io.manifest import FileSettings
from q2_jointrpca.ordination.fitted import FittedModel
from q2_jointrpca.ordination.results.projection import Projection
from q2_jointrpca.ordination.settings import Settings

EXPORTED = [getattr(module, name) for module in (jr, report) for name in module.__all__]
CLASSES = [Projection, *filter(inspect.isclass, EXPORTED)]
# For the package's own modules. docs/python.md does not list them.
INTERNAL_METHODS = {"from_fit", *vars(FittedModel), *vars(FittedFactors)} - {"biplot", "hubs"}
FUNCTIONS = {function.__name__: function for function in filter(inspect.isfunction, EXPORTED)} | {
    f"{owner.__name__}.{name}": method
    for owner in CLASSES
    for name, method in inspect.getmembers(owner, lambda m: inspect.isroutine(m) and callable(m))
    if not name.startswith("_") and "q2_jointrpca" in str(getattr(method, "__module__", ""))
    if name not in INTERNAL_METHODS
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_every_parameter_is_explicit_and_documented(name):
    signature = inspect.signature(FUNCTIONS[name])
    docstring = inspect.getdoc(FUNCTIONS[name])
    parameters = [p for p in signature.parameters.values() if p.name != "self"]
    assert not [p for p in parameters if p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)]
    assert re.findall(r"^(\w+) : .+\n    \S", docstring, re.MULTILINE) == [
        p.name for p in parameters
    ]
    assert ("Parameters\n----------\n" in docstring) == bool(parameters)
    assert ("Returns\n-------\n" in docstring) == (
        signature.return_annotation not in (None, "None")
    )
    for parameter, default in re.findall(r"^(\w+) : .*, default (.+)$", docstring, re.MULTILINE):
        assert default == repr(signature.parameters[parameter].default)


@pytest.mark.parametrize(
    ("function", "settings", "omitted"),
    [
        (jr.joint_rpca, Settings, ()),
        (jr.rpca, Settings, ()),
        (jr.fit, Settings, ()),
        (jr.select_rank, Settings, ("n_components", "min_components", "tolerance", "whiten")),
        (jr.vsp, VSPSettings, ()),
        (jr.read_tables, FileSettings, ("cohorts",)),
    ],
)
def test_signatures_have_every_setting_with_its_default(function, settings, omitted):
    parameters = inspect.signature(function).parameters
    assert {field.name for field in fields(settings)} - set(parameters) == set(omitted)
    defaults = {
        f.name: parameters[f.name].default for f in fields(settings) if f.name in parameters
    }
    assert settings(**defaults) == settings()


@pytest.mark.parametrize("model", [jr.JointRPCAModel, jr.VSPModel])
def test_every_public_member_of_a_model_has_a_docstring(model):
    field_names = {field.name for field in fields(model)}
    public = [name for name in dir(model) if not name.startswith("_") and name not in field_names]
    assert [name for name in public if not inspect.getdoc(getattr(model, name))] == []
