"""Where a network has placed each particle in its latent space, and the clusters found there."""

from __future__ import annotations

from dataclasses import dataclass

from expmonitor.model.data import Array, Artifact, Volume


@dataclass(frozen=True, eq=False)
class Latent:
    """The latent space at one step. Every array has a row for each particle, in the same order."""

    step: float
    vectors: Artifact[Array] | None = None  # (particles, dimensions); may hold NaN
    umap: Artifact[Array] | None = None  # (particles, 2), where an analysis has saved one
    labels: Artifact[Array] | None = None  # (particles,): each one's cluster, counted from 0
    maps: tuple[Volume | None, ...] = ()  # of the clusters, by label; None for one that is not written
