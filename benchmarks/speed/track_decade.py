"""`track decide` as a whole process after ten years of readings, beside after one month."""

import tempfile
from pathlib import Path

from benchmarks.timing import TRIMTAB, compare, measure_process
from trimtab.sim.demand_population import population
from trimtab.track import Tracker

HISTORY, MONTH, TEN_YEARS = 120 * 48, 30 * 48, 3652 * 48


def main(folder):
    frame, spec = population(120 + 3652 + 1)
    tracker, decides, read = Tracker.from_history(frame[:HISTORY], spec), [], HISTORY
    for end in (HISTORY + MONTH, HISTORY + TEN_YEARS):
        tracker.observe(frame[read:end])
        state, periods, read = folder / f"state{end}", folder / "periods.csv", end
        tracker.save(state)
        frame[end : end + 48].select("time", "temperature", smooth=0.1).write_csv(periods)
        decide = [*TRIMTAB, "track", "decide", periods, "--state", state, "--out", folder / "shares.csv"]
        measure_process(decide)
        decides.append(measure_process(decide, repeats=5))
    size = f"the state has {state.stat().st_size / 1e6:.0f} MB"
    compare("track decide after ten years", decides[1], "after one month", decides[0], size)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(Path(temporary))
