"""A release's sweeps stored no answers on their validation rows, so those are computed."""

import pytest


@pytest.mark.parametrize("split", ["val", "test"])
def test_a_stored_sweep_shows_its_errors(lab, split):
    found, scores = lab.errors("finished", split), lab.best("finished").model.metrics
    assert 1 - found.errors / found.rows == pytest.approx(scores[f"{split}/accuracy"])
    assert lab.predictions("finished", split)["id"].equals(lab.rows("finished", split)["id"])
