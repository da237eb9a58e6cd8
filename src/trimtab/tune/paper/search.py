"""Each unit's best legal setting: the paper's hybrid, random starts, or the policy alone."""

from concurrent.futures import Executor
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.paper.ascent import ascend
from trimtab.tune.paper.grid import Grid
from trimtab.tune.paper.policy import Policy, draw
from trimtab.tune.paper.scales import Scales
from trimtab.tune.paper.surface import Surface, objective
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.spec.schema import Spec

_CANDIDATES_AT_ONCE = 1 << 17
_SWEEPS = 3
# Less than this, in spreads of the reward, is rounding noise.
_LEAST_LEAD = 1e-5


@dataclass
class Contest:
    """The best legal setting so far for each unit, at first its current one. Settings are scored after rounding."""

    surface: Surface
    grid: Grid
    scales: Scales
    spec: Spec
    allowed: Allowed
    low: Float[np.ndarray, "units knobs"]  # within those of `allowed`
    high: Float[np.ndarray, "units knobs"]

    def __post_init__(self) -> None:
        self.best = self.allowed.current.copy()
        self.now = self.surface.predict(self.grid.encode(self.best))
        self.score = np.array(objective(self.now[..., 0], self.spec.method.beta))
        self.guarded = np.zeros(len(self.best), bool)  # whether a guardrail turned a better setting down

    def holds_guardrails(self, predicted: Float[np.ndarray, "*batch units members outcomes"]) -> np.ndarray:
        new, old = (self.scales.guardrails(part[..., 1:].mean(axis=-2)) for part in (predicted, self.now))
        holds = np.ones(new.shape[:-1], bool)
        for index, rail in enumerate(self.spec.guardrails.values()):
            before = rail.sign * old[..., index]
            worst = before - rail.tolerance * np.abs(before)
            if rail.limit is not None:
                # A unit that is already past the limit may not get worse.
                worst = np.maximum(worst, np.minimum(rail.sign * rail.limit, before))
            holds &= rail.sign * new[..., index] >= worst
        return holds

    def enter(self, candidates: Float[np.ndarray, "candidates units knobs"], forced: bool = False) -> bool:
        """Take each unit's best of these legal settings if it is better, or `forced`. Say whether any was."""
        predicted = self.surface.predict(self.grid.encode(candidates))
        score = np.array(objective(predicted[..., 0], self.spec.method.beta))
        within = ((self.low <= candidates) & (candidates <= self.high)).all(axis=-1)
        holds = self.holds_guardrails(predicted)
        self.guarded |= (within & ~holds & (score > self.score + _LEAST_LEAD)).any(axis=0)
        score[~(within & holds) | np.isnan(score)] = -np.inf
        winner, top = score.argmax(axis=0), score.max(axis=0)
        better = np.flatnonzero(top > (-np.inf if forced else self.score + _LEAST_LEAD))
        self.best[better], self.score[better] = candidates[winner[better], better], top[better]
        return bool(len(better))

    def rounded(self, settings: Float[np.ndarray, "*batch units knobs"]) -> Float[np.ndarray, "*batch units knobs"]:
        return self.allowed.round(np.clip(settings, self.low, self.high))

    def try_profiles(self, profiles: Float[np.ndarray, "profiles knobs"]) -> None:
        for some in np.array_split(profiles, -(-len(profiles) // max(1, _CANDIDATES_AT_ONCE // len(self.best)))):
            self.enter(np.broadcast_to(some[:, None], (len(some), *self.best.shape)))

    def try_choices(self) -> bool:
        """Unordered knobs have no gradient, so each choice is tried, a knob at a time."""
        improved = False
        for knob in np.flatnonzero(self.grid.unordered):
            choices = self.grid.marks[knob]
            for some in np.array_split(choices, -(-len(choices) // 16)):
                candidates = np.repeat(self.best[None], len(some), axis=0)
                candidates[..., knob] = some[:, None]
                improved |= self.enter(self.rounded(candidates))
        return improved

    def climb(self, starts: Float[np.ndarray, "starts units knobs"], executor: Executor | None) -> None:
        """Ascend in the ordered knobs, with each start's choices held."""
        held = self.grid.unordered
        box = [self.grid.encode(np.where(held, starts, limit) if held.any() else limit) for limit in self.limits]
        summits = ascend(self.surface, self.grid.encode(starts), box[0], box[1], self.spec.method, executor)
        found = self.grid.decode(summits.position)
        self.enter(self.rounded(found))
        if self.guarded.any():
            # The ascent is blind to guardrails, but part of the way to its summit may hold them.
            top, now = found[summits.value.argmax(axis=0), np.arange(len(self.best))], self.allowed.current
            self.enter(self.rounded(np.stack([np.where(held, now, now + part * (top - now)) for part in (0.5, 0.25)])))

    @property
    def limits(self) -> tuple[np.ndarray, np.ndarray]:
        return self.low, self.high


def limits(allowed: Allowed, held: Bool[np.ndarray, "units knobs"]) -> tuple[np.ndarray, np.ndarray]:
    """Each unit's limits, with the `held` knobs at their current values."""
    now = allowed.current
    held = held & (allowed.low <= now) & (now <= allowed.high) & allowed.space.is_listed(now)
    return np.where(held, now, allowed.low), np.where(held, now, allowed.high)


def search(
    contest: Contest,
    policy: Policy,
    context: Float[np.ndarray, "units features"],
    rng: np.random.Generator,
    executor: Executor | None,
) -> None:
    method, grid = contest.spec.method, contest.grid
    if method.search == "policy":
        contest.enter(contest.rounded(draw(policy, grid, context, contest.limits, 1, None)), forced=True)
        return
    if (profiles := contest.allowed.space.profiles) is not None:
        contest.try_profiles(profiles)
        return
    if method.search == "hybrid":
        starts = draw(policy, grid, context, contest.limits, method.starts, rng)
    else:
        shape = (method.starts, *contest.low.shape)
        low, high = (np.broadcast_to(np.nan_to_num(limit), shape) for limit in contest.limits)
        starts = grid.uniform(low, high, rng)
    contest.climb(np.clip(starts, *contest.limits), executor)
    for _ in range(_SWEEPS):
        if not contest.try_choices():
            break
        contest.climb(contest.rounded(contest.best)[None].clip(*contest.limits), executor)
