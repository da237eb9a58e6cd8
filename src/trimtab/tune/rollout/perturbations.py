"""A randomised schedule of small moves around each unit's current setting."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.planning.allowed import Allowed, differs, over_group
from trimtab.tune.planning.results import Curve
from trimtab.tune.spec.knobs import nearest

_NEAR_PROFILES = 8  # as many as a step up or down in four knobs
_MOST_ODDS = 4.0  # caps the model's say, so that no propensity gets near zero


@dataclass(frozen=True)
class Perturbations:
    explored: Bool[np.ndarray, " units"]
    settings: Float[np.ndarray, "days explored knobs"]
    propensity: Float[np.ndarray, "days explored"]  # of the whole setting, given the day before


def draw_perturbations(
    allowed: Allowed,
    max_change: Float[np.ndarray, " knobs"],
    days: int,
    share: float,
    step: float,
    curves: Sequence[Curve] | None,
    rng: np.random.Generator,
) -> Perturbations:
    """Every day, each knob of an explored unit is drawn afresh from a step down, its current value and a step up.

    All knobs move at once and independently, so each day teaches about each. No setting is further than `max_change`
    from the current one, nor from the day before.
    """
    options, odds = menus(allowed, step, curves)
    worth = sum((each[:, 1:]).sum(axis=1) for each in odds)
    explored = _choose_units(allowed, np.asarray(worth), share, curves is not None, rng)

    nights, chances = [allowed.current], []
    odds = [np.where(explored[:, None], each, np.arange(each.shape[1]) == 0) for each in odds]
    for _ in range(days):
        settings, chance = draw_night(allowed, nights[-1], options, odds, max_change, rng)
        nights.append(settings)
        chances.append(chance)
    return Perturbations(explored, np.array(nights)[1:, explored], np.array(chances)[:, explored])


def menus(allowed: Allowed, step: float, curves: Sequence[Curve] | None) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Options [units, options, knobs] and their odds, for each knob or for whole profiles. The first is to stay."""
    # A unit whose setting is not legal could not come back to it.
    free = allowed.is_within(allowed.current) & ~allowed.pinned
    for rule in allowed.constraints:
        free &= rule.holds_in(allowed.current)
    return (_knob_menus if allowed.space.profiles is None else _profile_menus)(allowed, free, step, curves)


def draw_night(
    allowed: Allowed,
    previous: Float[np.ndarray, "units knobs"],
    options: list[np.ndarray],
    odds: list[np.ndarray],
    max_change: Float[np.ndarray, " knobs"],
    rng: np.random.Generator,
    luck: Float[np.ndarray, "menus units"] | None = None,
) -> tuple[Float[np.ndarray, "units knobs"], Float[np.ndarray, " units"]]:
    """Legal settings that follow the legal `previous` ones, and their propensities.

    The menus are drawn one after another, each among the options that the limits leave, so the propensity is the
    product of their chances. It is NaN under a constraint on a sum, where a group's draw may be rejected as a whole.
    `luck` gives the uniform draws, where units are to share them.
    """
    settings, propensity, rows = previous.copy(), np.ones(len(previous)), np.arange(len(previous))
    whole, limited = allowed.space.profiles is not None, bool(allowed.constraints or allowed.max_knobs)
    for number in rng.permutation(len(options)) if limited else range(len(options)):
        knobs, group = (slice(None), None) if whole else (slice(number, number + 1), allowed.shared[number])
        values = options[number]
        fine = ~(np.abs(values - previous[:, None, knobs]) > max_change[knobs] * (1 + 1e-9)).any(axis=2)
        if limited:
            candidates = np.repeat(settings[None], values.shape[1], axis=0)
            candidates[..., knobs] = values.swapaxes(0, 1)
            few = differs(candidates, previous).sum(axis=2) <= (allowed.max_knobs or len(allowed.space))
            fine &= (few & allowed.permits(candidates, others=settings)).T
            if group is not None:
                fine = np.column_stack([over_group(np.minimum, group, column) for column in fine.T])
        chances = odds[number] * fine
        total = chances.sum(axis=1)
        lot = rng.random(len(rows)) if luck is None else luck[number]
        lot = (lot if group is None else lot[over_group(np.minimum, group, rows)]) * total * (1 - 1e-12)
        drawing = np.flatnonzero(total > 0)
        picked = (chances.cumsum(axis=1) <= lot[:, None]).sum(axis=1)[drawing]
        drawn = settings.copy()
        drawn[drawing, knobs] = values[drawing, picked]
        propensity[drawing] *= chances[drawing, picked] / total[drawing]
        settings = allowed.without_illegal(drawn, settings) if limited else drawn
    return settings, propensity * (np.nan if any(rule.groups for rule in allowed.constraints) else 1)


def _choose_units(
    allowed: Allowed, worth: np.ndarray, share: float, weighted: bool, rng: np.random.Generator
) -> np.ndarray:
    """Units that share a knob go together, within the share and the spec's cap."""
    bundle = allowed.bundles()
    size = np.bincount(bundle, worth > 0)
    odds = np.bincount(bundle, worth) / np.maximum(size, 1) if weighted else 1.0
    cap = len(bundle) if allowed.max_changes is None else allowed.max_changes
    room = min(cap, max(int(share * len(bundle) + 1e-9), size[size > 0].min(initial=len(bundle))))
    taken = np.zeros(len(size), bool)
    for number in np.argsort(rng.exponential(size=len(size)) / np.maximum(odds, 1e-12)):
        taken[number] = size[number] <= room
        room -= size[number] * taken[number]
    return taken[bundle] & (worth > 0)


def _knob_menus(
    allowed: Allowed, free: np.ndarray, step: float, curves: Sequence[Curve] | None
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """For each knob, values [units, options, 1] and their odds [units, options]. The first is the current value."""
    space, options, odds = allowed.space, [], []
    for knob, (levels, group) in enumerate(zip(space.levels, allowed.shared, strict=True)):
        now, low, high = allowed.current[:, knob], allowed.low[:, knob], allowed.high[:, knob]
        movable = free
        if group is not None:
            agreed = over_group(np.minimum, group, now) == over_group(np.maximum, group, now)
            movable = over_group(np.minimum, group, free) & agreed
        if levels is None:
            moves = now[:, None] + step * (space.high[knob] - space.low[knob]) * np.array([-1, 1])
        elif space.unordered[knob]:
            moves = (now[:, None] + np.arange(1, len(levels))) % len(levels)
        else:
            places = max(1, round(step * (len(levels) - 1))) * np.array([-1, 1])
            moves = levels[np.clip(np.searchsorted(levels, now)[:, None] + places, 0, len(levels) - 1)]
        moves = np.clip(moves, low[:, None], high[:, None])
        chances = (movable[:, None] & (moves != now[:, None])) * _odds(curves, knob, moves)
        if space.unordered[knob]:  # another choice is no small step, so all of them together count as one
            chances /= max(1, moves.shape[1])
        options.append(np.column_stack([now, moves])[:, :, None])
        odds.append(np.column_stack([np.ones(len(now)), chances]))
    return options, odds


def _profile_menus(
    allowed: Allowed, free: np.ndarray, step: float, curves: Sequence[Curve] | None
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """One menu of whole settings: the nearest other profiles. Shared knobs stay, as units draw on their own."""
    space, now = allowed.space, allowed.current
    assert space.profiles is not None
    distance = np.where(allowed.profile_mask() & free[:, None], space.distances(now, space.profiles), np.inf)
    distance[distance == 0] = np.inf
    for knob, group in enumerate(allowed.shared):
        if group is not None:
            distance[now[:, knob, None] != space.profiles[:, knob]] = np.inf
    closest = np.argsort(distance, axis=1, kind="stable")[:, :_NEAR_PROFILES]
    moves = space.profiles[closest]
    odds = [
        _odds(curves, knob, moves[..., knob]) * (moves[..., knob] != now[:, knob, None]) for knob in range(len(space))
    ]
    chances = np.isfinite(np.take_along_axis(distance, closest, axis=1)) * np.max(odds, axis=0)
    return [np.concatenate([now[:, None], moves], axis=1)], [np.column_stack([np.ones(len(now)), chances])]


def _odds(curves: Sequence[Curve] | None, knob: int, values: np.ndarray) -> np.ndarray:
    """Odds by the width of the model's band, against its mean width. A value that was never logged has the most."""
    if curves is None:
        return np.ones(values.shape)
    widths = np.concatenate([(curve.high - curve.low)[curve.logged > 0] for curve in curves])
    usual = widths[widths > 0].mean() if (widths > 0).any() else 1.0
    curve = curves[knob]
    # A model with no evidence of an effect may draw no band at all, which is not certainty.
    width = np.where((curve.logged > 0) & (curve.high > curve.low).any(), (curve.high - curve.low) / usual, _MOST_ODDS)
    return np.clip(width, 1 / _MOST_ODDS, _MOST_ODDS)[np.searchsorted(curve.values, nearest(curve.values, values))]
