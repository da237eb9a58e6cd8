"""Purchase prices, a cap on load and unlike costs, beside hindsight and a rule that sends High in the dearest hours.

python -m benchmarks.track.objectives [prices] [cap] [costs] [--seeds FIRST COUNT]
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

from benchmarks.track.delivery import main
from benchmarks.track.homes import EVENING, HOURS, Habits, Homes, lingering

DAYS, BUDGET = 120, 0.05
CUSTOMERS = {"plain": Habits(), "rebound": Habits(rebound=0.5), "heat ahead": Habits(ahead=0.5)}


def market(seed):
    """Two peaks a day, a level that wanders, and a spike on one day in twelve."""
    rng = np.random.default_rng([seed, 1])
    shape = 1 + 0.6 * np.exp(-(((HOURS - 18) / 2) ** 2)) + 0.4 * np.exp(-(((HOURS - 8) / 1.5) ** 2))
    level = np.exp(lingering(rng, DAYS, 0.8, 0.3)[:, None] + lingering(rng, DAYS * 24, 0.7, 0.15).reshape(-1, 24))
    spikes = (rng.random((DAYS, 1)) < 1 / 12) * rng.exponential(3, (DAYS, 1))
    return 80 * level * (shape + spikes * np.exp(-(((HOURS - rng.choice([8, 18, 19], (DAYS, 1))) / 1.5) ** 2)))


def each_day(homes, function):
    """Its results on the days to come, for customers who do not change."""
    results = []
    for day in range(DAYS):
        homes.day = homes.past_days + day
        results.append(function(day))
    homes.day = homes.past_days
    return np.array(results)


def best_hours(homes, price):
    """The most that the budget saves with every price and load known, spent at any time: one run a day, and more."""
    runs = [(first, end) for first in range(24) for end in range(first + 1, min(first + 12, 24) + 1)]
    shares = np.array([(first <= HOURS) & (end > HOURS) for first, end in runs], float)
    saved = each_day(
        homes, lambda day: [price[day] @ (homes.unsteered[homes.day] - homes.respond(run)) for run in shares]
    )
    covering = sparse.vstack([sparse.kron(sparse.eye(DAYS), shares.T), np.tile(shares.sum(axis=1), DAYS)[None]])
    return -linprog(-saved.ravel(), covering, np.r_[np.ones(DAYS * 24), BUDGET * DAYS * 24]).fun


def dearest_hours(price):
    """High where the price is in the top twentieth of the last four weeks', while the budget that has accrued lasts."""
    high, bank = np.zeros_like(price), 0.0
    for day, today in enumerate(price):
        bank += BUDGET * 24
        for hour in np.argsort(-today):
            high[day, hour] = min(bank, 1) * (today[hour] >= np.quantile(price[max(day - 27, 0) : day + 1], 1 - BUDGET))
            bank -= high[day, hour]
    return high


def dearest_of_the_day(price):
    """The day's allowance, on its dearest hours."""
    return np.clip(BUDGET * 24 - np.argsort(np.argsort(-price)), 0, 1)


def saving(homes, price, high):
    return (each_day(homes, lambda day: homes.unsteered[homes.day] - homes.respond(high[day])) * price).sum()


def prices(seeds):
    for name, habits in CUSTOMERS.items():
        results = []
        for seed in seeds:
            homes, price = Homes(seed, habits), market(seed)
            best = best_hours(homes, price)
            rules = [saving(homes, price, rule(price)) for rule in (dearest_of_the_day, dearest_hours)]
            tracker = homes.tracker(max_dear_time=BUDGET)
            played = homes.play(
                tracker, DAYS, lambda homes, price=price: {"purchase_price": price[homes.day - homes.past_days]}
            )
            results.append(np.array([(played["unsteered"] - played["kwh"]).to_numpy() @ price.ravel(), *rules]) / best)
        ours, daily, monthly = np.mean(results, axis=0)
        print(
            f"{name}: {ours:.0%} of hindsight's saving (at least {np.min(results, axis=0)[0]:.0%}); "
            f"the day's dearest hours {daily:.0%}, the month's {monthly:.0%}",
            flush=True,
        )


def cap(seeds):
    """The cap is passed in 2% of the hours. A quiet hour is a fifth or more below it."""
    for name, habits in CUSTOMERS.items():
        results = []
        for seed in seeds:
            homes = Homes(seed, habits)
            most = np.quantile(homes.unsteered[homes.past_days :][:DAYS], 0.98)
            played = homes.play(
                homes.tracker(max_dear_time=0.15), DAYS, lambda _, most=most: {"max_load": np.full(24, most)}
            )
            over = [(played[load] - most).clip(0).sum() for load in ("kwh", "unsteered")]
            quiet = played.filter(played["unsteered"] < 0.8 * most)["High"].mean()
            results.append(
                [
                    1 - over[0] / over[1],
                    quiet,
                    played["High"].mean(),
                    played["kwh"].max() / played["unsteered"].max() - 1,
                ]
            )
        removed, quiet, spent, peak = np.mean(results, axis=0)
        print(
            f"{name}: removed {removed:.0%} (at least {np.min(results, axis=0)[0]:.0%}), "
            f"High in quiet hours {quiet:.2%}, in all {spent:.1%}, peak {peak:+.1%}",
            flush=True,
        )


def costs(seeds):
    """Load over the target costs five times what load under it does."""
    results = []
    for seed in seeds:
        results.append([])
        for given in ({}, {"cost_over": 5.0, "cost_under": 1.0}):
            homes = Homes(seed)
            goal = {"relative_target": np.where(EVENING, -0.08, np.nan)} | given
            played = homes.play(homes.tracker(holdout=0), DAYS, lambda _, goal=goal: goal).drop_nulls("target")
            miss = (played["kwh"] - played["target"]).to_numpy()
            results[-1] += [np.maximum(5 * miss, -miss).mean(), np.mean(miss > 0)]
    plain, _, ours, over = np.mean(results, axis=0)
    print(f"cost {ours / plain:.0%} of that under a plain target; over it in {over:.0%} of hours, where 17% is best")


if __name__ == "__main__":
    main([prices, cap, costs])
