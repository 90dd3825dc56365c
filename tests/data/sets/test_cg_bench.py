"""OfficeHome, DomainNet, iWildCam and their held-out cells."""

import hashlib
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import Split
from cgsweep.data.release import RemoteFile
from cgsweep.data.sets._files import read_pickle
from cgsweep.data.sets.officehome import OfficeHome
from tests.miniatures import MINIATURES
from tests.miniatures.trees import MASK


def folders(dataset, split):
    return {str(Path(dataset.inputs.paths[row]).parent) for row in dataset.rows(split)}


@pytest.fixture
def office(root):
    MINIATURES["officehome"](root)
    return root / "OfficeHomeDataset_10072016"


@pytest.fixture
def published(office, host, monkeypatch):
    """The content of a mask that stands for the authors', on the test's own host."""
    content = (office / MASK).read_bytes()
    digest = f"sha256:{hashlib.sha256(content).hexdigest()}"
    remote = RemoteFile(host.serve("theirs.pkl", content), digest)
    monkeypatch.setattr(OfficeHome, "published_mask", remote)
    monkeypatch.setattr(OfficeHome, "class_positions", {"TV": 2})
    return content


def test_published_mask_is_fetched_once_and_read_by_position(published, host, load):
    dataset = load("officehome", options={})
    assert dataset.domains == ("Art", "Clipart", "Product", "Real World")
    assert folders(dataset, Split.OOD_VAL) == {"Art/Alarm_Clock", "Clipart/Drill"}
    assert folders(dataset, Split.OOD_TEST) == {"Product/TV", "Real_World/Table"}
    assert not len(dataset.rows(Split.ID_TEST))
    assert dataset.defaults.objective == "ood_val/accuracy"
    assert load("officehome", options={}).fingerprint == dataset.fingerprint
    assert len(host.asked) == 1


def test_host_down_says_where_the_mask_goes_and_that_works(published, office, host, load):
    host.files.clear()
    with pytest.raises(InputError, match="--holdout zero-shot") as caught:
        load("officehome", options={})
    assert f"{host.address}/theirs.pkl" in str(caught.value)
    assert f"Save that file as {office / 'theirs.pkl'}" in str(caught.value)
    (office / "theirs.pkl").write_bytes(published)
    assert len(folders(load("officehome", options={}), Split.OOD_TEST)) == 2
    assert len(host.asked) == 1


def test_altered_mask_is_refused(published, root, load):
    (root / "theirs.pkl").write_bytes(published + b" ")
    with pytest.raises(InputError, match="not the published mask"):
        load("officehome", options={})


def test_renamed_classes_are_not_misread(published, office, load):
    for folder in list(office.glob("*/TV")):
        folder.rename(folder.with_name("tv"))
    with pytest.raises(InputError, match="'Table' in the place of 'TV'"):
        load("officehome", options={})


def test_mask_does_not_fit_a_partial_copy(office, load):
    for folder in list(office.glob("*/Drill")):
        shutil.rmtree(folder)
    with pytest.raises(InputError, match=r"4 domains and 4 classes, .* 4 and 3"):
        load("officehome")


def test_own_holdout_needs_no_mask(office, load):
    def wrong_on_art(images, prompts):
        assert "power drill" in prompts[1][0]
        names = ["Alarm_Clock", "Drill", "TV", "Table"]
        hard = ("Art/Drill", "Art/TV")
        return np.array(
            [
                0 if path.startswith(hard) else names.index(path.split("/")[1])
                for path in images.paths
            ]
        )

    dataset = load("officehome", options={}, holdout=("zero-shot:0.125",), zero_shot=wrong_on_art)
    held_out = folders(dataset, Split.OOD_VAL) | folders(dataset, Split.OOD_TEST)
    assert held_out == {"Art/Drill", "Art/TV"}
    with pytest.raises(InputError, match="Keep one"):
        load("officehome", holdout=("0.2",))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ([1, 2], "is not a mask"),
        (dict.fromkeys(("train", "val", "test"), np.ones((4, 4), bool)), "exactly one"),
        ({"train": np.array([None])}, "not of numbers"),
        (Path("anything"), "only arrays are admitted"),
    ],
)
def test_other_pickles_are_refused(content, message, office, load):
    (office / MASK).write_bytes(pickle.dumps(content))
    with pytest.raises(InputError, match=message):
        load("officehome")


@pytest.mark.parametrize("protocol", [3, 4, 5])
def test_arrays_survive_each_protocol(protocol, tmp_path):
    array = np.arange(6, dtype=np.int16).reshape(2, 3).T
    (tmp_path / "a.pkl").write_bytes(pickle.dumps({"a": array}, protocol))
    np.testing.assert_array_equal(read_pickle(tmp_path / "a.pkl")["a"], array, strict=True)


def test_python_2_pickle_keeps_its_bytes(tmp_path):
    """CIFAR-10's form: protocol 2, with the pixels as a string and the flags as integers."""
    (tmp_path / "batch").write_bytes(
        b"\x80\x02}U\x04datacnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x03\x85cnumpy\ndtype\nU\x02u1K\x00K\x01\x87R(K\x03U\x01|NNNJ\xff\xff\xff\xff"
        b"J\xff\xff\xff\xffK\x00tb\x89U\x03\x00\x80\xfftbs."
    )
    assert read_pickle(tmp_path / "batch")["data"].tolist() == [0, 128, 255]


def test_domainnet_leaves_out_listed_images(miniature, load, tmp_path):
    listing = tmp_path / "duplicates.txt"
    listing.write_text("real/mouse/00001.jpg\r\n\r\nreal/mouse/deleted-already.jpg\r\n")
    options = {"mask": MASK, "exclude": "duplicates.txt"}
    whole, fewer = miniature("domainnet"), load("domainnet", options=options)
    assert set(whole.inputs.paths) - set(fewer.inputs.paths) == {"real/mouse/00001.jpg"}
    assert [fewer.classes[y] for y in fewer.labels] == [
        path.split("/")[1] for path in fewer.inputs.paths
    ]
    listing.write_text("00001.jpg\n")
    with pytest.raises(InputError, match="must be DOMAIN/CLASS/FILE"):
        load("domainnet", options=options)


def grey_is_a_trail(images, prompts):
    """The miniature's odd rows are grey; a known answer in the place of CLIP's."""
    assert images.digest
    assert [len(each) for each in prompts] == [10] * 6
    assert "black and white" in prompts[4][0]
    assert "trail" in prompts[4][0]
    return np.array([4 * (int(Path(path).name[:8], 16) % 2) for path in images.paths])


@pytest.mark.parametrize(("rare", "ood_rows"), [(3, 0), (4, 27)])
def test_iwildcam_cell_is_ood_with_at_most_so_many_training_images(rare, ood_rows, miniature):
    # Each species has four training images in each of the two scenes.
    dataset = miniature("iwildcam", options={"rare": rare}, zero_shot=grey_is_a_trail)
    assert {dataset.domains[code] for code in dataset.domain_codes} == {
        "color_forest",
        "gray_trail",
    }
    assert len(dataset.rows(Split.TRAIN)) == 24
    assert len(dataset.rows(Split.ID_VAL, Split.OOD_VAL)) == 12
    assert len(dataset.rows(Split.OOD_VAL, Split.OOD_TEST)) == ood_rows
    assert "model-labelled" in dataset.notes[0]


def test_iwildcam_refuses_a_bad_image_before_clip_runs_or_skips_it(root, load):
    MINIATURES["iwildcam"](root)
    (root / "iwildcam_v2.0/train/00000000-21bc-11ea.jpg").write_bytes(b"")
    with pytest.raises(InputError, match="00000000-21bc"):
        load("iwildcam", options={}, zero_shot=lambda *_: pytest.fail("CLIP ran"))
    dataset = load("iwildcam", options={"rare": 3}, zero_shot=grey_is_a_trail, skip_unreadable=True)
    ood = dataset.rows(Split.OOD_VAL, Split.OOD_TEST)
    assert set(zip(dataset.domain_codes[ood], dataset.labels[ood], strict=True)) == {(0, 0)}


def test_iwildcam_without_clip_points_to_the_other_protocol(miniature):
    with pytest.raises(InputError, match="protocol=wilds"):
        miniature("iwildcam", options={})
