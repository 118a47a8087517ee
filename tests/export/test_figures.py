import re
from dataclasses import replace

import numpy as np
import pytest
from matplotlib.image import imread
from support.classifications import write_classes
from support.writers import blobs, write_cryo, write_map

from expmonitor.charts.chart import Chart, Picture
from expmonitor.charts.cryoem.classes import GalleryOptions, gallery, gallery_chart
from expmonitor.charts.maps.store import MapStore
from expmonitor.export.figures import image_layout
from expmonitor.export.files import export


def square(side=100.0, levels=(0, 1), unit="Å", notes=(), **traits):
    picture = Picture(np.full((8, 8), 0.5), (0, side, 0, side), levels, unit=unit, **traits)
    return Chart("A picture", picture=picture, notes=notes)


def bars(path):
    """How many scale bars and colour bars an SVG has."""
    return tuple(path.read_text().count(f'id="{name}-bar"') for name in ("scale", "colour"))


@pytest.mark.parametrize(
    ("charts", "scales", "colours"),
    [
        ([square()] * 3, 1, 1),
        ([square() for _ in range(12)], 1, 1),
        ([square(), square(60)], 1, 1),  # the smaller is drawn smaller
        ([square(), square(), square(10)], 2, 1),
        ([square(), square(unit="voxels")], 2, 1),
        ([square(), square(levels=(0, 2))], 1, 2),
        ([square(), square(colours="magma")], 1, 2),
        ([square(), square(quantity="Local resolution (Å)")], 1, 2),
        ([square(), square(levels=(0, 2)), square()], 1, 3),
        ([square()] * 3 + [square(levels=(0, 2))] * 3, 1, 2),
        ([square(has_colour_bar=False)], 1, 0),
    ],
)
def test_a_bar_is_shared_only_where_it_is_true(charts, scales, colours):
    laid = image_layout.fitted(charts, *image_layout.usual_size(charts))
    assert (len(laid.scale_bars), len(laid.colour_bars)) == (scales, colours)
    drawn = {(picture.unit, round(box.width / picture.extent[1], 9)) for picture, box in laid.pictures}
    told = {(text.split()[1], round(box.width / float(text.split()[0]), 9)) for text, box in laid.scale_bars}
    assert drawn == told


def test_nothing_on_a_plate_overlaps_or_leaves_it():
    random = np.random.default_rng(0)
    for _ in range(60):
        charts = [
            square(random.choice([20, 70, 100]), (0, random.integers(1, 3)), notes=("a note",) * random.integers(3))
            for _ in range(random.integers(1, 10))
        ]
        width, height = random.uniform(14, 30, 2)
        laid = image_layout.fitted(charts, width, height)
        boxes = np.array([box for _, box in (*laid.pictures, *laid.colour_bars, *laid.scale_bars)])
        starts, ends = boxes[:, :2], boxes[:, :2] + boxes[:, 2:]
        assert (starts >= 0).all() and (ends <= (laid.width, laid.height)).all()
        assert laid.width <= width and laid.height <= height
        assert ((starts[:, None] < ends) & (ends[:, None] > starts)).all(axis=2).sum() == len(boxes)


def test_the_printed_scale_bar_is_as_long_as_it_says(tmp_path):
    red = np.broadcast_to(np.array([255, 0, 0, 255], np.uint8), (8, 8, 4))
    export([square(120, rgba=red, has_colour_bar=False)], tmp_path / "a.png")
    export([square(120, rgba=red, has_colour_bar=False)], tmp_path / "a.svg")
    pixels = imread(tmp_path / "a.png")[..., :3]
    picture = (pixels == (1, 0, 0)).all(axis=2)
    black = (pixels < 0.1).all(axis=2)[picture.any(axis=1).nonzero()[0][-1] + 1 :]
    bar = max(np.argmin(row[np.argmax(row) :]) for row in black)
    assert ">20 Å<" in (tmp_path / "a.svg").read_text()
    assert bar / picture.any(axis=0).sum() == pytest.approx(20 / 120, rel=0.02)
    assert picture.mean() > 0.75  # little is margin


def test_a_surface_loses_its_empty_margin_but_not_its_scale():
    rgba = np.zeros((8, 8, 4), np.uint8)
    rgba[2:4, 1:7] = 255
    ((picture, box),) = image_layout.fitted([square(80, rgba=rgba, has_colour_bar=False)], 10, 10).pictures
    assert picture.extent == (0, 20, 0, 60) and picture.rgba.all() and box.height == pytest.approx(3 * box.width)


def test_slices_and_surfaces_export_with_no_file_beside_them(runs, cli, tmp_path):
    (out := tmp_path / "out").mkdir()
    first, second = write_cryo(runs / "a"), write_cryo(runs / "b", density=blobs() * 3)
    for name in ("one.svg", "one.pdf", "one.png"):
        assert cli("export", first, "--slices", "-o", out / name).status == 0
    assert cli("export", first, second, "--slices", "-o", out / "two.svg").status == 0
    assert cli("export", first, "--chart", "surface", "-o", out / "surface.svg").status == 0
    assert [bars(out / f"{name}.svg") for name in ("one", "two", "surface")] == [(1, 1), (1, 2), (1, 0)]
    assert (out / "one.svg").read_text().count("model at step 20") == 1
    assert len(list(out.iterdir())) == 5
    assert len(cli("export", first, "--slices", "-o", "-").rows) == 3 * 24 * 24


@pytest.mark.parametrize("kind", ["classes", "gallery"])
def test_a_gallery_holds_all_of_a_hundred_classes(runs, cli, tmp_path, kind):
    job = write_classes(runs / "Class2D/job001", range(100))
    assert cli("export", job, "--chart", kind, "-o", tmp_path / "a.svg").status == 0
    numbers = re.findall(r">(\d+): ", (tmp_path / "a.svg").read_text())
    assert list(map(int, numbers)) == list(range(100, 0, -1)) and bars(tmp_path / "a.svg") == (1, 1)
    assert len(cli("export", job, "--chart", kind, "-o", "-").rows) == 100


def test_a_stack_on_its_own_is_a_gallery_up_to_a_limit(runs, cli, tmp_path):
    write_map(runs / "few.mrcs", np.random.default_rng(0).normal(size=(8, 8, 5)))
    write_map(runs / "many.mrcs", np.zeros((4, 4, 1001)))
    assert cli("export", runs / "few.mrcs", "--chart", "gallery", "-o", tmp_path / "a.svg").status == 0
    assert bars(tmp_path / "a.svg") == (1, 1)
    done = cli("export", runs / "many.mrcs", "--chart", "gallery", "-o", tmp_path / "b.svg")
    assert done.status == 1 and "1,001 images" in done.err


def test_a_gallery_has_true_lengths_and_a_colour_bar_only_at_one_contrast(runs, read):
    def picture(run, **options):
        shown = gallery(MapStore(), run.location, run.classifications[-1], GalleryOptions(**options))
        return gallery_chart("a", shown).picture

    flat = read(write_classes(runs / "Class2D/job001", (1, 2)))
    assert picture(flat).has_colour_bar and not picture(flat, own_contrast=True).has_colour_bar
    ball = read(write_classes(runs / "Class3D/job002", (4,), (3,)))  # of radius 5 voxels, at 2 Å
    for view in ("slice", "surface"):
        shown = picture(ball, view=view, axes="z")
        area = (shown.values > 0).sum() * (shown.extent[1] / len(shown.values)) ** 2
        assert shown.unit == "Å" and area == pytest.approx(np.pi * 10**2, rel=0.2)
        assert (shown.levels, shown.has_colour_bar) == (((0, 3), True) if view == "slice" else ((0, 1), False))


def test_slices_beside_curves_share_their_bars_too(tmp_path):
    curve = replace(square(unit=""), title="Not of lengths")
    export([square(), square(), curve], tmp_path / "a.svg")
    assert bars(tmp_path / "a.svg") == (1, 1) and "Not of lengths" in (tmp_path / "a.svg").read_text()
