"""The slides' experiment on London: a year on Normal, then a year of steering. Writes docs/img/track-slides.png.

python -m benchmarks.track.slides [RUNS]
"""

import sys

import matplotlib.pyplot as plt
import numpy as np

from benchmarks.track.london import DATA, SPEC
from trimtab.sim.demand import Options, fit_world
from trimtab.sim.demand_play import play, prepare
from trimtab.sim.demand_simulation import growth_exponent
from trimtab.track.data.history import read_history
from trimtab.track.spec.schema import load_spec

NOISE = np.diag(np.square([0.024, 0.016, 0.021])).tolist()  # the spreads that the slides' authors use
POLICIES = {
    "random": ("paper", "random", {}),
    "no steering": ("paper", "none", {}),
    "greedy": ("paper", "tracker", {"optimism": 0, "opening": 0}),
    "paper, Γ estimated": ("paper", "tracker", {}),
    "paper, Γ known": ("paper", "tracker", {"noise_covariance": NOISE}),
    "paper, no optimism": ("paper", "tracker", {"optimism": 0}),
    "default": ("default", "tracker", {}),
}


def spec_with(method):
    return load_spec(SPEC | {"method": method})


def slides_world():
    spec = spec_with({"noise_covariance": NOISE})
    return fit_world(read_history(DATA / "london/mean.csv", spec), spec, Options())


def draw(world, regrets, played):
    figure, axes = plt.subplot_mosaic(
        [["regret", "load"], ["regret", "paper"], ["regret", "default"]], figsize=(10, 5.6), layout="constrained"
    )
    days = np.arange(1, 366)
    for name, regret in regrets.items():
        (line,) = axes["regret"].loglog(
            days, regret.mean(axis=0), label=name, linestyle="--" if name == "greedy" else "-"
        )
        axes["regret"].fill_between(
            days, *np.quantile(regret, [0.05, 0.95], axis=0), color=line.get_color(), alpha=0.2, linewidth=0
        )
    axes["regret"].loglog(days, 0.003 * days ** (2 / 3), "k:", label="slope 2/3")
    axes["regret"].set(xlabel="Days of steering", ylabel="Regret, kWh² (mean, and 90% of runs)")
    axes["regret"].legend(frameon=False, fontsize=8)
    hours, run = np.arange(96) / 2, played["paper, Γ estimated"]
    axes["load"].plot(hours, world.baseline[-96:, 0], color="grey", label="no steering")
    axes["load"].plot(hours, world.target[-96:], "k:", label="target")
    axes["load"].plot(
        hours,
        world.baseline[-96:, 0] + (run.shares[-96:] * world.effect[-96:, 0]).sum(axis=1),
        color="#009E73",
        linewidth=1,
        label="paper",
    )
    axes["load"].set(xlabel="Hours of the last two days", ylabel="Expected kWh", ylim=(0.08, 0.42))
    axes["load"].legend(frameon=False, fontsize=8, ncols=3, loc="upper center")
    for key, run in [("paper", played["paper, Γ estimated"]), ("default", played["default"])]:
        position = (run.first_shares[:, 2] - run.first_shares[:, 0]).reshape(-1, 48).T
        image = axes[key].imshow(
            position,
            cmap=plt.get_cmap("RdBu_r", 11),
            vmin=-1,
            vmax=1,
            aspect="auto",
            extent=(0, 365, 24, 0),
            interpolation="nearest",
        )
        axes[key].set(ylabel=f"{key}: hour, UTC", xlabel="Days of steering" * (key == "default"))
    figure.colorbar(image, ax=[axes["paper"], axes["default"]], label="Share on High, less share on Low")
    figure.savefig("docs/img/track-slides.png", dpi=85)


if __name__ == "__main__":
    runs, world = int(sys.argv[1]) if sys.argv[1:] else 200, slides_world()
    best = play(world, prepare(world, spec_with({}), "paper")._replace(policy="oracle"), 1)
    regrets, played = {}, {}
    for name, (preset, policy, method) in POLICIES.items():
        played[name] = play(world, prepare(world, spec_with(method), preset)._replace(policy=policy), runs)
        regret = regrets[name] = np.cumsum(played[name].loss - best.loss, axis=1)
        exponent = growth_exponent(regret.mean(axis=0))
        print(
            f"{name}: regret {regret[:, -1].mean():.3f} ± {regret[:, -1].std():.3f}, exponent {exponent:.2f}",
            flush=True,
        )
    draw(world, regrets, played)
