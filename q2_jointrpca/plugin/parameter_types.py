"""The QIIME 2 types of inputs, parameters and outputs."""

import inspect
from collections.abc import Sequence
from typing import Any, NamedTuple

import pandas as pd
import qiime2
from q2_types.distance_matrix import DistanceMatrix
from qiime2.plugin import (
    Bool,
    Choices,
    Float,
    Int,
    List,
    Metadata,
    Range,
    Str,
    Threads,
    Visualization,
)

from .._utils.docstrings import ALIGN_TO_HELP, VSP_HELP
from .._utils.limits import JOINT_RANK, VSP_RANK
from ..communities.topics import SAMPLE_WEIGHTINGS
from ..ordination.network.covariance import MEASURES
from ..ordination.network.edges import SCOPES
from ..ordination.results.bootstrap import MIN_RESAMPLE_COUNT
from ..ordination.settings import MAX_AUTO_RANK, ORDINATIONS, SOLVERS, WEIGHTINGS, ZEROS
from ..solvers.normalized_svd import TRANSFORMS as VSP_TRANSFORMS
from ..tables.table import TRANSFORMS
from ..tables.taxonomy import RANKS
from . import types
from .signatures import strip_optional


class Spec(NamedTuple):
    """The QIIME 2 type and the help text of an input, a parameter or an output."""

    qiime_type: Any
    description: str


POSITIVE_INT = Int % Range(1, None)
NONNEGATIVE_INT = Int % Range(0, None)
POSITIVE_FLOAT = Float % Range(0, None, inclusive_start=False)
NONNEGATIVE_FLOAT = Float % Range(0, None)
_JOINT_RANK_TYPE = Int % Range(1, JOINT_RANK.maximum, inclusive_end=True)
_VSP_RANK_TYPE = Int % Range(1, VSP_RANK.maximum, inclusive_end=True)

ARTIFACT_SPECS = {
    "tables": Spec(
        types.Tables,
        "The omic tables, as name:file or without names. Prepared and plain tables may mix, and "
        "a sample may lack some of them.",
    ),
    "table": Spec(types.Table, "One table."),
    "model": Spec(types.JointRPCAModel, "The Joint-RPCA model."),
    "align_to": Spec(types.JointRPCAModel, ALIGN_TO_HELP),
    "biplot": Spec(types.Biplot, "Scores and loadings, for Emperor. For Qurro, use split-biplot."),
    "distance_matrix": Spec(DistanceMatrix, "Euclidean distances between the samples' scores."),
    "cross_validation_error": Spec(types.JointRPCACrossValidation, "Held-out errors, for plot-cv."),
    "prediction": Spec(types.OutcomePrediction, "The performance, predictions and signature."),
    "network": Spec(types.MultiOmicNetwork, "The network; its export has GraphML for Cytoscape."),
    "report": Spec(Visualization, "The report."),
}
# Names whose meaning differs in the actions of Vintage Sparse PCA.
VSP_SPECS = {
    "model": Spec(types.VSPModel, "The Vintage Sparse PCA model."),
    "biplot": Spec(types.Biplot, "The factors of the samples and of the features, for Emperor."),
    "n_components": Spec(_VSP_RANK_TYPE | Str % Choices("auto"), VSP_HELP["n_components"]),
    "transform": Spec(Str % Choices(list(VSP_TRANSFORMS)), VSP_HELP["transform"]),
}

_TYPE_BY_ANNOTATION: dict[Any, Any] = {
    bool: Bool,
    int: Int,
    float: Float,
    str: Str,
    Sequence[str]: List[Str],
    pd.DataFrame: Metadata,
    qiime2.Metadata: Metadata,
}
# Only the parameters with a range or choices, which an annotation does not state.
_TYPE_BY_NAME = {
    "threads": Threads,
    "random_seed": NONNEGATIVE_INT,
    # Tables
    "min_sample_count": NONNEGATIVE_FLOAT,
    "min_feature_count": NONNEGATIVE_FLOAT,
    "min_feature_frequency": Float % Range(0, 100),
    "transform": Str % Choices(list(TRANSFORMS)),
    "pseudocount": POSITIVE_FLOAT,
    "weight": POSITIVE_FLOAT,
    # Joint-RPCA
    "n_components": _JOINT_RANK_TYPE | Str % Choices("auto"),
    "max_iterations": POSITIVE_INT,
    "min_components": Int % Range(1, MAX_AUTO_RANK, inclusive_end=True),
    "tolerance": Float % Range(1e-12, 1),
    "n_test_samples": POSITIVE_INT,
    "solver": Str % Choices(SOLVERS),
    "zeros": Str % Choices(ZEROS),
    "weighting": Str % Choices(WEIGHTINGS),
    "ordinate": Str % Choices(ORDINATIONS),
    # Cross-validation and the bootstrap
    "max_components": _JOINT_RANK_TYPE,
    "n_folds": Int % Range(2, None),
    "n_repeats": POSITIVE_INT,
    "fold": POSITIVE_INT,
    "n_resamples": Int % Range(MIN_RESAMPLE_COUNT, None),
    "first": POSITIVE_INT,
    "n_batches": POSITIVE_INT,
    # Prediction
    "n_permutations": NONNEGATIVE_INT,
    "signature_size": POSITIVE_INT,
    # Interpretation
    "n_features": POSITIVE_INT,
    "measure": Str % Choices(MEASURES),
    "threshold": NONNEGATIVE_FLOAT,
    "max_neighbors": POSITIVE_INT,
    "scope": Str % Choices(SCOPES),
    "min_samples": NONNEGATIVE_INT,
    # Vintage Sparse PCA
    "tau_row": NONNEGATIVE_FLOAT,
    "tau_col": NONNEGATIVE_FLOAT,
    "taxonomic_rank": Str % Choices(RANKS),
    "n_best": POSITIVE_INT,
    "sample_weighting": Str % Choices(SAMPLE_WEIGHTINGS),
}


def get_qiime_type(parameter: inspect.Parameter) -> Any:
    """Return the QIIME 2 type for the name of `parameter`, or else for its annotation."""
    if parameter.name in _TYPE_BY_NAME:
        return _TYPE_BY_NAME[parameter.name]
    annotation = strip_optional(parameter.annotation)
    if annotation not in _TYPE_BY_ANNOTATION:
        raise TypeError(f"Parameter '{parameter}' has no QIIME 2 type. Add it to _TYPE_BY_NAME.")
    return _TYPE_BY_ANNOTATION[annotation]
