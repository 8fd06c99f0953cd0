"""These need q2galaxy on the path, and the schema test needs galaxy-tool-util."""

import json
import os
from pathlib import Path
from xml.etree import ElementTree

import pytest
from qiime2 import Artifact, ResultCollection
from qiime2.sdk import PluginManager, usage

import q2_jointrpca as jr
from q2_jointrpca.plugin import galaxy
from q2_jointrpca.plugin.examples import COLLECTIONS

ACTIONS = PluginManager().plugins["jointrpca"].actions


def make_dataset(name, path="x.qza"):
    return {"staging_path": f"tables/{name}.qza", "source_path": str(path)}


def test_invalid_and_duplicate_dataset_names_become_indices():
    names = ["microbes.qza", "import on data 1: table.qza", "same", "same", "0"]
    inputs = {"section": {"tables": [make_dataset(name) for name in names]}, "covariates": ["a"]}
    galaxy.sanitize_keys(inputs)
    keys = [item["staging_path"] for item in inputs["section"]["tables"]]
    assert keys == ["microbes.qza", "1.qza", "2.qza", "3.qza", "4.qza"]


@pytest.fixture(scope="module")
def tools(tmp_path_factory):
    pytest.importorskip("q2galaxy", reason="q2galaxy is not installed")
    (Path(os.environ["CONDA_PREFIX"]) / "conda-meta").mkdir(exist_ok=True)  # q2galaxy lists it
    directory = tmp_path_factory.mktemp("tools")
    galaxy.write_tools(directory)
    return {path.stem.split("__")[-1]: path for path in directory.glob("*/*.xml")}


@pytest.mark.cli
@pytest.mark.parametrize("name", ACTIONS)
def test_every_tool_has_all_parameters_and_matches_the_schema(tools, name):
    tool = ElementTree.parse(tools[name])
    signature = ACTIONS[name].signature
    fields = {element.get("name") for element in tool.find("inputs").iter()}
    assert {*signature.inputs, *signature.parameters} - {"threads"} <= fields
    assert tool.find("command").text.count(galaxy.SANITIZE_FLAG) == 1
    xsd = pytest.importorskip("galaxy.tool_util.linters.xsd", reason="no galaxy-tool-util")
    from lxml import etree

    etree.XMLSchema(etree.parse(str(xsd.TOOL_XSD))).assertValid(etree.parse(str(tools[name])))


def run_tool(tools, shell, directory, name, inputs):
    (directory / "inputs.json").write_text(json.dumps(inputs))
    command = ElementTree.parse(tools[name]).find("command").text.replace("$inputs", "inputs.json")
    return shell(command.replace("q2galaxy run", "python -m q2galaxy run"))


class GalaxyInputRecorder(usage.DiagnosticUsage):
    """Records an example's call as the JSON that Galaxy would write."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.inputs = {}

    def action(self, action, inputs, outputs):
        parameters = action.get_action().signature.parameters
        for name, value in inputs.items():
            self.inputs[name] = self._convert_to_json(name, value, name in parameters)
        return super().action(action, inputs, outputs)

    def _convert_to_json(self, name, value, is_parameter):
        if isinstance(value, list) and not is_parameter:
            return [
                self._convert_to_json(f"{name}{n}", item, False) for n, item in enumerate(value)
            ]
        if not isinstance(value, usage.UsageVariable):
            return value
        data = value.factory()
        if isinstance(data, ResultCollection):
            return [make_dataset(key, a.save(str(self.directory / key))) for key, a in data.items()]
        dataset = make_dataset(name, data.save(str(self.directory / f"input-{name}")))
        return [{"type": "tsv", "source": dataset}] if is_parameter else dataset


@pytest.mark.cli
@pytest.mark.parametrize("name", ACTIONS)
def test_every_example_runs_through_q2galaxy(tools, shell, tmp_path, name):
    use = GalaxyInputRecorder(tmp_path)
    next(iter(ACTIONS[name].examples.values()))(use)
    output = run_tool(tools, shell, tmp_path, name, use.inputs)
    assert output.count("Saved ") == len(ACTIONS[name].signature.outputs)


@pytest.mark.cli
def test_datasets_with_one_name_remain_separate_omics(tools, shell, tmp_path):
    paths = [a.save(str(tmp_path / key)) for key, a in COLLECTIONS["omics"]().items()]
    run_tool(
        tools, shell, tmp_path, "fit", {"tables": [make_dataset("import: table", p) for p in paths]}
    )
    model = Artifact.load(tmp_path / "model.qza").view(jr.JointRPCAModel)
    assert model.omics == ["table1", "table2", "table3"]
