"""Builds the plugin. QIIME 2 finds it through the entry point; nothing imports it."""

from importlib.metadata import version

import qiime2.core.exceptions
from qiime2.plugin import Plugin

from ._utils.model_warnings import add_warning_base_class
from .plugin import formats, transformers
from .plugin.actions import (
    analyses,
    downstream,
    interpretation,
    ordination,
    rank,
    reports,
    resampling,
    tables,
    vsp,
)
from .plugin.registration import CITATIONS

plugin = Plugin(
    name="jointrpca",
    version=version("q2-jointrpca"),
    website="https://library.qiime2.org",
    package="q2_jointrpca",
    description=(
        "Joint-RPCA turns any number of sparse, compositional omic tables into one sample "
        "ordination, ranked features per omic and a cross-omic network. Vintage Sparse PCA finds "
        "communities in a large table."
    ),
    short_description="Joint-RPCA and Vintage Sparse PCA for omic tables.",
    citations=[CITATIONS["cordazzovargas2026"]],
)

formats.register(plugin)
transformers.register(plugin)
for action_module in (
    tables,
    ordination,
    rank,
    interpretation,
    resampling,
    vsp,
    reports,
    downstream,
    analyses,
):
    action_module.register(plugin)

# From 2026, the command line shows warnings of this class without --verbose.
if hasattr(qiime2.core.exceptions, "RachisWarning"):
    add_warning_base_class(qiime2.core.exceptions.RachisWarning)
