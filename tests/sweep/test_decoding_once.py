from collections import Counter

from cgsweep.data.inputs import ImageFiles
from cgsweep.sweep.execution.lease import SweepStopped


def test_a_search_that_screens_heads_first_decodes_each_image_once(workspace, tuning, monkeypatch):
    def stop(run):  # The export's check and the report read a sample again.
        raise SweepStopped("cancelled")

    reads, read = Counter(), ImageFiles.read
    monkeypatch.setattr(ImageFiles, "read", lambda own, row: reads.update([row]) or read(own, row))
    monkeypatch.setattr("cgsweep.sweep.search.policy.SCREENED_HEADS", 2)
    monkeypatch.setattr("cgsweep.sweep.driver.select_model", stop)
    sweep = workspace.launch(tuning(trials=4, set={"steps": 1}))
    assert [trial.phase for trial in workspace.trials(sweep.id)] == ["screen"] * 2 + ["search"] * 4
    del reads[0]  # It also measures the encoder's width.
    assert list(reads.values()) == [1] * 119
