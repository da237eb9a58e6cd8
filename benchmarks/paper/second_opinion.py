"""What `tune evaluate` says of the default's plan, beside the truth. The seeds served to choose nothing."""

from benchmarks.cases import Simulated
from trimtab import tune

WORLDS = [f"fleet-{form}-habits-300" for form in ("smooth", "lopsided", "cliff", "none")]
WORLDS += [f"cells-{policy}-300" for policy in ("random", "habits", "campaign")]

if __name__ == "__main__":
    for seed, name in enumerate(WORLDS, 110):
        world = Simulated(name, seed).world
        model, plan = tune.run(world.log, world.spec)
        second = "{gain:+.1%} ({gain_low:+.1%} to {gain_high:+.1%})".format(**model.evaluate(world.log).summary)
        print(
            f"{name}: promised {plan.summary['gain']:+.1%}, second {second}, true {world.score(plan.table).gain:+.1%}"
        )
