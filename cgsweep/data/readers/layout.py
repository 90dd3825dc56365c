"""Recognises what each level of a tree of images means: the domain, the class or the split."""

import re
import shlex
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import permutations
from typing import NamedTuple, Self

from cgsweep.core.errors import InputError
from cgsweep.data import Split
from cgsweep.data.names import clean, loose, some
from cgsweep.data.readers.labels import SPLIT_WORDS

Folder = tuple[str, ...]
"""The names of the folders from the root down to one that holds images."""

DOMAIN, CLASS, SPLIT, ANY = "DOMAIN", "CLASS", "SPLIT", "*"
_ROLES = {"domain": DOMAIN, "class": CLASS, "label": CLASS, "split": SPLIT}
_CONTAINERS = {"images", "imgs", "jpegimages"}


class Place(NamedTuple):
    """What a folder's images are. The domain is empty in a layout without one."""

    domain: str
    name: str
    split: Split


@dataclass(frozen=True)
class Layout:
    """Each level's meaning: DOMAIN, CLASS, SPLIT, * for any name, or the one name to be read."""

    levels: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read the value of `--data layout=`, such as domain/split/class."""
        words = [word.strip() for word in text.rstrip("/* ").split("/")]
        levels = tuple(_ROLES.get(word.casefold(), word) for word in words)
        if CLASS not in levels or "" in levels or max(map(levels.count, _ROLES.values())) > 1:
            raise InputError(
                f"The layout {text[:100]!r} must name the level `class`, and may name `domain` and "
                "`split`, each once. Write * for a level without meaning: domain/*/class."
            )
        return cls(levels)

    def __str__(self) -> str:
        return "/".join(self.levels)

    def option(self) -> str:
        """Return the option that asks for this layout."""
        levels = (level.lower() if level in _ROLES.values() else level for level in self.levels)
        return f"--data layout={shlex.quote('/'.join(levels))}"

    def place(self, folder: Folder) -> Place | None:
        """Return what a folder's images are, or None if it does not fit the layout."""
        # Only the split may be missing: images that lie beside a test folder are for training.
        if set(self.levels[len(folder) :]) - {SPLIT, ANY}:
            return None
        found = {DOMAIN: "", SPLIT: "train"}
        for level, name in zip(self.levels, map(clean, folder), strict=False):
            if level in (DOMAIN, CLASS, SPLIT):
                found[level] = name
            elif level != ANY and loose(level) != loose(name):
                return None
        split = _split_in(found[SPLIT])
        return None if split is None else Place(found[DOMAIN], found[CLASS], split)


def _split_in(name: str) -> Split | None:
    """Return the split that a name such as val, seg_train or test2017 stands for."""
    splits = {SPLIT_WORDS.get(word) for word in re.findall("[a-z]+", loose(name))} - {None}
    return splits.pop() if len(splits) == 1 else None


def recognise(folders: Collection[Folder]) -> Layout:
    """Return the layout of the folders that hold images. Refuse a tree that can mean two things."""
    depths = sorted(map(len, folders))
    depth = depths[len(depths) // 2]  # Stray images higher up do not decide it.
    names = [sorted({clean(x[at]) for x in folders if len(x) > at}) for at in range(depths[-1])]
    split_levels = [at for at, level in enumerate(names) if _are_splits(level)]
    split_at = split_levels[0] if split_levels else None
    # A level whose folders all have one name tells no images apart.
    named = [at for at in range(depth) if at != split_at and len(names[at]) > 1]
    single = [at for at in range(depth) if at != split_at and at not in named]
    has_grid = len(named) > 1 and _recur(folders, named[0], named[1])
    if len(named) < 2 or not has_grid:
        # It may still be the only domain or the only class.
        usable = [at for at in single if loose(names[at][0]) not in _CONTAINERS]
        before = [at for at in usable if not named or at < named[0]]
        added = before[:1] if before and named else usable[: max(0, 2 - len(named))]
        named = sorted(named + added)
    chosen = named[:2]
    if not chosen:
        raise InputError(
            "No level of its folders names the classes. Put the images in a folder for each "
            "class, as DOMAIN/CLASS/* or CLASS/*."
        )
    layout = _layout(chosen, split_at)

    unclear = [at for at, level in enumerate(names) if at != split_at and _may_be_splits(level)]
    if unclear:
        at = unclear[0]
        as_splits = [each for each in range(depth) if each not in (at, split_at)][:2]
        choices = [_layout(as_splits, at)] if as_splits else []
        reason = f"Some of the folders {some(names[at], 8)} are named like splits"
        raise _ambiguous(reason, [*choices, layout])
    for at in chosen:
        if len(names[at]) > 1 and (wrapper := [x for x in names[at] if loose(x) in _CONTAINERS]):
            others = _layout([each for each in named if each != at][:2] or [at], split_at)
            levels = [*others.levels, *[ANY] * (at + 1 - len(others.levels))]
            levels[at] = wrapper[0]
            reason = f"The folders {some(names[at], 8)} may not all hold images to classify"
            raise _ambiguous(reason, [Layout(tuple(levels)), layout])
    if len(named) > 2 and _recur(folders, named[1], named[2]):
        example = "/".join(next(each for each in folders if len(each) >= depth))
        reason = f"Three levels, as in {clean(example)}, could each be the domain or the class"
        raise _ambiguous(reason, [_layout(pair, split_at) for pair in permutations(named[:3], 2)])
    return layout


def _layout(named: Sequence[int], split_at: int | None) -> Layout:
    """Return the layout with these levels as the domain and the class, or as the class alone."""
    roles = dict(zip(reversed(named), (CLASS, DOMAIN), strict=False))
    if split_at is not None:
        roles[split_at] = SPLIT
    return Layout(tuple(roles.get(at, ANY) for at in range(max(roles) + 1)))


def _are_splits(names: list[str]) -> bool:
    """Return whether all names of a level are splits. Beside others, `train` is a vehicle."""
    if all(loose(name) in SPLIT_WORDS for name in names):
        return True
    splits = {_split_in(name) for name in names}
    return None not in splits and len(splits) == len(names) > 1


def _may_be_splits(names: list[str]) -> bool:
    """Return whether reading a level as names could train on images meant for evaluation."""
    exact = {SPLIT_WORDS.get(loose(name)) for name in names}
    partly = [split for name in names if (split := _split_in(name))]
    mostly = 2 * len(partly) > len(names) and len(set(partly)) > 1
    return mostly or Split.ID_TEST in exact or {Split.TRAIN, Split.ID_VAL} <= exact


def _recur(folders: Collection[Folder], upper: int, lower: int) -> bool:
    """Return whether a level's names recur under several parents, as classes do under domains."""
    pairs = {(each[upper], each[lower]) for each in folders if len(each) > lower}
    return 3 * len({name for _, name in pairs}) <= 2 * len(pairs)


def _ambiguous(reason: str, choices: list[Layout]) -> InputError:
    listed = "".join(f"\n  {each.option()}" for each in dict.fromkeys(choices))
    return InputError(f"{reason}. Say what each level means, with one of:{listed}")
