"""The workspace file keeps its keys and any text, and a bad one gets a clear message."""

import json

import numpy as np
import pytest

from expmonitor.export.figures.style import Exported, FigureStyle, Labels
from expmonitor.model.errors import MonitorError
from expmonitor.workspace.annotations import RunAnnotations
from expmonitor.workspace.fingerprint import Fingerprint
from expmonitor.workspace.workspace import Workspace, load_workspace


def test_lone_surrogates_and_numpy_numbers_survive_under_the_stored_keys(tmp_path):
    odd = "/caf\udce9"
    entry = RunAnnotations(note=odd, tags=(odd,), renamed_from=(odd,), fingerprint=Fingerprint(odd, ((1.0, 2.0),)))
    exported = Exported(style=FigureStyle(labels={odd: Labels(x=odd)}))
    workspace = Workspace([odd], {odd: entry, "/b": RunAnnotations()}, zoom=(np.float64(1), 2.0), exported=exported)
    workspace.save(path := tmp_path / "w.json")
    assert load_workspace(path) == workspace
    stored = json.loads(path.read_text())
    assert stored["runs"]["/b"] == {"ticked": True, "colour": "", "name": "", "note": "", "tags": []}
    assert stored["runs"][odd]["experiment"] == {"metric": odd, "points": [[1, 2]], "attempts": 0}
    assert stored["exported"]["style"]["labels"] == {odd: {"title": None, "x": odd, "y": None}}
    assert stored["view"]["x"] == "step" and not {"problem", "baseline", "starts"} & stored.keys()


@pytest.mark.parametrize("bad", [{"selected": 1}, {"zoom": [1]}, {"view": {"log_y": 1}}, {"runs": {"/a": []}}])
def test_a_value_of_the_wrong_type_is_named(tmp_path, bad):
    (path := tmp_path / "w.json").write_text(json.dumps({"version": 1} | bad))
    with pytest.raises(MonitorError, match=rf"w.json: not a valid workspace \(Expected .*{next(iter(bad))}"):
        load_workspace(path)
