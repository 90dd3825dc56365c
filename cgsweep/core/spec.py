"""The spec of a sweep. One model is the YAML file, the REST body and the Python argument."""

import math
import re
from collections.abc import Iterator, Mapping
from os import PathLike, fspath
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    Field,
    JsonValue,
    ValidationInfo,
    field_validator,
    model_validator,
)

from cgsweep.core.errors import InputError
from cgsweep.core.files import read_yaml
from cgsweep.core.frozen import Frozen, not_boolean
from cgsweep.core.metrics import check_objective
from cgsweep.core.settings import absolute
from cgsweep.core.space import parse_dimension

Modality = Literal["image", "text", "vector"]
DEFAULT_TRIALS = 20
MAX_TRIALS = 100_000
ID_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,79}")
FROM_SERVICE = "from_service"
"""The validation context of a spec that a service returned. A newer service may allow more."""
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400}


def _as_text(value: Any) -> Any:
    if isinstance(value, PathLike):
        return fspath(value)
    return str(value) if type(value) in (int, float) else value


def _as_list(value: Any) -> Any:
    return () if value is None else value if isinstance(value, list | tuple) else (value,)


def as_seconds(value: Any) -> Any:
    """Convert a duration such as `1h30m` to seconds. Values other than text pass through."""
    if not isinstance(value, str):
        return value
    text = value.lower().replace(" ", "")
    if re.fullmatch(r"\d+(\.\d+)?", text):
        return float(text)
    if not re.fullmatch(r"(\d+(\.\d+)?[smhd])+", text):
        raise ValueError("write a time such as 90s, 45m, 2h or 1h30m")
    return sum(float(n) * _SECONDS[unit] for n, unit in re.findall(r"([\d.]+)([smhd])", text))


Word = Annotated[
    str, BeforeValidator(_as_text), Field(min_length=1, max_length=4096, pattern=r"^[^\x00]*$")
]
Words = Annotated[tuple[Word, ...], BeforeValidator(_as_list)]
Duration = Annotated[float, BeforeValidator(as_seconds), Field(gt=0)]
Values = Annotated[dict[str, JsonValue], BeforeValidator(lambda value: value or {})]


class SweepSpec(Frozen):
    """The description of a sweep. Its keys are the command line's options, with `_` or `-`."""

    method: Word
    """See `cgsweep methods`."""
    dataset: Word
    """A name from `cgsweep data list`, a folder DOMAIN/CLASS/*, or a table."""
    plugin: Words = ()
    """Python files that define a method or a data set."""
    name: Word | None = None
    """The sweep's id. By default, one is generated."""
    data_root: Word | None = None
    """The folder that holds the named data sets."""
    data: Values = Field(default_factory=dict)
    """Options of the data set."""
    holdout: Words = ()
    """DOMAIN:CLASS, DOMAIN:*, a fraction, zero-shot:FRACTION, a CSV of cells, default or none."""
    holdout_draw: int = Field(0, ge=0, le=10_000)
    """Which draw of the held-out cells to take, where cgsweep chooses them."""
    skip_unreadable: bool = False
    """Leave out unreadable files instead of stopping."""

    backbone: Word | None = None
    """clip, dinov2, resnet50, bert, open_clip:NAME/TAG, timm:NAME[@LAYER], hf:NAME or a folder."""
    other_backbones: Words = Field((), max_length=7)
    """More backbones for `auto` to choose among. A list given as `backbone` fills this."""
    weights: Word | None = None
    """Your own weights for the backbone: a safetensors file, or a .pt of tensors."""
    image_size: int | None = Field(None, ge=8, le=2048)
    """Input size in pixels."""
    frozen: bool = False
    """Train heads on cached features only."""
    prompts: Words = ()
    """Zero-shot templates, each with {} for the class."""
    class_names: dict[Word, Word] = Field(default_factory=dict)
    """The words that stand for a class or a domain in a prompt."""

    recipe: Literal["default", "paper"] = "default"
    """The same training for every method, or each paper's own."""
    space: Values = Field(default_factory=dict)
    """Ranges that replace those of the default space."""
    set: Values = Field(default_factory=dict)
    """Parameters to fix."""
    select: str | None = None
    """The objective, as SPLIT/METRIC."""
    folds: int | None = Field(None, ge=0, le=50)
    """Validate by hiding training cells in N folds. Automatic if validation has no unseen cell."""
    sampler: Literal["tpe", "random", "grid"] = "tpe"
    """How settings are proposed."""
    pruner: Literal["asha", "none"] = "asha"
    """Whether fine-tunes pause part of the way, and only the best go on."""
    screen: bool = True
    """With TPE, try frozen heads first. The best one competes with the fine-tunes."""
    trials: int = Field(DEFAULT_TRIALS, ge=1, le=MAX_TRIALS)
    """The number of search trials."""
    stop_early: bool | None = None
    """Stop fine-tuning when more trials are unlikely to help. Default: unless `trials` is given."""
    budget: Duration | None = None
    """No new search trial starts once the trials have taken this long in all, such as 2h."""
    seeds: int = Field(3, ge=0, le=100)
    """How many fresh seeds repeat the winning setting. With 0, the winner is tested as it is."""
    seed: int = Field(0, ge=0, lt=2**31 - 1000)
    """The seed of the search, the starting weights and the batch order, but not of the splits."""
    blend: bool = True
    """After the search, try WiSE-FT and a weight average of the best trials."""
    refit: bool = False
    """Also train the winner on all labelled rows, and register it with the alias `refit`."""
    keep: int = Field(3, ge=1, le=1000)
    """How many of the best fine-tunes keep their weights."""
    thumbnails: bool = True
    """Keep small copies of the worst mistakes' images or texts, and show them in reports."""

    executor: Literal["ray", "inline"] = "ray"
    """Ray Tune, or one trial at a time in the driver's own process."""
    gpus_per_trial: float | None = Field(None, ge=0)
    """GPUs for each trial, at most 1. Default: 1 where there is a GPU, or 0.25 if frozen."""
    cpus_per_trial: float | None = Field(None, ge=0.001)
    """Cores for each trial. Default: a GPU's share of them, or without a GPU a quarter."""
    max_concurrent: int | None = Field(None, ge=1, le=10_000)
    """The most trials that run at once. Default: as many as fit."""
    trial_timeout: Duration = 3600
    """A trial that makes no progress for this long fails."""
    compile: bool = False
    """Fine-tune through torch.compile. Each worker compiles once, for all of its trials."""

    @classmethod
    def from_file(cls, path: Path | str) -> Self:
        """Read a sweep file.

        Args:
            path: A YAML file. Relative paths in it start at the file's folder.

        Returns:
            The validated spec.

        Raises:
            InputError: The file cannot be read, or an option is unknown or invalid.
        """
        return cls.parse(read_sweep_file(Path(path)))

    @model_validator(mode="before")
    @classmethod
    def _accept_other_forms(cls, values: Any) -> Any:
        if not isinstance(values, Mapping):
            return values
        values = with_underscores(values)
        if "trials" in values:
            values.setdefault("stop_early", False)
        if isinstance(names := values.get("backbone"), list | tuple) and names:
            values |= {"backbone": names[0], "other_backbones": names[1:]}
        return values

    @property
    def may_stop_early(self) -> bool:
        """Whether the search may end before it has run all of its trials."""
        return self.trials == DEFAULT_TRIALS if self.stop_early is None else self.stop_early

    def given(self) -> dict[str, Any]:
        """Return the fewest options, as JSON values, that make this spec."""
        options = self.model_dump(mode="json", exclude_defaults=True)
        if self.stop_early is False:
            del options["stop_early"]
            options["trials"] = self.trials
        return options

    @property
    def backbones(self) -> tuple[str | None, ...]:
        """All backbones that the sweep may use. None is the data set's default."""
        return self.backbone, *self.other_backbones

    _check_numbers = field_validator(
        *("holdout_draw", "image_size", "folds", "trials", "budget", "seeds", "seed", "keep"),
        *("gpus_per_trial", "cpus_per_trial", "max_concurrent", "trial_timeout"),
        mode="before",
    )(not_boolean)

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str | None) -> str | None:
        if name is not None and not ID_PATTERN.fullmatch(name):
            raise ValueError(
                "use up to 80 letters, digits, '-', '_' and '.', starting with a letter or digit"
            )
        return name

    @field_validator("select")
    @classmethod
    def _check_select(cls, name: str | None, info: ValidationInfo) -> str | None:
        return name if name is None or info.context == FROM_SERVICE else check_objective(name)

    @field_validator("space", "set", "data")
    @classmethod
    def _check_finite(cls, values: dict[str, JsonValue]) -> dict[str, JsonValue]:
        if any(isinstance(each, float) and not math.isfinite(each) for each in leaves(values)):
            raise ValueError("numbers must be finite")
        return values

    @field_validator("space")
    @classmethod
    def _check_space(cls, space: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if info.context != FROM_SERVICE:
            for name, written in space.items():
                parse_dimension(name, written)
        return space

    @field_validator("prompts")
    @classmethod
    def _check_prompts(cls, prompts: tuple[str, ...]) -> tuple[str, ...]:
        for prompt in prompts:
            if "{}" not in prompt:
                raise InputError(f"The prompt {prompt!r} needs {{}} where the class's name goes.")
        return prompts

    @field_validator("gpus_per_trial")
    @classmethod
    def _check_gpus(cls, gpus: float | None) -> float | None:
        if gpus is not None and gpus > 1:
            raise ValueError("a trial runs on at most one GPU; run more trials at once instead")
        if gpus and gpus < 0.001:
            raise ValueError("ask for none, or for at least 0.001 of a GPU")
        return gpus


def leaves(value: JsonValue) -> Iterator[JsonValue]:
    """Yield the scalars in a JSON value, at every depth."""
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from leaves(each)
    else:
        yield value


def with_underscores(values: Mapping[Any, Any]) -> dict[str, Any]:
    """Return the options with each `-` in their names replaced by `_`."""
    renamed = {str(key).replace("-", "_"): value for key, value in values.items()}
    if len(renamed) < len(values):
        raise InputError("An option is given twice, once with '-' and once with '_'. Keep one.")
    return renamed


def read_mapping(path: Path, example: str) -> dict[str, Any]:
    """Read a YAML file that must hold a mapping. `example` is a valid line, for the error."""
    values = read_yaml(path)
    if not isinstance(values, dict) or not values:
        raise InputError(f"{path} must hold lines such as `{example}`.")
    return {str(key): value for key, value in values.items()}


def read_space_file(path: Path) -> dict[str, Any]:
    """Read a search space from a YAML file, without validating it."""
    return read_mapping(path, "lr: {low: 1e-5, high: 1e-3, log: true}")


def read_sweep_file(path: Path) -> dict[str, Any]:
    """Read the options in a sweep file, and resolve their paths against the file's folder."""
    values = with_underscores(read_mapping(path, "method: cfa"))
    folder = absolute(path).parent

    def resolve(value: Any) -> Any:
        # A value is a path only if it looks like one and exists, so that `fmow` stays a name.
        if not isinstance(value, str) or "\0" in value or len(value) > 255:
            return value
        named = value in ("", ".") or not {"/", "."} & set(value)
        return str(absolute(value, folder)) if not named and (folder / value).exists() else value

    if isinstance(values.get("space"), str):
        values["space"] = read_space_file(absolute(values["space"], folder))
    if isinstance(values.get("data_root"), str):
        values["data_root"] = str(absolute(values["data_root"], folder))
    for key in ("dataset", "backbone", "other_backbones", "weights", "plugin", "holdout"):
        if isinstance(values.get(key), list):
            values[key] = [resolve(each) for each in values[key]]
        elif key in values:
            values[key] = resolve(values[key])
    return values
