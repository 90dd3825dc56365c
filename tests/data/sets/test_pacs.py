import pytest


@pytest.mark.parametrize("folder", ["PACS", "kfold", "PACS/kfold", "Homework3-PACS/PACS"])
def test_every_layout_gives_the_same_rows(folder, miniature, load, root):
    dataset = miniature("pacs")
    assert dataset.domains == ("art_painting", "cartoon", "photo", "sketch")
    assert len(dataset.labels) == 60
    assert dataset.defaults.objective == "val/all_cells_accuracy"
    (root / folder).parent.mkdir(exist_ok=True)
    (root / "pacs/images").rename(root / folder)
    assert load("pacs").fingerprint == dataset.fingerprint
