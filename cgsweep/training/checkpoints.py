"""What an unfinished fine-tune saves, so that it continues exactly where it stopped."""

import json
import time
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, tensor

from cgsweep.backbones.encoder import save_tensors
from cgsweep.core.records import Point
from cgsweep.system.atomic import replacing, write_atomically

STATE = "state.safetensors"
CURVE = "curve.json"
CHECKPOINT_SECONDS = 300
# A large model that validates every 50 steps would otherwise spend most of its time saving.
_CHEAP_SAVE_SECONDS = 1.0
_TRAINING_PER_SAVE = 10


class Paused(BaseException):
    """A fine-tune has saved itself at a rung. No handler of a method's errors should catch this."""


def parse_curve(saved: bytes) -> list[Point]:
    """Return the points of a saved curve, or none if it is empty or damaged."""
    try:
        return [Point(**point) for point in json.loads(saved)]
    except ValueError:
        return []


class Checkpoints:
    """Batch order and dropout follow from the step, so no random state is stored."""

    def __init__(self, folder: Path, pause_rung: int | None = None):
        self.folder, self._pause_rung = folder, pause_rung
        self._saved_at, self._pause = time.monotonic(), 0.0

    def curve(self) -> list[Point]:
        file = self.folder / CURVE
        return parse_curve(file.read_bytes()) if file.exists() else []

    def save_curve(self, curve: list[Point]) -> None:
        write_atomically(self.folder / CURVE, json.dumps([point.model_dump() for point in curve]))

    def pauses_at(self, point: Point) -> bool:
        """Return whether the run stops here for now. A short schedule may skip a rung."""
        until = self._pause_rung
        return until is not None and point.rung is not None and point.rung >= until

    def is_due(self, validated: bool) -> bool:
        """Return whether to save now: after a validation or five minutes, if saving is cheap."""
        elapsed = time.monotonic() - self._saved_at
        return (validated or elapsed > CHECKPOINT_SECONDS) and elapsed >= self._pause

    def save(self, step: int, parts: Mapping[str, Mapping[str, Tensor]]) -> None:
        started = time.monotonic()
        flat = {f"{part}/{k}": v for part, tensors in parts.items() for k, v in tensors.items()}
        with replacing(self.folder / STATE) as draft:
            save_tensors(flat | {"step": tensor(step)}, draft)
        self._saved_at = time.monotonic()
        cost = self._saved_at - started
        self._pause = _TRAINING_PER_SAVE * cost if cost > _CHEAP_SAVE_SECONDS else 0.0

    def load(self) -> tuple[int, dict[str, dict[str, Tensor]]]:
        """Return the finished steps and the saved parts. Without a checkpoint, 0 and none."""
        try:
            flat = load_file(self.folder / STATE)
        except (FileNotFoundError, SafetensorError):
            return 0, {}
        step, parts = int(flat.pop("step")), defaultdict[str, dict[str, Tensor]](dict)
        for key, value in flat.items():
            part, _, name = key.partition("/")
            parts[part][name] = value
        return step, parts
