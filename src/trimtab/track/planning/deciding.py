"""Deciding periods: from the ledger to the planner's request, and back."""

from collections.abc import Iterator
from functools import lru_cache

import numpy as np
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.track.data.live import Periods
from trimtab.track.ledger import budgets
from trimtab.track.ledger.periods import AIMED, CHANCE, GRAIN
from trimtab.track.models.interface import holdout_of
from trimtab.track.models.state import Exogenous
from trimtab.track.models.timeline import KnownAhead, Timeline, uniforms
from trimtab.track.planning import limits
from trimtab.track.planning.packing import plan
from trimtab.track.planning.request import STEERED, Decision, Request, Standing
from trimtab.track.spec.schema import TARGETS

PROBE_DAYS = 10  # a tariff that seems to do nothing is tried on one day in so many
RECENT_DAYS = 14  # over which it is judged how much of the time is steered
COSTLY = 3  # a price spike or an overload is withheld so many times less often: much rides on each
CONTROL = 2000  # customers, whose mean is known to about 2% on any day


def decide_periods(timeline: Timeline, periods: Periods, now: float | None) -> Decision:
    """Decide and record the periods, a day at a time."""
    rows, ledger, notes = periods.rows, timeline.ledger, periods.source.notes
    if rows[0] < ledger.read_until:
        load = ledger.rows["reading"][np.minimum(rows, ledger.read_until - 1)]
        read = (rows < ledger.read_until) & ~np.isnan(load).all(axis=1)
        periods.source.refuse(read, "the period has a reading, so it can no longer be decided. Remove the row.")
    if periods.costs is not None and timeline.structure.policy != "probing":
        raise InputError(f"{periods.source.name}: the method 'paper' only tracks targets. Give one, with no costs.")
    if rows[0] < ledger.length and (
        again := np.count_nonzero(~np.isnan(ledger.rows["expected"][rows[rows < ledger.length], 0]))
    ):
        notes.append(f"{again:,} of these periods had a decision, which is replaced. Assign and send them again.")
    in_time = limits.first_with_notice(timeline, int(rows[-1]), now)
    if rows[0] < in_time:
        notes.append(f"{np.count_nonzero(rows < in_time):,} periods begin within min_notice, and keep their tariffs.")
    compiled = timeline.compiles(len(rows))
    decisions = [_decide_day(timeline, compiled, in_time, periods, day) for day in days_of(timeline, rows)]
    if rows[0] < ledger.read_until + timeline.structure.anticipation:
        timeline.settle()
    return decisions[0] if len(decisions) == 1 else Decision(*map(np.concatenate, zip(*decisions, strict=True)))


def days_of(timeline: Timeline, rows: np.ndarray) -> Iterator[slice]:
    """The rows to plan at once: a day of them, and no block cut in two."""
    done = 0
    while rows[-1] - rows[done] >= timeline.setup.model.most_rows:
        end = int(rows[done]) + timeline.calendar.grid.per_day
        known = timeline.known(end, end + 1)
        until = int(np.searchsorted(rows, known.first[0] + (known.length[0] if known.first[0] <= rows[done] else 0)))
        yield slice(done, until)
        if (done := until) == len(rows):
            return
    yield slice(done, len(rows))


def extent(timeline: Timeline, rows: np.ndarray) -> tuple[int, int]:
    """The rows' range, with the decided periods after it that customers may anticipate."""
    begin, end = int(rows[0]), int(rows[-1]) + 1
    if end < timeline.ledger.length:
        return begin, min(end + timeline.structure.anticipation, begin + timeline.setup.model.most_rows)
    return begin, end


@lru_cache(maxsize=8)
def _points(seed: int, stratum: int, count: int) -> Float[np.ndarray, "count 2"]:
    """A point in each stratum from this one on. They depend on it alone, so deciding again draws no new lot."""
    page, at = divmod(stratum, 512)
    strata = np.minimum(np.arange(2 * count), 511)
    return (uniforms(seed, 1, page)[at + strata] + strata).reshape(count, 2)


def _decide_day(timeline: Timeline, compiled: bool, in_time: int, periods: Periods, day: slice) -> Decision:
    ledger, setup, structure, rows = timeline.ledger, timeline.setup, timeline.structure, periods.rows[day]
    begin, end = extent(timeline, rows)
    count, chance = end - begin, float(ledger.total_before(begin)[CHANCE])
    asked = slice(None) if count == len(rows) else rows - begin
    known, records, kind = timeline.known(begin, end), ledger.get(begin, end), periods.kind[day]
    records["covariates"][asked] = periods.covariates[day]
    goals = np.zeros((6, count))
    goals[0, asked], goals[1, asked], goals[2, asked] = periods.value[day], kind, 1
    if periods.costs is not None:
        goals[3:5, asked], structure = periods.costs[day].T, structure._replace(loss="linear")
    aimed = goals[1] > 0
    if timeline.opening:
        goals[5] = aimed.cumsum() <= timeline.opening - ledger.totals[AIMED] + records["tally"][asked, AIMED].sum()
    request = Request(
        value=goals[0],
        kind=goals[1],
        costs=goals[3:5].T,
        free=goals[2],
        leader=np.arange(count),
        cap=known.cap * (aimed[:, None] | (structure.side > 0) if structure.billed else aimed[:, None]),
        held=records["shares"],
        commits=goals[2],
        opening=goals[5],
        probing=known.day_lot < 1 / PROBE_DAYS,
        draws=known.draws,
        lots=_points(setup.seed, int(chance), count) - chance % 1,
    )
    if begin < in_time:
        late = np.arange(begin, end) < in_time
        request = request._replace(free=request.free * ~late, cap=request.cap * ~late[:, None])
    if setup.spec.min_duration:
        request = _in_blocks(timeline, request, known, begin)
    request, standing = _standing(timeline, begin, records, asked, request, structure.loss, known.length[0])

    contexts = Exogenous(known.slot, known.calendar, records["covariates"])
    decision = plan(structure, *timeline.inputs(timeline.state(begin), compiled), contexts, request, standing, compiled)
    if count > len(rows):
        decision = Decision(*(part[asked] for part in decision))
    own = records[asked]
    _record(timeline, own, decision, begin, rows, kind, request.free[asked], standing)
    if count > len(rows):
        records[asked] = own
    timeline.put(begin, records)
    return decision


def _standing(
    timeline: Timeline,
    begin: int,
    records: np.ndarray,
    asked: slice | np.ndarray,
    request: Request,
    loss: str,
    block: int,
) -> tuple[Request, Standing]:
    setup, ledger, slots = timeline.setup, timeline.ledger, timeline.calendar.grid.per_day
    windows, events, event_threshold, kind = limits.UNLIMITED, limits.UNLIMITED, 0.0, int(max(request.kind.tolist()))
    bank, elapsed, threshold = np.zeros((2, len(setup.sizes))), 0.0, np.zeros(len(setup.sizes))
    if timeline.structure.budgeted:
        bank, elapsed = limits.bank(timeline, begin, records, asked)
        bank = bank - limits.reserve(timeline, block)
        bank[0] += setup.spec.max_dear_time * setup.willing * len(request.free[asked])
        if loss == "linear":
            threshold = limits.dear_threshold(timeline, begin, kind, bank[0], elapsed)
    if timeline.structure.windows:
        default = timeline.structure.side == 0
        windows, events = limits.windows_left(
            timeline, begin, np.where(request.free[:, None, None], default, request.held)
        )
        closed = (windows < 1) | ((timeline.structure.side < 0) & (events < 1))
        request = request._replace(cap=request.cap * ~closed)
        event_threshold = limits.event_threshold(timeline, begin, kind, events)

    holdout, held_out = holdout_of(setup.spec, setup.preset), 0.0
    if setup.listed and not np.isnan(ledger.rows["control"][ledger.read_until - 1]).any():
        holdout, held_out = 0.0, min(holdout, CONTROL / setup.listed)
    elif kind > len(TARGETS):
        holdout /= COSTLY
    first = max(begin - RECENT_DAYS * slots, min(setup.history_rows, begin))
    busy = np.count_nonzero(np.abs(ledger.rows["planned"][first:begin]) > STEERED)
    span = max(begin + len(records) - first, slots)
    return request, Standing(
        bank, setup.willing, threshold, held_out, holdout, elapsed, busy, span, windows, events, event_threshold
    )


def _record(
    timeline: Timeline,
    records: np.ndarray,
    decision: Decision,
    begin: int,
    rows: np.ndarray,
    kind: np.ndarray,
    free: np.ndarray,
    standing: Standing,
) -> None:
    setup, tally = timeline.setup, records["tally"]
    # Shares that customers were told of, and that stay, keep their lot.
    old = None
    if np.count_nonzero(free) < len(free):
        old = records[kept := (free == 0) & ~np.isnan(records["expected"][:, 0])]
    records["shares"] = records["decided"] = decision.shares
    for name in ("target", "baseline", "expected", "std", "margin", "worth", "gaps", "planned", "chance", "withheld"):
        records[name] = getattr(decision, name)
    records["kind"], records["lot"], records["held_out"] = kind, begin + decision.lot, standing.held_out
    records["announced"] = timeline.ledger.read_until
    tally[:, AIMED], tally[:, CHANCE] = kind > 0, np.rint(decision.chance * (records["lot"] == rows) / GRAIN) * GRAIN
    if old is not None:
        for name in ("planned", "lot", "chance", "withheld", "held_out", "announced"):
            records[name][kept] = old[name]
        tally[kept, CHANCE] = old["tally"][:, CHANCE]
    budgets.book(setup.spec, records, setup.model.size, setup.willing)


def _in_blocks(timeline: Timeline, request: Request, known: KnownAhead, begin: int) -> Request:
    """One allocation per block. A block that has begun, or that is partly decided, keeps what it has."""
    free, leader, cap, held, commits = (
        np.array(getattr(request, name)) for name in ("free", "leader", "cap", "held", "commits")
    )
    asked = free > 0
    for first in np.unique(known.first[asked]):
        members = np.flatnonzero(asked & (known.first == first))
        length = int(known.length[members[0]])
        start = max(int(first), 0)
        others = np.delete(timeline.ledger.get(start, int(first) + length)["decided"], members + begin - start, axis=0)
        others = others[~np.isnan(others[:, 0, 0])]
        if len(others) or members[0] + begin != first:
            free[members] = 0
            held[members] = others[0] if len(others) else timeline.structure.side == 0
        else:
            leader[members], cap[members] = members[0], cap[members].min(axis=0)
            commits[members] = length / len(members)
    return request._replace(free=free, leader=leader, cap=cap, held=held, commits=commits)
