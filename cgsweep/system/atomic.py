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
        if draft.is_dir():
            flush_folder(draft)
        else:
            _flush(draft)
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


def flush_folder(folder: Path) -> None:
    """Force every file under a folder to the disk."""
    for path in folder.rglob("*"):
        if path.is_file():
            _flush(path)


def _flush(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
