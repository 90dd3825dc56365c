"""A model's errors and predictions over HTTP."""

import pandas as pd
import pytest

from cgsweep import ConflictError, InputError, RemoteWorkspace, Workspace
from cgsweep.store.tables import attachments
from tests.service.harness import refusal


def test_the_service_gives_the_local_answers_and_records_the_look(finished, http):
    local, remote = Workspace(), RemoteWorkspace(http.server.url)
    for id in ("done", "pair"):
        assert remote.errors(id) == local.errors(id) and local.errors(id).errors
        pd.testing.assert_frame_equal(remote.predictions(id), local.predictions(id))
    assert local.best("done").test_looks == 1
    assert set(remote.predictions("done", "ood_test")["split"]) == {"ood_test"}
    assert local.best("done").test_looks == 2

    shown, private = (remote.report("done", format="html", thumbnails=x) for x in (True, False))
    assert "most confident mistakes" in shown and "most confident mistakes" not in private
    with pytest.raises(InputError, match="split"):
        remote.errors("done", "train")
    with pytest.raises(ConflictError, match="no rows in folds"):
        remote.predictions("done", "folds")


def test_the_service_computes_missing_answers_only_for_small_data(finished, http, monkeypatch):
    service, expected = http.server.context, http.get("/sweeps/done/errors").json()
    answers = attachments.c.name.startswith("answers-")
    service.store.database.execute(attachments.delete().where(answers))
    assert service.worst_cells.of("done") == ()
    with monkeypatch.context() as patch:
        patch.setattr("cgsweep.sweep.launching.heavy_work.SMALL_BYTES", 0)
        for route in ("errors", "predictions?split=test"):
            assert "`cgsweep errors done " in refusal(http.get(f"/sweeps/done/{route}"), 409)
        patch.setattr(service, "closing", True)
        refusal(http.get("/sweeps/done/errors"), 503)
        patch.setattr("cgsweep.service.routes.slow_work.MAX_WAITING_FOR_THREAD", 0)
        refusal(http.get("/sweeps/done/predictions"), 429)
    assert http.get("/sweeps/done/errors").json()["errors"] == expected["errors"]
    assert service.worst_cells.of("done") is service.worst_cells.of("done") != ()
