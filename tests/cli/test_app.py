"""What all commands have in common."""

import json
import resource
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

from trimtab.cli.app import run
from trimtab.cli.output import say

TRACK_SPEC = """time = "time"
load = "kwh"
tariff = "tariff"
tariffs = ["Low", "Normal", "High"]
default = "Normal"
max_dear_time = 0.5
prices = [1, 2, 3]
"""
WRITERS = [
    "simulate fleet --units 40 --days 6 --out fleet",
    "tune fit fleet/log.csv --spec fleet/spec.toml --out model",
    "tune recommend fleet/log.csv --model model --out plan",
    "tune explore fleet/log.csv --spec fleet/spec.toml --days 2 --out schedule.csv",
    "track group meters.csv --spec spec.toml --out groups",
    "track start meters.csv --spec spec.toml --state state",
    "track decide periods.csv --state state --out shares.csv",
    "track assign shares.csv --customers groups/members.csv --state state --out tariffs.csv",
    "track export tariffs.csv --state state --program p --out events.json",
    "track observe periods.csv --state state",
]


def test_help_loads_no_heavy_library():
    script = """
import json, sys
from trimtab.cli.app import run
statuses = [run([*words.split(), "--help"]) for words in ("", "tune", "track", "tune run", "track assign", "demo")]
print(json.dumps([statuses, sorted({"jax", "polars", "numpy", "sklearn", "scipy"} & sys.modules.keys())]))
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    assert json.loads(done.stdout.splitlines()[-1]) == [[0] * 6, []]


def test_bad_input_is_one_message_and_status_2(tmp_path):
    command = [sys.executable, "-m", "trimtab", "tune", "check", "log.csv", "--spec", "spec.toml"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert done.stderr.startswith("Error: spec.toml: ")
    assert run(["tune", "check", "--no-such-option"]) == 2


@pytest.mark.parametrize("out", [["--out", "periods.csv"], ["--out=./state"]])
def test_no_command_writes_over_its_input(cli, tmp_path, monkeypatch, out):
    monkeypatch.chdir(tmp_path)
    Path("periods.csv").write_text("mine")
    Path("state").write_text("mine")
    done = cli("track", "decide", "periods.csv", "--state", "state", *out)
    assert (done.status, "also uses" in done.err) == (2, True)


def test_users_text_does_not_steer_the_terminal(capsys):
    say("cell \x1b[2J é\n")
    assert capsys.readouterr().out == "cell \\x1b[2J é\n\n"


@pytest.mark.slow
def test_with_a_full_disk_every_command_leaves_its_files_as_they_were(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("spec.toml").write_text(TRACK_SPEC)
    hours = pl.DataFrame({"time": range(120)}).with_columns(
        time=1_704_067_200 + 3600 * pl.col("time"), kwh=1 + pl.col("time") % 7
    )
    hours[:96].with_columns(customer=pl.lit("a"), tariff=pl.lit("Normal")).write_csv("meters.csv")
    hours[96:].with_columns(target=3).write_csv("periods.csv")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)

    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    def run_with_no_room(words):
        before = files()
        resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))
        try:
            done = cli(*words)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
        assert (done.status, done.err.count("\n")) == (1, 1), (words, done.err)
        assert files() == before, words

    for words in map(str.split, WRITERS):
        run_with_no_room(words)
        done = cli(*words)
        assert done.status == 0, done.err
        if "--out" in words:
            run_with_no_room(words)
