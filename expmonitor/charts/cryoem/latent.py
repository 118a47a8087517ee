"""Charts of a run's latent space, and the table of its clusters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from expmonitor.analysis.particles.latent import Projection, anchors, finite_rows, match_signs, movement, project
from expmonitor.charts.chart import Chart, StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.cryoem.one_run import histogram_line, plain_chart, run_line, subject
from expmonitor.charts.drawing.scatter import Centre, Scatter, extent_of
from expmonitor.charts.maps.loaded_map import NotFetched
from expmonitor.charts.maps.store import MapStore
from expmonitor.charts.spec import STORED_STEP, ChartKind
from expmonitor.charts.tables import ReportTable
from expmonitor.model.cryoem import Latent
from expmonitor.model.data import Array, Artifact, Table, Volume
from expmonitor.model.errors import MonitorError
from expmonitor.model.files import counted
from expmonitor.model.run import Run

_MOST_CLUSTERS = 10_000
_MOST_NUMBERED = 50  # more numbers would hide the picture


def nearest(latents: Sequence[Latent], step: float | None) -> Latent:
    """Return the latent space nearest to a step, or the newest if `step` is None."""
    return latents[-1] if step is None else min(reversed(latents), key=lambda each: abs(each.step - step))


def map_of(latent: Latent, cluster: int) -> Volume | None:
    """Return a cluster's map, if it has one."""
    return latent.maps[cluster] if cluster < len(latent.maps) else None


def files_of_newest(run: Run) -> set[str]:
    """Return the files that the newest PCA, UMAP and clusters need."""
    spaces = [each.vectors for each in run.latents if each.vectors]
    needed: list[Artifact[Array] | None] = [*spaces[-1:], *(spaces[at] for at in anchors(len(spaces) - 1))]
    needed += [each.umap for each in run.latents if each.umap][-1:]
    needed += [each.labels for each in run.latents if each.labels][-1:]
    return {each.file for each in needed if each}


def _load(run: Run, artifact: Artifact[Array]) -> Array:
    if artifact.version is None:
        raise NotFetched(run.location, artifact.file)
    return artifact.load()


def _projection(maps: MapStore, run: Run, vectors: Artifact[Array]) -> Projection:
    """Return the cached principal components of the vectors. A one-dimensional space is left as it is."""

    def make() -> Projection:
        values = _load(run, vectors)
        if values.ndim != 2 or not values.shape[1]:
            raise MonitorError(f"{vectors.file} does not hold a vector for each particle. Check the file.")
        return Projection(values.astype(float), (1.0,)) if values.shape[1] == 1 else project(values)

    return maps.cached(("latent", run.location, vectors), make)


def _labels(maps: MapStore, run: Run, labels: Artifact[Array]) -> Array:
    def make() -> Array:
        values = _load(run, labels)
        if values.ndim != 1 or not ((values >= 0) & (values < _MOST_CLUSTERS) & (values == np.rint(values))).all():
            raise MonitorError(f"{labels.file} does not hold clusters from 0 to {_MOST_CLUSTERS - 1:,}. Analyse again.")
        return values.astype(int)

    return maps.cached(("clusters", run.location, labels), make)


def _with_stable_axes(
    maps: MapStore, run: Run, points: Array, earlier: Sequence[Artifact[Array]]
) -> tuple[Array, list[str]]:
    """Return the points with their axes mirrored to match the earlier steps, and notes on any failure."""
    reference, notes = None, []
    for at in anchors(len(earlier)):
        try:
            anchor = _projection(maps, run, earlier[at]).points
        except MonitorError:
            notes.append(f"the axes may be mirrored: {earlier[at].file} cannot be read")
            continue
        if anchor.shape == points.shape and np.isfinite(anchor).any():
            reference = anchor if reference is None else match_signs(anchor, reference)
    return points if reference is None else match_signs(points, reference), notes


def _notes(run: Run, latent: Latent, kept: Array) -> tuple[str, ...]:
    drawn = int(kept.sum())
    notes = f"{run.step_name} {latent.step:g}", counted(drawn, "particle")
    return notes if kept.all() else (*notes, f"{len(kept) - drawn:,} left out as NaN or infinite")


def _histogram(owner: StyledRun, latent: Latent, values: Array) -> Chart:
    kept = finite_rows(values)
    notes = _notes(owner.run, latent, kept)
    if not kept.any():
        return Chart("Latent space", notes=notes)
    counts, edges = np.histogram(values[kept], int(np.clip(np.sqrt(kept.sum()), 10, 100)))
    bars = histogram_line(owner, "latent/particles", counts, edges)
    return plain_chart("Latent space", "z", "Particles", [bars], notes=notes)


def _labels_for(maps: MapStore, run: Run, latent: Latent, particles: int) -> tuple[Array | None, list[str]]:
    """Return the particles' cluster labels, or None and a note, since the chart is useful without them."""
    if latent.labels is None:
        return None, []
    try:
        labels = _labels(maps, run, latent.labels)
    except MonitorError as error:
        return None, [str(error)]
    if len(labels) != particles:
        return None, [f"clusters not shown: {latent.labels.file} is of {counted(len(labels), 'particle')}"]
    return labels, []


def _centres(points: Array, labels: Array) -> tuple[Centre, ...]:
    """Return each cluster's centre as its median, which stray particles do not move."""
    clusters = np.flatnonzero(np.bincount(labels)).tolist()
    if len(clusters) > _MOST_NUMBERED:
        return ()
    middles = (np.median(points[labels == cluster], axis=0).tolist() for cluster in clusters)
    return tuple(Centre(x, y, cluster) for (x, y), cluster in zip(middles, clusters, strict=True))


def _scatter_chart(context: PlotContext, latent: Latent, points: Array, metric: str, frame: Chart) -> Chart:
    """Return `frame`, which has the titles and notes, with a scatter plot of the points."""
    owner, kept = subject(context), finite_rows(points)
    labels, remarks = _labels_for(context.maps, owner.run, latent, len(points))
    frame = replace(frame, notes=(*_notes(owner.run, latent, kept), *frame.notes, *remarks))
    if not kept.any():
        return frame
    points = np.asfortranarray(points[kept])  # drawing goes through x and then y
    scatter = Scatter(points, extent_of(points), (0, 1), colour=owner.colour)
    rows: dict[str, Any] = {
        "run": [owner.label] * len(points),
        "metric": [metric] * len(points),
        "x": points[:, 0],
        "value": points[:, 1],
        "particle": np.flatnonzero(kept),
    }
    if labels is not None:
        rows["cluster"] = labels[kept]
        scatter = replace(scatter, clusters=labels[kept], centres=_centres(points, labels[kept]))
    return replace(frame, picture=scatter, data=Table(rows))


def latent_chart(context: PlotContext, step: float | None = None) -> Chart:
    """Return the first two principal components, or a histogram if the space has one dimension."""
    owner = subject(context)
    saved = {each: each.vectors for each in owner.run.latents if each.vectors}
    if not saved:
        raise MonitorError(f"{owner.run.name} has saved no latent space.")
    latent = nearest(list(saved), step)
    points, shares = _projection(context.maps, owner.run, saved[latent])
    if len(shares) == 1:
        return _histogram(owner, latent, points)
    earlier = [vectors for each, vectors in saved.items() if each.step < latent.step]
    points, notes = _with_stable_axes(context.maps, owner.run, points, earlier)
    x, y = (f"PC{number} ({share:.0%} of the variance)" for number, share in enumerate(shares, 1))
    return _scatter_chart(context, latent, points, "latent/pca", Chart("Latent space, PCA", x, y, notes=tuple(notes)))


def umap_chart(context: PlotContext, step: float | None = None) -> Chart:
    """Return the saved UMAP embedding that is nearest to a step."""
    run = subject(context).run
    saved = {each: each.umap for each in run.latents if each.umap}
    if not saved:
        raise MonitorError(f"{run.name} has saved no UMAP.")
    latent = nearest(list(saved), step)
    umap = saved[latent]
    points = context.maps.cached(("umap", run.location, umap), lambda: _load(run, umap).astype(float))
    if points.shape[1:] != (2,):
        raise MonitorError(f"{umap.file} does not hold two numbers for each particle. Analyse again.")
    return _scatter_chart(context, latent, points, "latent/umap", Chart("Latent space, UMAP", "UMAP1", "UMAP2"))


@lru_cache(maxsize=4096)
def _movement(location: str, earlier: Artifact[Array], later: Artifact[Array]) -> float:
    """Return the movement between two files, which are read only once for each location and version."""
    before, after = earlier.load(), later.load()
    if before.shape != after.shape:
        raise MonitorError(f"{earlier.file} and {later.file} differ in their particles or dimensions")
    return movement(before, after)


def movement_chart(context: PlotContext) -> Chart:
    """Return how far the particles moved since the previous saved step, wherever both files are on this disk.

    Only the newest step and the PCA's anchors are downloaded for it, each with the step before it.
    """
    owner = subject(context)
    run, saved = owner.run, [(each.step, each.vectors) for each in owner.run.latents if each.vectors]
    if len(saved) < 2:
        raise MonitorError(f"{run.name} has not saved its latent space twice yet.")
    needed, values, notes = {*anchors(len(saved)), len(saved) - 1}, {}, []
    for at in range(1, len(saved)):
        (_, earlier), (step, later) = saved[at - 1 : at + 1]
        if missing := [each.file for each in (earlier, later) if each.version is None]:
            if at in needed:
                raise NotFetched(run.location, missing[0])
            continue
        try:
            values[step] = _movement(run.location, earlier, later)
        except MonitorError as error:
            notes.append(str(error))
    if lacking := sum(vectors.version is None for _, vectors in saved):
        notes.append(f"{lacking} of {len(saved)} saved {run.step_name}s not downloaded")
    line = run_line(owner, "latent/movement", np.array([*values]), np.array([*values.values()]), shape="dotted_line")
    title, y_label = f"Latent movement since the previous saved {run.step_name}", "Median distance / RMS radius"
    lines, remarks = [line] if values else [], tuple(dict.fromkeys(notes))
    return plain_chart(title, run.step_name, y_label, lines, notes=remarks, x_is_whole=True, y_limits=(0.0, None))


def cluster_table(maps: MapStore, run: Run, latent: Latent) -> ReportTable:
    """Return a table with a row for each cluster that has particles or a map."""
    assert latent.labels
    sizes = np.bincount(_labels(maps, run, latent.labels), minlength=len(latent.maps))
    rows, total = [], max(1, int(sizes.sum()))
    for cluster, size in enumerate(sizes.tolist()):
        volume = map_of(latent, cluster)
        if size or volume:
            rows.append((cluster, size, round(100 * size / total, 1), volume and PurePosixPath(volume.file).name))
    return ReportTable(("cluster", "particles", "%", "map"), tuple(rows))


KINDS = (
    ChartKind("latent", "Latent space", latent_chart, (STORED_STEP,), slow=True),
    ChartKind("umap", "Latent space, UMAP", umap_chart, (STORED_STEP,), slow=True),
    ChartKind("latent_movement", "Latent movement", movement_chart, slow=True),
)
