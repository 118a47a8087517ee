import os

import numpy as np
import pytest
from support.remote_maps import noise, write_laid_out

from expmonitor.model.location import parse_location
from expmonitor.remote.ssh.sftp import SftpConnection
from expmonitor.remote.ssh.transports import SshClient
from expmonitor.sync.fetch.image_reads import ImageRead
from expmonitor.sync.fetch.previewer import Previewer


@pytest.fixture(params=["disk", "host"])
def results_of(request):
    """A function that reads a file, cancels the read after `most` results, and returns the results."""
    connection = None
    if request.param == "host":
        connection = SftpConnection(SshClient(str(request.getfixturevalue("sshd").config), None))
        connection.open(parse_location("cluster:/"), None)
        request.addfinalizer(connection.close)

    def results_of(path, most=99):
        def deliver(result):
            results.append(result)
            read.is_cancelled = len(results) >= most

        results, read = [], ImageRead(path.as_posix(), deliver)
        if connection:
            (previewer := Previewer(None, None)).add(read)
            while previewer:
                previewer.step(connection.sftp)
        else:
            read.from_disk()
        return results

    return results_of


@pytest.mark.parametrize(("mode", "order"), [(0, "<"), (1, ">"), (2, "<"), (6, "<"), (12, "<")])
def test_each_pass_adds_a_row_to_the_mean_of_every_block(tmp_path, results_of, mode, order):
    image = noise((1100, 601, 1))
    first, _, last = results_of(write_laid_out(tmp_path / "m.mrc", image, mode=mode, order=order, extended=80))
    blocks = np.pad(image[..., 0], ((0, 1), (0, 2)), constant_values=np.nan).reshape(367, 3, 201, 3)
    assert (first.share, last.share) == (201 / 601, 1)
    assert np.allclose(first.values, np.nanmean(blocks[..., 0], axis=1))
    assert np.allclose(last.values, np.nanmean(blocks, axis=(1, 3)))


def test_a_large_image_is_first_drawn_from_every_other_row_of_blocks(tmp_path, results_of):
    image = np.broadcast_to(np.arange(24.0)[:, None], (4096, 24, 1))
    first, second, *_, last = results_of(write_laid_out(tmp_path / "m.mrc", image))
    assert [each.values[0].tolist() for each in (first, second, last)] == [[0, 0, 16], [0, 8, 16], [3.5, 11.5, 19.5]]


def test_a_cancelled_read_stops(tmp_path, results_of):
    assert len(results_of(write_laid_out(tmp_path / "m.mrc", noise((2048, 64, 1))), most=1)) == 1


def test_a_bad_file_is_named(tmp_path, results_of):
    os.truncate(write_laid_out(tmp_path / "short.mrc", noise((64, 64, 1))), 2000)
    (tmp_path / "folder.mrc").mkdir()
    (tmp_path / "text.mrc").write_bytes(b"no image " * 200)
    for name, reason in (("short", "written"), ("folder", "regular"), ("text", "not an MRC"), ("no", "not there")):
        (error,) = results_of(tmp_path / f"{name}.mrc")
        assert f"{name}.mrc" in str(error)
        assert reason in str(error)
