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
from trimtab.tune.models.ensemble.blocks import in_blocks
from trimtab.tune.models.ensemble.contexts import Examples, RowContext
from trimtab.tune.models.ensemble.network import RewardNetwork
from trimtab.tune.models.ensemble.sample import first_blocks
from trimtab.tune.models.ensemble.training import BATCH, MUON, masked_mean, minimise
from trimtab.tune.spec.method import Method

_STOPPING_ROWS = 2048


class TwinBatch(NamedTuple):
    """A row and its twin have one context, which is encoded once for both."""

    context: RowContext
    positions: Float[np.ndarray, "*rows twins positions"]
    outcomes: Float[np.ndarray, "*rows twins outcomes"]


@dataclass(frozen=True)
class TrainingSet:
    """What the ensemble learns from. Along `twins`, the logged row comes first."""

    examples: Examples
    rows: Int[np.ndarray, " pairs"]  # positions in `examples`
    block: Int[np.ndarray, " pairs"]
    positions: Float[np.ndarray, "pairs twins positions"]
    outcomes: Float[np.ndarray, "pairs twins outcomes"]

    def batch(self, picked: np.ndarray) -> TwinBatch:
        context = self.examples.context(self.rows[picked])
        return TwinBatch(context, self.positions.take(picked, axis=0), self.outcomes.take(picked, axis=0))

    def split(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Rows to learn from, and a sample of other blocks to stop on."""
        apart = first_blocks(rng.random(self.block.max() + 1)[self.block], 8 * _STOPPING_ROWS)
        stopping = np.flatnonzero(apart) if apart.any() else np.arange(len(apart))
        return np.flatnonzero(~apart), rng.permutation(stopping)[:_STOPPING_ROWS]


def _errors(network: RewardNetwork, batch: TwinBatch) -> Float[Array, "rows twins outcomes"]:
    def row(context: RowContext, positions: np.ndarray) -> Array:
        state = network.body(context)
        return jax.vmap(lambda twin: network.head(state, twin))(positions)

    return jax.vmap(row)(batch.context, batch.positions) - jnp.nan_to_num(batch.outcomes)


def loss(network: RewardNetwork, batch: TwinBatch) -> Float[Array, ""]:
    """The reward's mean squared error. All guardrails together count a quarter as much."""
    errors = masked_mean(_errors(network, batch) ** 2, ~jnp.isnan(batch.outcomes)).mean(axis=0)
    return errors[0] + 0.25 * errors[1:].sum() / max(len(errors) - 1, 1)


_compiled_errors = jax.jit(_errors)


def held_out_loss(network: RewardNetwork, batch: TwinBatch) -> float:
    """On logged rewards alone: a twin's label is a guess."""
    logged = TwinBatch(batch.context, batch.positions[:, :1], batch.outcomes[:, :1])
    return float(np.mean(in_blocks(partial(_compiled_errors, network), logged)[:, 0, 0] ** 2))


@dataclass(frozen=True)
class UntrainedMember:
    """A member before its training."""

    training_set: TrainingSet
    method: Method
    network: RewardNetwork
    bootstrap: Int[np.ndarray, " pairs"]
    apart: TwinBatch
    rng: np.random.Generator

    @classmethod
    def of(cls, training_set: TrainingSet, method: Method, seed: tuple[int, ...]) -> UntrainedMember:
        rng = np.random.default_rng(seed)
        learning, stopping = training_set.split(rng)
        apart = training_set.batch(stopping)
        network = RewardNetwork.random(
            apart.context, apart.positions.shape[-1], apart.outcomes.shape[-1], method.width, rng
        )
        return cls(training_set, method, network, rng.choice(learning, len(learning)), apart, rng)

    def train(self, enough: float = -np.inf) -> RewardNetwork:
        return minimise(
            loss,
            self.network,
            self.training_set.batch,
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


def _train_member(training_set: TrainingSet, method: Method, seed: tuple[int, ...]) -> RewardNetwork:
    return UntrainedMember.of(training_set, method, seed).train()


def train_ensemble(
    training_set: TrainingSet, method: Method, seed: tuple[int, ...], executor: Executor | None
) -> RewardNetwork:
    """The members train side by side, and come back stacked along a first axis."""
    seeds = [(*seed, member) for member in range(method.members)]
    members = side_by_side(partial(_train_member, training_set, method), seeds, executor, spare=3)
    return jax.tree.map(lambda *leaves: np.stack(leaves), *members)
