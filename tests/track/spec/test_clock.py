from datetime import UTC, datetime

import numpy as np
import pytest

from tests.track.worlds import SPEC
from trimtab.errors import InputError
from trimtab.track.data.calendar import Calendar
from trimtab.track.spec.clock import PeriodGrid, block_starts
from trimtab.track.spec.schema import load_spec

NEW_YEAR = int(datetime(2023, 1, 1, tzinfo=UTC).timestamp())


def calendar(**changes):
    return Calendar.look_up(load_spec(SPEC | changes), PeriodGrid(NEW_YEAR, 3600))


@pytest.mark.parametrize("zone", ["Europe/London", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"])
@pytest.mark.parametrize("hours", [1.5, 2, 5])
def test_no_block_of_a_year_is_too_short(zone, hours):
    starts = block_starts(NEW_YEAR + 1800 * np.arange(17520), zone, 1800, int(hours * 3600))
    lengths = np.unique(starts, return_counts=True)[1][1:-1]
    assert 2 * hours <= lengths.min() <= lengths.max() < 4 * hours


def test_hours_are_the_customers_own():
    july = 24 * 181
    assert calendar().dates(np.array([17, july + 17])).slot.tolist() == [17, 18]
    assert calendar(barred={"High": ["18:00-19:00"]}).limits(july + 16, july + 19).cap[:, 2].tolist() == [1, 0, 1]


def test_holidays_and_daylight_follow_the_clock_unless_named():
    july_fourth, christmas = 24 * 184 + 17, 24 * 358 + 17
    rows = np.array([july_fourth, christmas])
    assert calendar(holidays=None).dates(rows).holiday.tolist() == [False, True]
    assert calendar(holidays="US").dates(rows).holiday.tolist() == [True, True]
    assert not calendar().dates(rows).holiday.any()
    assert (calendar().dates(rows).sun > 0).tolist() == [True, False]
    with pytest.raises(InputError, match="Narnia"):
        calendar(holidays="Narnia")


@pytest.mark.parametrize(
    ("alias", "zone"), [("US/Eastern", "America/New_York"), ("CET", "Europe/Brussels"), ("GB", "Europe/London")]
)
def test_an_alias_has_the_holidays_and_the_daylight_of_its_zone(alias, zone):
    first, second = (calendar(clock=name, holidays=None) for name in (alias, zone))
    assert first.place
    assert first.holidays
    assert (first.place, first.holidays) == (second.place, second.holidays)


def test_regional_holidays():
    easter_monday, august, peace_festival = (np.array([24 * day + 12]) for day in (99, 239, 219))
    assert calendar(holidays=None).dates(np.r_[easter_monday, august]).holiday.all()
    assert [calendar(holidays=name).dates(peace_festival).holiday[0] for name in ("DE-Augsburg", "DE")] == [True, False]
