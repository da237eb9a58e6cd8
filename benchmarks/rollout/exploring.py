"""From a log with no variation: nine days of exploring on all cells, then `tune run`.

python -m benchmarks.rollout.exploring [--cells 300] [--seeds 3] [--step 0.1]
"""

import argparse
import tempfile
from pathlib import Path

import polars as pl

from trimtab import tune
from trimtab.sim import cells

DAYS = 9


def with_schedules(spec: Path, schedules: list[Path]) -> Path:
    """The spec, with the schedules whose propensities the fit should use."""
    named = spec.with_name("explored.toml")
    named.write_text(f"schedule = {[path.name for path in schedules]}\n{spec.read_text()}")
    return named


def explore(world, spec, folder, name, days=DAYS, **options):
    """The world after a schedule and its rollback, the schedule, its file, and the true mean reward while it ran."""
    drawn = tune.draw_schedule(world.log, spec, days, **options)
    schedule = drawn.write(folder / name)[0]
    nights = drawn.table.drop("propensity").partition_by("time", include_key=False)
    during = sum(world.mean_reward(night) for night in nights) / days
    return world.run(pl.concat([drawn.table.drop("propensity"), drawn.rollback]), days + 1), drawn, schedule, during


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=300)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--step", type=float, default=0.1)
    args = parser.parse_args()
    print("| Cells | Seed | Possible | Plan | Share | Promised | True cost of exploring |")
    for seed in range(args.first_seed, args.first_seed + args.seeds):
        world = cells.simulate(args.cells, 3, "fixed", seed)
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            spec = world.write(folder).spec
            later, drawn, schedule, during = explore(
                world, spec, folder, "schedule.csv", share=1, step=args.step, seed=seed
            )
            plan = tune.run(later.log, with_schedules(spec, [schedule]))[1]
        tried = pl.concat([drawn.table.select(world.current.columns), world.current], how="vertical_relaxed").group_by(
            "cell"
        )
        possible = world.score(world.best_plan(low=tried.min(), high=tried.max())).gain
        gain = world.score(plan.table).gain
        print(
            f"| {args.cells:,} | {seed} | {possible:+.1%} | {gain:+.1%} | {gain / possible:.2f} | "
            f"{plan.summary['gain']:+.1%} | {1 - during / world.mean_reward():.1%} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
