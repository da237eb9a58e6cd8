"""`tune assess` beside difference-in-differences and CausalImpact, on changes that were not drawn by lot.

python -m benchmarks.rollout.assess [--seeds 200] [--first 1000] [WORLD...]

CausalImpact is the PyPI package bsts-causalimpact, and is skipped where it is not installed.
"""

import argparse
import importlib.util
import time
from datetime import datetime, timedelta

import numpy as np
import polars as pl
from scipy.special import stdtrit

from trimtab import tune

SPEC = {"unit": "cell", "time": "time", "reward": {"column": "rate"}, "knobs": {"tilt": {"min": 0, "max": 9}}}
CELLS, DAYS, BEFORE = 240, 28, 21
WORLDS = ("worst", "random", "few", "trend", "seasons")


def simulate(world, effect, seed):
    """Each cell's daily rate, and the cells that were changed.

    worst    the third that fell most in the last three days; rates wander, and come back by themselves
    random   a third by lot
    few      the five with the lowest last day, with heavy-tailed noise
    trend    a third by lot, which was rising by 0.5% a day anyway
    seasons  the third with the worst last week, where cells differ in their weekly rhythm and their trend
    """
    rng, day = np.random.default_rng(seed), np.arange(DAYS)
    logs = rng.normal(0, 0.1, (CELLS, DAYS))
    for at in day[1:]:
        logs[:, at] = 0.85 * logs[:, at - 1] + 0.53 * logs[:, at]
    logs += 0.05 * (rng.standard_t(3, logs.shape) if world == "few" else rng.normal(size=logs.shape))
    if world == "seasons":
        logs += rng.normal(0.1, 0.2, (CELLS, 1)) * (day % 7 > 4) + rng.normal(0, 0.005, (CELLS, 1)) * day
    recent = {"worst": 3, "few": 1, "seasons": 7}.get(world)
    badness = (
        logs[:, BEFORE - recent : BEFORE].mean(1) - logs[:, : BEFORE - recent].mean(1) if recent else rng.random(CELLS)
    )
    changed = badness.argsort().argsort() < (5 if world == "few" else CELLS // 3)
    logs += rng.normal(2.7, 0.4, (CELLS, 1)) + 0.005 * (world == "trend") * np.outer(changed, day)
    return np.exp(logs) * (1 + effect * np.outer(changed, day >= BEFORE)), changed


def as_log(rates, changed):
    columns = {
        "cell": np.repeat([f"C{number:03}" for number in range(CELLS)], DAYS),
        "time": [datetime(2026, 3, 2) + timedelta(day) for day in range(DAYS)] * CELLS,
        "tilt": 4 + np.outer(changed, np.arange(DAYS) >= BEFORE).ravel(),
    }
    return pl.DataFrame(columns | {"rate": rates.ravel()})


def trimtab(rates, changed):
    summary = tune.assess_change(as_log(rates, changed), SPEC).summary
    return summary["gain"], summary["gain_low"], summary["gain_high"]


def difference_in_differences(rates, changed):
    growth = np.log(rates[:, BEFORE:]).mean(1) - np.log(rates[:, :BEFORE]).mean(1)
    error = np.sqrt(sum(growth[side].var(ddof=1) / side.sum() for side in (changed, ~changed)))
    half = stdtrit(changed.sum() - 1, 0.975) * error
    return np.expm1(growth[changed].mean() - growth[~changed].mean() + np.array([0, -half, half]))


def causal_impact(rates, changed):
    """The changed cells' mean, with the means of eight groups of the others, by level, as its covariates."""
    import pandas as pd
    from causal_impact import CausalImpact

    others = rates[~changed][rates[~changed, :BEFORE].mean(1).argsort()]
    series = {"y": rates[changed].mean(0)} | {
        f"x{at}": each.mean(0) for at, each in enumerate(np.array_split(others, 8))
    }
    days = pd.date_range("2026-03-02", periods=DAYS)
    periods = [days[0], days[BEFORE - 1]], [days[BEFORE], days[-1]]
    found = CausalImpact(pd.DataFrame(series, days), *periods).summary_stats
    expected = series["y"][BEFORE:].mean() - found["point_effect_mean"]
    return [found[name] / expected for name in ("point_effect_mean", "ci_lower", "ci_upper")]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("worlds", nargs="*", default=WORLDS)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--first", type=int, default=1000)
    args = parser.parse_args()
    methods = [trimtab, difference_in_differences] + [causal_impact] * bool(importlib.util.find_spec("causal_impact"))
    print("| World | Method | Interval holds | No effect called helped | +8% found | Mean error | Seconds |")
    for world in args.worlds:
        for method in methods:
            began, seeds = time.process_time(), range(args.first, args.first + args.seeds)
            none, real = (np.array([method(*simulate(world, each, seed)) for seed in seeds]) for each in (0, 0.08))
            holds = np.mean([(each[:, 1] <= true) & (true <= each[:, 2]) for each, true in ((none, 0), (real, 0.08))])
            print(
                f"| {world} | {method.__name__} | {holds:.0%} | {np.mean(none[:, 1] > 0):.1%} | "
                f"{np.mean(real[:, 1] > 0):.0%} | {real[:, 0].mean() - 0.08:+.1%} | "
                f"{(time.process_time() - began) / 2 / args.seeds:.3f} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
