"""The objective and its gradient for many settings at once, laid out for speed.

This is `network.Head` differentiated by hand. Rows are on the last axis, and each matrix is held both ways round,
because XLA multiplies by a transposed one at half the speed.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trimtab.tune.models.ensemble.encoded import Encoding, objective
from trimtab.tune.models.ensemble.network import Either, Head, sigmoid


def _silu_and_slope(value: Array) -> tuple[Array, Array]:
    gate = sigmoid(value)
    return value * gate, gate + value * gate * (1 - gate)


class Slope(NamedTuple):
    knobs: Float[Either, "members*width positions"]
    knobs_back: Float[Either, "positions members*width"]
    knobs_bias: Float[Either, "members width 1"]
    join: Float[Either, "members width width"]
    join_back: Float[Either, "members width width"]  # with the output's weights
    output: Float[Either, "members 1 width"]
    output_bias: Float[Either, "members 1"]
    beta: Float[Either, ""]

    @classmethod
    def of(cls, heads: Head, beta: float) -> Slope:
        """For the reward, which is the first outcome."""
        back, output = np.hstack(list(heads.knobs.weight)), np.asarray(heads.output.weight)[:, None, :, 0]
        join = np.asarray(heads.join)
        parts = back.T, back, heads.knobs.bias[..., None], join.swapaxes(1, 2), join * output, output
        return jax.device_put(cls(*parts, heads.output.bias[:, :1], np.asarray(beta, np.float32)))

    def __call__(
        self, state: Encoding, positions: Float[Array, "positions rows"]
    ) -> tuple[Float[Array, " rows"], Float[Array, "positions rows"]]:
        """The state has its rows on the last axis too."""
        rows = positions.shape[1]
        knobs, by_knobs = _silu_and_slope((self.knobs @ positions).reshape(len(self.join), -1, rows) + self.knobs_bias)
        joined = self.join @ knobs
        hidden = by_joined = jnp.zeros_like(joined)
        for moment, share in zip(*state, strict=True):
            level, slope = _silu_and_slope(joined + moment)
            hidden, by_joined = hidden + share[None, None] * level, by_joined + share[None, None] * slope
        rewards = (self.output @ hidden)[:, 0] + self.output_bias
        value, by_reward = jax.vmap(jax.value_and_grad(objective), (1, None), (0, 1))(rewards, self.beta)
        return value, self.knobs_back @ ((self.join_back @ by_joined) * by_knobs * by_reward[:, None]).reshape(-1, rows)
