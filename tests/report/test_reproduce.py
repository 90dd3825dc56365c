import pytest

from cgsweep import InputError
from cgsweep.experiments.reproduce import draft
from cgsweep.report.definitions import definition, table_names
from cgsweep.sweep import loader
from cgsweep.sweep.launching.members import expand
from cgsweep.system.progress import silent
from tests import tiny
from tests.miniatures import MINIATURES, OPTIONS
from tests.report.samples import report_of

# For each table: its sweeps and runs, and one cell with its last published figure.
TABLES = {
    "cfa-table1": (80, 880, "domainnet", "CFA (WiSE)", 0.092),
    "cfa-table3": (16, 176, "fmow", "Unconstrained head", 0.385),
    "cfa-table4": (52, 572, "iwildcam", "CFA, trainable head", 0.184),
    "cfa-table5": (10, 40, "officehome", "2000 steps", 0.543),
    "cfa-table6": (6, 24, "officehome", "5 epochs", 0.523),
    "cfa-table8": (14, 56, "officehome", "CFA, labelled by CLIP", 0.52),
    "cfa-lambda": (6, 24, "fmow", "λ = 0.1", None),
    "crm-table": (205, 1640, "waterbirds", "CRM", 0.787),
}


def specs_of(workspace, table, **options):
    own = workspace._loader(silent)
    return expand(draft(table, options, own), own)


@pytest.mark.parametrize("table", table_names())
def test_a_full_dry_run_counts_the_runs_and_names_the_missing_data(cli, table):
    outline, paper = cli("reproduce", table, "--dry-run", "--json").json, definition(table)
    assert (outline["sweeps"], outline["runs"]) == TABLES[table][:2]
    wanted = dict.fromkeys(column.spec["dataset"] for column in paper.columns.values())
    assert [each["dataset"] for each in outline["missing"]] == list(wanted)
    for column in paper.columns.values():
        assert {*column.published, *column.without} <= paper.rows.keys()
        assert {len(figures) for figures in column.published.values()} <= {len(column.measures)}


@pytest.mark.parametrize(
    "table",
    # Table 5 fixes the number of probe steps, so it cannot be shortened.
    [pytest.param(x, marks=pytest.mark.slow if x == "cfa-table5" else ()) for x in table_names()],
)
def test_one_cell_runs_on_the_miniatures(cli, workspace, tmp_path, clip, cnn, table):
    *_, dataset, row, published = TABLES[table]
    MINIATURES[dataset](tmp_path / "data")
    shorter = ["--seeds", 2, "--set", "steps=2"]
    shorter += ["--set", "lp_iterations=5"] * (table != "cfa-table5")
    if table == "crm-table":
        own = ["--backbone", "resnet50", "--use-backbone", cnn, "--trials", 1]
    else:
        own = ["--backbone", "clip", "--use-backbone", clip]
    own += [x for name, value in OPTIONS[dataset].items() for x in ("--data", f"{name}={value}")]
    cell = ["--dataset", dataset, "--method", row, "--executor", "inline", "--name", "ours"]
    ended = cli("reproduce", table, *cell, *own, *shorter, "--json").json
    assert (ended["id"], ended["state"], ended["table"]) == ("ours", "finished", table)

    report = report_of(workspace, "ours")
    column = report["columns"][0]
    (found,) = column["rows"]
    assert [found["scores"][measure]["n"] for measure in column["measures"]] == [2, 2]
    assert found["published"].get(column["judged"], {}).get("mean") == published
    assert column["scenarios"] == (4 if table == "crm-table" else 1)
    assert all(x in report["departures"][0] for x in ("backbone=", "seeds=2", "steps=2"))
    fixed = definition(table).rows[row].get("set", {})
    assert fixed.items() <= workspace.best(ended["sweeps"][0]).params.items()
    for format in ("table", "markdown", "latex", "html") if published else ():
        written = workspace.report("ours", format=format)
        assert f"{100 * published:.1f}" in written and "Departures from the paper" in written


@pytest.mark.slow
@pytest.mark.parametrize("table", table_names())
def test_every_cell_passes_the_checks_of_a_launch(workspace, tmp_path, clip, cnn, table):
    tiny_backbones = {
        "clip": clip,
        "resnet50": cnn,
        "dinov2": tiny.hf_image_model(tmp_path / "dinov2"),
        "bert": tiny.hf_bert(tmp_path / "bert"),
    }
    columns = definition(table).columns.values()
    for dataset in {column.spec["dataset"] for column in columns}:
        MINIATURES[dataset](tmp_path / "data")
        found = specs_of(workspace, table, datasets=[dataset], data=OPTIONS[dataset])
        for each in {(x.column, x.row): x for x in found}.values():
            preview = workspace.preview(each.spec.but(backbone=tiny_backbones[each.spec.backbone]))
            # A setting that the paper fixes must not be left to the sampler.
            drawn = set(preview.plan.space.searched) - preview.plan.space.first.keys()
            assert each.spec.trials > 1 or not drawn


def test_the_one_trial_has_the_papers_setting(workspace, tmp_path):
    MINIATURES["domainnet"](tmp_path / "data")
    (found,) = specs_of(
        workspace,
        "cfa-table1",
        datasets=["domainnet"],
        backbones=["dinov2"],
        methods=["CFA"],
        data=OPTIONS["domainnet"],
        backbone=tiny.hf_image_model(tmp_path / "dinov2"),
    )
    wanted = {"lambda_domain": 1000, "lambda_ortho": 10, "epochs": 10, "lr": 5e-5}
    assert wanted.items() <= workspace.preview(found.spec).first_trial.items()


def test_crms_table_never_selects_on_the_dropped_group(workspace, tmp_path):
    MINIATURES["waterbirds"](tmp_path / "data")
    found = specs_of(workspace, "crm-table", datasets=["waterbirds"], set={"eta": 0.1})
    assert len(found) == 25 and {x.spec.select for x in found} == {"id_val/balanced_accuracy"}
    assert {x.row for x in found if x.spec.set} == {"GroupDRO"}
    one = specs_of(workspace, "crm-table", datasets=["waterbirds"], holdout="land:waterbird")
    assert {x.spec.holdout for x in one} == {("land:waterbird",), ("none",)}


def test_a_dry_run_loads_no_backbone(cli, tmp_path, monkeypatch):
    monkeypatch.delattr(loader.Loader, "backbone")
    MINIATURES["fmow"](tmp_path / "data")
    ran = cli("reproduce", "cfa-table1", "--dataset", "fmow", "--method", "cfa", "--dry-run")
    assert "4 sweeps and 44 runs" in ran.out and "missing" not in ran.out


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        ("cfa-tabel1", {}, "Did you mean 'cfa-table1'"),
        ("cfa-table1", {}, r"(?s)officehome is not in.*Also missing: domainnet, iwildcam, fmow"),
        ("cfa-table5", {"datasets": ["fmow"]}, "Choose from: officehome"),
        ("cfa-table5", {"backbones": ["dinov2"]}, "--use-backbone"),
        ("cfa-table1", {"backbones": "dinov2", "methods": "zero-shot"}, "Unknown method"),
        ("cfa-table1", {"backbone": "resnet50"}, "Say which one to replace"),
        ("cfa-table5", {"backbone": "clipp"}, "Did you mean 'clip'"),
        ("cfa-table5", {"set": {"lp_iterations": 5}}, "has its own lp_iterations"),
        ("cfa-table5", {"set": {"lamda_ortho": 5}}, "Did you mean 'lambda_ortho'"),
        ("cfa-table5", {"method": "cfa"}, "list them as `methods`"),
        ("cfa-table5", {"seeds": -1}, "'seeds' cannot be -1"),
    ],
)
def test_bad_options_are_refused(workspace, table, options, message):
    with pytest.raises(InputError, match=message):
        workspace.reproduce(table, options)
    assert workspace.sweeps() == []


def test_the_tables_are_listed(cli):
    assert {each["table"] for each in cli("reproduce", "--json").json} == TABLES.keys()
