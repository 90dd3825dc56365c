import pytest

from tests import tiny


@pytest.fixture(scope="session")
def tuning(tmp_path_factory):
    """Makes specs that fine-tune a tiny ResNet on 120 images."""
    folder = tmp_path_factory.mktemp("tuning")
    common = {
        "dataset": str(tiny.image_folder(folder / "images")),
        "backbone": tiny.timm_cnn(folder / "cnn") + "@layer2",
        "holdout": ["art:bird", "photo:cat", "sketch:dog"],
        "space": {"lp_iterations": {"low": 3, "high": 12}},
        "trials": 3,
        "seeds": 1,
        "executor": "inline",
    }
    return lambda method="cfa", **changes: {"method": method, **common, **changes}


@pytest.fixture
def unpacked(monkeypatch):
    """Heads train one by one, as they do on a machine with many workers."""
    monkeypatch.setattr("cgsweep.sweep.packing.MAX_LOCAL_SLOTS", 0)
