"""A made-up protein with D7 symmetry: two rings of seven subunits, each of three domains of helices."""

import numpy as np
from numpy.random import Generator
from scipy import fft, ndimage
from scipy.spatial.transform import Rotation

from expmonitor.model.data import Array

WIDTH, IMAGE_WIDTH = 216.0, 237.6  # of a map's box and of a projection, in Å
TILTS = (0, 12, 35, 60, 80, 90, 90, 90)  # the views that the particles take in the ice, in degrees
# A domain's centre, its half-axes and its turn, in Å and degrees. Its helices run along the last half-axis.
_DOMAINS = [
    ((49, 0, 16), (16, 14, 21), (72, 0, 20)),
    ((59, 13, 39), (10, 10, 16), (25, -15, 0)),
    ((43, 9, 57), (15, 13, 21), (60, 15, -35)),
]
_PACKING = 10.8  # Å between the axes of neighbouring helices


RISE, TWIST = 1.5, np.radians(100)  # of a residue
# Radius, angle and height of N, CA, C, O and CB about the helix's axis.
_BACKBONE = [(1.56, -27, -0.92), (2.28, 0, 0), (1.68, 27, 1.07), (1.95, 21, 2.26), (3.3, -18, -0.8)]
# Beyond CB, in Å outwards and sideways: alanine, serine, leucine, lysine, phenylalanine.
_SIDE_CHAINS: list[list[tuple[float, float]]] = [
    [],
    [(1.3, 0.5)],
    [(1.4, 0.4), (2.4, -0.7), (1.9, 1.8)],
    [(1.3, 0.7), (2.6, 0), (3.9, 0.7), (5.1, 0)],
    [(1.5, 0), (2.2, 1.2), (2.2, -1.2), (3.6, 1.2), (3.6, -1.2), (4.3, 0)],
]


def helix(residues: int = 24, seed: int = 0) -> Array:
    """Return the atoms of an ideal alpha helix along z, in Å from its middle."""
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


def density(atoms: Array, edge: int, voxel: float = 1.0, resolution: float = 3.0) -> Array:
    """Return a map with a Gaussian on each atom. It is indexed [x, y, z], and its highest value is 1."""
    data = np.zeros((edge,) * 3, np.float32)
    places = atoms / voxel + (edge - 1) / 2
    places = places[((places >= 0) & (places < edge - 1)).all(axis=1)]
    for corner in np.ndindex(2, 2, 2):
        nodes = places.astype(int) + corner
        np.add.at(data, tuple(nodes.T), (1 - np.abs(places - nodes)).prod(axis=1))
    spread = (0.225 * resolution / voxel) ** 2 - 1 / 6  # sharing an atom among voxels has blurred it already
    data = ndimage.gaussian_filter(data, np.sqrt(max(spread, 0)))
    return data / data.max()


def _helix(residues: int, random: Generator) -> Array:
    """Return a helix as a map shows it: the backbone is strong, and long side chains fade."""
    found = helix(residues, int(random.integers(1 << 30)))
    radius = np.hypot(*found.T[:2])
    return np.concatenate([found[radius < 5.6], found[radius < 2.5]])


def _loop(start: Array, end: Array, outwards: Array, random: Generator) -> Array:
    """Return the atoms of a chain that bulges on its way from one helix to the next."""
    along = np.linspace(0, 1, int(np.linalg.norm(end - start) * 1.2) + 7)[:, None]
    bulge = 4 * outwards + random.normal(0, 1.5, 3)
    chain = start + along * (end - start) + np.sin(np.pi * along) * bulge
    return np.concatenate(
        [chain + random.normal(0, 0.5, chain.shape), chain[::2] + random.normal(0, 1.2, chain[::2].shape)]
    )


def _domain(half_axes: Array, random: Generator) -> Array:
    """Return the atoms of a bundle of helices that fills an ellipsoid."""
    parts, last, way = [], None, 1
    for row in range(-2, 3):
        for place in range(-2, 3)[:: 1 if row % 2 else -1]:
            centre = np.array([place + row % 2 / 2 - 0.25, (row - 0.3) * 0.87, 0]) * _PACKING
            room = 1 - ((centre / half_axes) ** 2).sum()
            if room < 0.1:
                continue
            residues = int(2 * half_axes[2] * room**0.5 / RISE)
            lean = Rotation.from_rotvec(centre * 0.025 + random.normal(0, 0.08, 3))  # a bundle is twisted
            parts.append(lean.apply(_helix(residues, random)) + centre)
            tip = lean.apply([0, 0, way * residues * RISE / 2])
            if last is not None:
                parts.append(_loop(last, centre - tip, np.array([0, 0, -way]), random))
            last, way = centre + tip, -way
    return np.concatenate(parts)


def atoms() -> Array:
    """Return the positions of all the protein's atoms, in Å."""
    random = np.random.default_rng(3)
    subunit = np.concatenate(
        [
            Rotation.from_euler("xyz", turn, degrees=True).apply(_domain(np.array(half_axes), random)) + centre
            for centre, half_axes, turn in _DOMAINS
        ]
    )
    return np.concatenate([turn.apply(subunit) for turn in Rotation.create_group("D7")])


def maps(points: Array, edge: int) -> tuple[Array, Array, Array]:
    """Return the sharpened map, a mask, and the local resolution, which is worst at the barrel's two ends."""
    voxel = WIDTH / edge
    sharp = np.tanh(1.8 * density(points, edge, voxel, resolution=4.4))  # levels the places where atoms clash
    x, y, z = np.meshgrid(*[(np.arange(edge, dtype="f4") - edge / 2) * voxel] * 3, indexing="ij", sparse=True)
    envelope = ndimage.gaussian_filter(sharp, 3 / voxel)
    envelope /= envelope.max()
    local = 2.75 + 0.9 * (z / 70) ** 2 + 0.35 * (x**2 + y**2) / 70**2 + 0.3 * (0.6 - envelope)
    mask = np.clip(envelope * 12 - 0.3, 0, 1)
    blur = np.clip((local - 3) / 1.5, 0, 1)
    blended = (1 - blur) * sharp + blur * 1.15 * ndimage.gaussian_filter(sharp, 0.8 / voxel)
    noise = ndimage.gaussian_filter(np.random.default_rng(0).standard_normal(sharp.shape, np.float32), 0.8)
    return 0.06 * (blended - 0.1 * envelope + 0.02 * noise / noise.std()), mask, np.where(mask > 0, local, 0)


def average(points: Array, tilt: float, resolution: float, noise: float, random: Generator, edge: int = 72) -> Array:
    """Return a projection as a class average shows it: with a dark halo from the CTF, noise and a round mask."""
    turn = Rotation.from_euler("zyz", [random.uniform(0, 360), tilt, random.uniform(0, 360)], degrees=True)
    x, y, _ = turn.apply(points).T
    image = np.histogram2d(x, y, edge, [[-IMAGE_WIDTH / 2, IMAGE_WIDTH / 2]] * 2)[0]
    frequency = np.hypot(fft.fftfreq(edge, IMAGE_WIDTH / edge)[:, None], fft.rfftfreq(edge, IMAGE_WIDTH / edge))
    passed = np.exp(-((frequency * resolution) ** 2)) * (1 - 0.7 * np.exp(-((frequency * 70) ** 2)))
    image = fft.irfft2(fft.rfft2(image / 40 + random.normal(0, noise, image.shape)) * passed)
    radius = np.hypot(*(np.indices(image.shape) - edge / 2)) / edge
    return image * np.clip((0.47 - radius) * 25, 0, 1)
