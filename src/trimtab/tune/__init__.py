"""Learn from a fleet's logs which settings each unit should run."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trimtab.tune.model import Model, fit, load, run
    from trimtab.tune.plan import Plan

# Each name's module is imported on first use, which keeps `--help` quick.
_HOMES = {
    "Model": "model",
    "Plan": "plan",
    "fit": "model",
    "load": "model",
    "run": "model",
}

__all__ = ["Model", "Plan", "fit", "load", "run"]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return sorted(_HOMES)
