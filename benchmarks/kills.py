"""Kill real commands while they write, and check that the old result or the new one is whole.

    python -m benchmarks.kills [--kills 200]

Each command is a fork of this process, which has imported the package but started no thread. It is killed at a
random moment between its first opening of something to write and its end.
"""

import argparse
import contextlib
import importlib
import os
import pkgutil
import random
import shutil
import signal
import sqlite3
import tempfile
import time
from collections import Counter
from pathlib import Path

import trimtab
from trimtab.cli.app import run
from trimtab.io.store import atomic

SET_UP = [
    "simulate fleet --units 40 --out fleet",
    "tune fit fleet/log.csv --spec fleet/spec.toml --out model",
    "simulate fleet --units 41 --out grown",
    "tune recommend fleet/log.csv --model model --out work/plan",
    "tune trial work/plan --out work/trial",
    "track start history.csv --spec spec.toml --state work/state",
    "track decide periods.csv --state work/state --out shares.csv",
    "track assign shares.csv --customers customers.csv --state work/state --out work/tariffs.csv",
]
KILLED = [
    "tune recommend grown/log.csv --model model --out work/plan",
    "tune trial work/plan --seed 1 --out work/trial",
    "track observe readings.csv --state work/state",
    "track assign shares.csv --customers customers.csv --state work/state --seed 1 --out work/tariffs.csv",
]


def in_a_fork(function, kill_after=None):
    """The seconds from the first write to the end, or None if the kill came first."""
    reading, writing = os.pipe()
    if not (child := os.fork()):

        def connect(*arguments, original=sqlite3.connect, **options):
            database = original(*arguments, **options)
            database.set_trace_callback(lambda sql: sql.startswith(("REPLACE", "DELETE")) and os.write(writing, b"."))
            return database

        def unfinished(*arguments, original=atomic._unfinished):
            os.write(writing, b".")
            return original(*arguments)

        sqlite3.connect, atomic._unfinished = connect, unfinished
        status = 1
        try:
            with contextlib.redirect_stdout(None):
                status = function() or 0
        finally:
            os._exit(status)
    os.close(writing)
    os.read(reading, 1)
    start = time.perf_counter()
    if kill_after is not None:
        time.sleep(kill_after)
        os.kill(child, signal.SIGKILL)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    os.close(reading)
    assert status in (0, -signal.SIGKILL), status
    return None if status else time.perf_counter() - start


def stored():
    """Every visible file, and the state as SQLite finds it."""
    with contextlib.closing(sqlite3.connect("work/state")) as database:
        assert database.execute("PRAGMA integrity_check").fetchone() == ("ok",)
        found = {"state": list(database.iterdump())}
    files = (path for path in Path("work").rglob("*") if path.is_file() and "unfinished" not in str(path))
    return found | {path: path.read_bytes() for path in files if not path.name.startswith("state")}


def restore():
    shutil.rmtree("work")
    shutil.copytree("before", "work")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200)
    kills, rng = parser.parse_args().kills, random.Random(0)
    os.environ |= {"JAX_COMPILATION_CACHE_DIR": "cache", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    for module in pkgutil.walk_packages(trimtab.__path__, "trimtab."):
        if not module.name.endswith("__main__"):
            importlib.import_module(module.name)
    from benchmarks.speed.commands import SIZES, write_supplier_files

    in_a_fork(lambda: write_supplier_files(SIZES["small"]))
    for words in SET_UP:
        in_a_fork(lambda words=words: run(words.split()))
    shutil.copytree("work", "before")
    old = stored()
    for words in KILLED:
        restore()
        writing = in_a_fork(lambda words=words: run(words.split()))
        new, outcomes = stored(), Counter()
        assert new != old
        while outcomes.total() < kills / len(KILLED):
            restore()
            if in_a_fork(lambda words=words: run(words.split()), rng.uniform(0, writing)) is None:
                found = stored()
                outcomes["old" if found == old else "new" if found == new else "BROKEN"] += 1
        print(f"{' '.join(words.split()[:2])}: {dict(outcomes)}", flush=True)
        assert not outcomes["BROKEN"]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        main()
