"""`verify`: what the steering delivered against what it promised, per event and in total."""

import os
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import polars as pl

from trimtab.io.page import Block, Facts, Text, Verdict, write_page
from trimtab.io.store.atomic import new_folder, write_json
from trimtab.io.tables.write import write_csv
from trimtab.track.data.frames import stamp_column
from trimtab.track.models.interface import holdout_of
from trimtab.track.models.response import TariffResponse
from trimtab.track.models.setup import TrackerSetup
from trimtab.track.models.timeline import Timeline
from trimtab.track.spec.clock import local_times
from trimtab.track.spec.schema import DAY
from trimtab.track.verification import charts
from trimtab.track.verification.estimation import LEAST_UNITS, Units, correct, student_95, sums

KIND = "delivery"
SIDES = {"dear": -1, "cheap": 1}
EARLIER_SECONDS = 4 * 3600  # over which the forecast's error is averaged, before any anticipation begins
SHOWN_EVENTS = 1000
_CLAIM = (
    "{} tariffs changed load by {delivered:+.1%} ({delivered_low:+.1%} to {delivered_high:+.1%}), "
    "where {promised:+.1%} was promised."
)


@dataclass(frozen=True)
class Delivery:
    """Changes are relative to the load without steering, and negative for a cut."""

    summary: dict[str, Any]
    events: pl.DataFrame  # a row per run of periods on one side of the default tariff
    verdict: Verdict
    blocks: list[Block]
    shown: pl.DataFrame  # the last events, on the customers' clock
    zone: str

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write summary.json, events.csv and report.html."""
        with new_folder(folder, KIND) as temporary:
            write_json(self.summary, temporary / "summary.json")
            write_csv(self.events, temporary / "events.csv")
            table = charts.events_table(self.shown, self.zone)
            write_page(
                temporary / "report.html", "Delivery", [self.verdict, *self.blocks, *[table] * bool(len(self.events))]
            )


class _Periods(NamedTuple):
    """The periods in which steering was planned and that have a reading. Loads are means over all customers."""

    rows: np.ndarray
    side: np.ndarray
    withheld: np.ndarray
    size: np.ndarray
    promised: np.ndarray
    change: np.ndarray  # the load less the baseline
    delivered: np.ndarray  # NaN where it cannot be measured
    margin: np.ndarray  # of an event's relative effect


def fading_alarms(setup: TrackerSetup, response: TariffResponse) -> list[str]:
    alarms = []
    for group, side in np.argwhere(response.faded):
        whose = f"The response of group {setup.groups[group]}" if setup.groups else "The customers' response"
        left = f"about {max(response.strength[group, side], 0):.0%} of what it was at first"
        alarms.append(f"{whose} to {('cheap', 'dear')[side]} tariffs has faded to {left}.")
    return alarms


def verify_delivery(timeline: Timeline, first: int, response: TariffResponse) -> Delivery:
    setup = timeline.setup
    periods, variances, counts = _measure(timeline, first)
    sides = {
        name: _total(setup, periods, periods.side == side, variances[side])
        for name, side in SIDES.items()
        if side in periods.side
    }
    total = _total(setup, periods, periods.side != 0, variances[1] + variances[-1])
    (events, local), alarms = _events(setup, periods), fading_alarms(setup, response)
    outcomes = {name: _outcome(each, SIDES[name]) for name, each in sides.items() if each["delivered"] is not None}
    alarms += [
        f"{name.capitalize()} tariffs delivered less than was promised."
        for name in outcomes
        if outcomes[name] == "short"
    ]
    verdict = _verdict(setup, sides, outcomes, counts, alarms)
    summary = {"verdict": verdict.text, **total, "events": len(events), **counts, "sides": sides, "alarms": alarms}
    shown, zone = events.with_columns(start=local).tail(SHOWN_EVENTS), setup.spec.local_zone
    blocks: list[Block] = [Text(alarm, "Alarm") for alarm in alarms]
    if len(events):
        blocks.append(_facts(local, sides, counts))
    if outcomes:
        blocks.append(charts.delivery_chart(shown, zone))
    return Delivery(summary, events, verdict, blocks, shown, zone)


def _facts(starts: pl.Series, sides: dict[str, dict[str, Any]], counts: dict[str, int]) -> Facts:
    facts = {"First event": f"{starts[0]:%Y-%m-%d}", "Last event": f"{starts[-1]:%Y-%m-%d}"}
    facts[f"Events, {' and '.join(sides)}"] = f"{len(starts):,}"
    if counts["lots"]:
        facts["Draws withheld by lot"] = f"{counts['withheld']:,} of {counts['lots']:,}"
    if counts["control_days"]:
        facts["Days with customers held out"] = f"{counts['control_days']:,}"
    for name, side in sides.items():
        if side.get("delivered_mwh") is not None:
            margin = side["delivered_high_mwh"] - side["delivered_mwh"]
            digits = max(1 - int(np.floor(np.log10(max(margin, 1e-6)))), 0)
            facts[f"MWh moved by {name} tariffs"] = f"{side['delivered_mwh']:+,.{digits}f} ± {margin:,.{digits}f}"
    return Facts(facts)


def _measure(timeline: Timeline, first: int) -> tuple[_Periods, dict[int, list[tuple[float, int]]], dict[str, int]]:
    """Each side and each design is a stratum, with a variance and its degrees of freedom."""
    setup, every, grid = timeline.setup, timeline.ledger.rows, timeline.calendar.grid
    load, baseline, expected, control = (
        every[name] @ setup.model.weight for name in ("load", "baseline", "expected", "control")
    )
    rows = np.flatnonzero(
        (np.abs(every["planned"]) > 0) & ~np.isnan(load + expected) & (np.arange(len(every)) >= first)
    )
    records, size, promised = every[rows], np.maximum(np.abs(baseline[rows]), 1e-300), (expected - baseline)[rows]
    side, withheld = np.sign(records["planned"]).astype(int), records["withheld"] > 0
    sent = (records["shares"][:, :, setup.spec.default_index] < 1).any(axis=1)
    controlled = (records["held_out"] > 0) & ~np.isnan(control[rows])
    drawn = (records["chance"] > 0) & ~(withheld & sent)
    day = local_times(grid.times(np.arange(len(every))), setup.spec.local_zone) // DAY

    delivered, margin = np.full((2, len(rows)), np.nan)
    variances: dict[int, list[tuple[float, int]]] = {1: [], -1: []}
    counts = {"lots": 0, "withheld": 0, "control_days": 0}
    lead = timeline.structure.anticipation + np.arange(1, max(EARLIER_SECONDS // grid.period, 1) + 1)
    for by_customers in (False, True):
        surprise = load - control - (expected - baseline) if by_customers else load - expected
        for sign in variances:
            if not (inside := (controlled if by_customers else drawn) & (side == sign)).any():
                continue
            key = day[rows[inside]] if by_customers else records["lot"][inside]
            _, start, unit = np.unique(key, return_index=True, return_inverse=True)
            begins = rows[inside][start] if by_customers else key[start].astype(int)
            earlier = np.maximum(begins[:, None] - lead, 0)
            usable = ~np.isnan(surprise[earlier])
            if by_customers:  # the control is of the day, and must not yet have been told apart by a tariff
                usable &= (
                    (day[earlier] == day[begins, None])
                    & (every["held_out"][earlier] > 0)
                    & (every["planned"][earlier] == 0)
                )
            level = np.where(usable, np.abs(baseline[earlier]), 0).sum(axis=1)
            before = np.where(usable, surprise[earlier], 0).sum(axis=1) / np.where(level > 0, level, np.inf)
            totals = sums(unit, size[inside], surprise[rows[inside]], promised[inside])
            units = Units(
                totals[0], totals[1], totals[2], before, records["chance"][inside][start], withheld[inside][start]
            )
            counts["control_days" if by_customers else "lots"] += len(start)
            counts["withheld"] += int(units.withheld.sum())
            if correction := correct(units, by_customers):
                unexplained = (correction.bias + correction.slope * before[unit]) * size[inside]
                delivered[inside] = promised[inside] + surprise[rows[inside]] - unexplained
                margin[inside] = student_95(correction.freedom) * np.sqrt(correction.unit_variance)
                variances[sign].append((correction.variance, correction.freedom))
    counts["unmeasured_periods"] = int(np.count_nonzero(np.isnan(delivered) & ~withheld))
    return _Periods(rows, side, withheld, size, promised, (load - baseline)[rows], delivered, margin), variances, counts


def _total(
    setup: TrackerSetup, periods: _Periods, among: np.ndarray, variances: list[tuple[float, int]]
) -> dict[str, Any]:
    sent = among & ~periods.withheld
    sent &= ~np.isnan(periods.delivered) if variances else True
    size, names = periods.size[sent].sum(), ["promised", "delivered", "delivered_low", "delivered_high"]
    changes, unsteered = np.full((2, len(names)), np.nan)
    if size:
        changes[0], unsteered[0] = periods.promised[sent].sum(), size
    if variances:
        variance = sum(each for each, _ in variances) + 1e-300
        freedom = 1 / sum((each / variance) ** 2 / count + 1e-12 for each, count in variances)  # Welch, Satterthwaite
        changes[1:] = periods.delivered[sent].sum() + student_95(freedom) * np.sqrt(variance) * np.array([0, -1, 1])
        unsteered[1:] = np.maximum(size + periods.change[sent].sum() - changes[1:], size / 10)
    total = dict(zip(names, changes / unsteered, strict=True))
    if setup.spec.customers:
        period = setup.calendar.grid.period
        energy = changes * setup.spec.megawatts(period) * period / 3600
        total |= {f"{name}_mwh": each for name, each in zip(names, energy, strict=True)}
    return {name: None if np.isnan(each) else float(each) for name, each in total.items()} | {
        "periods": int(sent.sum())
    }


def _events(setup: TrackerSetup, periods: _Periods) -> tuple[pl.DataFrame, pl.Series]:
    """With their starts on the customers' clock."""
    grid, rows = setup.calendar.grid, periods.rows
    starts = np.diff(rows, prepend=-2) > 1
    for column in (periods.side, periods.withheld, np.isnan(periods.delivered)):
        starts[1:] |= column[1:] != column[:-1]
    event = np.cumsum(starts) - 1
    count, size, promised, change, delivered = sums(
        event, np.ones(len(rows)), periods.size, periods.promised, periods.change, periods.delivered
    )
    relative = np.where(periods.withheld[starts], np.nan, delivered / np.maximum(size + change - delivered, size / 10))
    columns = {
        "start": stamp_column(setup.spec.model_copy(update={"stamp": "start"}), grid, rows[starts], setup.time_type),
        "hours": count * grid.period / 3600,
        "tariffs": pl.Series(np.where(periods.side[starts] < 0, "dear", "cheap"), dtype=pl.String),
        "withheld": periods.withheld[starts],
        "promised": np.where(periods.withheld[starts], np.nan, promised / size),
        "delivered": relative,
        "delivered_low": relative - periods.margin[starts],
        "delivered_high": relative + periods.margin[starts],
    }
    local = local_times(grid.times(rows[starts]), setup.spec.local_zone)
    return pl.DataFrame(columns, nan_to_null=True), pl.Series(local * 1000).cast(pl.Datetime("ms"))


def _outcome(total: dict[str, Any], side: int) -> str:
    least, most = sorted(side * total[key] for key in ("delivered_low", "delivered_high"))
    return "short" if most < side * total["promised"] else "shown" if least > 0 else "unclear"


def _verdict(
    setup: TrackerSetup,
    sides: dict[str, dict[str, Any]],
    outcomes: dict[str, str],
    counts: dict[str, int],
    alarms: list[str],
) -> Verdict:
    holdout = holdout_of(setup.spec, setup.preset)
    tone: Literal["bad", "neutral"] = "bad" if alarms else "neutral"
    if not sides:
        return Verdict("No steered period has a reading yet.")
    if not outcomes:
        need = f"It takes {LEAST_UNITS} draws of the lot for cheap or for dear tariffs, and one of them withheld."
        drawn = f"So far, {counts['withheld']:,} of {counts['lots']:,} were withheld."
        if not holdout:
            return Verdict(
                "Delivery cannot be measured, as nothing is withheld.",
                "Set holdout in the spec, and run `track update`.",
                tone,
            )
        return Verdict("It is too early to measure delivery.", f"{need} {drawn}", tone)
    claims = [_CLAIM.format(name.capitalize(), **sides[name]) for name in outcomes]
    detail = (
        "This is measured against what was withheld by lot, with a 95% interval, over the periods that were steered."
    )
    detail += " An interval that holds zero shows no effect yet." * ("unclear" in outcomes.values())
    if counts["unmeasured_periods"]:
        detail += (
            f" {counts['unmeasured_periods']:,} steered periods have nothing to be measured against, and are left out."
        )
    return Verdict(" ".join(claims), detail, "good" if not alarms and set(outcomes.values()) == {"shown"} else tone)
