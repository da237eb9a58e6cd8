"""Deciding periods: from the ledger to the core's request, and back."""

import numpy as np

from trimtab.track.data.frames import Periods
from trimtab.track.ledger.periods import PARTS
from trimtab.track.models.observing import dear_parts
from trimtab.track.models.state import Exogenous
from trimtab.track.models.timeline import KnownAhead, Timeline
from trimtab.track.planning.compiled import plan
from trimtab.track.planning.request import Decision, Request

SLACK = 1e-6  # of a period's budget, kept back against rounding


def decide_periods(timeline: Timeline, periods: Periods) -> Decision:
    """Decide and record the periods, a day at a time."""
    rows, ledger = periods.rows, timeline.ledger
    if rows[0] < ledger.read_until:
        load = ledger.rows["load"][np.minimum(rows, ledger.read_until - 1)]
        read = (rows < ledger.read_until) & ~np.isnan(load).all(axis=1)
        periods.source.refuse(read, "the period has a reading, so it can no longer be decided. Remove the row.")
    decisions, done = [], 0
    while done < len(rows):
        count = _together(timeline, rows[done:])
        decisions.append(_decide_day(timeline, *(part[done : done + count] for part in periods[1:])))
        done += count
    if rows[0] < ledger.read_until:
        timeline.settle()
    return decisions[0] if len(decisions) == 1 else Decision(*map(np.concatenate, zip(*decisions, strict=True)))


def _together(timeline: Timeline, rows: np.ndarray) -> int:
    """How many of these rows to plan at once: a day of them, and no block cut in two."""
    if rows[-1] - rows[0] < timeline.setup.model.most_rows:
        return len(rows)
    end = int(rows[0]) + timeline.calendar.grid.per_day
    known = timeline.known(end, end + 1)
    return int(np.searchsorted(rows, known.first[0] + (known.length[0] if known.first[0] <= rows[0] else 0)))


def _decide_day(
    timeline: Timeline, rows: np.ndarray, covariates: np.ndarray, target: np.ndarray, kind: np.ndarray
) -> Decision:
    ledger, spec = timeline.ledger, timeline.calendar.spec
    begin, end = int(rows[0]), int(rows[-1]) + 1
    count = end - begin
    asked = slice(None) if count == len(rows) else rows - begin
    known, records = timeline.known(begin, end), ledger.get(begin, end)
    records["covariates"][asked] = covariates
    goals = np.zeros((5, count))
    goals[0, asked], goals[1, asked], goals[2, asked] = target, kind, 1
    replaced = ledger.count(records[asked])
    elapsed = ledger.periods - replaced[0] + len(rows)
    goals[3], goals[4] = max(spec.max_dear_time * elapsed - (ledger.dear - replaced[1]) / PARTS - SLACK, 0), elapsed
    aimed = goals[1] > 0
    request = Request(
        target=goals[0],
        kind=goals[1],
        free=goals[2],
        leader=np.arange(count),
        cap=known.cap * aimed[:, None],
        held=records["shares"],
        commits=goals[2],
        opening=aimed.cumsum() <= timeline.opening - ledger.aimed + replaced[2],
        draws=known.draws,
        bank=goals[3],
        elapsed=goals[4],
    )
    if spec.min_duration:
        request = _in_blocks(timeline, request, known, begin)

    contexts = Exogenous(known.slot, known.calendar, records["covariates"])
    decision = plan(timeline.structure, timeline.on_device, timeline.state(begin), contexts, request)
    if count > len(rows):
        decision = Decision(*(part[asked] for part in decision))
    records["shares"][asked] = records["decided"][asked] = decision.shares
    for name in ("target", "baseline", "expected", "std", "margin"):
        records[name][asked] = getattr(decision, name)
    records["dear"][asked] = dear_parts(timeline, decision.shares)
    ledger.put(begin, records)
    timeline.forget(begin)
    return decision


def _in_blocks(timeline: Timeline, request: Request, known: KnownAhead, begin: int) -> Request:
    """One allocation per block. A block that has begun, or that is partly decided, keeps what it has."""
    free, leader, cap, held, commits = (np.array(part) for part in request[2:7])
    asked = free > 0
    for first in np.unique(known.first[asked]):
        members = np.flatnonzero(asked & (known.first == first))
        length = int(known.length[members[0]])
        start = max(int(first), 0)
        others = np.delete(timeline.ledger.get(start, int(first) + length)["decided"], members + begin - start, axis=0)
        others = others[~np.isnan(others[:, 0, 0])]
        if len(others) or members[0] + begin != first:
            free[members] = 0
            held[members] = others[0] if len(others) else np.eye(held.shape[2])[timeline.structure.default]
        else:
            leader[members], cap[members], commits[members] = (
                members[0],
                cap[members].min(axis=0),
                length / len(members),
            )
    return request._replace(free=free, leader=leader, cap=cap, held=held, commits=commits)
