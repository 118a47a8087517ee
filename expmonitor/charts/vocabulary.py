"""What metric names mean: titles, units, which belong together, and which way is better."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

AXIS_LABELS = {"step": "Step", "epoch": "Epoch", "samples": "Samples", "time": "Time (h)", "active": "Active time (h)"}

# By a metric's name without its subset: the title and the y label.
_KNOWN = {
    "logp": ("Objective", "−log posterior"),
    "like": ("Likelihood", "−log likelihood"),
    "sigma": ("Error", "RMS error"),
    "step_size": ("Step size", "norm of the step"),
    "grad_size": ("Gradient size", "norm of the gradient"),
    "nonzero_density": ("Voxels at zero", "nonzero_density"),
    "full_like_quantiles": ("Likelihood of all images seen", "−log likelihood"),
    "mini_like_quantiles": ("Likelihood in the minibatch", "−log likelihood"),
    "is_speedup_Total": ("Importance-sampling speed-up", "factor"),
    "rlnCurrentResolution": ("Resolution", "Å"),
    "rlnFinalResolution": ("Final resolution", "Å"),
    "rlnEstimatedResolution": ("Estimated resolution", "Å"),
    "rlnLogLikelihood": ("Likelihood", "log likelihood"),
    "rlnAveragePmax": ("Confidence of the poses", "average Pmax"),
    "rlnClassDistribution": ("Class shares", "share of particles"),
    "rlnOverallAccuracyRotations": ("Angular accuracy", "degrees"),
    "rlnAccuracyRotations": ("Angular accuracy by class", "degrees"),
    "rlnOverallAccuracyTranslationsAngst": ("Shift accuracy", "Å"),
    "rlnOverallAccuracyTranslations": ("Shift accuracy", "pixels"),
    "rlnAccuracyTranslationsAngst": ("Shift accuracy by class", "Å"),
    "rlnChangesOptimalOrientations": ("Change in orientations", "degrees"),
    "rlnChangesOptimalOffsets": ("Change in shifts", ""),
    "rlnChangesOptimalClasses": ("Change in classes", "share of particles"),
    "rlnSigmaOffsetsAngst": ("Spread of shifts", "Å"),
    "iteration_time": ("Time per iteration", "seconds"),
    "results.throughput": ("Throughput", "items per second"),
    "results.time": ("Batch time", "ms"),
    "results.time_data": ("Time of each batch", "ms"),
    "rd": ("Time reading", "seconds"),
    "tr": ("Time training", "seconds"),
}
_SUBSET = re.compile(
    r"(?i)(?:(train(?:ing)?|val(?:id(?:ation)?)?|test|eval)(?:Log)?[_/ -]|((?-i:[TV]))_(?=[A-Z]))(.+)"
    r"|(.+)[_/ -](train(?:ing)?|val(?:id(?:ation)?)?|test|eval)"
)
_FIRST = (
    r"logp|rlnCurrentResolution|rlnFinalResolution|results\.throughput",
    r"sigma|rlnLogLikelihood|results\.time|episode_reward_mean",
    r"rlnAveragePmax|results\.time_data|(?i:(epoch_|total_)?(loss|cost)(_epoch)?)",
    r"rlnOverallAccuracyRotations|rlnChangesOptimalOrientations|(?i:(epoch_)?acc(uracy)?(_epoch)?|E|.*map(50-95)?(\(B\))?)",
    r"(?!rln)(?i:.*(loss|cost)(_epoch|_step)?)|C_class",
    r"(?!rln)(?i:.*(acc|auc|f1|reward|error|perplexity|mae|mse|precision|recall).*)",
    r"(?!rln)(?i:.*(loss|cost).*)",
    r"(?i:lr|learning_rate)",
)
_BOOKKEEPING = re.compile(
    r"(?i)c?epoch|iter(ation)?s?|(global_)?step|(wall_?)?time(stamp)?|num_data(_evals)?|pid|.*since_restore|time_total_s"
)
_HIGHER = re.compile(
    r"(?i)acc|auc|f1|reward|return|precision|recall|(?<![a-z])m?ap(?![a-z])|iou|dice|bleu|rouge|psnr|ssim|score|r2"
    r"|throughput|per_second|speedup|pmax|rlnLogLikelihood|pearson|spearman|top_?[15]"
)
_LOWER = re.compile(r"(?i)loss|err|cost|rln\w*Accuracy")


def split_subset(name: str) -> tuple[str, str]:
    """("val", "loss") for val_loss; the subset is empty where the name has none."""
    match = _SUBSET.fullmatch(name)
    if not match:
        return "", name
    subset = match[1] or match[2] or match[5]
    return {"T": "train", "V": "validation"}.get(subset, subset.lower()), match[3] or match[4]


def describe(name: str) -> tuple[str, str]:
    """The title and y label of a metric, or of all subsets of one."""
    return _KNOWN.get(name) or (name, "")


@lru_cache(maxsize=20_000)
def rank(name: str) -> int:
    """Lower for what people look at first."""
    stem = split_subset(name)[1]
    if _BOOKKEEPING.fullmatch(stem):
        return len(_FIRST) + 1
    return next((index for index, pattern in enumerate(_FIRST) if re.fullmatch(pattern, stem)), len(_FIRST))


def is_headline(name: str) -> bool:
    return rank(name) < len(_FIRST)


def is_bookkeeping(name: str) -> bool:
    return rank(name) > len(_FIRST)


def families(names: Iterable[str]) -> dict[str, tuple[str, ...]]:
    """Each stem with its subsets, training first."""
    found: dict[str, list[tuple[bool, bool, str]]] = {}
    for name in names:
        subset, stem = split_subset(name)
        found.setdefault(stem, []).append((subset[:2] not in ("", "tr"), subset == "test", name))
    return {
        # The reconstruction's bare `logp` is its train_logp, averaged over an epoch.
        stem: tuple(name for *_, name in sorted(own) if name != stem or len(own) < 3)
        for stem, own in found.items()
    }


def higher_is_better(name: str) -> bool:
    return bool(_HIGHER.search(name)) and not _LOWER.search(name)


def natural(text: str) -> list[tuple[float, str]]:
    """A sort key under which run2 comes before run10."""
    parts = re.findall(r"(\d{1,18}(?:\.\d+)?)|(\D+)", text.lower())
    return [(float(digits), "") if digits else (-1.0, letters) for digits, letters in parts]
