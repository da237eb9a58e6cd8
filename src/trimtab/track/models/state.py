"""What the filter has learned, and what it learns from."""

from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from jaxtyping import Bool, Float, Int

from trimtab.track.ledger.periods import GAPS as GAPS
from trimtab.track.models.arrays import xp
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Structure

NORMAL_95 = 1.959964
UNUSUAL = 4.0  # stds of the forecast, at which errors are clipped: Huber's loss
BEYOND_BELIEF = 10.0  # stds of the forecast: real errors have heavy tails, but not so heavy


class Belief(NamedTuple):
    """What has been learned of a group. A state stacks these, with the group as the first axis.

    This is a two-stage Kalman filter (Friedland's). The baseline's stage runs on the load and on each term of the
    response at once, so its covariance depends on the contexts alone, and simulated runs share it. The second stage
    is a small regression on its innovations: on whitened residuals.
    """

    means: Float[Array, "terms+1 features"]
    covariance: Float[Array, "features features"]
    usual: Float[Array, " slots"]  # the modelled load of the last two weeks, less the centre
    usual_gaps: Float[Array, "slots gaps 2"]  # a fading sum of each gap where there was one, and its weight
    response: Float[Array, " terms"]  # effects by tariff and hour, then what the load model adds
    response_covariance: Float[Array, "terms terms"]
    recent: Float[Array, "lags effects"]  # the effects' regressors in the last periods, latest first
    sent: Float[Array, "snapback tariffs"]  # the shares of the last periods, in order of time
    season: Float[Array, "2"]  # today's place in the year, as a cosine and a sine
    early: Float[Array, "2 3"]  # by side: its first days of use, and the sum of their `season`
    exposure: Float[Array, "3 2"]  # to cheap and to dear tariffs: today so far, over days, over weeks
    # The terms that take a random walk are each side's strength, and the coefficients of the gaps.
    score: Float[Array, "2 walks"]  # today's gradient of the log likelihood in each, and its information
    drift: Float[Array, "2 walks"]  # the log of its daily variance, and its recent standardised score
    unseen: Float[Array, "2"]  # by side: the days since it was last used; 0 if it never was
    volatility: Float[Array, "2"]  # the variance of rebound and anticipation over their square, and that of this
    noise: Float[Array, " pairs"]  # Γ less the noise that the baseline's model expects, as an upper triangle
    noise_covariance: Float[Array, "pairs pairs"]
    faults: Float[Array, " slots"]  # for how many days in a row the reading was beyond belief
    jump: Float[Array, " slots"]  # a change of the modelled load that was beyond belief, but lasted
    widening: Float[Array, ""]  # the logarithm of the factor that calibrates intervals
    readings: Float[Array, ""]


class GroupView(NamedTuple):
    """One group, as a load model sees it."""

    structure: Structure
    model: LoadFit
    group: GroupFit
    belief: Belief


class FilterState(NamedTuple):
    beliefs: Belief
    smoothed: Float[Array, "3 covariates"]  # standardised: last known, over two hours, over a day


class FlatState(NamedTuple):
    """A state as two arrays: handing many to compiled code and back takes longer than a period's arithmetic."""

    covariance: Float[Array, "groups features features"]  # too large to copy in and out of the other
    rest: Float[Array, " numbers"]


def state_shapes(structure: Structure, model: LoadFit) -> list[tuple[int, ...]]:
    """Of the parts of `FlatState.rest`: each field of `Belief`, and `smoothed`."""
    (groups, terms), (slots, shapes), features = model.groups.response_mean.shape, model.hours.shape, len(model.driver)
    pairs, effects = structure.tariffs * (structure.tariffs + 1) // 2, (structure.tariffs - 1) * (shapes + 1)
    each = Belief(
        means=(terms + 1, features),
        covariance=(0,),
        usual=(slots,),
        usual_gaps=(slots, GAPS, 2),
        response=(terms,),
        response_covariance=(terms, terms),
        recent=(len(model.lags), effects),
        sent=(structure.snapback, structure.tariffs),
        season=(2,),
        early=(2, 3),
        exposure=(3, 2),
        score=(2, 2 + GAPS),
        drift=(2, 2 + GAPS),
        unseen=(2,),
        volatility=(2,),
        noise=(pairs,),
        noise_covariance=(pairs, pairs),
        faults=(slots,),
        jump=(slots,),
        widening=(),
        readings=(),
    )
    return [*((groups, *shape) for shape in each), (3, model.covariate_scale.shape[1])]


def flatten(state: FilterState) -> FlatState:
    rest = state.beliefs._replace(covariance=xp.zeros(0))
    return FlatState(state.beliefs.covariance, xp.concat([part.reshape(-1) for part in (*rest, state.smoothed)]))


def unflatten(structure: Structure, model: LoadFit, flat: FlatState) -> FilterState:
    *beliefs, smoothed = (part[0] for part in unpack(flat.rest[None], state_shapes(structure, model)))
    return FilterState(Belief(*beliefs)._replace(covariance=flat.covariance), smoothed)


def unpack(packed: Float[Array, "rows numbers"], shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    fields, begin = [], 0
    for shape in shapes:
        end = begin + prod(shape)
        fields.append(packed[:, begin:end].reshape(len(packed), *shape))
        begin = end
    return fields


class Exogenous(NamedTuple):
    """A period's x. Several periods are stacked on a first axis."""

    slot: Int[Array, ""]
    calendar: Float[Array, " drivers"]
    covariates: Float[Array, " covariates"]  # NaN where unknown


class Observation(NamedTuple):
    """What happened in a period."""

    shares: Float[Array, "groups tariffs"]
    coming: Float[Array, "groups anticipation tariffs"]  # the shares of the next periods, as far as announced
    load: Float[Array, " groups"]
    read: Bool[Array, " groups"]
    gaps: Float[Array, "groups gaps"]  # as the decision saw them, on the modelled scale; NaN where the goal has none
    surprise: Float[Array, " groups"]  # the decision's error over its uncalibrated std; NaN without a decision


class Steering(NamedTuple):
    """What the shares of a period and of those around it add to its load."""

    load: Float[Array, ""]
    indirect: Float[Array, ""]  # the part that the other periods cause
    gradient: Float[Array, " terms"]
