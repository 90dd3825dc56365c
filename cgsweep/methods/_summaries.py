"""The methods' one-line summaries, read from their source because importing them loads torch."""

import ast
from importlib.metadata import entry_points
from pathlib import Path


def built_in_summaries() -> dict[str, str] | None:
    """Return each method's summary by name, or None if another package adds methods."""
    if entry_points(group="cgsweep.methods"):
        return None
    found = {}
    for file in Path(__file__).parent.glob("[!_]*.py"):
        # By convention, the method is the last class of its file.
        *_, method = (x for x in ast.parse(file.read_bytes()).body if isinstance(x, ast.ClassDef))
        found[file.stem.replace("_", "-")] = (ast.get_docstring(method) or "").partition("\n")[0]
    return dict(sorted(found.items()))
