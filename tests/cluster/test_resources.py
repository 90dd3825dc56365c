import pytest

from cgsweep.core.errors import InputError
from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.execution.resources import Node, TrialResources, trial_resources

HEAD = Node("head", 0, 0)
GPUS = [HEAD, Node("small", 16, 2), Node("large", 64, 4)]


def allotted(nodes, frozen=False, wait=False, **options):
    return trial_resources(SweepSpec(method="ft", dataset="digits", **options), nodes, frozen, wait)


@pytest.mark.parametrize(
    ("options", "cpus", "gpus", "slots"),
    [
        ({}, 8, 1, 6),
        ({"frozen": True}, 2, 0.25, 24),
        ({"gpus_per_trial": 0.6}, 8, 0.6, 6),
        ({"gpus_per_trial": 1 / 3}, 2, 1 / 3, 18),
        ({"gpus_per_trial": 0}, 4, 0, 20),
        ({"cpus_per_trial": 32}, 32, 1, 2),
        ({"max_concurrent": 1}, 16, 1, 1),
    ],
)
def test_what_a_trial_gets_and_how_many_fit(options, cpus, gpus, slots):
    found = allotted(GPUS, **options)
    assert (found.cpus, found.gpus, found.slots(GPUS)) == (cpus, gpus, slots)


@pytest.mark.parametrize(
    ("nodes", "options", "words"),
    [
        ([HEAD], {}, "Start a worker"),
        ([HEAD, Node("a", 8, 0)], {"gpus_per_trial": 1}, "the cluster has none"),
        (GPUS, {"cpus_per_trial": 70}, "at most 64"),
        # The node with the CPUs has no GPU.
        ([Node("a", 64, 0), Node("b", 4, 1)], {"cpus_per_trial": 8}, "at most 4"),
    ],
)
def test_what_no_node_can_meet_is_refused_unless_one_may_come(nodes, options, words):
    with pytest.raises(InputError, match=words):
        allotted(nodes, **options)
    assert allotted(nodes, wait=True, **options).slots(nodes) == 0


@pytest.mark.parametrize(
    ("limit", "others", "share"),
    [
        (None, [], 6),
        (None, [None], 3),
        (None, [1], 5),
        (None, [5], 3),
        (None, [1, 1, None], 2),
        (2, [None], 2),
        (None, [None] * 9, 1),
    ],
)
def test_sweeps_share_the_slots_equally_within_their_limits(limit, others, share):
    assert TrialResources(1, 1, limit).slots(GPUS, others) == share
