"""MetaShift's cats and dogs (Liang and Zou, 2022), split as in SubpopBench."""

import numpy as np

from cgsweep.core.errors import InputError
from cgsweep.data import Attribute, ImageFiles, Request, Rows, Split
from cgsweep.data.readers.folder import list_tree
from cgsweep.data.release import PublishedSource, Release, RemoteFile
from cgsweep.data.sets._groups import RESNET, group_rows

FOLDER = "MetaShift-Cat-Dog-indoor-outdoor"
URL = "https://www.dropbox.com/s/a7k65rlj4ownyr2/metashift.tar.gz?dl=1"
GROUPS = (
    # In the order of 2 · class + scene. They are pooled: train/ and test/ are not the splits.
    "train/dog/dog(outdoor)",
    "test/dog/dog(indoor)",
    "test/cat/cat(outdoor)",
    "train/cat/cat(indoor)",
)
TEST_SHARE = 0.25
VAL_SHARE = 0.1


class MetaShift(PublishedSource):
    """Dogs and cats, outdoors and indoors."""

    follows_paper = True
    release = Release(
        name="metashift",
        folders=(FOLDER, f"metashift/{FOLDER}"),
        required=GROUPS,
        layout=tuple(f"{group}/*.jpg" for group in GROUPS),
        remotes=(RemoteFile(URL),),
    )

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        tree = list_tree(folder, request, ("train", "test"))
        assert isinstance(tree.inputs, ImageFiles)
        members = [
            [path for path in tree.inputs.paths if path.startswith(f"{group}/")] for group in GROUPS
        ]
        if [] in members:
            empty = folder / GROUPS[members.index([])]
            raise InputError(f"{empty} has no images. Unpack {URL} again.")
        groups = np.repeat(np.arange(len(GROUPS)), [len(paths) for paths in members])

        splits = np.full(len(groups), Split.TRAIN)
        test, val = int(TEST_SHARE * len(groups)), int(VAL_SHARE * len(groups))
        splits[:test], splits[test : test + val] = Split.ID_TEST, Split.ID_VAL
        return group_rows(
            request,
            ImageFiles(folder, [path for paths in members for path in paths]),
            classes=("dog", "cat"),
            labels=groups // 2,
            attributes={Attribute("scene", ("outdoor", "indoor")): groups % 2},
            splits=np.random.default_rng(42).permutation(splits),
            defaults=RESNET,
            ignored=tree.ignored,
        )
