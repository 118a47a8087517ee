"""Arrow's way through a table gives what the way row by row gives."""

import random
import sys
import threading

import pytest

from expmonitor.model.errors import Damaged
from expmonitor.readers.decoders.tables import columns, delimited, json_logs
from expmonitor.readers.decoders.tail import LineParser, ReadAgain

WORDS = {
    "note": ["warm-up", "µ", "a, b", "", "7"],
    "phase": ["train", "Val", "other"],
    "mode": ["test", ""],
    "seed": ["1"],
    "model": ["resnet", "ResNet"],
    "run_id": ["a1", "b2"],
    "time": ["2024-03-01T10:00:00", "2024-03-01 11:00:00"],
    "sizes": ["[1 2]", "[3]"],
    "metric": ["top1", "top5"],
}
ODD_CELLS = [
    *(
        "",
        " ",
        "NA",
        "nan",
        "nan(1)",
        "-inf",
        "+1",
        "1_0",
        "0x10",
        "1e999",
        "-0",
        "5%",
        "1.234",
        '"1,5"',
        "step",
        "# a",
    ),
    *(
        '"',
        ' "a"',
        ' "a,b"',
        '"a\nb"',
        '"a""b"',
        '"a"b',
        'a"b',
        '"2"',
        '""',
        ";",
        "\0",
        "\x1e",
        "\udcff",
        "\ufeff1",
        "\r",
    ),
    *("Total", "true", "9007199254740993", "1,2", "1\t2"),
]
ODD_VALUES = [
    *("null", "NaN", "-NaN", "Inf", "Infinity", "-Infinity", "-0", "-0.0", "1e999", "1" + "0" * 308, "01", "1.", "+1"),
    *(
        "9007199254740993",
        "true",
        '"0.5"',
        '"nan"',
        '"train"',
        "[1,2]",
        '{"a":1}',
        '"\\ud800"',
        '"\\udc00"',
        '"\udcff"',
    ),
    *('"\t"', '"\\u0000"', "\0", "\r1", "\n1", '1,"step":3', '1,"Step":3', '1,"new":3', '1}{"step":3', "1e-400", "1,"),
]


def rows_of(rng):
    names = rng.sample(list(WORDS), rng.randint(1, 3))
    numbers = ["value"] if "metric" in names else ["loss", "val_loss"]
    restart, stepped = rng.choice([1000, 1000, 250]), rng.random() < 0.8
    for at in range(400):
        row = {"step": at % restart} if stepped else {}
        row |= {name: rng.random() * 10 ** rng.randint(-9, 9) for name in numbers}
        if "val_loss" in row and at % 7:
            row["val_loss"] = None
        row |= {name: rng.choice(WORDS[name]) for name in names}
        if "seed" in row:
            row["seed"] = at // restart
        yield row | {"done": at == 399}


def csv_text(rng, marks=",\t"):
    mark, rows = rng.choice(marks), list(rows_of(rng))
    names = rng.sample(list(rows[0]), len(rows[0]))
    cells = [["" if (v := row[n]) is None else f'"{v}"' if "," in str(v) else str(v) for n in names] for row in rows]
    for _ in range(rng.randint(0, 4)):
        rng.choice(cells)[rng.randrange(len(names))] = rng.choice(ODD_CELLS)
    for _ in range(rng.randint(0, 2)):
        cells.insert(rng.randrange(400), rng.choice([names, [], [""] * len(names), rng.choice(cells)[:-1]]))
    return [mark.join(row) for row in [names, *cells]]


def spreadsheet_text(rng):
    """With decimal commas from some row on, or never."""
    rows = [line.split("\t") for line in csv_text(rng, "\t")]
    first, mark = rng.choice([0, 0, 0, 300, 1000]), rng.choice(";;\t|")
    rows[first:] = [[cell if cell == "1.234" else cell.replace(".", ",") for cell in row] for row in rows[first:]]
    return [mark.join(row) for row in rows]


def json_text(rng):
    rows = [
        {key: f'"{v}"' if type(v) is str else str(v).lower() for key, v in row.items() if v is not None}
        for row in rows_of(rng)
    ]
    for row in rng.sample(rows, rng.randint(0, 4)):
        row[rng.choice(list(row))] = rng.choice(ODD_VALUES)
    for row in rng.sample(rows, rng.randint(0, 2)):
        del row[rng.choice(list(row))]
    lines = ["{" + ", ".join(f'"{key}": {value}' for key, value in row.items()) + "}" for row in rows]
    lines.insert(rng.randrange(400), rng.choice(["", "{}", "null", "[1]", "{", "{} null {}", "{},"]))
    return lines


def outcome(parser, data):
    offset = 0
    while offset < len(data):
        try:
            offset += parser.feed(data[offset : data.rfind(b"\n", offset, offset + 4000) + 1], offset)
        except ReadAgain as again:
            parser, offset = again.args[0], 0
    held = getattr(parser, "records", parser)
    found = {"about": (parser.problems, parser.holes, parser.line_count, held.done, held.params, held.table.rows)}
    for part, (curves, params) in held.table.parts().items():
        found[part] = params
        for name, series in curves.series().items():
            arrays = series.step, series.values, series.epoch, series.time
            found[part, name] = [None if array is None else array.tobytes() for array in arrays]
    return found


@pytest.mark.parametrize(
    ("write", "kind", "quick"),
    [
        (csv_text, delimited.Delimited, "_regular_rows"),
        (spreadsheet_text, delimited.Delimited, "_regular_rows"),
        (json_text, json_logs.JsonLines, "_regular"),
    ],
)
def test_both_ways_agree(monkeypatch, write, kind, quick):
    monkeypatch.setattr(LineParser, "chunk_size", 4000)
    monkeypatch.setattr(columns.os, "cpu_count", lambda: 3)
    real, taken = getattr(kind, quick), []

    def counted(parser, data):
        taken.append(bool(consumed := real(parser, data)))
        return consumed

    for seed in range(150):
        rng = random.Random(seed)
        data = rng.choice(["\n", "\r\n"]).join([*write(rng), ""]).encode(errors="surrogateescape")
        monkeypatch.setattr(kind, quick, counted)
        monkeypatch.setattr(columns, "_PART_BYTES", 4000)
        found = outcome(kind(), data)
        monkeypatch.setattr(columns, "_PART_BYTES", 2500)
        in_parts = outcome(kind(), data)
        monkeypatch.setattr(kind, quick, lambda parser, data: False)
        assert found == outcome(kind(), data), seed
        for each in found, in_parts:
            each["about"][0].sort()  # The order of problems depends on where the rows are divided.
        assert in_parts == found, seed
    assert 0.4 < sum(taken) / len(taken) < 1


def test_records_without_numbers_meet_their_limit(monkeypatch):
    monkeypatch.setattr(LineParser, "chunk_size", 4000)
    with pytest.raises(Damaged, match="hold no number"):
        outcome(json_logs.JsonLines(), b'{"note": "a"}\n' * (json_logs.MAX_NON_NUMERIC + 1))


def test_arrow_holds_nothing_of_pythons_that_its_threads_would_free_at_exit():
    data = b"1,2\n" * int("1000")
    before = sys.getrefcount(data)
    source = columns._source(data)
    assert sys.getrefcount(data) == before
    assert source.read() == data


def test_the_threads_that_share_a_table_have_ended_when_it_is_parsed(monkeypatch):
    monkeypatch.setattr(columns.os, "cpu_count", lambda: 4)
    data, before = b"".join(b"%d,%c\n" % (at, 97 + at // 100_000) for at in range(300_000)), set(threading.enumerate())
    monkeypatch.setattr(columns, "_PART_BYTES", len(data) // 4 + 1)
    with columns.parsed_in_parts(data, lambda part: threading.current_thread()) as parts:
        assert next(parts)[1] not in before
    assert set(threading.enumerate()) <= before
    with columns.parsed_in_parts(data, lambda part: columns.csv_columns(part, ["n", "s"], ",", ".", {"s"})) as parts:
        found = [each for _, each in parts]
    assert len(found) == 4 and set(threading.enumerate()) <= before
    assert [step for each in found for step in each["n"].tolist()] == list(range(300_000))
    assert [stage for each in found for stage in each["s"].by_row()][::100_000] == ["a", "b", "c"]
