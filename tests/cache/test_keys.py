"""What changes a cache key, and what must not."""

import importlib
import pickle
import sys
from collections import Counter
from typing import Annotated

import pytest

from cgsweep.cache.keys import Keyed, OmitFromKey, canonical
from cgsweep.core.errors import UnavailableError
from cgsweep.core.frozen import Frozen
from cgsweep.methods._base import METHODS
from tests.stages.tasks import plan

LOSS = "from cgsweep.extend import ClassLoss\n{}\nclass Mine(ClassLoss):\n    pass\n"


@pytest.fixture
def load(tmp_path, monkeypatch):
    """Writes files into the package `lab`, and imports one of its modules afresh."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (tmp_path / "lab").mkdir()

    def forget():
        for name in [name for name in sys.modules if name.partition(".")[0] == "lab"]:
            del sys.modules[name]

    def load(module, **files):
        for name, text in files.items():
            (tmp_path / "lab" / f"{name}.py").write_text(text)
        forget()
        importlib.invalidate_caches()
        return importlib.import_module(f"lab.{module}").Mine()

    yield load
    forget()


def test_two_plug_in_losses_of_one_name_have_different_keys(load):
    first, second = load("a", a=LOSS.format("")), load("b", b=LOSS.format(""))
    assert canonical(first) != canonical(second)
    assert canonical(load("a")) == canonical(first)


@pytest.mark.parametrize(
    "statement", ["from .helper import X", "from lab import helper", "import lab.helper"]
)
def test_a_plug_ins_key_follows_the_modules_that_it_imports(load, statement):
    first = canonical(load("a", a=LOSS.format(statement), helper="X = 1", other="Y = 1"))
    assert canonical(load("a", other="Y = 2")) == first
    assert canonical(load("a", helper="X = 2")) != first


def test_a_helper_that_was_edited_but_not_reloaded_keeps_the_key(load, tmp_path):
    first = canonical(load("a", a=LOSS.format("from .helper import X"), helper="X = 1"))
    (tmp_path / "lab/helper.py").write_text("X = 2")
    assert canonical(importlib.reload(sys.modules["lab.a"]).Mine()) == first
    importlib.reload(sys.modules["lab.helper"])
    assert canonical(importlib.reload(sys.modules["lab.a"]).Mine()) != first


def test_a_worker_with_edited_source_does_not_build_under_the_old_key(load, context, vector_task):
    stage = plan("lp", vector_task, lp_iterations=1).but(loss=load("a", a=LOSS.format("")))
    key, sent = stage.key, pickle.dumps(stage)
    load("a", a=LOSS.format("EDITED = True"))
    with pytest.raises(UnavailableError, match="same code everywhere"):
        context.get(pickle.loads(sent))
    assert context.cache.find(key) is None


def test_a_field_added_later_changes_the_key_only_when_it_is_used():
    class Before(Frozen):
        lr: float = 1.0

    class After(Before):
        smoothing: Annotated[float, OmitFromKey(0.0)] = 0.1

    assert canonical(After(smoothing=0)) == canonical(Before()) != canonical(After())


def test_built_in_classes_have_different_key_names():
    def subclasses(kind):
        return {kind, *(found for each in kind.__subclasses__() for found in subclasses(each))}

    for name in METHODS.names():
        METHODS.load(name)
    built_in = [kind for kind in subclasses(Keyed) - {Keyed} if kind.source_digest is None]
    assert Counter(kind.key_name for kind in built_in).most_common(1)[0][1] == 1
