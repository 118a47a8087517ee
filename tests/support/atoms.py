"""Maps computed from atoms: ideal alpha helices with side chains."""

import numpy as np
from scipy.ndimage import gaussian_filter
from scipy.spatial.transform import Rotation

RISE, TWIST = 1.5, np.radians(100)  # of a residue
# Radius, angle and height of N, CA, C, O and CB about the helix's axis.
_BACKBONE = [(1.56, -27, -0.92), (2.28, 0, 0), (1.68, 27, 1.07), (1.95, 21, 2.26), (3.3, -18, -0.8)]
# Beyond CB, in Å outwards and sideways: alanine, serine, leucine, lysine, phenylalanine.
_SIDE_CHAINS = [
    [],
    [(1.3, 0.5)],
    [(1.4, 0.4), (2.4, -0.7), (1.9, 1.8)],
    [(1.3, 0.7), (2.6, 0), (3.9, 0.7), (5.1, 0)],
    [(1.5, 0), (2.2, 1.2), (2.2, -1.2), (3.6, 1.2), (3.6, -1.2), (4.3, 0)],
]


def helix(residues=24, seed=0):
    """The atoms of one helix along z, in Å from its middle."""
    random, atoms = np.random.default_rng(seed), []
    for residue in range(residues):
        turn, height = residue * TWIST, (residue - (residues - 1) / 2) * RISE
        for radius, degrees, up in _BACKBONE:
            angle = turn + np.radians(degrees)
            atoms.append(np.array([radius * np.cos(angle), radius * np.sin(angle), height + up]))
        beta, outwards = atoms[-1], np.array([np.cos(angle), np.sin(angle), -0.35]) / 1.06
        sideways = np.cross(outwards, random.normal(size=3))
        sideways /= np.linalg.norm(sideways)
        atoms += [beta + out * outwards + side * sideways for out, side in _SIDE_CHAINS[random.integers(5)]]
    return np.array(atoms)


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


def density(atoms, edge, voxel=1.0, resolution=3.0):
    """A Gaussian on each atom, as wide as in ChimeraX's molmap. Indexed [x, y, z], with a highest value of 1."""
    data = np.zeros((edge,) * 3, np.float32)
    places = atoms / voxel + (edge - 1) / 2
    places = places[((places >= 0) & (places < edge - 1)).all(axis=1)]
    for corner in np.ndindex(2, 2, 2):
        nodes = places.astype(int) + corner
        np.add.at(data, tuple(nodes.T), (1 - np.abs(places - nodes)).prod(axis=1))
    spread = (0.225 * resolution / voxel) ** 2 - 1 / 6  # sharing an atom among voxels has blurred it already
    data = gaussian_filter(data, np.sqrt(max(spread, 0)))
    return data / data.max()


def protein(edge, voxel=1.0, noise=0.0, seed=0):
    """A 3 Å map of helices that take up two thirds of the box's width."""
    data = density(bundle(edge * voxel / 3, seed), edge, voxel)
    if noise:
        data += noise * np.random.default_rng(seed).standard_normal(data.shape, np.float32)
    return data
