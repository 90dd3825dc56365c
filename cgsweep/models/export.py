"""Writing a model's folder: safetensors, JSON and a card. It appears whole or not at all."""

import shutil
from pathlib import Path

from cgsweep.core.durable import replacing
from cgsweep.core.errors import InputError
from cgsweep.core.records import Metrics
from cgsweep.models.card import model_card
from cgsweep.models.description import DESCRIPTION, Description


def write_model(
    folder: Path, description: Description, test: Metrics, encoder: Path, head: Path
) -> None:
    """`encoder` and `head` are cache entries."""
    with replacing(folder) as draft:
        draft.mkdir()
        for path in (*encoder.glob("encoder.*"), *head.glob("head.*")):
            shutil.copyfile(path, draft / path.name)
        if (encoder / "tokenizer").is_dir():
            shutil.copytree(encoder / "tokenizer", draft / "tokenizer")
        (draft / DESCRIPTION).write_text(description.model_dump_json(indent=2), encoding="utf-8")
        (draft / "README.md").write_text(model_card(description, test), encoding="utf-8")
        shutil.rmtree(folder, ignore_errors=True)


def check_destination(folder: Path) -> None:
    try:
        taken = folder.exists() and (not folder.is_dir() or any(folder.iterdir()))
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}.") from None
    if taken:
        raise InputError(f"{folder} exists and is not an empty folder. Name a new one.")


def copy_model(source: Path, folder: Path) -> None:
    Description.read(source)
    check_destination(folder)
    try:
        # The description comes last, so that a copy which stops half-way is not taken for a model.
        shutil.copytree(
            source, folder, dirs_exist_ok=True, ignore=shutil.ignore_patterns(DESCRIPTION)
        )
        shutil.copyfile(source / DESCRIPTION, folder / DESCRIPTION)
    except OSError as error:
        raise InputError(
            f"Cannot write the model to {folder}: {error.strerror or error}. Choose another folder."
        ) from None
