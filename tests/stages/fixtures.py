"""Fixtures that the conftest files of the training layers import."""

import pytest
import torch

from cgsweep.cache.cache import Cache
from cgsweep.stages.stage import BuildContext
from tests import tiny
from tests.stages.tasks import load, task_of

HOLDOUT = ("art:bird", "photo:cat", "sketch:dog")


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    torch.set_num_threads(1)


@pytest.fixture
def context(tmp_path):
    return BuildContext(Cache(tmp_path / "cache"))


@pytest.fixture(scope="session")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("tiny")


@pytest.fixture(scope="session")
def images(scratch):
    return load(tiny.image_folder(scratch / "images"), scratch, HOLDOUT)


@pytest.fixture(scope="session")
def cnn_task(images, scratch):
    return task_of(images, tiny.timm_cnn(scratch / "cnn"))


@pytest.fixture(scope="session")
def clip_task(images, scratch):
    return task_of(images, tiny.open_clip_model(scratch / "clip"))


@pytest.fixture(scope="session")
def text_task(scratch):
    texts = load(tiny.text_table(scratch / "texts.csv"), scratch, HOLDOUT)
    return task_of(texts, tiny.hf_bert(scratch / "bert"))


@pytest.fixture(scope="session")
def vector_task(scratch):
    """Gaussians: 4 classes × 4 domains, half of the groups seen, 12 wide."""
    rows = {"rows_per_group": 30, "test_rows_per_group": 20}
    return task_of(load("gaussians", scratch, d=4, dimensions=12, dropped=0.5, **rows))
