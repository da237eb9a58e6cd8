"""The referee's replay of London's load, and harder versions of it: groups, late readings and wrong weather."""

import os
import sys
import tomllib
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

from trimtab.track import Tracker
from trimtab.track.models.state import NORMAL_95

if "TRIMTAB_DATA" not in os.environ:
    sys.exit("Set TRIMTAB_DATA to the folder that holds london/, beside referee/.")
DATA = Path(os.environ["TRIMTAB_DATA"])
sys.path.append(str(DATA.parent / "referee"))

import replay as referee  # noqa: E402

SPEC = tomllib.loads(referee.SPEC)
FORTNIGHT = 14 * 48


@dataclass(frozen=True)
class Case:
    block: int = 48
    response: float = 1.0
    rebound: float = 0.0
    delay: int = 0  # half-hours between the end of a block and its readings
    weather_error: float = 0.0  # the spread of the temperature forecast, in degrees
    seed: int = 0
    days: int = 245


class World:
    """With one group and prompt readings this scores exactly as the referee does."""

    def __init__(self, case, groups=False):
        self.case = case
        self.replay = referee.Replay(referee.london(), case.response, case.rebound, case.seed)
        self.names, self.homes, parts = [], np.ones(1), [self.replay]
        if groups:
            frames = pl.read_csv(DATA / "london/groups.csv.gz", try_parse_dates=True).sort("group", "time")
            frames = frames.partition_by("group")
            self.names, self.homes = (
                [part["group"][0] for part in frames],
                np.array([part["homes"][0] for part in frames]),
            )
            parts = [referee.Replay(part, case.response) for part in frames]
        self.weight = self.homes / self.homes.sum()
        self.unsteered = np.column_stack([part.unsteered for part in parts])
        self.effect = np.stack([part.effect for part in parts], axis=1)
        self.start, self.periods = self.replay.start, self.replay.periods

    def _long(self, frame, load, by_group):
        if not by_group:
            return frame.with_columns(kwh=load @ self.weight)
        groups = pl.DataFrame({"group": self.names, "homes": self.homes})
        return frame.join(groups, how="cross", maintain_order="left_right").with_columns(kwh=load.ravel())

    def tracker(self, by_group=False, preset="default", **changes):
        past = self.periods.head(self.start).drop("target").with_columns(tariff=pl.lit("Normal"))
        spec = SPEC | ({"group": "group", "size": "homes"} if by_group else {}) | changes
        return Tracker.from_history(self._long(past, self.unsteered[: self.start], by_group), spec, preset)

    def play(self, tracker, by_group=False):
        case, periods = self.case, self.periods
        end = min(self.start + case.days * 48, len(periods))
        shocks = np.random.default_rng(case.seed).normal(size=len(periods))
        wrong = case.weather_error * lfilter([np.sqrt(1 - 0.95**2)], [1, -0.95], shocks)
        forecast = periods.with_columns(pl.col("temperature") + wrong)
        measured = periods.select("time", *["temperature"] * bool(case.weather_error))
        load, moved = self.unsteered.copy(), np.zeros_like(self.unsteered)
        shares, sent, responses = np.zeros_like(self.effect), self.start, []
        for first in range(self.start, end, case.block):
            last = min(first + case.block, end)
            decision = tracker.decide(forecast.slice(first, last - first))
            chosen = np.column_stack([decision[name].to_numpy() for name in referee.TARIFFS])
            shares[first:last] = chosen.reshape(last - first, -1, 3)
            moved[first:last] = self.unsteered[first:last] * (shares[first:last] * self.effect[first:last]).sum(axis=2)
            for now in range(first, last):
                load[now] += moved[now] - case.rebound * moved[now - 6 : now].mean(axis=0)
            if (known := last - case.delay) > sent:
                tracker.observe(self._long(measured.slice(sent, known - sent), load[sent:known], by_group))
                sent = known
            if isinstance(tracker, Tracker) and (end - last) % FORTNIGHT == 0 and last > self.start + FORTNIGHT:
                responses.append(self._response(tracker, by_group))
        played = slice(self.start, end)
        errors = [
            np.mean((series @ self.weight - self.replay.target)[played] ** 2) for series in (load, self.unsteered)
        ]
        result = {
            "error": errors[0] / errors[1],
            "off_default": 1 - (shares[played, :, 1] @ self.weight).mean(),
            "dear_time": (shares[played, :, 2] @ self.weight).mean(),
        }
        return result | (_learning(tracker, np.array(responses)) if responses else {})

    def _response(self, tracker, by_group):
        """For Low and High: the learned daily mean response over the true one, and the std of that."""
        learned, weight = tracker.learned(), self.weight if by_group else np.ones(1)
        effect = weight @ (learned.effect / learned.usual[:, :, None]).mean(axis=1)
        std = weight @ (learned.mean_std / learned.usual.mean(axis=1, keepdims=True))
        true = (self.weight @ self.effect.mean(axis=0))[::2]
        return effect[::2] / true, std[::2] / np.abs(true)


def _learning(tracker, responses):
    """How often the intervals held, and the response: its mean over the fortnights, and its last."""
    ledger, (ratio, std) = tracker.ledger().drop_nulls(["expected", "kwh"]), responses.swapaxes(0, 1)
    return {
        "coverage": ledger["kwh"].is_between(ledger["expected_low"], ledger["expected_high"]).mean(),
        "low_response": ratio[:, 0].mean(),
        "high_response": ratio[:, 1].mean(),
        "low_at_end": ratio[-1, 0],
        "high_at_end": ratio[-1, 1],
        "response_margin": NORMAL_95 * std.mean(),
        "response_coverage": np.mean(np.abs(ratio - 1) < NORMAL_95 * std),
        "rebound": tracker.learned().rebound.sum(axis=1).mean(),
    }


def show(name, results):
    """The mean over seeds, and the range of what must hold for each."""
    parts = []
    for key in results[0]:
        values = [result[key] for result in results]
        ranged = key in ("coverage", "low_at_end", "high_at_end") and len(values) > 1
        parts.append(f"{key} {min(values):.3f}-{max(values):.3f}" if ranged else f"{key} {np.mean(values):.4f}")
    print(f"{name}: " + ", ".join(parts), flush=True)
