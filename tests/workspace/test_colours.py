from types import SimpleNamespace

from expmonitor.charts.drawing.colours import FIRST_COLOURS, GREY, distinct_colours
from expmonitor.workspace.workspace import Workspace, load_workspace

RUNS = [SimpleNamespace(location=f"/{at}") for at in range(500)]


def dealt(workspace, ticked):
    for at, run in enumerate(RUNS):
        workspace.annotate(run.location, ticked=at in ticked)
    workspace.assign_colours(RUNS)
    return [workspace.annotations(f"/{at}").colour for at in ticked]


def luminance(colour):
    levels = [each / 255 for each in bytes.fromhex(colour[1:])]
    red, green, blue = (each / 12.92 if each <= 0.04045 else ((each + 0.055) / 1.055) ** 2.4 for each in levels)
    return 0.2126 * red + 0.7152 * green + 0.0722 * blue + 0.05


def test_every_colour_shows_on_both_themes_cards():
    colours = distinct_colours(2000)
    assert len(set(colours)) == 2000 and GREY not in colours
    assert all(2.6 * luminance("#20242a") < luminance(each) < luminance("#ffffff") / 2.2 for each in colours)


def test_ticked_runs_differ_and_the_earlier_keep_their_colours():
    workspace = Workspace()
    (first,) = dealt(workspace, [22])
    twin = next(at for at in range(22) if workspace.annotations(f"/{at}").colour == first)
    assert dealt(workspace, [twin, 22]) == [FIRST_COLOURS[1], first]
    everyone = dealt(workspace, range(500))
    assert len(set(everyone)) == 500 and everyone[22] == first and dealt(workspace, range(500)) == everyone
    assert set(dealt(workspace, [498, 499])) <= set(distinct_colours(24))


def test_a_chosen_colour_stays_even_if_another_run_was_dealt_it(tmp_path):
    workspace = Workspace()
    blue, _, _ = dealt(workspace, [0, 1, 2])
    workspace.annotate("/1", colour=blue)
    workspace.annotate("/2", colour="#123456")
    dealt(workspace, [0])
    workspace.save(tmp_path / "saved.json")
    colours = dealt(load_workspace(tmp_path / "saved.json"), range(40))
    assert colours[1:3] == [blue, "#123456"] and len(set(colours)) == 40
