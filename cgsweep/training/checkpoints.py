"""What an unfinished fine-tune keeps, so that it goes on exactly where it stopped."""

import json
from dataclasses import dataclass
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor, nn, tensor

from cgsweep.backbones.encoder import save_tensors
from cgsweep.core.records import Point
from cgsweep.system.atomic import replacing, write_atomically
from cgsweep.training.batches import TrainingSet
from cgsweep.training.schedule import Stepper

STATE = "state.safetensors"
CURVE = "curve.json"


@dataclass(frozen=True)
class Checkpoints:
    """Batch order and dropout follow from the step, so no random state is stored."""

    folder: Path

    def curve(self) -> list[Point]:
        try:
            return [Point(**point) for point in json.loads((self.folder / CURVE).read_text())]
        except (FileNotFoundError, ValueError):
            return []

    def save_curve(self, curve: list[Point]) -> None:
        write_atomically(self.folder / CURVE, json.dumps([point.model_dump() for point in curve]))

    def save(
        self,
        step: int,
        model: nn.Module,
        stepper: Stepper,
        data: TrainingSet,
        best: dict[str, Tensor],
    ) -> None:
        optimizer = {
            f"{number}.{name}": value
            for number, state in stepper.optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        parts = {
            "model": model.state_dict(),
            "optimizer": optimizer,
            "memory": data.memory,
            "best": best,
        }
        flat = {f"{part}/{k}": v for part, tensors in parts.items() for k, v in tensors.items()}
        with replacing(self.folder / STATE) as draft:
            save_tensors(flat | {"step": tensor(step)}, draft)

    def restore(
        self, model: nn.Module, stepper: Stepper, data: TrainingSet
    ) -> tuple[int, dict[str, Tensor]]:
        """The finished steps and the best weights so far; 0 and none without a checkpoint."""
        try:
            flat = load_file(self.folder / STATE)
        except (FileNotFoundError, SafetensorError):
            return 0, {}

        def part(name: str) -> dict[str, Tensor]:
            return {k.partition("/")[2]: v for k, v in flat.items() if k.startswith(f"{name}/")}

        model.load_state_dict(part("model"))
        for key, value in part("optimizer").items():
            number, _, name = key.partition(".")
            parameter = stepper.parameters[int(number)]
            # Fused AdamW needs its moments in the parameter's own memory layout.
            like = parameter.detach().clone() if value.shape == parameter.shape else None
            restored = value.to(parameter.device, copy=True) if like is None else like.copy_(value)
            stepper.optimizer.state[parameter][name] = restored
        data.memory.update({k: v.to(data.labels.device) for k, v in part("memory").items()})
        return int(flat["step"]), part("best")
