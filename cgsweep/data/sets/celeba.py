"""CelebA (Liu et al., 2015), from the original text files or from WILDS's CSV files."""

from pathlib import Path

from cgsweep.core.errors import InputError
from cgsweep.data import Attribute, Defaults, ImageFiles, Request, Rows
from cgsweep.data.release import PublishedSource, Release, wilds_bundle
from cgsweep.data.sets._files import MetadataTable
from cgsweep.data.sets._groups import NUMBERED_SPLITS, group_rows

IMAGES = "img_align_celeba"
SIGNS = {"-1": 0, "1": 1}
ATTRIBUTES = {
    # In this order, a domain's index is the CRM authors' attribute code.
    "Wearing_Earrings": Attribute("earrings", ("no_earrings", "earrings")),
    "Wearing_Hat": Attribute("hat", ("no_hat", "hat")),
    "Eyeglasses": Attribute("eyeglasses", ("no_eyeglasses", "eyeglasses")),
    "Male": Attribute("gender", ("female", "male")),
}
DEFAULTS = Defaults(
    backbone="resnet50",
    prompts=("a portrait of a person with {}.", "a close view of a face, with {}."),
    prompt_names={"blond": "blond hair", "not_blond": "dark hair"},
)


class CelebA(PublishedSource):
    """Faces with and without blond hair, by gender or by four attributes."""

    follows_paper = True
    release = Release(
        name="celeba",
        folders=("celeba", "celebA_v1.0", "CelebA"),
        required=(
            "list_attr_celeba.txt|list_attr_celeba.csv",
            "list_eval_partition.txt|list_eval_partition.csv",
            IMAGES,
        ),
        layout=(
            "list_attr_celeba.txt (or .csv)",
            "list_eval_partition.txt (or .csv)",
            f"{IMAGES}/000001.jpg ...",
        ),
        by_hand="Get the aligned images (1.3 GB, for non-commercial use), the attributes and the "
        "partition from https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html.",
        remotes=(wilds_bundle("0xfe55077f5cd541f985ebf9ec50473293"),),
    )

    multi_attribute: bool = False
    """Earrings, hat and eyeglasses beside gender, which makes 32 groups instead of 4."""

    def read(self, request: Request) -> Rows:
        folder = self.release.locate(request.data_root)
        columns = list(ATTRIBUTES) if self.multi_attribute else ["Male"]
        faces = _read_list(folder, "list_attr_celeba", ["image_id", "Blond_Hair", *columns])
        partition = _read_list(folder, "list_eval_partition", ["image_id", "partition"])
        names = faces.names("image_id")
        splits = partition.codes("partition", NUMBERED_SPLITS)
        split_of = dict(zip(partition.names("image_id"), splits, strict=True))
        if unmatched := split_of.keys() ^ set(names):
            files = f"{faces.path} and {partition.path.name}"
            raise InputError(f"Only one of {files} lists {min(unmatched)}. Restore both.")
        # Unzipping into a folder named after the archive nests the images one level deeper.
        images = f"{IMAGES}/{IMAGES}" if (folder / IMAGES / IMAGES).is_dir() else IMAGES
        return group_rows(
            request,
            ImageFiles(folder, [f"{images}/{name}" for name in names]),
            classes=("not_blond", "blond"),
            labels=faces.codes("Blond_Hair", SIGNS),
            attributes={ATTRIBUTES[column]: faces.codes(column, SIGNS) for column in columns},
            splits=faces.codes("image_id", split_of),
            defaults=DEFAULTS,
        )


def _read_list(folder: Path, stem: str, columns: list[str]) -> MetadataTable:
    path = folder / f"{stem}.txt"
    if not path.exists():
        return MetadataTable(path.with_suffix(".csv"), columns)
    if "partition" in columns:  # This file has no header.
        return MetadataTable(path, columns, sep=r"\s+", names=columns)
    return MetadataTable(path, columns, sep=r"\s+", skiprows=1)  # The first line is a count.
