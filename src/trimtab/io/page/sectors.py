"""The shape of each unit on a map, so that those on one mast do not hide each other."""

from typing import Any

import numpy as np
import polars as pl

from trimtab.io.page.blocks import Map

MOST_NEIGHBOURS = 16
_BEAM = 80  # degrees
_SAMPLED_SITES = 200


def lay_out(block: Map) -> dict[str, Any]:
    """Units of one site and bearing are rings of one sector. Those with no bearing share a circle."""
    placed = np.isfinite(block.x) & np.isfinite(block.y)
    spacing = _spacing(np.unique((block.x + 1j * block.y)[placed]))
    bearing = np.full(len(placed), np.nan) if block.azimuth is None else block.azimuth % 360
    columns = {"x": np.where(placed, block.x, np.nan), "y": np.where(placed, block.y, np.nan), "bearing": bearing}
    site, aimed = [pl.col("x"), pl.col("y")], pl.col("bearing").is_not_null()
    beam = [*site, (pl.col("bearing") / 30).round() % 12]
    rank, count = pl.int_range(pl.len()).over(beam), pl.len().over(beam)
    # A circle among sectors takes the middle of the site.
    hub = pl.when((~aimed).any().over(site) & aimed.any().over(site)).then(0.4).otherwise(0.0)
    ring = lambda edge: hub + (1 - hub) * (edge / count).sqrt()  # noqa: E731 (rings of equal area)
    shapes = pl.DataFrame(columns, nan_to_null=True).select(
        pl.col("x", "y").round(6),
        bearing=pl.col("bearing").fill_null(360 * rank / count).round(1),
        spread=pl.when(aimed)
        .then(pl.min_horizontal(_BEAM, 360 / beam[2].n_unique().over(site)))
        .otherwise(360 / count),
        inner=pl.when(aimed).then(ring(rank)).otherwise(0).round(2),
        outer=pl.when(aimed).then(ring(rank + 1)).when(hub > 0).then(hub).otherwise(0.7).round(2),
    )
    neighbours: list[list[int]] = [[] for _ in placed]
    for unit, other in block.neighbours.tolist():
        if len(neighbours[unit]) < MOST_NEIGHBOURS:
            neighbours[unit].append(other)
    return {**shapes.to_dict(as_series=False), "spacing": spacing, "neighbours": neighbours}


def _spacing(sites: np.ndarray) -> float:
    """The usual distance from a site to the next. Sites are complex numbers."""
    if len(sites) < 2:
        return 1.0
    nearest = [np.partition(np.abs(sites - site), 1)[1] for site in sites[:: 1 + len(sites) // _SAMPLED_SITES]]
    return float(np.median(nearest))
