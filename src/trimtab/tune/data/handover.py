"""What a plan's folder keeps so that a trial and an export need no log."""

from dataclasses import dataclass
from pathlib import Path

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


@dataclass(frozen=True)
class RolloutRecord:
    spec: Spec
    fleet: Fleet
    noise: RewardNoise
    end: int  # of the log
    arms: np.ndarray | None = None  # for a trial, which units the lot gave the plan

    @classmethod
    def of(cls, spec: Spec, log: Log) -> "RolloutRecord":
        fleet = Fleet(log.units, log.facts, log.current, log.neighbours, unobserved=log.unobserved, hours=log.hours)
        return cls(spec, fleet, measure_noise(log), log.end)

    def write(self, folder: Path) -> None:
        self.save(folder / FILE)
        write_csv(settings_table(self.spec, self.fleet.units, self.fleet.current), folder / ROLLBACK)

    def save(self, file: Path) -> None:
        fleet, noise = self.fleet, self.noise
        meta: dict[str, object] = {
            "spec": self.spec.to_meta(),
            "units": fleet.units,
            "facts": to_lists(fleet.facts),
            "end": self.end,
        }
        meta |= {"unobserved": fleet.unobserved, "hours": fleet.hours}
        arrays = {"current": fleet.current, "share": noise.share, "noise": np.array([noise.daily, noise.baseline])}
        if self.arms is not None:
            arrays["arms"] = self.arms
        if fleet.neighbours is not None:
            arrays |= {f"neighbours.{name}": values for name, values in vars(fleet.neighbours).items()}
        archive.save(file, _KIND, _VERSION, meta, arrays)


def write_handover(folder: Path, spec: Spec, log: Log) -> None:
    """Add the rollout record and the plan's exact rollback to a folder that is being written."""
    RolloutRecord.of(spec, log).write(folder)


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
        Spec.from_meta(meta["spec"]),
        fleet,
        RewardNoise(arrays["share"], *arrays["noise"].tolist()),
        meta["end"],
        arrays.get("arms"),
    )
