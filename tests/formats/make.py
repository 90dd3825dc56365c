"""Stores what this release writes, for every later one to open: python -m tests.formats.make

Run it when a stored format gets a new version, and then `tests.formats.freeze`. Never change or
remove an older folder.
"""

import json
import os
import shutil
import sqlite3
import tempfile
from contextlib import chdir, closing
from pathlib import Path

from cgsweep import Workspace, load_model
from cgsweep.store.tables import REVISION
from cgsweep.system.folder_sums import SUMS, write_sums
from tests import tiny
from tests.specs import quick


def answers(workspace):
    """Later releases may add fields to these."""
    places = {"model_path", "tracking_uri"}
    return {
        sweep.id: {
            "sweep": sweep.model_dump(mode="json"),
            "trials": [trial.model_dump(mode="json") for trial in workspace.trials(sweep.id)],
            "best": workspace.best(sweep.id).model_dump(mode="json", exclude=places),
            "logs": workspace.logs(sweep.id),
        }
        for sweep in workspace.sweeps()
    }


def main():
    os.environ["CGSWEEP_MLFLOW"] = "off"
    folder = Path(__file__).parent / REVISION
    folder.mkdir()
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        workspace = Workspace("workspace")
        options = quick(name="pair", trials=2)
        workspace.compare([options.pop("method"), "cfa"], options)
        with closing(sqlite3.connect("workspace/cgsweep.db")) as database:
            shutil.copytree("workspace/models", folder / "workspace/models")
            with database:
                database.execute("UPDATE sweeps SET plan = replace(plan, ?, '/lab')", [scratch])
            database.execute("VACUUM INTO ?", [str(folder / "workspace/cgsweep.db")])

        images, other = tiny.image_folder(Path("images")), Workspace("other")
        spec = {"method": "crm", "dataset": "images", "name": "images", "executor": "inline"}
        other.launch(spec | {"backbone": tiny.timm_cnn(Path("cnn")) + "@layer2", "trials": 1})
        model = load_model(other.export("images", folder / "export"))
        for path in (folder / "export/model.json", folder / "export/README.md"):
            path.write_text(path.read_text().replace(scratch, "/lab"))
        (folder / "export" / SUMS).unlink()
        write_sums(folder / "export")
        chances = model.probabilities([images / "art/cat/0.png"]).tolist()
        expected = {"workspace": answers(workspace), "probabilities": chances}
        (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")


if __name__ == "__main__":
    main()
