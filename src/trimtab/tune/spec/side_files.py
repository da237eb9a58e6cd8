"""The spec's tables that name files beside the log, and say what their columns are called."""

import datetime
from pathlib import Path
from typing import Annotated, Literal, Self

import polars as pl
from pydantic import BeforeValidator, Field, model_validator

from trimtab.errors import InputError
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.spec import CommonSpec, Strict
from trimtab.screening import Fault, Screen

Several = BeforeValidator(lambda value: [value] if isinstance(value, str | Path) else value)
Files = Annotated[list[Annotated[str, BeforeValidator(str)]], Several]
FilesAlone = BeforeValidator(
    lambda value: {"files": value} if isinstance(value, str | Path | list) and value else value or None
)


class SettingsFiles(Strict):
    """Settings that are kept apart from the counters."""

    snapshots: Files = Field(default_factory=list)
    changes: Files = Field(default_factory=list)
    unit: str | None = None
    time: str | None = None
    snapshot_unit: str | None = None  # where the snapshots name these otherwise than the change log
    snapshot_time: str | None = None
    date: datetime.datetime | datetime.date | str | None = None  # of snapshots that have no time column
    knob: str = "knob"
    value: str = "value"
    old: str | None = None
    between_snapshots: Literal["keep", "drop"] = "keep"

    @model_validator(mode="after")
    def _names_files(self) -> Self:
        if not (self.snapshots or self.changes):
            raise ValueError("name the files in snapshots, in changes or in both")
        return self


class CounterTable(Strict):
    """Measured columns that are kept in other files, perhaps at another rate."""

    files: Files = Field(min_length=1)
    columns: list[str] = Field(min_length=1)
    combine: Literal["mean", "sum"] = "mean"
    unit: str | None = None
    time: str | None = None


class StaticTable(Strict):
    """Fixed facts, with a row for each unit."""

    files: Files = Field(min_length=1)
    unit: str | None = None
    columns: dict[str, str] = Field(default_factory=dict)  # the table's header for each of the spec's names

    def read(self, files: list[str], unit: str, facts: list[Column], options: CommonSpec) -> pl.DataFrame:
        headers = {each.name: self.columns.get(each.name, each.name) for each in facts}
        columns = [Column(headers[each.name], each.kind, required=each.name in self.columns) for each in facts]
        key = self.unit or unit
        frame = read_table(files, [Column(key, "text"), *columns], options, key=[key]).frame.drop_nulls(key)
        found = {name: header for name, header in {unit: key, **headers}.items() if header in frame.columns}
        return frame.select(pl.col(header).alias(name) for name, header in found.items()).sort(unit)


class NeighbourTable(Strict):
    """Pairs in which `neighbour` acts on `unit`. With a `time`, a pair's weights are summed over its times."""

    files: Files = Field(min_length=1)
    unit: str = "unit"
    neighbour: str = "neighbour"
    weight: str | None = None
    time: str | None = None

    def read(self, files: list[str], options: CommonSpec) -> pl.DataFrame:
        keys = [Column(name, "text") for name in (self.unit, self.neighbour, self.time) if name]
        counts = Column(self.weight or "weight", "number", required=self.weight is not None)
        table = read_table(files, [*keys, counts], options, key=[each.name for each in keys])
        weight = pl.col(counts.name) if counts.name in table.frame.columns else pl.lit(None, pl.Float64)
        blank = 0.0 if self.time and self.weight else 1.0  # a day with no count adds nothing
        pairs = table.frame.select(unit=self.unit, neighbour=self.neighbour, weight=weight.fill_null(blank))
        if self.time:
            pairs = _without_faults(pairs.sort("unit", "neighbour", maintain_order=True))
        for unit, neighbour, value in pairs.filter(pl.col("weight") < 0).head(1).rows():
            raise InputError(f"{table.name}: the weight of '{neighbour}' on '{unit}' is {value:g}. Use 0 or more.")
        pairs = pairs.sort(pl.all()).group_by("unit", "neighbour", maintain_order=True).sum()
        return pairs.filter(pl.col("unit") != pl.col("neighbour"), pl.col("weight") > 0)


def _without_faults(counts: pl.DataFrame) -> pl.DataFrame:
    """Daily counts are counters too. Only codes and spikes are looked for, as their days may come in any order."""
    pair = counts.select(pl.struct("unit", "neighbour").rle_id()).to_series().to_numpy()
    return counts.filter(Screen(pair, pair).faults(counts["weight"].to_numpy(), ratio=False) == Fault.NONE)
