"""A fitted default method, and the way from it to a proposal."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from trimtab.parallel import side_by_side
from trimtab.tune.data.log import Log
from trimtab.tune.default import explain, judge
from trimtab.tune.default.accounts import Accounts, alarm_level
from trimtab.tune.default.context import Context
from trimtab.tune.default.effect import Effect
from trimtab.tune.default.first_order import FirstOrder
from trimtab.tune.default.layout import Layout
from trimtab.tune.default.measure import Measure
from trimtab.tune.default.moves import list_moves
from trimtab.tune.default.packing import pack, unpack
from trimtab.tune.default.panel import Panel, build_panel
from trimtab.tune.default.review import credit, plan_shifts, review
from trimtab.tune.default.search import search
from trimtab.tune.default.spells import DAY, REWARD, SERVED, Spells, reduce_log, rhythm_at
from trimtab.tune.default.support import Support, usual_positions
from trimtab.tune.default.surface import MEAN, Surface
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.planning.results import Curve, HeldOut, Interval, Proposal
from trimtab.tune.spec.knobs import nearest
from trimtab.tune.spec.schema import Spec


@dataclass(frozen=True)
class Learner:
    layout: Layout
    context: Context
    support: Support
    across: bool
    steady: np.ndarray
    effects: list[Effect | None]  # by measure; empty where the log holds too few changes to learn from
    usual_hold: float
    seed: int

    def to_archive(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        arrays: dict[str, np.ndarray] = {}
        return pack(self, arrays), arrays

    def propose(self, log: Log, spec: Spec, hold_seconds: int | None, executor: Executor | None = None) -> Proposal:
        reward, allowed = self.effects[REWARD] if self.effects else None, Allowed(spec, log)
        if reward is None:
            return self._nothing_learned(allowed)
        spells = reduce_log(log, executor)
        accounts = self._accounts(log, spec, spells, hold_seconds or self.usual_hold, executor)
        first_order = FirstOrder.of(accounts)
        chances = np.min([surface.effect.chance_by_knob for surface in accounts.surfaces.values()], axis=0)
        movable = chances <= spec.method.false_alarm
        matters = reward.chance <= alarm_level(spec.method)
        settings = log.current.copy()
        undone: list[str | None] = [None] * len(log.units)
        if matters:
            usual = usual_positions(self.layout.bases, spells, len(log.units))
            moves = list_moves(spec, allowed, self.layout, self.support, usual, movable)
            variances = first_order.variances([(move.columns, move.encoded) for move in moves], executor)
            wished, relief = search(accounts, moves, variances, log.current, _made_legal(allowed), spec)
            wished = np.where(accounts.known[:, None], wished, log.current)
            settings, undone = review(accounts, allowed, wished, relief, spec.method)
        columns, changed = accounts.columns(settings), allowed.changed(settings)
        shifts = plan_shifts(accounts, columns, changed)
        total = judge.promise(accounts, REWARD, columns, shifts, self.across)
        gain = credit(accounts, columns, shifts, MEAN)[:, 0] * changed
        # The units' gains add up to what is promised for the fleet.
        if (summed := gain @ accounts.stake / accounts.base(REWARD, accounts.unmoved)[0]) > total.value > 0:
            gain *= total.value / summed
        by_knob = explain.by_knob(accounts, settings, log.current, gain)
        outlooks = judge.guardrails(accounts, columns, shifts, spec, self.across)
        return Proposal(
            settings=settings,
            gain=gain,
            by_knob=by_knob,
            reasons=explain.reasons(spec, allowed, accounts.known, changed, by_knob, undone, matters),
            total=total,
            curves=explain.curves(accounts, first_order),
            held_out=explain.held_out(reward, spec, self.across),
            guardrails=outlooks,
            notes=explain.notes(spec, accounts, reward, movable, outlooks, self.across, bool(changed.any())),
        )

    def _accounts(self, log: Log, spec: Spec, spells: Spells, hold: float, executor: Executor | None) -> Accounts:
        panel = build_panel(log, spells, self.layout, self.context, spec, self.across, self.steady)
        tasks = {}
        for index, effect in enumerate(self.effects):
            if effect and (index != SERVED or effect.chance <= alarm_level(spec.method)):
                measure = Measure.of(
                    spells.value[:, index], spells.weight[:, index], spells, len(log.units), effect.scale
                )
                tasks[index] = effect, measure, self.seed + index
        adapted = side_by_side(partial(_surface, panel, log.current), list(tasks.values()), executor)
        surfaces = dict(zip(tasks, adapted, strict=True))
        moments = log.end + log.utc_offset + hold * (np.arange(48) + 0.5) / 48
        return Accounts(surfaces, panel, log, spec, rhythm_at(moments)[:, :2].mean(axis=0) * (hold < 0.9 * DAY))

    def _nothing_learned(self, allowed: Allowed) -> Proposal:
        units, nothing = len(allowed.current), np.empty(0)
        flat = [
            Curve(each.grid, zero := np.zeros(len(each.grid)), zero, zero, each.logged) for each in self.layout.bases
        ]
        return Proposal(
            settings=allowed.current.copy(),
            gain=np.zeros(units),
            by_knob=np.zeros(allowed.current.shape),
            reasons=[reason or "the log holds too few changes to learn from" for reason in allowed.pinned_reason],
            total=Interval(0.0, 0.0, 0.0),
            curves=flat,
            held_out=HeldOut("reward", nothing, nothing),
            notes=[explain.UNTAUGHT_ACROSS if self.across else explain.UNTAUGHT],
        )


def _surface(panel: Panel, current: np.ndarray, task: tuple[Effect, Measure, int]) -> Surface:
    effect, measure, seed = task
    return Surface(effect, panel, measure, current, seed)


def _made_legal(allowed: Allowed) -> np.ndarray:
    """The current settings, with each value that a changed unit could not keep moved to the nearest that it can."""
    settings = np.clip(allowed.current, allowed.low, allowed.high)
    for knob, levels in enumerate(allowed.space.levels):
        if levels is not None:
            settings[:, knob] = nearest(levels, np.nan_to_num(settings[:, knob]))
    return np.where(allowed.pinned[:, None], allowed.current, settings)


def from_archive(meta: dict[str, Any], arrays: dict[str, np.ndarray]) -> Learner:
    return unpack(Learner, meta, arrays)
