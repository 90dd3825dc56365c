"""`--compile`, through torch's own tracer and a backend that counts the graphs it is given."""

import pytest
import torch

from cgsweep.cache.cache import Cache
from cgsweep.core.errors import CgsweepError
from cgsweep.stages.stage import BuildContext
from cgsweep.training.compute import compiling
from tests.stages.tasks import plan, weights

SHORT = {"steps": 3, "batch_size": 16, "lp_iterations": 2}


@pytest.fixture
def graphs(monkeypatch):
    """The graphs that were compiled, each with the number of times that it ran."""
    runs = []

    def backend(graph, example_inputs):
        place = len(runs)
        runs.append(0)

        def run(*inputs):
            runs[place] += 1
            return graph(*inputs)

        return run

    monkeypatch.setattr(compiling, "BACKEND", backend)
    yield runs
    torch.compiler.reset()


@pytest.mark.parametrize(
    "task",
    ["clip_task", *(pytest.param(x, marks=pytest.mark.slow) for x in ("cnn_task", "text_task"))],
)
def test_later_trials_reuse_the_first_ones_graph(context, tmp_path, request, graphs, task):
    task, cache = request.getfixturevalue(task), Cache(tmp_path / "compiled")
    first = plan("ft", task, **SHORT)
    BuildContext(cache, compile=True).get(first)
    compiled = list(graphs)
    assert compiled and min(compiled) >= 3

    # Other weights, rates, batch sizes and types of pixel, and a loss that takes two passes.
    changes = {"lr": 1e-3, "batch_size": 22, "micro_batch": 6, "augmentation": "crop"}
    second = plan("group-dro", task, seed=1, **SHORT | changes)
    found = weights(BuildContext(cache, compile=True), second)
    assert len(graphs) == len(compiled) and graphs > compiled
    torch.testing.assert_close(found, weights(context, second), atol=1e-4, rtol=0)


def test_nothing_is_compiled_unless_asked_and_the_cache_is_shared(context, clip_task, graphs):
    stage = plan("ft", clip_task, **SHORT)
    entry = context.get(stage)
    assert BuildContext(context.cache, compile=True).get(stage) == entry
    assert graphs == []


def test_a_compiler_that_fails_is_one_message(context, clip_task, graphs, monkeypatch):
    def missing(graph, example_inputs):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(compiling, "BACKEND", missing)
    with pytest.raises(CgsweepError, match=r"--compile failed.*find C compiler.*leave the option"):
        BuildContext(context.cache, compile=True).get(plan("ft", clip_task, **SHORT))
