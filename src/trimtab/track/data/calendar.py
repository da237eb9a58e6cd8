"""What is known of a period in advance: its hour, weekday, holiday and daylight, and the limits that hold in it."""

import re
from dataclasses import dataclass
from datetime import date
from importlib.resources import files
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.errors import InputError
from trimtab.io.durations import seconds
from trimtab.track.spec.clock import PeriodGrid, block_starts, local_times
from trimtab.track.spec.schema import DAY, TrackSpec, window

YEAR = 365.2425 * DAY
HOLIDAY_YEARS = 60  # longer than any tracker will run
AXIAL_TILT = 0.409  # of the earth, in radians

# Where a country's own list has only the days that all its regions share, the region of the zone's main city.
REGIONS = {"Europe/London": "GB-ENG"}


class Dates(NamedTuple):
    slot: Int[np.ndarray, " periods"]  # the period's number within the local day
    weekday: Int[np.ndarray, " periods"]  # Monday is 0
    holiday: Bool[np.ndarray, " periods"]
    season: Float[np.ndarray, " periods"]  # the fraction of the year that has gone
    sun: Float[np.ndarray, " periods"]  # the sine of the sun's height; 0 where the place is unknown


class PeriodLimits(NamedTuple):
    cap: Float[np.ndarray, "periods tariffs"]  # the largest share, the same throughout a block
    first: Int[np.ndarray, " periods"]  # the first row of the period's block
    length: Int[np.ndarray, " periods"]  # the rows in that block
    day: Int[np.ndarray, " periods"]  # on the customers' clock, since 1970


@dataclass(frozen=True)
class Calendar:
    """Holidays and the place are looked up once and stored, so that a newer library cannot change a tracker."""

    spec: TrackSpec
    grid: PeriodGrid
    holidays: list[int]  # days since 1970
    place: tuple[float, float] | None  # latitude and longitude, in degrees

    @classmethod
    def look_up(cls, spec: TrackSpec, grid: PeriodGrid) -> Calendar:
        country, place = _zone_facts(spec.local_zone)
        return cls(spec, grid, _holidays(spec.holidays, country, 1970 + int(grid.origin // YEAR)), place)

    def dates(self, rows: Int[np.ndarray, " periods"]) -> Dates:
        times = self.grid.times(rows)
        day, second = np.divmod(local_times(times, self.spec.local_zone), DAY)
        season = times / YEAR % 1
        sun = np.zeros(len(rows))
        if self.place:
            latitude, longitude = np.radians(self.place)
            tilt = -AXIAL_TILT * np.cos(2 * np.pi * (season + 10 / 365))
            turn = 2 * np.pi * (times % DAY + self.grid.period / 2) / DAY + longitude
            sun = np.sin(latitude) * np.sin(tilt) - np.cos(latitude) * np.cos(tilt) * np.cos(turn)
        return Dates(second // self.grid.period, (day + 3) % 7, np.isin(day, self.holidays), season, sun)

    def limits(self, begin: int, end: int) -> PeriodLimits:
        """The limits of rows `begin` up to `end`. A tariff that is barred in part of a block is barred in all of it."""
        spec, period, margin = self.spec, self.grid.period, 2 * self.grid.per_day
        times = self.grid.times(np.arange(begin - margin, end + margin))
        day, second = np.divmod(local_times(times, spec.local_zone), DAY)
        cap = np.tile([spec.max_share.get(name, 1.0) for name in spec.tariffs], (len(times), 1))
        for name, windows in spec.barred.items():
            for opens, closes in map(window, windows):
                inside = (second - opens) % DAY < ((closes - opens) % DAY or DAY)
                cap[inside | ((opens - second) % DAY < period), spec.tariffs.index(name)] = 0
        starts = block_starts(times, spec.local_zone, period, seconds(spec.min_duration or "0h"))
        _, first, block, length = np.unique(starts, return_index=True, return_inverse=True, return_counts=True)
        block = block[margin:-margin]
        return PeriodLimits(
            np.minimum.reduceat(cap, first)[block], first[block] + begin - margin, length[block], day[margin:-margin]
        )

    def season(self, day: int) -> tuple[int, int]:
        """The first day of the season that holds `day`, and of the next."""
        year = 1970 + int(day * DAY // YEAR)
        starts = [f"{each}-{start}" for each in range(year - 2, year + 3) for start in self.spec.seasons]
        days = np.array(starts, "datetime64[D]").astype(int)
        return int(days[days <= day].max()), int(days[days > day].min())

    def first_row(self, day: int) -> int:
        """The first row that begins on this local day or later, or 0 for a day before the history."""
        rows = (day * DAY - self.grid.origin) // self.grid.period + np.arange(-self.grid.per_day, self.grid.per_day)
        return max(int(rows[(local_times(self.grid.times(rows), self.spec.local_zone) >= day * DAY).argmax()]), 0)


def _zone_facts(zone: str) -> tuple[str | None, tuple[float, float] | None]:
    """The country and the main city of a time zone, or of the one that it is an alias of, from the zone database."""
    table, rules = (files("tzdata.zoneinfo").joinpath(name).read_text("utf-8") for name in ("zone.tab", "tzdata.zi"))
    for name in (zone, *re.findall(rf"^L (\S+) {re.escape(zone)}$", rules, re.MULTILINE)):
        if match := re.search(
            rf"^(\w\w)\t([+-])(\d\d)(\d\d)\d*([+-])(\d{{3}})(\d\d)\d*\t{re.escape(name)}\s", table, re.M
        ):
            latitude, longitude = (
                float(match[at] + "1") * (int(match[at + 1]) + int(match[at + 2]) / 60) for at in (2, 5)
            )
            return REGIONS.get(name, match[1]), (latitude, longitude)
    return None, None


def _holidays(named: str | None, country: str | None, year: int) -> list[int]:
    code = named if named is not None else country
    if not code or code.casefold() == "none":
        return []
    import holidays

    country, _, region = code.strip().upper().partition("-")
    try:
        known = holidays.country_holidays(country)
        spelled = {name.upper(): name for name in [*known.subdivisions, *known.subdivisions_aliases]}
        region = spelled.get(region, region)
        days = holidays.country_holidays(country, region or None, years=range(year - 1, year + HOLIDAY_YEARS))
    except NotImplementedError:
        if named is None:
            return []
        raise InputError(
            f'spec: holidays = {named!r} is not known: write a country such as "GB", a region such as "GB-ENG", '
            'or "none"'
        ) from None
    return sorted((day - date(1970, 1, 1)).days for day in days)
