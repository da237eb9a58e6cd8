"""What is fixed once a load model is fitted to a history.

In each group, load is a baseline plus a response to the shares. The baseline is linear in features of the calendar and
the covariates, with coefficients that may drift. The response is linear in the shares.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

type Array = Any  # NumPy's, or JAX's in compiled code


@cache
def _side(default: int, tariffs: int) -> np.ndarray:
    return np.sign(default - np.arange(tariffs))


class Structure(NamedTuple):
    """What compiled code is specialised to, besides array shapes."""

    model: str
    policy: str
    tariffs: int
    default: int
    budgeted: bool
    goal: str = "track"
    grid: int = 100
    learns_noise: bool = True
    billed: bool = False  # the bill has a cap
    windows: int = 0  # the most in a request; 0 where shares may change with every block
    holdout: bool = False
    snapback: int = 0  # periods after a tariff ends in which load may overshoot
    anticipation: int = 0  # and before it begins
    blocks: bool = True  # several periods may have to share an allocation
    loss: str = "squared"  # of the request

    @property
    def side(self) -> np.ndarray:
        """The direction in which each tariff is meant to move load: 1 if cheap, -1 if dear, 0 for the default."""
        return _side(self.default, self.tariffs)

    @property
    def offsets(self) -> Int[np.ndarray, " offsets"]:
        """The other periods whose tariffs may move a period's load, as distances from it."""
        return np.r_[-self.snapback : 0, 1 : self.anticipation + 1]

    @property
    def choice(self) -> Float[np.ndarray, "tariffs tariffs-1"]:
        """Each tariff's dummy variables. The default has none."""
        return np.delete(np.eye(self.tariffs), self.default, axis=1)


class GroupFit(NamedTuple):
    """What is fixed for a group at the start. A model stacks these, with the group as the first axis."""

    unit: Float[Array, ""]  # load is modelled in this unit,
    knee: Float[Array, ""]  # and by its logarithm above this load
    typical: Float[Array, " slots"]  # the history's mean load
    centre: Float[Array, " slots"]  # the usual modelled load at each time of day
    white: Float[Array, " slots"]  # the variance of the noise that no period shares with another
    shape: Float[Array, "slots features"]  # a feature is its shape over the day times a driver
    decay: Float[Array, " features"]  # per period; 1 for a coefficient that does not drift
    variance: Float[Array, " features"]  # of a coefficient about which nothing is known
    response_mean: Float[Array, " terms"]
    response_covariance: Float[Array, "terms terms"]

    def slope(self, load: Array) -> Array:
        """The load per modelled unit, at this load."""
        return self.unit * (load / self.knee).clip(min=1)


class Settings(NamedTuple):
    """Numbers that steer the choice."""

    allowance: float  # max_dear_time
    move_cost: float  # in squared load, per period in which all customers are moved
    probe: float
    response_size: float
    least_drift: float  # the log of the daily variance of the response's strength
    most_drift: float
    bill_rise: float
    linear_move_cost: float  # in load, for losses that are linear in it
    floor: float  # paper: predictions are clipped to [floor, bound]
    bound: float  # C
    ridge: float  # λ
    risk: float  # δ
    optimism: float


class LoadFit(NamedTuple):
    groups: GroupFit
    weight: Float[Array, " groups"]  # each group's share of the customers
    size: Float[Array, " groups"]  # the mean absolute load, never zero
    driver: Int[Array, " features"]
    covariate_scale: Float[Array, "2 covariates"]  # mean and std
    hours: Float[Array, "slots shapes"]  # the basis of the response over the day
    lags: Float[Array, "lags boxes"]  # the basis of the rebound over the periods that follow
    edges: Float[Array, "offsets boxes"]  # the basis of snapback and anticipation
    prices: Float[Array, " tariffs"]
    settings: Float[Array, " settings"]  # the fields of Settings, as one array

    @property
    def most_rows(self) -> int:
        """Of a request: a day, and two hours for the day on which clocks go back."""
        return len(self.hours) + -(-len(self.hours) // 12)
