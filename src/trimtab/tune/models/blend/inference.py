"""The gated networks in NumPy, so that a plan from a saved model needs no JAX.

Rows are the last axis throughout, so that every operation runs over long stretches of memory. A layer is worked out as
2 · level / (1 + exp(-2 · gate)), which is the same function and takes half the time of tanh.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from trimtab.tune.models.blend.network import GatedNetwork, Perceptron
from trimtab.tune.models.panel.panel import Panel

Heard = Float[np.ndarray, "rows kinds members messages"]
NO_MOVE = np.empty(0, int)
_ROWS_AT_ONCE = 1536  # so that a layer's values stay in the processor's cache
_DAYS_AT_ONCE = 8 * _ROWS_AT_ONCE  # for memory's sake
_LARGEST_EXPONENT = 40  # a gate is shut long before, and the product of two such powers is still finite


def _scaled(weights: Float[np.ndarray, "members inputs 2*width"]) -> Float[np.ndarray, "members 2*width inputs"]:
    signs = np.repeat(np.float32([2, -2]), weights.shape[2] // 2)
    return np.ascontiguousarray((weights * signs).swapaxes(1, 2))


def _halves(both: Float[np.ndarray, "members 2*width rows"]) -> tuple[np.ndarray, np.ndarray]:
    width = both.shape[1] // 2
    return both[:, :width], both[:, width:]


def _powers(exponents: np.ndarray) -> np.ndarray:
    """In place."""
    return np.exp(np.minimum(exponents, _LARGEST_EXPONENT, out=exponents), out=exponents)


def _gate(level: np.ndarray, power: np.ndarray) -> np.ndarray:
    """The layer's output, in the place of `power`."""
    power += 1
    return np.divide(level, power, out=power)


class _Layers(NamedTuple):
    """A perceptron with the rows' context in its biases."""

    matrices: list[Float[np.ndarray, "members 2*width inputs"]]
    biases: list[Float[np.ndarray, "members 2*width rows"]]
    readout: Float[np.ndarray, "members outputs width"]

    @classmethod
    def of(cls, perceptron: Perceptron, facts: Float[np.ndarray, "rows facts"]) -> _Layers:
        return cls(
            [_scaled(layer.by_input) for layer in perceptron.layers],
            [_scaled(layer.by_context) @ facts.T for layer in perceptron.layers],
            np.ascontiguousarray(perceptron.readout.swapaxes(1, 2)),
        )

    def _pieces(self) -> Iterator[tuple[slice, slice]]:
        """Members and rows. Where the rows are few, several members go together."""
        members, _, rows = self.biases[0].shape
        together = max(_ROWS_AT_ONCE // max(rows, 1), 1)
        for at, member in product(range(0, rows, _ROWS_AT_ONCE), range(0, members, together)):
            yield slice(member, member + together), slice(at, at + _ROWS_AT_ONCE)

    def _layer(self, number: int, some: slice, rows: slice, hidden: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The levels, and the powers of their gates."""
        both = self.matrices[number][some] @ hidden
        both += self.biases[number][some, :, rows]
        level, gate = _halves(both)
        return level, _powers(gate)

    def _rest(self, some: slice, rows: slice, hidden: np.ndarray, out: np.ndarray) -> None:
        for number in range(1, len(self.matrices)):
            hidden = _gate(*self._layer(number, some, rows, hidden))
        np.matmul(self.readout[some], hidden, out=out)

    def __call__(
        self, inputs: Float[np.ndarray, "inputs rows"], moved: np.ndarray, steps: Float[np.ndarray, "options inputs"]
    ) -> Float[np.ndarray, "1+options members outputs rows"]:
        """At the rows' own inputs, and then with each option in the place of those that are `moved`."""
        result = np.empty((1 + len(steps), *self.readout.shape[:2], inputs.shape[1]), np.float32)
        offsets, fixed = (steps * moved) @ self.matrices[0].swapaxes(1, 2), inputs * ~moved[:, None]
        for some, rows in self._pieces():
            out = result[:, some, :, rows]
            self._rest(some, rows, _gate(*self._layer(0, some, rows, inputs[:, rows])), out[0])
            if len(steps):
                level, power = self._layer(0, some, rows, fixed[:, rows])
                added, exponents = _halves(offsets[some].swapaxes(1, 2))
                # An option adds the same to every row's exponent, so its power is a factor.
                factors = _powers(exponents)
                for step in range(len(steps)):
                    hidden = _gate(level + added[..., step, None], power * factors[..., step, None])
                    self._rest(some, rows, hidden, out[1 + step])
        return result

    def gradient(
        self, inputs: Float[np.ndarray, "inputs rows"], weights: Float[np.ndarray, "outputs rows"]
    ) -> Float[np.ndarray, "members 2*width rows"]:
        """Of each member's weighted sum of the outputs, by the first layer's biases."""
        result = np.empty_like(self.biases[0])
        for some, rows in self._pieces():
            hidden, saved = inputs[:, rows], []
            for number in range(len(self.matrices)):
                level, power = self._layer(number, some, rows, hidden)
                opening = 1 / (1 + power)
                hidden = level * opening
                saved.append((opening, hidden * (opening - 1)))
            slope, matrices = weights[:, rows], [*self.matrices[1:], self.readout]
            for matrix, (by_level, by_gate) in zip(matrices[::-1], saved[::-1], strict=True):
                slope = matrix[some].swapaxes(1, 2) @ slope
                slope = np.hstack([slope * by_level, slope * by_gate])
            result[some, :, rows] = slope
        return result


class RowNetwork:
    """A network at the context of some rows, and at what they hear.

    A call answers for the rows' own columns, and then for each of `options`, whose `moved` columns replace them.
    """

    def __init__(self, network: GatedNetwork, context: np.ndarray, heard: Heard | None = None) -> None:
        self.network, self.context, self.heard = network, context, heard
        self._plain: dict[str, _Layers] = {}

    def hearing(self, heard: Heard) -> RowNetwork:
        other = RowNetwork(self.network, self.context, heard)
        other._plain = self._plain
        return other

    def _layers(self, part: str) -> _Layers:
        if part not in self._plain:
            self._plain[part] = _Layers.of(getattr(self.network, part), self.context[:, self.network.facts])
        return self._plain[part]

    @cached_property
    def _receiver(self) -> _Layers:
        plain, by_heard = self._layers("receiver"), self.network.by_heard
        if by_heard is None or self.heard is None:
            return plain
        first = _scaled(by_heard) @ self.heard.transpose(2, 1, 3, 0).reshape(len(by_heard), -1, len(self.heard))
        first += plain.biases[0]
        return plain._replace(biases=[first, *plain.biases[1:]])

    def _ask(self, layers: _Layers, columns: np.ndarray, moved: np.ndarray, options: np.ndarray | None) -> np.ndarray:
        inputs, options = self.network.inputs, columns[:0] if options is None else options
        return layers(columns.T[inputs], np.isin(inputs, moved), options[:, inputs]).transpose(3, 0, 1, 2)

    def send(
        self, columns: np.ndarray, moved: np.ndarray = NO_MOVE, options: np.ndarray | None = None
    ) -> Float[np.ndarray, "rows 1+options members messages"]:
        return self._ask(self._layers("sender"), columns, moved, options)

    def predict(
        self, columns: np.ndarray, moved: np.ndarray = NO_MOVE, options: np.ndarray | None = None
    ) -> Float[np.ndarray, "rows 1+options members measures"]:
        return self._ask(self._receiver, columns, moved, options)

    def gradient(self, columns: np.ndarray, weights: Float[np.ndarray, "rows measures"]) -> Heard:
        """Of each member's weighted sum of the measures, by what it heard."""
        assert self.network.by_heard is not None and self.heard is not None
        slope = self._receiver.gradient(columns.T[self.network.inputs], weights.T)
        slope = slope.swapaxes(1, 2) @ _scaled(self.network.by_heard)
        return slope.reshape(len(slope), *self.heard.shape[:2], -1).transpose(1, 2, 0, 3)


def on_days(network: GatedNetwork, panel: Panel) -> Float[np.ndarray, "days members measures"]:
    def at(days: slice, heard: Heard | None = None) -> RowNetwork:
        return RowNetwork(network, panel.context[panel.days.unit[days]], None if heard is None else heard[days])

    pieces, heard = [slice(day, day + _DAYS_AT_ONCE) for day in range(0, len(panel.days), _DAYS_AT_ONCE)], None
    if network.sender:
        sent = np.vstack([at(days).send(panel.columns[days])[:, 0] for days in pieces])
        heard = panel.heard(sent.reshape(len(sent), -1)).reshape(len(sent), len(panel.links), *sent.shape[1:])
    return np.vstack([at(days, heard).predict(panel.columns[days])[:, 0] for days in pieces])
