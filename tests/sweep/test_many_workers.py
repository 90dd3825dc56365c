"""How a search uses more workers than it can guide, and what it says of the trials that it lost."""

import pytest

from cgsweep.sweep.execution import worker
from cgsweep.sweep.execution.inline import InlineExecutor
from cgsweep.sweep.run import SweepRun
from cgsweep.sweep.search.policy import AddTrial, RunTrial
from cgsweep.sweep.search.sampler import RANDOM_START
from cgsweep.training.trainer import Trainer
from tests.specs import quick
from tests.sweep.outcomes import findings
from tests.sweep.test_policy import at_rung, new_trial, policy


class Workers:
    """Starts whatever the policy asks for, until it waits or all workers are busy."""

    def __init__(self, count, **options):
        self.count, self.policy = count, policy(halved=True, **options)
        self.trials, self.busy = [], set()

    def fill(self):
        while len(self.busy) < self.count:
            match self.policy.next_action(self.trials, self.busy):
                case AddTrial(phase, params):
                    self.trials.append(new_trial(len(self.trials), params, phase))
                case RunTrial(trial):
                    self.busy.add(trial.number)
                case _:
                    break
        return len(self.trials)

    def score(self, numbers):
        """These trials reach their first rung, and go on."""
        for number in numbers:
            self.policy.halving.record(number, at_rung(0, self.trials[number].params["lr"]))
        return self.fill()


@pytest.mark.parametrize(("trials", "wave"), [(20, 8), (100, 25)])
def test_a_second_wave_waits_for_scores_and_tpe_sees_them(trials, wave):
    workers = Workers(64, trials=trials)
    assert workers.fill() == workers.score(range(RANDOM_START - 1)) == wave
    assert workers.score([RANDOM_START - 1]) == wave + RANDOM_START
    shown = workers.policy.sampler._study.trials
    assert sum(bool(trial.intermediate_values) for trial in shown) == RANDOM_START


def test_a_random_search_starts_all_at_once():
    assert Workers(32, trials=20, sampler="random").fill() == 20


@pytest.mark.parametrize(("count", "started"), [(4, 4), (6, 6), (32, 8)])
def test_spare_workers_widen_the_first_wave_of_a_search_that_may_stop(count, started):
    workers = Workers(count)
    assert workers.fill() == workers.score(range(started)) == started


@pytest.fixture
def spare(monkeypatch):
    """Makes jobs run in `wait`, as with spare workers. Lists those that were out together."""
    waiting, together, submit = [], [], InlineExecutor.submit

    def wait(executor, until):
        together.append([type(job.work.stages[0]).__name__ for job in waiting])
        while not until():
            submit(executor, waiting.pop())

    def turn_on():
        monkeypatch.setattr(InlineExecutor, "submit", lambda _, job: waiting.append(job))
        monkeypatch.setattr(InlineExecutor, "spare_slots", lambda _: 8)
        monkeypatch.setattr(InlineExecutor, "wait", wait)
        return together

    return turn_on


def test_spare_workers_take_folds_and_seeds_and_change_no_result(workspace, tuning, spare, cli):
    spec = tuning("ft", trials=1, seeds=2, folds=2, space={}, set={"steps": 4})
    spec |= {"holdout": ["art:bird"], "select": "ood_val/accuracy"}
    expected = findings(workspace, workspace.launch(spec).id)
    cli("cache", "prune", "--all")
    together = spare()
    sweep = workspace.launch(spec)
    assert findings(workspace, sweep.id) == expected
    assert ["FoldScores", "Scores"] in together
    assert any(len(jobs) == 3 and jobs[:2] == ["Scores"] * 2 for jobs in together)
    (selection,) = workspace._store.selections(sweep.id)
    assert all(x.at > selection.created_at for x in workspace._store.test_evaluations(sweep.id))


def test_a_sweep_that_lost_many_trials_says_so(workspace, cli):
    rates = {"lp_lr": [0.01, 0.1, 1e38, 2e38]}
    lossy = workspace.launch(quick("lp", space=rates, sampler="grid", trials=4, seeds=0))
    sound = workspace.launch(quick("lc", seeds=0))
    assert (lossy.trials_failed, sound.trials_failed, sound.losses) == (2, 0, "")
    assert "is finished, but 2 of 4 trials failed" in cli("status", lossy.id).out
    (note,) = [x for x in workspace.best(lossy.id).notes if "2 of 4 trials failed" in x]
    assert "diverged" in note
    for command in (["best", lossy.id], ["report", lossy.id], ["report", sound.id, lossy.id]):
        ran = cli(*command)
        assert "2 of 4 trials failed" in " ".join((ran.out + ran.err).split())


def test_like_failures_are_counted_across_a_resume(workspace, monkeypatch):
    spec = quick("group-dro", space={"lp_lr": {"low": 1e38, "high": 2e38}}, trials=20, name="s")
    add = SweepRun.add_trial

    def add_three(run, *arguments):
        if len(run.trials) == 3:
            raise KeyboardInterrupt
        return add(run, *arguments)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(SweepRun, "add_trial", add_three)
        workspace.launch(spec)
    sweep = workspace.resume("s")
    assert (sweep.state, sweep.trials_done) == ("failed", 4) and "failed alike" in sweep.error


def test_every_job_has_the_timeout(workspace, tuning, monkeypatch):
    timeouts, submit = {}, InlineExecutor.submit

    def noting(executor, job):
        timeouts.update({type(stage): job.work.timeout for stage in job.work.stages})
        submit(executor, job)

    monkeypatch.setattr(InlineExecutor, "submit", noting)
    workspace.launch(tuning(trials=2, seeds=0, trial_timeout=500))
    assert {"Features", "Scores", "Predictions"} <= {kind.__name__ for kind in timeouts}
    assert set(timeouts.values()) == {500}


def test_an_inline_sweep_stops_resumably_at_a_cuda_error(workspace, monkeypatch, unpacked):
    def fail(*_):
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")

    with monkeypatch.context() as patch:
        patch.setattr("cgsweep.training.devices.count_gpus", lambda: 1)
        patch.setattr("cgsweep.training.devices.torch.cuda.is_available", lambda: True)
        patch.setattr(worker, "training_device", lambda gpu: worker.torch.device("cpu"))
        patch.setattr(Trainer, "fit", fail)
        sweep = workspace.launch(quick("lp", seeds=0))
    assert (sweep.state, sweep.trials_done) == ("interrupted", 0) and "ECC" in sweep.error
    assert (workspace.resume(sweep.id).state, workspace.status(sweep.id).losses) == ("finished", "")
