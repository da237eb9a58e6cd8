"""One set of time zone rules: those of the tzdata package.

Polars and the operating system each have their own, which can be years older. So no code converts between a wall clock
and an instant but through this module. Polars' zones serve only as labels on instants.
"""

import functools
from bisect import bisect_left
from datetime import datetime
from importlib import resources
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

UTC, WALL = pl.Datetime("us", "UTC"), pl.Datetime("us")
Span = tuple[int | None, int | None]  # the least and the greatest time, in microseconds
_FEW_EDGES = 8  # comparing with each is then faster than a search
_WEEKS = range(0, 4_200_000_000, 7 * 86_400)  # 1970 to 2103; no clock has changed and changed back within a week


@functools.cache
def zone_names() -> frozenset[str]:
    return frozenset(resources.files("tzdata").joinpath("zones").read_text().split())


@functools.cache
def zone_rules(name: str) -> ZoneInfo:
    """The zone, for `datetime`. It cannot be pickled: pass its name."""
    with resources.files("tzdata.zoneinfo").joinpath(name).open("rb") as file:
        return ZoneInfo.from_file(file, name)


def to_wall(instant: pl.Expr, zone: str) -> pl.Expr:
    """What the clocks of `zone` show at `instant`, as a time with no zone."""
    changes, offsets = _transitions(zone)
    time = instant.dt.epoch("us")
    return (time + _look_up(offsets, changes, time)).cast(WALL)


def from_wall(wall: pl.Expr, zone: str, latest: bool = False, span: Span = (None, None)) -> pl.Expr:
    """The first instant, or the `latest`, at which the clocks of `zone` show `wall`.

    Where they skip it, the first comes after the latest. The `span` of the times, if known, makes it faster.
    """
    changes, offsets = _transitions(zone)
    time = wall.dt.epoch("us")
    edges = changes + (np.minimum if latest else np.maximum)(offsets[:-1], offsets[1:])
    if None not in span:
        first, last = np.searchsorted(edges, np.add(np.array(span), (-1, 1)))
        edges, offsets = edges[first:last], offsets[first : last + 1]
    return (time - _look_up(offsets, edges, time)).cast(UTC)


def iso_text(instant: pl.Expr, zone: str) -> pl.Expr:
    """As 2026-03-29T02:00:00+01:00."""
    changes, offsets = _transitions(zone)
    minutes = offsets // 60_000_000
    labels = [f"{'-' if each < 0 else '+'}{abs(each) // 60:02}:{abs(each) % 60:02}" for each in minutes]
    clock = to_wall(instant, zone).dt.to_string("%Y-%m-%dT%H:%M:%S%.f")
    return clock + _look_up(np.array(labels), changes, instant.dt.epoch("us"))


def _look_up(values: np.ndarray, edges: np.ndarray, time: pl.Expr) -> pl.Expr:
    if len(edges) <= _FEW_EDGES:
        found = pl.lit(values[0].item(), pl.Series(values).dtype)
        for edge, value in zip(edges.tolist(), values[1:].tolist(), strict=True):
            found = pl.when(time >= edge).then(pl.lit(value)).otherwise(found)
        return found
    return pl.lit(pl.Series(values)).gather(pl.lit(pl.Series(edges)).search_sorted(time, "right"))


@functools.cache
def _transitions(zone: str) -> tuple[np.ndarray, np.ndarray]:
    """The instants at which the clocks change, and the offsets before, between and after them, in microseconds."""
    rules = zone_rules(zone)

    def offset(time: int) -> int:
        return int(datetime.fromtimestamp(time, rules).utcoffset().total_seconds())  # type: ignore[union-attr]

    weeks = _WEEKS[:1] if zone == "UTC" else _WEEKS
    changes = [
        start + bisect_left(range(start, end), True, key=lambda time: offset(time) != before)
        for (start, before), (end, after) in pairwise((week, offset(week)) for week in weeks)
        if before != after
    ]
    return np.array(changes, np.int64) * 10**6, np.array([offset(time) for time in [0, *changes]], np.int64) * 10**6
