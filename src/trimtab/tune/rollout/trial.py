"""A randomised trial of a plan: some units get it, and the rest hold their settings."""

import json
import os
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.page import Block, Chart, DataTable, Facts, Text, Verdict, write_page
from trimtab.io.store.atomic import new_folder, write_json
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.write import write_csv
from trimtab.tune.data.handover import RolloutRecord, read_record, settings_table
from trimtab.tune.data.history import positions
from trimtab.tune.data.moments import counted, movement
from trimtab.tune.evaluation.trials.arms import FEWEST_PER_ARM, cluster, draw_arms, exposure, wanted_clusters
from trimtab.tune.evaluation.trials.effects import TrialDesign, detectable_gains
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.rollout.changes import StoredPlan, is_as_planned, read_planned
from trimtab.tune.rollout.rescore import score_edited
from trimtab.tune.unit_map import setting_labels, unit_map

if TYPE_CHECKING:
    from trimtab.tune.plan import Plan

FOLDER_KIND = "trial"


@dataclass(frozen=True, eq=False, repr=False)
class Trial:
    record: RolloutRecord
    design: TrialDesign
    settings: np.ndarray
    estimated_gain: float | None  # the plan's gain for the whole fleet; None for an edited plan that cannot be scored
    detectable: np.ndarray | None  # the gain that each day's look is likely to show
    notes: list[str] = field(default_factory=list)

    def __repr__(self) -> str:
        return f"<Trial: {self.verdict}>"

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row for each unit: its name, `arm`, the knobs to run, its cluster's `draw`, and its `gain` on the plan."""
        table = settings_table(self.record.spec, self.record.fleet.units, self.settings)
        arm = pl.Series("arm", np.where(self.design.planned, "plan", "hold").tolist())
        gain = pl.lit(None, pl.Float64) if self.design.predicted_gain is None else pl.Series(self.design.predicted_gain)
        return table.insert_column(1, arm).with_columns(draw=pl.Series(self.design.cluster + 1), gain=gain)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """`days_needed` is None where the trial is unlikely to settle the matter, or the log cannot say."""
        fleet, planned, pairs = self.record.fleet, self.design.planned, self.record.fleet.neighbours
        enough = np.flatnonzero(self.detectable is not None and self.detectable < (self.estimated_gain or 0))
        together = None
        if pairs is not None:
            together = np.average(planned[pairs.unit] == planned[pairs.neighbour], weights=pairs.weight)
        return {
            "units": len(fleet.units),
            "plan": int(planned.sum()),
            "hold": int((~planned).sum()),
            "changed": int(Allowed(self.record.spec, fleet).changed(self.settings).sum()),
            "draws": int(self.design.cluster.max() + 1),
            "neighbours_in_one_arm": None if together is None else round(float(together), 4),
            "promised_gain": self.estimated_gain,
            "days_needed": int(enough[0]) + 1 if len(enough) else None,
        }

    @property
    def verdict(self) -> str:
        figures = self.summary
        return "{plan:,} of {units:,} units are in the plan's arm, and {changed:,} change.".format(**figures)

    @property
    def length(self) -> str:
        """How long to run, in a sentence."""
        days = self.summary["days_needed"]
        if self.design.planned.all():
            return "No unit is held, so this wave cannot be verified."
        if self.estimated_gain is None:
            return "The plan was edited, so its gain is not known, nor how many days are needed to show it."
        promise = f"that {movement(self.record.spec.reward, [self.estimated_gain])}, as promised"
        if self.estimated_gain <= 0:
            return "The plan promises no gain, so no number of days is likely to show one."
        if self.detectable is None:
            return "The log has under two days, too few to say how many days are needed."
        if days is None:
            best = int(self.detectable.argmin())
            return (
                f"No number of days is likely to show {promise}. The trial is sharpest after "
                f"{counted(best + 1, 'day')}, when it can show a gain or a loss of {self.detectable[best]:.1%}. "
                "A week or two with no changes before the start makes it sharper."
            )
        week = " Allow a week, to see every weekday and to clear noisy guardrails." * (days < 7)
        needed = "1 day is" if days == 1 else f"{days} days are"
        return f"About {needed} needed to show {promise}, with a chance of 80%.{week}"

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write trial.csv, rollback.csv, summary.json, report.html, and the record that an export needs."""
        with new_folder(folder, FOLDER_KIND) as staged:
            write_csv(self.table, staged / "trial.csv")
            write_json(self.summary, staged / "summary.json")
            self.record.write(staged)
            write_page(staged / "report.html", "Trial", self._blocks())

    def _blocks(self) -> list[Block]:
        figures, together = self.summary, self.summary["neighbours_in_one_arm"]
        facts = {"On the plan": figures["plan"], "Held": figures["hold"], "Independent draws": figures["draws"]}
        facts["Neighbours in one arm"] = "none named" if together is None else f"{together:.0%}"
        blocks: list[Block] = [Verdict(self.verdict, self.length), Facts(facts)]
        if self.detectable is not None and self.estimated_gain is not None:
            days = np.arange(1, 29)
            lines = [
                {"x": days, "y": self.detectable[: len(days)], "name": "likely to show"},
                {"x": days, "y": 0 * days + self.estimated_gain, "name": "promised", "line": {"dash": "dash"}},
            ]
            layout = {
                "xaxis": {"title": {"text": "days"}},
                "yaxis": {"title": {"text": "gain"}, "tickformat": ".1%", "rangemode": "tozero"},
            }
            caption = "The true gain that `tune verify` has an 80% chance to show, from the log's own day-to-day noise."
            blocks.append(Chart({"data": lines, "layout": layout}, "What the trial can show", caption))
        steps = "Export and load trial.csv, note the time, and run `tune verify` every day. rollback.csv undoes it."
        shown = self.table.select("arm", pl.col("draw").cast(pl.String), "gain")
        arms = unit_map(
            self.record.spec, self.record.fleet, self.settings, shown, {"arm": "arm", "gain": "gain on the plan"}
        )
        labels = setting_labels(self.record.spec, self.record.fleet.current, self.settings)
        units = DataTable(self.table, "Units", formats={"gain": "+.1%"}, labels=labels)
        return [*blocks, Text(steps, "Next"), *map(Text, self.notes), *arms, units]


def draw_trial(plan: "Plan | str | os.PathLike[str]", share: float = 0.5, seed: int = 0) -> Trial:
    """Give about `share` of the units the plan, by lot. `plan` is a plan or its folder.

    Trials of one plan and seed are nested: a unit that has the plan at one share has it at every larger one.
    """
    if not 0 < share <= 1:
        raise InputError(f"The share is {share}. Use a fraction above 0 and up to 1, such as 0.5.")
    opened, gains, promised = _open(plan)
    return replace(split_fleet(opened.record, opened.settings, gains, promised, share, seed), notes=opened.notes)


def split_fleet(
    record: RolloutRecord,
    settings: np.ndarray,
    gains: np.ndarray | None,
    promised: float | None,
    share: float,
    seed: int,
) -> Trial:
    """`draw_trial` for any legal settings, with the gain that is promised for each unit and for the fleet."""
    fleet, allowed = record.fleet, Allowed(record.spec, replace(record.fleet, hours=tuple(range(24))))
    if not allowed.is_legal(settings).all():
        raise InputError(f"A trial runs for whole days, and this plan may not{allowed.breach(settings)}.")
    clusters = cluster(allowed.bundles(settings), fleet.neighbours, wanted_clusters(len(fleet.units)))
    if clusters.max() + 1 < 2 * FEWEST_PER_ARM:
        raise InputError(
            f"A trial needs at least {2 * FEWEST_PER_ARM} units that can change apart, and the plan has "
            f"{clusters.max() + 1}. With so few, alternate settings over time with `tune explore` instead."
        )
    # Units that the plan leaves alone count for little, so the changed ones are split evenly.
    weight = np.bincount(clusters, record.noise.share * (allowed.changed(settings) + 1e-6))
    planned = draw_arms(weight, share, np.random.default_rng(seed))[clusters]
    design = TrialDesign(
        planned, exposure(planned, fleet.neighbours), clusters, None if gains is None else gains.round(6) + 0.0
    )
    running = np.where(planned[:, None], settings, fleet.current)
    return Trial(
        replace(record, arms=planned, origin=None), design, running, promised, detectable_gains(design, record.noise)
    )


def _open(plan: "Plan | str | os.PathLike[str]") -> tuple[StoredPlan, np.ndarray | None, float | None]:
    """The plan, each unit's promised gain and the fleet's."""
    if not isinstance(plan, str | os.PathLike):
        return (
            StoredPlan(RolloutRecord.of(plan.spec, plan.log), plan.proposal.settings, []),
            plan.proposal.gain,
            plan.summary["gain"],
        )
    folder = Path(plan)
    record = read_record(folder)
    opened, spec = read_planned(folder / "plan.csv", record), record.spec
    if not is_as_planned(folder, opened):
        scored, notes = score_edited(folder, opened)
        opened = replace(opened, notes=opened.notes + notes)
        return (opened, scored.proposal.gain, scored.summary["gain"]) if scored else (opened, None, None)
    try:
        promised = float(json.loads((folder / "summary.json").read_bytes())["gain"])
    except OSError, ValueError, KeyError, TypeError:
        raise InputError(f"{folder / 'summary.json'}: the plan's gain cannot be read from it. Plan again.") from None
    columns = [Column(spec.unit_name, "text"), Column("gain", "number")]
    table = read_table(folder / "plan.csv", columns, spec.for_output()).frame.drop_nulls()
    unit, gains = positions(table[spec.unit_name], record.fleet.units), np.zeros(len(opened.settings))
    gains[unit[unit >= 0]] = table["gain"].to_numpy()[unit >= 0]
    return opened, gains, promised
