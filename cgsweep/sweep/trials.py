"""Runs one trial, from the cache or on a worker, and records its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cgsweep.core.records import Point, Trial
from cgsweep.core.space import show_value
from cgsweep.stages.evaluate import Scores, mean_scores
from cgsweep.stages.stage import Stage
from cgsweep.stages.train import starting_probe
from cgsweep.store.writer import safe_text
from cgsweep.sweep.execution.worker import Job, JobResult, JobUpdate, Work
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.search.halving import Halving
from cgsweep.sweep.search.policy import as_pruned
from cgsweep.system.formatting import percent
from cgsweep.training.checkpoints import CURVE, STATE, Checkpoints, parse_curve
from cgsweep.training.curve import RUNGS


@dataclass
class TrialRunner:
    run: SweepRun
    trial: Trial
    on_end: Callable[[SweepRun, Trial], None]
    resumed: bool = False
    """True if a pack or an earlier driver began the trial. A cache hit is then not `cached`."""
    extra_stages: Sequence[Stage] = ()
    """Stages to build after the model, while its weights are on the worker."""
    halving: Halving | None = None

    def __post_init__(self) -> None:
        self._models = self.run.planner.trained(self.trial)
        self._model = self._models[0]  # Its curve is the trial's, and decides promotion.
        self._scores = self.run.planner.trial_scores(self.trial)

    def start(self, until: int | None = None) -> None:
        """Train to the end, or to the rung `until`. What the cache has is not trained again."""
        run, stages = self.run, (self._scores, *self.extra_stages)
        if self.trial.metrics:  # It was paused.
            self.trial = self.trial.but(metrics={})
            run.update_trial(self.trial)
        # A cached curve is judged as a live one would be, so the cache changes no decision.
        curve, checkpoints = self._cached_curve(until)
        if stop := next((n for n, x in enumerate(curve, 1) if checkpoints.pauses_at(x)), None):
            self._add_points(curve[:stop])
            self._end(JobResult(seconds=0, paused=True))
        elif all(run.cache.find(stage.key) for stage in stages):
            self._end(JobResult(seconds=0))
        else:
            run.build_shared_stages(self._model)
            executor = run.executor()
            run.in_flight.add(self.trial.number)
            run.show_progress(self.trial.confirms)
            curve_key = self._model.curve_stage.key
            work = Work(stages, run.spec.trial_timeout, curve_key, until, run.spec.compile)
            executor.submit(Job(work, self._end, self._on_update))
            if self._model.is_finetuned and (until is None or until >= len(RUNGS)):
                self._spread_folds()

    def prune(self, point: Point) -> None:
        """End a paused trial, with the scores of the point at which it waits."""
        self._record(as_pruned(self.trial, point), JobResult(seconds=0))

    def _spread_folds(self) -> None:
        """Train later folds on spare workers. The trial's own job then finds them in the cache."""
        run, later = self.run, (Scores(model=model) for model in reversed(self._models[1:]))
        for fold in [each for each in later if not run.cache.find(each.key)][: run.spare_slots()]:
            work = Work((fold,), run.spec.trial_timeout, compile=run.spec.compile)
            run.executor().submit(Job(work, self._add_time))

    def _add_time(self, job: JobResult) -> None:
        # If a fold fails, the trial's own job builds it again and reports the error.
        self.trial = job.added_to(self.trial)

    def _cached_curve(self, until: int | None) -> tuple[list[Point], Checkpoints]:
        cache, key = self.run.cache, self._model.curve_stage.key
        checkpoints = Checkpoints(cache.checkpoints(key), until)
        if entry := cache.find(self._scores.key):
            return [Point(**point) for point in entry.result.get("curve", ())], checkpoints
        return parse_curve(cache.read_checkpoint(key, CURVE)), checkpoints

    def _add_points(self, points: Sequence[Point]) -> None:
        self.run.writer.add_points(self.trial.number, points)
        if self.halving:
            for point in points:
                self.halving.record(self.trial.number, point)

    def _on_update(self, update: JobUpdate) -> None:
        run, number = self.run, self.trial.number
        if update.point:
            self._add_points([update.point])
        progress = max(run.trials[number].progress, update.fraction or 0)
        seconds = self.trial.seconds + update.seconds
        run.trials[number] = self.trial.but(progress=progress, seconds=seconds)
        run.show()

    def _end(self, job: JobResult) -> None:
        run, number = self.run, self.trial.number
        run.in_flight.discard(number)  # First, so that nothing waits for it if a check raises.
        run.check_result(job)
        trial = job.added_to(self.trial).but(seconds=round(self.trial.seconds + job.seconds, 3))
        if job.paused:
            if point := self.halving and self.halving.paused_at(trial):
                trial = trial.but(metrics=point.scores, progress=point.fraction)
            run.update_trial(trial)
        elif job.error:
            progress, error = run.trials[number].progress, safe_text(job.error)
            self._record(trial.but(state="failed", progress=progress, error=error), job)
        else:
            result = run.result(self._scores)
            self._add_points([Point(**point) for point in result.get("curve", ())])
            self._record(trial.but(state="complete", metrics=result["metrics"], progress=1), job)

    def _record(self, trial: Trial, job: JobResult) -> None:
        cached = not (self.resumed or trial.seconds or trial.error or job.seconds)
        trial = trial.but(cached=cached, probe_score=self._probe_score(), model_key=self._model.key)
        trial = self.run.end_trial(trial)
        self.run.log.info(self._describe(trial, job))
        self.on_end(self.run, trial)

    def _probe_score(self) -> float | None:
        probes = (starting_probe(model) for model in self._models)
        entries = (self.run.cache.find(probe.key) for probe in probes if probe)
        scores = [entry.result["metrics"] for entry in entries if entry]
        return mean_scores(scores).get(self.run.plan.objective) if scores else None

    def _describe(self, trial: Trial, job: JobResult) -> str:
        plan = self.run.plan
        names = [*plan.space.searched, *(plan.head_space.searched if plan.head_space else ())]
        searched = (name for name in dict.fromkeys(names) if name in trial.params)
        setting = " ".join(f"{name}={show_value(trial.params[name])}" for name in searched)
        metric = plan.objective if plan.objective in trial.metrics else self.run.task.objective
        result = trial.error or f"{metric} {percent(trial.metrics[metric])}%"
        cost = "from the cache" if trial.cached else f"in {trial.seconds:.1f} s"
        where = f" on {job.node}" if job.node not in (None, "127.0.0.1") else ""
        name = f"{trial.name} (seed {trial.seed})"
        return f"{name} {trial.state} {cost}{where}: {result} [{setting}]"


def drop_weights(run: SweepRun, trial: Trial) -> None:
    """Delete a trial's large cache entries, unless the best or the running trials need them."""
    if trial.cached:  # Its weights are another sweep's to keep or drop.
        return
    large = [stage for stage in run.planner.lineage(trial) if stage.large]
    if not large:
        return
    running = [t for t in run.trials if t.state == "running" and t.phase != "screen"]
    kept = [*run.ranked_finetunes()[: run.spec.keep], *running]
    needed = {stage.key for t in kept for stage in run.planner.lineage(t)}
    for stage in large:
        if stage.key in needed:
            continue
        if run.cache.find(stage.key):
            run.cache.remove(stage.key)
        else:
            # The curve stays, which lets a repeated trial be pruned again without training.
            run.cache.drop_checkpoint(stage.key, STATE)
