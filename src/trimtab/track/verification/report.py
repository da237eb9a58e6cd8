"""The report on a live tracker: what it delivered, what customers bore, and what has been learned."""

import os

import numpy as np
import polars as pl

from trimtab.io.page import Block, DataTable, Facts, Text, Verdict, write_page
from trimtab.track.ledger.periods import COUNTED, accounts
from trimtab.track.models.response import TariffResponse
from trimtab.track.models.state import BEYOND_BELIEF
from trimtab.track.models.timeline import Timeline
from trimtab.track.planning.limits import events_used
from trimtab.track.spec.clock import local_times
from trimtab.track.spec.schema import DAY
from trimtab.track.verification import charts
from trimtab.track.verification.delivery import verify_delivery

SHOWN_DAYS = 366
OTHER_SHARES = 0.02  # shares that were sent further than this from the decision are not its rounding


def write_report(timeline: Timeline, response: TariffResponse, path: str | os.PathLike[str]) -> str:
    setup, ledger = timeline.setup, timeline.ledger
    decided = np.flatnonzero(~np.isnan(ledger.rows["expected"][:, 0]))
    verdict = Verdict(
        "No period has been decided yet.", "The response below rests on the history and on the prior alone."
    )
    blocks: list[Block] = []
    if len(decided):
        rows = np.arange(max(decided[0], decided[-1] + 1 - SHOWN_DAYS * setup.calendar.grid.per_day), decided[-1] + 1)
        delivery = verify_delivery(timeline, int(rows[0]), response)
        verdict, blocks = delivery.verdict, [*delivery.blocks, *_steering(timeline, rows)]
    blocks += [
        *charts.response_charts(setup.spec, setup.groups, response),
        charts.response_table(setup.spec, setup.groups, response),
    ]
    write_page(path, "Tracking report", [verdict, *blocks])
    return verdict.text


def bill_changes(timeline: Timeline, records: np.ndarray) -> np.ndarray:
    """Each group's relative change of bill, for a customer who keeps to the baseline. NaN without prices."""
    priced = records[~np.isnan(records["prices"][:, 0] + records["baseline"][:, 0])]
    load = np.maximum(priced["baseline"], 0)
    usual = priced["prices"][:, timeline.structure.default] @ load
    paid = (load * (priced["shares"] * priced["prices"][:, None]).sum(axis=2)).sum(axis=0)
    return paid / np.where(usual > 0, usual, np.nan) - 1


def dear_times(timeline: Timeline) -> np.ndarray:
    """Each group's part of all decided customer-time that is on dear tariffs."""
    return accounts(timeline.ledger.totals)[1, 0] / max(timeline.ledger.totals[COUNTED], 1)


def _steering(timeline: Timeline, rows: np.ndarray) -> list[Block]:
    setup, spec, records = timeline.setup, timeline.setup.spec, timeline.ledger.rows[rows]
    grid, weight, decided = setup.calendar.grid, setup.model.weight, ~np.isnan(records["expected"][:, 0])
    missed = np.abs(records["load"] - records["expected"])
    faulty = (missed > BEYOND_BELIEF * records["std"]) | (np.isnan(records["load"]) & ~np.isnan(records["reading"]))
    other = np.abs(records["shares"] - records["decided"]).max(axis=2) > OTHER_SHARES
    load, judged = np.where(faulty, np.nan, records["load"]) @ weight, ~np.isnan(missed) & ~faulty & ~other
    off, dear, bills = (
        1 - records["shares"][decided, :, spec.default_index].mean(axis=0),
        dear_times(timeline),
        bill_changes(timeline, records),
    )

    times = local_times(grid.times(rows), spec.local_zone)
    worst, last = ", worst group" * bool(setup.groups), np.datetime64(int(times[-1] // DAY), "D")
    facts: dict[str, object] = {
        f"Periods decided, to {last}": f"{decided.sum():,}",
        f"Customer-time off {spec.default}": f"{off @ weight:.1%}",
        f"On dear tariffs{worst} (limit {spec.max_dear_time:.1%})": f"{dear.max():.1%}",
    }
    if not np.isnan(bills).all():
        limit = "" if spec.max_bill_rise is None else f" (limit {spec.max_bill_rise:+.1%})"
        facts[f"Bill at unchanged use{worst}{limit}"] = f"{np.nanmax(bills):+.1%}"
    if spec.max_events is not None:
        facts[f"Dear events this season (limit {spec.max_events})"] = events_used(timeline, int(rows[-1]))
    if judged.any():
        facts["Readings within the 95% interval"] = f"{np.mean((missed <= records['margin'])[judged]):.1%}"
    if faulty.any():
        facts["Left out as meter faults"] = f"{faulty.sum():,} readings"
    blocks: list[Block] = [Facts(facts)]
    if count := int(other.any(axis=1).sum()):
        first = grid.label(rows[other.any(axis=1).argmax()])
        blocks.append(Text(f"In {count:,} periods, first at {first}, the shares that were sent are not those decided."))
    loads = {
        "Forecast without steering": records["baseline"] @ weight,
        "Target or cap": records["target"],
        "Load": load,
    }
    blocks.append(charts.tracking_chart(spec, times, loads, weight @ records["shares"], "The mean over all customers."))
    if setup.groups:
        columns = {f"Off {spec.default}": off, "On dear tariffs": dear, "Opted out": 1 - setup.willing}
        columns |= {"Bill at unchanged use": bills} if spec.prices else {}
        frame = pl.DataFrame({"Group": setup.groups} | columns, nan_to_null=True)
        blocks.append(
            DataTable(
                frame,
                "What each group bore",
                "Tariffs are in shares of customer-time.",
                dict.fromkeys(columns, ".1%"),
            )
        )
    return blocks
