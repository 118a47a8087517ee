"""The pictures of one micrograph: its image with the picks, and its Thon rings."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from expmonitor.charts.chart import Chart, Picture
from expmonitor.charts.cryoem.lineage import relatives
from expmonitor.model.cryoem import MicrographFiles
from expmonitor.model.data import Array
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.previews import ReducedImage
from expmonitor.model.run import Run

_CIRCLE = np.exp(2j * np.pi * np.arange(13) / 12)
_PICK_RADIUS = 1 / 60  # of the image's longer edge


class JobFiles(NamedTuple):
    """The files that one job has for a micrograph."""

    run: Run
    files: MicrographFiles


def files_of(name: str, run: Run, runs: Iterable[Run]) -> list[JobFiles]:
    """Return the files of a micrograph in a job and then in its relatives, the nearest first."""
    jobs = run, *relatives(run, runs)
    return [JobFiles(job, files) for job in jobs if job.micrograph_files and (files := job.micrograph_files(name))]


def _blurred(image: ReducedImage, sigma: float) -> Array:
    from scipy.ndimage import gaussian_filter

    if not (known := np.isfinite(image.values)).any():
        raise MonitorError("The image has no finite pixel values.")
    return np.asarray(gaussian_filter(np.where(known, image.values, image.values[known].mean()), sigma))


def _picture(image: ReducedImage, values: Array, pixel: float, unit: str, outline: Array | None = None) -> Picture:
    """Return a picture with the file's first row at the top, and with the contrast set by all but the extremes."""
    low, high = np.percentile(values, (1, 99)).tolist()
    width, height = (edge * image.block * pixel for edge in values.shape)
    levels = low, high if high > low else low + max(1, abs(low))
    return Picture(values[:, ::-1], (0, width, 0, height), levels, unit=unit, has_colour_bar=False, outline=outline)


def image_chart(name: str, image: ReducedImage, picks: Array | None, notes: tuple[str, ...] = ()) -> Chart:
    """Return a micrograph with a circle around each pick. Picks are rows of x and y, in the file's pixels."""
    # The fewer rows have been read, the wider the blur, so that the noise stays at the level of the final picture.
    values = _blurred(image, 0.8 / np.sqrt(image.share) if image.block > 1 else 0)
    pixel, unit = (image.layout.voxel_size[0], "Å") if image.layout.voxel_size else (1.0, "px")
    title, outline = name.rpartition("/")[2], None
    if picks is not None:
        centres = picks[:, 0] + 0.5 + 1j * (values.shape[1] * image.block - picks[:, 1] - 0.5)
        points = pixel * np.add.outer(centres, _CIRCLE * _PICK_RADIUS * max(image.layout.shape))
        ends = np.stack([points[:, :-1].ravel(), points[:, 1:].ravel()], axis=1)
        title, outline = f"{counted(len(picks), 'pick')}: {title}", np.stack([ends.real, ends.imag], axis=2)
    if image.share < 1:
        notes = (f"{image.share:.0%} read", *notes)
    picture = _picture(image, values, pixel, unit, outline)
    return Chart(title, f"x ({unit})", f"from the last row ({unit})", picture=picture, notes=notes, bare=True)


def rings_chart(image: ReducedImage, has_fit: bool) -> Chart:
    """Return the Thon rings. A plain power spectrum has its smooth background subtracted, which would hide them."""
    values = _blurred(image, 0)
    if not has_fit:
        values = values - _blurred(image, len(values) / 40)
    title = "Thon rings and fit" if has_fit else "Power spectrum"
    return Chart(title, picture=_picture(image, values, 1.0, ""), bare=True)
