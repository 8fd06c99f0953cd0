"""The semantic types. Their names are global in QIIME 2: a clash stops every plugin loading."""

from functools import reduce
from operator import or_

from q2_types import feature_table
from q2_types.feature_table import FeatureTable
from q2_types.ordination import PCoAResults
from qiime2.plugin import Collection, Properties, SemanticType

MultiOmicTables = SemanticType("MultiOmicTables")
JointRPCAModel = SemanticType("JointRPCAModel")
JointRPCACrossValidation = SemanticType("JointRPCACrossValidation")
JointRPCAResamples = SemanticType("JointRPCAResamples")
MultiOmicNetwork = SemanticType("MultiOmicNetwork")
OutcomePrediction = SemanticType("OutcomePrediction")
VSPModel = SemanticType("VSPModel")

# Older releases of q2-types lack the last two.
_CONTENT_NAMES = ("Frequency", "RelativeFrequency", "Normalized", "Unconstrained")
_content_types = [
    getattr(feature_table, name) for name in _CONTENT_NAMES if hasattr(feature_table, name)
]

Table = FeatureTable[reduce(or_, _content_types)] | MultiOmicTables
Tables = Collection[Table]
Biplot = PCoAResults % Properties("biplot")
