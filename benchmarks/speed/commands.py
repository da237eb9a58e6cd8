"""Every command and its library call, cold and warm, on small and large input, beside importing JAX and Polars.

    python -m benchmarks.speed.commands [--size small|large] [--only WORD...]

Cold is a process with no compiled code on disk, and warm is the next process. The library's time is that of the
second call in a process of its own, writing included.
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
from trimtab.sim.cells import simulate
from trimtab.sim.demand_population import population
from trimtab.tables.write import write_csv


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


@dataclass(frozen=True)
class Command:
    words: str
    call: Callable[[], object]
    needs: tuple[str, ...] = ()
    clears: str = ""  # what the command refuses to overwrite

    @property
    def name(self) -> str:
        return " ".join(self.words.split()[:2])

    def reset(self) -> None:
        if self.clears:
            Path(self.clears).unlink(missing_ok=True)
        if self.name == "track observe":
            shutil.copy("state", "observed")


def run_and_write() -> None:
    model, plan = tune.run(LOG, SPEC)
    plan.write("run", model)


def write_track_report() -> None:
    from trimtab.track.report import write_report

    write_report(track.Tracker.open("observed"), "report.html")


def commands(size: Size) -> list[Command]:
    def opened() -> track.Tracker:
        return track.Tracker.open("state")

    learn = f"{LOG} --spec {SPEC}"
    return [
        Command(f"simulate cells --cells {size.cells} --out cells", lambda: simulate(size.cells).write("simulated")),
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
            "tune export plan --out changes", lambda: tune.export_changes("plan").write("changes"), ("tune recommend",)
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
            "track decide periods.csv --state state --out shares.csv",
            lambda: write_csv(opened().decide("periods.csv"), "shares.csv"),
            ("track start",),
        ),
        Command(
            "track assign shares.csv --customers customers.csv --state state --out tariffs.csv",
            lambda: track.assign_tariffs("shares.csv", "customers.csv", opened()).write("tariffs.csv"),
            ("track decide",),
        ),
        Command(
            "track export tariffs.csv --state state --program p --out events.json",
            lambda: track.export_events("tariffs.csv", opened(), "p").write("events.json"),
            ("track assign",),
        ),
        Command(
            "track observe readings.csv --state observed",
            lambda: track.Tracker.open("observed").observe("readings.csv"),
            ("track decide",),
        ),
        Command("track report --state observed --out report.html", write_track_report, ("track observe",)),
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


def time_library(command: Command) -> None:
    for _ in range(2):
        command.reset()
        timing = measure(command.call)
    print(json.dumps(timing.seconds))


def time_size(label: str, only: list[str]) -> None:
    size = SIZES[label]
    every = {command.name: command for command in commands(size)}
    root = str(Path(__file__).resolve().parents[2])
    imports = measure_process([sys.executable, "-c", "import jax, polars"], repeats=3)
    print(f"{size}. Importing JAX and Polars: {imports}. --help: {measure_process([*TRIMTAB, '--help'], repeats=3)}")
    write_supplier_files(size)
    done = set()

    def run(command: Command) -> Timing:
        for need in command.needs:
            if need not in done:
                run(every[need])
        command.reset()
        done.add(command.name)
        return measure_process([*TRIMTAB, *command.words.split()], env=environment(command))

    def environment(command: Command) -> dict[str, str]:
        return os.environ | {
            "JAX_COMPILATION_CACHE_DIR": str(Path("cache", command.name).resolve()),
            "PYTHONPATH": root,
        }

    for command in every.values():
        if not only or any(word in command.name for word in only):
            cold, warm = run(command), run(command)
            child = [sys.executable, "-m", __spec__.name, "--size", label, "--library", command.name]
            process = measure_process(child, env=environment(command))
            library = Timing(json.loads(process.result.splitlines()[-1]), process.peak_bytes)
            ratio = f"warm is {warm.seconds / imports.seconds:.1f} times the imports"
            print(f"{command.name}, {label}: cold {cold} | warm {warm} | library {library} | {ratio}", flush=True)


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
