"""Particle files whose views are known exactly."""

import numpy as np

from support.writers import write_relion_iteration


def cap(degrees=180.0, count=20_000, side=False):
    """Even views within this angle of +z, or of +x, as (rot, tilt)."""
    index = np.arange(count) + 0.5
    z, azimuth = 1 - (1 - np.cos(np.radians(degrees))) * index / count, index * np.pi * (3 - 5**0.5)
    x, y = np.sqrt(1 - z**2) * np.cos(azimuth), np.sqrt(1 - z**2) * np.sin(azimuth)
    x, z = (z, -x) if side else (x, z)
    return np.degrees(np.arctan2(y, x)), np.degrees(np.arccos(z))


def particle_file(rot, tilt, block="particles", **more):
    columns = {"AngleRot": rot, "AngleTilt": tilt, "AnglePsi": 5} | more
    cells = (np.broadcast_to(column, len(rot)) for column in columns.values())
    labels = "".join(f"_rln{name} #{number}\n" for number, name in enumerate(columns, 1))
    rows = "".join(" ".join(map(str, row)) + "\n" for row in zip(*cells, strict=True))
    return f"\ndata_{block}\n\nloop_\n{labels}{rows} \n"


def write_views(folder, number, rot, tilt, symmetry="C1", shares=(0.75, 0.25), **more):
    """An iteration with these views. It is made aside, so that no poll meets another particle file."""
    aside = folder.parents[2] / f"aside{number}"
    write_relion_iteration(aside, number, shares=shares, options=f"--iter 5 --sym {symmetry}")
    (aside / f"run_it{number:03}_data.star").write_text(particle_file(rot, tilt, **more))
    folder.mkdir(parents=True, exist_ok=True)
    for file in list(aside.iterdir()):
        file.rename(folder / file.name)
    return folder
