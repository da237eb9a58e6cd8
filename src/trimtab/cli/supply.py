"""`trimtab track group`, `assign` and `export`: the way from meters to a tracker, and from shares to customers."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli.options import Seed
from trimtab.cli.output import print_reading, progress, say
from trimtab.cli.track import Now, SpecFile, StateFile


def group(
    readings: Annotated[list[Path], typer.Argument(metavar="READINGS...", help="A row per meter and period.")],
    spec: SpecFile,
    out: Annotated[Path, typer.Option(help="The folder for the members, their history and its spec.")],
    meter: Annotated[str, typer.Option(help="The column of meter ids.")] = "customer",
    groups: Annotated[int, typer.Option(help="The most groups to form.")] = 4,
    seed: Seed = 0,
) -> None:
    """Cluster meters by their response and load profile, and write a history of the groups."""
    from trimtab.io.store.atomic import check_folder
    from trimtab.track.customers.group import FOLDER_KIND, group_meters

    check_folder(out, FOLDER_KIND)
    with progress("Grouping meters"):
        grouping = group_meters(readings, spec, meter, groups, seed)
        grouping.write(out)
    print_reading(grouping.left_out, grouping.notes)
    for name, size, load, response in grouping.summary.iter_rows():
        moved = "" if response is None else f", {response:+.3g} on a cheaper tariff"
        say(f"{name}: {size:,} {'meter' if size == 1 else 'meters'}, mean load {load:.3g}{moved}")
    say(f"Next: trimtab track start {out / 'history.csv'} --spec {out / 'spec.toml'} --state FILE")


def assign(
    shares: Annotated[Path, typer.Argument(metavar="SHARES", help="What `decide` wrote.")],
    customers: Annotated[Path, typer.Option(help="The columns customer, optionally opt_out, and the spec's group.")],
    state: StateFile,
    out: Annotated[Path, typer.Option(help="The CSV or Parquet file to write: a column of tariffs per period.")],
    sent: Annotated[Path | None, typer.Option(help="Also write the shares that customers really get.")] = None,
    seed: Seed = 0,
    now: Now = None,
) -> None:
    """Give each customer a tariff for each period. Dear tariffs go round in turn, and the tracker records them."""
    from trimtab.track import Tracker
    from trimtab.track.customers.assign import assign_tariffs

    tracker = Tracker.open(state)
    # The tariffs appear only once they are in the ledger, and enter the ledger only if they could be written.
    with progress("Assigning tariffs"), ExitStack() as files, tracker.transaction():
        assignment = assign_tariffs(shares, customers, tracker, seed, now)
        assignment.stage(files, out, sent)
    print_reading(assignment.left_out, assignment.notes)
    table, hours = assignment.table, assignment.dear_hours
    say(f"Wrote {out}: {len(table):,} customers, {assignment.opted_out:,} opted out, {table.width - 1:,} periods.")
    if len(hours):
        say(f"Each customer who takes part has {hours.min():g} to {hours.max():g} hours on dear tariffs.")


def export(
    assignment: Annotated[Path, typer.Argument(metavar="ASSIGNMENT", help="What `assign` wrote.")],
    state: StateFile,
    out: Annotated[Path, typer.Option(help="The JSON file of events to write.")],
    program: Annotated[str, typer.Option(help="The id of the program on the OpenADR server.")],
    currency: Annotated[str | None, typer.Option(help="The currency of the scaled prices, such as GBP.")] = None,
    scale: Annotated[
        float | None, typer.Option(help="Multiplies the spec's prices: 0.01 turns pence into pounds.")
    ] = None,
) -> None:
    """Write each customer's prices as OpenADR 3.1 events."""
    from trimtab.track import Tracker
    from trimtab.track.customers.export import export_events

    with progress("Writing events"):
        events = export_events(assignment, Tracker.open(state), program, currency, scale)
        events.write(out)
    print_reading(events.left_out)
    prices = ", ".join(f"{name} {price:g}" for name, price in events.prices.items())
    say(f"Wrote {out}: {len(events.events):,} events. Prices{f' in {currency}' if currency else ''} per kWh: {prices}.")


def register(app: typer.Typer) -> None:
    for command in (group, assign, export):
        app.command()(command)
