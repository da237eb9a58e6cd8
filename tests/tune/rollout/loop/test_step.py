import json
import time
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import tomli_w

from trimtab import tune
from trimtab.errors import InputError
from trimtab.sim import synthetic
from trimtab.sim.world import World

KNOBS = [f"knob_{number}" for number in range(1, 5)]


@dataclass
class Network:
    """A fleet whose guardrail `drops` follows no knob, unless a test makes it."""

    state: Path
    units: int = 60
    form: str = "smooth"
    keys: dict = field(default_factory=dict)

    def __post_init__(self):
        self.first = self.world = synthetic.simulate(self.form, self.units, 4, "fixed", knobs=4)
        rails = {"drops": {"goal": "min", "tolerance": 0.05}}
        self.spec = self.world.spec | {"guardrails": rails} | self.keys
        self.rng = np.random.default_rng(0)
        self.days = [self._with_drops(day) for day in self.world.daily_logs()]

    def _with_drops(self, day):
        return day.with_columns(drops=self.rng.lognormal(0, 0.1, len(day)), radio=pl.col("unit").str.slice(0, 2))

    def step(self, share=None, **options):
        return tune.step(pl.concat(self.days), self.spec, self.state, share, **options)

    def run(self, table=None, spoil=lambda day: day):
        self.world: World = self.world.run(table)
        self.days.append(spoil(self._with_drops(next(self.world.daily_logs(len(self.world.days) - 1)))))

    def nights(self, count, share=None):
        for _ in range(count):
            night = self.step(share)
            self.run(night.table)
        return night


@pytest.fixture
def network(tmp_path):
    return lambda **options: Network(tmp_path / "loop.trimtab", **options)


def values(table):
    return table[KNOBS].to_numpy()


def test_it_earns_while_it_learns_and_measures_that_against_its_control(network):
    fleet, true = network(units=200), []
    for _ in range(12):
        night = fleet.step(0.5)
        assert not night.needs_attention
        fleet.run(night.table)
        part = (night.table["reason"] != "control").to_numpy()
        assert part.sum() == 100 and (values(night.table) == values(fleet.first.current))[~part].all()
        true.append(fleet.first.score(night.table).gain / 0.5)
    best = fleet.first.score(fleet.first.best_plan()).gain
    assert min(true) > -0.02 and np.mean(true[-3:]) > 0.3 * best
    said = fleet.step().summary
    assert 0 < said["gain_low"] < np.mean(true) < said["gain_high"] and said["recent_gain"] > said["gain"]
    assert said["guardrails"]["drops"]["state"] == "holds"


@pytest.mark.slow
def test_where_knobs_do_nothing_the_plan_seldom_moves_and_nothing_rolls_back(tmp_path):
    """Each new fit is one more chance of a false alarm."""
    moved = 0
    for seed in range(5):
        fleet = Network(tmp_path / f"{seed}.trimtab", form="none")
        fleet.run(fleet.step(0.5, seed=seed).table)
        night = fleet.nights(7, 0.5)
        assert night.summary["action"] == "step"
        moved += not np.array_equal(night.state.plan, values(fleet.first.current))
    assert moved <= 1


def test_every_limit_holds_on_every_night(network):
    fleet = network(keys={"frozen": ["U01", "U02"], "max_changes": 25, "max_knobs": 2})
    fleet.spec["constraints"] = ["knob_1 + knob_2 <= 14"]
    fleet.spec["knobs"] = {name: knob | {"max_change": 1} for name, knob in fleet.spec["knobs"].items()}
    fleet.spec["knobs"]["knob_4"]["shared_by"] = "radio"
    for _ in range(7):
        night, before = fleet.step(1), values(fleet.world.current)
        after = values(night.table)
        moved = (after != before).any(axis=1)
        assert 0 < moved.sum() <= 25 and not moved[:2].any() and np.abs(after - before).max() == 1
        assert (after != before).sum(axis=1).max() <= 2 and (after[moved, :2].sum(axis=1) <= 14).all()
        radio = np.arange(1, 61) // 10
        assert all(np.ptp(after[radio == each, 3]) == 0 for each in radio[after[:, 3] != before[:, 3]])
        fleet.run(night.table)


def test_a_second_call_gives_the_same_night_unless_the_limits_changed(network):
    fleet = network()
    fleet.nights(2, 1)
    first, saved = fleet.step(), fleet.state.read_bytes()
    again = fleet.step()
    assert again.table.equals(first.table) and again.summary == first.summary and fleet.state.read_bytes() == saved
    moved = first.table.filter(status="changed")["unit"][0]
    fleet.spec["frozen"] = [moved]
    third = fleet.step()
    assert third.summary["night"] == 3 and third.table.filter(unit=moved)["status"][0] == "kept"
    fleet.run(third.table)
    assert not fleet.step().needs_attention


def test_a_lost_state_write_changes_nothing(network):
    fleet = network()
    fleet.nights(2, 1)
    before, first = fleet.state.read_bytes(), fleet.step()
    fleet.state.write_bytes(before)
    assert fleet.step().table.equals(first.table)


@pytest.mark.parametrize("share", [0.1, 1])
def test_a_breach_rolls_back_and_waits_for_a_person(network, share):
    fleet = network()
    fleet.nights(3, share)
    night = fleet.step()
    harmed = pl.col("unit").is_in(night.table.filter(pl.col("reason") != "control")["unit"].implode())
    fleet.run(night.table, lambda day: day.with_columns(pl.col("drops") * pl.when(harmed).then(1.3).otherwise(1)))
    for _ in range(2):
        night = fleet.step()
        assert night.summary["action"] == "roll back" and night.needs_attention and "drops" in night.verdict
        assert np.array_equal(values(night.table), values(fleet.first.current))
        fleet.run(night.table)
    night = fleet.step(resume=True)
    assert night.summary["action"] == "step" and night.summary["changed"] > 0
    fleet.run(night.table)
    assert fleet.step().summary["action"] == "step"


def test_what_hits_the_control_too_is_no_breach(network):
    fleet = network()
    fleet.nights(2, 0.5)
    fleet.run(fleet.step().table, lambda day: day.with_columns(pl.col("drops") * 1.5))
    assert fleet.step().summary["action"] == "step"


@pytest.mark.parametrize(
    "spoil",
    [
        lambda day: day.filter(pl.col("unit") < "U40"),
        lambda day: day.with_columns(drops=pl.lit(None, pl.Float64)),
        lambda day: day.with_columns(drops=65535.0),
        lambda day: day.filter(~pl.col("time").dt.hour().is_between(6, 20)),
        lambda day: day.with_columns(pl.col("reward") * 1000),
    ],
)
def test_it_holds_on_a_day_that_is_missing_or_screened_out(network, spoil):
    fleet = network()
    fleet.run(fleet.nights(2, 1).table)
    fleet.days[-1], whole = spoil(fleet.days[-1]), fleet.days[-1]
    night = fleet.step()
    assert (night.summary["action"], night.summary["changes"], night.needs_attention) == ("hold", 0, True)
    fleet.days[-1] = whole
    assert fleet.step().summary["action"] == "step"


def test_it_holds_on_a_late_log_and_answers_once_that_has_come(network, monkeypatch):
    fleet = network()
    ordered = fleet.nights(1, 1).table
    last, tomorrow = fleet.days.pop(), time.time() + 86_400
    monkeypatch.setattr(time, "time", lambda: tomorrow)
    for part in (last.clear(), last.filter(pl.col("time").dt.hour() < 10)):
        night = tune.step(pl.concat([*fleet.days, part]), fleet.spec, fleet.state)
        assert "late" in night.verdict and night.needs_attention and night.export.changes.is_empty()
        assert np.array_equal(values(night.table), values(ordered))
    fleet.days.append(last)
    assert fleet.step().summary["night"] == 2


def test_settings_that_did_not_arrive_are_noticed_and_may_come_late(network):
    fleet = network()
    ordered = fleet.step(1).table
    fleet.run()
    night = fleet.step()
    assert night.summary["action"] == "hold"
    assert night.summary["not_arrived"] == ordered.filter(status="changed")["unit"].to_list()
    fleet.run(ordered)
    said = fleet.step().summary
    assert said["action"] == "step" and said["overruled"] == []


def test_a_unit_that_a_person_changed_is_left_alone_until_resumed(network):
    fleet = network()
    table = fleet.step(1).table
    fleet.run(table.with_columns(knob_1=pl.when(pl.col("unit") == "U07").then(0).otherwise("knob_1")))
    night = fleet.step()
    assert night.needs_attention and night.summary["overruled"] == ["U07"]
    fleet.run(night.table)
    night = fleet.nights(2)
    assert not night.needs_attention
    assert night.table.filter(unit="U07").select("knob_1", "reason").row(0) == (0, "changed by someone else")
    assert fleet.step(resume=True).summary["overruled"] == []


@pytest.mark.slow
def test_units_come_and_go_and_old_days_are_not_needed(network):
    fleet = network()
    fleet.nights(10, 0.5)
    saved, whole = fleet.state.read_bytes(), fleet.step().summary
    fleet.state.write_bytes(saved)
    recent = pl.concat(fleet.days[-8:])
    assert tune.step(recent, fleet.spec, fleet.state).summary["gain"] == whole["gain"]
    fleet.state.write_bytes(saved)
    night = tune.step(recent.with_columns(pl.col("unit").replace("U05", "New")), fleet.spec, fleet.state)
    assert (
        len(night.table) == 61 and night.table.filter(pl.col("unit").is_in(["U05", "New"]))["status"].eq("kept").all()
    )


def test_a_larger_share_keeps_the_units_of_a_smaller_one_which_sends_the_rest_back(network):
    fleet, parts = network(), []
    for share in (0.2, 0.6, 0.2):
        table = fleet.nights(2, share).table
        parts.append(set(table.filter(pl.col("reason") != "control")["unit"]))
    assert parts[0] == parts[2] < parts[1]
    assert (values(table) == values(fleet.first.current))[(table["reason"] == "control").to_numpy()].all()


def test_the_command_writes_a_night_and_calls_a_person_by_its_status(network, cli, tmp_path, browser):
    fleet, out = (
        network(keys={"export": {"object": "ManagedElement=1,ENBFunction=1,EUtranCellFDD={unit}"}}),
        tmp_path / "out",
    )
    (tmp_path / "spec.toml").write_text(tomli_w.dumps(fleet.spec))

    def call(state=fleet.state):
        pl.concat(fleet.days).write_parquet(tmp_path / "log.parquet")
        return cli(
            "tune", "step", tmp_path / "log.parquet", "--spec", tmp_path / "spec.toml", "--state", state, "--out", out
        )

    for _ in range(2):
        assert call().status == 0
        fleet.run(pl.read_csv(out / "plan.csv"))
    assert json.loads((out / "summary.json").read_text())["taking_part"] == 6
    changes, rollback = (pl.read_csv(out / f"{name}.csv") for name in ("changes", "rollback"))
    assert len(changes) and changes.rows() == rollback.select("unit", "knob", "new", "old").rows()
    assert all((out / f"{name}.xml").exists() for name in ("changes", "rollback", "back-to-start"))
    assert "Night 2" in browser(out / "report.html").inner_text("body")
    fleet.days[-1] = fleet.days[-1].head(24)
    assert call().status == 3
    assert "not a Trimtab loop state" in call(tmp_path / "log.parquet").err


def test_a_state_belongs_to_its_knobs(network):
    fleet = network()
    fleet.step()
    del fleet.spec["knobs"]["knob_4"]
    with pytest.raises(InputError, match="other knobs or measures"):
        fleet.step()


def test_a_likely_breach_takes_back_half_of_the_plan(network):
    fleet = network()
    night = fleet.nights(11, 1)
    moves = [(night.state.plan != night.state.start).sum()]
    for _ in range(2):
        fleet.days[-1] = fleet.days[-1].with_columns(pl.col("drops") * 1.09)
        night = fleet.nights(1)
        assert night.summary["action"] == "step" and "likely worse" in night.summary["notes"][0]
        moves.append((night.state.plan != night.state.start).sum())
    assert moves[0] == moves[1] and 0 < moves[2] < 0.7 * moves[0]


def test_units_that_serve_fewer_users_lack_no_data(network):
    fleet = network(keys={"served_tolerance": 1})
    fewer = pl.col("users") * pl.when(pl.col("unit") < "U20").then(0.25).otherwise(1)
    fleet.run(fleet.step(0.5).table, lambda day: day.with_columns(fewer))
    assert fleet.step().summary["action"] == "step"


def test_with_no_control_a_quiet_weekend_is_no_harm(network):
    fleet = network()
    fleet.nights(1, 1)  # from Monday to Friday
    fleet.run(fleet.step().table, lambda day: day.with_columns(pl.col("users") * 0.6, pl.col("drops") * 1.3))
    said = fleet.step().summary
    assert said["action"] == "step" and not any("likely worse" in note for note in said["notes"])


def test_units_that_fall_silent_while_the_control_does_not_are_rolled_back(network):
    fleet = network()
    table = fleet.step(0.3).table
    fleet.run(table, lambda day: day.join(table.filter(reason="control"), "unit", "semi"))
    night = fleet.step()
    assert night.summary["action"] == "roll back" and "silent" in night.verdict
    assert night.summary["changed"] == len(table.filter(status="changed"))
    assert np.array_equal(values(night.table), values(fleet.first.current))


def test_a_continuous_value_that_the_network_rounds_has_arrived(network):
    fleet = network()
    fleet.spec["knobs"]["knob_1"] = {"min": 0, "max": 16.123}
    table = fleet.step(1).table
    assert not table["knob_1"].equals(table["knob_1"].round(1))
    fleet.run(table.with_columns(pl.col("knob_1").round(1)))
    assert not fleet.step().needs_attention


def test_a_day_that_the_export_lacks_for_some_units_is_no_loss_of_users(network):
    fleet = network()
    table = fleet.step(0.5).table
    fleet.run(table, lambda day: day.join(table.filter(pl.col("reason") != "control").head(13), "unit", "anti"))
    night = fleet.nights(1)
    assert night.summary["action"] == "hold" and night.summary["not_arrived"] == []
    assert fleet.step().summary["action"] == "step"
