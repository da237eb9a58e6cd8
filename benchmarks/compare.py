"""Run methods on worlds whose truth is known, and print what each plan is worth.

    python -m benchmarks.compare --worlds cells fleets sweeps --methods default peers --seeds 0 1 2

Worlds, best plans and the peers' results are kept under out/compare. Trimtab's methods run afresh unless --reuse.
"""

import argparse
import json
import shutil
import sys

import polars as pl

from benchmarks import peers
from benchmarks.cases import CACHE, GROUPS, load_case
from benchmarks.timing import TRIMTAB, measure_process

OURS = ("default", "paper")


def run(case, method):
    """Run one method as a whole process, and score its plan."""
    out = case.folder / method
    shutil.rmtree(out, ignore_errors=True)
    if method in OURS:
        command = [*TRIMTAB, "tune", "run", case.log, "--spec", case.spec, "--out", out, "--method", method]
    else:
        command = [sys.executable, "-m", "benchmarks.peers", method, case.log, case.spec, out]
    timing = measure_process(command)
    summary = json.loads((out / "summary.json").read_text())
    result = case.score(pl.read_csv(out / "plan.csv", infer_schema=False))
    result |= {"promised": summary["gain"], "changed": summary["changed"] / summary["units"]}
    if "gain_low" in summary:
        # The summary is rounded to six places.
        result["covered"] = float(summary["gain_low"] - 1e-6 <= result["gain"] <= summary["gain_high"] + 1e-6)
        result["half_width"] = (summary["gain_high"] - summary["gain_low"]) / 2
    result |= {"seconds": timing.seconds, "peak_mb": timing.peak_bytes / 1e6}
    (out / "result.json").write_text(json.dumps(result, indent=1))
    return result


def collect(worlds, methods, seeds, fresh=(), cached_only=False):
    """A row for each world, method and seed. The methods in `fresh` run even where a result is kept."""
    rows = []
    for seed in seeds:
        for world in worlds:
            case = None if cached_only else load_case(world, seed)
            for method in methods:
                kept = CACHE / world / str(seed) / method / "result.json"
                if kept.exists() and (cached_only or method not in fresh):
                    result = json.loads(kept.read_text())
                elif cached_only:
                    continue
                else:
                    result = run(case, method)
                    print(f"{world} {seed} {method}: share {result['share']:.3f}", file=sys.stderr, flush=True)
                rows.append({"world": world, "method": method, "seed": seed} | result)
    return pl.DataFrame(rows, infer_schema_length=None)


def summarise(results):
    """Means over seeds. `lost` is the gain that a method misses, as a part of what the best peer misses."""
    means = results.group_by("world", "method", maintain_order=True).agg(
        pl.len().alias("runs"), pl.exclude("seed").mean()
    )
    best_peer = pl.col("share").filter(pl.col("method").is_in(peers.NAMES)).max().over("world")
    lost = (1 - pl.col("share")) / (1 - best_peer)
    first = ["world", "method", "runs", "share"]
    return means.select(*first, lost.alias("lost"), pl.exclude(first)).fill_nan(None)


def _print(table):
    percentages = {"hurt", "gain", "gain_at_old_weights", "promised", "half_width", "guardrail", "served", "changed"}
    formats = dict.fromkeys(percentages, ".1%") | {"share": ".3f", "lost": ".2f", "covered": ".0%"}
    formats |= {"seconds": ".1f", "peak_mb": ".0f"}
    lines = [table.columns, ["---"] * table.width]
    for row in table.iter_rows(named=True):
        lines.append(["" if value is None else format(value, formats.get(name, "")) for name, value in row.items()])
    widths = [max(len(line[column]) for line in lines) for column in range(table.width)]
    for line in lines:
        print("|", " | ".join(text.ljust(width) for text, width in zip(line, widths, strict=True)), "|")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--worlds", nargs="+", default=["cells"], help=f"{', '.join(GROUPS)}, or names from cases.py")
    parser.add_argument("--methods", nargs="+", default=["default", "peers"], choices=[*OURS, "peers", *peers.NAMES])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--reuse", action="store_true", help="take Trimtab's kept results too")
    parser.add_argument("--fresh", action="store_true", help="run the peers again too, as for a timing")
    parser.add_argument("--cached", action="store_true", help="run nothing, and print what is kept")
    parser.add_argument("--csv", help="also write a row per run to this file")
    arguments = parser.parse_args()
    worlds = [name for given in arguments.worlds for name in GROUPS.get(given, [given])]
    methods = [name for given in arguments.methods for name in (peers.NAMES if given == "peers" else [given])]
    fresh = methods if arguments.fresh else () if arguments.reuse else OURS
    results = collect(worlds, methods, arguments.seeds, fresh, arguments.cached)
    if results.is_empty():
        sys.exit("No results are kept for these worlds, methods and seeds.")
    if arguments.csv:
        results.write_csv(arguments.csv)
    _print(summarise(results))


if __name__ == "__main__":
    main()
