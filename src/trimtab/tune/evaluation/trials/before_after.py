"""Effects where few units, or all of them, are treated, so that a trial's own estimate is slow or impossible."""

from dataclasses import replace

import numpy as np
from jaxtyping import Float

from trimtab.tune.evaluation.trials.effects import NO_LESS_THAN_NOTHING, EffectEstimate, Totals, TrialDesign

_PRIOR_STD, _PRIOR_DAYS = 2, 3  # day-to-day noise as a multiple of the drift, and the days that this guess counts for
_FARTHEST = 2  # times the usual step
_WEEKEND_STD = 0.1  # how far a weekend is from a working day, where the baseline lacks one of them


def effect_on_treated(design: TrialDesign, before: Totals, during: Totals) -> EffectEstimate | None:
    """A ratio of differences by cluster, with the control's variance: that needs no spread among the treated."""
    weight = during.weight * (before.weight > 0)
    expected = weight * before.weighted / np.where(before.weight > 0, before.weight, 1)
    size, start, end, arm = (
        np.bincount(design.cluster, each) for each in (weight, expected, during.weighted * (weight > 0), design.planned)
    )
    treated, control = (size > 0) & (arm > 0), (size > 0) & (arm == 0)
    if control.sum() < 2 or (start < 0).any() or not (start[control].any() and start[treated].any()):
        return None
    growth = end[control].sum() / start[control].sum()
    if not (level := growth * start[treated].sum()) > 0:
        return None
    # A cluster's error grows with its total, but a small total of rare events is no more certain than a usual one.
    scale = np.maximum(start, np.median(start[control & (start > 0)]))
    variance = np.square((end - growth * start) / scale)[control].sum() / (control.sum() - 1)
    part = np.where(treated, 1, control * start[treated].sum() / start[control].sum())
    error = np.sqrt(variance * np.square(part * scale).sum()) / level
    change = round(end[treated].sum() / level - 1, 9)
    return EffectEstimate(change, error, control.sum() - 1, level / size[treated].sum(), NO_LESS_THAN_NOTHING)


def against_before(
    before: Float[np.ndarray, " days"],
    since: Float[np.ndarray, " later_days"],
    first_days: tuple[int, int],
    window: int,
    drift: float,
    strictly: bool,
) -> EffectEstimate | None:
    """The last `window` daily means, each against the days before of its weekday, or else of its part of the week.

    `first_days` count from 1970 and date both series. `drift` is the relative error that no number of days removes.
    Where no day before is alike, there is `strictly` no estimate, and otherwise a wide one.
    """
    weekdays = [(first + np.arange(len(each)) + 3) % 7 for first, each in zip(first_days, (before, since), strict=True)]
    # The last day is left out of the variance, or a sudden breach would hide itself.
    pairs = zip((before, since[:-1]), (weekdays[0], weekdays[1][:-1]), strict=True)
    steps = np.concatenate([np.diff(means)[np.diff(days >= 5) == 0] for means, days in pairs])
    steps, known, tested = steps[~np.isnan(steps)], ~np.isnan(before), ~np.isnan(since[-window:])
    if not (known.any() and tested.any()):
        return None
    was, earlier, now, later = before[known], weekdays[0][known], since[-window:][tested], weekdays[1][-window:][tested]
    prior = (_PRIOR_STD * drift) ** 2
    same_day, same_part = later[:, None] == earlier, (later[:, None] >= 5) == (earlier >= 5)
    alike = np.where(same_day.any(axis=1, keepdims=True) & (len(was) >= 7), same_day, same_part)
    if (matched := alike.any(axis=1)).any():
        now, weights = now[matched], (alike[matched] / alike[matched].sum(axis=1, keepdims=True)).mean(axis=0)
    elif strictly:
        return None
    else:
        weights, drift = np.full(len(was), 1 / len(was)), np.hypot(drift, _WEEKEND_STD)
    level = float(weights @ was)
    scale, freedom = abs(level) or abs(now.mean()) or 1.0, len(steps) + _PRIOR_DAYS
    squares = np.square(steps / scale) / 2
    # Winsorised, as a few of the steps are the treatment's own.
    squares = np.minimum(squares, _FARTHEST**2 * max(np.median(np.append(squares, 0)), prior))
    variance = (squares.sum() + _PRIOR_DAYS * prior) / freedom
    error = np.sqrt(variance * (1 / len(now) + weights @ weights) + drift**2)
    found = EffectEstimate(round((now.mean() - level) / scale, 9), error, freedom, level)
    return replace(found, possible=NO_LESS_THAN_NOTHING) if min(was.min(), now.min()) >= 0 else found
