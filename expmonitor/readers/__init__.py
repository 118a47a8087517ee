"""One reader a format. A reader sees listings and local files, never a connection."""

from expmonitor.readers.base import Reader
from expmonitor.readers.blocks import BlocksReader
from expmonitor.readers.cryo import CryoReader
from expmonitor.readers.dlbs import DlbsReader
from expmonitor.readers.lone_map import MapReader
from expmonitor.readers.recorded import RecordedReader
from expmonitor.readers.relion import RelionReader
from expmonitor.readers.tensordb import TensorDbReader
from expmonitor.readers.training import TrainingReader

# The first to claim a folder or a file has it. Tables come last, since they try any file named outright.
READERS: tuple[type[Reader], ...] = (
    CryoReader,
    RelionReader,
    RecordedReader,
    BlocksReader,
    TensorDbReader,
    DlbsReader,
    MapReader,
    TrainingReader,
)
