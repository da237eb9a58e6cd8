"""The tune spec: which columns mean what, and what a plan may do."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import numpy as np
import polars as pl
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    FiniteFloat,
    PrivateAttr,
    ValidationInfo,
    field_validator,
    model_validator,
)

from trimtab.io.tables.names import suggest
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.spec import CommonSpec, Strict, read_spec
from trimtab.tune.spec.constraints import HOUR, Constraint
from trimtab.tune.spec.expression import Expression
from trimtab.tune.spec.knobs import Knob, Knobs
from trimtab.tune.spec.method import Method
from trimtab.tune.spec.objects import PLACEHOLDER, ExportSpec
from trimtab.tune.spec.side_files import (
    CounterTable,
    Files,
    FilesAlone,
    NeighbourTable,
    SettingsFiles,
    Several,
    StaticTable,
)

PLAN_COLUMNS = ("status", "reason", "gain", "own_gain", "outside_data", "arm", "draw", "propensity")

Number = Annotated[str, AfterValidator(lambda text: Expression(text).text)]
Condition = Annotated[str, AfterValidator(lambda text: Expression(text, condition=True).text)]
Kind = Literal["auto", "number", "text"]
Hour = Annotated[int, Field(ge=0, le=23)]


class Measure(Strict):
    """A quantity to improve or to guard: a column, or an expression of columns."""

    column: str | None = None
    expression: Number | None = None
    goal: Literal["max", "min"]
    weight: str | None = None

    @model_validator(mode="after")
    def _has_one_source(self) -> Self:
        if self.column is not None and self.expression is not None:
            raise ValueError("give column or expression, not both")
        return self

    @property
    def sign(self) -> int:
        return 1 if self.goal == "max" else -1

    def inputs(self, name: str) -> list[str]:
        return Expression(self.expression).numbers if self.expression else [self.column or name]

    def values(self, name: str) -> pl.Expr:
        return Expression(self.expression).expr if self.expression else pl.col(self.column or name)


class Reward(Measure):
    goal: Literal["max", "min"] = "max"

    @model_validator(mode="after")
    def _is_named(self) -> Self:
        if not (self.column or self.expression):
            raise ValueError('name what to improve, as in column = "throughput", or give an expression')
        return self

    @property
    def name(self) -> str:
        return self.column or str(self.expression)


class Guardrail(Measure):
    """`tolerance` is the relative worsening allowed; `limit` is an absolute level that must not be crossed."""

    tolerance: FiniteFloat = Field(0.0, ge=0)
    limit: FiniteFloat | None = None

    @property
    def is_relative(self) -> bool:
        """A guardrail with a limit and no tolerance may get worse, as far as that limit."""
        return self.limit is None or "tolerance" in self.model_fields_set

    def allowed(self, level: float) -> float:
        """The relative worsening that is left from `level`. What is past the limit already may not get any worse."""
        bounds = [self.tolerance] * self.is_relative
        if self.limit is not None and level:
            bounds.append(max(0.0, self.sign * (level - self.limit) / abs(level)))
        return min(bounds, default=0.0)


class RowFilter(Strict):
    keep: Annotated[list[Condition], Several] = Field(default_factory=list)
    skip_days: list[date] = Field(default_factory=list)
    hours: list[Hour] | None = Field(default=None, min_length=1)
    busy_hours: int | None = Field(default=None, ge=1, le=24)
    busy_by: str | None = None


@dataclass(frozen=True, eq=False)
class _Loaded:
    """The side files' contents."""

    space: Knobs
    neighbours: pl.DataFrame | None = None
    facts: pl.DataFrame | None = None
    schedule: pl.DataFrame | None = None
    folder: Path = Path()  # that the spec's paths are relative to


class Spec(CommonSpec):
    unit: str | None = None
    time: str
    reward: Reward
    knobs: dict[str, Knob] = Field(min_length=1, max_length=200)
    static: list[str] = Field(default_factory=list)
    counters: list[str] = Field(default_factory=list)
    counter_roles: dict[str, Literal["effect", "cause", "neutral"]] = Field(default_factory=dict)
    guardrails: dict[str, Guardrail] = Field(default_factory=dict)
    neighbours: Annotated[NeighbourTable | None, FilesAlone] = None
    profiles: Annotated[str, BeforeValidator(str)] | None = None
    static_table: Annotated[StaticTable | None, FilesAlone] = None
    settings: SettingsFiles | None = None
    counter_tables: list[CounterTable] = Field(default_factory=list)
    xml_unit: str | None = None
    schedule: Files = Field(default_factory=list)
    propensity: str | None = None
    rows: RowFilter = RowFilter()
    trusted: list[str] = Field(default_factory=list)
    max_silent_days: FiniteFloat | None = Field(None, gt=0)
    frozen: list[Annotated[str, BeforeValidator(str)]] = Field(default_factory=list)
    frozen_where: Condition | None = None
    max_changes: int | None = Field(default=None, ge=0)
    max_knobs: int | None = Field(default=None, ge=1)
    constraints: Annotated[list[Annotated[str, AfterValidator(lambda text: Constraint(text).text)]], Several] = []  # noqa: RUF012
    served_tolerance: FiniteFloat = Field(0.01, ge=0, le=1)
    export: ExportSpec = ExportSpec()
    method: Method = Field(default_factory=lambda: Method.model_validate({}))

    _loaded: _Loaded | None = PrivateAttr(None)

    @field_validator("counters")
    @classmethod
    def _without_reward(cls, counters: list[str], info: ValidationInfo) -> list[str]:
        """A drafted spec lists every measured column, and one of them then becomes the reward."""
        return [name for name in counters if "reward" not in info.data or name != info.data["reward"].column]

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        roles = [(self.unit_name, "the unit"), (self.time, "the time"), *((name, "a knob") for name in self.knobs)]
        others = [(name, "a static fact") for name in self.static] + [(name, "a counter") for name in self.counters]
        _each_once(roles + others)
        measured = [(name, "a measured value") for name in self.measured_columns()]
        _each_once(roles + measured)
        for name in (self.unit_name, *self.knobs):
            if name in PLAN_COLUMNS:
                raise ValueError(
                    f"'{name}' is a column of the output, so no unit or knob can have that name; rename it"
                )
        for text in self.constraints:
            Constraint(text).check_knobs(Knobs.of(self.knobs))
        if self.time in self.column_kinds():
            raise ValueError(f"the time, '{self.time}', has another use too; pick rows by skip_days or hours")
        for name in self.fact_kinds():
            if name in self.knobs:
                raise ValueError(f"'{name}' changes over time, so it cannot describe a unit; name another column")
        if self.reward.column is not None and self.reward.column in self.static:
            raise ValueError(f"'{self.reward.column}' is both the reward and a static fact; remove it from static")
        if self.reward.column is not None and self.reward.column == self.reward.weight:
            raise ValueError("the reward cannot be its own weight; remove weight")
        for name, guardrail in self.guardrails.items():
            same = guardrail.inputs(name) == [self.reward.column] and not guardrail.expression
            if same and guardrail.goal != self.reward.goal:
                raise ValueError(f"[guardrails.{name}] opposes the reward's own goal; guard another column")
        for name in self.counter_roles:
            if name not in self.counters:
                hint = suggest(name, self.counters)
                raise ValueError(f"[counter_roles] has '{name}', which is not in counters; list it there.{hint}")
        for name in set(self.trusted) - {self.time, *self.column_kinds()}:
            raise ValueError(f"trusted has '{name}', which the spec does not use.{suggest(name, self.column_kinds())}")
        if self.rows.busy_hours and not (self.rows.busy_by or self.reward.weight):
            raise ValueError("busy_hours needs a measure of traffic; set busy_by in [rows], or the reward's weight")
        if self.propensity and self.schedule:
            raise ValueError("propensity and schedule both give propensities; keep one")
        return self

    @property
    def unit_name(self) -> str:
        """The header of the unit's column in the output."""
        return self.unit or "unit"

    @property
    def _side(self) -> _Loaded:
        return self._loaded or _Loaded(Knobs.of(self.knobs))

    @property
    def space(self) -> Knobs:
        return self._side.space

    @property
    def neighbour_table(self) -> pl.DataFrame | None:
        """Columns unit, neighbour and weight."""
        return self._side.neighbours

    @property
    def fact_table(self) -> pl.DataFrame | None:
        """The unit's column, and those of `fact_kinds` that the static table has."""
        return self._side.facts

    @property
    def schedule_table(self) -> pl.DataFrame | None:
        """The time in seconds since 1970, the unit, the knobs and `propensity`."""
        return self._side.schedule

    @property
    def measures(self) -> list[tuple[str, Measure]]:
        """The reward, and then each guardrail, with their names."""
        return [(self.reward.name, self.reward), *self.guardrails.items()]

    def located(self, files: list[str]) -> list[str]:
        """Where the files are that the spec names."""
        return [str(self._side.folder / file) for file in files]

    def for_output(self) -> CommonSpec:
        """How to read a file that Trimtab wrote, which has its own encoding and decimal mark whatever the log's."""
        return CommonSpec(timezone=self.timezone, date_order=self.date_order)

    def tabled_facts(self, units: list[str]) -> pl.DataFrame:
        """The static table, if there is one, in the order of `units`."""
        names = pl.DataFrame({self.unit_name: units})
        table = self.fact_table
        return names if table is None else names.join(table, self.unit_name, "left", maintain_order="left")

    def object_columns(self) -> list[str]:
        templates = [self.export.object, self.export.element, *(knob.object for knob in self.knobs.values())]
        return [name for template in templates for name in PLACEHOLDER.findall(template or "")]

    def measured_columns(self) -> list[str]:
        """The numeric columns behind the reward, the guardrails and their weights."""
        names = [column for name, measure in self.measures for column in (*measure.inputs(name), measure.weight)]
        return [name for name in dict.fromkeys([*names, self.rows.busy_by, self.propensity]) if name]

    def row_kinds(self) -> dict[str, Kind]:
        """The columns that describe a row: measured values, counters, and what filters read."""
        return _kinds([*self.measured_columns(), *self.counters], [], self.rows.keep)

    def fact_kinds(self) -> dict[str, Kind]:
        """The columns that describe a unit: static facts, and those that limits and object names use."""
        knobs = self.knobs.values()
        texts = self.object_columns() + [knob.shared_by for knob in knobs if knob.shared_by]
        numbers = [name for knob in knobs for name in (knob.min_column, knob.max_column) if name]
        for rule in map(Constraint, self.constraints):
            numbers += [name for name in rule.numbers if name not in (HOUR, *self.knobs)]
            texts += [name for name in rule.texts if name not in self.knobs]
        used = _kinds(numbers, texts, [self.frozen_where] if self.frozen_where else [])
        kinds: dict[str, Kind] = {name: used.get(name, "auto") for name in [*self.static, *used]}
        kinds.pop(self.unit_name, None)
        return kinds

    def column_kinds(self) -> dict[str, Kind]:
        """Every column that the spec uses, but for the time."""
        knobs = {name: "text" if knob.choices else "number" for name, knob in self.knobs.items()}
        uses = [*self.row_kinds().items(), *self.fact_kinds().items(), *knobs.items(), (self.unit_name, "text")]
        numbers, texts = ([name for name, kind in uses if kind == wanted] for wanted in ("number", "text"))
        return {**self.fact_kinds(), **_kinds(numbers, texts, [])}

    def to_meta(self, home: Path | None = None) -> dict[str, Any]:
        """The spec with its side files, as JSON values. Files that are read again are found from the folder `home`."""
        profiles, folder = self.space.profiles, self._side.folder
        return {
            "folder": (folder if home is None else Path(os.path.relpath(folder, home.resolve()))).as_posix(),
            "keys": self.model_dump(mode="json", exclude_unset=True),
            "profiles": None if profiles is None else profiles.tolist(),
            "neighbours": to_lists(self.neighbour_table),
            "facts": to_lists(self.fact_table),
            "schedule": to_lists(self.schedule_table),
        }

    @classmethod
    def from_meta(cls, meta: Mapping[str, Any], home: Path = Path()) -> Spec:
        spec = cls.model_validate(meta["keys"])
        profiles = None if meta["profiles"] is None else np.array(meta["profiles"], dtype=float)
        space = replace(Knobs.of(spec.knobs), profiles=profiles)
        tables = {name: from_lists(meta.get(name)) for name in ("neighbours", "facts", "schedule")}
        spec._loaded = _Loaded(space, **tables, folder=(home / meta.get("folder", "")).resolve())
        return spec


def _kinds(numbers: list[str], texts: list[str], conditions: list[str]) -> dict[str, Kind]:
    for formula in (Expression(text, condition=True) for text in conditions):
        numbers, texts = numbers + formula.numbers, texts + formula.texts
    for name in sorted(set(texts) & set(numbers)):
        raise ValueError(f"column '{name}' is used both as text and as a number; put text in quotes where compared")
    kinds: dict[str, Kind] = dict.fromkeys(numbers, "number")
    return kinds | dict.fromkeys(texts, "text")


def _each_once(roles: list[tuple[str, str]]) -> None:
    seen: dict[str, str] = {}
    for name, role in roles:
        if name in seen:
            both = f"listed twice as {role}" if seen[name] == role else f"both {seen[name]} and {role}"
            raise ValueError(f"column '{name}' is {both}; give it one role")
        seen[name] = role


def to_lists(frame: pl.DataFrame | None) -> list[list[Any]] | None:
    return None if frame is None else [[column.name, column.dtype == pl.String, column.to_list()] for column in frame]


def from_lists(columns: list[list[Any]] | None) -> pl.DataFrame | None:
    if columns is None:
        return None
    return pl.DataFrame([pl.Series(name, values, pl.String if text else pl.Float64) for name, text, values in columns])


def load_spec(source: str | Path | Mapping[str, Any] | Spec) -> Spec:
    """Read a spec with its side files. Settings and counter tables grow with the log, and are read with it."""
    if isinstance(source, Spec) and source._loaded is not None:
        return source
    spec, folder = read_spec(source, Spec)
    spec, space, folder = spec.model_copy(), Knobs.of(spec.knobs), folder.resolve()
    spec._loaded = _Loaded(space, folder=folder)
    if spec.profiles:
        table = read_table(folder / spec.profiles, space.columns(), spec)
        space = space.with_profiles(table.frame, table.name)
    neighbours = spec.neighbours.read(spec.located(spec.neighbours.files), spec) if spec.neighbours else None
    facts = _read_facts(spec.static_table, spec) if spec.static_table else None
    spec._loaded = _Loaded(space, neighbours, facts, _read_schedule(spec, space) if spec.schedule else None, folder)
    return spec


def _read_schedule(spec: Spec, space: Knobs) -> pl.DataFrame:
    columns = [
        Column(spec.time, "time"),
        Column(spec.unit_name, "text"),
        *space.columns(),
        Column("propensity", "number"),
    ]
    frame = read_table(spec.located(spec.schedule), columns, spec.for_output(), key=[spec.time, spec.unit_name]).frame
    return frame.with_columns(pl.col(spec.time).dt.epoch("s").cast(pl.Float64))


def _read_facts(table: StaticTable, spec: Spec) -> pl.DataFrame:
    wanted = {*spec.fact_kinds(), *_kinds([], [], spec.rows.keep)} - {spec.unit_name, *spec.knobs}
    facts = [Column(name, kind) for name, kind in spec.column_kinds().items() if name in wanted]
    return table.read(spec.located(table.files), spec.unit_name, facts, spec)
