"""`trimtab track`: start a tracker, decide, observe, and see how it does."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trimtab.cli.options import Preset, Scheduler, Seed
from trimtab.cli.output import print_reading, progress, say
from trimtab.errors import InputError

if TYPE_CHECKING:
    import polars as pl

    from trimtab.track import Tracker

app = typer.Typer(help="Split customers across tariffs so that their load follows a target.")


Histories = Annotated[list[Path], typer.Argument(metavar="HISTORY...", help="Time, covariates, tariff and load.")]
SpecFile = Annotated[Path, typer.Option("--spec", help="The TOML file that names the columns, tariffs and limits.")]
StateFile = Annotated[Path, typer.Option("--state", help="The tracker's file.")]
Method = Annotated[Preset, typer.Option(help="'paper' is the published method.")]


@app.command()
def start(
    history: Histories, spec: SpecFile, state: StateFile, method: Method = Preset.default, seed: Seed = 0
) -> None:
    """Fit a new tracker on a history. An existing state is never overwritten."""
    from trimtab.io.store.atomic import new_file

    with new_file(state, None) as temporary, progress("Learning from the history"):
        from trimtab.track import Tracker

        if Path(f"{state}-journal").exists():
            raise InputError(
                f"{state}-journal: this belongs to an earlier state of that name. Delete it, or name another."
            )
        tracker = Tracker.from_history(history, spec, method.value, seed)
        tracker.save(temporary)
    print_reading(tracker.left_out, tracker.notes)
    grid, rows = tracker.setup.calendar.grid, tracker.setup.history_rows
    groups = f" and {len(tracker.setup.groups)} groups" if tracker.setup.groups else ""
    say(
        f"Started {state} on {rows:,} periods of {grid.period // 60} minutes{groups}. "
        f"The next begins at {grid.label(rows)}."
    )


@app.command()
def decide(
    periods: Annotated[Path, typer.Argument(metavar="PERIODS", help="Time, covariates and target.")],
    state: StateFile,
    out: Annotated[Path, typer.Option(help="The CSV file of shares to write.")],
) -> None:
    """Choose the shares of the tariffs for one period or many, and record them."""
    from trimtab.io.store.atomic import new_file
    from trimtab.io.tables.write import table_kind, write_csv
    from trimtab.track import Tracker

    tracker = Tracker.open(state)
    # Shares to which the user has added the load are readings.
    earlier = table_kind("table of shares", lambda row: "out_of_reach" in row and tracker.spec.load not in row)
    # The shares appear only once they are in the ledger, and enter the ledger only if they could be written.
    with new_file(out, earlier) as temporary, tracker.transaction():
        shares = tracker.decide(periods)
        write_csv(shares, temporary)
        dear_time = tracker.dear_time
    print_reading(tracker.left_out, tracker.notes)
    _describe(tracker, shares, out)
    say(
        f"Dear tariffs have had {dear_time:.2%} of customer-time so far; the limit is {tracker.spec.max_dear_time:.2%}."
    )


def _describe(tracker: "Tracker", shares: "pl.DataFrame", out: Path) -> None:
    spec, groups = tracker.spec, len(tracker.setup.sizes)

    def mean(name: str) -> float:
        return float((shares[name].to_numpy().reshape(-1, groups) @ tracker.setup.model.weight).mean())

    say(
        f"Wrote {out}: {len(shares) // groups:,} periods, "
        f"with {1 - mean(spec.default):.1%} of customer-time off {spec.default}."
    )
    if beyond := int(shares["out_of_reach"].sum()) // groups:
        say(f"{beyond:,} of the targets cannot be reached: see the column out_of_reach.")
    if spec.prices:
        change, usual = mean("bill_change"), mean("baseline") * spec.prices[spec.default_index]
        relative = f" ({change / usual:+.1%})" if usual > 0 else ""
        say(f"The mean customer's bill for these periods changes by {change * len(shares) / groups:+.4g}{relative}.")


@app.command()
def observe(
    readings: Annotated[list[Path], typer.Argument(metavar="READINGS...", help="Time and load.")], state: StateFile
) -> None:
    """Learn from readings. They may be late, out of order, repeated or corrected."""
    from trimtab.track import Tracker

    tracker = Tracker.open(state)
    receipt = tracker.observe(readings)
    print_reading(tracker.left_out, tracker.notes)
    say(f"Readings: {receipt.new:,} new, {receipt.corrected:,} corrected, {receipt.repeated:,} already known.")
    if receipt.undecided:
        say(
            f"{receipt.undecided:,} had no decision. "
            f"Unless they name their tariff, they count as on {tracker.spec.default}."
        )
    if receipt.suspect:
        say(
            f"{receipt.suspect:,} are so far from the forecast that they look like faults. "
            "Send corrections if they are."
        )


@app.command()
def rebuild(state: StateFile) -> None:
    """Work the fitted state out afresh from the ledger, which repairs a damaged checkpoint."""
    from trimtab.track import Tracker

    with progress("Replaying the ledger"):
        tracker = Tracker.open(state, rebuild=True)
    say(f"Rebuilt {state} from {tracker.timeline.ledger.read_until:,} periods.")


@app.command()
def report(state: StateFile, out: Annotated[Path, typer.Option(help="The HTML file to write.")]) -> None:
    """Show how near load came to its targets, and what the tracker has learned."""
    from trimtab.track import Tracker

    say(Tracker.open(state).report(out))
    say(f"Wrote {out}")


@app.command()
def simulate(
    out: Annotated[Path, typer.Option(help="The folder for the report, the summary and the curves.")],
    history: Annotated[
        list[Path] | None, typer.Argument(metavar="[HISTORY...]", help="Without one, a made-up population.")
    ] = None,
    spec: Annotated[Path | None, typer.Option(help="The history's spec.")] = None,
    runs: int = 200,
    method: Method = Preset.default,
    seed: Seed = 0,
    days: Annotated[int | None, typer.Option(help="Of steering. By default the history's, up to a year.")] = None,
    day_ahead: Annotated[bool, typer.Option("--day-ahead", help="Decide a day at once, before its readings.")] = False,
    response: Annotated[float, typer.Option(help="A multiple of the fitted response.")] = 1.0,
    hourly: Annotated[float, typer.Option(help="How much the response varies over the day, 0 to 1.")] = 0.0,
    rebound: Annotated[float, typer.Option(help="The part of moved load that returns in three hours.")] = 0.0,
    correlation: Annotated[float, typer.Option(help="Of the noise from one period to the next.")] = 0.0,
    drift: Annotated[float, typer.Option(help="How far the level wanders in a year, as a fraction.")] = 0.0,
    groups: Annotated[int, typer.Option(help="Unlike groups in the made-up population.")] = 1,
    scheduler: Scheduler = None,
) -> None:
    """Try a tracker in a world that is fitted to a history, and whose truth is known."""
    if bool(history) != bool(spec):
        raise InputError("A history and --spec go together. Give both, or neither for a made-up population.")
    if history and groups != 1:
        raise InputError("--groups is for the made-up population. Name a history's groups in its spec.")
    from trimtab.io.store.atomic import check_folder
    from trimtab.parallel import connect
    from trimtab.sim.demand import Options
    from trimtab.sim.demand_population import population
    from trimtab.sim.demand_simulation import KIND, simulate_tracking

    check_folder(out, KIND)
    options = Options(days, response, hourly, rebound, correlation, drift)
    source, settings = (history, spec) if spec else population(groups=groups, seed=seed)
    with connect(scheduler) as executor, progress(f"Simulating {runs:,} runs"):
        simulation = simulate_tracking(source, settings, runs, method.value, seed, options, day_ahead, executor)
        simulation.write(out)
    print_reading(simulation.left_out, simulation.notes)
    say(simulation.summary["verdict"])
    say(f"Wrote {out / 'report.html'}")
