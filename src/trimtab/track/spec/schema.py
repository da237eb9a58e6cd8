"""What a supplier tells the tracker: its columns, its tariffs and the limits on using them."""

import re
from datetime import date
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from trimtab.io.durations import seconds
from trimtab.io.tables.spec import CommonSpec, SpecSource, Strict, Zone, read_spec

DAY = 86_400
MOST_TARIFFS = 16
MOST_COVARIATES = 20
TARGETS = ("target", "relative_target", "smooth")
GOALS = (*TARGETS, "purchase_price", "max_load")  # the columns of a request, each with an objective
KILOWATT_HOURS = {"kWh": 1.0, "Wh": 1e-3}
FORECASTS = ("expected", "expected_low", "expected_high", "baseline", "reachable_low", "reachable_high")
RESERVED = (*TARGETS, *FORECASTS, "expected_total", "out_of_reach", "bill_change")

_WINDOW = re.compile(r"(\d{1,2}):([0-5]\d)\s*[-–]\s*(\d{1,2}):([0-5]\d)")


def window(hours: str) -> tuple[int, int]:
    """The seconds after midnight at which "22:00-07:00" begins and ends."""
    match = _WINDOW.fullmatch(hours.strip())
    if match:
        begin, end = (3600 * int(match[at]) + 60 * int(match[at + 1]) for at in (1, 3))
        if begin < DAY and end <= DAY and begin != end:
            return begin, end
    raise ValueError(f'{hours!r} is not a range of hours: write one such as "22:00-07:00"')


def _duration(text: str) -> str:
    seconds(text)
    return text


def _window(text: str) -> str:
    window(text)
    return text


def _day_of_year(text: str) -> str:
    try:
        return f"{date.fromisoformat(f'2001-{text.strip()}'):%m-%d}"
    except ValueError:
        raise ValueError(f'{text!r} is not a month and day: write one such as "11-01"') from None


Duration = Annotated[str, AfterValidator(_duration)]
Positive = Annotated[float, Field(gt=0)]
NotNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]


class TrackMethod(Strict):
    """Settings of the two presets. Those left out are taken from the history."""

    # paper
    goal: Literal["track", "max", "min"] = "track"
    bound: Positive | None = None  # C
    ridge: Positive = 0.01  # λ
    risk: Annotated[float, Field(gt=0, lt=1)] = 0.05  # δ
    noise_spread: Positive | None = None  # ρ
    noise_covariance: list[list[float]] | None = None  # Γ
    horizon: Duration = "365d"  # T
    opening: Annotated[int, Field(ge=0)] | None = None
    optimism: NotNegative = 0.05
    grid: Annotated[int, Field(ge=1, le=1000)] = 100
    # default
    probe: NotNegative = 1.0
    rebound: Duration = "6h"
    anticipation: Duration = "4h"
    response_size: Positive = 0.1
    response_memory: Duration | None = None


class JoinedFile(CommonSpec):
    """A file with further columns of the history, on a clock of its own."""

    file: str
    time: str
    columns: Annotated[dict[str, str], Field(min_length=1)]  # the spec's name of a column -> the file's


class TrackSpec(CommonSpec):
    time: str
    load: str
    tariffs: Annotated[list[str], Field(min_length=2, max_length=MOST_TARIFFS)]
    default: str
    max_dear_time: Share
    tariff: str | None = None
    clock: Zone | None = None
    holidays: str | None = None
    period: Duration | None = None
    covariates: list[str] = Field(default_factory=list, max_length=MOST_COVARIATES)
    prices: list[float] | None = None
    group: str | None = None
    size: str | None = None
    max_share: dict[str, Share] = Field(default_factory=dict)
    barred: dict[str, list[Annotated[str, AfterValidator(_window)]]] = Field(default_factory=dict)
    min_duration: Duration | None = None
    max_bill_rise: NotNegative | None = None
    max_events: Annotated[int, Field(ge=0)] | None = None
    seasons: list[Annotated[str, AfterValidator(_day_of_year)]] = Field(default_factory=list)
    max_changes: Annotated[int, Field(ge=2)] | None = None
    min_notice: Duration | None = None
    move_cost: NotNegative | None = None
    holdout: Annotated[float, Field(ge=0, le=0.5)] | None = None
    sizes: dict[str, Positive] = Field(default_factory=dict)
    customers: Annotated[int, Field(ge=1)] | None = None
    load_unit: Literal["kWh", "Wh", "kW"] = "kWh"
    join: list[JoinedFile] = Field(default_factory=list)
    method: TrackMethod = TrackMethod()

    @property
    def default_index(self) -> int:
        return self.tariffs.index(self.default)

    @property
    def local_zone(self) -> str:
        """The clock that customers live by."""
        return self.clock or self.timezone

    @property
    def in_windows(self) -> bool:
        """Whether a day's shares come in a few windows, each with one allocation."""
        return self.max_changes is not None or self.max_events is not None

    def megawatts(self, period: int) -> float:
        """The total of all customers, for a mean load of 1 in periods of so many seconds."""
        kilowatts = KILOWATT_HOURS[self.load_unit] * 3600 / period if self.load_unit in KILOWATT_HOURS else 1.0
        return kilowatts * (self.customers or 0) / 1000

    @model_validator(mode="after")
    def _names_agree(self) -> Self:
        columns = [self.time, self.load, self.tariff, self.group, self.size, *self.covariates, *self.tariffs]
        folded = [name.strip().casefold() for name in columns if name is not None]
        for name in folded:
            if not name:
                raise ValueError("a column or tariff has an empty name: give it one")
            if folded.count(name) > 1:
                raise ValueError(f"{name!r} names two columns or tariffs: give each its own name")
            if name in RESERVED:
                raise ValueError(f"{name!r} is a column that the tracker reads or writes itself: choose another name")
        listed = ", ".join(self.tariffs)
        if self.default not in self.tariffs:
            raise ValueError(f"default = {self.default!r} is not among the tariffs: choose one of {listed}")
        for key, table in [("max_share", list(self.max_share)), ("barred", list(self.barred))]:
            for name in table:
                if name not in self.tariffs:
                    raise ValueError(f"{key} names {name!r}, which is not a tariff: choose among {listed}")
                if name == self.default:
                    raise ValueError(f"{key} limits the default tariff, which must stay open to all: remove {name!r}")
        if (self.group is None) != (self.size is None):
            raise ValueError("group and size go together: name both columns, or neither")
        joinable = [name for name in [self.tariff, *self.covariates] if name]
        joined = [name for join in self.join for name in join.columns]
        for name in joined:
            if name not in joinable or joined.count(name) > 1:
                raise ValueError(f"join cannot supply {name!r}: it takes each of {', '.join(joinable)} at most once")
        return self

    @model_validator(mode="after")
    def _limits_can_be_kept(self) -> Self:
        if self.max_bill_rise is not None and (self.prices is None or self.prices[self.default_index] <= 0):
            raise ValueError("max_bill_rise needs prices, with the default tariff's above zero: add them")
        if self.max_bill_rise == 0 and self.prices and self.prices[0] == self.prices[self.default_index]:
            raise ValueError("max_bill_rise = 0 needs a tariff cheaper than the default, to pay for dear ones: add one")
        if self.max_events is not None and not self.seasons:
            raise ValueError('max_events needs the days on which seasons begin: add seasons = ["11-01", "04-01"]')
        if self.sizes and not self.group:
            raise ValueError("sizes gives the customers of each group: name the column of groups, or remove it")
        return self

    @model_validator(mode="after")
    def _numbers_agree(self) -> Self:
        count = len(self.tariffs)
        if self.prices is not None:
            if len(self.prices) != count:
                raise ValueError(f"prices has {len(self.prices)} entries for {count} tariffs: give one each")
            if any(cheap > dear for cheap, dear in pairwise(self.prices)):
                raise ValueError("prices do not rise: list tariffs and prices cheapest first")
        if self.min_duration and not 0 < seconds(self.min_duration) <= DAY:
            raise ValueError(f"min_duration = {self.min_duration!r} must be above zero and at most a day")
        if max(seconds(self.method.rebound), seconds(self.method.anticipation)) > DAY:
            raise ValueError("method.rebound and method.anticipation must be at most a day")
        if min(seconds(self.method.horizon), seconds(self.method.response_memory or "1d")) < DAY:
            raise ValueError("method.horizon and method.response_memory must be at least a day")
        covariance = self.method.noise_covariance
        if covariance is not None:
            if len(covariance) != count or any(len(row) != count for row in covariance):
                raise ValueError(f"method.noise_covariance must have {count} rows of {count} numbers, one per tariff")
            if any(
                covariance[i][j] != covariance[j][i] or covariance[i][i] < 0 for i in range(count) for j in range(count)
            ):
                raise ValueError("method.noise_covariance must be symmetric, with no negative variance")
        return self


def load_spec(source: SpecSource) -> TrackSpec:
    """A spec from a TOML file or a mapping, with the paths of joined files made absolute."""
    spec, folder = read_spec(source, TrackSpec)
    joins = [join.model_copy(update={"file": str(Path(folder, join.file).absolute())}) for join in spec.join]
    return spec.model_copy(update={"join": joins})
