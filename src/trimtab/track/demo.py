"""Moved to `trimtab.sim.demand_demo`."""

from trimtab.sim.demand_demo import run_demo as run_demo
