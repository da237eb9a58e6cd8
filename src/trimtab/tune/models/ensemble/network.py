"""The modular reward network (the paper's figure 1), written for one row."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trimtab.tune.models.ensemble.contexts import RowContext

type Either = Array | np.ndarray


@jax.jit
def sigmoid(value: Array) -> Array:
    """By way of tanh, which XLA computes sooner than an exponential and a division."""
    return 0.5 + 0.5 * jnp.tanh(0.5 * value)


@jax.jit
def silu(value: Array) -> Array:
    return value * sigmoid(value)


class Dense(NamedTuple):
    weight: Float[Either, "inputs outputs"]
    bias: Float[Either, " outputs"]

    @classmethod
    def random(cls, inputs: int, outputs: int, rng: np.random.Generator, gain: float = 1.0) -> Dense:
        weight = rng.normal(0, gain / np.sqrt(max(inputs, 1)), (inputs, outputs))
        return cls(weight.astype(np.float32), np.zeros(outputs, np.float32))

    def __call__(self, inputs: Float[Either, " inputs"]) -> Float[Array, " outputs"]:
        return jnp.dot(inputs, self.weight) + self.bias


class Gru(NamedTuple):
    """Each layer gives the reset gate, the update gate and the candidate, side by side."""

    of_input: Dense
    of_memory: Dense

    def __call__(self, history: Float[Either, "window counters"]) -> Float[Array, " width"]:
        memory = jnp.zeros(len(self.of_memory.weight), jnp.float32)
        for step, counters in enumerate(history):
            # The first memory is zero, which saves a product.
            recalled = jnp.split(self.of_memory(memory) if step else self.of_memory.bias, 3)
            seen = jnp.split(self.of_input(counters), 3)
            reset, update = sigmoid(seen[0] + recalled[0]), sigmoid(seen[1] + recalled[1])
            memory = (1 - update) * jnp.tanh(seen[2] + reset * recalled[2]) + update * memory
        return memory


class Body(NamedTuple):
    """Everything that does not depend on the knobs, so that a search runs it once."""

    clock: Dense
    static: Dense
    counters: Gru
    merge: Dense
    join: Dense  # the state's half of the layer where state and knobs meet

    def __call__(self, context: RowContext) -> Float[Array, " width"]:
        heads = [silu(self.clock(context.clock)), silu(self.static(context.static))]
        state = silu(self.merge(jnp.concatenate([*heads, self.counters(context.history)])))
        return self.join(state)


class Head(NamedTuple):
    knobs: Dense
    join: Float[Either, "width width"]  # the knobs' half
    output: Dense

    def __call__(
        self, state: Float[Either, " width"], positions: Float[Either, " positions"]
    ) -> Float[Array, " outcomes"]:
        hidden = silu(jnp.dot(silu(self.knobs(positions)), self.join) + state)
        # Written as a sum, this narrow product fuses with the activation.
        return jnp.stack([jnp.sum(hidden * column) for column in self.output.weight.T]) + self.output.bias


class RewardNetwork(NamedTuple):
    body: Body
    head: Head

    @classmethod
    def random(
        cls, like: RowContext, positions: int, outcomes: int, width: int, rng: np.random.Generator
    ) -> RewardNetwork:
        def layer(inputs: int, outputs: int = width, gain: float = 1.0) -> Dense:
            return Dense.random(inputs, outputs, rng, gain)

        clock, static, counters = (part.shape[-1] for part in like)
        gru = Gru(layer(counters, 3 * width), layer(width, 3 * width))
        body = Body(layer(clock), layer(static), gru, layer(3 * width), layer(width))
        return cls(body, Head(layer(positions), layer(width).weight, layer(width, outcomes, 0.1)))
