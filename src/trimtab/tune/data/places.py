"""The static facts that place a unit, found by their names."""

import re
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float

ROLES = {
    "east": r"x|east(ing)?|lon|lng|long(itude)?",
    "north": r"y|north(ing)?|lat(itude)?",
    "bearing": r"az(imuth)?|bearing",
    "carrier": r"band|carrier|freq(uency)?|(e|nr)?arfcn(dl)?|layer",
}
_KILOMETRES_A_DEGREE = 111.2
_KILOMETRES = {"km": 1.0, "m": 0.001}  # by the end of a column's name
_ONE_SITE = 0.05  # kilometres, within which antennas share a mast or a roof
_NEXT_SITES = 6  # the first ring of a hexagonal grid
# Kilometres between sites in the usual urban and rural cases of 3GPP's studies (TR 36.814, cases 1 and 3).
_DENSE, _SPARSE = 0.5, 1.732


def named_fact(facts: pl.DataFrame, role: str) -> pl.Series | None:
    """The first fact with a name for `role`, in any case, and with other words around it as in `site_lat`."""
    pattern = re.compile(rf"(.*[ _.-])?({ROLES[role]})([ _.-].*)?", re.IGNORECASE)
    named = (cells for cells in facts if pattern.fullmatch(cells.name))
    return next((cells for cells in named if role == "carrier" or cells.dtype.is_float()), None)


class Places(NamedTuple):
    """Positions on a flat map. NaN where a unit has none."""

    x: Float[np.ndarray, " units"]
    y: Float[np.ndarray, " units"]
    kilometres: float | None  # in one step of either, where the columns' names tell

    @classmethod
    def find(cls, facts: pl.DataFrame) -> Places | None:
        east, north = named_fact(facts, "east"), named_fact(facts, "north")
        if east is None or north is None or not (east.is_not_null() & north.is_not_null()).any():
            return None
        x, y = east.to_numpy(), north.to_numpy()
        if "lat" not in north.name.lower() or np.nanmax(np.abs(y)) > 90:
            return cls(x, y, _KILOMETRES.get(re.split("[ _.-]", east.name.lower())[-1]))
        lost = (x == 0) & (y == 0)  # what many inventories hold for a site that was never surveyed
        y = np.where(lost & ~lost.all(), np.nan, y)
        return cls(x * np.cos(np.radians(np.nanmedian(y))), y, _KILOMETRES_A_DEGREE)


def _site_spacing(facts: pl.DataFrame) -> Float[np.ndarray, " units"]:
    """The mean distance in kilometres to the next sites. NaN where the facts give no position, or not its unit."""
    from scipy.spatial import KDTree

    spacing, places = np.full(len(facts), np.nan), Places.find(facts)
    if places is None or places.kilometres is None:
        return spacing
    place = np.column_stack([places.x, places.y]) * places.kilometres
    placed = np.isfinite(place).all(axis=1)
    sites = np.unique(place[placed], axis=0)
    sites = np.delete(sites, KDTree(sites).query_pairs(_ONE_SITE, output_type="ndarray")[:, 1], axis=0)
    if len(sites) > _NEXT_SITES:
        spacing[placed] = KDTree(sites).query(place[placed], 1 + _NEXT_SITES)[0][:, 1:].mean(axis=1)
    return spacing


def sparsities(facts: pl.DataFrame) -> Float[np.ndarray, " units"]:
    """From 0 in a town, where cells overlap, to 1 in the country, where a user may have one. Halfway if unknown."""
    return np.nan_to_num(np.interp(_site_spacing(facts), [_DENSE, _SPARSE], [0, 1]), nan=0.5)
