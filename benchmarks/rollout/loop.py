"""`tune step` for 32 nights on cells that never changed, against the simulator's truth.

python -m benchmarks.rollout.loop [--cells 300] [--nights 32] [--share 1] [--terrain urban] [--trace] SEED...
    [--timed NIGHT...]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from trimtab import tune
from trimtab.sim import cells


def nights(first, count, share, timed=()):
    """Each night's summary, the true score of what ran against the start, and the CPU seconds of the step."""
    with tempfile.TemporaryDirectory() as folder:
        (log, spec), world = first.write(folder, parquet=True), first
        for number in range(1, count + 1):
            began = time.process_time()
            night = tune.step(log, spec, Path(folder, "state"), share)
            night.write(Path(folder, "night"))
            took = time.process_time() - began
            if number in timed:
                tune.run(log, spec)[1].write(Path(folder, "plan"))
                print(f"Night {number}: step {took:.1f} s, and tune run {time.process_time() - began - took:.1f} s")
            world = world.run(night.table)
            log.append(Path(folder, f"night-{number}.parquet"))
            next(world.daily_logs(len(world.days) - 1)).write_parquet(log[-1])
            yield night.summary, first.score(night.table), took


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seeds", nargs="+", type=int)
    parser.add_argument("--cells", type=int, default=300)
    parser.add_argument("--days", type=int, default=3, help="of log before the first night")
    parser.add_argument("--nights", type=int, default=32)
    parser.add_argument("--share", type=float, default=1.0)
    parser.add_argument("--terrain", default="urban")
    parser.add_argument("--timed", type=int, nargs="*", default=(), help="nights on which to time `tune run` too")
    parser.add_argument("--trace", action="store_true")
    args = parser.parse_args()
    print(
        "| Cells | Seed | Best known | Mean share | Last eight | Worst day | Worst drop rate | Fewest users "
        "| Changes a night | Nights not stepped | Seconds a night |"
    )
    for seed in args.seeds:
        first = cells.simulate(args.cells, args.days, "fixed", seed, args.terrain)
        best, rows = first.score(first.best_plan()).gain, []
        for summary, true, took in nights(first, args.nights, args.share, args.timed):
            rows.append((true.gain, true.guardrail, true.served, summary["changes"], summary["action"] != "step", took))
            if args.trace:
                print(
                    f"{summary['night']:2} {summary['action']} true {true.gain:+.1%} ({true.gain / best:.2f}), "
                    f"measured {summary['recent_gain'] or 0:+.1%}, drops {true.guardrail:+.1%}, "
                    f"{summary['changes']} changes, {took:.1f} s {summary['reason']}",
                    flush=True,
                )
        gain, drops, served, changes, idle, took = np.array(rows).T
        print(
            f"| {args.cells:,} | {seed} | {best:+.1%} | {gain.mean() / best:.2f} | {gain[-8:].mean() / best:.2f} | "
            f"{gain.min():+.1%} | {drops.max():+.1%} | {served.min():+.1%} | "
            f"{changes.mean():,.0f} | {idle.sum():.0f} | {took.mean():.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    main()
