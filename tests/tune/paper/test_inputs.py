"""Rows, contexts and settings on their way into the networks."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from trimtab.errors import InputError
from trimtab.tune.data.gather import gather
from trimtab.tune.models.ensemble import sample
from trimtab.tune.models.ensemble.contexts import moments, outlook


def test_held_out_rows_are_whole_spells(study):
    run = sample.runs(study.rows)
    assert study.held_out.sum() == len(study.rows) // 10
    assert not set(run[study.held_out]) & set(run[~study.held_out])
    assert sample.held_out_rows(study.rows, study.log.units, 50, 0).sum() == 50
    assert (sample.held_out_rows(study.rows, study.log.units, 10_000, 1) != study.held_out).any()


def test_a_log_of_one_spell_is_held_out_by_stretches(study):
    rows = study.rows.take(np.flatnonzero(study.rows.unit == 0))
    rows = replace(rows, settings=0 * rows.settings)
    assert 0 < sample.held_out_rows(rows, study.log.units, 10_000, 0).sum() <= len(rows) // 10
    assert not sample.held_out_rows(rows.take(np.arange(1)), study.log.units, 10_000, 0).any()


def test_a_large_log_gives_the_same_whole_units_however_it_is_split(study, log):
    whole, total = sample.bounded_rows(study.log, 630, 0)
    split, _ = sample.bounded_rows(gather(log, study.spec, part_rows=900), 630, 0)
    assert total == len(log)
    assert sorted(np.unique(whole.unit, return_counts=True)[1]) == [30] + [60] * 10
    np.testing.assert_array_equal(whole.reward, split.reward)


def test_the_usual_hold_is_a_day(study):
    assert sample.usual_hold(study.rows, study.log.period) == 86_400


def test_history_is_the_units_own_earlier_rows(study):
    examples = study.examples
    history = examples.context(np.array([60, 61, 65])).history
    np.testing.assert_array_equal(history[0], [[0, 1], [0, 1]])
    np.testing.assert_array_equal(history[1], [[0, 1], examples.counters[60]])
    np.testing.assert_array_equal(history[2], examples.counters[63:65])
    assert examples.counters.shape == (len(study.rows) + 1, 2)  # each counter once, and no window
    np.testing.assert_array_equal(examples.counters[:-1, 1], np.isnan(study.rows.counters[:, 0]))


def test_the_outlook_has_the_latest_counters_and_then_yesterdays(study):
    times = moments(study.log, 86_400, 4)
    assert (times - study.log.end).tolist() == [0, 43_200]
    assert len(moments(study.log, 3600, 4)) == 1
    history = outlook(study.log, study.scales, 2, times).context.history[1]
    np.testing.assert_array_equal(history, [study.examples.counters[118:120], study.examples.counters[117:119]])


def test_uneven_values_are_evenly_spaced_and_choices_are_one_hot(study):
    settings = np.array([[0, 12.5, 40, 1, 3], [8, 20, 320, 0, 0]])
    positions = study.grid.encode(settings)
    np.testing.assert_allclose(positions, [[-1, -0.5, 0, 0, 1, 1], [3, 1, 1, 1, 0, -1]])
    np.testing.assert_allclose(study.grid.decode(positions), settings)


def test_a_new_category_is_none_of_the_known_and_a_missing_number_is_the_median(study):
    facts = pl.DataFrame({"band": ["low", "mid", None], "height": [35.0, None, 1e9]})
    static = study.scales.static(facts, ["a", "b", "c"])
    assert static[:, 1:].sum(axis=1).tolist() == [1, 0, 0]
    assert static[1, 0] == 0
    assert static[2, 0] < 2


def test_text_in_a_fact_that_held_numbers_is_refused(study):
    with pytest.raises(InputError, match="Unit 'b' has 'tall' for 'height'"):
        study.scales.static(pl.DataFrame({"band": ["low"] * 2, "height": ["30", "tall"]}), ["a", "b"])


def test_rewards_come_back_from_their_scale(study):
    for sign, logarithm in ((1, True), (-1, True), (-1, False)):
        scales = replace(study.scales, sign=sign, logarithm=logarithm)
        scaled = scales.outcomes(study.rows)[:, 0]
        np.testing.assert_allclose(scales.reward(scaled), study.rows.reward, rtol=1e-5)
        assert sign * np.corrcoef(scaled, study.rows.reward)[0, 1] > 0.9
