"""What a plan really did in its trial, against the held arm and the time before."""

import os
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.page import Block, DataTable, Facts, Text, Verdict, write_page
from trimtab.io.store.atomic import new_folder, write_json
from trimtab.io.tables.names import listing
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.write import write_csv
from trimtab.tune.data.gather import gather
from trimtab.tune.data.handover import FILE as RECORD
from trimtab.tune.data.handover import read_record
from trimtab.tune.data.history import positions
from trimtab.tune.data.log import Log
from trimtab.tune.data.moments import local, movement, read_moment, shown
from trimtab.tune.data.rates import DAY
from trimtab.tune.evaluation.trials.arms import exposure, imbalance
from trimtab.tune.evaluation.trials.effects import TrialDesign
from trimtab.tune.evaluation.trials.totals import TrialTotals, same_values, trial_totals
from trimtab.tune.evaluation.trials.verdict import TrialDecision, decide_trial
from trimtab.tune.plan import figure
from trimtab.tune.rollout.changes import check_arms, list_changes
from trimtab.tune.rollout.pages import TONES, comparison_charts, figures, guardrail_table, note_blocks
from trimtab.tune.rollout.trial import Trial
from trimtab.tune.spec.schema import Spec, load_spec

if TYPE_CHECKING:
    from trimtab.tune.model import Source, SpecSource

FOLDER_KIND = "verification"
_OBEYED = 0.9  # of a unit's rows, since loading a trial takes a while


@dataclass(frozen=True, eq=False, repr=False)
class Verification:
    spec: Spec
    log: Log
    start: int
    days: int
    design: TrialDesign
    expected: np.ndarray  # NaN for a unit that is not in the trial
    totals: TrialTotals
    decision: TrialDecision
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Verification: {self}>"

    def __str__(self) -> str:
        return f"{self.verdict.capitalize()}. {self.decision.reason} {self.measured}".strip()

    @property
    def verdict(self) -> str:
        """`roll out`, `roll back` or `wait`."""
        return self.decision.verdict

    @property
    def measured(self) -> str:
        if (gain := self.decision.gain) is None:
            return ""
        span = {0: "less than a day", 1: "1 day"}.get(self.days, f"{self.days} days")
        return f"After {span}, with the whole fleet on the plan, {movement(self.spec.reward, gain)}."

    @property
    def needs_attention(self) -> bool:
        """Whether a person must look: the plan must go, or something is wrong that more days will not mend."""
        return self.decision.needs_attention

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
        decision, notes = self.decision, [*self.log.notes, *self.notes]
        if count := len(self.off_setting):
            notes.append(
                f"{count:,} of the units did not run their trial setting: {listing(self.off_setting['unit'], 5)}. "
                f"The arms differed by {decision.uptake:.0%} of what was planned."
            )
        if not decision.has_baseline:
            notes.append("The log has little from before the start. Add two weeks of it for a much narrower interval.")
        if self.log.neighbours is None:
            notes.append("The spec names no neighbours, so the gain assumes that units do not affect each other.")
        guards = {
            guard.name: {**figures("change", guard.change), "allowed": figure(guard.allowed), "state": guard.state}
            for guard in decision.guards
        }
        return {
            "verdict": decision.verdict,
            "reason": decision.reason,
            "needs_attention": self.needs_attention,
            **figures("gain", decision.gain),
            "start": local(self.start, self.spec).isoformat(),
            "days": self.days,
            "guardrails": guards,
            "uptake": figure(decision.uptake),
            "off_setting": self.off_setting["unit"].to_list(),
            "left_out": dict(self.log.left_out),
            "notes": notes,
        }

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write summary.json, off_setting.csv and report.html."""
        with new_folder(folder, FOLDER_KIND) as staged:
            write_json(self.summary, staged / "summary.json")
            write_csv(self.off_setting, staged / "off_setting.csv")
            write_page(staged / "report.html", "Trial result", self._blocks())

    def _blocks(self) -> list[Block]:
        facts = {"Whole days": self.days, "Units on the plan": int(self.design.planned.sum())}
        (weighted, weight), first = self.totals.daily, self.totals.first_day
        held, planned = weighted / np.where(weight > 0, weight, np.nan)
        blocks: list[Block] = [
            Verdict(f"{self.verdict.capitalize()}. {self.decision.reason}", self.measured, TONES[self.verdict]),
            Facts(facts | {"Units off their setting": len(self.off_setting)}),
            *comparison_charts(self.spec.reward.name, first, {"plan": planned, "hold": held}),
            *guardrail_table(self.summary["guardrails"], "For the whole fleet on the plan."),
        ]
        if len(self.off_setting):
            blocks.append(DataTable(self.off_setting, "Units off their setting", formats={"rows_on_setting": ".0%"}))
        method = "The gain's interval is wider than an ordinary one so that it holds however many days you look at it."
        return [*blocks, Text(method, "Notes"), *note_blocks(self.summary["notes"], self.log.left_out)]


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
    arms, days = _read_arms(trial, spec, log), (log.end - start) // DAY
    design, expected, notes = arms.design, arms.expected, arms.notes

    def count() -> TrialTotals:
        listed = ~np.isnan(expected).all(axis=1)
        return trial_totals(
            log, start, start + max(days, 1) * DAY, design.planned, expected, len(spec.guardrails), listed
        )

    totals = count()
    # What a wave before this one changed is in the baseline already, and would dilute the gain.
    due = design.planned & ~same_values(totals.prior, expected).all(axis=1)
    earlier = (
        design.planned
        & ((np.bincount(design.cluster, due) == 0) & (np.bincount(design.cluster, arms.changed) > 0))[design.cluster]
    )
    if earlier.any() and due.any():
        notes.append(f"{earlier.sum():,} of the units had the plan from an earlier wave, and are left out.")
        planned = design.planned & ~earlier
        design = replace(design, planned=planned, exposure=exposure(planned, log.neighbours))
        expected = np.where(earlier[:, None], np.nan, expected)
        totals = count()
    if not arms.is_recorded and (measure := imbalance(totals.history, design.planned, design.cluster)) is not None:
        raise InputError(
            f"{arms.name}: its arms were not drawn by lot, as they differed in {spec.measures[measure][0]} before the "
            f"start, {shown(start, spec)}. Check the start. For units that were picked, use `tune assess`."
        )
    listed = ~np.isnan(expected).all(axis=1)
    if silent := [log.units[unit] for unit in np.flatnonzero(listed & np.isnan(totals.obeyed))]:
        notes.append(f"{len(silent):,} of the units have no usable row since the start: {listing(silent, 5)}.")
    decision = decide_trial(spec, design, totals, expected, days, arms.absent)
    return Verification(spec, log, start, days, design, expected, totals, decision, notes)


@dataclass(frozen=True)
class _Arms:
    """A trial's table, in the order of the log's units."""

    name: str
    design: TrialDesign
    expected: np.ndarray  # NaN for a unit that is not in the trial
    changed: np.ndarray  # the units that the trial moves from where the plan started
    absent: tuple[int, int]  # the held and the planned units that the log lacks
    is_recorded: bool  # whether the record of the lot vouches for the whole table
    notes: list[str]


def _read_arms(source: Any, spec: Spec, log: Log) -> _Arms:
    record, notes = None, []
    if isinstance(source, Trial):
        source, record = source.table, source.record
    elif isinstance(source, str | os.PathLike):
        source = Path(source) / "trial.csv" if Path(source).is_dir() else Path(source)
        if source.name == "trial.csv" and source.with_name(RECORD).is_file():
            record = read_record(source.parent)
    columns = [Column(spec.unit_name, "text"), Column("arm", "text", values=["plan", "hold"]), *spec.space.columns()]
    columns += [Column("draw", "text", required=False), Column("gain", "number", required=False)]
    table = read_table(source, columns, spec.for_output(), [spec.unit_name])
    frame, names = table.frame, table.frame[spec.unit_name]
    if frame["arm"].has_nulls():
        raise InputError(
            f"{table.name}: {listing(names.filter(frame['arm'].is_null()), 3)} has no arm. Write plan or hold."
        )
    if (
        "draw" not in frame.columns
        or frame["draw"].has_nulls()
        or frame.n_unique(["draw", "arm"]) > frame["draw"].n_unique()
    ):
        raise InputError(
            f"{table.name}: these arms were not drawn by lot with `tune trial`, whose column `draw` gives each cluster "
            "one arm. Units that were picked differ from the rest whatever the plan does: use `tune assess` for them."
        )
    if record is not None:
        check_arms(Path(table.name), record, names, frame["arm"])
    unit = positions(names, log.units)
    frame, gone, unit = frame.filter(unit >= 0), frame.filter(unit < 0), unit[unit >= 0]
    if frame["arm"].n_unique() < 2:
        raise InputError(
            f"{table.name}: the log ({listing(log.units, 3)}) does not have units of both arms. "
            "Give the log of the whole fleet, and a trial that holds some of it."
        )
    planned, changed = np.zeros((2, len(log.units)), bool)
    expected, draws, gains = np.full(log.current.shape, np.nan), np.zeros(len(planned), int), np.zeros(len(planned))
    planned[unit], expected[unit] = (frame["arm"] == "plan").to_numpy(), spec.space.from_frame(frame)
    draws[unit] = frame["draw"].rank("dense").to_numpy() - 1
    if "gain" in frame.columns and not frame["gain"].has_nulls():
        gains[unit] = frame["gain"].to_numpy()
    changed[unit] = gains[unit] != 0
    if record is not None and record.spec.space.names == spec.space.names:
        started = record.fleet.current[positions(frame[spec.unit_name], record.fleet.units)]
        changed[unit] = ~same_values(expected[unit], started).all(axis=1)
    if len(gone):
        notes.append(f"{len(gone):,} of the trial's units are not in the log: {listing(gone[spec.unit_name], 5)}.")
    if len(unit) < len(planned):
        notes.append(f"{len(planned) - len(unit):,} of the log's units are not in the trial, and are left out.")
    design = TrialDesign(planned, exposure(planned, log.neighbours), draws, gains)
    absent = len(gone.filter(arm="hold")), len(gone.filter(arm="plan"))
    is_recorded = record is not None and record.arms is not None and len(names) == len(record.arms)
    return _Arms(table.name, design, expected, changed, absent, is_recorded, notes)
