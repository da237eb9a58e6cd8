"""What the fleet gains, to first order, if one unit alone changes. Units can be taken apart for this."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial

import numpy as np
from jaxtyping import Float

from trimtab.parallel import side_by_side
from trimtab.tune.default.accounts import Accounts, Scores
from trimtab.tune.default.polynomial import Slopes, Units, alone, rise
from trimtab.tune.default.surface import ALL, Surface, chunks

_UNITS_A_TASK = 1500


@dataclass(frozen=True)
class FirstOrder:
    surfaces: dict[int, Surface]
    current: Float[np.ndarray, "units columns"]
    margins: Scores  # of today's worth
    spill: Slopes

    @classmethod
    def of(cls, accounts: Accounts) -> "FirstOrder":
        margins = accounts.margins(accounts.worth, accounts.unmoved)
        surfaces = {measure: accounts.surfaces[measure] for measure in margins}
        return cls(surfaces, accounts.current, margins, accounts.spill(accounts.current, margins, ALL))

    def take(self, units: Units) -> "FirstOrder":
        return FirstOrder(
            {measure: surface.take(units) for measure, surface in self.surfaces.items()},
            self.current[units],
            {measure: margin[units] for measure, margin in self.margins.items()},
            self.spill._replace(values=self.spill.values[:, units]),
        )

    def gains(self, moved: np.ndarray, encoded: np.ndarray) -> Float[np.ndarray, "units 1+options draws"]:
        """Of each option for the `moved` columns."""
        pairs, weights = [alone(moved)], [self.spill.of(moved)]
        for measure, margin in self.margins.items():
            its_pairs, its_weights = self.surfaces[measure].coefficients(self.current, moved, ALL)
            its_weights *= margin
            weights[0] += its_weights[: len(moved)]
            pairs.append(its_pairs[len(moved) :])
            weights.append(its_weights[len(moved) :])
        gains = rise(np.concatenate(weights), np.concatenate(pairs), encoded, self.current, self.current)
        for measure, surface in self.surfaces.items():
            if surface.effect.network:
                learned = surface.learned_rise(moved, encoded, self.current, self.current, ALL)
                gains += self.margins[measure][:, None] * learned
        return gains

    def variances(
        self, options: list[tuple[np.ndarray, np.ndarray]], executor: Executor | None
    ) -> list[Float[np.ndarray, "units 1+options"]]:
        """Of the gains, for each pair of `moved` and `encoded`."""
        count = len(self.current)
        size = -(-count // -(-count // _UNITS_A_TASK))
        tasks = [self.take(slice(start, start + size)) for start in range(0, count, size)]
        parts = side_by_side(partial(_variances, options), tasks, executor)
        return [np.concatenate(tables, axis=1).T for tables in zip(*parts, strict=True)]


def _variances(options: list[tuple[np.ndarray, np.ndarray]], task: FirstOrder) -> list[np.ndarray]:
    def variance(draws: np.ndarray) -> np.ndarray:
        draws -= np.einsum("uod->uo", draws)[..., None] / draws.shape[2]
        return np.einsum("uod,uod->ou", draws, draws).astype(float) / draws.shape[2]

    return [
        np.hstack(
            [variance(task.take(some).gains(moved, encoded)[..., 1:]) for some in chunks(task.current, len(encoded))]
        )
        for moved, encoded in options
    ]
