"""What a run is, whatever wrote it. Everything here is frozen, so threads share it freely."""

from expmonitor.model.data import (
    Array,
    Artifact,
    Breakdown,
    Density,
    Image,
    OtherHalf,
    Raster,
    ScalingPoint,
    Series,
    Table,
    Volume,
    VolumeRole,
    read_only,
)
from expmonitor.model.profile import Profile
from expmonitor.model.run import Run
from expmonitor.model.states import LEFT_THE_QUEUE, Job, Log, State, Verdict

__all__ = [
    "Array",
    "Artifact",
    "Breakdown",
    "Density",
    "Image",
    "Job",
    "LEFT_THE_QUEUE",
    "Log",
    "OtherHalf",
    "Profile",
    "Raster",
    "Run",
    "ScalingPoint",
    "Series",
    "State",
    "Table",
    "Verdict",
    "Volume",
    "VolumeRole",
    "read_only",
]
