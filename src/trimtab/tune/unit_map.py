"""The map in a plan's or a trial's report."""

from collections.abc import Mapping

import numpy as np
import polars as pl

from trimtab.io.page import Map
from trimtab.tune.data.log import Fleet
from trimtab.tune.data.places import Places, named_fact
from trimtab.tune.planning.allowed import differs
from trimtab.tune.spec.schema import Spec


def change_labels(spec: Spec, old: np.ndarray, new: np.ndarray) -> pl.DataFrame:
    """For each knob, "4 → 6" in the units where it changes, and null in the others."""
    moved, before, after = differs(new, old), spec.space.to_frame(old), spec.space.to_frame(new)
    return pl.select(
        pl.when(pl.Series(moved[:, knob]))
        .then(value_labels(before[name]) + " → " + value_labels(after[name]))
        .alias(name)
        for knob, name in enumerate(spec.space.names)
    )


def setting_labels(spec: Spec, old: np.ndarray, new: np.ndarray) -> dict[str, pl.Series]:
    """For a table's knob columns: the change where there is one, and elsewhere the value."""
    changes = change_labels(spec, old, new)
    return {cells.name: changes[cells.name].fill_null(value_labels(cells)) for cells in spec.space.to_frame(new)}


def value_labels(values: pl.Series) -> pl.Series:
    return values if values.dtype == pl.String else values.round_sig_figs(7).cast(pl.String).str.strip_suffix(".0")


def unit_map(
    spec: Spec, fleet: Fleet, settings: np.ndarray, figures: pl.DataFrame, layers: Mapping[str, str]
) -> list[Map]:
    """The map of `settings`, or nothing where the units have no positions.

    `figures` has a row for each unit, which a click shows. Its floats are gains. `layers` names those of its columns to
    colour by, each with its label. The change in each knob can be coloured by too.
    """
    if (places := Places.find(fleet.facts)) is None:
        return []
    (x, y, kilometres), bearing = places, named_fact(fleet.facts, "bearing")
    moved, labels = differs(settings, fleet.current), change_labels(spec, fleet.current, settings)
    colours = {label: figures[name] for name, label in layers.items() if name in figures.columns}
    for knob in np.flatnonzero(moved.any(axis=0)):
        name, step = spec.space.names[knob], np.nan_to_num(settings[:, knob] - fleet.current[:, knob])
        colours[f"change in {name}"] = labels[name] if spec.space.unordered[knob] else pl.Series(step * moved[:, knob])
    pairs = np.zeros((0, 2), int)
    if (links := fleet.neighbours) is not None:
        pairs = np.column_stack([links.unit, links.neighbour])[np.argsort(-links.weight, kind="stable")]
    shown = {layers.get(cells.name, cells.name): cells for cells in figures}
    gains = {label: "+.1%" for label, cells in shown.items() if cells.dtype.is_float()}
    details = pl.DataFrame(shown | {cells.name: cells for cells in labels if cells.count()})
    unplaced = np.count_nonzero(np.isnan(x + y))
    caption = f"{unplaced:,} of the units have no position, and are not drawn." if unplaced else ""
    azimuth = None if bearing is None else bearing.to_numpy()
    return [Map(fleet.units, x, y, azimuth, kilometres, pl.DataFrame(colours), details, pairs, "", caption, gains)]
