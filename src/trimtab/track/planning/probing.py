"""The default's policy: plan for a response drawn near the estimate, as in Thompson sampling.

So probes obey every limit, and they fade as the response becomes known. A tariff that is known to do nothing
rests, but for the days of probes.
"""

from collections.abc import Callable
from functools import partial

from trimtab.track.models import arrays
from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Settings, Structure
from trimtab.track.models.forecast import Forecast
from trimtab.track.models.state import FilterState
from trimtab.track.planning import descent
from trimtab.track.planning.allocation_path import merit_order as path  # noqa: F401
from trimtab.track.planning.objectives import Problem
from trimtab.track.planning.request import Request

LEARNED = 0.5  # of its prior std: below this, an effect that cannot be told from zero is known to be small
NEGLIGIBLE = 0.01  # of the load
PERVERSE = 3  # stds: a tariff that surely works against its purpose may be used for that


def chooser(
    structure: Structure, model: LoadFit, state: FilterState, ahead: Forecast, request: Request, problem: Problem
) -> Callable[[Array], Array]:
    settings = Settings(*model.settings)
    std = xp.minimum(ahead.effect_std / (xp.abs(ahead.effect) + 1e-300), 1) * ahead.effect_std
    drawn = ahead.effect + settings.probe * std * request.draws[request.leader].swapaxes(0, 1)
    # No probe tries a tariff against its purpose, unless that is what it has been seen to do.
    side = structure.side[None, None]
    drawn = xp.where(side * ahead.effect > 0, side * xp.abs(drawn), drawn)

    scale = arrays.vmap(GroupFit.slope, model.groups, ahead.baseline)[:, :, None]
    effect, spread, scale = (
        problem.by_block(part.swapaxes(0, 1)) for part in (side * ahead.effect, ahead.effect_std, scale)
    )
    known = spread < LEARNED * settings.response_size * scale
    idle = known & (effect < xp.maximum(spread, NEGLIGIBLE * scale)) & (effect > -PERVERSE * spread) & (side != 0)
    resting = idle & ~(request.probing[request.leader, None, None] & (settings.probe > 0))
    rebate = structure.billed & (side > 0)  # it still pays for dear tariffs
    problem, drawn = problem._replace(cap=problem.cap * (rebate | ~resting)), drawn * ~(rebate & resting).swapaxes(0, 1)
    return partial(descent.choose, structure, ahead._replace(effect=drawn), request, problem)
