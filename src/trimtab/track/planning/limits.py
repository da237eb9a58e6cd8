"""What the ledger leaves of the customers' limits, and which of them given shares would break."""

import time
from collections.abc import Iterator

import numpy as np
from jaxtyping import Bool, Float, Int

from trimtab.io.durations import seconds
from trimtab.track.ledger import budgets
from trimtab.track.ledger.periods import COUNTED
from trimtab.track.models.timeline import Timeline
from trimtab.track.spec.schema import TARGETS

SAME_SHARE = 1e-6
ROUNDING = 1e-3  # shares that were saved with three decimals are still within their limit
UNLIMITED = 1e9
MEMORY_DAYS = 56  # over which the worth of dear time is ranked: eight whole weeks
RESERVE_DAYS = 4  # of allowance that a linear loss keeps for a spike, which may last a few days
PAYOUT_DAYS = 10  # over which it spends what it has beyond that
EVENTS_AHEAD, RANKED_DAYS = 0.25, 14  # so many of a season's events go unranked, until so many days can be compared


def first_with_notice(timeline: Timeline, last_row: int, now: float | None) -> int:
    """The first row that customers can still be told of in time.

    Periods that are all over are a replay, and there the present is the end of the last reading.
    """
    grid, notice = timeline.calendar.grid, timeline.setup.spec.min_notice
    if notice is None:
        return 0
    if now is None:
        now = time.time()
        if grid.origin + grid.period * (last_row + 1) <= now:
            now = grid.origin + grid.period * timeline.ledger.read_until
    return -int((grid.origin - now - seconds(notice)) // grid.period)


def bank(
    timeline: Timeline, begin: int, records: np.ndarray, asked: slice | np.ndarray
) -> tuple[Float[np.ndarray, "2 groups"], float]:
    """What the asked records may spend, less their own allowance, and the periods counted with them.

    Later periods lend nothing, and what they have spent stays covered at the end of each of their days.
    """
    ledger, end = timeline.ledger, begin + (len(records) if isinstance(asked, slice) else int(asked[-1]) + 1)
    total = ledger.total_before(end) - records["tally"][asked].sum(axis=0)
    left = budgets.balance(total)
    if end < ledger.length:
        later = np.cumsum(budgets.balance(ledger.rows["tally"][end:]), axis=0)
        left = left + later[::-1][:: timeline.calendar.grid.per_day].min(axis=0, initial=0)
    return left, total[COUNTED] + len(records[asked])


def reserve(timeline: Timeline, periods: int) -> Float[np.ndarray, "2 groups"]:
    """What stays in the banks, since a customer cannot use less than a whole block's worth.

    Dear time is saved up for its own sake, so its reserve waits until tariffs are assigned.
    """
    setup, model = timeline.setup, timeline.setup.model
    kept = np.zeros((2, len(setup.sizes)))
    if setup.listed and setup.spec.max_dear_time < 1:
        kept[0] = periods * setup.willing
    if timeline.structure.billed:
        surcharge = model.prices[-1] - model.prices[setup.spec.default_index]
        kept[1] = periods * setup.willing * surcharge * model.groups.typical.max(axis=1) / model.size
    return kept


def changes(shares: Float[np.ndarray, "rows groups tariffs"]) -> Bool[np.ndarray, " rows-1"]:
    return np.abs(np.diff(shares, axis=0)).max(axis=(1, 2)) > SAME_SHARE


def _counts(timeline: Timeline, begin: int, shares: np.ndarray, first_day: int, end_day: int) -> tuple[int, int]:
    """The changes and the events of these local days, if the ledger had `shares` from `begin` on."""
    first, end = max(timeline.calendar.first_row(first_day) - 1, 0), timeline.calendar.first_row(end_day)
    end = min(end, max(timeline.ledger.length, begin + len(shares)) + 1)
    every, rows = timeline.ledger.get(first, end)["shares"], np.arange(begin, begin + len(shares))
    inside = (first <= rows) & (rows < end)
    every[rows[inside] - first] = shares[inside]
    changed = changes(every)
    dear = every[1:, :, timeline.structure.default + 1 :].sum(axis=(1, 2)) > 0
    return int(changed.sum()), int((changed & dear).sum())


def _days(timeline: Timeline, begin: int, count: int) -> list[int]:
    """Of these rows and the next, into which the last change falls."""
    return np.unique(timeline.calendar.limits(begin, begin + count + 1).day).tolist()


def windows_left(timeline: Timeline, begin: int, shares: np.ndarray) -> tuple[float, float]:
    """The windows and the events that may be added to `shares`. Each window takes two changes."""
    spec, windows, events = timeline.setup.spec, UNLIMITED, UNLIMITED
    days = _days(timeline, begin, len(shares))
    if spec.max_changes is not None:
        windows = min(spec.max_changes - _counts(timeline, begin, shares, day, day + 1)[0] for day in days) // 2
    if spec.max_events is not None:
        seasons = {timeline.calendar.season(day) for day in _days(timeline, begin, len(shares) - 1)}
        events = min(spec.max_events - _counts(timeline, begin, shares, *season)[1] for season in seasons)
    return windows, events


def events_used(timeline: Timeline, row: int) -> int:
    """In the season of this row."""
    season = timeline.calendar.season(int(timeline.known(row, row + 1).day[0]))
    return _counts(timeline, row, timeline.ledger.get(row, row)["shares"], *season)[1]


def _recent_worth(timeline: Timeline, begin: int, kind: int) -> tuple[Float[np.ndarray, "rows groups"], np.ndarray]:
    """Under this kind of goal, in the last weeks since steering began; and which rows earned an allowance."""
    first = max(begin - MEMORY_DAYS * timeline.calendar.grid.per_day, 0)
    recent = timeline.ledger.rows[first:begin]
    alike, counted = np.maximum(recent["kind"], len(TARGETS)) == max(kind, len(TARGETS)), recent["tally"][:, COUNTED]
    since = timeline.ledger.total_before(first)[COUNTED] + np.cumsum(counted) > 0
    return np.where(alike[:, None], np.nan_to_num(recent["worth"]), 0)[since], counted[since] > 0


def dear_threshold(timeline: Timeline, begin: int, kind: int, left: np.ndarray, elapsed: float) -> np.ndarray:
    """Under a linear loss, what each group's dear time must be worth: a quantile of recent worth."""
    setup, slots = timeline.setup, timeline.calendar.grid.per_day
    (worth, counted), allowance = _recent_worth(timeline, begin, kind), setup.spec.max_dear_time
    if not counted.any():
        return np.zeros(len(setup.sizes))
    saved = allowance * min(elapsed / 4, RESERVE_DAYS * slots)
    rate = allowance + (left / np.maximum(setup.willing, 1e-9) - saved) / (PAYOUT_DAYS * slots)
    levels = zip(worth[counted].T, np.clip(1 - rate, 0, 1), strict=True)
    return np.array([max(np.quantile(*each), 0) * (each[1] > 0) for each in levels])


def event_threshold(timeline: Timeline, begin: int, kind: int, left: float) -> float:
    """What an event must be worth for those that are `left` to last the season, if recent days are a guide."""
    day, most = int(timeline.known(begin, begin + 1).day[0]), timeline.setup.spec.max_events
    if not most:
        return 0.0
    days, slots = timeline.calendar.season(day)[1] - day, timeline.calendar.grid.per_day
    worth = _recent_worth(timeline, begin, kind)[0] @ timeline.setup.model.weight
    if left >= days or not len(worth) or (len(worth) < RANKED_DAYS * slots and left > (1 - EVENTS_AHEAD) * most):
        return 0.0
    return float(np.quantile(np.maximum.reduceat(worth, np.arange(0, len(worth), slots)), 1 - max(left, 0) / days))


def breaches(
    timeline: Timeline, begin: int, shares: np.ndarray, asked: Int[np.ndarray, " asked"]
) -> Iterator[tuple[Bool[np.ndarray, " asked"], str]]:
    """For each limit but the budgets, which asked rows of consecutive `shares` break it, and how."""
    spec, limits = timeline.setup.spec, timeline.calendar.limits(begin, begin + len(shares))
    over, day = (shares[asked] > limits.cap[asked, None] * (1 + ROUNDING) + SAME_SHARE).any(axis=1), limits.day[asked]
    for tariff, name in enumerate(spec.tariffs):
        barred = limits.cap[asked, tariff] == 0
        yield over[:, tariff] & barred, f"{name} is barred at that time"
        yield over[:, tariff] & ~barred, f"the share of {name} is above its max_share of {spec.max_share.get(name)}"
    steered = (shares[asked, :, spec.default_index] < 1).any(axis=1)
    if spec.max_changes is not None:
        many = [
            each for each in np.unique(day) if _counts(timeline, begin, shares, each, each + 1)[0] > spec.max_changes
        ]
        yield steered & np.isin(day, many), f"its day has more changes of shares than max_changes = {spec.max_changes}"
    if spec.max_events is not None:
        dear = shares[asked, :, spec.default_index + 1 :].sum(axis=(1, 2)) > 0
        for first, end in {timeline.calendar.season(each) for each in np.unique(day)}:
            many_events = _counts(timeline, begin, shares, first, end)[1] > spec.max_events
            yield (
                dear & (first <= day) & (day < end) & many_events,
                f"its season has more events than max_events = {spec.max_events}",
            )
