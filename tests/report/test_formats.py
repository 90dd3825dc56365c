import csv
import io
import re
import shlex
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from html.parser import HTMLParser

import matplotlib
import numpy as np
import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from cgsweep import SweepSpec, Workspace
from cgsweep.report.analysis import build_report
from cgsweep.report.html.charts import comparison_charts
from cgsweep.report.html.features import variance_shares
from cgsweep.report.html.plotting import plot_style
from cgsweep.report.launch_command import launch_command, sweep_file
from cgsweep.report.results import load_groups
from cgsweep.system.formatting import single_line
from tests import tiny
from tests.report.samples import AWKWARD_CLASSES, AWKWARD_DOMAINS, options, report_of, vector_table
from tests.specs import quick

CELLS = [f"{AWKWARD_DOMAINS[i % 3]}:{name}" for i, name in enumerate(AWKWARD_CLASSES)]


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.texts, self.ids, self.links = set(), [], set(), set()
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.ids |= {value for name, value in attributes if name == "id"}
        self.links |= {value for name, value in attributes if name.endswith(("src", "href"))}

    def handle_data(self, data):
        self.texts.append(data)


def test_names_stay_text_in_html(results):
    html = results.report("awkward", format="html")
    page = Page(html)
    assert {*AWKWARD_DOMAINS, *AWKWARD_CLASSES} <= set(page.texts)
    assert "script" not in page.tags and "<b>|" not in html
    assert page.links <= {f"#{id}" for id in page.ids} and "url(" not in html


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", [r"$\frac{$", "猫 बिल्ली", '"><script>&amp;', "a\x1b\uffff"])
def test_names_stay_text_in_plots(results, name):
    (group,) = load_groups(results._store, ["trio"])
    group.methods[0].name = name
    (column,) = build_report(results._store, ["trio"], [group]).columns
    with plot_style():
        differences, accuracies, _ = (Page(each.svg) for each in comparison_charts(column, group))
    assert f"{single_line(name)} − erm" in differences.texts
    assert any(tooltip.startswith(f"{single_line(name)}: ") for tooltip in accuracies.texts)
    assert not (differences.tags | accuracies.tags) & {"script", "a"}


def test_the_page_ignores_the_users_plot_settings_and_other_threads(results):
    alone = results.report("trio-erm", format="html")
    with matplotlib.rc_context({"text.usetex": True, "font.size": 30}):
        with ThreadPoolExecutor(3) as pool:
            pages = set(pool.map(lambda id: results.report(id, format="html"), ["trio-erm"] * 3))
        assert matplotlib.rcParams["font.size"] == 30
    assert pages == {alone}


def test_names_stay_text_in_markdown(results):
    page = Page(MarkdownIt().enable("table").render(results.report("awkward")))
    assert set(CELLS) <= set(page.texts)
    assert not page.tags & {"script", "b", "em"}


def test_names_stay_text_in_latex(results):
    latex = results.report("awkward", format="latex")
    assert r"+照片\textbackslash{}:a\_b 5\% & " in latex
    assert r"@\textless{}b\textgreater{}\textbar{}\&:=SUM(1) & " in latex
    assert not re.search(r"(?<!\\)[%_#]|[<>±−]", latex.partition("\n")[2])
    for sides, body in re.findall(r"\\begin\{tabular}\{(\w+)}(.*?)\\end", latex, re.S):
        rows = [line for line in body.splitlines() if line.endswith(r"\\")]
        assert {len(re.split(r"(?<!\\)&", row)) for row in rows} == {len(sides)}


def test_a_spreadsheet_finds_no_formula(results):
    lines = list(csv.DictReader(io.StringIO(results.report("awkward", format="csv"))))
    for line, row in zip(lines, report_of(results, "awkward")["columns"][0]["rows"], strict=True):
        assert line["data"] == "'=a_b,%.csv"
        assert line["weakest_domain"] == "'" + row["weakest"]["domain"]
        assert line["weakest_label"].lstrip("'") == row["weakest"]["label"]
        wanted = row["scores"]["ood_test/accuracy"]["mean"]
        assert float(line["ood_test/accuracy"]) == pytest.approx(wanted, abs=1e-6)


def test_a_terminal_table_lines_up_and_obeys_no_escape(results):
    lines = results.report("awkward", format="table").splitlines()
    rows = [line for line in lines if line.startswith(tuple(CELLS))]
    assert len(rows) == 4 and len(set(map(cell_len, rows))) == 1
    assert single_line("a\x1b[2J\nb") == r"a\x1b[2J b"


@pytest.mark.slow
def test_names_reach_mlflow_with_the_report_and_the_model(workspace, mlflow_on, tmp_path):
    from mlflow import MlflowClient

    table = vector_table(tmp_path / "=a_b,%猫.csv", AWKWARD_CLASSES, AWKWARD_DOMAINS)
    fixed = {"lp_iterations": 20, "test_prior": {CELLS[1]: 2}}
    spec = quick(dataset=table, data={}, holdout=CELLS, set=fixed, trials=1, seeds=0)
    done = Workspace(workspace.home).launch(spec)
    assert done.state == "finished" and not [note for note in done.notes if "MLflow" in note]
    assert MlflowClient(workspace.tracking_uri).get_model_version_by_alias(done.id, "best")
    (attached,) = workspace.home.rglob("report.html")
    assert set(AWKWARD_CLASSES) <= set(Page(attached.read_text("utf-8")).texts)


def test_the_page_has_every_part(results):
    texts = " ".join(Page(results.report("trio", format="html")).texts)
    plan = results._store.plan("trio-crm")
    parts = ("ID against OOD", "Best score against compute", "Importance", "Feature geometry")
    for part in (*parts, "cgsweep launch crm", plan.fingerprint, plan.versions["torch"]):
        assert part in texts
    for trial in results.trials("trio-crm")[:6]:
        assert f"{trial.name}: " in texts  # The tooltip of its marker.


def test_frozen_sweeps_say_so_and_share_one_plot_of_features(workspace, cnn, tmp_path):
    given = options(dataset=tiny.image_folder(tmp_path / "images"), data={}, backbone=cnn, set={})
    done = workspace.compare(["lp", "crm"], given | {"frozen": True, "trials": 1, "seeds": 0})
    texts = Page(workspace.report(done.id, format="html")).texts
    assert any(f"{cnn} (frozen)" in text for text in texts)
    assert texts.count("Frozen features") == 1 and "lp and crm" in texts


def test_every_methods_notes_and_lost_trials_are_shown(results):
    (group,) = load_groups(results._store, ["trio"])
    last = group.methods[-1].first
    notes = ("A node was lost.", "The cache saved 9.0 s.", "2 of 6 trials failed, so a better...")
    last.sweep = last.sweep.but(notes=notes, trials_failed=2)
    report = build_report(results._store, ["trio"], [group])
    assert "lc: A node was lost." in report.columns[0].notes
    assert "cache saved" not in " ".join(report.columns[0].notes)
    assert [flag for flag in report.flags if flag.startswith("2 of 6 trials failed in trio-lc")]
    assert report.model_dump_json().count("trials failed") == 1


def test_the_heat_map_marks_the_cells_that_training_lacks(results):
    html = results.report("trio-erm", format="html")
    cells = re.findall(r'<td class="s\d+( held)? (\w+)" title="\d+ \w+ rows">([\d.]+)<', html)
    rows = results.rows("trio-erm", "train")
    assert sum(bool(held) for held, *_ in cells) == 36 - len(rows.groupby(["label", "domain"])) > 0
    ood = np.mean([float(score) for held, split, score in cells if held and split == "test"]) / 100
    assert ood == pytest.approx(results.best("trio-erm").test["ood_test/accuracy"].mean, abs=0.0005)


@pytest.mark.parametrize("warned", [True, False])
def test_a_winner_at_the_edge_of_its_range_is_pointed_out(workspace, warned):
    # Only the largest step leaves the random start, and a list of choices has no edge.
    space = {"low": 1e-9, "high": 0.1, "log": True} if warned else [1e-9, 0.1]
    fixed = {"lp_iterations": 50, "head_init": "random"}
    done = workspace.launch(quick(space={"lp_lr": space}, set=fixed, sampler="grid", seeds=0))
    html = workspace.report(done.id, format="html")
    assert ("edge of its range" in html) == warned == ("lp_lr is at the high edge" in html)


def test_a_winner_inside_its_range_is_not_pointed_out(workspace):
    space = {"lp_lr": {"low": 1e-15, "high": 1e13, "log": True}}
    fixed = {"lp_iterations": 50, "head_init": "random"}
    done = workspace.launch(quick("lc", space=space, set=fixed, sampler="grid", seeds=0))
    assert workspace.best(done.id).params["lp_lr"] == pytest.approx(0.1)
    assert "edge of its range" not in workspace.report(done.id, format="html")


def test_a_fine_tune_shows_features_before_and_after(workspace, cnn, tmp_path):
    images = tiny.image_folder(tmp_path / "images", 20)
    spec = quick("cfa", dataset=images, data={}, backbone=cnn, holdout="photo:cat", trials=2)
    done = workspace.launch(spec | {"seeds": 0, "set": {"lp_iterations": 20, "steps": 3}})
    sample = workspace._store.attachment(done.id, "geometry")
    assert len(set(zip(sample["labels"], sample["domains"], strict=True))) == 6
    assert sample["ood"].any() and not np.allclose(sample["before"], sample["after"])
    accuracy = sample["validation_hits"].sum() / sample["validation_rows"].sum()
    assert accuracy == pytest.approx(workspace.best(done.id).model.metrics["val/accuracy"])
    assert {"Before", "After", "Blends"} <= set(
        Page(workspace.report(done.id, format="html")).texts
    )


def test_shares_tell_a_sum_of_class_and_domain_from_an_interaction():
    cells = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
    assert variance_shares(cells * [2.0, 1], cells) == pytest.approx((0.8, 0.2, 0))
    assert variance_shares(np.array([[0.0], [1], [1], [0]]), cells) == pytest.approx((0, 0, 1))
    assert variance_shares(cells[:3] * 1.0, cells[:3]) is None


@pytest.mark.parametrize("id", ["trio-crm", "awkward-erm"])
def test_the_command_and_the_spec_repeat_the_sweep(results, cli, tmp_path, id):
    sweep = results.status(id)
    _, *arguments = shlex.split(launch_command(sweep))
    plan = cli(*arguments, "--dry-run", "--json").json["plan"]
    assert plan == results._store.plan(id).model_dump(mode="json") | {
        "data_root": plan["data_root"]
    }
    for text in ("1e5", "-1e5", "+1e3", ".5e3"):
        sweep = sweep.but(spec=sweep.spec.but(holdout=text, set={"lp_lr": 1e-5}))
        (tmp_path / "sweep.yaml").write_text(sweep_file(sweep), encoding="utf-8")
        assert SweepSpec.from_file(tmp_path / "sweep.yaml") == sweep.spec.but(name=None)


@pytest.mark.parametrize(
    ("name", "format"), [("r.html", "html"), ("r.md", "markdown"), ("a/r.TEX", "latex")]
)
def test_the_format_follows_the_files_name(results, cli, tmp_path, name, format):
    assert cli("report", "trio", "--out", tmp_path / name).code == 0
    assert (tmp_path / name).read_text("utf-8") == results.report("trio", format=format)


def test_the_command_prints_a_table_or_one_json_value(results, cli, tmp_path):
    assert cli("report", "trio").out == results.report("trio", format="table")
    assert cli("report", "trio", "--json").json == report_of(results, "trio")
    assert cli("report", "trio", "--format", "csv", "--json").json["report"].startswith("data,")
    for bad, fix in (
        (["--out", tmp_path / "r.pdf"], "--format"),
        (["--format", "pdf"], "Choose from"),
        (["--format", "csv", "--out", tmp_path], "Cannot write"),
    ):
        ran = cli("report", "trio", *bad)
        assert (ran.code, ran.out) == (2, "") and fix in ran.err


def test_text_reports_load_no_heavy_library(results):
    code = (
        "import sys, cgsweep\n"
        "for format in ('table', 'markdown', 'latex', 'csv', 'json'):\n"
        "    cgsweep.Workspace().report('trio', format=format)\n"
        "print(sorted({'torch', 'ray', 'mlflow', 'optuna', 'matplotlib'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "[]"
