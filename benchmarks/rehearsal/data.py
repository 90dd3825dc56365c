"""Writes FMoW and DomainNet in their published layouts and sizes, with images of 16 × 16 pixels.

The numbers of rows in each split and domain are the real ones. How they fall among the classes is
drawn: a long tail, which differs between the domains. An image is the sum of a pattern for its
class, one for its domain and noise, so a model can learn it, and no two are the same.
"""

import io
import pickle
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

SIZE = 8
"""The side of a pattern. A file has twice that, or a JPEG's draft would be one blank pixel."""
_BLOCK_ROWS = 8192

FMOW_ROWS = 523_846
FMOW_CLASSES = 62
# A country of each region. The last is not in the mapping, and so is "Other".
COUNTRIES = {"CHN": "Asia", "FRA": "Europe", "KEN": "Africa", "USA": "Americas", "AUS": "Oceania"}
_CODES = np.array([*COUNTRIES, "ANT"])
_EARLY = (17_809, 34_816, 1_582, 20_973, 1_641, 42)
_MIDDLE = (4_121, 7_732, 803, 6_562, 693, 4)
_LATE = (4_963, 5_858, 2_593, 8_024, 666, 4)
FMOW_PARTS = (
    # The CSV's split, the years, the rows, and the regions' shares of them.
    ("train", (2002, 2013), 76_863, _EARLY),
    ("val", (2002, 2013), 11_483, _EARLY),
    ("test", (2002, 2013), 11_327, _EARLY),
    ("val", (2013, 2016), 19_915, _MIDDLE),
    ("test", (2016, 2018), 22_108, _LATE),
)

DOMAINNET_CLASSES = 345
DOMAINNET = {
    # The images, and the cells that CG-Bench holds out.
    "clipart": (48_129, 15),
    "infograph": (51_605, 56),
    "painting": (72_266, 30),
    "quickdraw": (172_500, 69),
    "real": (172_947, 7),
    "sketch": (69_128, 17),
}
MASK = "mask.pkl"


def write_fmow(root: Path, share: float = 1.0) -> None:
    """Write this share of the rows. Those outside WILDS's splits get no image, as none is read."""
    folder, rng = root / "fmow_v1.1", np.random.default_rng(0)
    (folder / "images").mkdir(parents=True)
    chances = _class_chances(rng, len(_CODES), FMOW_CLASSES, spread=1.5)
    unused = FMOW_ROWS - sum(rows for _, _, rows, _ in FMOW_PARTS)
    parts = []
    for split, years, rows, regions in (*FMOW_PARTS, ("train", (2013, 2018), unused, _LATE)):
        counts = _apportion(round(rows * share), regions)
        domains = np.repeat(np.arange(len(counts)), counts)
        labels = np.concatenate([_draw(rng, n, p) for n, p in zip(counts, chances, strict=True)])
        columns = {"domain": domains, "label": labels, "year": rng.integers(*years, len(labels))}
        parts.append(pd.DataFrame(columns | {"split": split, "used": len(parts) < len(FMOW_PARTS)}))
    frame = pd.concat(parts).sample(frac=1, random_state=0, ignore_index=True)

    # As in the real file, a few of the times have milliseconds.
    ends = np.where(frame.index % 200 == 1, "-06-15T10:30:00.643Z", "-06-15T10:30:00Z")
    category = "class_" + frame.label.astype(str).str.zfill(2)
    name = category + "_" + frame.index.astype(str) + "_rgb.jpg"
    metadata = {
        "split": frame.split,
        "img_filename": name,
        "img_path": frame.split + "/" + category + "/" + name,
        "spatial_reference": "GCS_WGS_1984",
        "epsg": 4326,
        "category": category,
        "visible": True,
        "img_width": 1000,
        "img_height": 1000,
        "country_code": _CODES[frame.domain],
        "cloud_cover": 0,
        "timestamp": frame.year.astype(str) + ends,
        "lat": 0.0,
        "lon": 0.0,
    }
    pd.DataFrame(metadata).to_csv(folder / "rgb_metadata.csv", index=False)
    mapping = pd.DataFrame({"alpha-3": list(COUNTRIES), "region": list(COUNTRIES.values())})
    mapping.to_csv(folder / "country_code_mapping.csv", index=False)
    used = frame[frame.used]
    paths = [f"images/rgb_img_{row}.png" for row in used.index]
    _write_images(folder, paths, used.label.to_numpy(), used.domain.to_numpy(), "PNG", rng)


def write_domainnet(root: Path, share: float = 1.0) -> None:
    """Write this share of the images, and a mask with as many held-out cells as CG-Bench's."""
    folder, rng = root / "domainnet", np.random.default_rng(0)
    chances = _class_chances(rng, len(DOMAINNET), DOMAINNET_CLASSES, spread=0.6)
    paths, cells = [], []
    for place, (domain, (rows, _)) in enumerate(DOMAINNET.items()):
        spare = max(0, round(rows * share) - 2 * DOMAINNET_CLASSES)
        for label, count in enumerate(2 + _apportion(spare, chances[place])):
            cell = f"{domain}/class_{label:03}"
            (folder / cell).mkdir(parents=True)
            paths += [f"{cell}/{domain}_{label + 1:03}_{n + 1:06}.jpg" for n in range(count)]
            cells += [(label, place)] * count
    _write_images(folder, paths, *np.transpose(cells), "JPEG", rng)

    # No class is held out twice, so each is still trained on.
    domains = np.repeat(np.arange(len(DOMAINNET)), [held for _, held in DOMAINNET.values()])
    parts = np.zeros((len(DOMAINNET), DOMAINNET_CLASSES), int)
    labels = rng.permutation(DOMAINNET_CLASSES)[: len(domains)]
    parts[domains, labels] = 1 + np.arange(len(domains)) % 2
    mask = {name: parts == code for code, name in enumerate(("train", "val", "test"))}
    (folder / MASK).write_bytes(pickle.dumps(mask))


def _class_chances(
    rng: np.random.Generator, domains: int, classes: int, spread: float
) -> np.ndarray:
    weights = rng.lognormal(0, 0.7, classes) * rng.lognormal(0, spread, (domains, classes))
    return weights / weights.sum(1, keepdims=True)


def _draw(rng: np.random.Generator, count: int, chances: np.ndarray) -> np.ndarray:
    return rng.choice(len(chances), count, p=chances)


def _apportion(total: int, weights: Sequence[float] | np.ndarray) -> np.ndarray:
    """Split a total into whole numbers in proportion to the weights."""
    edges = np.cumsum([0, *weights])
    return np.diff(np.rint(edges * total / edges[-1]).astype(int))


def _write_images(
    folder: Path,
    paths: Sequence[str],
    labels: np.ndarray,
    domains: np.ndarray,
    format: str,
    rng: np.random.Generator,
) -> None:
    def patterns(count: int) -> np.ndarray:
        return rng.standard_normal((count, SIZE, SIZE, 3), np.float32)

    of_class, of_domain = patterns(labels.max() + 1), patterns(domains.max() + 1)
    for start in range(0, len(paths), _BLOCK_ROWS):
        block = slice(start, start + _BLOCK_ROWS)
        signal = 20 * of_class[labels[block]] + 15 * of_domain[domains[block]]
        pixels = (128 + signal + 35 * patterns(len(signal))).clip(0, 255).astype(np.uint8)
        for path, each in zip(paths[block], pixels.repeat(2, 1).repeat(2, 2), strict=True):
            Image.fromarray(each).save(content := io.BytesIO(), format)
            (folder / path).write_bytes(content.getvalue())
