"""Joint-RPCA and VSP as scikit-learn transformers. Rows are samples, identified by index."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import validation

from ._utils.docstrings import HELP, VSP_HELP, document_parameters
from ._utils.formatting import format_truncated_list
from ._utils.validation import validate_choice
from .communities.api import vsp
from .ordination.api import fit
from .simulate import make_sequential_ids
from .tables.collection import MultiOmicTables
from .tables.table import TRANSFORMS, OmicTable, create_omic_table


class _Transformer(ClassNamePrefixFeaturesOutMixin, TransformerMixin, BaseEstimator):
    _allows_nan = False

    @property
    def _requires_nonnegative(self) -> bool:
        raise NotImplementedError

    @property
    def _n_features_out(self) -> int:
        return self.model_.n_components

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self._allows_nan
        tags.input_tags.positive_only = self._requires_nonnegative
        return tags

    def _align_columns(self, X: Any, *, reset: bool) -> Any:
        """Order the columns of `X` as in `fit`. scikit-learn checks only string labels."""
        is_flat_frame = isinstance(X, pd.DataFrame) and X.columns.nlevels == 1
        has_nonstring_labels = is_flat_frame and X.columns.inferred_type != "string"
        if reset:
            self._column_labels = X.columns if has_nonstring_labels else None
        elif has_nonstring_labels and self._column_labels is not None:
            if len(unmatched := X.columns.symmetric_difference(self._column_labels)):
                raise ValueError(
                    "X must have the columns that were given to fit, but "
                    f"{format_truncated_list(unmatched)} are in only one of them."
                )
            return X if X.columns.equals(self._column_labels) else X[self._column_labels]
        return X

    def _convert_to_tables(self, X: Any, *, reset: bool) -> list[OmicTable]:
        """Validate `X` and return one table per omic. Without labels, feature IDs are indices."""
        if not reset:
            validation.check_is_fitted(self)
        X = self._align_columns(X, reset=reset)
        min_size = 2 if reset else 1
        options: dict[str, Any] = {
            "accept_sparse": "csc",
            "dtype": np.float64,
            "reset": reset,
            "ensure_min_samples": min_size,
            "ensure_min_features": min_size,
        }
        finite = "allow-nan" if self._allows_nan else True
        if hasattr(validation, "validate_data"):
            matrix = validation.validate_data(self, X, ensure_all_finite=finite, **options)
        else:  # scikit-learn before 1.6, as in QIIME 2 2024.10
            matrix = self._validate_data(X, force_all_finite=finite, **options)
        if self._requires_nonnegative:
            validation.check_non_negative(matrix, type(self).__name__)
        sample_ids = make_sequential_ids("row ", matrix.shape[0])
        columns = getattr(X, "columns", pd.RangeIndex(matrix.shape[1]))
        if not isinstance(columns, pd.MultiIndex):
            names = getattr(self, "feature_names_in_", np.arange(matrix.shape[1]))
            return [create_omic_table(matrix.T, names, sample_ids)]
        omics = columns.get_level_values(0)
        features = columns.get_level_values(-1)
        return [
            create_omic_table(
                matrix[:, omics == omic].T, features[omics == omic], sample_ids, str(omic)
            )
            for omic in omics.unique()
        ]


class JointRPCA(_Transformer):
    """Joint-RPCA. Several omics are a frame with (omic, feature) columns.

    A sample that lacks an omic has NaN there. One that has none of the model's features gets scores
    of 0, which is the mean, with a warning. After `fit`, the whole model is `model_`.
    """

    _allows_nan = True

    @document_parameters()
    def __init__(
        self,
        n_components: int | str = 3,
        *,
        table_transform: str | Mapping[str, str] | None = None,
        zeros: str | None = None,
        weighting: str = "entries",
        solver: str = "als",
        min_feature_count: float = 0,
        min_feature_frequency: float = 0,
        max_iterations: int | None = None,
        tolerance: float = 0.01,
        whiten: bool = False,
        threads: int = 1,
    ) -> None:
        """
        Parameters
        ----------
        table_transform : str or dict, optional
            The `transform` of `prepare_tables`, for all omics or by omic; 'rclr' unless set.
        {shared}
        """
        self.n_components = n_components
        self.table_transform = table_transform
        self.zeros = zeros
        self.weighting = weighting
        self.solver = solver
        self.min_feature_count = min_feature_count
        self.min_feature_frequency = min_feature_frequency
        self.max_iterations = max_iterations
        self.tolerance = tolerance
        self.whiten = whiten
        self.threads = threads

    @property
    def _requires_nonnegative(self) -> bool:
        """False with a transform per omic: the fit then rejects negative values itself."""
        name = self.table_transform or "rclr"
        return isinstance(name, str) and name in TRANSFORMS and TRANSFORMS[name].has_abundances

    def fit(self, X: Any, y: Any = None) -> JointRPCA:
        """Fit the axes to `X`, samples x features. `y` is ignored."""
        tables = self._convert_to_tables(X, reset=True)
        settings = self.get_params()
        transforms = settings.pop("table_transform") or {}
        if not isinstance(transforms, Mapping):
            transforms = {table.name: transforms for table in tables}
        for name in transforms:
            validate_choice("An omic of table_transform", name, [table.name for table in tables])
        prepared = tuple(
            replace(table, transform=transforms[table.name], transform_is_stated=True)
            if table.name in transforms
            else table
            for table in tables
        )
        self.model_ = fit(MultiOmicTables(tables=prepared), **settings)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the scores of `X`, samples x axes."""
        tables = self._convert_to_tables(X, reset=False)
        scores = self.model_.transform(MultiOmicTables(tables=tuple(tables)), threads=self.threads)
        return scores.reindex(tables[0].sample_ids, fill_value=0).to_numpy(copy=True)


class VSP(_Transformer):
    """Vintage Sparse PCA of one table.

    A sample that is empty gets factors of 0. After `fit`, the whole model is `model_`.
    """

    @document_parameters(HELP | VSP_HELP)
    def __init__(
        self,
        n_components: int | str = "auto",
        *,
        table_transform: str = "sqrt",
        normalize_depth: bool = True,
        center: bool | None = None,
        degree_normalize: bool = True,
        renormalize: bool = True,
        min_feature_count: float = 0,
        min_feature_frequency: float = 0,
        random_state: int | None = 0,
    ) -> None:
        """
        Parameters
        ----------
        table_transform : str, default 'sqrt'
            The `transform` of `vsp`.
        random_state : int, default 0
            The seed of the permuted tables, which 'auto' compares with.
        {shared}
        """
        self.n_components = n_components
        self.table_transform = table_transform
        self.normalize_depth = normalize_depth
        self.center = center
        self.degree_normalize = degree_normalize
        self.renormalize = renormalize
        self.min_feature_count = min_feature_count
        self.min_feature_frequency = min_feature_frequency
        self.random_state = random_state

    @property
    def _requires_nonnegative(self) -> bool:
        return self.table_transform != "none"

    def fit(self, X: Any, y: Any = None) -> VSP:
        """Fit the factors to `X`, samples x features. `y` is ignored."""
        settings = self.get_params()
        settings["transform"] = settings.pop("table_transform")
        settings["random_seed"] = settings.pop("random_state") or 0
        tables = self._convert_to_tables(X, reset=True)
        self.model_ = vsp(MultiOmicTables(tables=tuple(tables)), **settings)
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return the factors of `X`, samples x factors."""
        tables = self._convert_to_tables(X, reset=False)
        factors = self.model_.transform(MultiOmicTables(tables=tuple(tables)))
        return factors.reindex(tables[0].sample_ids, fill_value=0).to_numpy(copy=True)
