"""Sort the counters into what the knobs move, what moves the knobs, and the rest.

An effect would take the knobs' credit, so it never explains the reward. A cause would give them credit that is not
theirs, so every measure is adjusted for it. A neutral counter only takes noise out of the reward.
"""

from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.models.panel.columns import NEAR
from trimtab.tune.models.panel.direction import knob_follows_counter
from trimtab.tune.models.panel.panel import FREE, PERIOD, BlockBatch, Panel, alternates, counter_scores
from trimtab.tune.models.panel.switchback import follows_calendar, switchback_p_values
from trimtab.tune.models.panel.unit_days import group_mean
from trimtab.tune.spec.schema import Spec

# In standard errors, for all knobs together and for any one. Either is passed by chance about once in a hundred times.
_TOGETHER, _SINGLE, _BY_PERIOD = 2.5, 3.4, 0.01
_ROWS_A_COLUMN = 10  # that it takes to call a counter unmoved
_TIED = 0.25  # the correlation of a knob and a counter, from which it is asked which follows the other
_MOST_ROWS = 4000  # for that question
_KEPT = 0.8  # the part of a knob's changes that a condition of a sweep outlasts
_TAIL, _LEAST_OVERLAP = 0.2, 0.02  # in each tail of a cause, this part of the days must differ from its usual setting


def _unmoved(
    panel: Panel, batch: BlockBatch, scores: Float[np.ndarray, "days counters"]
) -> Bool[np.ndarray, " counters"]:
    layout, (nuisance, kind), calendar = panel.layout, panel.nuisance(batch), follows_calendar(panel)
    nuisance = batch.within(nuisance[:, (kind == FREE) | (kind == PERIOD)])
    columns = np.r_[layout.broad, np.flatnonzero((layout.role == NEAR) & (layout.order == 0))]
    both = batch.within(np.hstack([panel.columns[batch.day][:, columns], scores[batch.day]]))
    both -= nuisance @ np.linalg.lstsq(nuisance.T @ nuisance, nuisance.T @ both, rcond=1e-9)[0]
    knobs, counters = np.hsplit(both, [len(columns)])
    knobs = knobs * (knobs.std(axis=0) > 1e-4)  # of a knob that the periods explain, only rounding errors are left
    fitted, _, rank, _ = np.linalg.lstsq(knobs.T @ knobs, knobs.T @ counters, rcond=1e-9)
    spare = len(counters) - batch.blocks - nuisance.shape[1] - rank
    if spare < _ROWS_A_COLUMN * max(rank, 1) or not (rank or calendar.any()):
        return np.zeros(scores.shape[1], bool)
    explained = ((knobs @ fitted) ** 2).sum(axis=0)
    noise = ((counters**2).sum(axis=0) - explained) / spare + 1e-12
    single = ((knobs.T @ counters) ** 2 / np.maximum((knobs**2).sum(axis=0), 1e-9)[:, None]).max(axis=0)
    unmoved = (explained <= noise * (rank + _TOGETHER * np.sqrt(2 * rank))) & (single < _SINGLE**2 * noise)
    # Only the periods can clear a counter of a knob that never differs between units.
    hidden = calendar & ~knobs[:, np.searchsorted(layout.broad, layout.lines)].any(axis=0)
    for counter in np.flatnonzero(unmoved & calendar.any()):
        p_values = switchback_p_values(panel, scores[:, counter])
        unmoved[counter] = not ((p_values < _BY_PERIOD) | (hidden & np.isnan(p_values))).any()
    return unmoved


def _ties(
    panel: Panel, batch: BlockBatch, scores: Float[np.ndarray, "days counters"]
) -> Float[np.ndarray, "lines counters"]:
    """The size of each correlation within blocks, or 0 where it could be chance."""
    lines, counters = (batch.within(each[batch.day]) for each in (panel.columns[:, panel.layout.lines], scores))
    sizes = np.outer(np.linalg.norm(lines, axis=0) + 1e-3, np.linalg.norm(counters, axis=0) + 1e-3)
    correlations = np.abs(lines.T @ counters) / sizes
    return correlations * (correlations > _SINGLE / np.sqrt(len(lines)))


def _is_cause(panel: Panel, batch: BlockBatch, counter: int, ties: Float[np.ndarray, " lines"]) -> bool:
    """Every knob that it goes with must follow it: a counter that even one knob moves would take that one's credit."""
    days, lines, calendar = panel.days, panel.columns[:, panel.layout.lines].astype(float), follows_calendar(panel)
    rows = np.sort(batch.day[np.isfinite(days.counters[batch.day, counter])])[:_MOST_ROWS]
    values, unit, period = days.counters[rows, counter].astype(float), days.unit[rows], panel.period[rows]
    for knob in dict.fromkeys(panel.layout.knob[panel.layout.lines][np.argsort(-ties)[: np.count_nonzero(ties)]]):
        mine = panel.layout.knob[panel.layout.lines] == knob
        line = int((ties * mine).argmax())
        if not (np.ptp(values) and np.ptp(lines[rows, line])):
            return False
        # A knob that all units switch together, such as on hot days, can only be compared between periods.
        together = calendar[line] and alternates(group_mean(lines[rows, line], period, period.max() + 1))
        if not knob_follows_counter(
            lines[rows, line], values, lines[rows][:, ~mine & (ties == 0)], unit, period, not together
        ):
            return False
    return True


def _is_slower_than_knobs(panel: Panel, counter: Float[np.ndarray, " days"]) -> bool:
    """A condition of a sweep, such as its number of users, keeps its values through many changes of each knob."""
    same_unit, kept = np.diff(panel.days.unit) == 0, np.diff(counter) == 0
    usual = counter[:-1] == np.median(counter)
    changes = [each & same_unit for each in (np.diff(panel.days.settings, axis=0) != 0).T]
    return all(kept[each & part].mean() > _KEPT for each in changes for part in (usual, ~usual) if (each & part).any())


def with_counter_roles(panel: Panel, spec: Spec) -> Panel:
    """The spec's `counter_roles` overrule what the log shows."""
    if not spec.counters:
        return panel
    stated = np.array([spec.counter_roles.get(name, "") for name in spec.counters])
    neutral, causes = stated == "neutral", stated == "cause"
    if not panel.cross_sectional:
        batch, scores = (
            panel.batches(np.ones(len(panel.days), bool))[0],
            counter_scores(panel.days, np.arange(len(stated))),
        )
        ties = _ties(panel, batch, scores)
        for counter in np.flatnonzero((ties.max(axis=0) > _TIED) & (stated == "")):
            causes[counter] = _is_cause(panel, batch, int(counter), ties[:, counter])
        if "steady_counters" not in spec.method.without:
            slow = [np.ptp(each) > 0 and _is_slower_than_knobs(panel, each) for each in panel.days.counters.T]
            neutral |= (_unmoved(panel, batch, scores) | slow) & (stated == "") & ~causes
    return replace(panel, controls=np.flatnonzero(neutral), causes=np.flatnonzero(causes))


def ruled_knobs(panel: Panel) -> dict[int, int]:
    """Knobs that a cause sets so strictly that, at one end of it, no other value ever ran. Each with that cause."""
    if panel.cross_sectional or not len(panel.causes):
        return {}
    scores, found = counter_scores(panel.days, panel.causes), {}
    for line, cause in np.argwhere(_ties(panel, panel.batches(np.ones(len(panel.days), bool))[0], scores) > _TIED):
        knob, order = int(panel.layout.knob[panel.layout.lines[line]]), np.argsort(scores[:, cause], kind="stable")
        values, size = panel.days.settings[order, knob], int(_TAIL * len(order)) + 1
        if any(
            np.unique(tail, return_counts=True)[1].max() > (1 - _LEAST_OVERLAP) * size
            for tail in (values[:size], values[-size:])
        ):
            found[knob] = int(panel.causes[cause])
    return found
