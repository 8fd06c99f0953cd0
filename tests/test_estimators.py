"""The scikit-learn transformers."""

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks, validation

import q2_jointrpca as jr
from q2_jointrpca import example_data
from q2_jointrpca.estimators import VSP, JointRPCA

pytestmark = pytest.mark.filterwarnings("ignore::q2_jointrpca.JointRPCAWarning")
COHORT = example_data.cohort(20)
JOINED_TABLES = pd.concat(COHORT.tables, axis=1)
# These checks fit two features, and a composition of two has nothing to ordinate.
TWO_FEATURE_CHECKS = {
    "check_estimators_overwrite_params",
    "check_estimators_fit_returns_self",
    "check_readonly_memmap_input",
    "check_fit_idempotent",
    "check_fit_check_is_fitted",
    "check_n_features_in",
}


@pytest.mark.skipif(not hasattr(validation, "validate_data"), reason="needs the tags of 1.6")
@pytest.mark.parametrize(
    ("estimator", "allowed_failures"),
    [
        (JointRPCA(1), TWO_FEATURE_CHECKS),
        (JointRPCA(1, table_transform="log"), set()),
        (JointRPCA(1, table_transform="none"), set()),
        (VSP(), set()),
    ],
)
def test_estimators_pass_the_scikit_learn_checks(estimator, allowed_failures):
    results = estimator_checks.check_estimator(estimator, on_fail=None, on_skip=None)
    failed = {r["check_name"]: str(r["exception"]) for r in results if r["status"] == "failed"}
    assert len(results) > 40
    assert set(failed) <= allowed_failures
    assert all("needs at least 3 features" in message for message in failed.values())


def test_multi_omic_scores_equal_those_of_fit():
    estimator = JointRPCA(zeros="censored", table_transform={"proteins": "clr"})
    scores = estimator.set_output(transform="pandas").fit_transform(JOINED_TABLES)
    expected = jr.fit(jr.prepare_tables(COHORT.tables, "proteins", "clr"), zeros="censored").scores
    assert scores.index.equals(JOINED_TABLES.index)
    assert np.allclose(scores, expected, atol=1e-3)
    assert np.allclose(
        estimator.transform(JOINED_TABLES.iloc[[5, 5, 2], ::-1]), scores.iloc[[5, 5, 2]]
    )


def test_a_sparse_matrix_gives_the_factors_of_vsp():
    table = example_data.simulate_survey(60, 120).tables["microbes"]
    factors = VSP(4).fit_transform(sparse.csr_matrix(table))
    assert np.allclose(factors, jr.vsp(table, 4).sample_factors, atol=1e-5)


@pytest.mark.parametrize("estimator", [JointRPCA(), VSP(2)])
def test_an_empty_sample_gets_a_row_of_zeros(estimator):
    table = COHORT.tables["microbes"]
    with pytest.warns(jr.JointRPCAWarning, match="'row 2'"):
        scores = estimator.fit(table).transform(table[:3].mul([1, 0, 1], axis=0))
    assert scores.any(axis=1).tolist() == [True, False, True]


def test_pipelines_predict_labels_under_cross_validation():
    pipeline = make_pipeline(JointRPCA(), LogisticRegression())
    diagnosis = COHORT.metadata["diagnosis"]
    search = GridSearchCV(pipeline, {"jointrpca__n_components": [1, 2]}, cv=3, error_score="raise")
    assert search.fit(JOINED_TABLES, diagnosis).best_score_ > 0.9
    assert (
        cross_val_score(pipeline, JOINED_TABLES, diagnosis.sample(frac=1, random_state=0)).mean()
        < 0.7
    )
    survey = example_data.simulate_survey(80, 120)
    pipeline = make_pipeline(VSP(4), LogisticRegression())
    assert (
        cross_val_score(pipeline, survey.tables["microbes"], survey.metadata["habitat"]).min() > 0.8
    )
