"""Promises, intervals and `verify` for customers who change, and the firm reduction.

python -m benchmarks.track.delivery [changing] [winter] [offer] [informed] [--seeds FIRST COUNT]
"""

import argparse
from functools import partial

import numpy as np
import polars as pl

from benchmarks.track.homes import (
    EVENING,
    HOURS,
    Habits,
    Homes,
    change,
    covered,
    evening_cut,
    evening_response,
    informed_cap,
    informed_cut,
    informed_price,
    own_forecast,
)

CUSTOMERS = {
    "as in the history": Habits(),
    "heat ahead": Habits(ahead=0.5),
    "tire": Habits(tiring=True),
    "stop": Habits(stop_after=30),
}


def verified(tracker, played):
    """The truth, and `verify`'s error, width and whether it holds the truth."""
    truth, summary = change(played.filter(pl.col("High") > 0), "kwh", "unsteered"), tracker.verify().summary
    if summary["delivered"] is None:
        return truth, np.nan, np.nan, False
    low, high = summary["delivered_low"], summary["delivered_high"]
    return truth, summary["delivered"] - truth, high - low, low <= truth <= high


def changing(seeds):
    """A cut of a tenth is asked for on each of 120 evenings."""
    for name, habits in CUSTOMERS.items():
        results = []
        for seed in seeds:
            homes = Homes(seed, habits)
            tracker = homes.tracker()
            played, checks = [], []
            for days in (30, 20, 70):
                played.append(homes.play(tracker, days, evening_cut))
                checks += verified(tracker, pl.concat(played))[2:]
            played = pl.concat(played)
            month = played.tail(30 * 24).drop_nulls("target")
            promised, delivered = change(month, "expected", "baseline"), change(month, "kwh", "unsteered")
            around = played.filter(pl.col("High").rolling_max(5, center=True, min_samples=1) > 0)
            results.append(
                [
                    promised,
                    delivered,
                    abs(promised - delivered),
                    covered(around),
                    month["High"].mean(),
                    bool(tracker.alarms()),
                    *checks,
                ]
            )
        results = np.array(results, float)
        mean = np.nanmean(results, axis=0)
        print(
            f"{name}: promised {mean[0]:.1%}, delivered {mean[1]:.1%}, gap {mean[2]:.1%} "
            f"(at most {results[:, 2].max():.1%}), "
            f"intervals {mean[3]:.0%} "
            f"(at least {results[:, 3].min():.0%}), on High {mean[4]:.0%}, alarms {mean[5]:.0%}"
        )
        for at, days in zip((6, 8, 10), (30, 50, 120), strict=True):
            print(
                f"  verify after {days}: width {mean[at]:.1%} "
                f"(at most {np.nanmax(results[:, at]):.1%}), holds {mean[at + 1]:.0%}",
                flush=True,
            )


def winter(seeds):
    """Thermostats that heat ahead and catch up, with morning and evening events; then a quiet spring."""
    windows = [(HOURS >= 6) & (HOURS < 10), (HOURS >= 16) & (HOURS < 20)]

    def events(day):
        rng = np.random.default_rng(day)
        return sum(window * (rng.random() < 0.7) for window in windows) * (rng.random() < 0.25) * 1.0

    results = []
    for seed in seeds:
        homes = Homes(
            2 * seed, Habits(ahead=0.8, snapback=0.7, seasonal=True, varying=0.15, cut=0.5), 70, events=events
        )
        tracker, peaks, before = homes.tracker(), [], []
        for day in range(70, 220):
            high = events(day) * (day < 140)
            sent = homes.periods(Normal=1 - high, High=high)
            ahead = tracker.forecast(sent).with_columns(homes.send(high)["kwh"])
            tracker.observe(sent.with_columns(ahead["kwh"]))
            if high.any():
                peaks.append([ahead["expected"].max(), ahead["kwh"].max()])
                before.append(ahead.filter((high == 0) & (np.roll(high, -1) + np.roll(high, -2) > 0)))
        june = tracker.response().filter(pl.col("hour").is_between(16, 19)).mean()
        truth = -3 * homes.cut * homes.heating[206:234, 16:20].mean()
        held = june["effect_low"][0] <= truth <= june["effect_high"][0]
        results.append(
            [
                np.divide(*np.mean(peaks, axis=0)) - 1,
                covered(pl.concat(before)),
                june["effect"][0],
                june["effect_high"][0] - june["effect"][0],
                truth,
                held,
            ]
        )
    peak, before, effect, margin, truth, held = np.mean(results, axis=0)
    print(f"daily peak {peak:+.1%}, intervals before an event {before:.0%}")
    print(
        f"June's effect {effect:.2f} ± {margin:.2f} kWh for a true {truth:.2f}; the interval holds it in {held:.0%}",
        flush=True,
    )


def offer(seeds):
    """The firm reduction on every third of 120 days, with an event on one day in three, at the history's hours."""

    def any_hours(day):
        return np.roll(1.0 * EVENING, np.random.default_rng(day).integers(-17, 4)) * (day % 3 == 0)

    cases = [(name, habits, None) for name, habits in (CUSTOMERS | {"vary by a fifth": Habits(varying=0.2)}).items()]
    for name, habits, events in [*cases, ("events at any hour", Habits(), any_hours)]:
        pairs = []
        for seed in seeds:
            homes = Homes(seed, habits, events=events)
            tracker = homes.tracker()
            for day in range(homes.day, homes.day + 120):
                hours = events(day) > 0 if events else EVENING & (day % 3 == 0)
                if hours.any():
                    firm = tracker.forecast(homes.periods())["firm_reduction"].to_numpy()
                    pairs.append([firm, homes.effect() * homes.luck[day, 0]])
                homes.play(tracker, 1, lambda _, hours=hours: {"relative_target": np.where(hours, -0.1, np.nan)})
        for when, hours in [("evenings", EVENING)] * (not events) + [("all hours", HOURS >= 0)]:
            firm, true = np.swapaxes(pairs, 0, 1)[:, :, hours]
            print(
                f"{name}, {when}: kept in {np.mean(firm <= true):.1%}, {firm.sum() / true.sum():.0%} of the true",
                flush=True,
            )


INFORMED = {
    "target, evenings": (partial(own_forecast, hours=EVENING), 1.0),
    "target, all hours": (own_forecast, 1.0),
    "relative_target": (informed_cut, 1.0),
    "max_load": (informed_cap, 1.0),
    "purchase_price": (informed_price, 0.05),
}


def informed(seeds):
    """For 120 days, the goal knows none of tomorrow's noise, or a part."""
    for name, (goal, budget) in INFORMED.items():
        for skill in (0, 0.6):
            results = []
            for seed in seeds:
                homes = Homes(seed)
                tracker = homes.tracker(max_dear_time=budget)
                steered = homes.play(tracker, 120, partial(goal, skill=skill)).filter(pl.col("High") > 0)
                cuts = change(steered, "expected", "baseline") / change(steered, "kwh", "unsteered")
                results.append([*evening_response(homes, tracker), cuts, covered(steered)])
            ratio, held, cuts, within = np.mean(results, axis=0)
            print(
                f"{name}, skill {skill}: learned over true {ratio:.2f} ± {np.std(results, axis=0)[0]:.2f}, "
                f"within its interval {held:.0%}, promised over delivered {cuts:.2f}, readings within {within:.0%}",
                flush=True,
            )


def main(parts):
    parser = argparse.ArgumentParser()
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seeds", nargs=2, type=int, default=[100, 24], help="seeds below 100 served in development")
    given = parser.parse_args()
    for part in parts:
        if not given.parts or part.__name__ in given.parts:
            part(range(given.seeds[0], sum(given.seeds)))


if __name__ == "__main__":
    main([changing, winter, offer, informed])
