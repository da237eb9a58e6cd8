"""d3rlpy's TD3+BC with no discount: a critic of the reward, and a policy that is pulled towards the logged settings.

The critic stops on held-out periods. How far the policy may stray is chosen by a second critic, trained apart.
"""

import logging

import d3rlpy
import numpy as np
import structlog
from scipy.stats import rankdata

from benchmarks.peers.periods import centred
from benchmarks.peers.search import bounds, claimed_gain, folds, kept_unless_better, with_levels

CHECK_EVERY, MOST_STEPS, BATCH = 200, 4000, 256
BOLDNESS = (2.5, 25.0)  # TD3+BC's alpha: the weight of the critic against the logged settings


class Learner:
    def __init__(self, data, boldness, seed):
        d3rlpy.seed(seed)
        self.data, self.rng = data, np.random.default_rng(seed)
        ranks = rankdata(data.context, axis=0) / data.units
        self.states = np.hstack([3.5 * (ranks - 0.5), self.actions(data.habit)], dtype=np.float32)
        within = centred(data.outcome, data.unit)
        self.size = data.sign * max(within.std(), 1e-12)
        self.rewards = (within / self.size).astype(np.float32)
        network = d3rlpy.models.VectorEncoderFactory([64, 64], activation="swish")
        optimiser = d3rlpy.optimizers.AdamWFactory(weight_decay=0.1)
        self.agent = d3rlpy.algos.TD3PlusBCConfig(
            gamma=0.0,
            alpha=boldness,
            update_actor_interval=1,
            actor_learning_rate=2e-3,
            critic_learning_rate=2e-3,
            actor_encoder_factory=network,
            critic_encoder_factory=network,
            critic_optim_factory=optimiser,
        ).create(device="cpu:0")
        self.agent.create_impl(self.states.shape[1:], len(data.top))

    def actions(self, setting):
        return (2 * setting / np.maximum(self.data.top, 1) - 1).astype(np.float32)

    def train(self, rows, steps):
        ones = np.ones((BATCH, 1), np.float32)
        for batch in self.rng.choice(rows, (steps, BATCH)):
            states, actions = self.states[self.data.unit[batch]], self.actions(self.data.setting[batch])
            rewards = self.rewards[batch, None]
            self.agent.update(
                d3rlpy.dataset.TransitionMiniBatch(
                    states, actions, rewards, states, actions, ones, ones, transitions=[]
                )
            )
        return self

    def effect(self, unit, setting):
        return self.size * self.agent.predict_value(self.states[unit], self.actions(setting))

    def policy(self):
        data = self.data
        wish = (self.agent.predict(self.states) + 1) / 2 * data.top
        if data.profiles is None:
            return np.clip(np.rint(wish).astype(int), *bounds(data, 5))
        # The nearest profile ignores which knobs matter, so the critic picks among the nearest few.
        distance = (((wish[:, None] - data.profiles) / np.maximum(data.top, 1)) ** 2).sum(axis=2)
        near = data.profiles[distance.argsort(axis=1)[:, :20]]
        units = np.arange(data.units)
        value = self.effect(np.repeat(units, near.shape[1]), near.reshape(-1, near.shape[2])).reshape(near.shape[:2])
        return near[units, (data.sign * value).argmax(axis=1)]


def plan(data):
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.WARNING))
    held = folds(data) == 0
    judge, losses = Learner(data, BOLDNESS[0], seed=1), []
    while len(losses) < MOST_STEPS // CHECK_EVERY and (not losses or len(losses) - np.argmin(losses) <= 3):
        judge.train(np.flatnonzero(~held), CHECK_EVERY)
        error = centred(judge.effect(data.unit, data.setting) - data.outcome, data.unit)
        losses.append(np.mean(error[held] ** 2))
    steps = CHECK_EVERY * max(int(np.argmin(losses)) + 1, 2)
    second_opinion, units, candidates = with_levels(data, judge.effect), np.arange(data.units), []
    for boldness in BOLDNESS:
        learner = Learner(data, boldness, seed=0).train(np.arange(len(data.unit)), steps)
        model = with_levels(data, learner.effect)
        found = kept_unless_better(data, model, learner.policy(), units)
        candidates.append((found, model, {"alpha": boldness, "steps": steps}))
    return max(candidates, key=lambda candidate: claimed_gain(data, second_opinion, candidate[0]))
