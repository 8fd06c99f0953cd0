"""Offline HTML reports. Importing this loads the chart libraries, so nothing else imports it."""

from .communities.page import plot_mixing_matrix, summarize_vsp
from .cross_validation import plot_cv
from .feature_tests import plot_feature_tests
from .joint_rpca.page import summarize
from .network import plot_network
from .prediction import plot_prediction
from .replication import plot_replication
from .trajectories import plot_trajectories

__all__ = [
    "plot_cv",
    "plot_feature_tests",
    "plot_mixing_matrix",
    "plot_network",
    "plot_prediction",
    "plot_replication",
    "plot_trajectories",
    "summarize",
    "summarize_vsp",
]
