"""The examples of the manual run as they are written."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

from trimtab.track import Tracker


@pytest.mark.slow
def test_the_readme(run_page, cli, tmp_path):
    # This stands for the page's first block, without the installation.
    assert cli("demo", "--out", tmp_path / "out/demo").status == 0
    run_page("README.md", skip=1)
    assert pl.read_csv(tmp_path / "out/plan/plan.csv")["status"].eq("changed").any()
    assert len(pl.read_csv(tmp_path / "out/shares.csv")) == 48


@pytest.mark.slow
def test_tune_a_fleet(run_page, tmp_path):
    assert "of 90 units. By the model" in run_page("docs/tune.md")
    holds = [json.loads((tmp_path / name / "summary.json").read_text())["hold_seconds"] for name in ("hourly", "daily")]
    assert holds == [3600, 86_400]


@pytest.mark.slow
def test_steer_load_with_tariffs(run_page, tmp_path):
    assert "Readings: 48 new" in run_page("docs/track.md")
    assert json.loads((tmp_path / "demo/trial/summary.json").read_text())["runs"] == 4


@pytest.mark.slow
def test_from_meters_to_events(run_page, tmp_path):
    assert "g1: 10 meters" in run_page("docs/customers.md")
    assert sum(len(event["targets"]) for event in json.loads((tmp_path / "demo/events.json").read_text())) == 40


def test_backing_up_a_state(run_page, tmp_path):
    shutil.copy(Path(__file__).parent / "track/ledger/fixtures/state-1.sqlite", tmp_path / "state.db")
    run_page("docs/files.md")
    assert Tracker.open(tmp_path / "backup.db").ledger().equals(Tracker.open(tmp_path / "state.db").ledger())
