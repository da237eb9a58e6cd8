"""Public bandit libraries as trackers for the referee's replay.

Both get the referee's additive basis, the shares, and lags of the load with their own estimate of the response taken
out. Both probe at random for a while, then choose the shares whose predicted load is nearest the target.
"""

import numpy as np
import polars as pl

SHARE = np.linspace(0, 1, 101)
GRID = np.r_[np.c_[SHARE, 0 * SHARE], np.c_[0 * SHARE, SHARE][1:]]  # shares of Low and High


class Lagged:
    """A subclass says how to `learn` and `predict`."""

    def __init__(self, replay, block, probing_days):
        self.basis, self.block, self.now = replay.features.additive, block, replay.start
        self.probe_until, self.rng = replay.start + 48 * probing_days, np.random.default_rng(0)
        self.load = np.zeros(len(self.basis))
        self.load[: self.now] = replay.history["kwh"].to_numpy()
        self.centre = self.load[: self.now].reshape(-1, 48).mean(axis=0)
        self.load[: self.now] -= np.resize(self.centre, self.now)
        self.shares, self.effect = np.zeros((len(self.basis), 2)), np.zeros(2)
        rows = np.arange(14 * 48, self.now)
        self.learn(self.features(rows), self.load[rows])

    def features(self, rows):
        def past(at):
            return self.load[at] - self.shares[at] @ self.effect

        last, fresh = rows - rows % self.block - 1, 0.9 ** (rows % self.block)
        days = past(rows[:, None] - 48 * np.arange(1, 15))
        lags = [past(last) * fresh, past(last - 1) * fresh, past(last - 48) * fresh, days[:, 0], days[:, 1], days[:, 6]]
        lags += [days.mean(axis=1), past(last[:, None] - 48 * np.arange(1, 14)).mean(axis=1) * fresh]
        lags += [past(last[:, None] - np.arange(48)).mean(axis=1)]
        return np.column_stack([self.basis[rows], 10 * np.column_stack(lags), self.shares[rows]])

    def decide(self, periods):
        self.rows = np.arange(self.now, self.now + len(periods))
        self.pending = self.features(self.rows)
        probes = np.vstack([self.pending, self.pending[0], self.pending[0]])
        probes[-2:, -2:] = np.eye(2)
        predicted = self.predict(probes)
        self.effect = predicted[-2:] - predicted[0]
        gap = periods["target"].to_numpy() - self.centre[self.rows % 48] - predicted[:-2]
        chosen = np.abs(gap[:, None] - GRID @ self.effect).argmin(axis=1)
        if self.now < self.probe_until:
            chosen = self.rng.choice([0, 100, 200], len(chosen))
        self.pending[:, -2:] = self.shares[self.rows] = GRID[chosen]
        self.now += len(periods)
        low, high = GRID[chosen].T
        return pl.DataFrame({"Low": low, "Normal": 1 - low - high, "High": high})

    def observe(self, readings):
        self.load[self.rows] = readings["kwh"].to_numpy() - self.centre[self.rows % 48]
        self.learn(self.pending, self.load[self.rows])


class BayesianBandits(Lagged):
    def __init__(self, replay, block, probing_days=1, forgetting=8e-4, alpha=0.1):
        from bayesianbandits import NormalRegressor, StabilizedForgetting

        self.model = NormalRegressor(alpha=alpha, beta=1.0, forgetting=StabilizedForgetting(1 - forgetting))
        super().__init__(replay, block, probing_days)

    def learn(self, features, load):
        self.model.partial_fit(features, load)

    def predict(self, features):
        return self.model.predict(features)


class VowpalWabbit(Lagged):
    def __init__(self, replay, block, probing_days=1, options="-l 0.1"):
        from vowpalwabbit import Workspace

        self.model = Workspace(f"--quiet {options}")
        super().__init__(replay, block, probing_days)

    @staticmethod
    def _line(row):
        return "| " + " ".join(f"{at}:{row[at]:.6g}" for at in np.flatnonzero(row))

    def learn(self, features, load):
        for row, value in zip(features, load, strict=True):
            self.model.learn(f"{10 * value:.6g} {self._line(row)}")

    def predict(self, features):
        return np.array([self.model.predict(self._line(row)) for row in features]) / 10
