from pathlib import Path

import pytest

from tests.data.samples import write_tree


@pytest.fixture
def photos(tmp_path: Path) -> Path:
    """3 domains × 4 classes × 10 images."""
    return write_tree(tmp_path / "photos")
