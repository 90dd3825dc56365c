"""A model's errors and predictions over HTTP."""

import pandas as pd
import pytest

from cgsweep import ConflictError, InputError, RemoteWorkspace, Workspace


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
