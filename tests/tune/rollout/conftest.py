import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import pytest

from trimtab.sim import synthetic
from trimtab.sim.world import World
from trimtab.tune.data.gather import gather
from trimtab.tune.data.handover import write_handover
from trimtab.tune.rollout.changes import list_changes
from trimtab.tune.spec.schema import load_spec


@dataclass
class Planned:
    world: World
    spec: dict
    table: pl.DataFrame
    folder: Path


@pytest.fixture(scope="session")
def world():
    return synthetic.simulate("lopsided", units=60, days=4, policy="fixed", knobs=4)


@pytest.fixture
def planned(world, tmp_path):
    """`planned(table, **keys)` writes a plan's folder with no model: by default of the best settings."""

    def write(table=None, **keys):
        table, folder = world.best_plan() if table is None else table, tmp_path / "plan"
        spec, score = load_spec(world.spec | keys), world.score(table)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        write_handover(folder, folder, spec, log := gather(world.log, spec))
        table.with_columns(gain=score.unit_gains).write_csv(folder / "plan.csv")
        after = spec.space.from_frame(table)
        list_changes(spec, log.units, log.current, after).write_csv(folder / "explain.csv")
        (folder / "summary.json").write_text(json.dumps({"gain": score.gain}))
        return Planned(world, world.spec | keys, table, folder)

    return write
