import numpy as np
import pytest
from qiime2 import Artifact, Metadata

import q2_jointrpca as jr
from q2_jointrpca.plugin.actions import analyses
from tests.support import simulate_small_tables

SINGLETONS = ["singleton-0", "singleton-1"]


@pytest.fixture(scope="module")
def table():
    table = simulate_small_tables()["microbes"].copy()
    for index, name in enumerate(SINGLETONS):
        table[name] = 5 * (np.arange(len(table)) == index)
    return table


def test_unfitted_features_are_omitted_only_above_the_limit(actions, table):
    model = jr.fit({"microbes": table})
    artifact = Artifact.import_data("JointRPCAModel", model)
    complete = model.feature_loadings()
    fitted = complete.drop(SINGLETONS)
    for limit, expected in (
        (None, complete),
        (len(complete), complete),
        (len(complete) - 1, fitted),
    ):
        (loadings,) = actions.feature_loadings(artifact, omit_unfitted_above=limit)
        actual = loadings.view(Metadata).to_dataframe()
        assert list(actual.index) == list(expected.index)
        numeric_columns = expected.select_dtypes("number")
        np.testing.assert_allclose(actual[numeric_columns.columns], numeric_columns, rtol=1e-8)


def test_analyze_omits_the_unfitted_features_of_a_large_model(actions, table, monkeypatch):
    monkeypatch.setattr(analyses, "OMIT_UNFITTED_ABOVE", 10)
    results = actions.analyze([Artifact.import_data("FeatureTable[Frequency]", table)])
    assert list(results.loadings.view(Metadata).ids) == list(table.columns.drop(SINGLETONS))
