"""Each compiled job on the processor and on a GPU: its times, and how far the results differ.

    python -m benchmarks.gpu [--cells 2945] [--only NAME ...]

Each device has a process of its own. Last, two Dask workers and their client share the GPU.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.timing import measure
from trimtab import parallel, track, tune
from trimtab.sim import cells
from trimtab.sim.demand_population import population


def _plan(method, log, spec, executor):
    model, plan = tune.run(log, spec, method, executor=executor)
    if not (saved := spec.with_name(f"{method}.trimtab")).exists():
        model.save(saved)
    return plan.proposal.settings, {"promised": plan.summary["gain"], "table": plan.table}


def _saved(log, spec, executor):
    """The first device's model, so that only the arithmetic differs."""
    plan = tune.load(spec.with_name("paper.trimtab")).recommend(log, executor=executor)
    return plan.proposal.settings, {"promised": plan.summary["gain"], "table": plan.table}


def _evaluate(log, spec, executor):
    gain = tune.load(spec.with_name("default.trimtab")).evaluate(log, executor=executor).summary["gain"]
    return np.array([gain]), {"second opinion": gain}


def _simulate(log, spec, executor):
    found = track.simulate_tracking(*population(91), executor=executor)
    return found.regret["regret"].to_numpy(), {"error": found.summary["error"]}


JOBS = {
    "default": lambda *given: _plan("default", *given),
    "paper": lambda *given: _plan("paper", *given),
    "saved": _saved,
    "evaluate": _evaluate,
    "simulate": _simulate,
}


def _twice(name, log, spec):
    return [measure(lambda: JOBS[name](log, spec, None)) for _ in range(2)]


def _gpu_gigabytes():
    import jax

    return jax.devices()[0].platform, (jax.devices()[0].memory_stats() or {}).get("pool_bytes", 0) / 1e9


def _on_workers(name, log, spec):
    import distributed

    options = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    with (
        distributed.LocalCluster(
            n_workers=2, threads_per_worker=1, memory_limit=0, silence_logs=40, **options
        ) as local,
        distributed.Client(local, set_as_default=False) as client,
        parallel.connect(local.scheduler_address) as executor,
    ):
        timing = measure(lambda: JOBS[name](log, spec, executor))
        print(
            "  GB of the GPU held by the workers and the client:",
            *client.run(_gpu_gigabytes).values(),
            _gpu_gigabytes(),
        )
    return [timing]


def _in_a_process(platform, function, *arguments):
    os.environ["JAX_PLATFORMS"] = platform
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def _report(work, timings, world, first):
    (values, figures), again = timings[0].result, timings[-1].result[0]
    if "table" in figures:
        figures["true"] = world.score(figures.pop("table")).gain
    said = ", ".join(f"{name} {value:.4f}" for name, value in figures.items())
    repeated = f" | repeated exactly: {np.array_equal(values, again)}" * (len(timings) > 1)
    alike = f"{np.isclose(values, first, rtol=1e-6).mean():.1%} of values as the processor's"
    print(
        f"{work}: {', then '.join(f'{each.seconds:.1f} s' for each in timings)} | {said} | {alike}{repeated}",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cells", type=int, default=2945)
    parser.add_argument("--only", nargs="+", choices=JOBS, default=list(JOBS))
    arguments = parser.parse_args()
    world = cells.simulate(arguments.cells, seed=10)
    with tempfile.TemporaryDirectory() as folder:
        log, spec = world.write(Path(folder), parquet=True)
        for name in arguments.only:
            first = (timings := _in_a_process("cpu", _twice, name, log, spec))[0].result[0]
            _report(f"{name}, processor", timings, world, first)
            _report(f"{name}, GPU", _in_a_process("cuda,cpu", _twice, name, log, spec), world, first)
            if name in ("default", "evaluate"):
                _report(f"{name}, two workers", _in_a_process("cuda,cpu", _on_workers, name, log, spec), world, first)


if __name__ == "__main__":
    main()
