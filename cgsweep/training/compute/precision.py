"""The arithmetic in which an encoder trains and is validated. Weights and heads stay float32."""

from collections.abc import Callable, Mapping
from typing import Self

import torch
from torch import Tensor

NAMES = {torch.bfloat16: "bf16", torch.float16: "fp16", torch.float32: "fp32"}
# Each overflow skips a step. From torch's default of 2¹⁶, a short fine-tune would lose several.
INITIAL_SCALE = 2.0**12
GROWTH_STEPS = 200
_FIRST_TENSOR_CORES = (7, 0)


def half_dtype(device: torch.device) -> torch.dtype:
    """Return the 16-bit type that the device multiplies fast, or float32 if it has none."""
    if device.type != "cuda":
        return torch.float32
    # torch also counts an emulated bf16 as supported, which is slower than float32.
    with torch.cuda.device(device):
        if torch.cuda.is_bf16_supported(including_emulation=False):
            return torch.bfloat16
    fast = torch.cuda.get_device_capability(device) >= _FIRST_TENSOR_CORES
    return torch.float16 if fast else torch.float32


class Precision:
    """A type for autocast, and for fp16 the scaler that keeps small gradients from vanishing."""

    def __init__(self, device: torch.device, dtype: torch.dtype = torch.float32):
        self._device_type, self._dtype, self.name = device.type, dtype, NAMES[dtype]
        self.scaler = torch.amp.GradScaler(
            device.type,
            init_scale=INITIAL_SCALE,
            growth_interval=GROWTH_STEPS,
            enabled=dtype == torch.float16,
        )

    @classmethod
    def fastest(cls, device: torch.device, sample: Callable[[], Tensor] | None = None) -> Self:
        """Return the device's fastest precision in which the features of a sample are finite.

        Some encoders that were pretrained in bf16, such as T5, exceed the range of fp16.
        """
        fastest = cls(device, half_dtype(device))
        if sample and fastest.scaler.is_enabled():
            with torch.no_grad(), fastest.autocast():
                if not sample().isfinite().all():
                    return cls(device)
        return fastest

    def autocast(self) -> torch.autocast:
        half = self._dtype != torch.float32
        return torch.autocast(self._device_type, self._dtype if half else None, enabled=half)

    def state(self) -> dict[str, Tensor]:
        """Return the scaler's state, which is empty unless the type is fp16."""
        saved = self.scaler.state_dict()
        return {name: torch.tensor(saved[name]) for name in ("scale", "_growth_tracker") if saved}

    def load_state(self, state: Mapping[str, Tensor]) -> None:
        """Continue from a checkpoint, which may be from a card with another precision."""
        saved = {name: value.item() for name, value in state.items()}
        self.scaler.load_state_dict(self.scaler.state_dict() | saved)


def head_precision(device: torch.device, solved: bool) -> str:
    """Return the name of a head's arithmetic. TF32 would derail a solver's line search."""
    fast = not solved and device.type == "cuda" and torch.cuda.is_tf32_supported()
    return "tf32" if fast else "fp32"
