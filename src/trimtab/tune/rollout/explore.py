"""A randomised schedule that makes a network's log worth learning from."""

import os
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.page import Block, DataTable, Facts, Text, Verdict, page_kind, write_page
from trimtab.io.store.atomic import FileKind, check_file
from trimtab.io.tables.names import listing
from trimtab.io.tables.read import read_header
from trimtab.io.tables.write import same_table, write_csv
from trimtab.tune.data.current import read_current
from trimtab.tune.data.gather import gather
from trimtab.tune.data.handover import RolloutRecord, record_of_schedule, settings_table
from trimtab.tune.data.log import Log
from trimtab.tune.data.moments import local, read_moment, shown
from trimtab.tune.data.noise import measure_noise
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.planning.results import Curve
from trimtab.tune.rollout.perturbations import Perturbations, draw_perturbations
from trimtab.tune.spec.schema import Spec, load_spec

if TYPE_CHECKING:
    from trimtab.tune.model import Model, Source, SpecSource

_LONGEST = 366


@dataclass(frozen=True, eq=False, repr=False)
class Exploration:
    spec: Spec
    log: Log
    drawn: Perturbations
    times: list[int]  # of each night's change, and last of the return
    curves: list[Curve] | None

    def __repr__(self) -> str:
        return f"<Exploration: {self.verdict}>"

    @cached_property
    def table(self) -> pl.DataFrame:
        """The time, the unit, the knobs to run until the unit's next row, and the `propensity` of that setting."""
        return self._timed(self.times[:-1], self.drawn.settings).with_columns(
            propensity=pl.Series(self.drawn.propensity.ravel(), nan_to_null=True)
        )

    @cached_property
    def rollback(self) -> pl.DataFrame:
        """The settings from before, timed at the end of the schedule. They can be loaded at any time."""
        return self._timed(self.times[-1:], self.log.current[None, self.drawn.explored])

    def _timed(self, times: list[int], settings: np.ndarray) -> pl.DataFrame:
        units = [self.log.units[unit] for unit in np.flatnonzero(self.drawn.explored)]
        table = settings_table(self.spec, units * len(times), settings.reshape(-1, settings.shape[-1]))
        stamps = pl.Series(self.spec.time, np.repeat(times, len(units)) * 1_000_000).cast(pl.Datetime("us", "UTC"))
        return table.insert_column(0, stamps.dt.convert_time_zone(self.spec.timezone))

    @property
    def verdict(self) -> str:
        return (
            f"Explore {self.drawn.explored.sum():,} of {len(self.log.units):,} units, with a new setting each night, "
            f"from {shown(self.times[0], self.spec)} to {shown(self.times[-1], self.spec)}."
        )

    @cached_property
    def cost(self) -> str:
        """What exploring is expected to cost, in words."""
        share = measure_noise(self.log).share[self.drawn.explored]
        name, afterwards = self.spec.reward.name, "With `schedule` in the spec, `tune check` measures the real cost."
        exposed = f"The explored units carry {share.sum():.0%} of the fleet's weighted {name}."
        if self.curves is None:
            return f"{exposed} With no model, the cost cannot be foreseen. {afterwards}"
        now, effect = self.log.current[self.drawn.explored], 0.0
        for knob, curve in enumerate(self.curves):
            moved = np.interp(self.drawn.settings[..., knob], curve.values, curve.gain).mean(axis=0)
            effect += float(share @ (moved - np.interp(now[:, knob], curve.values, curve.gain)))
        return (
            f"{exposed} By the model's mean curves, exploring {'costs' if effect <= 0 else 'gains'} the fleet about "
            f"{abs(effect):.2%} while it lasts; values that the model never saw may cost more. {afterwards}"
        )

    def write(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write the schedule, and beside it NAME-rollback.csv and NAME-report.html. Return the three paths.

        NAME-rollout.trimtab is written too, so that an export needs no log.
        """
        target = Path(path)
        rollback, report = (target.parent / f"{target.stem}-{end}" for end in ("rollback.csv", "report.html"))
        if any(target.resolve() == Path(used).resolve() for used in self.spec.located(self.spec.schedule)):
            raise InputError(f"{target}: the spec names this schedule, whose propensities would be lost. Name another.")
        # An earlier schedule may still be running, and its rollback the only record of the settings from before it.
        current = FileKind("rollback to the current settings", self._is_current)
        same = same_table("copy of this very schedule", self.table)
        for file, kind in ((target, same), (rollback, current), (report, page_kind("Exploring"))):
            check_file(file, kind)
        write_csv(self.rollback, rollback, current)
        write_page(report, "Exploring", self._blocks(target.name, rollback.name))
        RolloutRecord.of(self.spec, self.log).save(record_of_schedule(target))
        write_csv(self.table, target, same)
        return [target, rollback, report]

    def _is_current(self, rollback: Path) -> bool:
        if read_header(rollback) != self.rollback.columns:
            return False
        earlier, given = read_current(rollback, self.spec, self.log, self.spec.for_output())
        return not (earlier != self.log.current)[given].any()

    def _blocks(self, schedule: str, rollback: str) -> list[Block]:
        now, space = self.log.current[self.drawn.explored], self.spec.space
        step = np.abs(self.drawn.settings - now)
        knobs = pl.DataFrame(
            {
                "knob": space.names,
                "nights away from its value": (step > 0).mean(axis=(0, 1)),
                "largest step": pl.Series(np.where(space.unordered, np.nan, step.max(axis=(0, 1)).round(9))).fill_nan(
                    None
                ),
            }
        )
        steps = (
            f"Load each night's rows of {schedule} at their time, and {rollback} at the end, or at once to stop early. "
            f'Then add schedule = "{schedule}" to the spec, and run `tune run` on the new log.'
        )
        guide = "the model's uncertainty" if self.curves else "even odds"
        return [
            Verdict(self.verdict),
            Facts({"Units": len(now), "Nights": len(self.times) - 1, "Drawn by": guide}),
            Text(self.cost, "Cost"),
            Text(steps, "Next"),
            DataTable(knobs, "Knobs", formats={"nights away from its value": ".0%"}),
        ]


def draw_schedule(
    log: "Source",
    spec: "SpecSource",
    days: int,
    *,
    share: float = 0.1,
    step: float = 0.1,
    window: str = "02:00",
    start: str | date | None = None,
    model: "Model | str | os.PathLike[str] | None" = None,
    current: "Source | None" = None,
    seed: int = 0,
) -> Exploration:
    """Move `share` of the units by `step` of each knob's range, or by one legal value, on each of `days` nights.

    Changes are made at `window` on the spec's clock, from the first after `start` or the end of the log, and hold
    for a day. A `model` steers them to the values that it is least sure of.
    """
    if not 1 <= days <= _LONGEST:
        raise InputError(f"The number of days is {days}. Use 1 to {_LONGEST}.")
    for name, value in (("share", share), ("step", step)):
        if not 0 < value <= 1:
            raise InputError(f"The {name} is {value}. Use a fraction above 0 and up to 1, such as 0.1.")
    try:
        clock = time.fromisoformat(window.strip().zfill(5))
    except ValueError:
        raise InputError(f"The window, '{window}', is not a time of day. Write it as 02:00.") from None
    loaded = load_spec(spec)
    gathered = gather(log, loaded, current)
    curves = None if model is None else _curves(model, gathered, loaded)
    reach = np.array([np.inf if knob.max_change is None else knob.max_change for knob in loaded.knobs.values()])
    allowed = Allowed(loaded, gathered)
    # The log's end is in the seed so that a second round does not repeat the first.
    rng = np.random.default_rng([seed, abs(gathered.end)])
    drawn = draw_perturbations(allowed, reach, days, share, step, curves, rng)
    if not drawn.explored.any():
        why = next(filter(None, allowed.pinned_reason), "its setting is not legal, or its limits leave no room")
        raise InputError(f"No unit can be explored (for one, {why}). Loosen the spec's limits or max_changes.")
    first = local(gathered.end if start is None else read_moment(start, loaded), loaded)
    night = datetime.combine(first.date(), clock, first.tzinfo)
    night += timedelta(days=int(night < first))
    still = (drawn.settings == gathered.current[drawn.explored]).all(axis=(0, 1))
    if still.any():
        names = listing(loaded.space.names[knob] for knob in np.flatnonzero(still))
        gathered.notes.append(f"The schedule never moves {names}. Check that the spec leaves room for a step.")
    if gathered.period >= 23 * 3600 and not (loaded.settings and (clock <= time(4) or clock >= time(20))):
        gathered.notes.append(
            "The log's rows are whole days. Give the changes in [settings] and make them at night, or at 00:00."
        )
    return Exploration(
        loaded, gathered, drawn, [int((night + timedelta(day)).timestamp()) for day in range(days + 1)], curves
    )


def _curves(model: "Model | str | os.PathLike[str]", log: Log, spec: Spec) -> list[Curve]:
    from trimtab.tune.model import load
    from trimtab.tune.new_limits import with_new_limits

    opened = load(model) if isinstance(model, str | os.PathLike) else model
    return opened.plan(log, with_new_limits(opened.spec, spec)).proposal.curves
