"""`trimtab demo`: each job on generated data, with what it promised beside the truth."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer

from trimtab.cli.options import Seed
from trimtab.cli.output import progress, say
from trimtab.io.store.atomic import check_folder, new_folder


class Job(StrEnum):
    cells = "cells"
    tariffs = "tariffs"


def register(root: typer.Typer) -> None:
    root.command()(demo)


def demo(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder to write. With both jobs, each gets one in it.")],
    job: Annotated[Job | None, typer.Argument(help="The job to run. Left out, both.")] = None,
    seed: Seed = 0,
) -> None:
    """Run a job on generated data, and leave its input as an example."""
    folders = {job: out} if job else {each: out / each for each in Job}
    for each, folder in folders.items():
        check_folder(folder, f"{each} demo")
    for each, folder in folders.items():
        with progress(f"Running the {each} demo"), new_folder(folder, f"{each} demo") as staged:
            lines = _cells(staged, folder, seed) if each == Job.cells else _tariffs(staged, folder, seed)
        say("\n  ".join(lines))


def _cells(staged: Path, folder: Path, seed: int) -> list[str]:
    from trimtab import tune
    from trimtab.sim.cells import simulate

    world = simulate(policy="habits", seed=seed)
    model, plan = tune.run(*world.write(staged), seed=seed)
    plan.write(staged / "plan", model)
    promised, true = plan.proposal.total, world.score(plan.table)
    return [
        f"Cells: a simulated LTE network of {len(world.units)} cells that engineers have set by habit, "
        f"with {len(world.days)} days of their small changes.",
        f"The plan changes {plan.summary['changed']} cells.",
        f"Promised gain in throughput: {promised.value:+.1%} "
        f"(95% interval {promised.low:+.1%} to {promised.high:+.1%})",
        f"True gain in throughput:     {true.gain:+.1%} (drop rate {true.guardrail:+.1%}, users {true.served:+.1%})",
        f"Report: {folder / 'plan' / 'report.html'}",
        f"Example input: {folder / 'log.csv'} and {folder / 'spec.toml'}",
    ]


def _tariffs(staged: Path, folder: Path, seed: int) -> list[str]:
    from trimtab.sim.demand_demo import run_demo

    summary = run_demo(staged, seed)
    learned, true = (
        ", ".join(f"{tariff} {change:+.1%}" for tariff, change in summary[key].items())
        for key in ("response_learned", "response_true")
    )
    return [
        "Tariffs: a simulated population of homes, steered towards a smoother day with no rise in bills.",
        summary["verdict"],
        f"Learned effect on load: {learned}",
        f"True effect on load:    {true}",
        f"Report: {folder / 'report.html'}",
        f"Example input: {folder / 'history.csv'} and {folder / 'spec.toml'}",
    ]
