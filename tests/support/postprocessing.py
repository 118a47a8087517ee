"""Post-processing jobs and half maps whose answers are known."""

import numpy as np

from support.writers import _loop, _pairs, write_map

INTERCEPT = -8.0


def postprocess_star(box=64, pixel=1.25, shell=24, b_factor=-120.0, fitted=True):
    """The corrected FSC last exceeds 0.143 at `shell`, and the amplitudes fall by exactly `b_factor`."""
    index = np.arange(box // 2 + 1)
    frequency = index / (box * pixel)
    length = np.r_[999, 1 / frequency[1:]]
    fit = {"FittedSlopeGuinierPlot": b_factor / 4, "FittedInterceptGuinierPlot": INTERCEPT} if fitted else {}
    text = "# RELION postprocess; version 4.0.1\n# --i half1.mrc --autob_lowres 20\n"
    text += _pairs("general", FinalResolution=length[shell], BfactorUsedForSharpening=b_factor, **fit)
    text += _loop(
        "fsc",
        SpectralIndex=index,
        Resolution=1 / length,
        AngstromResolution=length,
        FourierShellCorrelationCorrected=np.where(index <= shell, 0.9, 0.01),
        FourierShellCorrelationUnmaskedMaps=np.where(index <= shell - 4, 0.8, 0.02),
        FourierShellCorrelationMaskedMaps=np.where(index <= shell + 1, 0.95, 0.03),
    )
    amplitudes = np.r_[5, INTERCEPT + b_factor / 4 * frequency[1:] ** 2]
    return text + _loop(
        "guinier",
        ResolutionSquared=frequency**2,
        LogAmplitudesOriginal=amplitudes,
        LogAmplitudesWeighted=np.where(index <= shell, amplitudes, -99),
    )


def write_postprocess(folder, **traits):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "postprocess.star").write_text(postprocess_star(**traits))
    return folder


def halves(edge=24, shell=6):
    """Two maps that are equal up to `shell`, and opposite beyond."""
    first = np.random.default_rng(0).normal(size=(edge,) * 3)
    radius = np.linalg.norm(np.meshgrid(*[np.fft.fftfreq(edge) * edge] * 3), axis=0)
    return first, np.fft.ifftn(np.fft.fftn(first) * np.where(radius < shell + 0.5, 1, -1)).real


def sphere(edge, radius, softness):
    """A central mask that is 1 up to `radius`, and falls to 0 over `softness` voxels."""
    distance = np.linalg.norm(
        np.broadcast_arrays(*np.ix_(*[np.arange(edge, dtype=np.float32) - edge // 2] * 3)), axis=0
    )
    return 0.5 + 0.5 * np.cos(np.pi * ((distance - radius) / softness).clip(0, 1))


def particle_halves(edge=48):
    """Two noisy maps of a blob, whose signal fades into the noise at about the eleventh shell."""
    radius = np.linalg.norm(np.meshgrid(*[np.fft.fftfreq(edge) * edge] * 3), axis=0)
    detail, *noise = np.random.default_rng(0).normal(size=(3, edge, edge, edge))
    signal = np.fft.ifftn(np.fft.fftn(5 * sphere(edge, 7, 3) * (1 + 2 * detail)) * np.exp(-((radius / 6) ** 2))).real
    return [(signal + 0.3 * each).astype(np.float32) for each in noise]


def write_particle_halves(folder):
    for side, density in enumerate(particle_halves(), 1):
        write_map(folder / f"emd_1_half_map_{side}.map", density)
    return folder
