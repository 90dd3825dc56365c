"""The file SHA256SUMS in a model's folder, in the form that `sha256sum --check` reads."""

import hashlib
from pathlib import Path

SUMS = "SHA256SUMS"


def write_sums(folder: Path) -> None:
    """List every file that the folder holds now."""
    lines = (_line(folder, path) for path in sorted(folder.rglob("*")) if path.is_file())
    (folder / SUMS).write_bytes(b"".join(lines))


def damaged_file(folder: Path) -> str | None:
    """Return the name of a file that is missing or differs from its sum, or None if none does.

    Files that are not listed may change, and a folder without sums passes.
    """
    if not (folder / SUMS).is_file():
        return None
    # Names come from the folder and not from the list, which could point anywhere.
    files = {_name(folder, path): path for path in folder.rglob("*") if path.is_file()}
    for line in (folder / SUMS).read_bytes().splitlines() or [b""]:
        name = line.partition(b"  ")[2]
        if name not in files:
            is_name = name.isascii() and name.decode().isprintable() and 0 < len(name) < 100
            return name.decode() if is_name else SUMS
        if _line(folder, files[name]) != line + b"\n":
            return name.decode(errors="replace")
    return None


def _line(folder: Path, path: Path) -> bytes:
    with path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    return b"%b  %b\n" % (digest.encode(), _name(folder, path))


def _name(folder: Path, path: Path) -> bytes:
    return bytes(path.relative_to(folder))
