"""DomainNet (Peng et al., 2019), as part of CG-Bench."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.core.files import read_text
from cgsweep.data import Defaults, ImageFiles, Request, Rows
from cgsweep.data.readers.folder import list_tree
from cgsweep.data.release import Release, RemoteFile
from cgsweep.data.sets._cg_bench import MASKS_URL, CGBenchSource
from cgsweep.data.source import select_rows

DOMAINS = ("clipart", "infograph", "painting", "quickdraw", "real", "sketch")
HOST = "http://csr.bu.edu/ftp/visda/2019/multi-source"
MAX_LIST_BYTES = 2**26
PROMPT_NAMES = {
    # Names that mean something else, or several things, on their own.
    "bat": "flying bat",
    "cooler": "cool box",
    "drill": "power drill",
    "fan": "electric fan",
    "keyboard": "computer keyboard",
    "line": "straight line",
    "marker": "marker pen",
    "mouse": "mouse, the rodent",
    "nail": "metal nail",
    "pool": "swimming pool",
    "saw": "hand saw",
    "square": "square shape",
    "clipart": "clip art image",
    "infograph": "infographic",
    "quickdraw": "hasty doodle",
    "real": "real scene",
}


def _remote(domain: str) -> RemoteFile:
    place = "groundtruth/" if domain in ("clipart", "painting") else ""
    return RemoteFile(f"{HOST}/{place}{domain}.zip", provides=(domain,))


class DomainNet(CGBenchSource):
    """345 kinds of object in six styles, from photographs to doodles."""

    release = Release(
        name="domainnet",
        folders=("domainnet", "domain_net", "DomainNet"),
        required=DOMAINS,
        layout=tuple(f"{domain}/CLASS/*" for domain in DOMAINS),
        by_hand="Get the six domains' cleaned zip files from https://ai.bu.edu/M3SDA/ and unpack "
        "them side by side.",
        remotes=tuple(map(_remote, DOMAINS)),
    )
    published_mask = RemoteFile(
        f"{MASKS_URL}/DomainNet-custom-1.pkl",
        "sha256:341856a3057c0ef868c4d26df3a7d287c14b344f73b5076ace1fe7e337fd57da",
    )
    class_positions = {"The_Eiffel_Tower": 0, "aircraft_carrier": 3, "zigzag": 344}  # noqa: RUF012

    exclude: str | None = None
    """A text file of images to leave out, one DOMAIN/CLASS/FILE per line, such as DomainBed's list
    of duplicates."""

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        rows = list_tree(folder, request, DOMAINS)
        if self.exclude:
            rows = _exclude(rows, request.path(self.exclude))
        return self.hold_out(rows, folder, request, Defaults(prompt_names=PROMPT_NAMES))


def _exclude(rows: Rows, listing: Path) -> Rows:
    assert isinstance(rows.inputs, ImageFiles)
    listed = {line.strip() for line in read_text(listing, MAX_LIST_BYTES).splitlines()} - {""}
    if invalid := [line for line in listed if line.partition("/")[0] not in DOMAINS]:
        raise InputError(f"{listing}: the line {min(invalid)[:200]!r} must be DOMAIN/CLASS/FILE.")
    kept = np.array([path not in listed for path in rows.inputs.paths])
    note = f"Images left out by {listing.name}: {(~kept).sum():,}."
    return replace(select_rows(rows, kept), notes=(note,))
