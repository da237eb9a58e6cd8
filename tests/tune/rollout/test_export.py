import polars as pl
import pytest

from trimtab import tune
from trimtab.errors import InputError

OBJECTS = {"export": {"object": "SubNetwork=1,ManagedElement={kind},EUtranCellFDD={unit}"}}


def moved(table, **steps):
    """With `knob_1` of the named units one step nearer to the middle, as many times as given."""
    step = pl.col("unit").replace_strict(steps, default=0) * pl.when(pl.col("knob_1") > 3).then(-1).otherwise(1)
    return table.with_columns(pl.col("knob_1") + step)


def test_only_changes_are_written_and_the_rollback_is_exact(planned, world, cli, tmp_path):
    plan, out = planned(moved(world.current, U01=1, U05=2), **OBJECTS), tmp_path / "out"
    assert cli("tune", "export", plan.folder, "--out", out).status == 0
    changes, rollback = pl.read_csv(out / "changes.csv"), pl.read_csv(out / "rollback.csv")
    old, new = (table["knob_1"][[0, 4]].to_list() for table in (world.current, plan.table))
    assert changes.to_dict(as_series=False) == {"unit": ["U01", "U05"], "knob": ["knob_1"] * 2, "old": old, "new": new}
    assert rollback.rows() == changes.select("unit", "knob", "new", "old").rows()
    assert (out / "changes.xml").read_text().count("<en:knob_1>") == 2
    assert f"<en:knob_1>{old[0]:g}</" in (out / "rollback.xml").read_text()


def test_a_unit_that_has_moved_is_refused(planned, world, cli, tmp_path):
    plan = planned(moved(world.current, U01=1, U02=1, U03=1, U04=1))
    moved(world.current, U01=2, U02=1, U09=1).filter(pl.col("unit") != "U03").write_csv(tmp_path / "live.csv")
    command = ["tune", "export", plan.folder, "--current", tmp_path / "live.csv", "--out", tmp_path / "out"]
    done = cli(*command)
    assert done.status == 2 and "'U01' is refused: its live knob_1" in done.err and not (tmp_path / "out").exists()
    assert cli(*command, "--skip-refused").status == 0
    units = {
        name: pl.read_csv(tmp_path / f"out/{name}.csv")["unit"].to_list() for name in ("changes", "rollback", "refused")
    }
    assert units == {"changes": ["U04"], "rollback": ["U02", "U04"], "refused": ["U01", "U03"]}


def test_a_bulk_dump_gives_the_live_settings(planned, world, tmp_path):
    spec = world.spec | OBJECTS | {"knobs": {"knob_1": world.spec["knobs"]["knob_1"]}}
    plan = planned(moved(world.current, U01=1), **spec)
    for name, content in tune.export_changes(plan.folder).xml.items():
        (tmp_path / name).write_bytes(content)
    assert len(tune.export_changes(plan.folder, tmp_path / "rollback.xml").changes) == 1
    assert len(tune.export_changes(plan.folder, tmp_path / "changes.xml").changes) == 0


def test_a_trial_exports_its_plan_arm_with_names_from_a_later_spec(planned, world, tmp_path):
    trial = tune.draw_trial(planned().folder)
    trial.write(tmp_path / "trial")
    assert tune.export_changes(tmp_path / "trial").xml == {}
    export = tune.export_changes(tmp_path / "trial", spec=world.spec | OBJECTS)
    assert (
        set(export.changes["unit"]) == set(trial.table.filter(pl.col("gain") > 0, arm="plan")["unit"])
        and len(export.xml) == 2
    )


def test_an_edited_plan_must_still_be_legal(planned, world):
    assert len(tune.export_changes(planned(moved(world.current, U01=1)).folder).changes) == 1
    with pytest.raises(InputError, match=r"plan\.csv: the spec does not allow the setting of 'U01'"):
        tune.export_changes(planned(moved(world.current, U01=1), frozen=["U01"]).folder)


def test_a_schedule_has_a_file_for_each_night(world, cli, tmp_path):
    spec = (
        world.spec | OBJECTS | {"knobs": {name: knob | {"max_change": 2} for name, knob in world.spec["knobs"].items()}}
    )
    drawn = tune.draw_schedule(world.log, spec, 3, share=0.5)
    schedule, out = drawn.write(tmp_path / "s.csv")[0], tmp_path / "out"
    assert cli("tune", "export", schedule, "--out", out).status == 0
    start = {(unit, knob): value for unit, knob, value in world.current.unpivot(index="unit").rows()}
    live, nights = dict(start), sorted(out.glob("changes-*.csv"))
    assert len(nights) == len(list(out.glob("changes-*.xml"))) == 4
    for file, ordered in zip(nights, [*drawn.table.partition_by("time"), drawn.rollback], strict=True):
        for unit, knob, old, new in pl.read_csv(file).rows():
            assert live[unit, knob] == old
            live[unit, knob] = new
        assert all(
            live[unit, knob] == value for unit, knob, value in ordered.unpivot(list(spec["knobs"]), index="unit").rows()
        )
        if file != nights[-1]:
            back = pl.read_csv(str(file).replace("changes-", "rollback-")).rows()
            assert live | {(unit, knob): new for unit, knob, _, new in back} == start
    pl.read_csv(schedule).with_columns(knob_1=0).write_csv(schedule)
    assert "does not allow" in cli("tune", "export", schedule, "--out", out).err
