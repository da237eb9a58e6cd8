"""Which units feel each other's settings: the listed neighbours, and the sectors that face each other."""

from dataclasses import dataclass

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from trimtab.tune.data.log import Log
from trimtab.tune.data.places import ROLES, named_fact

GIVEN, NEXT, SECOND = range(3)  # the kinds of links that every graph has
_MOST_CLASSES = 2  # facts by which like neighbours are counted apart, as each adds two columns for every knob
_FEW_VALUES = 6  # a number with no more values than this is a class
_TELLING = (0.05, 0.95)  # the part of the pairs that are alike, for a fact to split them
# A sector's users are about a third of the way to the next sites. Power falls with the cube of the distance, and is
# 17 dB lower behind an antenna than ahead of it. Only the pattern matters: the fit learns how strong the links are.
_HEARD, _NEXT_SITES, _USERS_AT, _PATH_LOSS, _DIRECTIVITY = 30, 3, 1 / 3, 3, 2


def _by_row(weights: csr_array) -> csr_array:
    return csr_array(weights / np.maximum(weights.sum(axis=1), 1e-300)[:, None])


def _classes(column: pl.Series) -> np.ndarray:
    return column.rank("dense").fill_null(0).to_numpy()


@dataclass(frozen=True)
class Geometry:
    """The names of the static facts that place a unit."""

    east: str
    north: str
    bearing: str | None
    carrier: str | None

    @classmethod
    def find(cls, facts: pl.DataFrame) -> Geometry | None:
        east, north, *rest = (getattr(named_fact(facts, role), "name", None) for role in ROLES)
        return (
            cls(east, north, *rest)
            if east and north and facts.select(east, north).drop_nulls().n_unique() > _NEXT_SITES
            else None
        )

    def interference(self, facts: pl.DataFrame) -> csr_array:
        """How strongly each unit's users (a row) hear the other units on its carrier, up to a factor."""
        from scipy.spatial import KDTree

        def numbers(name: str) -> np.ndarray:
            return facts[name].cast(pl.Float64, strict=False).to_numpy()

        place, links = np.column_stack([numbers(self.east), numbers(self.north)]), csr_array((len(facts), len(facts)))
        if len(sites := np.unique(place[placed := np.isfinite(place).all(axis=1)], axis=0)) <= _NEXT_SITES:
            return links
        if "lat" in self.north.lower():
            place, sites = (points * [np.cos(np.radians(sites[:, 1].mean())), 1] for points in (place, sites))
        angle = np.radians(numbers(self.bearing)) if self.bearing else np.full(len(facts), np.nan)
        facing, finder = np.nan_to_num(np.column_stack([np.sin(angle), np.cos(angle)])), KDTree(sites)
        carrier = _classes(facts[self.carrier]) if self.carrier else np.zeros(len(facts))
        for value in np.unique(carrier[placed]):
            units = np.flatnonzero(placed & (carrier == value))
            radius = _USERS_AT * finder.query(place[units], 1 + _NEXT_SITES)[0][:, 1:].mean(axis=1, keepdims=True)
            users = place[units] + radius * facing[units]
            heard = units[KDTree(place[units]).query(users, range(1, min(_HEARD, len(units)) + 1))[1]]
            way = users[:, None] - place[heard]
            distance = np.linalg.norm(way, axis=2) / radius
            ahead = (way * facing[heard]).sum(axis=2) / np.maximum(distance * radius, 1e-300)
            weight = (1 + distance**2) ** (-_PATH_LOSS / 2) * np.exp(_DIRECTIVITY * ahead) * (heard != units[:, None])
            links += csr_array((weight.ravel(), (units.repeat(heard.shape[1]), heard.ravel())), links.shape)
        return links


@dataclass(frozen=True)
class Graph:
    alike: list[str]  # static facts by which like neighbours are also counted apart, such as the band
    geometry: Geometry | None

    @classmethod
    def fit(cls, log: Log, static: list[str]) -> Graph | None:
        pairs, geometry = log.neighbours, Geometry.find(log.facts.select(static))
        if pairs is None or not len(pairs.unit):
            # Only antennas have bearings, and they disturb each other whether or not the spec says so.
            return cls([], geometry) if geometry and geometry.bearing else None
        alike = []
        for column in log.facts.select(static):
            same = (column.gather(pairs.unit) == column.gather(pairs.neighbour)).fill_null(False).to_numpy().mean()
            if _TELLING[0] < same < _TELLING[1] and (column.dtype == pl.String or column.n_unique() <= _FEW_VALUES):
                alike.append(column.name)
        return cls(alike[:_MOST_CLASSES], geometry)

    @property
    def kinds(self) -> int:
        return 3 + len(self.alike) + 2 * bool(self.geometry)

    def links(self, log: Log) -> list[csr_array]:
        """Per kind, how much each unit (a row) feels each other.

        The given weights are never exact, and what they miss would pass for a gain. So all neighbours count alike in a
        second kind, and their neighbours in a third. Then come the given weights among like units, and last who is
        heard by a unit's users and whose users it hears.
        """
        shape, pairs = (len(log.units),) * 2, log.neighbours
        heard = [_by_row(self.geometry.interference(log.facts))] if self.geometry else []
        if pairs is not None and len(pairs.unit):
            given = _by_row(csr_array((pairs.weight, (pairs.unit, pairs.neighbour)), shape))
        else:
            given = _by_row(heard[0] * (heard[0] > 1 / _HEARD)) if heard else csr_array(shape)
        near, twice = ((given + given.T) > 0).astype(float), (given + given.T) @ (given + given.T)
        twice.setdiag(0)
        links, edges = [given, _by_row(near), _by_row(twice - twice * near)], given.tocoo()
        for code in (_classes(log.facts[name]) for name in self.alike):
            links.append(csr_array((edges.data * (code[edges.row] == code[edges.col]), edges.coords), shape))
        return [link.astype(np.float32) for link in (*links, *heard, *(_by_row(each.T) for each in heard))]
