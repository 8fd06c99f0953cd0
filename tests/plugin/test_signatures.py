"""Actions inherit their parameters from the Python API."""

import inspect
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pytest
from qiime2.plugin import Bool, List, Metadata, Str
from qiime2.sdk import PluginManager

from q2_jointrpca.plugin.parameter_types import get_qiime_type
from q2_jointrpca.plugin.signatures import inherit_parameters

ACTIONS = PluginManager().plugins["jointrpca"].actions


def run_analysis(
    tables: dict,
    rank: int = 3,
    *,
    fold: int | None = None,
    metadata: "pd.DataFrame | None" = None,
    columns: Sequence[str] | None = None,
    new_setting: bool = False,
):
    """Stand in for a function of the Python API."""


def test_action_inherits_order_defaults_and_annotations():
    @inherit_parameters(run_analysis, exclude=["fold"], move_after={"title": "metadata"})
    def action(ctx, tables: list, rank: int = 5, title: str | None = None, **arguments) -> tuple:
        pass

    def expected(
        ctx,
        tables: list,
        rank: int = 5,
        metadata: pd.DataFrame = None,
        title: str = None,  # noqa: RUF013 - QIIME 2 takes no union as a view type
        columns: Sequence[str] = None,  # noqa: RUF013
        new_setting: bool = False,
    ) -> tuple:
        pass

    assert inspect.signature(action) == inspect.signature(expected)


@pytest.mark.parametrize(
    ("name", "expected"), [("metadata", Metadata), ("columns", List[Str]), ("new_setting", Bool)]
)
def test_qiime_type_follows_from_the_annotation(name, expected):
    parameters = inspect.signature(run_analysis, eval_str=True).parameters
    assert get_qiime_type(parameters[name]) == expected


def test_error_names_a_parameter_without_a_qiime_type():
    parameter = inspect.Parameter("path", inspect.Parameter.KEYWORD_ONLY, annotation=Path)
    with pytest.raises(TypeError, match=r"'path: pathlib.*Path' has no QIIME 2 type"):
        get_qiime_type(parameter)


@pytest.mark.parametrize("wrapper_name", ["__call__", "asynchronous", "parallel"])
def test_artifact_api_signatures_equal_the_registered_ones(wrapper_name):
    """Fail if QIIME 2 copies an action's ``__signature__``, with ``ctx``, to its wrappers."""
    for action in ACTIONS.values():
        parameters = inspect.signature(getattr(action, wrapper_name)).parameters
        actual = [(name, parameter.annotation) for name, parameter in parameters.items()]
        specs = action.signature.signature_order
        assert actual == [(name, spec.qiime_type) for name, spec in specs.items()]


# Positional calls depend on these indices, so a new setting must come last in the Python API.
@pytest.mark.parametrize(
    ("action", "name", "expected_index"),
    [
        ("joint_rpca", "n_components", 4),
        ("joint_rpca", "min_components", 25),
        ("analyze", "name_column", 24),
        ("analyze", "min_components", 28),
        ("cross_validate", "fold", 7),
        ("cross_validate", "numeric_columns", 24),
        ("analyze_vsp", "diagnose", 4),
        ("analyze_vsp", "find_subjects", 20),
    ],
)
def test_parameters_keep_their_positions(action, name, expected_index):
    assert list(ACTIONS[action].signature.signature_order).index(name) == expected_index
