import polars as pl
import pytest

from trimtab import tune
from trimtab.errors import InputError
from trimtab.sim import synthetic


@pytest.mark.parametrize("method", ["default", "paper"])
def test_constraints_bind_a_method_and_its_edited_plan(method, tmp_path):
    world = synthetic.simulate("lopsided", units=40, days=6, policy="random", knobs=4)
    radio = (pl.col("unit").str.slice(1).cast(int) // 2).cast(str)
    top = world.spec["knobs"]["knob_1"]["max"] // 2
    rules = [f"knob_1 <= {top}", f"sum(knob_1, by=radio) < {2 * top}"]
    spec = world.spec | {"constraints": rules, "max_knobs": 2, "method": {"train_steps": 150, "members": 2}}
    plan = tune.run(world.log.with_columns(radio=radio), spec, method)[1]
    table, knobs = plan.table.with_columns(total=pl.col("knob_1").sum().over(radio)), list(spec["knobs"])
    changed = table.filter(status="changed")
    assert len(changed) > 5 and changed["knob_1"].max() <= top and changed["total"].max() < 2 * top
    assert (table[knobs].to_numpy() != plan.current[knobs].to_numpy()).sum(axis=1).max() == 2
    assert any("break the constraint" in note for note in plan.summary["notes"])
    plan.write(tmp_path)
    assert len(tune.draw_trial(tmp_path).table) == 40
    plan.current.with_columns(knob_1=top).write_csv(tmp_path / "plan.csv")
    with pytest.raises(InputError, match="given the constraint 'sum"):
        tune.export_changes(tmp_path)
