"""What a plan's folder keeps so that a trial and an export need no log."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.store import archive
from trimtab.io.tables.write import write_csv
from trimtab.tune.data.log import Fleet, Log, Neighbours
from trimtab.tune.data.noise import RewardNoise, measure_noise
from trimtab.tune.spec.schema import Spec, from_lists, to_lists

FILE, ROLLBACK = "rollout.trimtab", "rollback.csv"
_KIND, _VERSION = "rollout record", 1


def settings_table(spec: Spec, units: list[str], settings: np.ndarray) -> pl.DataFrame:
    return spec.space.to_frame(settings).insert_column(0, pl.Series(spec.unit_name, units, pl.String))


class Origin(NamedTuple):
    """What a plan was made from, so that an edit can be scored. Paths are relative to the plan's folder."""

    logs: list[str]
    model: str  # empty if it was never saved
    digest: str  # of that file; empty if it lies in the folder
    hold: int | None


@dataclass(frozen=True)
class RolloutRecord:
    spec: Spec
    fleet: Fleet
    noise: RewardNoise
    end: int  # of the log
    arms: np.ndarray | None = None  # for a trial, which units the lot gave the plan
    origin: Origin | None = None

    @classmethod
    def of(cls, spec: Spec, log: Log) -> RolloutRecord:
        fleet = Fleet(log.units, log.facts, log.current, log.neighbours, unobserved=log.unobserved, hours=log.hours)
        return cls(spec, fleet, measure_noise(log), log.end)

    def write(self, folder: Path, home: Path | None = None) -> None:
        """`home` is where the folder will be, from which the spec's files are then found."""
        self.save(folder / FILE, home)
        write_csv(settings_table(self.spec, self.fleet.units, self.fleet.current), folder / ROLLBACK)

    def save(self, file: Path, home: Path | None = None) -> None:
        fleet, noise = self.fleet, self.noise
        meta: dict[str, object] = {
            "spec": self.spec.to_meta(home),
            "units": fleet.units,
            "facts": to_lists(fleet.facts),
            "end": self.end,
        }
        meta |= {"unobserved": fleet.unobserved, "hours": fleet.hours, "origin": self.origin}
        arrays = {"current": fleet.current, "share": noise.share, "noise": np.array([noise.daily, noise.baseline])}
        if self.arms is not None:
            arrays["arms"] = self.arms
        if fleet.neighbours is not None:
            arrays |= {f"neighbours.{name}": values for name, values in vars(fleet.neighbours).items()}
        archive.save(file, _KIND, _VERSION, meta, arrays)


def write_handover(
    staged: Path, home: Path, spec: Spec, log: Log, model: Path | None = None, digest: str = "", hold: int | None = None
) -> None:
    """Add the rollout record and the plan's exact rollback to a folder that is being written, and will be `home`."""

    def relative(file: Path) -> str:
        return Path(os.path.relpath(file.resolve(), home.resolve())).as_posix()

    origin = Origin([relative(file) for file in log.files], relative(model) if model else "", digest, hold)
    replace(RolloutRecord.of(spec, log), origin=origin).write(staged, home)


def record_of_schedule(schedule: Path) -> Path:
    return schedule.with_name(f"{schedule.stem}-{FILE}")


def read_record(source: Path) -> RolloutRecord:
    """Of a plan's or a trial's folder, or of a schedule."""
    file = record_of_schedule(source) if source.is_file() else source / FILE
    if not file.is_file():
        raise InputError(
            f"{source}: this is not the folder of a plan or a trial, nor a schedule, as {file} is missing."
        )
    _, meta, arrays = archive.load(file, _KIND, _VERSION)
    pairs = {name.removeprefix("neighbours."): each for name, each in arrays.items() if name.startswith("neighbours.")}
    facts = from_lists(meta["facts"])
    assert facts is not None
    later = {name: meta[name] for name in ("unobserved", "hours") if name in meta}
    fleet = Fleet(
        meta["units"],
        facts,
        arrays["current"],
        Neighbours(**pairs) if pairs else None,
        **later,
    )
    return RolloutRecord(
        Spec.from_meta(meta["spec"], file.resolve().parent),
        fleet,
        RewardNoise(arrays["share"], *arrays["noise"].tolist()),
        meta["end"],
        arrays.get("arms"),
        Origin(*meta["origin"]) if meta.get("origin") else None,
    )
