"""What an edited plan is worth, from the model and the log that its folder was made from."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from trimtab.errors import InputError
from trimtab.tune.data.gather import gather
from trimtab.tune.data.moments import movement, movement_of
from trimtab.tune.plan import Plan
from trimtab.tune.rollout.changes import StoredPlan


def score_edited(folder: Path, edited: StoredPlan) -> tuple[Plan | None, list[str]]:
    """The plan as it is now, or None where its sources are gone, and notes that say so."""
    try:
        plan = _score(folder, edited)
    except InputError as error:
        why = f"The plan was edited, and cannot be scored afresh. {error}"
        return None, [f"{why} `trimtab tune score` gives an edited plan a folder of its own."]
    said = [f"The plan was edited. Scored afresh, {movement(plan.spec.reward, plan.proposal.total)}."]
    for rail in plan.proposal.guardrails:
        doubt = "" if rail.resolved else " The log does not show that this guardrail holds."
        said.append(f"With the edit, {movement_of(rail.name, rail.change)}.{doubt}")
    if plan.proposal.outside is not None and (outside := np.count_nonzero(plan.proposal.outside)):
        said.append(
            f"The log has no evidence on the new settings of {outside:,} of the units, so their gain is a guess."
        )
    return plan, said


def _score(folder: Path, edited: StoredPlan) -> Plan:
    from trimtab.tune.model import WhatIf, load

    record, origin = edited.record, edited.record.origin
    if origin is None or not origin.logs or not origin.model:
        raise InputError("Its model or its log was not in a file.")
    model, fleet = load(folder.resolve() / origin.model), record.fleet
    if model.digest != origin.digest and origin.digest:
        raise InputError(f"{origin.model} is no longer the model that made it.")
    # A log that has grown since is read as far as the plan saw it.
    log = gather([folder.resolve() / name for name in origin.logs], record.spec, expected=fleet.units, until=record.end)
    if (log.units, log.end) != (fleet.units, record.end):
        raise InputError("The log's files no longer hold the units and days that it was made from.")
    log = replace(log, current=fleet.current, unobserved=fleet.unobserved).held_for(origin.hold)
    return WhatIf(model, log, record.spec, origin.hold).score_settings(edited.settings)
