"""The error of `verify`, beside a supplier's usual baselines, on made-up load and on London's.

python -m benchmarks.track.baselines [lots] [holdout] [--seeds FIRST COUNT]
"""

from datetime import datetime, timedelta
from itertools import product

import numpy as np
import polars as pl
from scipy.ndimage import uniform_filter1d

from benchmarks.track.delivery import main, verified
from benchmarks.track.homes import EVENING, SPEC, Habits, Homes, evening_cut
from benchmarks.track.london import referee
from trimtab.track import assign_tariffs

DAYS, CUSTOMERS = 150, 16_000


class London(Homes):
    """The real load and weather by the hour, from a day that the seed draws."""

    spec, frame = SPEC | {"clock": "Europe/London"}, referee.london()
    real = referee.Replay(frame).unsteered, frame["temperature"].to_numpy()

    def draw_load(self, days):
        first = int(self.rng.integers(365 - days))
        self.first = datetime(2013, 1, 1) + timedelta(days=first)
        self.unsteered, self.temperature = (part.reshape(-1, 24, 2).mean(axis=2)[first:][:days] for part in self.real)
        self.noise = np.log(self.unsteered / uniform_filter1d(self.unsteered, 15, axis=0))


def ten_of_ten(homes, days):
    """The same hours of the last ten days without an event, scaled to the first three of the four hours before it."""
    quiet, estimates = np.flatnonzero(~homes.high[: homes.day].any(axis=1)), []
    for day in days:
        usual = homes.load[quiet[quiet < day][-10:]].mean(axis=0)
        estimates.append(usual * np.clip(homes.load[day, 13:16].sum() / usual[13:16].sum(), 0.8, 1.2))
    return np.array(estimates)


def regression(homes, days):
    """Hour of the week and piecewise linear temperature, fitted on the days without an event."""
    hour = np.arange(homes.day * 24) % 168
    temperature = homes.temperature[: homes.day].ravel()
    bends = np.quantile(temperature, [0, 0.2, 0.4, 0.6, 0.8])
    design = np.hstack([np.eye(168)[hour], np.maximum(temperature[:, None] - bends, 0)])
    quiet = np.repeat(~homes.high[: homes.day].any(axis=1), 24)
    fit = np.linalg.lstsq(design[quiet], homes.load[: homes.day].ravel()[quiet], rcond=None)[0]
    return (design @ fit).reshape(-1, 24)[days]


def at_random(homes):
    return evening_cut(homes, 0.1 if homes.rng.random() < 1 / 3 else np.nan)


def foreseen(homes):
    """The third of evenings that seem highest, to a supplier who knows half of the variance of their noise."""
    noise = homes.noise[:, EVENING].mean(axis=1)
    return evening_cut(homes, 0.1 if noise[homes.day] / noise.std() + homes.rng.normal() > 0.61 else np.nan)


def by_means(homes, tracker, calling):
    return homes.play(tracker, DAYS, calling)


def by_meters(homes, tracker, calling):
    """Customers differ in size, and their hours are noisy. Quiet days come as means, but for their last hour."""
    people, played = pl.DataFrame({"customer": np.arange(CUSTOMERS).astype(str)}), []
    size = homes.rng.gamma(4, 1 / 4, (CUSTOMERS, 1))
    for _ in range(DAYS):
        shares, high = tracker.decide(homes.periods(**calling(homes))), np.zeros((CUSTOMERS, 24))
        if (event := shares["High"].sum() > 0) or not played:
            high = (
                assign_tariffs(shares, people, tracker).table.drop("customer").select(pl.all().to_physical()).to_numpy()
            )
        own = size * homes.rng.gamma(2, 1 / 2, high.shape)
        unsteered = homes.unsteered[homes.day] * own / own.mean(axis=0)
        load, means = unsteered * (1 - homes.cut * high), homes.send(high.mean(axis=0))
        hours = slice(None) if event else slice(23, None)
        meters = people.join(means[hours].select("time"), how="cross", maintain_order="left_right")
        tracker.observe(means)
        tracker.observe(meters.with_columns(kwh=load[:, hours].ravel()))
        played.append(shares.with_columns(kwh=load.mean(axis=0), unsteered=unsteered.mean(axis=0)))
    return pl.concat(played)


def compare(seeds, kind, calling, habits, play):
    errors = []
    for seed in seeds:
        homes = kind(seed, habits, days=DAYS)
        tracker = homes.tracker()
        truth, error, _, holds = verified(tracker, play(homes, tracker, calling))
        days = homes.past_days + np.flatnonzero(homes.high[homes.past_days :].any(axis=1))
        steered = homes.high[days] > 0
        peers = (
            homes.load[days][steered].sum() / peer(homes, days)[steered].sum() for peer in (ten_of_ten, regression)
        )
        errors.append([error, *(peer - 1 - truth for peer in peers), holds])
    ours, ten, fitted, holds = np.sqrt(np.nanmean(np.square(errors), axis=0))
    print(
        f"{kind.__name__}, {calling.__name__}, {play.__name__}: rms error of verify {ours:.2%} (holds {holds**2:.0%}), "
        f"10-of-10 {ten:.2%}, regression {fitted:.2%}",
        flush=True,
    )


def lots(seeds):
    for kind, calling in product((Homes, London), (at_random, foreseen)):
        compare(seeds, kind, calling, Habits(ahead=0.5), by_means)


def holdout(seeds):
    for calling in (at_random, foreseen):
        compare(seeds[: len(seeds) // 3], London, calling, Habits(), by_meters)


if __name__ == "__main__":
    main([lots, holdout])
