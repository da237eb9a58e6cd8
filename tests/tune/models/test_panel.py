"""The panel's pieces, each beside a plain calculation."""

import numpy as np
import polars as pl
from scipy import stats

from trimtab.tune.models.blend.calibration import Calibration, HeldOutFold
from trimtab.tune.models.panel import switchback
from trimtab.tune.models.panel.graph import Geometry
from trimtab.tune.models.panel.unit_days import UnitDays, group_mean


def test_equal_settings_are_found_exactly():
    settings = np.random.default_rng(0).choice([-0.0, 0.0, 0.1, -4.77, 1e9], (500, 3))
    ids = UnitDays(None, None, None, settings, *[None] * 5).setting_ids
    np.testing.assert_array_equal(ids[:, None] == ids, (settings[:, None] == settings).all(axis=2))


def test_group_means_skip_what_is_missing():
    rng = np.random.default_rng(0)
    values, group, weight = rng.normal(size=(40, 2)), rng.integers(0, 3, 40), rng.random(40)
    values[::5, 0] = np.nan
    found = group_mean(values, group, 4, weight)
    for number, column in np.ndindex(3, 2):
        mine = (group == number) & ~np.isnan(values[:, column])
        np.testing.assert_allclose(found[number, column], np.average(values[mine, column], weights=weight[mine]))
    assert np.isnan(found[3]).all()


def test_a_sector_hears_those_that_face_it_on_its_own_band():
    sites = {"x_km": [0.0, 1, -1, 0, 0, 5], "y_km": [0.0, 0, 0, 1, -1, 5]}
    facts = pl.DataFrame(sites | {"azimuth": [0.0, 270, 270, 180, 0, 0], "band": ["a", "a", "a", "b", "a", "a"]})
    geometry = Geometry.find(facts)
    heard = geometry.interference(facts).toarray()[0]
    assert geometry == Geometry("x_km", "y_km", "azimuth", "band")
    assert heard[0] == heard[3] == 0 and heard[1] > 10 * heard[2] > 0 and heard[1] > 10 * heard[5]


def test_the_switchback_test_keeps_its_level_in_correlated_weather():
    rng, knob, p_values = np.random.default_rng(0), np.arange(40) // 5 % 2 - 0.5, []
    for _ in range(400):
        weather = rng.normal(size=40)
        for day in range(1, 40):
            weather[day] += 0.8 * weather[day - 1]
        p_values.append(switchback._p_value(knob, weather, np.ones((40, 1))))
    assert 0.02 < np.mean(np.array(p_values) < 0.05) < 0.09


def test_calibration_is_the_regression_of_outcomes_on_predictions_with_a_robust_error():
    rng = np.random.default_rng(0)
    predicted = rng.normal(size=3000)
    measured = 0.6 * predicted + rng.normal(size=3000) * 3  # three times the noise that the whitening assumed
    fold = HeldOutFold(predicted[:, None, None] ** 2, (predicted * measured)[:, None], np.array([predicted, measured]))
    (slope, *draws), plain = Calibration.fit([fold], 0, 0).slopes[0], stats.linregress(predicted, measured)
    np.testing.assert_allclose(slope, plain.slope, atol=0.01)
    np.testing.assert_allclose(np.std(draws), plain.stderr, rtol=0.3)
