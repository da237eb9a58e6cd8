"""From raw meter readings to groups of like customers, and a history that starts a tracker on them."""

import itertools
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl
import tomli_w
from jaxtyping import Float, Int

from trimtab.errors import InputError
from trimtab.io.store.atomic import new_folder
from trimtab.io.tables.spec import SpecSource, check_spec
from trimtab.io.tables.write import write_csv
from trimtab.track.customers import grouping
from trimtab.track.data.frames import CUSTOMER
from trimtab.track.data.history import MOST_GROUPS
from trimtab.track.data.meters import Meters, read_meters
from trimtab.track.spec.clock import local_times
from trimtab.track.spec.schema import DAY, TrackSpec, load_spec

FOLDER_KIND = "groups"


@dataclass(frozen=True)
class Grouping:
    """Groups are named g1, g2, ... from the most responsive down, and then from the largest load."""

    members: pl.DataFrame  # a row per meter: its group, mean load and response
    summary: pl.DataFrame  # a row per group
    history: pl.DataFrame  # a row per period and group
    spec: TrackSpec  # of that history
    left_out: dict[str, int]
    notes: list[str]

    def write(self, folder: str | os.PathLike[str]) -> None:
        """Write members.csv, groups.csv, history.csv and spec.toml."""
        with new_folder(folder, FOLDER_KIND) as temporary:
            write_csv(self.members, temporary / "members.csv")
            write_csv(self.summary, temporary / "groups.csv")
            write_csv(self.history, temporary / "history.csv")
            keys = self.spec.model_dump(mode="json", exclude_defaults=True)
            (temporary / "spec.toml").write_text(tomli_w.dumps(keys), encoding="utf-8")


def group_meters(readings: Any, spec: SpecSource, meter: str = CUSTOMER, groups: int = 4, seed: int = 0) -> Grouping:
    """Cluster the meters of `readings`, which has a row per meter and period, into at most `groups` groups."""
    if not 1 <= groups <= MOST_GROUPS:
        raise InputError(f"{groups} groups were asked for. Ask for 1 to {MOST_GROUPS}.")
    spec = load_spec(spec)
    keys = spec.model_dump(exclude={"tariff", "join"}) | {"group": spec.group or "group", "size": spec.size or "homes"}
    grouped = check_spec(keys, TrackSpec, "the spec of the groups")
    meters = read_meters(readings, spec, meter)
    local = local_times(meters.stamps - meters.seconds * (spec.stamp == "end"), spec.local_zone)
    day, slot = local // DAY, local % DAY // meters.seconds

    profiles = _profiles(meters, slot)
    push = meters.shares @ np.sign(spec.default_index - np.arange(len(spec.tariffs)))
    responses = _responses(meters, push, day - day.min(), slot)
    group = grouping.cluster(profiles, responses, groups, seed)
    bias, known = grouping.selection_bias(profiles, responses, group, seed), np.isfinite(responses.variances)
    own = {"mean_load": profiles.mean(axis=1), "response": grouping.shrink(responses)}
    effects, sizes = np.where(known, responses.effects, own["response"]), np.bincount(group)
    means = {
        "mean_load": np.bincount(group, own["mean_load"]) / sizes,
        "response": np.bincount(group, effects) / sizes - bias,
    }
    order = np.lexsort([-np.nan_to_num(values).round(9) for values in means.values()])
    group, load = np.argsort(order)[group], meters.load - bias[group[meters.meter]] * push

    names = pl.Series(grouped.group, [f"g{number + 1}" for number in range(group.max() + 1)])
    members = pl.DataFrame({CUSTOMER: meters.names, names.name: names.gather(group)} | own, nan_to_null=True)
    summary = pl.DataFrame({keys["size"]: sizes} | means, nan_to_null=True)[order].insert_column(0, names)
    history = _history(replace(meters, load=load), grouped, names, group, profiles, slot)
    notes = meters.notes + _notes(meters, groups, len(names), bool(known.any()))
    return Grouping(members, summary, history, grouped, dict(+meters.left_out), notes)


def _responses(
    meters: Meters,
    push: Float[np.ndarray, " readings"],
    day: Int[np.ndarray, " periods"],
    slot: Int[np.ndarray, " periods"],
) -> grouping.Responses:
    edges, days = np.searchsorted(meters.meter, np.arange(len(meters.names) + 1)), int(day.max()) + 1
    measured = [
        grouping.measure_response(meters.load[own], push[own], day[meters.period[own]], slot[meters.period[own]], days)
        for own in itertools.starmap(slice, itertools.pairwise(edges))
    ]
    return grouping.Responses(*map(np.array, zip(*measured, strict=True)))


def _profiles(meters: Meters, slot: Int[np.ndarray, " periods"]) -> Float[np.ndarray, "meters slots"]:
    """Each meter's mean load by time of day. Where it has no reading, the mean of those that have stands in."""
    shape = (len(meters.names), DAY // meters.seconds)
    cell = meters.meter * shape[1] + slot[meters.period]
    count, total = (np.bincount(cell, each, shape[0] * shape[1]).reshape(shape) for each in (None, meters.load))
    common = total.sum(axis=0) / np.maximum(count.sum(axis=0), 1)
    return np.where(count > 0, total / np.maximum(count, 1), common)


def _history(
    meters: Meters,
    spec: TrackSpec,
    names: pl.Series,
    group: Int[np.ndarray, " meters"],
    profiles: Float[np.ndarray, "meters slots"],
    slot: Int[np.ndarray, " periods"],
) -> pl.DataFrame:
    """A silent meter counts as its usual load plus what the others of its group are off theirs."""
    sizes, cells = np.bincount(group), len(meters.stamps) * len(names)
    cell = meters.period * len(names) + group[meters.meter]
    count = np.bincount(cell, minlength=cells)
    period, number = np.divmod(np.arange(cells), len(names))
    enough = 2 * count >= sizes[number]
    meters.left_out["in a period when under half of their group reported"] += int(count[~enough].sum())
    if not enough.any():
        raise InputError(f"{meters.source}: in no period did half of a group report. Give readings of the same days.")

    def mean(values: np.ndarray) -> np.ndarray:
        return np.bincount(cell, values, cells) / np.maximum(count, 1)

    usual = np.stack([profiles[group == each].mean(axis=0) for each in range(len(names))])
    load = usual[number, slot[period]] + mean(meters.load - profiles[meters.meter, slot[meters.period]])
    columns = [
        pl.Series(spec.time, meters.stamps[period] * 10**6).cast(pl.Datetime("us", "UTC")),
        names.gather(number),
        pl.Series(spec.size, sizes[number]),
        *(pl.Series(name, mean(meters.shares[:, at])) for at, name in enumerate(spec.tariffs)),
        *(pl.Series(name, meters.covariates[period, at], nan_to_null=True) for at, name in enumerate(spec.covariates)),
        pl.Series(spec.load, load).round_sig_figs(9),
    ]
    return pl.DataFrame(columns).filter(enough)


def _notes(meters: Meters, asked: int, found: int, measured: bool) -> list[str]:
    notes = []
    if found < asked:
        notes.append(
            f"Only {found} of {asked} groups were formed: each needs {grouping.LEAST_MEMBERS} or more like meters."
        )
    if silent := len(meters.names) - len(np.unique(meters.meter)):
        notes.append(f"{silent:,} meters have no usable reading, and are placed as average ones.")
    if not measured:
        notes.append("Tariffs vary on too few days to show a response, so meters are grouped by their load alone.")
    return notes
