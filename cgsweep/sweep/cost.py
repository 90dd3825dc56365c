"""What a sweep's training cost, and what it would have cost with an empty cache."""

from cgsweep.cache.cache import CacheEntry
from cgsweep.core.records import Cost
from cgsweep.stages.evaluate import Scores
from cgsweep.stages.features import Pretrained
from cgsweep.stages.model import ModelStage
from cgsweep.stages.stage import Stage, unfinished_seconds
from cgsweep.store.attachments import COST
from cgsweep.sweep.run import SweepRun


def record_cost(run: SweepRun) -> None:
    """Store the sweep's cost. Each stage is charged once, to the first trial that needs it."""
    began, seen = run.trials[0].started_at, set[str]()
    spent, cold = 0.0, []
    for trial in run.trials:
        own, reused = trial.seconds, 0.0
        for stage in run.planner.lineage(trial):
            # Fetching the pretrained weights is no training.
            if stage.key in seen or isinstance(stage, Pretrained):
                continue
            seen.add(stage.key)
            # A fine-tune's weights may be gone, but its scores record its time.
            entry = run.cache.find(stage.key) or _scores(run, stage)
            if entry is None:
                reused += unfinished_seconds(run.cache, stage.key) if trial.cached else 0
            elif stage.shared and entry.created_at >= began:
                # It was built in a job that belongs to no trial.
                own += entry.result.get("seconds", entry.seconds)
            elif trial.cached or entry.created_at < began:
                needed = trial.progress if stage.large else 1
                reused += needed * entry.result.get("seconds", entry.seconds)
        spent += own
        cold.append(own + reused)
    cost = Cost(seconds=round(spent, 3), cold_seconds=round(sum(cold), 3))
    run.writer.attach(COST, {"json": cost.model_dump_json(), "cold_by_trial": cold})
    if saved := cost.cold_seconds - cost.seconds:
        run.note(f"The cache saved {saved:,.1f} s of work that earlier sweeps had done.")


def _scores(run: SweepRun, stage: Stage) -> CacheEntry | None:
    return run.cache.find(Scores(model=stage).key) if isinstance(stage, ModelStage) else None
