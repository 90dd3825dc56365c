"""iWildCam (Beery et al., 2020) as WILDS ships it, under the CFA paper's protocol or WILDS's."""

from collections import Counter
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Literal

import numpy as np
from pydantic import Field

from cgsweep.core.errors import InputError
from cgsweep.data import Attribute, Defaults, ImageFiles, Request, Rows, Split
from cgsweep.data.dataset import Caveat
from cgsweep.data.names import clean
from cgsweep.data.readers.scan import scan_files
from cgsweep.data.release import PublishedSource, Release, wilds_bundle
from cgsweep.data.sets._files import WILDS_SPLITS, MetadataTable
from cgsweep.data.splits.splitting import mark_ood

UNUSED_CATEGORY = "99999"
DEFAULTS = Defaults(
    objective="ood_val/macro_f1",
    prompts=("a {} passing a camera trap.", "a wildlife camera's picture of a {}."),
    prompt_names={"empty": "place with no animal"},
)

TONES = {"color": "colour", "gray": "black and white"}
PLACES = {"forest": "a dense forest", "trail": "a dirt trail", "savanna": "an open savanna"}
SCENE_TEMPLATES = (
    "a {} photo of {}.",
    "a {} picture taken by a camera trap in {}.",
    "a {} frame from a wildlife camera that watches {}.",
    "a {} view of {}, with an animal in it.",
    "a {} view of {}, with no animal in sight.",
    "a grainy {} image of {}.",
    "a {} snapshot of {}, from near the ground.",
    "a {} still that shows {}.",
    "a {} landscape of {}.",
    "a motion-triggered {} shot of {}.",
)
SCENES = {
    f"{tone}_{place}": [each.format(TONES[tone], PLACES[place]) for each in SCENE_TEMPLATES]
    for tone, place in product(TONES, PLACES)
}


class IWildCam(PublishedSource):
    """182 species in camera traps, by six model-labelled kinds of scene or by camera."""

    follows_paper = True
    release = Release(
        name="iwildcam",
        folders=("iwildcam_v2.0",),
        required=("metadata.csv", "categories.csv", "train"),
        layout=("metadata.csv", "categories.csv", "train/*.jpg (the images of every split)"),
        by_hand="Get version 2.0 (12 GB) from https://wilds.stanford.edu/downloads and unpack it.",
        remotes=(wilds_bundle("0x6313da2b204647e79a14b468131fcd64", room=37e9),),
    )

    protocol: Literal["paper", "wilds"] = "paper"
    """paper: CLIP labels each image's scene, and rare cells are OOD. wilds: the domain is the
    camera, and new cameras are OOD."""
    rare: int = Field(20, ge=0)
    """Under the paper's protocol, a cell with at most this many training images is OOD."""

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        columns = ["split", "location_remapped", "y", "filename"]
        table = MetadataTable(folder / "metadata.csv", columns)
        species = _read_species(folder / "categories.csv")
        cameras, codes = np.unique(table.whole_numbers("location_remapped"), return_inverse=True)
        files = ImageFiles(folder, [f"train/{name}" for name in table.names("filename")])
        rows = Rows(
            inputs=files,
            classes=tuple(species.values()),
            attributes=(Attribute("camera", tuple(f"camera_{camera}" for camera in cameras)),),
            labels=table.codes("y", {y: code for code, y in enumerate(species)}),
            attribute_codes=codes[:, None],
            splits=table.codes("split", WILDS_SPLITS),
            ood_by_cell=False,
            defaults=DEFAULTS,
        )
        return rows if self.protocol == "wilds" else self._by_scene(rows, files, request)

    def _by_scene(self, rows: Rows, files: ImageFiles, request: Request) -> Rows:
        if request.zero_shot is None:
            raise InputError(
                "The paper's protocol for iwildcam needs CLIP to label the scenes, and none was "
                "supplied. Use --data protocol=wilds."
            )
        digests, unreadable = scan_files(files, request)
        readable = np.setdiff1d(np.arange(len(files)), list(unreadable))
        if not len(readable) or (unreadable and not request.skip_unreadable):
            return rows  # Loading will refuse the unreadable images, so CLIP need not run.
        scenes = np.zeros(len(files), dtype=np.int64)
        images = replace(files, file_digests=digests).take(readable)
        scenes[readable] = request.zero_shot(images, list(SCENES.values()))

        assert rows.splits is not None
        cells = scenes * len(rows.classes) + rows.labels
        trained = cells[readable[rows.splits[readable] == Split.TRAIN]]
        rare = np.bincount(trained, minlength=cells.max() + 1)[cells] <= self.rare
        splits = mark_ood(rows.splits, rare)
        return replace(
            rows,
            attributes=(Attribute("scene", tuple(SCENES)),),
            attribute_codes=scenes[:, None],
            splits=splits,
            notes=(
                Caveat(
                    "The domains are model-labelled, by CLIP with our own prompts. The paper's "
                    "labels are not published, so its ID and OOD rows differ from these."
                ),
            ),
        )


def _read_species(path: Path) -> dict[str, str]:
    """Return the name for each value of `y`, in the order of those values."""
    table = MetadataTable(path, ["y", "name"])
    table.frame = table.frame[table.frame.y != UNUSED_CATEGORY]
    names = dict(zip(table.whole_numbers("y"), map(clean, table.names("name")), strict=True))
    uses = Counter(names.values())
    # Labels go by name, so two classes cannot share one.
    return {str(y): name if uses[name] == 1 else f"{name} {y}" for y, name in sorted(names.items())}
