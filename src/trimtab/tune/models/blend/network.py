"""An ensemble of gated networks, for what sums of curves cannot express, such as a bottleneck or a cliff across knobs.

With neighbours it is a graph network: each unit sends a message, made of its settings and facts, and hears the mean of
its neighbours' messages over each kind of link.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int


class GatedLayer(NamedTuple):
    """A gated linear unit: level · (1 + tanh gate). The first half of its outputs are levels, and the second gates."""

    by_input: Float[np.ndarray, "members inputs 2*width"]
    by_context: Float[np.ndarray, "members facts 2*width"]  # the first fact is 1, which makes the bias


class Perceptron(NamedTuple):
    """Gated layers that each see the context, and a linear readout."""

    layers: list[GatedLayer]
    readout: Float[np.ndarray, "members width outputs"]


@dataclass(frozen=True)
class GatedNetwork:
    """Predicts scores up to a constant for each unit. Member `m` never saw the fold `m % FOLDS`."""

    measures: list[int]
    inputs: Int[np.ndarray, " inputs"]  # of the panel's columns
    facts: Int[np.ndarray, " facts"]  # of its context
    receiver: Perceptron
    sender: Perceptron | None
    by_heard: Float[np.ndarray, "members kinds*messages 2*width"] | None
    whole: bool = True  # false for one that learned only what the curves miss, as in models of format 1
