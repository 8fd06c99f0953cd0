"""The phenotypes that are predicted, and the baseline predictors."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from sklearn.cross_decomposition import PLSRegression
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import RidgeCV
from sklearn.metrics import r2_score, roc_auc_score
from sklearn.preprocessing import StandardScaler

from evaluation import studies

from . import peers

PHENOTYPES = {
    "88-soils": ("ph", "annual_season_temp", "carb_nitro_ratio"),
    "biocrust": ("hours",),
    "decomposer": ("add_0c", "facility", "season"),
    "emp-2k": ("empo_2", "ph"),
    "franzosa-ibd": ("ibd", "diagnosis", "antibiotic", "fecal_calprotectin"),
    "ibd-2538": ("ibd",),
    "ihmp": ("antibiotics",),
    "ihmp-last": ("ibd", "diagnosis"),
    "ihmp-matched": ("ibd", "site", "fecal_calprotectin"),
    "mammalian": ("diet", "digestive_strategy"),
    "moving-pictures": ("BodySite",),
    "qiita-10333": ("village", "accult_score", "room", "surface"),
    "sleep-apnea": ("exposure_type", "age"),
}
SUBJECT_COLUMNS = {
    "decomposer": "subjects",
    "ibd-2538": "host_subject_id",
    "ihmp": "subject",
    "ihmp-matched": "subject",
    "mammalian": "HostSpecies",
    "qiita-10333": "house_number",
    "sleep-apnea": "host_subject_id",
}
# The baselines need dense tables.
MIN_PREVALENCE = {"emp-2k": 0.02, "qiita-10333": 0.02, "decomposer": 0.02, "mammalian": 0.05}
MIN_CLASS_SIZE = 5
CASES = [(name, column) for name, columns in PHENOTYPES.items() for column in columns]


@dataclass(frozen=True, eq=False, kw_only=True)
class Case:
    tables: dict[str, pd.DataFrame]
    metadata: pd.DataFrame  # outcome, and subject if they repeat


def load_case(name: str, column: str) -> Case:
    tables, full_metadata = studies.load_complete_samples(name, MIN_PREVALENCE.get(name, 0))
    metadata = full_metadata[[column]].set_axis(["outcome"], axis=1)
    if name in SUBJECT_COLUMNS:
        metadata["subject"] = full_metadata[SUBJECT_COLUMNS[name]].astype(str)
    metadata = metadata.dropna()
    outcome = metadata["outcome"]
    if outcome.dtype == object:
        metadata = metadata[outcome.map(outcome.value_counts()) >= MIN_CLASS_SIZE]
    frames = {omic: table.loc[metadata.index] for omic, table in studies.to_frames(tables).items()}
    return Case(tables=frames, metadata=metadata)


def score_baselines(
    tables: dict[str, pd.DataFrame], outcome: pd.Series, folds: np.ndarray
) -> dict[str, float]:
    """Return each baseline's AUC or R^2 for `outcome`, cross-validated in `folds`."""
    concatenated = np.hstack([peers.apply_clr(table.to_numpy()) for table in tables.values()])
    is_categorical = outcome.dtype == object
    y = (
        pd.get_dummies(outcome).to_numpy(float)
        if is_categorical
        else outcome.to_numpy(float)[:, None]
    )
    predicted = {name: np.zeros(y.shape) for name in ("ridge", "PLS", "forest")}
    for fold in np.unique(folds):
        is_test = folds == fold
        is_train = ~is_test
        x = StandardScaler().fit(concatenated[is_train]).transform(concatenated)
        linear_models = {"ridge": RidgeCV(np.logspace(0, 6, 13)), "PLS": PLSRegression(3)}
        for name, method in linear_models.items():
            fold_predictions = method.fit(x[is_train], y[is_train]).predict(x[is_test])
            predicted[name][is_test] = fold_predictions.reshape(is_test.sum(), -1)
        if is_categorical:
            forest = RandomForestClassifier(300, random_state=0).fit(
                x[is_train], y[is_train].argmax(1)
            )
            predicted["forest"][np.ix_(is_test, forest.classes_)] = forest.predict_proba(x[is_test])
        else:
            forest = RandomForestRegressor(100, max_features=0.2, random_state=0)
            predicted["forest"][is_test, 0] = forest.fit(x[is_train], y[is_train, 0]).predict(
                x[is_test]
            )
        if is_categorical:
            # Centre as `predict_outcome` does, so that class shares per fold do not bias the AUC.
            for values in predicted.values():
                values[is_test] -= y[is_train].mean(axis=0)
    score = roc_auc_score if is_categorical else r2_score
    return {name: score(y, values) for name, values in predicted.items()}
