"""Classifications as RELION writes them, with known answers."""

import numpy as np

from support.writers import write_map

EDGE = 16


def loop(block, **columns):
    labels = "".join(f"_rln{name} #{at}\n" for at, name in enumerate(columns, 1))
    rows = "".join(" ".join(map(str, row)) + " \n" for row in zip(*columns.values(), strict=True))
    return f"\n# version 30001\n\ndata_{block}\n\nloop_ \n{labels}{rows} \n"


def ball(radius=5):
    return (np.linalg.norm(np.indices((EDGE,) * 3) - (EDGE - 1) / 2, axis=0) < radius).astype(float)


def write_classes(folder, counts, strengths=None, number=1, shares=None):
    """3-D classes are balls of the given strengths. Without those they are 2-D, with only the first row bright.

    Class k has a resolution of 3 + k Å, but nothing is estimated for an empty one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    stem, numbers, total = f"{folder}/run_it{number:03}", range(1, len(counts) + 1), sum(counts)
    if strengths:
        for each, strength in zip(numbers, strengths, strict=True):
            write_map(f"{stem}_class{each:03}.mrc", ball() * strength)
    else:
        stack = np.zeros((EDGE, EDGE, len(counts)))
        stack[:, 0] = 1
        write_map(f"{stem}_classes.mrcs", stack)
    general = {
        "ReferenceDimensionality": 3 if strengths else 2,
        "PixelSize": 2,
        "NrClasses": len(counts),
        "NrGroups": 2,
    }
    model = "data_model_general\n\n" + "".join(f"_rln{name} {value}\n" for name, value in general.items())
    model += loop(
        "model_classes",
        ReferenceImage=[f"{each:06}@run_it{number:03}_classes.mrcs" for each in numbers],
        ClassDistribution=shares or [count / total for count in counts],
        AccuracyRotations=[2.5 if count else 999 for count in counts],
        AccuracyTranslationsAngst=[1.5 if count else 999 for count in counts],
        EstimatedResolution=[3 + each if counts[each - 1] else "inf" for each in numbers],
        OverallFourierCompleteness=[0.9] * len(counts),
    )
    model += loop("model_groups", GroupNumber=[1, 2], GroupNrParticles=[1, total - 1])
    if strengths:
        model += loop(f"model_pdf_orient_class_{len(counts)}", OrientationDistribution=[1])
    particles = loop("optics", OpticsGroup=[1], Voltage=[300]) + loop(
        "particles",
        MicrographName=['"my movies/a.mrc"' if at % 2 else "Movies/b.mrc" for at in range(total)],
        ClassNumber=np.random.default_rng(0).permutation(np.repeat(numbers, counts)),
        ImageName=[f"{at + 1:06}@a.mrcs" for at in range(total)],
    )
    for kind, text in {"data": particles, "model": model}.items():
        (folder / f"run_it{number:03}_{kind}.star").write_text(text)
    return folder
