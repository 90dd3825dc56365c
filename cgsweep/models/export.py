"""Writes and copies a model's folder, which holds safetensors, JSON and a model card."""

import shutil
from contextlib import suppress
from pathlib import Path

from cgsweep.cache.cache import CacheEntry
from cgsweep.core.errors import InputError
from cgsweep.core.records import Metrics
from cgsweep.models.card import model_card
from cgsweep.models.description import DESCRIPTION, Description
from cgsweep.system.atomic import replacing
from cgsweep.system.folder_sums import write_sums


def write_model(
    folder: Path, description: Description, test: Metrics, encoder: CacheEntry, head: CacheEntry
) -> None:
    """Write a model's folder atomically. The card comes after the checksums: users may edit it."""
    with replacing(folder) as draft:
        assemble_model(draft, description, encoder, head)
        write_sums(draft)
        (draft / "README.md").write_text(model_card(description, test), encoding="utf-8")
        shutil.rmtree(folder, ignore_errors=True)


def assemble_model(
    folder: Path, description: Description, encoder: CacheEntry, head: CacheEntry
) -> None:
    """Put all that a `Classifier` reads into a new folder."""
    encoder.copy_files(folder, "encoder.*", "tokenizer/*")
    head.copy_files(folder, "head.*")
    (folder / DESCRIPTION).write_text(description.model_dump_json(indent=2), encoding="utf-8")


def check_destination(folder: Path) -> None:
    """Raise InputError unless the folder is new or empty."""
    try:
        taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    if taken:
        raise InputError(f"{folder} exists and is not an empty folder. Name a new one.")


def copy_model(source: Path, folder: Path) -> None:
    """Copy a model into a new or empty folder."""
    if not source.exists():
        raise InputError(
            f"The model's folder {source} is gone. `cgsweep resume ID` builds it again."
        )
    Description.read_verified(source)
    check_destination(folder)
    # The description comes last, so that an interrupted copy cannot be loaded as a model.
    files = sorted(filter(Path.is_file, source.rglob("*")), key=lambda x: x.name == DESCRIPTION)
    copies = [folder / file.relative_to(source) for file in files]
    try:
        for file, copy in zip(files, copies, strict=True):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
    except OSError as error:
        # The folder is left empty, so that the same command can be run again.
        for copy in copies:
            with suppress(OSError):
                copy.unlink(missing_ok=True)
                if copy.parent != folder:
                    copy.parent.rmdir()
        raise InputError(
            f"Cannot write the model to {folder}: {error.strerror or error}. Choose another folder."
        ) from None
