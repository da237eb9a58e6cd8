"""The slides' formulas in slow, plain NumPy. Nothing here comes from the package."""

import numpy as np


def adjacent_grid(tariffs, steps):
    pure = np.eye(tariffs)
    return np.array(
        [pure[k] + (pure[k + 1] - pure[k]) * step / steps for k in range(tariffs - 1) for step in range(steps + 1)]
    )


def ridge(features, load, penalty):
    gram = penalty * np.eye(features.shape[1]) + features.T @ features
    return np.linalg.solve(gram, features.T @ load), gram


def optimistic_choice(context, default, theta, gram, rounds, target, noise, spread, bound, penalty, risk, scale):
    size = len(theta)
    radius = np.sqrt(penalty * size) * bound
    radius += spread * np.sqrt(2 * np.log(rounds**2 / risk) + size * np.log(1 + rounds / penalty))
    grid, inverse, scores = adjacent_grid(len(noise), 100), np.linalg.inv(gram), []
    for shares in grid:
        phi = np.r_[context, np.delete(shares, default)]
        bonus = min(bound**2 + noise.max(), 2 * bound * radius * np.sqrt(phi @ inverse @ phi))
        scores.append((np.clip(phi @ theta, 0, bound) - target) ** 2 + shares @ noise @ shares - scale * bonus)
    return grid[np.argmin(scores)]


def expected_loss(shares, effect, noise, rebound, gap, cost):
    """Of one group's day, where shares, effect and cost are by period and tariff."""
    moved, loss = (shares * effect).sum(axis=1), 0.0
    for now, share in enumerate(shares):
        back = sum(part * moved[now - lag] for lag, part in enumerate(rebound, 1) if lag <= now)
        loss += (moved[now] - back - gap[now]) ** 2 + share @ noise @ share + share @ cost
    return loss
