"""Changing a running tracker's spec, with its ledger kept."""

from dataclasses import replace
from typing import Any

import numpy as np

from trimtab.errors import InputError
from trimtab.io.durations import seconds
from trimtab.track.customers.people import read_customers
from trimtab.track.ledger import budgets
from trimtab.track.ledger.periods import COUNTED, accounts
from trimtab.track.models.setup import check_method, sizes_in
from trimtab.track.models.timeline import Timeline
from trimtab.track.planning import limits
from trimtab.track.spec.schema import DAY, TrackSpec

# These say what the ledger's numbers mean.
FIXED = ("tariffs", "default", "covariates", "group", "stamp", "local_zone", "holidays")
_LEARNING = ("probe", "optimism", "grid", "risk", "goal")  # settings of the method that leave what was learned alone


def update_spec(timeline: Timeline, spec: TrackSpec, customers: Any) -> list[str]:
    """Say what changed, and what follows from it."""
    old, grid, ledger = timeline.setup, timeline.calendar.grid, timeline.ledger
    check_method(spec, old.preset, old.seed)
    for key in (*FIXED, *["period"] * bool(spec.period and seconds(spec.period) != grid.period)):
        if (before := getattr(old.spec, key)) != getattr(spec, key):
            raise InputError(
                f"spec: {key.replace('local_zone', 'clock')} was {before!r}, and cannot change in a running tracker. "
                "Put it back, or start a new tracker on this one's ledger."
            )
    setup = replace(old, calendar=replace(old.calendar, spec=spec), sizes=sizes_in(spec, old.groups, old.sizes))
    if customers is not None:
        people = read_customers(customers, spec, old.groups)
        setup = replace(setup, willing=people.willing_share, sizes=people.sizes * 1.0 if old.groups else old.sizes)
    setup = setup.fit(ledger.rows[: old.history_rows])
    relearn = spec.method.model_dump(exclude=set(_LEARNING)) != old.spec.method.model_dump(exclude=set(_LEARNING))
    timeline.replace_setup(setup, relearn)

    rows = ledger.get(0, ledger.length)
    counted = np.flatnonzero(rows["tally"][:, COUNTED])
    past, coming = (rows[part] for part in np.split(counted, [np.searchsorted(counted, ledger.read_until)]))
    # A looser limit earns nothing for the past, and a tighter one holds over it too.
    earned, now = accounts(past["tally"])[:, 0], budgets.allowance(spec, past, setup.model.size)
    earned[:, : 1 + setup.structure.billed] = np.minimum(earned, now)[:, : 1 + setup.structure.billed]
    budgets.book(spec, coming, setup.model.size, np.minimum(coming["willing"], setup.willing))
    rows[counted] = np.concatenate([past, coming])
    ledger.put(0, rows)
    timeline.settle()

    before, after = (each.model_dump(exclude={"join"}) for each in (old.spec, spec))
    for each in (before, after):
        each |= {f"method.{key}": value for key, value in each.pop("method").items()}
    said = [f"{key}: {_shown(before[key])} -> {_shown(value)}" for key, value in after.items() if value != before[key]]
    if customers is not None:
        said.append(f"customers: {people.sizes.sum():,}, of whom {np.count_nonzero(~people.willing):,} opted out")
    return said and said + _consequences(timeline, counted[len(past) :])


def _shown(value: Any) -> str:
    return "none" if value in (None, {}, []) else repr(value)


def _consequences(timeline: Timeline, coming: np.ndarray) -> list[str]:
    setup, ledger, said = timeline.setup, timeline.ledger, []
    if len(coming):
        shares = ledger.rows["shares"][coming[0] : coming[-1] + 1]
        for wrong, cause in limits.breaches(timeline, int(coming[0]), shares, coming - coming[0]):
            if wrong.any():
                first = setup.calendar.grid.label(coming[wrong.argmax()])
                said.append(f"Decide {wrong.sum():,} periods again, the first at {first}: {cause}.")
    debt, rate = -budgets.balance(ledger.totals)[0], setup.spec.max_dear_time * setup.willing
    if ((debt > 0.01) & (rate > 0)).any():
        days = (debt[rate > 0] / rate[rate > 0]).max() * setup.calendar.grid.period / DAY
        said.append(
            f"More dear time was spent than the limit allows. It is paid back after {np.ceil(days):,.0f} decided days."
        )
    return said
