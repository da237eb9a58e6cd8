"""Everything that a plan says of its settings, whichever method or person chose them."""

from dataclasses import replace

import numpy as np

from trimtab.tune.evaluation.attribution import by_knob, curves
from trimtab.tune.evaluation.estimates import breakdown, guardrail_outlooks, improvement
from trimtab.tune.evaluation.missed_spillover import with_missed_spillover
from trimtab.tune.evaluation.selection_bias import debiased, selection_bias
from trimtab.tune.models.dataset import REWARD, SERVED, Dataset
from trimtab.tune.models.interface import ALL, MEAN, Histogram, ResponseModel, Settings
from trimtab.tune.planning.allowed import Allowed, differs
from trimtab.tune.planning.problem import Choice, PlanProblem
from trimtab.tune.planning.results import Curve, GuardrailOutlook, Interval, Proposal

_KNOBS_IN_A_REASON = 3
_EXPIRING = "its current setting may not run in the coming hours"


class Evaluator:
    """Keeps what does not depend on the settings, so that the next ones cost little."""

    def __init__(self, model: ResponseModel, problem: PlanProblem) -> None:
        self.problem, self.histograms, self.held_out = problem, model.histograms, model.held_out(problem.data)
        self.bias = selection_bias(problem, self.histograms)
        self.curves = curves(problem, self.histograms, self.bias)

    def chosen(self, choice: Choice) -> Proposal:
        problem, objective, settings = self.problem, self.problem.objective, choice.settings
        shifts, changed = problem.response.shifts(settings, ALL), problem.allowed.changed(settings)
        gain = objective.contribution(objective.gain, settings, shifts, MEAN)[:, 0] * changed
        parts = by_knob(problem, settings, gain / objective.baseline_reward)
        earned = (objective.baseline_reward @ parts).clip(0)
        judged = with_missed_spillover(problem, settings, shifts, problem.response.calibrated(shifts))
        judged = debiased(problem, judged, changed, self.bias @ earned / (earned.sum() or 1))
        total, outlooks = improvement(problem, REWARD, judged), guardrail_outlooks(problem, judged)
        # Together, the units never claim more than the fleet is promised.
        if (summed := gain.sum() / objective.total(REWARD)) > total.value > 0:
            parts *= total.value / summed
        return Proposal(
            settings=settings,
            gain=parts.sum(axis=1),
            own_gain=objective.own_gain(judged)[:, 0],
            by_knob=parts,
            reasons=_reasons(problem, choice, parts),
            total=total,
            curves=self.curves,
            held_out=self.held_out,
            guardrails=outlooks,
            notes=beyond_the_log(problem, settings, self.histograms)
            + _notes(problem, outlooks, bool(changed.any()) or not choice.searched),
            breakdown=breakdown(problem, changed, judged),
        )

    def given(self, settings: Settings) -> Proposal:
        """For settings that no search chose."""
        problem, choice = self.problem, Choice(settings, np.full(len(settings), "the table leaves it as it is"), False)
        proposal, moved = self.chosen(choice), differs(settings, problem.allowed.current)
        backed = np.hstack([problem.backed(knob, values[:, None]) for knob, values in enumerate(settings.T)])
        outside = (~backed | _beyond(settings, self.histograms) | ~problem.objective.known[:, None]) & moved
        if not outside.any():
            return replace(proposal, outside=outside.any(axis=1))
        note = (
            f"The log has no evidence on the new settings of {outside.any(axis=1).sum():,} of the units (outside_data "
            f"in plan.csv), in {_named(problem, outside)}. There the gain is a guess, and its interval is too narrow."
        )
        return replace(proposal, outside=outside.any(axis=1), notes=[note, *proposal.notes])


def keep_all(model: ResponseModel, data: Dataset, why: str, hold_seconds: int | None) -> Proposal:
    """For a model that learned nothing. Only values that may not run in the coming hours change."""
    allowed, nothing = Allowed(data.spec, data.log.held_for(hold_seconds)), np.zeros(len(data.log.units))
    reasons = [reason or "the log holds too little to learn from" for reason in allowed.pinned_reason]
    return Proposal(
        settings=allowed.finish(allowed.current, nothing),
        gain=nothing,
        own_gain=nothing,
        by_knob=np.zeros(allowed.current.shape),
        reasons=np.where(allowed.expiring, _EXPIRING, reasons).tolist(),
        total=Interval(0.0, 0.0, 0.0),
        curves=[
            Curve(values, zero := np.zeros(len(values)), zero, zero, shares) for values, shares in model.histograms
        ],
        held_out=model.held_out(data),
        notes=[why],
    )


def _reasons(problem: PlanProblem, choice: Choice, parts: np.ndarray) -> list[str]:
    names, changed, reasons = problem.spec.space.names, problem.allowed.changed(choice.settings), []
    for unit, order in enumerate(np.argsort(-parts, axis=1, kind="stable")[:, :_KNOBS_IN_A_REASON]):
        if changed[unit] and problem.allowed.expiring[unit]:
            reasons.append(_EXPIRING)
        elif changed[unit]:
            largest = ", ".join(f"{names[knob]} {parts[unit, knob]:+.1%}" for knob in order if parts[unit, knob] > 0)
            otherwise = (
                "it follows a knob that it shares, or eases a guard" if choice.searched else "no gain is predicted"
            )
            reasons.append(f"gain from {largest}" if largest else otherwise)
        elif not choice.searched:
            reasons.append(str(choice.reasons[unit]))
        elif pinned := problem.allowed.pinned_reason[unit]:
            reasons.append(pinned)
        elif not problem.objective.known[unit]:
            reasons.append("it has no usable row in the log")
        elif not problem.response.movable.any():
            reasons.append("the log shows no effect of the knobs")
        else:
            reasons.append(str(choice.reasons[unit]))
    return reasons


def _beyond(settings: Settings, histograms: list[Histogram]) -> np.ndarray:
    low, high = np.array([values[[0, -1]] for values, _ in histograms]).T
    return (settings < low) | (settings > high)


def _named(problem: PlanProblem, marked: np.ndarray) -> str:
    return ", ".join(name for name, column in zip(problem.spec.knobs, marked.T, strict=True) if column.any())


def beyond_the_log(problem: PlanProblem, settings: Settings, histograms: list[Histogram]) -> list[str]:
    """A warning, if knobs are moved to where no model has any evidence."""
    beyond = _beyond(settings, histograms) & differs(settings, problem.allowed.current)
    if not beyond.any():
        return []
    knobs = _named(problem, beyond)
    return [
        f"The plan takes {beyond.any(axis=1).sum():,} of {len(beyond):,} units beyond every logged value of: {knobs}. "
        "A model only guesses there, and on simulated networks such plans lost most of the reward while a gain was "
        "predicted. Keep those knobs to what was logged."
    ]


def _notes(problem: PlanProblem, outlooks: list[GuardrailOutlook], changes: bool) -> list[str]:
    spec, response = problem.spec, problem.response
    notes = list(response.notes)
    if response.movable.any() and not changes:
        notes.append(
            f"No change that the limits allow is credibly worth {spec.method.min_gain:.1%} (min_gain) to any unit, so "
            "nothing is changed."
        )
    if response.links is None and len(response.current) > 1:
        notes.append("The gain assumes independent units: one unit's settings are taken to do nothing to another.")
    if any(guard.measure == SERVED for guard in problem.guards):
        notes.append(
            f"The knobs also move {spec.reward.weight}, so the plan aims to lose at most "
            f"{spec.served_tolerance:.1%} of the total."
        )
    return notes + [
        f"The log is too noisy to tell whether the guardrail on {rail.name} holds. Watch it in a trial."
        for rail in outlooks
        if not rail.resolved
    ]
