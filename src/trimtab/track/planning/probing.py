"""The default's policy: plan for a response drawn near the estimate, as in Thompson sampling.

So probes obey every limit, and they fade as the response becomes known.
"""

from collections.abc import Callable

import jax.numpy as jnp

from trimtab.track.models.fit import Array, LoadFit, Settings, Structure
from trimtab.track.models.forecast import Forecast
from trimtab.track.models.state import FilterState
from trimtab.track.planning import descent
from trimtab.track.planning.allocation_path import merit_order as path  # noqa: F401
from trimtab.track.planning.objectives import Problem
from trimtab.track.planning.request import Request


def chooser(
    structure: Structure, model: LoadFit, state: FilterState, ahead: Forecast, request: Request, problem: Problem
) -> Callable[[Array], Array]:
    std = jnp.minimum(ahead.effect_std / (jnp.abs(ahead.effect) + 1e-300), 1) * ahead.effect_std
    drawn = ahead.effect + Settings(*model.settings).probe * std * request.draws[request.leader].swapaxes(0, 1)
    # No probe tries a tariff against its purpose, unless that is what it has been seen to do.
    side = structure.side[None, None]
    drawn = jnp.where(side * ahead.effect > 0, side * jnp.abs(drawn), drawn)
    return descent.chooser(structure, ahead._replace(effect=drawn), request, problem)
