import numpy as np
import pytest

from q2_jointrpca.ordination.results.log_ratios import find_extreme_rows


@pytest.mark.parametrize("decimals", [-2, 0, 8])
def test_partitioned_extremes_are_a_prefix_of_the_full_ranking_with_ties(decimals):
    loadings = np.random.default_rng(0).normal(size=(2000, 3)).round(decimals)
    np.testing.assert_array_equal(
        find_extreme_rows(loadings, 10), find_extreme_rows(loadings, 1000)[..., :10]
    )
