"""The cache's two laws, under a seeded series of all that happens to runs, links and programs.

1. After a sync, a remote location reads as the same folder does locally, but for what the host has merely purged.
2. Every point, parameter and map that was ever cached can still be opened, with its own parameters.

The cache also holds no more bytes than the job has written.
"""

import os
import random
import shutil
import time

import pytest
from support import found_in
from support.rival import rival_syncs
from support.specimens import SPECIMENS, contents, lay_down, table

from expmonitor.sync.cache.store import Cache
from expmonitor.sync.fetch import transfer

ROUNDS = int(os.environ.get("EXPMONITOR_TEST_ROUNDS", 30))


def with_log_and_summary(count, seed):
    """A table beside a job's log, and a file that the job rewrites at each step."""
    log = "".join(f"line {step} of job {seed}\n" for step in range(count))
    files = {"hparams.yaml": b"", "config.yaml": f"score: {count}\n".encode(), "slurm-1.out": log.encode()}
    return files | table(count, seed)


class Job:
    """One run on the host, and a twin of it from which nothing is purged."""

    def __init__(self, specimen, runs, twin, chance):
        self.specimen, self.folder, self.twin, self.chance = specimen, runs / "run0", twin, chance
        self.seed, self.count, self.clock = 0, 3, time.time() - 10**6
        self.is_mixed = False  # it holds files of two attempts
        self.purged = set()
        self.written = 0  # bytes
        self._write()

    def _write(self, only=slice(None)):
        files = dict(list(self.specimen(self.count, self.seed).items())[only])
        self.clock += 100
        for name, data in files.items():
            old = (self.twin / name).read_bytes() if (self.twin / name).exists() else None
            if old != data:
                self.written += len(data.removeprefix(old or b""))
                self.purged.discard(name)
                for folder in (self.folder, self.twin):
                    os.utime(lay_down(folder, {name: data}) / name, (self.clock, self.clock))

    def append(self):
        self.count += self.chance.randint(1, 2)
        self._write()

    def jump(self):
        """Write so much that only the end of a log is fetched, where the format is quick to write."""
        self.count += 400 if self.specimen in (table, with_log_and_summary) else 1
        self._write()

    def append_with_hole(self, sync):
        """Show the end of an appended file as zeros for one sync, as NFS does, and then fill it in the same second."""
        before = {path: path.read_bytes() for path in self.folder.rglob("*") if path.is_file()}
        self.append()
        grown = {path: new for path, old in before.items() if (new := path.read_bytes()) != old and new.startswith(old)}
        for is_filled in (False, True):
            for path, data in grown.items():
                start = len(before[path])
                path.write_bytes(data if is_filled else data[:start] + bytes(len(data) - start))
                os.utime(path, (self.clock, self.clock))
            is_filled or sync()

    def overwrite(self, only=slice(None)):
        if self.purged:  # whether a purged file outlives this depends on what else there is
            return self.delete_and_rerun()
        self.seed, self.count, self.is_mixed = self.seed + 1, self.chance.randint(2, 5), True
        self.written += sum(path.stat().st_size for path in self.twin.rglob("*") if path.is_file())  # It may be kept.
        return self._write(only)

    def begin_overwriting(self):
        """Only the rerun's first file so far."""
        self.overwrite(slice(1))

    def delete_and_rerun(self):
        shutil.rmtree(self.folder), shutil.rmtree(self.twin)
        self.seed, self.count, self.is_mixed, self.purged = self.seed + 1, self.chance.randint(2, 5), False, set()
        self._write()

    def purge(self):
        """The oldest of what is cached."""
        cached = {name for copy in Cache().copies([]) if not copy.manifest.gone for name in copy.manifest.files}
        names = [name for name in self.specimen(self.count, self.seed) if name in cached - self.purged]
        if len(names) > 2 and not self.is_mixed:
            (self.folder / names[0]).unlink()
            self.purged.add(names[0])

    def rename(self):
        if self.purged & set(list(self.specimen(1, 0))[:1]):  # without its first file, it may pass for another format
            return
        self.folder = self.folder.rename(self.folder.with_name(f"run{int(self.folder.name[3:]) + 1}"))


def facts(run, with_params):
    """Each point and map. What a job routinely overwrites is left out."""
    seed = [value for key, value in run.params.items() if "seed" in key or key == "learnrate"] if with_params else []
    found = {("seed", str(value)) for key, value in run.params.items() if "seed" in key or key == "learnrate"}
    for name, series in run.series.items():
        series = series.all_points or series
        if "time" not in name:
            points = zip(series.step, map(str, series.values.tolist()), strict=True)
            found |= {(str(seed), name, *point) for point in points}
    kept = (volume for volume in run.volumes if volume.version and not (volume.overwritten or volume.difference))
    for log in run.logs:
        found |= {line for line in log.path.read_bytes().splitlines() if line.startswith(b"line ")}
    return found | {(str(seed), volume.name, volume.load().data.tobytes()) for volume in kept}


def damage(chance, job):
    """One copy that the host still has, or a manifest."""
    (copy,) = Cache().copies([])
    listed = [name for name in copy.manifest.files if (job.folder / name).exists()]
    path = chance.choice([*copy.folder.glob("manifest.json"), *map(copy.path, listed)])
    if (kind := chance.random()) < 0.25:
        path.unlink()
    elif kind < 0.6 and path.name != "manifest.json":
        data = bytearray(path.read_bytes())
        data[chance.randrange(len(data))] ^= 1
        path.write_bytes(data)
    else:
        os.truncate(path, chance.randrange(path.stat().st_size))


@pytest.mark.parametrize("specimen", [*SPECIMENS, with_log_and_summary])
def test_both_laws(transport, proxy, runs, tmp_path, tmp_path_factory, monkeypatch, session, specimen):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t")))  # for what the killed ones leave
    seed = specimen.__name__ + transport.removeprefix("openssh") + os.environ.get("EXPMONITOR_TEST_SEED", "")
    chance, place = random.Random(seed), f"cluster:{runs}"
    job, ours, seen, story = Job(specimen, runs, tmp_path / "twin", chance), session(place), set(), []
    changes = ["append", "append", "overwrite", "begin_overwriting", "delete_and_rerun", "purge", "rename", "damage"]
    changes += ["jump", "hole"]
    monkeypatch.setattr(transfer, "LOG_TAIL", 200)
    with rival_syncs(place) as start_rival:
        for change in ["append", *chance.choices(changes, k=ROUNDS if transport == "openssh" else ROUNDS // 3)]:
            trouble = chance.choice(["", "", "cut", "kill", "restart"])
            story.append(f"{change} {trouble}")
            if change == "hole":
                job.append_with_hole(ours.update)
            else:
                damage(chance, job) if change == "damage" else getattr(job, change)()
            if trouble == "kill":
                rival, enough = start_rival(), proxy.bytes + chance.randrange(3000, 9000)
                deadline = time.monotonic() + 2
                while proxy.bytes < enough and time.monotonic() < deadline:
                    time.sleep(0.001)
                os.kill(rival, 9)
            elif trouble == "cut":
                proxy.cut_at = proxy.bytes + chance.randrange(5000)
                ours.update()
                proxy.cut()
                ours.close()
            elif trouble == "restart":
                ours.close()
                ours = session(place)
            assert ours.update() == [], story[-6:]

            local = session(job.twin)
            local.read_disk()
            assert len(ours.runs()) == 1, story[-6:]
            (remote,), (right,) = ours.runs(), local.runs()
            assert (remote.problems, remote.gone) == ((), False), story[-6:]
            assert contents(remote) == contents(right), story[-6:]
            assert remote.location.startswith(f"cluster:{job.folder}"), story[-6:]
            if not job.purged:
                assert "purged" not in remote.evidence, story[-6:]

            seen |= facts(remote, False) | (set() if job.is_mixed else facts(remote, True))
            source = str(remote.id.place)
            kept = session(source, *(f"{source}#attempt-{n + 1}" for n in range(remote.attempts))).runs()
            assert len(kept) == remote.attempts + 1, story[-6:]
            assert [problem for run in kept for problem in run.problems] == [], story[-6:]
            lost = seen - {fact for run in kept for own in (True, False) for fact in facts(run, own)}
            assert not lost, story[-6:]
            assert remote.attempts <= job.seed, story[-6:]
            copies = (path for path in found_in(Cache().runs, "*") if {"files", "overwritten"} & set(path.parts))
            assert sum(path.stat().st_size for path in copies if path.is_file()) <= job.written, story[-6:]
