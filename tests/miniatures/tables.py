"""Miniatures of the image data sets that a table describes."""

from itertools import product
from pathlib import Path
from typing import Any

from tests.miniatures.files import wilds_folder, write_csv, write_image


def fmow(data_root: Path) -> None:
    """Sequestered rows shift the numbering, timestamps come in two forms and straddle the splits'
    borders, one country has no region, and `img_filename` names no file."""
    folder = wilds_folder(data_root, "fmow", "1.1")
    regions = {"USA": "Americas", "KEN": "Africa", "JPN": "Asia", "ATA": ""}
    write_csv(
        folder / "country_code_mapping.csv",
        [{"alpha-3": code, "region": region} for code, region in regions.items()],
    )
    sightings = [
        ("seq", "2011-06-01T10:00:00Z"),
        *[("train", "2010-03-04T05:06:07Z")] * 3,
        ("train", "2012-12-31T23:59:59.999Z"),
        ("train", "2013-01-01T00:00:00Z"),
        ("val", "2011-02-07T02:48:56.643Z"),
        ("val", "2013-01-01T00:00:00Z"),
        ("val", "2015-12-31T23:59:59Z"),
        ("val", "2016-01-01T00:00:00.250Z"),
        ("test", "2009-08-07T06:05:04Z"),
        ("test", "2015-12-31T23:59:59Z"),
        ("test", "2016-01-01T00:00:00.250Z"),
        ("test", "2017-05-05T05:05:05Z"),
    ]
    categories = ["zoo", "airport", "multi-unit_residential"]
    countries = ["USA", "KEN", "JPN", "KO-"]
    cells = product(enumerate(categories), enumerate(countries))
    rows = []
    for ((label, category), (domain, country)), (split, timestamp) in product(cells, sightings):
        write_image(folder / "images" / f"rgb_img_{len(rows)}.png", label, domain)
        rows.append(
            {
                "split": split,
                "img_filename": f"{category}_{len(rows)}_0_rgb.jpg",
                "category": category,
                "country_code": country,
                "timestamp": timestamp,
            }
        )
    write_csv(folder / "rgb_metadata.csv", rows)


def iwildcam(data_root: Path) -> None:
    """Every split's images are in train/, some are grey, and the categories are out of order and
    include unused ones."""
    folder = wilds_folder(data_root, "iwildcam", "2.0")
    species = {2: "panthera onca", 0: "empty", 99999: "canis lupus", 1: "tayassu pecari"}
    write_csv(
        folder / "categories.csv",
        [{"y": y, "category_id": 7 * y, "name": name} for y, name in species.items()],
    )
    known_camera = ["train"] * 4 + ["id_val", "id_test"]
    cameras = [known_camera, known_camera, ["val"] * 2, ["test"] * 3]
    rows = []
    for y, (camera, splits) in product(range(3), enumerate(cameras)):
        for split in splits:
            name = f"{len(rows):08x}-21bc-11ea.jpg"
            write_image(folder / "train" / name, y, camera, "L" if len(rows) % 2 else "RGB")
            rows.append(
                {
                    "": len(rows),
                    "split": split,
                    "location_remapped": camera,
                    "location": 500 - camera,
                    "sequence_remapped": len(rows),
                    "y": y,
                    "category_id": 7 * y,
                    "datetime": "2013-06-05 05:44:19.000",
                    "filename": name,
                }
            )
    write_csv(folder / "metadata.csv", rows)


NUMBERED_SPLITS = (0, 0, 0, 0, 1, 1, 2, 2, 2)


def waterbirds(data_root: Path) -> None:
    folder = wilds_folder(data_root, "waterbirds", "1.0")
    species = {1: "001.Black_footed_Albatross", 0: "009.Brewer_Blackbird"}
    rows = []
    for y, place, split in product(species, (0, 1), NUMBERED_SPLITS):
        name = f"{species[y]}/{species[y][4:]}_{len(rows):04}.jpg"
        write_image(folder / name, y, place)
        rows.append(
            {
                "img_id": len(rows) + 1,
                "img_filename": name,
                "y": y,
                "split": split,
                "place": place,
                "place_filename": "/o/ocean/00002178.jpg",
            }
        )
    write_csv(folder / "metadata.csv", rows)


def celeba(data_root: Path) -> None:
    """The original text files, with their count line and uneven spacing."""
    folder = data_root / "celeba"
    faces = _faces(folder)
    columns = [name for name in faces[0] if name not in ("image_id", "partition")]
    lines = [str(len(faces)), " ".join(columns) + " "]
    lines += [face["image_id"] + "".join(f" {face[name]:2}" for name in columns) for face in faces]
    (folder / "list_attr_celeba.txt").write_text("\r\n".join(lines) + "\r\n")
    (folder / "list_eval_partition.txt").write_text(
        "".join(f"{face['image_id']} {face['partition']}\n" for face in faces)
    )


def celeba_as_in_wilds(data_root: Path) -> None:
    folder = wilds_folder(data_root, "celebA", "1.0")
    faces = _faces(folder)
    partition = [{"image_id": row["image_id"], "partition": row.pop("partition")} for row in faces]
    write_csv(folder / "list_attr_celeba.csv", faces)
    write_csv(folder / "list_eval_partition.csv", partition)


def _faces(folder: Path) -> list[dict[str, Any]]:
    faces = []
    for blond, male, split in product((0, 1), (0, 1), NUMBERED_SPLITS):
        row = len(faces)
        name = f"{row + 1:06}.jpg"
        write_image(folder / "img_align_celeba" / name, blond, male)
        flags = {
            "5_o_Clock_Shadow": 1 - blond,
            "Blond_Hair": blond,
            "Eyeglasses": row % 2,
            "Male": male,
            "Wearing_Earrings": row // 2 % 2,
            "Wearing_Hat": row // 4 % 2,
        }
        signs = {column: 2 * flag - 1 for column, flag in flags.items()}
        faces.append({"image_id": name, **signs, "partition": split})
    return faces


def camelyon17(data_root: Path) -> None:
    """Hospitals 1 and 2 are the OOD ones, whatever the split column says."""
    folder = wilds_folder(data_root, "camelyon17", "1.0")
    rows = []
    for center, tumor, split in product(range(4), (0, 1), (0, 0, 0, 1)):
        slide, x = f"patient_{center:03}_node_0", len(rows)
        write_image(folder / "patches" / slide / f"patch_{slide}_x_{x}_y_0.png", tumor, center)
        rows.append(
            {
                "": x,
                "patient": f"{center:03}",
                "node": 0,
                "x_coord": x,
                "y_coord": 0,
                "tumor": tumor,
                "slide": center,
                "center": center,
                "split": split,
            }
        )
    write_csv(folder / "metadata.csv", rows)


def rxrx1(data_root: Path) -> None:
    """The second site of a training well is the ID test set."""
    folder = wilds_folder(data_root, "rxrx1", "1.0")
    cell_types = enumerate(["HUVEC", "RPE"])
    batches = enumerate(["train", "train", "val", "test"], start=1)
    rows = []
    for (domain, cell_type), (batch, part), y, site in product(
        cell_types, batches, range(3), (1, 2)
    ):
        experiment, well = f"{cell_type}-{batch:02}", f"B{y:02}"
        write_image(folder / "images" / experiment / "Plate1" / f"{well}_s{site}.png", y, domain)
        rows.append(
            {
                "cell_type": cell_type,
                "dataset": part,
                "experiment": experiment,
                "plate": 1,
                "well": well,
                "site": site,
                "sirna_id": y,
            }
        )
    write_csv(folder / "metadata.csv", rows)
