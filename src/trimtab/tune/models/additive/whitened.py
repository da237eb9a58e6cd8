"""A batch after whitening, from which the regression takes its sums."""

import numpy as np
from jaxtyping import Float, Int

from trimtab.tune.models.additive.covariance import Whitener
from trimtab.tune.models.additive.dictionary import Dictionary
from trimtab.tune.models.additive.empirical_bayes import SiteParameters
from trimtab.tune.models.panel.outcome import ScoredMeasure
from trimtab.tune.models.panel.panel import BlockBatch, Panel

_ROWS_AT_ONCE = 2048


class WhitenedRows:
    """Context is constant in a block, so whitening the terms whitens every feature of the dictionary.

    A vector of weights holds those of the nuisance columns, then those of the `active` features.
    """

    def __init__(self, panel: Panel, batch: BlockBatch, measure: ScoredMeasure, dictionary: Dictionary) -> None:
        self.dictionary, self.batch, self.context = (
            dictionary,
            batch,
            panel.context[batch.unit[batch.first_rows], : dictionary.context.max(initial=0) + 1],
        )
        self.plain_nuisance, self.kind = panel.nuisance(batch)
        self.plain_target, columns = measure.scores[batch.day], panel.columns[batch.day]
        self.plain_terms = columns.take(dictionary.terms[:, 0], axis=1)
        self.plain_terms *= columns.take(dictionary.terms[:, 1], axis=1)

    def whiten(self, whitener: Whitener) -> None:
        self.whitener, self.target = whitener, whitener(self.plain_target[:, None])[:, 0]
        self.nuisance, self.terms = whitener(self.plain_nuisance), whitener(self.plain_terms)
        squares = np.concatenate([np.einsum("bit,bit->bt", stack, stack) for stack in self.batch.stacked(self.terms)])
        self._precision = (squares.T @ self.context**2)[self.dictionary.term, self.dictionary.context].astype(float)

    def moments(self, active: Int[np.ndarray, " active"]) -> tuple[np.ndarray, np.ndarray]:
        """XᵀX and Xᵀy."""
        size = len(self.kind) + len(active)
        gram, moment, context = (
            np.zeros((size, size)),
            np.zeros(size),
            self.context.take(self.dictionary.context[active], axis=1),
        )
        rows = np.arange(len(self.target))
        for chunk in np.array_split(rows, len(rows) // _ROWS_AT_ONCE + 1):
            features = self.terms[chunk].take(self.dictionary.term[active], axis=1)
            features *= context[self.batch.block[chunk]]
            design = np.hstack([self.nuisance[chunk], features])
            gram += design.T @ design
            moment += self.target[chunk].astype(np.float32) @ design
        return gram, moment

    def residual(self, active: np.ndarray, weights: np.ndarray) -> Float[np.ndarray, " rows"]:
        """Before whitening."""
        by_context = np.zeros((self.context.shape[1], len(self.dictionary.terms)), np.float32)
        by_context[self.dictionary.context[active], self.dictionary.term[active]] = weights[len(self.kind) :]
        by_block, explained = self.context @ by_context, []
        for rows, stack in zip(self.batch.stacks, self.batch.stacked(self.plain_terms), strict=True):
            explained.append((stack @ by_block[self.batch.block[rows[:, 0]], :, None]).ravel())
        return self.plain_target - np.concatenate(explained) - self.drift(weights)

    def drift(self, weights: np.ndarray) -> Float[np.ndarray, " rows"]:
        return self.plain_nuisance @ weights[: len(self.kind)].astype(np.float32)

    def sites(self, residual: Float[np.ndarray, " rows"]) -> SiteParameters:
        """What the residual says of every feature, each as if it were added alone."""
        stacks = zip(
            *map(self.batch.stacked, (self.whitener(residual[:, None]).astype(np.float32), self.terms)), strict=True
        )
        moment = np.concatenate([(error.swapaxes(1, 2) @ terms)[:, 0] for error, terms in stacks]).T @ self.context
        return SiteParameters(
            self._precision.copy(), moment[self.dictionary.term, self.dictionary.context].astype(float)
        )
