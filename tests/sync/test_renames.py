"""The cost of recognising many renamed runs. test_attempts.py checks the results of single renames."""

import os

import pytest
from support import age
from support.specimens import lay_down, table

from expmonitor.sync.cache import renames


@pytest.mark.parametrize("seconds_apart", [0, 10])
@pytest.mark.parametrize("names", [("metrics.csv",), ("metrics.csv", "hparams.yaml")])
def test_each_renamed_run_is_compared_with_only_its_own_copy(sshd, runs, cli, monkeypatch, names, seconds_apart):
    for number in range(12):
        lay_down(runs / "old" / str(number), {name: table(30, number)[name] for name in names})
        age(runs / "old" / str(number), 1000 + seconds_apart * number)
    cli("sync", f"cluster:{runs}")
    (runs / "old").rename(runs / "new")
    compared, compare = [], renames._expected_samples
    monkeypatch.setattr(renames, "_expected_samples", lambda *a, **k: compared.append(a) or compare(*a, **k))
    assert len(cli("list", "--json", f"cluster:{runs}").json) == len(compared) == 12


def test_identical_runs_are_not_all_compared_and_none_is_guessed(sshd, runs, cli, monkeypatch):
    for number in range(12):
        for path in lay_down(runs / "old" / str(number), table(30, 0)).iterdir():
            os.utime(path, (1_700_000_000, 1_700_000_000))
    cli("sync", f"cluster:{runs}")
    (runs / "old").rename(runs / "new")
    compared, compare = [], renames._expected_samples
    monkeypatch.setattr(renames, "_expected_samples", lambda *a, **k: compared.append(a) or compare(*a, **k))
    assert "12 gone" in cli("sync", f"cluster:{runs}").out
    assert len(compared) == 2 * 12
