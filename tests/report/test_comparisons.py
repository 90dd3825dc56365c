"""Repeats, held-out domains, what a verdict holds for, and the model of a comparison."""

import csv
import io
import json
import shlex
from statistics import fmean

import pytest

from cgsweep import ConflictError, InputError, load_model
from cgsweep.experiments.preference import preferred_sweep
from cgsweep.report.render import FORMATS
from cgsweep.report.trade_off import trade_off
from tests.report.samples import options, report_of, vector_table

CLASSES, DOMAINS = ("bird", "cat", "dog"), ("art", "photo", "sketch")


@pytest.fixture
def on_table(tmp_path):
    def given(split=None, **changes):
        table = vector_table(tmp_path / "rows.csv", CLASSES, DOMAINS, noise=2, split=split)
        return options(dataset=str(table), data={}, trials=1, folds=0) | changes

    return given


def test_repeats_hold_out_other_cells_and_need_no_fresh_seeds(workspace, on_table):
    done = workspace.compare(["crm", "erm"], on_table(name="again", repeats=3, seeds=0))
    (column,) = report_of(workspace, done.id)["columns"]
    assert (column["scenario_kind"], column["noise"]) == ("draw", ["rows", "draws"])
    assert "draws of the held-out cells" in column["verdict"]["detail"]
    trained = [workspace.rows(id, "train") for id in column["rows"][0]["sweeps"]]
    assert len({frozenset(zip(x["domain"], x["label"], strict=True)) for x in trained}) == 3

    means = {
        row["name"]: fmean(workspace.best(id).objective.value for id in row["sweeps"])
        for row in column["rows"]
    }
    assert workspace.best(done.id).id == f"again-{max(means, key=means.get)}-draw-0"


@pytest.mark.parametrize(
    ("changes", "fix"),
    [
        ({"holdout": "art:cat"}, "--holdout"),
        ({"holdout": "none"}, "--holdout"),
        ({"holdout": "each-domain"}, "nothing to draw"),
        ({"holdout": "0.1", "repeats": 12}, "Use --repeats 9"),
        ({"repeats": 0}, "'repeats' cannot be 0"),
    ],
    ids=str,
)
def test_repeats_are_refused_where_there_is_nothing_to_draw(workspace, on_table, changes, fix):
    with pytest.raises(InputError, match=fix):
        workspace.compare(["crm"], on_table(**{"repeats": 2} | changes))
    assert not workspace.sweeps()


def test_each_held_out_domain_has_a_column(workspace, on_table):
    done = workspace.compare(["crm", "erm"], on_table(name="lodo", holdout="each-domain"))
    scores = [workspace.best(f"lodo-erm-{x}").test["ood_test/accuracy"].mean for x in DOMAINS]
    lines = workspace.report(done.id).partition("## Held-out domains\n\n")[2].splitlines()
    header, _, _, erm = ([x.strip("* ") for x in line.split("|")[1:-1]] for line in lines[:4])
    assert header == ["Method", *DOMAINS, "Mean"]
    shown = [float(cell.split()[0]) / 100 for cell in erm[1:]]
    assert shown == pytest.approx([*scores, fmean(scores)], abs=6e-4)
    _, line = csv.DictReader(io.StringIO(workspace.report(done.id, format="csv")))
    assert float(line["held_out:art"]) == pytest.approx(scores[0], abs=1e-6)
    with pytest.raises(ConflictError, match=r"Validation prefers (crm|erm), but"):
        workspace.best(done.id)


def test_test_rows_in_seen_cells_say_nothing_of_unseen_ones(workspace, on_table):
    def split(domain, label, number):
        unseen = (domain, label) == ("art", "cat")
        return "val" if unseen else ("train", "val", "test")[number % 3]

    done = workspace.compare(["crm", "erm"], on_table(split))
    for id in (done.id, done.sweeps[0]):
        (column,) = report_of(workspace, id)["columns"]
        assert column["judged"] == "test/balanced_accuracy" and "cells" not in column["noise"]
        detail = column["verdict"]["detail"]
        assert "holds for those only" in detail and "held-out" not in detail


def test_a_verdict_on_seen_cells_adds_the_estimate_from_folds(workspace, on_table, tmp_path):
    given, table = on_table(holdout="none", folds=2, seeds=0), tmp_path / "rows.csv"
    lines = table.read_text().splitlines()
    table.write_text("\n".join(line for line in lines if not line.endswith("cat,art")))
    best = workspace.best(workspace.launch(given | {"method": "crm"}).id)
    (column,) = report_of(workspace, best.id)["columns"]
    assert f"expect {100 * best.estimate.value:.1f}% over all cells" in column["verdict"]["detail"]


def test_rows_that_belong_together_count_once(workspace, on_table, tmp_path):
    given, table = on_table(data={"group": "patient"}), tmp_path / "rows.csv"
    header, *lines = table.read_text().splitlines()
    rows = (f"{line},p{number // 3}" for number, line in enumerate(lines))
    table.write_text("\n".join([f"{header},patient", *rows]))
    (column,) = report_of(workspace, workspace.compare(["crm", "erm"], given).id)["columns"]
    assert column["noise"] == ["seeds", "groups"]
    assert "groups of test rows" in column["verdict"]["detail"]


def test_a_verdict_mentions_a_clear_loss_on_seen_cells(results):
    (column,) = report_of(results, "trio-crm", "trio-erm")["columns"]
    crm, erm = (row["scores"]["id_test/accuracy"]["mean"] for row in column["rows"])
    (loss,) = column["verdict"]["id_losses"]
    assert (loss["against"], loss["difference"]) == ("erm", pytest.approx(crm - erm))
    assert f"loses {100 * (erm - crm):.1f} points of ID accuracy" in column["verdict"]["detail"]


def test_model_labelled_domains_are_named_with_every_result(workspace, on_table, cli, tmp_path):
    given = on_table(seeds=0)
    table = tmp_path / "rows.csv"
    lines = table.read_text().splitlines()
    lines[1::2] = [line.rpartition(",")[0] + "," for line in lines[1::2]]
    table.write_text("\n".join(lines))
    id = workspace.launch(given | {"method": "crm"}).id
    for format in FORMATS:
        assert "model-labelled" in workspace.report(id, format=format), format
    for command in ("best", "trials", "status"):
        assert "model-labelled" in cli(command, id).err, command
    # A model's user gets that note, and none of those on how the data was read and split.
    assert len(workspace.status(id).notes) > 1
    for command in (("export", id, tmp_path / "model"), ("predict", tmp_path / "model", table)):
        notes = [line for line in cli(*command).err.splitlines() if "In training" in line]
        assert len(notes) == 1 and "model-labelled" in notes[0], command


def test_a_comparisons_model_is_the_one_that_validation_prefers(results, cli, tmp_path):
    bests = {id: results.best(id) for id in results.status("trio").sweeps}
    wanted = max(bests.values(), key=lambda best: best.objective.value)
    assert results.best("trio") == wanted
    vectors = list(results.rows(wanted.id)["vector"])
    exported = load_model(results.export("trio", tmp_path / "model"))
    predictions = results.model(wanted.id).predict(vectors)
    assert results.model("trio").predict(vectors) == exported.predict(vectors) == predictions
    ran = cli("best", "trio", "--json")
    assert ran.json["id"] == wanted.id and f"Using {wanted.id}" in ran.err

    # The worst on validation is not taken, however good its test scores are.
    worst = min(bests.values(), key=lambda best: best.objective.value)
    perfect = {name: 1.0 for name in worst.model.metrics if "test/" in name}
    bests[worst.id] = worst.but(model=worst.model.but(metrics=worst.model.metrics | perfect))
    sweeps = {id: results.status(id) for id in bests}
    assert preferred_sweep(results.status("trio"), sweeps, bests.get) == wanted.id


def test_the_front_has_the_trials_that_no_other_beats_on_both(results):
    points = [(0.9, 0.5), (0.8, 0.7), (0.7, 0.6), (0.9, 0.4), (0.8, 0.7), (0.5, 0.9)]
    first = results.trials("trio-crm")[0].but(phase="search")
    trials = [
        first.but(number=number, metrics={"id_val/accuracy": seen, "ood_val/accuracy": unseen})
        for number, (seen, unseen) in enumerate(points)
    ]
    assert [trial.number for trial in trade_off(trials, "ood_val/accuracy").front] == [0, 1, 5]
    assert not trade_off(trials, "val/macro_f1").trials


def test_another_trial_can_be_taken(workspace, on_table, cli):
    sweep = workspace.launch(on_table(method="crm", trials=3, seeds=0))
    searched = [trial for trial in workspace.trials(sweep.id) if trial.phase == "search"]
    other = next(trial for trial in searched if trial.number != workspace.best(sweep.id).trial)
    assert "Pareto front" in cli("trials", sweep.id).out
    _, *arguments = shlex.split(cli("trials", sweep.id, "--command", other.name).out)
    taken = workspace.best(cli(*arguments, "--json").json["id"])
    assert taken.params == other.params
    assert taken.objective.value == other.metrics[sweep.objective]
    assert "has no trial 99" in cli("trials", sweep.id, "--command", 99).err


def test_an_auto_sweep_on_folds_shows_its_choice_and_its_folds(workspace, on_table, cli, tmp_path):
    spec = on_table(method="auto", name="own", set={}, folds=2, trials=2, seeds=1, refit=True)
    (tmp_path / "sweep.yaml").write_text(json.dumps(spec))
    launch = ("launch", "-f", tmp_path / "sweep.yaml")
    planned, launched, best = cli(*launch, "--dry-run").out, cli(*launch).out, workspace.best("own")
    assert best.reason in launched and f"{100 * best.estimate.low:.1f}" in launched
    assert best.refit_path in launched and f"of {best.method}," in launched
    hidden = ":".join(workspace._store.plan("own").folds[1][0])
    reports = [workspace.report("own", format=format) for format in ("table", "html")]
    assert all(f"Fold 2 hides {hidden}" in text for text in (planned, *reports))
    assert all(
        best.refit_uri in text and f"{100 * best.estimate.low:.1f}" in text for text in reports
    )
    assert "Pareto front" in reports[1] and "setting" in cli("trials", "own").out
