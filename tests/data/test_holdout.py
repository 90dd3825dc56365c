from collections import Counter

import numpy as np
import pytest

from cgsweep.core.errors import InputError
from cgsweep.core.settings import Settings
from cgsweep.core.spec import SweepSpec
from cgsweep.data.dataset import Attribute, Grid, Split
from cgsweep.data.loading import check_dataset, each_holdout, load_dataset
from cgsweep.data.prompts import GENERIC_PROMPTS, prompts_for
from cgsweep.data.splits.choosing import choose_cells
from cgsweep.sweep.loader import Loader
from tests.data.samples import CLASSES, cells_in, load, notes, request_for, reviews, write_csv

OOD = (Split.OOD_VAL, Split.OOD_TEST)


@pytest.fixture
def table(tmp_path):
    return write_csv(tmp_path / "t.csv", reviews())


def test_a_fifth_is_held_out_by_default_and_the_user_is_told(table):
    dataset = load(table)
    (val,), (test,) = cells_in(dataset, Split.OOD_VAL), cells_in(dataset, Split.OOD_TEST)
    assert val != test
    assert f"{val} for validation; {test} for test" in notes(dataset)


def test_named_cells_and_a_single_cell_serve_validation_and_test(table):
    for holdout in (("art:cat", "photo:dog"), ("0.1",)):
        dataset = load(table, *holdout)
        assert cells_in(dataset, Split.OOD_VAL) == cells_in(dataset, Split.OOD_TEST) != set()


def test_draws_differ_and_stay_reachable(table):
    draws = [check_dataset(request_for(table, "0.3", draw=draw)) for draw in range(12)]
    assert len({tuple(each.unseen) for each in draws}) == 12
    for each in draws:
        val, test = (cells_in(each.dataset, split) for split in OOD)
        assert (len(val), len(test), len(val & test), len(each.unreachable)) == (2, 2, 0, 0)


@pytest.mark.parametrize("holdout", ["art:cat", "art:*", "none"])
def test_fixed_cells_cannot_be_drawn_again(table, holdout):
    with pytest.raises(InputError, match="fixed by --holdout"):
        load_dataset(request_for(table, holdout, draw=1))


def test_auto_keeps_every_cell_of_a_sparse_grid_unless_it_is_compared(tmp_path):
    loader = Loader(Settings.from_environment(tmp_path))
    table = write_csv(tmp_path / "t.csv", reviews()[10:])

    def loaded(method, holdout=()):
        spec = SweepSpec(method=method, dataset=str(table), holdout=holdout)
        return loader.dataset(spec, tmp_path, tmp_path)

    assert len(cells_in(loaded("crm"), *OOD)) == 2
    assert "--holdout none" in notes(loaded("crm"))
    assert not cells_in(loaded("auto"), *OOD)
    assert loaded("auto").defaults.objective == "val/all_cells_accuracy"
    spec = SweepSpec(method="auto", dataset=str(table))
    (common,) = loader.scenarios(spec, ["auto", "crm"]).values()
    assert loaded("auto", common).fingerprint == loaded("crm").fingerprint


@pytest.mark.parametrize("given", [(), ("train", "train", "val", "test")])
def test_a_whole_domain_goes_to_test(tmp_path, given):
    table = write_csv(tmp_path / "t.csv", reviews(splits=given))
    dataset = load(table, "Sketch:*", "sketch:cat")
    sketch = dataset.domain_codes == dataset.domains.index("sketch")
    assert np.array_equal(dataset.splits == Split.OOD_TEST, sketch)
    assert not len(dataset.rows(Split.OOD_VAL))
    assert dataset.unseen_domains == ("sketch",)
    assert dataset.defaults.objective == "id_val/balanced_accuracy"
    assert "CRM's guarantee" in notes(dataset)


def test_a_test_split_may_have_a_domain_of_its_own(tmp_path):
    rows = reviews("ab", splits=("train", "train", "val")) + reviews("c", splits=("test",))
    dataset = load(write_csv(tmp_path / "t.csv", rows))
    assert cells_in(dataset, *OOD) == {f"c:{name}" for name in CLASSES}
    assert dataset.defaults.objective == "id_val/balanced_accuracy"
    assert "CRM's guarantee" in notes(dataset)


@pytest.mark.parametrize("method", ["lp", "crm", "cfa", "lc", "group-dro", "reweight-e"])
def test_methods_learn_with_a_domain_that_has_no_training_rows(workspace, method):
    data = {"d": 3, "amplitude": 6, "rows_per_group": 20, "test_rows_per_group": 20}
    spec = {"method": method, "dataset": "gaussians", "data": data, "holdout": "a0:*"}
    spec |= {"executor": "inline", "trials": 1, "seeds": 0, "set": {"lp_iterations": 100}}
    metrics = workspace.best(workspace.launch(spec).id).model.metrics
    assert np.isfinite(list(metrics.values())).all()
    assert metrics["ood_test/accuracy"] > 0.6


def test_a_new_class_leaves_most_held_out_cells_as_they_are():
    def chosen(classes):
        grid = Grid(tuple(map(str, range(classes))), (Attribute("domain", tuple("abcd")),))
        return choose_cells(grid, np.full(grid.size, 2), round(grid.size / 5), draw=0).keys()

    assert np.mean([len(chosen(n) & chosen(n + 1)) / len(chosen(n)) for n in range(30, 50)]) > 0.9


def test_one_value_of_several_attributes_stands_for_its_domains(tmp_path):
    rows = [
        row | {"light": light, "text": row["text"] + light}
        for row in reviews(count=4)
        for light in ("day", "night")
    ]
    dataset = load(write_csv(tmp_path / "t.csv", rows), "art:*", domain="domain,light")
    assert dataset.unseen_domains == ("art+day", "art+night")


def test_each_domain_skips_a_domain_that_a_class_needs(tmp_path):
    table = write_csv(tmp_path / "t.csv", reviews("abc", "xy") + reviews("a", "z"))
    spec = SweepSpec(method="lp", dataset=str(table), holdout=("each-domain",))
    assert Loader(Settings.from_environment(tmp_path)).scenarios(spec) == {
        "b": ("b:*",),
        "c": ("c:*",),
    }
    with pytest.raises(InputError, match="no training rows for class 'z'"):
        load(table, "a:*")


def test_one_domain_leaves_nothing_to_hold_out(tmp_path):
    dataset = load(write_csv(tmp_path / "t.csv", reviews(["art"])))
    assert not cells_in(dataset, *OOD)
    assert "No cell can be held out" in notes(dataset)


@pytest.mark.parametrize(("fraction", "count"), [("0", 0), (".01", 1), ("25%", 3), ("5e-1", 6)])
def test_a_fraction_stays_reachable(table, fraction, count):
    findings = check_dataset(request_for(table, fraction))
    assert len(findings.unseen) == count
    assert len(findings.unreachable) == 0


def test_a_fraction_covers_classes_and_domains_evenly():
    grid = Grid(tuple(map(str, range(60))), (Attribute("domain", tuple("abcde")),))
    cells = choose_cells(grid, np.full(grid.size, 2), 60, draw=0)
    domains, classes = zip(*cells, strict=True)
    assert set(Counter(domains).values()) == {12}
    assert len(set(classes)) == 60
    assert set(Counter((domain, split) for (domain, _), split in cells.items()).values()) == {6}


def test_a_fraction_stays_reachable_with_several_attributes(tmp_path):
    rows = [
        row | {"light": light, "text": row["text"] + light}
        for row in reviews(count=4)
        for light in ("day", "night")
    ]
    table = write_csv(tmp_path / "t.csv", rows)
    findings = check_dataset(request_for(table, "0.7", options={"domain": "domain, light"}))
    assert (len(findings.unseen), len(findings.unreachable)) == (17, 0)
    dataset = load(table, "art+night:cat", domain=["domain", "light"])
    assert cells_in(dataset, *OOD) == {"art+night:cat"}


def test_unreachable_cells_and_the_fewest_to_collect(tmp_path):
    rows = reviews(["a"], ["w", "x"]) + reviews(["b"], ["y"]) + reviews(["c"], ["z"])
    table = write_csv(tmp_path / "t.csv", rows)
    findings = check_dataset(request_for(table))
    assert (len(findings.unreachable), len(findings.to_collect)) == (8, 2)
    assert "outside the affine hull" in notes(load(table))
    for domain, name in findings.grid.names(findings.to_collect):
        rows += reviews([domain], [name])
    assert not len(check_dataset(request_for(write_csv(table, rows), "none")).unreachable)


@pytest.mark.parametrize(
    ("holdout", "message"),
    [
        (["art:catt"], "Unknown class 'catt'. Did you mean 'cat'"),
        (["arts:cat"], "Unknown domain 'arts'. Did you mean 'art'"),
        (["cat:art"], "Write 'art:cat'"),
        (["art:cat,photo:dog"], "Repeat --holdout"),
        (["arts:*"], "Unknown domain 'arts'"),
        (["*:cat"], "Only a whole domain"),
        (["art:*", "photo:*", "sketch:*"], "Keep at least one domain"),
        (["art"], "is not understood"),
        (["nan"], "is not understood"),
        (["zero-shot:"], "is not understood"),
        (["20"], "Give a fraction"),
        (["-0.1"], "Give a fraction"),
        (["0.9"], "at most 6 can go"),
        (["0.2", "art:cat"], "cannot be combined"),
        (["each"], "only `cgsweep compare`"),
        (["zero-shot:0.2"], "needs images"),
        (["gone.csv"], "no list of cells at"),
        (["art:cat", "photo:cat", "sketch:cat"], "no training rows for class 'cat'"),
        ([f"art:{name}" for name in CLASSES], "no training rows for domain 'art'"),
    ],
)
def test_a_bad_holdout_is_explained(table, holdout, message):
    with pytest.raises(InputError, match=message):
        load(table, *holdout)


def test_a_bad_holdout_is_refused_before_any_image_is_read(photos):
    with pytest.raises(InputError, match="Unknown class"):
        load(photos, "art:catt")
    assert not (photos.parent / "index").exists()


def test_holding_out_an_empty_cell_is_refused(tmp_path):
    with pytest.raises(InputError, match="changes nothing"):
        load(write_csv(tmp_path / "t.csv", reviews()[10:]), "art:bird")


def test_names_with_colons(tmp_path):
    table = write_csv(tmp_path / "t.csv", reviews(["a", "a:b"], ["b:c", "c", "d"]))
    assert cells_in(load(table, "a:b:d"), *OOD) == {"a:b:d"}
    with pytest.raises(InputError, match="can mean the domain 'a' or 'a:b'"):
        load(table, "a:b:c")


def test_a_cell_list_gives_validation_and_test_their_own_cells(table):
    cells = "Domain;Class;Split\nart;cat;ood_val\nPhoto;dog;test\nart;fish;\nart;dog;train\n"
    (table.parent / "cells.csv").write_text(cells)
    dataset = load(table, "cells.csv")
    assert cells_in(dataset, Split.OOD_VAL) == {"art:cat", "art:fish"}
    assert cells_in(dataset, Split.OOD_TEST) == {"photo:dog", "art:fish"}
    assert dataset.defaults.objective == "val/all_cells_accuracy"


def test_a_cell_list_never_moves_a_given_test_row_to_validation(tmp_path):
    table = write_csv(tmp_path / "t.csv", reviews(splits=("train", "val", "test")))
    (tmp_path / "cells.csv").write_text("domain,class,split\nart,bird,val\nart,cat,test\n")
    unused = Split.UNUSED
    expected = [unused, Split.OOD_VAL, unused, unused, unused, Split.OOD_TEST]
    assert load(table, "cells.csv").splits[:6].tolist() == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("art,cat\nphoto,dog\n", "starts with the line domain,class"),
        ("domain,class\nart,cat\nart,cow\n", "line 3: Unknown class 'cow'"),
        ("domain,class,split\nart,cat,maybe\n", "line 2: 'split' is 'maybe'"),
        ("domain,class,split\nart,cat,val\nart,cat,test\n", "line 3: art:cat is listed again"),
        ("domain,class,split\nart,cat,train\n", "holds out no cell"),
    ],
)
def test_a_bad_cell_list_is_explained(table, text, message):
    (table.parent / "cells.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        load(table, "cells.csv")


def test_zero_shot_holds_out_the_hardest_cells_that_training_can_spare(photos):
    wrong = {"art/cat": 10, "photo/cat": 9, "sketch/cat": 8, "art/dog": 7, "photo/fish": 6}

    def zero_shot(inputs, prompts):
        assert prompts[1][0] == "a photo of a cat."
        cells = (path.rpartition("/") for path in inputs.paths)
        return np.array(
            [
                CLASSES.index(cell.split("/")[1]) + (int(name[0]) < wrong.get(cell, 0))
                for cell, _, name in cells
            ]
        )

    dataset = load_dataset(request_for(photos, "zero-shot:0.33", zero_shot=zero_shot))
    val, test = cells_in(dataset, Split.OOD_VAL), cells_in(dataset, Split.OOD_TEST)
    assert len(val) == len(test) == 2
    assert val | test == {"art:cat", "photo:cat", "art:dog", "photo:fish"}


def test_each_lists_the_cells_that_can_be_held_out_alone(tmp_path):
    table = write_csv(tmp_path / "t.csv", reviews("ab", "xy") + reviews("a", "z"))
    holdouts = each_holdout(request_for(table, "each"))
    assert holdouts == ["a:x", "a:y", "b:x", "b:y"]
    assert all(cells_in(load(table, cell), *OOD) == {cell} for cell in holdouts)


def test_prompts():
    named = prompts_for(["Alarm_Clock", "Drill"], ["a {} {x}"], {"Drill": "power drill"})
    assert named == [["a Alarm Clock {x}"], ["a power drill {x}"]]
    assert len(set(prompts_for(["cat"], (), {})[0])) == len(GENERIC_PROMPTS)
