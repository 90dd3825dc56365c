"""Miniatures of the data sets that are folders of images."""

import pickle
from collections.abc import Sequence
from itertools import product
from pathlib import Path

import numpy as np

from tests.miniatures.files import write_image

MASK = "own-mask.pkl"
"""In the data set's folder. It holds out the first two classes of the first two domains for
validation, one each, and the next two classes of the next two domains for test."""


def officehome(data_root: Path) -> None:
    """A mirror's spelling and list folder, loose files, and TV, which sorts before Table."""
    folder = data_root / "OfficeHomeDataset_10072016"
    domains = ["Art", "Clipart", "Product", "Real_World"]
    _write_tree(folder, domains, ["Alarm_Clock", "Drill", "TV", "Table"], 5)
    (folder / "ImageInfo.csv").write_text("name,source\n")
    write_image(folder / "image_list" / "preview" / "00001.jpg", 0, 0)
    _write_mask(folder, len(domains))


def domainnet(data_root: Path) -> None:
    """The official lists lie beside the domains, and number the classes in another order."""
    folder = data_root / "domainnet"
    domains = ["clipart", "infograph", "painting", "quickdraw", "real", "sketch"]
    _write_tree(folder, domains, ["The_Mona_Lisa", "aircraft_carrier", "mouse", "t-shirt"], 4)
    for path in (folder / "quickdraw").rglob("*.jpg"):
        write_image(path.with_suffix(".png"), ord(path.parent.name[0]), 3, "L")
        path.unlink()
    (folder / "clipart_train.txt").write_text("clipart/aircraft_carrier/00001.jpg 0\n")
    _write_mask(folder, len(domains))


def pacs(data_root: Path) -> None:
    """Dassl's layout: lists beside the images, sketches as PNG, and one damaged file."""
    folder = data_root / "pacs" / "images"
    _write_tree(folder, ["art_painting", "cartoon", "photo"], ["dog", "guitar", "house"], 5)
    for (label, name), number in product(enumerate(["dog", "guitar", "house"]), range(5)):
        write_image(folder / "sketch" / name / f"{number}.png", label, 3)
    (folder / "sketch/dog/n02103406_4068-1.png").write_bytes(b"\x89PNG")
    (folder.parent / "splits").mkdir()
    (folder.parent / "splits/photo_train_kfold.txt").write_text("photo/dog/00001.jpg 1\n")


def metashift(data_root: Path) -> None:
    """train/ and test/ are not the splits, and train/ has a folder that is not in the benchmark."""
    folder = data_root / "MetaShift-Cat-Dog-indoor-outdoor"
    groups = {
        "train/cat/cat(indoor)": (1, 1),
        "train/dog/dog(outdoor)": (0, 0),
        "test/cat/cat(outdoor)": (1, 0),
        "test/dog/dog(indoor)": (0, 1),
    }
    for (group, (label, scene)), number in product(groups.items(), range(20)):
        write_image(folder / group / f"{number}.jpg", label, scene)
    write_image(folder / "train/cat/cat(sofa)/1.jpg", 1, 1)


def nicopp(data_root: Path) -> None:
    """The owls on water are too few to train on."""
    folder = data_root / "public_dg_0416" / "train"
    contexts = ["autumn", "dim", "grass", "outdoor", "rock", "water"]
    _write_tree(folder, contexts, ["hot air balloon", "owl"], 6)
    for path in sorted((folder / "water" / "owl").iterdir())[3:]:
        path.unlink()


def _write_tree(folder: Path, domains: Sequence[str], classes: Sequence[str], each: int) -> None:
    for (code, domain), (label, name) in product(enumerate(domains), enumerate(classes)):
        for number in range(1, each + 1):
            write_image(folder / domain / name / f"{number:05}.jpg", label, code)


def _write_mask(folder: Path, domains: int) -> None:
    val, test = np.zeros((2, domains, 4), dtype=bool)
    val[[0, 1], [0, 1]] = test[[2, 3], [2, 3]] = True
    mask = {"train": ~(val | test), "val": val, "test": test}
    (folder / MASK).write_bytes(pickle.dumps(mask, protocol=4))
