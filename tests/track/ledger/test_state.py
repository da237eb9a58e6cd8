import os
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path, PureWindowsPath

import numpy as np
import polars as pl
import pytest

from tests.track.worlds import World
from trimtab.errors import InputError
from trimtab.track import Tracker, assign_tariffs
from trimtab.track.ledger.statefile import _uri

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def state(tmp_path):
    return Path(shutil.copy(FIXTURES / "state-1.sqlite", tmp_path / "state"))


def execute(path, statement):
    with closing(sqlite3.connect(path)) as database, database:
        database.execute(statement)


@pytest.mark.parametrize("name", ["state-1", "state-1-groups"])
def test_format_1_keeps_its_ledger_and_budget_and_is_rewritten_only_by_a_write(name, tmp_path):
    path = Path(shutil.copy(FIXTURES / f"{name}.sqlite", tmp_path))
    before, expected = path.read_bytes(), pl.read_parquet(FIXTURES / f"{name}-ledger.parquet")
    for written in (False, True):
        tracker = Tracker.open(path)
        assert tracker.ledger().select(expected.columns).equals(expected)
        assert tracker.dear_time == pytest.approx(expected.drop_nulls("expected")["High"].mean(), abs=1e-6)
        assert (path.read_bytes() != before) == written
        assert tracker.observe(expected.drop_nulls("kwh").tail(2).drop("Low", "Normal", "High")).repeated == 2


@pytest.mark.parametrize("rebuild", [False, True])
def test_format_1_decides_nearly_as_it_did(state, rebuild):
    expected = pl.read_csv(FIXTURES / "state-1-shares.csv", try_parse_dates=True)
    shares = Tracker.open(state, rebuild).decide(FIXTURES / "state-1-periods.csv")
    assert shares.columns[: expected.width] == expected.columns
    for name, tolerance in {"Low": 0.1, "High": 0, "baseline": 0.01, "expected": 0.02, "expected_high": 0.03}.items():
        np.testing.assert_allclose(shares[name], expected[name], atol=tolerance)


def test_format_2_decides_and_assigns_as_it_did(tmp_path):
    tracker = Tracker.open(shutil.copy(FIXTURES / "state-2.sqlite", tmp_path), compiled=False)
    day, names = pl.read_csv(FIXTURES / "state-2-day.csv"), ["Low", "High", "expected", "expected_high"]
    shares = tracker.decide(day.select("time", "temperature", "target"))
    np.testing.assert_allclose(shares[names], day[names], atol=1e-6)
    customers = pl.DataFrame({"customer": [f"c{each}" for each in range(10)], "opt_out": np.arange(10) % 5 == 0})
    assert list(assign_tariffs(shares, customers, tracker).table.row(1)[1:]) == day["c1"].to_list()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_saved_and_opened_decides_exactly_as_never_stopped(preset, tmp_path):
    world = World(max_dear_time=0.1, min_duration="2h", method={"opening": 40})
    steady = world.tracker(preset, compiled=True)  # as an opened one is
    steady.save(tmp_path / "state")
    late = []
    for count in [24, 1, 1, 1, 21, 24, 1, 1, 24]:
        decision = steady.decide(world.ahead(count))
        assert Tracker.open(tmp_path / "state").decide(world.ahead(count)).equals(decision)
        late.append(world.send(decision))
        if len(late) > 1:
            readings = late.pop(count % 2)
            assert Tracker.open(tmp_path / "state").observe(readings) == steady.observe(readings)
    assert Tracker.open(tmp_path / "state").ledger().equals(steady.ledger())


def test_trackers_that_write_at_once_lose_nothing(tmp_path):
    world = World()
    world.tracker().save(tmp_path / "state")
    readings = world.readings(world.now, world.now + 24, "temperature")

    def send(part):
        tracker = Tracker.open(tmp_path / "state")
        return sum(tracker.observe(row).new for row in readings[part::3].iter_slices(1))

    with ThreadPoolExecutor(3) as pool:
        assert sum(pool.map(send, range(3))) == 24
    assert Tracker.open(tmp_path / "state").ledger().tail(24)["kwh"].equals(readings["kwh"])


def test_a_failed_transaction_leaves_file_and_tracker_as_they_were(state):
    tracker = Tracker.open(state)
    before = tracker.ledger()
    with pytest.raises(KeyboardInterrupt), tracker.transaction():
        tracker.decide(FIXTURES / "state-1-periods.csv")
        raise KeyboardInterrupt
    assert tracker.ledger().equals(before)
    assert Tracker.open(state).ledger().equals(before)


def test_save_replaces_only_what_it_would_not_lose(tmp_path):
    world, path = World(), tmp_path / "state"
    tracker = world.tracker()
    tracker.save(path)
    world.play(tracker, 1)
    tracker.save(path)
    assert Tracker.open(path).ledger().equals(tracker.ledger())
    Tracker.open(path).observe(world.readings(world.now, world.now + 1))
    for other in (tracker, world.tracker()):
        with pytest.raises(InputError, match="overwrite=True"):
            other.save(path)
    tracker.save(path, overwrite=True)
    assert Tracker.open(path).ledger().equals(tracker.ledger())


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "format version 3.*Upgrade"),
        ("PRAGMA user_version = 2", "altered"),
        ("PRAGMA application_id = 0", "not a Trimtab"),
        ("UPDATE ledger SET data = zeroblob(length(data))", "altered"),
        ("UPDATE ledger SET page = page + 7", "altered"),
        ("DELETE FROM ledger", "altered"),
        ("UPDATE tracker SET model = 'x'", "altered"),
        ("DELETE FROM wax", "altered"),
        ("DROP TABLE checkpoint", "altered"),
        ("CREATE TRIGGER t AFTER INSERT ON ledger BEGIN DELETE FROM tracker; END", "altered"),
    ],
)
def test_altered_and_newer_states_are_refused(state, statement, message):
    execute(state, statement)
    for rebuild in (False, True):
        with pytest.raises(InputError, match=message):
            Tracker.open(state, rebuild)


def test_a_damaged_checkpoint_is_rebuilt_from_the_ledger(state, cli):
    Tracker.open(state, rebuild=True)
    execute(state, "UPDATE checkpoint SET data = x'00'")
    with pytest.raises(InputError, match="track rebuild"):
        Tracker.open(state)
    assert cli("track", "rebuild", "--state", state).status == 0
    assert len(Tracker.open(state).decide(FIXTURES / "state-1-periods.csv")) == 4


def test_cut_flipped_and_foreign_files_are_refused_or_harmless(state):
    whole, truth = state.read_bytes(), Tracker.open(state).timeline
    for data in [b"", b"time,kwh\n" * 99, whole[:100], whole[: len(whole) // 2], whole[:-5000]]:
        state.write_bytes(data)
        with pytest.raises(InputError, match=str(state)):
            Tracker.open(state)
    refused = 0
    for at in [*range(16, 100, 3), *range(3700, 4096, 9), *np.random.default_rng(0).integers(len(whole), size=100)]:
        state.write_bytes(whole[:at] + bytes([whole[at] ^ 0xA5]) + whole[at + 1 :])
        try:
            timeline = Tracker.open(state).timeline
        except InputError:
            refused += 1
        else:
            assert timeline.ledger.rows.tobytes() == truth.ledger.rows.tobytes()
            np.testing.assert_array_equal(timeline.latest().beliefs.means, truth.latest().beliefs.means)
    assert refused > 60


def test_a_missing_state_is_not_created(tmp_path):
    with pytest.raises(InputError, match="track start"):
        Tracker.open(tmp_path / "state")
    assert not list(tmp_path.iterdir())


def test_the_address_of_a_state_on_a_windows_share_has_no_authority():
    assert _uri(PureWindowsPath(r"\\server\share\a b#.db")) == "file:////server/share/a%20b%23.db"
    assert _uri(PureWindowsPath(r"C:\data\state.db")) == "file:///C:/data/state.db"


def test_a_disk_with_no_hard_links(state, tmp_path, monkeypatch):
    def refuse(*_, **__):
        raise PermissionError("Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    Tracker.open(state).save(tmp_path / "copy")
    assert Tracker.open(tmp_path / "copy").ledger().equals(Tracker.open(state).ledger())
