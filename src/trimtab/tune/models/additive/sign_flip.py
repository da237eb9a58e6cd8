"""Whether knobs matter at all, by a test that needs no model to be right.

If a knob does nothing, each block's covariance of setting and residual is as likely negative as positive.
Flipping the blocks' signs at random shows what chance alone gives.
"""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, stdtr

from trimtab.tune.models.additive.regression import Regression
from trimtab.tune.models.panel.columns import NEAR, OWN
from trimtab.tune.models.panel.panel import BlockBatch
from trimtab.tune.spec.method import Method

_FLIPS = 599
_LEAST_BLOCKS, _FEWEST_SLOPES = 20, 4
_TESTED_CURVES = 3  # of each knob: finer ones would only dilute the test


def responds(p_value: float, method: Method) -> bool:
    """The test runs at half the promised false-alarm level, since real blocks are not quite independent."""
    return method.false_alarm == 1 or p_value <= method.false_alarm / 2


def discoveries(p_values: Float[np.ndarray, " tests"], level: float) -> np.ndarray:
    """Benjamini and Hochberg's procedure: about `level` of the knobs that it finds are idle."""
    ordered = np.sort(p_values)
    return p_values <= ordered[ordered <= level * np.arange(1, len(ordered) + 1) / len(ordered)].max(initial=-1)


def flips(blocks: int, seed: int) -> Float[np.ndarray, "1+flips blocks"]:
    """The signs as they are, then random ones."""
    signs = np.random.default_rng(seed).integers(0, 2, (1 + _FLIPS, blocks), np.int8).astype(np.float32) * 2 - 1
    signs[0] = 1
    return signs


def p_value(groups: Iterable[Float[np.ndarray, "blocks scores"]], signs: Float[np.ndarray, "1+flips blocks"]) -> float:
    """The p-value of the strongest group of scores, allowing for there being several groups."""
    strongest, count = np.full(len(signs), -np.inf), 0
    for scores in groups:
        size = np.sqrt((scores.astype(float) ** 2).sum(axis=0))
        if (size > 0).any():
            # The cube root of a sum of squares is close to normal, so groups of any size compare.
            statistic = np.cbrt(((signs @ (scores[:, size > 0] / size[size > 0]).astype(np.float32)) ** 2).sum(axis=1))
            strongest = np.maximum(strongest, (statistic - statistic.mean()) / (statistic.std() + 1e-6))
            count += 1
    as_strong = (strongest >= strongest[0] - 1e-4).sum()
    # Beyond every flip, the normal tail tells how far beyond.
    return float(as_strong / len(signs) if as_strong > 1 else min(1 / len(signs), count * ndtr(-strongest[0])))


def _few_blocks_p_value(batch: BlockBatch, knob: np.ndarray, residual: np.ndarray) -> float:
    """Student's test of the blocks' own slopes, which holds for a few unlike blocks (Ibragimov and Müller)."""
    within = batch.within(np.column_stack([knob, residual]))
    square, product = batch.block_sum(within * within[:, :1]).T
    slopes = product[square > 1e-6] / square[square > 1e-6]
    if len(slopes) < _FEWEST_SLOPES or not slopes.std():
        return 1.0
    return float(2 * stdtr(len(slopes) - 1, -abs(slopes.mean()) / slopes.std(ddof=1) * np.sqrt(len(slopes))))


def sign_flip_test(model: Regression, seed: int) -> tuple[float, Float[np.ndarray, " knobs"]]:
    """Test the knobs together, then each with the others' fitted curves taken out."""
    rows, panel, layout, batch = model.rows, model.panel, model.panel.layout, model.batch
    if batch.blocks < _LEAST_BLOCKS:
        # So few blocks have too few sign patterns to show anything, and whitened rows are nearly independent.
        batch = replace(batch, block=np.arange(len(batch.block)))
    signs, nuisance = flips(batch.blocks, seed), rows.nuisance.astype(float)
    solver = np.linalg.inv(nuisance.T @ nuisance + np.diag(1 / model.nuisance[rows.kind]))

    def cleaned(plain: Float[np.ndarray, "rows columns"]) -> np.ndarray:
        white = rows.whitener(plain)
        return (white - nuisance @ (solver @ (nuisance.T @ white))).astype(np.float32)

    tested = np.flatnonzero(
        ((layout.role == OWN) & (layout.order < _TESTED_CURVES)) | ((layout.role == NEAR) & (layout.order == 0))
    )
    knob, own, line = layout.knob[tested], layout.role[tested] == OWN, layout.order[tested] == 0
    modifiers = panel.context[batch.unit[batch.first_rows], 1 : panel.plain]
    settings, knobs = cleaned(panel.columns[batch.day][:, tested]), range(len(layout.bases))

    # Of a knob that no unit changed, only rounding errors are left.
    settings *= (
        np.abs(model.batch.within(panel.columns[batch.day][:, tested])).max(axis=0) > 1e-4
    ) | panel.cross_sectional

    def groups(residual: np.ndarray, mine: np.ndarray) -> list[np.ndarray]:
        """Slopes, curves, slopes that differ with context, and what neighbours feel."""
        scores = batch.block_sum(settings[:, mine] * residual[:, None])
        slopes = scores[:, (own & line)[mine]]
        varied = (slopes[:, :, None] * modifiers[:, None]).reshape(batch.blocks, -1)
        return [slopes, scores[:, own[mine]], varied, scores[:, ~own[mine]]]

    owner = np.r_[np.full(len(rows.kind), -1), layout.knob[model.features()[:, 0]]]
    partial = [rows.residual(model.active, model.weights * (owner != index)) for index in knobs]
    target, *white = cleaned(np.column_stack([rows.plain_target, *partial])).T
    # What neighbours feel is left out here, since neighbours' noise is not independent.
    together = [group for mine in (own, *(own & (knob == index) for index in knobs)) for group in groups(target, mine)]
    overall = p_value(together, signs)
    by_knob = np.array([p_value(groups(white[index], knob == index), signs) for index in knobs])
    if batch is model.batch:
        return overall, by_knob
    # Whitening leaves little of a knob that changes slowly. Bonferroni's correction allows for this second test.
    slow, by_knob = np.ones(len(by_knob)), 2 * by_knob
    for column in layout.lines:
        index, values = layout.knob[column], panel.columns[batch.day, column]
        slow[index] = min(slow[index], _few_blocks_p_value(model.batch, values, partial[index]))
    slow *= 2 * np.bincount(layout.knob[layout.lines], minlength=len(slow)).clip(1)
    return min(2 * overall, len(slow) * slow.min(), 1.0), np.minimum(by_knob, slow).clip(max=1)
