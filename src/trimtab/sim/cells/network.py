"""The cellular network as a truth: its counters, their noise, and its neighbour relations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
from jaxtyping import Float
from scipy.sparse import csr_array

from trimtab.sim.cells.layout import SERVING, Layout
from trimtab.sim.cells.parameters import KNOBS, Parameters
from trimtab.sim.cells.physics import DOWNLINK_DEMAND, UPLINK_NOISE_DBM, SparseCoupling, State, operate
from trimtab.sim.truth import GUARDRAIL_TOLERANCE, Hourly, Hours, Outcome, Settings, SimulatedKnob

COUNTERS = ("users", "prb_use", "ul_prb_use", "traffic_gb", "cqi", "rsrp", "ul_noise", "handovers", "distance_m")
NEIGHBOURS = 12


@dataclass(frozen=True)
class Network:
    layout: Layout
    seed: int
    drift: float = 0.0  # the daily change in demand, everywhere
    inert: bool = False  # the cells ignore their settings
    extra_counters: int = 0
    knobs: tuple[SimulatedKnob, ...] = KNOBS

    @property
    def facts(self) -> pl.DataFrame:
        return self.layout.facts

    @property
    def usual(self) -> Settings:
        return np.tile([float(knob.usual) for knob in self.knobs], (len(self.facts), 1))

    def spec(self) -> dict[str, Any]:
        return {
            "counters": [*COUNTERS, *self._extra_names],
            "reward": {"column": "throughput", "goal": "max", "weight": "users"},
            "guardrails": {"drop_rate": {"goal": "min", "tolerance": GUARDRAIL_TOLERANCE, "weight": "users"}},
        }

    def crowd(self, hours: Hours) -> Float[np.ndarray, "spots hours"]:
        days = hours // 24
        mood = np.random.default_rng([self.seed, 2]).normal(0, 0.03, days.max() + 1)[days]
        # A drift levels off, so that a long run neither empties nor floods the network.
        trend = self.drift * 20 * np.tanh(hours / 24 / 20)
        return (self.layout.users(hours) * np.exp(mood + trend)).astype(np.float32)

    def state(self, settings: Settings, hours: Hours) -> State:
        parameters = Parameters(*np.ascontiguousarray((self.usual if self.inert else settings).T, np.float32))
        return operate(np, SparseCoupling, self.layout.paths, parameters, self.crowd(hours))

    def expect(self, settings: Settings, hours: Hours) -> Outcome:
        state, crowd = self.state(settings, hours), self.crowd(hours)
        chosen = state.selection
        serving = self.layout.paths.cell[..., :SERVING, None]
        links = SparseCoupling(chosen.share[..., None], serving, len(self.facts))
        cqi = np.clip(4.5 + 2.2 * np.log(state.sinr + 1e-6), 1, 15)
        counters = {
            "prb_use": state.downlink_load,
            "ul_prb_use": state.uplink_load,
            "traffic_gb": state.users * (DOWNLINK_DEMAND * 3600 / 8000) * (1 - state.downlink_load),
            "cqi": links.to_cells(cqi * crowd[:, None, None]) / state.users,
            "rsrp": self._per_user(chosen.rsrp, state, crowd),
            "ul_noise": UPLINK_NOISE_DBM + 10 * np.log10(state.uplink_rise),
            "handovers": 360 * self._per_user(chosen.handovers, state, crowd) * state.users,
            "distance_m": self._per_user(self.layout.distance_m[..., :SERVING], state, crowd),
        }
        return Outcome(state.throughput, state.users, state.drop_rate, counters)

    def measure(self, outcome: Outcome, rng: np.random.Generator) -> dict[str, Hourly]:
        cells, hours = outcome.reward.shape

        def normal(columns: int = hours) -> np.ndarray:
            return rng.standard_normal((cells, columns), np.float32)

        def factor(spread: Any, columns: int = hours) -> np.ndarray:
            return np.exp(spread * normal(columns) - spread**2 / 2)

        # A busier day or hour than expected shows in every counter of traffic, and slows users down.
        few = 1 / np.sqrt(1 + outcome.weight)
        surge = factor(0.05, 1) * factor(0.04 + 0.3 * few)
        true = outcome.counters
        users = outcome.weight * surge
        slowed = 1 - 0.7 * true["prb_use"] * np.tanh(surge - 1)
        sessions = np.ceil(40 * users)
        columns = {
            "users": np.maximum(users, 0.01),
            "prb_use": np.minimum(true["prb_use"] * surge * factor(0.04), 1),
            "ul_prb_use": np.minimum(true["ul_prb_use"] * surge * factor(0.06), 1),
            "traffic_gb": true["traffic_gb"] * surge * factor(0.12),
            "cqi": np.clip(true["cqi"] + few * normal(), 1, 15),
            "rsrp": true["rsrp"] + 3 * few * normal(),
            "ul_noise": true["ul_noise"] + 0.5 * normal(),
            "handovers": rng.poisson(true["handovers"] * surge),
            "distance_m": true["distance_m"] * factor(0.2 * few),
        }
        sources = list(columns.values())
        for number, name in enumerate(self._extra_names):
            columns[name] = sources[number % len(sources)] * factor(0.2)
        columns["throughput"] = outcome.reward * slowed * factor(0.03, 1) * factor(0.04 + 0.3 * few)
        assert outcome.guardrail is not None
        columns["drop_rate"] = rng.binomial(sessions.astype(int), np.minimum(outcome.guardrail, 1)) / sessions
        return {name: values.astype(float).round(5 if name == "drop_rate" else 3) for name, values in columns.items()}

    def best(self, current: Settings, low: Settings, high: Settings, hours: Hours) -> Settings:
        from trimtab.sim.cells.search import search

        return current if self.inert else search(self, current, low, high, hours)

    def neighbours(self) -> pl.DataFrame:
        """For each cell, those that share most of its users' ground, on any band, with their part of the overlap."""
        cells, spots = len(self.facts), len(self.layout.crowd)
        share = self.state(self.usual, np.array([12])).selection.share.reshape(spots, -1)
        serving = self.layout.paths.cell[..., :SERVING].reshape(spots, -1)
        presence = SparseCoupling(share * np.sqrt(self.layout.crowd)[:, None], serving, cells).matrix
        overlap = csr_array(presence.T @ presence).tocoo()
        names = self.facts["cell"]
        pairs = pl.DataFrame({"unit": names[overlap.row], "neighbour": names[overlap.col], "weight": overlap.data})
        closest = (
            pairs.filter(pl.col("unit") != pl.col("neighbour"))
            .sort("unit", "weight", "neighbour", descending=[False, True, False])
            .filter(pl.int_range(pl.len()).over("unit") < NEIGHBOURS)
        )
        weight = pl.col("weight")
        return closest.with_columns((weight / weight.sum().over("unit")).round(4)).filter(weight > 0)

    def hidden_facts(self) -> Float[np.ndarray, "cells facts"]:
        """What engineers know of each cell and the log does not show: speeds, walls, offices, untuned throughput."""
        noon = np.array([12])
        state, crowd = self.state(self.usual, noon), self.crowd(noon)
        ground = (self.layout.paths.speed, self.layout.indoor_db, self.layout.at_work)
        facts = np.hstack(
            [*(self._per_user(fact[:, None, None], state, crowd) for fact in ground), np.log(state.throughput)]
        )
        return (facts - facts.mean(axis=0)) / (facts.std(axis=0) + 1e-9)

    @property
    def _extra_names(self) -> list[str]:
        return [f"counter_{number + 1:02}" for number in range(self.extra_counters)]

    def _per_user(self, values: np.ndarray, state: State, crowd: np.ndarray) -> Hourly:
        spots = len(crowd)
        serving = self.layout.paths.cell[..., :SERVING].reshape(spots, -1)
        weights = (state.selection.share * values).reshape(spots, -1)
        return SparseCoupling(weights, serving, len(self.facts)).to_cells(crowd) / state.users
