"""`--compile`: an encoder's training pass through `torch.compile`, once for a worker's trials.

The encoder is an argument of the compiled function, so its weights are inputs of the graph, and
the next trial's encoder reuses that graph.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor

from cgsweep.backbones.encoder import Encoder
from cgsweep.core.errors import CgsweepError, describe

BACKEND = "inductor"


def compiled_forward(encoder: Encoder, batch: Tensor) -> Tensor:
    """Return `encoder(batch)`."""
    is_text = encoder.architecture.modality == "text"
    # Another type, layout or size would be compiled anew, and trials differ in all three.
    dtype = batch.dtype if is_text else torch.float32
    batch = batch.to(dtype, copy=True, memory_format=torch.contiguous_format)
    forward = _compiled(BACKEND)
    torch._dynamo.maybe_mark_dynamic(batch, [0, 2] if is_text else [0])
    try:
        return forward(encoder, batch)
    except torch._dynamo.exc.TorchDynamoException as error:
        cause = getattr(error, "inner_exception", error)
        if isinstance(cause, torch.OutOfMemoryError | torch.AcceleratorError):
            raise cause from None  # Compiling runs kernels too.
        raise CgsweepError(
            f"--compile failed: {describe(cause)}. It needs a C++ compiler on each worker, and "
            "does not suit every encoder. Install one, or leave the option out."
        ) from None


@cache
def _compiled(backend: str) -> Callable[[Encoder, Tensor], Tensor]:
    return torch.compile(_forward, backend=backend)


def _forward(encoder: Encoder, batch: Tensor) -> Tensor:
    return encoder(batch)
