"""Every command and its library call, cold and warm, on small and large input. It prints a table for each size.

    python -m benchmarks.speed.commands [--size small|large] [--only WORD...]

A command is cold with no compiled code on disk, and warm in the next process. A library call, writing included, is
cold the first time in a process and warm the second. The baseline is a process that imports JAX and Polars, and has
Polars read the tables that the command is given.
"""

import argparse
import contextlib
import datetime
import json
import os
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl
import tomli_w

from benchmarks.timing import TRIMTAB, Timing, measure, measure_process
from trimtab import track, tune
from trimtab.io.tables.write import write_csv
from trimtab.sim import cells, synthetic
from trimtab.sim.demand_population import population


@dataclass(frozen=True)
class Size:
    cells: int
    history_days: int
    customers: int
    meters: int
    runs: int


SIZES = {"small": Size(100, 28, 1_000, 50, 8), "large": Size(2_945, 365, 1_000_000, 1_000, 200)}
LOG, SPEC = "cells/log.csv", "cells/spec.toml"
TRIAL_START = "2026-03-08"
BASELINE = """
import sys, jax, polars
for path in sys.argv[1:]:
    (polars.read_csv if path.endswith("csv") else polars.read_parquet)(path)
"""


@dataclass(frozen=True)
class Command:
    words: str
    call: Callable[[], object] | None
    needs: tuple[str, ...] = ()
    clears: str = ""  # what the command refuses to overwrite

    @property
    def name(self) -> str:
        return " ".join(self.words.split()[:2])

    @property
    def tables(self) -> list[str]:
        return [word for word in self.words.partition(" --out")[0].split() if word.endswith((".csv", ".parquet"))]

    def reset(self) -> None:
        if self.clears:
            Path(self.clears).unlink(missing_ok=True)
        if self.name == "track observe":
            shutil.copy("state", "observed")


def run_and_write() -> None:
    model, plan = tune.run(LOG, SPEC)
    plan.write("run", model)


def commands(size: Size) -> list[Command]:
    def opened() -> track.Tracker:
        return track.Tracker.open("state")

    learn = f"{LOG} --spec {SPEC}"
    return [
        *(Command(f"demo {job} --out demo-{job}", None) for job in ("cells", "tariffs") if size == SIZES["small"]),
        Command(
            f"simulate cells --cells {size.cells} --out cells", lambda: cells.simulate(size.cells).write("simulated")
        ),
        Command(
            f"simulate fleet --units {size.cells} --out fleet",
            lambda: synthetic.simulate(units=size.cells).write("simulated"),
        ),
        Command(f"tune init {LOG} --out draft.toml", lambda: tune.draft_spec(LOG), ("simulate cells",), "draft.toml"),
        Command(f"tune check {learn}", lambda: tune.check_log(LOG, SPEC), ("simulate cells",)),
        Command(
            f"tune explore {learn} --days 9 --out schedule.csv",
            lambda: tune.draw_schedule(LOG, SPEC, 9).write("schedule.csv"),
            ("simulate cells",),
        ),
        Command(f"tune run {learn} --out run", run_and_write, ("simulate cells",)),
        Command(f"tune fit {learn} --out model", lambda: tune.fit(LOG, SPEC).save("model"), ("simulate cells",)),
        Command(
            f"tune recommend {LOG} --model model --out plan",
            lambda: tune.load("model").recommend(LOG).write("plan"),
            ("tune fit",),
        ),
        Command(
            f"tune score {LOG} --model model --plan plan/plan.csv --out scored",
            lambda: tune.load("model").score(LOG, "plan/plan.csv").write("scored"),
            ("tune recommend",),
        ),
        Command(
            f"tune evaluate {LOG} --model model --out evaluation",
            lambda: tune.load("model").evaluate(LOG).write("evaluation"),
            ("tune fit",),
        ),
        Command("tune trial plan --out trial", lambda: tune.draw_trial("plan").write("trial"), ("tune recommend",)),
        Command(
            f"tune verify {learn} --trial trial/trial.csv --start {TRIAL_START} --out verdict",
            lambda: tune.verify_trial(LOG, SPEC, "trial/trial.csv", TRIAL_START).write("verdict"),
            ("tune trial",),
        ),
        Command(
            "tune assess changed/log.csv --spec changed/spec.toml --out assessment",
            lambda: tune.assess_change("changed/log.csv", "changed/spec.toml").write("assessment"),
        ),
        Command(
            "tune export plan --out changes", lambda: tune.export_changes("plan").write("changes"), ("tune recommend",)
        ),
        Command(
            f"tune step {learn} --state loop --share 1 --out night",
            lambda: tune.step(LOG, SPEC, "loop", 1).write("night"),
            ("simulate cells",),
            "loop",
        ),
        Command(
            "track group meters.parquet --spec spec.toml --out groups",
            lambda: track.group_meters("meters.parquet", "spec.toml").write("groups"),
        ),
        Command(
            "track start history.csv --spec spec.toml --state state",
            lambda: track.Tracker.from_history("history.csv", "spec.toml").save("state"),
            clears="state",
        ),
        Command(
            "track forecast periods.csv --state state --out offer.csv",
            lambda: opened().forecast("periods.csv").write_csv("offer.csv"),
            ("track start",),
        ),
        Command(
            "track decide periods.csv --state state --out shares.csv",
            lambda: opened().decide("periods.csv").write_csv("shares.csv"),
            ("track start",),
        ),
        Command(
            "track assign shares.csv --customers customers.csv --state state --out tariffs.csv",
            lambda: track.assign_tariffs("shares.csv", "customers.csv", opened()).write("tariffs.csv"),
            ("track decide",),
        ),
        Command(
            "track export tariffs.csv --state state --program p --scale 0.01 --out events.json",
            lambda: track.export_events("tariffs.csv", opened(), "p", scale=0.01).write("events.json"),
            ("track assign",),
        ),
        Command(
            "track observe readings.csv --state observed",
            lambda: track.Tracker.open("observed").observe("readings.csv"),
            ("track decide",),
        ),
        Command(
            "track report --state observed --out report.html",
            lambda: track.Tracker.open("observed").report("report.html"),
            ("track observe",),
        ),
        Command(
            "track verify --state observed --out delivery",
            lambda: track.Tracker.open("observed").verify().write("delivery"),
            ("track observe",),
        ),
        Command("track update --state state --spec spec.toml", lambda: opened().update("spec.toml"), ("track start",)),
        Command("track rebuild --state observed", lambda: track.Tracker.open("observed", True), ("track observe",)),
        Command(
            f"track simulate history.csv --spec spec.toml --runs {size.runs} --out simulation",
            lambda: track.simulate_tracking("history.csv", "spec.toml", size.runs).write("simulation"),
        ),
    ]


def write_supplier_files(size: Size) -> None:
    """A history, the day after it, customers, and eight weeks or less of meter readings."""
    frame, spec = population(size.history_days + 1)
    history, day = frame[:-48], frame[-48:]
    Path("spec.toml").write_text(tomli_w.dumps(spec | {"prices": [3.99, 11.76, 67.2], "max_dear_time": 0.2}))
    write_csv(history, "history.csv")
    write_csv(day.select("time", "temperature", smooth=1), "periods.csv")
    write_csv(day.select("time", "kwh"), "readings.csv")
    rng = np.random.default_rng(0)
    customers = pl.select(customer="C" + pl.int_range(size.customers).cast(pl.String).str.zfill(8))
    write_csv(customers.with_columns(opt_out=rng.random(size.customers) < 0.05), "customers.csv")
    recent = history.filter(pl.col("time") > pl.col("time").max() - datetime.timedelta(weeks=8))
    meters = customers[: size.meters].join(recent, how="cross")
    meters.with_columns(pl.col("kwh") * rng.gamma(4, 0.25, len(meters))).write_parquet("meters.parquet")


def write_changed_log(size: Size) -> None:
    """Nine days with no change, and then five on which a tenth of the cells run another tilt."""
    world = cells.simulate(size.cells, policy="fixed")
    tilted = world.current.gather_every(10).select(
        "cell", tilt=pl.col("tilt") + pl.when(pl.col("tilt") < 10).then(1).otherwise(-1)
    )
    world.run(tilted, days=5).write("changed")


def time_library(command: Command) -> None:
    seconds = []
    for _ in range(2):
        command.reset()
        seconds.append(measure(command.call).seconds)
    print(json.dumps(seconds))


def time_size(label: str, only: list[str]) -> None:
    size, done = SIZES[label], set()
    every = {command.name: command for command in commands(size)}
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parents[2])}

    def run(command: Command) -> Timing:
        for need in command.needs:
            if need not in done:
                run(every[need])
        command.reset()
        done.add(command.name)
        cache = {"JAX_COMPILATION_CACHE_DIR": str(Path("cache", command.name).resolve())}
        return measure_process([*TRIMTAB, *command.words.split()], env=environment | cache)

    write_supplier_files(size)
    write_changed_log(size)
    print(f"{size}. --help: {measure_process([*TRIMTAB, '--help'], repeats=3)}")
    print("| Command | Cold | Warm | MB | Warm over baseline | Library, cold | Warm | MB |", "|---" * 8 + "|", sep="\n")
    for command in every.values():
        if only and not any(word in command.name for word in only):
            continue
        cold, warm = run(command), run(command)
        baseline = measure_process([sys.executable, "-c", BASELINE, *command.tables])
        row = [f"`{command.name}`", f"{cold.seconds:.1f}", f"{warm.seconds:.1f}"]
        row += [f"{max(cold.peak_bytes, warm.peak_bytes) / 1e6:,.0f}", f"{warm.seconds / baseline.seconds:.1f}"]
        library = [""] * 3
        if command.call:
            child = [sys.executable, "-m", __spec__.name, "--size", label, "--library", command.name]
            process = measure_process(child, env=environment)
            library = [f"{seconds:.2f}" for seconds in json.loads(process.result.splitlines()[-1])]
            library.append(f"{process.peak_bytes / 1e6:,.0f}")
        print("|", " | ".join(row + library), "|", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", choices=SIZES)
    parser.add_argument("--only", nargs="+", default=[], help="Time the commands whose name has one of these words.")
    parser.add_argument("--library", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.library:
        time_library(next(each for each in commands(SIZES[arguments.size]) if each.name == arguments.library))
        return
    for label in [arguments.size] if arguments.size else SIZES:
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            time_size(label, arguments.only)


if __name__ == "__main__":
    main()
