"""Test the description of a fit for a paper's methods section."""

import pytest

import q2_jointrpca as jr
from q2_jointrpca.ordination.results.description import describe_fit

from ..support import create_sample_metadata, simulate_small_tables

TABLES = simulate_small_tables()


@pytest.mark.parametrize("weighting", ["entries", "equal", "balanced"])
def test_description_reports_user_specified_weights(weighting):
    unweighted = describe_fit(jr.fit(TABLES, weighting=weighting))
    assert "multiplied" not in unweighted
    weighted_table = jr.prepare_tables(TABLES["microbes"], "microbes", weight=5)
    unweighted_table = jr.prepare_tables(TABLES["metabolites"], "metabolites")
    weighted = describe_fit(jr.fit([weighted_table, unweighted_table], weighting=weighting))
    assert "weight 5)" in weighted
    assert "multiplied by the omic's stated weight" in weighted


@pytest.mark.parametrize(("n_test", "expected_phrase"), [(1, "1 sample had"), (2, "2 samples had")])
def test_projected_sample_count_agrees_with_its_verb(n_test, expected_phrase):
    metadata = create_sample_metadata(
        TABLES["microbes"], role=["test"] * n_test + ["train"] * (40 - n_test)
    )
    model = jr.fit(TABLES, sample_metadata=metadata, train_test_column="role")
    verb = "was" if n_test == 1 else "were"
    assert f"{expected_phrase} no part in the fit and {verb} projected." in describe_fit(model)
