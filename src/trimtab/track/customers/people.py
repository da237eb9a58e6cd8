"""The list of customers: their groups, and who has opted out."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from trimtab.errors import InputError
from trimtab.io.tables.names import quote
from trimtab.io.tables.read import Column, Table, read_header, read_table
from trimtab.track.data.frames import CUSTOMER
from trimtab.track.spec.schema import TrackSpec

OPT_OUT = "opt_out"
_YES, _NO = ("yes", "y", "true", "1", "x"), ("no", "n", "false", "0")


@dataclass(frozen=True)
class CustomerList:
    table: Table[pl.DataFrame]
    group: Int[np.ndarray, " customers"]
    willing: Bool[np.ndarray, " customers"]
    sizes: Int[np.ndarray, " groups"]

    @property
    def willing_share(self) -> Float[np.ndarray, " groups"]:
        return np.bincount(self.group, self.willing) / self.sizes


def read_customers(source: Any, spec: TrackSpec, groups: list[str]) -> CustomerList:
    columns = [Column(CUSTOMER, "text"), Column(OPT_OUT, "text", False, _YES + _NO)]
    columns += [Column(spec.group, "text", True, groups)] if spec.group else []
    table = read_table(source, columns, spec, key=[CUSTOMER], name="the customers")
    if OPT_OUT not in table.frame:
        for title in read_header(source, spec, columns):
            if re.search(r"opt(ed|s)?[ _-]?(out|in)|consent", title, re.IGNORECASE):
                raise InputError(
                    f"{table.name}: column {quote(title)} looks like opt-outs, which would be ignored. "
                    f"Call it {OPT_OUT!r}, with 'yes' for those who stay on the default tariff."
                )
    if spec.group and len(lost := table.frame.filter(pl.col(spec.group).is_null())):
        raise InputError(f"{table.name}: customer {quote(lost[CUSTOMER][0])} has no {spec.group!r}. Fill it in.")
    frame = table.frame
    willing = ~frame[OPT_OUT].is_in(_YES).fill_null(False).to_numpy() if OPT_OUT in frame else np.ones(len(frame), bool)
    group = frame[spec.group].cast(pl.Enum(groups)).to_physical().to_numpy() if spec.group else np.zeros(len(frame))
    sizes = np.bincount(group.astype(int), minlength=len(groups))
    if not sizes.all():
        raise InputError(f"{table.name}: no customer is in group {quote(groups[sizes.argmin()])}. List every customer.")
    return CustomerList(table, group.astype(np.uint8), willing, sizes)
