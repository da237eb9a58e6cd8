"""Conditions on a unit's knobs and facts, on sums over a group of units, and on the hour of the day."""

import ast
from collections.abc import Sequence

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from trimtab.tune.spec.expression import Expression
from trimtab.tune.spec.knobs import Knobs, spelling

HOUR = "hour"
_DIGITS = 12  # so that 0.1 + 0.2 <= 0.3 holds


def groups(names: pl.Series) -> Int[np.ndarray, " units"]:
    """A number from 0 for each name. A unit with no antenna or site named is a group of its own."""
    number = names.rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    return np.unique(np.where(number > 0, number, -1 - np.arange(len(number))), return_inverse=True)[1]


class Constraint(Expression):
    """A condition that may use `sum(x, by=column)`. It is met only where it surely holds, so a blank fact fails it."""

    def __init__(self, text: str) -> None:
        self.sums: list[tuple[pl.Expr, str]] = []  # each one's term, and the column that names its groups
        super().__init__(text, condition=True)

    def _finite(self, node: ast.AST) -> pl.Expr:
        return super()._finite(node).round_sig_figs(_DIGITS)

    def _number(self, node: ast.AST) -> pl.Expr:
        match node:
            case ast.Call(func=ast.Name(id="sum"), args=[term], keywords=[ast.keyword(arg="by", value=by)]):
                known, read, group = len(self.sums), len(self.numbers), self._name(by)
                own = self._number(term)
                if group and len(self.sums) == known and HOUR not in self.numbers[read:]:
                    self.texts.append(group)
                    self.sums.append((own, group))
                    return own + pl.col(f"\0others {known}")
            case ast.Call(func=ast.Name(id="sum")):
                pass
            case _:
                return super()._number(node)
        raise self._refuse(node, "a sum of knobs and facts over a group, such as sum(power, by=radio)")

    def _text(self, name: str, word: str) -> pl.Expr:
        return pl.col(name) if word else super()._text(name, word)

    def check_knobs(self, space: Knobs) -> None:
        if not set(space.names) & {*self.numbers, *self.texts}:
            raise ValueError(f"the constraint {self.text!r} names no knob; check its spelling, or use frozen_where")
        for name, choices in zip(space.names, space.choices, strict=True):
            if name in (self.numbers if choices else self.texts) or name in (group for _, group in self.sums):
                how = f"== '{choices[0]}'" if choices else "<= 4"
                raise ValueError(f"in the constraint {self.text!r}, compare the knob as in {name} {how}")
            for word in (word for column, word in self.words if column == name):
                if word.lower() not in (choice.strip().lower() for choice in choices or ()):
                    near = [choice for choice in choices or () if spelling(choice) == spelling(word)] or choices
                    raise ValueError(f"in the constraint {self.text!r}, {word!r} is no choice of {name}; use {near}")


class FleetConstraint:
    """A constraint for given units, which must hold in each of the given hours of the day."""

    def __init__(self, text: str, space: Knobs, facts: pl.DataFrame, hours: Sequence[int]) -> None:
        self.rule, self.space = Constraint(text), space
        read = {*self.rule.numbers, *self.rule.texts}
        self.knobs = [index for index, name in enumerate(space.names) if name in read]
        self.facts = facts.select(name for name in facts.columns if name in read)
        self.hours = list(hours) if HOUR in read and HOUR not in space.names else []
        self.groups = [groups(facts[name]) for _, name in self.rule.sums]

    def terms(self, settings: Float[np.ndarray, "units knobs"]) -> Float[np.ndarray, "sums units"]:
        """What each unit adds to each sum."""
        if not self.groups:
            return np.empty((0, len(settings)))
        frame = self._frame(settings, np.arange(len(settings)))
        return np.array([frame.with_columns(term.alias("\0"))["\0"].to_numpy() for term, _ in self.rule.sums])

    def holds(
        self, settings: Float[np.ndarray, "rows knobs"], unit: Int[np.ndarray, " rows"], terms: np.ndarray
    ) -> Bool[np.ndarray, " rows"]:
        """For each row's unit alone on that setting, where the other units add `terms` to the sums."""
        frame = self._frame(settings, unit).with_columns(
            pl.Series(f"\0others {index}", (np.bincount(group, term)[group] - term)[unit])
            for index, (group, term) in enumerate(zip(self.groups, terms, strict=True))
        )
        frames = [frame.with_columns(pl.lit(hour).alias(HOUR)) for hour in self.hours] or [frame]
        return np.all([each.select(self.rule.expr.fill_null(False)).to_series().to_numpy() for each in frames], axis=0)

    def holds_in(self, settings: Float[np.ndarray, "units knobs"]) -> Bool[np.ndarray, " units"]:
        """With every unit on its setting."""
        return self.holds(settings, np.arange(len(settings)), self.terms(settings))

    def _frame(self, settings: np.ndarray, unit: np.ndarray) -> pl.DataFrame:
        knobs = [self.space.decode(knob, settings[:, knob]) for knob in self.knobs]
        return pl.DataFrame([*knobs, *(column.gather(unit) for column in self.facts)])
