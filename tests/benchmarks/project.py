"""Listing a RELION project of 500 jobs from the cache."""

import os
import shutil
import sys

import numpy as np
from support import age
from support.classifications import write_classes
from support.postprocessing import write_postprocess
from support.preprocessing import AutoPick, CtfFind, MotionCorr
from support.projects import write_project
from support.sshd import Sshd
from support.writers import _loop, _pairs, blobs, write_map

from benchmarks.link import run
from benchmarks.measuring import cost, report, time_text
from benchmarks.reading import LIST

JOBS = {
    **dict.fromkeys(("Import", "MotionCorr", "CtfFind", "AutoPick"), 5),
    "Extract": 50,
    "Class2D": 50,
    "Select": 130,
    "Class3D": 50,
    "Refine3D": 70,
    "MaskCreate": 60,
    "PostProcess": 70,
}
MICROGRAPHS, ITERATIONS, BOX = 4000, 25, 256


def write_preprocessing(folder):
    """Only the joined tables are written, since a finished job's other files are not listed."""
    random, names = np.random.default_rng(0), [f"Movies/FoilHole_{at:08}_Data_fractions" for at in range(MICROGRAPHS)]
    columns = {
        MotionCorr: ("AccumMotionTotal", "AccumMotionEarly", "AccumMotionLate"),
        CtfFind: ("DefocusU", "DefocusV", "CtfAstigmatism", "DefocusAngle", "CtfFigureOfMerit", "CtfMaxResolution"),
        AutoPick: ("GroupNrParticles", "AutopickFigureOfMerit"),
    }
    for kind, labels in columns.items():
        job = kind(folder, names)
        for name in names:
            job.add(name, **{f"rln{label}": round(random.uniform(3, 30), 6) for label in labels})
        job.end()


def half_model(number):
    frequency = np.arange(BOX // 2 + 1) / BOX
    fsc = (1 / (1 + (frequency * (2.5 + 12 / number)) ** 8)).round(6)
    others = dict.fromkeys(("SsnrMap", "FourierCompleteness", "ReferenceSigma2", "ReferenceTau2"), fsc)
    general = {"ReferenceDimensionality": 3, "OriginalImageSize": BOX, "PixelSize": 1.0, "NrClasses": 1, "NrGroups": 50}
    return (
        _pairs("model_general", **general, CurrentResolution=2.5 + 12 / number, LogLikelihood=1e9, AveragePmax=0.3)
        + _loop("model_classes", ClassDistribution=[1], AccuracyRotations=[1.5], EstimatedResolution=[3.0])
        + _loop("model_class_1", Resolution=frequency, GoldStandardFsc=fsc, **others)
        + _loop("model_groups", GroupNumber=range(50), GroupNrParticles=[1000] * 50)
        + _loop("model_pdf_orient_class_1", OrientationDistribution=[0.001302] * 768)
    )


def write_iterations(folder):
    refinement = folder / "Refine3D/job"
    refinement.mkdir(parents=True)
    for number in range(1, ITERATIONS + 1):
        flat = write_classes(folder / "Class2D/job", [20] * 50, number=number)
        solid = write_classes(folder / "Class3D/job", [250] * 4, [1, 2, 3, 4], number)
        stem = f"run_it{number:03}"
        shutil.copy(solid / f"{stem}_data.star", refinement)
        for half in (1, 2):
            (refinement / f"{stem}_half{half}_model.star").write_text(half_model(number))
            write_map(refinement / f"{stem}_half{half}_class001.mrc", blobs(seed=half))
        for job in (flat, solid, refinement):
            options = {f"Option{at}": at for at in range(80)} | {"DoAutoRefine": int(job is refinement)}
            general = _pairs("optimiser_general", **options, OverallAccuracyRotations=2, ChangesOptimalClasses=0.1)
            (job / f"{stem}_optimiser.star").write_text(f"# RELION optimiser; version 4.0.1\n# --o run\n{general}")
            (job / f"{stem}_sampling.star").write_text(_pairs("sampling_general", HealpixOrder=2, SymmetryGroup="C1"))


def write_large_project(folder):
    """Each job's results are hard links to those of one job of its type."""
    models = folder / "models"
    write_preprocessing(models)
    write_iterations(models)
    write_postprocess(models / "PostProcess/job", box=BOX)
    kinds = [kind for turn in range(max(JOBS.values())) for kind, count in JOBS.items() if turn < count]
    names = [f"{kind}/job{number:03}" for number, kind in enumerate(kinds, 1)]
    project = write_project(folder / "project", {name: names[max(0, at - 2) : at] for at, name in enumerate(names)})
    for kind, name in zip(kinds, names, strict=True):
        for file in models.glob(f"{kind}/*/*"):
            (project / name / file.name).unlink(missing_ok=True)
            os.link(file, project / name / file.name)
    age(project, 86_400)
    return project


def listing(folder):
    project, server = write_large_project(folder), Sshd(folder / "sshd")
    server.config.write_text(server.entry("cluster"))
    words = f"cluster:{project}", "--ssh-config", str(server.config)
    try:
        run(sys.executable, "-m", "expmonitor", "sync", *words)
    finally:
        server.stop()
    first, ours = cost(LIST, *words, "--offline", repeats=1), cost(LIST, *words, "--offline")
    shutil.rmtree(folder / "cache/parsed")
    unsaved = cost(LIST, *words, "--offline", repeats=1)
    for when, (cpu, megabytes) in {"after the sync": first, "again": ours, "with no saved parses": unsaved}.items():
        text, is_met = f"{time_text(cpu)}, {megabytes:.0f} MB", cpu < 3 and megabytes < 300
        report(f"listing 500 cached RELION jobs {when}", text, target="< 3 s, < 300 MB", met=is_met)


CASES = (listing,)
