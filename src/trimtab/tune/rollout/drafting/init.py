"""A first spec, drafted from a log's columns."""

import os
import re
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
import tomli_w

from trimtab.errors import InputError
from trimtab.io.store.atomic import new_file
from trimtab.io.tables.names import listing, squash, suggest
from trimtab.io.tables.read import read_all
from trimtab.io.tables.spec import CommonSpec, check_spec
from trimtab.tune.rollout.drafting.roles import Roles, guess_roles, is_identifier
from trimtab.tune.rollout.drafting.sample import read_sample
from trimtab.tune.rollout.drafting.side_roles import guess_neighbours, guess_settings, unit_column
from trimtab.tune.spec.expression import Expression

if TYPE_CHECKING:
    from trimtab.tune.model import Source

_MOST_VALUES = 40  # more than any enumeration of TS 36.331 has
_USERS = re.compile(r"(^|[^a-z])(users|ues|subscribers)$|rrc.?conn.?(mean|avg)", re.IGNORECASE)
_REWARD = re.compile(r"throughput|thp|reward|bits.?per|rate$", re.IGNORECASE)
# The one name that states its own goal. A "rate" may be one of drops, and a "throughput_time" is a delay.
_THROUGHPUT = re.compile("(dl|ul|user|cell|mean|avg)*throughput(dl|ul|[kmg]?bps)*")
_FAULT = re.compile(r"drop|fail|error|loss", re.IGNORECASE)


@dataclass(frozen=True)
class Draft:
    text: str
    roles: Roles
    to_do: list[str]  # what the spec still lacks
    extent: str  # how many units and rows were found
    notes: list[str]

    def write(self, path: str | os.PathLike[str]) -> None:
        """A spec is edited by hand, so one that exists is never replaced."""
        with new_file(path, None) as temporary:
            temporary.write_text(self.text, encoding="utf-8")


def draft_spec(
    log: "Source",
    *,
    settings: Sequence[str | os.PathLike[str]] = (),
    static_table: str | os.PathLike[str] | None = None,
    neighbours: str | os.PathLike[str] | None = None,
    settings_date: str | None = None,
    reward: str | None = None,
    goal: str | None = None,
    unit: str | None = None,
    time: str | None = None,
    timezone: str = "UTC",
    date_order: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    folder: str | os.PathLike[str] = ".",
) -> Draft:
    """Guess each column's role. `settings` are snapshots or change logs, and `folder` is where the spec will be."""
    given = {"date_order": date_order, "encoding": encoding, "decimal": decimal}
    options = check_spec({"timezone": timezone, **given}, CommonSpec, "The options")
    if goal not in (None, "max", "min"):
        raise InputError(f"The goal is '{goal}'. Use max or min.")
    goal = goal or ("max" if _THROUGHPUT.fullmatch(squash(reward or "")) else None)
    sample = read_sample(log, options, unit, time)
    frame, name = sample.frame, sample.name
    roles = guess_roles(frame, name, sample.unit, sample.time)
    units = frame[roles.unit].drop_nulls().unique() if roles.unit else None
    apart = guess_settings(list(map(str, settings)), units, options, settings_date)
    seen = {knob: frame[knob] for knob in roles.knobs} | {knob: apart.seen(knob) for knob in apart.values}
    tables: dict[str, dict[str, Any]] = {}
    if static_table is not None and units is not None:
        facts = read_all(static_table, options)
        key = unit_column(facts.frame, units, facts.name)
        tables["static_table"] = {"files": _relative(static_table, folder), "unit": key}
        roles.static += [
            cells.name for cells in facts.frame.drop(key) if _is_fact(cells) and cells.name not in frame.columns
        ]
    if (neighbours := neighbours or _beside(log, "neighbours.csv")) and units is not None:
        tables["neighbours"] = {"files": _relative(neighbours, folder), **guess_neighbours(neighbours, units, options)}
    identifiers = [name for name in (*seen, *roles.static, *roles.counters) if is_identifier(name)]
    seen = {name: cells for name, cells in seen.items() if name not in identifiers}
    roles.knobs = list(seen)
    numbers = [cells.name for cells in frame if cells.dtype == pl.Float64]
    inputs = [] if reward is None else _reward_columns(reward, numbers, name)
    weight = next((each for each in roles.counters if _USERS.search(each) and each != reward), None)
    roles.knobs = [each for each in roles.knobs if each != reward]
    for names in (roles.static, roles.counters, roles.unused):
        names[:] = [each for each in names if each not in (*seen, *inputs, *identifiers)]
    roles.unused += identifiers

    lines = _comment("Drafted by `trimtab tune init`. Each role is a guess: read it through, then run `tune check`.")
    lines += ["", _key("unit", roles.unit) if roles.unit else "# The log is of one unit."]
    lines += [_key(key, value) for key, value in ({"time": roles.time} | sample.keys).items()]
    lines += [_key("timezone", timezone) + "  # of times that are written without one"]
    lines += [_key(key, value) for key, value in given.items() if value]
    lines += [
        "",
        *_comment("The same in all of a unit's rows. Make a knob of any that you can set."),
        _key("static", roles.static),
    ]
    lines += ["", *_comment("Measured over time. The reward may stay in this list."), _key("counters", roles.counters)]
    if roles.unused:
        lines += [
            "",
            *_comment(f"Not used, being constant, empty, an identifier or a time: {listing(roles.unused, 50)}"),
        ]
    if "neighbours" not in tables:
        lines += ["", '# neighbours = "neighbours.csv"  # columns unit, neighbour and, optionally, weight']
    lines += ["", *_reward(roles, reward, inputs != [reward], goal, weight)]
    for table, keys in tables.items():
        lines += ["", f"[{table}]", *(_key(key, value) for key, value in keys.items())]
    if settings:
        files = {"snapshots": apart.snapshots, "changes": apart.changes}
        lines += ["", "[settings]"]
        lines += [_key(key, [_relative(file, folder) for file in names]) for key, names in files.items() if names]
        lines += [_key(key, name) for key, name in apart.columns.items()]
    for counter in filter(_FAULT.search, roles.counters[:200]):
        lines += ["", "# To keep this from getting worse by over 2%, remove the three # signs."]
        lines += [f"# {_header('guardrails', counter)}", '# goal = "min"', "# tolerance = 0.02"]
        break
    lines += ["", *_comment("A knob's values are those of the log. Widen them to what is legal, and add max_change.")]
    for knob in roles.knobs:
        lines += ["", _header("knobs", knob), *(_key(key, value) for key, value in _values(seen[knob]).items())]
    to_do = [] if reward else ["name the reward's column in [reward]"]
    to_do += [] if goal else ['set its goal in [reward] to "max" or "min"']
    if not roles.knobs:
        to_do.append("add the knobs, or draft again with --settings")
        lines += ["", "# [knobs.tilt]", "# min = 0", "# max = 12", "# step = 1"]
    extent = sample.extent(1 if units is None else len(units))
    return Draft("\n".join(lines) + "\n", roles, to_do, extent, sample.notes)


def _comment(text: str) -> list[str]:
    return textwrap.wrap(text, 110, initial_indent="# ", subsequent_indent="# ")


def _key(name: str, value: Any) -> str:
    if not isinstance(value, list):
        return tomli_w.dumps({name: value}).strip()
    items = [_key("a", each).removeprefix("a = ") for each in value]
    line = f"{name} = [{', '.join(items)}]"
    return line if len(line) <= 110 else tomli_w.dumps({name: value}).strip()


def _header(table: str, name: str) -> str:
    return tomli_w.dumps({table: {name: {}}}).strip()


def _is_fact(cells: pl.Series) -> bool:
    """Not a constant, a time, or a name of the unit's own."""
    return cells.dtype != pl.Datetime and 1 < cells.n_unique() <= (
        _MOST_VALUES if cells.dtype == pl.String else len(cells)
    )


def _relative(file: str | os.PathLike[str], folder: str | os.PathLike[str]) -> str:
    return Path(os.path.relpath(Path(file).resolve(), Path(folder).resolve())).as_posix()


def _beside(log: "Source", name: str) -> Path | None:
    first = log[0] if isinstance(log, list | tuple) else log
    return found if isinstance(first, str | Path) and (found := Path(first).parent / name).is_file() else None


def _reward_columns(reward: str, numbers: list[str], log: str) -> list[str]:
    """The reward's own column, or those of its formula."""
    try:
        columns = [reward] if reward in numbers else Expression(reward).numbers or [reward]
    except ValueError as error:
        raise InputError(f"{log}: the reward is no column, and {error}.{suggest(reward, numbers)}") from None
    for column in (each for each in columns if each not in numbers):
        raise InputError(f"{log}: there is no column of numbers called '{column}'.{suggest(column, numbers)}")
    return columns


def _reward(roles: Roles, reward: str | None, is_formula: bool, goal: str | None, weight: str | None) -> list[str]:
    likely = [name for name in roles.counters if _REWARD.search(name) and not _FAULT.search(name)]
    hint = f"perhaps {listing(likely, 3)}" if likely else "a column to improve"
    return [
        "[reward]",
        _key("expression" if is_formula else "column", reward) if reward else f'column = ""  # NAME THE REWARD: {hint}',
        _key("goal", goal) if goal else 'goal = ""  # NAME THE GOAL: "max" if more is better, "min" if less is',
        (_key("weight", weight) if weight else '# weight = "users"') + "  # what the mean reward is weighted by",
    ]


def _values(cells: pl.Series) -> dict[str, Any]:
    seen = cells.drop_nulls().unique().sort()
    if cells.dtype == pl.String:
        return {"choices": seen.to_list()}
    values = np.unique([float(f"{value:.7g}") for value in seen] if len(seen) < 10_000 else seen)
    plain = [int(value) if value.is_integer() else value for value in values.tolist()]
    ends = {"min": plain[0], "max": plain[-1]}
    steps = np.diff(values).round(9)
    if len(values) > 2 and np.ptp(steps) == 0:
        return ends | {"step": int(steps[0]) if steps[0].is_integer() else float(steps[0])}
    if len(values) <= _MOST_VALUES:
        return {"values": plain}
    return ends | ({"step": 1} if all(isinstance(value, int) for value in plain) and np.ptp(values) <= 10_000 else {})
