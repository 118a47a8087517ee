"""Takes the docs' pictures. Run by scripts/screenshots, which passes on the names of the sets to take."""

import os
import sys
import tempfile
from pathlib import Path

from scipy.spatial.transform import Rotation
from support import eventually
from support.examples.camera import keep, opened
from support.examples.cluster import FAILS, RUN_ON, cluster, demo_host, submit_sweep
from support.sweep import two_clusters

from expmonitor.cli import main
from expmonitor.demo import relion
from expmonitor.demo.sweep import write_sweep
from expmonitor.export.files import export
from expmonitor.gui.app import application
from expmonitor.gui.export.figure_dialog import ExportDialog


def comparing(folder):
    servers, config = two_clusters(folder)
    try:
        with opened("north:sweep", "south:sweep", config=config, runs=12) as camera:
            camera.tab("Compare")
            camera.take("compare")
            overview = camera.tab("Overview")
            camera.model.set_options(group_by=("auto",), log_y=True)
            camera.take("groups")
            export(overview.charts()[:1], folder / "figure.png", (14, 9), dpi=130)
            keep(folder / "figure.png", "figure")
    finally:
        for server in servers:
            server.stop()


def project(folder):
    relion.write_example_project(folder / "home/barrel")
    with demo_host(folder) as config:
        with opened("demo-host:barrel", config=config, runs=len(relion.PARENTS)) as camera:
            camera.take("relion-summary")
            camera.tab("Overview", relion.RUNNING)
            camera.take("relion-refinement")
            camera.tab("Project", "PostProcess/job011")
            camera.take("relion-project")
            _map(camera)
            _classes(camera)
            _micrographs(camera)
        command("export demo-host:barrel/PostProcess/job011 --chart job_fsc --size 11.4x8", config, folder, "paper-fsc")
        command("export demo-host:barrel/LocalRes/job012 --chart surface", config, folder, "paper-surface")


def _map(camera):
    density = camera.tab("Density", "PostProcess/job011")
    view = density.view
    camera.until(lambda: view.surface.canvas.drawn)
    density.map_view.set_surface(rotation=tuple(Rotation.from_euler("zx", (10, -62), True).as_matrix().flat), zoom=1.1)
    camera.type(view.controls.level, "4 sigma")
    camera.take("density")
    camera.act("dark")
    camera.choose(view.controls.colouring, "LocalRes/job012")
    camera.until(lambda: "local resolution" in view.surface.title.text())
    camera.take("map")
    camera.act("dark")


def _classes(camera):
    classes = camera.tab("Classes", "Class2D/job006")
    camera.until(lambda: classes.tiles.gallery and classes.tiles.gallery.classes.is_counted)
    camera.choose(classes.order, "By resolution")
    classes.tiles.picked.emit(tuple(classes.tiles.gallery.order[: relion.GOOD_CLASSES]))
    camera.take("relion-classes")


def _micrographs(camera):
    micrographs = camera.tab("Micrographs", "CtfFind/job003")
    rows = micrographs.table.model()
    column = next(at for at, key in enumerate(rows.keys) if key.startswith("fit"))
    for _ in range(2):  # worst first
        micrographs.sort_by(column)
    camera.type(micrographs.search, "fit>5")
    micrographs.table.setCurrentIndex(rows.index(2, column))
    camera.take("relion-micrographs")


def sweep(folder):
    write_sweep(folder / "home/spirals")
    with demo_host(folder) as config, opened("demo-host:spirals", config=config, runs=13) as camera:
        camera.type(camera.window.toolbar.span, "200")
        camera.take("sweep-curves")
        compare = camera.tab("Compare")
        camera.choose(camera.window.toolbar.group, "over seeds")
        camera.choose(compare.across, "lr")
        camera.take("sweep-compare")


def jobs(folder):
    with cluster(folder) as (slurm, config):
        array = submit_sweep(slurm, folder / "home/spirals")
        last = folder / f"home/spirals/logs/spirals-{array}_{RUN_ON[-1]}.out"
        eventually(lambda: last.exists() and "step 150:" in last.read_text(), 300)
        with opened("cluster:spirals", config=config, runs=RUN_ON[-1] + 1) as camera:
            tab = camera.tab("Jobs", "lr0.1_w128_s1")
            tab.tree.expandAll()
            tab.tree.setCurrentItem(tab.tree.row_of("cluster", f"{array}_{FAILS}"))
            tab.tree.parent().setSizes([422, 258])
            camera.take("sweep-jobs")


def paper(folder):
    write_sweep(folder / "home/spirals")
    with demo_host(folder) as config:
        with opened("demo-host:spirals", config=config, runs=13) as camera:
            camera.type(camera.window.filter, "lr<10 state=finished")
            camera.tab("Overview")
            camera.choose(camera.window.toolbar.group, "over seeds")
            camera.type(camera.window.toolbar.span, "100")
            camera.act("export")
            dialog = camera.dialog(ExportDialog)
            camera.choose(dialog.journal, "two columns, 18 cm")
            for row, (title, y) in enumerate([("Held-out points", "Accuracy"), ("Loss", "Cross-entropy")]):
                dialog.chosen.setCurrentRow(row)
                camera.type(dialog.labels["title"], title)
                camera.type(dialog.labels["y"], y)
            camera.take("paper-export", dialog)
            dialog.accept()
            camera.save_as(folder / "figure.pdf")
            camera.until((folder / "figure.pdf.csv").exists)
            camera.act("save")
            camera.save_as(folder / "paper.json")
        command(f"export --workspace {folder}/paper.json", config, folder, "paper-curves")


def command(words, config, folder, name):
    """Keeps the figure that a command draws."""
    figure = folder / f"{name}.png"
    assert main([*words.split(), "--ssh-config", str(config), "--dpi", "150", "-o", str(figure)]) == 0, words
    keep(figure, name)


SETS = {each.__name__: each for each in (comparing, project, sweep, jobs, paper)}

if __name__ == "__main__":
    app = application()
    if unknown := set(sys.argv[1:]) - SETS.keys():
        sys.exit(f"There is no set {unknown.pop()!r}. Choose from {', '.join(SETS)}.")
    for name in sys.argv[1:] or SETS:
        with tempfile.TemporaryDirectory() as scratch:
            # Nothing of the user's own is read or written, and this computer's Slurm is not asked.
            for variable in ("EXPMONITOR_CACHE_DIR", "XDG_STATE_HOME", "XDG_CONFIG_HOME"):
                os.environ[variable] = f"{scratch}/{variable}"
            os.environ["SLURM_CONF"] = os.devnull
            SETS[name](Path(scratch))
