"""Images that are decoded and cropped once, since a core decodes far fewer than a GPU trains on.

Many images are stored in parts. Several workers decode those at once, and nothing joins them: each
node copies them from the shared storage. Images that have no room are read from their files.
"""

from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from cgsweep.backbones.architecture import Crop
from cgsweep.cache.arrays import StoredArray
from cgsweep.cache.cache import Cache, CacheEntry
from cgsweep.cache.room import open_array_file, room_for_array
from cgsweep.core.errors import CgsweepError, UnavailableError, is_disk_full
from cgsweep.data.inputs import Inputs
from cgsweep.stages.row_cache import RowCache
from cgsweep.stages.stage import BuildContext, Stage
from cgsweep.training.reading import Pixels, decode

PART_ROWS = 8192
_BLOCK_ROWS = 256
_PIXELS = "pixels.npy"


class _NoRoomError(CgsweepError):
    """The images would take more than their share of the disk."""


class Decoded(Stage):
    """All images as uint8. The entry holds them if it says `stored`, and otherwise its parts do."""

    shared = True
    keeps_parts = True
    inputs: Inputs
    crop: Crop

    def parts(self) -> list[Stage]:
        return list(self._parts())

    def parts_to_build(self, cache: Cache) -> list[Stage]:
        return [] if cache.find(self.key) else [x for x in self._parts() if not cache.find(x.key)]

    def shortfall(self, cache: Cache) -> str | None:
        if (entry := cache.find(self.key)) is None or entry.result["stored"]:
            return None
        count = len(self.inputs)
        lacking = count - sum(x.count for x in self._parts() if cache.find(x.key))
        if not lacking:
            return None
        return (
            f"{lacking:,} of the {count:,} images are decoded again in every epoch, which can "
            f"starve a GPU. Storing them all takes {count * _image_bytes(self.crop) / 1e9:.3g} GB. "
            "Give the cache twice that much room; see also CGSWEEP_NODE_CACHE_GB."
        )

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        if parts := self._parts():
            entries = _store_what_fits(context, parts)
            return {"stored": False, "seconds": sum(entry.seconds for entry in entries)}
        try:
            self._part(0, len(self.inputs)).write(context, folder, self.key)
        except (_NoRoomError, OSError) as error:
            if isinstance(error, OSError) and not is_disk_full(error):
                raise
            for file in folder.iterdir():
                file.unlink()
            return {"stored": False}
        return {"stored": True}

    def bring(self, context: BuildContext) -> None:
        """Build the entry if need be, and copy to this node as many of its parts as fit."""
        if context.get(self).result["stored"]:
            return
        for part in self._parts():
            context.progress("Fetching decoded images", 0, 0)  # A total would count as training.
            if not context.cache.find(part.key) and part.key in context.cache.damaged:
                _store_what_fits(context, [part])
            if (entry := context.cache.find(part.key)) and part.is_within_reach(context.cache):
                entry.fetch()

    def load(self, context: BuildContext) -> Pixels | None:
        """Return the pixels if any are stored. A sweep that reads each image once stores none."""
        entry = context.cache.find(self.key)
        if entry and entry.result["stored"]:
            return entry.array(_PIXELS)
        found = ((part, context.cache.find(part.key)) for part in self._parts())
        stored = [(part, entry) for part, entry in found if entry]
        return _PixelsInParts(self, context, stored) if stored else None

    def _parts(self) -> list["DecodedPart"]:
        count = len(self.inputs)
        starts = range(0, count, PART_ROWS) if count > PART_ROWS else ()
        return [self._part(start, min(start + PART_ROWS, count)) for start in starts]

    def _part(self, start: int, stop: int) -> "DecodedPart":
        return DecodedPart(inputs=self.inputs, crop=self.crop, rows=(start, stop))


class DecodedPart(Stage):
    """A range of the rows of `Decoded`, which one worker decodes."""

    inputs: Inputs
    crop: Crop
    rows: tuple[int, int]

    @property
    def count(self) -> int:
        return self.rows[1] - self.rows[0]

    def fits(self, cache: Cache) -> bool:
        """Return whether this node has room for the part, if it holds all parts before it."""
        held, needed = (rows * _image_bytes(self.crop) for rows in self.rows)
        return needed <= room_for_array(cache, held)

    def is_within_reach(self, cache: Cache) -> bool:
        """Return whether this node has the part, or room to copy it from the shared storage."""
        return bool(Cache(cache.root).find(self.key)) or self.fits(cache)

    def build(self, context: BuildContext, folder: Path) -> dict[str, Any]:
        self.write(context, folder, self.key)
        return {}

    def write(self, context: BuildContext, folder: Path, key: str) -> None:
        """Write the pixels into the folder of the entry `key`."""
        if not self.fits(context.cache):
            raise _NoRoomError("The decoded images have no room.")
        first, shape = self.rows[0], (3, self.crop.size, self.crop.size)
        own = self.inputs.take(np.arange(*self.rows))
        earlier = RowCache(context.cache, own, _PIXELS, [Decoded.version, self.crop])
        with open_array_file(folder / _PIXELS, "|u1", (self.count, *shape)) as file:
            for start in range(0, self.count, _BLOCK_ROWS):
                block = np.empty((min(_BLOCK_ROWS, self.count - start), *shape), np.uint8)
                if len(new := earlier.copy_into(block, start)):
                    rows = first + start + new
                    block[new] = decode(self.inputs, rows, self.crop, context.threads)
                file.write(block.data)
                context.progress("Decoding images", first + start + len(block), len(self.inputs))
        earlier.offer(key, folder)


def _store_what_fits(context: BuildContext, parts: list[DecodedPart]) -> list[CacheEntry]:
    """Build the parts that have room, and return the entries of all that are stored."""
    try:
        for part in parts:
            with suppress(_NoRoomError):
                context.get(part)
    except (OSError, UnavailableError) as error:
        if not is_disk_full(error):
            raise
        # A quota shows only when it is reached. Give half of it back, for the checkpoints.
        stored = [part.key for part in parts if context.cache.find(part.key)]
        for key in {part.key for part in parts} - set(stored[: len(stored) // 2]):
            context.cache.remove(key)
    return [entry for part in parts if (entry := context.cache.find(part.key))]


@dataclass
class _PixelsInParts:
    """Reads rows from the stored parts, which it opens on first use, and decodes the others."""

    whole: Decoded
    context: BuildContext
    stored: list[tuple[DecodedPart, CacheEntry]]
    _opened: dict[str, StoredArray | None] = field(default_factory=dict)

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        inputs, crop = self.whole.inputs, self.whole.crop
        found = np.empty((len(rows), 3, crop.size, crop.size), np.uint8)
        lacking = np.ones(len(rows), bool)
        for part, entry in self.stored:
            start, stop = part.rows
            own = (start <= rows) & (rows < stop)
            if own.any() and (array := self._open(part, entry)):
                found[own] = array[rows[own] - start]
                lacking &= ~own
        if lacking.any():
            found[lacking] = decode(inputs, rows[lacking], crop, self.context.threads)
        return found

    def _open(self, part: DecodedPart, entry: CacheEntry) -> StoredArray | None:
        if entry.key not in self._opened:
            reachable = part.is_within_reach(self.context.cache)
            self._opened[entry.key] = entry.array(_PIXELS) if reachable else None
        return self._opened[entry.key]


def _image_bytes(crop: Crop) -> int:
    return 3 * crop.size**2
