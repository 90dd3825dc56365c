"""Prints sweeps, trials and results for people to read."""

from collections.abc import Callable, Sequence
from statistics import median

from rich.table import Table

from cgsweep.base_workspace import BaseWorkspace, Status
from cgsweep.cli import output
from cgsweep.core.metrics import METRICS
from cgsweep.core.records import (
    ACTIVE,
    Best,
    Comparison,
    Spread,
    Sweep,
    Trial,
    Usage,
)
from cgsweep.core.settings import LOCAL_MLFLOW_UI
from cgsweep.core.space import Params, show_value
from cgsweep.report.trade_off import trade_off
from cgsweep.system.formatting import (
    BLEND_LABELS,
    duration,
    join_names,
    percent,
    plus_minus,
    size,
)


def setting_text(params: Params) -> str:
    return " ".join(f"{name}={show_value(value)}" for name, value in params.items())


def headline(sweep: Sweep) -> str:
    selection = f", selected by {sweep.objective}" if sweep.planned else ""
    return f"{sweep.method} on {sweep.dataset}{selection}"


def _varying_params(trials: Sequence[Trial]) -> list[str]:
    names = dict.fromkeys(name for trial in trials for name in trial.params)
    return [name for name in names if len({repr(t.params.get(name)) for t in trials}) > 1]


def _param_columns(trials: Sequence[Trial]) -> tuple[list[str], Callable[[Trial], list[str]]]:
    """Return the headings of the parameters that vary, and a function for a trial's cells."""
    names = _varying_params(trials)
    if "method" not in names:
        return names, lambda t: [show_value(t.params[x]) if x in t.params else "" for x in names]
    # Each method has parameters of its own, so they share one column.
    own = {
        method: _varying_params([t for t in trials if t.params.get("method") == method])
        for method in {str(t.params["method"]) for t in trials}
    }

    def cells(trial: Trial) -> list[str]:
        method = str(trial.params["method"])
        shown = {k: v for k, v in trial.params.items() if k in own[method] or k == "backbone"}
        return [method, setting_text(shown)]

    return ["method", "setting"], cells


def leaderboard(best: Sequence[Trial], among: Sequence[Trial], objective: str) -> Table:
    names, cells = _param_columns(among)
    rows = ([t.name, percent(t.metrics[objective]), *cells(t)] for t in best)
    shown = output.table(["trial", objective, *names], rows)
    for column in shown.columns[:2]:
        column.no_wrap = True
    for column in shown.columns[2:]:
        column.overflow = "ellipsis"
    return shown


def trial_line(trial: Trial, sweep: Sweep) -> str:
    name = trial.name + (f" (seed {trial.seed})" if trial.phase == "confirm" else "")
    if trial.error:
        return f"{name} failed: {trial.error}"
    cost = "from the cache" if trial.cached else f"in {duration(trial.seconds)}"
    # After folds, a confirm trial trains on every cell, so it has no score on hidden ones.
    metric = sweep.objective if sweep.objective in trial.metrics else "val/accuracy"
    return f"{name} {trial.state} {cost}: {metric} {percent(trial.metrics.get(metric))}%"


def show_sweeps(sweeps: Sequence[Sweep]) -> None:
    rows = (
        [
            *(sweep.id, sweep.method, sweep.dataset),
            ", ".join(filter(None, [sweep.state, sweep.losses])),
            f"{sweep.trials_done}/{sweep.trials_total}",
            *(percent(sweep.best_value), sweep.objective),
            f"{sweep.created_at.astimezone():%Y-%m-%d %H:%M}",
        ]
        for sweep in sweeps
    )
    header = ["id", "method", "dataset", "state", "trials", "best", "objective", "created"]
    shown = output.table(header, rows)
    shown.columns[0].no_wrap = True
    output.show(shown)


def show_trials(sweep: Sweep, trials: Sequence[Trial], with_screened: bool) -> None:
    trade = trade_off(trials, sweep.objective)
    sides = [trade.seen, trade.unseen] if trade.trials else ["id_val/accuracy"]
    metrics = list(dict.fromkeys([sweep.objective, *sides]))
    front = {trial.number for trial in trade.front} if len(trade.trials) > 1 else set()
    heads = (trial for trial in trials if trial.phase == "screen" and trial.competes)
    best_head = max(heads, key=lambda trial: trial.metrics[sweep.objective], default=None)
    shown = [
        trial
        for trial in trials
        if with_screened or trial.phase != "screen" or trial.number in front or trial is best_head
    ]
    names, cells = _param_columns(shown)
    rows = (
        [
            f"{trial.name} *" if trial.number in front else trial.name,
            _trial_state(trial, sweep),
            *(percent(trial.metrics.get(name)) for name in metrics),
            "cached" if trial.cached else duration(trial.seconds),
            *cells(trial),
        ]
        for trial in shown
    )
    output.show(output.table(["trial", "state", *metrics, "time", *names], rows))
    if front:
        output.say(
            "* The Pareto front: no other trial is better on both ID and OOD. To take one, run "
            f"what this prints: cgsweep trials {sweep.id} --command {trade.front[0].name}",
            "dim",
        )
    if timed := [t.usage for t in trials if t.usage and t.phase == "search"]:
        output.say(_describe_usage(timed), "dim")
    for trial in shown:
        if trial.error:
            output.say(trial_line(trial, sweep), "red")
    if hidden := len(trials) - len(shown):
        output.say(f"--all also shows {hidden} more heads that were screened.", "dim")


def _describe_usage(trials: Sequence[Usage]) -> str:
    devices = join_names(dict.fromkeys(f"{each.device} in {each.precision}" for each in trials))
    speed = median(each.rows_per_second for each in trials)
    waiting = percent(median(each.data_wait_share for each in trials))
    peak = size(max(each.peak_memory_bytes for each in trials))
    return (
        f"On {devices}, the median trial trained {speed:,.0f} rows a second and waited for data "
        f"{waiting}% of the time. Peak memory: {peak}."
    )


def _trial_state(trial: Trial, sweep: Sweep) -> str:
    if trial.state == "running" and trial.metrics:
        return "paused"
    return "unfinished" if trial.state == "running" != sweep.state else trial.state


def show_status(workspace: BaseWorkspace, status: Status) -> None:
    if isinstance(status, Comparison) and not status.sweeps:
        output.say(f"{status.id} is {status.state}. Its sweeps depend on its data.", "bold")
    elif isinstance(status, Comparison):
        done = f"{status.sweeps_done} of {len(status.sweeps)} sweeps finished"
        output.say(f"{status.id} is {status.state}: {done}.", "bold")
        found = {sweep.id: sweep for sweep in workspace.sweeps()}
        show_sweeps([found[each] for each in status.sweeps])
        first, *others = (found[each].notes for each in status.sweeps)
        output.notes(*(note for note in first if all(note in notes for notes in others)))
    else:
        state = f"{status.state}, but {status.losses}" if status.losses else status.state
        output.say(f"{status.id} is {state}: {headline(status)}.", "bold")
        best = f" The best score is {percent(status.best_value)}%."
        done = f"{status.trials_done} of {status.trials_total} trials are done."
        output.say(done if status.best_value is None else done + best)
    if now := status.activity:
        doing = f"{now.what}: {now.done:,} of {now.total:,}" if now.total else now.what
        output.say(", ".join(filter(None, [doing, now.gpu_use])))
    if status.error:
        output.say(status.error, "red")
    if status.state in ("interrupted", "cancelled"):
        output.say(f"Continue with: cgsweep resume {status.id}")


def show_outcome(workspace: BaseWorkspace, status: Status) -> None:
    if status.state in ACTIVE:
        output.say(f"{status.id} is {status.state}. Follow it with: cgsweep logs {status.id} -f")
    elif status.state == "failed":
        output.error(f"{status.id} failed. {status.error}")
        output.say(f"See the log with: cgsweep logs {status.id}", stderr=True)
    elif status.state != "finished" or status.error:
        show_status(workspace, status)
    elif isinstance(status, Comparison):
        output.say(f"\n{workspace.report(status.id, format='table').rstrip()}\n")
        output.say(f"With plots: cgsweep report {status.id} --out report.html")
    else:
        output.say()
        show_best(workspace.best(status.id))


def model_sweep(workspace: BaseWorkspace, id: str) -> str:
    """Return the id of the sweep whose model `id` means, and for a comparison say which it is."""
    sweep = workspace.status(workspace.preferred(id))
    assert isinstance(sweep, Sweep)
    if sweep.id != id:
        text = f"In {id}, validation prefers {sweep.method} by {sweep.objective}. Using {sweep.id}."
        output.say(text, stderr=True)
    return sweep.id


def show_best(best: Best) -> None:
    objective, model = best.objective, best.model
    winner = best.trial_name + (f" of {best.method}" if best.method else "")
    output.say(f"Best: {winner}, {objective.name} {percent(objective.value)}%", "bold")
    output.say(f"  {setting_text(best.params)}")
    if best.reason:
        output.say(best.reason)
    if model.kind != "trial":
        trials = ", ".join(model.trial_names)
        how = f"α = {model.wise_alpha:g}" if model.wise_alpha is not None else trials
        reached = percent(best.blends[model.kind])
        output.say(f"The model uses {BLEND_LABELS[model.kind]} ({how}), and scores {reached}%.")
    elif best.blends:
        output.say(f"Tried with no gain: {join_names(BLEND_LABELS[x] for x in best.blends)}.")
    if expected := best.estimate:
        output.say(
            f"Expected accuracy over all cells, from validation: {percent(expected.value)}% "
            f"(90% interval {percent(expected.low)} to {percent(expected.high)})"
        )
    if best.test:
        _show_test(best)
    if cost := best.cost:
        spent, cold = duration(cost.seconds), duration(cost.cold_seconds)
        cached = f", and would have taken {cold} with an empty cache" if cold != spent else ""
        output.say(f"\nTraining took {spent} of worker time{cached}.")
    output.say("\nLoad the model:", "bold")
    code = f"import cgsweep; model = cgsweep.load_model({best.model_path!r})"
    if best.tracking_uri is not None:
        code = f"import mlflow; mlflow.set_tracking_uri({best.tracking_uri!r}); "
        code += f"model = mlflow.pyfunc.load_model({best.model_uri!r})"
    output.say(f"  {code}")
    if url := best.download_url:
        needs = ", while `cgsweep ui` runs" if url.startswith(LOCAL_MLFLOW_UI) else ""
        output.say(f"Or download the checkpoint{needs}:\n  {url}")
    if best.refit_uri:
        refit = best.refit_uri if best.tracking_uri else best.refit_path
        output.say(f"Trained again on all rows, with no test score: {refit}")


def _show_test(best: Best) -> None:
    seeds = next(iter(best.test.values())).n
    over = f"mean ± sd over {seeds} fresh seeds" if seeds > 1 else "one run"
    lost = f" ({best.failed_seeds} more failed)" if best.failed_seeds else ""
    output.say(f"\nTest in percent, {over}{lost}:", "bold")
    names = {"id_test": "ID", "ood_test": "OOD"}
    splits = [split for split in names if f"{split}/accuracy" in best.test]
    if len(splits) > 1:
        names["test"], splits = "both", [*splits, "test"]
    else:  # The same rows, but the metrics over the grid are only under this name.
        names["test"], splits = names[splits[0]], ["test"]
    rows = ([m, *(_spread(best.test.get(f"{split}/{m}")) for split in splits)] for m in METRICS)
    header = ["", *(names[split] for split in splits)]
    output.show(output.table(header, (row for row in rows if any(row[1:]))))
    if "ood_test/accuracy" not in best.test:
        output.say("Every test row is in a cell that training saw, so these hold for those only.")
    if best.test_looks > 1:
        output.say(f"This sweep's test set has had {best.test_looks} looks, at scores or at rows.")


def _spread(spread: Spread | None) -> str:
    return plus_minus(spread.mean, spread.sd) if spread else ""
