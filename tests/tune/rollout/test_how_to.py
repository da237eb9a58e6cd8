"""Runs the commands of docs/rollout.md as they are written."""

import json
import shutil
from pathlib import Path

import polars as pl
import pytest

DOCS = Path(__file__).parents[3] / "docs"


@pytest.mark.slow
def test_from_exports_to_a_rollout(run_page, tmp_path):
    shutil.copy(DOCS / "examples/network.py", tmp_path)
    said = run_page("docs/rollout.md")
    assert "cannot show any knob's effect" in said and "Exploring 300 units" in said
    result = json.loads((tmp_path / "verdict/summary.json").read_text())
    assert (result["days"], result["off_setting"]) == (7, [])
    assert result["gain_low"] > 0 and result["verdict"] != "roll back"
    assert json.loads((tmp_path / "assessed/summary.json").read_text())["verdict"] == "helped"
    assert 0 < json.loads((tmp_path / "what-if/summary.json").read_text())["changed"] <= 2
    tried, rest, undone = (
        pl.read_csv(tmp_path / name, infer_schema=False)
        for name in ("trial-changes/changes.csv", "rollout/changes.csv", "rollout/rollback.csv")
    )
    assert sorted(tried.rows() + rest.rows()) == sorted(undone.select("unit", "knob", "new", "old").rows())
    assert (tmp_path / "rollout/changes.xml").read_text().count('modifier="update"') == rest["unit"].n_unique() > 0


@pytest.mark.slow
def test_the_nightly_loop(run_page, tmp_path):
    shutil.copy(DOCS / "examples/network.py", tmp_path)
    assert "Night 3: " in run_page("docs/loop.md")
    result = json.loads((tmp_path / "night-3/summary.json").read_text())
    assert 130 < result["taking_part"] < 170 and result["not_arrived"] == []
    assert result["gain_low"] < result["gain_high"]
