"""What hourly plans gain over a daily one on the simulated network, at every third hour of the last day.

python -m benchmarks.tune.hourly
"""

from datetime import timedelta

import numpy as np
import polars as pl

from benchmarks.cases import load_case
from trimtab import tune


def main():
    for seed in range(3):
        case = load_case("cells-random-300", seed)
        world, (model, daily) = case.world, tune.run(case.log, case.spec)
        rewards = []
        for hour in range(1, 24, 3):
            # A plan starts where its log ends, and the last day's settings are the current ones all day.
            past = world.log.filter(pl.col("time") < world.end - timedelta(hours=24 - hour))
            plans = (None, daily.table, model.recommend(past, hold="1h").table)
            users = past.filter(pl.col("time").dt.hour() == hour)["users"].mean()
            rewards.append([users * world.mean_reward(plan, [hour]) for plan in plans])
        now, by_day, by_hour = np.sum(rewards, axis=0)
        print(f"seed {seed}: one daily plan {by_day / now - 1:+.1%}, hourly plans {by_hour / now - 1:+.1%}", flush=True)


if __name__ == "__main__":
    main()
