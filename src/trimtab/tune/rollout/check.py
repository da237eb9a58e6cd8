"""What a log can teach, before any model is fitted."""

import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from trimtab.io.page import Block, DataTable, Heading, Verdict, write_page
from trimtab.io.store.atomic import new_folder, write_json
from trimtab.io.tables.names import listing
from trimtab.tune.data.gather import gather
from trimtab.tune.data.log import Log, Rows
from trimtab.tune.data.moments import counted, shown
from trimtab.tune.evaluation.trials.cost import exploring_cost
from trimtab.tune.rollout.pages import note_blocks
from trimtab.tune.rollout.variation import Blocks, Variation, correlation, measure_variation, within
from trimtab.tune.spec.schema import Spec, load_spec

if TYPE_CHECKING:
    from trimtab.tune.model import Source, SpecSource

FOLDER_KIND = "check"
_TOGETHER = _LEAK = 0.9  # correlations that inflate a variance fivefold
_JOINT_LEAK = 0.98  # the R² of an identity, less the rounding of an export
_SAMPLE_ROWS = 100_000


@dataclass(frozen=True, eq=False)
class Findings:
    extent: str
    knobs: pl.DataFrame  # `within_spread` is a part of the range, and `detectable_gain` that of a typical move
    together: list[tuple[str, str]]
    leaks: list[str]
    missing_rows: float  # the part of the rows that units lack between their first and last
    warnings: list[str]
    left_out: dict[str, int]
    notes: list[str]

    @property
    def smallest_gain(self) -> float | None:
        """The least gain from one knob that the log is likely to show, or None if it can show none."""
        return min(self.knobs["detectable_gain"].drop_nulls(), default=None)

    @property
    def verdict(self) -> str:
        gains = self.knobs["detectable_gain"].drop_nulls()
        if not len(gains) and self.knobs["changes"].sum():
            return "This log cannot show a knob's effect: it is too short, its reward is flat, or knobs move as one."
        if not len(gains):
            return "This log cannot show any knob's effect within a unit. Vary the settings with `tune explore`."
        spread = f", and {max(gains):.2%} for the hardest" if len(gains) > 1 else ""
        return (
            f"This log can show the effect of {len(gains)} of {len(self.knobs)} knobs. The smallest gain that it could "
            f"detect is about {min(gains):.2%} for the best measured knob{spread}."
        )

    @property
    def summary(self) -> dict[str, Any]:
        knobs = {row.pop("knob"): row for row in self.knobs.to_dicts()}
        others = {name: value for name, value in vars(self).items() if name not in ("extent", "knobs")}
        return {"smallest_gain": self.smallest_gain, "knobs": knobs, **others}

    def __str__(self) -> str:
        width = max(4, *map(len, self.knobs["knob"]))
        lines = [f"{'knob':<{width}}  units moved   changes  values  spread  detectable gain"]
        for knob, units, changes, values, spread, gain in self.knobs.rows():
            shown_gain = "none" if gain is None else f"{gain:.2%}"
            lines.append(
                f"{knob:<{width}}  {units:>11,}  {changes:>8,}  {values:>6,}  {spread:>6.0%}  {shown_gain:>15}"
            )
        return "\n".join([self.verdict, self.extent, "", *lines, "", *(f"- {each}" for each in self.warnings)]).strip()

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write summary.json and report.html."""
        caption = "Spread is within units, as a part of the range. A detectable gain is found four times in five."
        blocks: list[Block] = [
            Verdict(self.verdict, self.extent, "neutral" if self.smallest_gain else "bad"),
            DataTable(self.knobs, "Knobs", caption, {"within_spread": ".0%", "detectable_gain": ".2%"}),
            Heading("Findings"),
            *note_blocks(self.warnings + self.notes, self.left_out),
        ]
        with new_folder(folder, FOLDER_KIND) as staged:
            write_json(self.summary, staged / "summary.json")
            write_page(staged / "report.html", "Log check", blocks)


def check_log(log: "Source", spec: "SpecSource") -> Findings:
    """How much each knob varied, which move together, which counters leak the reward, and what is missing."""
    loaded = load_spec(spec)
    gathered = gather(log, loaded)
    parts, gaps, leaks = [], _Gaps(gathered, loaded), None
    for read in gathered.parts:
        rows = read()
        parts.append(Blocks.of(rows))
        gaps.add(rows)
        if leaks is None:
            leaks = _leaks(rows.take(np.arange(min(len(rows), _SAMPLE_ROWS))), loaded)
    assert leaks is not None
    variation, names = measure_variation(Blocks.join(parts), loaded.space), loaded.space.names
    knobs = pl.DataFrame(
        {
            "knob": names,
            "units_moved": variation.moved_units,
            "changes": variation.changes,
            "values": variation.values,
            "within_spread": variation.spread.round(4),
            "detectable_gain": variation.detectable.round(6),
        }
    ).fill_nan(None)
    together = [
        (names[one], names[other]) for one, other in np.argwhere(np.triu(np.abs(variation.together), 1) > _TOGETHER)
    ]
    warnings = _knob_warnings(variation, names, together, len(gathered.units))
    warnings += list(dict.fromkeys(leaks.values())) or ["No counter leaks the reward."] * bool(loaded.counters)
    extent = (
        f"{gaps.rows.sum():,} usable rows of {counted(len(gathered.units), 'unit')}, "
        f"one every {_span(gathered.period)}, from {shown(gathered.start, loaded)} to {shown(gathered.end, loaded)}."
    )
    notes = gathered.notes + exploring_cost(gathered, loaded)
    return Findings(
        extent, knobs, together, list(leaks), gaps.missing, warnings + gaps.warnings(), gathered.left_out, notes
    )


def _span(seconds: float) -> str:
    size, name = next(each for each in ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s")) if seconds >= each[0])
    return f"{seconds / size:.3g} {name}"


def _knob_warnings(variation: Variation, names: list[str], together: list[tuple[str, str]], units: int) -> list[str]:
    def those(mask: np.ndarray) -> str:
        return listing(names[knob] for knob in np.flatnonzero(mask))

    moved = variation.moved_units
    found = [
        (moved == 0, "Never changed within a unit, so only differences between units speak for them: {}."),
        ((moved > 0) & (moved < min(20, units / 5)), "Changed in few units, which may not speak for the rest: {}."),
        (variation.by_calendar > 0.5, "Changed in most units on the same days, so hard to tell from drift: {}."),
    ]
    warnings = [text.format(those(mask)) for mask, text in found if mask.any()]
    warnings += [
        f"'{one}' and '{other}' move together, so their effects cannot be told apart." for one, other in together[:10]
    ]
    if len(together) > 10:
        warnings.append(f"So do {len(together) - 10:,} more pairs.")
    return warnings + ["No two knobs always move together."] * bool(not together and np.count_nonzero(moved) > 1)


def _leaks(rows: Rows, spec: Spec) -> dict[str, str]:
    """Counters that give the reward away within a unit, each with a sentence. Products show on a log scale."""
    advice = "A model should not take that for context."
    parts = spec.reward.inputs("")
    found = {
        name: f"Counter '{name}' is part of the reward's expression. {advice}"
        for name in spec.counters
        if name in parts
    }
    values = np.column_stack([rows.reward, rows.counters])
    for scaled in (values, np.log(np.where(values > 0, values, np.nan))):
        strength = np.zeros(len(spec.counters))
        for index, name in enumerate(spec.counters):
            pair = _centred(scaled[:, [0, index + 1]], rows.unit)
            strength[index] = correlation(pair[:, :1], pair[:, 1:])[0, 0] if len(pair) >= 30 else 0.0
            if abs(strength[index]) > _LEAK:
                text = f"Counter '{name}' leaks the reward (correlation {strength[index]:+.2f} within units). {advice}"
                found.setdefault(name, text)
        rest = [index for index, name in enumerate(spec.counters) if name not in found and strength[index]]
        joint = _centred(scaled[:, [0, *(index + 1 for index in rest)]], rows.unit)
        if len(rest) > 1 and len(joint) >= 30 * len(rest):
            links = correlation(joint, joint)
            pull = np.linalg.pinv(links[1:, 1:], 1e-9) @ links[0, 1:]
            if pull @ links[0, 1:] > _JOINT_LEAK:
                names = [spec.counters[index] for index, size in zip(rest, pull, strict=True) if abs(size) > 0.1]
                found |= dict.fromkeys(names, f"Counters {listing(names)} together give the reward away. {advice}")
    return found


def _centred(values: np.ndarray, unit: np.ndarray) -> np.ndarray:
    whole = ~np.isnan(values).any(axis=1)
    centred = within(values[whole], unit[whole])
    return centred * (np.abs(centred) > 1e-9 * np.abs(values[whole]))


class _Gaps:
    def __init__(self, log: Log, spec: Spec) -> None:
        self.log, self.spec = log, spec
        self.rows, self.last = np.zeros(len(log.units), int), np.zeros(len(log.units), int)
        self.empty = np.zeros(len(spec.counters) + len(spec.guardrails))
        self.skipped, self.longest = 0, (0, 0, 0)

    def add(self, rows: Rows) -> None:
        self.rows += np.bincount(rows.unit, minlength=len(self.rows))
        self.last[rows.unit] = rows.time
        self.empty += np.concatenate([np.isnan(each).sum(axis=0) for each in (rows.counters, rows.guardrails)])
        gaps = np.diff(rows.time, append=0) * (np.diff(rows.unit, append=-1) == 0)
        steps = gaps / self.log.period
        # Where rows come at irregular times, only a long silence is a gap.
        least = 1.5 if (np.abs(steps - np.rint(steps)) > 0.05).sum() <= 0.05 * np.count_nonzero(gaps) else 20
        self.skipped += int((np.rint(steps[steps > least]) - 1).sum())
        row = gaps.argmax()
        self.longest = max(self.longest, (int(gaps[row]) - self.log.period, int(rows.unit[row]), int(rows.time[row])))

    @property
    def missing(self) -> float:
        return round(self.skipped / (self.skipped + int(self.rows.sum())), 6)

    def warnings(self) -> list[str]:
        log, found = self.log, []
        if self.skipped:
            length, unit, time = self.longest
            found.append(
                f"Gaps: {self.skipped:,} rows ({self.missing:.1%}) are missing or left out. The longest gap is "
                f"{_span(length)}, in '{log.units[unit]}' from {shown(time + log.period, self.spec)}."
            )
        stopped = (self.rows > 0) & (log.end - self.last > max(2 * log.period, 86_400 + log.period))
        for units, what in ((self.rows == 0, "have no usable row"), (stopped, "stop over a day before the log's end")):
            if units.any():
                found.append(
                    f"Gaps: {units.sum():,} of the units {what}: {listing(np.array(log.units)[units].tolist(), 3)}."
                )
        for name, count in zip([*self.spec.counters, *self.spec.guardrails], self.empty, strict=True):
            if count > 0.01 * self.rows.sum():
                found.append(f"Gaps: '{name}' is missing in {count / self.rows.sum():.0%} of the rows.")
        return found or ["The log has no gaps."]
