"""A simulated LTE network whose truth is known."""

import numpy as np

from trimtab.errors import InputError
from trimtab.sim import policies
from trimtab.sim.cells.layout import TERRAINS, build_layout
from trimtab.sim.cells.network import Network
from trimtab.sim.cells.parameters import KNOBS, STANDARD
from trimtab.sim.world import World

POLICIES = (*policies.POLICIES, "inert")


def simulate(
    cells: int = 300,
    days: int = 9,
    policy: str = "random",
    seed: int = 0,
    terrain: str = "urban",
    extra_counters: int = 0,
    full_ranges: bool = False,
) -> World:
    """A network with its hourly log.

    Under the policy `inert`, settings are random and do nothing. On `rural` terrain many users are at the edge
    of coverage, so turning them away raises the mean throughput. With `full_ranges` the spec allows every value
    of the standard, while the log stays in the operator's window.
    """
    policies.check_name("logging policy", policy, POLICIES)
    policies.check_name("terrain", terrain, list(TERRAINS))
    if cells < 3:
        raise InputError(f"A network needs at least the 3 cells of one site, not {cells}.")
    rng = np.random.default_rng([seed, 0])
    network = Network(
        build_layout(cells, TERRAINS[terrain], rng),
        seed,
        drift=-0.025 if policy == "campaign" else 0.0,
        inert=policy == "inert",
        extra_counters=extra_counters,
        knobs=STANDARD if full_ranges else KNOBS,
    )
    logged_as = "random" if network.inert else policy
    return World.from_history(
        network, policies.daily_settings(logged_as, KNOBS, network.hidden_facts(), days, rng), seed
    )
