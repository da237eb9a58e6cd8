"""LightGBM with search. Its form and size are chosen by cross-validation on held-out periods."""

import os
from dataclasses import asdict, dataclass, replace

import lightgbm
import numpy as np

from benchmarks.peers.periods import centred, means, ridge
from benchmarks.peers.search import choose_radius, folds, search, with_levels

THREADS = int(os.environ.get("OMP_NUM_THREADS", 0))  # 0 is every core
RADII = (1, 2, 3, 5)
CHECK_EVERY, MOST_ROUNDS = 25, 800


@dataclass(frozen=True)
class Design:
    unit_effects: bool = True  # the loss sees only differences within a unit
    parabolas_first: bool = False  # the trees mend a pooled quadratic
    additive: bool = False  # no tree mixes two knobs
    random_splits: bool = False
    relative: bool = False  # effects scale with the unit's level
    sees_level: bool = False
    sees_habit: bool = False
    leaves: int = 12


class Trees:
    def __init__(self, data, design, rows, seed=0):
        self.data, self.design = data, design
        self.unit, setting, outcome = data.unit[rows], data.setting[rows], data.outcome[rows]
        own = means(outcome, self.unit, data.units)
        own = np.where(np.bincount(self.unit, minlength=data.units), own, means(data.outcome, data.unit, data.units))
        self.scale = np.maximum(np.abs(own), 0.05 * np.abs(own).mean()) if design.relative else np.ones(data.units)
        extra = [own[:, None]] * design.sees_level + [data.habit] * design.sees_habit
        self.context = np.hstack([data.context, *extra])
        self.target = outcome / self.scale[self.unit]
        self.offset = self.target.mean()
        terms = data.quadratic(setting)
        self.pooled = design.parabolas_first * ridge(centred(terms, self.unit), centred(self.target, self.unit), 1.0)
        self.target = self.target - self.offset - terms @ self.pooled
        knobs, self.inputs = setting.shape[1], self.features(self.unit, setting)
        options = {
            "objective": "none",
            "learning_rate": 0.08,
            "num_leaves": design.leaves,
            "min_data_in_leaf": 5 if len(data.unit) < 1500 else 20,
            "extra_trees": design.random_splits,
            "bagging_fraction": 0.8,
            "bagging_freq": 1,
            "lambda_l2": 1.0,
            "max_bin": 63,
            "min_data_in_bin": 1,
            "feature_pre_filter": False,
            "force_col_wise": True,
            "num_threads": THREADS,
            "seed": seed,
            "verbose": -1,
        }
        if design.additive:
            options["interaction_constraints"] = [[knob, *range(knobs, self.inputs.shape[1])] for knob in range(knobs)]
        self.booster = lightgbm.Booster(options, lightgbm.Dataset(self.inputs, self.target, params=options))
        self.fitted = np.zeros(len(rows))

    def features(self, unit, setting):
        return np.hstack([setting, self.context[unit]], dtype=np.float32)

    def grow(self, rounds):
        for _ in range(rounds):
            self.booster.update(fobj=self._slope)
        return self

    def _slope(self, fitted, _):
        self.fitted = fitted.copy()
        error = fitted - self.target
        return centred(error, self.unit) if self.design.unit_effects else error, np.ones(len(error))

    def predict(self, inputs, first=0):
        return self.booster.predict(inputs, start_iteration=first, num_threads=THREADS)

    def effect(self, unit, setting):
        pooled = self.data.quadratic(setting) @ self.pooled if self.design.parabolas_first else 0
        return self.offset + pooled + self.predict(self.features(unit, setting))

    def model(self):
        if self.design.unit_effects:
            return with_levels(self.data, self.effect, self.scale)
        return lambda unit, setting: self.data.reward(self.scale[unit] * self.effect(unit, setting))


def _validate(data, design, held):
    """The lowest loss on the held rows, and the rounds that gave it."""
    trees = Trees(data, design, np.flatnonzero(~held))
    unit, setting = data.unit[held], data.setting[held]
    inputs, predicted = trees.features(unit, setting), trees.offset + data.quadratic(setting) @ trees.pooled
    best = (np.inf, 0)
    for rounds in range(CHECK_EVERY, MOST_ROUNDS + 1, CHECK_EVERY):
        before = trees.booster.current_iteration()
        if trees.grow(CHECK_EVERY).booster.current_iteration() > before:
            predicted = predicted + trees.predict(inputs, before)
        level = means(trees.target - trees.fitted, trees.unit, data.units)[unit] * design.unit_effects
        loss = np.mean(((predicted + level) * trees.scale[unit] - data.outcome[held]) ** 2)
        if loss < 0.999 * best[0]:
            best = (loss, rounds)
        elif rounds >= best[1] + 2 * CHECK_EVERY:
            break
    return best


def _rank_designs(data):
    """Each design tried with its rounds, the best first. Every trial changes one thing in the best so far."""
    fold, rows = folds(data), len(data.unit)
    used = range(5 if rows < 1500 else 2 if rows < 10_000 else 1)

    def trial(design):
        loss, rounds = np.mean([_validate(data, design, fold == number) for number in used], axis=0)
        return loss, int(1.1 * rounds), design

    changes = [{"parabolas_first": True}, {"additive": True}, {"random_splits": True}]
    changes += [{"relative": True}] * (not data.in_logs)
    changes += [{"unit_effects": False}, {"sees_level": True}, {"sees_habit": True}, {"leaves": 5}, {"leaves": 31}]
    tried = [trial(Design())]
    for change in changes:
        tried = sorted([*tried, trial(replace(tried[0][2], **change))], key=lambda result: result[0])
    # Parabolas fit the log's middle best and plain trees its edges, so the other start comes second.
    other = trial(replace(tried[0][2], parabolas_first=not tried[0][2].parabolas_first))
    tried = sorted([tried[0], other], key=lambda result: result[0]) + tried[1:]
    return [(design, rounds) for _, rounds, design in tried]


def plan(data):
    ranked, rows = _rank_designs(data), np.arange(len(data.unit))
    design, rounds = ranked[0]
    # Validation can hardly tell the best few designs apart, and their mean is steadier than any one.
    members = (ranked[:3] * 2)[: max(9000 // len(rows), 2)]
    bag = [Trees(data, own, rows, seed).grow(steps).model() for seed, (own, steps) in enumerate(members)]

    def model(unit, setting):
        return np.mean([member(unit, setting) for member in bag], axis=0)

    radius = choose_radius(data, lambda half: Trees(data, design, half).grow(2 * rounds // 3).model(), RADII)
    found = search(data, model, radius, sweeps=1 if all(own.additive for own, _ in members) else 2)
    return found, model, asdict(design) | {"rounds": rounds, "radius": radius}
