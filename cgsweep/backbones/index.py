"""Remembers backbones' descriptions, since importing, loading and hashing one takes seconds."""

from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from huggingface_hub import constants as hub
from pydantic import ValidationError

from cgsweep.backbones.architecture import Backbone
from cgsweep.system.atomic import write_atomically
from cgsweep.system.digests import digest_json

_LIBRARIES = ("torch", "timm", "open_clip_torch", "transformers", "tokenizers")


class IndexEntry:
    """The place of one description. It moves when a file or a library behind it changes.

    Make it before loading the backbone, so that a change during the load is seen next time.

    Args:
        folder: The folder that holds the descriptions.
        request: A digest of all arguments with which the backbone is loaded.
        name: The backbone's full name, FAMILY:NAME.
        weights_file: The user's file that replaces the pretrained weights.
    """

    def __init__(self, folder: Path, request: str, name: str, weights_file: Path | None):
        state = [list(_versions()), [_stamp(file) for file in _files(name, weights_file)]]
        self._path = folder / f"backbone-{digest_json([request, state])[:32]}.json"

    def read(self) -> Backbone | None:
        with suppress(OSError, ValidationError):
            return Backbone.model_validate_json(self._path.read_bytes())
        return None

    def write(self, backbone: Backbone) -> None:
        with suppress(OSError):
            write_atomically(self._path, backbone.model_dump_json())


def _files(name: str, weights_file: Path | None) -> list[Path]:
    """Return the files that may decide a description. Too many only cost a new load."""
    source = Path(name.partition(":")[2])
    files = [*Path(__file__).parent.glob("*.py"), *filter(None, [weights_file])]
    if source.is_absolute():
        folder = source.parent / (source.name.partition("@")[0] or source.name)
        files += [*folder.glob("*"), *folder.glob("tokenizer/*")]
    # Only a model's library knows its repository, and a folder may name one for its tokenizer.
    for pattern in ("models--*/refs/*", "models--*/snapshots/*/*"):
        files += Path(hub.HF_HUB_CACHE).glob(pattern)
    return sorted(files)


def _stamp(file: Path) -> list[str | int]:
    try:
        found = file.stat()
    except OSError:
        return [str(file)]
    return [str(file), found.st_size, found.st_mtime_ns, found.st_ctime_ns, found.st_ino]


def _versions() -> Iterator[str]:
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            yield f"{name} {version(name)}"
