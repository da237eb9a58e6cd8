"""One night's answer: its settings, their changes and rollback, and the report."""

import os
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from trimtab.io.page import Block, DataTable, Facts, Text, Verdict, write_page
from trimtab.io.store.atomic import new_folder, write_json
from trimtab.io.tables.write import write_csv
from trimtab.tune.data.daily import DailyMeans
from trimtab.tune.data.handover import RolloutRecord, settings_table
from trimtab.tune.data.log import Log
from trimtab.tune.data.moments import counted, movement
from trimtab.tune.planning.allowed import differs
from trimtab.tune.rollout.changes import StoredPlan, list_changes
from trimtab.tune.rollout.export import Export, export_plan, vendor_files
from trimtab.tune.rollout.loop.decide import taking_part
from trimtab.tune.rollout.loop.monitor import arm_means
from trimtab.tune.rollout.loop.state import LoopState
from trimtab.tune.rollout.pages import comparison_charts, guardrail_table, note_blocks
from trimtab.tune.spec.schema import Spec
from trimtab.tune.unit_map import setting_labels, unit_map

FOLDER_KIND = "night"


@dataclass(frozen=True, eq=False, repr=False)
class Night:
    spec: Spec
    log: Log
    state: LoopState

    def __repr__(self) -> str:
        return f"<Night: {self.verdict}>"

    @property
    def summary(self) -> dict[str, Any]:
        """`action` is `step`, `hold` or `roll back`."""
        return self.state.summary

    @property
    def needs_attention(self) -> bool:
        return bool(self.summary["needs_attention"])

    @property
    def verdict(self) -> str:
        said = self.summary
        changes = f"{counted(said['changes'], 'change')} to {counted(said['changed'], 'unit')}."
        opening = {"step": f"Night {said['night']}: {changes}", "hold": "Hold.", "roll back": f"Roll back: {changes}"}
        return f"{opening[said['action']]} {said['reason']}".strip()

    @property
    def measured(self) -> str:
        if self.summary["gain"] is None:
            return "No gain is measured yet."
        gain = [self.summary[f"gain{end}"] for end in ("", "_low", "_high")]
        return f"Since {self.summary['start'][:10]}, in the units that take part, {movement(self.spec.reward, gain)}."

    @cached_property
    def table(self) -> pl.DataFrame:
        """Tonight's setting for every unit, with `status` and `reason`."""
        status = np.where(differs(self.state.ordered, self.state.live).any(axis=1), "changed", "kept").tolist()
        table = settings_table(self.spec, self.log.units, self.state.ordered)
        return table.with_columns(status=pl.Series(status), reason=pl.Series(self.state.reasons))

    @cached_property
    def export(self) -> Export:
        """Tonight's changes, and their rollback to last night."""
        record = replace(
            RolloutRecord.of(self.spec, replace(self.log, current=self.state.live)), end=self.state.log_end
        )
        return export_plan(StoredPlan(record, self.state.ordered, []))

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write plan.csv, the changes, their rollback, the way back to the start, summary.json and report.html."""
        back = list_changes(self.spec, self.log.units, self.state.ordered, self.state.start)
        with new_folder(folder, FOLDER_KIND) as staged:
            write_csv(self.table, staged / "plan.csv")
            self.export.write_into(staged)
            write_csv(back, staged / "back-to-start.csv")
            for name, content in vendor_files({"back-to-start": back}, self.export.record, None)[0].items():
                (staged / name).write_bytes(content)
            write_json(self.summary, staged / "summary.json")
            write_page(staged / "report.html", "Nightly step", self._blocks())

    def _blocks(self) -> list[Block]:
        said, state = self.summary, self.state
        earlier = arm_means(DailyMeans(*state.baseline), taking_part(state))
        part, rest = np.concatenate([earlier[0], state.paths[0]], axis=-1)
        facts = {"Night": said["night"], "Units that take part": f"{said['taking_part']:,} of {said['units']:,}"}
        if said["recent_gain"] is not None:
            facts |= {"Gain since the start": f"{said['gain']:+.1%}", "In the last week": f"{said['recent_gain']:+.1%}"}
        before = state.baseline.shape[-1]
        control = {"control": rest} if state.share < 1 else {"before the start": 0 * part + np.nanmean(part[:before])}
        earning = (said["recent_gain_low"] or 0) > 0
        tone = "bad" if state.halted else "doubtful" if self.needs_attention else "good" if earning else "neutral"
        units = self.table.select(pl.first(), "status", "reason", *self.spec.knobs)
        return [
            Verdict(self.verdict, self.measured, tone),  # type: ignore[arg-type]
            Facts(facts),
            *comparison_charts(self.spec.reward.name, -before, {"taking part": part, **control}),
            *guardrail_table(said["guardrails"], "Over the last week, or the days that show a breach."),
            *unit_map(self.spec, self.export.record.fleet, state.ordered, self.table[["reason"]], {"reason": "role"}),
            Text("rollback.csv undoes tonight's changes, and back-to-start.csv all of the loop's.", "Notes"),
            *note_blocks(said["notes"], said["left_out"]),
            DataTable(units, "Units", labels=setting_labels(self.spec, state.live, state.ordered)),
        ]
