"""Runs one trial, from the cache or on a worker, and records its result."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cgsweep.core.records import Point, Trial, TrialState
from cgsweep.core.space import show_value
from cgsweep.stages.evaluate import FoldScores, Scores, mean_scores
from cgsweep.stages.features import Pretrained
from cgsweep.stages.stage import Stage
from cgsweep.stages.train import starting_probe
from cgsweep.store.writer import safe_text
from cgsweep.sweep.execution.worker import Job, JobResult, JobUpdate, Work
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.search.pruner import Pruner
from cgsweep.training.checkpoints import STATE, Checkpoints


@dataclass
class TrialRunner:
    run: SweepRun
    trial: Trial
    on_end: Callable[[SweepRun, Trial], None]
    resumed: bool = False
    """True if a pack or an earlier driver began the trial. A cache hit is then not `cached`."""
    extra_stages: Sequence[Stage] = ()
    """Stages to build after the model, while its weights are on the worker."""
    pruner: Pruner | None = None

    def __post_init__(self) -> None:
        self._models = self.run.planner.trained(self.trial)
        self._model = self._models[0]  # Its curve is the trial's, and decides pruning.
        self._scores = _scores(self.run, self.trial)
        self._last_validation: Point | None = None

    def start(self) -> None:
        """End the trial at once if the cache decides it. Otherwise submit it as a job."""
        run, stages = self.run, (self._scores, *self.extra_stages)
        # A cached curve is judged as a live one would be, so the cache changes no decision.
        curve = self._cached_curve()
        pruned_at = next((i for i, point in enumerate(curve) if self._should_prune(point)), None)
        if pruned_at is not None:
            run.writer.add_points(self.trial.number, curve[: pruned_at + 1])
            self._last_validation = curve[pruned_at]
            self._end(JobResult(seconds=0, pruned=True), cached=not self.resumed)
        elif all(run.cache.find(stage.key) for stage in stages):
            self._end(JobResult(seconds=0), cached=not self.resumed)
        else:
            run.build_shared_stages(self._model)
            executor = run.executor()
            run.in_flight.add(self.trial.number)
            run.show_progress(self.trial.confirms)
            work = Work(stages, run.spec.trial_timeout, self._model.curve_stage.key)
            executor.submit(Job(work, self._end, self._on_update))

    def _cached_curve(self) -> list[Point]:
        if entry := self.run.cache.find(self._scores.key):
            return [Point(**point) for point in entry.result.get("curve", ())]
        return Checkpoints(self.run.cache.checkpoints(self._model.curve_stage.key)).curve()

    def _should_prune(self, point: Point) -> bool:
        return self.pruner is not None and self.pruner.should_prune(self.trial.number, point)

    def _on_update(self, update: JobUpdate) -> bool:
        run, number, point = self.run, self.trial.number, update.point
        if point:
            run.writer.add_points(number, [point])
            self._last_validation = point if point.scores else self._last_validation
        progress = run.trials[number].progress if update.fraction is None else update.fraction
        seconds = self.trial.seconds + update.seconds
        run.trials[number] = self.trial.but(progress=progress, seconds=seconds)
        run.show()
        return point is not None and self._should_prune(point)

    def _end(self, job: JobResult, cached: bool = False) -> None:
        run, last = self.run, self._last_validation
        run.check_result(job)
        state: TrialState = "failed" if job.error else "pruned" if job.pruned else "complete"
        progress, metrics = (last.fraction, last.scores) if last else (0.0, {})
        if state == "complete":
            result = run.result(self._scores)
            progress, metrics = 1.0, result["metrics"]
            run.writer.add_points(self.trial.number, [Point(**p) for p in result.get("curve", ())])
        trial = self.trial.but(
            state=state,
            metrics={} if job.error else metrics,
            progress=progress,
            seconds=round(self.trial.seconds + job.seconds, 3),
            error=safe_text(job.error),
            cached=cached,
            probe_score=self._probe_score(),
            model_key=self._model.key,
        )
        trial = run.end_trial(trial)
        run.log.info(self._describe(trial, job))
        self.on_end(run, trial)

    def _probe_score(self) -> float | None:
        probes = (starting_probe(model) for model in self._models)
        entries = (self.run.cache.find(probe.key) for probe in probes if probe)
        scores = [entry.result["metrics"] for entry in entries if entry]
        return mean_scores(scores).get(self.run.plan.objective) if scores else None

    def _describe(self, trial: Trial, job: JobResult) -> str:
        plan = self.run.plan
        searched = (name for name in plan.space.searched if name in trial.params)
        setting = " ".join(f"{name}={show_value(trial.params[name])}" for name in searched)
        metric = plan.objective if plan.objective in trial.metrics else self.run.task.objective
        result = trial.error or f"{metric} {trial.metrics[metric]:.4f}"
        cost = "from the cache" if trial.cached else f"in {trial.seconds:.1f} s"
        where = f" on {job.node}" if job.node not in (None, "127.0.0.1") else ""
        name = f"Trial {trial.number} ({trial.phase}, seed {trial.seed})"
        return f"{name} {trial.state} {cost}{where}: {result} [{setting}]"


def _scores(run: SweepRun, trial: Trial) -> Scores | FoldScores:
    if trial.phase == "confirm":
        return Scores(model=run.planner.model(trial.params, trial.seed))
    return run.planner.scores(trial.params, trial.seed)


def _lineage(run: SweepRun, trial: Trial) -> list[Stage]:
    return [stage for model in run.planner.trained(trial) for stage in model.lineage()]


def drop_weights(run: SweepRun, trial: Trial) -> None:
    """Delete a trial's large cache entries, unless the best or the running trials need them."""
    if trial.cached:  # Its weights are another sweep's to keep or drop.
        return
    large = [stage for stage in _lineage(run, trial) if stage.large]
    if not large:
        return
    running = [t for t in run.trials if t.state == "running" and t.phase != "screen"]
    kept = [*run.ranked()[: run.spec.keep], *running]
    needed = {stage.key for t in kept for stage in _lineage(run, t)}
    for stage in large:
        if stage.key in needed:
            continue
        if run.cache.find(stage.key):
            run.cache.remove(stage.key)
        else:
            # The curve stays, which lets a repeated trial be pruned again without training.
            run.cache.drop_checkpoint(stage.key, STATE)


def note_cache_savings(run: SweepRun) -> None:
    """Tell the user how long earlier sweeps took to build the stages that this one reused."""
    # The launch copies the pretrained weights before the sweep exists, so they do not count.
    began, seconds = run.store.sweep(run.id).created_at, {}
    for trial, model in ((t, model) for t in run.trials for model in run.planner.trained(t)):
        screened = starting_probe(model) if trial.phase == "screen" else None
        for stage in (screened or model).lineage():
            if stage.key not in seconds and not isinstance(stage, Pretrained):
                # A fine-tune's weights may be gone, but its scores record its time.
                entry = run.cache.find(Scores(model=stage).key if stage is model else stage.key)
                seconds[stage.key] = 0.0
                if entry and entry.created_at < began:
                    seconds[stage.key] = entry.result.get("seconds", entry.seconds)
    if saved := sum(seconds.values()):
        run.note(f"The cache saved {saved:,.1f} s of work that earlier sweeps had done.")
