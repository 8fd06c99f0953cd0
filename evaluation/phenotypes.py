"""Each study's phenotype, its train/test splits, and scores of class separation."""

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from . import studies

N_SPLITS = 25
COLUMNS = {
    "88-soils": "ph",
    "biocrust": "hours",
    "decomposer": "add_0c_group",
    "emp-2k": "empo_2",
    "franzosa-ibd": "ibd",
    "ibd-2538": "ibd",
    "ihmp": "ibd",
    "ihmp-last": "ibd",
    "ihmp-matched": "ibd",
    "mammalian": "diet",
    "moving-pictures": "BodySite",
    "qiita-10333": "village",
    "sleep-apnea": "exposure_type",
}
# gemelli needs minutes and many gigabytes for each split of these unless they are filtered.
MIN_PREVALENCE = {"emp-2k": 0.01, "qiita-10333": 0.02}


def load_labelled_samples(name: str) -> tuple[studies.Study, pd.Series]:
    """Load the complete samples and their classes. A numeric phenotype is split at its median."""
    tables, metadata = studies.load_complete_samples(name, MIN_PREVALENCE.get(name, 0))
    labels = metadata[COLUMNS[name]].dropna()
    if pd.api.types.is_numeric_dtype(labels):
        labels = labels > labels.median()
    labels = labels[labels.map(labels.value_counts()) >= 4].astype(str)
    return studies.subset_samples(tables, labels.index), labels


def draw_splits(labels: pd.Series, count: int = N_SPLITS) -> list[pd.DataFrame]:
    """Draw `count` stratified 75/25 splits, each as metadata with the column ``split``."""
    splitter = StratifiedShuffleSplit(count, test_size=0.25, random_state=0)
    indices = np.arange(len(labels))
    return [
        pd.DataFrame({"split": np.where(np.isin(indices, test), "test", "train")}, labels.index)
        for _, test in splitter.split(indices, labels)
    ]


def predict_class_probabilities(
    scores: pd.DataFrame, labels: pd.Series, split: pd.DataFrame, *, linear: bool
) -> pd.DataFrame:
    """Return test samples x classes, by nine nearest neighbours (fewer in small studies).

    If `linear`, use a logistic regression, which is invariant to the scale of the axes.
    """
    train = split.index[split["split"] == "train"]
    test = split.index[split["split"] == "test"]
    classifier = (
        make_pipeline(StandardScaler(), LogisticRegression())
        if linear
        else KNeighborsClassifier(min(9, len(train) // 3))
    )
    classifier.fit(scores.loc[train], labels[train])
    return pd.DataFrame(classifier.predict_proba(scores.loc[test]), test, classifier.classes_)


def compute_held_out_auc(
    scores: pd.DataFrame, labels: pd.Series, split: pd.DataFrame, *, linear: bool = False
) -> float:
    """Return the AUC of the test samples of `split`, averaged over the classes."""
    probabilities = predict_class_probabilities(scores, labels, split, linear=linear)
    return float(
        np.mean(
            [
                roc_auc_score(labels[probabilities.index] == label, probabilities[label])
                for label in probabilities
            ]
        )
    )
