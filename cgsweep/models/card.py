"""Writes the model card, which is the README of an exported model."""

from tabulate import tabulate

from cgsweep.core.metrics import METRICS, TEST_SPLITS, VALIDATION_SPLITS
from cgsweep.core.records import Metrics
from cgsweep.core.space import show_value
from cgsweep.models.description import Description
from cgsweep.system.formatting import join_names, markdown_text, percent

_MAX_NAMES = 50
_KINDS = {
    "trial": "the checkpoint of trial {trials}",
    "wise": "a WiSE-FT blend of trial {trials}, at α = {alpha}",
    "soup": "the average of the weights of trials {trials}",
}
_REFIT = """This model has no scores. It was trained on every labelled row, the validation and test
rows included, so no data is left to measure it on."""


def model_card(description: Description, test: Metrics) -> str:
    """Return the card as Markdown. `test` holds the model's test scores, if it has any."""
    model, text = description.model, markdown_text
    trials = ", ".join(map(str, model.trials))
    kind = _KINDS[model.kind].format(trials=trials, alpha=model.wise_alpha)
    kind = f"a refit of {kind}" if description.refit else kind
    settings = [[text(name), text(show_value(value))] for name, value in description.params.items()]
    pixels = description.pixel_mapping
    mapping = [f"Pixels: {pixels.describe()}"] if pixels else []
    facts = "".join(f"- {text(line)}\n" for line in (*mapping, *description.notes))
    calibration = "are as training left them"
    if description.temperature != 1:
        calibration = f"have a temperature of {description.temperature:.2f}, fitted on validation"
    return f"""# {text(description.sweep)}

A classifier trained with {text(description.method)} on {text(description.dataset)}, from
{text(description.backbone.removesuffix(":"))}. It is {kind}, chosen by `{description.objective}`.

- Classes: {text(join_names(description.classes, _MAX_NAMES))}
- Domains: {text(join_names(description.domains, _MAX_NAMES))}
{facts}
## Use

```
cgsweep predict FOLDER INPUT...
```

```python
import cgsweep

cgsweep.load_model("FOLDER").predict(inputs)
```

The folder holds the weights, the preprocessing and the class names. It needs no network.

## Scores

{_REFIT if description.refit else _scores(description, test)}

## Limits

The model assigns one of its classes to any input, and its probabilities
{calibration}. It has not been tested on other domains than those above. The
licences of the backbone and the data apply.

## Setting

{tabulate(settings, ["parameter", "value"], "pipe", disable_numparse=True)}

Made with {", ".join(f"{text(name)} {text(v)}" for name, v in description.versions.items())}.
"""


def _scores(description: Description, test: Metrics) -> str:
    scores, expected = description.model.metrics | test, ""
    splits = [name for name in VALIDATION_SPLITS + TEST_SPLITS if f"{name}/accuracy" in scores]
    rows = [
        [markdown_text(metric), *(percent(scores.get(f"{split}/{metric}")) for split in splits)]
        for metric in METRICS
        if any(f"{split}/{metric}" in scores for split in splits)
    ]
    if estimate := description.estimate:
        expected = (
            f"\n\nOn new data, expect an accuracy of {percent(estimate.value)} over all cells, "
            f"with a 90% interval of {percent(estimate.low)} to {percent(estimate.high)}."
        )
    table = tabulate(rows, ["metric", *map(markdown_text, splits)], "pipe", disable_numparse=True)
    return f"""\
The scores are in percent, for this one model. OOD rows come from combinations of class and domain
that training never saw. The model was selected on validation, so those scores are optimistic.

{table}{expected}"""
