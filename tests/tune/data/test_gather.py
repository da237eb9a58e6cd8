import gc
import pickle
from datetime import UTC, datetime

import numpy as np
import polars as pl
import pytest

from trimtab.errors import InputError
from trimtab.tune.data.gather import gather
from trimtab.tune.spec.schema import load_spec

START = int(datetime(2026, 3, 2, tzinfo=UTC).timestamp())


def hours_of(log, unit=0):
    rows = log.rows()
    return ((rows.time[rows.unit == unit] - START) // 3600).tolist()


def changed(rows, cell, hour, /, **values):
    here = (pl.col("cell") == cell) & (pl.col("speed") == hour)
    return rows.with_columns(
        pl.when(here).then(pl.lit(value)).otherwise(name).alias(name) for name, value in values.items()
    )


def test_order_format_and_parts_do_not_matter(keys, rows, tmp_path):
    rows = pl.concat(rows.with_columns(pl.col("cell") + str(copy), band=pl.lit("low")) for copy in range(3))
    spec = load_spec(keys | {"counters": ["users"], "static": ["band"], "guardrails": {"users": {"goal": "max"}}})
    plain, shuffled = gather(rows, spec), rows.sample(fraction=1, shuffle=True, seed=0)
    assert (plain.period, plain.start, plain.end) == (3600, START, START + 48 * 3600)
    assert plain.rows().counters.dtype == np.float32
    shuffled.write_csv(tmp_path / "log.csv")
    for number, piece in enumerate(shuffled.iter_slices(100)):
        piece.write_parquet(tmp_path / f"{number}.parquet")
    for source, part_rows, parts in [
        (tmp_path / "log.csv", 250, 2),
        (tmp_path / "*.parquet", 90, 5),
        (rows.to_pandas(), 999, 1),
    ]:
        log = gather(source, spec, part_rows=part_rows)
        assert (log.units, log.facts.rows(), len(log.parts)) == (plain.units, plain.facts.rows(), parts)
        assert np.array_equal(log.current, plain.current)
        for name, array in vars(plain.rows()).items():
            assert np.array_equal(getattr(log.rows(), name), array, equal_nan=True)
        assert len(pickle.loads(pickle.dumps(log.parts[-1]))()) == len(log.parts[-1]())


def test_stored_parts_are_small_to_send_and_leave_nothing_behind(keys, rows):
    rows = pl.concat(rows.with_columns(pl.col("cell") + str(copy)) for copy in range(2))
    log = gather(rows, load_spec(keys), part_rows=48)
    folder = log.parts[0].stem.parent
    assert folder.is_dir() and len(pickle.dumps(log.parts[0])) < 1000
    del log
    gc.collect()
    assert not folder.exists()


def test_unusable_rows_are_counted_and_still_give_the_current_setting(keys, rows):
    rows = changed(changed(rows, "A", 3, users=0.0), "B", 47, mode="legacy")
    rows = changed(changed(rows, "A", 47, tilt=14, speed=None), "C", 47, tilt=None, mode=" FAST")
    log = gather(rows, load_spec(keys))
    assert sorted(log.left_out.values()) == [1, 1, 1, 1]
    assert np.array_equal(log.current, [[14, 0], [6, np.nan], [7, 1]], equal_nan=True)
    said = ["mode has 'legacy'", "tilt of 'A' is not a legal"]
    assert all(words in note for words, note in zip(said, log.notes, strict=True))


@pytest.mark.parametrize(
    ("more", "values", "said"),
    [
        ({}, {"users": -4.0}, "'users' is -4 for unit 'B' at 2026-03-02 05:00"),
        ({"propensity": "p"}, {"p": 0.0}, "above 0"),
        ({"rows": {"keep": "speed < 0"}}, {}, "no row is usable"),
        ({"counters": ["userz"]}, {}, "userz"),
        ({}, {"cell": "A", "users": 1.0}, "both are for"),
    ],
)
def test_bad_logs_are_refused(keys, rows, more, values, said):
    with pytest.raises(InputError, match=said):
        gather(changed(rows.with_columns(p=0.5), "B", 5, **values), load_spec(keys | more))


def test_filters_follow_the_local_clock(keys, rows):
    def kept(**filters):
        return hours_of(gather(rows, load_spec(keys | {"rows": filters})))

    assert kept(busy_hours=3) == [17, 18, 19, 41, 42, 43]
    assert kept(hours=[1, 2], skip_days=["2026-03-02"]) == [25, 26]
    assert kept(keep=["speed / 2 < 2", "cell != 'b'", "mode == 'fair'"]) == [0, 1, 2, 3]
    keys |= {"timezone": "Asia/Tokyo", "stamp": "end"}
    assert kept(hours=[0]) == [-9, 15]


def test_a_reward_and_a_guardrail_can_be_expressions(keys, rows):
    keys |= {
        "reward": {"expression": "users / speed"},
        "guardrails": {"x": {"expression": "2 * speed", "goal": "min", "weight": "users"}},
    }
    log = gather(rows, load_spec(keys))
    found = log.rows()
    assert log.left_out == {"no reward": 3}
    assert (found.reward[1], found.weight[1], found.guardrails[1, 0], found.guardrail_weights[1, 0]) == (7, 1, 4, 14)


def test_a_change_log_is_joined_as_of_each_row(keys, rows, tmp_path):
    (tmp_path / "first.csv").write_text("when,cell,tilt,mode\n2026-03-02,A,1,fair\n2026-03-02 02:00,B,1,fast\n")
    (tmp_path / "changes.csv").write_text(
        "cell;when;knob;value\nA;2026-03-02 05:30;TILT;2,0\nA;2026-03-02 08:00;mode;fast\nA;2026-03-02 09:10;tilt;2\n"
        "A;2026-03-02 09:20;label;x\nZ;2026-03-02 01:00;tilt;3\nB;2026-03-09 00:00;tilt;9\n"
    )
    keys["settings"] = {"snapshots": tmp_path / "first.csv", "changes": tmp_path / "changes.csv", "time": "when"}
    log = gather(rows.drop("tilt", "mode"), load_spec(keys))
    assert hours_of(log)[:10] == [0, 1, 2, 3, 4, 6, 7, 8, 9, 10]
    assert log.rows().settings[4:8].tolist() == [[1, 0], [2, 0], [2, 0], [2, 1]]
    assert log.left_out == {"a setting changed during the row": 1, "'tilt' is missing": 50}
    assert np.array_equal(log.current, [[2, 1], [9, 1], [np.nan, np.nan]], equal_nan=True)
    assert "'label' were ignored" in log.notes[0]


def test_old_values_reach_back_and_other_knobs_stay_in_the_log(keys, rows, tmp_path):
    (tmp_path / "changes.csv").write_text("cell,time,knob,was,value\nA,2026-03-02 03:00,tilt,7,8\n")
    keys["settings"] = {"changes": tmp_path / "changes.csv", "old": "was"}
    assert gather(rows.drop("tilt"), load_spec(keys)).rows().settings[:5, 0].tolist() == [7, 7, 7, 8, 8]
    with pytest.raises(InputError, match="'mode' is neither"):
        gather(rows.drop("mode"), load_spec(keys))


def test_after_a_change_to_a_blank_the_setting_is_unknown(keys, rows, tmp_path):
    (tmp_path / "changes.csv").write_text("cell,time,knob,value\nA,2026-03-02,tilt,7\nA,2026-03-02 03:00,tilt,n/a\n")
    log = gather(rows.drop("tilt"), load_spec(keys | {"settings": {"changes": tmp_path / "changes.csv"}}))
    assert hours_of(log) == [0, 1, 2] and np.isnan(log.current[0, 0])


def test_a_daily_row_survives_a_change_at_night(keys, rows, tmp_path):
    changes = [("01T00", 1), ("02T02", 2), ("03T12", 3), ("04T23", 4)]
    lines = "".join(f"A,2026-03-{when}:00,tilt,{value}\n" for when, value in changes)
    (tmp_path / "changes.csv").write_text(f"cell,time,knob,value\n{lines}")
    daily = rows.filter(cell="A").head(4).with_columns(time=pl.Series([f"2026-03-0{day}" for day in range(2, 6)]))
    log = gather(daily.drop("tilt"), load_spec(keys | {"settings": {"changes": tmp_path / "changes.csv"}}))
    assert log.rows().settings[:, 0].tolist() == [2, 3, 4]


def test_a_change_log_may_be_empty(keys, rows, tmp_path):
    (tmp_path / "changes.csv").write_text("cell,time,knob,value\n")
    assert len(gather(rows, load_spec(keys | {"settings": {"changes": tmp_path / "changes.csv"}})).rows()) == 144


@pytest.mark.parametrize(("between", "rows_of_a"), [("keep", 48), ("drop", 24)])
def test_daily_snapshots(keys, rows, tmp_path, between, rows_of_a):
    for day, tilt in (("02", 1), ("03", 2)):
        (tmp_path / f"cm-{day}.csv").write_text(
            f"time,cell,tilt,mode\n2026-03-{day},A,{tilt},fair\n2026-03-{day},B,1,fair\n"
        )
    keys["settings"] = {"snapshots": tmp_path / "cm-*.csv", "between_snapshots": between}
    log = gather(rows.drop("tilt", "mode"), load_spec(keys))
    assert (len(hours_of(log)), len(hours_of(log, 1))) == (rows_of_a, 48)
    assert log.rows().settings[rows_of_a - 24, 0] == 2


def test_counters_at_other_rates_and_a_static_table(keys, rows, tmp_path):
    quarters = "".join(f"A,2026-03-02 0{hour}:{minute},5\n" for hour in (0, 1) for minute in ("00", "15", "30", "45"))
    (tmp_path / "fast.csv").write_text("cell,time,bits\n" + quarters + "A,2026-03-02 02:00,5\n")
    (tmp_path / "slow.csv").write_text("cell,time,rain\nA,2026-03-01,1\nA,2026-03-02,3\n")
    (tmp_path / "sites.csv").write_text("cell,height,state\nB,20,off\nA,30,on\n")
    keys |= {"counters": ["bits", "rain"], "static": ["height"], "static_table": tmp_path / "sites.csv"}
    keys["rows"] = {"keep": "state != 'off'"}
    keys["counter_tables"] = [
        {"files": tmp_path / "fast.csv", "columns": ["bits"], "combine": "sum"},
        {"files": tmp_path / "slow.csv", "columns": ["rain"]},
    ]
    log = gather(rows, load_spec(keys))
    expected = [[20, 3], [20, 3], [np.nan, 3], [np.nan, np.nan]]
    assert np.array_equal(log.rows().counters[[0, 1, 2, 24]], expected, equal_nan=True)
    assert (log.facts["height"].to_list(), hours_of(log, 1)) == ([30, 20, None], [])


def test_live_settings_replace_the_last_rows(keys, rows):
    live = pl.DataFrame({"cell": ["B", "Z"], "tilt": [1, 1], "mode": ["fast", "fast"]})
    log = gather(rows, load_spec(keys), current=live)
    assert log.current.tolist() == [[5, 0], [1, 1], [7, 0]]
    assert "lack values for 'A', 'C'" in log.notes[0]
    with pytest.raises(InputError, match="none of its units"):
        gather(rows, load_spec(keys), current=live[1:])


@pytest.mark.parametrize("unit", [{}, {"unit": "route"}])
def test_the_wifi_log_as_saved(data, unit):
    keys = {
        "time": "timestamp",
        "reward": {"column": "bits_per_second"},
        "knobs": {"sender_txpower": {"min": 12, "max": 20}},
    }
    log = gather(data / "radio/wifi_s0_s2.csv", load_spec(keys | unit))
    assert (len(log.units), len(log.rows()), log.period, log.current.tolist()) == (1, 10_000, 5, [[16]])
