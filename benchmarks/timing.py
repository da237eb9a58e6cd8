"""Time and peak memory of a call or a process, and one line for each comparison."""

import statistics
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

TRIMTAB = [sys.executable, "-m", "trimtab"]

# A child's peak memory starts from its parent's size, so a small process stands in between.
_RUNNER = """
import os, sys, time
start = time.perf_counter()
_, status, usage = os.wait4(os.posix_spawnp(sys.argv[2], sys.argv[2:], os.environ), 0)
seconds = time.perf_counter() - start
with open(sys.argv[1], "w") as file:
    print(seconds, usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024), file=file)
sys.exit(os.waitstatus_to_exitcode(status))
"""


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_bytes: int  # resident, of the whole process
    result: Any = None

    def per(self, count: float) -> Timing:
        """The time of one of `count` equal parts."""
        return Timing(self.seconds / count, self.peak_bytes, self.result)

    def __str__(self) -> str:
        scale, unit = (1, "s") if self.seconds >= 1 else (1e3, "ms") if self.seconds >= 1e-3 else (1e6, "µs")
        value = self.seconds * scale
        return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}, {self.peak_bytes / 1e6:,.0f} MB"


def measure(function: Callable[[], Any], repeats: int = 1, warm_up: bool = False) -> Timing:
    """The median time of `function` in this process, with its last result. It must wait for JAX's results itself."""
    if warm_up:
        function()
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch)
    watcher.start()
    times = []
    try:
        for _ in range(repeats):
            start = time.perf_counter()
            result = function()
            times.append(time.perf_counter() - start)
    finally:
        done.set()
        watcher.join()
    return Timing(statistics.median(times), max(*sizes, process.memory_info().rss), result)


def measure_process(command: Sequence[object], repeats: int = 1, env: Mapping[str, str] | None = None) -> Timing:
    """The median time of a whole process, such as `[*TRIMTAB, "tune", "run", ...]`, with its last output."""
    times, peaks = [], []
    with tempfile.TemporaryDirectory() as folder:
        figures = Path(folder, "figures")
        for _ in range(repeats):
            arguments = [sys.executable, "-S", "-c", _RUNNER, figures, *map(str, command)]
            done = subprocess.run(arguments, env=env, capture_output=True, text=True, check=False)
            if done.returncode:
                raise RuntimeError(f"{command} ended with {done.returncode}:\n{done.stderr}")
            seconds, peak = figures.read_text().split()
            times.append(float(seconds))
            peaks.append(int(peak))
    return Timing(statistics.median(times), max(peaks), done.stdout)


def compare(work: str, ours: Timing, peer_name: str, peer: Timing, note: str = "") -> float:
    """Print both times with their peak memory, and return how many times as fast Trimtab is."""
    ratio = peer.seconds / ours.seconds
    verdict = f"{ratio:.2f} times as fast" if ratio >= 1 else f"{1 / ratio:.2f} times as long"
    print(f"{work}: Trimtab {ours} | {peer_name} {peer} | {verdict}{f' | {note}' if note else ''}", flush=True)
    return ratio


def compare_in_turns(
    work: str,
    ours: Callable[[], Timing],
    peer_name: str,
    peer: Callable[[], Timing],
    turns: int = 5,
    note: Callable[[Any, Any], str] = lambda *results: "",
) -> float:
    """`compare` the median turns of two measurements that alternate, so that a slow minute is shared."""
    timings = zip(*((ours(), peer()) for _ in range(turns)), strict=True)
    mine, theirs = (sorted(side, key=lambda timing: timing.seconds)[turns // 2] for side in timings)
    return compare(work, mine, peer_name, theirs, note(mine.result, theirs.result))
