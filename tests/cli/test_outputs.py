"""An output replaces only an earlier output of its kind: every writer is aimed at every other file."""

import shutil
from pathlib import Path

import polars as pl
import pytest

from trimtab import track, tune
from trimtab.cli.app import run
from trimtab.errors import InputError
from trimtab.sim.synthetic import simulate

TRACK_SPEC = """time = "time"
load = "kwh"
tariff = "tariff"
tariffs = ["Low", "Normal", "High"]
default = "Normal"
max_dear_time = 0.5
prices = [1, 2, 3]
"""
LOG = "fleet/log.csv --spec fleet/spec.toml"
ASSIGN = "track assign shares.csv --customers groups/members.csv --state state"
# The output, and the command that writes it to {}.
WRITERS = {
    "fleet": "simulate fleet --units 40 --days 6 --out {}",
    "plan": f"tune run {LOG} --out {{}}",
    "model": f"tune fit {LOG} --out {{}}",
    "trial": "tune trial plan --seed 1 --out {}",
    "changes": "tune export plan --out {}",
    "draft.toml": "tune init fleet/log.csv --out {}",
    "schedule.csv": f"tune explore {LOG} --days 2 --seed 1 --out {{}}",
    "groups": "track group meters.csv --spec spec.toml --out {}",
    "state": "track start meters.csv --spec spec.toml --state {}",
    "shares.csv": "track decide periods.csv --state state --out {}",
    "tariffs.csv": ASSIGN + " --out {}",
    "sent.csv": ASSIGN + " --out tariffs.csv --sent {}",
    "events.json": "track export tariffs.csv --state state --program p --currency GBP --scale 1 --out {}",
    "report.html": "track report --state state --out {}",
}
NEVER_REPLACED = ["trial", "draft.toml", "schedule.csv", "state"]


@pytest.fixture(scope="module")
def outputs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("outputs")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        Path("spec.toml").write_text(TRACK_SPEC)
        hours = pl.DataFrame({"time": range(120)}).with_columns(
            time=1_704_067_200 + 3600 * pl.col("time"), kwh=1 + pl.col("time") % 7
        )
        hours[:96].with_columns(customer=pl.lit("a"), tariff=pl.lit("Normal")).write_csv("meters.csv")
        hours[96:].with_columns(target=3).write_csv("periods.csv")
        for name, command in WRITERS.items():
            assert run(command.format(name).split()) == 0, command
        pl.read_csv("shares.csv").with_columns(kwh=1).write_csv("readings.csv")
        pl.read_csv("tariffs.csv").with_columns(pl.exclude("customer").str.len_chars()).write_csv("wide-load.csv")
        hours.write_parquet("log.parquet")
        Path("page.html").write_text("<title>Tracking report</title>")
        Path("list.json").write_text('[{"eventName": 1}]')
    return folder


@pytest.fixture(autouse=True)
def in_a_copy(outputs, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(outputs, tmp_path / "copy"))


def contents(path):
    return {file: file.read_bytes() for file in [path, *path.rglob("*")] if file.is_file()}


@pytest.mark.parametrize("name", WRITERS)
def test_a_command_replaces_only_its_own_kind(cli, name):
    own = Path(name)
    others = [path for path in sorted(Path().iterdir()) if path.is_dir() == own.is_dir() and path != own]
    others += [] if own.is_dir() else [Path("fleet/log.csv"), Path("trial/trial.csv"), Path("plan/rollout.trimtab")]
    for number, other in enumerate([*others, own]):
        # A copy under another name, so that the command is not among its readers.
        copy = Path((shutil.copytree if other.is_dir() else shutil.copy)(other, f"copy{number}"))
        before = contents(copy)
        done = cli(*WRITERS[name].replace("--seed 1", "--seed 2").format(copy).split())
        if other == own and name not in NEVER_REPLACED:
            assert done.status == 0, done.err
        else:
            assert (done.status, contents(copy) == before) == (2, True), (other, done.err)
            assert copy.name in done.err


def test_library_calls_are_held_to_the_same():
    model, tracker = tune.load("model"), track.Tracker.open("state")
    assignment = track.assign_tariffs("shares.csv", "groups/members.csv", tracker)
    Path("fleet/spec.toml").write_text("# edited")
    before = contents(Path())
    for write in (
        lambda: model.save("meters.csv"),
        lambda: tracker.save("model", overwrite=True),
        lambda: assignment.write("log.parquet"),
        lambda: assignment.write("new.csv", sent="meters.csv"),
        lambda: assignment.write("new.csv", sent="./new.csv"),
        lambda: simulate(units=5, days=1).write("fleet"),
        lambda: tune.draw_trial("plan", 0.3).write("trial"),
    ):
        with pytest.raises(InputError):
            write()
        assert contents(Path()) == before


def test_the_model_beside_a_plan_is_the_one_that_made_it(cli):
    beside = Path("plan/model.trimtab")
    before = beside.read_bytes()
    assert cli("tune", "recommend", "fleet/log.csv", "--model", beside, "--out", "plan").status == 0
    assert beside.read_bytes() == before
    tune.load(beside)
    tune.fit("fleet/log.csv", "fleet/spec.toml", seed=1).recommend("fleet/log.csv").write("plan")
    assert not beside.exists()
