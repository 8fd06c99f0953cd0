"""Rotate a joint model by varimax, into sparse modules that span the omics."""

import numpy as np

from ..._utils.parallel import create_thread_pool
from ...communities.fitted import FittedFactors
from ...communities.settings import RotationSettings
from ...solvers.varimax import rotate_both_sides
from ..fitted import FittedModel
from .description import describe_fit
from .loadings import get_model_feature_names


def rotate_model(model: FittedModel, settings: RotationSettings) -> FittedFactors:
    singular_values = model.latent_space.axes.singular_values
    scores = model.sample_fit.scores / np.where(singular_values > 0, singular_values, 1)
    with create_thread_pool(1, 0):
        factors = rotate_both_sides(
            model.loadings.to_numpy(),
            singular_values,
            scores,
            settings.kaiser_normalize_u,
            settings.kaiser_normalize_v,
        )
    features = (
        get_model_feature_names(model, None, None).to_frame().assign(omic=model.feature_omics)
    )
    return FittedFactors(
        vsp_settings=None,
        rotation=settings,
        feature_ids=model.feature_ids,
        sample_ids=model.sample_ids,
        factors=factors,
        scaling=None,
        sample_weights=factors.y,
        annotations=features,
        account=tuple(entry for omic in model.encoding.omics for entry in omic.dropped),
        cautions=model.cautions,
        joint_methods=describe_fit(model),
    )
