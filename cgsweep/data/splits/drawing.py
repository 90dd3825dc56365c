"""Draws splits that keep copies and groups together, and that stay as they are when rows are added.

An item is a set of rows that go together. Its hash, read as a number between 0 and 1, decides its
split: the lowest tenth is for validation and the highest for test.
"""

import numpy as np

from cgsweep.data.dataset import Cells, Grid, Split
from cgsweep.data.splits.hashing import scramble
from cgsweep.data.splits.splitting import ID_SHARE, mark_unseen, reserved_cells


def splits_by_hash(
    keys: np.ndarray,
    groups: np.ndarray | None,
    cells: np.ndarray,
    grid: Grid,
    held_out: Cells,
    *,
    id_test: bool,
) -> np.ndarray:
    """Split each cell about 8:1:1 (9:1 without `id_test`), and a shared held-out cell about 1:1.

    `keys` hashes each row's content. A held-out row is unused if its group is on another side.
    """
    hashes, items = np.unique(
        keys if groups is None else _group_keys(keys, groups), return_inverse=True
    )
    held = grid.mask(held_out)
    val_only, test_only = reserved_cells(grid, held_out)
    in_held, in_val, in_test = (np.bincount(items, x[cells]) for x in (held, val_only, test_only))
    # Groups may all touch a held-out cell, so only those that lie mostly there leave training.
    item_held = in_held > (0 if groups is None else np.bincount(items) / 2)

    deciding = held[cells] == item_held[items]
    strata = _strata(items[deciding], cells[deciding], item_held, grid)
    sides = _draw(hashes / 2**64, strata, item_held, id_test)
    sides[item_held & (in_test > 0)] = Split.ID_TEST
    sides[item_held & (in_val > in_test)] = Split.ID_VAL

    def fill(wanted: np.ndarray, side: Split, movable: np.ndarray) -> None:
        """Move one item to `side` for each wanted cell that has none there."""
        lacking = wanted & (grid.count(cells[sides[items] == side]) == 0)
        rows = lacking[cells] & movable[items]
        sides[items[rows][np.unique(cells[rows], return_index=True)[1]]] = side

    order = np.argsort(items, kind="stable")  # So that `fill` does not depend on the rows' order.
    items, cells = items[order], cells[order]
    fill(held & ~test_only, Split.ID_VAL, sides == Split.TRAIN)
    fill(held & ~val_only, Split.ID_TEST, sides == Split.TRAIN)
    fill(~held, Split.TRAIN, ~item_held)

    splits = sides[items]
    barred = {Split.TRAIN: held, Split.ID_VAL: test_only, Split.ID_TEST: val_only}
    if not id_test:
        barred[Split.ID_TEST] = val_only | ~held
    for side, mask in barred.items():
        splits[(splits == side) & mask[cells]] = Split.UNUSED
    if groups is not None:
        splits[_outranked_copies(keys[order], splits)] = Split.UNUSED
    return mark_unseen(splits, cells, grid)[np.argsort(order)]


def _group_keys(keys: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return a hash of each row's group. Groups that share a copy count as one."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    ids, group = np.unique(groups, return_inverse=True)
    content = len(ids) + np.unique(keys, return_inverse=True)[1]
    links = coo_array((np.ones(len(keys)), (group, content)), shape=(content.max() + 1,) * 2)
    component = connected_components(links, directed=False)[1][group]
    first = np.full(component.max() + 1, len(ids))
    np.minimum.at(first, component, group)
    # Common texts such as "Great" can chain most groups into one, which could not be split.
    chained = np.bincount(component)[component] > max(
        ID_SHARE * len(keys), 3 * np.bincount(group).max()
    )
    return scramble(ids[np.where(chained, group, first[component])])


def _outranked_copies(keys: np.ndarray, splits: np.ndarray) -> np.ndarray:
    """Mark the rows that have a copy in a later split, in the order training, validation, test."""
    distinct, content = np.unique(keys, return_inverse=True)
    latest = np.zeros(len(distinct), splits.dtype)
    np.maximum.at(latest, content, splits)
    return np.asarray(splits < latest[content])


def _strata(items: np.ndarray, cells: np.ndarray, held: np.ndarray, grid: Grid) -> np.ndarray:
    """Return each item's cell. Items in several cells get one of two further numbers."""
    lowest, highest = np.full(len(held), grid.size), np.zeros(len(held), int)
    np.minimum.at(lowest, items, cells)
    np.maximum.at(highest, items, cells)
    return np.where(lowest == highest, lowest, grid.size + held)


def _draw(positions: np.ndarray, strata: np.ndarray, held: np.ndarray, id_test: bool) -> np.ndarray:
    """Return each item's side, given the items' hashes in rising order.

    Where chance gives a stratum far too few or too many scored items, the boundary moves.
    """

    def count(mask: np.ndarray) -> np.ndarray:
        return np.bincount(strata, mask)[strata]

    sizes = np.bincount(strata)
    ranks = np.argsort(strata, kind="stable").argsort() - (np.cumsum(sizes) - sizes)[strata]
    size = sizes[strata]
    fewest, most = (size // 25).clip(1), (size // 6).clip(1)
    val = count(positions < ID_SHARE).clip(fewest, most) * (size >= 2)
    test = count(positions > 1 - ID_SHARE).clip(fewest, most) * (size >= 3) * id_test
    third = (size // 3).clip(1)
    val = np.where(held, count(positions < 0.5).clip(third, (size - third).clip(1)), val)
    test = np.where(held, size - val, test)
    sides = np.select(
        [ranks < val, ranks >= size - test], [Split.ID_VAL, Split.ID_TEST], Split.TRAIN
    )
    return sides.astype(np.int8)
