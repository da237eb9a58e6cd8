"""Error and bills against `max_dear_time`, a day ahead on London's load. Writes docs/img/track-budget.png."""

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.track.london import Case, World

BUDGETS = [0.0, 0.01, 0.02, 0.05, 0.1, 0.2, 0.4]
PRICES = np.array([3.99, 11.76, 67.2])

if __name__ == "__main__":
    world, errors, prices = World(Case()), [], []
    for budget in BUDGETS:
        tracker = world.tracker(max_dear_time=budget)
        result = world.play(tracker)
        ledger = tracker.ledger().drop_nulls("expected")
        errors.append(result["error"])
        prices.append(np.average(ledger.select("Low", "Normal", "High").to_numpy() @ PRICES, weights=ledger["kwh"]))
        print(
            f"budget {budget}: spent {result['dear_time']:.4f}, error {errors[-1]:.3f}, price {prices[-1]:.1f}",
            flush=True,
        )
    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 2.8), layout="constrained")
    left.plot(BUDGETS, errors, "o-", color="#0072B2")
    left.set(xlabel="max_dear_time", ylabel="Error over that without steering", ylim=(0, 1))
    right.plot(BUDGETS, prices, "o-", color="#D55E00")
    right.axhline(PRICES[1], color="grey", linestyle=":", label="Everyone on Normal")
    right.set(xlabel="max_dear_time", ylabel="Mean price, p/kWh", ylim=(0, None))
    right.legend(frameon=False)
    figure.savefig("docs/img/track-budget.png", dpi=110)
