"""What a parameter's name says of it."""

import re

_OWN = re.compile(
    r"(?i)(.*[./_])?((run|job|trial|exp(eriment)?|wandb|slurm_job)_?(id|name|tag)|uuid|pid|hostname|timestamp|date"
    r"|(start|end)_time|(out(put)?|log(ging)?|save|work|run|checkpoint|ckpt|results?|exp)_?(dir|path|folder|file|to))"
)


def is_own(key: str) -> bool:
    """Whether it is one of a run's own paths and ids, which differ in every run."""
    return bool(_OWN.fullmatch(key))
