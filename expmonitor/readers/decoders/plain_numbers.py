"""The quick way through a table's rows. Arrow reads floats exactly, and several times faster than numpy."""

from __future__ import annotations

import numpy as np

from expmonitor.readers.decoders.series_builder import ABSENT, Block


def plain_numbers(rows: memoryview, names: list[str], delimiter: str) -> Block | None:
    """None unless every cell is a number or empty."""
    import pyarrow
    from pyarrow import csv

    try:
        table = csv.read_csv(
            pyarrow.BufferReader(rows),
            csv.ReadOptions(column_names=names, block_size=1 << 19),
            csv.ParseOptions(delimiter=delimiter, quote_char=False),
            csv.ConvertOptions(column_types=dict.fromkeys(names, pyarrow.float64()), null_values=["", "NA"]),
            pyarrow.system_memory_pool(),
        )
    except pyarrow.ArrowInvalid:
        return None
    values = np.empty((len(names), len(table)))
    for target, column in zip(values, table.columns, strict=True):
        for chunk in filter(len, column.chunks):  # from its buffers: to_numpy would import pandas
            part, target = target[: len(chunk)], target[len(chunk) :]
            present, numbers = chunk.buffers()
            part[:] = np.frombuffer(numbers, float, len(chunk))
            if chunk.null_count:
                part[np.unpackbits(np.frombuffer(present, np.uint8), count=len(chunk), bitorder="little") == 0] = ABSENT
    if all(column.null_count for column in table.columns):
        values = values[:, (values != ABSENT).any(axis=0)]
    return dict(zip(names, values, strict=True))
