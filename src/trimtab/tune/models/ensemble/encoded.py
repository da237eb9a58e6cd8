"""The ensemble's view of each unit's outcomes as a function of its knobs, with the state encoded once."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from trimtab.tune.models.ensemble.blocks import blocks, in_blocks
from trimtab.tune.models.ensemble.contexts import RowContext
from trimtab.tune.models.ensemble.network import Body, Either, Head, RewardNetwork


class Encoding(NamedTuple):
    encoded: Float[np.ndarray, "*units moments members width"]
    share: Float[np.ndarray, "*units moments"]  # of the unit's weight; sums to 1

    def take(self, units: np.ndarray | slice) -> Encoding:
        return Encoding(self.encoded[units], self.share[units])


def shares(weight: Float[np.ndarray, "units moments"]) -> Float[np.ndarray, "units moments"]:
    weight = np.where(weight.any(axis=1, keepdims=True), weight, 1.0)
    return (weight / weight.sum(axis=1, keepdims=True)).astype(np.float32)


def outcomes(heads: Head, state: Encoding, positions: Float[Array, " positions"]) -> Float[Array, "members outcomes"]:
    """One unit's outcomes under one setting, averaged over the moments."""

    def member(head: Head, encoded: Float[Array, "moments width"]) -> Array:
        parts = [share * head(moment, positions) for share, moment in zip(state.share, encoded, strict=True)]
        return sum(parts[1:], parts[0])

    return jax.vmap(member, in_axes=(0, 1))(heads, jnp.asarray(state.encoded))


def objective(rewards: Float[Either, "*batch members"], beta: float | Array) -> Float[Either, "*batch"]:
    """μ - β·σ, the paper's equation 6. The small term keeps σ differentiable."""
    return rewards.mean(axis=-1) - beta * (rewards.var(axis=-1) + 1e-10) ** 0.5


@jax.jit
def _encode(bodies: Body, contexts: RowContext) -> Float[Array, "rows members width"]:
    return jax.vmap(lambda body: jax.vmap(body)(contexts), out_axes=1)(bodies)


@jax.jit
def _predict(heads: Head, positions: Array, state: Encoding) -> Float[Array, "rows members outcomes"]:
    return jax.vmap(partial(outcomes, heads))(state, positions)


@dataclass(frozen=True)
class EncodedUnits:
    heads: Head
    state: Encoding

    @classmethod
    def of(
        cls, ensemble: RewardNetwork, context: RowContext, weight: Float[np.ndarray, "units moments"]
    ) -> EncodedUnits:
        rows = RowContext(*(part.reshape(weight.size, *part.shape[2:]) for part in context))
        encoded = in_blocks(partial(_encode, jax.device_put(ensemble.body)), rows)
        return cls(ensemble.head, Encoding(encoded.reshape(*weight.shape, *encoded.shape[1:]), shares(weight)))

    @classmethod
    def at_rows(cls, ensemble: RewardNetwork, context: RowContext) -> EncodedUnits:
        """Each row as a unit with one moment."""
        return cls.of(ensemble, RowContext(*(part[:, None] for part in context)), np.ones((len(context.clock), 1)))

    def __len__(self) -> int:
        return len(self.state.share)

    def take(self, units: np.ndarray | slice) -> EncodedUnits:
        return replace(self, state=self.state.take(units))

    @cached_property
    def _on_device(self) -> tuple[Head, list[Encoding]]:
        """A plan asks about the same units hundreds of times."""
        return jax.device_put((self.heads, list(blocks(self.state))))

    def predict(
        self, positions: Float[np.ndarray, "*batch units positions"]
    ) -> Float[np.ndarray, "*batch units members outcomes"]:
        if not len(self):
            return np.zeros((*positions.shape[:-1], *self.heads.output.bias.shape), np.float32)
        heads, states = self._on_device
        flat = positions.reshape(-1, *positions.shape[-2:])
        predicted = np.stack([in_blocks(partial(_predict, heads), each, beside=[states]) for each in flat])
        return predicted.reshape(*positions.shape[:-1], *predicted.shape[2:])
