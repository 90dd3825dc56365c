"""What a sweep found, without what depends on the clock or the cache."""


def phase(workspace, sweep_id, name="search"):
    return [trial for trial in workspace.trials(sweep_id) if trial.phase == name]


def findings(workspace, sweep_id):
    kept = {"number", "phase", "state", "seed", "params", "metrics", "model_key"}
    trials = [trial.model_dump(include=kept) for trial in workspace.trials(sweep_id)]
    best = workspace.best(sweep_id)
    return trials, best.model_dump(include={"trial", "params", "test", "model", "blends"})
