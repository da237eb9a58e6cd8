from types import SimpleNamespace

import numpy as np

from trimtab.tune.models.panel.unit_days import UnitDays
from trimtab.tune.planning.support import Support

VALUES = np.arange(21.0)
SPACE = SimpleNamespace(levels=[VALUES], unordered=[False])


def allowed(settings):
    """For each unit, the values that it may run. `settings` has a row for each unit."""
    unit = np.arange(len(settings)).repeat(settings.shape[1])
    days = UnitDays(unit, *[None] * 2, settings.reshape(-1, 1).astype(float), *[None] * 5)
    support = Support.fit(days, SPACE)
    return support.allows(0, False, VALUES, support.usual(days, len(settings)), 1.0)


def test_a_unit_stays_as_near_its_habit_as_units_have():
    rng = np.random.default_rng(0)
    habit = rng.integers(2, 19, (200, 1))
    inside, distance = allowed(habit + rng.integers(-2, 3, (200, 30))), np.abs(VALUES - habit)
    assert inside[distance <= 2].mean() > 0.99 and not inside[distance > 4].any()


def test_with_no_habits_a_unit_may_run_what_the_fleet_tried():
    inside = allowed(np.random.default_rng(0).integers(5, 16, (200, 4)))
    assert inside[:, 5:16].mean() > 0.97 and not inside[:, :5].any() and not inside[:, 16:].any()


def test_one_typo_does_not_widen_it():
    settings = np.random.default_rng(0).integers(8, 13, (200, 30))
    settings[0, 0] = 20
    assert not allowed(settings)[:, 13:].any()
