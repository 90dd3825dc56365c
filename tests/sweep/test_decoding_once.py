from collections import Counter

from cgsweep.data.inputs import ImageFiles


def test_a_sweep_that_screens_heads_first_decodes_each_image_once(workspace, tuning, monkeypatch):
    reads, read = Counter(), ImageFiles.read
    monkeypatch.setattr(ImageFiles, "read", lambda own, row: reads.update([row]) or read(own, row))
    monkeypatch.setattr("cgsweep.sweep.search.policy.SCREENED_HEADS", 2)
    sweep = workspace.launch(tuning(trials=4, seeds=0, blend=False, set={"steps": 1}))
    assert workspace.trials(sweep.id)[0].phase == "screen"
    del reads[0]  # It also measures the encoder's width.
    assert list(reads.values()) == [1] * 119
