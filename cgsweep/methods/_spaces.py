"""A sweep's search space: the shipped one, narrowed to the task, with the user's changes."""

import random
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from cgsweep.core.errors import InputError, unknown
from cgsweep.core.files import read_yaml
from cgsweep.core.space import Choices, Dimension, Fixed, Params, Range, Space, parse_dimension
from cgsweep.core.spec import SweepSpec
from cgsweep.methods._base import HeadMethod, Method, plan_setting
from cgsweep.stages.model import ModelStage
from cgsweep.stages.task import Task

SMALL_ROWS = 10_000
_SAMPLES = 12
_TRAINED_PROBE = {*HeadMethod.model_fields, "projection_rank"} - {"lp_l2", "normalize_features"}
"""The parameters of a probe that is trained step by step."""


def spaces_folder() -> Path:
    package = Path(__file__).parents[1]
    shipped = package / "search_spaces"
    # The wheel has them inside the package; an editable install, at the repository's root.
    return shipped if shipped.is_dir() else package.parent / "search_spaces"


def user_dimensions(method: type[Method], spec: SweepSpec) -> dict[str, Dimension]:
    """Return the user's ranges and fixed values, checked against the method's fields."""
    given = {name: parse_dimension(name, written) for name, written in spec.space.items()}
    given |= {name: Fixed(value=value) for name, value in spec.set.items()}
    return {name: _typed(method, name, dimension) for name, dimension in given.items()}


def default_space(name: str, method: type[Method], facts: Mapping[str, set[Any]]) -> Space:
    """Return a method's own space. Each section applies, in order, if its `for` conditions hold."""
    written = method.search_space
    if written is None:
        path = spaces_folder() / f"{name}.yaml"
        written = read_yaml(path) if path.is_file() else {"include": ["_default"]}
    dimensions: dict[str, Any] = {}
    first: Params = {}
    for section, own in _sections(written):
        wanted = section.get("for", {})
        if extra := wanted.keys() - facts.keys():
            raise InputError(unknown(f"condition in the search space of {name}", min(extra), facts))
        if all(facts[fact] & set(v if isinstance(v, list) else [v]) for fact, v in wanted.items()):
            for part, found in (("space", dimensions), ("first", first)):
                # A shared file may name fields that this method lacks.
                values = section.get(part, {}).items()
                found |= {key: value for key, value in values if own or key in method.model_fields}
    if extra := {*dimensions, *first} - method.model_fields.keys():
        what = f"parameter in the search space of {name}:"
        raise InputError(unknown(what, min(extra), method.model_fields, most_listed=0))
    typed = {k: _typed(method, k, parse_dimension(k, value)) for k, value in dimensions.items()}
    return Space(dimensions=typed, first={k: _value(method, k, v) for k, v in first.items()})


def resolve_space(
    method: type[Method], spec: SweepSpec, task: Task, dataset: str
) -> tuple[Space, list[str]]:
    """Return the space without parameters that have no effect, and notes for the user."""
    given = user_dimensions(method, spec)
    facts: dict[str, set[Any]] = {
        "recipe": {spec.recipe},
        "dataset": {dataset},
        "backbone": {tag for each in task.backbones for tag in each.tags},
        "frozen": {task.frozen},
        "size": {"small" if len(task.labels.train) < SMALL_ROWS else "large"},
        "adapt": {str(spec.set.get("adapt", "full")).partition(":")[0]},
        "probe": {"custom" if given.keys() & _TRAINED_PROBE else "default"},
    }
    default = default_space(spec.method, method, facts)
    dimensions = dict(default.dimensions)
    if task.other_backbones:
        dimensions["backbone"] = Choices(choices=tuple(each.name for each in task.backbones))
    for name, dimension in given.items():
        inherited = dimensions[name].when if name in dimensions else {}
        dimensions[name] = dimension.but(when=dimension.when or inherited)
    space = _settle_conditions(method, dimensions)

    def key(params: Params) -> str:
        model = plan_setting(method, params, task, spec.seed)
        if not isinstance(model, ModelStage):
            raise InputError(
                f"{method.__name__}.plan must return a stage, as in "
                "`return self.train(task, seed, loss)`."
            )
        return model.key

    samples = _checked_samples(space, key)
    kept, notes = {}, []
    for name, dimension in space.dimensions.items():
        # Random draws may all miss a rare choice that this parameter depends on.
        possible = all(value in space.dimensions[k] for k, value in dimension.when.items())
        settings = [{**sample, **dimension.when} for sample in samples] if possible else []
        effective = _has_effect(name, dimension, method.model_fields[name].default, settings, key)
        if effective or (name in given and isinstance(dimension, Fixed)):
            kept[name] = dimension
        if not effective and name in given:
            notes.append(f"{name} changes nothing in this sweep{_hint(task, dimension)}.")
    # A parameter that others depend on stays, whatever its own effect.
    kept |= {k: space.dimensions[k] for each in list(kept.values()) for k in each.when}
    first = {k: v for k, v in default.first.items() if k in kept and v in kept[k]}
    return Space(dimensions={k: kept[k] for k in space.dimensions if k in kept}, first=first), notes


def _checked_samples(space: Space, key: Callable[[Params], str]) -> list[Params]:
    """Return some settings. Planning them refuses an impossible value before any trial starts."""
    rng = random.Random(0)
    samples = [space.draw(rng) for _ in range(_SAMPLES)]
    for end in (0, -1):
        samples.append({name: each.grid()[end] for name, each in space.dimensions.items()})
    for sample in samples:
        key(sample)
    for name, dimension in space.dimensions.items():
        if isinstance(dimension, Choices):
            for choice in dimension.choices:
                key({**samples[0], name: choice})
    return samples


def _has_effect(
    name: str, values: Dimension, default: Any, samples: list[Params], key: Callable[[Params], str]
) -> bool:
    """Return whether the parameter changes what is trained, in any of these settings."""
    for sample in samples:
        keys = {key(sample | {name: value}) for value in values.grid()[:8]}
        if isinstance(values, Fixed):
            if values.value == default:
                return True
            try:
                keys.add(key({k: v for k, v in sample.items() if k != name}))
            except InputError:
                return True
        if len(keys) > 1:
            return True
    return False


def _hint(task: Task, dimension: Dimension) -> str:
    if dimension.when:
        needs = " and ".join(f"{name}={value}" for name, value in dimension.when.items())
        return f": it needs {needs}"
    return ", which trains heads only" if task.frozen else ""


def _settle_conditions(method: type[Method], dimensions: dict[str, Dimension]) -> Space:
    for name, dimension in list(dimensions.items()):
        when = {other: _value(method, other, value) for other, value in dimension.when.items()}
        for other in when:
            if other not in dimensions:
                dimensions[other] = Fixed(value=method.model_fields[other].default)
            if dimensions[other].when or isinstance(dimensions[other], Range):
                raise InputError(
                    f"In the search space, {name} depends on {other}, which must then be a fixed "
                    "value or choices, with no `when` of its own."
                )
        dimensions[name] = dimension.but(when=when)
    return Space(dimensions=dimensions)


def _sections(written: Mapping[str, Any], own: bool = True) -> Iterator[tuple[Any, bool]]:
    shipped = {path.stem: path for path in spaces_folder().glob("*.yaml")}
    for name in written.get("include", ()):
        if name not in shipped:
            raise InputError(unknown("search space to include", name, shipped))
        yield from _sections(read_yaml(shipped[name]), own=False)
    for section in (written, *written.get("sections", ())):
        known = {"for", "space", "first", *(("include", "sections") if section is written else ())}
        if extra := section.keys() - known:
            raise InputError(unknown("key of a search space", min(extra), sorted(known)))
        yield section, own


def _value(method: type[Method], name: str, value: Any) -> Any:
    """Parse a value as its field does, so that 1e-5 is the same number from every source."""
    if name not in method.model_fields:
        problem = unknown("parameter", name, method.model_fields, most_listed=0)
        raise InputError(f"{problem} `cgsweep methods METHOD` lists a method's parameters.")
    read = getattr(method.parse({name: value}, "parameter"), name)
    if isinstance(value, bool) and not isinstance(read, bool):
        raise InputError(f"The parameter {name!r} takes a number, not {str(value).lower()}.")
    return read


def _typed(method: type[Method], name: str, dimension: Dimension) -> Dimension:
    if isinstance(dimension, Range) and dimension.low == dimension.high:
        dimension = Fixed(value=dimension.low, when=dimension.when)
    if isinstance(dimension, Fixed):
        return dimension.but(value=_value(method, name, dimension.value))
    if name in method.never_searched:
        raise InputError(
            f"{name} says what the test data is like, so validation must not pick it. "
            f"Fix it with --set {name}=VALUE."
        )
    if isinstance(dimension, Choices):
        choices = tuple(dict.fromkeys(_value(method, name, each) for each in dimension.choices))
        if len(choices) == 1:
            return Fixed(value=choices[0], when=dimension.when)
        return dimension.but(choices=choices)
    low, high = (_value(method, name, bound) for bound in (dimension.low, dimension.high))
    if isinstance(low, bool):
        raise InputError(f"{name} is true or false: give it choices, not a range.")
    return dimension.but(integer=isinstance(low, int) and isinstance(high, int))
