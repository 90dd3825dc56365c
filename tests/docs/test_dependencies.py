"""The tests' environment has more packages than a user's, so it would hide an undeclared one."""

import ast
import sys
import tomllib
from importlib.metadata import packages_distributions, requires
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

ROOT = Path(__file__).parents[2]


def installed_by(requirements):
    """Return the names of these distributions and of all that they need."""
    seen, waiting = set(), list(map(Requirement, requirements))
    while waiting:
        parent = waiting.pop()
        for extra in ("", *parent.extras):
            if (key := (canonicalize_name(parent.name), extra)) not in seen:
                seen.add(key)
                needs = map(Requirement, requires(parent.name) or ())
                waiting += [x for x in needs if not x.marker or x.marker.evaluate({"extra": extra})]
    return {name for name, _ in seen}


def imported_packages():
    for file in (ROOT / "cgsweep").rglob("*.py"):
        for node in ast.walk(ast.parse(file.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (each.name.partition(".")[0] for each in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield node.module.partition(".")[0]


@pytest.mark.slow
def test_a_plain_install_has_every_package_that_is_imported():
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    present, providers = installed_by(project["dependencies"]), packages_distributions()
    outside = set(imported_packages()) - sys.stdlib_module_names - {"cgsweep"}
    missing = {x for x in outside if not present & {*map(canonicalize_name, providers.get(x, ()))}}
    assert "torch" in outside and "pytest" not in present and not missing
