"""Chooses cells to hold out, and divides them between validation and test.

Each choice is greedy in the order of a hash of the cells' names, so a new cell, class or domain
changes few of the others.
"""

import math

import numpy as np

from cgsweep.data.dataset import Cells, Grid, Split
from cgsweep.data.splits.hashing import hash_names, scramble
from cgsweep.data.splits.hull import spanning

_DISTINCT_DRAWS = 50
"""This many first draws differ from each other, if the grid has that many choices."""
_TRIES_PER_DRAW = 20


def choose_cells(grid: Grid, counts: np.ndarray, wanted: int, draw: int) -> Cells:
    """Return `wanted` cells that have rows, or as many as the remaining cells still reach."""

    def choose(salt: int) -> tuple[int, ...]:
        return tuple(np.sort(removable(_spread(grid, counts, wanted, salt), grid)[:wanted]))

    if draw >= _DISTINCT_DRAWS:
        return divide_cells(grid, np.array(choose(draw * _TRIES_PER_DRAW), int), draw)
    choices: list[tuple[int, ...]] = []
    for salt in range((draw + 1) * _TRIES_PER_DRAW):
        if (choice := choose(salt)) not in choices:
            choices.append(choice)
        if len(choices) > draw:
            break
    return divide_cells(grid, np.array(choices[draw % len(choices)], int), draw)


def divide_cells(grid: Grid, cells: np.ndarray, draw: int) -> Cells:
    """Give half of each class's and domain's cells to validation, and half to test.

    A single cell has to serve both.
    """
    if len(cells) < 2:
        return dict.fromkeys(grid.names(cells))
    keys = scramble(_cell_keys(grid, cells, draw))
    domains, labels = np.unravel_index(cells, grid.shape)
    # A cell that shares its class and its domain with no other is free to even out the totals.
    alone = (np.bincount(domains)[domains] == 1) & (np.bincount(labels)[labels] == 1)
    # A side is +1 for validation and −1 for test, so a sum of sides is validation's lead.
    domain_lead, class_lead = [0] * grid.shape[0], [0] * grid.shape[1]
    room = dict.fromkeys((1, -1), math.ceil(len(cells) / 2))
    sides = np.zeros(len(cells), int)
    for place in np.lexsort((keys, alone)):
        domain, label = domains[place], labels[place]
        lead = domain_lead[domain] + class_lead[label]
        side = 1 if lead < 0 or (lead == 0 and keys[place] % 2) else -1
        side = side if room[side] else -side
        sides[place] = side
        room[side] -= 1
        domain_lead[domain] += side
        class_lead[label] += side
    splits = (Split.OOD_VAL if side > 0 else Split.OOD_TEST for side in sides)
    return dict(zip(grid.names(cells), splits, strict=True))


def removable(cells: np.ndarray, grid: Grid) -> np.ndarray:
    """Return the cells that can all go without shrinking the hull, preferring earlier ones."""
    return cells[~spanning(grid.groups(cells[::-1]), grid.sizes)[::-1]]


def _cell_keys(grid: Grid, cells: np.ndarray, salt: int) -> np.ndarray:
    domains, labels = np.unravel_index(cells, grid.shape)
    salted = scramble(hash_names(grid.domains) + np.uint64(salt))
    return scramble(salted[domains] ^ hash_names(grid.classes)[labels])


def _spread(grid: Grid, counts: np.ndarray, wanted: int, salt: int) -> np.ndarray:
    """Order the cells that have rows so that the first `wanted` cover classes and domains evenly.

    Each pass takes the cells whose domain and class are under a quota. Cells of one row come last.
    """
    cells = np.flatnonzero(counts)
    cells = cells[np.argsort(_cell_keys(grid, cells, salt))]
    quotas = wanted / np.array(grid.shape)
    passes = np.floor(quotas).clip(1), np.ceil(quotas), np.ceil(quotas) + 1
    in_domain, in_class = [0] * grid.shape[0], [0] * grid.shape[1]
    order, rest = [], cells[counts[cells] > 1].tolist()
    for domain_quota, class_quota in (each.tolist() for each in passes):
        waiting, rest = rest, []
        for cell in waiting:
            domain, label = divmod(cell, len(grid.classes))
            if in_domain[domain] < domain_quota and in_class[label] < class_quota:
                in_domain[domain] += 1
                in_class[label] += 1
                order.append(cell)
            else:
                rest.append(cell)
    return np.array([*order, *rest, *cells[counts[cells] == 1]], int)
