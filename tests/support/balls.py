"""Maps whose surfaces are spheres of known size, and a job that measured their local resolution."""

import numpy as np

from support.writers import write_map


def cone(edge=40, voxel=2.0, height=1.0, at=(0, 0, 0)):
    """It falls from `height` to 0 over 30 Å, so the level h encloses a ball of 30 (1 - h / height) Å."""
    places = (np.indices((edge,) * 3).transpose(1, 2, 3, 0) - (edge - 1) / 2) * voxel
    return (height * (1 - np.linalg.norm(places - at, axis=-1) / 30).clip(0)).astype("f4")


def ramp(edge=40, voxel=2.0):
    """A resolution of 5 + x / 10 Å, with x from the middle. Below y = 0 there is none."""
    x, y, _ = (np.indices((edge,) * 3) - (edge - 1) / 2) * voxel
    return np.where(y > 0, 5 + x / 10, 0).astype("f4")


def write_local_resolution(folder, filtered=True):
    folder.mkdir(parents=True)
    (folder / "RELION_JOB_EXIT_SUCCESS").touch()
    (folder / "run.out").write_text("done\n")
    write_map(folder / "relion_locres.mrc", ramp())
    if filtered:
        write_map(folder / "relion_locres_filtered.mrc", cone())
    return folder


def width_of(picture):
    """Of all that is drawn, in the picture's unit."""
    filled = picture.rgba[..., 3].any(axis=1)
    return filled.sum() * picture.extent[1] / len(filled)
