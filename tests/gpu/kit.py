"""Gather what an offline GPU machine lacks into .gpu-kit: wheels, a model and images."""

import argparse
import shutil
import subprocess
import sys
import tomllib
from importlib import metadata
from pathlib import Path

from huggingface_hub import hf_hub_download
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from safetensors.torch import load_file, save_file

from tests.gpu import KIT, KIT_IMAGES, KIT_MODEL, KIT_WHEELS, MODEL, ROOT

MIB = 2**20
LIMIT = 64 * MIB
IMAGES_PER_CELL = 80
NOT_NEEDED = {"fastapi", "mlflow", "ray", "uvicorn", "wilds"}
# pip matches each platform tag exactly.
PLATFORMS = ("manylinux_2_28_x86_64", "manylinux_2_24_x86_64", "manylinux2014_x86_64")


def missing_packages(python: str) -> list[str]:
    """Return the packages that cgsweep needs and the machine lacks, at the versions used here."""
    lines = Path(__file__).with_name("machine.txt").read_text().splitlines()
    present = {Requirement(line).name for line in lines if line and not line.startswith("#")}
    waiting = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    machine = {"python_version": python, "python_full_version": f"{python}.0", "extra": ""}
    machine |= {"sys_platform": "linux", "platform_machine": "x86_64"}
    missing = set()
    while waiting:
        requirement = Requirement(waiting.pop())
        name = canonicalize_name(requirement.name)
        applies = requirement.marker is None or requirement.marker.evaluate(machine)
        if applies and name not in present | NOT_NEEDED | missing:
            missing.add(name)
            waiting += metadata.requires(name) or []
    return [f"{name}=={metadata.version(name)}" for name in sorted(missing)]


def download_wheels(python: str) -> None:
    command = [sys.executable, "-m", "pip", "download", "--quiet", "--dest", str(KIT_WHEELS)]
    command += ["--no-deps", "--only-binary=:all:", f"--python-version={python}"]
    command += [f"--platform={platform}" for platform in PLATFORMS]
    if subprocess.run([*command, *missing_packages(python)]).returncode:
        sys.exit("pip could not download the wheels. Its message is above.")


def copy_model() -> None:
    """Store the weights as float16, which halves them to 22 MiB. timm loads them as float32."""
    KIT_MODEL.mkdir()
    shutil.copyfile(hf_hub_download(f"timm/{MODEL}", "config.json"), KIT_MODEL / "config.json")
    weights = load_file(hf_hub_download(f"timm/{MODEL}", "model.safetensors"))
    halved = {k: v.half() if v.is_floating_point() else v for k, v in weights.items()}
    save_file(halved, KIT_MODEL / "model.safetensors")


def copy_images(source: Path) -> None:
    for cell in source.glob("*/*/"):
        target = KIT_IMAGES / cell.relative_to(source)
        target.mkdir(parents=True)
        for image in sorted(cell.glob("*.*"))[:IMAGES_PER_CELL]:
            shutil.copyfile(image, target / image.name)


def sizes() -> dict[str, int]:
    """Return the bytes in each part of the kit, and in the files that git does not ignore."""
    command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    names = subprocess.check_output(command, cwd=ROOT, text=True).split("\0")
    parts = {part.name: part.rglob("*") for part in sorted(KIT.iterdir())}
    parts["repository"] = (ROOT / name for name in names)
    return {
        part: sum(path.stat().st_size for path in paths if path.is_file())
        for part, paths in parts.items()
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--python", default="3.12", help="the GPU machine's version of Python")
    parser.add_argument("--images", type=Path, help="a folder of small images, DOMAIN/CLASS/*")
    given = parser.parse_args()
    if given.images and not any(given.images.glob("*/*/*.*")):
        parser.error(f"{given.images} holds no files laid out as DOMAIN/CLASS/*.")

    shutil.rmtree(KIT, ignore_errors=True)
    download_wheels(given.python)
    copy_model()
    if given.images:
        copy_images(given.images)

    found = sizes()
    found["total"] = sum(found.values())
    for part, size in found.items():
        print(f"{part:12}{size / MIB:6.1f} MiB")
    if found["total"] > LIMIT:
        sys.exit(f"That is more than {LIMIT // MIB} MiB. Use smaller images, or none.")


if __name__ == "__main__":
    main()
