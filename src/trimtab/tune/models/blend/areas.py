"""Batches for a graph network: compact areas, so that few units outside one are heard in it."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.blend.contrasts import Contrasts

_DIFFUSION = 4  # steps along the links, which reach farther than an area does
_FAINT = 0.012  # links that are weaker in all kinds together would double the halo, and add little but noise


class Areas(NamedTuple):
    blocks: Int[np.ndarray, "areas size"]
    halo: Int[np.ndarray, "areas halo"]  # the units that are heard in each
    links: Float[np.ndarray, "areas kinds size halo"]
    inputs: Float[np.ndarray, "heard periods inputs"]
    context: Float[np.ndarray, "heard facts"]


def cover(contrasts: Contrasts, inputs: Float[np.ndarray, "days inputs"], size: int) -> tuple[Areas, np.ndarray]:
    """Overlapping areas that hold every block, and the factor on each kind of link that makes all equally loud."""
    panel, unit = contrasts.panel, contrasts.panel.days.unit[contrasts.day[:, 0]]
    walk, covered, areas = sum(panel.links[1:], panel.links[0]), np.zeros(len(unit)), []
    while not covered.all():
        first, reach = covered.argmin(), np.zeros(walk.shape[0])
        reach[unit[first]] = 1
        for _ in range(_DIFFUSION):
            reach += walk @ reach
        areas.append(np.lexsort((covered, -reach[unit], np.arange(len(unit)) != first))[:size])
        covered[areas[-1]] += 1
    halos = [np.unique((walk[unit[area]] > _FAINT).indices) for area in areas]
    scale = np.array(
        [0.5 / max(np.sqrt(np.square(link.data).sum() / link.shape[0]), 1e-6) for link in panel.links], np.float32
    )
    halo = np.zeros((len(areas), max(1, *map(len, halos))), int)
    links = np.zeros((len(areas), len(scale), len(areas[0]), halo.shape[1]), np.float32)
    for number, (area, its) in enumerate(zip(areas, halos, strict=True)):
        halo[number, : len(its)] = its
        links[number, ..., : len(its)] = [link[unit[area]][:, its].toarray() for link in panel.links]
    heard, place = np.unique(halo, return_inverse=True)
    running = np.stack([each[heard] for _, each in panel.running(inputs)], axis=1, dtype=np.float32)
    context = panel.context[np.ix_(heard, contrasts.facts)]
    return Areas(np.array(areas), place, links * scale[:, None, None], running, context), scale
