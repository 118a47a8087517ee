"""Remote names that some file system refuses, changes or confuses are cached under aliases."""

import os
import random
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import PurePosixPath, PureWindowsPath
from unicodedata import normalize

import pytest
from support import ROOT, age, eventually, found_in
from support.mlflow_stores import A, add_points, add_run, new_database
from support.permissions import modes_apply
from support.preprocessing import MotionCorr
from support.specimens import lay_down
from support.writers import BEGAN, scalar_record

from expmonitor.model.files import Entry
from expmonitor.model.location import Location
from expmonitor.sync.cache.aliases import PathChooser
from expmonitor.sync.cache.manifest import CachedFile, Manifest, manifest_text
from expmonitor.sync.cache.store import Cache

PIECES = [
    *'aAkKsSiI1~. :*?"<>|\\\x01\n\x7f\u212aßẞſıİσςΣéÉ環한\u200c\udce9\udcff😀',
    *("e\u0301", "..", "..\\", "C:", "CON", "nul", "Com1", "LPT¹", "CONIN$", "A~1", "._", ".csv", ".CSV", "-wal"),
    *("x" * 60, "環" * 90),
]
WINDOWS_ROOT = PureWindowsPath(r"C:\Users\twenty_letters_in_it\AppData\Local\expmonitor\expmonitor")
PLACE = Location("/runs/a", "ssh", "cluster")
AWKWARD = ["a", "A", "é", "e\u0301", "lr:0.1", "C:evil", "..\\up", "NUL", "com1.x", "A~1", "dot.", "gap ", "q?*\x01"]
AWKWARD += ["caf\udce9", "n" * 240]

on_linux = pytest.mark.skipif(sys.platform != "linux", reason="other systems cannot create such names")


def assert_portable(paths, limit=259):
    """Check that paths, relative to the cache, are valid and distinct on every file system."""
    spellings = {}
    for path in paths:
        parts = tuple(path.split("/"))
        for root in (PurePosixPath("/cache"), WINDOWS_ROOT):
            assert (root / path).parts == (*root.parts, *parts)
        assert len(str(WINDOWS_ROOT / path).encode("utf-16-le")) <= 2 * limit
        assert len(str((WINDOWS_ROOT / path).parent).encode("utf-16-le")) <= 2 * (limit - 12)
        assert normalize("NFC", path) == path == normalize("NFD", path)
        for depth, part in enumerate(parts, 1):
            assert 0 < len(part.encode()) <= 255 and part[-1] not in ". " and not PureWindowsPath(part).is_reserved()
            assert min(part) >= " " and not set(part) & set(':*?"<>|\\\u200c') and not part.startswith(("A~1.", "._"))
            spelling = parts[:depth], depth == len(parts)
            for fold in (str.casefold, str.upper):
                assert (
                    spellings.setdefault((fold, normalize("NFD", fold("/".join(parts[:depth])))), spelling) == spelling
                )
    assert len(set(paths)) == len(paths)


def assert_cache_is_portable():
    root = Cache().root
    assert_portable([path.relative_to(root).as_posix() for path in found_in(Cache().runs, "*") if path.is_file()])


@pytest.mark.parametrize("seed", range(20))
def test_any_names_get_distinct_portable_paths_that_never_change(seed):
    chance, paths, aliases = random.Random(seed), {}, {}
    folder = f"v1/{'h' * chance.choice([20, 53])}/{'r' * chance.choice([14, 53])}"

    def new_name():
        parts = ("".join(chance.choices(PIECES, k=chance.choice([1, 1, 2, 4]))) for _ in range(chance.randint(1, 3)))
        return "/".join(parts)

    for _ in range(4):  # Each round is a new start of the program.
        chooser = PathChooser(f"/{folder}", aliases)
        assert chooser.aliases_for(paths) == {}
        names = [new_name() for _ in range(200)]
        names += [*map(str.swapcase, names[:50]), *list(paths.values())[:50]]
        aliases |= chooser.aliases_for(names)
        assert all(aliases.get(name, name) == path for name, path in paths.items())
        paths |= {name: aliases.get(name, name) for name in names}
    assert_portable([f"{folder}/overwritten/2027-01-02T111322Z-99/{path}" for path in paths.values()])


def test_ordinary_names_stay_and_aliases_keep_their_suffixes_and_siblings():
    ordinary = ["EMD-3197.map", "Movies/A b.star", ".hydra/config.yaml", "環 µ.csv", "lr=1e+3,50%.log", "console.log"]
    ordinary.append("runs/Jan02_11-13-22_node01/events.out.tfevents.1798178613.node01.cluster.1234.0")
    chooser = PathChooser("/v1/cluster-164cf1ca8391/resnet50-29528a75d1ae", {})
    assert chooser.aliases_for(ordinary) == {}
    aliases = chooser.aliases_for(
        ["a:b.db", "a:b.db-wal", "c:d/x.hdr", "c:d/Y.img", "größe.mrc.gz", "Run.log", "run.log"]
    )
    assert aliases["a:b.db"] + "-wal" == aliases["a:b.db-wal"] and "run.log" not in aliases
    assert aliases["c:d/x.hdr"].replace("x.hdr", "Y.img") == aliases["c:d/Y.img"]
    assert PurePosixPath(aliases["größe.mrc.gz"]).match("gro_e+*.mrc.gz")


def exported(cli, place, *options):
    outcome = cli("export", place, "-o", "-", *options)
    assert outcome.status == 0, outcome.err
    return sorted(outcome.column("value"))


@on_linux
def test_runs_with_awkward_names_read_the_same_online_offline_and_after_a_rerun(sshd, runs, cli):
    def write(first, seconds_ago):
        files = {
            f"{name}.csv": f"step,loss\n1,{first + at}\n2,{first + at}\n".encode() for at, name in enumerate(AWKWARD)
        }
        age(lay_down(runs, files), seconds_ago)

    def values(*options):
        listed = cli("list", "--json", f"cluster:{runs}", *options).json
        assert not any(run["problems"] for run in listed)
        return exported(cli, f"cluster:{runs}", *options)[::2]

    write(10, 600)
    assert values() == values("--offline") == list(range(10, 10 + len(AWKWARD)))
    write(100, 300)
    assert values() == values("--offline") == list(range(100, 100 + len(AWKWARD)))
    assert exported(cli, f"cluster:{runs}/lr:0.1.csv#attempt-1", "--offline") == [14, 14]
    (runs / "lr:0.1.csv").rename(runs / "lr:0.2.csv")
    assert values() == values("--offline") == list(range(100, 100 + len(AWKWARD)))
    assert exported(cli, f"cluster:{runs}/lr:0.2.csv#attempt-1", "--offline") == [14, 14]
    assert_cache_is_portable()


@pytest.mark.parametrize("loses_manifests", [False, True])
@on_linux
def test_files_of_one_run_never_collide(sshd, runs, cli, loses_manifests):
    def write(names, first, seconds_ago):
        for name in names:
            at = AWKWARD.index(name)
            record = scalar_record(f"loss{at}", 1, first + at, BEGAN)
            path = lay_down(runs, {(file := f"events.out.tfevents.1700000000.{name[:200]}"): record}) / file
            os.utime(path, (BEGAN - seconds_ago,) * 2)

    place = f"cluster:{runs}"
    write(["A"], 10, 600)
    assert exported(cli, place) == [11]
    write(AWKWARD, 10, 600)
    assert exported(cli, place) == exported(cli, place, "--offline") == list(range(10, 10 + len(AWKWARD)))
    assert found_in(Cache().root, "files/events.out.tfevents.1700000000.A")
    for manifest in found_in(Cache().root, "manifest.*") if loses_manifests else ():
        manifest.unlink()
    write(AWKWARD, 100, 300)
    assert exported(cli, place) == list(range(100, 100 + len(AWKWARD)))
    assert exported(cli, f"{place}#attempt-1", "--offline") == list(range(10, 10 + len(AWKWARD)))
    assert_cache_is_portable()


@on_linux
def test_a_database_with_an_alias_includes_its_write_ahead_log(sshd, runs, read):
    with closing(new_database(runs / "12:00.db", "WAL")) as database:
        add_run(database, A, metrics={"loss": [(0, 0, 0)]})
        database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        add_points(database, A, "loss", [(1, 1, 1)])
        database.commit()
        assert read(f"cluster:{runs}/12:00.db").series["loss"].values.tolist() == [0, 1]
    assert_cache_is_portable()


@on_linux
def test_a_micrographs_drift_is_found_under_its_alias(sshd, runs, watch):
    names = ["raw/12:00/a", "raw/12:00/A"]
    job = MotionCorr(runs, names)
    job.do(names[0], 1)
    job.do(names[1], 2)
    job.end()
    age(runs, 7200)
    watcher = watch(f"cluster:{runs}")
    status = eventually(lambda: next((each for each in watcher.runs if each.run.micrographs), None))
    for at in (0, 1):
        watcher.request_file(status.source, status.run.micrographs.detail(at).file)
        eventually(lambda at=at: watcher.runs[0].run.micrographs.detail(at).version)
    assert [watcher.runs[0].run.micrographs.detail(at).load().x[1] for at in (0, 1)] == [1.5, 3]
    assert_cache_is_portable()


@pytest.fixture
def old_cache():
    """Write a run and its attempt with every file under its own name, and return the contents by name."""
    files = {f"{name}/{name}.txt": ascii(name).encode() for name in AWKWARD}
    held = {name: CachedFile(len(data), 20) for name, data in files.items()}
    manifest = Manifest("training", None, {name: Entry(len(data), 20) for name, data in files.items()}, held)
    folder = Cache().run_folder(PLACE)
    for each in (folder, folder / "attempts/1"):
        lay_down(each / "files", files)
        (each / "manifest.json").write_text(manifest_text(manifest, PLACE))
    lay_down(folder / "overwritten/2027-01-02T111322Z-1", files)
    os.utime(folder / "manifest.json", (1000, 1000))
    return files


def assert_opens_whole(files):
    problems = []
    (copy,) = Cache().copies(problems)
    for each in (copy, *copy.attempts().values()):
        found = each.files()
        assert {name: found.path(name).read_bytes() for name in found.entries} == files
        assert (problems, found.problems) == ([], ())
    assert len(found_in(copy.folder, "*.txt")) == 3 * len(files)
    return copy


@on_linux
def test_an_old_cache_is_migrated_when_it_is_opened(old_cache):
    Cache().copies([])
    assert_cache_is_portable()
    assert assert_opens_whole(old_cache).checked == 1000


@pytest.mark.parametrize("moves", [0, 5, 20, 28, 35])
@on_linux
def test_an_interrupted_migration_is_completed(old_cache, monkeypatch, moves):
    remaining, renames = iter(range(moves)), os.renames

    def interrupted(old, new):
        if next(remaining, None) is None:
            raise KeyboardInterrupt
        renames(old, new)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(os, "renames", interrupted)
        Cache().copies([])
    assert_opens_whole(old_cache)
    assert_cache_is_portable()


@on_linux
def test_two_processes_migrate_one_cache(old_cache):
    script = (
        "from expmonitor.sync.cache.store import Cache; import filelock; print(flush=True); input();"
        "(copy,) = Cache().copies([]); assert copy.manifest.aliases and not copy.files().problems"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with (
        subprocess.Popen([sys.executable, "-c", script], **pipes) as first,
        subprocess.Popen([sys.executable, "-c", script], **pipes) as second,
    ):
        assert first.stdout.readline() and second.stdout.readline()
        for process in (first, second):
            os.write(process.stdin.fileno(), b"\n")
    assert (first.returncode, second.returncode) == (0, 0)
    assert_opens_whole(old_cache)
    assert_cache_is_portable()


@on_linux
def test_an_old_cache_that_cannot_be_written_opens_as_it_is(old_cache):
    for path in found_in(Cache().root, "*"):
        path.chmod(0o500)
    with modes_apply():
        assert assert_opens_whole(old_cache).manifest.aliases == {}


def test_a_cache_with_aliases_of_the_second_version_opens(cli):
    shutil.copytree(ROOT / "tests/stored/2/cache", Cache().root)
    assert exported(cli, "cluster:exp/lr:0.1.csv", "--offline") == [3, 4]
    assert exported(cli, "cluster:exp/lr:0.1.csv#attempt-1", "--offline") == [7, 8, 9]
