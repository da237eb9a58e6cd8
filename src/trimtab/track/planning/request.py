"""What the planner is asked, and what it answers."""

from typing import NamedTuple

from jaxtyping import Bool, Float, Int

from trimtab.track.models.fit import Array

STEERED = 0.01  # a smaller share of customers hardly counts as steering


class Request(NamedTuple):
    """Consecutive periods to plan together. Rows that are not free keep their `held` shares."""

    value: Float[Array, " periods"]
    kind: Int[Array, " periods"]  # 0 for no goal, else 1 + the place of its column in GOALS
    costs: Float[Array, "periods 2"]  # of a unit of load over a target and under it
    free: Bool[Array, " periods"]
    leader: Int[Array, " periods"]  # rows with one leader form a block, with one allocation
    cap: Float[Array, "periods tariffs"]
    held: Float[Array, "periods groups tariffs"]
    commits: Float[Array, " periods"]  # the periods of budget that a row's shares use
    opening: Bool[Array, " periods"]
    probing: Bool[Array, " periods"]  # a day on which tariffs that seem to do nothing are tried
    draws: Float[Array, "periods groups tariffs"]  # standard normal
    lots: Float[Array, "periods 2"]  # the points on the line of cumulative chance at which an event is withheld


class Standing(NamedTuple):
    """What earlier decisions leave for a request."""

    bank: Float[Array, "2 groups"]  # of dear time, with the request's own allowance, and of the bill, without it
    willing: Float[Array, " groups"]  # the share of customers who have not opted out
    threshold: Float[Array, " groups"]  # under a linear loss, what dear time must be worth to be spent
    held_out: Float[Array, ""]  # the share of customers who serve as the control
    holdout: Float[Array, ""]  # the chance that an event is withheld
    elapsed: Float[Array, ""]  # periods decided so far, these included
    busy: Float[Array, ""]  # periods steered lately,
    span: Float[Array, ""]  # out of so many, these included
    windows: Float[Array, ""]  # that may be sent,
    events: Float[Array, ""]  # of which so many may be dear,
    event_threshold: Float[Array, ""]  # if their dear time is worth this much


class Decision(NamedTuple):
    shares: Float[Array, "periods groups tariffs"]
    target: Float[Array, " periods"]  # absolute, or the cap; NaN for none
    baseline: Float[Array, "periods groups"]
    expected: Float[Array, "periods groups"]
    std: Float[Array, "periods groups"]  # before calibration
    margin: Float[Array, "periods groups"]  # half of the 95% interval
    loads: Float[Array, "periods groups tariffs"]  # of a customer on each tariff, rebound included
    reach: Float[Array, "periods groups 2"]
    out_of_reach: Bool[Array, " periods"]
    worth: Float[Array, "periods groups"]
    gaps: Float[Array, "periods groups gaps"]
    planned: Float[Array, " periods"]
    lot: Int[Array, " periods"]
    chance: Float[Array, " periods"]
    withheld: Bool[Array, " periods"]


class Outlook(NamedTuple):
    """A forecast with nothing decided."""

    baseline: Float[Array, "periods groups"]
    baseline_margin: Float[Array, "periods groups"]
    expected: Float[Array, "periods groups"]
    margin: Float[Array, "periods groups"]
    effect: Float[Array, "periods groups tariffs"]
    effect_std: Float[Array, "periods groups tariffs"]  # of one period's, so with its variation from day to day
