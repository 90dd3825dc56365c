"""Print the lowest release that pyproject.toml allows of each dependency, as pip constraints."""

import re
import tomllib
from pathlib import Path


def floors() -> list[str]:
    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extras = project["optional-dependencies"]
    pins = []
    for requirement in [*project["dependencies"], *extras["cluster"], *extras["test"]]:
        if requirement.startswith("cgsweep["):
            continue
        found = re.match(r"([\w-]+)(?:\[.+\])?>=([\d.]+)", requirement)
        if not found:
            raise SystemExit(f"Give {requirement} a lower bound in pyproject.toml, as NAME>=1.2.")
        pins.append(f"{found[1]}=={found[2]}")
    return pins


if __name__ == "__main__":
    print("\n".join(floors()))
