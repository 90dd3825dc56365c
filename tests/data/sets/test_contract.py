"""What holds for every named data set."""

from dataclasses import replace

import numpy as np
import pytest

from cgsweep.core.errors import InputError
from cgsweep.data.dataset import TEST, VALIDATION, Split
from cgsweep.data.release import PublishedSource
from cgsweep.data.source import SOURCES
from tests.miniatures import HOLDOUTS, MINIATURES

SOURCE_OF = {name: SOURCES.load(name.partition(":")[0]) for name in MINIATURES}
RELEASES = {
    name: source.release_for(name)
    for name, source in SOURCE_OF.items()
    if issubclass(source, PublishedSource)
}
NOT_DOWNLOADED_ON_FIRST_USE = [name for name in RELEASES if name != "color-fashion"]


def test_every_data_set_has_a_miniature():
    assert {name.partition(":")[0] for name in MINIATURES} == set(SOURCES.names())


@pytest.mark.parametrize("name", MINIATURES)
def test_miniature_loads_with_every_part_and_loads_the_same_again(name, miniature, load):
    dataset = miniature(name, holdout=HOLDOUTS[name])
    for splits in ((Split.TRAIN,), (Split.OOD_VAL,), (Split.OOD_TEST,), VALIDATION, TEST):
        assert len(dataset.rows(*splits))
    assert len(dataset.inputs) == len(dataset.labels) == len(dataset.domain_codes)
    assert set(dataset.labels[dataset.rows(Split.TRAIN)]) == set(range(len(dataset.classes)))
    assert np.size(dataset.inputs.read(len(dataset.inputs) - 1))
    assert load(name, holdout=HOLDOUTS[name]).fingerprint == dataset.fingerprint


@pytest.mark.parametrize("name", RELEASES)
def test_data_root_may_be_the_data_sets_own_folder(name, miniature, load, root):
    dataset = miniature(name)
    assert load(name, data_root=RELEASES[name].locate(root)).fingerprint == dataset.fingerprint


@pytest.mark.parametrize("name", NOT_DOWNLOADED_ON_FIRST_USE)
def test_missing_data_set_shows_the_layout_and_the_source(name, load, root):
    with pytest.raises(InputError, match="is not in") as caught:
        load(name)
    release, message = RELEASES[name], str(caught.value)
    assert f"{root / release.folders[0]}/" in message
    assert "https://" in message
    assert release.required[0].partition("|")[0] in message
    assert ("cgsweep data download" in message) == bool(release.remotes)
    assert not list(root.iterdir())


@pytest.mark.parametrize("name", [n for n in RELEASES if len(RELEASES[n].required) > 1])
def test_half_unpacked_copy_names_what_it_lacks(name, root):
    MINIATURES[name](root)
    release = replace(RELEASES[name], installed=())
    folder = release.locate(root)
    spellings = release.required[-1].split("|")
    next(folder / each for each in spellings if (folder / each).exists()).rename(root / "aside")
    with pytest.raises(InputError) as caught:
        release.locate(root)
    assert f"{folder} lacks {spellings[0]}." in str(caught.value)
