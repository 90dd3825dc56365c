"""The benchmark's generated data sets are read as the real ones would be."""

import numpy as np
import pytest

from benchmarks.rehearsal import data
from cgsweep.data import Split


def test_fmow_has_wilds_splits_and_regions(root, load):
    data.write_fmow(root, share=0.01)
    dataset = load("fmow")
    splits = (Split.TRAIN, Split.ID_VAL, Split.ID_TEST, Split.OOD_VAL, Split.OOD_TEST)
    assert [len(dataset.rows(split)) for split in splits] == [769, 115, 113, 199, 221]
    assert set(dataset.domains) >= set(data.COUNTRIES.values())
    assert len(np.unique(dataset.inputs.content_keys)) == len(dataset.inputs)


@pytest.mark.slow
def test_domainnet_has_cg_benchs_grid(root, load):
    data.write_domainnet(root, share=0)
    dataset = load("domainnet", options={"mask": data.MASK})
    cells = dataset.grid.locate(dataset.labels, dataset.attribute_codes)
    assert dataset.grid.shape == (6, 345)
    for split in (Split.OOD_VAL, Split.OOD_TEST):
        assert len(set(cells[dataset.rows(split)])) == 97
