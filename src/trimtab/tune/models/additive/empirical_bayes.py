"""Empirical Bayes: linear regression whose prior variances maximise the marginal likelihood of the same log."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.linalg import lapack
from scipy.optimize import minimize
from scipy.sparse import csr_array


class GaussianPosterior(NamedTuple):
    mean: Float[np.ndarray, " features"]
    root: Float[np.ndarray, "features features"]  # the covariance is root.T @ root


class SiteParameters(NamedTuple):
    """What the rows say of each coefficient, the others being as uncertain as they are."""

    precision: Float[np.ndarray, " features"]
    moment: Float[np.ndarray, " features"]  # precision times the estimate

    def relevance(self, variance: np.ndarray) -> np.ndarray:
        """The expected part that each feature plays in the fit, under a prior variance."""
        signal = variance * self.precision
        shrink = signal / (1 + signal)
        return shrink * (1 + shrink * self.moment**2 / np.maximum(self.precision, 1e-300))


def posterior(gram: np.ndarray, moment: np.ndarray, variance: np.ndarray) -> GaussianPosterior:
    """For whitened rows X and y: `gram` is XᵀX and `moment` is Xᵀy."""
    scale = np.sqrt(variance)
    precision = gram * scale * scale[:, None]
    # The Gram matrix was summed in single precision, so it may be indefinite by about this much.
    precision.flat[:: len(scale) + 1] = precision.diagonal() * (1 + 1e-5) + 1
    factor, failed = lapack.dpotrf(precision.T, lower=True, overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("the posterior's precision is not positive definite")
    root = lapack.dtrtri(factor, lower=True, overwrite_c=True)[0] * scale
    return GaussianPosterior(root.T @ (root @ moment), root)


def sites(fitted: GaussianPosterior, variance: np.ndarray) -> SiteParameters:
    marginal = np.einsum("ij,ij->j", fitted.root, fitted.root)
    return SiteParameters(np.maximum(1 / marginal - 1 / variance, 1e-9 / variance), fitted.mean / marginal)


def learn_shifts(
    site_parameters: SiteParameters, guess: np.ndarray, prior_design: csr_array, start: np.ndarray
) -> np.ndarray:
    """The most probable shifts of the log prior variances, taking the sites as independent."""
    back = prior_design.T.tocsr()
    # Shifts that many features share are far better determined than the rest; this evens them out for the solver.
    step = 1 / np.sqrt(1 + 0.03 * (back * back).sum(axis=1))

    def loss(point: np.ndarray) -> tuple[float, np.ndarray]:
        shifts = point * step
        variance = np.exp(np.clip(guess + prior_design @ shifts, -60, 30))
        wider = 1 + variance * site_parameters.precision
        explained = site_parameters.moment**2 * variance / wider
        gradient = back @ (1 - (1 + explained) / wider) + 2 * shifts
        return np.log(wider).sum() - explained.sum() + shifts @ shifts, gradient * step

    return minimize(loss, start / step, jac=True, method="L-BFGS-B", options={"maxiter": 30, "maxcor": 5}).x * step
