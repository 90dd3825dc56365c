"""Runs the README's commands from an installed copy of cgsweep, in an empty folder."""

import base64
import json
import os
import re
import shlex
import shutil
import signal
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests import tiny
from tests.waiting import until

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]
# These tests check that the commands work, not how well the models score.
SMALLER = {"trials": 2, "seeds": 2, "executor": "inline"}
SMALL_BACKBONE = ["--backbone=timm:resnet18.a1_in1k@layer2", "--image-size=16"]
PROBE_STEPS = 20
DIGITS_ROWS = 300


def install(source, folder):
    """Install cgsweep alone, and return the `cwd` and `env` in which commands use that copy."""
    pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target"]
    subprocess.run([*pip, folder / "site", source], check=True)
    (folder / "empty").mkdir()
    path = f"{folder / 'site/bin'}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    kept = {name: value for name, value in os.environ.items() if not name.startswith("CGSWEEP_")}
    env = kept | {"PYTHONPATH": str(folder / "site"), "PATH": path}
    place = {"cwd": folder / "empty", "env": env}
    assert run(["python", "-c", "import cgsweep; print(cgsweep.__file__)"], place).startswith(
        str(folder / "site")
    )
    return place


def run(command, place):
    ran = subprocess.run(command, capture_output=True, text=True, timeout=600, **place)
    assert ran.returncode == 0 and "Warning" not in ran.stderr, (command, ran.stderr)
    return ran.stdout


@contextmanager
def serving(command, place):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    with subprocess.Popen([*command, f"--port={port}"], start_new_session=True, **place) as server:
        try:
            curl = ["curl", "--noproxy", "*", "-so", os.devnull, f"http://127.0.0.1:{port}/"]
            until(lambda: subprocess.run(curl).returncode == 0, every=0.5)
            yield port
        finally:
            os.killpg(server.pid, signal.SIGTERM)


def test_an_install_from_git_runs_a_sweep(tmp_path):
    if not (ROOT / ".git").exists():
        pytest.skip("not a git checkout")
    place = install(f"git+{ROOT.as_uri()}", tmp_path)
    place["env"]["CGSWEEP_MLFLOW"] = "off"
    launch = "cgsweep launch cfa --dataset gaussians --executor inline --trials 1 --seeds 0 --json"
    answer = run([*launch.split(), f"--set=lp_iterations={PROBE_STEPS}"], place)
    assert json.loads(answer)["state"] == "finished"


def test_the_readme_works_from_the_wheel(tmp_path):
    subprocess.run([sys.executable, "-m", "build", "--wheel", "-o", tmp_path, ROOT], check=True)
    place = install(next(tmp_path.glob("*.whl")), tmp_path)
    photos = tiny.image_folder(place["cwd"] / "photos")
    shutil.copy(photos / "art/cat/0.png", place["cwd"] / "new.png")
    blocks = re.findall(r"```(sh|python)\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)

    seen = set()
    for language, block in blocks:
        if language == "python":
            run(["python", "-c", block], place)
            continue
        commands = [shlex.split(x, comments=True) for x in block.replace("\\\n", "").splitlines()]
        for command in (each for each in commands if each[0] == "cgsweep"):
            seen.add(command[1])
            if command[1] == "serve":
                _follow_with_curl(command, [x for x in commands if x[0] == "curl"], place)
            elif command[1] == "ui":
                _click_to_the_model(command, place)
            elif command[1] in ("launch", "compare"):
                run(_shortened(command), place)
            else:
                run(command, place)
    assert seen >= {"launch", "compare", "report", "export", "predict", "serve", "ui"}
    _ask_mlflows_server(place)


def _shortened(command):
    options = [f"--{name}={value}" for name, value in SMALLER.items()]
    options += [*SMALL_BACKBONE, f"--set=lp_iterations={PROBE_STEPS}", "--set=steps=3"]
    if "digits" in command:
        options.append(f"--data=size={DIGITS_ROWS}")
    return [*command, *options]


def _ask_mlflows_server(place):
    best = json.loads(run(["cgsweep", "best", "photos", "--json"], place))
    (expected,) = json.loads(run(["cgsweep", "predict", "photos", "new.png", "--json"], place))
    image = base64.b64encode((place["cwd"] / "new.png").read_bytes()).decode()
    body = json.dumps({"dataframe_records": [{"image": image}]})
    place["env"]["MLFLOW_TRACKING_URI"] = best["tracking_uri"]
    command = ["mlflow", "models", "serve", "-m", best["model_uri"], "--env-manager=local"]
    with serving(command, place) as port:
        curl = ["curl", "--noproxy", "*", "-sH", "Content-Type: application/json", "-d", body]
        answer = json.loads(run([*curl, f"127.0.0.1:{port}/invocations"], place))
    assert answer["predictions"][0]["label"] == expected["label"]
    assert answer["predictions"][0]["probability"] == pytest.approx(expected["probability"])


def _follow_with_curl(command, curls, place):
    with serving([word for word in command if word != "&"], place) as port:
        post, status, best = (
            [*(word.replace("8000", str(port)) for word in each), "--fail", "--noproxy", "*"]
            for each in curls
        )
        body = post.index("-d") + 1
        short = {
            "frozen": True,
            "set": {"lp_iterations": PROBE_STEPS},
            "data": {"size": DIGITS_ROWS},
        }
        post[body] = json.dumps(json.loads(post[body]) | SMALLER | short)
        run(post, place)
        until(lambda: json.loads(run(status, place))["state"] not in ("queued", "running"), every=1)
        assert json.loads(run(best, place))["model_uri"].endswith("@best")


def _click_to_the_model(command, place):
    from playwright.sync_api import expect, sync_playwright

    if not shutil.which("chromium"):
        pytest.skip("Chromium is not installed.")
    with serving(command, place) as port, sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        page.set_default_timeout(120_000)
        page.route(re.compile(r"^(?!http://127\.0\.0\.1)"), lambda route: route.abort())
        # MLflow greets a new browser with a dialog.
        page.add_locator_handler(page.get_by_role("dialog"), lambda: page.keyboard.press("Escape"))
        page.goto(f"http://127.0.0.1:{port}/")
        page.get_by_role("link", name="photos", exact=True).first.click()
        expect(page.get_by_text("Download the checkpoint").first).to_be_visible(timeout=120_000)
