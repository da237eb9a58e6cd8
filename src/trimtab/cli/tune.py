"""`trimtab tune run`, `fit`, `recommend`, `score` and `evaluate`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from trimtab import tune
from trimtab.cli.options import Preset, Scheduler, Seed
from trimtab.cli.output import print_reading, progress, say
from trimtab.io.store.atomic import check_file, check_folder
from trimtab.parallel import connect

if TYPE_CHECKING:
    from trimtab.tune.plan import Plan

app = typer.Typer(help="Learn from a fleet's logs which settings each unit should run.")


Logs = Annotated[list[str], typer.Argument(metavar="LOG...", help="The log: one or more files, or a quoted glob.")]
SpecFile = Annotated[Path, typer.Option("--spec", help="The spec, a TOML file.")]
ModelFile = Annotated[Path, typer.Option("--model", help="A model from `tune fit` or `tune run`.")]
Folder = Annotated[Path, typer.Option("--out", metavar="DIR", help="The folder to write.")]
Method = Annotated[Preset, typer.Option(help="Trimtab's own method, or the published one.")]
Hold = Annotated[
    str | None, typer.Option(help="How long the plan will run, as 1h or 7d. Left out, as long as is usual in the log.")
]
Limits = Annotated[Path | None, typer.Option(help="The model's spec with other limits.")]
Current = Annotated[
    Path | None, typer.Option(help="The live settings, as a table or a bulk CM dump. Left out, each unit's last row.")
]


@app.command()
def run(
    log: Logs,
    spec: SpecFile,
    out: Folder,
    method: Method = Preset.default,
    seed: Seed = 0,
    hold: Hold = None,
    current: Current = None,
    scheduler: Scheduler = None,
) -> None:
    """Learn from a log and make a plan: fit, then recommend."""
    check_folder(out, "plan")
    with connect(scheduler) as executor, progress("Learning from the log") as show:
        model, plan = tune.run(log, spec, method.value, seed, hold, current=current, executor=executor)
        show("Writing the plan")
        plan.write(out, model)
    _print_plan(plan, out)


@app.command()
def fit(
    log: Logs,
    spec: SpecFile,
    out: Annotated[Path, typer.Option(metavar="MODEL", help="The model file to write.")],
    method: Method = Preset.default,
    seed: Seed = 0,
    scheduler: Scheduler = None,
) -> None:
    """Learn from a log, and save the model."""
    from trimtab.tune.model import MODEL_FILE

    check_file(out, MODEL_FILE)
    with connect(scheduler) as executor, progress("Learning from the log"):
        model = tune.fit(log, spec, method.value, seed, executor=executor)
        model.save(out)
    print_reading(model.left_out, model.notes)
    say(f"Wrote {out}")


@app.command()
def recommend(
    log: Logs,
    model: ModelFile,
    out: Folder,
    hold: Hold = None,
    spec: Limits = None,
    current: Current = None,
    scheduler: Scheduler = None,
) -> None:
    """Make a plan for the units of a log, from a saved model."""
    check_folder(out, "plan")
    with connect(scheduler) as executor, progress("Making the plan"):
        plan = tune.load(model).recommend(log, hold, spec=spec, current=current, executor=executor)
        plan.write(out)
    _print_plan(plan, out)


@app.command()
def score(
    log: Logs,
    model: ModelFile,
    plan: Annotated[Path, typer.Option(metavar="FILE", help="A table with the unit and any of the knobs.")],
    out: Folder,
    hold: Hold = None,
    spec: Limits = None,
    current: Current = None,
) -> None:
    """What if? Predict what your own settings, or an edited plan, would do."""
    check_folder(out, "plan")
    with progress("Scoring the settings"):
        scored = tune.load(model).score(log, plan, hold, spec=spec, current=current)
        scored.write(out)
    _print_plan(scored, out)


@app.command()
def evaluate(log: Logs, model: ModelFile, out: Folder, scheduler: Scheduler = None) -> None:
    """Get a second opinion on a model's plan, from another ensemble and from held-out rows."""
    check_folder(out, "evaluation")
    with connect(scheduler) as executor, progress("Training the second ensemble"):
        evaluation = tune.load(model).evaluate(log, executor=executor)
        evaluation.write(out)
    say(str(evaluation))
    print_reading(evaluation.summary["left_out"], evaluation.summary["notes"])
    say(f"Wrote {out / 'summary.json'}")


def _print_plan(plan: "Plan", folder: Path) -> None:
    from trimtab.tune.data.moments import decimals, movement

    say(plan.verdict)
    if plan.summary["changed"] and "expected_to_lose" in plan.summary:
        for name, who in (("own_gain", "In the changed units"), ("neighbours_gain", "In their neighbours")):
            if name in plan.summary and 2 * plan.summary["changed"] < plan.summary["units"]:
                gain = [plan.summary[name + end] for end in ("", "_low", "_high")]
                say(f"{who}, {movement(plan.spec.reward, gain)}.")
        say(f"Expected to get 1% worse or more: {plan.summary['expected_to_lose']:,} of the units.")
    for rail in plan.proposal.guardrails if plan.summary["changed"] else ():
        doubt = "" if rail.resolved else " The log cannot tell whether it holds."
        change, low, high = (f"{each:+.{decimals(rail.change)}%}" for each in rail.change)
        say(f"Guardrail {rail.name}: {change} ({low} to {high}).{doubt}")
    print_reading(plan.summary["left_out"], plan.summary["notes"])
    say(f"Wrote {folder / 'plan.csv'} and {folder / 'report.html'}")
