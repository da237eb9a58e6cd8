"""An ensemble of gated networks, for what sums of curves cannot express, such as a bottleneck or a cliff across knobs.

With neighbours it is a graph network: each unit sends a message, made of its settings and facts, and hears the mean of
its neighbours' messages over each kind of link.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.panel.panel import Panel

Heard = Float[np.ndarray, "rows kinds members messages"]
Added = Float[np.ndarray, "members 2*width rows"] | None  # to the first layer, by what was heard
NO_MOVE = np.empty(0, int)
_ROWS_AT_ONCE = 1024  # so that a layer's values stay in the processor's cache


class GatedLayer(NamedTuple):
    """A gated linear unit. The first half of its outputs are levels, and the second half their gates."""

    by_input: Float[np.ndarray, "members inputs 2*width"]
    by_context: Float[np.ndarray, "members facts 2*width"]  # the first fact is 1, which makes the bias


class Perceptron(NamedTuple):
    """Gated layers that each see the context, and a linear readout."""

    layers: list[GatedLayer]
    readout: Float[np.ndarray, "members width outputs"]

    def on_steps(self, inputs: np.ndarray, steps: np.ndarray, facts: np.ndarray, added: Added = None) -> np.ndarray:
        """At each row's inputs plus each step, as [rows, steps, members, outputs].

        Rows are the last axis meanwhile, so that every operation runs over long stretches of memory.
        """
        (first, *rest), (members, _, outputs) = self.layers, self.readout.shape
        result, size = np.empty((members, len(steps), outputs, len(inputs)), np.float32), _ROWS_AT_ONCE
        stepped = (steps @ first.by_input)[..., None]
        for rows in (slice(at, at + size) for at in range(0, len(inputs), size)):
            its_facts, its_inputs = np.ascontiguousarray(facts[rows].T), np.ascontiguousarray(inputs[rows].T)
            for member in range(members):
                start = first.by_input[member].T @ its_inputs + first.by_context[member].T @ its_facts
                if added is not None:
                    start += added[member, :, rows]
                later = [(each.by_input[member].T, each.by_context[member].T @ its_facts) for each in rest]
                for step, offset in enumerate(stepped[member]):
                    hidden = _gate(start + offset)
                    for matrix, bias in later:
                        hidden = matrix @ hidden
                        hidden += bias
                        hidden = _gate(hidden)
                    result[member, step, :, rows] = self.readout[member].T @ hidden
        return result.transpose(3, 1, 0, 2)


def _gate(both: Float[np.ndarray, "2*width rows"]) -> Float[np.ndarray, "width rows"]:
    """The levels times their gates, in place."""
    level, gate = both[: len(both) // 2], both[len(both) // 2 :]
    np.tanh(gate, out=gate)
    gate += 1
    gate *= level
    return gate


@dataclass(frozen=True)
class GatedNetwork:
    """Predicts scores up to a constant for each unit. Member `m` never saw the fold `m % FOLDS`.

    A call answers for several `options`, whose `moved` columns replace the rows' own.
    """

    measures: list[int]
    inputs: Int[np.ndarray, " inputs"]  # of the panel's columns
    facts: Int[np.ndarray, " facts"]  # of its context
    receiver: Perceptron
    sender: Perceptron | None
    by_heard: Float[np.ndarray, "members kinds*messages 2*width"] | None
    whole: bool = True  # false for one that learned only what the curves miss, as in models of format 1

    def _split(self, columns: np.ndarray, moved: np.ndarray, options: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        inside = np.isin(self.inputs, moved)
        return columns[:, self.inputs] * ~inside, options[:, self.inputs] * inside

    def hear(self, heard: Heard) -> Added:
        if self.by_heard is None:
            return None
        return self.by_heard.swapaxes(1, 2) @ heard.transpose(2, 1, 3, 0).reshape(len(self.by_heard), -1, len(heard))

    def send(
        self, columns: np.ndarray, context: np.ndarray, moved: np.ndarray, options: np.ndarray
    ) -> Float[np.ndarray, "rows options members messages"]:
        if self.sender is None:
            return np.zeros((len(columns), len(options), 1, 0), np.float32)
        return self.sender.on_steps(*self._split(columns, moved, options), context[:, self.facts])

    def predict(
        self, columns: np.ndarray, context: np.ndarray, added: Added, moved: np.ndarray, options: np.ndarray
    ) -> Float[np.ndarray, "rows options members measures"]:
        return self.receiver.on_steps(*self._split(columns, moved, options), context[:, self.facts], added)

    def on_days(self, panel: Panel) -> Float[np.ndarray, "days members measures"]:
        columns, context = panel.columns, panel.context[panel.days.unit]
        sent = self.send(columns, context, NO_MOVE, columns[:1])[:, 0]
        heard = panel.heard(sent.reshape(len(sent), -1)).reshape(len(sent), len(panel.links), *sent.shape[1:])
        return self.predict(columns, context, self.hear(heard), NO_MOVE, columns[:1])[:, 0]

    def gradient(
        self, columns: np.ndarray, context: np.ndarray, heard: Heard, weights: Float[np.ndarray, "rows measures"]
    ) -> Heard:
        """Of each member's weighted sum of the measures, by what it heard.

        Backpropagation is written out, so that a plan from a saved model needs no JAX.
        """
        if (added := self.hear(heard)) is None or self.by_heard is None:
            return heard
        facts, hidden, added, saved = context[:, self.facts], columns[:, self.inputs], added.swapaxes(1, 2), []
        for layer in self.receiver.layers:
            level, gate = np.split(hidden @ layer.by_input + facts @ layer.by_context + added, 2, axis=2)
            gate, added = np.tanh(gate), np.zeros(1, np.float32)
            hidden = level * (1 + gate)
            saved.append((1 + gate, level * (1 - gate**2)))
        slope = weights @ self.receiver.readout.swapaxes(1, 2)
        matrices = [self.by_heard, *(layer.by_input for layer in self.receiver.layers[1:])]
        for matrix, (by_level, by_gate) in zip(matrices[::-1], saved[::-1], strict=True):
            slope = np.dstack([slope * by_level, slope * by_gate]) @ matrix.swapaxes(1, 2)
        return slope.reshape(len(slope), *heard.shape[:2], -1).transpose(1, 2, 0, 3)
