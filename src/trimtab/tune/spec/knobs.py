"""Knobs, the values that they can take, and settings as arrays."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Annotated, Self

import numpy as np
import polars as pl
from jaxtyping import Float
from pydantic import AfterValidator, Field, FiniteFloat, StrictBool, StrictInt, model_validator

from trimtab.errors import InputError
from trimtab.io.tables.columns import MISSING, Column
from trimtab.io.tables.names import fold, listing
from trimtab.io.tables.spec import Strict
from trimtab.tune.spec.objects import check_attribute, check_template

_MOST_LEVELS = 100_000
# Wide enough for a value that was stored as float32.
_SAME = 2e-7


def spelling(text: str) -> str:
    """What stays of a name or a choice whichever way it was typed: `Fair ` is `fair`, and `1.0` is `1`."""
    text = fold(text)
    try:
        return repr(float(text))
    except ValueError:
        return text


def nearest(levels: Float[np.ndarray, " levels"], values: np.ndarray) -> np.ndarray:
    return levels[np.searchsorted((levels[1:] + levels[:-1]) / 2, values)]


class Knob(Strict):
    """One `[knobs.NAME]` table."""

    min: FiniteFloat | None = None
    max: FiniteFloat | None = None
    step: FiniteFloat | None = Field(None, gt=0)
    values: list[FiniteFloat] | None = Field(None, min_length=1, max_length=1000)
    choices: list[str | StrictBool | StrictInt | FiniteFloat] | None = Field(None, min_length=1, max_length=1000)
    max_change: FiniteFloat | None = Field(None, ge=0)
    min_column: str | None = None
    max_column: str | None = None
    measured_in: str | None = None
    shared_by: str | None = None
    attribute: Annotated[str, AfterValidator(check_attribute)] | None = None
    object: Annotated[str, AfterValidator(check_template)] | None = None

    @model_validator(mode="after")
    def _is_one_kind(self) -> Self:
        ranged = (self.min, self.max, self.step) != (None, None, None)
        if ranged + (self.values is not None) + (self.choices is not None) != 1:
            raise ValueError("give exactly one of: min and max (with an optional step), values, choices")
        if ranged:
            if self.min is None or self.max is None:
                raise ValueError("a range needs both min and max")
            if self.min > self.max:
                raise ValueError(f"min ({self.min:g}) is above max ({self.max:g}); swap them")
            if self.step and 0 < self.max - self.min < self.step * (1 - 1e-9):
                raise ValueError(f"step ({self.step:g}) is wider than the range; make it smaller")
            if self.step and (self.max - self.min) / self.step > _MOST_LEVELS:
                raise ValueError(f"step gives over {_MOST_LEVELS:,} values; leave it out for a continuous knob")
        if self.values is not None and len(set(self.values)) < len(self.values):
            raise ValueError("values lists a number twice; list each once")
        if self.labels is not None:
            spellings = {spelling(label) for label in self.labels}
            if len(spellings) < len(self.labels) or "" in spellings:
                raise ValueError("choices must not be empty, and must differ by more than case and spaces")
            if (self.max_change, self.min_column, self.max_column) != (None, None, None):
                raise ValueError("choices have no order: remove max_change, min_column and max_column, or use values")
        levels = self.levels()
        if self.max_change and levels is not None and len(levels) > 1:
            smallest = np.diff(levels).min()
            if self.max_change < smallest * (1 - 1e-9):
                raise ValueError(
                    f"max_change ({self.max_change:g}) is below the smallest step ({smallest:g}), so the knob could "
                    "never move; raise it, or set it to 0 to hold the knob"
                )
        return self

    @property
    def labels(self) -> list[str] | None:
        if self.choices is None:
            return None
        return [str(choice).lower() if isinstance(choice, bool) else str(choice) for choice in self.choices]

    def levels(self) -> Float[np.ndarray, " levels"] | None:
        if self.choices is not None:
            return np.arange(len(self.choices), dtype=float)
        if self.values is not None:
            return np.sort(self.values)
        if self.step is None:
            return None
        # In decimal, three steps of 0.1 are the 0.3 that people write.
        low, high, step = (Decimal(repr(number)) for number in (self.min, self.max, self.step))
        count = math.floor((high - low) / step + Decimal("1e-9")) + 1
        return np.array([float(low + index * step) for index in range(count)])


@dataclass(frozen=True, eq=False)
class Knobs:
    """The space of settings. An unordered knob's value is its position in `choices`."""

    names: list[str]
    choices: list[list[str] | None]
    levels: list[np.ndarray | None]  # sorted legal values; None for a continuous knob
    unordered: np.ndarray
    low: Float[np.ndarray, " knobs"]
    high: Float[np.ndarray, " knobs"]
    profiles: Float[np.ndarray, "profiles knobs"] | None = None

    @classmethod
    def of(cls, knobs: Mapping[str, Knob]) -> Knobs:
        levels = [knob.levels() for knob in knobs.values()]
        ends = [(k.min, k.max) if v is None else (v[0], v[-1]) for k, v in zip(knobs.values(), levels, strict=True)]
        low, high = np.array(ends, dtype=float).T
        choices = [knob.labels for knob in knobs.values()]
        return cls(list(knobs), choices, levels, np.array([labels is not None for labels in choices]), low, high)

    def __len__(self) -> int:
        return len(self.names)

    def columns(self, required: bool = True) -> list[Column]:
        """What to ask a reader for."""
        columns = []
        for name, labels in zip(self.names, self.choices, strict=True):
            # An unlisted choice only costs its rows, but a choice called `null` must be listed to be read at all.
            listed = labels if any(label.lower() in MISSING for label in labels or ()) else None
            columns.append(Column(name, "text" if labels else "number", required, listed))
        return columns

    def encode(self, knob: int, column: pl.Series) -> Float[np.ndarray, " rows"]:
        """One knob's column as numbers. A missing value or an unlisted choice is NaN."""
        labels, levels = self.choices[knob], self.levels[knob]
        if labels is not None:
            column = column.cast(pl.String)
            positions = {spelling(label): float(index) for index, label in enumerate(labels)}
            seen = {text: positions.get(spelling(text), math.nan) for text in column.drop_nulls().unique()}
            if not seen:
                return np.full(len(column), np.nan)
            return column.replace_strict(seen, default=None, return_dtype=pl.Float64).to_numpy()
        values = column.cast(pl.Float64).to_numpy()
        if levels is None or (levels == np.rint(levels)).all() or np.isin(values, levels).all():
            return values
        legal = nearest(levels, values)
        return np.where(np.abs(values - legal) <= _SAME * np.abs(legal) + 1e-12, legal, values)

    def decode(self, knob: int, values: Float[np.ndarray, " rows"]) -> pl.Series:
        """One knob's values as people write them: whole numbers have no decimal point."""
        column = pl.Series(self.names[knob], values + 0.0, pl.Float64, nan_to_null=True)
        labels, levels = self.choices[knob], self.levels[knob]
        if labels is not None:
            return pl.Series(column.name, labels).gather(column.cast(pl.Int64))
        both = values if levels is None else np.concatenate([levels, values[~np.isnan(values)]])
        whole = levels is not None and ((both == np.rint(both)) & (np.abs(both) < 2**53)).all()
        return column.cast(pl.Int64) if whole else column

    def from_frame(self, frame: pl.DataFrame) -> Float[np.ndarray, "rows knobs"]:
        return np.stack([self.encode(knob, frame[name]) for knob, name in enumerate(self.names)]).T

    def to_frame(self, settings: Float[np.ndarray, "rows knobs"]) -> pl.DataFrame:
        settings = np.asarray(settings, dtype=float)
        return pl.DataFrame([self.decode(knob, settings[:, knob]) for knob in range(len(self))])

    def note_unlisted(self, frame: pl.DataFrame, file: str) -> list[str]:
        """A sentence for each knob of `frame` that has a value which is none of its choices."""
        notes = []
        for knob, name in enumerate(self.names):
            if self.unordered[knob] and name in frame.columns:
                seen = frame[name].drop_nulls().unique().sort()
                if len(unlisted := seen.filter(np.isnan(self.encode(knob, seen)))):
                    notes.append(
                        f"{file}: {name} has {listing(unlisted, 5)}, which its choices lack. That counts as unknown."
                    )
        return notes

    def is_listed(self, settings: Float[np.ndarray, "*rows knobs"]) -> np.ndarray:
        """For each value, whether its knob can take it."""
        listed = (settings >= self.low) & (settings <= self.high)
        for knob, levels in enumerate(self.levels):
            if levels is not None:
                listed[..., knob] = nearest(levels, settings[..., knob]) == settings[..., knob]
        return listed

    def distances(
        self, first: Float[np.ndarray, "a knobs"], second: Float[np.ndarray, "b knobs"]
    ) -> Float[np.ndarray, "a b"]:
        """Squared, with each knob's range counting as 1, as does another choice."""
        total = np.zeros((len(first), len(second)))
        for knob, unordered in enumerate(self.unordered):
            gap = first[:, knob, None] - second[:, knob]
            total += np.abs(gap) > 0.5 if unordered else np.square(gap / ((self.high - self.low)[knob] or 1.0))
        return total

    def with_profiles(self, table: pl.DataFrame, file: str) -> Knobs:
        profiles = self.from_frame(table)
        for row, knob in np.argwhere(~self.is_listed(profiles))[:1].tolist():
            name = self.names[knob]
            value = "no value" if table[name][row] is None else repr(table[name][row])
            raise InputError(
                f"{file}: profile {row + 1} has {value} for '{name}', which [knobs.{name}] does not allow. "
                "Correct the profile or widen the knob."
            )
        return replace(self, profiles=np.unique(profiles, axis=0))
