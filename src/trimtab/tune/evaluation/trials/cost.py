"""What exploring cost, measured on the log that it left."""

import numpy as np

from trimtab.tune.data.history import replay_schedule
from trimtab.tune.data.log import Log
from trimtab.tune.data.moments import shown
from trimtab.tune.data.rates import DAY
from trimtab.tune.evaluation.trials.arms import exposure
from trimtab.tune.evaluation.trials.contrast import LEVEL, Design, mean_effect
from trimtab.tune.evaluation.trials.tally import tally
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
    totals = tally(log, start, end, explored, np.full(log.current.shape, np.nan), 0, np.ones(len(explored), bool))
    before, during = totals.before[0], totals.during[0]
    if not before.weight.any() or not during.weight.any():
        return []
    what = f"Exploring {explored.sum():,} units from {shown(start, spec)} changed the fleet's {spec.reward.name} by"
    effect = mean_effect(Design(explored, exposure(explored, log.neighbours), np.arange(len(explored))), before, during)
    if effect is not None and explored.mean() <= 0.9:
        value, low, high = np.array(effect.interval(LEVEL)) * during.weight[explored].sum() / during.weight.sum()
        return [
            f"{what} {value:+.2%} while it lasted (95% interval {low:+.2%} to {high:+.2%}), against the other units."
        ]
    was, now = (each.weighted.sum() / each.weight.sum() for each in (before, during))
    if not was:
        return []
    return [
        f"{what} {(now - was) / abs(was):+.2%} against the days before. With few units left alone, that includes drift."
    ]
