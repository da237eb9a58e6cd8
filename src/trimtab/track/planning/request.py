"""What the planner is asked, and what it answers."""

from typing import NamedTuple

from jaxtyping import Bool, Float, Int

from trimtab.track.models.fit import Array


class Request(NamedTuple):
    """Consecutive periods to plan together. Rows that are not free keep their `held` shares."""

    target: Float[Array, " periods"]
    kind: Int[Array, " periods"]  # 0 for no target, else 1 + the place of its column in spec.TARGETS
    free: Bool[Array, " periods"]
    leader: Int[Array, " periods"]  # rows with one leader form a block, with one allocation
    cap: Float[Array, "periods tariffs"]
    held: Float[Array, "periods groups tariffs"]
    commits: Float[Array, " periods"]  # the periods of budget that a row's shares use
    opening: Bool[Array, " periods"]
    draws: Float[Array, "periods groups tariffs"]  # standard normal
    bank: Float[Array, ""]  # dear customer-periods that may be spent, this request's allowance included
    elapsed: Float[Array, ""]  # periods decided so far, these included


class Decision(NamedTuple):
    shares: Float[Array, "periods groups tariffs"]
    target: Float[Array, " periods"]  # absolute; NaN for none
    baseline: Float[Array, "periods groups"]
    expected: Float[Array, "periods groups"]
    std: Float[Array, "periods groups"]  # before calibration
    margin: Float[Array, "periods groups"]  # half of the 95% interval
    loads: Float[Array, "periods groups tariffs"]  # of a customer on each tariff, rebound included
    reach: Float[Array, "periods groups 2"]
