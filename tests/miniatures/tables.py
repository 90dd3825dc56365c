"""Miniatures of the image data sets that a table describes."""

from itertools import product
from pathlib import Path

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
