"""Joint-RPCA and Vintage Sparse PCA for sparse, compositional omic tables. Needs no QIIME 2."""

from ._utils.model_warnings import JointRPCAWarning
from .communities.api import vsp
from .communities.model import VSPModel
from .downstream.differential_abundance import feature_tests
from .downstream.prediction.api import predict_outcome
from .downstream.prediction.evaluation import OutcomePrediction
from .io.reading import read_tables
from .io.writing import write_tables
from .ordination.api import fit, joint_rpca, rpca, select_rank
from .ordination.cross_validation.result import JointRPCACrossValidation
from .ordination.model import JointRPCAModel
from .ordination.network.graph import MultiOmicNetwork
from .tables.collection import MultiOmicTables
from .tables.prepare import apply_transforms, prepare_tables
from .tables.stacking import stack_tables

__all__ = [
    "JointRPCACrossValidation",
    "JointRPCAModel",
    "JointRPCAWarning",
    "MultiOmicNetwork",
    "MultiOmicTables",
    "OutcomePrediction",
    "VSPModel",
    "apply_transforms",
    "feature_tests",
    "fit",
    "joint_rpca",
    "predict_outcome",
    "prepare_tables",
    "read_tables",
    "rpca",
    "select_rank",
    "stack_tables",
    "vsp",
    "write_tables",
]
