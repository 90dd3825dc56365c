"""The records of `cgsweep errors` and `Workspace.errors`. Accuracies and shares are fractions."""

from typing import Literal

from cgsweep.core.frozen import Frozen

Outcome = Literal["leans", "like_seen_cells", "like_chance", "too_few"]


class Answer(Frozen):
    """What the model said about one row."""

    id: str | int | None
    """An image's path, or the row's place in its table, as in `Workspace.rows`."""
    split: str
    """`id_val`, `ood_val`, `id_test`, `ood_test` or `folds`."""
    domain: str
    """The row's domain."""
    label: str
    """The true class."""
    predicted: str
    """The most probable class."""
    probability: float
    """The probability of that class."""
    correct: bool
    """Whether it is the true one."""
    fold: int | None
    """The fold, from 1, whose model answered in place of the selected one."""


class Mistake(Frozen):
    """A row that the model got wrong."""

    id: str | int | None
    """As in `Answer`."""
    predicted: str
    """The class that the model chose."""
    probability: float
    """The probability that it gave that class."""
    text: str | None = None
    """The start of a text input."""
    thumbnail: str | None = None
    """A small copy of an image input, as a data URL."""


class WrongClass(Frozen):
    """A class that some of a cell's rows were taken for."""

    label: str
    """The class."""
    rows: int
    """The number of those rows."""
    in_training: bool
    """Whether training had this class in the cell's domain."""


class CellErrors(Frozen):
    """The model's results in one class × domain cell."""

    domain: str
    """The cell's domain."""
    label: str
    """The cell's class."""
    rows: int
    """The number of scored rows."""
    errors: int
    """The number of them that are wrong."""
    accuracy: float
    """The share of them that are right."""
    train_rows: int
    """The number of the cell's rows that the model was trained on. An unseen cell has 0."""
    elsewhere: float | None
    """The accuracy on the same class in the other domains where training had it."""
    fold: int | None
    """The fold, from 1, that hid the cell. The results are then those of the fold's model."""
    taken_for: tuple[WrongClass, ...]
    """The commonest wrong answers, up to three."""
    mistakes: tuple[Mistake, ...] = ()
    """The most confident mistakes. Only the worst cells have them."""


class Confusion(Frozen):
    """One entry of the confusion matrix."""

    label: str
    """The true class."""
    predicted: str
    """The class that the model chose."""
    rows: int
    """The number of such rows."""


class DomainShortcut(Frozen):
    """Whether errors in unseen cells go to the classes that their domain had in training.

    It counts only cells whose domain had some of the other classes and lacked some.
    """

    errors: int
    """The number of errors in those cells."""
    left_out: int
    """The number of errors in the other unseen cells."""
    share: float
    """The share of them that go to a class which the domain had."""
    by_chance: float
    """That share if each error went to any wrong class."""
    in_seen_cells: float | None
    """That share among the same classes' errors in seen cells. Null if those have none."""
    outcome: Outcome
    """`leans` if `share` is clearly above both others; `like_seen_cells` if above chance only."""
    on_folds: bool
    """Whether the cells are those that folds hid, since validation has no unseen one."""


class ErrorAnalysis(Frozen):
    """What a sweep's selected model gets wrong in one split."""

    id: str
    """The sweep's id."""
    split: str
    """The split."""
    rows: int
    """The number of rows."""
    errors: int
    """The number of them that are wrong."""
    summary: tuple[str, ...]
    """Paragraphs that say which cell is worst and why, and where the unseen cells' errors go."""
    cells: tuple[CellErrors, ...]
    """Every cell that has rows, worst first. Those of under five rows follow the others."""
    hidden_cells: tuple[CellErrors, ...]
    """With `val`, the training cells that folds hid, in the same order."""
    shortcut: DomainShortcut | None
    """Null if no error is in a cell that could show it."""
    confusion: tuple[Confusion, ...]
    """The entries of the confusion matrix that are not zero, largest first."""
