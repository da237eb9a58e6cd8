"""The spec's rules against the fleet. One that matches no unit protects none, so it is refused."""

import numpy as np
import polars as pl
from jaxtyping import Bool

from trimtab.errors import InputError
from trimtab.io.tables.names import listing, quote, suggest
from trimtab.tune.data.log import Fleet, Log
from trimtab.tune.spec.constraints import Constraint, FleetConstraint
from trimtab.tune.spec.expression import Expression
from trimtab.tune.spec.schema import Spec

_LISTED = 100  # names that a note can hold and still be read


def frozen_units(spec: Spec, fleet: Fleet) -> dict[str, Bool[np.ndarray, " units"]]:
    """The frozen units, by reason."""
    names = {name.strip().casefold() for name in spec.frozen}
    frozen = np.array([unit.casefold() in names for unit in fleet.units], bool)
    blank = {}
    if spec.frozen_where:
        formula = Expression(spec.frozen_where, condition=True)
        for name in formula.numbers + [name for name in formula.texts if (name, "") not in formula.words]:
            blank[f"frozen, as its {name} is blank"] = fleet.facts[name].is_null().to_numpy()
        holds = fleet.facts.with_columns(formula.expr.fill_null(True).alias("\0"))["\0"].to_numpy()
        frozen |= holds & ~np.any([*blank.values()], axis=0)
    return {"frozen by the spec": frozen, **blank}


def check_rules(spec: Spec, fleet: Fleet) -> None:
    """The static table counts too, so that one spec serves the logs of several regions."""
    facts = fleet.facts
    if spec.fact_table is not None:
        facts = pl.concat([facts, spec.fact_table], how="diagonal_relaxed")
    known = {unit.casefold() for unit in facts[spec.unit_name]} if spec.frozen else set()
    if unknown := [name for name in spec.frozen if name.strip().casefold() not in known]:
        raise InputError(
            f"The spec freezes {listing(unknown, 3)}, which the log does not have."
            f"{suggest(unknown[0], fleet.units)} Correct `frozen`, or remove that name."
        )
    rules = [Expression(spec.frozen_where, condition=True)] if spec.frozen_where else []
    for rule in [*rules, *map(Constraint, spec.constraints)]:
        for name, word in (pair for pair in rule.words if pair[0] not in spec.knobs):
            values = facts[name].drop_nulls().unique().sort()
            if word and word.lower() not in values.str.to_lowercase():
                raise InputError(
                    f"The spec's condition {quote(rule.text)} compares {name} with {quote(word)}, which no unit has. "
                    f"The units have {listing(values, 8) or 'no value there'}. Correct the condition."
                )
    if rules and not facts.select(rules[0].expr.any()).item():
        raise InputError(f"frozen_where, {quote(rules[0].text)}, holds for no unit. Correct it, or remove it.")


def note_breaches(spec: Spec, log: Log) -> list[str]:
    """A sentence for each constraint that units broke in the log's last hour."""
    notes, hour = [], (log.end + log.utc_offset - 1) // 3600 % 24
    for text in spec.constraints:
        holds = FleetConstraint(text, spec.space, log.facts, [hour]).holds_in(log.current)
        if units := [log.units[unit] for unit in np.flatnonzero(~holds)]:
            notes.append(
                f"{len(units):,} of the units break the constraint {quote(text)} already, or lack a value for it: "
                f"{listing(units, _LISTED)}. Such a unit may stay as it is, and meets the constraint if it changes."
            )
    return notes
