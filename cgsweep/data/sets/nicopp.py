"""NICO++ (Zhang et al., 2023), split as in SubpopBench."""

import numpy as np
from pydantic import Field

from cgsweep.core.errors import InputError
from cgsweep.data import Attribute, Request, Rows, Split
from cgsweep.data.readers.folder import list_tree
from cgsweep.data.release import PublishedSource, Release, RemoteFile
from cgsweep.data.sets._groups import RESNET, group_rows

CONTEXTS = ("autumn", "dim", "grass", "outdoor", "rock", "water")
URL = (
    "https://www.dropbox.com/sh/u2bq2xo8sbax4pr/AACvgYpfQHfS7u_M3yJwkK-ra/track_1/track_1.zip?dl=1"
)


class NicoPlusPlus(PublishedSource):
    """60 kinds of object in six contexts; the smallest groups have no training rows."""

    follows_paper = True
    release = Release(
        name="nicopp",
        folders=("public_dg_0416", "nicopp/public_dg_0416"),
        required=tuple(f"train/{context}" for context in CONTEXTS),
        layout=tuple(f"train/{context}/CLASS/*.jpg" for context in CONTEXTS),
        remotes=(RemoteFile(URL),),
    )

    scored_per_group: int = Field(75, ge=3)
    """Images kept from training in each group: a third for validation, the rest for test."""

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root) / "train"
        tree = list_tree(folder, request, CONTEXTS)
        if empty := set(CONTEXTS) - set(tree.attributes[0].values):
            raise InputError(f"{folder / min(empty)} has no images. Unpack {URL} again.")
        contexts = tree.attribute_codes[:, 0]
        groups = tree.labels * len(CONTEXTS) + contexts

        splits = np.full(len(groups), Split.TRAIN)
        random = np.random.default_rng(666)
        for group in np.unique(groups):
            scored = random.permutation(np.flatnonzero(groups == group))[: self.scored_per_group]
            splits[scored] = Split.ID_TEST
            splits[scored[: len(scored) // 3]] = Split.ID_VAL
        return group_rows(
            request,
            tree.inputs,
            classes=tree.classes,
            labels=tree.labels,
            attributes={Attribute("context", CONTEXTS): contexts},
            splits=splits,
            defaults=RESNET,
            ignored=tree.ignored,
        )
