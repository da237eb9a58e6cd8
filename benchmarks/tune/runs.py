"""Many runs of `tune` in the library, a process per core, each scored against its world's truth."""

import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import polars as pl

from benchmarks.cases import load_case
from trimtab import tune
from trimtab.tune.spec.schema import load_spec


def with_method(spec, **keys):
    return spec.model_copy(update={"method": spec.method.model_copy(update=keys)})


def _run(job):
    world, seed, without = job
    case = load_case(world, seed)
    plan = tune.run(case.log, with_method(load_spec(case.spec), without=without))[1]
    summary, score = plan.summary, case.score(plan.table)
    return score | {
        "world": world,
        "seed": seed,
        "without": ", ".join(without),
        "promised": summary["gain"],
        "half_width": (summary["gain_high"] - summary["gain_low"]) / 2,
        "covered": summary["gain_low"] - 1e-6 <= score["gain"] <= summary["gain_high"] + 1e-6,
        "changed": summary["changed"] / summary["units"],
        "knobs": len(plan.explanation) / max(summary["changed"], 1),
        "expected_to_lose": summary.get("expected_to_lose", 0) / summary["units"],
    }


def run_many(jobs):
    """A row for each (world, seed, parts left out)."""
    for world, seed in {job[:2] for job in jobs}:
        load_case(world, seed)
    os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as pool:
        return pl.DataFrame(list(pool.map(_run, jobs)), infer_schema_length=None)


def show(table):
    with pl.Config(tbl_formatting="MARKDOWN", tbl_hide_column_data_types=True, tbl_hide_dataframe_shape=True):
        pl.Config.set_tbl_rows(-1).set_tbl_cols(-1).set_tbl_width_chars(200).set_fmt_str_lengths(40)
        print(table.with_columns(pl.selectors.float().round(3)), flush=True)
