"""Folders in which one job's loggers write in several places."""

import json

from support.writers import BEGAN, _varint, event_record, scalar_record


def _field(number, data):
    return _varint(number << 3 | 2) + _varint(len(data)) + data


def scalars(tag, steps, began=BEGAN):
    """Each value is 1 / step."""
    return b"".join(scalar_record(tag, step, 1 / step, began + step) for step in steps)


def trainer_session(number, steps, **arguments):
    """The events of one start of a Hugging Face trainer."""
    text = json.dumps({"output_dir": "out", "learning_rate": 0.1} | arguments, indent=2).encode()
    tensor = b"\x08\x07" + _field(8, text)
    value = _field(1, b"args/text_summary") + _field(9, _field(1, _field(1, b"text"))) + _field(8, tensor)
    events = event_record(b"\x09" + bytes(8) + _field(5, _field(1, value)))
    name = f"runs/Mar0{number}_10-00-00_node/events.out.tfevents.170000000{number}.node"
    return {name: events + scalars("train/loss", steps, BEGAN + 100 * number)}


def trainer_state(last):
    history = [{"step": step, "loss": 1 / step} for step in range(1, last + 1)]
    state = {"global_step": last, "max_steps": 99, "log_history": history}
    return {f"checkpoint-{last}/trainer_state.json": json.dumps(state).encode()}
