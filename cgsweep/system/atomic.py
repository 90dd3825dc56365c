"""Atomic writes: a crash leaves either the old content or the new content."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or a folder, and rename it to `path` on success."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name[:100]}.{uuid.uuid4().hex[:8]}.draft")
    try:
        yield draft
        flush(draft)
        draft.replace(path)
    finally:
        if draft.is_dir():
            shutil.rmtree(draft, ignore_errors=True)
        else:
            draft.unlink(missing_ok=True)


def write_atomically(path: Path, text: str) -> None:
    """Replace a file with a UTF-8 text."""
    with replacing(path) as draft:
        draft.write_text(text, encoding="utf-8")


def flush(path: Path) -> None:
    """Force a file, or every file under a folder, to the disk."""
    for each in filter(Path.is_file, path.rglob("*")) if path.is_dir() else [path]:
        with each.open("rb") as file:
            os.fsync(file.fileno())
