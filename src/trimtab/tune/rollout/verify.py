"""What a plan really did in its trial, against the held arm and the time before."""

import os
from dataclasses import dataclass
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.store.atomic import new_folder, write_json
from trimtab.io.tables.names import listing
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.write import write_csv
from trimtab.tune.data.gather import gather
from trimtab.tune.data.history import positions
from trimtab.tune.data.log import Log, Neighbours
from trimtab.tune.data.moments import local, read_moment, shown
from trimtab.tune.data.rates import DAY
from trimtab.tune.evaluation.trials.arms import cluster, exposure, wanted_clusters
from trimtab.tune.evaluation.trials.contrast import Design
from trimtab.tune.evaluation.trials.tally import Tally, same_values, tally
from trimtab.tune.evaluation.trials.verdict import Judgement, judge
from trimtab.tune.plan import figure, interval_figures
from trimtab.tune.planning.results import Interval
from trimtab.tune.rollout.changes import list_changes
from trimtab.tune.rollout.trial import Trial
from trimtab.tune.spec.schema import Spec, load_spec

if TYPE_CHECKING:
    from trimtab.tune.model import Source, SpecSource

FOLDER_KIND = "verification"
_OBEYED = 0.9  # of a unit's rows, since loading a trial takes a while


def _figures(name: str, interval: Interval | None) -> dict[str, Any]:
    return interval_figures(name, interval) if interval else dict.fromkeys([name, f"{name}_low", f"{name}_high"])


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    spec: Spec
    log: Log
    start: int
    days: int
    design: Design
    expected: np.ndarray  # NaN for a unit that is not in the trial
    totals: Tally
    judgement: Judgement
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Verification: {self}>"

    def __str__(self) -> str:
        return f"{self.verdict.capitalize()}. {self.judgement.reason} {self.measured}".strip()

    @property
    def verdict(self) -> str:
        """`roll out`, `roll back` or `wait`."""
        return self.judgement.verdict

    @property
    def measured(self) -> str:
        if (gain := self.judgement.gain) is None:
            return ""
        span = {0: "less than a day", 1: "1 day"}.get(self.days, f"{self.days} days")
        return (
            f"After {span}, the gain in {self.spec.reward.name} for the whole fleet on the plan is {gain.value:+.1%} "
            f"(95% interval {gain.low:+.1%} to {gain.high:+.1%})."
        )

    @cached_property
    def off_setting(self) -> pl.DataFrame:
        """The units that did not run their setting: `unit`, `arm`, `rows_on_setting` (a part) and `differences`."""
        units, totals = self.log.units, self.totals
        found = np.where(
            same_values(totals.latest, self.expected) | np.isnan(totals.latest), self.expected, totals.latest
        )
        wrong = list_changes(self.spec, units, self.expected, found)
        said = wrong.group_by("unit").agg(
            differences=pl.format("{} is {}, not {}", "knob", "new", "old").str.join("; ")
        )
        arm = np.where(self.design.planned, "plan", "hold").tolist()
        every = pl.DataFrame({"unit": units, "arm": arm, "rows_on_setting": totals.obeyed.round(4)}).fill_nan(None)
        joined = every.join(said, "unit", "left", maintain_order="left")
        return joined.filter((pl.col("rows_on_setting") < _OBEYED) | pl.col("differences").is_not_null())

    @cached_property
    def summary(self) -> dict[str, Any]:
        """The gain's three figures are None where the arms cannot be compared."""
        judgement, notes = self.judgement, [*self.log.notes, *self.notes]
        if count := len(self.off_setting):
            notes.append(
                f"{count:,} of the units did not run their trial setting: {listing(self.off_setting['unit'], 5)}. "
                f"The arms differed by {judgement.uptake:.0%} of what was planned."
            )
        if not judgement.has_baseline:
            notes.append("The log has little from before the start. Add two weeks of it for a much narrower interval.")
        if self.log.neighbours is None:
            notes.append("The spec names no neighbours, so the gain assumes that units do not affect each other.")
        guards = {
            guard.name: {**_figures("change", guard.change), "allowed": figure(guard.allowed), "state": guard.state}
            for guard in judgement.guards
        }
        return {
            "verdict": judgement.verdict,
            "reason": judgement.reason,
            **_figures("gain", judgement.gain),
            "start": local(self.start, self.spec).isoformat(),
            "days": self.days,
            "guardrails": guards,
            "uptake": figure(judgement.uptake),
            "off_setting": self.off_setting["unit"].to_list(),
            "left_out": dict(self.log.left_out),
            "notes": notes,
        }

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write summary.json, off_setting.csv and report.html."""
        from trimtab.tune.rollout.verify_report import write_report

        with new_folder(folder, FOLDER_KIND) as staged:
            write_json(self.summary, staged / "summary.json")
            write_csv(self.off_setting, staged / "off_setting.csv")
            write_report(self, staged / "report.html")


def verify_trial(log: "Source", spec: "SpecSource", trial: "Trial | Source", start: str | date) -> Verification:
    """Judge a trial (or its table, file or folder) that was loaded at `start`. `log` should reach back two weeks more.

    Only whole days since `start` count, so the verdict can be asked for as often as one likes.
    """
    loaded = load_spec(spec)
    began = read_moment(start, loaded)
    return _verify(gather(log, loaded), loaded, trial, began)


def _verify(log: Log, spec: Spec, trial: "Trial | Source", start: int) -> Verification:
    if log.end - log.period < start:
        raise InputError(
            f"The log ends at {shown(log.end, spec)}, and has no row from the trial's start, "
            f"{shown(start, spec)}. Add the newer log, or correct the start."
        )
    notes: list[str] = []
    design, expected, listed = _read_trial(trial, spec, log, notes)
    days = (log.end - start) // DAY
    totals = tally(log, start, start + max(days, 1) * DAY, design.planned, expected, len(spec.guardrails), listed)
    if silent := [log.units[unit] for unit in np.flatnonzero(listed & np.isnan(totals.obeyed))]:
        notes.append(f"{len(silent):,} of the units have no usable row since the start: {listing(silent, 5)}.")
    judgement = judge(spec, design, totals, expected, days)
    return Verification(spec, log, start, days, design, expected, totals, judgement, notes)


def _read_trial(source: Any, spec: Spec, log: Log, notes: list[str]) -> tuple[Design, np.ndarray, np.ndarray]:
    """The design and the settings in the order of the log's units, and which of those the trial has."""
    if isinstance(source, Trial):
        source = source.table
    elif isinstance(source, str | os.PathLike) and Path(source).is_dir():
        source = Path(source) / "trial.csv"
    columns = [Column(spec.unit_name, "text"), Column("arm", "text", values=["plan", "hold"]), *spec.space.columns()]
    columns += [Column("draw", "text", required=False), Column("gain", "number", required=False)]
    table = read_table(source, columns, spec.for_output(), [spec.unit_name])
    names = table.frame[spec.unit_name]
    if table.frame["arm"].has_nulls():
        armless = names.filter(table.frame["arm"].is_null())
        raise InputError(f"{table.name}: {listing(armless, 3)} has no arm. Write plan or hold.")
    unit = positions(names, log.units)
    frame, absent, unit = table.frame.filter(unit >= 0), names.filter(unit < 0), unit[unit >= 0]
    if frame["arm"].n_unique() < 2:
        raise InputError(
            f"{table.name}: the log ({listing(log.units, 3)}) does not have units of both arms. "
            "Give the log of the whole fleet, and the trial that was drawn for it."
        )
    planned, listed = np.zeros((2, len(log.units)), bool)
    expected = np.full(log.current.shape, np.nan)
    listed[unit], planned[unit], expected[unit] = (
        True,
        (frame["arm"] == "plan").to_numpy(),
        spec.space.from_frame(frame),
    )
    if len(absent):
        notes.append(f"{len(absent):,} of the trial's units are not in the log: {listing(absent, 5)}.")
    if not listed.all():
        notes.append(f"{(~listed).sum():,} of the log's units are not in the trial, and are left out.")
    if "draw" in frame.columns and not frame["draw"].has_nulls():
        draws = np.zeros(len(planned), int)
        draws[unit] = frame["draw"].rank("dense").to_numpy() - 1
    else:
        draws = _guess_draws(planned, log.neighbours)
    promised = np.zeros(len(planned))
    if "gain" in frame.columns and not frame["gain"].has_nulls():
        promised[unit] = frame["gain"].to_numpy()
    return Design(planned, exposure(planned, log.neighbours), draws, promised), expected, listed


def _guess_draws(planned: np.ndarray, pairs: Neighbours | None) -> np.ndarray:
    """For a trial that was drawn elsewhere: neighbours in one arm are taken to have been drawn together."""
    if pairs is not None:
        same = planned[pairs.unit] == planned[pairs.neighbour]
        pairs = Neighbours(pairs.unit[same], pairs.neighbour[same], pairs.weight[same])
    return cluster(np.arange(len(planned)), pairs, wanted_clusters(len(planned), float(planned.mean())))
