"""What the state expects of the coming periods, as a function of their shares."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.track.models import arrays, features, noise
from trimtab.track.models.arrays import xp
from trimtab.track.models.controls import price_gaps, target_gaps
from trimtab.track.models.filter import restore
from trimtab.track.models.fit import Array, GroupFit, LoadFit, Structure
from trimtab.track.models.interface import LOAD_MODELS
from trimtab.track.models.state import Belief, Exogenous, FilterState, GroupView

# From the mean baseline: each period's level of load to aim at, and its price. Either may be NaN.
type Asked = Callable[[Float[Array, " periods"]], tuple[Float[Array, " periods"], Float[Array, " periods"]]]


class Forecast(NamedTuple):
    """Variances are quadratic forms in a period's shares. All is in units of load."""

    baseline: Float[Array, "groups periods"]
    effect: Float[Array, "groups periods tariffs"]  # of moving everyone to a tariff
    effect_std: Float[Array, "groups periods tariffs"]
    carried: Float[Array, "groups periods"]  # the rebound of earlier periods
    impulse_response: Float[Array, "groups periods periods"]  # how load moved in one period shows in each
    edge: Float[Array, "groups periods offsets tariffs"]  # per share that is on the tariff at that offset, but not now
    edge_fraction: Float[Array, "groups offsets"]  # the same, as a fraction of the effect and with its sign turned
    overlap: Float[Array, "groups offsets"]  # the part of it that also comes of shares that are on the tariff now
    before: Float[Array, "groups snapback tariffs"]  # the shares of the last periods
    volatility: Float[Array, " groups"]  # the variance of rebound and edges, over their square
    noise: Float[Array, "groups periods tariffs tariffs"]  # Γ
    uncertainty: Float[Array, "groups periods tariffs tariffs"]  # of the estimate: ρ²‖φ‖² in the norm of V⁻¹

    def expected(self, shares: Float[Array, "periods groups tariffs"]) -> Float[Array, "groups periods"]:
        return self.linear(shares) + (self.edge * self.rises(shares)).sum(axis=(2, 3))

    def linear(self, shares: Float[Array, "periods groups tariffs"]) -> Float[Array, "groups periods"]:
        """The expected load but for the edges."""
        moved = (self.effect * shares.swapaxes(0, 1)).sum(axis=2)
        return self.baseline + self.carried + (moved[:, :, None] * self.impulse_response).sum(axis=1)

    def rises(self, shares: Float[Array, "periods groups tariffs"]) -> Float[Array, "groups periods offsets tariffs"]:
        own, past = shares.swapaxes(0, 1), self.before.shape[1]
        ahead = self.edge.shape[2] - past
        every = xp.pad(xp.concatenate([self.before, own], axis=1), ((0, 0), (0, ahead), (0, 0)))
        others = every[:, np.arange(len(shares))[:, None] + np.delete(np.arange(past + ahead + 1), past)[None]]
        rise = xp.maximum(others - own[:, :, None], 0)
        return rise + self.overlap[:, None, :, None] * (others - rise)

    def linearised(self, structure: Structure, shares: Array) -> Forecast:
        """A forecast whose linear part holds the edges too: exactly so at these shares."""
        if not self.edge.size:
            return self
        off = (structure.side != 0) * 1.0
        rises, own = self._replace(overlap=0 * self.overlap).rises(shares) @ off, (shares @ off).T[:, :, None]
        linear = self._with_edges(structure, xp.where(own > 0, rises / (rises + own + 1e-300), 1), True)
        if structure.loss == "linear":  # its plans are all or nothing, and a gap in an event would have edges too
            others = self._replace(overlap=0 * self.overlap + 1).rises(shares) @ off
            spared = ((self.edge_fraction * (1 - self.overlap))[:, None] * ((others >= own) & (others > 0))).sum(axis=2)
            linear = linear._replace(
                impulse_response=linear.impulse_response + spared[:, None] * np.eye(len(shares))[None]
            )
        return linear._replace(carried=self.carried + self.expected(shares) - linear.linear(shares))

    def for_events(self, structure: Structure, periods: float, active: Array) -> Forecast:
        """The same before any plan, if `active`, with the edges spread over an event of so many periods."""
        outside = np.minimum(np.abs(structure.offsets) / periods, 1)
        return self._with_edges(structure, xp.broadcast_to(outside, self.edge.shape[:3]), active)

    def _with_edges(self, structure: Structure, rising: Array, active: Array) -> Forecast:
        """`rising` is the part of another period's shares that is a rise from this one's."""
        rows = np.arange(self.baseline.shape[1])
        weights = -self.edge_fraction[:, None] * (rising + self.overlap[:, None] * (1 - rising))
        # Each pair of periods takes the weight of its offset, or else the padding's.
        pairs = rows[:, None, None] - rows[None, :, None] == structure.offsets[None, None]
        offset = np.pad(pairs, ((0, 0), (0, 0), (0, 1)), constant_values=True).argmax(axis=2)
        spread = xp.pad(weights, ((0, 0), (0, 0), (0, 1)))[:, rows[None], offset]
        return self._replace(impulse_response=self.impulse_response + active * spread)


class _Unaimed(NamedTuple):
    """A group's forecast before any goal is seen."""

    forecast: Forecast  # its `uncertainty` is that of the baseline's stage alone
    modelled: Float[Array, " periods"]
    slope: Float[Array, " periods"]
    usual: Float[Array, " periods"]
    whitened: Float[Array, "periods tariffs terms"]  # the gradient of each tariff's load in the response


def forecast(
    structure: Structure, model: LoadFit, state: FilterState, contexts: Exogenous, asked: Asked
) -> tuple[Forecast, Float[Array, "periods groups gaps"]]:
    """The forecast for consecutive periods, the first of which is the state's next, and the gaps that it took in.

    What is `asked` moves the baseline as far as such goals have predicted its error.
    """
    count = len(contexts.slot)

    def smooth(smoothed: Array, covariates: Array) -> tuple[Array, Array]:
        smoothed = features.smooth(smoothed, covariates, model.covariate_scale, len(model.hours))
        return smoothed, smoothed

    _, smoothed = arrays.scan(smooth, state.smoothed, contexts.covariates, unroll=count == 1)
    drivers = features.drivers(LOAD_MODELS[structure.model].covariate_drivers, contexts.calendar, smoothed)[
        :, model.driver
    ]

    def before_targets(group: GroupFit, belief: Belief) -> _Unaimed:
        return _group(GroupView(structure, model, group, belief), contexts.slot, drivers)

    def with_targets(group: GroupFit, belief: Belief, unaimed: _Unaimed, gaps: Array) -> Forecast:
        controls = LOAD_MODELS[structure.model].gap_terms(belief, contexts.slot, gaps)
        whitened = unaimed.whitened + (unaimed.slope[:, None] * controls)[:, None]
        of_response = xp.einsum("tkq,tlq->tkl", whitened @ belief.response_covariance, whitened)
        return unaimed.forecast._replace(
            baseline=restore(group, unaimed.modelled + controls @ belief.response),
            uncertainty=unaimed.forecast.uncertainty + of_response,
        )

    unaimed = arrays.vmap(before_targets, model.groups, state.beliefs)
    plain, default = unaimed.forecast, structure.default
    std = xp.sqrt(xp.maximum(plain.noise[:, :, default, default], 0) + plain.uncertainty[:, :, 0, 0] + 1e-300)
    target, price = asked(model.weight @ plain.baseline)
    gaps = target_gaps(target, model.weight, plain.baseline, std, plain.effect, unaimed.usual, len(model.hours))
    priced = xp.stack([price_gaps(price)] * len(std))
    gaps = xp.concat([gaps / unaimed.slope[:, :, None], priced], axis=2)
    return arrays.vmap(with_targets, model.groups, state.beliefs, unaimed, gaps), gaps.swapaxes(0, 1)


def rebound_response(rebound: Float[Array, " lags"], moved: Float[Array, " lags"], count: int) -> tuple[Array, Array]:
    """A forecast's `carried` and `impulse_response`, given the load moved in the last periods, latest first."""
    lags = len(rebound)
    distance = np.arange(count)[None] - np.r_[-1 - np.arange(lags), np.arange(count)][:, None]
    returns = xp.append(rebound, 0)[np.where((distance > 0) & (distance <= lags), distance - 1, lags)]
    return -moved @ returns[:lags], np.eye(count) - returns[lags:]


def _group(view: GroupView, slot: Array, drivers: Array) -> _Unaimed:
    structure, _, group, belief = view
    kind, count = LOAD_MODELS[structure.model], len(slot)
    feature = aged = group.shape[slot] * drivers
    if count > 1:
        aged = feature * xp.exp(xp.log(xp.maximum(group.decay, 1e-300))[None] * np.arange(count)[:, None])
    variance = xp.vecdot(aged @ belief.covariance, aged) + (feature**2 - aged**2) @ group.variance
    modelled, gradient = arrays.vmap(partial(kind.baseline, group, belief), slot, aged)
    baseline = restore(group, modelled)
    effect, direct = arrays.vmap(partial(kind.effects, view), slot, baseline)
    edge, fraction, overlap = arrays.vmap(partial(kind.edges, view), slot, baseline)
    slope = group.slope(baseline)[:, None, None]
    plain = Forecast(
        baseline,
        effect,
        xp.sqrt(xp.maximum(xp.vecdot(direct @ belief.response_covariance, direct), 0)),
        *rebound_response(*kind.rebound(view), count),
        edge,
        fraction[0],
        overlap[0],
        belief.sent,
        belief.volatility[0],
        slope**2 * (group.white[slot][:, None, None] + noise.matrix(belief.noise, structure.tariffs)[None]),
        slope**2 * variance[:, None, None],
    )
    usual = restore(group, (group.centre + belief.jump + belief.usual)[slot])
    return _Unaimed(plain, modelled, slope[:, 0, 0], usual, direct + slope * gradient[:, None])
