import os
import shutil
from dataclasses import replace

import pytest

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import Split
from cgsweep.data.loading import check_dataset, find_source, load_dataset
from tests.data.samples import (
    CLASSES,
    DOMAINS,
    cells_in,
    load,
    notes,
    request_for,
    write_image,
    write_tree,
)


def test_labels_follow_names_and_gaps_are_unseen_cells(photos):
    shutil.rmtree(photos / "art/cat")
    shutil.rmtree(photos / "photo/dog")
    for image in (photos / "sketch/bird").iterdir():
        image.unlink()
    findings = check_dataset(request_for(photos, "none"))
    dataset = findings.dataset
    assert (dataset.classes, dataset.domains) == (CLASSES, DOMAINS)
    for row, path in enumerate(dataset.inputs.paths):
        named = [DOMAINS[dataset.domain_codes[row]], CLASSES[dataset.labels[row]]]
        assert path.split("/")[:2] == named
    unseen = findings.grid.names(findings.unseen)
    assert unseen == [("art", "cat"), ("photo", "dog"), ("sketch", "bird")]


def test_clutter_is_ignored_and_listed(photos):
    before = load(photos)
    write_image(photos / "art/.ipynb_checkpoints/0.png")
    write_image(photos / "art/cat/.ipynb_checkpoints/0.png")
    write_image(photos / "__MACOSX/art/0.png")
    for name in ("art/cat/._a.jpg", "art/cat/Thumbs.db", "README.txt"):
        (photos / name).write_text("not an image")
    findings = check_dataset(request_for(photos))
    assert findings.dataset.fingerprint == before.fingerprint
    assert set(findings.ignored) == {
        "art/.ipynb_checkpoints/",
        "art/cat/.ipynb_checkpoints/",
        "__MACOSX/",
        "art/cat/._a.jpg",
        "art/cat/Thumbs.db",
        "README.txt",
    }
    assert "Paths ignored: 6" in notes(load(photos))


def test_unreadable_files_are_all_named_and_skipping_is_opt_in(photos):
    whole = write_image(photos / "art/cat/half.jpg", side=64).read_bytes()
    (photos / "art/cat/half.jpg").write_bytes(whole[: len(whole) // 2])
    (photos / "art/dog/empty.jpg").touch()
    (photos / "photo/dog/text.png").write_text("hello")
    with pytest.raises(InputError, match="--skip-unreadable") as raised:
        load(photos)
    for line in ("half.jpg: the image is truncated", "empty.jpg: the file is empty", "text.png"):
        assert line in str(raised.value)

    dataset = load_dataset(request_for(photos, skip_unreadable=True))
    assert len(dataset.inputs) == len(dataset.labels) == 120
    assert "Unreadable files skipped: 3" in notes(dataset)


def test_a_class_with_only_unreadable_files_is_dropped(photos):
    before = load(photos)
    (photos / "art/ant").mkdir()
    (photos / "art/ant/0.png").touch()
    assert load_dataset(request_for(photos, skip_unreadable=True)).fingerprint == before.fingerprint


def test_links_nesting_and_upper_case_suffixes(photos, tmp_path):
    write_image(photos / "art/cat/trip/IMG.JPG")
    (photos / "art/cat/link.png").symlink_to(write_image(tmp_path / "outside/a.png"))
    (photos / "art/cat/linked").symlink_to(write_image(tmp_path / "more/b.png").parent)
    (photos / "art/cat/trip/up").symlink_to(photos / "art")
    (photos / "art/cat/broken.png").symlink_to(tmp_path / "gone")
    (photos / "art/cat/loop.png").symlink_to("loop.png")
    os.mkfifo(photos / "art/cat/pipe.png")
    findings = check_dataset(request_for(photos))
    assert len(findings.dataset.inputs) == 123
    assert findings.ignored == ("art/cat/trip/up/",)
    unreadable = [path.removeprefix("art/cat/") for path, _ in findings.unreadable]
    assert unreadable == ["broken.png", "loop.png", "pipe.png"]


def test_names_in_any_script_and_either_normal_form(tmp_path):
    write_tree(tmp_path / "d", ["水彩"], ["caf\u00e9", "кот"], 3)
    root = write_tree(tmp_path / "d", ["a:b, c"], ["cafe\u0301", "кот"], 3)
    dataset = load(root, "a:b, c:кот")
    assert dataset.classes == ("caf\u00e9", "кот")
    assert cells_in(dataset, Split.OOD_VAL) == {"a:b, c:кот"}
    assert all(dataset.inputs.read(row).size == (8, 8) for row in range(12))


def test_names_that_differ_only_in_case_are_pointed_out(photos):
    (photos / "art/cat").rename(photos / "art/Cat")
    assert "'Cat' and 'cat'" in notes(load(photos))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (["0.png", "1.png"], "a folder for each class"),
        (["train/cat/0.png", "test/dog/0.png"], "'dog', which no training row has"),
        (["art/cat/0.png", "photo/cat/0.png"], "only the class 'cat'"),
        (["art/cat/0.png", "art/dog/0.png"], "No row is left for validation"),
        ([], "no images laid out as DOMAIN/CLASS"),
    ],
)
def test_other_layouts_are_refused_with_the_reason(tmp_path, files, message):
    (tmp_path / "d").mkdir()
    for file in files:
        write_image(tmp_path / "d" / file)
    with pytest.raises(InputError, match=message):
        load(tmp_path / "d")


def test_a_registered_name_wins_over_a_folder(tmp_path):
    request = request_for(write_tree(tmp_path / "digits", count=1))
    assert type(find_source(replace(request, dataset="digits"))).__name__ == "Digits"
    assert type(find_source(replace(request, dataset="./digits"))).__name__ == "FolderSource"


@pytest.mark.parametrize(
    ("dataset", "message"),
    [
        ("digtis", "Did you mean 'digits'"),
        ("./gone", "no folder or table at"),
        ("gone.csv", "no folder or table at"),
        ("", "Unknown data set"),
        ("x" * 5000, "Unknown data set"),
        ("a\0b", "Unknown data set"),
    ],
    ids=lambda value: ascii(value[:12]),
)
def test_an_unknown_data_set_is_explained(tmp_path, dataset, message):
    with pytest.raises(InputError, match=message):
        load_dataset(replace(request_for(tmp_path / "d"), dataset=dataset))


def test_a_folder_takes_no_options_of_tables(photos):
    with pytest.raises(InputError, match="Unknown data option 'label'"):
        load(photos, label="species")
