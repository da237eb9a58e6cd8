"""Train the bootstrap ensemble (the paper's section 4.2.2)."""

from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from trimtab.parallel import side_by_side
from trimtab.tune.paper.blocks import in_blocks
from trimtab.tune.paper.contexts import Context, Examples
from trimtab.tune.paper.network import Network
from trimtab.tune.paper.sample import first_blocks
from trimtab.tune.paper.training import BATCH, MUON, masked_mean, minimise
from trimtab.tune.spec.method import Method

_STOPPING_ROWS = 2048


class Batch(NamedTuple):
    """A row and its twin have one context, which is encoded once for both."""

    context: Context
    positions: Float[np.ndarray, "*rows twins positions"]
    outcomes: Float[np.ndarray, "*rows twins outcomes"]


@dataclass(frozen=True)
class Lessons:
    """What the ensemble learns from. Along `twins`, the logged row comes first."""

    examples: Examples
    rows: Int[np.ndarray, " lessons"]  # positions in `examples`
    block: Int[np.ndarray, " lessons"]
    positions: Float[np.ndarray, "lessons twins positions"]
    outcomes: Float[np.ndarray, "lessons twins outcomes"]

    def batch(self, lessons: np.ndarray) -> Batch:
        context = self.examples.context(self.rows[lessons])
        return Batch(context, self.positions.take(lessons, axis=0), self.outcomes.take(lessons, axis=0))

    def split(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Lessons to learn from, and a sample of other blocks to stop on."""
        apart = first_blocks(rng.random(self.block.max() + 1)[self.block], 8 * _STOPPING_ROWS)
        stopping = np.flatnonzero(apart) if apart.any() else np.arange(len(apart))
        return np.flatnonzero(~apart), rng.permutation(stopping)[:_STOPPING_ROWS]


def _errors(network: Network, batch: Batch) -> Float[Array, "rows twins outcomes"]:
    def row(context: Context, positions: np.ndarray) -> Array:
        state = network.body(context)
        return jax.vmap(lambda twin: network.head(state, twin))(positions)

    return jax.vmap(row)(batch.context, batch.positions) - jnp.nan_to_num(batch.outcomes)


def loss(network: Network, batch: Batch) -> Float[Array, ""]:
    """The reward's mean squared error. All guardrails together count a quarter as much."""
    errors = masked_mean(_errors(network, batch) ** 2, ~jnp.isnan(batch.outcomes)).mean(axis=0)
    return errors[0] + 0.25 * errors[1:].sum() / max(len(errors) - 1, 1)


_compiled_errors = jax.jit(_errors)


def held_out_loss(network: Network, batch: Batch) -> float:
    """On logged rewards alone: a twin's label is a guess."""
    logged = Batch(batch.context, batch.positions[:, :1], batch.outcomes[:, :1])
    return float(np.mean(in_blocks(partial(_compiled_errors, network), logged)[:, 0, 0] ** 2))


@dataclass(frozen=True)
class Apprentice:
    """A member before its training."""

    lessons: Lessons
    method: Method
    network: Network
    bootstrap: Int[np.ndarray, " lessons"]
    apart: Batch
    rng: np.random.Generator

    @classmethod
    def of(cls, lessons: Lessons, method: Method, seed: tuple[int, ...]) -> "Apprentice":
        rng = np.random.default_rng(seed)
        learning, stopping = lessons.split(rng)
        apart = lessons.batch(stopping)
        network = Network.random(apart.context, apart.positions.shape[-1], apart.outcomes.shape[-1], method.width, rng)
        return cls(lessons, method, network, rng.choice(learning, len(learning)), apart, rng)

    def train(self, enough: float = -np.inf) -> Network:
        return minimise(
            loss,
            self.network,
            self.lessons.batch,
            self.bootstrap,
            partial(held_out_loss, batch=self.apart),
            rule=MUON,
            steps=self.method.train_steps,
            rate=self.method.learning_rate,
            rng=self.rng,
            enough=enough,
            # While most rows are still new, a stall is noise in the held-out loss and not overfitting.
            fewest_steps=len(self.bootstrap) // (2 * BATCH),
        )


def _train_member(lessons: Lessons, method: Method, seed: tuple[int, ...]) -> Network:
    return Apprentice.of(lessons, method, seed).train()


def train_ensemble(lessons: Lessons, method: Method, seed: tuple[int, ...], executor: Executor | None) -> Network:
    """The members train side by side, and come back stacked along a first axis."""
    seeds = [(*seed, member) for member in range(method.members)]
    members = side_by_side(partial(_train_member, lessons, method), seeds, executor, spare=3)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)
