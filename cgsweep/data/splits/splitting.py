"""Assigns each row to a split. The result depends on content, not on seed, order or location."""

import numpy as np

from cgsweep.data.dataset import TEST, VALIDATION, Cells, Grid, Split

ID_SHARE = 0.1
"""The share of a training cell that goes to validation. Test gets the same share."""


def draw_splits(
    keys: np.ndarray, cells: np.ndarray, grid: Grid, held_out: Cells, *, id_test: bool
) -> np.ndarray:
    """Split each cell 8:1:1 (9:1 without `id_test`), and each held-out cell 1:1.

    Rows with one content key are copies, and go together as one item. A cell's items are assigned
    in the order of their keys. The shares are exact, so this suits published data, which does not
    grow; revision 1 split all data in this way.
    """
    held = grid.mask(held_out)
    val_only, test_only = reserved_cells(grid, held_out)

    # An item counts in one of its cells: a held-out one if possible, so it is never trained on.
    order = np.lexsort((cells, ~held[cells], ~(val_only | test_only)[cells], keys))
    _, first = np.unique(keys[order], return_index=True)
    item_cells = cells[order[first]]
    items = np.searchsorted(keys[order[first]], keys)

    sizes = grid.count(item_cells)
    share = np.floor(ID_SHARE * sizes + 0.5)
    val = np.where(held, (sizes + 1) // 2, np.maximum(share, sizes >= 2))
    val = np.select([val_only, test_only], [sizes, 0], val)
    test = np.where(held, sizes - val, np.maximum(share, sizes >= 3) * id_test)
    positions = np.argsort(item_cells, kind="stable").argsort()
    ranks = positions - (np.cumsum(sizes) - sizes)[item_cells]  # Each item's place in its cell.
    item_splits = np.select(
        [ranks < val[item_cells], ranks < (val + test)[item_cells]],
        [Split.ID_VAL, Split.ID_TEST],
        Split.TRAIN,
    )

    # A cell whose items all count in other cells must still be trained on.
    last = np.full(grid.size, -1)
    trainable = ~held[item_cells[items]]
    np.maximum.at(last, cells[trainable], items[trainable])
    item_splits[last[last >= 0]] = Split.TRAIN

    splits = item_splits[items].astype(np.int8)
    splits[val_only[cells]] = Split.ID_VAL
    splits[test_only[cells]] = Split.ID_TEST
    if not id_test:
        splits[(splits == Split.ID_TEST) & ~held[cells]] = Split.UNUSED
    return mark_unseen(splits, cells, grid)


def apply_holdout(splits: np.ndarray, cells: np.ndarray, grid: Grid, held_out: Cells) -> np.ndarray:
    """Apply a holdout to given splits. No row crosses between training, validation and test."""
    held = grid.mask(held_out)[cells]
    val_only, test_only = reserved_cells(grid, held_out)
    val = np.isin(splits, VALIDATION) & ~test_only[cells]
    test = np.isin(splits, TEST) & ~val_only[cells]
    marked = np.select([~held, val, test], [splits, Split.OOD_VAL, Split.OOD_TEST], Split.UNUSED)
    return marked.astype(np.int8)


def mark_unseen(splits: np.ndarray, cells: np.ndarray, grid: Grid) -> np.ndarray:
    """Mark a validation or test row as OOD exactly when training lacks its cell."""
    return mark_ood(splits, grid.count(cells[splits == Split.TRAIN])[cells] == 0)


def mark_ood(splits: np.ndarray, ood: np.ndarray) -> np.ndarray:
    """Mark each validation or test row as OOD where `ood` is true, and as ID elsewhere."""
    val, test = np.isin(splits, VALIDATION), np.isin(splits, TEST)
    marked = np.select([val & ~ood, val, test & ~ood, test], [*VALIDATION, *TEST], splits)
    return marked.astype(np.int8)


def reserved_cells(grid: Grid, held_out: Cells) -> tuple[np.ndarray, np.ndarray]:
    """Return the masks of the cells that only validation gets, and that only test gets."""
    return (
        grid.mask(cell for cell, split in held_out.items() if split == Split.OOD_VAL),
        grid.mask(cell for cell, split in held_out.items() if split == Split.OOD_TEST),
    )
