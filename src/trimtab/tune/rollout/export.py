"""What changes, as a list and in the vendor's format, with its exact rollback."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.store.atomic import new_folder
from trimtab.io.tables.names import listing, quote
from trimtab.io.tables.write import csv_bytes, write_csv
from trimtab.tune.data.current import read_current
from trimtab.tune.data.handover import RolloutRecord, read_record
from trimtab.tune.data.sources import xml_files
from trimtab.tune.data.vendors.configuration import write_changes
from trimtab.tune.evaluation.trials.totals import same_values
from trimtab.tune.plan import Plan
from trimtab.tune.planning.allowed import Allowed, differs, over_group
from trimtab.tune.rollout.changes import StoredPlan, is_as_planned, list_changes, read_nights, read_planned
from trimtab.tune.rollout.rescore import score_edited
from trimtab.tune.rollout.trial import Trial
from trimtab.tune.spec.schema import load_spec

if TYPE_CHECKING:
    from trimtab.tune.model import Source, SpecSource

FOLDER_KIND = "export"


@dataclass(frozen=True, eq=False)
class Export:
    """The tables have the text columns `unit`, `knob`, `old` and `new`."""

    record: RolloutRecord
    changes: pl.DataFrame
    rollback: pl.DataFrame
    refused: pl.DataFrame  # `unit` and `reason`
    notes: list[str]
    files: dict[str, bytes]  # the changes and the rollback for the network, by name; empty if the spec names no objects

    @property
    def xml(self) -> dict[str, bytes]:
        return {name: content for name, content in self.files.items() if name.endswith(".xml")}

    def write(self, folder: str | os.PathLike[str]) -> None:
        with new_folder(folder, FOLDER_KIND) as staged:
            self.write_into(staged)

    def write_into(self, folder: Path) -> None:
        write_csv(self.changes, folder / "changes.csv")
        write_csv(self.rollback, folder / "rollback.csv")
        if len(self.refused):
            write_csv(self.refused, folder / "refused.csv")
        for name, content in self.files.items():
            (folder / name).write_bytes(content)


def export_changes(
    plan: Plan | Trial | str | os.PathLike[str],
    current: "Source | None" = None,
    *,
    spec: "SpecSource | None" = None,
    skip_refused: bool = False,
) -> Export:
    """The changes of a plan or a trial, or of its folder. `spec` gives object names that the plan's own spec lacked.

    For the file of a schedule, the tables gain the column `night`, and `files` has each night's changes and rollback.

    `current` holds the live settings. A unit that runs neither the setting that the plan started from nor the planned
    one is refused: that is an error, unless `skip_refused` leaves it out along with the units that share its knobs.
    """
    if isinstance(plan, str | os.PathLike) and Path(plan).is_file():
        return _export_schedule(Path(plan), current, spec, skip_refused)
    return export_plan(_open(plan), current, spec, skip_refused)


def export_plan(
    opened: StoredPlan, current: "Source | None" = None, spec: "SpecSource | None" = None, skip_refused: bool = False
) -> Export:
    record, new, notes = opened.record, opened.settings, opened.notes
    fleet, old = record.fleet, record.fleet.current
    allowed = Allowed(record.spec, fleet)
    due, done = allowed.changed(new), np.zeros(len(new), bool)
    if spec is not None:
        record = _with_names(record, spec)
    reasons: dict[str, str] = {}
    if current is None:
        notes.append("The live settings were not given, so nothing checked that they are still the plan's start.")
    else:
        live, given = read_current(current, record.spec, record.fleet)
        done = due & same_values(live, new).all(axis=1)
        moved = ~same_values(live, old)
        stale = due & ~done & moved.any(axis=1)
        differences = list_changes(record.spec, fleet.units, old, np.where(moved & stale[:, None], live, old))
        lacking = {fleet.units[unit] for unit in np.flatnonzero(~given.all(axis=1))}
        for unit, knob, was, now in differences.rows():
            found = now or ("missing" if unit in lacking else "none of its choices")
            reasons.setdefault(unit, f"its live {knob} is {found}, and the plan started from {was}")
        if reasons and not skip_refused:
            unit, reason = next(iter(reasons.items()))
            others = f" So is {listing(list(reasons)[1:], 5)}." if len(reasons) > 1 else ""
            name = current if isinstance(current, str | Path) else "The live settings"
            raise InputError(
                f"{name}: unit {quote(unit)} is refused: {reason}.{others} "
                "Plan again with --current, or leave such units out with --skip-refused."
            )
        tied = due & ~done & over_group(np.maximum, allowed.bundles(new), stale)
        for unit in np.flatnonzero(tied):
            reasons.setdefault(fleet.units[unit], "it shares a knob with a refused unit")
        due &= ~tied
        if names := [fleet.units[unit] for unit in np.flatnonzero(done)]:
            notes.append(f"{len(names):,} units run the plan already (the rollback has them): {listing(names, 3)}.")
    assert not differs(new, old)[np.isnan(old)].any(), "a change from an unknown value has no rollback"
    changes = list_changes(record.spec, fleet.units, old, np.where((due & ~done)[:, None], new, old))
    rollback = list_changes(record.spec, fleet.units, np.where(due[:, None], new, old), old)
    refused = pl.DataFrame(sorted(reasons.items()), {"unit": pl.String, "reason": pl.String}, orient="row")
    files, remarks = vendor_files({"changes": changes, "rollback": rollback}, record, current)
    return Export(record, changes, rollback, refused, notes + remarks, files)


def vendor_files(
    tables: dict[str, pl.DataFrame], record: RolloutRecord, current: "Source | None"
) -> tuple[dict[str, bytes], list[str]]:
    """Each list of changes in the spec's format, under its name, and notes on them."""
    position = {unit: index for index, unit in enumerate(record.fleet.units)}
    lists = {
        name: [(position[unit], knob, value) for unit, knob, _, value in table.rows()] for name, table in tables.items()
    }
    return write_changes(lists, record.spec, record.fleet, record.end, xml_files(current))


def _export_schedule(file: Path, current: "Source | None", spec: "SpecSource | None", skip_refused: bool) -> Export:
    """A night's changes follow the night before. Its rollback goes to the start, and a last night returns there."""
    record = read_record(file)
    nights, start = read_nights(file, record), record.fleet.current
    ever = start
    for settings in reversed(nights.values()):  # every unit that ever moves is checked against the live settings
        ever = np.where(differs(settings, start).any(axis=1, keepdims=True), settings, ever)
    whole = export_plan(StoredPlan(record, ever, []), current, spec, skip_refused)
    refused, units = np.isin(record.fleet.units, whole.refused["unit"]), record.fleet.units
    tables, before = {}, start
    for night, settings in nights.items():
        settings = Allowed(record.spec, record.fleet).without_illegal(
            np.where(refused[:, None], start, settings), start
        )
        tables[f"changes-{night}"] = list_changes(record.spec, units, before, settings)
        tables[f"rollback-{night}"], before = list_changes(record.spec, units, settings, start), settings
    tables.popitem()
    files = vendor_files(tables, whole.record, current)[0] | {
        f"{name}.csv": csv_bytes(each) for name, each in tables.items()
    }
    changes, rollback = (
        pl.concat(
            each.with_columns(night=pl.lit(name.removeprefix(kind)))
            for name, each in tables.items()
            if name.startswith(kind)
        )
        for kind in ("changes-", "rollback-")
    )
    return replace(whole, changes=changes, rollback=rollback, files=files)


def _open(plan: Plan | Trial | str | os.PathLike[str]) -> StoredPlan:
    if isinstance(plan, Plan):
        return StoredPlan(RolloutRecord.of(plan.spec, plan.log), plan.proposal.settings, [])
    if isinstance(plan, Trial):
        return StoredPlan(plan.record, plan.settings, [])
    folder, record = Path(plan), read_record(Path(plan))
    if (folder / "trial.csv").exists():
        return read_planned(folder / "trial.csv", record)
    opened = read_planned(folder / "plan.csv", record)
    if is_as_planned(folder, opened):
        return opened
    return replace(opened, notes=opened.notes + score_edited(folder, opened)[1])


def _with_names(record: RolloutRecord, source: "SpecSource") -> RolloutRecord:
    spec, fleet = load_spec(source), record.fleet
    old, new = record.spec, spec
    if (new.unit, new.space.names, new.space.choices) != (old.unit, old.space.names, old.space.choices):
        raise InputError("The spec has another unit, or other knobs or choices, than the plan's. Give the plan's own.")
    facts = fleet.facts.with_columns(spec.tabled_facts(fleet.units))
    for name in spec.object_columns():
        if facts.schema.get(name) != pl.String:
            raise InputError(
                f"An object's name uses column {quote(name)}, which the plan does not hold as text. "
                "Put it in the spec's static_table, or plan again with this spec."
            )
    return replace(record, spec=spec, fleet=replace(fleet, facts=facts))
