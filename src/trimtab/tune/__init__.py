"""Learn from a fleet's logs which settings each unit should run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trimtab.tune.model import Model, WhatIf, fit, load, run
    from trimtab.tune.plan import Plan
    from trimtab.tune.rollout.assess import Assessment, assess_change
    from trimtab.tune.rollout.check import Findings, check_log
    from trimtab.tune.rollout.drafting.init import draft_spec
    from trimtab.tune.rollout.explore import Exploration, draw_schedule
    from trimtab.tune.rollout.export import Export, export_changes
    from trimtab.tune.rollout.loop.night import Night
    from trimtab.tune.rollout.loop.step import step
    from trimtab.tune.rollout.trial import Trial, draw_trial
    from trimtab.tune.rollout.verify import Verification, verify_trial

# Each name's module is imported on first use, which keeps `--help` quick.
_HOMES = {
    "Model": "model",
    "Plan": "plan",
    "WhatIf": "model",
    "fit": "model",
    "load": "model",
    "run": "model",
    "draft_spec": "rollout.drafting.init",
    "Findings": "rollout.check",
    "check_log": "rollout.check",
    "Exploration": "rollout.explore",
    "draw_schedule": "rollout.explore",
    "Trial": "rollout.trial",
    "draw_trial": "rollout.trial",
    "Verification": "rollout.verify",
    "verify_trial": "rollout.verify",
    "Assessment": "rollout.assess",
    "assess_change": "rollout.assess",
    "Night": "rollout.loop.night",
    "step": "rollout.loop.step",
    "Export": "rollout.export",
    "export_changes": "rollout.export",
}

__all__ = [
    "Assessment",
    "Exploration",
    "Export",
    "Findings",
    "Model",
    "Night",
    "Plan",
    "Trial",
    "Verification",
    "WhatIf",
    "assess_change",
    "check_log",
    "draft_spec",
    "draw_schedule",
    "draw_trial",
    "export_changes",
    "fit",
    "load",
    "run",
    "step",
    "verify_trial",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
