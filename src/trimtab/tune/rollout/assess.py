"""Whether a change that had no trial helped: the changed units, their neighbours and the guardrails."""

import os
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.page import Block, DataTable, Facts, Text, Verdict, write_page
from trimtab.io.store.atomic import new_folder, write_json
from trimtab.io.tables.names import listing
from trimtab.io.tables.read import Column, read_table
from trimtab.io.tables.write import write_csv
from trimtab.tune.data.daily import Changes, daily_means, find_changes
from trimtab.tune.data.gather import gather
from trimtab.tune.data.history import positions
from trimtab.tune.data.log import Log
from trimtab.tune.data.moments import counted, local, movement_of, read_moment, shown
from trimtab.tune.data.rates import DAY
from trimtab.tune.evaluation.trials.arms import cluster, exposure, wanted_clusters
from trimtab.tune.evaluation.trials.synthetic_control import (
    FEWEST_CONTROLS,
    FEWEST_DAYS,
    Cohort,
    ControlledEffect,
    controlled_effect,
)
from trimtab.tune.evaluation.trials.verdict import SERVED, has_gone_silent
from trimtab.tune.plan import figure
from trimtab.tune.planning.results import Interval
from trimtab.tune.rollout.changes import list_changes
from trimtab.tune.rollout.pages import TONES, comparison_charts, figures, guardrail_table, note_blocks
from trimtab.tune.spec.schema import Spec, load_spec

if TYPE_CHECKING:
    from trimtab.tune.model import Source, SpecSource

FOLDER_KIND = "assessment"
_DAYS_BEFORE, _DAYS_AFTER = 28, 14  # whole weeks; later, other work on the network drowns the change
_SAME_BATCH = 0.2  # of the busiest day's changes: the days next to it with this many belong to it
_SETTLING = 3  # days before the change in which a control must not have changed either
_TOUCHED = 0.02  # of a unit's neighbours, by weight: less than this changed is too little to feel
_ENOUGH_UNTOUCHED = 30  # controls; with fewer, touched ones are used too, adjusted for their exposure
_VANISHED = 0.1  # units that stop at the change, for each changed one: fewer are everyday outages
_MOST_KINDS = 8  # of a text fact that controls are matched on


@dataclass(frozen=True, eq=False, repr=False)
class Assessment:
    spec: Spec
    log: Log
    start: int
    days: tuple[int, int]  # before and after
    changed: np.ndarray
    changes: pl.DataFrame  # `unit`, `knob`, `old` and `new`
    effects: list[ControlledEffect | None]  # on the changed units: the reward, each guardrail, the served weight
    spillovers: list[ControlledEffect | None]  # the same on their neighbours; empty where there are none
    obstacle: str  # why no verdict can be given, if so
    notes: list[str]

    def __repr__(self) -> str:
        return f"<Assessment: {self.verdict}>"

    def __str__(self) -> str:
        return "\n".join([self.headline, *self._details()])

    @property
    def verdict(self) -> str:
        """`helped`, `hurt` or `unclear`, for the reward of the changed units."""
        gain = self._gain(self.effects)
        if gain is None or gain.low <= 0 <= gain.high:
            return "unclear"
        return "hurt" if gain.high < 0 else "unclear" if self.obstacle else "helped"

    @property
    def headline(self) -> str:
        what = f"change to {counted(self.changed.sum(), 'unit')} from {shown(self.start, self.spec)}"
        if self.verdict == "unclear":
            return f"It is unclear whether the {what} helped. {self.obstacle}".strip()
        joint = "but" if self.verdict == "helped" else "and"
        return f"The {what} {self.verdict}{''.join(f', {joint} {each}' for each in self._warnings)}."

    @cached_property
    def _warnings(self) -> list[str]:
        return [
            f"broke the guardrail on {name}" if guard["state"] == "broken" else f"its {name} could not be checked"
            for name, guard in self._guards(self.effects).items()
            if guard["state"] == "broken" or guard["change"] is None
        ]

    def _details(self) -> list[str]:
        names = [name for name, _ in self.spec.measures] + [SERVED]
        return [
            f"{who}: {movement_of(name, effect.change)}."
            for who, effects in (("Changed units", self.effects), ("Their neighbours", self.spillovers))
            for name, effect in zip(names, effects, strict=False)
            if effect is not None
        ]

    def _gain(self, effects: list[ControlledEffect | None]) -> Interval | None:
        if not effects or effects[0] is None:
            return None
        value, *ends = (self.spec.reward.sign * each for each in effects[0].change)
        return Interval(value, min(ends), max(ends))

    def _guards(self, effects: list[ControlledEffect | None]) -> dict[str, dict[str, Any]]:
        guards = {}
        for (name, rail), effect in zip(self.spec.guardrails.items(), effects[1:], strict=False):
            state, allowed = "in doubt", rail.tolerance
            if effect is not None:
                allowed = rail.allowed(float(effect.paths[1, -self.days[1] :].mean()))
                least, most = sorted(-rail.sign * each for each in effect.change[1:])
                state = "broken" if least > allowed else "holds" if most <= allowed else state
            guards[name] = {
                **figures("change", effect.change if effect else None),
                "allowed": figure(allowed),
                "state": state,
            }
        return guards

    @cached_property
    def summary(self) -> dict[str, Any]:
        """A figure is None where there is no usable control."""
        main = self.effects[0]
        around = {**figures("gain", self._gain(self.spillovers)), "guardrails": self._guards(self.spillovers)}
        return {
            "verdict": self.verdict,
            "reason": self.headline,
            **figures("gain", self._gain(self.effects)),
            "start": local(self.start, self.spec).isoformat(),
            "days_before": self.days[0],
            "days_after": self.days[1],
            "changed": int(self.changed.sum()),
            "controls": main.controls if main else 0,
            "placebo_p_value": main and figure(main.placebo_p_value),
            "pre_trend": main and figure(main.pre_trend),
            "guardrails": self._guards(self.effects),
            "neighbours": around if self.spillovers else None,
            "left_out": dict(self.log.left_out),
            "notes": [*self.log.notes, *self.notes],
        }

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write summary.json, changes.csv and report.html."""
        with new_folder(folder, FOLDER_KIND) as staged:
            write_json(self.summary, staged / "summary.json")
            write_csv(self.changes, staged / "changes.csv")
            write_page(staged / "report.html", "Assessment", self._blocks())

    def _blocks(self) -> list[Block]:
        summary, main = self.summary, self.effects[0]
        facts = {"Changed units": summary["changed"], "Controls": summary["controls"]}
        facts |= {"Days before": self.days[0], "Days after": self.days[1]}
        tone = TONES["unclear" if self._warnings and self.verdict == "helped" else self.verdict]
        blocks: list[Block] = [Verdict(self.headline, " ".join(self._details()[:1]), tone), Facts(facts)]
        if main is not None:
            means = {"changed": main.paths[0], "synthetic control": main.paths[1]}
            blocks += comparison_charts(self.spec.reward.name, -self.days[0], means)
            placebos = f"Of random groups of unchanged units, {main.placebo_p_value:.1%} show as large a change."
            trend = "" if main.pre_trend else " The changed units had no steady trend of their own before."
            blocks += [Text(placebos + trend, "Checks"), *map(Text, self._details()[1:])]
        blocks += guardrail_table(summary["guardrails"], "In the changed units.")
        caveat = "Only a trial rules out that something else happened to these units at the same time."
        return [
            *blocks,
            Text(caveat, "Notes"),
            *note_blocks(summary["notes"], self.log.left_out),
            DataTable(self.changes, "Changes"),
        ]


def assess_change(
    log: "Source", spec: "SpecSource", units: "Source | None" = None, start: str | date | None = None
) -> Assessment:
    """Compare changed units with a synthetic control that matches them on the time before.

    By default the change is the log's largest batch. `start` picks the batch from that time, and `units`, a table with
    the unit's column, picks the units. With both, the change need not be one of a knob.
    """
    loaded = load_spec(spec)
    began = None if start is None else read_moment(start, loaded)
    gathered = gather(log, loaded)
    changes, count = find_changes(gathered), len(gathered.units)
    named = None if units is None else _read_units(units, loaded, gathered)
    batch = _pick_batch(changes, named, began, gathered, loaded)
    first, last = np.full(count, np.inf), np.full(count, -np.inf)
    np.minimum.at(first, changes.unit[batch], changes.time[batch])
    np.maximum.at(last, changes.unit[batch], changes.time[batch])
    if named is not None and began is not None:
        first[named & np.isinf(first)] = last[named & np.isinf(last)] = began
    changed, notes = np.isfinite(first), []
    if named is not None and len(lacking := np.flatnonzero(named & ~changed)):
        notes.append(f"The log shows no such change in {listing([gathered.units[unit] for unit in lacking], 5)}.")
    if others := len(np.setdiff1d(changes.unit, np.flatnonzero(changed))):
        notes.append(f"{counted(others, 'other unit')} changed too. Assess those with --start or --units.")
    old, new = gathered.current.copy(), gathered.current.copy()
    old[changes.unit[batch][::-1]], new[changes.unit[batch]] = changes.old[batch][::-1], changes.new[batch]
    listed = list_changes(loaded, gathered.units, old, new)

    cohorts, days, silent = _cohorts(gathered, loaded, changes, first, last)
    clusters = cluster(np.arange(count), gathered.neighbours, wanted_clusters(count))
    facts = _facts(gathered, loaded)
    effects = [controlled_effect(each, facts, clusters) for each in cohorts]
    touched = ~changed & (exposure(changed, gathered.neighbours) > _TOUCHED)
    around = [
        [replace(main[0], treated=touched & ~np.isin(np.arange(count), changes.unit))] for main in cohorts if main
    ]
    spillovers = [controlled_effect(each, facts, clusters) for each in around] if touched.any() else []
    if gathered.neighbours is None:
        notes.append("The spec names no neighbours, so a gain may have been taken from the controls.")
    if effects[0] is not None and effects[0].pre_trend:
        notes.append(
            f"Before the change, these units already drifted by {effects[0].pre_trend:+.2%} a day against the others. "
            "The interval allows for that drift going on."
        )
    obstacle = "Units have gone silent since, which may be the change's doing." * silent
    if days[0] < FEWEST_DAYS or not days[1]:
        obstacle = (
            f"There is no usable control: the log needs {FEWEST_DAYS} whole days before the change, and one after."
        )
    elif effects[0] is None:
        obstacle = (
            f"There is no usable control: it takes {FEWEST_CONTROLS} units with data on both sides, and no change of "
            "their own from a few days before."
        )
    return Assessment(loaded, gathered, int(first.min()), days, changed, listed, effects, spillovers, obstacle, notes)


def _read_units(source: Any, spec: Spec, log: Log) -> np.ndarray:
    """Of a trial's or a plan's table, only the units that it changes count."""
    marks = {"arm": "hold", "status": "kept"}
    columns = [Column(spec.unit_name, "text"), *(Column(name, "text", required=False) for name in marks)]
    table = read_table(source, columns, spec)
    frame = table.frame.drop_nulls(spec.unit_name)
    for name in marks.keys() & frame.columns:
        frame = frame.filter(pl.col(name).str.to_lowercase().ne_missing(marks[name]))
    unit = positions(frame[spec.unit_name], log.units)
    if not len(unit) or (unit < 0).any():
        unknown = listing(frame[spec.unit_name].filter(unit < 0), 3) or "any changed unit of it"
        raise InputError(f"{table.name}: the log does not have {unknown}. Name the units as the log does.")
    return np.isin(np.arange(len(log.units)), unit)


def _pick_batch(changes: Changes, named: np.ndarray | None, start: int | None, log: Log, spec: Spec) -> np.ndarray:
    """Which changes are assessed: those of one day, and of the busy days next to it."""
    if start is not None and not log.start < start < log.end:
        raise InputError(
            f"The start, {shown(start, spec)}, is not inside the log, which runs from {shown(log.start, spec)} to "
            f"{shown(log.end, spec)}. Correct it, or add the missing days."
        )
    possible = np.ones(len(changes.unit), bool) if named is None else named[changes.unit]
    step = max(DAY, log.period)
    if start is not None:
        possible &= changes.time > start - log.period
        if named is not None:
            return possible & (changes.time < start + step)
        possible &= (possible & (changes.time < start + step)).any()
    days, counts = np.unique(changes.day[possible], return_counts=True)
    if not len(days):
        when = "" if start is None else f" in the day from {shown(start, spec)}"
        raise InputError(
            f"The log shows no change of a knob{when}. For another kind of change, give --units and --start."
        )
    if named is not None:
        return possible & (np.append(np.diff(changes.unit), 1) != 0)
    peak = 0 if start is not None else len(days) - 1 - counts[::-1].argmax()
    busy = days[counts >= max(_SAME_BATCH * counts[peak], 1)]
    run = np.cumsum(np.diff(busy, prepend=busy[0]) > 1)
    return possible & np.isin(changes.day, busy[run == run[busy == days[peak]]])


def _cohorts(
    log: Log, spec: Spec, changes: Changes, first: np.ndarray, last: np.ndarray
) -> tuple[list[list[Cohort]], tuple[int, int], bool]:
    """For each measure, a cohort for each day of the batch, the largest first. Also its days, and its silence."""
    changed, step = np.isfinite(first), max(DAY, log.period)
    day = np.where(changed, first - first.min(), -step) // step
    spread = exposure(changed, log.neighbours) * ~changed
    cohorts: list[list[Cohort]] = [[] for _ in range(len(spec.measures) + bool(spec.reward.weight))]
    spans, silent = [], False
    for number in sorted(np.unique(day[changed]), key=lambda each: -np.count_nonzero(day == each)):
        treated = day == number
        begin, since = int(first[treated].min()), int(np.median(last[treated]))
        since = max(since, int(first[treated].max()))
        before, after = min(_DAYS_BEFORE, (begin - log.start) // step), min(_DAYS_AFTER, (log.end - since) // step)
        spans.append((before, after))
        if before < FEWEST_DAYS or not after:
            continue
        starts = np.concatenate([begin + step * np.arange(-before, 0), since + step * np.arange(after)])
        means, weights = daily_means(log, starts, step)
        during = (changes.time > begin - _SETTLING * step) & (changes.time < starts[-1] + step)
        controls = ~changed & ~np.isin(np.arange(len(changed)), changes.unit[during])
        if np.count_nonzero(untouched := controls & (spread <= _TOUCHED)) >= _ENOUGH_UNTOUCHED:
            controls = untouched
        lost = np.isnan(means[0, :, -1]) & (weights[0, :, :before].sum(axis=1) > 0)
        silent |= bool(controls.any() and has_gone_silent(lost[treated].mean(), lost[controls].mean()))
        # A unit that the change took down at once never logged its new setting, and so passes for a control.
        vanished = controls & ~np.isnan(means[0, :, before - 1]) & np.isnan(means[0, :, before:]).all(axis=1)
        silent |= bool(vanished.sum() > _VANISHED * changed.sum())
        again = np.full(len(changed), np.inf)  # a unit that changed again counts until then
        later = changes.time > np.where(treated, last, np.inf)[changes.unit]
        np.minimum.at(again, changes.unit[later], changes.time[later])
        means[:, starts + step > again[:, None]] = np.nan
        for index, each in enumerate(cohorts):
            each.append(Cohort(means[index], weights[index], before, treated, controls, spread * (spread > _TOUCHED)))
    return cohorts, next((span for span in spans if span[0] >= FEWEST_DAYS and span[1]), spans[0]), silent


def _facts(log: Log, spec: Spec) -> np.ndarray:
    """The static facts as numbers: a band or a kind of site may have a trend of its own."""
    texts = [name for name in spec.static if log.facts[name].dtype == pl.String]
    kinds = [
        log.facts[name].to_dummies(drop_first=True) for name in texts if 1 < log.facts[name].n_unique() <= _MOST_KINDS
    ]
    numbers = [log.facts[name].to_frame() for name in spec.static if name not in texts]
    return np.column_stack([np.empty((len(log.units), 0)), *(each.to_numpy() for each in kinds + numbers)])
