"""Waterbirds (Sagawa et al., 2020)."""

from cgsweep.data import Attribute, ImageFiles, Request, Rows
from cgsweep.data.release import PublishedSource, Release, RemoteFile
from cgsweep.data.sets._files import MetadataTable
from cgsweep.data.sets._groups import BINARY, NUMBERED_SPLITS, RESNET, group_rows

FOLDER = "waterbird_complete95_forest2water2"
URL = f"https://nlp.stanford.edu/data/dro/{FOLDER}.tar.gz"


class Waterbirds(PublishedSource):
    """Landbirds and waterbirds, pasted on land and on water."""

    follows_paper = True
    release = Release(
        name="waterbirds",
        folders=(FOLDER, "waterbirds_v1.0", f"waterbirds/{FOLDER}"),
        required=("metadata.csv", "001.Black_footed_Albatross"),
        layout=("metadata.csv", "001.Black_footed_Albatross/*.jpg ..."),
        remotes=(RemoteFile(URL),),
    )

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        table = MetadataTable(folder / "metadata.csv", ["img_filename", "y", "split", "place"])
        return group_rows(
            request,
            ImageFiles(folder, table.names("img_filename")),
            classes=("landbird", "waterbird"),
            labels=table.codes("y", BINARY),
            attributes={Attribute("background", ("land", "water")): table.codes("place", BINARY)},
            splits=table.codes("split", NUMBERED_SPLITS),
            defaults=RESNET,
        )
