"""Simulated trials, verified every day: false alarms, and whether the interval holds the whole fleet's true gain.

python -m benchmarks.rollout.trials [--runs 200] [--days 14] [CASE...]
"""

import argparse
import tempfile

import numpy as np
import polars as pl

from trimtab.sim import cells, synthetic
from trimtab.tune.data.gather import gather
from trimtab.tune.data.handover import RolloutRecord
from trimtab.tune.evaluation.trials.totals import trial_totals
from trimtab.tune.evaluation.trials.verdict import decide_trial
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.rollout.trial import split_fleet
from trimtab.tune.spec.schema import load_spec

RUNS_PER_WORLD = 10


def shaken(world, spec, log):
    return log.current + np.random.default_rng(0).choice([-1, 1], log.current.shape) * 0.2 * (
        spec.space.high - spec.space.low
    )


def louder(world, spec, log):
    """Each cell gains from its own power, and loses from its neighbours'."""
    return log.current + 3 * (np.array(spec.space.names) == "rs_power")


def best(world, spec, log):
    return spec.space.from_frame(world.best_plan())


def a_little_better(world, spec, log):
    return np.where(np.arange(len(spec.space)) < 2, best(world, spec, log), log.current)


CASES = {
    "inert-cells": (lambda seed: cells.simulate(90, 7, "inert", seed), shaken),
    "inert-fleet": (lambda seed: synthetic.simulate("none", 60, 7, "habits", seed), shaken),
    "inert-few": (lambda seed: synthetic.simulate("none", 12, 7, "habits", seed), shaken),
    "louder-cells": (lambda seed: cells.simulate(300, 7, "rare", seed), louder),
    "best-cells": (lambda seed: cells.simulate(300, 7, "rare", seed), best),
    "better-fleet": (lambda seed: synthetic.simulate("lopsided", 100, 7, "rare", seed), a_little_better),
}


def looks(make_world, make_plan, runs, days):
    """For each trial: the true gain, the days that it was said to need, and the decision after each day."""
    for run in range(runs):
        if run % RUNS_PER_WORLD == 0:
            world = make_world(run // RUNS_PER_WORLD)
            with tempfile.TemporaryDirectory() as folder:
                spec = load_spec(world.write(folder).spec)
            log = gather(world.log, spec)
            plan = Allowed(spec, log).round(make_plan(world, spec, log))
            score, record = world.score(plan, range(24 * min(days, 7))), RolloutRecord.of(spec, log)
            # A model's promise for each unit is only partly right.
            doubt = np.random.default_rng(run).normal(size=len(plan)) * (score.unit_gains.std() / 2 or 0.05)
        trial = split_fleet(record, plan, score.unit_gains + doubt, score.gain, 0.5, run)
        future = world.run(trial.settings, days, 1000 + run).daily_logs(len(world.days))
        later, everyone = gather(pl.concat([world.log, *future], rechunk=True), spec), np.ones(len(plan), bool)
        daily = []
        for day in range(1, days + 1):  # as `tune verify` does, with the log and the trial read once
            totals = trial_totals(
                later,
                log.end,
                log.end + day * 86_400,
                trial.design.planned,
                trial.settings,
                len(spec.guardrails),
                everyone,
            )
            daily.append(decide_trial(spec, trial.design, totals, trial.settings, day))
        yield score.gain, trial.summary, daily


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--days", type=int, default=14)
    args = parser.parse_args()
    print("| Case | Trials | True gain | Rolled out | Rolled back | All intervals held | Mean error | Half-width |")
    for name in args.cases:
        rows, said, took = [], [], []
        for truth, summary, daily in looks(*CASES[name], args.runs, args.days):
            verdicts, last = [each.verdict for each in daily], daily[-1].gain
            held = all(each.gain.low - 1e-9 <= truth <= each.gain.high + 1e-9 for each in daily)
            rows.append(
                (
                    truth,
                    "roll out" in verdicts,
                    "roll back" in verdicts,
                    held,
                    last.value - truth,
                    last.high - last.value,
                )
            )
            if summary["days_needed"] and summary["days_needed"] <= args.days:
                said.append(summary["days_needed"])
                took.append(any(each.gain.low > 0 for each in daily[: said[-1]]))
        truth, out, back, held, error, width = np.array(rows).T
        print(
            f"| {name} | {len(rows)} | {truth.mean():+.1%} | {out.sum():.0f} | {back.sum():.0f} | {held.sum():.0f} | "
            f"{error.mean():+.2%} | {np.median(width):.1%} |",
            f"gain shown by the day named in {sum(took)} of {len(took)}, median day {np.median(said):g}"
            if said
            else "",
            flush=True,
        )


if __name__ == "__main__":
    main()
