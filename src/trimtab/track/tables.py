"""The frames that a tracker gives back."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import polars as pl

from trimtab.steering.filter import NORMAL_95
from trimtab.steering.response import Response
from trimtab.steering.state import Decision
from trimtab.track.setup import Setup

UTC = pl.Datetime("us", "UTC")


def _frame(setup: Setup, rows: np.ndarray, numbers: Mapping[str, np.ndarray], like: Any = None) -> pl.DataFrame:
    """A row per period and group. Times are stamped as the spec says, and of the type `like` where that is a time."""
    spec, grid, groups = setup.spec, setup.calendar.grid, len(setup.sizes)
    stamps = (rows * grid.period + (grid.origin + grid.period * (spec.stamp == "end"))) * 10**6
    time = pl.Series(spec.time, stamps.repeat(groups).view("datetime64[us]"))
    wanted = like if isinstance(like, pl.Datetime) else UTC
    if wanted.time_zone or spec.timezone != "UTC":
        # Local times without a zone would leave the doubled autumn hour ambiguous.
        time = time.cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(wanted.time_zone or spec.timezone)
        if (
            not wanted.time_zone
            and (naive := time.dt.replace_time_zone(None))
            .dt.replace_time_zone(spec.timezone, ambiguous="null")
            .null_count()
            == 0
        ):
            time = naive
    columns = [time if wanted.time_unit == "us" else time.dt.cast_time_unit(wanted.time_unit)]
    if spec.group and spec.size:
        sizes = setup.sizes.astype(int) if (setup.sizes % 1 == 0).all() else setup.sizes
        columns += [pl.Series(spec.group, setup.groups * len(rows)), pl.Series(spec.size, np.tile(sizes, len(rows)))]
    for name, values in numbers.items():
        values = values.ravel() if values.size == len(time) else values.repeat(groups)
        columns.append(pl.Series(name, values, nan_to_null=True))
    return pl.DataFrame(columns)


def shares_frame(setup: Setup, rows: np.ndarray, decision: Decision, like: Any) -> pl.DataFrame:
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
    return _frame(setup, rows, numbers, like)


def ledger_frame(setup: Setup, records: np.ndarray) -> pl.DataFrame:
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


def response_frame(setup: Setup, response: Response) -> pl.DataFrame:
    spec = setup.spec
    group, slot, tariff = (index.ravel() for index in np.indices(response.effect.shape))
    effect, margin = response.effect.ravel(), NORMAL_95 * response.spread.ravel()
    frame = pl.DataFrame(
        {
            "group": np.array(setup.groups or [""])[group],
            "tariff": np.array(spec.tariffs)[tariff],
            "hour": slot * setup.calendar.grid.period / 3600,
            "usual": response.usual[group, slot],
            "effect": effect,
            "effect_low": effect - margin,
            "effect_high": effect + margin,
            "rebound": response.rebound[group],
        }
    ).filter(tariff != spec.default_index)
    return frame if spec.group else frame.drop("group")
