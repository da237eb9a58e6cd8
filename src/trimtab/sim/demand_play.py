"""Many runs of a policy in a world, with the same `decide` and `update` that serve live use.

Runs share their contexts, so they share the baseline filter's covariance, which is most of the arithmetic.
"""

from concurrent.futures import Executor
from functools import partial
from itertools import pairwise
from operator import itemgetter
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from trimtab.parallel import side_by_side
from trimtab.sim.demand import DemandWorld
from trimtab.track.models import additive, arrays, noise
from trimtab.track.models.filter import absorb, update
from trimtab.track.models.fit import Array, LoadFit, Settings, Structure
from trimtab.track.models.forecast import Forecast, forecast, rebound_response
from trimtab.track.models.interface import holdout_of, structure_of
from trimtab.track.models.setup import fit_load, initial_state, opening_rounds
from trimtab.track.models.state import GAPS, Belief, Exogenous, FilterState, Observation, unflatten
from trimtab.track.planning.decide import choose_shares
from trimtab.track.planning.deciding import PROBE_DAYS, RECENT_DAYS
from trimtab.track.planning.limits import EVENTS_AHEAD, UNLIMITED
from trimtab.track.planning.objectives import asked
from trimtab.track.planning.request import STEERED, Request, Standing
from trimtab.track.spec.schema import TrackSpec

Policy = Literal["tracker", "oracle", "random", "none"]
BATCH, BATCH_BYTES = 100, 2e6  # the most runs that are compiled as one, and their filters' room in the cache
STRETCH = 1024  # periods per call, about
TIRING_DAYS, TIRING_EXPOSURE = 14, 4 / 24  # how long fatigue lasts, and the exposure at which `fatigue` is lost

_SHARED = FilterState(Belief(*(None if name in ("covariance", "readings") else 0 for name in Belief._fields)), None)


class Player(NamedTuple):
    structure: Structure
    model: LoadFit
    state: FilterState  # after the world's history
    opening: int
    holdout: float
    max_events: float
    policy: Policy = "tracker"


class Played(NamedTuple):
    loss: Float[np.ndarray, "runs days"]  # the day's sum of expected squared errors, given all that went before
    error: Float[np.ndarray, "runs days"]  # the day's sum of squared errors
    shares: Float[np.ndarray, "periods tariffs"]  # the mean over runs and customers
    first_load: Float[np.ndarray, " periods"]  # of the first run
    first_shares: Float[np.ndarray, "periods tariffs"]
    first_state: FilterState


class _Run(NamedTuple):
    state: FilterState
    moved: Float[Array, "groups lags"]
    lingering: Float[Array, " groups"]
    shares: Float[Array, "groups tariffs"]
    balance: Float[Array, "2 groups"]  # of dear time and of the bill
    exposure: Float[Array, " groups"]  # the share off the default, over the last weeks
    density: Float[Array, ""]  # the part of the last weeks that was steered
    events: Float[Array, ""]  # of this season


class _Step(NamedTuple):
    """Periods that are decided together, as all runs see them."""

    contexts: Exogenous
    request: Request  # but for its held shares and what is drawn
    standing: Standing  # but for what depends on the run
    new_season: Array
    baseline: Float[Array, "periods groups"]
    effect: Float[Array, "periods groups tariffs"]


def prepare(world: DemandWorld, spec: TrackSpec, preset: str) -> Player:
    """A tracker that has seen the world's history."""
    start = world.start
    past = Exogenous(*(part[:start] for part in world.contexts))
    slots = int(past.slot.max()) + 1
    structure = structure_of(spec, preset, 86_400 // slots)
    shares = np.tile(np.eye(structure.tariffs)[structure.default], (*world.past_load.shape, 1))
    model = fit_load(spec, preset, slots, past, shares, world.past_load, world.weight)
    state = initial_state(structure, model, spec.method.noise_covariance)
    columns = (
        *past,
        shares,
        np.zeros((start, len(world.weight), structure.anticipation, structure.tariffs)),
        shares,
        np.full((*world.past_load.shape, GAPS), np.nan),
        *[np.full_like(world.past_load, np.nan)] * 2,
        world.past_load,
    )
    for rows in np.arange(start).reshape(-1, slots):
        state = absorb(structure, model, state, *(column[rows] for column in columns))
    opening = opening_rounds(spec, preset, 86_400 // slots)
    events = UNLIMITED if spec.max_events is None else spec.max_events
    return Player(
        structure, model, unflatten(structure, model, jax.device_get(state)), opening, holdout_of(spec, preset), events
    )


def _truth(structure: Structure, world: tuple[Array, ...], run: _Run, step: _Step) -> Forecast:
    """The forecast of one who knows the world, and the noise so far."""
    covariance, correlation, rebound, default, anticipation, fatigue = world
    count, groups = step.baseline.shape
    fading = correlation ** np.arange(1, count + 1)
    effect = step.effect.swapaxes(0, 1) * ((1 - fatigue) ** (run.exposure / TIRING_EXPOSURE))[:, None, None]
    carried, impulse_response = jax.vmap(lambda moved: rebound_response(rebound, moved, count))(run.moved)
    variance = covariance[:, None] * (1 - fading**2)[None, :, None, None]
    baseline = step.baseline.T + jnp.outer(run.lingering * default, fading)
    edges = -anticipation[None, None, :, None] * effect[:, :, None], jnp.tile(anticipation[None], (groups, 1))
    none = 0 * edges[1], np.zeros((groups, 0, structure.tariffs)), np.zeros(groups)
    return Forecast(baseline, effect, 0 * effect, carried, impulse_response, *edges, *none, variance, 0 * variance)


def _round(
    structure: Structure, policy: Policy, model: LoadFit, world: tuple[Array, ...], step: _Step, run: _Run, luck: Array
) -> tuple[_Run, Array]:
    covariance, correlation, rebound, _, anticipation, _ = world
    shocks, draws, settings = luck[:, :, 0], luck[:, :, 1:], Settings(*model.settings)
    truth, count, slots = _truth(structure, world, run, step), len(luck), len(model.hours)
    # The default tariff's draws are spare. Lots are drawn afresh for each request, with the same chance as in use.
    spare, events = jax.scipy.special.ndtr(draws[:, 0, structure.default]), run.events * ~step.new_season
    request = step.request._replace(
        held=jnp.broadcast_to(run.shares[None], draws.shape),
        draws=draws,
        probing=jnp.full(count, spare[-1] > 1 - 1 / PROBE_DAYS),
        lots=(spare[0] + np.arange(2 * count)).reshape(count, 2),
    )
    earned = run.balance + np.array([[count], [0]]) * settings.allowance
    standing = step.standing._replace(
        bank=earned, busy=run.density * step.standing.span, events=step.standing.events - events
    )
    shares, balance, planned = request.held, earned, jnp.zeros(count)
    if policy != "none":
        ahead, gaps = forecast(structure, model, run.state, step.contexts, partial(asked, request))
        planner = structure
        if policy == "oracle":
            ahead = truth
            planner = structure._replace(policy="probing", holdout=False, snapback=0, anticipation=len(anticipation))
        shares, problem, lot, *_ = choose_shares(planner, model, run.state, ahead, request, standing)
        usage = (problem.usage * (shares / request.commits[:, None, None])[None]).sum(axis=(1, 3))
        balance, planned = earned.at[: len(usage)].set(problem.bank - usage), lot.planned

    pairs = shares[:, :, :, None] * shares[:, :, None, :]
    expected = truth.expected(shares).T
    variance = (truth.noise.swapaxes(0, 1) * pairs).sum(axis=(2, 3)) @ model.weight**2
    loss = (expected @ model.weight - request.value) ** 2 + variance
    age = np.arange(count)[:, None] - np.arange(count)[None]
    fresh = (correlation ** np.maximum(age, 0) * (age >= 0)) @ shocks * jnp.sqrt(1 - correlation**2)
    load = expected + fresh * jnp.sqrt(jnp.maximum((covariance[None] * pairs).sum(axis=(2, 3)), 0))

    def learn(state: FilterState, row: tuple[Any, ...]) -> tuple[FilterState, None]:
        context, shares, coming, load, gaps = row
        outcome = Observation(shares, coming, load, np.ones(len(load), bool), gaps, np.full(len(load), np.nan))
        return update(structure, model, state, context, outcome), None

    state = run.state
    if policy == "tracker":
        later = np.arange(count)[:, None] + np.arange(1, structure.anticipation + 1)
        coming = jnp.pad(shares, ((0, structure.anticipation), (0, 0), (0, 0)))[later].swapaxes(1, 2)
        state, _ = jax.lax.scan(learn, state, (step.contexts, shares, coming, load, gaps), unroll=count == 1)
    if structure.windows:
        changed = jnp.abs(jnp.diff(shares, axis=0, prepend=run.shares[None])).max(axis=(1, 2)) > 0
        events += (changed & (shares[:, :, structure.default + 1 :].sum(axis=(1, 2)) > 0)).sum()
    after = _Run(
        state,
        jnp.hstack([(shares.swapaxes(0, 1) * truth.effect).sum(axis=2)[:, ::-1], run.moved])[:, : len(rebound)],
        run.lingering * correlation**count + fresh[-1],
        shares[-1],
        balance,
        run.exposure
        + ((1 - shares[:, :, structure.default]).sum(axis=0) - count * run.exposure) / (TIRING_DAYS * slots),
        run.density + ((jnp.abs(planned) > STEERED).sum() - count * run.density) / standing.span,
        events,
    )
    return after, jnp.hstack([loss[:, None], load, shares.reshape(count, -1)])


@partial(jax.jit, static_argnums=(0, 1))
@arrays.tracing()
def _stretch(
    structure: Structure,
    policy: Policy,
    model: LoadFit,
    world: tuple[Array, ...],
    steps: _Step,
    runs: _Run,
    luck: Array,
    count: int,
) -> tuple[_Run, Array]:
    axes = _Run(_SHARED, *[0] * 7)
    batched = jax.vmap(partial(_round, structure, policy, model, world), (None, axes, 0), (axes, 0))

    def advance(at: Array, carry: tuple[_Run, Array]) -> tuple[_Run, Array]:
        runs, record = batched(jax.tree.map(lambda part: part[at], steps), carry[0], luck[at])
        return runs, carry[1].at[at].set(record)

    width = 1 + len(model.weight) * (1 + structure.tariffs)
    return jax.lax.fori_loop(0, count, advance, (runs, jnp.zeros((*luck.shape[:3], width))))


def _steps(world: DemandWorld, player: Player, together: int) -> _Step:
    """Every step of the steering, with the step as the first axis."""
    rows = np.arange(world.start, len(world.target)).reshape(-1, together)
    first, length = world.limits.first[rows], world.limits.length[rows]
    free = first >= rows[:, :1]
    members = np.minimum(first + length, rows[:, -1:] + 1) - first
    elapsed = rows[:, -1] + 1.0 - world.start
    unset, each = np.zeros(len(rows)), np.ones((len(rows), len(world.weight)))
    request = Request(
        value=world.target[rows],
        kind=np.ones(rows.shape, int),
        costs=np.zeros((*rows.shape, 2)),
        free=free,
        leader=np.maximum(first - rows[:, :1], 0),
        cap=world.limits.cap[rows],
        held=unset,
        commits=np.where(free, length / members, 1),
        opening=(rows < world.start + player.opening) | (player.policy == "random"),
        probing=unset,
        draws=unset,
        lots=unset,
    )
    span, windows = np.minimum(elapsed, RECENT_DAYS * len(player.model.hours)), player.structure.windows
    standing = Standing(
        unset,
        each,
        0 * each,
        unset,
        unset + player.holdout,
        elapsed,
        unset,
        span,
        unset + windows,
        np.ceil(player.max_events * np.minimum(world.season[rows[:, 0]] + EVENTS_AHEAD, 1)),
        unset,
    )
    new_season = np.diff(world.season[rows[:, 0]], prepend=1) < 0
    contexts = Exogenous(*(part[rows] for part in world.contexts))
    return _Step(contexts, request, standing, new_season, world.baseline[rows], world.effect[rows])


def _play_batch(task: tuple[DemandWorld, Player, int, int, range, np.ndarray | None]) -> Played:
    world, player, together, seed, numbers, opening_values = task
    structure, model, groups = player.structure, player.model, len(world.weight)
    steps, slots = _steps(world, player, together), len(player.model.hours)
    total, size = len(steps.baseline), max(STRETCH // together, 1)
    opening_end = -(-player.opening // together) if opening_values is not None else 0
    stops = sorted({*range(0, total, size), min(opening_end, total), total})
    generators = [np.random.default_rng([seed, 1, number]) for number in numbers]
    default = np.eye(structure.tariffs)[structure.default]
    facts = (
        world.noise,
        np.float64(world.correlation),
        world.rebound,
        np.sqrt(world.noise @ default @ default),
        world.anticipation,
        np.float64(world.fatigue),
    )

    def each(part: Any, axis: int | None) -> np.ndarray:
        return part if axis is None else np.repeat(np.asarray(part)[None], len(numbers), axis=0)

    start = (
        np.zeros((groups, len(world.rebound))),
        np.zeros(groups),
        np.tile(default, (groups, 1)),
        np.zeros((2, groups)),
        np.zeros(groups),
        0.0,
        0.0,
    )
    state = FilterState(Belief(*map(each, player.state.beliefs, _SHARED.beliefs, strict=True)), player.state.smoothed)
    runs, records = _Run(state, *(each(part, 0) for part in start)), []
    with jax.enable_x64(True):
        for begin, end in pairwise(stops):
            luck = np.zeros((size, len(numbers), together, groups, 1 + structure.tariffs))
            for run, generator in enumerate(generators):
                luck[: end - begin, run] = generator.standard_normal((end - begin, *luck.shape[2:]), np.float32)
            some = jax.tree.map(itemgetter(np.minimum(np.arange(begin, begin + size), total - 1)), steps)
            runs, record = _stretch(structure, player.policy, model, facts, some, runs, luck, end - begin)
            records.append(np.asarray(record)[: end - begin].swapaxes(1, 2).reshape(-1, len(numbers), record.shape[3]))
            if end == opening_end and opening_values is not None:
                runs = _estimate_noise(player, jax.device_get(runs), opening_values, np.concatenate(records))
        beliefs = jax.device_get(runs.state.beliefs)
    record = np.concatenate(records)
    load = record[:, :, 1 : 1 + groups] @ world.weight
    shares = record[:, :, 1 + groups :].reshape(*load.shape, groups, -1)
    loss, error = (
        part.reshape(-1, slots, len(numbers)).sum(axis=1).T
        for part in (record[:, :, 0], (load - world.target[world.start :, None]) ** 2)
    )
    first = FilterState(_of_run(beliefs, 0), player.state.smoothed)
    return Played(
        loss, error, world.weight @ shares.mean(axis=1), load[:, 0].copy(), world.weight @ shares[:, 0], first
    )


def _of_run(beliefs: Belief, run: int) -> Belief:
    return Belief(*(part if axis is None else part[run] for part, axis in zip(beliefs, _SHARED.beliefs, strict=True)))


def _estimate_noise(player: Player, runs: _Run, values: np.ndarray, record: np.ndarray) -> _Run:
    groups, record = len(player.model.weight), record[: len(values)]
    load, shares = record[:, :, 1 : 1 + groups], record[:, :, 1 + groups :].reshape(*record.shape[:2], groups, -1)
    levels = [
        noise.from_opening(
            player.structure, player.model, _of_run(runs.state.beliefs, run), values, shares[:, run], load[:, run]
        )
        for run in range(record.shape[1])
    ]
    return runs._replace(state=runs.state._replace(beliefs=runs.state.beliefs._replace(noise=np.array(levels))))


def play(
    world: DemandWorld,
    player: Player,
    runs: int,
    seed: int = 0,
    day_ahead: bool = False,
    executor: Executor | None = None,
) -> Played:
    """Run r has the same noise under every policy, and on any executor. With none, batches share the cores."""
    together = len(player.model.hours) if day_ahead else 1
    values = None
    if player.policy == "tracker" and player.opening and not player.state.beliefs.noise.any():
        until = Exogenous(*(part[: world.start + player.opening] for part in world.contexts))
        values = additive.additive_values(player.model, until)[world.start :]
    # Batches of one size compile once. Memory is bounded by the periods and groups that a batch records.
    recorded = (len(world.target) - world.start) * len(world.weight)
    most = int(np.clip(min(4e6 // recorded, BATCH_BYTES // player.state.beliefs.means[0].nbytes), 1, BATCH))
    count = max(-(-runs // most), min(runs // 4, 2), 1)
    size = -(-runs // count)
    tasks = [(world, player, together, seed, range(at, at + size), values) for at in range(0, runs, size)]
    batches = side_by_side(_play_batch, tasks, executor)
    loss, error = (np.concatenate([batch[field] for batch in batches])[:runs] for field in (0, 1))
    return batches[0]._replace(loss=loss, error=error, shares=np.mean([batch.shares for batch in batches], axis=0))
