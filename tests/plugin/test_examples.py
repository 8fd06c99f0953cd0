"""Every action's usage example, through the Artifact API and through the command line."""

from functools import cache

import pytest
from qiime2 import Artifact, ResultCollection
from qiime2.sdk import PluginManager, usage

from q2_jointrpca.plugin import examples

from .command_line import create_cli_usage

ACTIONS = PluginManager().plugins["jointrpca"].actions
# The default tier runs these within their pipeline's example; their own examples are in `cli`.
PIPELINE_STEPS = {
    *("joint_rpca", "feature_loadings", "feature_network", "summarize", "plot_network"),
    *("vsp", "summarize_vsp"),
    *("cross_validate", "merge_cross_validation", "plot_cv"),
    *("resample", "merge_resamples"),
    *("compute_prediction", "plot_prediction"),
    *("compute_feature_tests", "plot_feature_tests"),
}


@pytest.fixture(scope="module", autouse=True)
def cache_example_inputs():
    """Build each input artifact once for all examples. Artifacts are immutable."""
    with pytest.MonkeyPatch.context() as patch:
        for factories in (examples.ARTIFACTS, examples.COLLECTIONS):
            for name, factory in factories.items():
                patch.setitem(factories, name, cache(factory))
        yield


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=pytest.mark.cli if name in PIPELINE_STEPS else ())
        for name in ACTIONS
    ],
)
def test_example_gives_valid_outputs_through_the_artifact_api(name):
    (example,) = ACTIONS[name].examples.values()
    use = usage.ExecutionUsage()
    example(use)
    variables = use.render()
    for output_name, specification in ACTIONS[name].signature.outputs.items():
        output = variables[output_name].value
        results = list(output.values()) if isinstance(output, ResultCollection) else [output]
        assert results, f"{output_name} is an empty {specification.qiime_type}"
        for result in results:
            if isinstance(result, Artifact):
                result.validate()
            else:
                assert "html" in result.get_index_paths()


@pytest.mark.cli
@pytest.mark.parametrize("name", ACTIONS)
def test_example_saves_every_output_through_the_command_line(name, shell, tmp_path):
    (example,) = ACTIONS[name].examples.values()
    use = create_cli_usage()
    example(use)
    for file, data in use.get_example_data():
        data.save(str(tmp_path / file))
    assert shell(use.render()).count("Saved ") == len(ACTIONS[name].signature.outputs)
