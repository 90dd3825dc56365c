"""What an unfinished fine-tune saves, so that it continues exactly where it stopped."""

import json
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, tensor, uint8

from cgsweep.backbones.encoder import save_tensors
from cgsweep.cache.cache import Cache
from cgsweep.cache.checksums import is_sealed, seal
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
        points = json.loads(saved)
        if not isinstance(points, list):  # The first release saved the bare list.
            points = json.loads(points["points"]) if is_sealed(CURVE, saved) else []
        return [Point(**point) for point in points]
    except (ValueError, TypeError):
        return []


class Checkpoints:
    """Batch order and dropout follow from the step, so no random state is stored."""

    def __init__(
        self,
        folder: Path,
        pause_rung: int | None = None,
        on_damage: Callable[[], None] = lambda: None,
    ):
        self.folder, self._pause_rung, self._on_damage = folder, pause_rung, on_damage
        self._saved_at, self._pause = time.monotonic(), 0.0
        self._points = 0

    @classmethod
    def of(cls, cache: Cache, key: str, pause_rung: int | None) -> Self:
        """Return the checkpoints of a cache entry. Their damage is recorded with the cache's."""
        damage = {f"checkpoints/{key}": "a checkpoint"}
        return cls(cache.checkpoints(key), pause_rung, lambda: cache.damaged.update(damage))

    def curve(self) -> list[Point]:
        file = self.folder / CURVE
        if not file.exists():
            return []
        if not (curve := parse_curve(file.read_bytes())):
            self._on_damage()
        return curve

    def save_curve(self, curve: list[Point]) -> None:
        points, self._points = [point.model_dump() for point in curve], len(curve)
        # As a text, because a loss may be infinite.
        write_atomically(self.folder / CURVE, seal(CURVE, {"points": json.dumps(points)}))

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
        flat |= {"step": tensor(step), "points": tensor(self._points)}
        with replacing(self.folder / STATE) as draft:
            save_tensors(flat | {"checksum": tensor(_checksum(flat))}, draft)
        self._saved_at = time.monotonic()
        cost = self._saved_at - started
        self._pause = _TRAINING_PER_SAVE * cost if cost > _CHEAP_SAVE_SECONDS else 0.0

    def load(self) -> tuple[int, dict[str, dict[str, Tensor]]]:
        """Return the finished steps and the saved parts. Without a whole checkpoint, 0 and none."""
        if not (self.folder / STATE).exists():
            return 0, {}
        if not (flat := self._read_state()):
            self._on_damage()
            return 0, {}
        step, parts = int(flat.pop("step")), defaultdict[str, dict[str, Tensor]](dict)
        for key, value in flat.items():
            part, _, name = key.partition("/")
            parts[part][name] = value
        return step, parts

    def _read_state(self) -> dict[str, Tensor]:
        """Return the saved tensors, or none if they are damaged or their curve is lost."""
        try:
            # Copied, because tensors that map the file would show later damage.
            flat = {name: each.clone() for name, each in load_file(self.folder / STATE).items()}
        except (FileNotFoundError, SafetensorError):
            return {}
        if not flat.keys() & {"checksum", "points"}:  # The first release saved neither.
            return flat if "step" in flat else {}
        if flat.pop("checksum", tensor(-1)).tolist() != _checksum(flat):
            return {}
        # The curve says which of the earlier steps was the best.
        self._points = int(flat.pop("points"))
        return flat if self._points <= len(self.curve()) else {}


def _checksum(tensors: Mapping[str, Tensor]) -> int:
    checksum = 0
    for name, each in sorted(tensors.items()):
        checksum = zlib.crc32(f"{name}{each.dtype}{tuple(each.shape)}".encode(), checksum)
        if each.numel():
            values = each.detach().cpu().contiguous().view(-1).view(uint8)
            checksum = zlib.crc32(values.numpy().data, checksum)
    return checksum
