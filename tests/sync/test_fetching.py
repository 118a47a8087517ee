"""Downloading the files of remote runs into the cache."""

import os
import resource
import shutil
import stat
import subprocess
import sys
import time

import numpy as np
import pytest
from support import age, eventually, found_in
from support.sshd import Sshd
from support.writers import BEGAN, blobs, scalar_record, write_cryo, write_map, write_relion_iteration

from expmonitor import MonitorError
from expmonitor.model.location import parse_location
from expmonitor.monitor.host_driver import Link
from expmonitor.readers.decoders.values.pickles import MAX_PICKLE
from expmonitor.remote.ssh import login
from expmonitor.sync.cache.store import Cache


def cached(name):
    return {path.relative_to(path.parents[1]) for path in found_in(Cache().root, name) if "files" in path.parts}


@pytest.mark.parametrize("name", ["a b", 'it\'s "so"', "$HOME `id`", "-rf", "größe µ 環", "a[1]*", "50%"])
def test_any_name_works(sshd, runs, read, follow, name):
    write_cryo(runs / name)
    assert read(f"cluster:{runs / name}").step == 20
    assert [run.name for run in follow(f"cluster:{runs}")()] == [name]


def test_new_runs_are_picked_up_and_a_missing_folder_waits(sshd, runs, watch):
    watcher = watch(f"cluster:{runs}/later")
    eventually(lambda: [each.run.state for each in watcher.runs] == ["waiting"])
    write_cryo(runs / "later/a")
    eventually(lambda: watcher.steps() == [20])
    write_cryo(runs / "later/deep/b", 30)
    eventually(lambda: watcher.steps() == [20, 30])


def test_a_glob_finds_only_what_it_names(sshd, runs, follow):
    for name in ("lr1/run", "lr2/run", "other/run"):
        write_cryo(runs / name)
    assert [run.name for run in follow(f"cluster:{runs}/lr*")()] == ["lr1/run", "lr2/run"]


def test_only_changed_files_travel_and_nothing_is_written_to_the_run(proxy, runs, follow):
    write_cryo(runs, density=np.random.default_rng(0).random((64,) * 3))
    write_map(runs / "model-000010.mrc", blobs())
    (runs / "like").write_bytes(os.urandom(1 << 20))
    age(runs, 3600)
    before = {path: path.stat().st_mtime_ns for path in [runs, *runs.iterdir()]}
    update = follow(f"cluster:{runs}")
    update()
    assert {path.name for path in cached("*")} >= {"stat", "diag", "model.mrc", "dmodel.mrc"}
    assert not cached("like") and not cached("model-0*")
    proxy.bytes = 0
    update()
    assert proxy.bytes < 4000
    assert before == {path: path.stat().st_mtime_ns for path in [runs, *runs.iterdir()]}
    assert stat.S_IMODE(Cache().root.stat().st_mode) == 0o700


@pytest.mark.parametrize(
    ("name", "line"),
    [
        ("metrics.csv", lambda step: f"{step},{step / 7}\n".encode() if step else b"step,loss\n0,0\n"),
        ("metrics.jsonl", lambda step: f'{{"step": {step}, "loss": {step / 7}}}\n'.encode()),
        ("events.out.tfevents.1.host", lambda step: scalar_record("loss", step, step / 7)),
    ],
)
def test_a_growing_log_costs_only_its_new_bytes(proxy, runs, follow, name, line):
    (runs / name).write_bytes(b"".join(map(line, range(50_000))))
    update = follow(f"cluster:{runs}")
    update()
    proxy.bytes = 0
    with (runs / name).open("ab") as log:
        log.write(b"".join(map(line, range(50_000, 50_030))))
    assert len(update()[0].series["loss"]) == 50_030
    assert proxy.bytes < 16_000


@pytest.mark.parametrize("name", ["stat", "diag", "model.mrc"])
@pytest.mark.parametrize("kept", [0, 0.5, None])
def test_a_torn_or_missing_file_never_replaces_a_good_copy(sshd, runs, follow, read, name, kept):
    update = follow(f"cluster:{write_cryo(runs)}")
    update()
    whole = (runs / name).read_bytes()
    (runs / name).unlink() if kept is None else (runs / name).write_bytes(whole[: int(len(whole) * kept)])
    for run in (update()[0], read(f"cluster:{runs}")):
        assert (run.step, run.params["iteration"]) == (20, 20)
        assert np.array_equal(run.volume("model").load().data, blobs() * 20)
    write_cryo(runs, 25)
    (run,) = update()
    assert (run.step, run.problems) == (25, ())


def test_a_map_rewritten_within_one_second_is_noticed(sshd, runs, follow):
    update = follow(f"cluster:{write_cryo(runs)}")
    update()
    stamp = (runs / "model.mrc").stat()
    write_map(runs / "model.mrc", blobs(seed=5))
    os.utime(runs / "model.mrc", ns=(stamp.st_atime_ns, stamp.st_mtime_ns))
    assert np.array_equal(update()[0].volume("model").load().data, blobs(seed=5))


@pytest.mark.parametrize("hours", [-7, 7])
def test_a_wrong_remote_clock_changes_nothing(sshd, runs, follow, hours):
    update = follow(f"cluster:{runs}")
    for count in (20, 30, 40):
        age(write_cryo(runs, count), hours * 3600 - count)
        (run,) = update()
        assert run.step == count
    assert run.state == "running"


def test_offline_makes_no_call_and_shows_the_copy(sshd, proxy, runs, cli):
    place = f"cluster:{write_cryo(runs / 'a').parent}"
    online = cli("export", place, "-o", "-")
    shutil.rmtree(runs / "a")
    assert cli("export", place, "-o", "-").out == online.out  # purged there, kept here
    calls = proxy.connections
    assert cli("export", place, "--offline", "-o", "-") == online
    assert "s ago" in cli("list").out and cli("list", "--json").json[0]["step"] == 20
    assert proxy.connections == calls
    sshd.stop()
    unreachable = cli("export", place, "-o", "-")
    assert (unreachable.status, unreachable.out) == (1, online.out)


def test_an_overwritten_history_is_kept_but_not_listed(sshd, runs, follow, cli):
    update = follow(f"cluster:{write_cryo(runs, 40)}")
    update()
    write_cryo(runs, 5, began=BEGAN + 9000)
    assert [run.step for run in update()] == [5]
    assert [run["step"] for run in cli("list", "--json").json] == [5]
    (attempt,) = follow(f"cluster:{runs}#attempt-1")()
    assert attempt.step == 40 and np.array_equal(attempt.volume("model").load().data, blobs() * 40)


def test_a_relion_job_is_followed_iteration_by_iteration(proxy, runs, follow):
    update = follow(f"cluster:{runs}")
    write_relion_iteration(job := runs / "Class3D/job002", 0)
    for number in range(1, 6):
        write_relion_iteration(job, number)
        whole = (model := job / f"run_it{number:03}_model.star").read_text()
        model.write_text(whole[: whole.index("data_model_class_2")])
        assert update()[0].step == (number - 1 or None)
        model.write_text(whole)
        (run,) = update()
        assert run.series["rlnCurrentResolution"].values.tolist() == [48 / n for n in range(1, number + 1)]
        assert np.array_equal(run.volume("class002").load().data, blobs(seed=2) * number)
    assert run.state == "finished" and len(cached("*_data.star")) == 6  # each was small, and once the newest
    inodes = {path: path.stat().st_ino for path in found_in(Cache().root, "*.star")}
    update()
    assert inodes == {path: path.stat().st_ino for path in found_in(Cache().root, "*.star")}


def test_all_maps_fetches_checkpoints(sshd, runs, cli):
    write_map(write_cryo(runs) / "model-000010.mrc", blobs())
    assert cli("sync", f"cluster:{runs}", "--all-maps").status == 0
    assert cached("model-000010.mrc")


@pytest.mark.usefixtures("transport")
def test_a_stalled_link_is_noticed_and_delays_no_other_host(sshd, proxy, runs, watch, monkeypatch):
    assert login.STALL_SECONDS < 30
    monkeypatch.setattr(login, "STALL_SECONDS", 4)
    sshd.config.write_text(sshd.config.read_text() + sshd.entry("other"))
    watcher = watch(f"cluster:{write_cryo(runs)}", f"other:{runs}")
    eventually(lambda: watcher.steps() == [20, 20])
    proxy.flowing.clear()
    write_cryo(runs, 30)
    eventually(lambda: watcher.steps() == [20, 30])
    eventually(lambda: watcher.hosts[0].link == Link.ERROR)
    assert "stalled" in watcher.hosts[0].messages[0]
    proxy.flowing.set()
    eventually(lambda: watcher.steps() == [30, 30])


def test_a_large_map_shows_progress_holds_up_no_curve_and_can_be_cancelled(proxy, runs, watch):
    write_cryo(runs, density=np.zeros((300,) * 3, np.float32))
    proxy.pause = 0.02
    watcher = watch(f"cluster:{runs}")
    eventually(lambda: (progress := watcher.hosts and watcher.hosts[0].progress) and progress.done > 500_000)
    assert watcher.steps() == [20]
    (runs / "stat").write_bytes((write_cryo(runs.parent / "later", 30) / "stat").read_bytes())
    eventually(lambda: watcher.steps() == [30])
    assert watcher.hosts[0].progress.name == "model.mrc"
    watcher.cancel_transfers()
    eventually(lambda: not watcher.hosts[0].progress and "cancelled" in str(watcher.runs[0].run.problems))
    assert not cached("model.mrc") and not found_in(Cache().root, "part-*")


def test_a_slow_file_is_not_fetched_again_at_once(proxy, runs, watch):
    write_cryo(runs, density=np.zeros((128,) * 3))
    proxy.pause = 0.012  # over 3 s for the map
    watcher = watch(f"cluster:{runs}")
    eventually(lambda: cached("model.mrc"))
    proxy.bytes = 0
    write_cryo(runs, 30, density=np.ones((128,) * 3))
    eventually(lambda: watcher.steps() == [30])
    polls = set()
    eventually(lambda: polls.add(watcher.runs[0].checked) or len(polls) > 5)
    assert proxy.bytes < 1 << 20


def test_ended_runs_are_polled_less_often(sshd, runs, watch):
    write_cryo(runs / "done", 100), write_cryo(runs / "going", 50)
    age(runs / "done", 3600)
    watcher, checks = watch(f"cluster:{runs}"), [set(), set()]
    eventually(lambda: watcher.steps() == [100, 50])
    while len(checks[1]) < 30:
        for seen, each in zip(checks, watcher.runs, strict=True):
            seen.add(each.checked)
        time.sleep(0.01)
    assert len(checks[0]) < 15


def test_a_full_disk_is_reported_and_costs_no_copy(sshd, runs, cli):
    place = f"cluster:{write_cryo(runs)}"
    cli("sync", place)
    write_cryo(runs, 60)
    limit = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))  # noqa: E731
    full = subprocess.run([sys.executable, "-m", "expmonitor", "sync", place], preexec_fn=limit, capture_output=True)
    assert full.returncode == 1 and b"disk is full" in full.stderr and b"Traceback" not in full.stderr
    assert cli("list", "--json").json[0]["step"] == 20
    assert cli("list", "--json", place).json[0]["step"] == 60


def test_a_file_over_the_limit_is_refused_unfetched(proxy, runs, cli):
    os.truncate(write_cryo(runs) / "stat", MAX_PICKLE + 1)
    refused = cli("sync", f"cluster:{runs}")
    assert refused.status == 1 and "stat: it is 537 MB or more, over the limit" in refused.err
    assert proxy.bytes < 1 << 20


@pytest.mark.parametrize("prefix", ["", "cluster:"])
def test_looping_links_end_and_depth_is_limited(sshd, runs, cli, prefix):
    write_cryo(runs / "a")
    (runs / "a/up").symlink_to(runs)
    (runs / "self").symlink_to(runs / "self")
    os.mkfifo(runs / "metrics.csv")
    assert [run["name"] for run in cli("list", "--json", f"{prefix}{runs}").json] == ["a"]
    write_cryo(runs.joinpath(*"bcdefghijklm"))
    listed = cli("list", "--json", f"{prefix}{runs}")
    assert listed.status == 1 and "10 folders deep" in listed.err and len(listed.json) == 1


@pytest.mark.parametrize("name", ["../x", "/etc/x", "a/../../x", ""])
def test_a_remote_name_cannot_leave_the_cache(name):
    copy = Cache().copy_of(parse_location("cluster:../../.."))
    assert Cache().root in copy.folder.resolve().parents
    with pytest.raises(MonitorError, match="leave the cache"):
        copy.path(name)


def test_a_damaged_manifest_is_reported_and_rebuilt(sshd, runs, cli):
    cli("sync", f"cluster:{write_cryo(runs)}")
    found_in(Cache().root, "manifest.json")[0].write_text("{")
    assert "manifest.json: cannot be read" in cli("list").err
    cli("sync", f"cluster:{runs}")
    assert cli("list", "--json").json[0]["step"] == 20


def test_one_run_under_two_spellings_counts_once(sshd, runs, cli, watch, tmp_path):
    write_cryo(runs / "ring")
    (tmp_path / "link").symlink_to(runs)
    both = [f"cluster:{runs}", f"cluster:{tmp_path}/link"]
    for place in both:
        cli("sync", place)
    for words in (both, [*both, "--offline"], [], [runs, tmp_path / "link"]):
        listed = cli("list", "--json", *words)
        assert ([run["step"] for run in listed.json], listed.err) == ([20], "")
    watcher = watch(runs, tmp_path / "link")
    eventually(lambda: watcher.steps() == [20])
    watcher.remove(parse_location(str(runs)))
    eventually(lambda: [each.run.location for each in watcher.runs] == [f"{tmp_path}/link/ring"])


def test_runs_of_one_name_on_two_hosts_stay_apart(sshd, runs, cli, closing, tmp_path):
    second = closing(Sshd(tmp_path / "second"))
    sshd.config.write_text(sshd.entry("cluster") + second.entry("other"))
    listed = cli("list", "--json", f"cluster:{write_cryo(runs / 'ring')}", f"other:{runs}/ring")
    assert len({run["name"] for run in listed.json}) == len(Cache().copies([])) == 2


def test_a_pickle_that_runs_code_is_refused_over_ssh_too(sshd, runs, cli):
    (write_cryo(runs) / "diag").write_bytes(b"cos\nmkdir\n(V" + str(runs / "ran").encode() + b"\ntR.")
    listed = cli("list", "--json", f"cluster:{runs}")
    assert listed.status == 1 and "os.mkdir" in listed.err and listed.json[0]["step"] == 20
    assert not (runs / "ran").exists()


def test_quick_polls_compare_a_fresh_copy_once(proxy, runs, watch):
    (write_cryo(runs) / "slurm-1.out").write_text("filler line\n" * 10_000)
    size = sum(path.stat().st_size for path in runs.rglob("*"))
    watcher = watch(f"cluster:{runs}")
    eventually(lambda: watcher.hosts and watcher.hosts[0].caught_up)
    eventually(lambda: all(file.unsettled is None for file in Cache().copies([])[0].manifest.files.values()))
    assert proxy.bytes < 2 * size + 150_000
