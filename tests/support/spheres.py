import numpy as np


def soft_sphere(shape, voxel, radius, offset=(0, 0, 0)):
    """A mask that is 0.5 at `radius` from a point `offset` from the middle voxel, all in Å."""
    axes = [(np.arange(edge) - edge // 2) * voxel - at for edge, at in zip(shape, offset, strict=True)]
    distance = np.linalg.norm(np.meshgrid(*axes, indexing="ij"), axis=0)
    return (0.5 + (radius - distance) / 10).clip(0, 1)
