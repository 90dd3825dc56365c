"""A task's recorded runs, and one search's account with them."""

import json
import random
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from cgsweep.core.space import Params, Range, Space
from cgsweep.sweep.search.finetuning import FINETUNE_NAMES

TABLES = Path(__file__).parent / "tables"
TOLERANCE = 0.01


class Result(NamedTuple):
    validation: float
    test: float
    seconds: float
    """On a curve, since the fine-tune began."""


@dataclass(frozen=True, eq=False)
class Setting:
    params: Params
    lines: dict[int, dict[str, Any]]
    """The table's line for each seed."""

    def curve(self, seed: int) -> list[Result]:
        """Return the results at a quarter, at half and at the end. A head has only the last."""
        line = self.lines[seed]
        return [Result(*point) for point in line.get("curve", [line.get("result")])]

    def final(self, seed: int) -> Result:
        diverged = self.lines[seed].get("diverged")
        return Result(0, 0, diverged) if diverged else self.curve(seed)[-1]


class Table:
    def __init__(self, name: str):
        self.name, self.dataset = name, name.partition("-")[0]
        text = (TABLES / f"{name}.jsonl").read_text()
        self.header, *lines = map(json.loads, text.splitlines())
        self.space, self.frozen_space = (Space(**self.header[x]) for x in ("space", "frozen_space"))
        self.heads, self.finetunes = (_settings(lines, kind) for kind in ("head", "finetune"))

    @cache  # noqa: B019, a table lives as long as the program
    def target(self, seed: int) -> float:
        """Return the other seed's score of an exhaustive search's choice, less the tolerance."""
        best = max(self.heads + self.finetunes, key=lambda each: each.final(seed).validation)
        return best.final(1 - seed).validation - TOLERANCE

    @cache  # noqa: B019
    def least_cost(self, seed: int) -> float:
        """Return the cost of the cheapest setting that meets the target, with what it needs."""
        costs = [x.final(seed).seconds for x in self.heads if self.is_good(x, seed)]
        for each in (x for x in self.finetunes if self.is_good(x, seed)):
            needs = self.header["finetune_inputs"] + Result(*each.lines[seed]["probe"]).seconds
            costs.append(needs + each.final(seed).seconds)
        return self.header["features"] + min(costs)

    def is_good(self, setting: Setting, seed: int) -> bool:
        return setting.final(1 - seed).validation >= self.target(seed)

    def gain(self) -> float:
        """Return the best fine-tune's lead over the best head, each judged on the other seed."""

        def judged(settings: list[Setting], seed: int) -> float:
            return max(settings, key=lambda x: x.final(seed).validation).final(1 - seed).validation

        return sum(judged(self.finetunes, seed) - judged(self.heads, seed) for seed in (0, 1)) / 2

    def nearest_head(self, params: Params) -> Setting:
        space = self.frozen_space
        return min(self.heads, key=lambda x: _distance(space, space.searched, params, x.params))

    def nearest_finetune(self, params: Params) -> Setting:
        """Return the nearest recorded setting. The space's first setting stands only for itself."""
        first, *grid = self.finetunes
        if params == first.params:
            return first
        # Between two recorded numbers of epochs, either is as likely.
        coin = random.Random(repr(params)).random() < 0.5
        order = grid if coin else grid[::-1]
        return min(
            order, key=lambda x: _distance(self.space, self.space.searched, params, x.params)
        )


def _settings(lines: list[dict[str, Any]], kind: str) -> list[Setting]:
    found: dict[str, Setting] = {}
    for line in lines:
        if line["kind"] == kind:
            setting = found.setdefault(repr(line["params"]), Setting(line["params"], {}))
            setting.lines[line["seed"]] = line
    return [setting for setting in found.values() if len(setting.lines) == 2]


def _distance(space: Space, names: list[str], first: Params, second: Params) -> float:
    total = 0.0
    for name in names:
        one, other, each = first.get(name), second.get(name), space.dimensions[name]
        if isinstance(one, float | int) and isinstance(other, float | int):
            position = each.position if isinstance(each, Range) else float
            total += (position(one) - position(other)) ** 2
        else:
            total += one != other
    return total


class Exhausted(Exception):
    """A search has shown all that is asked of it."""


@dataclass
class Account:
    """Charges one search for what it trains, and follows its best model."""

    table: Table
    seed: int
    """The recorded seed that the search sees. The other one judges it."""
    horizon: float | None = None
    """End the search once it has reached the target and spent this much."""
    spent: float = 0.0
    reached_at: float | None = None
    history: list[tuple[float, Setting]] = field(default_factory=list)
    """Each new best model, with what had been spent by then."""
    _paid: set[str] = field(default_factory=set)

    def heads(self, pack: list[Params]) -> list[float]:
        """Train a pack of frozen heads, and return their validation scores."""
        self._pay_once("features", self.table.header["features"])
        settings = [self.table.nearest_head(params) for params in pack]
        self.spent += sum(setting.final(self.seed).seconds for setting in settings)
        self._paid |= {_head_name(params) for params in pack}
        self._offer(max(settings, key=lambda setting: setting.final(self.seed).validation))
        return [setting.final(self.seed).validation for setting in settings]

    def finetune(self, params: Params, step: int, reloads: bool = False) -> float | None:
        """Train on to point `step` of the curve, and return its score, or None if it diverged.

        A run that `reloads` from a checkpoint pays for setting up again.
        """
        setting = self.table.nearest_finetune(params)
        line, curve = setting.lines[self.seed], setting.curve(self.seed)
        for name in ("features", "finetune_inputs"):
            self._pay_once(name, self.table.header[name])
        self._pay_once(_head_name(params), Result(*line["probe"]).seconds)
        until = curve[step].seconds if step < len(curve) else line["diverged"]
        self.spent += until - (curve[step - 1].seconds if step else 0) + reloads * line["setup"]
        if step >= len(curve):
            return None
        if step == 2:
            self._offer(setting)
        return curve[step].validation

    def prepay_shared(self) -> None:
        """Leave the features and the decoded inputs out of the account."""
        self._paid |= {"features", "finetune_inputs"}

    def judged(self, spent: float) -> Result:
        """Return the other seed's result for the best model after `spent`, or else the first."""
        found = [setting for at, setting in self.history if at <= spent]
        return (found[-1] if found else self.history[0][1]).final(1 - self.seed)

    def _offer(self, setting: Setting) -> None:
        score = setting.final(self.seed).validation
        if not self.history or score > self.history[-1][1].final(self.seed).validation:
            self.history.append((self.spent, setting))
            if self.reached_at is None and self.table.is_good(setting, self.seed):
                self.reached_at = self.spent
        if self.horizon is not None and self.reached_at and self.spent >= self.horizon:
            raise Exhausted

    def _pay_once(self, name: str, seconds: float) -> None:
        self.spent += 0 if name in self._paid else seconds
        self._paid.add(name)


def _head_name(params: Params) -> str:
    skipped = (*FINETUNE_NAMES, "train_encoder")
    return repr(sorted(item for item in params.items() if item[0] not in skipped))
