"""`trimtab demo`, on a network small enough for a test."""

import json
from functools import partial

import polars as pl

from trimtab.sim import cells


def test_the_cells_demo_prints_the_promised_gain_beside_the_true_one(cli, tmp_path, monkeypatch, few_members):
    monkeypatch.setattr(cells, "simulate", partial(cells.simulate, 60))
    outcome = cli("demo", "cells", "--out", tmp_path)
    assert (outcome.status, outcome.err) == (0, "")
    promised = json.loads((tmp_path / "plan/summary.json").read_text())["gain"]
    true = cells.simulate(policy="habits").score(pl.read_csv(tmp_path / "plan/plan.csv")).gain
    assert f"Promised gain in throughput: {promised:+.1%}" in outcome.out
    assert f"True gain in throughput:     {true:+.1%}" in outcome.out
    assert all((tmp_path / name).exists() for name in ("log.csv", "spec.toml", "plan/report.html"))


def test_a_demo_does_not_replace_other_output(cli, tmp_path):
    assert cli("simulate", "fleet", "--units", 2, "--days", 1, "--out", tmp_path / "tariffs").status == 0
    outcome = cli("demo", "--out", tmp_path)
    assert outcome.status == 2
    assert not (tmp_path / "cells").exists()
