"""CivilComments (Borkan et al., 2019), as WILDS ships it and the CRM paper groups it."""

import numpy as np

from cgsweep.data import Attribute, Defaults, Request, Rows, Split, Texts
from cgsweep.data.release import PublishedSource, Release, wilds_bundle
from cgsweep.data.sets._files import MetadataTable
from cgsweep.data.sets._groups import group_rows

TABLE = "all_data_with_identities.csv"
IDENTITIES = ("male", "female", "LGBTQ", "christian", "muslim", "other_religions", "black", "white")
SPLITS = {"train": Split.TRAIN, "val": Split.ID_VAL, "test": Split.ID_TEST}
THRESHOLD = 0.5
"""Each score is the share of raters who agreed."""


class CivilComments(PublishedSource):
    """Toxic and other comments, with a row for each of eight identities that one mentions."""

    follows_paper = True
    release = Release(
        name="civilcomments",
        folders=("civilcomments_v1.0", "civilcomments"),
        required=(TABLE,),
        by_hand="Get its archive (91 MB) from https://wilds.stanford.edu/downloads and unpack it.",
        remotes=(wilds_bundle("0x8cd3de0634154aeaad2ee6eb96723c6e"),),
    )

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        table = MetadataTable(folder / TABLE, ["comment_text", "split", "toxicity", *IDENTITIES])
        scores = np.column_stack([table.numbers(name, blank="0") for name in IDENTITIES])
        comments, identities = np.nonzero(scores >= THRESHOLD)
        texts = table.frame["comment_text"].tolist()
        return group_rows(
            request,
            Texts([texts[comment] for comment in comments]),
            classes=("not_toxic", "toxic"),
            labels=(table.numbers("toxicity") >= THRESHOLD)[comments],
            attributes={Attribute("identity", IDENTITIES): identities},
            splits=table.codes("split", SPLITS)[comments],
            defaults=Defaults(backbone="bert", max_tokens=220),
        )
