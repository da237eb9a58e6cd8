import shutil
from datetime import datetime, timedelta

import numpy as np
import polars as pl
import pytest

from trimtab import tune
from trimtab.errors import InputError
from trimtab.sim import synthetic
from trimtab.tune.data.gather import gather
from trimtab.tune.planning.allowed import Allowed
from trimtab.tune.spec.schema import load_spec

ROW, DAY = pl.int_range(pl.len()), pl.col("time").dt.day()


@pytest.fixture(scope="module")
def world():
    return synthetic.simulate("lopsided", units=20, days=6, policy="random", knobs=2)


@pytest.fixture(scope="module")
def log(world):
    return world.log.with_columns(drops=pl.col("users") / 50, calls=pl.col("users") * 3)


def read(world, log, **keys):
    rails = {"rate": {"expression": "drops / calls", "goal": "min", "weight": "calls"}}
    spec = load_spec(world.spec | {"guardrails": rails} | keys)
    return spec, gather(log, spec)


def spoil(log, column, where, value):
    return log.with_columns(pl.when(where).then(value).otherwise(column).alias(column))


@pytest.mark.parametrize("column", ["reward", "users", "drops", "calls", "strain"])
@pytest.mark.parametrize("kind", ["code", "wrap", "units", "dead"])
def test_a_spoiled_log_reads_as_one_with_blanks_there(world, log, column, kind):
    where, value = {
        "code": (ROW % 301 == 7, -999),
        "wrap": (ROW % 301 == 7, pl.col(column) - 2**32),
        "units": (DAY == 4, pl.col(column) * 1000),
        "dead": ((pl.col("unit") == "U03") & DAY.is_between(3, 5), 0),
    }[kind]
    dirty, blank = (read(world, spoil(log, column, where, each))[1] for each in (value, None))
    for name, array in vars(blank.every_hour().rows()).items():
        assert np.array_equal(getattr(dirty.every_hour().rows(), name), array, equal_nan=True)
    assert f"{len(log.filter(where))} values of '{column}' are not used" in dirty.notes[0]
    assert "in 'U" in dirty.notes[0] and "at 2026-03-0" in dirty.notes[0]


def test_half_a_log_in_other_units_is_refused_until_it_is_trusted_or_skipped(world, log):
    log = spoil(log, "reward", DAY > 4, pl.col("reward") * 1000)
    with pytest.raises(InputError, match=r"'reward' cannot be used, as 50% .* at 2026-03-05"):
        read(world, log)
    assert len(read(world, log, trusted=["reward"])[1].rows()) == len(log)
    assert read(world, log, rows={"skip_days": [f"2026-03-0{day}" for day in (5, 6, 7)]})[1].notes == []


@pytest.mark.parametrize("days", [9, 365, -400])
def test_a_stray_date_moves_neither_the_start_nor_the_rollback(world, log, days):
    clean, dirty = (
        read(world, each)[1] for each in (log, spoil(log, "time", ROW == 0, pl.col("time") + timedelta(days)))
    )
    assert (dirty.start, dirty.end, dirty.left_out) == (clean.start, clean.end, {"a stray date": 1})
    assert (dirty.current == clean.current).all()


def test_a_whole_hour_in_another_year_is_refused(world, log):
    log = spoil(log, "time", pl.col("time") == pl.col("time").min(), pl.col("time") + timedelta(365))
    with pytest.raises(InputError, match="2027-03-02"):
        read(world, log)
    assert read(world, log, rows={"skip_days": ["2027-03-02"]})[1].left_out == {"a stray date": 20}


def test_a_code_in_a_knob_is_not_rolled_back_to(world, log):
    dirty = spoil(log, "knob_1", len(log) - 1 == ROW, 65535)
    assert (read(world, dirty)[1].current == read(world, log)[1].current).all()


@pytest.mark.parametrize(
    ("keys", "blank", "said"),
    [
        ({}, "drops", "guardrail 'rate' has no value"),
        ({}, "calls", "guardrail 'rate' has no value"),
        ({"frozen": ["U01", "U1"]}, None, "freezes 'U1'"),
        ({"frozen_where": "unit in ['U01', 'X']"}, None, "'X', which no unit has"),
        ({"frozen_where": "size < -99"}, None, "holds for no unit"),
    ],
)
def test_guards_with_nothing_to_guard_are_refused(world, log, keys, blank, said):
    log = log.with_columns(size=1.0).with_columns(**{blank: pl.lit(None, pl.Float64)} if blank else {})
    with pytest.raises(InputError, match=said):
        read(world, log, **keys)


def test_units_that_the_log_cannot_vouch_for_are_kept(world, log):
    unit = pl.col("unit")
    log = log.with_columns(band=pl.when(unit == "U01").then(pl.lit("a")).when(unit != "U02").then(pl.lit("b")))
    log = spoil(spoil(log, "drops", unit == "U04", None), "calls", unit == "U05", 0).filter((unit != "U03") | (DAY < 5))
    assert Allowed(*read(world, log, frozen_where="band == 'a'")).pinned_reason[:6] == [
        "frozen by the spec",
        "frozen, as its band is blank",
        "it has been silent since 2026-03-04 23:00 UTC",
        "the log has no rate for it",
        None,
        None,
    ]
    assert not Allowed(*read(world, log, max_silent_days=5)).pinned[2]


def test_guardrails_see_the_hours_that_the_reward_does_not(world, log):
    gathered = read(world, log, rows={"hours": [1, 2]})[1]
    whole = gathered.every_hour().rows()
    assert len(gathered.rows()) == np.isfinite(whole.reward).sum() == len(log) / 12
    assert np.isfinite(whole.guardrails).sum() == len(log)


def test_todays_dump_is_rolled_backwards(keys, rows, tmp_path):
    (tmp_path / "dump.csv").write_text("cell,time,tilt,mode\n" + "".join(f"{c},2026-03-04,8,fast\n" for c in "ABC"))
    (tmp_path / "changes.csv").write_text("cell,time,knob,was,value\nA,2026-03-03,tilt,7,8\nC,2026-03-03,tilt,,8\n")
    keys["settings"] = {"snapshots": tmp_path / "dump.csv", "changes": tmp_path / "changes.csv", "old": "was"}
    found = gather(rows.drop("tilt", "mode"), load_spec(keys)).rows()
    assert found.settings[::24].tolist() == [[7, 1], [8, 1], [8, 1], [8, 1], [8, 1]]


def test_a_copied_project_reads_its_own_files(world, tmp_path):
    old, new, knobs = tmp_path / "old", tmp_path / "new", list(world.spec["knobs"])
    spec = world.write(old).spec
    spec.write_text(spec.read_text() + '\n[settings]\nsnapshots = "cm.csv"\n')
    world.log.select("unit", "time", *knobs).write_csv(old / "cm.csv")
    model, plan = tune.run(world.log.drop(knobs), spec)
    plan.write(old / "plan", model)
    shutil.move(old, new)
    world.current.with_columns(knob_1=0, time=datetime(2026, 3, 1)).write_csv(new / "cm.csv")
    assert set(tune.load(new / "plan/model.trimtab").recommend(world.log.drop(knobs)).current["knob_1"]) == {0}


def test_a_guardrail_of_only_zeros_is_refused_until_it_is_trusted(world, log):
    with pytest.raises(InputError, match="only zeros"):
        read(world, log.with_columns(drops=0.0))
    assert len(read(world, log.with_columns(drops=0.0), trusted=["drops"])[1].rows()) == len(log)


def test_a_row_of_totals_is_no_unit(world, log):
    totals = log.filter(unit="U01").with_columns(pl.col("users") * 20, unit=pl.lit("Grand Total"))
    gathered = read(world, pl.concat([log, totals]))[1]
    assert gathered.units == world.units.to_list() and gathered.left_out == {"a total of other units": len(totals)}
