"""The arrays that the tracker's core passes around.

Both presets are one model. In each group, load is a baseline plus a response to the shares. The baseline is linear in
features of the calendar and the covariates, with coefficients that may drift. The response is linear in the shares.
"""

from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

Array: TypeAlias = Any  # NumPy's outside compiled code, and JAX's inside
Preset = Literal["default", "paper"]


class Layout(NamedTuple):
    """What compiled code is specialised to, besides array shapes."""

    preset: Preset
    tariffs: int
    default: int
    budgeted: bool
    goal: str = "track"
    grid: int = 100
    learns_noise: bool = True


class Group(NamedTuple):
    """What is fixed for a group at the start. A model stacks these, with the group as the first axis."""

    unit: Float[Array, ""]  # load is modelled in this unit,
    knee: Float[Array, ""]  # and by its logarithm above this load
    typical: Float[Array, ""]
    centre: Float[Array, " slots"]  # the usual modelled load at each time of day
    white: Float[Array, " slots"]  # the variance of the noise that no period shares with another
    shape: Float[Array, "slots features"]  # a feature is its shape over the day times a driver
    decay: Float[Array, " features"]  # per period; 1 for a coefficient that does not drift
    variance: Float[Array, " features"]  # of a coefficient about which nothing is known
    response_mean: Float[Array, " terms"]
    response_covariance: Float[Array, "terms terms"]


class Settings(NamedTuple):
    """Numbers that steer the choice."""

    allowance: float  # max_dear_time
    move_cost: float  # in squared load, per period in which all customers are moved
    probe: float
    response_decay: float
    floor: float  # paper: predictions are clipped to [floor, bound]
    bound: float  # C
    ridge: float  # λ
    risk: float  # δ
    optimism: float


class Model(NamedTuple):
    groups: Group
    weight: Float[Array, " groups"]  # each group's share of the customers
    driver: Int[Array, " features"]
    covariate_scale: Float[Array, "2 covariates"]  # centre and spread
    hours: Float[Array, "slots shapes"]  # the basis of the response over the day
    lags: Float[Array, "lags boxes"]  # the basis of the rebound over the periods that follow
    settings: Float[Array, " settings"]  # the fields of Settings, as one array


class Belief(NamedTuple):
    """What has been learned of a group. A state stacks these, with the group as the first axis.

    The baseline's filter runs on the load and on each term of the response at once. Its covariance then depends on
    the contexts alone, so runs that share them share it, and the response is a small regression on what the filter
    leaves over: on whitened residuals.
    """

    means: Float[Array, "terms+1 features"]
    covariance: Float[Array, "features features"]
    usual: Float[Array, " slots"]  # the modelled load of the last two weeks, less the centre
    response: Float[Array, " terms"]  # effects by tariff and hour, then the rebound, then the controls
    response_covariance: Float[Array, "terms terms"]
    recent: Float[Array, "lags effects"]  # the effects' regressors in the last periods, latest first
    noise: Float[Array, " pairs"]  # Γ less the noise that the baseline's model expects, as an upper triangle
    noise_covariance: Float[Array, "pairs pairs"]
    faults: Float[Array, " slots"]  # for how many days in a row the reading was beyond belief
    jump: Float[Array, " slots"]  # a change of the modelled load that was beyond belief, but lasted
    widening: Float[Array, ""]  # the logarithm of the factor that calibrates intervals
    readings: Float[Array, ""]


class State(NamedTuple):
    beliefs: Belief
    smoothed: Float[Array, "3 covariates"]  # standardised: last known, over two hours, over a day


class Context(NamedTuple):
    """A period's x. Several periods are stacked on a first axis."""

    slot: Int[Array, ""]
    calendar: Float[Array, " drivers"]
    covariates: Float[Array, " covariates"]  # NaN where unknown


class Outcome(NamedTuple):
    """What happened in a period."""

    shares: Float[Array, "groups tariffs"]
    load: Float[Array, " groups"]
    read: Bool[Array, " groups"]
    surprise: Float[Array, " groups"]  # the decision's error over its uncalibrated spread; NaN without a decision


class Request(NamedTuple):
    """Consecutive periods to plan together. Rows that are not free keep their `held` shares."""

    target: Float[Array, " periods"]
    kind: Int[Array, " periods"]  # 0 for no target, else 1 + its place in spec.TARGETS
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
    spread: Float[Array, "periods groups"]  # before calibration
    margin: Float[Array, "periods groups"]  # half of the 95% interval
    loads: Float[Array, "periods groups tariffs"]  # of a customer on each tariff, rebound included
    reach: Float[Array, "periods groups 2"]


def stack(parts: list[Any]) -> Any:
    """Named tuples of arrays, joined on a new first axis."""
    return type(parts[0])(
        *(np.stack([np.asarray(part, float) for part in field]) for field in zip(*parts, strict=True))
    )
