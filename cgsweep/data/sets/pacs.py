"""PACS (Li, Yang, Song and Hospedales, 2017), a benchmark of domain generalization."""

from dataclasses import replace

import numpy as np

from cgsweep.data import ImageFiles, Request, Rows
from cgsweep.data.readers.folder import list_tree
from cgsweep.data.release import PublishedSource, Release
from cgsweep.data.source import select_rows

DOMAINS = ("art_painting", "cartoon", "photo", "sketch")
IMAGES = 9_991
DAMAGED = "sketch/dog/n02103406_4068-1.png"
"""Dassl's reader leaves this file out as damaged."""


class Pacs(PublishedSource):
    """Seven kinds of object as paintings, cartoons, photographs and sketches."""

    release = Release(
        name="pacs",
        # DomainBed's folder, the authors' and Dassl's.
        folders=(
            *("PACS", "pacs", "kfold", "PACS/kfold", "pacs/kfold"),
            *("pacs/images", "PACS/images", "Homework3-PACS/PACS"),
        ),
        required=DOMAINS,
        layout=tuple(f"{domain}/CLASS/*" for domain in DOMAINS),
        by_hand="Get it from https://domaingeneralization.github.io/#data, or clone "
        "https://github.com/MachineLearning2020/Homework3-PACS into the data root.",
    )

    def read(self, request: Request) -> Rows:
        rows = list_tree(self.release.locate(request.data_root), request, DOMAINS)
        if len(rows.labels) != IMAGES:
            note = f"This copy has {len(rows.labels):,} images; the published one has {IMAGES:,}."
            rows = replace(rows, notes=(*rows.notes, note))
        assert isinstance(rows.inputs, ImageFiles)
        if DAMAGED in rows.inputs.paths:
            kept = np.array([path != DAMAGED for path in rows.inputs.paths])
            rows = replace(select_rows(rows, kept), ignored=(*rows.ignored, DAMAGED))
        return rows
