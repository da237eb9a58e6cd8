"""`trimtab simulate`: logs from worlds whose truth is known."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trimtab.cli.options import Seed
from trimtab.cli.output import progress, say

if TYPE_CHECKING:
    from trimtab.sim.world import World

app = typer.Typer(help="Write the log and spec of a simulated fleet.")

Out = Annotated[Path, typer.Option(metavar="DIR", help="The folder to write to.")]
Days = Annotated[int, typer.Option(min=1, help="The length of the log.")]
Parquet = Annotated[bool, typer.Option("--parquet", help="Write a Parquet file a day in place of one CSV file.")]
_POLICIES = "How the logged settings were chosen: random, habits, campaign, rare or fixed."


def register(root: typer.Typer) -> None:
    root.add_typer(app, name="simulate", no_args_is_help=True)


@app.command("cells")
def simulate_cells(
    out: Out,
    cells: Annotated[int, typer.Option(min=3, help="The size of the network.")] = 300,
    days: Days = 9,
    policy: Annotated[str, typer.Option(help=f"{_POLICIES} Under inert, they are random and do nothing.")] = "random",
    terrain: Annotated[str, typer.Option(help="urban, or rural with many users at the edge of coverage.")] = "urban",
    extra_counters: Annotated[int, typer.Option(min=0, help="Counters to add to the usual nine.")] = 0,
    full_ranges: Annotated[bool, typer.Option("--full-ranges", help="Allow every value of the standard.")] = False,
    parquet: Parquet = False,
    seed: Seed = 0,
) -> None:
    """An LTE network with 14 parameters per cell: its hourly log, spec and neighbours."""
    from trimtab.sim.cells import simulate

    _write(lambda: simulate(cells, days, policy, seed, terrain, extra_counters, full_ranges), out, parquet)


@app.command("fleet")
def simulate_fleet(
    out: Out,
    form: Annotated[
        str, typer.Option(help="The response: smooth, lopsided, saturating, thresholds, clashing, cliff or none.")
    ] = "lopsided",
    units: Annotated[int, typer.Option(min=1, help="The size of the fleet.")] = 300,
    days: Days = 9,
    policy: Annotated[str, typer.Option(help=_POLICIES)] = "habits",
    knobs: Annotated[int, typer.Option(min=2, help="How many knobs a unit has: an even number.")] = 8,
    parquet: Parquet = False,
    seed: Seed = 0,
) -> None:
    """Independent units whose response is a formula: their hourly log and spec."""
    from trimtab.sim.synthetic import simulate

    _write(lambda: simulate(form, units, days, policy, seed, knobs), out, parquet)


def _write(build: Callable[[], "World"], out: Path, parquet: bool) -> None:
    from trimtab.io.store.atomic import check_folder

    check_folder(out, "simulation")
    with progress("Simulating"):
        world = build()
        world.write(out, parquet)
    units, days = len(world.units), len(world.days)
    log = out / ("log-*.parquet" if parquet else "log.csv")
    say(f"Wrote {24 * days * units:,} rows to {out} (units: {units:,}, days: {days}). To make a plan from them:")
    say(f"  trimtab tune run {log} --spec {out / 'spec.toml'} --out {out / 'plan'}")
