"""Office-Home (Venkateswara et al., 2017), as part of CG-Bench."""

from dataclasses import replace

from cgsweep.data import Attribute, Defaults, Request, Rows
from cgsweep.data.readers.folder import list_tree
from cgsweep.data.release import Release, RemoteFile
from cgsweep.data.sets._cg_bench import MASKS_URL, CGBenchSource

IMAGES = 15_588
REAL_WORLD = ("Real World", "Real_World", "RealWorld")
PROMPT_NAMES = {
    "Drill": "power drill",
    "Marker": "marker pen",
    "Mouse": "computer mouse",
    "Postit_Notes": "pad of sticky notes",
    "Art": "work of art",
    "Clipart": "clip art image",
    "Product": "product on a white background",
    "Real World": "real scene",
}


class OfficeHome(CGBenchSource):
    """65 everyday objects as art, clip art, product shots and photographs."""

    release = Release(
        name="officehome",
        folders=("OfficeHomeDataset_10072016", "office_home", "OfficeHome", "officehome"),
        required=("Art", "Clipart", "Product", "|".join(REAL_WORLD)),
        layout=("Art/Alarm_Clock/*.jpg ...", "Clipart/...", "Product/...", "Real World/..."),
        by_hand="Get the zip file from https://hemanthdv.org/OfficeHome-Dataset/ and unpack it.",
    )
    published_mask = RemoteFile(
        f"{MASKS_URL}/OfficeHome-custom-1.pkl",
        "sha256:f65c81eb55e1d232f4f4026f8886ed86d9c5ab5f9447caeb2e9fd81ad89a7074",
    )
    class_positions = {"Alarm_Clock": 0, "TV": 58, "Table": 59, "Webcam": 64}  # noqa: RUF012

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        # Some copies link one spelling to another, which must not count twice.
        real_world = next(name for name in REAL_WORLD if (folder / name).exists())
        rows = list_tree(folder, request, ("Art", "Clipart", "Product", real_world))
        names = ("Real World" if name == real_world else name for name in rows.attributes[0].values)
        rows = replace(rows, attributes=(Attribute("domain", tuple(names)),))
        if len(rows.labels) != IMAGES:
            note = f"This copy has {len(rows.labels):,} images; the published one has {IMAGES:,}."
            rows = replace(rows, notes=(note,))
        return self.hold_out(rows, folder, request, Defaults(prompt_names=PROMPT_NAMES))
