"""What is saved for the next start gives just what parsing would, or else costs only time."""

import json
import math
import os
import pickle
import shutil
import time
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
from support import age, eventually, sample
from support.refinements import write_iteration, write_refinement
from support.restarts import Start, whole
from support.specimens import SPECIMENS, contents, cryo, cryodrgn, events, lay_down, table
from support.writers import cryo_diag

import expmonitor
from expmonitor.model.files import Entry
from expmonitor.model.location import Location, RunId, parse_location
from expmonitor.model.states import State, Verdict
from expmonitor.readers import registry
from expmonitor.readers.cryodrgn.reader import CryoDrgn
from expmonitor.readers.logs.curves import PrintedCurves
from expmonitor.readers.logs.pattern import Pattern
from expmonitor.readers.plugins import reader_for
from expmonitor.readers.relion.micrographs.files import MicrographRow
from expmonitor.runs import run_loader
from expmonitor.runs.saved import packing, reads, store
from expmonitor.runs.saved.packing import pack, unpack
from expmonitor.runs.saved.store import ParsedStore, Slot
from expmonitor.sync.cache.store import Cache

DAY = 86400
every_specimen = pytest.mark.parametrize("specimen", SPECIMENS, ids=lambda each: each.__name__)


@pytest.fixture
def start(session, closing, monkeypatch):
    monkeypatch.setattr(reads, "SETTLING_SECONDS", 0.05)
    return lambda place, **options: closing(Start(session(place), **options))


def written(folder, files, days=9):
    age(lay_down(folder, files), days * DAY)
    return folder


def saved_files():
    return sorted((Cache().root / "parsed").glob("*"))


@every_specimen
def test_a_quick_start_is_a_full_parse_after_growth_and_after_a_rerun(specimen, runs, start):
    for count, seed, days in ((3, 1, 9), (4, 1, 8), (4, 2, 7)):
        written(runs / "a", specimen(count, seed), days)
        first, second = start(runs), start(runs)
        first.checked_runs()
        (run,) = second.checked_runs()
        assert (first.was_quick, second.was_quick) == (False, True)
        assert contents(run) == contents(second.expected[0])  # which loads the maps


@every_specimen
def test_a_recalled_run_goes_on_growing_and_is_saved_again(specimen, runs, start):
    written(runs / "a", specimen(3, 1))
    start(runs).runs()
    second = start(runs)
    second.runs()
    for count, is_saved in ((4, True), (5, False)):  # while it runs, it is parsed for saving only once
        written(runs / "a", specimen(count, 1), days=8 - count)
        (run,) = second.checked_runs()
        third = start(runs)
        third.checked_runs()
        assert third.was_quick == (is_saved or run.state != State.RUNNING)


@every_specimen
def test_a_file_that_is_damaged_between_starts_is_not_covered_up(specimen, runs, start):
    files = specimen(3, 1)
    for name, data in list(files.items())[-4:]:
        written(runs / "a", files)
        start(runs).runs()
        before = (path := runs / "a" / name).stat()
        path.write_bytes(data[: len(data) // 2] + bytes(len(data) - len(data) // 2))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
        second = start(runs)
        assert whole(second.runs()) == whole(second.expected)


def test_cached_copies_start_quickly_offline_and_follow_a_rerun(runs, start, sshd):
    for seed, specimen in enumerate(SPECIMENS, 10):
        written(runs / specimen.__name__, specimen(3, seed))
    start(f"cluster:{runs}").runs()
    offline = start(f"cluster:{runs}")
    assert len(offline.checked_runs(fetch=False)) == len(SPECIMENS) and offline.was_quick
    written(runs / "table", table(2, 5), days=1)
    (run,) = [each for each in offline.checked_runs() if each.name == "table"]
    assert (run.series["loss"].values.tolist(), run.attempts) == ([6, 5.5], 1)


@pytest.mark.parametrize("name", ["cryo", "cryodrgn", "projects", "slurm", "tensorboard", "tensordb", "training"])
def test_real_runs_start_quickly(name, start):
    start(sample(name)).runs()
    second = start(sample(name))
    second.checked_runs()
    for each in second.loader.loaders.values():
        assert each.is_recalled or each.result.problems or any(run.faults for run in each.runs)


def test_an_edit_that_keeps_size_and_time_is_seen(runs, start):
    path = written(runs / "a", table(3, 1)) / "metrics.csv"
    start(runs).runs()
    before = path.stat()
    path.write_text(path.read_text().replace("1.5", "7.5"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert start(runs).runs()[0].series["loss"].values.tolist() == [2, 7.5, 1.25]


def test_what_a_reader_only_remembers_is_not_saved(runs, start, monkeypatch):
    monkeypatch.setattr("expmonitor.readers.decoders.tail.REWRITE_SECONDS", 2 * DAY)
    path = written(runs / "a", table(3, 1)) / "metrics.csv"
    first = start(path)
    first.runs()
    path.write_text("")
    age(path, DAY)
    assert first.runs()[0].step == 2  # its writer may have only just opened it again
    assert start(path).checked_runs()[0].step is None


@pytest.mark.parametrize("cut", [0, 10, 60, -40, -1])
def test_a_saved_file_that_is_cut_or_altered_costs_only_time(cut, runs, start):
    written(runs / "a", events(30, 1))
    start(runs).runs()
    (path,) = saved_files()
    good = path.read_bytes()
    flipped = bytearray(good)
    flipped[cut] ^= 1
    for bad in (good[:cut], flipped, good + b"more"):
        path.write_bytes(bad)
        again = start(runs)
        again.checked_runs()
        assert not again.was_quick and path.read_bytes() == good


def test_a_foreign_file_or_no_room_for_any_costs_only_time(runs, start):
    for seed in (1, 2):
        written(runs / f"run{seed}", table(3, seed))
    start(runs).runs()
    first, second = saved_files()
    shutil.copyfile(first, second)
    first.write_bytes(pickle.dumps(print))
    start(runs).checked_runs()
    shutil.rmtree(first.parent)
    first.parent.write_text("in the way")
    start(runs).checked_runs()


def test_another_program_or_time_zone_parses_again(runs, start, monkeypatch):
    written(runs / "a", table(3, 1))
    start(runs).runs()
    for change in (
        lambda: monkeypatch.setenv("TZ", "Asia/Tokyo"),
        lambda: monkeypatch.setattr(store, "_program", bytes),
    ):
        change()
        again = start(runs)
        again.checked_runs()
        assert not again.was_quick


def test_a_reader_that_is_not_built_in_is_never_saved(runs, start, monkeypatch):
    written(runs / "a", cryodrgn(3, 1))
    monkeypatch.setattr(registry.PLUGINS, "_readers", [reader_for(CryoDrgn())])
    monkeypatch.setattr(registry, "_SPECIFIC_READERS", [])
    start(runs).checked_runs()
    assert saved_files() == []


def test_the_state_is_judged_anew(runs, start, monkeypatch):
    age(lay_down(runs / "a", table(3, 1)), 20)
    assert start(runs).runs()[0].state == State.RUNNING
    later = time.time() + DAY
    monkeypatch.setattr(time, "time", lambda: later)
    again = start(runs)
    assert again.runs()[0].state == State.QUIET and again.was_quick


def test_a_running_run_gets_its_reader_and_so_outlasts_a_torn_file(runs, start, monkeypatch):
    age(lay_down(runs / "a", cryo(3, 1)), 20)
    start(runs).runs()
    again = start(runs)
    (before,) = again.runs()
    assert again.was_quick
    monkeypatch.setattr(run_loader, "SAVED_RESULT_SECONDS", 0)
    again.runs()
    (runs / "a/stat").write_bytes(cryo(4, 1)["stat"][:200])
    (run,) = again.runs()
    assert run.problems and whole(run.series) == whole(before.series)


def test_a_map_keeps_its_step_when_curves_come_before_the_next_one(runs, start):
    written(runs / "a", cryo(3, 1))
    start(runs).runs()
    again = start(runs)
    (before,) = again.runs()
    assert again.was_quick
    (runs / "a/stat").write_bytes(cryo(6, 1)["stat"])
    (run,) = again.runs()
    assert run.step > before.step == run.volume("model").step


def test_printed_curves_are_saved_for_their_pattern_and_their_logs(runs, start):
    lines = "".join(f"epoch {number} loss: {1 / number} took {number}\n" for number in (1, 2, 4))
    written(runs, {"slurm-7.out": lines.encode()})
    for pattern, name in ((None, "loss"), (Pattern(r"took (?P<wait>\d+)"), "wait")):
        first, second = start(runs, pattern=pattern), start(runs, pattern=pattern)
        first.checked_runs()
        assert name in second.checked_runs()[0].series
        assert (first.was_quick, second.was_quick) == (False, True)
    written(runs, {"slurm-7.out": f"{lines}epoch 5 loss: 0.1 took 9\n".encode()}, days=1)
    assert second.checked_runs()[0].series["wait"].values.tolist() == [1, 2, 4, 9]


def test_secrets_stay_out(runs, start):
    written(runs / "a", table(3, 1) | {"hparams.yaml": b"seed: 1\napi_key: hunter2\n"})
    written(runs / "b", cryo(3, 1) | {"diag": pickle.dumps(cryo_diag(3) | {"unread": "hunter2"}, 2)})
    start(runs).runs()
    assert [b"hunter2" in path.read_bytes() for path in saved_files()] == [False, False]
    if os.name != "nt":  # Windows has no file modes.
        assert all(path.stat().st_mode & 0o077 == 0 for path in saved_files())
    place = parse_location("mongodb://me:hunter2@db/study")
    text, _ = packing.pack(RunId(place, "a"), place)
    assert "hunter2" not in text and packing.unpack(text, [], place) == RunId(place, "a")


@pytest.mark.parametrize(
    "name", ["os:getcwd", "expmonitor.model.files:os", "expmonitor.model.files:Path", "expmonitor.cli:main"]
)
def test_only_the_readers_own_names_are_unpacked(name):
    for tagged in ({"function": name}, {name: [[], []]}):
        with pytest.raises(LookupError):
            packing.unpack(json.dumps(tagged), [], Location("/"))


@pytest.mark.parametrize("value", [lambda: 0, os.getcwd, object(), np.array([None]), Location("/", "ssh", "other")])
def test_what_is_more_than_data_is_not_packed(value):
    with pytest.raises(packing.CannotPack):
        packing.pack([value], Location("/"))


def test_it_goes_with_its_run(runs, start):
    for name in "abc":
        written(runs / name, table(3, 1))
    first = start(runs)
    first.runs()
    shutil.rmtree(runs / "a")
    first.saved.tidy()
    eventually(lambda: len(saved_files()) == 2)
    first.host.remove(Location(str(runs)))
    first.runs(fetch=False)
    assert saved_files() == []


def test_it_is_bounded_and_what_is_in_use_stays(runs, monkeypatch):
    monkeypatch.setattr("expmonitor.runs.saved.store.BUDGET", 5 << 20)
    store, values = ParsedStore(Cache()), np.arange(1 << 18, dtype=float)  # 2 MB
    slots, key = [Slot(RunId(Location(f"/{name}")), "read") for name in "abc"], store.key("")

    def kept():
        return [store.load(slot, key) is not None for slot in slots]

    for slot in slots:
        store.save(slot, key, values, str(runs))
    assert kept() == [True, True, False]
    age(store.folder, DAY)
    assert store.load(slots[0], key).tolist() == values.tolist()
    store.save(slots[2], key, values, str(runs))
    assert kept() == [True, False, True]
    (store.folder / "part-left").touch()
    age(store.folder, 31 * DAY)
    store.tidy()
    assert saved_files() == []


def test_a_command_saves_a_run_of_many_files_and_sees_its_next_change(runs, cli, monkeypatch):
    job = write_refinement(runs / "Refine3D/job001", (2, 4), (3, 5), (4, 6))
    age(job, 9 * DAY)
    first = cli("list", job).out
    assert "8.00 Å" in first and len(saved_files()) == 1
    with monkeypatch.context() as patch:
        patch.setattr("expmonitor.readers.registry.read", None)
        assert cli("list", job).out == first
    write_iteration(job, 4, (4, 8))
    assert "6.00 Å" in cli("list", job).out


@pytest.mark.parametrize("command", ["list", "compare"])
def test_a_command_saves_small_runs_only_when_there_are_many(command, runs, cli, monkeypatch):
    monkeypatch.setattr("expmonitor.cli.load_runs.MANY_SOURCES", 3)
    for name in "abc":
        assert saved_files() == []
        written(runs / name, {"metrics.csv": b"step,loss\n0,2\n1,0.625\n"})
        first = cli(command, runs).out
    assert len(saved_files()) == 3
    with monkeypatch.context() as patch:
        patch.setattr("expmonitor.readers.registry.read", None)
        assert cli(command, runs).out == first
    written(runs / "a", {"metrics.csv": b"step,loss\n0,2\n777,0.125\n"}, days=8)
    assert ("777" if command == "list" else "0.125") in cli(command, runs).out


@pytest.mark.parametrize(("slow_seconds", "parses"), [(-1, 1), (1000, 2)])
def test_a_command_saves_a_large_log_if_it_was_slow_to_parse(slow_seconds, parses, runs, cli, monkeypatch):
    monkeypatch.setattr(reads, "_LARGE_BYTES", 10)
    monkeypatch.setattr(reads, "_SLOW_SECONDS", slow_seconds)
    parsers, added_to = set(), PrintedCurves.added_to
    monkeypatch.setattr(PrintedCurves, "added_to", lambda self, *rest: parsers.add(self) or added_to(self, *rest))
    written(runs, {"slurm-7.out": b"epoch 1 loss: 0.5\nepoch 2 loss: 0.25\nepoch 3 loss: 0.125\n"})
    assert [cli("export", runs, "-o", "-").column("value") for _ in range(2)] == [[0.5, 0.25, 0.125]] * 2
    assert len(parsers) == parses


def test_a_run_that_is_linked_to_a_job_is_not_parsed_again_to_be_saved(runs, cli, monkeypatch):
    monkeypatch.setattr("expmonitor.cli.load_runs.MANY_SOURCES", 1)
    monkeypatch.setattr(run_loader, "_read_to_save", parses := Mock(return_value=None))
    written(runs / "a", table(3, 1))
    written(runs, {"slurm-7.out": f"output dir: {runs}/a\n".encode()})
    assert cli("list", runs, "--json").json[0]["logs"] and saved_files()
    assert not parses.called


def test_a_script_starts_from_saved_parses_and_loses_nothing_by_it(runs, monkeypatch):
    monkeypatch.setattr("expmonitor.monitor.set_monitor.MANY_SOURCES", 2)
    written(runs / "table", table(3, 1))
    written(runs / "ring", cryo(3, 1))
    with expmonitor.open(runs) as first:
        expected = whole([each.run for each in first]), whole(first["ring"].stat)
    parsed, read = [], registry.read
    monkeypatch.setattr(registry, "read", lambda reader, files: parsed.append(reader.format) or read(reader, files))
    with expmonitor.open(runs) as second:
        assert (whole([each.run for each in second]), whole(second["ring"].stat)) == expected
        assert parsed == ["cryo"] and second["ring"].stat
        monitor = second["table"]
        assert monitor.status.versions == first["table"].status.versions and not monitor.fetch_update()
        written(runs / "table", table(4, 1), days=8)
        assert monitor.fetch_update() and len(monitor.run.series["loss"]) == 4


def test_long_lists_are_saved_once_and_by_column():
    place, optics = parse_location("/runs"), {"voltage": 300.0}
    rows = [MicrographRow({"name": f"m{at}", "defocus": at / 7, "fit": at or None}, optics) for at in range(1000)]
    uneven = [{"a": 1, "b": 2}, {"b": 2, "a": 1}, {}] * 100
    value = [rows, rows, rows[3], uneven, [{}, {}] * 100, (0.5, math.nan, -0.0) * 100, [1, 1.0, True] * 100]
    value += [[State.FAILED] * 300, [{1: 0}, {True: 0}] * 100, [Entry(1, 2), Entry(1, 2.5)] * 100, State.FAILED]
    text, arrays = pack(value, place)
    assert whole(unpacked := unpack(text, arrays, place)) == whole(value) and unpacked[0] is unpacked[1]
    assert text.count("defocus") == text.count("voltage") == text.count('"m3"') == 2


def test_an_object_that_is_used_twice_is_saved_once():
    first, second, place = Entry(1, 2.0), Entry(3, 4.0), Location("/runs")
    found = unpack(*pack([Verdict(State.FAILED, ""), first, second, first, State.FAILED], place), place)
    assert found[1:] == [first, second, first, State.FAILED] and found[1] is found[3]


def test_saving_waits_until_the_other_threads_rest(monkeypatch):
    looks, done = [], []

    def process_time():
        """Each look at the clock finds a second of CPU used, until there have been six."""
        looks.append(None)
        return min(len(looks), 6)

    monkeypatch.setattr(reads, "time", SimpleNamespace(monotonic=time.monotonic, process_time=process_time))
    monkeypatch.setattr(reads, "_LONGEST_WAIT", DAY)
    monkeypatch.setattr(ParsedStore, "tidy", lambda self: done.append(len(looks)))
    saved = reads.SavedReads(Cache())
    saved.tidy()
    eventually(lambda: done)
    saved.stop()
    assert done[0] >= 8
