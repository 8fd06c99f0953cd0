"""The stored data of a Vintage Sparse PCA, and its labelled views."""

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from .._utils.model_warnings import ModelWarning, format_warnings
from .._utils.validation import validate_integer
from ..solvers.normalized_svd import Scaling
from ..solvers.varimax import Factors
from ..storage.serializers import validate_stored, validate_stored_array
from ..tables import ordination
from ..tables.floors import ZeroReplacement
from ..tables.table import DroppedIds, build_dropped_frame
from .clusters import (
    BASELINE,
    MIN_MODULE_LOADING,
    MIN_SAMPLE_LOADING,
    UNASSIGNED,
    Membership,
    append_baseline,
    assign_by_argmax,
    encode_one_hot,
)
from .settings import RotationSettings, VSPSettings

if TYPE_CHECKING:
    from skbio import OrdinationResults


@dataclass(frozen=True, eq=False, kw_only=True)
class FittedFactors:
    """The stored data of a `VSPModel` and its labelled views, without the analyses of them."""

    # A fit to a table has vsp_settings and a scaling; a rotated Joint-RPCA model has a rotation.
    vsp_settings: VSPSettings | None
    rotation: RotationSettings | None
    feature_ids: pd.Index
    sample_ids: pd.Index
    factors: Factors
    scaling: Scaling | None
    # Samples x k: the topics of sample_weighting="loadings", before clipping.
    sample_weights: np.ndarray
    annotations: pd.DataFrame | None
    account: tuple[DroppedIds, ...]
    zero_replacement: ZeroReplacement | None = None  # None if any were taken as measured
    cautions: tuple[ModelWarning, ...]
    factor_means: np.ndarray | None = None  # 2 x k: what `recenter` added to Z and to Y
    spectrum: pd.DataFrame | None = None  # axis, singular_value, permuted, above
    localization: pd.DataFrame | None = None  # tau_factor, side, axis, ipr
    common_depth: float | None = None  # None unless depth was normalised
    # These three are None for a rotation, and for a model of release 0.1.0.
    membership: Membership | None = None
    feature_totals: np.ndarray | None = None
    sample_totals: np.ndarray | None = None
    joint_methods: str | None = None  # for a rotation: how the joint model was fitted
    # Samples x communities, from `sum_member_features`. None for a rotation, and before 0.3.0.
    member_sums: np.ndarray | None = None

    def validate_consistency(self) -> None:
        """Raise StorageError if the shapes of the stored arrays disagree."""
        feature_count = len(self.feature_ids)
        sample_count = len(self.sample_ids)
        rank = self.n_components
        validate_stored(
            self.feature_ids.is_unique and self.sample_ids.is_unique, "An ID is duplicated."
        )
        validate_stored(
            (self.vsp_settings is None) == (self.scaling is None) == self.is_rotated_joint_model,
            "Expected either vsp_settings and scaling, or rotation.",
        )
        validate_stored_array("Z", self.factors.z, feature_count, rank)
        validate_stored_array("B", self.factors.b, rank, rank)
        validate_stored_array("Y", self.factors.y, sample_count, rank)
        validate_stored_array("ipr", self.factors.ipr, 2, rank)
        validate_stored_array("sample_weights", self.sample_weights, sample_count, rank)
        if self.scaling is not None:
            validate_stored_array("row_scales", self.scaling.row_scales, feature_count)
        if self.membership is not None:
            validate_stored_array("of_samples", self.membership.of_samples, sample_count)
            rows = self.membership.amounts.shape[0]
            validate_stored(
                rows == feature_count, f"amounts has {rows} rows; expected {feature_count}."
            )
        if self.member_sums is not None:
            validate_stored_array(
                "member_sums", self.member_sums, sample_count, len(self.community_names)
            )

    @property
    def settings(self) -> VSPSettings | RotationSettings | None:
        """The parameters of the fit, or of the rotation, as attributes."""
        return self.vsp_settings or self.rotation

    @property
    def notes(self) -> tuple[str, ...]:
        """The warning messages of the fit."""
        return format_warnings(self.cautions)

    @property
    def n_components(self) -> int:
        """The number of factors."""
        return len(self.factors.singular_values)

    @property
    def is_rotated_joint_model(self) -> bool:
        """Whether the factors come from `JointRPCAModel.rotate` rather than `vsp`."""
        return self.rotation is not None

    @property
    def factor_names(self) -> list[str]:
        """The names of the factors: F1, F2 and so on."""
        return [f"F{index + 1}" for index in range(self.n_components)]

    @property
    def bare_feature_ids(self) -> pd.Index:
        """The feature IDs without the omic prefix that a rotation adds to duplicated IDs."""
        if not self.is_rotated_joint_model or self.annotations is None:
            return self.feature_ids
        pairs = zip(self.feature_ids, self.annotations["omic"], strict=True)
        return pd.Index([feature_id.removeprefix(f"{omic}:") for feature_id, omic in pairs])

    @property
    def sample_factors(self) -> pd.DataFrame:
        """Y: samples x factors."""
        index = self.sample_ids.rename("sample-id")
        return pd.DataFrame(self.factors.y, index, self.factor_names, copy=True)

    @property
    def feature_factors(self) -> pd.DataFrame:
        """Z: features x factors."""
        index = self.feature_ids.rename("feature-id")
        return pd.DataFrame(self.factors.z, index, self.factor_names, copy=True)

    @property
    def mixing_matrix(self) -> pd.DataFrame:
        """B: rows are the factors of the features, columns those of the samples."""
        return pd.DataFrame(self.factors.b, self.factor_names, self.factor_names, copy=True)

    @property
    def diagonal_share(self) -> float:
        """The share of B's sum of squares that is on its diagonal: 1 for separate communities."""
        return float((self.factors.b.diagonal() ** 2).sum() / (self.factors.b**2).sum())

    @property
    def singular_values(self) -> pd.Series:
        """The singular values of the normalised table, before the rotation."""
        return pd.Series(self.factors.singular_values, self._axes, copy=True)

    @property
    def ipr(self) -> pd.DataFrame:
        """Each singular vector's inverse participation ratio: about 1 / its number of units."""
        return pd.DataFrame(self.factors.ipr.T, self._axes, ["features", "samples"], copy=True)

    @property
    def _axes(self) -> pd.Index:
        return pd.RangeIndex(1, self.n_components + 1, name="axis")

    @property
    def suggested_rank(self) -> int | None:
        """The number of singular values above those of permuted tables; needs `diagnose`."""
        return None if self.spectrum is None else int(self.spectrum["above"].sum())

    def compute_feature_basis(self) -> np.ndarray:
        """Return Z with orthonormal columns, as it was before `renormalize` and `recenter`."""
        z = self.factors.z if self.factor_means is None else self.factors.z - self.factor_means[0]
        scales = np.full(len(z), np.sqrt(len(z)))
        if self.vsp_settings and self.scaling and self.vsp_settings.renormalize:
            scales *= self.scaling.row_scales
        return z / scales[:, None]

    @cached_property
    def community_names(self) -> list[str]:
        """The factor names, followed by 'baseline' if that community has members."""
        has_baseline = self.n_components in self.sample_groups
        return [*self.factor_names, BASELINE] if has_baseline else self.factor_names

    def extend_to_communities(self, loadings: np.ndarray) -> np.ndarray:
        """Return `loadings`, with a column for the baseline if that community has members."""
        return append_baseline(loadings) if BASELINE in self.community_names else loadings

    @property
    def has_abundances(self) -> bool:
        """Whether the model stores non-negative abundances for its communities."""
        return self.membership is not None and self.membership.amounts.min() >= 0

    @property
    def uses_argmax_membership(self) -> bool:
        """Whether release 0.1.0 fitted the model, assigning each unit by its largest loading."""
        return self.membership is None and self.joint_methods is None

    @cached_property
    def sample_groups(self) -> np.ndarray:
        """Each sample's index in `community_names`, or -1 if it is unassigned."""
        if self.membership is not None:
            return self.membership.of_samples
        if self.uses_argmax_membership:
            return self.factors.y.argmax(axis=1)
        return assign_by_argmax(append_baseline(self.factors.y), MIN_SAMPLE_LOADING)

    @cached_property
    def feature_groups(self) -> np.ndarray:
        """Each feature's index in `community_names`, or -1 if it is unassigned."""
        if self.membership is not None:
            return self.membership.assign_features(self.extend_to_communities(self.factors.z))
        z = abs(self.factors.z) if self.is_rotated_joint_model else self.factors.z
        if self.uses_argmax_membership:
            return np.where(z.any(axis=1), z.argmax(axis=1), UNASSIGNED)
        return assign_by_argmax(z, MIN_MODULE_LOADING)

    @cached_property
    def positive_feature_groups(self) -> np.ndarray:
        """`feature_groups`, with -1 for the members of a rotation's module that load negatively."""
        groups = self.feature_groups
        loadings = self.extend_to_communities(self.factors.z)[np.arange(len(groups)), groups]
        return np.where(loadings > 0, groups, UNASSIGNED)

    @property
    def community_sizes(self) -> np.ndarray:
        """The number of samples in each community."""
        is_member = encode_one_hot(self.sample_groups, len(self.community_names))
        return is_member.sum(axis=0).astype(int)

    def decode_groups(self, groups: np.ndarray, ids: pd.Index, side: str) -> pd.Series:
        """Convert the community indices `groups` to names indexed by `ids`. -1 becomes NaN."""
        names = np.array([*self.factor_names, BASELINE, np.nan], dtype=object)
        return pd.Series(names[groups], ids.rename(f"{side}-id"), object, f"{side} community")

    @property
    def sample_clusters(self) -> pd.Series:
        """Each sample's community: a factor, 'baseline' after centring, or NaN if it has none."""
        return self.decode_groups(self.sample_groups, self.sample_ids, "sample")

    @property
    def feature_clusters(self) -> pd.Series:
        """Each feature's community, or NaN if enriched in none. In a rotation, any sign counts."""
        return self.decode_groups(self.feature_groups, self.feature_ids, "feature")

    @property
    def dropped(self) -> pd.DataFrame:
        """The excluded samples and features, with the columns axis, id and reason."""
        return build_dropped_frame([("", self.account)]).drop(columns="table")

    def hubs(self, n_hubs: int = 10) -> pd.DataFrame:
        """List the samples and features of each community with the largest loadings.

        Parameters
        ----------
        n_hubs : int, default 10
            The number of hubs for each factor and side.

        Returns
        -------
        DataFrame
            The columns side, factor, id and loading.
        """
        validate_integer("n_hubs", n_hubs, 1)
        sides = (
            ("sample", self.sample_ids, self.factors.y, self.sample_groups),
            ("feature", self.feature_ids, self.factors.z, self.feature_groups),
        )
        rows = []
        for side, ids, factors, groups in sides:
            for group, loadings in enumerate(self.extend_to_communities(factors).T):
                is_member = (groups == group) & (loadings > 0)
                top = pd.Series(loadings[is_member], ids[is_member]).nlargest(n_hubs)
                rows += [(side, self.community_names[group], *hub) for hub in top.items()]
        return pd.DataFrame(rows, columns=["side", "factor", "id", "loading"])

    def biplot(self) -> "OrdinationResults":
        """Convert the factors to a biplot for scikit-bio and Emperor.

        Returns
        -------
        skbio.OrdinationResults
            Factors are weighted by their share of B's sum of squares, not of the table's variance.
        """
        squares = (self.factors.b**2).sum(axis=0)
        lengths = np.sqrt(squares * len(self.sample_ids) * len(self.feature_ids))
        samples = self.sample_factors
        features = self.feature_factors
        return ordination.build_ordination_results(
            "VSP", samples, features, lengths, squares / squares.sum()
        )
