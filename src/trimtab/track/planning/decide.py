"""From a state and a request to shares: `decide`."""

from functools import partial
from typing import Any

from jaxtyping import Bool, Float

from trimtab.track.models import arrays
from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, LoadFit, Structure
from trimtab.track.models.forecast import Forecast, forecast
from trimtab.track.models.interface import LOAD_MODELS
from trimtab.track.models.state import NORMAL_95, Exogenous, FilterState
from trimtab.track.planning import budget, lots, optimistic, probing, windows
from trimtab.track.planning.objectives import Problem, asked, blocks, pose, worth
from trimtab.track.planning.request import Decision, Outlook, Request, Standing
from trimtab.track.spec.schema import GOALS

# A policy has a `chooser`, which gives shares as a function of the accounts' prices, and the `path` that they lie on.
POLICIES = {"probing": probing, "optimistic": optimistic}
MATERIAL = 0.15  # of the effect: anticipation or snapback beyond this is worth further passes
PASSES = 4  # each linearises them afresh; an event seldom grows by more than three steps
EVENT = 3 / 24  # of a day: the length of an event, as assumed before one is planned
NEAR = 0.01  # of the baseline: a target that is missed by less counts as reached


def choose_shares(
    structure: Structure, model: LoadFit, state: FilterState, ahead: Forecast, request: Request, standing: Standing
) -> tuple[Float[Array, "periods groups tariffs"], Problem, lots.Lot, Bool[Array, ""], Array]:
    """The shares to send, the problem that they solve, their lot, whether a budget held them back, and `worth`."""
    problem, count = pose(structure, model, request, standing, ahead, xp.exp(state.beliefs.widening)), len(request.free)
    price = 0 * problem.bank
    if structure.budgeted:
        price = budget.opening_prices(structure, model, ahead, standing, problem)

    def solve(ahead: Forecast, request: Request, problem: Problem) -> tuple[Array, Array]:
        choose = POLICIES[structure.policy].chooser(structure, model, state, ahead, request, problem)

        def plan(price: Array) -> Array:
            return xp.where(request.free[:, None, None], choose(price), request.held)

        if structure.budgeted:
            return budget.within_budget(structure, ahead, request, problem, price, plan)
        return plan(price), xp.array(False)

    edges = xp.split(ahead.edge_fraction, [ahead.before.shape[1]], axis=1)
    material = xp.maximum(*(xp.abs(model.weight @ part.sum(axis=1)) for part in edges)) > MATERIAL
    passes, unplanned = xp.where(material, PASSES, 1), ahead.for_events(structure, EVENT * len(model.hours), material)
    spared = worth(structure, unplanned, problem)

    def improve(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        """One pass, with the edges linearised at `point`. The last gathers the best plan into windows."""
        done, point, least, best, held_back = carry
        asked, posed = request, problem
        if structure.windows:
            leader, cap = windows.gather(structure, request, standing, problem, best, spared)
            asked = request._replace(leader=xp.where(done == passes, leader, request.leader))
            posed = problem._replace(same=blocks(asked), cap=xp.where(done == passes, cap, problem.cap))
        linear = arrays.when((done > 0) & material, lambda _: ahead.linearised(structure, point), unplanned)
        shares, limited = solve(linear, asked, posed)
        loss = problem.loss.value(model.weight @ ahead.expected(shares)).sum() + (shares * problem.costs(price)).sum()
        better = (loss < least) | (done == passes) | (done == 0)
        kept = (xp.where(better, *pair) for pair in ((loss, least), (shares, best), (limited, held_back)))
        return done + 1, xp.where(done > 0, (point + shares) / 2, shares), *kept

    if count == 1:
        point = ahead.before[None, :, -1] if ahead.before.shape[1] else request.held
        shares, limited = solve(ahead.linearised(structure, point), request, problem)
    else:
        start = (0, request.held, xp.inf, request.held, xp.array(False))
        *_, shares, limited = arrays.while_loop(
            lambda carry: carry[0] < passes + bool(structure.windows), improve, start
        )

    default = (structure.side == 0)[None, None]
    moved = xp.where(default | (shares < 1e-9), 0, shares)
    lot = lots.draw(structure, request, standing, model.weight @ moved @ structure.side)
    moved = moved * ~lot.withheld[:, None, None]
    return xp.where(default, xp.maximum(1 - moved.sum(axis=2, keepdims=True), 0), moved), problem, lot, limited, spared


def _std(ahead: Forecast, shares: Array) -> Float[Array, "periods groups"]:
    pairs = shares[:, :, :, None] * shares[:, :, None, :]
    noise, uncertainty = ((form.swapaxes(0, 1) * pairs).sum(axis=(2, 3)) for form in (ahead.noise, ahead.uncertainty))
    echo = ahead.expected(shares) - ahead.baseline - (ahead.effect * shares.swapaxes(0, 1)).sum(axis=2)
    return xp.sqrt(
        xp.maximum(noise + uncertainty, 0.25 * xp.abs(uncertainty)) + (ahead.volatility[:, None] * echo**2).T
    )


def decide(
    structure: Structure, model: LoadFit, state: FilterState, contexts: Exogenous, request: Request, standing: Standing
) -> Decision:
    ahead, gaps = forecast(structure, model, state, contexts, partial(asked, request))
    shares, problem, lot, limited, spared = choose_shares(structure, model, state, ahead, request, standing)
    effect, expected, std = ahead.effect.swapaxes(0, 1), ahead.expected(shares).T, _std(ahead, shares)
    loads = (expected - (effect * shares).sum(axis=2))[:, :, None] + effect

    def corners(cap: Array, effect: Array) -> Array:
        path = POLICIES[structure.policy].path(structure, cap, effect)
        return xp.concatenate([path.start, path.start + path.step])

    ends = (arrays.vmap(corners, problem.cap, effect) * loads[:, None]).sum(axis=3)
    reach = xp.stack([xp.minimum(ends.min(axis=1), expected), xp.maximum(ends.max(axis=1), expected)], axis=2)
    bounds = LOAD_MODELS[structure.model].bounds(model)
    baseline, expected, reach = (xp.clip(part, *bounds) for part in (ahead.baseline.T, expected, reach))

    priced, capped = (request.kind == 1 + GOALS.index(name) for name in ("purchase_price", "max_load"))
    target = xp.where(problem.aimed & ~priced, problem.loss.target, xp.nan)
    (low, high), miss = (model.weight @ reach).T, expected @ model.weight - target
    held_back = (limited & (miss > 0)) | lot.withheld | ~request.free | bool(structure.windows) | structure.billed
    beyond = (target < low) | (target > high) | (held_back & (xp.abs(miss) > NEAR * xp.abs(baseline @ model.weight)))
    margin = NORMAL_95 * std * xp.exp(state.beliefs.widening)[None]
    flagged = xp.where(capped, miss > 0, beyond)
    return Decision(shares, target, baseline, expected, std, margin, loads, reach, flagged, spared, gaps, *lot)


def outlook(structure: Structure, model: LoadFit, state: FilterState, contexts: Exogenous, shares: Array) -> Outlook:
    ahead, _ = forecast(structure, model, state, contexts, lambda baseline: (xp.nan * baseline,) * 2)
    default = structure.default
    factor, bounds = NORMAL_95 * xp.exp(state.beliefs.widening)[None], LOAD_MODELS[structure.model].bounds(model)
    noise = xp.diagonal(ahead.noise, axis1=2, axis2=3)
    usual = xp.maximum(noise[:, :, default] + ahead.uncertainty[:, :, default, default], 0)
    # A day's effect is off by what the tariff adds to the noise, and in proportion to the baseline's own error.
    relative = usual / xp.maximum(ahead.baseline**2, usual + 1e-300)
    varying = xp.maximum(noise - noise[:, :, default, None], 0) + ahead.effect**2 * relative[:, :, None]
    return Outlook(
        xp.clip(ahead.baseline.T, *bounds),
        factor * xp.sqrt(usual).T,
        xp.clip(ahead.expected(shares).T, *bounds),
        factor * _std(ahead, shares),
        ahead.effect.swapaxes(0, 1),
        xp.sqrt(ahead.effect_std**2 + varying).swapaxes(0, 1),
    )
