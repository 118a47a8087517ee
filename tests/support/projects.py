"""Projects of any shape, as runs or on disk."""

from expmonitor.demo.relion_files import write_project as write_project
from expmonitor.model.location import Location, RunId
from expmonitor.model.run import Run
from expmonitor.model.states import State


def job(name, *inputs, state=State.FINISHED, **fields):
    def at(path):
        return RunId(Location(f"/p/{path}".rstrip("/")))

    return Run(at(name), name, "relion", state, project=at(""), inputs=tuple(map(at, inputs)), **fields)


def hundred_jobs():
    """The parents of each: a chain, a fan of thirty, and rounds that all reach back to the start."""
    parents = {"Import/job001": [], "MotionCorr/job002": ["Import/job001"], "Extract/job003": ["MotionCorr/job002"]}
    parents |= {f"Class2D/job{number:03}": ["Extract/job003"] for number in range(4, 34)}
    last = "Class2D/job020"
    for number in range(34, 101):
        kind = ("Select", "Refine3D", "Subtract", "External")[number % 4]
        name = f"{kind}/job{number:03}"
        parents[name] = [last, "MotionCorr/job002"] if kind == "Subtract" else [last]
        last = last if kind == "External" else name
    return parents
