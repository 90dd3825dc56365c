"""The descriptions that MLflow's UI shows, in Markdown.

Their links are relative, so they work wherever the UI is served. The UI breaks a line at each
newline, so a paragraph is one line.
"""

import hashlib
from dataclasses import dataclass

from cgsweep.core.records import Best, Plan, Sweep, Trial
from cgsweep.models.card import card_text
from cgsweep.store.downloads import archive_link
from cgsweep.system.formatting import BLEND_LABELS, metric_label, percent, plus_minus
from cgsweep.tracking.runs import MODEL_PREFIX, OBJECTIVE, SEEDS_PREFIX
from cgsweep.tracking.views import SWEEPS_VIEW, view_link

NOTE_TAG = "mlflow.note.content"
_MAX_LENGTH = 4900  # MLflow's columns hold 5,000 characters.
_SIGNATURE = "\n\n<!-- cgsweep "


@dataclass(frozen=True)
class Links:
    """Where a sweep is in MLflow."""

    tracking_uri: str
    experiment: str
    sweep_id: str
    uid: str
    run_id: str

    def run(self, run_id: str | None = None) -> str:
        return f"#/experiments/{self.experiment}/runs/{run_id or self.run_id}"

    @property
    def sweep(self) -> str:
        return f"[{card_text(self.sweep_id)}]({self.run()})"

    @property
    def trials(self) -> str:
        return f"[Compare the trials]({view_link(self.experiment, self.uid)})"

    def download(self, selection: int, refit: bool = False) -> str:
        link = archive_link(self.run_id, self.sweep_id, selection, refit)
        return f"**[Download the {'refit ' * refit}checkpoint]({link})**"

    def loading(self, model_uri: str, refit: bool = False) -> str:
        folder = self.sweep_id + "-refit" * refit
        return (
            f"```\nimport mlflow\nmlflow.set_tracking_uri({self.tracking_uri!r})\n"
            f"model = mlflow.pyfunc.load_model({model_uri!r})\n\n"
            f"# Or unzip the download, and:\nimport cgsweep\n"
            f"model = cgsweep.load_model({folder!r})\n```"
        )


def signed(*paragraphs: str) -> str:
    """Join as many paragraphs as fit, and add a digest that shows whether anyone edits them."""
    text = ""
    for paragraph in filter(None, paragraphs):
        if len(text) + len(paragraph) < _MAX_LENGTH:
            text += f"\n\n{paragraph}" if text else paragraph
    return f"{text}{_SIGNATURE}{_digest(text)} -->"


def is_replaceable(description: str | None) -> bool:
    """Return whether a description is empty or as cgsweep wrote it. A user's own text stays."""
    text, _, signature = (description or "").rpartition(_SIGNATURE)
    return not description or signature == f"{_digest(text)} -->"


def describe_experiment(experiment: str) -> str:
    return signed(
        f"[Sweeps]({view_link(experiment, SWEEPS_VIEW)}) of cgsweep. Click a sweep's name to "
        "download its best checkpoint, compare its trials or read its report.",
        "Each sweep registers its winner under its own name: "
        '`mlflow.pyfunc.load_model("models:/SWEEP@best")`',
    )


def describe_sweep(links: Links, sweep: Sweep, plan: Plan) -> str:
    """Describe a sweep that has no model yet."""
    return signed(links.trials, _about(sweep, plan), "It has not selected a model yet.")


def describe_result(
    links: Links, sweep: Sweep, plan: Plan, best: Best, selection: int, winner: str, repeated: bool
) -> str:
    """Describe a sweep with its model. `winner` is the id of the winning trial's run."""
    ways = [
        links.download(selection),
        *([links.download(selection, refit=True)] if best.refit_uri else []),
        links.trials,
        f"[Read the report]({links.run()}/artifacts/report.html)",
        _registered(best),
    ]
    blend = BLEND_LABELS.get(best.model.kind)
    won = (
        f"The winner is [{best.trial_name}]({links.run(winner)}), with "
        f"{percent(best.objective.value)}% on validation."
        + (f" The checkpoint adds {blend}." if blend else "")
    )
    # The UI shows three lines, until the reader asks for more.
    return signed(
        " · ".join(ways),
        f"{won} {_test_scores(best, repeated)}",
        links.loading(best.model_uri),
        _about(sweep, plan),
        f"The metrics under `{MODEL_PREFIX}` are the checkpoint's own scores."
        + f" Those under `{SEEDS_PREFIX}` judge its setting: compare methods by them." * repeated,
    )


def describe_trial(links: Links, trial: Trial) -> str:
    what = {
        "search": "A trial",
        "screen": "A head on frozen features, tried before the fine-tunes",
        "confirm": "The winning setting on a fresh seed, trained to measure the spread of scores",
    }[trial.phase]
    end = ""
    if trial.state == "pruned":
        end = (
            f"It was pruned after {trial.progress:.0%} of its training, since other trials "
            "validated better there. That saves time, and is not a fault."
        )
    elif trial.error:
        end = f"It failed: {card_text(trial.error[:1000])}"
    return signed(f"{what} of the sweep {links.sweep}. {end}".strip(), links.trials)


def describe_winner(links: Links, best: Best, selection: int) -> str:
    blend = BLEND_LABELS.get(best.model.kind)
    return signed(
        f"{links.download(selection)} · {links.trials} · {_registered(best)}",
        f"The winner of the sweep {links.sweep}, with {percent(best.objective.value)}% in "
        f"`{best.objective.name}`."
        + (f" The checkpoint adds {blend}, which validation preferred." if blend else ""),
        links.loading(best.model_uri),
    )


def describe_model(links: Links, model_uri: str, selection: int, refit: bool) -> str:
    """Describe the registered model, by the version that has the alias `best`."""
    twin = f" · {links.download(selection, refit=True)}" if refit else ""
    return signed(
        f"{links.download(selection)}{twin} · {links.trials}",
        f"The model that validation selected in the sweep {links.sweep}. It has the alias `best`. "
        "Extending the sweep adds a version, and moves the alias.",
        links.loading(model_uri),
    )


def describe_version(
    links: Links, name: str, version: str, model_id: str, selection: int, refit: bool, card: str
) -> str:
    """Describe a registered version and its logged model, which link to each other."""
    ways = [
        links.download(selection, refit),
        f"Sweep {links.sweep}",
        f"[Logged model](#/experiments/{links.experiment}/models/{model_id})",
        f"[Registered version {version}](#/models/{name}/versions/{version})",
    ]
    loading = links.loading(f"models:/{name}/{version}", refit)
    summary, *rest = card.strip().split("\n\n")  # Lists of versions show the start as plain text.
    return signed(summary, " · ".join(ways), loading, *rest)


def _about(sweep: Sweep, plan: Plan) -> str:
    return (
        f"A sweep of {card_text(sweep.method)} on {card_text(sweep.dataset)}. The metric "
        f"`{OBJECTIVE}` is `{plan.objective}`, which selects the model."
    )


def _test_scores(best: Best, repeated: bool) -> str:
    metric = best.objective.name.partition("/")[2]
    names = (f"ood_test/{metric}", f"test/{metric}")
    name = next((x for x in names if x in best.model.metrics and x in best.test), None)
    if name is None:
        return ""
    own = f"**{percent(best.model.metrics[name])}%** for this checkpoint"
    if not repeated:
        return f"Test {metric_label(name)}: {own}."
    spread = best.test[name]
    seeds = f"{spread.n} fresh seeds" if spread.n > 1 else "a fresh seed"
    mean = f"**{plus_minus(spread.mean, spread.sd)}%** for its setting on {seeds}"
    return f"Test {metric_label(name)}: {own}, and {mean}."


def _registered(best: Best) -> str:
    name = best.model_uri.removeprefix("models:/").removesuffix("@best")
    return f"[Registered model](#/models/{name})"


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]
