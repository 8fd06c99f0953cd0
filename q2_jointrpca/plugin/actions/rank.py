"""select-rank, and the two steps that let its folds run in parallel."""

from typing import Any

from qiime2.plugin import List, Plugin, Visualization

from ...ordination import api
from ...ordination.cross_validation.result import JointRPCACrossValidation
from ...tables.collection import MultiOmicTables
from .. import types
from ..outputs import convert_arguments
from ..parameter_types import Spec
from ..registration import register_action
from ..signatures import inherit_parameters
from ..workarounds import track_steps


@inherit_parameters(api.select_rank, exclude=["fold"])
def select_rank(ctx: Any, tables: Any, **arguments: Any) -> tuple:
    """Choose the number of axes.

    Predicts hidden entries of held-out samples at every rank from 0, and compares the singular
    values with those of permuted tables. Folds run in parallel under --parallel.
    """
    fold_count = arguments["n_folds"] * arguments["n_repeats"]
    with track_steps(ctx, "select-rank", fold_count + 2) as run_action:
        folds = [
            run_action("cross_validate", tables, fold=fold, **arguments)[0]
            for fold in range(1, fold_count + 1)
        ]
        (errors,) = run_action("merge_cross_validation", folds)
        return errors, run_action("plot_cv", [errors])[0]


@inherit_parameters(api.select_rank, move_after={"fold": "threads"})
def cross_validate(tables: MultiOmicTables, **arguments: Any) -> JointRPCACrossValidation:
    """Cross-validate over ranks: all folds, or one.

    A step of select-rank.
    """
    return api.select_rank(tables, **convert_arguments(arguments))


def merge_cross_validation(folds: JointRPCACrossValidation) -> JointRPCACrossValidation:
    """Merge the folds of a cross-validation.

    A step of select-rank.
    """
    return JointRPCACrossValidation.merge(folds)  # type: ignore[arg-type]


def register(plugin: Plugin) -> None:
    specs = {
        "visualization": Spec(Visualization, "The error curves and the suggested rank."),
        "folds": Spec(List[types.JointRPCACrossValidation], "Results of cross-validate."),
    }
    register_action(plugin, select_rank, ["cross_validation_error", "visualization"], specs=specs)
    register_action(plugin, cross_validate, ["cross_validation_error"])
    register_action(plugin, merge_cross_validation, ["cross_validation_error"], specs=specs)
