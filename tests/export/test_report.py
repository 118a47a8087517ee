"""The HTML report, as the command and a script write it."""

import re
from datetime import date
from html.parser import HTMLParser

import pytest
from support import age
from support.postprocessing import write_postprocess
from support.projects import write_project
from support.sweep import write_sweep_run
from support.writers import blobs, write_map, write_relion_iteration, write_training

import expmonitor
from expmonitor.export import report
from expmonitor.model.location import parse_location
from expmonitor.monitor.set_monitor import ExpSetMonitor
from expmonitor.record import Recorder
from expmonitor.workspace.workspace import Workspace

MARKUP = '<img src="x" onerror="go()"><script>go()</script>{{ 7 * 7 }}'


class Page(HTMLParser):
    """The text, the elements and the table rows of a saved page."""

    def __init__(self, path):
        super().__init__()
        self.text, self.elements, self.rows, self._is_in_cell = "", [], [], False
        self.feed(path.read_text(encoding="utf-8"))
        self.rows = [[cell.strip() for cell in row] for row in self.rows]
        self.figures = [attributes["alt"] for tag, attributes in self.elements if tag == "img"]

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")
            self._is_in_cell = True

    def handle_endtag(self, tag):
        self._is_in_cell &= tag not in ("td", "th")

    def handle_data(self, data):
        self.text += data
        if self._is_in_cell:
            self.rows[-1][-1] += data


@pytest.fixture
def out(tmp_path):
    return tmp_path / "report.html"


@pytest.fixture
def sweep(runs):
    for lr in (0.6, 0.3):
        for seed in (1, 2):
            write_sweep_run(runs, lr, seed)
    return runs


def write_finished_project(root):
    write_project(root, {"PostProcess/job001": ()})
    job = write_postprocess(root / "PostProcess/job001")
    (job / "RELION_JOB_EXIT_SUCCESS").touch()
    write_map(job / "postprocess.mrc", blobs(32))
    return job


def test_a_sweep_is_ranked_with_the_parameters_that_differ(sweep, cli, out):
    age(sweep, 86400)
    done = cli("export", sweep, "-o", out)
    page = Page(out)
    assert (done.status, done.err) == (0, "") and date.today().isoformat() in page.text and len(page.figures) == 1
    assert [row[1] for row in page.rows if "±" in row[0]] == ["lr=0.3", "lr=0.6"]
    assert page.rows[-5] == ["run", "state", "val_loss (last)", "lr", "seed"]
    assert page.rows[-4] == ["lr0.3_seed1", "quiet", "0.1", "0.3", "1"] and page.rows[-1][2:] == ["0.4", "0.6", "2"]


def test_a_script_and_the_command_write_the_same_filtered_page(sweep, cli, out):
    cli("export", sweep, "--where", "lr<0.5", "-o", out)
    from_command = Page(out)
    with expmonitor.open(sweep, where="lr<0.5") as found:
        found.report(str(out))
    assert Page(out).rows == from_command.rows and "lr<0.5" in Page(out).text and "lr0.6" not in Page(out).text


def test_text_stays_text_and_secrets_stay_out(runs, cli, out, tmp_path):
    with pytest.raises(RuntimeError), Recorder(runs, {"model": MARKUP, "api_key": "hunter2"}) as recorder:
        recorder.train(1, loss=1.0)
        raise RuntimeError(f"{MARKUP} password=hunter2")
    write_training(runs / "other", model="net")
    workspace = Workspace(locations=[str(runs)])
    workspace.annotate(str(runs / "other"), name=f"mine {MARKUP}", note=f"See\n{MARKUP} HF_TOKEN=hunter2", tags=("ok",))
    (tmp_path / "w.json").write_text(workspace.text(), encoding="utf-8")
    assert cli("export", "--workspace", tmp_path / "w.json", "-o", out).status == 0
    page = Page(out)
    assert page.rows[0][:2] == ["failed", "runs/run001"] and f"RuntimeError: {MARKUP}" in page.rows[0][2]
    assert f"mine {MARKUP}" in page.text and f"See{MARKUP} HF_TOKEN=***#ok" in page.text and "hunter2" not in page.text
    assert not {"script", "svg", "link", "iframe"} & {tag for tag, _ in page.elements}
    targets = [each.get("src") or each.get("href") for _, each in page.elements]
    assert all(re.match("data:image/png;base64,|#", each) for each in targets if each)
    assert any(each.get("content", "").startswith("default-src 'none'") for _, each in page.elements)


def test_a_remote_projects_map_is_fetched_unless_offline(runs, cli, sshd, setup, out):
    write_finished_project(runs)
    with ExpSetMonitor.at([parse_location(f"cluster:{runs}")], setup(no_maps=True)) as monitors:
        monitors.update()  # This caches everything but the map.
    offline = cli("export", f"cluster:{runs}", "--offline", "-o", out)
    assert offline.status == 1 and "postprocess.mrc" in offline.err and "postprocess.mrc" in Page(out).text
    assert (
        Page(out).figures == ["FSC of PostProcess/job001, 3.33 Å (masked, by the job)"]
        and "was not connected" in Page(out).text
    )
    assert cli("export", f"cluster:{runs}", "-o", out).status == 0
    assert Page(out).figures == [
        "Best map: 3.33 Å, PostProcess/job001; FSC of PostProcess/job001, 3.33 Å (masked, by the job)"
    ]
    assert "was not connected" not in Page(out).text


def test_a_script_fetches_a_map_that_no_poll_downloads(runs, sshd, setup, out):
    write_finished_project(runs)
    with ExpSetMonitor.at([parse_location(f"cluster:{runs}")], setup(no_maps=True)) as monitors:
        monitors.update()
        monitors.report(out)
    assert Page(out).figures[0].startswith("Best map")


def test_a_projects_running_job_shows_its_curves_and_map(runs, cli, out):
    write_finished_project(runs)
    write_project(runs, {"PostProcess/job001": (), "Refine3D/job002": ()}, {"Refine3D/job002": "Running"})
    for iteration in (1, 2):
        write_relion_iteration(runs / "Refine3D/job002", iteration)
    assert cli("export", runs, "-o", out).status == 0
    assert "Curves" in Page(out).text and "Map of Refine3D/job002" in Page(out).text


def test_a_damaged_map_costs_only_its_picture(runs, cli, out):
    (write_finished_project(runs) / "postprocess.mrc").write_bytes(b"no map" * 400)
    assert cli("export", runs, "-o", out).status == 1
    assert (
        Page(out).figures == ["FSC of PostProcess/job001, 3.33 Å (masked, by the job)"]
        and "postprocess.mrc" in Page(out).text
    )


def test_a_run_or_figure_that_raises_costs_only_itself(sweep, cli, out, monkeypatch):
    monkeypatch.setattr(
        report, "differing_settings", lambda runs: [] * (1 // all(run.name != "lr0.3_seed2" for run in runs))
    )
    monkeypatch.setattr(report, "preview", lambda *arguments: 1 // 0)
    assert cli("export", sweep, "-o", out).status == 1
    page = Page(out)
    assert [row[0] for row in page.rows[-4:]] == ["run", "lr0.3_seed1", "lr0.6_seed1", "lr0.6_seed2"]
    assert "lr0.3_seed2 could not be listed" in page.text and "could not be drawn" in page.text


def test_refusals(sweep, cli, out):
    assert cli("export", sweep, "--metric", "val_loss", "-o", out).status == 2
    assert cli("export", sweep, "--where", "lr>9", "-o", out).status == 1 and not out.exists()
    out.hardlink_to(sweep / "lr0.3_seed1/metrics.csv")
    assert cli("export", sweep, "-o", out).status == 1 and out.read_text(encoding="utf-8").startswith("step")
