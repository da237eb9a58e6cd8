"""What can be offered in coming periods, with nothing recorded."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.track.ledger import budgets
from trimtab.track.models.state import Exogenous
from trimtab.track.models.timeline import Timeline
from trimtab.track.planning import limits
from trimtab.track.planning.deciding import days_of, extent
from trimtab.track.planning.packing import look_ahead

FIRM = 1.645  # stds below the expected cut: the one-sided 95% bound
# The std of one day's response around the usual one, as a part of it. Readings cannot tell that from the load's noise.
_DAY_TO_DAY = 0.15


class Offer(NamedTuple):
    """Each period's range and firm reduction are for a call on that period alone, or on its block."""

    baseline: Float[np.ndarray, "periods groups"]
    baseline_margin: Float[np.ndarray, "periods groups"]
    expected: Float[np.ndarray, "periods groups"]
    margin: Float[np.ndarray, "periods groups"]
    lowest: Float[np.ndarray, "periods groups"]
    highest: Float[np.ndarray, "periods groups"]
    firm: Float[np.ndarray, "periods groups"]


def offer_periods(
    timeline: Timeline, rows: np.ndarray, covariates: np.ndarray, shares: np.ndarray | None, now: float | None
) -> Offer:
    """`expected` is under `shares` where they are given, and otherwise under those in the ledger."""
    timeline.settle()
    scratch, in_time = timeline.scratch(), limits.first_with_notice(timeline, int(rows[-1]), now)
    scratch.compiled = timeline.compiles(len(rows))
    records = scratch.ledger.get(int(rows[0]), int(rows[-1]) + 1)
    records["covariates"][rows - rows[0]] = covariates
    if shares is not None:
        named = ~np.isnan(shares[:, 0])
        records["shares"][rows[named] - rows[0]] = shares[named, None]
    scratch.put(int(rows[0]), records)
    offers = [_offer_day(scratch, timeline, rows[day], in_time) for day in days_of(scratch, rows)]
    return Offer(*map(np.concatenate, zip(*offers, strict=True)))


def _offer_day(scratch: Timeline, timeline: Timeline, rows: np.ndarray, in_time: int) -> Offer:
    setup, (begin, end), side = timeline.setup, extent(scratch, rows), timeline.structure.side
    spec, asked, known, records = setup.spec, rows - begin, scratch.known(begin, end), scratch.ledger.get(begin, end)
    contexts = Exogenous(known.slot, known.calendar, records["covariates"])
    inputs = scratch.inputs(scratch.state(begin), scratch.compiled)
    ahead = look_ahead(scratch.structure, *inputs, contexts, records["shares"], scratch.compiled)

    cap = known.cap * (known.first >= in_time)[:, None]
    windows = limits.UNLIMITED
    if spec.in_windows:
        alone = timeline.ledger.get(begin, end)["shares"]
        alone[asked] = side == 0
        windows, events = limits.windows_left(timeline, begin, alone)
        cap = cap * (windows >= 1) * ((side >= 0) | (events >= 1))
    bank, _ = limits.bank(timeline, begin, records, asked)
    records["baseline"] = ahead.baseline
    budgets.book(spec, records, setup.model.size, setup.willing)
    bank += budgets.allowance(spec, records[asked], setup.model.size).sum(axis=0)
    bank -= limits.reserve(timeline, known.length[0])
    # By what a whole group on a tariff uses of the willing, of the dear time and of the bill.
    usage = np.zeros((3, *ahead.effect.shape))
    usage[0], usage[1] = 1, known.length[:, None, None] * (side < 0) * (spec.max_dear_time < 1)
    if timeline.structure.billed:
        extra = np.maximum(setup.model.prices - setup.model.prices[spec.default_index], 0)
        usage[2] = (known.length[:, None] * budgets.billed_load(records, setup.model.size))[:, :, None] * extra
    room = np.repeat(np.vstack([setup.willing, bank])[:, None], end - begin, axis=1)
    if timeline.structure.billed and windows >= 2 and spec.default_index:
        rebate = (setup.model.prices[spec.default_index] - setup.model.prices[0]) * np.isin(
            np.arange(end - begin), asked
        )
        share = np.minimum(cap[:, :1], setup.willing)
        room[2] += _one_window(rebate[:, None] * share * budgets.billed_load(records, setup.model.size), known.first)
    std = np.hypot(ahead.effect_std, _DAY_TO_DAY * ahead.effect)
    cut, rise, firm = (
        _most(gain * (side != 0), cap, usage, room.clip(min=0))
        for gain in (-ahead.effect, ahead.effect, -ahead.effect - FIRM * std)
    )
    return Offer(*(part[asked] for part in (*ahead[:4], ahead.baseline - cut, ahead.baseline + rise, firm)))


def _one_window(rebate: Float[np.ndarray, "periods groups"], block: np.ndarray) -> np.ndarray:
    """For each period, the most that one unbroken run of other blocks earns."""
    best = np.zeros(rebate.shape)
    for period, own in enumerate(block):
        others = rebate * (block != own)[:, None]
        best[period] = np.add.reduceat(others, np.r_[0, np.flatnonzero(~others.any(axis=1))]).max(axis=0)
    return best


def _most(
    gain: Float[np.ndarray, "periods groups tariffs"], cap: np.ndarray, usage: np.ndarray, room: np.ndarray
) -> np.ndarray:
    """The gain of filling the best tariffs first, as far as their caps and the room allow."""
    total, left = np.zeros(gain.shape[:2]), room
    period, group = np.indices(total.shape)
    for tariff in np.moveaxis(np.argsort(-gain, axis=2), 2, 0):
        own, uses = gain[period, group, tariff], usage[:, period, group, tariff]
        affordable = np.divide(left, uses, out=np.ones(uses.shape), where=uses > 0).min(axis=0)
        share = np.clip(affordable, 0, cap[period, tariff]) * (own > 0)
        total, left = total + share * own, left - share * uses
    return total
