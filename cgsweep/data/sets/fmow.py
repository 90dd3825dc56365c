"""Functional Map of the World (Christie et al., 2018), as WILDS ships and splits it."""

import numpy as np
import pandas as pd

from cgsweep.core.errors import InputError
from cgsweep.data import Attribute, Defaults, ImageFiles, Request, Rows, Split
from cgsweep.data.names import encode
from cgsweep.data.release import PublishedSource, Release, wilds_bundle
from cgsweep.data.sets._files import RESTORE, MetadataTable

OTHER = "Other"
PARTS = {"train": 0, "val": 1, "test": 2, "seq": 3}
PERIOD_STARTS = (2013, 2016)
SPLITS = np.array(
    [
        # Before 2013, from 2013 to 2015, from 2016; a row for each of PARTS.
        [Split.TRAIN, Split.UNUSED, Split.UNUSED],
        [Split.ID_VAL, Split.OOD_VAL, Split.UNUSED],
        [Split.ID_TEST, Split.UNUSED, Split.OOD_TEST],
        [Split.UNUSED, Split.UNUSED, Split.UNUSED],
    ],
    dtype=np.int8,
)
PROMPTS = (
    "a satellite view of a {}.",
    "a {}, seen from orbit.",
    "an overhead picture with a {} at its centre.",
    "the ground around a {}, photographed from far above.",
)


class FMoW(PublishedSource):
    """Satellite images of 62 kinds of land use in five regions; later years are OOD."""

    follows_paper = True
    release = Release(
        name="fmow",
        folders=("fmow_v1.1",),
        required=("rgb_metadata.csv", "country_code_mapping.csv", "images"),
        layout=("rgb_metadata.csv", "country_code_mapping.csv", "images/rgb_img_0.png ..."),
        by_hand="Get FMoW v1.1 (54 GB) from https://wilds.stanford.edu/downloads and unpack it.",
        remotes=(wilds_bundle("0xaec91eb7c9d548ebb15e1b5e60f966ab", room=108e9),),
    )

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        columns = ["split", "category", "country_code", "timestamp"]
        table = MetadataTable(folder / "rgb_metadata.csv", columns)
        # Without the format, pandas takes the first row's, and only some rows have milliseconds.
        times = pd.to_datetime(table.frame.timestamp, format="ISO8601", utc=True, errors="coerce")
        table.require("timestamp", times.notna(), "a time such as 2013-10-05T02:27:17Z")
        periods = np.digitize(times.dt.year, PERIOD_STARTS)
        splits = SPLITS[table.codes("split", PARTS), periods]
        if Split.TRAIN not in splits:
            raise InputError(f"{table.path} has no training rows from before 2013. {RESTORE}")
        # Most rows belong to no split, and their images need not be read or even be there.
        used = splits != Split.UNUSED
        table.frame = table.frame[used]

        countries = MetadataTable(folder / "country_code_mapping.csv", ["alpha-3", "region"])
        region_of = dict(zip(countries.frame["alpha-3"], countries.frame.region, strict=True))
        regions, codes = encode([region_of.get(code) or OTHER for code in table.frame.country_code])
        classes, labels = encode(table.names("category"))
        return Rows(
            inputs=ImageFiles(folder, [f"images/rgb_img_{row}.png" for row in table.frame.index]),
            classes=classes,
            attributes=(Attribute("region", regions),),
            labels=labels,
            attribute_codes=codes[:, None],
            splits=splits[used],
            ood_by_cell=False,
            defaults=Defaults(objective="ood_val/worst_domain_accuracy", prompts=PROMPTS),
            unscored_domains=(OTHER,) if OTHER in regions else (),
        )
