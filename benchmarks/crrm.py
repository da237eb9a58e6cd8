"""A network on CRRM, Briggs and Nur's cellular simulator, whose physics nobody here wrote.

Each sector has a transmit power on each of two subbands. CRRM attaches the users, and works out their interference and
throughput. Only the first ring of sites is listed as neighbours, although every sector disturbs every other.
"""

from dataclasses import dataclass

import CRRM
import numpy as np
import polars as pl

from trimtab.sim import policies
from trimtab.sim.truth import Outcome, SimulatedKnob
from trimtab.sim.world import World

KNOBS = tuple(SimulatedKnob(f"power_{band}", (31, 34, 37, 40, 43, 46), 40) for band in "ab")  # dBm
SITE_GAP, USERS_A_CELL, SECTORS = 500.0, 15, 3


@dataclass(frozen=True)
class Network:
    simulator: CRRM.Simulator
    facts: pl.DataFrame
    knobs = KNOBS

    def neighbours(self):
        place, names = self.facts.select("x_m", "y_m").to_numpy(), self.facts["cell"]
        near = np.linalg.norm(place[:, None] - place, axis=2) < 1.4 * SITE_GAP
        unit, other = np.nonzero(near & ~np.eye(len(place), dtype=bool))
        return pl.DataFrame({"unit": names[unit], "neighbour": names[other]})

    def spec(self):
        return {"counters": ["users"], "reward": {"column": "throughput", "goal": "max", "weight": "users"}}

    def _totals(self, settings):
        """Each cell's users, and the sum of their throughputs."""
        self.simulator.change_power_matrix("all", 10 ** (settings / 10 - 3) - self.simulator.get_power_matrix())
        self.simulator.update()
        cell, rates = self.simulator.a.data, self.simulator.get_UE_throughputs().sum(axis=1)
        return np.bincount(cell, minlength=len(settings)), np.bincount(cell, rates, len(settings))

    def expect(self, settings, hours):
        users, total = self._totals(settings)
        return Outcome(
            *(np.tile(each[:, None], len(hours)) for each in ((total + 1e-9) / np.maximum(users, 1), users * 1.0))
        )

    def measure(self, outcome, rng):
        shape = outcome.reward.shape
        noise = rng.normal(0, 0.03) + rng.normal(0, 0.04, (shape[0], 1)) + rng.normal(0, 0.15, shape)
        users = outcome.weight * rng.lognormal(0, 0.1, shape)
        return {
            "users": users.round(2),
            "throughput": np.where(users > 0, outcome.reward * np.exp(noise), np.nan).round(4),
        }

    def best(self, current, low, high, hours):
        """Two sweeps of coordinate ascent on the simulator itself."""
        settings = current.copy()
        for cell, knob in [*np.ndindex(settings.shape)] * 2:
            totals = {}
            for level in KNOBS[knob].levels:
                settings[cell, knob] = level
                totals[level] = self._totals(settings)[1].sum()
            settings[cell, knob] = max(totals, key=totals.get)
        return settings


def simulate(policy, side, seed, days=14):
    """`side` by `side` sites on a shaken hexagonal grid, with half of the users in hot spots."""
    rng, (row, column) = np.random.default_rng([seed, 7]), np.indices((side, side)).reshape(2, -1)
    sites = SITE_GAP * (
        np.column_stack([column + row % 2 / 2, row * np.sqrt(0.75)]) + rng.normal(0, 0.08, (side**2, 2))
    )
    cells = SECTORS * len(sites)
    users = rng.uniform(sites.min(axis=0), sites.max(axis=0), (USERS_A_CELL * cells, 2))
    crowded = len(users) // 2
    users[:crowded] = users[rng.integers(crowded, crowded + len(sites), crowded)] + rng.normal(0, 90, (crowded, 2))
    parameters = CRRM.Parameters(
        n_cell_locations=len(sites),
        cell_locations=np.column_stack([sites, np.full(len(sites), 25.0)]),
        n_ues=len(users),
        ue_initial_locations=np.column_stack([users, np.full(len(users), 1.8)]),
        n_sectors=SECTORS,
        n_subbands=len(KNOBS),
        LOS=False,
    )
    x, y = sites.repeat(SECTORS, axis=0).round(1).T
    # CRRM counts angles from the east, against the clock.
    azimuth = np.tile((90 - 360 * np.arange(SECTORS) / SECTORS) % 360, len(sites))
    facts = pl.DataFrame({"cell": [f"C{number:04}" for number in range(cells)], "x_m": x, "y_m": y, "azimuth": azimuth})
    history = policies.daily_settings(policy, KNOBS, rng.normal(size=(cells, 2)), days, rng)
    return World.from_history(Network(CRRM.Simulator(parameters), facts), history, seed)
