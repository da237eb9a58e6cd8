"""Trying a tracker, before any customer sees it, in a world that is fitted to a history."""

import os
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from trimtab.errors import InputError
from trimtab.io.page import Block, Chart, Facts, Text, Verdict, write_page
from trimtab.io.store.atomic import new_folder, write_json
from trimtab.io.tables.spec import SpecSource
from trimtab.io.tables.write import write_csv
from trimtab.sim.demand import DemandWorld, Options, fit_world
from trimtab.sim.demand_play import Played, Player, play, prepare
from trimtab.track.data.history import LoadHistory, read_history
from trimtab.track.models.response import TariffResponse, read_response
from trimtab.track.models.setup import check_method
from trimtab.track.spec.clock import local_times
from trimtab.track.spec.schema import TrackSpec, load_spec
from trimtab.track.verification import charts

MOST_RUNS = 10_000
KIND = "tracking simulation"


@dataclass(frozen=True)
class TrackingSimulation:
    summary: dict[str, Any]
    regret: pl.DataFrame  # by day: the mean over runs, and the range that holds 90% of them
    trace: pl.DataFrame  # the first run, period by period
    left_out: dict[str, int]
    notes: list[str]
    _blocks: list[Block]

    def write(self, folder: str | os.PathLike[str]) -> None:
        with new_folder(folder, KIND) as temporary:
            self.write_into(temporary)

    def write_into(self, folder: Path) -> None:
        write_json(self.summary, folder / "summary.json")
        write_csv(self.regret, folder / "regret.csv")
        write_csv(self.trace, folder / "trace.csv")
        write_page(folder / "report.html", "Tracking simulation", self._blocks)


def growth_exponent(regret: np.ndarray) -> float | None:
    """The slope of log regret on log time, over the last nine tenths of the days."""
    days = np.arange(1, len(regret) + 1)[len(regret) // 10 :]
    if len(days) < 5 or regret[days - 1].min() <= 0:
        return None
    return float(np.polyfit(np.log(days), np.log(regret[days - 1]), 1)[0])


def simulate_tracking(
    history: Any,
    spec: SpecSource,
    runs: int = 200,
    method: str = "default",
    seed: int = 0,
    options: Options | None = None,
    day_ahead: bool = False,
    executor: Executor | None = None,
) -> TrackingSimulation:
    """Replay the history's dates and weather on the default tariff, then again with a tracker that smooths the day."""
    spec, options = load_spec(spec), options or Options()
    preset = check_method(spec, method, seed)
    if not 1 <= runs <= MOST_RUNS:
        raise InputError(f"runs is {runs}: give a value from 1 to {MOST_RUNS:,}.")
    if spec.method.goal != "track":
        raise InputError(
            f"spec: a simulation scores tracking, and method.goal is {spec.method.goal!r}. Remove that key."
        )
    day_ahead = day_ahead or spec.in_windows or spec.min_notice is not None or options.anticipation > 0
    past = read_history(history, spec)
    world = fit_world(past, spec, options, seed)
    player = prepare(world, spec, preset)
    steered = play(world, player, runs, seed, day_ahead, executor)
    idle = play(world, player._replace(policy="none"), runs, seed, day_ahead, executor)
    # With independent noise the best policy is the same in every run.
    best = play(world, player._replace(policy="oracle"), runs if world.correlation else 1, seed, day_ahead, executor)

    regret = np.cumsum(steered.loss - best.loss, axis=1)
    low, high = np.quantile(regret, [0.05, 0.95], axis=0)
    curve = pl.DataFrame(
        {"day": np.arange(1, len(low) + 1), "regret": regret.mean(axis=0), "regret_low": low, "regret_high": high}
    )
    response, truth = _responses(world, player, steered)
    usual = np.abs(world.weight @ response.usual).mean() or 1.0

    def by_tariff(effect: np.ndarray) -> dict[str, float]:
        means = world.weight @ effect.mean(axis=1) / usual
        return {name: float(mean) for name, mean in zip(spec.tariffs, means, strict=True) if name != spec.default}

    error, least = (float(each.mean() / idle.error.mean()) for each in (steered.error, best.loss))
    summary = {
        "verdict": _verdict(error, least),
        "method": preset,
        "runs": runs,
        "seed": seed,
        "day_ahead": day_ahead,
        "world": asdict(options) | {"days": len(low)},
        "error": error,
        "best_error": least,
        "regret": float(regret[:, -1].mean()),
        "regret_spread": float(regret[:, -1].std()),
        "regret_exponent": growth_exponent(regret.mean(axis=0)),
        "off_default": float(1 - steered.shares[:, spec.default_index].mean()),
        "dear_time": float(steered.shares[:, spec.default_index + 1 :].sum(axis=1).mean()),
        "response_learned": by_tariff(response.effect),
        "response_true": by_tariff(truth),
    }
    notes = [*past.notes, *(f"The history hardly used {name}, so its response is assumed." for name in world.assumed)]
    times = past.grid.times(np.arange(len(steered.first_load)))
    loads = {"Without steering": idle.first_load, "Target": world.target[world.start :], "Load": steered.first_load}
    errors = {"Without steering": idle.error, "With steering": steered.error, "Knowing the world": best.loss}
    blocks = [
        *_headline(spec, summary, notes),
        charts.tracking_chart(spec, local_times(times, spec.local_zone), loads, steered.first_shares, "The first run."),
        charts.error_chart(
            curve["day"], {name: each.mean(axis=0) for name, each in errors.items()}, "The mean over runs."
        ),
        _regret_chart(curve),
        *charts.response_charts(spec, past.groups, response, truth),
        charts.response_table(spec, past.groups, response),
    ]
    return TrackingSimulation(summary, curve, _trace(spec, past, world, steered, idle), past.left_out, notes, blocks)


def _responses(world: DemandWorld, player: Player, played: Played) -> tuple[TariffResponse, np.ndarray]:
    """What the first run learned, and the truth, by group and time of day."""
    slots, slot = len(player.model.hours), world.contexts.slot[world.start :]
    members = [slot == each if (slot == each).any() else slot >= 0 for each in range(slots)]
    usual, truth = (
        np.stack([part[world.start :][rows].mean(axis=0) for rows in members], axis=1)
        for part in (world.baseline, world.effect)
    )
    return read_response(player.structure, player.model, played.first_state, usual), truth


def _verdict(error: float, least: float) -> str:
    outcome = (
        f"removed {1 - error:.0%} of the squared error" if error < 1 else f"added {error - 1:.0%} to the squared error"
    )
    return f"In simulation, steering {outcome}. Knowing the world would remove {max(1 - least, 0):.0%}."


def _headline(spec: TrackSpec, summary: dict[str, Any], notes: list[str]) -> list[Block]:
    detail = (
        f"{summary['runs']:,} runs of {summary['world']['days']:,} days with the method '{summary['method']}', "
        f"deciding {'a day ahead' if summary['day_ahead'] else 'each period'}. The world is an additive model of the "
        "history, and the targets smooth the day. Real load is harder to forecast."
    )
    facts = {
        "Regret": f"{summary['regret']:.3g} ± {summary['regret_spread']:.2g}",
        f"Customer-time off {spec.default}": f"{summary['off_default']:.1%}",
        "On dear tariffs": f"{summary['dear_time']:.1%} of {spec.max_dear_time:.1%} allowed",
    }
    return [
        Verdict(summary["verdict"], detail, "good" if summary["error"] < 1 else "bad"),
        Facts(facts),
        *map(Text, notes),
    ]


def _regret_chart(curve: pl.DataFrame) -> Chart:
    day = curve["day"]
    data = charts.band(day, curve["regret_low"].to_numpy(), curve["regret_high"].to_numpy(), charts.GREEN)
    data.append(charts.line(day, curve["regret"], "Regret", charts.GREEN))
    caption = "Expected squared error beyond that of a planner who knows the world. The band holds 90% of runs."
    return Chart(
        {"data": data, "layout": charts.axes("Days of steering", "Regret so far")}, "Regret", caption, wide=False
    )


def _trace(spec: TrackSpec, past: LoadHistory, world: DemandWorld, steered: Played, idle: Played) -> pl.DataFrame:
    stamps = past.grid.times(np.arange(len(steered.first_load)) + (spec.stamp == "end")) * 10**6
    columns = {
        spec.time: pl.Series(stamps).cast(pl.Datetime("us", "UTC")),
        **dict(zip(spec.tariffs, steered.first_shares.T, strict=True)),
    }
    return pl.DataFrame(
        columns | {"target": world.target[world.start :], "baseline": idle.first_load, spec.load: steered.first_load}
    )
