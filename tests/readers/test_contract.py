"""What every registered reader must do. A new one needs only a specimen in support/specimens.py."""

import random
import shutil

import pytest
from support import age
from support.permissions import unreadable
from support.specimens import SPECIMENS, contents, lay_down

from expmonitor import MonitorError
from expmonitor.readers.registry import READERS

every_specimen = pytest.mark.parametrize("specimen", SPECIMENS)
both_ways = pytest.mark.parametrize("prefix", ["", "cluster:"])


@pytest.fixture
def clean(follow, tmp_path):
    """What a reader with no memory makes of these files."""

    def read(files):
        shutil.rmtree(tmp_path / "clean", ignore_errors=True)
        (run,) = follow(lay_down(tmp_path / "clean", files))()
        assert run.problems == () and (run.series or run.volumes or run.micrographs)
        return contents(run)

    return read


def load_errors(run):
    for volume in run.volumes:
        try:
            volume.version and volume.load()
        except MonitorError as error:
            yield str(error)


def no_surprise(runs):
    return not any("nexpected" in problem for run in runs for problem in run.problems)


def test_every_reader_has_a_specimen(runs, follow):
    """But that of job logs, which gives no data: see runs/test_job_logs.py."""
    for seed, specimen in enumerate(SPECIMENS):
        lay_down(runs / specimen.__name__, specimen(3, seed))
    update = follow(runs)
    assert len(update()) == len(SPECIMENS)
    assert {source.reader for source in update.session.host.sources.values()} == {
        each for each in READERS if not each.only_logs
    }


@every_specimen
@both_ways
def test_files_that_grow_in_pieces_end_as_if_read_at_once(sshd, runs, follow, clean, specimen, prefix):
    chance, update = random.Random(1), follow(f"{prefix}{runs}")
    lay_down(runs, specimen(2, 0))
    for name, data in specimen(3, 0).items():
        done = (runs / name).read_bytes() if (runs / name).exists() else b""
        if done != data:
            lay_down(runs, {name: data[: chance.randrange(len(done) if data.startswith(done) else 0, len(data))]})
            assert no_surprise(update())
            lay_down(runs, {name: data})
    (run,) = update()
    assert (contents(run), run.problems) == (clean(specimen(3, 0)), ())


@every_specimen
@both_ways
@pytest.mark.parametrize("fault", ["torn", "emptied", "vanished"])
def test_a_spoilt_file_gives_no_wrong_point_and_heals(sshd, runs, follow, clean, specimen, prefix, fault):
    files, update = specimen(3, 0), follow(f"{prefix}{runs}")
    right = clean(files)
    lay_down(runs, files)
    update()
    for name in list(files)[-4:]:
        if fault == "vanished":
            (runs / name).unlink()
        else:
            (runs / name).write_bytes(files[name][: len(files[name]) // 2 if fault == "torn" else 0])
        assert no_surprise(found := update())
        for run in found:
            for metric in run.series.keys() & right["points"].keys():
                points = zip(run.series[metric].step.tolist(), run.series[metric].values.tolist(), strict=True)
                assert all(point in zip(*right["points"][metric], strict=True) for point in points)
        lay_down(runs, files)
    (run,) = update()
    assert (contents(run), run.problems) == (right, ())


@every_specimen
@both_ways
def test_an_unreadable_file_is_reported_and_read_once_it_can_be(obedient, runs, follow, clean, specimen, prefix):
    files = specimen(3, 0)
    right = clean(files)
    age(lay_down(runs / "run", files), 3600)
    largest = max(reversed(files), key=lambda name: len(files[name]))
    update = follow(f"{prefix}{runs}")
    with unreadable(runs / "run" / largest):
        found = update()
        said = [*update.session.host.problems, *(problem for run in found for problem in run.problems)]
        said += [error for run in found for error in load_errors(run)]
        assert any(largest.split("/")[-1] in text and "no permission" in text for text in said) and no_surprise(found)
    update()  # though neither its size nor its time has changed
    (run,) = update()
    assert (contents(run), run.problems, update.session.host.problems) == (right, (), ())


@every_specimen
@both_ways
def test_an_unreadable_folder_keeps_its_run(obedient, runs, follow, specimen, prefix):
    update = follow(f"{prefix}{lay_down(runs, specimen(3, 0))}")
    (before,) = update()
    right = contents(before)
    with unreadable(runs):
        (run,) = update()
        assert (run.state, run.series.keys()) == (before.state, before.series.keys())
        assert "no permission" in update.session.host.problems[0]
    (run,) = update()
    assert (contents(run), run.problems, update.session.host.problems) == (right, (), ())
