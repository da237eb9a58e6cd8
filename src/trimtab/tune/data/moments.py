"""Times that people give on the command line, and times and counts as they are shown."""

import math
from collections.abc import Sequence
from datetime import date, datetime

import polars as pl

from trimtab.errors import InputError
from trimtab.io.tables.names import quote
from trimtab.io.tables.read import Column, read_table
from trimtab.io.zones import zone_rules
from trimtab.tune.spec.schema import Reward, Spec


def read_moment(moment: str | date, spec: Spec, name: str = "The start") -> int:
    """Seconds since 1970, read as the log's times are."""
    try:
        table = read_table(pl.DataFrame({"time": [str(moment)]}), [Column("time", "time")], spec, key=["time"])
    except InputError:
        raise InputError(f"{name}, {quote(str(moment))}, is not a time. Write it as 2026-03-11T02:00.") from None
    return int(table.frame["time"].dt.epoch("s")[0])


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def movement(reward: Reward, gain: Sequence[float]) -> str:
    """A gain and its 95% interval, as the change in the reward itself: "latency falls by 4.0% (...)"."""
    return movement_of(reward.name, [reward.sign * each for each in gain])


def movement_of(name: str, change: Sequence[float]) -> str:
    value, *ends = (each + 0.0 for each in change)
    places = decimals(change)
    interval = f" (95% interval {min(ends):+.{places}%} to {max(ends):+.{places}%})" if ends else ""
    return f"{name} {'falls' if value < 0 else 'rises'} by {abs(value):.{places}%}{interval}"


def decimals(change: Sequence[float]) -> int:
    """For a percentage: enough to show what one unit's change does to a large fleet."""
    largest = max(map(abs, change))
    return 1 if largest >= 0.002 or largest < 1e-7 else min(5, -math.floor(math.log10(largest)) - 1)


def local(seconds: int, spec: Spec) -> datetime:
    return datetime.fromtimestamp(seconds, zone_rules(spec.timezone))


def shown(seconds: int, spec: Spec) -> str:
    return f"{local(seconds, spec):%Y-%m-%d %H:%M %Z}"
