"""Models, plans and evaluations, in the library and on the command line."""

import json
import subprocess
import sys
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomli_w
from polars.testing import assert_frame_equal

from tests.tune.paper import fleets
from trimtab import tune
from trimtab.errors import InputError
from trimtab.sim import synthetic
from trimtab.tune.model import hold_seconds
from trimtab.tune.planning.results import Interval

STORED = Path(__file__).parent / "stored"


@pytest.fixture
def files(log, model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log.write_csv("log.csv")
    Path("spec.toml").write_text(tomli_w.dumps(fleets.SPEC))
    model.save("model.trimtab")


def test_the_table_and_its_explanation_agree(plan):
    assert plan.table.columns == ["cell", *fleets.SPEC["knobs"], "status", "reason", "gain", "own_gain"]
    assert plan.table["cell"][7] == "007"
    parts = plan.explanation.group_by("unit").agg(pl.sum("gain")).sort("unit")
    np.testing.assert_allclose(parts["gain"], plan.table.filter(status="changed")["gain"], atol=1e-4)
    assert (plan.explanation["old"] != plan.explanation["new"]).all()
    assert plan.explanation.filter(knob="mode").select("old", "new").unique().rows() == [("fair", "greedy")]


def test_an_illegal_or_unknown_value_never_becomes_a_plan(plan):
    proposal = plan.proposal
    for fault in (
        {"settings": proposal.settings + 0.5},
        {"settings": proposal.settings * np.nan},
        {"gain": proposal.gain * np.nan},
        {"total": Interval(0, -np.inf, 1)},
    ):
        with pytest.raises(RuntimeError, match="no plan is made"):
            replace(plan, proposal=replace(proposal, **fault))
    with pytest.raises(RuntimeError, match="max_changes"):
        replace(plan, spec=plan.spec.model_copy(update={"max_changes": 1}))


def test_a_stored_model_of_version_1_gives_its_plan():
    plan = tune.load(STORED / "paper-1.trimtab").recommend(STORED / "log.csv")
    expected = pl.read_csv(STORED / "plan.csv", schema=plan.table.drop("own_gain").schema)
    assert_frame_equal(plan.table.drop("power", "reason", "own_gain"), expected.drop("power", "reason"), abs_tol=1e-3)
    np.testing.assert_allclose(plan.table["power"], expected["power"], atol=0.05)


def test_current_settings_replace_those_of_the_log(model, log, plan):
    again = model.recommend(log, current=plan.table.select(plan.current.columns))
    assert_frame_equal(again.current, plan.table.select(plan.current.columns))
    assert 0 <= again.summary["gain"] < 1e-3


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        (fleets.spec(reward={"column": "throughput", "goal": "min"}), "reward"),
        (fleets.spec(counters=[]), "counters"),
        (fleets.spec(guardrails={}), "guardrails"),
        (fleets.spec({"tilt": {"max": 9}}), "range of tilt beyond 0 to 4"),
        (fleets.spec({"mode": {"choices": ["greedy", "fair"]}}), "choices of mode"),
        (fleets.spec(method={"members": 3}), "members in"),
        (fleets.SPEC | {"knobs": {"tilt": {"values": [1, 2]}}}, "the knobs"),
    ],
)
def test_a_spec_that_needs_a_new_fit_is_refused(model, log, spec, named):
    with pytest.raises(InputError, match=f"only limits can change.*{named}"):
        model.recommend(log, spec=spec)


def test_holds():
    spelled = ["1h", " 30 MIN", "1h30m", "1.5d", "2w", timedelta(hours=2), None]
    assert [hold_seconds(hold) for hold in spelled] == [3600, 1800, 5400, 129_600, 1_209_600, 7200, None]
    for wrong in ("1", 1, "", "0h", "-1h", "soon", "1mo", "900w", timedelta(0)):
        with pytest.raises(InputError, match="30m, 1h or 7d"):
            hold_seconds(wrong)


def test_an_unknown_method_is_refused(log):
    with pytest.raises(InputError, match="default or paper"):
        tune.fit(log, fleets.SPEC, "best")


def test_evaluation_says_which_rows_the_model_never_saw(model, log, study, plan):
    summary = model.evaluate(log).summary
    assert summary["held_out"]["rows"] == study.held_out.sum()
    assert (summary["held_out"]["which"], summary["held_out"]["seen_by_model"]) == ("kept out of the fit", False)
    assert summary["promised"]["gain"] == plan.summary["gain"] != summary["gain"]
    assert summary["gain"] == pytest.approx(fleets.true_gain(plan, log), abs=0.04)
    assert summary["estimates"]["ips"]["value"] is None
    assert "seldom ran" in summary["estimates"]["ips"]["withheld"]

    later = log.filter(pl.col("time").dt.day() < 6).with_columns(pl.col("time") + timedelta(days=30))
    held_out = model.evaluate(pl.concat([log, later])).summary["held_out"]
    assert held_out["rows_in_estimates"] == len(later) * 3 // 4  # not the last of four days
    assert (held_out["rows"], held_out["which"], held_out["seen_by_model"]) == (
        len(later),
        "logged after the fit",
        False,
    )


@pytest.mark.slow
def test_a_second_opinion_credits_the_knobs_with_what_they_do_through_counters():
    world = synthetic.simulate("smooth", units=100, policy="habits", knobs=4, seed=3)
    model, plan = tune.run(world.log, world.spec | {"method": {"without": ["network"], "width": 16, "members": 2}})
    assert model.evaluate(world.log).summary["gain"] == pytest.approx(world.score(plan.table).gain, rel=0.4)


@pytest.mark.slow
def test_evaluation_admits_that_a_default_model_saw_every_row(log):
    model = tune.fit(log.filter(pl.col("time").dt.day() < 28), fleets.spec(method={"without": ["network"]}))
    summary = model.evaluate(log).summary
    assert summary["held_out"]["seen_by_model"]
    assert "after the fit" in summary["held_out"]["which"]
    assert "may flatter" in summary["notes"][-1]
    assert summary["gain"] == pytest.approx(fleets.true_gain(model.recommend(log), log), abs=0.04)


def test_run_is_fit_and_then_recommend(cli, files, plan):
    paper = ("log.csv", "--spec", "spec.toml", "--method", "paper", "--out")
    ran = cli("tune", "run", *paper, "run")
    assert (ran.status, ran.err) == (0, "")
    assert ran.out.startswith(plan.verdict)
    written = {path.name for path in Path("run").iterdir()}
    assert {"plan.csv", "summary.json", "explain.csv", "report.html", "rollback.csv", "model.trimtab"} <= written
    assert json.loads(Path("run/summary.json").read_text()) == plan.summary

    assert cli("tune", "fit", *paper, "fit/model.trimtab").status == 0
    assert Path("fit/model.trimtab").read_bytes() == Path("run/model.trimtab").read_bytes()
    expected = Path("run/plan.csv").read_bytes()
    assert cli("tune", "recommend", "log.csv", "--model", "run/model.trimtab", "--out", "run").status == 0
    assert Path("run/plan.csv").read_bytes() == expected
    assert Path("run/model.trimtab").exists()


def test_evaluate_writes_its_own_summary_and_never_over_a_plan(cli, files, plan):
    plan.write("plan")
    evaluate = ("tune", "evaluate", "log.csv", "--model", "model.trimtab", "--out")
    assert cli(*evaluate, "plan").status == 2
    assert json.loads(Path("plan/summary.json").read_text()) == plan.summary
    assert "A second ensemble predicts" in cli(*evaluate, "judged").out
    assert "doubly_robust" in json.loads(Path("judged/summary.json").read_text())["estimates"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("recommend log.csv --model cut.trimtab", "cut.trimtab: the model is damaged"),
        ("recommend log.csv --model log.csv", "not a Trimtab model"),
        ("recommend log.csv --model model.trimtab --hold soon", "The hold 'soon'"),
        ("recommend short.csv --model model.trimtab", "throughput"),
        ("run empty.csv --spec spec.toml", "empty.csv"),
        ("fit absent.csv --spec spec.toml", "absent.csv"),
    ],
)
def test_bad_input_gets_one_message_and_no_output(cli, files, log, arguments, message):
    Path("cut.trimtab").write_bytes(Path("model.trimtab").read_bytes()[:-9])
    Path("empty.csv").touch()
    log.drop("throughput").write_csv("short.csv")
    outcome = cli("tune", *arguments.split(), "--out", "out")
    assert outcome.status == 2
    assert message in outcome.err
    assert len(outcome.err.splitlines()) == 1
    assert not Path("out").exists()


def test_the_pipeline_imports_no_jax_until_a_preset_needs_it():
    code = "import sys, trimtab.tune.model; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
