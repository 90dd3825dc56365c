"""Writes the model card, which is the README of an exported model and its description in MLflow.

MLflow breaks a line at each newline and does not pad a table's cells. So a paragraph is one line,
and the scores are preformatted text.
"""

import re

from tabulate import tabulate

from cgsweep.core.metrics import METRICS, TEST_SPLITS, VALIDATION_SPLITS
from cgsweep.core.records import Metrics
from cgsweep.core.space import show_value
from cgsweep.models.description import Description
from cgsweep.system.formatting import join_names, markdown_text, percent

_MAX_NAMES = 50
_KINDS = {
    "trial": "the checkpoint of {trials}",
    "wise": "a WiSE-FT blend of {trials}, at α = {alpha}",
    "soup": "the average of the weights of {trials}",
}
_REFIT = (
    "This model has no scores. It was trained on every labelled row, the validation and test rows "
    "included, so no data is left to measure it on."
)
_USE = """## Use

```
cgsweep predict FOLDER INPUT...
```

```python
import cgsweep
cgsweep.load_model("FOLDER").predict(inputs)
```

The folder holds the weights, the preprocessing and the class names. It needs no network."""
# MLflow and GitHub make links of addresses and mentions, and pictures of :names:. A backslash
# does not stop that, and MLflow shows the one before a dollar sign.
_SPECIAL = re.compile(r"\\\$|(?<!\S)@|@(?=\S*\.)|:(?=//|\S+:)|(?<=www)\.|\.(?=\.\.)", re.IGNORECASE)


def card_text(text: str) -> str:
    """Escape a user's text, so that a Markdown viewer shows it as it is."""
    return _SPECIAL.sub(lambda match: f"&#{ord(match[0][-1])};", markdown_text(text))


def model_card(description: Description, test: Metrics, in_folder: bool = True) -> str:
    """Return the card as Markdown.

    Args:
        description: The model.
        test: Its test scores, if it has any.
        in_folder: Whether the card has a title, and says how to load the folder that holds it.
    """
    pixels = description.pixel_mapping
    facts = [
        f"Classes: {join_names(description.classes, _MAX_NAMES)}",
        f"Domains: {join_names(description.domains, _MAX_NAMES)}",
        *([f"Pixels: {pixels.describe()}"] if pixels else []),
        *description.notes,
    ]
    settings = [f"{name} = {show_value(value)}" for name, value in description.params.items()]
    versions = ", ".join(f"{name} {version}" for name, version in description.versions.items())
    paragraphs = [
        f"# {card_text(description.sweep)}" if in_folder else "",
        _summary(description),
        _bullets(facts),
        _USE if in_folder else "",
        "## Scores",
        _REFIT if description.refit else _scores(description, test),
        "## Limits",
        _limits(description),
        "## Setting",
        _bullets(settings),
        f"Made with {card_text(versions)}.",
    ]
    return "\n\n".join(filter(None, paragraphs)) + "\n"


def _bullets(lines: list[str]) -> str:
    return "\n".join(f"- {card_text(line)}" for line in lines)


def _summary(description: Description) -> str:
    model = description.model
    # The first release did not name its trials.
    trials = join_names(model.trial_names) or "the best trial" + "s" * (len(model.trials) > 1)
    kind = _KINDS[model.kind].format(trials=trials, alpha=model.wise_alpha)
    kind = f"a refit of {kind}" if description.refit else kind
    return (
        f"A classifier trained with {card_text(description.method)} on "
        f"{card_text(description.dataset)}, from {card_text(description.backbone.rstrip(':'))}. "
        f"It is {kind}, chosen by `{description.objective}`."
    )


def _limits(description: Description) -> str:
    calibration = "are as training left them"
    if description.temperature != 1:
        calibration = f"have a temperature of {description.temperature:.2f}, fitted on validation"
    return (
        f"The model assigns one of its classes to any input, and its probabilities {calibration}. "
        "It has not been tested on other domains than those above. The licences of the backbone "
        "and the data apply."
    )


def _scores(description: Description, test: Metrics) -> str:
    scores, expected = description.model.metrics | test, ""
    splits = [name for name in VALIDATION_SPLITS + TEST_SPLITS if f"{name}/accuracy" in scores]
    rows = [
        [metric, *(percent(scores.get(f"{split}/{metric}")) for split in splits)]
        for metric in METRICS
        if any(f"{split}/{metric}" in scores for split in splits)
    ]
    if estimate := description.estimate:
        expected = (
            f"\n\nOn new data, expect an accuracy of {percent(estimate.value)} over all cells, "
            f"with a 90% interval of {percent(estimate.low)} to {percent(estimate.high)}."
        )
    align = ["left", *["right"] * len(splits)]
    table = tabulate(rows, ["metric", *splits], colalign=align, disable_numparse=True)
    return (
        "The scores are in percent, for this one model, and not a mean over seeds. OOD rows come "
        "from combinations of class and domain that training never saw. The model was selected on "
        f"validation, so those scores are optimistic.\n\n```\n{table}\n```{expected}"
    )
