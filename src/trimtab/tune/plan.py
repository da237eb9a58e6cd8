"""A plan: what each unit should run next, and what that is expected to gain."""

import os
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from trimtab.io.store.atomic import new_folder, write_json
from trimtab.io.tables.write import write_csv
from trimtab.tune.data.handover import write_handover
from trimtab.tune.data.log import Log
from trimtab.tune.data.moments import movement
from trimtab.tune.planning.allowed import Allowed, differs
from trimtab.tune.planning.results import GuardrailOutlook, Interval, Proposal
from trimtab.tune.spec.schema import Spec

if TYPE_CHECKING:
    from trimtab.tune.model import Model

FOLDER_KIND = "plan"
DIGITS = 6


def figure(value: float) -> float:
    """Rounded for output, and never -0.0."""
    return round(float(value), DIGITS) + 0.0


def interval_figures(name: str, interval: Interval) -> dict[str, float]:
    return {name: figure(interval.value), f"{name}_low": figure(interval.low), f"{name}_high": figure(interval.high)}


def guardrail_figures(rails: list[GuardrailOutlook]) -> dict[str, Any]:
    return {rail.name: {**interval_figures("change", rail.change), "resolved": bool(rail.resolved)} for rail in rails}


@dataclass(frozen=True, eq=False, repr=False)
class Plan:
    """Gains are fractions of what the current settings give, and positive is better for either goal."""

    proposal: Proposal
    spec: Spec
    log: Log
    method: str
    hold: int | None  # in seconds; None is as long as settings were usually held
    model_digest: str = ""  # of the file that its model was loaded from
    model_file: Path | None = None

    def __post_init__(self) -> None:
        """The last check before a live network. A failure here is a fault of the method, never of the input."""
        proposal, allowed = self.proposal, Allowed(self.spec, self.log)
        sound = allowed.is_legal(proposal.settings) & np.isfinite(proposal.gain)
        sound &= np.isfinite(proposal.by_knob).all(axis=1)
        faults = [f"an illegal setting or no gain for '{self.log.units[unit]}'" for unit in np.flatnonzero(~sound)[:1]]
        if not np.isfinite([proposal.total, *(rail.change for rail in proposal.guardrails)]).all():
            faults.append("an estimate that is not a number")
        if allowed.max_changes is not None and self._changed.sum() > allowed.max_changes:
            faults.append("more changes than max_changes")
        if faults:
            raise RuntimeError(f"The method '{self.method}' gave {faults[0]}, so no plan is made. Please report this.")

    def __repr__(self) -> str:
        return f"<Plan: {self.verdict}>"

    @cached_property
    def _changed(self) -> np.ndarray:
        return np.asarray(differs(self.proposal.settings, self.log.current).any(axis=1))

    @cached_property
    def _units(self) -> pl.Series:
        return pl.Series(self.spec.unit_name, self.log.units, pl.String)

    @cached_property
    def current(self) -> pl.DataFrame:
        """The settings that the plan starts from."""
        return pl.DataFrame([self._units, *self.spec.space.to_frame(self.log.current)])

    @cached_property
    def table(self) -> pl.DataFrame:
        """A row for each unit: its name, a value for each knob, `status`, `reason`, `gain` and `own_gain`."""
        return pl.DataFrame(
            [
                self._units,
                *self.spec.space.to_frame(self.proposal.settings),
                pl.Series("status", np.where(self._changed, "changed", "kept").tolist()),
                pl.Series("reason", self.proposal.reasons, pl.String),
                pl.Series("gain", self.proposal.gain.round(DIGITS) + 0.0, pl.Float64),
                pl.Series("own_gain", self.proposal.own_gain.astype(float).round(DIGITS) + 0.0),
                *([] if self.proposal.outside is None else [pl.Series("outside_data", self.proposal.outside)]),
            ]
        )

    @cached_property
    def explanation(self) -> pl.DataFrame:
        """A row for each change: `unit`, `knob`, `old`, `new`, and its part of the unit's `gain`, largest first."""
        space, proposal, parts = self.spec.space, self.proposal, []
        for knob, name in enumerate(space.names):
            units = np.flatnonzero(differs(proposal.settings[:, knob], self.log.current[:, knob]))
            columns = {
                "unit": self._units.gather(units),
                "knob": pl.repeat(name, len(units), eager=True),
                "old": space.decode(knob, self.log.current[units, knob]).cast(pl.String),
                "new": space.decode(knob, proposal.settings[units, knob]).cast(pl.String),
                "gain": pl.Series(proposal.by_knob[units, knob].round(DIGITS) + 0.0, dtype=pl.Float64),
            }
            parts.append(pl.DataFrame(columns))
        return pl.concat(parts).sort("unit", "gain", descending=[False, True], maintain_order=True)

    @cached_property
    def summary(self) -> dict[str, Any]:
        """What `summary.json` holds."""
        return {
            "units": len(self.log.units),
            "changed": int(self._changed.sum()),
            **interval_figures("gain", self.proposal.total),
            **self._breakdown(),
            "method": self.method,
            "reward": self.spec.reward.name,
            "goal": self.spec.reward.goal,
            "start": datetime.fromtimestamp(self.log.end, UTC).isoformat(),
            "hold_seconds": self.hold,
            "guardrails": guardrail_figures(self.proposal.guardrails),
            "left_out": dict(self.log.left_out),
            "notes": [*self.log.notes, *self.proposal.notes, *self._exploring_cost()],
        }

    def _breakdown(self) -> dict[str, Any]:
        if (parts := self.proposal.breakdown) is None:
            return {}
        value, *ends = (self.spec.reward.sign * abs(parts.reward_now) * gain for gain in self.proposal.total)
        change = dict(
            zip(("reward_change", "reward_change_low", "reward_change_high"), (value, *sorted(ends)), strict=True)
        )
        return {
            **interval_figures("own_gain", parts.changed),
            **(interval_figures("neighbours_gain", parts.neighbours) if parts.neighbours else {}),
            "expected_to_lose": round(parts.losers),
            # The reward's units may be of any size, so these keep their significant digits.
            **{
                name: float(f"{each:.{DIGITS}g}") + 0.0
                for name, each in ({"reward_now": parts.reward_now} | change).items()
            },
        }

    def _exploring_cost(self) -> list[str]:
        if not self.spec.schedule:
            return []
        from trimtab.tune.evaluation.trials.cost import exploring_cost

        return exploring_cost(self.log, self.spec)

    @property
    def verdict(self) -> str:
        """The plan in one line."""
        units, changed, total = len(self.log.units), int(self._changed.sum()), self.proposal.total
        fleet = f"{units:,} {'unit' if units == 1 else 'units'}"
        if not changed:
            return f"No change for the {fleet}."
        verdict = f"Change {changed:,} of {fleet}. By the model, {movement(self.spec.reward, total)}."
        doubts = " and ".join(rail.name for rail in self.proposal.guardrails if not rail.resolved)
        return f"The log does not show that the guardrail on {doubts} holds. {verdict}" if doubts else verdict

    def write(self, folder: str | os.PathLike[str], model: "Model | None" = None) -> None:
        """Write the plan, its report and what a rollout needs, and `model` if given, in place of an earlier plan."""
        from trimtab.tune.report import write_report

        with new_folder(folder, FOLDER_KIND, {"model.trimtab": self.model_digest}) as staged:
            write_csv(self.table, staged / "plan.csv")
            write_csv(self.explanation, staged / "explain.csv")
            write_json(self.summary, staged / "summary.json")
            source = (Path(folder, "model.trimtab"), "") if model else (self.model_file, self.model_digest)
            write_handover(staged, Path(folder), self.spec, self.log, *source, self.hold)
            write_report(self, staged / "report.html")
            if model is not None:
                model.save(staged / "model.trimtab", home=Path(folder))
