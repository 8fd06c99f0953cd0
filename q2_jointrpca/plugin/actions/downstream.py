"""predict-outcome, feature-tests and plot-trajectories, and the steps of the first two."""

from typing import Any

from q2_types.metadata import ImmutableMetadata
from qiime2 import Metadata
from qiime2.plugin import Plugin

from ..._utils.docstrings import FEATURE_TEST_HELP, OUTCOME_HELP, TRAJECTORY_HELP
from ...downstream import differential_abundance
from ...downstream.prediction import api
from ...downstream.prediction.evaluation import OutcomePrediction
from ...ordination.model import JointRPCAModel
from ...tables.collection import MultiOmicTables
from ..outputs import MetadataTable, convert_arguments
from ..parameter_types import Spec
from ..registration import register_action
from ..signatures import inherit_parameters
from ..workarounds import track_steps
from .reports import import_report


@inherit_parameters(api.predict_outcome)
def predict_outcome(ctx: Any, **arguments: Any) -> tuple:
    """Find how well the omics predict a class or a number.

    Gives the performance in folds that keep subjects whole, with an interval and a permutation P;
    the same for each omic and for the covariates; and a short signature across the omics.
    """
    with track_steps(ctx, "predict-outcome", 2) as run_action:
        (prediction,) = run_action("compute_prediction", **arguments)
        return prediction, run_action("plot_prediction", prediction)[0]


@inherit_parameters(api.predict_outcome)
def compute_prediction(tables: MultiOmicTables, **arguments: Any) -> OutcomePrediction:
    """Predict an outcome, without the report.

    A step of predict-outcome.
    """
    return api.predict_outcome(tables, **convert_arguments(arguments))


def plot_prediction(output_dir: str, prediction: OutcomePrediction) -> None:
    """Report on the prediction of an outcome.

    A step of predict-outcome.
    """
    import_report().plot_prediction(prediction, output_dir)


@inherit_parameters(differential_abundance.feature_tests)
def feature_tests(ctx: Any, **arguments: Any) -> tuple:
    """Test each feature against a column of groups, numbers or stages.

    Tests the observed values of any omic, with zeros as values below the detection limit, and
    allows for depth, covariates and subjects. Effects are relative to the typical feature.
    """
    with track_steps(ctx, "feature-tests", 2) as run_action:
        (tests,) = run_action("compute_feature_tests", **arguments)
        return tests, run_action("plot_feature_tests", tests)[0]


@inherit_parameters(differential_abundance.feature_tests)
def compute_feature_tests(tables: MultiOmicTables, **arguments: Any) -> MetadataTable:
    """Test each feature, without the report.

    A step of feature-tests.
    """
    tests = differential_abundance.feature_tests(tables, **convert_arguments(arguments))
    return MetadataTable(tests)


def plot_feature_tests(output_dir: str, tests: Metadata) -> None:
    """Report on the tests of single features.

    A step of feature-tests.
    """
    import_report().plot_feature_tests(tests.to_dataframe(), output_dir)


def plot_trajectories(
    output_dir: str,
    model: JointRPCAModel,
    sample_metadata: Metadata,
    time_column: str,
    group_column: str | None = None,
    subject_column: str | None = None,
    find_subjects: bool = True,
) -> None:
    """Follow the axes and log-ratios over time, by group.

    Curves with bands, each subject's line, and tests of time, group and their interaction.
    """
    import_report().plot_trajectories(**convert_arguments(locals()))


def register(plugin: Plugin) -> None:
    register_action(plugin, predict_outcome, ["prediction", "report"], descriptions=OUTCOME_HELP)
    register_action(plugin, compute_prediction, ["prediction"], descriptions=OUTCOME_HELP)
    register_action(plugin, plot_prediction)
    specs = {"tests": Spec(ImmutableMetadata, "Each feature's effect, interval, P and q.")}
    register_action(
        plugin, feature_tests, ["tests", "report"], specs=specs, descriptions=FEATURE_TEST_HELP
    )
    register_action(
        plugin, compute_feature_tests, ["tests"], specs=specs, descriptions=FEATURE_TEST_HELP
    )
    register_action(plugin, plot_feature_tests, specs=specs)
    register_action(plugin, plot_trajectories, descriptions=TRAJECTORY_HELP)
