"""What a search of fine-tunes knows in advance: where to start, and when to stop.

The numbers here come from the replay benchmark in docs/search.md.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from cgsweep.core.records import Trial
from cgsweep.core.space import Params, Range, Space
from cgsweep.core.spec import SweepSpec

FINETUNE_NAMES = ("lr", "epochs", "batchnorm")
_SPREAD = (0.7, 0.3, 0.85)
"""Positions in the range of `lr`. They stand in for an entry of the portfolio that is a repeat, or
out of range, as for a whole transformer."""


@dataclass(frozen=True)
class Strategy:
    portfolio: tuple[Params, ...] = (
        {"lr": 3e-3, "epochs": 3, "batchnorm": "live"},
        {"lr": 1e-3, "epochs": 3, "batchnorm": "fixed"},
        {"lr": 1e-3, "epochs": 3, "batchnorm": "live"},
    )
    """The fine-tunes that follow the space's first."""
    first_pause: int = 1
    """The rung at which those first pause. Their high rates start slowly, and would lose sooner."""
    clear_gain: float = 0.005
    """A smaller gain is no reason to go on."""
    patience: int = 8
    """A search stops once this many trials in a row have gained nothing."""

    def starts(self, space: Space) -> list[Params]:
        """Return the values of the first trials. Without a range of `lr`, only the first."""
        if not isinstance(rate := space.dimensions.get("lr"), Range):
            return [space.first]
        starts = [space.first]
        for entry, position in zip(self.portfolio, _SPREAD, strict=False):
            allowed = {k: v for k, v in entry.items() if v in space.dimensions.get(k, ())}
            if "lr" not in allowed:
                allowed = {"lr": rate.at(position)}
            elif space.first | allowed in starts:
                allowed["lr"] = rate.at(position)
            starts.append(space.first | allowed)
        return starts

    def reason_to_stop(
        self, heads: Sequence[Trial], tuned: Sequence[Trial], objective: str
    ) -> str | None:
        """Say why more fine-tunes are unlikely to help, if so. `tuned` have been scored."""
        leader, since = None, 0
        for trial in tuned:
            gained = trial.state == "complete" and (
                leader is None or trial.metrics[objective] > leader + self.clear_gain
            )
            leader, since = (trial.metrics[objective], 0) if gained else (leader, since + 1)
        if leader is None:
            return None
        best = max(trial.metrics[objective] for trial in tuned if trial.state == "complete")
        head = max((t.metrics[objective] for t in heads if t.state == "complete"), default=0)
        if best <= head + self.clear_gain:
            return f"the best fine-tune scored {best:.1%}, and the best frozen head {head:.1%}"
        return f"the last {since} gained nothing" if since >= self.patience else None


def uses_strategy(spec: SweepSpec) -> bool:
    return spec.sampler == "tpe" and spec.method != "auto"
