"""Three rounds of explore, fit, trial and verify on the simulated network, with the true throughput after each.

python -m benchmarks.rollout.rounds [--cells 300] [--seed 0]
"""

import argparse
import tempfile
from pathlib import Path

from benchmarks.rollout.exploring import explore, with_schedules
from trimtab import tune
from trimtab.sim import cells

QUIET_DAYS, LONGEST_TRIAL = 1, 14


def try_plan(world, spec, plan, seed):
    """The world after a trial that was verified each day and then acted on, and the last verification."""
    trial, start, before = tune.draw_trial(plan, seed=seed), world.end, world.current
    later, log = world, [world.log]
    for _ in range(LONGEST_TRIAL):
        later = later.run(trial.table)
        log += later.daily_logs(len(later.days) - 1)
        result = tune.verify_trial(log, spec, trial, start)
        if result.verdict != "wait":
            break
    return later.run(plan.table if result.verdict == "roll out" else before), result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=300)
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    first = world = cells.simulate(args.cells, 3, "fixed", args.seed)
    print(f"The true throughput is {first.mean_reward():.2f} Mb/s at the start.")
    print("| Round | Exploring cost | Promised | Measured | True | Verdict | Throughput | Drop rate |")
    with tempfile.TemporaryDirectory() as name:
        folder, model, schedules = Path(name), None, []
        spec = world.write(folder).spec
        for number in (1, 2, 3):
            start = world
            world, _, schedule, during = explore(world, spec, folder, f"schedule-{number}.csv", share=1, model=model)
            world = world.run(days=QUIET_DAYS)
            schedules.append(schedule)
            model, plan = tune.run(world.log, with_schedules(spec, schedules))
            truth = world.score(plan.table).gain
            world, result = try_plan(world, spec, plan, number)
            # Always on the same day of the week, so that rounds can be compared.
            now, gain = first.score(world.current), result.decision.gain
            print(
                f"| {number} | {1 - during / start.mean_reward():.1%} | {plan.summary['gain']:+.1%} | "
                f"{gain.value:+.1%} ({gain.low:+.1%} to {gain.high:+.1%}) | {truth:+.1%} | "
                f"{result.verdict} on day {result.days} | "
                f"{first.mean_reward(world.current):.2f} Mb/s ({now.gain:+.1%}) | "
                f"{now.guardrail:+.1%} |",
                flush=True,
            )


if __name__ == "__main__":
    main()
