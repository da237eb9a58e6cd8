"""Lengths of time, as specs and options give them."""

import re

_SECONDS = {"w": 604_800, "d": 86_400, "h": 3600, "min": 60, "m": 60, "s": 1}
_PART = re.compile(r"(\d+(?:\.\d+)?)\s*(w|d|h|min|m|s)\s*")


def seconds(duration: str) -> int:
    """The length of a duration such as "30min", "1h30m" or "7d". Raises ValueError for anything else."""
    text = duration.strip().lower()
    if not text or _PART.sub("", text):
        raise ValueError(f'{duration!r} is not a duration: write one such as "30min", "1h30m" or "7d"')
    return round(sum(float(number) * _SECONDS[unit] for number, unit in _PART.findall(text)))
