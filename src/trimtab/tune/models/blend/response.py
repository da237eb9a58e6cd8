"""The blend's predictions for the units of one log."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Float

from trimtab.parallel import side_by_side
from trimtab.tune.models.additive.effect import Effect
from trimtab.tune.models.additive.sign_flip import discoveries, responds
from trimtab.tune.models.additive.unit_effects import UnitEffects
from trimtab.tune.models.blend.held import HeldResponse, as_draws
from trimtab.tune.models.blend.inference import RowNetwork, on_days
from trimtab.tune.models.blend.mediation import direct_measure, mediated
from trimtab.tune.models.dataset import REWARD, SERVED, Dataset
from trimtab.tune.models.interface import ALL, Baseline, Margins, Move, Response, Settings, Shifts
from trimtab.tune.models.panel.graph import NEXT, SECOND
from trimtab.tune.models.panel.outcome import ScoredMeasure
from trimtab.tune.models.panel.panel import Panel
from trimtab.tune.models.panel.unit_days import DAY, group_mean, rhythm_at

if TYPE_CHECKING:
    from trimtab.tune.models.blend.model import Blend

_MOMENTS = 48  # that stand for the time of a hold
_WHOLE_DAY = 0.9 * DAY
_CROSS_SECTIONAL = (
    "Hardly any unit changed its settings, so units are compared with each other. That is wrong if settings were "
    "chosen by something that the static facts do not show, so the interval includes no gain. Run a trial first."
)


class BlendResponse(Response):
    def __init__(self, model: "Blend", data: Dataset, panel: Panel, hold: float) -> None:
        effects, network, varied = model.effects, model.network, model.varied
        log, method, days = data.log, data.spec.method, panel.days
        self.current, self.layout, self._graph = log.current, panel.layout, panel.links
        self.identified, self._calibration, self.elasticity = (
            not panel.cross_sectional,
            model.calibration,
            model.elasticity,
        )
        self.links = ((panel.links[NEXT] + panel.links[SECOND]) > 0).astype(np.float32) if panel.links else None
        self._sends = bool(panel.links and network and network.sender)

        moved = {m: effect for m, effect in enumerate(effects) if effect and responds(effect.p_value, method)}
        # Neighbours pass users round. Even where the log is too thin to prove that, a plan must not win by it.
        believed = moved.keys() | ({SERVED} if self.elasticity or (panel.links and REWARD in moved) else set())
        used = {m: effect for m, effect in enumerate(effects) if effect and (m != SERVED or m in believed)}
        learned = dict(zip(network.measures, on_days(network, panel).mean(axis=1).T, strict=True)) if network else {}
        scored = {m: ScoredMeasure.of(days, m, len(log.units), effect.link) for m, effect in used.items()}
        if self.elasticity:
            scored[REWARD] = direct_measure(scored[REWARD], scored[SERVED], self.elasticity)
        tasks = []
        for m, effect in used.items():
            effect = effect if m in believed else effect.with_unseen_slopes(self.layout.lines, data.seed + m)
            tasks.append((m, effect, scored[m], learned.get(m)))
        adapted = side_by_side(partial(_adapt, panel, log.current, data.seed), tasks, data.executor)
        moments = log.end + log.utc_offset + hold * (np.arange(_MOMENTS) + 0.5) / _MOMENTS
        rhythm = rhythm_at(moments)[:, :2].mean(axis=0) * (hold < _WHOLE_DAY)
        self.effects, at_units = (
            dict(zip(used, adapted, strict=True)),
            RowNetwork(network, panel.context) if network else None,
        )
        self._units = HeldResponse(log.current, self.layout, rhythm, self.effects, at_units, self.elasticity)
        self._last: tuple[Settings, HeldResponse] | None = None
        self._before = self._units.before  # filled in place, for every held response
        self._before |= self.holding(log.current).scores(log.current, ALL)

        weight = np.nan_to_num(group_mean(days.weight, days.unit, len(log.units), days.length))
        self.baselines = {}
        levels = mediated({m: each.level + self._before[m][:, 0] for m, each in self.effects.items()}, self.elasticity)
        for m, each in self.effects.items():
            value = each.effect.link.from_model(levels[m], each.size)
            self.baselines[m] = Baseline(value, weight[:, m], each.effect.link.logarithmic, each.size, m in believed)
        self.movable = np.zeros(len(self.layout.bases), bool)
        for effect in moved.values() if REWARD in moved else ():
            self.movable[varied] |= discoveries(effect.knob_p_values[varied], method.false_alarm)
        self.notes = self._notes(data, used[REWARD], varied)

    def _notes(self, data: Dataset, reward: Effect, varied: np.ndarray) -> list[str]:
        spec, names = data.spec, np.array(data.spec.space.names)
        unvaried, notes = ~np.isin(np.arange(len(names)), varied), [_CROSS_SECTIONAL] * (not self.identified)
        if not self.baselines[REWARD].responds:
            notes.append(
                f"The log shows no effect of the knobs on {spec.reward.name}: chance alone gives a pattern this strong "
                f"{reward.p_value:.0%} of the time. Nothing is changed. More days or larger steps would show a smaller "
                "effect."
            )
        elif spec.space.profiles is None and len(idle := names[~self.movable & ~unvaried]):
            notes.append(f"The log shows no effect of these knobs, so they keep their values: {', '.join(idle)}.")
        return notes

    def _over_links(self, values: np.ndarray) -> Float[np.ndarray, "units kinds ..."]:
        flat = np.ascontiguousarray(values.reshape(len(values), -1))
        heard = np.array([link @ flat for link in self._graph], np.float32)
        return heard.reshape(len(self._graph), *values.shape).swapaxes(0, 1)

    def holding(self, settings: Settings) -> HeldResponse:
        if not self._graph:
            return self._units
        if (last := self._last) and np.array_equal(last[0], settings, equal_nan=True):
            return last[1]
        columns, network = self._units.own_columns(settings), self._units.network
        near = np.asfortranarray(self._over_links(columns[:, self.layout.broad]).reshape(len(columns), -1))
        held = self._units.hearing(
            near, self._over_links(network.send(columns)[:, 0]) if network and self._sends else None
        )
        self._last = settings.copy(), held
        return held

    def shifts(self, settings: Settings, draws: slice) -> Shifts:
        if not self._units.changed(settings).any():
            return {m: np.zeros_like(before[:, draws]) for m, before in self._before.items()}
        return self.holding(settings).shifts(settings, draws)

    def calibrated(self, shifts: Shifts) -> Shifts:
        direct = mediated(shifts, -self.elasticity)[REWARD]
        return mediated(shifts | {REWARD: self._calibration(direct, self._over_links(direct))}, self.elasticity)

    def emission(self, settings: Settings, move: Move | None = None) -> Float[np.ndarray, "units cases channels"]:
        return self._units.emission(settings, move)

    def spillover(
        self, settings: Settings, margins: Margins, draws: slice
    ) -> Float[np.ndarray, "units channels draws"]:
        if not self._graph:
            return super().spillover(settings, margins, draws)
        if self.elasticity and REWARD in margins:
            margins = margins | {SERVED: margins.get(SERVED, 0) + self.elasticity * margins[REWARD]}
        layout, held, units = self.layout, self.holding(settings), len(settings)
        columns = held.columns(settings)
        broad = np.zeros((len(layout.broad), *self._before[REWARD][:, draws].shape), np.float32)
        for kind, link in enumerate(self._graph):
            for m, margin in margins.items():
                slopes = self.effects[m].shared(draws).split(columns, layout.near(kind))[1]
                broad += slopes._replace(values=(link.T @ (slopes.values.T * margin)).T).of(np.arange(len(broad)))
        if held.network is None or not self._sends:
            return broad.swapaxes(0, 1)
        weights = np.zeros((units, len(held.output)), np.float32)
        for m in margins.keys() & held.output.keys():
            weights[:, held.output[m]] = margins[m][:, 0] * self.effects[m].stacking_weight[:, 0]
        by_heard = held.network.gradient(columns, weights)
        felt = sum(link.T @ by_heard[:, kind].reshape(units, -1) for kind, link in enumerate(self._graph))
        # A draw hears only its own member's messages.
        members, messages = by_heard.shape[2:]
        own_member = as_draws(np.eye(members, dtype=np.float32), draws).repeat(messages, axis=0)
        return np.hstack([broad.swapaxes(0, 1), np.asarray(felt)[..., None] * own_member])


def _adapt(
    panel: Panel, current: Settings, seed: int, task: tuple[int, Effect, ScoredMeasure, np.ndarray | None]
) -> UnitEffects:
    measure, effect, scored, learned = task
    return UnitEffects(
        effect, panel if learned is None else panel.with_stacked(learned), scored, current, seed + measure
    )
