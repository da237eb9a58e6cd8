"""Settings that a person gives: a table typed by hand, or a plan that was edited."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.errors import InputError
from trimtab.io.tables.names import listing, quote, squash, suggest
from trimtab.io.tables.read import Column, read_header, read_table
from trimtab.tune.data.history import positions
from trimtab.tune.data.log import Fleet
from trimtab.tune.planning.allowed import Allowed, differs
from trimtab.tune.spec.schema import PLAN_COLUMNS, Spec

_MARKS = {"status": ["changed", "kept"], "arm": ["plan", "hold"]}  # the first of each lets a row's values count


class GivenSettings(NamedTuple):
    settings: Float[np.ndarray, "units knobs"]  # legal, and for every unit of the fleet
    notes: list[str]


def read_given(source: Any, spec: Spec, fleet: Fleet) -> GivenSettings:
    """A table with the unit and any of the knobs. A blank keeps its value, as do status `kept` and arm `hold`."""
    options, space = spec.for_output().model_copy(update={"encoding": spec.encoding}), spec.space
    columns = [Column(spec.unit_name, "text", spec.unit is not None), *space.columns(required=False)]
    columns += [Column(name, "text", False, words) for name, words in _MARKS.items()]
    table = read_table(source, columns, options, [spec.unit_name], "The plan")
    frame, name = table.frame, table.name
    notes = table.notes + _check_header(read_header(source, options, columns), frame.columns, spec, fleet, name)
    if spec.unit_name not in frame.columns and len(frame) > 1:
        raise InputError(f"{name}: the spec has one unit, and this has {len(frame):,} rows. Keep one.")
    unit = positions(frame[spec.unit_name], fleet.units) if spec.unit_name in frame.columns else np.zeros(1, int)
    if (unit < 0).any():
        strangers = frame[spec.unit_name].filter(unit < 0)
        raise InputError(
            f"{name}: the log has no unit {listing(strangers, 3)}.{suggest(strangers[0], fleet.units)} "
            "Correct or remove those rows."
        )
    settings, vetoed = fleet.current.copy(), np.zeros(len(fleet.units), bool)
    for mark in _MARKS.keys() & frame.columns:
        vetoed[unit] |= (frame[mark] != _MARKS[mark][0]).fill_null(True).to_numpy()
    for knob, knob_name in enumerate(space.names):
        if knob_name in frame.columns:
            values, given = space.encode(knob, frame[knob_name]), frame[knob_name].is_not_null().to_numpy()
            if len(unlisted := frame[knob_name].filter(given & np.isnan(values) & ~vetoed[unit])):
                raise InputError(
                    f"{name}: {knob_name} has no choice {quote(unlisted[0])}. Use one that the spec lists."
                )
            settings[unit[given], knob] = values[given]
    if overruled := [fleet.units[each] for each in np.flatnonzero(vetoed & differs(settings, fleet.current).any(1))]:
        notes.append(f"{name}: vetoed, so kept whatever values the row has: {listing(overruled, 5)}.")
    settings[vetoed] = fleet.current[vetoed]
    check_legal(name, spec, fleet, settings)
    return GivenSettings(settings, notes)


def _check_header(header: list[str], found: list[str], spec: Spec, fleet: Fleet, name: str) -> list[str]:
    """A knob whose name is mistyped must not pass for one that is left out."""
    absent = [knob for knob in spec.knobs if knob not in found]
    known = set(map(squash, [*found, *PLAN_COLUMNS, *fleet.facts.columns, *spec.counters, spec.time]))
    others = [title for title in header if squash(title) not in known]
    if len(absent) == len(spec.knobs):
        raise InputError(f"{name}: it has no column for any knob. Name one or more of {listing(absent)}.")
    for title in others:
        if hint := suggest(title, absent):
            raise InputError(f"{name}: column {quote(title)} is no knob.{hint} Correct or remove it.")
    return [f"{name}: not read, as the spec has no such knob: {listing(others, 5)}."] * bool(others and absent)


def check_legal(name: str | Path, spec: Spec, fleet: Fleet, settings: Float[np.ndarray, "units knobs"]) -> None:
    allowed = Allowed(spec, fleet)
    if len(illegal := np.flatnonzero(~allowed.is_legal(settings))):
        first = next((unit for unit in illegal if allowed.changed(settings)[unit]), illegal[0])
        raise InputError(
            f"{name}: the spec does not allow the setting of {listing([fleet.units[unit] for unit in illegal], 5)}"
            f"{_fault(allowed, settings, int(first), quote(fleet.units[first]))}. Correct that, or change the spec."
        )
    if spec.max_changes is not None and allowed.changed(settings).sum() > spec.max_changes:
        raise InputError(f"{name}: it changes more units than max_changes, {spec.max_changes:,}. Change fewer.")


def _fault(allowed: Allowed, settings: np.ndarray, unit: int, shown: str) -> str:
    """A clause on why this unit may not run its setting."""
    space, values = allowed.space, settings[unit]
    if allowed.pinned[unit] and allowed.changed(settings)[unit]:
        return f": {shown} may not change, as {allowed.pinned_reason[unit]}"
    within = (allowed.low[unit] <= values) & (values <= allowed.high[unit])
    for knob in np.flatnonzero(~(within & space.is_listed(values[None])[0]))[:1]:
        value, low, high = space.decode(
            knob, np.array([values[knob], allowed.low[unit, knob], allowed.high[unit, knob]])
        )
        why = "which is not one of its values" if within[knob] else f"where its limits leave {low} to {high}"
        return f": {shown} has {space.names[knob]} {value}, {why}"
    if not allowed.is_within(settings)[unit]:
        return f": that of {shown} is no profile"
    return allowed.breach(settings) or ": units that share a knob must move to one value together"
