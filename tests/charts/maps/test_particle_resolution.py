import numpy as np
import pytest
from support.balls import cone, write_local_resolution
from support.writers import write_map

from expmonitor.charts import catalogue
from expmonitor.charts.chart import StyledRun
from expmonitor.charts.context import PlotContext
from expmonitor.charts.maps.slice_kinds import sliced_map
from expmonitor.charts.maps.slices import SliceOptions
from expmonitor.charts.maps.surface import draw_spec
from expmonitor.charts.spec import ChartSpec


def test_the_solvent_sets_neither_the_colours_nor_the_histogram(runs, read):
    folder = write_local_resolution(runs / "LocalRes/job002")
    inside = np.where(np.indices((40,) * 3)[0] < 20, 3, 4)
    write_map(folder / "relion_locres.mrc", np.where(cone() > 0, inside, 25).astype("f4"))
    job = read(folder)
    context = PlotContext(selected=StyledRun(job, "job", "#000000"), all_runs=(job,))
    spec = SliceOptions().specs(job.location, job.volume("local_resolution"))[0]
    picture = catalogue.build(spec, context).picture
    assert picture.levels == (3, 4) and picture.values.max() == 25
    assert sliced_map(spec, context).histogram(False)[1] == pytest.approx((3, 4))
    assert draw_spec(ChartSpec("surface", options=None), context, (40, 40)).chart.picture.levels == (3, 4)
