import numpy as np
import polars as pl
import pytest
import tomli_w

from tests.track.worlds import World, numbers
from trimtab.errors import InputError
from trimtab.track import Tracker


def test_new_limits_keep_the_ledger_the_budget_and_decisions_without_a_reading(tmp_path, cli):
    world, state = World(max_dear_time=0.2, prices=[5, 10, 30]), tmp_path / "state"
    tracker = world.tracker()
    world.play(tracker, 6)
    pending = tracker.decide(world.ahead(24).with_columns(pl.col("target") - 0.03))
    tracker.save(state)
    changes = {"max_dear_time": 0.02, "prices": [5, 10, 20], "barred": {"High": ["00:00-12:00"]}}
    (tmp_path / "spec.toml").write_text(tomli_w.dumps(world.spec | changes))
    said = cli("track", "update", "--state", state, "--spec", tmp_path / "spec.toml").out
    assert all(part in said for part in ("max_dear_time: 0.2 -> 0.02", "High is barred", "paid back after"))
    updated = Tracker.open(state)
    assert updated.ledger().equals(tracker.ledger())
    assert (updated.dear_time, updated.verify().summary) == (tracker.dear_time, tracker.verify().summary)
    assert updated.observe(world.send(pending)).undecided == 0
    assert world.play(updated, 3)["High"].sum() == 0
    assert "has that spec already" in cli("track", "update", "--state", state, "--spec", tmp_path / "spec.toml").out


def test_a_looser_limit_earns_nothing_for_the_past():
    world = World(max_dear_time=0.0, holdout=0)
    tracker = world.tracker()
    world.play(tracker, 5)
    tracker.update(world.spec | {"max_dear_time": 0.1})
    assert 0.05 < tracker.decide(world.ahead(24).with_columns(target=0.0))["High"].mean() <= 0.1


def test_group_sizes_change_in_place():
    world = World(effect=[(0.1, 0, -0.1)] * 2)
    tracker = world.tracker()
    tracker.update(world.spec | {"group": "group", "size": "homes", "sizes": {"g0": 300}})
    shares = tracker.decide(world.ahead(1))
    assert shares["homes"].to_list() == [300, 100]
    assert shares["expected_total"][0] == pytest.approx(shares["expected"].to_numpy() @ [0.75, 0.25])


@pytest.mark.parametrize("method", [{"rebound": "2h"}, {"response_size": 0.2}])
def test_a_new_method_gives_what_a_new_tracker_would(method):
    world = World()
    tracker = world.tracker()
    world.spec |= {"method": method}
    tracker.update(world.spec)
    expected = world.tracker().decide(world.ahead(24))
    np.testing.assert_allclose(numbers(tracker.decide(world.ahead(24))), numbers(expected), atol=1e-8)


@pytest.mark.parametrize("change", [{"tariffs": ["Normal", "High"]}, {"clock": "CET"}, {"covariates": []}])
def test_what_gives_the_ledger_its_meaning_cannot_change(change):
    world = World()
    with pytest.raises(InputError, match=f"{next(iter(change))} was"):
        world.tracker().update(world.spec | change)
