"""The sentences that stand for a class or a domain in zero-shot classification."""

from collections.abc import Mapping, Sequence

GENERIC_PROMPTS = (
    "a photo of a {}.",
    "a photo of the {}.",
    "a picture that shows a {}.",
    "a snapshot of a {}.",
    "a {}, seen up close.",
    "a {}, seen from far away.",
    "a {} in bright daylight.",
    "a {} in dim light.",
    "a sharp, detailed photo of a {}.",
    "an out-of-focus photo of a {}.",
    "a grainy photo of a {}.",
    "a monochrome photo of a {}.",
    "a catalogue photo of a {}.",
    "a {} on a plain background.",
    "a {} in its usual surroundings.",
    "an oil painting of a {}.",
    "a watercolour of a {}.",
    "a pencil sketch of a {}.",
    "a quick line drawing of a {}.",
    "a cartoon of a {}.",
    "clip art of a {}.",
    "an icon of a {}.",
    "a poster with a {} on it.",
    "a computer rendering of a {}.",
)


def prompts_for(
    names: Sequence[str], templates: Sequence[str], prompt_names: Mapping[str, str]
) -> list[list[str]]:
    """Return each name in each template, or in the generic ones if none is given."""
    words = (prompt_names.get(name, name.replace("_", " ")) for name in names)
    return [[each.replace("{}", word) for each in templates or GENERIC_PROMPTS] for word in words]
