"""The report on a live tracker: how near load came to its targets, and what has been learned."""

import os

import numpy as np

from trimtab.io.page import Block, Facts, Verdict, write_page
from trimtab.track.models.response import TariffResponse, steered_load
from trimtab.track.models.timeline import Timeline
from trimtab.track.spec.clock import local_times
from trimtab.track.verification import charts

SHOWN_DAYS = 366
LEAST_DAYS = 7  # before an error is worth a verdict
FAULT = 50  # stds from the forecast


def write_report(timeline: Timeline, response: TariffResponse, path: str | os.PathLike[str]) -> str:
    setup, (verdict, blocks) = timeline.setup, _steering(timeline)
    blocks += charts.response_charts(setup.spec, setup.groups, response)
    write_page(path, "Tracking report", [verdict, *blocks, charts.response_table(setup.spec, setup.groups, response)])
    return verdict.text


def _steering(timeline: Timeline) -> tuple[Verdict, list[Block]]:
    setup, spec, ledger = timeline.setup, timeline.setup.spec, timeline.ledger
    grid, weight = setup.calendar.grid, setup.model.weight
    decided = np.flatnonzero(~np.isnan(ledger.rows["expected"][:, 0]))
    if not len(decided):
        return Verdict(
            "No period has been decided yet.", "The response below rests on the history and on the prior alone."
        ), []
    rows = np.arange(max(decided[0], decided[-1] + 1 - SHOWN_DAYS * grid.per_day), decided[-1] + 1)
    records = ledger.rows[rows]
    baseline = np.where(np.isnan(records["baseline"]), setup.model.groups.typical, records["baseline"])
    moved = steered_load(
        setup.structure,
        setup.model,
        timeline.settle(),
        setup.calendar.dates(rows).slot,
        baseline,
        records["shares"],
    )
    missed = np.abs(records["load"] - records["expected"])
    faulty = (missed > FAULT * records["std"]).any(axis=1)
    load, target, shares = (
        np.where(faulty, np.nan, records["load"] @ weight),
        records["target"],
        weight @ records["shares"],
    )
    unsteered = load - moved @ weight
    loads = {"Without steering (estimated)": unsteered, "Target": target, "Load": load}
    chart = charts.tracking_chart(
        spec, local_times(grid.times(rows), spec.local_zone), loads, shares, "The mean over all customers."
    )
    on_default = shares[~np.isnan(records["expected"][:, 0]), spec.default_index].mean()
    facts: dict[str, object] = {
        "Periods decided": f"{len(decided):,}",
        f"Customer-time off {spec.default}": f"{1 - on_default:.1%}",
        "On dear tariffs": f"{ledger.dear_time:.1%} of {spec.max_dear_time:.1%} allowed",
    }
    scored = ~np.isnan(load + target)
    if not scored.any():
        return Verdict("No period with a target has a reading yet."), [Facts(facts), chart]

    facts["Readings within the 95% interval"] = f"{np.mean((missed <= records['margin'])[~np.isnan(missed)]):.1%}"
    if faulty.any():
        facts["Left out as meter faults"] = f"{faulty.sum():,} periods"
    if spec.prices and (usual := spec.prices[spec.default_index] * np.nansum(unsteered)) > 0:
        facts["Mean bill, roughly"] = f"{np.nansum(load * (shares @ spec.prices)) / usual - 1:+.1%}"
    day = (rows - rows[0]) // grid.per_day
    without, steered = (np.bincount(day, np.where(scored, (series - target) ** 2, 0)) for series in (unsteered, load))
    caption = "Load without steering is an estimate: the reading less the learned response."
    errors = charts.error_chart(
        np.arange(1, len(steered) + 1), {"Without steering": without, "With steering": steered}, caption
    )
    ratio, days = steered.sum() / max(without.sum(), 1e-300), scored.sum() / grid.per_day
    detail = (
        f"The typical miss was {np.sqrt(steered.sum() / scored.sum()):.3g} {spec.load}, against an estimated "
        f"{np.sqrt(without.sum() / scored.sum()):.3g} without steering, over {scored.sum():,} periods."
    )
    if days < LEAST_DAYS:
        verdict = Verdict("It is too early to judge: there is less than a week of readings.", detail)
    elif ratio < 1:
        verdict = Verdict(f"Steering removed an estimated {1 - ratio:.0%} of the squared error.", detail, "good")
    else:
        verdict = Verdict(
            f"Steering has not helped: the squared error is an estimated {ratio - 1:.0%} higher.", detail, "bad"
        )
    return verdict, [Facts(facts), chart, errors]
