"""Entering readings in the ledger."""

from typing import NamedTuple

import numpy as np

from trimtab.track.data.frames import Readings
from trimtab.track.ledger.periods import PARTS
from trimtab.track.models.state import BEYOND_BELIEF
from trimtab.track.models.timeline import Timeline


class Receipt(NamedTuple):
    """What became of the readings. `undecided` and `suspect` ones are among the other three."""

    new: int
    corrected: int
    repeated: int
    undecided: int  # of periods without a decision, taken as on the default tariff unless they named their shares
    suspect: int  # so far from what was expected that they look like faults


def dear_parts(timeline: Timeline, shares: np.ndarray) -> np.ndarray:
    return np.rint(shares[:, :, timeline.structure.default + 1 :].sum(axis=2) @ timeline.setup.model.weight * PARTS)


def enter_readings(timeline: Timeline, readings: Readings, steering_from: int) -> Receipt:
    """Each given value replaces the ledger's; an empty cell changes nothing."""
    if not len(readings.rows):
        return Receipt(0, 0, 0, 0, 0)
    ledger, load, group = timeline.ledger, readings.load, readings.group
    begin, end = int(readings.rows[0]), int(readings.rows[-1]) + 1
    records, at = ledger.get(begin, end), readings.rows - begin
    original = records.tobytes()
    before, read = records["load"][at, group], load == load
    records["load"][at, group] = np.where(read, load, before)
    if readings.covariates is not None:
        total, count = np.zeros((2, *records["covariates"].shape))
        np.add.at(total, at, np.nan_to_num(readings.covariates))
        np.add.at(count, at, ~np.isnan(readings.covariates))
        np.divide(total, count, out=records["covariates"], where=count > 0)
    if readings.shares is not None:
        named = ~np.isnan(readings.shares[:, 0])
        records["shares"][at[named], group[named]] = readings.shares[named]
        # Dear time that was really sent is spent. A period that no one decided earns an allowance only if it spent one.
        sent = np.unique(at[named & (readings.rows >= steering_from)])
        dear = dear_parts(timeline, records["shares"][sent])
        records["dear"][sent] = np.where((dear > 0) | ~np.isnan(records["expected"][sent, 0]), dear, np.nan)

    total, expected = int(np.count_nonzero(read)), records["expected"][at, group]
    if records.tobytes() != original:
        first = begin
        if end - begin > 1:
            old = np.frombuffer(original, np.uint8).reshape(end - begin, -1)
            first += int((old != records.view(np.uint8).reshape(old.shape)).any(axis=1).argmax())
        ledger.put(begin, records)
        if total:
            ledger.read_until = max(ledger.read_until, int(readings.rows[read][-1]) + 1)
        timeline.forget(first)
        timeline.settle()
    if total < len(load):
        readings.source.left_out[f"no {timeline.calendar.spec.load!r}"] = len(load) - total
    new, repeated = int(np.count_nonzero(read & (before != before))), int(np.count_nonzero(before == load))
    suspect = np.abs(load - expected) > BEYOND_BELIEF * records["std"][at, group]
    return Receipt(
        new,
        total - new - repeated,
        repeated,
        int(np.count_nonzero(read & (expected != expected))),
        int(np.count_nonzero(suspect)),
    )
