"""bootstrap, and the two steps that let its resamples run in parallel."""

from itertools import pairwise
from typing import Any

import numpy as np
from qiime2.plugin import List, Plugin

from ...ordination.model import JointRPCAModel
from ...ordination.results import bootstrap as resampling
from ...ordination.results.bootstrap import JointRPCAResamples
from ...tables.collection import MultiOmicTables
from .. import types
from ..outputs import convert_arguments
from ..parameter_types import POSITIVE_INT, Spec
from ..registration import register_action
from ..signatures import inherit_parameters
from ..workarounds import track_steps


@inherit_parameters(JointRPCAModel.bootstrap, move_after={"n_batches": "group_column"})
def bootstrap(
    ctx: Any, model: Any, tables: Any, n_resamples: int, n_batches: int = 4, **arguments: Any
) -> Any:
    """Say how sure the loadings and edges are.

    Refits the model on resampled samples or subjects. The result is the same model with
    intervals for its loadings and how often each feature is among the top, which the other actions
    then use. Edges get their support from it only if feature-network is run without tables.
    Batches run in parallel under --parallel.
    """
    resampling.validate_resample_size(model.view(JointRPCAModel), n_resamples)
    bounds = np.unique(np.linspace(1, n_resamples + 1, n_batches + 1, dtype=int)).tolist()
    with track_steps(ctx, "bootstrap", len(bounds)) as run_action:
        batches = [
            run_action("resample", model, tables, stop - start, first=start, **arguments)[0]
            for start, stop in pairwise(bounds)
        ]
        return run_action("merge_resamples", model, tables, batches)[0]


@inherit_parameters(JointRPCAModel.bootstrap, move_after={"first": "n_resamples"})
def resample(
    model: JointRPCAModel,
    tables: MultiOmicTables,
    n_resamples: int = 25,
    first: int = 1,
    **arguments: Any,
) -> JointRPCAResamples:
    """Refit a model on a batch of resamples.

    A step of bootstrap.
    """
    arguments = convert_arguments(arguments)
    return resampling.fit_resamples(model, tables, n_resamples, first=first, **arguments)


def merge_resamples(
    model: JointRPCAModel, tables: MultiOmicTables, resamples: JointRPCAResamples
) -> JointRPCAModel:
    """Add batches of resamples to their model.

    A step of bootstrap.
    """
    batches: Any = resamples  # a list: the annotation is its members' view type
    return JointRPCAModel.from_fit(resampling.merge_resamples(model, tables, batches))


def register(plugin: Plugin) -> None:
    specs = {
        "tables": Spec(types.Tables, "The tables that the model was fitted on."),
        "bootstrapped_model": Spec(types.JointRPCAModel, "The model, with its uncertainty."),
        "resamples": Spec(List[types.JointRPCAResamples], "Results of resample."),
    }
    batch_specs = specs | {
        "n_resamples": Spec(POSITIVE_INT, "The number of resamples in this batch."),
        "resamples": Spec(types.JointRPCAResamples, "The refits, aligned to the model."),
    }
    register_action(plugin, bootstrap, ["bootstrapped_model"], specs=specs)
    register_action(plugin, resample, ["resamples"], specs=batch_specs)
    register_action(plugin, merge_resamples, ["bootstrapped_model"], specs=specs)
