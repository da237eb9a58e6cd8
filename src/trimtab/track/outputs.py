"""The frames that a tracker gives back."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from trimtab.track.data.frames import TimedRows, stamp_column
from trimtab.track.data.live import Periods
from trimtab.track.ledger.periods import COUNTED
from trimtab.track.models.response import TariffResponse
from trimtab.track.models.setup import TrackerSetup
from trimtab.track.models.state import NORMAL_95
from trimtab.track.planning.offer import Offer
from trimtab.track.planning.request import Decision
from trimtab.track.spec.schema import GOALS

NOTABLE = 0.15  # of an effect: a smaller echo is hard to tell from none


def _times(setup: TrackerSetup, rows: np.ndarray, source: TimedRows | None) -> pl.Series:
    if source and source.times is not None and len(setup.sizes) == 1:
        return source.times
    time_type = source.time_type if source else setup.time_type
    return stamp_column(setup.spec, setup.calendar.grid, rows.repeat(len(setup.sizes)), time_type)


def _totals(setup: TrackerSetup, numbers: Mapping[str, np.ndarray], *names: str) -> dict[str, np.ndarray]:
    """With `customers` in the spec, these loads in MW: of the row's group, or of everyone where it has no group."""
    if not setup.spec.customers:
        return {}
    everyone = setup.spec.megawatts(setup.calendar.grid.period)
    loads = {name: numbers[name] for name in names if name in numbers}
    return {
        f"{name}_mw": everyone * load * (setup.model.weight if load.ndim > 1 else 1) for name, load in loads.items()
    }


def _goal(kind: np.ndarray, level: np.ndarray) -> dict[str, np.ndarray]:
    if not np.count_nonzero(capped := kind == 1 + GOALS.index("max_load")):
        return {"target": level}
    return {"target": np.where(capped, np.nan, level), "max_load": np.where(capped, level, np.nan)}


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


def shares_frame(setup: TrackerSetup, periods: Periods, decision: Decision) -> pl.DataFrame:
    spec = setup.spec
    numbers = {name: decision.shares[:, :, tariff] for tariff, name in enumerate(spec.tariffs)}
    numbers |= _goal(periods.kind, decision.target) | {
        "expected": decision.expected,
        "expected_low": decision.expected - decision.margin,
        "expected_high": decision.expected + decision.margin,
        "baseline": decision.baseline,
        "reachable_low": decision.reach[:, :, 0],
        "reachable_high": decision.reach[:, :, 1],
        "out_of_reach": decision.out_of_reach > 0,
    }
    if spec.group:
        numbers["expected_total"] = decision.expected @ setup.model.weight
    if spec.prices:
        bill = (decision.shares * decision.loads) @ setup.model.prices
        numbers["bill_change"] = bill - spec.prices[spec.default_index] * decision.baseline
    numbers["withheld"] = decision.withheld > 0
    numbers |= _totals(setup, numbers, "target", "max_load", "expected", "expected_low", "expected_high", "baseline")
    return _frame(setup, periods.rows, numbers, periods.source)


def offer_frame(setup: TrackerSetup, rows: np.ndarray, offer: Offer, source: TimedRows) -> pl.DataFrame:
    numbers = {
        "baseline": offer.baseline,
        "baseline_low": offer.baseline - offer.baseline_margin,
        "baseline_high": offer.baseline + offer.baseline_margin,
        "reachable_low": offer.lowest,
        "reachable_high": offer.highest,
        "firm_reduction": offer.firm,
        "expected": offer.expected,
        "expected_low": offer.expected - offer.margin,
        "expected_high": offer.expected + offer.margin,
    }
    return _frame(setup, rows, numbers | _totals(setup, numbers, *numbers), source)


def ledger_frame(setup: TrackerSetup, records: np.ndarray) -> pl.DataFrame:
    """The periods that have a reading or a decision, or whose tariffs were assigned."""
    spec = setup.spec
    known = ~(np.isnan(records["reading"]) & np.isnan(records["expected"])).all(axis=1)
    rows = np.flatnonzero(known | (records["tally"][:, COUNTED] > 0))
    records = records[rows]
    numbers = {name: records["covariates"][:, index] for index, name in enumerate(spec.covariates)}
    numbers |= {name: records["shares"][:, :, tariff] for tariff, name in enumerate(spec.tariffs)}
    numbers |= _goal(records["kind"], records["target"]) | {
        "expected": records["expected"],
        "expected_low": records["expected"] - records["margin"],
        "expected_high": records["expected"] + records["margin"],
        "baseline": records["baseline"],
        spec.load: records["reading"],
    }
    flags = {
        "withheld": records["withheld"] > 0,
        "screened_out": np.isnan(records["load"]) & ~np.isnan(records["reading"]),
    }
    totals = _totals(setup, numbers | {"load": records["reading"]}, "target", "expected", "baseline", "load")
    return _frame(setup, rows, numbers | {name: new for name, new in (flags | totals).items() if name not in numbers})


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
            "anticipation": response.anticipation[group],
            "snapback": response.snapback[group],
        }
    ).filter(tariff != spec.default_index)
    return frame if spec.group else frame.drop("group")


def describe_response(setup: TrackerSetup, response: TariffResponse, shares: np.ndarray) -> list[str]:
    """What is known of each tariff, for all customers and in the hours in which `shares` used it."""
    spec, weight, said = setup.spec, setup.model.weight, []
    slot = setup.calendar.dates(np.arange(len(shares))).slot
    for tariff in np.flatnonzero(setup.structure.side):
        use = np.bincount(slot, shares[:, :, tariff] @ weight, response.usual.shape[1])
        if not use.any():
            said.append(f"{spec.tariffs[tariff]} has not been sent yet, so its effect will be learned by trying it.")
            continue
        usual = weight @ np.abs(response.usual) @ use or 1.0
        effect, std = (weight @ part[:, :, tariff] @ use / usual for part in (response.effect, response.std))
        said.append(
            f"{spec.tariffs[tariff]} changes load by {effect:+.1%} ± {NORMAL_95 * std:.1%} at the hours it was sent."
        )
    echoes = {
        "rebounds later": response.rebound.sum(axis=1),
        "is anticipated": response.anticipation,
        "snaps back": response.snapback,
    }
    if parts := [f"{weight @ part:.0%} {name}" for name, part in echoes.items() if weight @ part > NOTABLE]:
        said.append(f"Of that effect, about {', and '.join(parts)}.")
    return said
