"""Event files with images and texts, made of TensorBoard's own messages."""

import io

import numpy as np
from PIL import Image
from tensorboard.compat.proto.event_pb2 import Event, SessionLog
from tensorboard.compat.proto.summary_pb2 import Summary
from tensorboard.summary.writer.record_writer import RecordWriter
from tensorboard.util.tensor_util import make_tensor_proto


def encoded(pixels, kind="PNG"):
    Image.fromarray(np.asarray(pixels, np.uint8)).save(file := io.BytesIO(), kind)
    return file.getvalue()


def grey(level):
    return encoded(np.full((4, 6), level))


def image(tag, data):
    return Summary.Value(tag=tag, image=Summary.Image(height=4, width=6, encoded_image_string=data))


def strings(tag, plugin, cells):
    """Without a plugin, as a writer that names it only in a tag's first record."""
    value = Summary.Value(tag=tag, tensor=make_tensor_proto(np.array(cells, dtype=object)))
    if plugin:
        value.metadata.plugin_data.plugin_name = plugin
    return value


def scalar(tag, value):
    return Summary.Value(tag=tag, simple_value=value)


def append(folder, *records, file=1):
    """A record is a step and its values. A step alone starts a session."""
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"events.out.tfevents.{file}.host"
    with path.open("ab") as opened:
        for step, *values in records:
            what = (
                {"summary": Summary(value=values)} if values else {"session_log": SessionLog(status=SessionLog.START)}
            )
            RecordWriter(opened).write(Event(wall_time=1.7e9 + step, step=step, **what).SerializeToString())
    return path
