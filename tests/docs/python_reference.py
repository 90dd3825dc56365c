"""Writes docs/python.md from the docstrings: `python -m tests.docs.python_reference`.

Signatures are read from the source, so the page does not depend on the libraries' versions.
"""

import ast
import inspect
import re
import textwrap
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import get_args

from pydantic import BaseModel

import cgsweep
import cgsweep.extend
from cgsweep.core.frozen import Frozen
from cgsweep.core.records import Best, Comparison, Prediction, Preview, Sweep, Trial
from cgsweep.experiments.reproduce import Outline
from cgsweep.models.classifier import Classifier
from cgsweep.report.errors.records import ErrorAnalysis

PATH = Path(__file__).parents[2] / "docs" / "python.md"
HEAD = """\
# Python reference

`python -m tests.docs.python_reference` writes this page from the docstrings. A class does not
repeat the members of a base class that is on this page."""
RETURNED = [
    Classifier,
    Sweep,
    Comparison,
    Trial,
    Best,
    Preview,
    Outline,
    Prediction,
    ErrorAnalysis,
    Frozen,
]
SECTION = re.compile(r"^(Args|Attributes|Returns|Yields|Raises):\n((?:    .*\n?)+)", re.MULTILINE)


@dataclass(frozen=True)
class Member:
    name: str
    node: ast.FunctionDef | ast.AnnAssign
    doc: str


def exported(module):
    """Return the classes and functions in a module's `__all__`. An alias is listed once."""
    objects = (getattr(module, name) for name in module.__all__)
    return list(dict.fromkeys(each for each in objects if callable(each)))


def records():
    """Return the classes that the API returns, and the records inside them."""
    found = list(RETURNED)
    for record in found:  # The list grows while it is read.
        pending = [field.annotation for field in getattr(record, "model_fields", {}).values()]
        while pending:
            kind = pending.pop(0)
            pending += get_args(kind)
            is_record = isinstance(kind, type) and issubclass(kind, BaseModel)
            if is_record and kind not in found and kind is not cgsweep.SweepSpec:
                found.append(kind)
    return found


CHAPTERS = {
    "`cgsweep`": sorted(exported(cgsweep), key=lambda x: x.__name__.endswith("Error")),
    "Returned objects": records(),
    "`cgsweep.extend`": exported(cgsweep.extend),
}
# A resolved space is returned as data. Its methods belong to the search.
INTERNAL = {
    f"{kind}.{name}"
    for kind in ("Space", "Fixed", "Choices", "Range")
    for name in ("active", "at", "draw", "grid", "ordered", "position", "searched")
}
DOCUMENTED = [each for objects in CHAPTERS.values() for each in objects]


def syntax_tree(definition):
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def declared_members(cls):
    """Yield the fields, methods and properties that a class's own body declares."""
    for node, following in pairwise([*syntax_tree(cls).body, None]):
        if isinstance(node, ast.FunctionDef):
            yield Member(node.name, node, ast.get_docstring(node) or "")
        elif isinstance(node, ast.AnnAssign):
            doc = following.value.value if isinstance(following, ast.Expr) else ""
            yield Member(node.target.id, node, inspect.cleandoc(doc))


def members(cls):
    """Return a class's public members, less those that a base on this page documents."""
    bases = [base for base in cls.__mro__ if base.__module__.startswith("cgsweep")]
    covered = {ancestor for base in bases[1:] if base in DOCUMENTED for ancestor in base.__mro__}
    elsewhere, found = set(), {}
    for base in reversed(bases):
        for member in declared_members(base):
            if base in covered:
                elsewhere.add(member.name)
            elif member.doc or not (member.name in elsewhere or member.name in found):
                found[member.name] = member
    return [
        member
        for name, member in found.items()
        if (not name.startswith("_") or (name == "__call__"))
        and f"{cls.__name__}.{name}" not in INTERNAL
    ]


def markdown(doc):
    """Convert the sections of a Google-style docstring to Markdown."""

    def section(match):
        title, body = match[1], textwrap.dedent(match[2])
        if title in ("Returns", "Yields"):
            return f"**{title}:** {body}"
        return f"**{title}:**\n\n" + re.sub(r"^([\w.*]+):", r"- `\1`:", body, flags=re.MULTILINE)

    return SECTION.sub(section, doc).strip()


def signature(name, node):
    """Return a function's signature as a code block, with `self` left out."""
    parameters = re.sub(r"^(self|cls)(, )?", "", ast.unparse(node.args)).replace("=", " = ")
    result = f" -> {ast.unparse(node.returns)}" if node.returns else ""
    return f"```python\n{name}({parameters}){result}\n```"


def attribute_row(member):
    node = member.node
    kind = ast.unparse(node.annotation if isinstance(node, ast.AnnAssign) else node.returns)
    default = node.value if isinstance(node, ast.AnnAssign) else None
    if isinstance(default, ast.Call):  # Field(DEFAULT, ...)
        default = next(iter(default.args), None)
    if default is not None:
        kind += f" = {ast.unparse(default)}"
    cells = [f"`{member.name}`", f"`{kind}`", " ".join(member.doc.split())]
    return "| " + " | ".join(cell.replace("|", "\\|") for cell in cells) + " |"


def is_attribute(member):
    if isinstance(member.node, ast.AnnAssign):
        return True
    return any(ast.unparse(each).endswith("property") for each in member.node.decorator_list)


def describe(definition):
    """Yield the paragraphs about one class or function."""
    name, tree = definition.__name__, syntax_tree(definition)
    yield f"### `{name}`"
    if inspect.isfunction(definition):
        yield signature(name, tree)
        yield markdown(ast.get_docstring(tree) or "")
        return
    for member in declared_members(definition):
        if member.name == "__init__":
            yield signature(name, member.node)
    if base := next((each for each in definition.__mro__[1:] if each in DOCUMENTED), None):
        yield f"Extends [`{base.__name__}`](#{base.__name__.lower()})."
    yield markdown(ast.get_docstring(tree) or "")
    if rows := [attribute_row(each) for each in members(definition) if is_attribute(each)]:
        yield "\n".join(["| Attribute | Type and default | Meaning |", "|---|---|---|", *rows])
    for member in members(definition):
        if not is_attribute(member):
            yield f"#### `{name}.{member.name}`"
            yield signature(member.name, member.node)
            yield markdown(member.doc)


def undocumented(definition):
    """Return the names in a class or function that lack a docstring."""
    name, doc = definition.__name__, ast.get_docstring(syntax_tree(definition))
    missing = [] if doc else [name]
    for member in members(definition) if inspect.isclass(definition) else ():
        in_class_docstring = re.search(rf"^    {member.name}:", doc or "", re.MULTILINE)
        if not (member.doc or in_class_docstring):
            missing.append(f"{name}.{member.name}")
    return missing


def render():
    paragraphs = [HEAD]
    for title, objects in CHAPTERS.items():
        links = [f"[`{each.__name__}`](#{each.__name__.lower()})" for each in objects]
        paragraphs += [f"## {title}", ", ".join(links)]
        for each in objects:
            paragraphs += describe(each)
    return "\n\n".join(filter(None, paragraphs)) + "\n"


if __name__ == "__main__":
    PATH.write_text(render(), encoding="utf-8")
