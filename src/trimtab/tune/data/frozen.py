"""Which units the spec freezes. A rule that matches no unit protects none, so it is refused."""

import numpy as np
import polars as pl
from jaxtyping import Bool

from trimtab.errors import InputError
from trimtab.io.tables.names import listing, quote, suggest
from trimtab.tune.data.log import Fleet
from trimtab.tune.spec.expression import Expression
from trimtab.tune.spec.schema import Spec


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


def check_frozen(spec: Spec, fleet: Fleet) -> None:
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
    if not spec.frozen_where:
        return
    formula = Expression(spec.frozen_where, condition=True)
    for name, word in formula.words:
        values = facts[name].drop_nulls().unique().sort()
        if word and word.lower() not in values.str.to_lowercase():
            raise InputError(
                f"frozen_where compares {name} with {quote(word)}, which no unit has. "
                f"The units have {listing(values, 8) or 'no value there'}. Correct the condition."
            )
    if not facts.select(formula.expr.any()).item():
        raise InputError(f"frozen_where, {quote(spec.frozen_where)}, holds for no unit. Correct it, or remove it.")
