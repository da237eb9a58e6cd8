"""The paper's figures 2 and 3 on the simulated network, with the true throughput beside each prediction.

Both ensembles and the policy learn from nine days. The samples are every cell at every second hour of a tenth day.
For the truth, all cells take their new settings together, as they would in an hourly push.
"""

import argparse
import time
from dataclasses import dataclass, replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.paper.studies import study_of
from trimtab.sim import cells
from trimtab.tune.models.ensemble.encoded import EncodedUnits, objective
from trimtab.tune.planning.gradient.ascent import ascend
from trimtab.tune.planning.gradient.policy import draw
from trimtab.tune.planning.gradient.policy_gradient import learn_policy, logging_policy
from trimtab.tune.spec.knobs import nearest
from trimtab.tune.spec.method import Method

# 834 cells give the paper's 10,000 samples.
WORLDS = {
    "random": {"cells": 834, "policy": "random"},
    "habits": {"cells": 300, "policy": "habits"},
    "wide": {"cells": 300, "policy": "habits", "full_ranges": True},
}
HOURS = 9 * 24 + np.arange(0, 24, 2)
STARTS, BETAS = (1, 5, 10), (0, 0.5, 1, 2, 5)
PREDICTED, TRUE, FROM_RANDOM, FROM_POLICY = "#4878a8", "#58a068", "#e08838", "#8868b0"


@dataclass(frozen=True)
class Result:
    """Throughput, for each sample."""

    own: np.ndarray
    second: np.ndarray
    true: np.ndarray
    spread: np.ndarray  # of the choosing ensemble, as a share of its prediction
    served: float
    seconds: float = np.nan
    steps: np.ndarray | None = None


class Experiment:
    def __init__(self, world, seed):
        self.truth, self.seed = world.truth, seed
        study = study_of(world)
        hour = (study.rows.time - study.log.start) // 3600
        self.study = replace(study, held_out=hour >= HOURS[0], seed=(seed, 0))
        self.samples = samples = np.flatnonzero(np.isin(hour, HOURS))
        self.hour, self.rows = hour[samples], study.rows.take(samples)
        self.context, self.grid = self.study.examples.context(samples), study.grid
        self.logged = study.rows.settings[np.searchsorted(study.rows.unit, np.arange(len(world.units)), "right") - 1]
        space = study.spec.space
        self.limits = tuple(np.tile(end, (len(samples), 1)) for end in (space.low, space.high))
        self.first, self.second = self.surface(), self.surface(seed=(seed, 1))
        self.policy = learn_policy(study, logging_policy(study))

    def surface(self, seed=None, **method):
        spec = self.study.spec.model_copy(update={"method": Method(**method)})
        study = replace(self.study, spec=spec, seed=seed or self.study.seed)
        return EncodedUnits.at_rows(study.ensemble(None), study.examples.context(self.samples))

    def rounded(self, settings):
        return np.stack([nearest(marks, settings[..., knob]) for knob, marks in enumerate(self.grid.marks)], axis=-1)

    def score(self, settings, chooser=None, **cost):
        true, served = np.empty(len(settings)), 0.0
        for hour in HOURS:
            at, pushed = self.hour == hour, self.logged.copy()
            pushed[self.rows.unit[at]] = settings[at]
            outcome = self.truth.expect(pushed, np.array([hour]))
            true[at], served = outcome.reward[self.rows.unit[at], 0], served + float(outcome.weight.sum())
        positions, reward = self.grid.encode(settings), self.study.scales.reward
        own, second = (reward(each.predict(positions)[..., 0]) for each in (chooser or self.first, self.second))
        return Result(own.mean(1), second.mean(1), true, own.std(axis=1) / own.mean(1), served, **cost)

    def alone(self):
        return self.score(self.rounded(draw(self.policy, self.grid, self.context.flat(), self.limits, 1, None)[0]))

    def ascent(self, origin, starts, beta, chooser=None):
        """Every start runs to convergence, as in the paper."""
        surface, rng, began = chooser or self.first, np.random.default_rng(self.seed), time.process_time()
        if origin == "policy":
            begin = draw(self.policy, self.grid, self.context.flat(), self.limits, starts, rng)
        else:
            begin = self.grid.uniform(*(np.tile(limit, (starts, 1, 1)) for limit in self.limits), rng)
        box = map(self.grid.encode, (begin, *self.limits))
        summits = ascend(surface, *box, Method(beta=beta, race=False))
        seconds, found = time.process_time() - began, self.rounded(self.grid.decode(summits.position))
        best = objective(surface.predict(self.grid.encode(found))[..., 0], beta).argmax(axis=0)
        return self.score(found[best, np.arange(len(best))], surface, seconds=seconds, steps=summits.steps.ravel())

    def run(self):
        self.ascent("policy", 1, 0)  # compiles
        results = {"logged": self.score(self.rows.settings), "policy alone": self.alone()}
        results |= {f"{origin} {n}": self.ascent(origin, n, 0) for origin in ("random", "policy") for n in STARTS}
        results |= {f"β = {beta}": self.ascent("policy", 5, beta) for beta in BETAS}
        bases = dict.fromkeys(results, results["logged"])
        for name, method in (
            ("no augmentation", {"augment": False}),
            ("nor counters", {"augment": False, "history": 0}),
        ):
            chooser = self.surface(**method)
            results[name], bases[name] = self.ascent("policy", 5, 1, chooser), self.score(self.rows.settings, chooser)
        return results, bases


def gains(result, base, weight):
    return [weight @ getattr(result, by) / (weight @ getattr(base, by)) - 1 for by in ("own", "second", "true")]


def print_table(name, results, bases, weight):
    print(f"\n{name}: {len(weight):,} samples\n")
    print("| Settings | Own ensemble | Second ensemble | True | Users served | Spread | Median steps | CPU seconds |")
    print("|---|---|---|---|---|---|---|---|")
    for label, result in list(results.items())[1:]:
        changes = [*gains(result, bases[label], weight), result.served / bases[label].served - 1]
        cost = "|" if result.steps is None else f"{np.median(result.steps):.0f} | {result.seconds:.1f}"
        print(
            f"| {label} | {' | '.join(f'{c:+.1%}' for c in changes)} | {result.spread.mean():.1%} | {cost} |",
            flush=True,
        )


def _boxes(axes, samples, positions, colour, label=None, **more):
    style = {"patch_artist": True, "showfliers": False, "widths": 0.34, "medianprops": {"color": "black"}}
    axes.boxplot(samples, positions=positions, boxprops={"facecolor": colour}, label=label, **style, **more)


def _predicted_and_true(axes, results, labels, ticks):
    places = np.arange(len(labels))
    _boxes(axes, [results[label].second for label in labels], places - 0.19, PREDICTED, "second ensemble")
    _boxes(axes, [results[label].true for label in labels], places + 0.19, TRUE, "true")
    axes.set_xticks(places, ticks)
    axes.set_ylabel("throughput (Mb/s)")


def figure_2(worlds, path):
    figure, grid = plt.subplots(len(worlds), 3, figsize=(11, 2.8 * len(worlds)), width_ratios=[4, 1, 1], squeeze=False)
    for (name, results), (left, middle, right) in zip(worlds.items(), grid, strict=True):
        labels = list(results)[:8]
        starts = [f"{n} from\n{origin}" for origin in ("random", "policy") for n in STARTS]
        _predicted_and_true(left, results, labels, ["logged", "policy\nalone", *starts])
        left.set_title(f"Log: {name}", loc="left")
        for side, (origin, colour) in enumerate((("random", FROM_RANDOM), ("policy", FROM_POLICY))):
            seconds = [results[f"{origin} {n}"].seconds for n in STARTS]
            middle.bar(np.arange(3) + 0.4 * side - 0.2, seconds, 0.4, color=colour, label=origin)
            _boxes(right, [results[f"{origin} 10"].steps], [side], colour)
        middle.set(xticks=range(3), xticklabels=STARTS, xlabel="starts", ylabel="CPU seconds")
        right.set(xticks=[0, 1], xticklabels=["random", "policy"], ylabel="steps to converge", ylim=(0, None))
    grid[0, 0].legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, frameon=False)
    grid[0, 1].legend(frameon=False, handlelength=1)
    figure.tight_layout()
    figure.savefig(path, dpi=90)


def figure_3(worlds, path):
    figure, grid = plt.subplots(len(worlds), 2, figsize=(11, 2.8 * len(worlds)), width_ratios=[2, 3], squeeze=False)
    labels = [f"β = {beta}" for beta in BETAS]
    for (name, results), (left, right) in zip(worlds.items(), grid, strict=True):
        _boxes(left, [100 * results[label].spread for label in labels], np.arange(len(BETAS)), FROM_POLICY)
        left.set(xticks=range(len(BETAS)), xticklabels=labels, ylabel="ensemble's spread (%)")
        left.set_title(f"Log: {name}", loc="left")
        _predicted_and_true(right, results, ["logged", *labels], ["logged", *labels])
    grid[0, 1].legend(loc="lower right", bbox_to_anchor=(1, 0.98), ncols=2, frameon=False)
    figure.tight_layout()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, help="one size for every world")
    parser.add_argument("--worlds", nargs="+", choices=WORLDS, default=list(WORLDS))
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--out", type=Path, default=Path("out"))
    options = parser.parse_args()
    options.out.mkdir(parents=True, exist_ok=True)
    worlds = {}
    for name in options.worlds:
        shape = WORLDS[name] | ({"cells": options.cells} if options.cells else {})
        experiment = Experiment(cells.simulate(days=10, seed=options.seed, **shape), options.seed)
        worlds[name], bases = experiment.run()
        print_table(name, worlds[name], bases, experiment.rows.weight)
        figure_2(worlds, options.out / "paper-figure-2.png")
        figure_3(worlds, options.out / "paper-figure-3.png")


if __name__ == "__main__":
    main()
