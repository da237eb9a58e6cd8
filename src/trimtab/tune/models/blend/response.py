"""The blend's predictions for the units of one log."""

from copy import copy
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.parallel import side_by_side
from trimtab.tune.models.additive.effect import DRAWS, Effect
from trimtab.tune.models.additive.polynomial import rise
from trimtab.tune.models.additive.sign_flip import discoveries, responds
from trimtab.tune.models.additive.unit_effects import UnitEffects
from trimtab.tune.models.blend.mediation import direct_measure, mediated
from trimtab.tune.models.blend.network import NO_MOVE, Added, Heard
from trimtab.tune.models.dataset import REWARD, SERVED, Dataset
from trimtab.tune.models.interface import ALL, MEAN, Baseline, Margins, Move, Response, Settings, Shifts, even_normals
from trimtab.tune.models.panel.columns import RHYTHM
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


class _Inputs(NamedTuple):
    columns: Float[np.ndarray, "units columns"]
    heard: Heard
    added: Added  # what the network makes of that


class BlendResponse(Response):
    def __init__(self, model: "Blend", data: Dataset, panel: Panel, hold: float) -> None:
        effects, network, varied = model.effects, model.network, model.varied
        log, method, days = data.log, data.spec.method, panel.days
        self.current, self.layout, self.context, self._graph = log.current, panel.layout, panel.context, panel.links
        self.identified, self.network = not panel.cross_sectional, network
        self._output = {m: at for at, m in enumerate(network.measures)} if network else {}
        self.links = ((panel.links[NEXT] + panel.links[SECOND]) > 0).astype(np.float32) if panel.links else None
        moments = log.end + log.utc_offset + hold * (np.arange(_MOMENTS) + 0.5) / _MOMENTS
        self._rhythm = rhythm_at(moments)[:, :2].mean(axis=0) * (hold < _WHOLE_DAY)
        self._held: _Inputs | None = None
        self._calibration, self._elasticity = model.calibration, model.elasticity

        moved = {m: effect for m, effect in enumerate(effects) if effect and responds(effect.p_value, method)}
        # Neighbours pass users round. Even where the log is too thin to prove that, a plan must not win by it.
        believed = moved.keys() | ({SERVED} if self._elasticity or (panel.links and REWARD in moved) else set())
        used = {m: effect for m, effect in enumerate(effects) if effect and (m != SERVED or m in believed)}
        learned = network.on_days(panel).mean(axis=1) if network else np.empty(0)
        scored = {m: ScoredMeasure.of(days, m, len(log.units), effect.link) for m, effect in used.items()}
        if self._elasticity:
            scored[REWARD] = direct_measure(scored[REWARD], scored[SERVED], self._elasticity)
        tasks = []
        for m, effect in used.items():
            effect = effect if m in believed else effect.with_unseen_slopes(self.layout.lines, data.seed + m)
            tasks.append((m, effect, scored[m], learned[:, self._output[m]] if m in self._output else None))
        adapted = side_by_side(partial(_adapt, panel, log.current, data.seed), tasks, data.executor)
        self.effects = dict(zip(used, adapted, strict=True))
        self._current = self.layout.encode(log.current, "F")
        self._current[:, self.layout.role == RHYTHM] = self._rhythm
        self._encoded = log.current, self._current
        self._before = self._scores(log.current, ALL)

        weight = np.nan_to_num(group_mean(days.weight, days.unit, len(log.units), days.length))
        self.baselines = {}
        levels = mediated({m: each.level + self._before[m][:, 0] for m, each in self.effects.items()}, self._elasticity)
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

    def _own_columns(self, settings: Settings) -> Float[np.ndarray, "units columns"]:
        """Most calls differ from the last in a knob or two, so only those are encoded."""
        last, columns = self._encoded
        if knobs := np.flatnonzero((settings != last).any(axis=0)).tolist():
            columns = columns.copy(order="F")  # another thread may be reading it
            for knob in knobs:
                columns[:, self.layout.own(knob)] = self.layout.bases[knob](settings[:, knob])
            self._encoded = settings.copy(), columns
        return columns.copy(order="F")

    def _sent(self, columns: np.ndarray, moved: np.ndarray, options: np.ndarray) -> np.ndarray:
        if self.network is None:
            return np.zeros((len(columns), len(options), 1, 0), np.float32)
        return self.network.send(columns, self.context, moved, options)

    def _over_links(self, values: np.ndarray) -> Float[np.ndarray, "units kinds ..."]:
        flat = np.ascontiguousarray(values.reshape(len(values), -1))
        heard = np.array([link @ flat for link in self._graph], np.float32)
        return heard.reshape(len(self._graph), *values.shape).swapaxes(0, 1)

    def _inputs(self, settings: Settings) -> _Inputs:
        columns, near = self._own_columns(settings), self.layout.all_near
        if self._held is not None:
            columns[:, near] = self._held.columns[:, near]
            return self._held._replace(columns=columns)
        columns[:, near] = self._over_links(columns[:, self.layout.broad]).reshape(len(columns), -1)
        heard = self._over_links(self._sent(columns, NO_MOVE, columns[:1])[:, 0])
        return _Inputs(columns, heard, self.network.hear(heard) if self.network else None)

    def _learned(self, inputs: _Inputs, moved: np.ndarray = NO_MOVE, options: np.ndarray | None = None) -> np.ndarray:
        options = inputs.columns[:1] if options is None else options
        if self.network is None:
            return np.zeros((len(inputs.columns), len(options), 1, 0), np.float32)
        return self.network.predict(inputs.columns, self.context, inputs.added, moved, options)

    def _stacked(self, measure: int, learned: np.ndarray, draws: slice) -> np.ndarray | int:
        """The network's part of a measure's score, as [units, options, draws]."""
        if measure not in self._output:
            return 0
        return self.effects[measure].stacking_weight[:, None, draws] * _as_draws(
            learned[..., self._output[measure]], draws
        )

    def _scores(self, settings: Settings, draws: slice) -> Shifts:
        learned, scores = self._learned(inputs := self._inputs(settings)), {}
        for m, each in self.effects.items():
            scores[m] = (each.score(inputs.columns, draws)[:, None] + self._stacked(m, learned, draws))[:, 0]
            if self.network and self.network.whole and m in self._output and draws != MEAN:
                # The network alone is another opinion, and lies two standard deviations from the blend.
                alone = learned[:, 0, :, self._output[m]].mean(axis=1, keepdims=True)
                scores[m] += (alone - scores[m][:, MEAN]) * even_normals(DRAWS, "families") / 2
        return scores

    def shifts(self, settings: Settings, draws: slice) -> Shifts:
        changed = ((settings != self.current) & ~np.isnan(self.current)).any(axis=1)
        if not changed.any() and self._held is None:
            return {m: np.zeros_like(before[:, draws]) for m, before in self._before.items()}
        shifts = {
            m: score - self._before[m][:, draws] - (self.effects[m].setting_effect * changed)[:, None]
            for m, score in self._scores(settings, draws).items()
        }
        return mediated(shifts, self._elasticity)

    def calibrated(self, shifts: Shifts) -> Shifts:
        direct = mediated(shifts, -self._elasticity)[REWARD]
        return mediated(shifts | {REWARD: self._calibration(direct, self._over_links(direct))}, self._elasticity)

    def _options(self, columns: np.ndarray, move: Move) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """`columns` with the move's knobs at their current values, the columns that it moves, and its options."""
        back, moved = columns.copy(order="F"), np.concatenate([self.layout.own(knob) for knob in move.knobs])
        back[:, moved] = self._current[:, moved]
        return back, moved, self.layout.encode_some(*move)

    def rises(self, settings: Settings, move: Move, draws: slice) -> Shifts:
        start = self._inputs(settings)
        back, moved, options = self._options(start.columns, move)
        first = self._learned(start._replace(columns=back))
        learned, rises = np.hstack([first, self._learned(start, moved, options)]) - first, {}
        for m, each in self.effects.items():
            pairs, weights = each.coefficients(back, moved, draws)
            rises[m] = rise(weights, pairs, options, back) + self._stacked(m, learned, draws)
        return mediated(rises, self._elasticity)

    def holding(self, settings: Settings) -> Response:
        if not self._graph:
            return self
        held = copy(self)
        held._held = self._inputs(settings)
        return held

    def emission(self, settings: Settings, move: Move | None = None) -> Float[np.ndarray, "units cases channels"]:
        """The broad columns, and then every member's messages."""
        if not self._graph:
            return super().emission(settings, move)

        def emitted(columns: np.ndarray, moved: np.ndarray, options: np.ndarray) -> np.ndarray:
            broad, sent = self.layout.broad, self._sent(columns, moved, options)
            own = np.where(np.isin(broad, moved), options[:, broad], columns[:, None, broad])
            return np.dstack([own, sent.reshape(*own.shape[:2], -1)])

        columns = self._own_columns(settings)
        if move is None:
            return emitted(columns, NO_MOVE, columns[:1])
        back, moved, options = self._options(columns, move)
        return np.hstack([emitted(back, NO_MOVE, back[:1]), emitted(back, moved, options)])

    def spillover(
        self, settings: Settings, margins: Margins, draws: slice
    ) -> Float[np.ndarray, "units channels draws"]:
        if not self._graph:
            return super().spillover(settings, margins, draws)
        if self._elasticity and REWARD in margins:
            margins = margins | {SERVED: margins.get(SERVED, 0) + self._elasticity * margins[REWARD]}
        layout, (columns, heard, _), units = self.layout, self._inputs(settings), len(settings)
        broad = np.zeros((len(layout.broad), *self._before[REWARD][:, draws].shape), np.float32)
        for kind, link in enumerate(self._graph):
            for m, margin in margins.items():
                slopes = self.effects[m].shared(draws).split(columns, layout.near(kind))[1]
                broad += slopes._replace(values=(link.T @ (slopes.values.T * margin)).T).of(np.arange(len(broad)))
        if self.network is None:
            return broad.swapaxes(0, 1)
        weights = np.zeros((units, len(self._output)), np.float32)
        for m in margins.keys() & self._output.keys():
            weights[:, self._output[m]] = margins[m][:, 0] * self.effects[m].stacking_weight[:, 0]
        by_heard = self.network.gradient(columns, self.context, heard, weights)
        felt = sum(link.T @ by_heard[:, kind].reshape(units, -1) for kind, link in enumerate(self._graph))
        # A draw hears only its own member's messages.
        members, messages = by_heard.shape[2:]
        own_member = _as_draws(np.eye(members, dtype=np.float32), draws).repeat(messages, axis=0)
        return np.hstack([broad.swapaxes(0, 1), np.asarray(felt)[..., None] * own_member])


def _adapt(
    panel: Panel, current: Settings, seed: int, task: tuple[int, Effect, ScoredMeasure, np.ndarray | None]
) -> UnitEffects:
    measure, effect, scored, learned = task
    return UnitEffects(
        effect, panel if learned is None else panel.with_stacked(learned), scored, current, seed + measure
    )


def _as_draws(members: Float[np.ndarray, "*rows members"], draws: slice) -> Float[np.ndarray, "*rows draws"]:
    """The mean of the members, then a member for each draw."""
    mean = members.mean(axis=-1, keepdims=True)
    return mean if draws == MEAN else np.concatenate([mean, members[..., np.arange(DRAWS) % members.shape[-1]]], -1)
