"""Why a plan is as it is: each knob's part in it, the response curves, and the reasons in words."""

import numpy as np
from jaxtyping import Bool, Float

from trimtab.tune.default import judge
from trimtab.tune.default.accounts import Accounts, alarm_level
from trimtab.tune.default.effect import Effect
from trimtab.tune.default.first_order import FirstOrder
from trimtab.tune.default.spells import REWARD
from trimtab.tune.default.surface import MEAN
from trimtab.tune.planning.allowed import Allowed, differs
from trimtab.tune.planning.results import Curve, GuardrailOutlook, HeldOut
from trimtab.tune.spec.schema import Spec

_CURVE_UNITS = 400
UNTAUGHT = (
    "Settings hardly changed in the log, so it cannot show what they do. `trimtab tune explore` varies them safely."
)
UNTAUGHT_ACROSS = (
    f"{UNTAUGHT} Comparing units with each other would mislead: their settings were chosen by something that "
    "the static facts do not show."
)


def by_knob(
    accounts: Accounts, settings: np.ndarray, current: np.ndarray, gain: np.ndarray
) -> Float[np.ndarray, "units knobs"]:
    """Each knob's part of a unit's gain. What two knobs bring only together is split evenly."""
    layout, columns = accounts.layout, accounts.columns(settings)
    halfway, step = (columns + accounts.current) / 2, columns - accounts.current
    margins = accounts.margins(
        accounts.worth, {measure: shift / 2 for measure, shift in accounts.shifts(columns, MEAN).items()}
    )
    spill, reward = accounts.spill(halfway, margins, MEAN), accounts.surfaces[REWARD]
    parts, moved = np.zeros(settings.shape), differs(settings, current)
    for knob in np.flatnonzero(moved.any(axis=0)).tolist():
        own = layout.own(knob)
        slope = spill.of(own) + sum(
            margin * accounts.surfaces[m].coefficients(halfway, own, MEAN)[1] for m, margin in margins.items()
        )
        parts[:, knob] = (slope[..., 0].T * step[:, own]).sum(axis=1)
        if reward.effect.network and REWARD in margins:
            only = step * np.isin(np.arange(step.shape[1]), own)
            ends = reward.learned(np.stack([accounts.current + only, columns, accounts.current, columns - only]))
            parts[:, knob] += (
                (margins[REWARD] * reward.trust(halfway, MEAN))[:, 0] * (np.array([1, 1, -1, -1]) @ ends[..., 0]) / 2
            )
    parts *= moved / accounts.stake[:, None]
    share = np.abs(parts) + 1e-12 * moved
    return parts + (gain - parts.sum(axis=1))[:, None] * share / np.maximum(share.sum(axis=1, keepdims=True), 1e-300)


def curves(accounts: Accounts, first_order: FirstOrder) -> list[Curve]:
    """To first order in the effects. Each value is set in every unit."""
    layout, result = accounts.layout, []
    units = np.flatnonzero(accounts.known)[:: accounts.known.sum() // _CURVE_UNITS + 1]
    sample = first_order.take(units)
    for knob, basis in enumerate(layout.bases):
        encoded = layout.encode(np.repeat(basis.grid[:, None], len(layout.bases), axis=1))
        gains = sample.gains(layout.own(knob), encoded)[:, 1:].sum(axis=0) / accounts.stake[units].sum()
        gain, low, high = np.array([judge.interval(draws, 0.0) for draws in gains]).T
        result.append(Curve(basis.grid, gain, low, high, basis.logged))
    return result


def held_out(reward: Effect, spec: Spec, across: bool) -> HeldOut:
    name = f"log of {spec.reward.name}" if reward.scale.logarithmic else f"scaled {spec.reward.name}"
    return HeldOut(f"{name}, less {'the fleet' if across else 'the unit'}'s mean", *reward.held_out.T)


def reasons(
    spec: Spec,
    allowed: Allowed,
    known: Bool[np.ndarray, " units"],
    changed: Bool[np.ndarray, " units"],
    parts: Float[np.ndarray, "units knobs"],
    undone: list[str | None],
    matters: bool,
) -> list[str]:
    names, result = spec.space.names, []
    for unit, order in enumerate(np.argsort(-parts, axis=1, kind="stable")[:, :3]):
        if changed[unit]:
            largest = [f"{names[knob]} {parts[unit, knob]:+.1%}" for knob in order if parts[unit, knob] > 0]
            result.append(
                "gain from " + ", ".join(largest) if largest else "it follows a knob that it shares, or eases a guard"
            )
        elif reason := allowed.pinned_reason[unit] or undone[unit]:
            result.append(reason)
        elif not known[unit]:
            result.append("it has no usable row in the log")
        elif not matters:
            result.append("the log shows no effect of the knobs")
        else:
            result.append("no setting that the log supports is credibly better")
    return result


def notes(
    spec: Spec,
    accounts: Accounts,
    reward: Effect,
    movable: np.ndarray,
    outlooks: list[GuardrailOutlook],
    across: bool,
    changes: bool,
) -> list[str]:
    said = []
    if reward.chance > alarm_level(spec.method):
        said.append(
            f"The log shows no effect of the knobs on {spec.reward.name}: chance alone gives a pattern this strong "
            f"{reward.chance:.0%} of the time. Nothing is changed. More days or larger steps would show a smaller "
            "effect."
        )
    elif spec.space.profiles is None and not movable.all():
        idle = ", ".join(name for name, moves in zip(spec.space.names, movable, strict=True) if not moves)
        said.append(f"The log shows no effect of these knobs, so they keep their values: {idle}.")
    if reward.chance <= alarm_level(spec.method) and not changes:
        said.append(
            f"No change that the limits allow is credibly worth {spec.method.min_gain:.1%} (min_gain) to any unit, so "
            "nothing is changed."
        )
    if across:
        said.append(
            "Hardly any unit changed its settings, so units are compared with each other. That is wrong if settings "
            "were chosen by something that the static facts do not show, so the interval includes no gain. Run a "
            "trial first."
        )
    if not accounts.links and len(accounts.known) > 1:
        said.append("The gain assumes independent units: one unit's settings are taken to do nothing to another.")
    if accounts.guards_served:
        said.append(
            f"The knobs also move {spec.reward.weight}, so the plan aims to lose at most "
            f"{spec.served_tolerance:.1%} of the total."
        )
    said += [
        f"The log is too noisy to tell whether the guardrail on {rail.name} holds. Watch it in a trial."
        for rail in outlooks
        if not rail.resolved
    ]
    return said
