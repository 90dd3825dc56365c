import numpy as np
import pytest
from scipy.sparse import coo_matrix
from scipy.sparse.csgraph import connected_components

from cgsweep.data.splits.hull import fewest_to_add, in_hull, spanning


def all_groups(sizes):
    return np.indices(sizes).reshape(len(sizes), -1).T


def one_hot(groups, sizes):
    return np.hstack([np.eye(size)[groups[:, axis]] for axis, size in enumerate(sizes)])


def components(seen, sizes):
    edges = np.ones(len(seen)), (seen[:, 0], sizes[0] + seen[:, 1])
    return connected_components(coo_matrix(edges, shape=(sum(sizes),) * 2), directed=False)


@pytest.mark.parametrize("seed", range(40))
def test_two_attributes_agree_with_graph_connectivity(seed):
    random = np.random.default_rng(seed)
    sizes = tuple(random.integers(1, 40, 2))
    groups = all_groups(sizes)
    seen = random.permutation(groups)[: random.integers(0, 2 * sum(sizes))]
    count, component = components(seen, sizes)
    connected = component[groups[:, 0]] == component[sizes[0] + groups[:, 1]]
    assert np.array_equal(in_hull(groups, seen, sizes), connected)
    assert fewest_to_add(groups, seen, sizes).sum() == count - 1


@pytest.mark.parametrize("seed", range(40))
def test_more_attributes_agree_with_solving_for_the_affine_weights(seed):
    random = np.random.default_rng(seed)
    sizes = tuple(random.integers(2, 6, 3 + seed % 2))
    groups = all_groups(sizes)
    seen = random.permutation(groups)[: random.integers(1, sum(sizes) + 3)]
    # The row of ones makes the weights sum to 1.
    known = np.vstack([one_hot(seen, sizes).T, np.ones(len(seen))])
    targets = np.vstack([one_hot(groups, sizes).T, np.ones(len(groups))])
    weights = np.linalg.lstsq(known, targets)[0]
    solvable = np.abs(known @ weights - targets).max(axis=0) < 1e-8
    assert np.array_equal(in_hull(groups, seen, sizes), solvable)

    added = groups[fewest_to_add(groups, seen, sizes)]
    assert len(added) == np.linalg.matrix_rank(targets) - np.linalg.matrix_rank(known)
    assert in_hull(groups, np.vstack([seen, added]), sizes).all()


def test_rounding_does_not_break_a_long_chain():
    steps = np.arange(599)
    chain = np.stack([steps // 2, (steps + 1) // 2], axis=1)
    ends = np.array([[299, 0]])
    assert in_hull(ends, chain, (300, 300)).all()
    assert not in_hull(ends, np.delete(chain, 301, axis=0), (300, 300)).any()


def test_the_fourth_corner_adds_nothing():
    assert spanning(all_groups((2, 2)), (2, 2)).tolist() == [True, True, True, False]
