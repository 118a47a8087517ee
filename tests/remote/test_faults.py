"""IncompleteFile writes, cut links and killed programs, in a seeded order, against one cache."""

import os
import pickle
import random
import time

import numpy as np
from support import eventually, found_in
from support.rival import rival_syncs
from support.writers import blobs, cryo_stat, write_cryo, write_map

from expmonitor.sync.cache.store import Cache

ROUNDS = {"openssh": 300, "paramiko": 100}


def test_the_cache_stays_readable_and_ends_equal_to_the_source(
    transport, proxy, runs, session, monkeypatch, tmp_path_factory
):
    monkeypatch.setenv("TMPDIR", str(tmp_path_factory.mktemp("t")))  # for what the killed ones leave
    chance, place = random.Random(7), f"cluster:{runs}"
    write_cryo(runs / "ring", 10)
    (log := runs / "net/metrics.csv").parent.mkdir()
    log.write_text("step,loss\n0,0\n")
    ours = session(place)
    assert ours.update() == []
    with rival_syncs(place) as start:
        pid, unwritten, shape = start(), "", blobs()
        try:
            for count in range(11, 11 + ROUNDS[transport]):
                (runs / "ring/stat").write_bytes(pickle.dumps(cryo_stat(count // 4 + 10), 2))
                write_map(runs / "ring/model.mrc", shape * count)
                unwritten += f"{count - 10},{2 * (count - 10)}\n"
                end = chance.randint(0, len(unwritten))
                with log.open("a") as file:
                    file.write(unwritten[:end])
                unwritten = unwritten[end:]
                fault = chance.choices(["tear", "cut", "kill", "none"], [4, 1, 2, 3])[0]
                if fault == "tear":
                    torn = runs / "ring" / chance.choice(["stat", "model.mrc"])
                    os.truncate(torn, chance.randrange(torn.stat().st_size))
                elif fault == "cut":
                    proxy.cut_at = proxy.bytes + chance.randrange(100_000)
                host = ours.host
                try:
                    host.connected or host.connect(None)
                    host.poll()
                    while host.busy:
                        host.downloader.step()
                except Exception as error:
                    assert "cluster: " in str(error)
                if fault == "kill":
                    time.sleep(chance.random() / 10)
                    os.kill(pid, 9)
                    pid = start()
                net, ring = session(place).runs()
                assert (ring.problems, net.problems) == ((), ()) and ring.step >= 10
                density = ring.volume("model").load().data
                assert np.allclose(density, shape * round(float(density.max() / shape.max())))
                assert np.array_equal(net.series["loss"].values, 2 * np.arange(len(net.series["loss"])))
        finally:
            os.kill(pid, 9)
    proxy.cut_at = None
    write_cryo(runs / "ring", 100)
    with log.open("a") as file:
        file.write(unwritten)

    def equal():
        last = session(place)
        assert last.update() == []
        last.close()
        copies = ((copy, name) for copy in Cache().copies([]) for name in copy.manifest.entries)
        return all(c.path(name).read_bytes() == (runs / c.location.path / name).read_bytes() for c, name in copies)

    assert eventually(equal) and len(Cache().copies([])) == 2
    assert not found_in(Cache().root, "part-*")
