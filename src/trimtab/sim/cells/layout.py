"""The ground that settings do not change: sites, antennas, spots where users gather, and the paths between."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy.spatial import KDTree

from trimtab.sim.cells.parameters import Array
from trimtab.sim.truth import Hours


class Band(NamedTuple):
    name: str
    megahertz: int
    resource_blocks: int
    share_of_sites: float


class Terrain(NamedTuple):
    site_spacing_m: float  # the side of the square that holds one site, of any band
    users_per_cell: float  # in the busy hour


BANDS = (Band("L1800", 1800, 100, 0.45), Band("L2600", 2600, 100, 0.3), Band("L800", 800, 50, 0.25))
TERRAINS = {"urban": Terrain(620, 36), "rural": Terrain(1400, 26)}
SPOTS_PER_CELL = 12
HEARD = 6  # the cells of each band that a spot hears,
SERVING = 3  # and how many of those, strongest first, may serve it
SITES_PER_CELL = 1030 / 2945

_HOME = (
    np.array([38, 25, 17, 13, 12, 14, 24, 40, 48, 50, 52, 55, 58, 58, 58, 61, 68, 78, 88, 96, 100, 98, 84, 60]) / 100
)
_WORK = (
    np.array([12, 9, 8, 8, 8, 11, 22, 48, 82, 100, 108, 112, 115, 112, 108, 104, 96, 78, 52, 36, 28, 22, 18, 15]) / 100
)


class Paths(NamedTuple):
    """What the physics reads. A link is a spot, a band and a cell that the spot hears on it."""

    cell: Array  # [spots, bands, HEARD]
    loss_db: Array  # path, shadow and walls, less the antenna's peak gain
    sideways_db: Array  # the horizontal pattern's attenuation
    elevation: Array  # degrees below the horizon
    speed: Array  # [spots], m/s
    resource_blocks: Array  # [cells]
    amplifier_mw: Array  # [cells], per antenna port


@dataclass(frozen=True)
class Layout:
    facts: pl.DataFrame
    paths: Paths
    distance_m: Float[np.ndarray, "spots bands heard"]
    crowd: Float[np.ndarray, " spots"]  # users in the busy hour
    at_work: Float[np.ndarray, " spots"]  # the part of them that follows office hours
    indoor_db: Float[np.ndarray, " spots"]

    def users(self, hours: Hours) -> Float[np.ndarray, "spots hours"]:
        weekend = hours // 24 % 7 >= 5
        home = _HOME[hours % 24] * np.where(weekend, 1.15, 1)
        work = _WORK[hours % 24] * np.where(weekend, 0.4, 1)
        return np.outer(self.crowd * (1 - self.at_work), home) + np.outer(self.crowd * self.at_work, work)


def build_layout(cells: int, terrain: Terrain, rng: np.random.Generator) -> Layout:
    sites = max(round(cells * SITES_PER_CELL), -(-cells // 3))
    side = terrain.site_spacing_m * np.sqrt(sites)
    wavelength = side / max(round(np.sqrt(sites) / 9), 1)

    def scatter(count: int, jitter: float) -> np.ndarray:
        """A shaken hexagonal grid, squeezed in places so that the town has dense centres and sparse edges."""
        across = int(np.ceil(np.sqrt(count)))
        down = -(-count // across)
        row, column = np.divmod(np.sort(rng.permutation(across * down)[:count]), across)
        grid = np.stack([column + 0.25 + 0.5 * (row % 2), row + 0.5], axis=1)
        even = (grid + rng.uniform(-jitter, jitter, grid.shape)) * side / [across, down]
        return even + 0.45 * wavelength / (2 * np.pi) * np.sin(2 * np.pi * even / wavelength)

    edges = np.rint(np.cumsum([0] + [band.share_of_sites for band in BANDS]) * sites).astype(int)
    counts = np.diff(edges)
    site_band = np.repeat(np.arange(len(BANDS)), counts)
    site_xy = np.concatenate([scatter(count, 0.25) for count in counts if count])
    height = rng.uniform(18, 45, sites).round()
    sectors = np.ones((sites, 3), bool)
    sectors[rng.permutation(sites)[: 3 * sites - cells], 2] = False
    site, sector = np.nonzero(sectors)
    azimuth = ((rng.normal(30, 15, sites)[site] + 120 * sector + rng.normal(0, 8, cells)) % 360).round()
    cell_at = np.where(sectors, np.cumsum(sectors).reshape(sites, 3) - 1, -1)

    spots = SPOTS_PER_CELL * cells
    spot_xy = scatter(spots, 0.2)
    phase = 2 * np.pi * spot_xy / wavelength
    centre = -np.cos(phase).sum(axis=1)
    at_work = 1 / (1 + np.exp(0.6 - 1.5 * centre - 0.7 * rng.normal(size=spots)))
    on_road = (np.abs(np.sin(phase[:, 0] + 0.6 * np.sin(phase[:, 1]) + 1)) < 0.35) & (rng.random(spots) < 0.8)
    speed = np.where(on_road, rng.uniform(10, 30, spots), rng.uniform(0.5, 3, spots))
    indoor = np.where(on_road, 10, rng.uniform(12, 20, spots) + 4 * at_work)
    crowd = rng.lognormal(0, 0.2, spots) * np.where(rng.random(spots) < 0.04, 3, 1) * np.exp(0.15 * centre)
    crowd *= terrain.users_per_cell * cells / crowd.sum()
    shared_shadow = 2 * rng.normal(size=(spots, 1))

    links, site_gap = [], np.empty(sites)
    for number, band in enumerate(BANDS):
        own = np.flatnonzero(site_band == number)
        if not len(own):
            continue
        tree = KDTree(site_xy[own])
        site_gap[own] = np.minimum(tree.query(site_xy[own], k=[2, 3, 4])[0], side).mean(axis=1)
        distance, nearest = tree.query(spot_xy, k=list(range(1, 7)))
        exists = nearest < len(own)
        near = own[np.where(exists, nearest, 0)]
        distance = np.clip(distance, 35, 10 * side)
        # TR 36.942's macro cell model, with roofs at 12 m.
        above_roofs = height[near] - 12
        loss = 40 * (1 - 0.004 * above_roofs) * np.log10(distance / 1000) - 18 * np.log10(above_roofs)
        loss += 21 * np.log10(band.megahertz) + 80 + indoor[:, None] - 15
        loss += shared_shadow + 2.5 * rng.normal(size=loss.shape)
        east, north = np.moveaxis(spot_xy[:, None] - site_xy[near], 2, 0)
        cell = cell_at[near]
        off_axis = (np.degrees(np.arctan2(east, north))[..., None] - azimuth[cell] + 180) % 360 - 180
        sideways = np.minimum(12 * (off_axis / 70) ** 2, 25)
        loss = np.where(exists[..., None] & (cell >= 0), loss[..., None], 220)
        elevation = np.degrees(np.arctan2(height[near] - 1.5, distance))[..., None]
        strongest = np.argsort((loss + sideways).reshape(spots, -1), axis=1)[:, :HEARD]
        links.append(
            [
                np.take_along_axis(np.broadcast_to(part, cell.shape).reshape(spots, -1), strongest, axis=1)
                for part in (np.maximum(cell, 0), loss, sideways, elevation, distance[..., None])
            ]
        )
    cell, loss, sideways, elevation, distance = (np.stack(part, axis=1) for part in zip(*links, strict=True))

    watts = rng.choice([20, 30, 40], sites)[site]
    blocks = np.array([band.resource_blocks for band in BANDS])[site_band[site]]
    digits = len(str(sites))
    facts = pl.DataFrame(
        {
            "cell": [f"S{number:0{digits}}{'ABC'[letter]}" for number, letter in zip(site + 1, sector, strict=True)],
            "band": np.array([band.name for band in BANDS])[site_band[site]],
            "height_m": height[site],
            "azimuth": azimuth,
            "amplifier_w": watts,
            "site_gap_m": site_gap[site].round(),
            "x_km": (site_xy[site, 0] / 1000).round(3),
            "y_km": (site_xy[site, 1] / 1000).round(3),
        }
    )
    measures = (part.astype(np.float32) for part in (loss, sideways, elevation, speed, blocks, 1000 * watts))
    return Layout(facts, Paths(cell.astype(np.int32), *measures), distance.astype(np.float32), crowd, at_work, indoor)
