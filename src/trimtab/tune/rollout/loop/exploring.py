"""Random steps around the plan: most where they could change it, and no more than the loop can afford."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr

from trimtab.tune.data.log import Log
from trimtab.tune.data.places import sparsities
from trimtab.tune.evaluation.trials.arms import cluster
from trimtab.tune.models.panel.graph import Graph
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.planning.results import Curve
from trimtab.tune.rollout.loop.monitor import Measurement
from trimtab.tune.rollout.perturbations import draw_night, menus
from trimtab.tune.spec.schema import Spec

STEP = 0.15  # of a knob's range
_USUAL_COST = 0.01  # of a unit's reward, for one such step in a knob that matters
_FIRST_MOVES = 1.3  # knobs of a unit in a night, while nothing is earned: the fleet loses about 1% at most
_MOST_MOVES = 4.0  # once the gain is `_CUSHION`
_CUSHION = 0.08
_HALVING_DAYS, _HALVING_TRIES = 12, 500  # exploring has halved after this many days, and this many tries of each knob
_LEAST_PART = 0.05  # of it goes on for ever, as networks change
_EVEN_PART = 0.3  # of it ignores the model, which may be wrong about what matters
_LEAST_BOLD = 0.2  # of it is left where sites are far apart, as there a random step loses users
_MOST_CHANCE = 0.67  # that one knob moves: as often down, and up, as not
_MANY_KNOBS = 12  # the moves are set for this many; with fewer, each has more at stake
_AREA, _FEWEST_AREAS = 40, 4  # units in an area; with fewer areas, an area's move looks like a good or a bad day
_BY_AREA = 0.5  # of the knobs are drawn for whole areas, as only that shows what moving all units at once would do


def moves_per_unit(measured: Measurement, days: int, tries: float) -> float:
    """How many knobs of a unit to move tonight, after `tries` moves of each knob in `days`."""
    gain = measured.recent_gain.value if measured.recent_gain else 0.0
    moves = _FIRST_MOVES + (_MOST_MOVES - _FIRST_MOVES) * np.clip(gain / _CUSHION, 0, 1)
    strained = gain < -_USUAL_COST or any(guard.worsening > guard.allowed for guard in measured.guards)
    learned = min(days / _HALVING_DAYS, tries / _HALVING_TRIES)
    return float(moves * max(1 / (1 + learned**2), _LEAST_PART) / (1 + strained))


def explore_around(
    centred: Allowed,
    log: Log,
    spec: Spec,
    curves: Sequence[Curve],
    moves: float,
    by_area: bool,
    rng: np.random.Generator,
) -> Float[np.ndarray, "units knobs"]:
    """Settings near the current ones of `centred`. A step's chance follows its expected improvement."""
    centre, free = centred.current, ~centred.pinned
    options, odds = menus(centred, STEP, None)
    whole = centred.space.profiles is not None
    worth, even = [], []
    for number, values in enumerate(options):
        knobs = range(len(curves)) if whole else [number]
        gain, variance = np.sum([_outlook(curves[knob], values[..., at]) for at, knob in enumerate(knobs)], axis=0)
        z_score = gain / np.sqrt(variance)
        improvement = np.sqrt(variance) * (z_score * ndtr(z_score) + np.exp(-(z_score**2) / 2) / np.sqrt(2 * np.pi))
        worth.append(np.nan_to_num(improvement) * odds[number][:, 1:])
        even.append(odds[number][:, 1:] / np.fmax(1, -gain / _USUAL_COST) ** 2)
    total_worth, total_even = (sum(each.sum() for each in kind) or 1.0 for kind in (worth, [o[:, 1:] for o in odds]))
    budget = moves * free.sum() * min(1, np.sqrt(len(options) / _MANY_KNOBS))
    area = cluster(np.arange(len(centre)), log.neighbours, max(1, len(centre) // _AREA))
    luck, areas = rng.random((len(options), len(centre))), area.max() + 1
    guarded = spec.reward.weight and spec.served_tolerance < 1 and Graph.fit(log, spec.static)
    boldness = np.maximum(1 - sparsities(log.facts), _LEAST_BOLD)[:, None] if guarded else 1
    for number in range(len(options)):
        chances = budget * ((1 - _EVEN_PART) * worth[number] / total_worth + _EVEN_PART * even[number] / total_even)
        chances *= boldness
        chances /= np.maximum(1, chances.sum(axis=1, keepdims=True) / _MOST_CHANCE)
        odds[number] = np.column_stack([1 - chances.sum(axis=1), chances])
        if by_area and areas >= _FEWEST_AREAS and rng.random() < _BY_AREA:
            luck[number] = ((rng.permutation(areas) + rng.random()) / areas)[area]
    return draw_night(centred, centre, options, odds, np.full(centre.shape[1], np.inf), rng, luck)[0]


def _outlook(curve: Curve, values: Float[np.ndarray, "units options"]) -> Float[np.ndarray, "2 units moves"]:
    """The mean and the variance of the gain from the first option to each of the others."""
    gain, width = (np.interp(values, curve.values, each) for each in (curve.gain, curve.high - curve.low))
    std = np.maximum(np.maximum(width[:, 1:], width[:, :1]) / 4, 0.3 * _USUAL_COST)
    return np.array([gain[:, 1:] - gain[:, :1], std**2])
