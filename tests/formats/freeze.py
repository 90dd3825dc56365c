"""Records a release's lab.tar.xz, lab.json and interface.json: python -m tests.formats.freeze DIR

DIR is the release's folder under tests/formats, and already holds its `plugin/`. The `cgsweep`
that is imported must be that release's; docs/reliability.md has the commands.
"""

import io
import json
import os
import shutil
import sqlite3
import sys
import tarfile
import tempfile
import uuid
from contextlib import chdir, closing, redirect_stdout, suppress
from importlib.metadata import entry_points, version
from pathlib import Path

import cgsweep
from cgsweep import Workspace
from cgsweep.cli.main import run
from cgsweep.core import records
from tests import tiny
from tests.formats import interface, lab
from tests.miniatures import MINIATURES
from tests.service.harness import client_of, serving
from tests.specs import quick


def run_command(*arguments):
    with redirect_stdout(io.StringIO()) as output, suppress(SystemExit):
        run(list(arguments))
    return json.loads(output.getvalue())


def run_sweeps() -> None:
    """Fill the working folder with data, and with a workspace that has one sweep of each kind."""
    tiny.image_folder(Path("data/images"))
    tiny.timm_cnn(Path("data/cnn"))
    MINIATURES["waterbirds"](Path("data"))
    workspace = Workspace()
    workspace.launch(lab.FINISHED)
    workspace.sync("finished")
    options = quick(name="pair", trials=2)
    workspace.compare([options.pop("method"), "erm"], options)
    workspace.launch(lab.PLUGGED_IN)
    # The third fine-tune stops after 8 of its 12 steps. Its last checkpoint is from step 6.
    with lab.fine_tune_steps(stop_after=2 * 12 + 8), suppress(KeyboardInterrupt):
        workspace.launch(lab.INTERRUPTED)


def pack(source: Path, archive_path: Path) -> None:
    """Archive the lab as if it had been in /lab, with no trace of this machine."""
    with tempfile.TemporaryDirectory() as scratch, tarfile.open(archive_path, "w:xz") as archive:
        ignored = shutil.ignore_patterns(
            ".reserve", "index", "locks", "logs", "*.lock", "*-wal", "*-shm"
        )
        copy = Path(shutil.copytree(source, Path(scratch, "lab"), ignore=ignored))
        for path in sorted(filter(Path.is_file, copy.rglob("*"))):
            name = path.relative_to(copy)
            if path.suffix == ".db":
                path.unlink()
                copy_database(source / name, path, str(source))
            content = path.read_bytes().replace(bytes(source), b"/lab")
            if path.name == "MLmodel":  # It names the folders that the model was saved from.
                content = content.replace(bytes(Path(cgsweep.__file__).parent), b"/cgsweep")
                content = content.replace(tempfile.gettempdir().encode(), b"/scratch")
            member = tarfile.TarInfo(name.as_posix())
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def copy_database(source: Path, destination: Path, folder: str) -> None:
    with closing(sqlite3.connect(source)) as old, closing(sqlite3.connect(destination)) as new:
        new.executescript("\n".join(old.iterdump()).replace(folder, "/lab"))
        new.execute(f"PRAGMA journal_mode = {old.execute('PRAGMA journal_mode').fetchone()[0]}")


def record_interface(workspace: Workspace) -> dict:
    with serving() as server, client_of(server.url) as http:
        openapi = http.get("/openapi.json").json()
    names = ("Best", "Comparison", "Plan", "Point", "Preview", "Sweep", "Trial")
    parsed = [getattr(records, name) for name in names]
    parsed.append(type(workspace.preview_reproduction("cfa-lambda")))
    return {
        "python": interface.python_api(),
        "commands": interface.commands(),
        "command_fields": {
            command: sorted(interface.json_fields(run_command(*command.split())))
            for command in interface.JSON_COMMANDS
        },
        "routes": interface.routes(openapi),
        "client_schemas": {kind.__name__: kind.model_json_schema() for kind in parsed},
    }


def record_answers(workspace: Workspace) -> dict:
    found = {
        "mlflow": version("mlflow"),
        "records": lab.records(workspace),
        "probabilities": {
            id: workspace.model(id).probabilities(lab.SAMPLES).tolist()
            for id in ("finished", "plugged-in")
        },
        "stages": {key: each["stage"] for key, each in lab.cache_entries(workspace.home).items()},
    }
    assert workspace.status("interrupted").state == "interrupted"
    stopped = workspace.trials("interrupted")[-1].number
    workspace.resume("interrupted")
    key = workspace.trials("interrupted")[stopped].model_key
    found["resumed"] = {"key": key, "head": lab.cached_head(workspace.home, key)}
    even = entry_points(group="cgsweep.methods")["even"].load()
    found["feature_parts"] = lab.feature_part_keys(workspace, even)
    found["plugin_data"] = {kind: lab.plugin_data(kind, run_command) for kind in lab.PLUGIN_INPUTS}
    found["plugin_runs"] = {
        each: lab.plugin_probabilities(workspace, each) for each in lab.PLUGIN_RUNS
    }
    return found


def write(path: Path, sections: dict) -> None:
    """Write JSON with one line for each item of a section."""
    blocks = []
    for name, section in sections.items():
        text = json.dumps(section)
        if isinstance(section, dict):
            lines = (f" {json.dumps(key)}: {json.dumps(each)}" for key, each in section.items())
            text = "{\n" + ",\n".join(lines) + "\n}"
        blocks.append(f'"{name}": {text}')
    path.write_text("{\n" + ",\n".join(blocks) + "\n}\n")


def main(folder: Path) -> None:
    if (folder / "lab.tar.xz").exists():
        sys.exit(f"{folder} is frozen already. Give the folder of a new release.")
    os.environ |= {"CGSWEEP_MLFLOW": "off", "CGSWEEP_HOME": "workspace", "CGSWEEP_DATA": "data"}
    sys.path.append(str(folder / "plugin"))
    # The name has no underscore, because Markdown would escape it and `pack` would miss the path.
    source = Path(tempfile.gettempdir(), uuid.uuid4().hex).resolve()
    source.mkdir()
    with chdir(source):
        run_sweeps()
    pack(source, folder / "lab.tar.xz")
    shutil.rmtree(source)
    # The answers come from the archive, as the tests' do.
    with tempfile.TemporaryDirectory() as scratch, chdir(lab.unpack(folder, Path(scratch))):
        write(folder / "interface.json", record_interface(Workspace()))
        write(folder / "lab.json", record_answers(Workspace()))


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
