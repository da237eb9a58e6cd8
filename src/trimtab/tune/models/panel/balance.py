"""Whether units that never changed may be compared with each other."""

import numpy as np

from trimtab.tune.models.dataset import SERVED
from trimtab.tune.models.panel.panel import Panel
from trimtab.tune.models.panel.unit_days import group_mean

_LEAST_CORRELATION = 0.1  # the usual bound of a balance check, which large fleets would otherwise never pass


def is_balanced(panel: Panel, knobs_are_free: bool) -> bool:
    """Once the static facts are taken out, settings must look as if drawn by lot.

    A fact that engineers saw and the log hides gives itself away by moving several knobs, or a knob and the weight.
    """
    days, layout, units = panel.days, panel.layout, len(panel.context)
    columns = np.column_stack([panel.columns[:, layout.lines], np.log(days.value[:, SERVED])])
    means = group_mean(columns, days.unit, units)
    logged = ~np.isnan(means[:, 0])
    means, context = means[logged], panel.context[logged, : panel.adjusters].astype(float)
    left = means - context @ np.linalg.lstsq(context, means, rcond=1e-6)[0]
    size = np.linalg.norm(left, axis=0)
    left /= np.where(size > 1e-5 * np.sqrt(len(left)), size, np.inf)
    owner = np.r_[layout.knob[layout.lines] * knobs_are_free, -1]
    correlations = np.abs(left.T @ left)[owner[:, None] > owner]
    # The largest of so many chance correlations exceeds this about once in a hundred times.
    by_chance = np.sqrt((2 * np.log(len(correlations)) + 6) / max(len(left) - context.shape[1], 1))
    return bool(correlations.max() <= max(by_chance, _LEAST_CORRELATION))
