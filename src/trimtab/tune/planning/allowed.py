"""What each unit may run next. Every method asks this one object."""

from itertools import product

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from trimtab.tune.data.log import Fleet
from trimtab.tune.data.rules import frozen_units
from trimtab.tune.spec.constraints import FleetConstraint, groups
from trimtab.tune.spec.knobs import nearest
from trimtab.tune.spec.schema import Spec

_CHUNK = 1 << 22  # distances held at once
_TRIED = 9  # values on the way from a wish back to the current setting: eighths of the move


def differs(settings: np.ndarray, current: np.ndarray) -> np.ndarray:
    """For each value, whether it is a change. An unknown value that stays unknown is not."""
    return (settings != current) & ~(np.isnan(settings) & np.isnan(current))


def components(units: int, first: Int[np.ndarray, " links"], second: Int[np.ndarray, " links"]) -> np.ndarray:
    """A number from 0 for each set of linked units."""
    if not len(first):
        return np.arange(units)
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    return connected_components(coo_array((np.ones(len(first)), (first, second)), (units, units)), directed=False)[1]


def over_group(extreme: np.ufunc, group: np.ndarray, values: np.ndarray) -> np.ndarray:
    """The least or greatest value in each unit's group."""
    result = np.empty(group.max() + 1, values.dtype)
    result[group] = values
    with np.errstate(invalid="ignore"):
        extreme.at(result, group, values)
    return result[group]


class Allowed:
    """A unit may always keep its setting as it is, legal or not. If it changes, its whole new setting is legal.

    `low` and `high` are legal values, and equal `current` (so may be NaN) for a pinned unit.
    """

    def __init__(self, spec: Spec, log: Fleet) -> None:
        self.space = spec.space
        self.current = log.current
        self.max_changes = spec.max_changes
        self.max_knobs = spec.max_knobs
        self.constraints = [FleetConstraint(text, spec.space, log.facts, log.hours) for text in spec.constraints]
        self.shared = [groups(log.facts[k.shared_by]) if k.shared_by else None for k in spec.knobs.values()]
        self.pinned = np.zeros(len(log.units), bool)
        self.pinned_reason: list[str | None] = [None] * len(log.units)
        self.low = np.tile(self.space.low, (len(log.units), 1))
        self.high = np.tile(self.space.high, (len(log.units), 1))

        for reason, units in frozen_units(spec, log).items():
            self._pin(units, reason)
        for unit, name in enumerate(log.units if log.unobserved else ()):
            if name in log.unobserved and not self.pinned[unit]:
                self.pinned[unit], self.pinned_reason[unit] = True, log.unobserved[name]
        for index, name in enumerate(spec.knobs):
            self._pin(np.isnan(self.current[:, index]), f"its current {name} is missing or not one of the choices")
            self._narrow(index, spec, log.facts)
        # Pinning a unit holds the knobs that it shares, which can pin others.
        while True:
            pinned = self.pinned.sum()
            self._share()
            if self.space.profiles is not None:
                self._pin(self.profile_mask().sum(axis=1) == 0, "no profile is within its limits")
            if self.pinned.sum() == pinned:
                break
        # A value whose hours end, such as sleep at dawn, must go: these units change even at a loss.
        self.expiring = np.zeros(len(log.units), bool)
        for rule in (rule for rule in self.constraints if rule.hours):
            before = FleetConstraint(rule.rule.text, spec.space, log.facts, [(log.hours[0] - 1) % 24])
            self.expiring |= before.holds_in(self.current) & ~rule.holds_in(self.current) & ~self.pinned

    def _pin(self, units: Bool[np.ndarray, " units"], reason: str) -> None:
        for unit in np.flatnonzero(units & ~self.pinned):
            self.pinned_reason[unit] = reason
        self.pinned |= units
        self.low[self.pinned] = self.high[self.pinned] = self.current[self.pinned]

    def _narrow(self, index: int, spec: Spec, facts: pl.DataFrame) -> None:
        name, levels = self.space.names[index], self.space.levels[index]
        knob, now = spec.knobs[name], self.current[:, index]
        low, high = self.low[:, index], self.high[:, index]
        if knob.max_change is not None:
            low, high = np.maximum(low, now - knob.max_change), np.minimum(high, now + knob.max_change)
        # A bound that is missing could be anything, so the knob does not move towards it.
        if knob.min_column:
            bound = facts[knob.min_column].to_numpy()
            low = np.maximum(low, np.where(np.isnan(bound), now, bound))
        if knob.max_column:
            bound = facts[knob.max_column].to_numpy()
            high = np.minimum(high, np.where(np.isnan(bound), now, bound))
        if levels is not None:
            slack = 1e-6 * np.diff(levels).min() if len(levels) > 1 else 0.0
            low = np.append(levels, np.inf)[np.searchsorted(levels, low - slack)]
            high = np.append(-np.inf, levels)[np.searchsorted(levels, high + slack, side="right")]
        self.low[:, index], self.high[:, index] = low, high
        self._pin(~(low <= high), f"no legal {name} is within its limits")

    def _share(self) -> None:
        for index, group in enumerate(self.shared):
            if group is None:
                continue
            now = self.current[:, index]
            low = over_group(np.maximum, group, self.low[:, index])
            high = over_group(np.minimum, group, self.high[:, index])
            held = ~(low < high)
            stuck = held & ~((self.low[:, index] <= now) & (now <= self.high[:, index]))
            stuck |= held & ~self.space.is_listed(self.current)[:, index]
            self.low[:, index], self.high[:, index] = np.where(held, now, low), np.where(held, now, high)
            self._pin(stuck, f"its {self.space.names[index]} is not legal, and is shared with units that cannot follow")

    def changed(self, settings: Float[np.ndarray, "*batch units knobs"]) -> Bool[np.ndarray, "*batch units"]:
        return np.asarray(differs(settings, self.current).any(axis=-1))

    def profile_mask(self) -> Bool[np.ndarray, "units profiles"]:
        """Which profiles lie within each unit's limits."""
        assert self.space.profiles is not None
        mask = np.ones((len(self.current), len(self.space.profiles)), bool)
        for index, values in enumerate(self.space.profiles.T):
            mask &= (self.low[:, index, None] <= values) & (values <= self.high[:, index, None])
        return mask

    def round(self, settings: Float[np.ndarray, "*batch units knobs"]) -> Float[np.ndarray, "*batch units knobs"]:
        """The nearest setting that each unit may run, shared knobs and the cap aside. NaN means "as it is"."""
        settings = np.where(np.isnan(settings), self.current, np.asarray(settings, dtype=float))
        # A setting that went through float32 is still the current one.
        settings = np.where(np.abs(settings - self.current) <= 2e-7 * np.abs(self.current), self.current, settings)
        if self.space.profiles is not None:
            rounded = self._nearest_profile(settings, self.space.profiles)
        else:
            rounded = np.clip(settings, self.low, self.high)
            for index, levels in enumerate(self.space.levels):
                if levels is not None:
                    rounded[..., index] = nearest(levels, rounded[..., index])
        return np.where((self.pinned | ~self.changed(settings))[..., None], self.current, rounded)

    def _nearest_profile(self, settings: np.ndarray, profiles: np.ndarray) -> np.ndarray:
        flat, mask = np.clip(settings, self.low, self.high).reshape(-1, len(self.space)), self.profile_mask()
        picked = np.empty(len(flat), int)
        size = max(1, _CHUNK // len(profiles))
        for start in range(0, len(flat), size):
            rows = np.arange(start, min(start + size, len(flat)))
            distance = self.space.distances(flat[rows], profiles)
            picked[rows] = np.where(mask[rows % len(mask)], distance, np.inf).argmin(axis=1)
        return profiles[picked].reshape(settings.shape)

    def is_within(self, settings: Float[np.ndarray, "*batch units knobs"]) -> Bool[np.ndarray, "*batch units"]:
        """Whether each setting is of legal values within the unit's limits, and a profile where there are any."""
        fits = (self.space.is_listed(settings) & (self.low <= settings) & (settings <= self.high)).all(axis=-1)
        if self.space.profiles is not None:
            known = {profile.tobytes() for profile in self.space.profiles + 0.0}
            rows = settings.reshape(-1, settings.shape[-1]) + 0.0
            fits &= np.array([row.tobytes() in known for row in rows]).reshape(fits.shape)
        return fits

    def permits(
        self,
        candidates: Float[np.ndarray, "*batch rows knobs"],
        unit: Int[np.ndarray, " rows"] | None = None,
        others: Float[np.ndarray, "units knobs"] | None = None,
    ) -> Bool[np.ndarray, "*batch rows"]:
        """Whether each candidate meets the constraints and `max_knobs`, or is its unit's current setting.

        The rows are the units in order, or those of `unit`. In a sum, the rest of the group runs `others`, by default
        its current settings. Ranges and steps are left to `is_within`.
        """
        unit = np.arange(len(self.current)) if unit is None else unit
        moved = differs(candidates, self.current[unit]).sum(axis=-1)
        fine = moved <= (self.max_knobs or len(self.space))
        for rule in self.constraints:
            rows, terms = (
                candidates.reshape(-1, len(self.space)),
                rule.terms(self.current if others is None else others),
            )
            fine &= rule.holds(rows, np.broadcast_to(unit, moved.shape).ravel(), terms).reshape(moved.shape)
        return fine | (moved == 0)

    def _fits(self, settings: Float[np.ndarray, "units knobs"]) -> Bool[np.ndarray, " units"]:
        """All but the agreement on shared knobs. No change may make a unit that stays break a sum."""
        changed = self.changed(settings)
        fits = ~changed | (self.is_within(settings) & self.permits(settings, others=settings))
        for rule in self.constraints:
            for group in rule.groups:
                broken = ~changed & ~rule.holds_in(settings) & rule.holds_in(self.current)
                fits &= ~(changed & over_group(np.maximum, group, broken))
        return fits

    def is_legal(self, settings: Float[np.ndarray, "*batch units knobs"]) -> Bool[np.ndarray, "*batch units"]:
        """Whether each unit may run its setting. A shared knob that moves must end equal across its group."""
        settings = np.asarray(settings, dtype=float)
        if settings.ndim > 2:
            return np.array([self.is_legal(each) for each in settings])
        legal = self._fits(settings)
        for index, group in enumerate(self.shared):
            if group is not None:
                values = settings[:, index]
                agreed = over_group(np.minimum, group, values) == over_group(np.maximum, group, values)
                legal &= agreed | ~over_group(np.maximum, group, differs(values, self.current[:, index]))
        return legal

    def breach(self, settings: Float[np.ndarray, "units knobs"]) -> str:
        """A clause that names a rule which changed units break, or nothing."""
        for rule in self.constraints:
            if (self.changed(settings) & ~rule.holds_in(settings)).any():
                return f", given the constraint {rule.rule.text!r}"
        too_many = differs(settings, self.current).sum(axis=1).max() > (self.max_knobs or len(self.space))
        return f", given max_knobs = {self.max_knobs}" if too_many else ""

    def bundles(self, settings: Float[np.ndarray, "units knobs"] | None = None) -> Int[np.ndarray, " units"]:
        """A number for each set of units that must change together: under `settings`, or else under any.

        Any choice of whole bundles from a legal plan is legal.
        """
        free = self.low < self.high if settings is None else differs(settings, self.current)
        ties = [(group, free[:, index]) for index, group in enumerate(self.shared) if group is not None]
        for rule in (rule for rule in self.constraints if rule.groups and settings is not None):
            assert settings is not None
            # A sum ties its group only where it could fail with just the rises, or just the falls.
            both, everyone = np.array([rule.terms(self.current), rule.terms(settings)]), np.arange(len(settings))
            needed = [(settings, free.any(axis=1)), (self.current, rule.holds_in(self.current))]
            safe = np.ones(len(settings), bool)
            for ends in product((np.min, np.max), repeat=len(rule.groups)):
                terms = np.array([end(both[:, index], axis=0) for index, end in enumerate(ends)])
                safe &= np.all([rule.holds(each, everyone, terms) | ~must for each, must in needed], axis=0)
            ties += [(group, free.any(axis=1) & over_group(np.maximum, group, ~safe)) for group in rule.groups]
        first, second = [np.empty(0, int)], [np.empty(0, int)]
        for group, tied in ties:
            members, leader = np.flatnonzero(tied), np.zeros(group.max() + 1, int)
            leader[group[members]] = members
            first.append(members)
            second.append(leader[group[members]])
        return components(len(self.current), np.concatenate(first), np.concatenate(second))

    def finish(
        self, settings: Float[np.ndarray, "units knobs"], gain: Float[np.ndarray, " units"]
    ) -> Float[np.ndarray, "units knobs"]:
        """A plan that can be loaded, from each unit's own wish. Score the result again.

        A wish that breaks a constraint is cut back. A group takes the median wish for a knob that it shares. Under
        the cap, the most gain per change goes first.
        """
        wishes, gain = self.round(settings), np.nan_to_num(gain)
        if self.constraints or self.max_knobs:
            wishes = self._project(wishes, gain)
            gain = np.where(self.expiring, np.abs(gain).sum() + 1, gain)
        settings = wishes.copy()
        for index, group in enumerate(self.shared):
            if group is not None:
                settings[:, index] = self._agree(index, group, wishes[:, index], gain)
        settings = self.without_illegal(settings, self.current)
        bundle, changed = self.bundles(settings), self.changed(settings)
        if self.max_changes is not None and changed.sum() > self.max_changes:
            size, worth = np.bincount(bundle, changed), np.bincount(bundle, gain * changed)
            taken, room = np.zeros(len(size), bool), self.max_changes
            for number in np.argsort(-worth / np.maximum(size, 1), kind="stable"):
                taken[number] = size[number] <= room
                room -= size[number] * taken[number]
            changed &= taken[bundle]
        return np.where(changed[:, None], settings, self.current)

    def without_illegal(self, settings: np.ndarray, otherwise: np.ndarray) -> Float[np.ndarray, "units knobs"]:
        """Illegal units, with those that they are tied to, take the settings of `otherwise`, which is legal."""
        while (illegal := ~self.is_legal(settings)).any():
            bundle, differing = self.bundles(settings), differs(settings, otherwise).any(axis=1)
            undone = differing & over_group(np.maximum, bundle, illegal)
            settings = np.where(undone[:, None], otherwise, settings) if undone.any() else otherwise
        return settings

    def _project(self, wishes: np.ndarray, gain: np.ndarray) -> Float[np.ndarray, "units knobs"]:
        """As much of each wish as the constraints let through. Within a sum, the most gain goes first."""
        if self.is_legal(wishes).all() and not (self.expiring & ~self.changed(wishes)).any():
            return wishes
        ties = [group for rule in self.constraints for group in rule.groups]
        # Whole groups whose wishes fit keep them. In the others, the members take turns.
        fine = self._fits(wishes) & (self.changed(wishes) | ~self.expiring)
        turn = np.zeros(len(wishes), int)
        for group in ties:
            fine = over_group(np.minimum, group, fine)
            order = np.lexsort((-gain, group))
            turn[order] = np.maximum(turn[order], np.arange(len(order)) - np.searchsorted(group[order], group[order]))
        settings = np.where(fine[:, None], wishes, self.current)
        waiting = ~fine & (self.changed(wishes) | self.expiring)
        for number in [*np.unique(turn[waiting])] * (2 if ties else 1):  # a later fall makes room for an earlier rise
            unit = np.flatnonzero(waiting & (turn == number))
            settings[unit] = self._nearest_permitted(wishes[unit], unit, settings)
        return settings

    def _nearest_permitted(self, wish: np.ndarray, unit: np.ndarray, others: np.ndarray) -> np.ndarray:
        """A greedy descent on the distance to `wish`, by one knob at a time. Profiles are tried whole."""
        space, best, rows = self.space, others[unit], np.arange(len(unit))
        now, span = self.current[unit], np.where(space.high > space.low, space.high - space.low, 1)

        def nearest_of(candidates: np.ndarray) -> np.ndarray:
            listed = space.is_listed(candidates) & (self.low[unit] <= candidates) & (candidates <= self.high[unit])
            stays = ~differs(candidates, now).any(axis=-1)
            fine = np.where(stays, ~self.expiring[unit], listed.all(axis=-1) & self.permits(candidates, unit, others))
            gap = np.where(space.unordered, candidates != wish, (candidates - wish) / span)
            return candidates[np.where(fine, np.square(gap).sum(axis=-1), np.inf).argmin(axis=0), rows]

        if space.profiles is not None:
            return nearest_of(np.concatenate([best[None], np.repeat(space.profiles[:, None], len(unit), axis=1)]))
        best = nearest_of(np.array([best, wish]))
        for _ in range(len(space)):
            options = [best]
            for knob, levels in enumerate(space.levels):
                ends = (self.low[unit, knob], self.high[unit, knob]) if self.expiring.any() else (now[:, knob],)
                values = np.concatenate([np.linspace(wish[:, knob], end, _TRIED) for end in ends])
                for value in values if levels is None else nearest(levels, values):
                    options.append(np.where(np.arange(len(space)) == knob, value[:, None], best))
            if np.array_equal(best, best := nearest_of(np.array(options))):
                break
        return best

    def _agree(self, index: int, group: np.ndarray, wish: np.ndarray, gain: np.ndarray) -> np.ndarray:
        order, size = np.lexsort((wish, group)), np.bincount(group)
        start = np.cumsum(size) - size
        lower, upper = order[start + (size - 1) // 2], order[start + size // 2]
        value = wish[np.where(gain[upper] > gain[lower], upper, lower)][group]
        now, levels = self.current[:, index], self.space.levels[index]
        moves = over_group(np.maximum, group, differs(wish, now)) & over_group(np.maximum, group, differs(value, now))
        value = np.clip(value, self.low[:, index], self.high[:, index])
        free = self.low[:, index] < self.high[:, index]
        return np.where(moves & free, value if levels is None else nearest(levels, value), now)
