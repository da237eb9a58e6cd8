import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest

from trimtab import tune
from trimtab.errors import InputError
from trimtab.sim import cells, synthetic
from trimtab.tune.data.gather import gather
from trimtab.tune.spec.schema import load_spec


@pytest.mark.parametrize("policy", ["random", "rare", "fixed"])
def test_on_the_simulator_only_the_reward_is_left_to_name(cli, tmp_path, policy):
    world = cells.simulate(30, 3, policy)
    [log], path = world.write(tmp_path).logs, tmp_path / "draft.toml"
    assert cli("tune", "init", log, "--out", path).status == 0
    assert "goal" in cli("tune", "check", log, "--spec", path).err
    path.write_text(
        path.read_text().replace('column = ""', 'column = "throughput"').replace('goal = ""', 'goal = "max"')
    )
    spec, true = load_spec(path), world.spec
    assert (spec.unit, spec.time, spec.static, list(spec.knobs)) == (
        "cell",
        "time",
        true["static"],
        list(true["knobs"]),
    )
    assert (spec.counters, spec.reward.weight) == ([*true["counters"], "drop_rate"], "users")
    gathered = gather(log, spec)
    assert spec.space.is_listed(gathered.rows().settings).all() and gathered.neighbours is not None
    assert cli("tune", "init", log, "--out", path).status == 2


def test_awkward_columns_make_a_spec_that_loads(tmp_path):
    rng, hours = np.random.default_rng(0), np.tile(np.arange(72), 4)
    frame = pl.DataFrame(
        {
            "when": pl.Series(hours * 3_600_000).cast(pl.Datetime("ms")),
            "id": np.repeat([11, 12, 13, 14], 72),
            'say "a"\n[b]': np.where(hours < 30, "on", "off"),
            "rare faults": rng.random(288) < 0.03,
            "y": rng.random(288),
        }
    ).cast({"rare faults": pl.Int64})
    tune.draft_spec(frame, reward="y", goal="min").write(tmp_path / "spec.toml")
    spec = load_spec(tmp_path / "spec.toml")
    assert (spec.unit, spec.counters, spec.space.choices) == ("id", ["rare faults"], [["off", "on"]])
    with pytest.raises(InputError, match="--time"):
        tune.draft_spec(frame.drop("when"))


@pytest.mark.parametrize("name", ["p95_ms", "rate", "throughput_time"])
def test_a_goal_is_never_guessed(world, tmp_path, name):
    tune.draft_spec(world.log.rename({"reward": name}), reward=name).write(tmp_path / "spec.toml")
    with pytest.raises(InputError, match="goal"):
        load_spec(tmp_path / "spec.toml")


def test_exports_as_they_come_need_no_glue(cli, world, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    knobs, number = list(world.spec["knobs"]), pl.col("unit").str.slice(1).cast(int)
    log = world.log.select(
        "time", "unit", "users", PCI=number * 7, bits=pl.col("reward") * 9, secs=pl.col("strain") + 9
    )
    log.write_csv("log.csv")
    world.current.write_csv("dump.csv")
    world.current.select(Name="unit", eNodeBId=number // 3, physCellId=number, grid=number % 7).write_csv("sites.csv")
    days = [
        f"2026-03-0{day},U01,U0{other},{count}\n" for day, count in enumerate((20, 65535, 30), 2) for other in (2, 3)
    ]
    Path("ho.csv").write_text("Date,Source,Target,HO Attempts\n" + "".join(days))
    files = "--settings dump.csv --settings-date 2026-03-02 --static-table sites.csv --neighbours ho.csv"
    done = cli(*f"tune init log.csv {files} --goal max --out spec.toml".split(), "--reward", "bits / secs")
    assert done.status == 0, done.err
    spec = load_spec("spec.toml")
    assert (spec.reward.expression, spec.counters, spec.static) == ("bits / secs", ["users"], ["grid"])
    assert list(spec.knobs) == knobs and spec.neighbour_table.rows() == [("U01", "U02", 50), ("U01", "U03", 50)]
    assert len(gather("log.csv", spec).rows()) == len(log)
    table = {"files": "sites.csv", "unit": "Name", "columns": {"site": "eNodeBId"}}
    assert gather(world.log, load_spec(world.spec | {"static": ["site"], "static_table": table})).facts["site"][5] == 2


def test_a_dump_and_a_change_log_may_name_their_columns_differently(world, tmp_path):
    (tmp_path / "dump.csv").write_text("Cell Name,Taken,tilt\nU01,2026-03-05,6\nU02,2026-03-05,4\n")
    (tmp_path / "cm.csv").write_text("Changed At,MO,Parameter,Old Value,New Value\n2026-03-03,U01,tilt,5,6\n")
    log, files = world.log.select("unit", "time", "reward"), [tmp_path / "dump.csv", tmp_path / "cm.csv"]
    tune.draft_spec(log, settings=files, reward="reward", goal="max", folder=tmp_path).write(tmp_path / "spec.toml")
    assert gather(log, load_spec(tmp_path / "spec.toml")).rows().settings[::24, 0].tolist() == [5, 6, 6, 6, 4, 4, 4, 4]


def test_check_names_what_is_wrong_with_a_log(tmp_path, browser):
    world = synthetic.simulate("smooth", 40, 6, "random", knobs=6)
    day = pl.col("time").dt.day()
    log = world.log.with_columns(
        knob_2=pl.col("knob_1"),
        knob_3=pl.lit(1),
        knob_4=day // 2,
        bits=pl.col("reward") * 3600,
        strain=pl.when(day > 3).then("strain"),
    ).filter((pl.col("unit") != "U07") | (day != 4))
    found = tune.check_log(log, world.spec | {"counters": ["users", "bits", "strain"]})
    assert (found.together, found.leaks) == ([("knob_1", "knob_2")], ["bits"])
    assert found.knobs["detectable_gain"].is_null().to_list() == [True, True, True, True, False, False]
    for words in (
        "speak for them: 'knob_3'",
        "from drift: 'knob_4'",
        "24 rows",
        "1 d, in 'U07'",
        "'strain' is missing in 3",
    ):
        assert words in str(found)
    found.write(tmp_path / "check")
    assert json.loads((tmp_path / "check/summary.json").read_text())["smallest_gain"] == found.smallest_gain
    assert "move together" in browser(tmp_path / "check/report.html").inner_text("body")


def test_counters_that_leak_only_together(world):
    seconds = np.exp(np.random.default_rng(0).normal(size=len(world.log)))
    log = world.log.with_columns(seconds=seconds, bits=pl.col("reward") * seconds)
    found = tune.check_log(log, world.spec | {"counters": ["users", "bits", "seconds"]})
    assert (found.leaks, found.smallest_gain) == (["bits", "seconds"], None)
    assert "tune explore" in found.verdict


def test_the_detectable_gain_matches_the_scatter_of_estimates():
    """Where knobs do nothing, what a plain regression finds is noise, and 2.8 of its spreads can be detected."""
    slopes, said = [], []
    for seed in range(8):
        world = synthetic.simulate("none", 40, 5, "random", seed)
        knobs, days = (
            list(world.spec["knobs"]),
            world.log.group_by("unit", pl.col("time").dt.day()).agg(pl.col("^knob.*|reward$").mean()),
        )
        own = days.select(
            "time",
            pl.col(knobs) - pl.col(knobs).mean().over("unit"),
            y=pl.col("reward") / pl.col("reward").mean().over("unit"),
        )
        x, y = own.select(knobs).to_numpy(), own.select(pl.col("y") - pl.col("y").mean().over("time"))["y"].to_numpy()
        slopes += list(np.linalg.lstsq(x, y)[0] * 2 * x.std(axis=0))
        said += tune.check_log(world.log, world.spec).knobs["detectable_gain"].to_list()
    assert np.mean(said) == pytest.approx(2.8 * np.std(slopes), rel=0.3)
