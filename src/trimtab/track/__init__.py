"""Split customers across tariffs so that their load follows a target."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from trimtab.track.customers.assign import assign_tariffs
    from trimtab.track.customers.export import export_events
    from trimtab.track.customers.group import group_meters
    from trimtab.track.tracker import Tracker

_HOMES = {
    "Tracker": "track.tracker",
    "assign_tariffs": "track.customers.assign",
    "export_events": "track.customers.export",
    "group_meters": "track.customers.group",
    "simulate_tracking": "sim.demand_simulation",
}
__all__ = ["Tracker", "assign_tariffs", "export_events", "group_meters", "simulate_tracking"]


def __getattr__(name: str) -> Any:
    """Each call loads only the libraries that it needs."""
    if name in _HOMES:
        return getattr(import_module(f"trimtab.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
