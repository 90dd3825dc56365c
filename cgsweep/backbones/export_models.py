"""The encoder of a model that cgsweep exported: `export:FOLDER`, or just the folder."""

from pathlib import Path

from cgsweep.backbones.encoder import Encoder, LoadedModel
from cgsweep.backbones.weights import Weights
from cgsweep.core.errors import InputError
from cgsweep.system.folder_sums import damaged_file


def fetch(name: str, image_size: int | None, weights: Weights | None) -> LoadedModel:
    if damaged := damaged_file(Path(name)):
        raise InputError(f"The model in {name} is damaged in {damaged}. Export it again.")
    encoder = Encoder.load(Path(name))
    architecture = encoder.architecture
    if weights:
        weights.load_into(encoder.network)
    if (crop := architecture.crop) and image_size:
        short_side = round(crop.short_side * image_size / crop.size)
        architecture = architecture.but(crop=crop.but(size=image_size, short_side=short_side))
    return LoadedModel(architecture, encoder.network, encoder.tokenizer)
