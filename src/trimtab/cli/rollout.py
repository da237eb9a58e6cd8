"""`trimtab tune init`, `check`, `explore`, `trial`, `verify`, `assess`, `step` and `export`."""

from pathlib import Path
from typing import Annotated

import typer

from trimtab import tune
from trimtab.cli.options import Scheduler, Seed
from trimtab.cli.output import print_reading, progress, say
from trimtab.cli.tune import Current, Folder, Logs, SpecFile
from trimtab.io.store.atomic import check_folder
from trimtab.parallel import connect

ATTENTION = 3  # the exit status that tells a scheduler to call a person


def init(
    log: Logs,
    out: Annotated[Path, typer.Option(metavar="SPEC", help="The spec to write. It must not exist.")],
    settings: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Snapshots or a change log, or a quoted glob. Repeatable.")
    ] = None,
    static_table: Annotated[Path | None, typer.Option(help="A table of fixed facts, with a row per unit.")] = None,
    neighbours: Annotated[Path | None, typer.Option(help="Pairs of units, such as daily handover counts.")] = None,
    settings_date: Annotated[str | None, typer.Option(help="When a dump with no time column was taken.")] = None,
    reward: Annotated[
        str | None, typer.Option(help="The column to improve, or a formula such as 'bits / seconds'.")
    ] = None,
    goal: Annotated[str | None, typer.Option(help="max or min: which way the reward is better.")] = None,
    unit: Annotated[str | None, typer.Option(help="The unit's column, where the guess is wrong.")] = None,
    time: Annotated[str | None, typer.Option(help="The time's column, where the guess is wrong.")] = None,
    timezone: Annotated[str, typer.Option(help="Of times that are written without one.")] = "UTC",
    date_order: Annotated[str | None, typer.Option(help="day_first or month_first, for 01/02/2026.")] = None,
    encoding: Annotated[str | None, typer.Option(help="Of files that are not Unicode, such as gbk or cp1250.")] = None,
    decimal: Annotated[str | None, typer.Option(help="The decimal mark, . or , for 1,234.")] = None,
) -> None:
    """Draft a commented spec from a log's columns."""
    with progress("Reading the log"):
        draft = tune.draft_spec(
            log,
            settings=settings or (),
            static_table=static_table,
            neighbours=neighbours,
            settings_date=settings_date,
            reward=reward,
            goal=goal,
            unit=unit,
            time=time,
            timezone=timezone,
            date_order=date_order,
            encoding=encoding,
            decimal=decimal,
            folder=out.parent,
        )
        draft.write(out)
    roles = draft.roles
    say(draft.extent)
    print_reading({}, draft.notes)
    say(f"Wrote {out}. Knobs: {len(roles.knobs)}. Static facts: {len(roles.static)}. Counters: {len(roles.counters)}.")
    say(f"Next, {', then '.join([*draft.to_do, 'run `trimtab tune check`'])}.")


def check(
    log: Logs,
    spec: SpecFile,
    out: Annotated[Path | None, typer.Option(metavar="DIR", help="Also write a summary and a report.")] = None,
) -> None:
    """Say what a log can teach, before any model is fitted."""
    with progress("Reading the log"):
        findings = tune.check_log(log, spec)
    say(str(findings))
    print_reading(findings.left_out, findings.notes)
    if out is not None:
        findings.write(out)
        say(f"Wrote {out / 'report.html'}")


def explore(
    log: Logs,
    spec: SpecFile,
    days: Annotated[int, typer.Option(help="How many nights get a new setting.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="The schedule to write, as CSV.")],
    share: Annotated[float, typer.Option(help="The part of the units to move; 1 for all.")] = 0.1,
    step: Annotated[float, typer.Option(help="A move, as a part of the knob's range. At least one value.")] = 0.1,
    window: Annotated[str, typer.Option(help="The time of night at which settings change.")] = "02:00",
    start: Annotated[str | None, typer.Option(help="The first day. Left out, the end of the log.")] = None,
    model: Annotated[Path | None, typer.Option(help="Try most where this model is least sure.")] = None,
    current: Current = None,
    seed: Seed = 0,
) -> None:
    """Write a randomised schedule of small moves, with its propensities and its rollback."""
    with progress("Drawing the schedule"):
        drawn = tune.draw_schedule(
            log, spec, days, share=share, step=step, window=window, start=start, model=model, current=current, seed=seed
        )
        schedule, rollback, report = drawn.write(out)
    say(drawn.verdict)
    say(drawn.cost)
    print_reading(drawn.log.left_out, drawn.log.notes)
    say(f"Wrote {schedule}, {rollback} and {report}")


def trial(
    plan: Annotated[Path, typer.Argument(metavar="PLAN_DIR", help="The folder from `tune run` or `tune recommend`.")],
    out: Folder,
    share: Annotated[
        float, typer.Option(help="The part of the units that gets the plan. Larger ones keep the smaller ones' units.")
    ] = 0.5,
    seed: Seed = 0,
) -> None:
    """Draw a randomised trial of a plan, and say how many days it needs."""
    with progress("Drawing the trial"):
        drawn = tune.draw_trial(plan, share, seed)
        drawn.write(out)
    say(drawn.verdict)
    if (together := drawn.summary["neighbours_in_one_arm"]) is not None:
        say(f"By weight, {together:.0%} of the pairs of neighbours are in one arm.")
    say(drawn.length)
    print_reading({}, drawn.notes)
    say(f"Wrote {out / 'trial.csv'}, {out / 'rollback.csv'} and {out / 'report.html'}")


def verify(
    log: Logs,
    spec: SpecFile,
    trial: Annotated[Path, typer.Option(metavar="FILE", help="The trial.csv that was loaded.")],
    start: Annotated[str, typer.Option(metavar="TIME", help="When it was loaded, as 2026-03-11T02:00.")],
    out: Folder,
    exit_status: Annotated[
        bool, typer.Option("--exit-status", help=f"Exit with {ATTENTION} when a person must look, as on `roll back`.")
    ] = False,
) -> None:
    """Measure what a trial's plan really did: roll out, roll back or wait. It can be run every day."""
    from trimtab.tune.data.moments import movement_of

    check_folder(out, "verification")
    with progress("Comparing the arms"):
        result = tune.verify_trial(log, spec, trial, start)
        result.write(out)
    say(str(result))
    for guard in result.decision.guards:
        said = f"{guard.name} is not in the log" if guard.change is None else movement_of(guard.name, guard.change)
        say(f"Guardrail: {said}: {guard.state}.")
    print_reading(result.summary["left_out"], result.summary["notes"])
    say(f"Wrote {out / 'summary.json'} and {out / 'report.html'}")
    if exit_status and result.needs_attention:
        raise typer.Exit(ATTENTION)


def assess(
    log: Logs,
    spec: SpecFile,
    out: Folder,
    units: Annotated[Path | None, typer.Option(metavar="FILE", help="A table of the changed units.")] = None,
    start: Annotated[str | None, typer.Option(metavar="TIME", help="When they were changed.")] = None,
) -> None:
    """Say whether a change that had no trial helped. By default, the log's largest batch of changes."""
    check_folder(out, "assessment")
    with progress("Building the control"):
        result = tune.assess_change(log, spec, units, start)
        result.write(out)
    say(str(result))
    print_reading(result.summary["left_out"], result.summary["notes"])
    say(f"Wrote {out / 'summary.json'} and {out / 'report.html'}")


def step(
    log: Logs,
    spec: SpecFile,
    state: Annotated[Path, typer.Option(metavar="FILE", help="The loop's memory. The first call creates it.")],
    out: Folder,
    share: Annotated[
        float | None, typer.Option(help="The part of the units that take part. At first 0.1, and then as before.")
    ] = None,
    current: Current = None,
    resume: Annotated[bool, typer.Option("--resume", help="Go on after a rollback.")] = False,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Run one night of the closed loop: learn, move the plan and explore. Exits with 3 when a person must look."""
    check_folder(out, "night")
    with connect(scheduler) as executor, progress("Learning from the log"):
        night = tune.step(log, spec, state, share, current=current, seed=seed, resume=resume, executor=executor)
        night.write(out)
    say(night.verdict)
    say(night.measured)
    print_reading(night.summary["left_out"], night.summary["notes"])
    say(f"Wrote {out / 'plan.csv'}, {out / 'changes.csv'} and {out / 'report.html'}")
    if night.needs_attention:
        raise typer.Exit(ATTENTION)


def export(
    plan: Annotated[Path, typer.Argument(metavar="PLAN", help="The folder of a plan or of a trial, or a schedule.")],
    out: Folder,
    current: Annotated[
        Path | None,
        typer.Option(help="The live settings, as a table, or a bulk CM or RAML dump, to check the plan against."),
    ] = None,
    spec: Annotated[
        Path | None, typer.Option(help="A spec with object and attribute names, if the plan's had none.")
    ] = None,
    skip_refused: Annotated[
        bool, typer.Option("--skip-refused", help="Leave out units whose live setting has moved, instead of stopping.")
    ] = False,
) -> None:
    """Write only what changes, as a list and as bulk CM, RAML or MML, with the exact rollback."""
    with progress("Listing the changes"):
        result = tune.export_changes(plan, current, spec=spec, skip_refused=skip_refused)
        result.write(out)
    say(f"{len(result.changes):,} changes to {result.changes['unit'].n_unique():,} units.")
    if len(result.refused):
        say(f"Refused {len(result.refused):,} of the units: see {out / 'refused.csv'}")
    print_reading({}, result.notes)
    names = ["changes.csv", "rollback.csv", *result.files]
    say(f"Wrote {', '.join(names[:6])}{f' and {len(names) - 6} more' * (len(names) > 6)} in {out}")


def register(app: typer.Typer) -> None:
    for command in (init, check, explore, trial, verify, assess, step, export):
        app.command()(command)
