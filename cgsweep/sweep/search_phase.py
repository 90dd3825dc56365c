"""The search phase: asks the policy what to do next, and does it."""

import random
from collections.abc import Iterator, Sequence
from itertools import islice, repeat
from typing import Any

from cgsweep.core.records import Trial
from cgsweep.core.space import Params
from cgsweep.stages.evaluate import mean_scores
from cgsweep.stages.screen import Screen
from cgsweep.stages.train import Finetune, Probe, starting_probe
from cgsweep.store.writer import safe_text
from cgsweep.sweep.execution.lease import SweepStopped
from cgsweep.sweep.packing import pack_rule
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.search import policy
from cgsweep.sweep.search.pruner import Pruner
from cgsweep.sweep.search.screening import MIN_TRIALS, Screening
from cgsweep.sweep.tasks import make_sampler
from cgsweep.sweep.trials import TrialRunner, drop_weights


def search(run: SweepRun) -> None:
    """Run search trials until the policy ends the search."""
    search_policy, pruner, trials_at_start = _policy(run), _pruner(run), len(run.trials)
    for trial in run.ranked()[run.spec.keep :]:
        drop_weights(run, trial)
    while True:
        run.wait_for_free_slot()
        match search_policy.next_action(run.trials, run.in_flight):
            case policy.AddTrial(phase, params):
                run.add_trial(phase, params, run.spec.seed)
            case policy.RunTrial(trial):
                resumed = trial.number < trials_at_start
                TrialRunner(run, trial, _after_trial, resumed, pruner=pruner).start()
            case policy.RunScreening(trials):
                _run_screening(run, trials)
            case policy.RunPack(trials):
                _run_pack(run, trials, trials_at_start)
            case policy.Wait():
                run.wait(lambda: not run.in_flight)
            case policy.Fail(reason):
                raise SweepStopped("failed", reason)
            case policy.Finish(notes):
                for note in notes:
                    run.note(note)
                return


def _after_trial(run: SweepRun, trial: Trial) -> None:
    run.show_progress()
    ranked, keep = run.ranked(), run.spec.keep
    if trial not in ranked[:keep]:
        drop_weights(run, trial)
    elif len(ranked) > keep:
        drop_weights(run, ranked[keep])


def _run_screening(run: SweepRun, trials: Sequence[Trial]) -> None:
    probes = [[starting_probe(model) for model in run.planner.trained(t)] for t in trials]
    screen = Screen(probes=[probe for folds in probes for probe in folds])
    cached = run.cache.find(screen.key) is not None
    if not cached:
        run.build_shared_stages(screen)
    job = run.try_build([screen], "Screening heads", run.spec.trial_timeout)
    found: Iterator[dict[str, Any]] = (
        repeat({"error": job.error}) if job.error else iter(run.result(screen)["probes"])
    )
    for trial, folds in zip(trials, probes, strict=True):
        results = list(islice(found, len(folds)))
        error = next((result["error"] for result in results if "error" in result), None)
        if trial.state == "running":
            ended = trial.but(
                state="failed" if error else "complete",
                metrics={} if error else mean_scores([result["metrics"] for result in results]),
                error=safe_text(error),
                seconds=round(job.seconds / len(trials), 3),
                progress=1.0,
                cached=cached,
                model_key=folds[0] and folds[0].key,
            )
            run.end_trial(ended)


def _run_pack(run: SweepRun, trials: Sequence[Trial], trials_at_start: int) -> None:
    """Train the trials' heads in one job. A trial that this leaves unbuilt then runs by itself."""
    scores = {trial.number: run.planner.scores(trial.params, trial.seed) for trial in trials}
    new = [trial for trial in trials if not run.cache.find(scores[trial.number].key)]
    share = 0.0
    if new:
        # All are packed, cached or not, so that a resumed sweep rounds as an unbroken one.
        models = [model for trial in trials for model in run.planner.trained(trial)]
        for model in {model.features.key: model for model in models}.values():
            run.build_shared_stages(model)
        screen = Screen(probes=[model for model in models if isinstance(model, Probe)])
        job = run.try_build([screen, *scores.values()], "Training heads", run.spec.trial_timeout)
        share = job.seconds / len(new)
    for trial in trials:
        timed = trial.but(seconds=trial.seconds + share) if trial in new else trial
        begun = trial in new or trial.number < trials_at_start
        TrialRunner(run, timed, _after_trial, begun).start()


def _policy(run: SweepRun) -> policy.SearchPolicy:
    spec, space, objective = run.spec, run.plan.space, run.plan.objective

    def finetuned_rows(params: Params) -> int:
        stages = run.planner.model(params, spec.seed).lineage()
        schedules = (stage.schedule for stage in stages if isinstance(stage, Finetune))
        return sum(schedule.steps * schedule.batch_size for schedule in schedules)

    screens = spec.screen and spec.sampler == "tpe" and spec.trials >= MIN_TRIALS
    names = _probe_parameters(run) if screens and spec.method != "auto" else set()
    screening = Screening(space, names, finetuned_rows, spec.seed, objective) if names else None
    failures = sum(trial.phase == "search" and trial.state == "failed" for trial in run.trials)
    sampler = make_sampler(spec, space, objective, run.task)
    return policy.SearchPolicy(spec, sampler, screening, failures, pack_rule(run))


def _probe_parameters(run: SweepRun) -> set[str]:
    """Return the searched parameters that change the starting probe, if they can be screened."""
    space = run.plan.space
    sample, names = space.draw(random.Random(0)), set()
    for name in space.searched:
        dimension = space.dimensions[name]
        ends = (dimension.grid()[0], dimension.grid()[-1])
        settings = [{**sample, **dimension.when, name: value} for value in ends]
        first, last = (
            starting_probe(run.planner.model(params, run.spec.seed)) for params in settings
        )
        if first is None or last is None:
            return set()
        if first.key != last.key:
            names.add(name)
    # A parameter cannot be screened without the searched parameter that it is conditional on.
    conditions = {other for name in names for other in space.dimensions[name].when}
    return names if conditions & set(space.searched) <= names else set()


def _pruner(run: SweepRun) -> Pruner | None:
    if run.spec.pruner == "none":
        return None
    pruner = Pruner(run.plan.objective)
    for number, curve in run.store.curves(run.id, training=True).items():
        if run.trials[number].phase == "search":
            pruner.restore(number, [point for point, _ in curve])
    return pruner
