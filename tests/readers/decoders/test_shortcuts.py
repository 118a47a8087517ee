"""Each quick way of reading gives what the long way gives."""

import os
import random
import re
import struct

import google_crc32c
import numpy as np
import pytest
from support.writers import scalar_record

from expmonitor.readers.decoders.events import records
from expmonitor.readers.decoders.events.event_file import EventFile
from expmonitor.readers.decoders.tables import delimited
from expmonitor.readers.logs import lines
from expmonitor.readers.logs.preview import try_pattern


def spreadsheet(path, rows):
    path.write_text("step;loss;note\n" + "".join(f"{step};{loss};a\n" for step, loss in enumerate(rows)))
    return path


@pytest.mark.parametrize("mark", ",.")
def test_semicolons_are_not_read_cell_by_cell(mark, tmp_path, read, monkeypatch):
    slow, real = [], delimited.Delimited._any_cells
    monkeypatch.setattr(delimited.Delimited, "_any_cells", lambda self, text: slow.append(text) or real(self, text))
    run = read(spreadsheet(tmp_path / "log.csv", (f"{step}{mark}125" for step in range(5000))))
    assert run.series["loss"].values.tolist() == [step + 0.125 for step in range(5000)]
    assert not run.problems
    assert len("".join(slow)) < 3000


def test_a_point_far_before_the_first_comma_is_still_doubted(tmp_path, follow):
    log = spreadsheet(tmp_path / "log.csv", ["7"] * 2000 + ["1.234"] + ["7"] * 2000)
    update = follow(log)
    assert not update()[0].problems
    with log.open("a") as file:
        file.write("5000;0,5;a\n")
    assert "the point in 1.234 may group thousands" in update()[0].problems[0]


@pytest.mark.parametrize("last", ["", "n/a", "nan", "Infinity", "5%", "[1 2]", "'3", "−1", "/a", "e5"])
def test_a_column_of_words_is_passed_over_only_if_it_has_no_number(last, monkeypatch):
    def outcome():
        parser = delimited.Delimited()
        parser.feed(f"step,loss,file\n1,2,None\n2,2,a.png\n3,2,{last}\n".encode(), 0)
        return parser.problems, {name: each.values.tobytes() for name, each in parser.table.series().items()}

    quick = outcome()
    monkeypatch.setattr(delimited, "first_if_all_text", lambda cells: None)
    assert quick == outcome()


def framed(payload):
    def checksum(data):
        crc = google_crc32c.value(data)
        return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)

    length = struct.pack("<Q", len(payload))
    return length + checksum(length) + payload + checksum(payload)


def test_intact_records_of_any_length_are_checked_all_at_once(monkeypatch):
    rng = random.Random(0)
    lengths = [*range(1, 1100), 65535, 65536, 65537, 1 << 24]
    rng.shuffle(lengths)
    data = b"".join(framed((bytes(rng.choices([0, 0, 0, 1, 255], k=64)) * (n // 64 + 1))[:n]) for n in lengths)
    monkeypatch.delattr(records, "_around_damage")
    found = records.frame(data + data[:12])
    assert (found.lengths.tolist(), found.damaged, found.end) == (lengths, [], len(data))


def test_every_flipped_bit_is_found_in_its_own_record():
    parts = [framed(bytes([n]) * 20) for n in range(3)] + [framed(b"last")]
    for bit in range(8 * 3 * 36):
        data = bytearray(b"".join(parts))
        data[bit // 8] ^= 1 << bit % 8
        start = bit // 8 // 36 * 36
        assert records.frame(bytes(data)).damaged == [(start, start + 36)]


@pytest.mark.parametrize("chunk", [150, 5000, 10**7])
def test_scalars_keep_their_tags_and_order_however_the_file_is_cut(chunk):
    rng = random.Random(0)
    tags = ["".join(rng.choices("ab/", k=rng.choice([1, 7, 8, 30]))) for _ in range(60)]
    points = [(rng.choice(tags), step * 97, float(rng.randrange(3)), 1e9 + step) for step in range(3000)]
    data, parser, offset = b"".join(scalar_record(*point) for point in points), EventFile(), 0
    while offset < len(data):
        offset += parser.feed(data[offset : offset + chunk], offset)
    assert [tag for tag, _ in parser.tracks] == list(dict.fromkeys(point[0] for point in points))
    for (tag, _), track in parser.tracks.items():
        found = zip(track.step.array, track.values.array, track.time.array, strict=True)
        assert list(found) == [point[1:] for point in points if point[0] == tag]


PIECES = [
    *("2024-03-01 12:30:45,123", "2024-03-01T12:30:45", "INFO", "app:main:45 -", "Epoch 3/50", "epoch: 1.5", "step12"),
    *("step 1,200", "iter=12k", "batch 32", "[10/469]", "[1,  200] loss: 0.5", "Epoch(val) [2][5/9]", "episode 7"),
    *("loss=0.25", "'lr': 1e-05,", "f1 0.5", "f2 0.5", "top1: 7", "top5: 9", "acc@1 3.5", "mAP50-95: 0.1", "a'1: 2"),
    *(
        "val",
        "train",
        "m.h5",
        "m.h4",
        "x=tensor(0.5)",
        "t=np.float32(1.0)",
        "e5=1",
        "1.e-5",
        "3e1: 4",
        "µ2=3",
        "epochs=9",
    ),
    "40%|██  | 2/5 [00:01<00:02,  9.1it/s]",
]


def test_a_line_reads_the_same_whichever_digits_its_form_was_found_with(monkeypatch):
    rng = random.Random(0)
    forms = [rng.choice([" ", ", ", " | ", ""]).join(rng.sample(PIECES, rng.randint(1, 5))) for _ in range(1500)]
    texts = forms + [re.sub(r"\d", lambda _: rng.choice("01259"), form) for form in forms]
    quick = list(map(lines.read_line, texts))
    assert sum(bool(line.values) for line in quick) > 1000
    monkeypatch.setattr(lines, "_zeroed", lambda text: text)
    assert [text for text, line in zip(texts, quick, strict=True) if line != lines.read_line(text)] == []


@pytest.mark.parametrize("last", ["\r", ""])
def test_carriage_returns_end_the_lines_of_a_log_that_has_no_other_ends(last, tmp_path, read):
    log = tmp_path / "train.log"
    log.write_bytes(("\r".join(f"epoch {n} loss={n}.5" for n in range(1, 5)) + last).encode())
    os.utime(log, (1e9, 1e9))
    run = read(log)
    assert run.series["loss"].values.tolist() == [1.5, 2.5, 3.5, 4.5]
    assert try_pattern(r"loss=(?P<cost>\S+)", run.logs).series["cost"].values[:3].tolist() == [1.5, 2.5, 3.5]


def test_a_line_feed_shows_that_they_only_drew_over_a_line(tmp_path, follow):
    (log := tmp_path / "train.log").write_bytes(b"step 1 loss=9\rstep 2 loss=8\r")
    update = follow(log)
    assert update()[0].step == 2
    with log.open("ab") as file:
        file.write(b"epoch 1 loss=0.5\n")
    (run,) = update()
    assert run.step_name == "epoch"
    np.testing.assert_array_equal(run.series["loss"].values, [0.5])
