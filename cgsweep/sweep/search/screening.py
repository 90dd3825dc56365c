"""Screen, then fine-tune: search the probe's parameters on cached features, where it is cheap.

After the first trial, fine-tunes come in cycles of four:

1. the best head not yet tuned, with the best trial's other parameters, if it probes clearly better
   than that trial's own head or no move is left; otherwise as 3;
2. the same if no move is left; otherwise as 3;
3. the best head, with one of the best trial's other parameters moved, the cheapest move first;
4. whatever the sampler proposes, so that the probe can be proved wrong.

All of it follows from the recorded trials, so a resumed sweep decides as an unbroken one would.
"""

import random
import statistics
from datetime import UTC, datetime
from typing import Self

from cgsweep.core.records import Trial
from cgsweep.core.space import Fixed, Params, Space
from cgsweep.stages.screen import Screen
from cgsweep.stages.train import Finetune, starting_probe
from cgsweep.store.writer import safe_text
from cgsweep.sweep.execution.jobs import Flow
from cgsweep.sweep.run import Run
from cgsweep.sweep.search.moves import moves
from cgsweep.sweep.search.sampler import Searcher

FEWEST_TRIALS = 4
ROUND = 16
FIRST_ROUNDS = 2
TRIALS_PER_ROUND = 8
FEWEST_HEADS = 6
"""Fine-tuned heads that it takes to judge the probe."""
LEAST_CORRELATION = 0.1
CLEAR_GAIN = 0.02
"""In the probe's score. Less is about the noise of a small validation set."""


def rank_correlation(pairs: list[tuple[float, float]]) -> float:
    """Spearman's, and 0 where one side does not vary."""
    from scipy.stats import rankdata

    try:
        return statistics.correlation(*(list(rankdata(side)) for side in zip(*pairs, strict=True)))
    except statistics.StatisticsError:
        return 0.0


class Screening:
    def __init__(self, run: Run, names: set[str]):
        self.run, self.names = run, names
        dimensions = run.plan.space.dimensions.items()
        own = {k: v for k, v in dimensions if k in names or isinstance(v, Fixed)}
        self.searcher = Searcher(Space(dimensions=own), "tpe", run.spec.seed, run.plan.objective)
        self.trials = [trial for trial in run.trials if trial.phase == "screen"]
        for trial in self.trials:
            self.searcher.tell(trial)
        self._exhausted = False

    @classmethod
    def of(cls, run: Run) -> Self | None:
        """None where screening is off, or the space has nothing for it."""
        spec, space = run.spec, run.plan.space
        if not spec.screen or spec.sampler != "tpe" or run.total < FEWEST_TRIALS:
            return None
        sample, names = space.draw(random.Random(0)), set()
        for name in space.searched:
            each = space.dimensions[name]
            values = (each.grid()[0], each.grid()[-1])
            settings = [{**sample, **each.when, name: value} for value in values]
            probes = [starting_probe(run.model(params, spec.seed)) for params in settings]
            if None in probes:
                return None
            if len({probe.key for probe in probes if probe}) > 1:
                names.add(name)
        waits_on = {other for name in names for other in space.dimensions[name].when}
        return cls(run, names) if names and not waits_on & {*space.searched} - names else None

    def finish_round(self) -> Flow[None]:
        """The one that an earlier driver left open."""
        if any(trial.state == "running" for trial in self.trials):
            yield from self._round((len(self.trials) - 1) // ROUND * ROUND)

    def propose(self, index: int) -> Flow[Params | None]:
        """The values that screening fixes for the `index`th fine-tune."""
        correlation, _ = self.correlation()
        if index % 4 == 0 or (correlation is not None and correlation < LEAST_CORRELATION):
            return None
        while len(self.trials) < ROUND * (FIRST_ROUNDS + index // TRIALS_PER_ROUND):
            if self._exhausted:
                break
            yield from self._round(len(self.trials) // ROUND * ROUND)

        run = self.run
        searched = [trial for trial in run.trials if trial.phase == "search"]
        heads = sorted(
            (t for t in self.trials if t.state == "complete"), key=run.score, reverse=True
        )
        leader = (run.ranked() or searched)[0]
        if not heads or leader.state == "failed":
            return None
        tuned = [self._head(trial) for trial in searched]
        untuned = next((trial for trial in heads if self._head(trial) not in tuned), None)
        move = self._move(leader, searched)
        if untuned is not None and index % 4 != 3:
            known = leader.probe_score
            better = known is None or run.score(untuned) > known + CLEAR_GAIN
            if move is None or (better and index % 4 == 1):
                return self._rest(leader) | self._head(untuned)
        return (move or {}) | self._head(heads[0])

    def correlation(self) -> tuple[float | None, int]:
        """Between a head's probe score and its best fine-tune's, and the number of heads.

        A pruned trial counts with its last score. Without those, only good heads would be left.
        """
        best: dict[str, tuple[float, float]] = {}
        for trial in self.run.trials:
            if trial.phase == "search" and trial.probe_score is not None and trial.metrics:
                pair, head = (trial.probe_score, self.run.score(trial)), repr(self._head(trial))
                best[head] = max(pair, best.get(head, pair))
        enough = len(best) >= FEWEST_HEADS
        return rank_correlation(list(best.values())) if enough else None, len(best)

    def summary(self) -> str:
        correlation, heads = self.correlation()
        text = f"Screening probed {len(self.trials)} heads."
        if correlation is None:
            return text
        text += (
            f" Over {heads} that were tuned, probe and fine-tune scores have a rank correlation of "
        )
        weak = ", so the search went on without it" if correlation < LEAST_CORRELATION else ""
        return f"{text}{correlation:.2f}{weak}."

    def _head(self, trial: Trial) -> Params:
        return {name: trial.params[name] for name in sorted(self.names & trial.params.keys())}

    def _rest(self, trial: Trial) -> Params:
        return {name: value for name, value in trial.params.items() if name not in self.names}

    def _move(self, leader: Trial, searched: list[Trial]) -> Params | None:
        run, tried = self.run, [self._rest(trial) for trial in searched]
        # A failed trial has no metrics, and counts as scoring nothing.
        scored = [
            (self._rest(trial), trial.metrics.get(run.plan.objective, 0.0))
            for trial in searched
            if trial.state != "running"
        ]

        def rows_tuned(rest: Params) -> int:
            stages = run.model(self._head(leader) | rest, leader.seed).lineage()
            schedules = (stage.schedule for stage in stages if isinstance(stage, Finetune))
            return sum(each.steps * each.batch_size for each in schedules)

        found = moves(run.plan.space, self._rest(leader), scored)
        return min((rest for rest in found if rest not in tried), key=rows_tuned, default=None)

    def _round(self, first: int) -> Flow[None]:
        run = self.run
        while len(self.trials) < first + ROUND and not self._exhausted:
            if (params := self.searcher.ask(len(self.trials))) is None:
                self._exhausted = True
            else:
                self.trials.append(run.record("screen", params, run.spec.seed))
        members = self.trials[first:]
        if all(trial.state != "running" for trial in members):
            return
        probes = [starting_probe(run.model(trial.params, trial.seed)) for trial in members]
        screen = Screen(probes=probes)
        cached = run.cache.find(screen.key) is not None
        if not cached:
            yield from run.prepare([stage for stage in screen.lineage() if stage.shared])
        outcome = yield from run.build([screen], "Screening heads", run.spec.trial_timeout)
        failed = [{"error": outcome.error}] * len(members)
        results = failed if outcome.error else run.result(screen)["probes"]
        for place, (trial, result) in enumerate(zip(members, results, strict=True), first):
            if trial.state != "running":
                continue
            self.trials[place] = ended = trial.but(
                state="failed" if "error" in result else "complete",
                metrics=result.get("metrics", {}),
                error=safe_text(result.get("error")),
                seconds=round(outcome.seconds / len(members), 3),
                progress=1.0,
                cached=cached,
                model_key=screen.probes[place - first].key,
                finished_at=datetime.now(UTC),
            )
            run.end(ended)
            self.searcher.tell(ended)
