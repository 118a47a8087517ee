"""Parts of remote maps, read by byte range over a real sshd."""

import gzip
import itertools
import os
import time

import numpy as np
import pytest
from support import age, eventually, found_in
from support.remote_maps import TYPES, is_of, noise, write_laid_out

from expmonitor.model.errors import ProblemKind
from expmonitor.model.previews import PreviewRequest
from expmonitor.record import Recorder
from expmonitor.remote.ssh.sftp import Sftp
from expmonitor.sync.cache import preview_store
from expmonitor.sync.cache.store import Cache
from expmonitor.sync.fetch import previewer, ranges

MIDDLE = ((0, 0.5), (1, 0.5), (2, 0.5))
BOX = (96, 100, 104)  # 4 MB


@pytest.fixture
def previewed(follow):
    """Syncs a location without its maps, and gives a function that asks for parts and returns the volume."""

    def begin(place):
        update = follow(f"cluster:{place}", no_maps=True)
        update()

        def ask(*planes, file=place.name, **more):
            (status,) = [each for each in update.session.statuses if each.run.volumes[0].file == file]
            update.session.preview(status, file, PreviewRequest(planes, **more))
            (ask.run,) = [run for run in update.session.runs() if run.id == status.run.id]
            return ask.run.volumes[0]

        ask.update = update
        return ask

    return begin


def test_a_ranged_slice_is_the_whole_maps_in_every_layout(sshd, runs, previewed, monkeypatch):
    monkeypatch.setattr(previewer, "SMALL_MAP", 0)
    monkeypatch.setattr(ranges, "_MOST_READS", 50)
    density = noise((9, 11, 14))
    for axes in itertools.permutations((1, 2, 3)):
        for mode, order in itertools.product(TYPES, "<>"):
            name = f"{''.join(map(str, axes))}-{mode}-{ord(order)}.mrc"
            write_laid_out(runs / str(axes[0]) / str(axes[1]) / name, density, axes, mode, order, extended=13 * mode)
    ask = previewed(runs)
    assert len(names := [path.name for path in runs.rglob("*.mrc")]) == 60
    for name in names:
        volume = ask((0, 0.0), (1, 0.5), (2, 1.0), coarse=True, file=name)
        preview, fastest = volume.preview.load(), int(name[0]) - 1
        assert volume.version is None and preview.layout.voxel_size == (1.5, 1.5, 1.5)
        strides = {key: sampled.stride for key, sampled in preview.planes.items()}
        assert strides == {key: 2 if key[0] == fastest else 1 for key in [(0, 0), (1, 5), (2, 13)]}
        assert preview.coarse.stride == 2 and is_of(preview, density)
        whole = ask(whole=True, file=name)
        assert whole.preview is None and is_of(preview, whole.load().data)
    assert not found_in(Cache().root, "map.json")


@pytest.mark.usefixtures("transport")
def test_only_what_is_asked_moves_and_nothing_twice(proxy, runs, previewed):
    density = noise((256, 200, 180))
    ask = previewed(write_laid_out(runs / "a.mrc", density))
    assert proxy.bytes < 100_000
    proxy.bytes = 0
    preview = ask(*MIDDLE).preview.load()
    assert is_of(preview, density) and preview.coarse is None
    assert {key: each.stride for key, each in preview.planes.items()} == {(0, 128): 2, (1, 100): 1, (2, 90): 1}
    assert proxy.bytes < 4 * 256 * 380 + 100 * 90 * 60 + 100_000  # a lone voxel costs under 60 bytes
    proxy.bytes = 0
    ask(*MIDDLE)
    assert proxy.bytes < 1000
    assert is_of(ask(*MIDDLE[:2], (2, 0.1)).preview.load(), density)
    assert 4 * 256 * 200 < proxy.bytes < 4 * 256 * 200 + 25_000


def test_previews_are_there_offline_and_count_as_part_of_the_copy(sshd, runs, previewed, session):
    density = noise(BOX)
    previewed(path := write_laid_out(runs / "a.mrc", density))(*MIDDLE, coarse=True)
    (run,) = session(f"cluster:{path}").runs()
    preview = run.volumes[0].preview.load()
    assert len(preview.planes) == 3 and preview.coarse and is_of(preview, density)
    assert Cache().copies([])[0].size() > preview.coarse.values.nbytes


def test_a_damaged_preview_is_fetched_again(sshd, runs, previewed):
    ask = previewed(write_laid_out(runs / "a.mrc", density := noise(BOX)))
    ask((2, 0.5))
    for name in ("2-52-1", "map.json"):
        found_in(Cache().root, name)[0].write_text("{")
        preview = ask((2, 0.5)).preview.load()
        assert list(preview.planes) == [(2, 52)] and is_of(preview, density)


def test_previews_are_bounded(sshd, runs, previewed, monkeypatch):
    monkeypatch.setattr(preview_store, "MAP_BUDGET", 2 * 4 * 96 * 100)
    ask = previewed(write_laid_out(runs / "a.mrc", noise(BOX)))
    for position in (0.0, 0.25, 0.5, 0.75):
        volume = ask((2, position))
    assert set(volume.preview.load().planes) == {(2, 26), (2, 52), (2, 78)}
    assert len(found_in(Cache().root, "2-*-1")) == 3


def test_a_stack_is_previewed_by_its_images(sshd, runs, previewed):
    ask = previewed(write_laid_out(runs / "a.mrcs", density := noise((128, 128, 80))))
    preview = ask(*((2, (index + 0.5) / 80) for index in range(60))).preview.load()
    assert set(preview.planes) == {(2, index) for index in range(60)} and is_of(preview, density)


@pytest.mark.parametrize("keeps_its_time", [False, True])
def test_a_map_rewritten_between_two_requests_is_not_mixed(sshd, runs, previewed, keeps_its_time):
    ask = previewed(path := write_laid_out(runs / "a.mrc", noise(BOX)))
    ask((2, 0.5))
    written = path.stat().st_mtime + (0 if keeps_its_time else 5)
    write_laid_out(path, new := noise(BOX, 1))
    os.utime(path, (time.time(), written))
    preview = ask(*MIDDLE).preview.load()
    assert len(preview.planes) == 3 and is_of(preview, new)


def test_a_map_rewritten_between_two_reads_is_not_mixed(sshd, runs, previewed, monkeypatch):
    ask = previewed(path := write_laid_out(runs / "a.mrc", noise(BOX)))
    new, read, count = noise(BOX, 1), Sftp.read, itertools.count()

    def read_and_rewrite(sftp, *what):
        reply = read(sftp, *what)
        if next(count) == 60:  # half of the plane's rows
            while sftp.unanswered:
                sftp.receive()
            write_laid_out(path, new)
        return reply

    monkeypatch.setattr(Sftp, "read", read_and_rewrite)
    preview = ask((1, 0.5)).preview.load()
    assert next(count) > 200 and list(preview.planes) == [(1, 50)] and is_of(preview, new)


def test_a_map_is_not_read_within_the_second_in_which_it_was_written(sshd, runs, previewed, monkeypatch):
    """A write that changes neither its time nor its spots."""
    path = write_laid_out(runs / "a.mrc", density := noise(BOX), old=False)
    ask, written, sleep = previewed(path), path.stat().st_mtime, time.sleep
    density[:, :, 52] = 7

    def write_while_it_waits(seconds):
        monkeypatch.setattr(time, "sleep", sleep)
        write_laid_out(path, density, old=False)
        os.utime(path, (written, written))

    monkeypatch.setattr(time, "sleep", write_while_it_waits)
    assert (ask((2, 0.5)).preview.load().planes[2, 52].values == 7).all()


def test_a_short_map_is_being_written_and_a_poll_drops_what_has_changed(sshd, runs, previewed):
    ask = previewed(path := write_laid_out(runs / "a.mrc", noise(BOX)))
    ask((2, 0.5))
    os.truncate(path, 3 << 20)
    (run,) = ask.update()
    assert run.volumes[0].preview is None and [fault.kind for fault in run.faults] == [ProblemKind.BEING_WRITTEN]
    write_laid_out(path, new := noise(BOX, 1))
    (run,) = ask.update()
    assert not run.faults and is_of(run.volumes[0].preview.load(), new)


def test_small_and_compressed_maps_come_whole(sshd, runs, previewed):
    small = write_laid_out(runs / "small.mrc", noise((20, 20, 20)))
    density = np.random.default_rng(0).random(BOX, np.float32)
    (packed := runs / "packed.map.gz").write_bytes(gzip.compress(write_laid_out(runs / "x", density).read_bytes(), 1))
    assert np.array_equal(previewed(small)(*MIDDLE).load().data, noise((20, 20, 20)))
    assert np.array_equal(previewed(packed)(*MIDDLE).load().data, density)


class Timeline:
    """A watched run with a map for each of some steps. Only the last, a small one, travels unasked."""

    def __init__(self, runs, watch, shape, count):
        self.maps = [noise(shape, step) for step in range(count)]
        with Recorder(runs / "run") as recorder:
            for step, density in enumerate([*self.maps, noise((4, 4, 4))]):
                recorder.map(step, density, 1.5)
        age(runs, 60)
        self.watcher = watch(f"cluster:{runs}")
        eventually(lambda: self.watcher.runs and self.watcher.runs[0].run.volumes and self.volume(-1).version)

    def volume(self, step):
        return self.watcher.runs[0].run.volumes[step]

    def planes(self, step):
        return set(preview.load().planes) if (preview := self.volume(step).preview) else set()

    def want(self, step, *planes, **more):
        self.watcher.monitor(self.watcher.runs[0]).request_preview(
            self.volume(step).file, PreviewRequest(planes, **more)
        )


def test_a_playing_timeline_fetches_only_what_is_still_shown(proxy, runs, watch):
    timeline = Timeline(runs, watch, BOX, 8)
    proxy.flowing.clear()
    for step in range(8):
        timeline.want(step, *MIDDLE, coarse=True)
    proxy.flowing.set()
    eventually(lambda: len(timeline.planes(7)) == 3)
    assert is_of(timeline.volume(7).preview.load(), timeline.maps[7])
    assert sum(bool(timeline.planes(step)) for step in range(7)) <= 1


def test_a_whole_map_yields_to_slices_and_to_the_map_in_view_and_then_resumes(proxy, runs, watch):
    timeline = Timeline(runs, watch, (160, 160, 160), 2)
    size, proxy.bytes, proxy.pause = timeline.maps[0].nbytes, 0, 0.005
    timeline.want(0, (2, 0.5), whole=True)
    eventually(lambda: proxy.bytes > size / 4)
    timeline.want(0, (2, 0.25), whole=True)
    eventually(lambda: timeline.planes(0) == {(2, 40), (2, 80)})
    proxy.pause = 0.001
    timeline.want(1, whole=True)
    eventually(lambda: timeline.volume(1).version)
    assert timeline.volume(0).version is None
    timeline.want(0, whole=True)
    eventually(lambda: timeline.volume(0).version)
    assert np.array_equal(timeline.volume(0).load().data, timeline.maps[0]) and not timeline.volume(0).preview
    assert proxy.bytes < 2.2 * size


def test_a_slice_comes_in_the_middle_of_a_poll(sshd, runs, watch, monkeypatch):
    timeline, stat, during = Timeline(runs, watch, BOX, 1), Sftp.stat, []

    def long_stat(sftp, paths, *more):
        if not during:
            during.append(False)
            timeline.want(0, (2, 0.5))
            during[0] = eventually(lambda: stat(sftp, ["."]) and bool(timeline.planes(0))) or True
        return stat(sftp, paths, *more)

    monkeypatch.setattr(Sftp, "stat", long_stat)
    eventually(lambda: during == [True])
    assert is_of(timeline.volume(0).preview.load(), timeline.maps[0])


def test_a_cancelled_map_stays_cancelled_while_its_slices_are_moved(proxy, runs, watch):
    timeline = Timeline(runs, watch, (160, 160, 160), 1)
    proxy.rate, proxy.bytes = 2e6, 0
    timeline.want(0, whole=True)
    eventually(lambda: proxy.bytes > 200_000)
    timeline.watcher.cancel_transfers()
    eventually(lambda: timeline.watcher.runs[0].run.faults)
    proxy.rate = None
    timeline.want(0, (2, 0.5), whole=True)
    eventually(lambda: timeline.planes(0) and not timeline.watcher.hosts[0].progress)
    assert timeline.volume(0).version is None and "cancelled" in timeline.watcher.runs[0].run.problems[0]
    timeline.watcher.refresh()
    eventually(lambda: timeline.volume(0).version)


@pytest.mark.usefixtures("transport")
def test_a_preview_goes_on_after_the_link_was_cut(proxy, runs, watch):
    timeline = Timeline(runs, watch, BOX, 1)
    proxy.cut_at = proxy.bytes + 200_000
    timeline.want(0, *MIDDLE, coarse=True)
    eventually(lambda: timeline.volume(0).preview and timeline.volume(0).preview.load().coarse)
    assert proxy.connections == 2 and is_of(timeline.volume(0).preview.load(), timeline.maps[0])
