"""What happens to jobs as workers fail, come and go. The workers' reports are made up here."""

import logging
import threading
from itertools import count

import pytest
import torch

from cgsweep.cache.cache import Cache
from cgsweep.core.records import Point
from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.execution import dispatch
from cgsweep.sweep.execution.capacity import Capacity
from cgsweep.sweep.execution.dispatch import Dispatcher, Report
from cgsweep.sweep.execution.gpu_faults import Place, fault_of
from cgsweep.sweep.execution.lease import SweepStopped
from cgsweep.sweep.execution.resources import Node
from cgsweep.sweep.execution.worker import Job, JobResult, JobUpdate, Load, Work, build_stages
from cgsweep.training.devices import UnusableGpuError

HEAD = Node("head", 0, 0, "head")
ADVICE = "\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."


def node(name, cpus=8, gpus=1):
    return Node(name, cpus, gpus, name)


def on(name, gpu="0"):
    return Place(node_id=name, address=name, gpu=gpu)


class Bench:
    """A dispatcher on nodes that the test changes, with a clock that the test sets."""

    def __init__(self, *nodes, autoscaling=False, others=(), frozen=False, **options):
        self.nodes, self.now, self.results, self._ids = [HEAD, *nodes], 0.0, [], count()
        spec = SweepSpec(method="ft", dataset="digits", **options)
        self.capacity = Capacity(spec, frozen, self.nodes.copy, lambda: others, autoscaling)
        self.jobs = Dispatcher(self.capacity, logging.getLogger(), 60, lambda: self.now)

    def submit(self, alone=False):
        self.jobs.submit(Job(Work((), timeout=100), self.results.append, alone=alone))
        return self

    def start(self, place=None):
        """Hand out the next job. Without a place, no worker has taken it up yet."""
        self.id = str(next(self._ids))
        _, self.assignment = self.jobs.next_work(self.id)
        assert place is None or self.jobs.on_report(self.id, Report(place=place))
        return self.id

    def run(self, place, fault=None):
        """Run the next job to its end, and return whether its actor holds the GPU."""
        result = JobResult(seconds=2, fault=fault, error=fault and "CUDA error")
        report = Report(place=place, result=result, holding=bool(fault))
        return self.jobs.on_report(self.start(place), report)

    def hang(self, place):
        """Run the next job until its timeout ends the worker."""
        self.start(place)
        self.now += 101
        self.jobs.on_worker_death(self.id, None)

    def change(self, *nodes):
        self.nodes[1:] = nodes
        self.jobs.check_cluster()


@pytest.mark.parametrize(
    ("error", "fault"),
    [
        (RuntimeError("CUDA error: uncorrectable ECC error encountered" + ADVICE), "gpu"),
        (RuntimeError("CUDA error: CUDA-capable device(s) is/are busy or unavailable"), "gpu"),
        (UnusableGpuError("The driver is too old."), "gpu"),
        (RuntimeError("CUDA error: an illegal memory access was encountered" + ADVICE), "unclear"),
        (RuntimeError("cuDNN error: CUDNN_STATUS_EXECUTION_FAILED"), "unclear"),
        (RuntimeError("CUDA error: device-side assert triggered" + ADVICE), "job"),
        (torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"), None),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), None),
        (RuntimeError("mat1 and mat2 shapes cannot be multiplied"), None),
        (ValueError("There is no class 'CUDA error'"), None),
    ],
)
def test_only_cuda_errors_count_against_a_gpu(error, fault):
    assert fault_of(error) == fault


def test_a_job_does_not_run_on_the_cpu_in_place_of_its_gpu(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    result = build_stages(Work(()), Cache(tmp_path), True, 1, print, lambda: None)
    assert (result.fault, result.resumable) == ("gpu", False) and "driver" in result.error


@pytest.mark.parametrize("fault", ["gpu", "unclear"])
def test_a_job_leaves_a_bad_gpu_and_the_nodes_others_go_on(fault):
    bench = Bench(node("a", gpus=4)).submit()
    assert bench.run(on("a", "0"), fault) and not bench.results
    assert not bench.run(on("a", "1"))
    assert [(each.error, each.seconds) for each in bench.results] == [(None, 4)]
    assert (bench.assignment.bad_gpus, bench.capacity.slots) == ((on("a", "0"),), 3)
    assert bench.jobs.on_report("0", Report(place=on("a", "0"), holding=True))


def test_a_job_that_lands_on_another_share_of_a_bad_gpu_is_given_back():
    bench = Bench(node("a", gpus=2), frozen=True).submit()
    bench.run(on("a", "0"), "gpu")
    assert bench.jobs.on_report(bench.start(), Report(place=on("a", "0"), holding=True))
    bench.run(on("a", "1"))
    assert (len(bench.results), bench.capacity.slots) == (1, 4)


def test_a_whole_bad_node_fails_no_job():
    bench = Bench(node("a", gpus=8), node("b")).submit()
    assert all(bench.run(on("a", str(gpu)), "unclear") for gpu in range(8))
    bench.run(on("b"))
    assert [each.error for each in bench.results] == [None]


def test_a_job_that_fails_everywhere_costs_no_gpu():
    bench = Bench(*map(node, "abcd")).submit()
    assert [bench.run(on(name), "unclear") for name in "abc"] == [True, True, False]
    assert not bench.submit().run(on("a"), "job")
    assert [each.error for each in bench.results] == ["CUDA error"] * 2
    assert not bench.jobs.on_report("0", Report(place=on("a"), holding=True))
    bench.jobs.check_cluster()
    assert bench.capacity.gpus == 4


def test_a_gpu_that_hangs_costs_one_timeout_and_no_job():
    bench = Bench(node("a", gpus=2)).submit()
    bench.hang(on("a", "0"))
    bench.run(on("a", "1"))
    assert [each.error for each in bench.results] == [None]
    assert (bench.assignment.bad_gpus, bench.capacity.slots) == ((on("a", "0"),), 1)


def test_a_job_that_waited_does_not_take_the_gpu_that_has_just_hung():
    bench = Bench(node("a", gpus=2), autoscaling=True).submit().submit()
    waiting = bench.start()
    bench.hang(on("a", "0"))
    assert not bench.jobs.on_report(waiting, Report(place=on("a", "0")))
    for _ in range(2):
        bench.run(on("a", "1"))
    assert [each.error for each in bench.results] == [None, None]


@pytest.mark.parametrize(("gpus", "tried"), [(8, ["0", "1"]), (1, ["0", "0"]), (0, [None])])
def test_a_job_that_hangs_anywhere_fails_and_costs_no_gpu(gpus, tried):
    bench = Bench(node("a", gpus=gpus)).submit()
    for gpu in tried:
        assert not bench.results
        bench.hang(on("a", gpu))
        bench.jobs.check_cluster()
    assert "no progress for 100 s" in bench.results[0].error and bench.capacity.gpus == gpus


def test_the_only_gpu_gets_a_second_try_and_two_failing_jobs_stop_the_sweep():
    bench = Bench(node("a")).submit()
    assert bench.run(on("a"), "unclear")
    bench.jobs.check_cluster()
    assert not bench.run(on("a"), "unclear") and len(bench.results) == 1
    assert bench.submit().run(on("a"), "unclear")
    with pytest.raises(SweepStopped, match="No good GPU is left") as stop:
        bench.jobs.check_cluster()
    assert (stop.value.state, len(bench.results)) == ("interrupted", 1)


@pytest.mark.parametrize(("names", "seconds"), [("a", dispatch.REPLACEMENT_SECONDS), ("abc", 0)])
def test_an_autoscaler_is_not_asked_for_bad_nodes_for_ever(names, seconds):
    bench = Bench(*map(node, names), autoscaling=True).submit()
    for name in names:
        bench.jobs.check_cluster()
        bench.run(on(name), "gpu")
    if seconds:
        bench.jobs.check_cluster()
    bench.now += seconds
    with pytest.raises(SweepStopped, match="No good GPU is left"):
        bench.jobs.check_cluster()


def test_lost_nodes_and_dead_idle_actors_are_not_the_jobs_deaths():
    bench = Bench(*map(node, "abcde")).submit()
    for name in "abcd":
        # Ray reports the worker's death first, and the node's a little later.
        bench.jobs.on_worker_death(bench.start(on(name)), None)
        bench.change(*bench.nodes[2:])
        bench.jobs.on_worker_death(bench.start(), None)
    for _ in range(dispatch.MAX_WORKER_DEATHS):
        assert not bench.results
        bench.jobs.on_worker_death(bench.start(on("e")), None)
    assert "died 3 times" in bench.results[0].error


@pytest.mark.parametrize("advances", [True, False])
def test_a_job_that_takes_down_node_after_node_fails_unless_it_advances(advances):
    bench = Bench(node("a")).submit()
    for step in range(dispatch.MAX_LOSSES + 1):
        point = Point(step=step * advances, fraction=0, metrics={})
        report = Report(place=on("gone"), updates=[JobUpdate(seconds=1, point=point)])
        bench.jobs.on_report(bench.start(), report)
        bench.now += 1000  # A lost node is noticed late, which is no timeout.
        bench.jobs.on_worker_death(bench.id, None)
    assert ["workers in a row" in each.error for each in bench.results] == [True] * (not advances)


@pytest.mark.parametrize(("gpus", "sought"), [(1, set()), (0, {"GPU"})])
def test_the_first_worker_decides_between_gpus_and_cpus(gpus, sought):
    bench = Bench(autoscaling=True).submit()
    assert bench.jobs.next_work("none") is None
    assert (bench.capacity.sought(), bench.jobs.load().lacking) == ({"CPU", "GPU"}, "any worker")
    bench.change(node("a", gpus=gpus))
    bench.start(on("a", "0" if gpus else None))
    assert (bench.assignment.resources.gpus, bench.capacity.sought()) == (gpus, sought)
    assert bench.jobs.load() == Load(gpus, gpus)


def test_a_sweep_waits_for_its_gpus_to_come_back():
    bench = Bench(node("a", cpus=64), node("plain", gpus=0)).submit()
    bench.change(node("plain", gpus=0))
    bench.start()
    assert bench.jobs.load().lacking == "a worker with 1 CPU and 1 GPU"
    bench.change(node("b"))
    assert bench.jobs.load().lacking is None
    bench.now += dispatch.START_SECONDS + 1
    assert "busy or still starting" in bench.jobs.load().lacking


def test_slots_follow_the_cluster_and_an_autoscaler_is_asked_for_twice_as_many():
    def slots(count, **options):
        bench = Bench(node("a"), **options)
        bench.change(*(node(str(name)) for name in range(count)))
        return bench.capacity.slots

    assert [slots(count) for count in (0, 2, 16)] == [1, 2, 16]
    assert [slots(count, autoscaling=True) for count in (0, 2, 16)] == [4, 6, 32]
    assert slots(16, autoscaling=True, others=[None]) == 9
    assert slots(0, autoscaling=True, max_concurrent=2) == 2


def test_a_job_gets_threads_from_its_own_node_only():
    small, large = node("small", 8, 2), node("large", 64, 4)

    def threads(alone, **options):
        bench = Bench(small, large, **options).submit(alone)
        bench.start()
        terms = bench.assignment
        return [terms.resources.threads_on(each, terms.slots) for each in (small, large)]

    assert (threads(False), threads(True)) == ([4, 16], [8, 64])
    assert threads(True, cpus_per_trial=3, max_concurrent=2) == [6, 6]


def test_idle_actors_are_kept_for_a_minute():
    bench = Bench(*map(node, "abc")).submit().submit().submit()
    ids = [bench.start(on(name)) for name in "abc"]
    for id, name in zip(ids, "ab", strict=False):
        bench.jobs.on_report(id, Report(place=on(name), result=JobResult(seconds=1)))
        bench.now += 25
    assert (bench.jobs.idle_actors(), bench.jobs.load()) == (2, Load(3, 1))
    bench.now += 25
    assert bench.jobs.idle_actors() == 1
    bench.now += 25
    assert bench.jobs.idle_actors() == 0


def test_a_job_goes_on_while_its_reports_wait_and_stops_when_tune_says():
    from cgsweep.sweep.execution.ray_worker import sending_in_background

    answered, arrived = threading.Event(), []

    def report(updates):
        assert answered.wait(60)
        arrived.extend(update.seconds for update in updates)

    with sending_in_background(report) as send:
        for seconds in range(5):
            send(JobUpdate(seconds=seconds))
        assert not arrived
        answered.set()
    assert arrived == list(range(5))

    def stop(updates):
        raise SystemExit(0)

    with pytest.raises(SystemExit), sending_in_background(stop) as send:
        send(JobUpdate(seconds=0))
