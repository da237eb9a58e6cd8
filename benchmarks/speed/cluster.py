"""How large the tasks are that go to a cluster, and what it costs to send one.

    python -m benchmarks.speed.cluster [--cells 2945] [--only default]

Each job runs on an executor that does its tasks one by one and measures them. What is left of the job's time stays
on the client, however many workers there are. Times are processor seconds, compiling included.
"""

import argparse
import pickle
import tempfile
import time
from collections import defaultdict
from concurrent.futures import Executor
from itertools import chain
from operator import call
from types import SimpleNamespace

import cloudpickle
import distributed
import numpy as np
from threadpoolctl import threadpool_limits

from benchmarks.timing import measure
from trimtab import track, tune
from trimtab.parallel import connect, run_all
from trimtab.sim.cells import simulate
from trimtab.sim.demand_population import population

BYTES_A_SECOND = 1.25e9  # of the client's link, at 10 Gbit/s


class Measuring(Executor):
    """`rounds` holds the tasks that were sent together, each as its name, its seconds and its bytes."""

    def __init__(self):
        self.rounds = [[]]
        self.packing = 0.0

    def submit(self, task, /):
        start = time.process_time()
        sent = cloudpickle.dumps(task, pickle.HIGHEST_PROTOCOL)
        received = pickle.loads(sent)
        begun = time.process_time()
        result = received()
        done = time.process_time()
        size = len(sent) + len(cloudpickle.dumps(result, pickle.HIGHEST_PROTOCOL))
        self.packing += begun - start + time.process_time() - done
        function = task.args[2] if task.args[1] is call else task.args[1]
        function = getattr(function, "func", function)
        self.rounds[-1].append((getattr(function, "__name__", type(function).__name__).strip("_"), done - begun, size))
        return SimpleNamespace(result=lambda: self._waited_for(result), cancel=lambda: False)

    def _waited_for(self, result):
        self.rounds += [[]] * bool(self.rounds[-1])
        return result


def report(work, job):
    executor = Measuring()
    start = time.process_time()
    # As on a worker. Threads that wait for a matrix product would count as work.
    with threadpool_limits(1, "blas"):
        timing = measure(lambda: job(executor))
    total, by_name = time.process_time() - start - executor.packing, defaultdict(list)
    for name, *figures in chain(*executor.rounds):
        by_name[name].append(figures)
    shared, size = np.vstack(list(by_name.values())).sum(axis=0)
    kinds = "; ".join(
        f"{len(tasks)} x {name} of {np.median(tasks, axis=0)[0]:.2f} s and {np.median(tasks, axis=0)[1] / 1e6:.1f} MB"
        for name, tasks in by_name.items()
    )
    least = total - shared + sum(max((seconds for _, seconds, _ in tasks), default=0) for tasks in executor.rounds)
    bound = f"at most {total / least:.1f} times as fast, or {total / (least + size / BYTES_A_SECOND):.1f} at 10 Gbit/s"
    print(
        f"{work}: {total:.1f} s, {timing.peak_bytes / 1e6:,.0f} MB | {shared / total:.0%} in tasks | {kinds} | {bound}"
    )
    return timing.result


def overhead():
    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(n_workers=2, threads_per_worker=1, silence_logs=50, **options) as cluster,
        connect(cluster.scheduler_address) as executor,
    ):
        empty = measure(lambda: run_all(len, [[]] * 50, executor), repeats=3, warm_up=True).per(50)
        full = measure(lambda: run_all(len, [np.ones(1_000_000)] * 10, executor), repeats=3).per(10)
    print(f"Sending a task to two workers on this machine: empty {empty} | with 8 MB {full}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=2945)
    parser.add_argument("--only", choices=["default", "paper"], help="one method of tune, and nothing else")
    arguments = parser.parse_args()
    cells = arguments.cells
    overhead()
    with tempfile.TemporaryDirectory() as folder:
        log, spec = simulate(cells).write(folder)
        for method in [arguments.only] if arguments.only else ["default", "paper"]:
            work = f"{method}, {cells:,} cells"
            model = report(f"tune fit, {work}", lambda pool, method=method: tune.fit(log, spec, method, executor=pool))
            report(f"tune recommend, {work}", lambda pool, model=model: model.recommend(log, executor=pool))
    if arguments.only:
        return
    history, spec = population(365)
    report("track simulate, 200 runs of a year", lambda pool: track.simulate_tracking(history, spec, executor=pool))


if __name__ == "__main__":
    main()
