"""The frames that a tracker gives back."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from trimtab.track.data.frames import TimedRows
from trimtab.track.models.response import TariffResponse
from trimtab.track.models.setup import TrackerSetup
from trimtab.track.models.state import NORMAL_95
from trimtab.track.planning.request import Decision

UTC = pl.Datetime("us", "UTC")


def _times(setup: TrackerSetup, rows: np.ndarray, source: TimedRows | None) -> pl.Series:
    """Stamped as the spec says, and of the type that the caller's frame had, so that the two can be joined."""
    spec, grid, groups = setup.spec, setup.calendar.grid, len(setup.sizes)
    if source and source.times is not None and groups == 1:
        return source.times
    stamps = (grid.times(rows) + grid.period * (spec.stamp == "end")) * 10**6
    times = pl.Series(spec.time, stamps.repeat(groups)).cast(UTC)
    wanted = source.time_type if source else None
    if not isinstance(wanted, pl.Datetime):
        return times
    times = times.dt.convert_time_zone(wanted.time_zone or spec.timezone).dt.cast_time_unit(wanted.time_unit)
    return times if wanted.time_zone else times.dt.replace_time_zone(None)


def _frame(
    setup: TrackerSetup, rows: np.ndarray, numbers: Mapping[str, np.ndarray], source: TimedRows | None = None
) -> pl.DataFrame:
    """A row per period and group. A column that has one number per period is repeated for each group."""
    spec, groups = setup.spec, len(setup.sizes)
    columns, height = [], len(rows) * groups
    if spec.group and spec.size:
        sizes = setup.sizes.astype(int) if (setup.sizes % 1 == 0).all() else setup.sizes
        columns += [pl.Series(spec.group, setup.groups * len(rows)), pl.Series(spec.size, np.tile(sizes, len(rows)))]
    # Slices of one series cost a fifth of what a series for each column does.
    parts = [values if values.size == height else values.repeat(groups) for values in numbers.values()]
    every = pl.Series("", np.concatenate(parts, axis=None), nan_to_null=True)
    for at, (name, values) in enumerate(numbers.items()):
        column = every.slice(at * height, height).alias(name)
        columns.append(column.cast(pl.Boolean) if values.dtype == bool else column)
    return _times(setup, rows, source).to_frame().hstack(columns, in_place=True)


def shares_frame(setup: TrackerSetup, rows: np.ndarray, decision: Decision, source: TimedRows) -> pl.DataFrame:
    spec, weight = setup.spec, setup.model.weight
    numbers = {name: decision.shares[:, :, tariff] for tariff, name in enumerate(spec.tariffs)}
    reach = weight @ decision.reach
    numbers |= {
        "target": decision.target,
        "expected": decision.expected,
        "expected_low": decision.expected - decision.margin,
        "expected_high": decision.expected + decision.margin,
        "baseline": decision.baseline,
        "reachable_low": decision.reach[:, :, 0],
        "reachable_high": decision.reach[:, :, 1],
        "out_of_reach": (decision.target < reach[:, 0]) | (decision.target > reach[:, 1]),
    }
    if spec.group:
        numbers["expected_total"] = decision.expected @ weight
    if spec.prices:
        bill = (decision.shares * decision.loads) @ np.array(spec.prices)
        numbers["bill_change"] = bill - spec.prices[spec.default_index] * decision.baseline
    return _frame(setup, rows, numbers, source)


def ledger_frame(setup: TrackerSetup, records: np.ndarray) -> pl.DataFrame:
    """The periods that have a reading or a decision."""
    spec = setup.spec
    rows = np.flatnonzero(~(np.isnan(records["load"]) & np.isnan(records["expected"])).all(axis=1))
    records = records[rows]
    numbers = {name: records["covariates"][:, index] for index, name in enumerate(spec.covariates)}
    numbers |= {name: records["shares"][:, :, tariff] for tariff, name in enumerate(spec.tariffs)}
    numbers |= {
        "target": records["target"],
        "expected": records["expected"],
        "expected_low": records["expected"] - records["margin"],
        "expected_high": records["expected"] + records["margin"],
        "baseline": records["baseline"],
        spec.load: records["load"],
    }
    return _frame(setup, rows, numbers)


def response_frame(setup: TrackerSetup, response: TariffResponse) -> pl.DataFrame:
    spec = setup.spec
    group, slot, tariff = (index.ravel() for index in np.indices(response.effect.shape))
    effect, margin = response.effect.ravel(), NORMAL_95 * response.std.ravel()
    frame = pl.DataFrame(
        {
            "group": np.array(setup.groups or [""])[group],
            "tariff": np.array(spec.tariffs)[tariff],
            "hour": slot * setup.calendar.grid.period / 3600,
            "usual": response.usual[group, slot],
            "effect": effect,
            "effect_low": effect - margin,
            "effect_high": effect + margin,
            "rebound": response.rebound.sum(axis=1)[group],
        }
    ).filter(tariff != spec.default_index)
    return frame if spec.group else frame.drop("group")
