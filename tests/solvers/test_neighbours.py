import numpy as np
import pytest

from q2_jointrpca.solvers import neighbours


@pytest.mark.parametrize("threshold", [0, 1.5])
@pytest.mark.parametrize("is_within", [True, False])
def test_strongest_pairs_match_the_dense_product(monkeypatch, is_within, threshold):
    monkeypatch.setattr(neighbours, "QUERY_BLOCK", 16)
    monkeypatch.setattr(neighbours, "TARGET_BLOCK", 7)
    rng = np.random.default_rng(0)
    queries = rng.standard_normal((90, 3))
    targets = queries if is_within else rng.standard_normal((50, 3))
    strengths = abs(queries @ targets.T)
    if is_within:
        np.fill_diagonal(strengths, -1)
    expected = (strengths >= np.sort(strengths)[:, [-4]]) & (strengths >= threshold)
    actual = neighbours.find_strongest_pairs(queries, targets, 4, threshold)
    assert set(zip(*actual, strict=True)) == set(zip(*np.nonzero(expected), strict=True))


def test_wide_blocks_give_each_query_its_strongest_targets():
    rng = np.random.default_rng(0)
    queries = rng.normal(size=(30, 20))
    targets = rng.normal(size=(2 * neighbours.TARGET_BLOCK + 77, 20))
    rows, columns = neighbours.find_strongest_pairs(queries, targets, 7, 0)
    expected = np.argsort(-abs(queries @ targets.T))[:, :7]
    assert [set(columns[rows == row]) for row in range(30)] == [*map(set, expected)]


def select_dense(strengths, count, threshold):
    return (strengths >= np.sort(strengths)[:, [-count]]) & (strengths >= threshold)


@pytest.mark.parametrize("block_shape", [(16, 7), (7, 16), (40, 64)])
@pytest.mark.parametrize("threshold", [0, 1.5])
@pytest.mark.parametrize("is_within", [True, False])
def test_partners_match_the_dense_product(monkeypatch, is_within, threshold, block_shape):
    monkeypatch.setattr(neighbours, "QUERY_BLOCK", block_shape[0])
    monkeypatch.setattr(neighbours, "TARGET_BLOCK", block_shape[1])
    rng = np.random.default_rng(0)
    left, right = (rng.normal(size=(n, 3)) * rng.lognormal(size=(n, 1)) for n in (150, 110))
    if is_within:
        right = left
    strengths = abs(left @ right.T)
    if is_within:
        np.fill_diagonal(strengths, -1)
    expected = select_dense(strengths, 4, threshold) | select_dense(strengths.T, 4, threshold).T
    if is_within:
        expected = np.triu(expected)
    actual = neighbours.find_partner_pairs(left, right, 4, threshold)
    np.testing.assert_array_equal(actual, np.nonzero(expected))


def test_ties_at_the_threshold_give_each_query_the_requested_count(monkeypatch):
    monkeypatch.setattr(neighbours, "QUERY_BLOCK", 32)
    monkeypatch.setattr(neighbours, "TARGET_BLOCK", 48)
    vectors = np.ones((100, 1), dtype=np.float32)
    rows, columns = neighbours.find_strongest_pairs(vectors, vectors, 4, 1)
    assert np.bincount(rows).tolist() == [4] * 100
    assert len(set(zip(rows, columns, strict=True))) == 400
    assert (rows != columns).all()


@pytest.mark.parametrize("sizes", [(0, 3), (3, 0), (2, 3)])
def test_sets_smaller_than_the_count_give_every_pair(sizes):
    rows, _ = neighbours.find_partner_pairs(np.ones((sizes[0], 2)), np.ones((sizes[1], 2)), 25, 0)
    assert len(rows) == sizes[0] * sizes[1]
