"""What the meter records, and that a step never makes the CPU wait for its device."""

import threading
from types import SimpleNamespace

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from cgsweep.core.records import Usage
from cgsweep.stages.screen import Screen
from cgsweep.training import reading, trainer
from cgsweep.training.checkpoints import Checkpoints
from cgsweep.training.compute import meter as metering
from cgsweep.training.compute.meter import Meter, total_usage
from cgsweep.training.reading import Reader
from tests.stages.tasks import plan


def rows_of(usage):
    return round(usage.rows_per_second * usage.seconds)


def test_a_fine_tune_counts_its_images_and_not_its_probes_rows(context, cnn_task):
    context.get(plan("cfa", cnn_task, epochs=2, batch_size=16, lp_iterations=5))
    usage = context.meter.usage
    assert (usage.device, usage.precision) == ("cpu", "fp32")
    assert rows_of(usage) == 2 * len(cnn_task.labels.train)
    assert 10**8 < usage.peak_memory_bytes < 10**11


def test_heads_count_the_same_rows_alone_and_in_a_pack(context, vector_task):
    rows = len(vector_task.labels.train)
    probes = [plan("lp", vector_task, lp_iterations=n, lp_batch_size=rows) for n in (3, 4, 5)]
    context.get(probes[0])
    assert rows_of(context.meter.usage) == 3 * rows
    context.get(Screen(probes=probes[1:]))
    assert rows_of(context.meter.usage) == (3 + 4 + 5) * rows


def test_stretches_add_up_by_their_time():
    def usage(*values):
        return Usage(**dict(zip(Usage.model_fields, values, strict=True)))

    first, second = usage("H100", "bf16", 3000, 0.0, 9, 10), usage("T4", "fp16", 200, 0.4, 7, 30)
    assert total_usage(first, None, second) == usage("H100, T4", "bf16, fp16", 900, 0.3, 9, 40)
    assert total_usage(total_usage(first, second), first).device == "H100, T4"
    assert total_usage(None, None) is None


def test_only_a_batch_that_is_not_ready_counts_as_a_wait(context, cnn_task, monkeypatch):
    clock, wait = SimpleNamespace(now=0.0), reading.wait
    first_is_read, second_is_wanted = threading.Event(), threading.Event()

    def read(reader, rows):
        if rows == [1]:
            first_is_read.set()
            assert second_is_wanted.wait(60)
        return torch.tensor(rows)

    def row_batches():
        yield from ([0], [1])
        assert first_is_read.wait(60)

    def wait_three_seconds(futures):
        clock.now += 3
        second_is_wanted.set()
        wait(futures)

    monkeypatch.setattr(metering, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(reading, "wait", wait_three_seconds)
    monkeypatch.setattr(Reader, "_read", read)
    reader = cnn_task.features.reader(context, cnn_task.features.pretrained.load(context))
    with context.meter.training(context.device, "fp32"):
        for _ in reader.batches(row_batches()):
            clock.now += 4.5
    assert context.meter.usage.data_wait_share == 3 / 12


@pytest.fixture
def queue(monkeypatch):
    """Stands in for a GPU's queue: a mark gets the time `now`, and is passed once `reached`."""
    state = SimpleNamespace(now=0, reached=0, broken=False)

    class Event:
        def __init__(self, enable_timing):
            assert enable_timing

        def record(self):
            self.at = state.now

        def query(self):
            assert not state.broken
            return self.at <= state.reached

        def elapsed_time(self, end):
            assert end.query(), "CUDA refuses to time a mark that it has not reached"
            return 1000 * (end.at - self.at)

    monkeypatch.setattr(metering, "time", SimpleNamespace(perf_counter=lambda: state.reached))
    monkeypatch.setattr(torch.cuda, "Event", Event)
    monkeypatch.setattr(torch.cuda, "get_device_name", lambda device: "H100")
    monkeypatch.setattr(torch.cuda, "reset_peak_memory_stats", lambda device: None)
    monkeypatch.setattr(torch.cuda, "max_memory_allocated", lambda device: 123)
    return state


def test_a_gpu_times_its_own_waits(queue):
    meter = Meter()
    with meter.training(torch.device("cuda"), "bf16"):
        queue.now = 4
        with meter.waiting():  # The GPU has work until after the batch arrives.
            queue.reached = 3
        with meter.waiting():
            queue.now = 6
        queue.reached = 10
    usage = meter.usage
    assert (usage.device, usage.data_wait_share, usage.peak_memory_bytes) == ("H100", 0.2, 123)


def test_a_cuda_error_is_not_replaced_by_the_meters_own(queue):
    meter = Meter()
    with pytest.raises(RuntimeError, match="ECC"), meter.training(torch.device("cuda"), "bf16"):
        with meter.waiting():
            queue.now = 6
        queue.reached, queue.broken = 1, True
        raise RuntimeError("CUDA error: uncorrectable ECC error")
    assert meter.usage.device == "H100"


class Waits(TorchDispatchMode):
    """Collects the operations that read a value, for which a CPU would wait for a GPU."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        sized_by_values = torch.Tag.dynamic_output_shape in operation.tags
        if operation is torch.ops.aten.index.Tensor:
            sized_by_values = any(x is not None and x.dtype == torch.bool for x in args[1])
        if sized_by_values or torch.Tag.data_dependent_output in operation.tags:
            self.found.append(str(operation))
        return operation(*args, **(kwargs or {}))


@pytest.mark.parametrize("method", ["cfa", "crm", "group-dro"])
def test_a_step_reads_no_value_from_its_device(context, clip_task, monkeypatch, method):
    waits, by_step = Waits(), {}

    def progress(what, done, total):
        by_step[done] = waits.found
        waits.found = []

    params = {"steps": 12, "batch_size": 8, "micro_batch": 4, "clip": 1, "lp_iterations": 2}
    stage = plan(method, clip_task, augmentation="crop_flip", **params)
    context.get(stage.start)
    context.progress = progress
    with waits:
        context.get(stage)
    # The loss is recorded after every second step, which the next step's count shows.
    assert by_step[8] == by_step[12] == [] != by_step[9]


def test_a_gpu_does_not_save_at_each_validation(context, cnn_task, monkeypatch):
    clock, saved = SimpleNamespace(now=0), []
    monkeypatch.setitem(
        trainer._SECONDS_BETWEEN_SAVES, "cpu", trainer._SECONDS_BETWEEN_SAVES["cuda"]
    )
    monkeypatch.setattr(trainer, "time", SimpleNamespace(monotonic=lambda: clock.now))
    monkeypatch.setattr(Checkpoints, "save", lambda self, step, parts: saved.append(step))
    stage = plan("ft", cnn_task, steps=8, batch_size=8, validate_every=1, lp_iterations=2)
    context.get(stage.start)
    context.progress = lambda what, done, total: setattr(clock, "now", 50 * done * (total == 8))
    context.get(stage)
    assert saved == [3, 6]
