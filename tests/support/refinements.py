"""Auto-refine jobs whose right answers follow from their arguments."""

import numpy as np

from support.writers import _loop, _pairs, blobs, write_map

BOX, PIXEL = 24, 2.0  # so shell n is at 48 / n Å


def model(shells, particles=10, final=False, bodies=1, **classes):
    """`shells` are the last above 0.5 and above 0.143. Each further body is one shell better."""
    word, index = "body" if bodies > 1 else "class", np.arange(13)
    text = _pairs(
        "model_general",
        ReferenceDimensionality=3,
        OriginalImageSize=BOX,
        CurrentResolution=48 / shells[final],
        PixelSize=PIXEL,
        NrClasses=1,
        NrBodies=bodies,
        NrGroups=2,
        LogLikelihood=2000.0 if final else 1000.0,
    )
    text += _loop("model_bodies" if bodies > 1 else "model_classes", ClassDistribution=[1] * bodies, **classes)
    for at in range(bodies):
        fsc = np.select([index <= shells[0] + at, index <= shells[1] + at, index == 12], [0.9, 0.3, 0.6], 0.01)
        text += _loop(f"model_{word}_{at + 1}", Resolution=index / 48, GoldStandardFsc=fsc)
    text += _loop("model_groups", GroupNrParticles=[particles - 1, 1])
    return text + _loop(f"model_pdf_orient_{word}_{bodies}", OrientationDistribution=[0.5, 0.5])


def write_iteration(folder, number, shells, maps=("",), bodies=1, **classes):
    """The halves have 10 and 13 particles. `number` is None for the final files."""
    folder.mkdir(parents=True, exist_ok=True)
    stem, word = "run" if number is None else f"run_it{number:03}", "body" if bodies > 1 else "class"
    files = {
        "sampling.star": _pairs("sampling_general", HealpixOrder=2, SymmetryGroup="d7"),
        "data.star": _loop("optics", OpticsGroup=[1], Voltage=[200.0]) + _loop("particles", AngleRot=[0]),
    }
    if number is None:
        files["model.star"] = model(shells, final=True, bodies=bodies, **classes)
    else:
        general = _pairs("optimiser_general", DoAutoRefine=1, AdaptiveOversampleOrder=1, ChangesOptimalClasses=0)
        files["optimiser.star"] = f"# RELION optimiser; version 4.0.1\n# --o run --sym d7 --offset_step 2\n{general}"
        for half, count in ((1, 10), (2, 13)):
            files[f"half{half}_model.star"] = model(shells, count, bodies=bodies, **classes)
    for kind, text in files.items():
        (folder / f"{stem}_{kind}").write_text(text)
    for half in (1, 2):
        for ending in ("_unfil",) if number is None else maps:
            write_map(f"{folder}/{stem}_half{half}_{word}001{ending}.mrc", blobs(seed=half))
    return folder


def write_refinement(folder, *shells, final=None, **more):
    for number, each in enumerate(shells, 1):
        write_iteration(folder, number, each, **more)
    return write_iteration(folder, None, final, **more) if final else folder
