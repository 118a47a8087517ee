"""Maps computed from atoms: ideal alpha helices with side chains."""

import numpy as np
from scipy.spatial.transform import Rotation

from expmonitor.demo.particle import density, helix


def bundle(radius, seed=0):
    """Domains of four helices each, which fill a ball of about this radius."""
    random, atoms = np.random.default_rng(seed), []
    count = int(radius // 30)
    for place in (np.indices((2 * count + 1,) * 3).reshape(3, -1).T - count) * 30.0:
        if np.linalg.norm(place) <= max(0, radius - 18):
            turn = Rotation.random(random_state=random.integers(1 << 30))
            for corner in ((6, 6, 0), (6, -6, 0), (-6, 6, 0), (-6, -6, 0)):
                atoms.append(turn.apply(helix(18, random.integers(1 << 30)) + corner) + place)
    return np.concatenate(atoms)


def protein(edge, voxel=1.0, noise=0.0, seed=0):
    """A 3 Å map of helices that take up two thirds of the box's width."""
    data = density(bundle(edge * voxel / 3, seed), edge, voxel)
    if noise:
        data += noise * np.random.default_rng(seed).standard_normal(data.shape, np.float32)
    return data
