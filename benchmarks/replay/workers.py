"""Replays a search of fine-tunes on several workers, with a simulated clock."""

import heapq
from collections.abc import Sequence
from datetime import UTC, datetime

from benchmarks.replay.searches import QUARTERS, SCORE
from benchmarks.replay.table import Account
from cgsweep.core.records import Point, Trial
from cgsweep.core.spec import SweepSpec
from cgsweep.sweep.search import policy
from cgsweep.sweep.search.finetuning import Strategy
from cgsweep.sweep.search.halving import Halving
from cgsweep.sweep.search.sampler import Sampler


class AllAtOnce(policy.SearchPolicy):
    """Starts a trial whenever a worker is free."""

    def _awaits_scores(self, known: Sequence[Trial]) -> bool:
        return False


def elapsed(
    account: Account, seed: int, strategy: Strategy, workers: int, trials: int, waves: bool = True
) -> float:
    """Run a search, and return the time from its first fine-tune's start to its end."""
    halving, kind = Halving(SCORE), policy.SearchPolicy if waves else AllAtOnce
    spec = SweepSpec(method="any", dataset="any", seed=seed, trials=trials)
    sampler = Sampler(account.table.space, "tpe", seed, SCORE)
    asked = kind(spec, sampler, strategy=strategy, halving=halving)
    account.prepay_shared()
    found: list[Trial] = []
    now, busy = 0.0, dict[int, int | None]()
    events: list[tuple[float, int, int, float | None]] = []

    def train(trial: Trial, step: int, reloads: bool) -> None:
        before = account.spent
        score = account.finetune(trial.params, step, reloads)
        heapq.heappush(events, (now + account.spent - before, trial.number, step, score))

    while True:
        match asked.next_action(found, busy) if len(busy) < workers else policy.Wait():
            case policy.AddTrial(phase, params):
                new = {"state": "running", "seed": seed, "started_at": datetime.now(UTC)}
                found.append(Trial(number=len(found), phase=phase, params=params, **new))
            case policy.RunTrial(trial, until):
                busy[trial.number], step = until, halving.next_rung(trial)
                train(trial, step, reloads=step > 0)
            case policy.Prune(trial, point):
                found[trial.number] = policy.as_pruned(trial, point)
            case policy.Wait():
                now, number, step, score = heapq.heappop(events)
                trial, fraction = found[number], QUARTERS[step] / 4
                if score is None:
                    found[number] = trial.but(state="failed", error="It diverged.")
                elif fraction == 1:
                    found[number] = trial.but(state="complete", metrics={SCORE: score}, progress=1)
                else:
                    point = Point(step=step, fraction=fraction, metrics={SCORE: score}, rung=step)
                    halving.record(number, point)
                    if step != busy[number]:
                        train(trial, step + 1, reloads=False)
                        continue
                del busy[number]
            case _:
                return now
