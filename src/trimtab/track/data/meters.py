"""Raw readings of many meters, on one grid of periods."""

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float, Int

from trimtab.errors import InputError
from trimtab.io.tables.read import Column, scan_table
from trimtab.track.data.frames import TimedRows, given_shares, share_columns
from trimtab.track.data.history import find_grid, join_file
from trimtab.track.spec.schema import TrackSpec


@dataclass(frozen=True)
class Meters:
    """Readings, sorted by meter and time."""

    names: list[str]  # also those with no usable reading
    meter: Int[np.ndarray, " readings"]
    period: Int[np.ndarray, " readings"]  # a position in `stamps`
    load: Float[np.ndarray, " readings"]
    shares: Float[np.ndarray, "readings tariffs"]
    stamps: Int[np.ndarray, " periods"]  # seconds, stamped as the spec says
    seconds: int  # the length of a period
    covariates: Float[np.ndarray, "periods covariates"]
    source: str
    left_out: Counter[str]
    notes: list[str]


def read_meters(source: Any, spec: TrackSpec, meter: str) -> Meters:
    """Tariffs and covariates stand beside the readings, or come from the spec's joined files."""
    joined = {name for join in spec.join for name in join.columns}
    own_tariffs = [each for each in share_columns(spec, bool(spec.tariff)) if each.name not in joined]
    own_covariates = [name for name in spec.covariates if name not in joined]
    columns = [Column(spec.time, "time"), Column(spec.load, "number"), *own_tariffs]
    columns += [Column(name, "number") for name in own_covariates]
    if meter in [each.name for each in columns]:
        raise InputError(f"The meter's column {meter!r} has another use in the spec. Name the column of meter ids.")
    table = scan_table(source, [Column(meter, "text"), *columns], spec, key=[meter, spec.time])
    left_out, notes = Counter(table.left_out), list(table.notes)
    names = table.frame.select(pl.col(meter).unique().sort()).collect().to_series()
    frame = table.frame.with_columns(
        pl.col(meter).cast(pl.Enum(names)).to_physical(),
        pl.col(spec.time).to_physical(),
        *(pl.col(each.name).cast(pl.Enum(spec.tariffs)).to_physical() for each in own_tariffs if each.values),
    ).collect()
    left_out[f"no {spec.load!r}"] += frame[spec.load].null_count()
    frame = frame.drop_nulls(spec.load).sort(meter, spec.time)
    if frame.is_empty():
        raise InputError(f"{table.name}: the column {spec.load!r} is empty. Export it again.")

    means = frame.sort(spec.time).group_by(spec.time, maintain_order=True).agg(pl.col(own_covariates).mean())
    periods = TimedRows(
        table.name, {name: means[name].to_numpy() for name in own_covariates}, means[spec.time].to_numpy()
    )
    grid = find_grid(periods, spec)
    for join in spec.join:
        join_file(periods, spec, join, grid)
    notes += periods.notes

    rows = TimedRows(table.name, {}, frame[spec.time].to_numpy(), left_out)
    rows.columns = {meter: frame[meter].to_numpy(), spec.load: frame[spec.load].to_numpy()}
    rows.columns |= {
        each.name: frame[each.name].cast(pl.Float32).to_numpy() for each in own_tariffs if each.name in frame
    }
    del frame
    rows.leave_out(~np.isin(rows.stamps, periods.stamps), f"a time off the grid of {grid.period // 60} minutes")
    period = np.searchsorted(periods.stamps, rows.stamps)
    if spec.tariff in joined:
        rows.columns[spec.tariff] = periods.columns[spec.tariff][period]
    shares = given_shares(rows, spec)
    if shares is None:
        notes.append(f"The readings name no tariffs, so all count as on {spec.default}.")
        shares = np.tile(np.eye(len(spec.tariffs))[spec.default_index], (len(period), 1))
    told = ~np.isnan(shares[:, 0])
    rows.leave_out(~told, "no tariff")
    if not told.any():
        raise InputError(f"{table.name}: no reading has a tariff. Check the spec's columns and joined files.")
    return Meters(
        names.to_list(),
        rows.columns[meter].astype(np.int64),
        period[told],
        rows.columns[spec.load],
        shares[told],
        periods.stamps // 10**6,
        grid.period,
        periods.table(spec.covariates),
        table.name,
        +left_out,
        notes,
    )
