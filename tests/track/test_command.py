import os
import subprocess
import sys

import numpy as np
import polars as pl
import pytest
import tomli_w

from tests.track.worlds import World, numbers
from trimtab.track import Tracker


@pytest.fixture
def world(tmp_path, monkeypatch, cli):
    monkeypatch.chdir(tmp_path)
    world = World(prices=[5, 10, 30], tariffs=["<script>alert(1)</script>", "Normal", "High"])
    world.history.write_csv("history.csv")
    (tmp_path / "spec.toml").write_text(tomli_w.dumps(world.spec))
    assert cli("track", "start", "history.csv", "--spec", "spec.toml", "--state", "state").status == 0
    return world


def test_the_commands_decide_as_the_library_does_and_the_report_draws(world, cli, browser):
    assert "No period" in cli("track", "report", "--state", "state", "--out", "empty.html").out
    library = world.tracker()
    for _ in range(14):
        world.ahead(24).write_csv("periods.csv")
        outcome = cli("track", "decide", "periods.csv", "--state", "state", "--out", "shares.csv")
        shares = pl.read_csv("shares.csv", try_parse_dates=True)
        np.testing.assert_allclose(numbers(shares), numbers(library.decide(world.ahead(24))), atol=1e-9)
        world.send(shares).write_csv("readings.csv")
        assert "24 new" in cli("track", "observe", "readings.csv", "--state", "state").out
        library.observe("readings.csv")
    assert "bill" in outcome.out
    assert "tariffs changed load by" in cli("track", "report", "--state", "state", "--out", "report.html").out
    page = browser("report.html")
    assert page.locator(".js-plotly-plot").count() == 3
    assert "<script>alert(1)</script>" in page.inner_text("body")


def test_start_does_not_overwrite(world, cli, tmp_path):
    before = (tmp_path / "state").read_bytes()
    outcome = cli("track", "start", "history.csv", "--spec", "spec.toml", "--state", "state")
    assert (outcome.status, (tmp_path / "state").read_bytes()) == (2, before)
    assert "not overwritten" in outcome.err


@pytest.mark.parametrize("out", ["state", ".", "history.csv/shares.csv"])
def test_shares_that_cannot_be_written_are_not_recorded(world, cli, out):
    world.ahead(24).write_csv("periods.csv")
    assert cli("track", "decide", "periods.csv", "--state", "state", "--out", out).status == 2
    assert len(Tracker.open("state").ledger()) == world.start


def test_a_bad_history_leaves_no_state(world, cli, tmp_path):
    world.history.drop("kwh").write_csv("history.csv")
    outcome = cli("track", "start", "history.csv", "--spec", "spec.toml", "--state", "other")
    assert outcome.status == 2
    assert "history.csv" in outcome.err
    assert "kwh" in outcome.err
    assert sorted(path.name for path in tmp_path.iterdir()) == ["history.csv", "spec.toml", "state"]


def test_a_days_commands_need_neither_jax_nor_a_home(world):
    world.ahead(24).write_csv("periods.csv")
    world.readings(world.now, world.now + 24).write_csv("readings.csv")
    pl.DataFrame({"customer": ["a", "b"]}).write_csv("customers.csv")
    commands = [
        "forecast periods.csv --out offer.csv",
        "decide periods.csv --out shares.csv",
        "assign shares.csv --customers customers.csv --out tariffs.csv",
        "export tariffs.csv --program p --scale 0.01 --out events.json",
        "observe readings.csv",
        "verify --out delivery",
        "report --out report.html",
    ]
    script = f"""
import sys
from trimtab.cli import app
app._cache_compiled_code()
assert not any(app.run(f"track {{command}} --state state".split()) for command in {commands})
assert "jax" not in sys.modules
"""
    homeless = os.environ | {"HOME": os.devnull, "XDG_CACHE_HOME": ""}
    done = subprocess.run([sys.executable, "-c", script], env=homeless, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
