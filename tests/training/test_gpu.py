from dataclasses import replace

import pytest
import torch

from cgsweep.cache.cache import Cache
from cgsweep.methods._base import METHODS
from cgsweep.stages.screen import Screen
from cgsweep.stages.stage import BuildContext
from tests.stages.tasks import log_probabilities, plan, weights
from tests.training.test_finetune import SHORT, interrupt

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.fixture
def gpu(tmp_path):
    return BuildContext(Cache(tmp_path / "gpu"), torch.device("cuda", 0))


@pytest.mark.parametrize("method", sorted(set(METHODS.names()) - {"zero-shot"}))
def test_a_probe_agrees_with_the_cpus(context, gpu, vector_task, method):
    stage = plan(method, vector_task, lp_iterations=20)
    found, expected = log_probabilities(gpu, stage), log_probabilities(context, stage)
    torch.testing.assert_close(found.exp().cpu(), expected.exp(), atol=0.01, rtol=0)


@pytest.mark.parametrize("method", ["cfa", "crm", "group-dro", "lc"])
@pytest.mark.parametrize("task", ["cnn_task", "clip_task", "text_task"])
def test_a_model_from_the_gpu_predicts_alike_on_the_cpu(gpu, request, task, method):
    params = {"micro_batch": 6, "augmentation": "crop", "wise_alpha": "auto"}
    stage = plan(method, request.getfixturevalue(task), **SHORT, **params)
    found = log_probabilities(gpu, stage).exp().cpu()
    expected = log_probabilities(BuildContext(gpu.cache), stage).exp()
    torch.testing.assert_close(found, expected, atol=0.02, rtol=0)


def test_the_encoder_trains_in_bf16_and_keeps_float32_weights(gpu, cnn_task):
    if not torch.cuda.is_bf16_supported(including_emulation=False):
        pytest.skip("needs bf16")
    seen = set()

    def note(module, inputs, output):
        if isinstance(module, torch.nn.Conv2d):
            seen.add((module.training, output.dtype))

    with torch.nn.modules.module.register_module_forward_hook(note):
        tuned = weights(gpu, plan("ft", cnn_task, **SHORT))
    assert seen == {(True, torch.bfloat16), (False, torch.float32)}
    assert {each.dtype for each in tuned.values()} == {torch.float32, torch.int64}


def test_a_checkpoint_from_the_cpu_continues_on_the_gpu(gpu, cnn_task):
    stage, steps = plan("group-dro", cnn_task, **SHORT), []
    interrupt(gpu.cache, stage, after=7)
    replace(gpu, progress=lambda what, done, total: steps.append(done)).get(stage)
    assert steps == list(range(5, 13))


@pytest.mark.parametrize("method", ["lp", "cfa", "crm"])
def test_packs_and_lbfgs_agree_with_the_cpus(context, gpu, vector_task, method):
    probes = [plan(method, vector_task, lp_iterations=steps) for steps in (10, 20)]
    probes.append(plan(method, vector_task, lp_iterations=3, lp_optimizer="lbfgs"))
    gpu.get(Screen(probes=probes))
    for probe in probes:
        found, expected = log_probabilities(gpu, probe), log_probabilities(context, probe)
        torch.testing.assert_close(found.exp().cpu(), expected.exp(), atol=0.02, rtol=0)
