"""Data and options for reports."""

import csv
import json
from itertools import product

import numpy as np
from PIL import Image

from tests import tiny
from tests.specs import quick

AWKWARD_CLASSES = ("<script>alert(1)</script>", "=SUM(1)", "a_b 5%", "猫, 狗")
AWKWARD_DOMAINS = ("=SUM(2)", "@<b>|&", "+照片\\")


def options(**changes):
    """Return the options of a comparison that takes a second."""
    return {name: value for name, value in quick(**changes).items() if name != "method"}


def vector_table(path, classes, domains, each=30, noise=0.5, split=None):
    """Write a CSV whose embeddings are a class's vector, plus a domain's, plus noise.

    `split(domain, label, number)` fills a split column.
    """
    random = np.random.default_rng(0)
    means = {name: random.normal(size=12) for name in (*classes, *domains)}
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["embedding", "label", "domain", *["split"] * bool(split)])
        for domain, label, number in product(domains, classes, range(each)):
            vector = means[label] + means[domain] + random.normal(0, noise, 12)
            marks = [split(domain, label, number)] if split else []
            writer.writerow([json.dumps(vector.round(3).tolist()), label, domain, *marks])
    return path


def mislabelled_images(folder):
    """Write images in which half of the cats in photos are dogs, named odd-N.png."""
    tiny.image_folder(folder, 12)
    for number in range(12):
        with Image.open(folder / "photo" / "dog" / f"{number}.png") as dog:
            dog.point(lambda value: value + 1).save(folder / "photo" / "cat" / f"odd-{number}.png")
    return folder


def report_of(workspace, *ids):
    return json.loads(workspace.report(*ids, format="json"))
