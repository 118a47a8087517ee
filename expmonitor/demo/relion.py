"""A single-particle project in RELION's files, from movies to local resolution. RELION did not compute it."""

import os
import time
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
from numpy.random import Generator
from scipy.ndimage import gaussian_filter

from expmonitor.demo import particle
from expmonitor.demo.micrographs import PICKED, PIXEL, write_preprocessing
from expmonitor.demo.relion_files import loop, pairs, write_map, write_project, write_texts
from expmonitor.model.data import Array

BOX, KEPT = 180, 33_870
GOOD_CLASSES, _JUNK_CLASSES = 22, 10
RUNNING = "Refine3D/job014"
PARENTS = {
    "Import/job001": [],
    "MotionCorr/job002": ["Import/job001"],
    "CtfFind/job003": ["MotionCorr/job002"],
    "AutoPick/job004": ["CtfFind/job003"],
    "Extract/job005": ["CtfFind/job003", "AutoPick/job004"],
    "Class2D/job006": ["Extract/job005"],
    "Select/job007": ["Class2D/job006"],
    "Class3D/job008": ["Select/job007"],
    "Refine3D/job009": ["Select/job007"],
    "MaskCreate/job010": ["Refine3D/job009"],
    "PostProcess/job011": ["Refine3D/job009", "MaskCreate/job010"],
    "LocalRes/job012": ["Refine3D/job009"],
    "CtfRefine/job013": ["Refine3D/job009"],
    RUNNING: ["CtfRefine/job013"],
    "PostProcess/job015": [RUNNING, "MaskCreate/job010"],
}
_STATUSES = {"Class3D/job008": "Failed", RUNNING: "Running", "PostProcess/job015": "Scheduled"}
_ALIASES = {"Select/job007": "good", "Refine3D/job009": "first", RUNNING: "ctf_refined"}
_DAY = 86_400
_SHELLS = np.arange(BOX // 2 + 1) / (BOX * PIXEL)
_LENGTHS = np.r_[999, 1 / _SHELLS[1:]]


def write_example_project(root: Path, edge: int = 144) -> Path:
    """Write the project. A smaller `edge` makes coarser maps sooner, and leaves the STAR files the same."""
    write_project(root, PARENTS, _STATUSES, _ALIASES)
    atoms = particle.atoms()
    write_preprocessing(root, atoms, np.random.default_rng(1))
    _classify(root / "Class2D/job006", atoms, np.random.default_rng(2))
    random = np.random.default_rng(3)
    texts = {
        "Extract/job005/run.out": f" Written out STAR file with {PICKED} particles in Extract/job005/particles.star\n",
        "Select/job007/run.out": f"Saved Select/job007/particles.star with {KEPT} selected particles.\n",
        "Class3D/job008/run.err": "ERROR: \nYou ran out of memory on the GPU(s).\n",
        "PostProcess/job011/postprocess.star": _postprocess(random),
        f"{RUNNING}/run.out": ' Expectation iteration 10\n\r4.10/9.85 min ........................~~(,_,">',
    }
    write_texts(root, texts)
    # The shift puts a ring in the central slice, which would otherwise pass between the two.
    sharp, mask, local = (np.roll(each, -round(0.08 * edge), axis=2) for each in particle.maps(atoms, edge))
    soft = gaussian_filter(sharp, edge / BOX)
    maps = {
        "Refine3D/job009/run_class001.mrc": soft,
        "MaskCreate/job010/mask.mrc": mask,
        "PostProcess/job011/postprocess.mrc": sharp,
        "LocalRes/job012/relion_locres.mrc": local,
        "LocalRes/job012/relion_locres_filtered.mrc": sharp * mask,
        f"{RUNNING}/run_it009_half1_class001.mrc": soft,
    }
    for name, values in maps.items():
        write_map(root / name, values.astype(np.float16), particle.WIDTH / edge)  # half the bytes to serve
    _backdate(root.rglob("*"), _DAY)
    (root / RUNNING / "run.out").touch()
    _refine(root / "Refine3D/job009", [17, 11, 8.6, 7.4, 7.2, 5.6, 4.7, 4.5, 4.1, 3.9, 3.85, 3.8, 3.8], 3.55, random)
    _refine(root / RUNNING, [15, 9.5, 7.6, 6.9, 5.2, 4.3, 4.1, 3.7, 3.45], None, random)
    return root


def _backdate(paths: Iterable[Path], seconds: float) -> None:
    then = time.time() - seconds
    for path in paths:
        os.utime(path, (then, then))


def _classify(folder: Path, atoms: Array, random: Generator) -> None:
    """Write the last iteration of a 2-D classification."""
    good, junk = GOOD_CLASSES, _JUNK_CLASSES
    counts = np.r_[
        random.multinomial(KEPT, random.dirichlet([9] * good)),
        random.multinomial(PICKED - KEPT, random.dirichlet([14] * junk)),
    ]
    resolution = np.r_[4.2 + 2200 / counts[:good], random.uniform(16, 30, junk)].round(2)
    points, images = atoms[::2], []
    for index, length in enumerate(resolution):
        tilt = random.choice(particle.TILTS)
        if index < good:
            images.append(particle.average(points, tilt, length, 0.07, random))
        else:  # broken particles, badly aligned
            piece = points[points @ random.normal(size=3) > -15]
            images.append(particle.average(piece + random.normal(0, 7, piece.shape), tilt, length, 0.3, random))
    order, numbers = random.permutation(good + junk), np.arange(1, good + junk + 1)
    write_map(folder / "run_it025_classes.mrcs", np.stack(images, axis=-1)[..., order], 3.3)
    general = pairs("model_general", ReferenceDimensionality=2, PixelSize=3.3, NrClasses=len(order), NrGroups=1)
    classes = loop(
        "model_classes",
        ReferenceImage=[f"{each:06}@Class2D/job006/run_it025_classes.mrcs" for each in numbers],
        ClassDistribution=(counts[order] / PICKED).round(6),
        EstimatedResolution=np.maximum(resolution[order] + 2, 6.6).round(2),
    )
    groups = loop("model_groups", GroupNumber=[1], GroupNrParticles=[PICKED])
    particles = loop("particles", ClassNumber=np.repeat(numbers, counts[order]))
    write_texts(folder, {"run_it025_model.star": general + classes + groups, "run_it025_data.star": particles})


def _fsc(resolution: float, random: Generator) -> Array:
    """Return an FSC curve that falls through 0.143 at about this resolution, with the dip that proteins show."""
    dip = 1 - 0.75 * np.exp(-(((_SHELLS - 0.17) / 0.03) ** 2)) * (resolution < 5)
    ratio = dip / 6 * np.exp(8.5 * (1 - (_SHELLS * resolution) ** 1.7))
    curve = ratio / (1 + ratio)
    return (curve + (1 - curve**2) * random.normal(0, 0.6 / (np.arange(len(curve)) + 12))).round(6)


def _model(resolution: float, random: Generator) -> str:
    """Return the text of a refinement's model file."""
    general = {"ReferenceDimensionality": 3, "OriginalImageSize": BOX, "PixelSize": PIXEL, "NrClasses": 1}
    return (
        pairs("model_general", **general, NrGroups=1)
        + loop("model_classes", ClassDistribution=[1])
        + loop("model_class_1", Resolution=_SHELLS, GoldStandardFsc=_fsc(resolution, random))
        + loop("model_groups", GroupNrParticles=[KEPT // 2])
        + loop("model_pdf_orient_class_1", OrientationDistribution=[1])
    )


def _refine(folder: Path, resolutions: Sequence[float], final: float | None, random: Generator) -> None:
    """Write a refinement whose iterations took ten minutes each. With a `final` resolution, it ended yesterday."""
    files = []
    for number, resolution in enumerate(resolutions, 1):
        order = 2 + sum(resolution < each for each in (7, 4.4, 3.87))
        accuracy = round(resolution / 4.5, 3)
        general = pairs(
            "optimiser_general", DoAutoRefine=1, AdaptiveOversampleOrder=1, OverallAccuracyRotations=accuracy
        )
        model = _model(resolution, random)
        texts = {
            "optimiser": f"# RELION optimiser; version 4.0.1\n# --o run --auto_refine --sym D7\n{general}",
            "sampling": pairs("sampling_general", HealpixOrder=order, SymmetryGroup="D7"),
            "half1_model": model,
            "half2_model": model,
        }
        files.append({f"run_it{number:03}_{kind}.star": text for kind, text in texts.items()})
    if final:
        tilt = np.where(random.random(KEPT) < 0.3, random.rayleigh(12, KEPT), random.normal(90, 16, KEPT))
        defocus = np.linspace(5800, 20_400, KEPT).round()  # the range of the micrographs
        imaging = {"DefocusU": defocus, "DefocusV": defocus, "Voltage": [300] * KEPT}
        rot = random.uniform(-180, 180, KEPT).round(1)
        views = loop("particles", AngleRot=rot, AngleTilt=tilt.round(1), AnglePsi=[5] * KEPT, **imaging)
        files.append({"run_model.star": _model(final, random), "run_data.star": views})
    for later, texts in enumerate(reversed(files)):
        write_texts(folder, texts)
        _backdate(map(folder.joinpath, texts), (_DAY if final else 250) + 600 * later)


def _postprocess(random: Generator, b_factor: float = -92.0) -> str:
    """Return the text of postprocess.star."""
    masked, beyond = _fsc(3.15, random), _SHELLS - 1 / 7.5
    of_the_mask = 0.3 * np.exp(-np.abs(beyond) * 25) + random.normal(0, 0.006, len(masked))
    corrected = np.where(beyond < 0.01, masked, (masked - of_the_mask) / (1 - of_the_mask))
    resolution = _LENGTHS[np.argmax(corrected < 0.143) - 1]
    amplitudes = -9 + b_factor / 4 * _SHELLS**2 + 3 * np.exp(-_SHELLS * 35) + random.normal(0, 0.03, len(_SHELLS))
    fit = {"FittedSlopeGuinierPlot": b_factor / 4, "FittedInterceptGuinierPlot": -9}
    curves = {
        "FourierShellCorrelationCorrected": corrected,
        "FourierShellCorrelationUnmaskedMaps": _fsc(3.55, random),
        "FourierShellCorrelationMaskedMaps": masked,
        "CorrectedFourierShellCorrelationPhaseRandomizedMaskedMaps": np.where(beyond < 0, masked, of_the_mask),
    }
    return (
        pairs("general", FinalResolution=round(resolution, 6), BfactorUsedForSharpening=b_factor, **fit)
        + loop("fsc", Resolution=_SHELLS, AngstromResolution=_LENGTHS, **curves)
        + loop("guinier", ResolutionSquared=_SHELLS**2, LogAmplitudesOriginal=amplitudes)
    )
