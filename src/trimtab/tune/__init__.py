"""Learn from a fleet's logs which settings each unit should run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trimtab.tune.check import Findings, check_log
    from trimtab.tune.explore import Exploration, draw_schedule
    from trimtab.tune.export import Export, export_changes
    from trimtab.tune.init import draft_spec
    from trimtab.tune.model import Model, fit, load, run
    from trimtab.tune.plan import Plan
    from trimtab.tune.trial import Trial, draw_trial
    from trimtab.tune.verify import Verification, verify_trial

# Each name's module is imported on first use, which keeps `--help` quick.
_HOMES = {
    "Model": "model",
    "Plan": "plan",
    "fit": "model",
    "load": "model",
    "run": "model",
    "draft_spec": "init",
    "Findings": "check",
    "check_log": "check",
    "Exploration": "explore",
    "draw_schedule": "explore",
    "Trial": "trial",
    "draw_trial": "trial",
    "Verification": "verify",
    "verify_trial": "verify",
    "Export": "export",
    "export_changes": "export",
}

__all__ = [
    "Exploration",
    "Export",
    "Findings",
    "Model",
    "Plan",
    "Trial",
    "Verification",
    "check_log",
    "draft_spec",
    "draw_schedule",
    "draw_trial",
    "export_changes",
    "fit",
    "load",
    "run",
    "verify_trial",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
