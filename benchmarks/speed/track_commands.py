"""Track's commands as whole processes, and `decide` after ten years of readings beside after one month."""

import os
import sys
import tempfile
from pathlib import Path

import tomli_w

from benchmarks.timing import TRIMTAB, compare, measure, measure_process
from trimtab.sim.demand_population import population
from trimtab.tables.write import write_csv
from trimtab.track import Tracker

HISTORY, MONTH, TEN_YEARS = 120 * 48, 30 * 48, 3652 * 48


def main(folder):
    frame, spec = population(120 + 3652 + 1)
    write_csv(frame[:HISTORY], folder / "history.csv")
    (folder / "spec.toml").write_text(tomli_w.dumps(spec))
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(folder / "cache")}

    def run(*arguments, repeats=1):
        return measure_process([*TRIMTAB, "track", *arguments], repeats, environment)

    imports = measure_process([sys.executable, "-c", "import jax, polars"], 3)
    for name in ("cold", "warm"):
        start = run("start", folder / "history.csv", "--spec", folder / "spec.toml", "--state", folder / name)
        compare(f"track start, 120 days, {name}", start, "importing JAX and Polars", imports)

    tracker, decides, read = Tracker.from_history(frame[:HISTORY], spec), {}, HISTORY
    for name, end in [("month", HISTORY + MONTH), ("decade", HISTORY + TEN_YEARS)]:
        readings, state, day = frame[read:end], folder / name, frame[end : end + 48]
        observed, read = measure(lambda readings=readings: tracker.observe(readings)), end
        tracker.save(state)
        write_csv(day.select("time", "temperature", smooth=0.1), folder / "periods.csv")
        write_csv(day.select("time", "kwh"), folder / "readings.csv")
        decide = ("decide", folder / "periods.csv", "--state", state, "--out", folder / "shares.csv")
        if not decides:
            compare("track decide, a day, cold", run(*decide), "importing JAX and Polars", imports)
        decides[name] = run(*decide, repeats=5)
    compare("track decide, a day, warm", decides["month"], "importing JAX and Polars", imports)
    size = f"the state has {state.stat().st_size / 1e6:.0f} MB; observing ten years at once took {observed}"
    compare("track decide after ten years", decides["decade"], "after one month", decides["month"], size)
    compare(
        "track observe, a day",
        run("observe", folder / "readings.csv", "--state", state),
        "importing JAX and Polars",
        imports,
    )
    compare(
        "track report",
        run("report", "--state", state, "--out", folder / "report.html"),
        "importing JAX and Polars",
        imports,
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
