"""Reads the user's own weights (--weights), and matches their names to an encoder's."""

import argparse
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from cgsweep.core.errors import InputError, describe
from cgsweep.system.formatting import join_names, plural, printable

# The entries in which training scripts keep a model, in order of preference.
_WRAPPERS = ("state_dict", "model_state_dict", "model_state", "model", "module", "net")
# The names that timm, torchvision and transformers give to a model's last layers.
_HEAD = re.compile(
    r"fc|heads?|head_dist|last_linear|(pre_)?classifier|classif|cls|score|lm_head|qa_outputs"
    r"|classification_head|vocab_(transform|layer_norm|projector)"
)


@dataclass
class Weights:
    """The tensors of a file, and notes for the user on those that the encoder does not use."""

    path: Path
    tensors: dict[str, Tensor]
    notes: list[str] = field(default_factory=list)
    _outside: dict[str, str] = field(default_factory=dict)
    """The names that lack the encoder's prefix, each with its part after the two diverge."""

    @classmethod
    def read(cls, path: Path) -> Self:
        """Read a safetensors file, or a file of `torch.save` without running any code in it."""
        weights = cls(path, {})
        weights._unwrap(_load(path))
        for name, tensor in weights.tensors.items():
            if tensor.is_floating_point() and tensor.float().isnan().any():
                raise InputError(
                    f"{printable(name)} in {path} holds NaN. Use a checkpoint from before the "
                    "training diverged."
                )
        return weights

    def strip_prefix(self, wanted: Collection[str]) -> None:
        """Remove the prefix, such as `module.`, under which most of the wanted names are found."""
        prefixes = Counter(
            name[:start]
            for name in self.tensors
            for start in (0, *(dot.end() for dot in re.finditer(r"\.", name)))
            if name[start:] in wanted
        )
        prefix = max(prefixes, key=prefixes.__getitem__, default="")
        inside = {}
        for name, tensor in self.tensors.items():
            if name.startswith(prefix):
                inside[name.removeprefix(prefix)] = tensor
            else:
                self._outside[name] = _after_shared_modules(name, prefix)
        self.tensors = inside

    def load_into(self, network: nn.Module) -> None:
        """Replace all of a network's weights. Raise InputError if the names or shapes differ."""
        wanted = network.state_dict()
        self.strip_prefix(wanted)
        given = self.tensors
        # Older files lack BatchNorm's step counter, and store buffers that models now compute.
        absent = [name for name in wanted if name not in given]
        computed = dict(network.named_buffers())
        self.check(
            missing=[name for name in absent if not name.endswith("num_batches_tracked")],
            unused=[name for name in given if name not in wanted and name not in computed],
            misshapen=[
                (name, given[name].shape, tensor.shape)
                for name, tensor in wanted.items()
                if name in given and given[name].shape != tensor.shape
            ],
        )
        network.load_state_dict({name: given.get(name, wanted[name]) for name in wanted})

    def check(
        self,
        missing: Collection[str],
        unused: Collection[str],
        misshapen: Iterable[tuple[str, torch.Size, torch.Size]],
    ) -> None:
        """Raise InputError with the names that do not match. A classifier head is only noted."""
        left = {name: name for name in unused} | self._outside
        head = [name for name, own in left.items() if _HEAD.fullmatch(own.partition(".")[0])]
        shapes = [f"{name} (is {list(has)}, needs {list(needs)})" for name, has, needs in misshapen]
        faults = {
            "missing": missing,
            "not in the encoder": [name for name in left if name not in head],
            "of another shape": shapes,
        }
        lines = [
            f"  {plural(len(names), 'tensor')} {fault}: {_listed(names)}\n"
            for fault, names in faults.items()
            if names
        ]
        if lines:
            raise InputError(
                f"The weights in {self.path} do not fit the backbone:\n{''.join(lines)}"
                "Give the architecture that they were trained with as --backbone, or save only "
                "the encoder's `state_dict()`."
            )
        if head:
            self.notes.append(
                f"The classifier head in {self.path.name} is not used, since the sweep trains "
                f"its own: {_listed(head)}."
            )

    def _unwrap(self, saved: Any) -> None:
        """Take the model out of a checkpoint that also holds an epoch or an optimizer."""
        entries = saved if isinstance(saved, Mapping) else {}
        if _is_state_dict(entries):
            self.tensors = {str(name): tensor for name, tensor in entries.items()}
            return
        models = [str(name) for name, entry in entries.items() if _is_state_dict(entry)]
        chosen = [name for name in _WRAPPERS if name in models][:1] or models
        if len(chosen) != 1:
            found = f"several sets of tensors ({_listed(models)})" if models else "no named tensors"
            raise InputError(
                f"{self.path} holds {found}. Write it with `torch.save(model.state_dict(), FILE)`."
            )
        if others := [name for name in models if name not in chosen]:
            self.notes.append(
                f"The weights are the entry {chosen[0]} of {self.path.name}, and not "
                f"{_listed(others)}."
            )
        self._unwrap(entries[chosen[0]])


def _load(path: Path) -> Any:
    if not path.is_file():
        raise InputError(
            f"There is no file of weights at {path}. --weights takes a .safetensors or .pt file; "
            "a model's folder goes in --backbone."
        )
    try:
        if path.suffix == ".safetensors":
            return load_file(path)
        # timm's training script stores its arguments, which are plain data.
        with torch.serialization.safe_globals([argparse.Namespace]):
            return torch.load(path, map_location="cpu", weights_only=True)
    except OSError as error:
        raise InputError(f"Cannot read the weights in {path}: {describe(error)}.") from None
    except Exception:  # A damaged pickle raises many kinds, and torch's advice is unsafe.
        raise InputError(
            f"{path} is damaged, or holds Python objects besides tensors, which cgsweep never "
            "loads. Write it with `torch.save(model.state_dict(), FILE)`, or with safetensors."
        ) from None


def _after_shared_modules(name: str, prefix: str) -> str:
    """Return `fc.weight` for the name `module.fc.weight` beside the prefix `module.backbone.`."""
    for module in prefix.split("."):
        name = name.removeprefix(f"{module}.")
    return name


def _is_state_dict(entry: Any) -> bool:
    if not isinstance(entry, Mapping) or not entry:
        return False
    return all(isinstance(value, Tensor) for value in entry.values())


def _listed(names: Iterable[str]) -> str:
    return printable(join_names(sorted(names)))
