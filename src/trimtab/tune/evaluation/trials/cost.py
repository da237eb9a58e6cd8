"""What exploring cost, measured on the log that it left."""

import numpy as np

from trimtab.tune.data.history import replay_schedule
from trimtab.tune.data.log import Log
from trimtab.tune.data.moments import shown
from trimtab.tune.data.rates import DAY
from trimtab.tune.evaluation.trials.arms import exposure
from trimtab.tune.evaluation.trials.effects import LEVEL, TrialDesign, mean_effect
from trimtab.tune.evaluation.trials.totals import trial_totals
from trimtab.tune.spec.schema import Spec


def exploring_cost(log: Log, spec: Spec) -> list[str]:
    """A sentence on the latest schedule that the log covers, or none."""
    schedule = replay_schedule(spec, log.units)
    if schedule is None:
        return []
    nights = np.unique(schedule.time[schedule.time < log.end])
    if not len(nights):
        return []
    start = int(nights[np.append(0, np.flatnonzero(np.diff(nights) > 1.5 * DAY) + 1)[-1]])
    end, explored = min(log.end, int(nights[-1]) + DAY), np.zeros(len(log.units), bool)
    explored[schedule.unit[(schedule.time >= start) & (schedule.time < end)]] = True
    totals = trial_totals(
        log, start, end, explored, np.full(log.current.shape, np.nan), 0, np.ones(len(explored), bool)
    )
    before, during = totals.before[0], totals.during[0]
    if not before.weight.any() or not during.weight.any():
        return []
    what = f"Exploring {explored.sum():,} units from {shown(start, spec)} changed the fleet's {spec.reward.name} by"
    effect = mean_effect(
        TrialDesign(explored, exposure(explored, log.neighbours), np.arange(len(explored))), before, during
    )
    if effect is not None and explored.mean() <= 0.9:
        value, low, high = np.array(effect.interval(LEVEL)) * during.weight[explored].sum() / during.weight.sum()
        return [
            f"{what} {value:+.2%} while it lasted (95% interval {low:+.2%} to {high:+.2%}), against the other units."
        ]
    was, now = (each.weighted.sum() / each.weight.sum() for each in (before, during))
    drift = "against the days before. With few units left alone, that includes drift."
    return [f"{what} {(now - was) / abs(was):+.2%} {drift}"] if was else []
