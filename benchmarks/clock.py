"""A device's clock. It is apart from `common`, which benchmarks without torch import."""

import time

import torch


def now(device: torch.device) -> float:
    """CPU seconds of all threads; on a GPU, the wall clock once its queue is empty."""
    if device.type != "cuda":
        return time.process_time()
    torch.cuda.synchronize()
    return time.perf_counter()
