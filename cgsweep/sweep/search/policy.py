"""The search phase: propose, run and prune trials until the budget is spent."""

import re

from cgsweep.core.records import Trial
from cgsweep.sweep.execution.jobs import Flow
from cgsweep.sweep.execution.lease import Halted
from cgsweep.sweep.run import Run
from cgsweep.sweep.search.pruner import Pruner
from cgsweep.sweep.search.sampler import Searcher
from cgsweep.sweep.search.screening import Screening
from cgsweep.sweep.trials import Attempt, drop_weights

ALIKE_FAILURES = 4
"""A sweep stops when its first so many trials have all failed for one reason."""


class Search:
    def __init__(self, run: Run):
        self.run = run
        spec, plan = run.spec, run.plan
        self.searcher = Searcher(plan.space, spec.sampler, spec.seed, plan.objective)
        self.pruner = Pruner(plan.objective) if spec.pruner == "asha" else None
        self.earlier = [trial for trial in run.trials if trial.phase == "search"]
        self.begun = len(self.earlier)
        self.done = sum(trial.state != "running" for trial in self.earlier)
        self.screening = Screening.of(run)
        self.kept: list[Trial] = []
        self.failures: list[str] = []

    def flow(self) -> Flow[None]:
        run = self.run
        self._replay()
        for trial in self.earlier:
            if trial.state == "running":
                yield from self._start(trial, resumed=True)
        if self.screening:
            yield from self.screening.finish_round()
        while self.begun < run.total and self._within_budget():
            run.check()
            given = (yield from self.screening.propose(self.begun)) if self.screening else None
            if not self._within_budget():  # Screening may have spent the rest.
                break
            params = self.searcher.ask(self.begun, given)
            if params is None:
                if self.begun > 1:
                    run.note(f"The space has only {self.begun} settings, and all were tried.")
                break
            self.begun += 1
            yield from self._start(run.record("search", params, run.spec.seed))
        yield from run.wait()
        if self.screening and self.screening.trials:
            run.note(self.screening.summary())
        if not self.kept:
            errors = [trial.error for trial in run.trials if trial.error]
            raise Halted("failed", f"No trial gave a score. The last one: {errors[-1]}")

    def _replay(self) -> None:
        curves = self.run.store.curves(self.run.id)
        for trial in self.earlier:
            self.searcher.tell(trial)
            if self.pruner is not None:
                self.pruner.recall(trial.number, [p for p, _ in curves.get(trial.number, ())])
            if trial.state == "complete":
                self._keep(trial)

    def _within_budget(self) -> bool:
        run, budget = self.run, self.run.spec.budget
        trials = (run.running.get(t.number, t) for t in run.trials if t.phase != "confirm")
        if budget is None or sum(trial.seconds for trial in trials) < budget:
            return True
        self.run.note(f"The budget of {budget:g} s was spent after {self.begun} trials.")
        return False

    def _start(self, trial: Trial, resumed: bool = False) -> Flow[None]:
        model = self.run.model(trial.params, trial.seed)
        for job in Attempt(self.run, trial, model, self._ended, self.pruner, resumed).start():
            if trial.number in self.run.running:
                self._show()
            yield job

    def _show(self) -> None:
        self.run.show("Searching", self.done, self.run.total)

    def _ended(self, trial: Trial) -> None:
        self.done += 1
        self.searcher.tell(trial)
        self._show()
        if trial.state == "complete":
            self._keep(trial)
        elif trial.error and not self.kept:
            self.failures.append(re.sub(r"\d+", "", trial.error))
            if len(self.failures) >= ALIKE_FAILURES and len(set(self.failures)) == 1:
                raise Halted(
                    "failed", f"The first {ALIKE_FAILURES} trials failed alike. {trial.error}"
                )

    def _keep(self, trial: Trial) -> None:
        run = self.run
        self.kept = sorted([*self.kept, trial], key=lambda t: (-run.score(t), t.number))
        if len(self.kept) > run.spec.keep:
            spared = [run.model(each.params, each.seed) for each in self.kept[:-1]]
            drop_weights(run, self.kept.pop(), spared)
