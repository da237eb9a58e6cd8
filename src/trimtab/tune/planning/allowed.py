"""What each unit may run next. Every method asks this one object."""

import numpy as np
import polars as pl
from jaxtyping import Bool, Float, Int

from trimtab.tune.data.frozen import frozen_units
from trimtab.tune.data.log import Fleet
from trimtab.tune.spec.knobs import nearest
from trimtab.tune.spec.schema import Spec

_CHUNK = 1 << 22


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


def _groups(names: pl.Series) -> Int[np.ndarray, " units"]:
    """A unit with no antenna or site named is a group of its own."""
    number = names.rank("dense").cast(pl.Int64).fill_null(0).to_numpy()
    return np.unique(np.where(number > 0, number, -1 - np.arange(len(number))), return_inverse=True)[1]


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
        self.shared = [_groups(log.facts[k.shared_by]) if k.shared_by else None for k in spec.knobs.values()]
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
            before = self.pinned.sum()
            self._share()
            if self.space.profiles is not None:
                self._pin(self.profile_mask().sum(axis=1) == 0, "no profile is within its limits")
            if self.pinned.sum() == before:
                break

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

    def _fits(self, settings: np.ndarray) -> np.ndarray:
        return self.is_within(settings) | ~self.changed(settings)

    def is_legal(self, settings: Float[np.ndarray, "*batch units knobs"]) -> Bool[np.ndarray, "*batch units"]:
        """Whether each unit may run its setting. A shared knob that moves must end equal across its group."""
        settings = np.asarray(settings, dtype=float)
        legal = self._fits(settings)
        for index, group in enumerate(self.shared):
            if group is None:
                continue
            for batch in np.ndindex(settings.shape[:-2]):
                values = settings[batch][:, index]
                moved = over_group(np.maximum, group, differs(values, self.current[:, index]))
                legal[batch] &= ~moved | (
                    over_group(np.minimum, group, values) == over_group(np.maximum, group, values)
                )
        return legal

    def bundles(self, settings: Float[np.ndarray, "units knobs"] | None = None) -> Int[np.ndarray, " units"]:
        """A number for each set of units that must change together: under `settings`, or else under any."""
        first, second = [np.empty(0, int)], [np.empty(0, int)]
        for index, group in enumerate(self.shared):
            if group is None:
                continue
            if settings is None:
                moved = self.low[:, index] < self.high[:, index]
            else:
                moved = differs(settings[:, index], self.current[:, index])
            members = np.flatnonzero(moved)
            leader = np.zeros(group.max() + 1, int)
            leader[group[members]] = members
            first.append(members)
            second.append(leader[group[members]])
        return components(len(self.current), np.concatenate(first), np.concatenate(second))

    def finish(
        self, settings: Float[np.ndarray, "units knobs"], gain: Float[np.ndarray, " units"]
    ) -> Float[np.ndarray, "units knobs"]:
        """A plan that can be loaded, from each unit's own wish. Score the result again.

        A group takes the median wish for a knob that it shares. Under the cap, the most gain per change goes first.
        """
        wishes, gain = self.round(settings), np.nan_to_num(gain)
        settings = wishes.copy()
        for index, group in enumerate(self.shared):
            if group is not None:
                settings[:, index] = self._agree(index, group, wishes[:, index], gain)
        bundle = self.bundles(settings)
        changed = self.changed(settings) & ~over_group(np.maximum, bundle, ~self._fits(settings))
        if self.max_changes is not None and changed.sum() > self.max_changes:
            size, worth = np.bincount(bundle, changed), np.bincount(bundle, gain * changed)
            taken, room = np.zeros(len(size), bool), self.max_changes
            for number in np.argsort(-worth / np.maximum(size, 1), kind="stable"):
                taken[number] = size[number] <= room
                room -= size[number] * taken[number]
            changed &= taken[bundle]
        return np.where(changed[:, None], settings, self.current)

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
