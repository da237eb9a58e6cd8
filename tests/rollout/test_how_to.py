"""Runs the commands of docs/rollout.md as they are written."""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import polars as pl

DOCS = Path(__file__).parents[2] / "docs"


def test_from_exports_to_a_rollout(tmp_path):
    script = "\n".join(re.findall(r"^```sh\n(.*?)^```", (DOCS / "rollout.md").read_text(), re.DOTALL | re.MULTILINE))
    shutil.copy(DOCS / "examples/network.py", tmp_path)
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-e", "-c", script], cwd=tmp_path, env=os.environ | {"PATH": path}, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert "cannot show any knob's effect" in done.stdout and "Exploring 300 units" in done.stdout
    result = json.loads((tmp_path / "verdict/summary.json").read_text())
    assert (result["days"], result["off_setting"]) == (7, [])
    assert result["gain_low"] > 0 and result["verdict"] != "roll back"
    tried, rest, undone = (
        pl.read_csv(tmp_path / name, infer_schema=False)
        for name in ("trial-changes/changes.csv", "rollout/changes.csv", "rollout/rollback.csv")
    )
    assert sorted(tried.rows() + rest.rows()) == sorted(undone.select("unit", "knob", "new", "old").rows())
    assert (tmp_path / "rollout/changes.xml").read_text().count('modifier="update"') == rest["unit"].n_unique() > 0
