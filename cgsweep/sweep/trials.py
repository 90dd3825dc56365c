"""The life of one trial: recorded, answered from the cache or dispatched, and recorded again."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime

from cgsweep.core.records import Point, Trial, TrialState
from cgsweep.core.space import show_value
from cgsweep.stages.evaluate import Scores
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import Stage
from cgsweep.stages.train import starting_probe
from cgsweep.store.writer import safe_text
from cgsweep.sweep.execution.jobs import Flow, Job, Outcome, Update
from cgsweep.sweep.run import Run
from cgsweep.sweep.search.pruner import Pruner
from cgsweep.training.checkpoints import STATE, Checkpoints


def weighty(model: ModelStage) -> list[Stage]:
    """The stages of a model that hold a whole encoder's weights."""
    found = (s for s in model.lineage() if isinstance(s, ModelStage) and s.has_encoder)
    return list({stage.key: stage for stage in found}.values())


def drop_weights(run: Run, trial: Trial, spared: Sequence[ModelStage] = ()) -> None:
    """Weights that came from the cache are another sweep's to keep or drop."""
    needed = {stage.key for model in spared for stage in weighty(model)}
    for stage in weighty(run.model(trial.params, trial.seed)):
        if not trial.cached and stage.key not in needed:
            run.cache.remove(stage.key)


@dataclass
class Attempt:
    run: Run
    trial: Trial
    model: ModelStage
    ended: Callable[[Trial], None]
    pruner: Pruner | None = None
    resumed: bool = False
    also: Sequence[Stage] = ()
    """Built after the model, while its weights are at hand."""
    _last: Point | None = None

    def start(self) -> Flow[None]:
        run, scores = self.run, Scores(model=self.model)
        # A known curve is judged as a live one would be, so the cache changes no decision.
        known = self._known_curve(scores)
        stop = next((i for i, point in enumerate(known) if self._stops(point)), None)
        if stop is not None:
            run.writer.add_points(self.trial.number, known[: stop + 1])
            self._last = known[stop]
            self._finish(Outcome(seconds=0, pruned=True), cached=not self.resumed)
        elif all(run.cache.find(stage.key) for stage in (scores, *self.also)):
            self._finish(Outcome(seconds=0), cached=not self.resumed)
        else:
            yield from run.prepare([stage for stage in self.model.lineage() if stage.shared])
            run.running[self.trial.number] = self.trial
            yield Job((scores, *self.also), self._listen, self._finish, run.spec.trial_timeout)

    def _known_curve(self, scores: Scores) -> list[Point]:
        if entry := self.run.cache.find(scores.key):
            return [Point(**point) for point in entry.result.get("curve", ())]
        folders = (self.run.cache.checkpoints(stage.key) for stage in weighty(self.model))
        return [point for folder in folders for point in Checkpoints(folder).curve()]

    def _stops(self, point: Point) -> bool:
        return self.pruner is not None and self.pruner.stops(self.trial.number, point)

    def _listen(self, update: Update) -> bool:
        run, number = self.run, self.trial.number
        progress = run.running[number].progress
        if point := update.point:
            run.writer.add_points(number, [point])
            self._last, progress = point if point.scores else self._last, point.fraction
        elif (now := update.activity) and now.total and now.what == self._main_loop():
            progress = now.done / now.total
        seconds = self.trial.seconds + update.seconds
        run.running[number] = self.trial.but(progress=progress, seconds=seconds)
        run.show()
        return point is not None and self._stops(point)

    def _main_loop(self) -> str:
        return "Fine-tuning" if self.model.has_encoder else "Training a head"

    def _finish(self, outcome: Outcome, cached: bool = False) -> None:
        run = self.run
        run.inspect(outcome)
        state: TrialState = (
            "failed" if outcome.error else "pruned" if outcome.pruned else "complete"
        )
        progress, metrics = (self._last.fraction, self._last.scores) if self._last else (0.0, {})
        if state == "complete":
            result = run.result(Scores(model=self.model))
            progress, metrics = 1.0, result["metrics"]
            run.writer.add_points(self.trial.number, [Point(**p) for p in result.get("curve", ())])
        probed = (probe := starting_probe(self.model)) and run.cache.find(probe.key)
        trial = self.trial.but(
            state=state,
            metrics={} if outcome.error else metrics,
            progress=progress,
            seconds=round(self.trial.seconds + outcome.seconds, 3),
            error=safe_text(outcome.error),
            cached=cached,
            probe_score=probed.result["metrics"][run.plan.objective] if probed else None,
            model_key=self.model.key,
            finished_at=datetime.now(UTC),
        )
        run.end(trial)
        if state != "complete" and not cached:
            # The curve stays, which lets a repeated trial be pruned again without training.
            for stage in weighty(self.model):
                run.cache.drop_checkpoint(stage.key, STATE)
        run.log.info(self._describe(trial, outcome))
        self.ended(trial)

    def _describe(self, trial: Trial, outcome: Outcome) -> str:
        plan = self.run.plan
        searched = (name for name in plan.space.searched if name in trial.params)
        setting = " ".join(f"{name}={show_value(trial.params[name])}" for name in searched)
        result = trial.error or f"{plan.objective} {self.run.score(trial):.4f}"
        cost = "from the cache" if trial.cached else f"in {trial.seconds:.1f} s"
        where = f" on {outcome.node}" if outcome.node not in (None, "127.0.0.1") else ""
        name = f"Trial {trial.number} ({trial.phase}, seed {trial.seed})"
        return f"{name} {trial.state} {cost}{where}: {result} [{setting}]"
