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
Periods = Annotated[Path, typer.Argument(metavar="PERIODS", help="Time, covariates and, to decide, a goal.")]
Now = Annotated[str | None, typer.Option(metavar="TIME", help="When min_notice counts from, if not the present.")]
Trust = Annotated[bool, typer.Option("--trust-covariates", help="Refuse no covariate as being in other units.")]
Method = Annotated[Preset, typer.Option(help="'paper' is the published method.")]


@app.command()
def start(
    history: Histories, spec: SpecFile, state: StateFile, method: Method = Preset.default, seed: Seed = 0
) -> None:
    """Fit a new tracker on a history. An existing state is never overwritten."""
    from trimtab.io.store.atomic import new_file

    with new_file(state, None) as temporary, progress("Learning from the history"):
        from trimtab.track import Tracker
        from trimtab.track.outputs import describe_response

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
    for sentence in describe_response(tracker.setup, tracker.learned(), tracker.timeline.ledger.rows["shares"]):
        say(sentence)


@app.command()
def decide(
    periods: Periods,
    state: StateFile,
    out: Annotated[Path, typer.Option(help="The CSV file of shares to write.")],
    now: Now = None,
    trust_covariates: Trust = False,
) -> None:
    """Choose the shares of the tariffs for one period or many, and record them."""
    from trimtab.io.store.atomic import new_file
    from trimtab.io.tables.write import table_kind, write_csv
    from trimtab.track import Tracker
    from trimtab.track.planning.limits import events_used
    from trimtab.track.verification.report import dear_times

    tracker = Tracker.open(state, compiled=False)
    # Shares to which the user has added the load are readings.
    earlier = table_kind("table of shares", lambda row: "out_of_reach" in row and tracker.spec.load not in row)
    # The shares appear only once they are in the ledger, and enter the ledger only if they could be written.
    with new_file(out, earlier) as temporary, tracker.transaction():
        shares = tracker.decide(periods, now, trust_covariates)
        write_csv(shares, temporary)
        dear_time, alarms = dear_times(tracker.timeline).max(), tracker.alarms()
    print_reading(tracker.left_out, tracker.notes)
    _describe(tracker, shares, out)
    whose = "the most steered group's time" if tracker.setup.groups else "customer-time"
    say(f"Dear tariffs have had {dear_time:.2%} of {whose} so far; the limit is {tracker.spec.max_dear_time:.2%}.")
    if (most := tracker.spec.max_events) is not None:
        say(f"The season has had {events_used(tracker.timeline, tracker.timeline.ledger.length - 1)} of {most} events.")
    _raise(alarms)


def _describe(tracker: "Tracker", shares: "pl.DataFrame", out: Path) -> None:
    spec, groups = tracker.spec, len(tracker.setup.sizes)

    def mean(name: str) -> float:
        return float((shares[name].to_numpy().reshape(-1, groups) @ tracker.setup.model.weight).mean())

    say(
        f"Wrote {out}: {len(shares) // groups:,} periods, "
        f"with {1 - mean(spec.default):.1%} of customer-time off {spec.default}."
    )
    if withheld := int(shares["withheld"].sum()) // groups:
        say(f"The steering of {withheld:,} periods is withheld by lot, so that `track verify` can measure delivery.")
    if beyond := int(shares["out_of_reach"].sum()) // groups:
        say(f"{beyond:,} of the goals will not be reached: see the column out_of_reach.")
    if spec.prices:
        change, usual = (
            shares[name].to_numpy().reshape(-1, groups).sum(axis=0) for name in ("bill_change", "baseline")
        )
        usual, weight = usual * spec.prices[spec.default_index], tracker.setup.model.weight
        relative = f" ({change @ weight / (usual @ weight):+.1%})" if usual.min() > 0 else ""
        say(f"The mean customer's bill for these periods changes by {change @ weight:+.4g}{relative}.")
        if groups > 1 and usual.min() > 0:
            worst = (change / usual).argmax()
            say(f"Group {tracker.setup.groups[worst]} fares worst, at {change[worst] / usual[worst]:+.1%}.")


@app.command()
def observe(
    readings: Annotated[list[Path], typer.Argument(metavar="READINGS...", help="Time and load.")],
    state: StateFile,
    trust_covariates: Trust = False,
) -> None:
    """Learn from readings. They may be late, out of order, repeated or corrected."""
    from trimtab.track import Tracker

    tracker = Tracker.open(state, compiled=False)
    receipt = tracker.observe(readings, trust_covariates)
    print_reading(tracker.left_out, tracker.notes)
    say(f"Readings: {receipt.new:,} new, {receipt.corrected:,} corrected, {receipt.repeated:,} already known.")
    if receipt.undecided:
        say(
            f"{receipt.undecided:,} had no decision. "
            f"Unless they name their tariff, they count as on {tracker.spec.default}."
        )
    if receipt.suspect:
        say(
            f"{receipt.suspect:,} are so far from what was expected that they look like faults. "
            "Send corrections if they are."
        )
    _raise(tracker.alarms())


def _raise(alarms: list[str]) -> None:
    for alarm in alarms:
        say(f"Alarm: {alarm}")


@app.command()
def forecast(
    periods: Periods,
    state: StateFile,
    out: Annotated[Path, typer.Option(help="The CSV file to write.")],
    now: Now = None,
    trust_covariates: Trust = False,
) -> None:
    """Say what load to expect, and how far it can firmly be cut. Nothing is recorded."""
    from trimtab.io.tables.write import table_kind, write_csv
    from trimtab.track import Tracker

    tracker = Tracker.open(state, compiled=False)
    offer, spec = tracker.forecast(periods, now, trust_covariates), tracker.spec
    write_csv(offer, out, table_kind("forecast", lambda row: "firm_reduction" in row and spec.load not in row))
    print_reading(tracker.left_out, tracker.notes)
    firm = offer["firm_reduction"].to_numpy().reshape(-1, len(tracker.setup.sizes)) @ tracker.setup.model.weight
    total = f" ({firm.max() * spec.megawatts(tracker.setup.calendar.grid.period):.3g} MW)" * bool(spec.customers)
    say(f"Wrote {out}: {len(firm):,} periods, with a firm reduction of up to {firm.max():.3g} {spec.load}{total}.")


@app.command()
def verify(
    state: StateFile,
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder for the summary, the events and the report.")],
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Leave out the periods before this.")] = None,
) -> None:
    """Measure what the steering delivered, against what was withheld by lot."""
    from trimtab.track import Tracker

    delivery = Tracker.open(state, compiled=False).verify(since)
    delivery.write(out)
    say(f"{delivery.verdict.text} {delivery.verdict.detail}".strip())
    _raise(delivery.summary["alarms"])
    say(f"Wrote {out / 'report.html'}")


@app.command()
def update(
    state: StateFile,
    spec: SpecFile,
    customers: Annotated[
        Path | None, typer.Option(help="A list as for `assign`: the groups' sizes and opt-outs.")
    ] = None,
) -> None:
    """Change limits, prices and group sizes in place. The ledger and the budget spent are kept."""
    from trimtab.track import Tracker

    changes = Tracker.open(state, compiled=False).update(spec, customers)
    say("\n  ".join([f"Updated {state}.", *changes]) if changes else f"{state} has that spec already.")


@app.command()
def rebuild(state: StateFile) -> None:
    """Work the fitted state out afresh from the ledger, which repairs a damaged checkpoint."""
    from trimtab.track import Tracker

    with progress("Replaying the ledger"):
        tracker = Tracker.open(state, rebuild=True)
    say(f"Rebuilt {state} from {tracker.timeline.ledger.read_until:,} periods.")


@app.command()
def report(state: StateFile, out: Annotated[Path, typer.Option(help="The HTML file to write.")]) -> None:
    """Show what the steering delivered, what customers bore, and what the tracker has learned."""
    from trimtab.track import Tracker

    say(Tracker.open(state, compiled=False).report(out))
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
    anticipation: Annotated[float, typer.Option(help="The rise before an event, as a part of its cut.")] = 0.0,
    fatigue: Annotated[float, typer.Option(help="The part of the response lost to four steered hours a day.")] = 0.0,
    stop_after: Annotated[int | None, typer.Option(help="Days after which customers stop responding.")] = None,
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
    options = Options(days, response, hourly, rebound, correlation, drift, anticipation, fatigue, stop_after)
    source, settings = (history, spec) if spec else population(groups=groups, seed=seed)
    with connect(scheduler) as executor, progress(f"Simulating {runs:,} runs"):
        simulation = simulate_tracking(source, settings, runs, method.value, seed, options, day_ahead, executor)
        simulation.write(out)
    print_reading(simulation.left_out, simulation.notes)
    say(simulation.summary["verdict"])
    say(f"Wrote {out / 'report.html'}")
