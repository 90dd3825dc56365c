from statistics import fmean, stdev

import numpy as np
import pytest

from cgsweep import InputError, NotFoundError
from cgsweep.methods._base import METHODS
from cgsweep.report.pairs import unscored_domains
from cgsweep.report.render import FORMATS
from tests.report.samples import options, report_of, vector_table
from tests.specs import quick

CLASSES, DOMAINS = ("bird", "cat", "dog"), ("art", "photo")


def on_table(path, **changes):
    return options(dataset=str(path), data={}, trials=1, **changes)


def every_format(workspace, *ids):
    """Render every format, and return the JSON report."""
    for format in FORMATS:
        assert workspace.report(*ids, format=format).strip()
    return report_of(workspace, *ids)


def test_a_row_has_its_sweeps_own_scores(results):
    (column,) = report_of(results, "trio")["columns"]
    assert [row["name"] for row in column["rows"]] == ["crm", "erm", "lc"]
    for row in column["rows"]:
        best = results.best(*row["sweeps"])
        for name, spread in (best.test | best.validation).items():
            assert row["scores"][name] == pytest.approx(spread.model_dump())
        fall = best.objective.value - best.validation[best.objective.name].mean
        assert row["effort"]["fall"] == pytest.approx(fall)
        on_test = best.test["test/all_cells_accuracy"].mean
        assert row["effort"]["test_score"] == pytest.approx(on_test)


def test_a_clear_gap_is_found_however_many_methods_there_are(results):
    (column,) = report_of(results, "trio")["columns"]
    assert (len(column["pairs"]), column["judged"]) == (3, "test/all_cells_accuracy")
    (pair,) = (p for p in column["pairs"] if (p["first"], p["second"]) == ("lc", "erm"))
    means = {row["name"]: row["scores"][column["judged"]]["mean"] for row in column["rows"]}
    assert pair["difference"] == pytest.approx(means["lc"] - means["erm"])
    assert pair["outcome"] == "better"

    (alone,) = report_of(results, "trio-lc", "trio-erm")["columns"]
    standings = [(row["standing"], row["outcome"]) for row in alone["rows"]]
    assert standings == [("wins", "better"), ("behind", "worse")]
    assert alone["verdict"]["headline"] == "lc wins" and alone["verdict"]["outcome"] == "better"
    assert alone["pairs"][0]["interval"] == pair["interval"]
    assert pair["low"] < alone["pairs"][0]["low"] < alone["pairs"][0]["high"] < pair["high"]


def test_the_count_of_tested_selections_includes_unreported_sweeps(results):
    assert report_of(results, "trio-crm")["columns"][0]["test_looks"] == 3


def test_a_method_ties_with_itself_on_other_seeds(workspace):
    for name, seed in (("one", 0), ("two", 50)):
        fixed = {"lp_iterations": 20, "lp_lr": 0.1, "lp_batch_size": 32}
        workspace.launch(quick(name=name, seed=seed, seeds=3, trials=1, set=fixed))
    (column,) = report_of(workspace, "one", "two")["columns"]
    assert column["verdict"]["kind"] == "tie"
    assert sorted(column["verdict"]["leaders"]) == ["crm (one)", "crm (two)"]
    assert column["pairs"][0]["difference"] > 0


def test_other_data_objectives_and_budgets_are_flagged(workspace):
    workspace.launch(quick(name="first", trials=1))
    workspace.launch(quick("erm", name="second", select="val/macro_f1", trials=2))
    workspace.launch(quick(name="third", trials=1, data=quick()["data"] | {"d": 3}))
    report = every_format(workspace, "first", "second", "third")
    assert [len(column["rows"]) for column in report["columns"]] == [2, 1]
    fingerprints, objectives, budgets = report["flags"]
    assert "fingerprints differ" in fingerprints and "third" in fingerprints
    assert "val/all_cells_accuracy for crm; val/macro_f1 for erm" in objectives
    assert "1 trial for crm; 2 trials for erm" in budgets

    workspace.resume("first", 2)
    assert "scored for 2 of its selections" in report_of(workspace, "first")["flags"][0]


def test_dropped_groups_are_averaged_seed_by_seed(workspace, tmp_path):
    table = vector_table(tmp_path / "rows.csv", CLASSES[:2], DOMAINS, noise=3)
    fixed = {"lp_iterations": 10, "lp_batch_size": 8}
    done = workspace.compare(["crm", "erm"], on_table(table, holdout="each", set=fixed))
    (column,) = every_format(workspace, done.id)["columns"]
    assert (column["scenarios"], len(column["held_out"]), len(column["pairs"])) == (4, 4, 1)
    for row in column["rows"]:
        # Trial 0 is the search's, and 1 and 2 are the fresh seeds.
        tested = [
            {x.trial: x for x in workspace._store.test_evaluations(id)} for id in row["sweeps"]
        ]
        by_seed = [fmean(each[seed].metrics["test/accuracy"] for each in tested) for seed in (1, 2)]
        wanted = {"mean": fmean(by_seed), "sd": stdev(by_seed), "n": 2}
        assert row["scores"]["test/accuracy"] == pytest.approx(wanted) and wanted["sd"] > 0


@pytest.mark.parametrize("seeds", [0, 1])
def test_too_few_seeds_give_scores_and_no_verdict(workspace, seeds):
    done = workspace.compare(["crm", "erm"], options(seeds=seeds, trials=1))
    (column,) = every_format(workspace, done.id)["columns"]
    assert (column["verdict"]["kind"], column["pairs"]) == ("undecided", [])
    score = column["rows"][0]["scores"]["ood_test/accuracy"]
    assert (score["sd"], score["n"]) == (None, 1)
    assert (column["rows"][0]["effort"]["fall"] is None) == (seeds == 0)


def test_without_test_rows_there_is_no_verdict(workspace, tmp_path):
    table = vector_table(
        tmp_path / "rows.csv", CLASSES, DOMAINS, split=lambda *row: ("train", "val")[row[2] % 2]
    )
    done = workspace.compare(["crm", "erm"], on_table(table))
    (column,) = every_format(workspace, done.id)["columns"]
    assert "no test rows" in column["verdict"]["detail"]
    assert column["measures"][0] == "val/accuracy"


def test_without_ood_rows_all_test_rows_decide(workspace, tmp_path):
    table = vector_table(tmp_path / "rows.csv", CLASSES, DOMAINS)
    done = workspace.compare(["crm", "erm"], on_table(table, holdout="none"))
    (column,) = every_format(workspace, done.id)["columns"]
    assert (column["judged"], column["unit"]) == ("test/all_cells_accuracy", "rows")
    assert not any("ood" in name for name in column["measures"])


def test_a_failed_member_is_named_and_the_others_are_judged(workspace):
    fixed = {"lp_iterations": 20, "eta": 1e300}
    done = workspace.compare(["crm", "group-dro", "erm"], options(trials=1, set=fixed))
    report = every_format(workspace, done.id)
    (column,) = report["columns"]
    assert (column["rows"][1]["state"], column["rows"][1]["scores"]) == ("failed", {})
    assert len(column["pairs"]) == 1 and "group-dro" in column["verdict"]["detail"]
    assert "group-dro has no result" in report["flags"][0]
    lone = every_format(workspace, done.sweeps[1])
    assert lone["columns"][0]["verdict"]["kind"] == "undecided"


def test_an_unfinished_comparison_shows_its_finished_sweeps(workspace, monkeypatch):
    method = METHODS.load("lc")
    plan = method.plan

    def stop_at_a_fresh_seed(self, task, seed):
        if seed:
            raise KeyboardInterrupt
        return plan(self, task, seed)

    monkeypatch.setattr(method, "plan", stop_at_a_fresh_seed)
    with pytest.raises(KeyboardInterrupt):
        workspace.compare(["crm", "lc", "erm"], options(name="cut"))
    (column,) = every_format(workspace, "cut")["columns"]
    assert [bool(row["scores"]) for row in column["rows"]] == [True, False, False]
    assert column["verdict"]["kind"] == "undecided"


def test_a_domain_that_the_metric_leaves_out_is_left_out_of_the_interval():
    labels, domains = np.zeros(12, int), np.repeat([0, 1, 2], 4)
    predicted = np.array([0, 0, 0, 1, 1, 1, 1, 0, 0, 0, 0, 0])
    assert unscored_domains(labels, domains, [(0.75, predicted)]) == [1]
    assert unscored_domains(labels, domains, [(0.25, predicted)]) == []


def test_bad_requests_name_the_fix(results):
    with pytest.raises(InputError, match="Did you mean 'markdown'"):
        results.report("trio", format="markdwn")
    with pytest.raises(NotFoundError, match="no sweep 'nothing'"):
        results.report("trio", "nothing")
    with pytest.raises(InputError, match="Name a sweep"):
        results.report()
