"""The blend's predictions for each unit alone, while its neighbours' settings are held."""

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.additive.effect import DRAWS
from trimtab.tune.models.additive.polynomial import rise
from trimtab.tune.models.additive.unit_effects import UnitEffects
from trimtab.tune.models.blend.inference import NO_MOVE, Heard, RowNetwork
from trimtab.tune.models.blend.mediation import mediated
from trimtab.tune.models.interface import MEAN, Move, Response, Settings, Shifts, even_normals
from trimtab.tune.models.panel.columns import RHYTHM, ColumnLayout
from trimtab.tune.models.slicing import Units, cut, rows_of

Columns = Float[np.ndarray, "units columns"]


class HeldResponse(Response):
    divisible = True

    def __init__(
        self,
        current: Settings,
        layout: ColumnLayout,
        rhythm: Float[np.ndarray, " 2"],
        effects: dict[int, UnitEffects],
        network: RowNetwork | None,
        elasticity: float,
    ) -> None:
        self.current, self.layout, self.effects, self.network = current, layout, effects, network
        self.output = {m: at for at, m in enumerate(network.network.measures)} if network else {}
        self.before: Shifts = {}  # the scores under the current settings, from which shifts are counted
        self._rhythm, self.elasticity, self._whole = rhythm, elasticity, bool(network and network.network.whole)
        self._near = np.zeros((len(current), layout.kinds * len(layout.broad)), np.float32)
        self._current = layout.encode(current, "F")[:, : layout.first_near].copy(order="F")
        self._encoded = [(current, self._current)]  # shared with the copies that hear other neighbours

    def hearing(self, near: Float[np.ndarray, "units near"], heard: Heard | None) -> HeldResponse:
        network = self.network.hearing(heard) if self.network and heard is not None else self.network
        return cut(self, slice(None), _near=near, network=network)

    def take(self, units: Units, draws: slice) -> HeldResponse:
        network = self.network and RowNetwork(
            self.network.network, self.network.context[units], rows_of(self.network.heard, units)
        )
        return cut(
            self,
            units,
            *("current", "_current", "_near"),
            before={m: score[units, draws] for m, score in self.before.items()},
            effects={m: each.take(units, draws) for m, each in self.effects.items()},
            network=network,
            _encoded=[],
        )

    def own_columns(self, settings: Settings) -> Float[np.ndarray, "units own"]:
        """The first of the columns, to be read only. Most calls differ from the last in a knob or two."""
        last, columns = self._encoded[0] if self._encoded else (self.current, self._current)
        if knobs := np.flatnonzero((settings != last).any(axis=0)).tolist():
            columns = columns.copy(order="F")  # another thread may be reading it
            for knob in knobs:
                columns[:, self.layout.own(knob)] = self.layout.bases[knob](settings[:, knob])
            self._encoded[:] = [(settings.copy(), columns)]
        return columns

    def columns(self, settings: Settings) -> Columns:
        columns, layout = np.zeros((len(settings), len(self.layout.role)), np.float32, "F"), self.layout
        columns[:, : layout.first_near], columns[:, layout.all_near] = self.own_columns(settings), self._near
        columns[:, layout.role == RHYTHM] = self._rhythm
        return columns

    def _stacked(self, measure: int, learned: np.ndarray | None, draws: slice) -> np.ndarray | int:
        """The network's part of a measure's score, as [units, options, draws]."""
        if learned is None or measure not in self.output:
            return 0
        weight = self.effects[measure].stacking_weight[:, None, draws]
        return weight * as_draws(learned[..., self.output[measure]], draws)

    def scores(self, settings: Settings, draws: slice) -> Shifts:
        columns, scores = self.columns(settings), {}
        learned = self.network.predict(columns) if self.network else None
        for m, each in self.effects.items():
            scores[m] = (each.score(columns, draws)[:, None] + self._stacked(m, learned, draws))[:, 0]
            if learned is not None and self._whole and m in self.output and draws != MEAN:
                # The network alone is another opinion, and lies two standard deviations from the blend.
                alone = learned[:, 0, :, self.output[m]].mean(axis=1, keepdims=True)
                scores[m] += (alone - scores[m][:, MEAN]) * even_normals(DRAWS, "families") / 2
        return scores

    def changed(self, settings: Settings) -> np.ndarray:
        return ((settings != self.current) & ~np.isnan(self.current)).any(axis=1)

    def shifts(self, settings: Settings, draws: slice) -> Shifts:
        changed = self.changed(settings)
        shifts = {
            m: score - self.before[m][:, draws] - (self.effects[m].setting_effect * changed)[:, None]
            for m, score in self.scores(settings, draws).items()
        }
        return mediated(shifts, self.elasticity)

    def _options(self, columns: np.ndarray, move: Move) -> tuple[np.ndarray, np.ndarray]:
        """Puts the move's knobs back to their current values. Returns the columns that it moves, and its options."""
        moved = np.concatenate([self.layout.own(knob) for knob in move.knobs])
        columns[:, moved] = self._current[:, moved]
        return moved, self.layout.encode_some(*move)

    def rises(self, settings: Settings, move: Move, draws: slice) -> Shifts:
        moved, options = self._options(back := self.columns(settings), move)
        learned, rises = None, {}
        if self.network:
            learned = self.network.predict(back, moved, options)
            learned -= learned[:, :1].copy(order="K")
        for m, each in self.effects.items():
            pairs, weights = each.coefficients(back, moved, draws)
            rises[m] = rise(weights, pairs, options, back) + self._stacked(m, learned, draws)
        return mediated(rises, self.elasticity)

    def emission(self, settings: Settings, move: Move | None = None) -> Float[np.ndarray, "units cases channels"]:
        """The broad columns, and then every member's messages."""
        if not self.layout.kinds:
            return super().emission(settings, move)
        columns, broad = self.own_columns(settings), self.layout.broad
        moved, options = self._options(columns := columns.copy(order="F"), move) if move else (NO_MOVE, columns[:0])
        own = np.repeat(columns.T[None, broad], 1 + len(options), axis=0)
        own[1:, np.isin(broad, moved)] = options[:, np.intersect1d(broad, moved), None]
        if self.network and self.network.network.sender:
            sent = self.network.send(columns, moved, options).transpose(1, 2, 3, 0)
            own = np.hstack([own, sent.reshape(len(own), -1, len(columns))])
        return own.transpose(2, 0, 1)


def as_draws(members: Float[np.ndarray, "*rows members"], draws: slice) -> Float[np.ndarray, "*rows draws"]:
    """The mean of the members, then a member for each draw."""
    mean = members.mean(axis=-1, keepdims=True)
    return mean if draws == MEAN else np.concatenate([mean, members[..., np.arange(DRAWS) % members.shape[-1]]], -1)
