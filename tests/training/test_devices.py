"""What a user is told about a GPU that torch cannot use. A script stands in for nvidia-smi."""

import pytest
import torch

from cgsweep.training import devices
from cgsweep.training.compute import precision
from cgsweep.training.devices import UnusableGpuError, check_gpu, count_gpus, training_device


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """Return a function that sets what nvidia-smi prints, and the CUDA that torch is built for."""

    def set_up(printed, cuda="13.0", code=0, old_driver=False):
        refusal = 'case "$1" in *compute_cap*) exit 2;; esac\n' * old_driver
        script = tmp_path / "nvidia-smi"
        script.write_text(f"#!/bin/sh\n{refusal}printf '{printed}\\n'\nexit {code}\n")
        script.chmod(0o755)
        monkeypatch.setattr(torch.version, "cuda", cuda)

    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    devices._cards.cache_clear()
    yield set_up
    devices._cards.cache_clear()


def refusal():
    with pytest.raises(UnusableGpuError) as raised:
        training_device(gpu=True)
    assert "--gpus-per-trial 0" in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("card", "cuda", "expected"),
    [
        ("NVIDIA H100, 550.54.15, 9.0", "13.0", ["550.54.15", "needs driver 580", "whl/cu126"]),
        ("NVIDIA H100, 580.65.06, 9.0", None, ["580.65.06", "has no CUDA", "whl/cu130"]),
        ("Tesla T4, 535.104.05, 7.5", None, ["Tesla T4", "+cu126 torchvision==", "whl/cu126"]),
        ("Tesla V100, 580.65.06, 7.0", "13.0", ["no kernels", "capability 7.0", "whl/cu126"]),
        ("NVIDIA B200, 580.65.06, 10.0", "12.6", ["no kernels", "whl/cu130"]),
        ("NVIDIA B200, 570.86.10, 10.0", "13.0", ["Update the driver to 580 or later."]),
        ("Tesla V100, 515.65.01, 7.0", "13.0", ["driver to 525 or later, and run", "whl/cu126"]),
        ("Tesla K80, 470.256.02, 3.7", "13.0", ["No current wheel"]),
        ("NVIDIA H100, 580.65.06, 9.0", "13.0", ["suits the card", "CUDA_VISIBLE_DEVICES"]),
    ],
)
def test_the_error_names_the_driver_and_the_wheel(machine, card, cuda, expected):
    machine(card, cuda)
    message = refusal()
    assert [text for text in expected if text not in message] == []
    assert ("pip install" in message) == any("whl/" in text for text in expected)


def test_a_driver_that_does_not_know_compute_capabilities(machine):
    machine("Tesla T4, 470.256.02", old_driver=True)
    assert count_gpus() == 1
    assert "470.256.02" in refusal() and "Update the driver to 580" in refusal()


def test_a_driver_that_was_updated_without_a_restart(machine):
    machine("Failed to initialize NVML: Driver/library version mismatch", code=18)
    assert count_gpus() == 1 and "Restart" in refusal()


def test_a_gpu_that_ray_assigned_and_that_is_not_there(machine):
    assert count_gpus() == 0
    assert "finds no NVIDIA driver or GPU" in refusal()
    with pytest.raises(UnusableGpuError):
        check_gpu()


def test_an_image_with_nvidia_smi_on_a_machine_without_a_gpu(machine):
    machine("NVIDIA-SMI has failed", code=9)
    assert count_gpus() == 0


@pytest.mark.parametrize(
    ("visible", "count"), [(None, 2), ("1", 1), ("GPU-3f,GPU-a1", 2), ("", 0), ("-1", 0)]
)
def test_gpus_that_torch_cannot_see_count_unless_they_are_hidden(
    machine, monkeypatch, visible, count
):
    machine("NVIDIA H100, 550.54.15, 9.0\\n" * 2, cuda=None)
    if visible is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert count_gpus() == count


def test_the_cpu_on_purpose(machine):
    machine("NVIDIA H100, 550.54.15, 9.0")
    assert training_device(gpu=False).type == "cpu"


def test_a_product_that_fails_or_is_wrong(machine, monkeypatch):
    def no_kernel(device):
        raise RuntimeError("CUDA error: no kernel image is available\nCompile with ...")

    machine("NVIDIA H100, 580.65.06, 9.0")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(devices, "multiplies_correctly", no_kernel)
    assert "no kernel image is available. " in refusal()
    monkeypatch.setattr(devices, "multiplies_correctly", lambda device: False)
    assert "came out wrong" in refusal()

    def full(device):
        raise RuntimeError("CUDA error: out of memory")

    monkeypatch.setattr(devices, "multiplies_correctly", full)
    with pytest.raises(RuntimeError, match="memory"):  # That is no reason to set it aside.
        refusal()


@pytest.mark.parametrize("dtype", precision.NAMES)
def test_the_product_is_exact_in_every_precision_and_shows_one_wrong_value(monkeypatch, dtype):
    def faulty(left, right):
        product = left.matmul(right)
        product[5, 7] += int(product.dtype == dtype)
        return product

    monkeypatch.setattr(precision, "half_dtype", lambda device: dtype)
    assert devices.multiplies_correctly(torch.device("cpu"))
    monkeypatch.setattr(torch.Tensor, "__matmul__", faulty)
    assert not devices.multiplies_correctly(torch.device("cpu"))
