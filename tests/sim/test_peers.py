"""The peers that need no further library, and the harness's arithmetic."""

import polars as pl
import pytest

from benchmarks.compare import summarise
from benchmarks.peers.__main__ import run
from trimtab.sim import cells, synthetic


def plan_of(peer, world, folder):
    (log,), spec = world.write(folder)
    run(peer, log, spec, folder / peer)
    return pl.read_csv(folder / peer / "plan.csv")


@pytest.mark.parametrize(("peer", "least"), [("single", 0.7), ("logged", 0.25)])
def test_a_simple_peer_gets_a_fair_share(tmp_path, peer, least):
    world = synthetic.simulate("smooth", units=150)
    assert world.score(plan_of(peer, world, tmp_path)).gain > least * world.score(world.best_plan()).gain


@pytest.mark.parametrize("peer", ["single", "logged"])
def test_a_peer_keeps_to_max_change(tmp_path, peer):
    world = cells.simulate(30, days=5)
    assert (plan_of(peer, world, tmp_path)["tilt"] - world.current["tilt"]).abs().max() == 4


def test_lost_gain_is_measured_against_the_best_peers_mean():
    methods, shares = ["default", "single", "single", "logged"], [0.9, 0.5, 0.7, 0.2]
    table = summarise(pl.DataFrame({"world": "lte", "method": methods, "seed": [0, 0, 1, 0], "share": shares}))
    assert table["lost"].to_list() == pytest.approx([0.25, 1, 2])
