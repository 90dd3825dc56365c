"""The order of `auto`'s trials: heads first, then fine-tunes for as long as they pay.

1. A few heads on each kind of features: those of each backbone, at unit length and raw.
2. More heads on the kind that leads.
3. Two pilot fine-tunes of the best head, and CFA's if it competes.
4. If a pilot clearly beats the best head, its neighbours. Otherwise the best head's neighbours.
"""

import math
import random
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, cast

from cgsweep.core.records import Trial
from cgsweep.core.space import Choices, Fixed, Params, Range, Space
from cgsweep.sweep.search.finetuning import Strategy

GAUSSIAN = "additive-gaussian"
# The order comes from the benchmark in docs/selection.md.
HEADS: tuple[Params, ...] = (
    {"method": "crm", "lp_l2": 0.1},
    {"method": GAUSSIAN, "shrinkage": 0.5},
    {"method": "lp", "lp_l2": 0.01},
    {"method": "crm", "lp_l2": 0.01},
    {"method": "crm", "lp_l2": 0.3},
    {"method": "lc", "lp_l2": 0.03},
    {"method": "crm", "lp_l2": 0.001},
    {"method": GAUSSIAN, "shrinkage": 0.05},
    {"method": "crm", "lp_l2": 0.03},
    {"method": "crm", "lp_l2": 1.0},
)
HEADS_PER_KIND = 2
HEAD_SHARE = 0.6
"""The most of the trials that come before the first fine-tune."""
CLEAR_GAIN = 0.01
TRANSFORMER_PILOTS: tuple[Params, ...] = ({"lr": 2e-5, "epochs": 2}, {"lr": 1e-4, "epochs": 2})
CONVOLUTIONAL_PILOTS = Strategy.portfolio[:2]
_DRAWS = 50


@dataclass
class AutoSampler:
    """Proposes `auto`'s settings. Like `Sampler`, it decides from the recorded trials alone."""

    space: Space
    trials: int
    seed: int
    objective: str
    convolutional: Mapping[str, bool]
    """Whether each backbone has BatchNorm, by its name. The first is the default."""

    def needs_results(self, trials: Sequence[Trial]) -> bool:
        """Return whether the next proposal must wait until all of these trials have ended."""
        if len(trials) == len(self._first_heads()):
            return True
        tuned = [trial for trial in trials if is_finetune(trial)]
        if tuned:
            return is_finetune(trials[-1]) and len(tuned) == len(self._pilots(trials))
        return len(trials) == self._head_count(trials)

    def propose(self, trials: Sequence[Trial], given: Params | None = None) -> Params | None:
        """Return a setting that none of the trials has, or None if there is none left."""
        tried = [trial.params for trial in trials]
        return next((each for each in self._candidates(trials) if each not in tried), None)

    def _candidates(self, trials: Sequence[Trial]) -> Iterator[Params]:
        head = self._best([trial for trial in trials if not is_finetune(trial)])
        if len(trials) < self._head_count(trials) or head is None:
            yield from self._heads(trials)
        if head is None:
            return
        yield from self._pilots(trials)
        leader = self._best([trial for trial in trials if is_finetune(trial)])
        if leader and self._score(leader) > self._score(head) + CLEAR_GAIN:
            yield from self._neighbours(leader, ("lr", "epochs", "batchnorm"), len(trials))
        yield from self._heads(trials)
        yield from self._neighbours(head, ("lp_l2", "shrinkage"), len(trials))

    def _first_heads(self) -> list[Params]:
        heads = self._portfolio()[:HEADS_PER_KIND]
        kinds = [
            head | {"backbone": backbone, "normalize_features": unit}
            for unit in (True, False)
            for head in (heads if unit else heads[:1])
            for backbone in self.convolutional
        ]
        return self._settings(kinds)

    def _heads(self, trials: Sequence[Trial]) -> list[Params]:
        first = self._first_heads()
        leader = self._best(trials[: len(first)])
        names = ("backbone", "normalize_features")
        kind = {name: leader.params.get(name) for name in names} if leader else {}
        return self._settings([*first, *(head | kind for head in self._portfolio())])

    def _head_count(self, trials: Sequence[Trial]) -> int:
        count = len(self._heads(trials))
        return min(count, math.ceil(HEAD_SHARE * self.trials)) if self._allows_finetunes else count

    def _portfolio(self) -> list[Params]:
        methods, known = self.space.dimensions["method"].grid(), {h["method"] for h in HEADS}
        others: list[Params] = [{"method": name} for name in methods if name not in known]
        return [*(head for head in HEADS if head["method"] in methods), *others]

    @property
    def _allows_finetunes(self) -> bool:
        return (
            "train_encoder" in self.space.dimensions
            and True in self.space.dimensions["train_encoder"]
        )

    def _pilots(self, trials: Sequence[Trial]) -> list[Params]:
        first = next((n for n, trial in enumerate(trials) if is_finetune(trial)), len(trials))
        head = self._best([t for t in trials[:first] if t.params["method"] != GAUSSIAN])
        if head is None or not self._allows_finetunes:
            return []
        backbone = str(head.params.get("backbone", next(iter(self.convolutional))))
        pilots = CONVOLUTIONAL_PILOTS if self.convolutional[backbone] else TRANSFORMER_PILOTS
        settings = [head.params | pilot | {"train_encoder": True} for pilot in pilots]
        if "cfa" in self.space.dimensions["method"]:
            settings.append(settings[0] | {"method": "cfa"})
        return self._settings(settings)

    def _neighbours(self, leader: Trial, names: Sequence[str], count: int) -> Iterator[Params]:
        """Yield the leader's setting with one parameter moved a little."""
        rng = random.Random(f"{self.seed} {count}")
        movable = [x for x in names if x in leader.params and x in self.space.searched]
        for _ in range(_DRAWS if movable else 0):
            name = rng.choice(movable)
            each = self.space.dimensions[name]
            if isinstance(each, Range):
                position = each.position(cast(float, leader.params[name])) + rng.gauss(0, 0.1)
                yield leader.params | {name: each.at(min(max(position, 0), 1))}
            else:
                yield leader.params | {name: each.draw(rng)}

    def _settings(self, wishes: Sequence[Params]) -> list[Params]:
        """Return the distinct settings of the space that are nearest to the wishes."""
        settings: list[Params] = []
        for wish in wishes:
            params: Params = {}
            for name, each in self.space.ordered():
                unused = name == "lp_l2" and wish["method"] in (GAUSSIAN, "cfa")
                if each.active(params) and not unused:
                    params[name] = _nearest(each, wish.get(name, self.space.first.get(name)))
            if params not in settings:
                settings.append(params)
        return settings

    def _score(self, trial: Trial) -> float:
        return trial.metrics[self.objective]

    def _best(self, trials: Sequence[Trial]) -> Trial | None:
        return max((t for t in trials if t.state == "complete"), key=self._score, default=None)


def is_finetune(trial: Trial) -> bool:
    return bool(trial.params.get("train_encoder"))


def _nearest(dimension: Fixed | Choices | Range, value: Any) -> Any:
    if value in dimension:
        return value
    if isinstance(dimension, Range):
        inside = dimension.at(0.5) if value is None else value
        return dimension.at(min(max(dimension.position(inside), 0), 1))
    return dimension.grid()[0]


def without_plain_probe(space: Space) -> Space:
    """Leave out lp. Where only seen cells validate, it would win by leaning on the domain."""
    methods = space.dimensions["method"]
    if not isinstance(methods, Choices):
        return space
    others = methods.but(choices=tuple(name for name in methods.choices if name != "lp"))
    return space.but(dimensions=space.dimensions | {"method": others})
