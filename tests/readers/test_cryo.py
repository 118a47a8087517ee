import gc
import os
import pickle
import pickletools
import weakref

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.writers import cryo_stat, write_cryo, write_map

from expmonitor.model.errors import Damaged
from expmonitor.readers.decoders.values.pickles import load_pickle


def text(value):
    return b"U" + bytes([len(value)]) + value


def test_what_python_2_wrote(runs, read):
    double = (
        b"cnumpy\ndtype\n"
        + text(b"f8")
        + b"K\0K\1\x87R(K\3"
        + text(b"<")
        + b"NNNJ\xff\xff\xff\xffJ\xff\xff\xff\xffK\0tb"
    )
    scalar = b"cnumpy.core.multiarray\nscalar\n" + double + text(np.float64(5.6).tobytes()) + b"\x86R"
    defaults = b"}" + text(b"defaults") + b"}" + text(b"minisize") + b"K\x64" + text(b"x") + b"0ssb"
    params = b"cutil.params\nEvaluatedParams\n)\x81" + text(b"voxel_size") + scalar + b"s" + defaults
    (write_cryo(runs) / "diag").write_bytes(data := b"\x80\x02]}a}" + text(b"params") + params + b"sa.")
    assert list(pickletools.genops(data))
    assert dict(read(runs).params) == {"minisize": 100, "voxel_size": 5.6}


@pytest.mark.parametrize("protocol", range(6))
def test_every_protocol_of_python_3(runs, read, protocol):
    (write_cryo(runs) / "stat").write_bytes(pickle.dumps(cryo_stat(7), protocol))
    assert read(runs).series["train_full_like_quantiles"].values[6, 100] == 107


def test_a_column_that_ran_ahead_is_trimmed(runs, read):
    stat = cryo_stat(7)
    stat["train_logp"].append(0.0)
    (write_cryo(runs) / "stat").write_bytes(pickle.dumps(stat, 2))
    assert read(runs).series["train_logp"].values[-1] == 993


def test_the_map_is_indexed_x_y_z(runs, read):
    density = np.zeros((4, 5, 6))
    density[1, 2, 3] = 1
    write_map(write_cryo(runs) / "model.mrc", density)
    assert np.frombuffer((runs / "model.mrc").read_bytes()[1024:], "f4").argmax() == 1 + 2 * 4 + 3 * 20
    assert np.array_equal(read(runs).volume("model").load().data, density)


@pytest.mark.parametrize(
    ("params", "state"), [({}, "running"), ({"max_iterations": 20}, "finished"), ({"max_epochs": 2}, "finished")]
)
def test_the_end_is_known_from_the_parameters(runs, read, params, state):
    assert read(write_cryo(runs, **params)).state == state


class Trap:
    def __init__(self, *call):
        self.call = call

    def __reduce__(self):
        return self.call


def test_nothing_in_a_pickle_is_run(tmp_path):
    target = str(tmp_path / "ran")
    for call in (
        (os.mkdir, (target,)),
        (eval, (f"open({target!r}, 'w')",)),
        (np.save, (target, 1)),
        (getattr, ([], "pop")),
    ):
        (tmp_path / "stat").write_bytes(pickle.dumps({"a": Trap(*call)}))
        with pytest.raises(Damaged, match="refused"):
            load_pickle(tmp_path / "stat")
    assert os.listdir(tmp_path) == ["stat"]


def test_a_small_pickle_cannot_ask_for_gigabytes_or_nest_without_end(runs, read):
    bomb = [0.0] * 100
    for _ in range(8):
        bomb = [bomb] * 100
    deep_key = b"\x80\x02})" + b"\x85" * 500_000 + b"K\0s."
    for data in (
        pickle.dumps({"iteration": bomb}),
        b"\x80\x02Nr\xff\xff\xff\x7f" + b"N" * 300 + b".",
        b"\x80\x02" + b"]" * 5000 + b"a" * 4999 + b".",
        deep_key,
    ):
        (write_cryo(runs) / "stat").write_bytes(data)
        run = read(runs)
        assert run.problems[0].startswith("stat: ") and run.params


@given(st.data())
def test_any_damage_is_a_clear_refusal_or_a_value(tmp_path, data):
    saved = bytearray(pickle.dumps(cryo_stat(2), 2))
    saved[data.draw(st.integers(0, len(saved) - 1))] = data.draw(st.integers(0, 255))
    (tmp_path / "stat").write_bytes(saved[: data.draw(st.sampled_from([len(saved), len(saved) // 2]))])
    try:
        loaded = load_pickle(tmp_path / "stat")
    except Damaged as error:
        assert str(error).startswith(("it ", "its "))
    else:
        assert type(loaded).__module__ in ("builtins", "numpy")


def test_a_pickle_is_freed_without_a_garbage_collection(tmp_path, request):
    (path := tmp_path / "stat").write_bytes(pickle.dumps({"loss": np.arange(5.0)}, 2))
    gc.disable()
    request.addfinalizer(gc.enable)
    loaded = load_pickle(path)
    assert loaded["loss"].tolist() == [0, 1, 2, 3, 4]
    array = weakref.ref(loaded.pop("loss"))
    assert array() is None
