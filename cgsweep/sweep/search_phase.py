"""The search phase: asks the policy what to do next, and does it."""

from collections import Counter
from collections.abc import Sequence

from cgsweep.core.records import Trial
from cgsweep.stages.evaluate import Predictions
from cgsweep.stages.screen import Screen
from cgsweep.stages.train import Probe
from cgsweep.sweep.execution.lease import SweepStopped
from cgsweep.sweep.execution.worker import JobResult
from cgsweep.sweep.packing import pack_rule
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.search import policy
from cgsweep.sweep.search.finetuning import Strategy, uses_strategy
from cgsweep.sweep.search.halving import Halving, uses_halving
from cgsweep.sweep.search.sampler import Sampler
from cgsweep.sweep.tasks import make_sampler
from cgsweep.sweep.trials import TrialRunner, drop_weights


def search(run: SweepRun) -> None:
    """Run trials until the policy ends the search."""
    search_policy, trials_at_start = _policy(run), len(run.trials)

    def runner(trial: Trial) -> TrialRunner:
        resumed = trial.number < trials_at_start
        return TrialRunner(run, trial, _after_trial, resumed, halving=search_policy.halving)

    for trial in run.ranked_finetunes()[run.spec.keep :]:
        drop_weights(run, trial)
    while True:
        run.wait_for_free_slot()
        match search_policy.next_action(run.trials, run.in_flight):
            case policy.AddTrial(phase, params):
                run.add_trial(phase, params, run.spec.seed)
            case policy.RunTrial(trial, until):
                runner(trial).start(until)
            case policy.RunPack(trials):
                _run_pack(run, trials, trials_at_start)
            case policy.Prune(trial, point):
                runner(trial).prune(point)
            case policy.Wait():
                _wait_for_one(run)
            case policy.Fail(reason):
                raise SweepStopped("failed", reason)
            case policy.Finish(notes):
                for note in notes:
                    run.note(note)
                _note_losses(run)
                _start_fresh_seeds(run)
                return


def _start_fresh_seeds(run: SweepRun) -> None:
    """Repeat a fine-tuned winner on spare workers, while one other tries the blends."""
    winner, spec = run.ranked()[0], run.spec
    is_repeated = any(trial.confirms == winner.number for trial in run.trials)
    is_finetune = run.planner.model(winner.params, winner.seed).is_finetuned
    if is_repeated or not is_finetune or run.spare_slots() <= spec.seeds:
        return
    for seed in run.fresh_seeds:
        trial = run.add_trial("confirm", winner.params, seed, winner.number)
        # Workers have no test labels. These are scored once the selection is recorded.
        predictions = Predictions(
            model=run.planner.model(trial.params, seed), rows=run.task.test_rows
        )
        TrialRunner(run, trial, _drop_if_failed, extra_stages=[predictions]).start()


def _drop_if_failed(run: SweepRun, trial: Trial) -> None:
    if trial.state == "failed":
        drop_weights(run, trial)


def _note_losses(run: SweepRun) -> None:
    if losses := run.store.sweep(run.id).losses:
        errors = Counter(trial.error for trial in run.trials if trial.phase == "search")
        commonest = max(filter(None, errors), key=errors.__getitem__)
        run.note(
            f"{losses}, so a better setting may have been missed. The most common error: "
            f"{commonest}"
        )


def _wait_for_one(run: SweepRun) -> None:
    count = len(run.in_flight)
    run.wait(lambda: len(run.in_flight) < count)


def _after_trial(run: SweepRun, trial: Trial) -> None:
    run.show_progress()
    ranked, keep = run.ranked_finetunes(), run.spec.keep
    if trial not in ranked[:keep]:
        drop_weights(run, trial)
    elif len(ranked) > keep:
        drop_weights(run, ranked[keep])


def _run_pack(run: SweepRun, trials: Sequence[Trial], trials_at_start: int) -> None:
    """Train the trials' heads in one job. A trial that this leaves unbuilt then runs by itself."""
    scores = {trial.number: run.planner.trial_scores(trial) for trial in trials}
    new = [trial for trial in trials if not run.cache.find(scores[trial.number].key)]
    share = JobResult(seconds=0)
    if new:
        # All are packed, cached or not, so that a resumed sweep rounds as an unbroken one.
        models = [model for trial in trials for model in run.planner.trained(trial)]
        for model in {model.features.key: model for model in models}.values():
            # The fine-tunes that follow need the pixels, and the features can be read from them.
            if trials[0].phase == "screen" and (decoded := model.features.decoded):
                run.build_shared_stages(decoded)
            run.build_shared_stages(model)
        screen = Screen(probes=[model for model in models if isinstance(model, Probe)])
        what = "Screening heads" if trials[0].phase == "screen" else "Training heads"
        job = run.try_build([screen, *scores.values()], what)
        share = job.share(len(new))
    for trial in trials:
        timed = share.added_to(trial) if trial in new else trial
        begun = trial in new or trial.number < trials_at_start
        TrialRunner(run, timed, _after_trial, begun).start()


def _policy(run: SweepRun) -> policy.SearchPolicy:
    spec, plan = run.spec, run.plan
    sampler = make_sampler(spec, plan.space, plan.objective, run.task)
    first = sampler.propose([])
    tunes = first is not None and run.planner.model(first, spec.seed).is_finetuned
    heads = Sampler(plan.head_space, "tpe", spec.seed, plan.objective) if plan.head_space else None
    return policy.SearchPolicy(
        spec,
        sampler,
        head_sampler=heads,
        strategy=Strategy() if tunes and uses_strategy(spec) else None,
        halving=_halving(run) if uses_halving(spec) else None,
        known_failures=sum(t.phase == "search" and t.state == "failed" for t in run.trials),
        packed=pack_rule(run),
    )


def _halving(run: SweepRun) -> Halving:
    halving = Halving(run.plan.objective)
    for number, curve in run.store.curves(run.id, training=True).items():
        for point, _ in curve if run.trials[number].phase == "search" else ():
            halving.record(number, point)
    return halving
