"""Run every GPU test and the GPU benchmark, and print their figures.

It needs no Ray, MLflow or network, and cgsweep need not be installed.
"""

import argparse
import os
import signal
import subprocess
import sys
import tempfile
import threading
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

from tests.gpu import KIT, KIT_WHEELS, REHEARSAL_VARIABLE, ROOT

NEEDED = ("alembic", "open_clip", "optuna", "pydantic", "pytest", "sqlalchemy", "timm", "torch")


def is_installed(wheel: Path) -> bool:
    name, version, *_ = wheel.name.split("-")
    return any(each.version == version for each in metadata.distributions(name=name))


def install_kit(target: str) -> None:
    """Make the kit's wheels importable here and in subprocesses. The environment is untouched."""
    if wheels := [wheel for wheel in KIT_WHEELS.glob("*.whl") if not is_installed(wheel)]:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-index", "--no-deps"]
        command += ["--no-compile", "--root-user-action=ignore", "--target", target]
        if subprocess.run([*command, *wheels]).returncode:
            python = "{}.{}".format(*sys.version_info)
            sys.exit(f"Cannot install {KIT_WHEELS}. Run `make gpu-kit KIT='--python {python}'`.")
    sys.path.insert(0, target)
    paths = [str(ROOT), target, os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def check_machine(rehearse: bool) -> None:
    if missing := [name for name in NEEDED if not find_spec(name)]:
        sys.exit(
            f"{sys.executable} lacks {', '.join(missing)}. Run `make setup`, or run `make gpu-kit` "
            f"on a machine with a network and bring {KIT.name} along."
        )
    import torch

    if not rehearse and not torch.cuda.is_available():
        sys.exit(
            f"torch {torch.__version__} sees no GPU. Check the driver with nvidia-smi, or "
            "rehearse on the CPU with `make gpu-check CHECK=--rehearse`."
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to pytest.")
    parser.add_argument("--rehearse", action="store_true", help="let the CPU stand in for a GPU")
    parser.add_argument("--minutes", type=float, default=9, help="stop and summarise after this")
    given, pytest_options = parser.parse_known_args()
    os.environ[REHEARSAL_VARIABLE] = "1" if given.rehearse else ""
    if given.rehearse:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    sys.stdout.reconfigure(line_buffering=True)

    with tempfile.TemporaryDirectory() as packages:
        # pytest prints its summary after Ctrl-C, but not after a time limit has killed it.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        timer = threading.Timer(60 * given.minutes, os.kill, [os.getpid(), signal.SIGINT])
        timer.daemon = True
        timer.start()
        install_kit(packages)
        check_machine(given.rehearse)
        import pytest

        sys.exit(pytest.main([str(ROOT / "tests/gpu"), "-ra", "--tb=short", *pytest_options]))


if __name__ == "__main__":
    main()
