"""A release's cache has no checksums. It is reused, and its damage still gives no wrong model."""

import numpy as np
import pytest

from cgsweep.sweep.unsummed import FeatureCheck
from tests.damage import files_in, rewrite, scramble_tensors, zero_half
from tests.formats import lab as stored
from tests.formats.test_release import released_splits  # noqa: F401

HEADS = stored.FINISHED | {"method": "lp", "space": {}, "set": {"lp_iterations": 30}, "trials": 1}


def heads(lab, name, **changes):
    sweep = lab.launch(HEADS | {"name": name, "sampler": "tpe", "seeds": 0} | changes)
    assert sweep.state == "finished", sweep.error
    return " ".join(sweep.notes), lab.model(name).probabilities(stored.SAMPLES)


def zero_one_row(path):
    np.load(path, mmap_mode="r+")[77] = 0


@pytest.mark.parametrize("damage", [zero_half, zero_one_row])
def test_features_are_checked_once_and_again_when_they_change(lab, monkeypatch, damage):
    checks, build = [], FeatureCheck.build
    monkeypatch.setattr(FeatureCheck, "build", lambda *given: checks.append(1) or build(*given))
    notes, expected = heads(lab, "first")
    heads(lab, "second")
    assert "Damaged" not in notes and len(checks) == 1

    for path in files_in(lab.home, "features.npy"):
        if np.load(path).shape[0] > 77:
            damage(path)
    notes, found = heads(lab, "third")
    assert "Features (1)" in notes and not lab.trials("third")[0].cached
    np.testing.assert_allclose(found, expected, atol=1e-2)


@pytest.mark.usefixtures("released_splits")
@pytest.mark.parametrize("damage", [scramble_tensors, lambda x: rewrite(x, lambda y: y.fill(7))])
def test_damaged_weights_are_trained_again(lab, expected, damage):
    for path in files_in(lab.home, "head.safetensors"):
        damage(path)
    sweep = lab.launch(stored.FINISHED | {"name": "again"})
    assert sweep.state == "finished" and "Damaged" in " ".join(sweep.notes), sweep.error
    found = lab.model("again").probabilities(stored.SAMPLES)
    np.testing.assert_allclose(found, expected["probabilities"]["finished"], atol=1e-2)
