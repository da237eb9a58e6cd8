import json
import shutil

import numpy as np
import polars as pl
import pytest

from trimtab import tune
from trimtab.errors import InputError
from trimtab.sim import synthetic


@pytest.fixture(scope="module")
def world():
    return synthetic.simulate("lopsided", units=80, days=9, policy="random", knobs=4)


@pytest.fixture(scope="module")
def project(world, tmp_path_factory):
    folder = tmp_path_factory.mktemp("score") / "project"
    world.write(folder)
    spec = world.spec | {"method": {"families": ["additive"]}, "frozen": ["U03"]}
    model, plan = tune.run(folder / "log.csv", spec)
    plan.write(folder / "plan", model)
    return folder, model, plan


def test_a_plan_scores_as_it_promised(world, project):
    _, model, plan = project
    scored = model.score(world.log, plan.table)
    assert scored.summary["gain"] == pytest.approx(plan.summary["gain"], abs=1e-4)
    assert scored.table.drop("reason", "outside_data").equals(plan.table.drop("reason"))
    assert not scored.table["outside_data"].any()


@pytest.mark.parametrize("step", [-1, 1])
def test_a_step_of_one_knob_is_near_the_truth_and_the_rest_stays(world, project, step):
    top = world.spec["knobs"]["knob_1"]["max"]
    table = world.current.filter(pl.col("unit") != "U03").select("unit", (pl.col("knob_1") + step).clip(0, top))
    scored = project[1].score(world.log, table.to_pandas())
    assert scored.summary["gain"] == pytest.approx(world.score(table).gain, abs=0.01)
    assert set(scored.explanation["knob"]) == {"knob_1"}
    change = scored.summary["reward_now"] * scored.summary["gain"]
    assert scored.summary["reward_change"] == pytest.approx(change, rel=1e-2)


def test_a_file_typed_by_hand(world, project, cli, tmp_path):
    now = world.current.row(0, named=True)
    typed = f"What if\n\nUnit;Knob 2;knob_1;why\nU01;{abs(now['knob_2'] - 1):.0f},0;;a guess\n"
    (tmp_path / "what-if.csv").write_text(typed, "utf-16")
    folder = project[0]
    files = ("--model", folder / "plan/model.trimtab", "--plan", tmp_path / "what-if.csv", "--out", tmp_path / "out")
    said = cli("tune", "score", folder / "log.csv", *files)
    assert "Change 1 of 80 units" in said.out and "no such knob: 'why'" in said.out + said.err
    assert tune.export_changes(tmp_path / "out").changes.select("unit", "knob").rows() == [("U01", "knob_2")]


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"unit": ["U01"], "knob_1": [99]}, "'U01' has knob_1 99, where its limits leave 0 to"),
        ({"unit": ["U01"], "knob_1": [2.5]}, "knob_1 2.5, which is not one of its values"),
        ({"unit": ["U03", "U04"], "knob_1": [0, 0], "knob_2": [0, 0]}, "'U03' may not change, as"),
        ({"unit": ["U1"], "knob_1": [2]}, "no unit 'U1'. Did you mean"),
        ({"unit": ["U01"], "knob_1": [2], "knobb_2": [2]}, "'knobb_2' is no knob. Did you mean 'knob_2'"),
        ({"unit": ["U01"], "tilt": [2]}, "no column for any knob"),
    ],
)
def test_a_wrong_table_is_refused_with_its_cause(world, project, table, message):
    with pytest.raises(InputError, match=f"^The plan: .*{message}"):
        project[1].score(world.log, pl.DataFrame(table))


def test_trial_and_export_score_an_edit_afresh_in_a_copied_project_whose_log_has_grown(world, project, tmp_path):
    folder, (original, model, plan) = tmp_path / "copy", project
    shutil.copytree(original, folder)
    thinned = plan.table.with_columns(
        status=pl.when(pl.int_range(80) % 2 == 0).then("status").otherwise(pl.lit("kept"))
    )
    thinned.write_csv(folder / "plan/plan.csv")
    world.run(world.best_plan(), 2).log.write_csv(folder / "log.csv", datetime_format="%Y-%m-%d %H:%M")
    scored, trial = model.score(world.log, thinned), tune.draw_trial(folder / "plan")
    assert trial.summary["promised_gain"] == pytest.approx(scored.summary["gain"], abs=1e-5)
    assert 0 < trial.summary["promised_gain"] < 0.8 * json.loads((folder / "plan/summary.json").read_text())["gain"]
    assert np.allclose(trial.table["gain"], scored.table["gain"], atol=1e-5)
    assert f"rises by {scored.summary['gain']:.1%}" in " ".join(tune.export_changes(folder / "plan").notes)
    (folder / "log.csv").unlink()
    trial = tune.draw_trial(folder / "plan")
    assert trial.summary["promised_gain"] is None and "cannot be scored afresh" in trial.notes[-1]
