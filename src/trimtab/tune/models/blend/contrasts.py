"""What the network learns from."""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.panel.panel import BlockBatch, Panel

FOLDS = 5


@dataclass(frozen=True)
class Contrasts:
    """A batch's blocks, padded to one size. `whitening` removes each one's level, so only differences teach."""

    panel: Panel
    facts: Int[np.ndarray, " facts"]  # the context columns to learn from
    day: Int[np.ndarray, "blocks size"]
    whitening: Float[np.ndarray, "blocks size size"]  # 0 in the padding
    fold: Int[np.ndarray, " blocks"]
    measures: list[int]
    targets: Float[np.ndarray, "blocks size targets"]  # the measures, then counters that only help to learn them
    residual: Float[np.ndarray, "blocks size"]  # of the reward, after plain curves

    @classmethod
    def of(
        cls,
        panel: Panel,
        facts: np.ndarray,
        batch: BlockBatch,
        factors: list[np.ndarray],
        fold: Int[np.ndarray, " days"],
        measures: list[int],
        targets: Float[np.ndarray, "days targets"],
        residual: Float[np.ndarray, " days"],
    ) -> Contrasts:
        size = batch.stacks[-1].shape[1]
        day = np.vstack([np.pad(batch.day[rows], ((0, 0), (0, size - rows.shape[1])), "edge") for rows in batch.stacks])
        whitening = np.vstack([np.pad(each, ((0, 0), *[(0, size - each.shape[1])] * 2)) for each in factors])
        # A block in which nothing changed has no contrast.
        useful = np.ptp(panel.columns[:, 1 : panel.layout.all_near.stop][day], axis=1).any(axis=1)
        day, whitening = day[useful], whitening[useful].astype(np.float32)
        return cls(
            panel, facts, day, whitening, fold[day[:, 0]], measures, targets[day].astype(np.float32), residual[day]
        )

    @property
    def context(self) -> Float[np.ndarray, "blocks facts"]:
        return self.panel.context[np.ix_(self.panel.days.unit[self.day[:, 0]], self.facts)]
