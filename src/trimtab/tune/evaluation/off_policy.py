"""A plan's mean reward from logged rows: direct, inverse propensity, self-normalised and doubly robust."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import stdtrit

from trimtab.tune.planning.results import Interval

FEWEST_SAMPLES = 30
_MEAN_RATIO = (0.5, 2.0)


class ValueEstimate(NamedTuple):
    """Either `reward` or `withheld`, which says why there is none."""

    reward: Interval | None
    effective_samples: float
    withheld: str | None = None


@dataclass(frozen=True)
class HeldOutRows:
    """Held-out rows. Those of one block are one experiment, and count as one sample."""

    block: Int[np.ndarray, " rows"]
    weight: Float[np.ndarray, " rows"]
    reward: Float[np.ndarray, " rows"]
    ratio: Float[np.ndarray, " rows"]  # π/π₀
    predicted: Float[np.ndarray, " rows"]  # under the logged setting
    planned: Float[np.ndarray, "rows members"]  # predicted under the plan's


def effective_samples(block: Int[np.ndarray, " rows"], weight: Float[np.ndarray, " rows"]) -> float:
    """Kish's (Σw)² / Σw², over blocks."""
    totals = np.bincount(block, weight)
    return float(totals.sum() ** 2 / (totals**2).sum()) if totals.any() else 0.0


def mean(block: np.ndarray, weight: np.ndarray, values: np.ndarray, model_variance: float = 0.0) -> Interval:
    """A weighted mean, with a variance that is clustered by block."""
    value, count = float(weight @ values / weight.sum()), max(effective_samples(block, weight), 2.0)
    variance = (np.bincount(block, weight * (values - value)) ** 2).sum() / weight.sum() ** 2 * count / (count - 1)
    half = float(stdtrit(int(count) - 1, 0.975) * np.sqrt(variance + model_variance))
    return Interval(value, value - half, value + half)


def _too_few(samples: float) -> str | None:
    if samples < FEWEST_SAMPLES:
        return f"it would rest on {samples:.1f} effective samples, and needs {FEWEST_SAMPLES}"
    return None


def estimates(evidence: HeldOutRows) -> dict[str, ValueEstimate]:
    """Of the logged settings first, to compare the others with."""
    block, weight, reward, ratio = evidence.block, evidence.weight, evidence.reward, evidence.ratio
    planned = evidence.planned.mean(axis=1)
    samples, matched = effective_samples(block, weight), effective_samples(block, weight * ratio)

    if few := _too_few(samples):
        found = dict.fromkeys(("logged", "direct"), ValueEstimate(None, samples, few))
    else:
        members = float(np.var(weight @ evidence.planned / weight.sum(), ddof=1))
        found = {
            "logged": ValueEstimate(mean(block, weight, reward), samples),
            "direct": ValueEstimate(mean(block, weight, planned, members), samples),
        }

    if few := _too_few(matched):
        doubt = f"the log seldom ran the plan's settings: {few}"
    elif not _MEAN_RATIO[0] <= (average := weight @ ratio / weight.sum()) <= _MEAN_RATIO[1]:
        doubt = f"the importance weights average {average:.2g} and not 1, so the propensities do not fit this plan"
    else:
        return found | {
            "ips": ValueEstimate(mean(block, weight, ratio * reward), matched),
            "self_normalised": ValueEstimate(mean(block, weight * ratio, reward), matched),
            "doubly_robust": ValueEstimate(
                mean(block, weight, planned + ratio * (reward - evidence.predicted)), matched
            ),
        }
    return found | dict.fromkeys(("ips", "self_normalised", "doubly_robust"), ValueEstimate(None, matched, doubt))
