import pytest

from cgsweep.core.space import Choices, Range, Space
from cgsweep.sweep.search.screening import moves

SPACE = Space(dimensions={"x": Range(low=0, high=8), "kind": Choices(choices=("a", "b", "c"))})


def at(x, kind="a"):
    return {"x": x, "kind": kind}


@pytest.mark.parametrize(
    ("start", "scored", "expected"),
    [
        (at(4), [], [at(2), at(6), at(4, "b"), at(4, "c")]),
        (at(0), [], [at(2), at(0, "b"), at(0, "c")]),
        (at(1), [], [at(0), at(3), at(1, "b"), at(1, "c")]),
        # What did harm elsewhere is not tried here.
        (at(4), [(at(6, "c"), 0.5), (at(8, "c"), 0.4)], [at(2), at(4, "b"), at(4, "c")]),
        (at(4), [(at(6, "c"), 0.4), (at(8, "c"), 0.5)], [at(6), at(4, "b"), at(4, "c")]),
        (at(4), [(at(8), 0.5), (at(8, "b"), 0.4)], [at(2), at(6), at(4, "c")]),
        # A setting counts with its best head.
        (at(4), [(at(8), 0.5), (at(8, "b"), 0.4), (at(8), 0.1)], [at(2), at(6), at(4, "c")]),
        # Settings that differ in two parameters say nothing about either.
        (at(4), [(at(6), 0.9), (at(8, "b"), 0.1)], [at(2), at(6), at(4, "b"), at(4, "c")]),
    ],
)
def test_moves_stay_in_the_space_and_skip_what_has_lost(start, scored, expected):
    assert list(moves(SPACE, start, scored)) == expected
