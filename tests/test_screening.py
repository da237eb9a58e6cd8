import numpy as np
import pytest

from trimtab.screening import AmbiguousValues, Fault, Screen, stray_times

UNITS, DAYS = 40, 9
UNIT, HOUR = np.repeat(np.arange(UNITS), 24 * DAYS), np.tile(np.arange(24 * DAYS), UNITS)
DAY = HOUR // 24
RNG = np.random.default_rng(0)
SETTINGS = RNG.integers(0, 11, (UNITS, DAYS, 4)).astype(float)[UNIT, DAY]
CLEAN = 20 * np.exp(RNG.normal(0, 0.3, UNITS)[UNIT] + 0.03 * SETTINGS[:, 0] + RNG.normal(0, 0.15, len(UNIT)))
SCATTERED = np.arange(len(UNIT)) % 577 == 500
SCREEN = Screen(UNIT, HOUR * 3600, SETTINGS)


@pytest.mark.parametrize("worse", [-1, 0, 1])
@pytest.mark.parametrize(
    ("rows", "spoiled", "fault"),
    [
        *((SCATTERED, code, Fault.CODE) for code in (65535, -999, -1, 255, 9999, 2**32 - 1)),
        (UNIT == 3, 65535, Fault.CODE),
        (SCATTERED, CLEAN - 2**32, Fault.SPIKE),
        (SCATTERED, CLEAN - 2**16, Fault.SPIKE),
        (SCATTERED, 2**32 - 5 - CLEAN, Fault.SPIKE),
        (SCATTERED, np.inf, Fault.SPIKE),
        *((np.isin(DAY, [3, 4]), CLEAN * factor, Fault.OTHER_UNITS) for factor in (1000, 0.001, 100, 1e6)),
        (DAY == 8, CLEAN / 1000, Fault.OTHER_UNITS),
        ((UNIT == 5) & (DAY > 2), CLEAN * 1000, Fault.OTHER_UNITS),
        (UNIT < 4, CLEAN * 1000, Fault.OTHER_UNITS),
        ((UNIT == 5) & (DAY > 5), 0, Fault.DEAD),
        ((UNIT < 9) & (HOUR > 30) & (HOUR < 40), 0, Fault.DEAD),
        (DAY == 4, 0, Fault.DEAD),
        ((DAY == 4) & (UNIT < 5), 0, Fault.DEAD),
    ],
)
def test_just_the_spoiled_values_are_found(rows, spoiled, fault, worse):
    assert (SCREEN.faults(np.where(rows, spoiled, CLEAN), worse) == rows * fault).all()


@pytest.mark.parametrize(
    ("values", "worse"),
    [
        (CLEAN, -1),
        (CLEAN * np.where(UNIT == 7, 50, 1), -1),
        *((CLEAN * np.where(SETTINGS[:, 0] > 8, left, 1), -1) for left in (0, 0.001, 0.02)),
        (CLEAN * ~((SETTINGS[:, 0] > 8) & (HOUR % 24 > 7) & (HOUR % 24 < 20)), -1),
        *((CLEAN * np.where(SETTINGS[:, 0] > edge + SETTINGS[:, 1], 1e-4, 1), -1) for edge in (-4, -1, 2)),
        (CLEAN * ~((UNIT == 3) & (DAY == 4)), -1),
        (CLEAN * np.where(SETTINGS[:, 1] == 0, 1000, 1), 1),
        (CLEAN * np.where(SETTINGS[:, 1] == 0, 8, 1), -1),
        (RNG.poisson(0.01, len(UNIT)) * RNG.lognormal(0, 2, len(UNIT)), 1),
        (RNG.poisson(CLEAN / 20).astype(float), 1),
        (CLEAN * np.where(SCATTERED, 500, 1), 1),
        (CLEAN * (HOUR % 24 > 6), 0),
        (CLEAN * np.where(HOUR % 24 > 10, 20, 1), 0),
        (RNG.lognormal(0, 2.5, len(UNIT)), 0),
        (RNG.normal(12, 6, len(UNIT)).round(), -1),
        (RNG.normal(-100, 6, len(UNIT)).round(), -1),
        (np.where(SCATTERED, -1.0, 1.0), -1),
        (np.full(len(UNIT), np.nan), 0),
    ],
)
def test_harm_rhythms_and_heavy_tails_stay_in(values, worse):
    assert not SCREEN.faults(values, worse).any()


def test_units_that_always_run_a_ruinous_setting_stay_in():
    habit = UNIT % 8 * 1.0
    assert not Screen(UNIT, HOUR * 3600, habit[:, None]).faults(CLEAN * np.where(habit > 5, 0.001, 1), -1).any()


def test_a_collapse_of_all_units_under_one_shared_setting_stays_in():
    on = (DAY == 4) * 1.0
    assert not Screen(UNIT, HOUR * 3600, on[:, None]).faults(CLEAN * (1 - on), -1).any()


@pytest.mark.parametrize("rows", [HOUR >= 108, UNIT % 2 == 0])
def test_half_in_other_units_is_refused(rows):
    with pytest.raises(AmbiguousValues, match=r"50% .* factor of about (9\d0|1,[01]00)"):
        SCREEN.faults(np.where(rows, 1000, 1) * CLEAN, -1)


def test_a_code_that_follows_a_knob_is_refused():
    with pytest.raises(AmbiguousValues, match="failure"):
        SCREEN.faults(np.where(SETTINGS[:, 0] > 8, -1, CLEAN), -1)


def test_a_temperature_may_cross_zero_but_not_be_a_code():
    degrees = (5 + 6 * np.sin(np.arange(2000) / 100)).round()
    degrees[[5, 900]] = -999, 99.9
    faults = Screen(np.zeros(2000, int), np.arange(2000)).faults(degrees, ratio=False)
    assert np.flatnonzero(faults == Fault.CODE).tolist() == [5, 900]


def test_stray_times_are_few_and_far():
    time = HOUR * 3600
    assert not stray_times(np.where(DAY > 5, time + 90 * 86400, time)).any()
    time[[0, 7]] = 365 * 86400, -(10**9)
    assert np.flatnonzero(stray_times(time)).tolist() == [0, 7]


def test_units_that_are_busy_only_in_office_hours_stay_in():
    working = (HOUR % 24 >= 8) & (HOUR % 24 < 18) & (DAY % 7 < 5)
    noise = np.random.default_rng(1).lognormal(0, 0.3, len(UNIT))
    for offices in (UNIT % 5 == 0, UNIT >= 0):
        for worse in (-1, 0, 1):
            assert not SCREEN.faults(CLEAN * noise * np.where(offices & ~working, 0.02, 1), worse).any()


@pytest.mark.parametrize(("factor", "fault"), [(1000, Fault.OTHER_UNITS), (0.001, Fault.OTHER_UNITS), (0, Fault.DEAD)])
@pytest.mark.parametrize("step", [1, 24])
def test_a_day_of_rare_events_goes_whole_with_its_zeros(factor, fault, step):
    rows = HOUR % step == 0
    events = np.random.default_rng(1).poisson(CLEAN / 20) * np.where(DAY == 8, factor, 1.0)
    faults = Screen(UNIT[rows], HOUR[rows] * 3600, SETTINGS[rows]).faults(events[rows], 1)
    assert (faults == (DAY[rows] == 8) * fault).all()


def test_a_collapse_under_a_knob_that_all_units_moved_stays_in():
    settings = SETTINGS + np.outer(DAY > 6, [20, 0, 0, 0])
    assert not Screen(UNIT, HOUR * 3600, settings).faults(CLEAN * np.where(DAY > 6, 0.01, 1), -1).any()


def test_a_code_that_recurs_outside_a_bounded_scale_is_found():
    for scale, code in ((np.minimum(4 * CLEAN, 100), 255), (-90 - CLEAN / 5, -1)):
        assert (SCREEN.faults(np.where(SCATTERED, code, scale), -1) == SCATTERED * Fault.CODE).all()


def test_a_day_in_other_units_before_a_trial_is_not_put_down_to_the_old_setting():
    units = np.repeat(np.arange(200), 24 * DAYS)
    hours, arm = np.tile(HOUR[: 24 * DAYS], 200), units % 2 == 0
    screen = Screen(units, hours * 3600, (arm & (hours >= 24 * 4))[:, None] * 1.0)
    spoiled = arm & (hours // 24 == 2)
    assert (screen.faults(np.tile(CLEAN, 5) * np.where(spoiled, 1000, 1), 1) == spoiled * Fault.OTHER_UNITS).all()
