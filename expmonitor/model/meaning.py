"""The meaning of metric and parameter names, guessed wherever a reader does not state it."""

import re
from dataclasses import dataclass, replace
from enum import Enum, StrEnum, auto
from functools import lru_cache
from typing import Any

from expmonitor.model.runtime import lazy_regex


class Goal(StrEnum):
    """The direction in which a metric improves."""

    MIN = "min"
    MAX = "max"


class SeriesRole(Enum):
    """The purpose of a series."""

    LOSS = auto()  # what the job minimises: NaN in it is never "not defined yet"
    RESULT = auto()  # measures how good the model is, in a known direction
    SPEED = auto()  # a rate or duration that the job logged
    SETTING = auto()  # a value that the job chooses, such as its learning rate
    METRIC = auto()  # anything else
    DIAGNOSTIC = auto()  # tells how the method is doing
    PACE = auto()  # a diagnostic of the job's speed, which makes a derived throughput needless
    COUNTER = auto()  # bookkeeping: steps, epochs and clocks
    SYSTEM = auto()  # the machine's load, sampled by time: it tells nothing of the job's progress or result


# In the order in which people look at them: the main result, and then the loss. Ranks 0 and 1 are left for a format's
# own results.
ACCURACY_RANK, LOSS_RANK, PARTIAL_LOSS_RANK, SCORE_RANK, SETTING_RANK = 6, 7, 8, 9, 11
ORDINARY_RANK = 12
COUNTER_RANK = 13

_SPLITS = {
    **dict.fromkeys(["train", "training", "trn", "tr"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "eval", "evaluation", "evaluate"], "val"),
    **dict.fromkeys(["dev", "holdout", "heldout", "cv"], "val"),
    **dict.fromkeys(["test", "testing", "tst", "te"], "test"),
}
_ANY_SPLIT = "|".join(sorted(_SPLITS, key=len, reverse=True))
# A word ends at a change of case, a digit or punctuation. Joined words such as "valloss" are also separated.
_WORD = lazy_regex(
    rf"(?i:h[eo]ld[_ -]out|(std|standard)[_ -]?dev|({_ANY_SPLIT})(?=loss|acc|err|auc|ppl|[rm]m?[sa]e|f1))"
    r"|[A-Z]{2,}s(?![a-z])|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W\d_]+"
)
_PERIOD = lazy_regex(r"(?<!per)_(step|epoch)$")  # one measure, logged at each step or averaged over an epoch
_LOSS = r"[a-z]*(?<!g)loss(es)?"
_RETURN = r"(ep)?(rew(ards?)?|ret(urns?)?)(mean)?"
_ACCURACY = r"[abm]?acc(s|uracy|uracies)?"

# The first row whose pattern matches whole words of a name gives its role, goal and rank. The words are in lower case,
# separated by spaces, and without the subset. Among results or losses of one rank, an earlier row is preferred.
_TABLE: list[tuple[SeriesRole, Goal, int, str]] = [
    (SeriesRole.COUNTER, Goal.MIN, COUNTER_RANK,
     r"^((trainer|global|total|current|num|n|env) )*(epochs?|iter(ation)?s?|(time ?)?steps?|episodes?|updates)$"
     r"|^((wall ?)?time( ?stamp)?|pid|time total s|elapsed time|total ?env ?interacts)$|since restore$"
     r"|^time (total timesteps|iterations|episodes|time elapsed)$|consumed (samples|tokens)|(samples|tokens) seen"),
    (SeriesRole.SPEED, Goal.MAX, ORDINARY_RANK,
     r"throughput|speed(up)?|per (s|sec|second)|[fstuw]ps|[gt]flops?|mfu"
     r"|(?<!this )(it|iters?|samples?|tok|tokens|img|images|steps?) (s|sec)"),
    (SeriesRole.SPEED, Goal.MIN, ORDINARY_RANK,
     r"(run|wall)?time|timers?|timings?|duration|latency|elapsed|secs?|seconds|eta"),
    (SeriesRole.SETTING, Goal.MIN, SETTING_RANK, r"^(lr|learning rate)$"),
    (SeriesRole.SETTING, Goal.MIN, ORDINARY_RANK,
     r"lr|learning rate|momentum|decay|batch size|epsilon|temperature|patience|seed$|loss scal(e|er|ing)"
     r"|(scale|weights?|lambda|factor|thresh(old)?)( \d+)?$|^(lambda|weight)|(mixed|amp) precision"
     r"|(loss|reward|ent|entropy|kl|vf) coef(f|ficient)?"),
    # These describe a result or a loss, or count something, and are not better in either direction.
    (SeriesRole.METRIC, Goal.MIN, ORDINARY_RANK,
     r"std ?(dev|err)?|sd|sem|var|variance|standarddev|deviation|ci|grad(ient)?s?(?! (loss|penalty))|hist(ogram)?"
     r"|norm$(?<!acc norm)|count|num|number|support|len|length$|steps$|idx|index$(?<!jaccard index)"
     r"|best.* (epoch|step|iter)$|(?<!cross )entropy$|approx kl|clip ?frac(tion)?|chosen|rejected"
     r"|(real|fake|z|anomaly) scores?|scores? (real|fake)|td errors?|(scaled|target|predicted|pred) (return|reward)s?"),
    (SeriesRole.LOSS, Goal.MIN, LOSS_RANK,
     r"^((epoch|total|avg|average|mean|lm) )*(loss(es)?|cost)( (epoch|total|avg|mean|value))*$"),
    (SeriesRole.LOSS, Goal.MIN, 10, r"ppl|perplexity|bp[bcd]|bits (per )?(byte|char|character|dim)"),
    (SeriesRole.LOSS, Goal.MIN, PARTIAL_LOSS_RANK,
     rf"{_LOSS}(?!.* {_ACCURACY}$)|cost|nll|b?ce$|xent|cross ?entropy|neg(ative)? ?(log ?)?(likelihood|elbo)"
     r"|^err [dg]$|^(\d+ )?l [12]$"),
    (SeriesRole.RESULT, Goal.MAX, SCORE_RANK,
     rf"(min|max) (\w+ ){{0,3}}{_RETURN}|{_RETURN} (min|max)|top [2-9] acc\w*"),
    (SeriesRole.RESULT, Goal.MAX, 2,
     rf"(mean|avg|average) (\w+ ){{0,3}}{_RETURN}$|{_RETURN} (mean|avg|average)$|eprewmean"),
    (SeriesRole.RESULT, Goal.MAX, 3, rf"{_RETURN}$|^r$"),
    (SeriesRole.RESULT, Goal.MAX, 4, r"m?ap( (0 )?50? (0 )?95)?( [bm])?$|coco (eval )?bbox 0$"),
    (SeriesRole.RESULT, Goal.MAX, 5, r"m?ap (0 )?50?( [bm])?$|m ?io ?u|mean io ?u|(m|mean )?dice$|(sacre)?bleu( 4)?$"),
    (SeriesRole.RESULT, Goal.MIN, 5, r"wer|word error rate|fid"),
    (SeriesRole.RESULT, Goal.MAX, 5, r"psnr"),
    (SeriesRole.RESULT, Goal.MIN, SCORE_RANK + 1, r"top [2-9] err(or)?|err(or)? (top )?5$"),
    (SeriesRole.RESULT, Goal.MIN, ACCURACY_RANK, r"top 1 err(or)?|err(or)? (top )?1$"),
    (SeriesRole.RESULT, Goal.MAX, ACCURACY_RANK,
     rf"({_ACCURACY}( top)?( 1)?|top 1|prec 1)( (epoch|mean|avg))?$(?<! 5 acc)"),
    (SeriesRole.RESULT, Goal.MIN, SCORE_RANK,
     r"m?err(or)?s?|[cdetu]er|r?m[sa]e|rmsle|rmsd|s?mape|brier|kid|fvd|lpips|ece|crps|epe|mpjpe|(min)?[af]de|abs rel"
     r"|(edit|chamfer|hausdorff|frechet|wasserstein)( \w+)? dist(ance)?|hd 95|regret|misclass\w*|fpr"),
    (SeriesRole.RESULT, Goal.MAX, SCORE_RANK,
     r"f 1|f ?(score|measure|beta)|(roc)?auc|au(roc|prc?)|success(es)?|(win|pass|solve) ?rate|rouge ?l|m?dice|dsc|io ?u"
     r"|jaccard|ndcg|n dcg|mrr|cider|mcc|matthews|exact match|em|spearmanr?|pearsonr?|r 2|r squared|(sacre)?bleu"
     r"|nds|pq|^rank 1$|battle won|concordance"),
    (SeriesRole.RESULT, Goal.MAX, SCORE_RANK,
     rf"{_ACCURACY}|{_RETURN}|m?ap|top \d+|prec(ision)?|recall|sensitivity|specificity|rouge(lsum)?|meteor|chr ?f|ssim"
     r"|(hits?|hr|pass) (at )?\d+|hit rate|corr(elation)?|kappa( score)?$|pesq|stoi|(si ?)?s[dn]ri?|pck"
     r"|nmi|ari|[lu]as|coco"),
    (SeriesRole.RESULT, Goal.MAX, 10, r"[a-z]*scores?|fitness|(log)?likelihood|elbo"),
]  # fmt: skip
# A model may predict a speed or a temperature, so "speed_loss" and "temperature_mae" are not matched by these roles.
_UNLESS = dict.fromkeys([SeriesRole.SPEED, SeriesRole.SETTING], r"(?!.* (loss|acc|accuracy|r?m[sa]e)$)")
_ROWS = [
    (role, goal, rank, lazy_regex(rf"\b(?:{words})\b{_UNLESS.get(role, '')}")) for role, goal, rank, words in _TABLE
]

# Few texts but a training's have these words, so they tell a log from other files, and a metric from other numbers.
# The table above ranks each of them, and also words such as "error", "score" and "cost", which any file may have.
METRIC_WORD = lazy_regex(
    r"(?i)loss|reward|perplexity|accuracy|ep_?ret|(?<![a-z])(?:acc|rew|ppl|auc|auroc|f1|r?mse|mae|nll|elbo|bleu|psnr"
    r"|ssim|m?iou|dice|[wc]er|fid|(?-i:mAP)|episodic_return|top-?[15]|prec@\d)(?![a-z])"
)


@dataclass(frozen=True)
class Meaning:
    """How to title, group and rank one metric."""

    family: str  # the name without its subset: train_loss and val_loss share "loss"
    subset: str  # "train", "val", "test" and the like, in lower case; empty where the name has none
    title: str  # of the family
    unit: str = ""  # the y label
    goal: Goal = Goal.MIN
    role: SeriesRole = SeriesRole.METRIC
    rank: int = ORDINARY_RANK  # lower for what people look at first
    word: str = ""  # its name in the legend of a breakdown
    is_outcome: bool = False  # the job's result is its latest value, so a better one on the way does not rank it
    after_break: str = ""  # how the points after a series' break differ
    preference: tuple[int, int] = (0, 0)  # orders metrics of one rank: by row in the table, then by number of words

    @property
    def can_rank(self) -> bool:
        """Return whether runs can be ranked by the metric: it is a result or a loss, or its format ranks it as one."""
        return self.rank < SETTING_RANK and self.role != SeriesRole.DIAGNOSTIC

    @property
    def is_headline(self) -> bool:
        """Return whether the metric is one of those that people look at first."""
        return self.rank < ORDINARY_RANK

    @property
    def measure(self) -> tuple[str, str]:
        """Return a key that is equal for spellings of one quantity, unless a format titles them differently."""
        stem = _PERIOD.sub("", self.family.lower())
        return stem, stem if self.title == self.family else self.title.lower()

    @property
    def split(self) -> str:
        """Return the subset with "train", "val" and "test" in their standard spelling."""
        return _SPLITS.get(self.subset, self.subset)


def is_system_metric(name: str) -> bool:
    """Return whether a metric measures the machine's load."""
    return name.startswith("system/")


def is_split_word(word: str) -> bool:
    """Return whether a word names a subset of the data, such as "train", "dev" or "Test"."""
    return word.lower() in _SPLITS


@lru_cache(maxsize=4096)
def is_held_out(name: str) -> bool:
    """Return whether any word of a name marks validation or test data."""
    return any(_SPLITS.get(_word(match)) in ("val", "test") for match in _WORD.finditer(name))


def is_metric_word(word: str) -> bool:
    """Return whether a word names a known result or loss, such as "acc", "F1" or "loss"."""
    return len(word) > 1 and guess_meaning(word).can_rank


def _word(match: re.Match[str]) -> str:
    return re.sub("[_ -]", "", match[0].lower())


def _subset_and_family(name: str) -> tuple[str, str]:
    """Return the word that names the data subset, in lower case, and the name without it."""
    found = [(each, word) for each in _WORD.finditer(name) if (word := _word(each)) in _SPLITS]
    if not found:
        return "", name
    match, subset = found[0]
    if len({_SPLITS[word] for _, word in found}) > 1:
        # The innermost part decides, as in "train/val_loss". Within a part "eval" says least, as in "eval_train_acc".
        match, subset = max(found, key=lambda each: (name.count("/", 0, each[0].start()), "eval" not in each[1]))
    before, after = name[: match.start()], re.sub(r"^(Log(?=[_/ -]))?[_/ .-]?", "", name[match.end() :])
    family = before + after if after else before.rstrip("_/ .-")
    return (subset, family) if family else ("", name)


@lru_cache(maxsize=20_000)
def guess_meaning(name: str) -> Meaning:
    """Guess a metric's meaning from a name that the user chose."""
    if is_system_metric(name):
        return Meaning(name, "", name, role=SeriesRole.SYSTEM, rank=COUNTER_RANK)
    subset, family = _subset_and_family(name)
    words = list(map(_word, _WORD.finditer(family)))
    text = " ".join(word for word in words if word not in _SPLITS)
    for row, (role, goal, rank, pattern) in enumerate(_ROWS):
        if pattern.search(text):
            return Meaning(family, subset, family, goal=goal, role=role, rank=rank, preference=(row, len(words)))
    return Meaning(family, subset, family)


def stated_meaning(name: str, families: dict[str, dict[str, Any]]) -> Meaning:
    """Return the guessed meaning, corrected by the fields that a format states for the metric's family."""
    guess = guess_meaning(name)
    return replace(guess, **families.get(guess.family, {}))


_OWN = lazy_regex(
    r"(?i)(.*[./_])?((run|job|trial|exp(eriment)?|wandb|slurm_job)_?(id|name|tag)|uuid|pid|hostname|timestamp|date"
    r"|(start|end)_time|(out(put)?|log(ging)?|save|work|run|checkpoint|ckpt|results?|exp)_?(dir|path|folder|file|to))"
)


def is_run_specific(key: str) -> bool:
    """Return whether a parameter is a path, id or time that differs in every run."""
    return bool(_OWN.fullmatch(key))
